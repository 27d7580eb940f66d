"""Fully connected terms, and refining a network's output, against pydensecrf."""

import ctypes
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from scipy.spatial.distance import cdist
from skimage.data import astronaut

import dualmrf as dm
from benchmarks.common import DATA, fastest, in_fresh_process, tool
from dualmrf.factors.fully_connected import FullyConnected
from dualmrf.factors.gaussian.permutohedral import PermutohedralFilter
from dualmrf.factors.gaussian.separable import SeparableFilter


def _photographs():
    """(image, true mask, simulated logits of 21 classes)."""
    for seed, path in enumerate(sorted((DATA / "grabcut" / "images").iterdir())):
        mask = np.asarray(Image.open(DATA / "grabcut" / "masks" / f"{path.stem}.png").convert("L")) > 127
        yield (
            np.asarray(Image.open(path).convert("RGB")),
            mask,
            tool("network_outputs").simulated_logits(mask, seed),
        )


def _crowded(shape, photograph=None):
    """A photograph, and smooth random probabilities in which all 21 classes occur."""
    image = np.asarray(
        Image.fromarray(astronaut() if photograph is None else photograph).resize(shape[::-1], Image.BICUBIC)
    )
    logits = 2 * np.random.default_rng(0).normal(size=(12, 15, 21))
    return image, tool("network_outputs").upsampled(logits, shape)


def _model(image, probabilities):
    """With the kernels of pydensecrf's example."""
    model = dm.grid(-np.log(probabilities.clip(1e-5)), weights=0)
    places = np.moveaxis(np.indices(image.shape[:2], np.float32)[::-1], 0, -1)
    model.add_dense(places / 3, 3)
    model.add_dense(np.dstack([places / 80, image / np.float32(13)]), 10)
    return model


def _five_steps(image, probabilities, threads=None):
    beliefs = dm.marginals(_model(image, probabilities), "mean-field", max_iterations=5, threads=threads)
    return beliefs.probabilities.argmax(axis=-1)


def _peak(is_ours, shape):
    """The most resident bytes above those before the call. It needs Linux."""
    work = _five_steps if is_ours else tool("network_outputs").pydensecrf
    work(*_crowded((100, 120)))
    job = _crowded(shape)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = psutil.Process().memory_info().rss
    work(*job)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 - before


def _agreement(shape):
    jobs = (_crowded(shape, image) for image, _, _ in _photographs())
    shares = [np.mean(_five_steps(*job) == tool("network_outputs").pydensecrf(*job)) for job in jobs]
    return f"{np.mean(shares):.2%}, from {min(shares):.2%} to {max(shares):.2%}"


def dense_steps():
    """five steps of mean field with 21 classes, building the model included"""
    for shape in (400, 500), (1265, 1581):
        job = _crowded(shape)
        peer, theirs = fastest(tool("network_outputs").pydensecrf, *job, repeats=5)
        (one, ours), (two, _) = (fastest(_five_steps, *job, threads, repeats=5) for threads in (1, 2))
        yield {
            "pixels": "×".join(map(str, shape)),
            "pydensecrf ms": f"{1000 * peer:.0f}",
            "one thread": f"{1000 * one:.0f} ({peer / one:.1f}x)",
            "two": f"{1000 * two:.0f} ({peer / two:.1f}x)",
            "same labels": f"{np.mean(ours == theirs):.2%}",
            "on the other photographs": _agreement(shape) if shape[0] < 1000 else "",
            "MB, theirs and ours": ", ".join(
                f"{in_fresh_process(_peak, each, shape) / 1e6:.0f}" for each in (False, True)
            ),
        }


def refining():
    """mean overlap, boundary score and ms, on horses 201 to 328 and on the photographs with 21 classes"""
    outputs = tool("network_outputs")
    sets = {"horses": [*map(outputs.horse, range(201, 329))], "photographs": [*_photographs()]}
    jobs = {
        name: [(image, mask, outputs.upsampled(logits, mask.shape)) for image, mask, logits in cases]
        for name, cases in sets.items()
    }
    methods = {
        "unrefined": lambda image, p: p.argmax(axis=-1),
        "pydensecrf, its example's settings": outputs.pydensecrf,
        "pydensecrf, 30, 10 and 4": lambda image, p: outputs.pydensecrf(image, p, 30, 10, 4),
        "`segment`": lambda image, p: dm.segment(image, probabilities=p).labels,
        "`segment`, one thread": lambda image, p: dm.segment(image, probabilities=p, threads=1).labels,
        "`long_range=0`": lambda image, p: dm.segment(image, probabilities=p, long_range=0).labels,
        "`colours=0`": lambda image, p: dm.segment(image, probabilities=p, colours=0).labels,
    }
    for method, work in methods.items():
        row = {"method": method}
        for name, cases in jobs.items():
            runs = [(*fastest(work, image, p, repeats=2), mask) for image, mask, p in cases]
            figures = [
                (outputs.overlap(found == 1, mask), outputs.boundary_score(found == 1, mask), seconds)
                for seconds, found, mask in runs
            ]
            overlap, boundary, seconds = np.mean(figures, axis=0)
            row[name] = f"{overlap:.3f}, {boundary:.3f}, {1000 * seconds:.0f}"
        yield row


def dense_gaps():
    """minimize with pydensecrf's kernels"""
    outputs = tool("network_outputs")
    cases = {"a horse": outputs.horse(201), "a photograph, 21 classes": next(_photographs())}
    jobs = {
        name: (image, outputs.upsampled(logits, mask.shape)) for name, (image, mask, logits) in cases.items()
    }
    for name, job in (jobs | {"random scores, 21 classes": _crowded((400, 500))}).items():
        model = _model(*job)
        seconds, result = fastest(dm.minimize, model, repeats=2)
        yield {
            "model": name,
            "s": f"{seconds:.2f}",
            "pydensecrf's energy": f"{model.energy(outputs.pydensecrf(*job)):,.0f}",
            "ours": f"{result.energy:,.0f}",
            "bound": f"{result.lower_bound:,.0f}",
            "gap": f"{result.gap / result.energy:.0%}",
        }


def kernel_errors():
    """the mean absolute error of a row of the matrix, which sums to about 1, against the true Gaussian"""
    rng, crop = np.random.default_rng(0), astronaut()[100:164, 200:264]
    places = np.moveaxis(np.indices((64, 64)), 0, -1).reshape(-1, 2)
    clouds = {
        "positions, width 3": places / 3,
        "positions, width 1": places / 1,
        "position and grey": np.column_stack([places / 20, crop[..., 1].ravel() / 13]),
        "position and colour": np.column_stack([places / 20, crop.reshape(-1, 3) / 13]),
        **{
            f"a normal cloud, {size} features": rng.normal(size=(4096, size)) * 2 / size**0.5
            for size in (3, 8, 16)
        },
    }
    for name, points in clouds.items():
        kernel = np.exp(-cdist(points, points, "sqeuclidean") / 2)
        true = kernel / np.sqrt(np.outer(kernel.sum(axis=0), kernel.sum(axis=0)))
        term = FullyConnected(points)
        term.filter = (
            SeparableFilter((64, 64), [points[1, 1]] * 2)
            if name.startswith("positions")
            else PermutohedralFilter(points)
        )
        yield {"features": name, "error": f"{np.abs(term.matrix() - true).sum(axis=1).mean():.3f}"}
