"""Segmenting large volumes, editing, and classes without supervision."""

import functools
import time
import tracemalloc

import numpy as np
from scipy import ndimage
from skimage.data import astronaut

import dualmrf as dm
from benchmarks.common import fastest, tool


def _peak(function, *arguments, **keywords):
    tracemalloc.start()
    function(*arguments, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def phantoms(shapes=((75, 256, 256), (300, 512, 512))):
    """14 classes from float16 probabilities, and with the two largest organs held to 85% of their size"""
    phantom = tool("network_outputs").phantom
    image, _, probabilities = phantom((20, 64, 64), 14, 0)
    dm.segment(image, probabilities=probabilities, area={1: (0, 50)})  # compiles
    for shape in shapes:
        image, truth, probabilities = phantom(shape, 14, 0)
        sizes = np.bincount(truth.ravel())
        limits = {int(label): (0, int(0.85 * sizes[label])) for label in np.argsort(sizes)[-3:-1]}
        for area in None, limits:
            seconds, result = fastest(dm.segment, image, probabilities=probabilities, area=area, repeats=1)
            counts = np.bincount(result.labels.ravel())
            yield {
                "voxels": "×".join(map(str, shape)),
                "limits met": area and all(counts[label] <= most for label, (_, most) in area.items()),
                "s": f"{seconds:.1f}",
                "GB": f"{_peak(dm.segment, image, probabilities=probabilities, area=area) / 1e9:.2f}",
                "status": result.status,
                "gap": f"{result.gap / result.energy:.1e}",
                "wrong voxels": int((result.labels != truth).sum()),
            }


def _strokes(editor, strokes):
    """The median seconds from a stroke to its labels, and the last answer."""
    seconds = []
    editor.solve()
    for where, label in strokes:
        began = time.perf_counter()
        editor.paint(where, label)
        result = editor.solve()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), result


def _peer_strokes(model, strokes):
    import maxflow

    graph, costs = maxflow.Graph[float](), model.unary.reshape(*model.shape, 2)
    nodes = graph.add_grid_nodes(model.shape)
    for offset, weights in zip(model.lattice.offsets, model.lattice.weights, strict=True):
        structure = np.zeros((3, 3, 3))
        structure[tuple(np.add(offset, 1))] = 1
        graph.add_grid_edges(nodes, weights, structure, symmetric=True)
    graph.add_grid_tedges(nodes, costs[..., 1], costs[..., 0])
    graph.maxflow()
    seconds = []
    for where, label in strokes:
        began = time.perf_counter()
        graph.add_grid_tedges(nodes[where], 1e6 * (1 - label), 1e6 * label)
        graph.mark_grid_nodes(nodes[where])
        graph.maxflow(reuse_trees=True)
        graph.get_grid_segments(nodes)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))


def strokes():
    """the median of eight new strokes, and the last energy over that of a cold solve of the same model"""
    rng = np.random.default_rng(0)
    marks = np.zeros((512, 512), int)
    marks[20:60, 300:305], marks[100:140, 220:225], marks[330:400, 120:125], marks[420:470, 330:335] = (
        1,
        2,
        3,
        4,
    )
    corners = rng.integers(20, 460, (8, 2))
    lines = [(np.s_[y : y + 30, x : x + 4], number % 4) for number, (y, x) in enumerate(corners)]
    cases = [
        ("a photograph, 4 classes", functools.partial(dm.Segmenter, astronaut(), scribbles=marks), lines)
    ]
    blobs = ndimage.gaussian_filter(rng.normal(size=(128,) * 3), 8) > 0
    dabs = [
        (np.s_[z, y : y + 12, x : x + 3], number % 2)
        for number, (z, y, x) in enumerate(rng.integers(110, size=(8, 3)))
    ]
    for name, noise in ("sure", 0.1), ("noisy", 0.6):
        image = blobs + noise * rng.normal(size=blobs.shape)
        logits = (image - 0.5) / noise**2 / (12 if noise < 0.5 else 1)
        cases.append(
            (f"2 million voxels, {name}", functools.partial(dm.Segmenter, image, logits=logits), dabs)
        )
    for name, new_editor, drawn in cases:
        editor = new_editor(threads=2)
        peer = _peer_strokes(editor.model, drawn) if editor.num_classes == 2 else None
        one = _strokes(new_editor(threads=1), drawn)[0]
        two, result = _strokes(editor, drawn)
        cold = dm.minimize(editor.model, time_limit=10)
        yield {
            "work": name,
            "PyMaxflow ms": f"{1000 * peer:.1f}" if peer else "",
            **{
                column: f"{1000 * seconds:.1f}" + (f" ({peer / seconds:.1f}x)" if peer else "")
                for column, seconds in (("one thread", one), ("two", two))
            },
            "energy / cold - 1": f"{result.energy / cold.energy - 1:+.1e}",
            "gap": f"{result.gap / result.energy:.1e}",
        }


def tissues():
    """Dice of fluid, grey and white matter in the 1 mm MNI template, with noise of 9% of the white matter"""
    from nilearn import datasets
    from sklearn.mixture import GaussianMixture

    loaders = (
        datasets.load_mni152_template,
        datasets.load_mni152_gm_template,
        datasets.load_mni152_wm_template,
    )
    image, grey, white = (
        np.ascontiguousarray(load(resolution=1).get_fdata(dtype=np.float32)) for load in loaders
    )
    mask = image > 0.2 * image.max()
    truth = np.argmax([1 - grey - white, grey, white], axis=0)[mask]
    noisy = image + 0.09 * image[white > 0.9].mean() * np.random.default_rng(0).standard_normal(
        image.shape, np.float32
    )
    dm.segment(noisy[80:110, 80:110, 80:110], classes=3)  # compiles

    def mixture():
        values = noisy[mask][:, None]
        fitted = GaussianMixture(3, random_state=0).fit(values[::10])
        return np.argsort(np.argsort(fitted.means_[:, 0]))[fitted.predict(values)]

    for name, work in (
        ("classes=3", lambda: dm.segment(noisy, classes=3, mask=mask).labels[mask]),
        ("a Gaussian mixture", mixture),
    ):
        seconds, labels = fastest(work, repeats=1)
        dice = [
            2 * np.sum((labels == k) & (truth == k)) / (np.sum(labels == k) + np.sum(truth == k))
            for k in range(3)
        ]
        yield {"method": name, "s": f"{seconds:.1f}", "Dice": ", ".join(f"{each:.3f}" for each in dice)}
