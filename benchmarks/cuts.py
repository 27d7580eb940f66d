"""Graph cuts and segmentation. The peers are GPL or for research only, and are used nowhere else."""

import csv
import functools
import math
import resource

import maxflow
import numpy as np
import thinqpbo
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage import data, segmentation

import dualmrf as dm
from benchmarks.common import DATA, fastest, grid_of, in_fresh_process, tool

THREADS = 1, 2


def peer_grid_cut(unary, *weights):
    shape = unary.shape[:-1]
    graph = maxflow.Graph[float](unary.size // 2, len(shape) * unary.size // 2)
    nodes = graph.add_grid_nodes(shape)
    for axis, weight in enumerate(weights):
        structure = np.zeros((3,) * len(shape))
        structure[tuple(1 + (each == axis) for each in range(len(shape)))] = 1
        padded = np.pad(weight, [(0, int(each == axis)) for each in range(len(shape))])
        graph.add_grid_edges(nodes, padded, structure, symmetric=True)
    graph.add_grid_tedges(nodes, unary[..., 1], unary[..., 0])
    energy = graph.maxflow()
    graph.get_grid_segments(nodes)
    return energy


def our_grid_cut(unary, *weights, threads):
    return dm.minimize(dm.grid(unary, dm.Potts(), weights), "graph-cut", threads=threads).energy


def timed(function):
    """The function, returning (seconds, value)."""
    return functools.partial(fastest, function, repeats=1)


def race(peer, ours, arguments, repeats):
    """The quickest (seconds, value) of the peer, and of ours on one thread and on two. They take turns."""
    entrants = [peer, *(functools.partial(ours, threads=threads) for threads in THREADS)]
    runs = [[entrant(*arguments) for entrant in entrants] for _ in range(repeats)]
    return [min(own) for own in zip(*runs, strict=True)]


def comparison(name, peer, *ours, is_exact=True):
    """A row from each side's (seconds, value). Exact answers must agree, and others be no worse."""
    row = {"work": name, "peer, ms": f"{1000 * peer[0]:.1f}"}
    for title, (seconds, value) in zip(("one thread", "two threads"), ours, strict=True):
        assert math.isclose(value, peer[1], rel_tol=1e-11) if is_exact else value <= peer[1], (
            name,
            value,
            peer,
        )
        row[title] = f"{1000 * seconds:.1f} ms ({peer[0] / seconds:.1f}x)"
    return row


def grid_cuts(problems, repeats):
    totals = np.zeros((1 + len(THREADS), 2))
    for name, arrays in problems:
        runs = race(timed(peer_grid_cut), timed(our_grid_cut), arrays, repeats)
        totals += runs
        yield comparison(name, *runs)
    yield comparison("total", *totals)


def photographs():
    """a binary cut on each GrabCut photograph, against PyMaxflow"""
    return grid_cuts(((name, energy[:3]) for name, (energy, _) in tool("cut_energies").load().items()), 9)


def other_energies():
    images = {
        "motorcycle": data.stereo_motorcycle()[0],
        "retina": data.retina()[::3, ::3],
        "tissue": data.immunohistochemistry(),
    }
    for name, image in images.items():
        height, width = image.shape[:2]
        box = width // 4, height // 8, 3 * width // 4, 7 * height // 8
        unary, *weights = tool("cut_energies").box_energy(image, box)[:3]
        for strength in 0.1, 1, 5:
            yield f"{name}, smoothing times {strength}", (unary, *(strength * each for each in weights))
    coins = data.coins() / 255
    weights = [np.exp(-200 * np.diff(coins, axis=axis) ** 2) for axis in range(2)]
    yield "coins, from seeds alone", (1e3 * np.dstack([coins > 0.8, coins < 0.12]), *weights)


def other_photographs():
    """the same on scikit-image's pictures, with weaker and stronger smoothing"""
    return grid_cuts(other_energies(), 3)


def cut_volume(cut, side):
    rng = np.random.default_rng(0)
    image = (gaussian_filter(rng.normal(size=(side,) * 3), 5) > 0) + rng.normal(size=(side,) * 3)
    unary = np.stack([image**2, (image - 1) ** 2], axis=-1) / 2
    weights = [np.exp(-(np.diff(image, axis=axis) ** 2) / 4) for axis in range(3)]
    cut(
        unary[:40, :40, :40],
        *(weight[: 40 - (a == 0), : 40 - (a == 1), : 40 - (a == 2)] for a, weight in enumerate(weights)),
    )
    with open("/proc/self/statm") as status:  # noqa: PTH123
        before = int(status.read().split()[1]) * resource.getpagesize()
    run = fastest(cut, unary, *weights, repeats=2)
    return run, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def volume():
    """a noisy 200³ volume of blobs with 6 neighbours, against PyMaxflow"""
    cuts = [peer_grid_cut, *(functools.partial(our_grid_cut, threads=threads) for threads in THREADS)]
    runs, sizes = zip(*(in_fresh_process(cut_volume, cut, 200) for cut in cuts), strict=True)
    yield comparison("200³", *runs) | {"peer, MB": sizes[0] // 10**6, "ours, MB": max(sizes[1:]) // 10**6}


def neighbour_graph(count=200_000):
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    distances, nearest = KDTree(points).query(points, 7)
    edges = np.stack([np.arange(count).repeat(6), nearest[:, 1:].ravel()], axis=1)
    signal = (np.sin(9 * points).sum(axis=1) > 0) + rng.normal(size=count)
    return (
        np.stack([signal**2, (signal - 1) ** 2], axis=1) / 2,
        edges,
        np.exp(-distances[:, 1:].ravel() / distances.mean()),
    )


def superpixel_graph():
    image = data.astronaut().repeat(2, axis=0).repeat(2, axis=1) / 255
    regions = segmentation.slic(image, 30_000, start_label=0)
    pairs = np.concatenate([np.stack([r[:-1].ravel(), r[1:].ravel()], axis=1) for r in (regions, regions.T)])
    edges, lengths = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0, return_counts=True)
    redness = np.bincount(regions.ravel(), (image[..., 0] - image[..., 2] - 0.1).ravel())
    return np.stack([redness, -redness], axis=1) + np.abs(redness).max(), edges, lengths.astype(float)


def peer_graph_cut(unary, edges, weights):
    graph = maxflow.Graph[float](len(unary), len(edges))
    nodes = graph.add_nodes(len(unary))
    graph.add_edges(edges[:, 0], edges[:, 1], weights, weights)
    graph.add_grid_tedges(nodes, unary[:, 1], unary[:, 0])
    energy = graph.maxflow()
    graph.get_grid_segments(nodes)
    return energy


def peer_qpbo(unary, edges, weights):
    """(seconds, bound). thinqpbo takes one term per call, and no arrays, so only its solving is timed."""
    graph = thinqpbo.QPBODouble(len(unary), len(edges))
    graph.add_node(len(unary))
    for node, (zero, one) in enumerate(unary.tolist()):
        graph.add_unary_term(node, zero, one)
    for (tail, head), weight in zip(edges.tolist(), weights.tolist(), strict=True):
        graph.add_pairwise_term(tail, head, 0, weight, weight, 0)
    seconds, _ = fastest(lambda: (graph.solve(), graph.compute_weak_persistencies()), repeats=1)
    return seconds, graph.compute_twice_lower_bound() / 2


def our_bound(method, unary, edges, weights, threads):
    model = dm.Model(np.full(len(unary), 2))
    model.add_unary(np.arange(len(unary)), unary)
    model.add_pairwise(edges, dm.Potts(), weights)
    return dm.minimize(model, method, threads=threads).lower_bound


def graphs():
    """other graphs, against PyMaxflow, and with a fifth of the edges repulsive against thinqpbo"""
    our_cut, our_qpbo = (timed(functools.partial(our_bound, method)) for method in ("graph-cut", "qpbo"))
    for name, (unary, edges, weights), repeats in (
        ("nearest neighbours", neighbour_graph(), 3),
        ("superpixels", superpixel_graph(), 20),
    ):
        yield comparison(name, *race(timed(peer_graph_cut), our_cut, (unary, edges, weights), repeats))
        edges, first = np.unique(np.sort(edges), axis=0, return_index=True)
        signs = np.random.default_rng(0).choice([1, -1], len(first), p=[0.8, 0.2])
        yield comparison(
            f"{name}, QPBO", *race(peer_qpbo, our_qpbo, (unary, edges, weights[first] * signs), repeats)
        )


def peer_expansion(name, cycles, repeats):
    import gco  # patches NumPy, and so has a process of its own

    energy = tool("vision_energies").ENERGIES[name]()
    table = dm.TruncatedLinear(energy.cap).table(*energy.unary.shape[2:] * 2)
    arrays = [np.ascontiguousarray(each, np.int32) for each in (energy.unary, table, *energy[1:3])]
    seconds, labels = fastest(
        gco.cut_grid_graph, *arrays, n_iter=cycles, algorithm="expansion", repeats=repeats
    )
    return seconds, energy.evaluate(labels.reshape(energy.unary.shape[:2]))


def expand_until(energy, goal, threads):
    return dm.minimize(
        grid_of(energy), "expansion", tol=0, threads=threads, callback=lambda now: now.energy <= goal
    ).energy


def expansion():
    """expansion moves, until they reach the energy that gco has after one cycle, and at its end"""
    for name, repeats in ("tsukuba", 3), ("teddy", 1):
        energy = tool("vision_energies").ENERGIES[name]()
        for title, cycles in ("one cycle", 1), ("end", -1):
            peer = in_fresh_process(peer_expansion, name, cycles, repeats)
            ours = [fastest(expand_until, energy, peer[1], threads, repeats=repeats) for threads in THREADS]
            yield comparison(f"{name}, {title}", peer, *ours, is_exact=False)


def solve_counted(energy, count_costs, method, threads=None):
    model = grid_of(energy)
    model.add_factor(np.arange(model.num_variables), dm.Cardinality(count_costs))
    return dm.minimize(model, method, threads=threads)


def cardinality():
    """the same photographs with a quadratic cost on the area"""
    for name, (energy, count_costs) in tool("cut_energies").load().items():
        cut_seconds = fastest(peer_grid_cut, *energy[:3])[0]
        serial_seconds, _ = fastest(solve_counted, energy, count_costs, "auto", 1)
        seconds, result = fastest(solve_counted, energy, count_costs, "auto", 2)
        slow_seconds, slow = fastest(solve_counted, energy, count_costs, "subgradient", repeats=1)
        yield {
            "photograph": name,
            "auto, s": f"{seconds:.3f}",
            "in PyMaxflow cuts, one thread": f"{serial_seconds / cut_seconds:.1f}",
            "two threads": f"{seconds / cut_seconds:.1f}",
            "gap": f"{result.gap / result.energy:.4%}",
            "subgradient, s": f"{slow_seconds:.1f}",
            "its bound / auto's - 1": f"{slow.lower_bound / result.lower_bound - 1:+.0e}",
        }


def peer_grabcut(image, box):
    import cv2

    marks, rectangle = np.zeros(image.shape[:2], np.uint8), (*box[:2], box[2] - box[0], box[3] - box[1])
    cv2.grabCut(image, marks, rectangle, np.zeros((1, 65)), np.zeros((1, 65)), 5, cv2.GC_INIT_WITH_RECT)
    return marks & 1


def our_grabcut(image, **hints):
    return dm.segment(image, **hints).labels


def boxes():
    """intersection over union with the true mask, from the box alone, beside OpenCV's grabCut"""
    with (DATA / "grabcut" / "boxes.csv").open() as file:
        rows = [(name, tuple(map(int, box))) for name, *box in list(csv.reader(file))[1:]]
    titles, table = ("OpenCV", "ours, one thread", "two threads", "given the area"), {}
    for name, box in rows:
        image = np.array(Image.open(DATA / "grabcut" / "images" / f"{name}.jpg").convert("RGB"))
        truth = np.asarray(Image.open(DATA / "grabcut" / "masks" / f"{name}.png")) > 0
        runs = [fastest(peer_grabcut, image, box, repeats=2)]
        runs += [
            fastest(our_grabcut, image, box=box, area=area, threads=threads, repeats=2)
            for area, threads in ((None, 1), (None, 2), (truth.sum(), 2))
        ]
        table[name] = [
            ((truth & (mask > 0)).sum() / (truth | (mask > 0)).sum(), seconds) for seconds, mask in runs
        ]
    table["mean"] = np.mean(list(table.values()), axis=0)
    for name, cells in table.items():
        yield {"photograph": name} | {
            t: f"{iou:.3f} in {s:.2f} s" for t, (iou, s) in zip(titles, cells, strict=True)
        }
