"""Graph cuts and segmentation. The peers are GPL or for research only, and are used nowhere else."""

import csv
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


def our_grid_cut(unary, *weights):
    return dm.minimize(dm.grid(unary, dm.Potts(), weights), "graph-cut").energy


def comparison(name, peer, ours):
    (peer_seconds, peer_value), (seconds, value) = peer, ours
    return {
        "work": name,
        "peer, s": f"{peer_seconds:.3f}",
        "ours, s": f"{seconds:.3f}",
        "ratio": f"{peer_seconds / seconds:.1f}x",
        "ours / peer's value - 1": f"{value / peer_value - 1:+.0e}",
    }


def photographs():
    """a binary cut on each GrabCut photograph, against PyMaxflow"""
    totals = np.zeros((2, 2))
    for name, (energy, _) in tool("cut_energies").load().items():
        runs = [fastest(cut, *energy[:3], repeats=5) for cut in (peer_grid_cut, our_grid_cut)]
        totals += runs
        yield comparison(name, *runs)
    yield comparison("total", *totals)


def cut_volume(cut, side):
    rng = np.random.default_rng(0)
    image = (gaussian_filter(rng.normal(size=(side,) * 3), 5) > 0) + rng.normal(size=(side,) * 3)
    unary = np.stack([image**2, (image - 1) ** 2], axis=-1) / 2
    weights = [np.exp(-(np.diff(image, axis=axis) ** 2) / 4) for axis in range(3)]
    cut(
        unary[:9, :9, :9],
        *(weight[: 9 - (a == 0), : 9 - (a == 1), : 9 - (a == 2)] for a, weight in enumerate(weights)),
    )
    with open("/proc/self/statm") as status:  # noqa: PTH123
        before = int(status.read().split()[1]) * resource.getpagesize()
    run = fastest(cut, unary, *weights, repeats=2)
    return run, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before


def volume():
    """a noisy 200³ volume of blobs with 6 neighbours, against PyMaxflow"""
    (peer, peer_bytes), (ours, our_bytes) = (
        in_fresh_process(cut_volume, cut, 200) for cut in (peer_grid_cut, our_grid_cut)
    )
    yield comparison("200³", peer, ours) | {"peer, MB": peer_bytes // 10**6, "ours, MB": our_bytes // 10**6}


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
    graph = thinqpbo.QPBODouble(len(unary), len(edges))
    graph.add_node(len(unary))
    for node, (zero, one) in enumerate(unary.tolist()):
        graph.add_unary_term(node, zero, one)
    for (tail, head), weight in zip(edges.tolist(), weights.tolist(), strict=True):
        graph.add_pairwise_term(tail, head, 0, weight, weight, 0)
    graph.solve()
    graph.compute_weak_persistencies()
    [graph.get_label(node) for node in range(len(unary))]
    return graph.compute_twice_lower_bound() / 2


def our_bound(method, unary, edges, weights):
    model = dm.Model(np.full(len(unary), 2))
    model.add_unary(np.arange(len(unary)), unary)
    model.add_pairwise(edges, dm.Potts(), weights)
    return dm.minimize(model, method).lower_bound


def graphs():
    """other graphs, against PyMaxflow, and with a fifth of the edges repulsive against thinqpbo"""
    for name, (unary, edges, weights) in (
        ("nearest neighbours", neighbour_graph()),
        ("superpixels", superpixel_graph()),
    ):
        yield comparison(
            name,
            fastest(peer_graph_cut, unary, edges, weights),
            fastest(our_bound, "graph-cut", unary, edges, weights),
        )
        edges, first = np.unique(np.sort(edges), axis=0, return_index=True)
        mixed = (
            unary,
            edges,
            weights[first] * np.random.default_rng(0).choice([1, -1], len(first), p=[0.8, 0.2]),
        )
        yield comparison(f"{name}, QPBO", fastest(peer_qpbo, *mixed), fastest(our_bound, "qpbo", *mixed))


def peer_expansion(name):
    import gco  # patches NumPy, and so has a process of its own

    energy = tool("vision_energies").ENERGIES[name]()
    table = dm.TruncatedLinear(energy.cap).table(*energy.unary.shape[2:] * 2)
    arrays = [np.ascontiguousarray(each, np.int32) for each in (energy.unary, table, *energy[1:3])]
    seconds, labels = fastest(gco.cut_grid_graph, *arrays, n_iter=-1, algorithm="expansion", repeats=2)
    return seconds, energy.evaluate(labels.reshape(energy.unary.shape[:2]))


def expansion():
    """expansion moves, against gco"""
    for name in "tsukuba", "teddy":
        energy = tool("vision_energies").ENERGIES[name]()
        ours = fastest(lambda energy=energy: dm.minimize(grid_of(energy), "expansion").energy)
        yield comparison(name, in_fresh_process(peer_expansion, name), ours)


def solve_counted(energy, count_costs, method):
    model = grid_of(energy)
    model.add_factor(np.arange(model.num_variables), dm.Cardinality(count_costs))
    return dm.minimize(model, method)


def cardinality():
    """the same photographs with a quadratic cost on the area"""
    for name, (energy, count_costs) in tool("cut_energies").load().items():
        cut_seconds = fastest(peer_grid_cut, *energy[:3])[0]
        seconds, result = fastest(solve_counted, energy, count_costs, "auto")
        slow_seconds, slow = fastest(solve_counted, energy, count_costs, "subgradient", repeats=1)
        yield {
            "photograph": name,
            "auto, s": f"{seconds:.3f}",
            "in PyMaxflow cuts": f"{seconds / cut_seconds:.1f}",
            "gap": f"{result.gap / result.energy:.4%}",
            "subgradient, s": f"{slow_seconds:.1f}",
            "its bound / auto's - 1": f"{slow.lower_bound / result.lower_bound - 1:+.0e}",
        }


def peer_grabcut(image, box):
    import cv2

    marks, rectangle = np.zeros(image.shape[:2], np.uint8), (*box[:2], box[2] - box[0], box[3] - box[1])
    cv2.grabCut(image, marks, rectangle, np.zeros((1, 65)), np.zeros((1, 65)), 5, cv2.GC_INIT_WITH_RECT)
    return marks & 1


def boxes():
    """intersection over union with the true mask, from the box alone, beside OpenCV's grabCut"""
    with (DATA / "grabcut" / "boxes.csv").open() as file:
        rows = [(name, tuple(map(int, box))) for name, *box in list(csv.reader(file))[1:]]
    titles, table = ("OpenCV", "ours", "ours, given the area"), {}
    for name, box in rows:
        image = np.array(Image.open(DATA / "grabcut" / "images" / f"{name}.jpg").convert("RGB"))
        truth = np.asarray(Image.open(DATA / "grabcut" / "masks" / f"{name}.png")) > 0
        runs = [fastest(peer_grabcut, image, box, repeats=1)]
        runs += [
            fastest(lambda **hints: dm.segment(**hints).labels, image=image, box=box, area=area, repeats=2)
            for area in (None, truth.sum())
        ]
        table[name] = [
            ((truth & (mask > 0)).sum() / (truth | (mask > 0)).sum(), seconds) for seconds, mask in runs
        ]
    table["mean"] = np.mean(list(table.values()), axis=0)
    for name, cells in table.items():
        yield {"photograph": name} | {
            t: f"{iou:.3f} in {s:.2f} s" for t, (iou, s) in zip(titles, cells, strict=True)
        }
