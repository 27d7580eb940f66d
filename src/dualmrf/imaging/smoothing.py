"""Learning the smoothing of `segment` from true masks.

A CRF of each class against the rest weighs the contrast weights against the unary costs, and their ratio is
a smoothing. Likelihood is not the error of the best labelling, so a line search on that error follows.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_integers
from dualmrf.imaging.segmenter import Segmenter
from dualmrf.imaging.tiles import Box, cells_of, tiles_of
from dualmrf.learning.samples.inputs import GraphFeatures
from dualmrf.model.lattice import edge_sources
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import Status

_TILE_CELLS = {2: 1000, 3: 2000}  # by axes
_TILES = 12  # that the CRF learns from
_LARGEST_LEAD = 20.0  # stands in for that of a marked cell
_LEAST, _MOST = 1 / 32, 128.0  # smoothing
_STEP = 2**0.5
_PATIENCE = 2  # steps on each side of the best that must be no better


class Example(NamedTuple):
    """An image, its true class numbers with -1 where unknown, and the keywords of `Segmenter` for it."""

    image: ArrayLike
    truth: ArrayLike
    keywords: Mapping[str, Any]


Examples = Mapping[str, Callable[[], Example]]


def learn_smoothing(
    images: Iterable[ArrayLike], truths: Iterable[ArrayLike], *,
    probabilities: Iterable[ArrayLike] | None = None, logits: Iterable[ArrayLike] | None = None,
    labels: Iterable[ArrayLike] | None = None, threads: int | None = None, **keywords: Any,
) -> float:  # fmt: skip
    """The `smoothing` with which `segment` gets the fewest cells of these images wrong.

    Args:
        images: a few pictures or volumes, as `segment` takes them.
        truths: each image's class numbers, with -1 where they are unknown.
        probabilities, logits, labels: one of the three, with a network's output for each image.
        keywords: others of `segment` that all images share, such as `spacing` and `neighbours`.
    """
    outputs = {"probabilities": probabilities, "logits": logits, "labels": labels}
    return best_smoothing(smoothing_errors(examples_of(images, truths, outputs, keywords), threads))


def examples_of(
    images: Iterable[ArrayLike], truths: Iterable[ArrayLike],
    outputs: Mapping[str, Iterable[ArrayLike] | None], keywords: Mapping[str, Any],
) -> Examples:  # fmt: skip
    """`outputs` holds a network's under the keyword that `segment` takes them by, and otherwise None."""
    given = {name: list(each) for name, each in outputs.items() if each is not None}
    if len(given) != 1:
        *others, last = outputs
        raise ValueError(f"give one of {', '.join(others)} and {last}, with an item for each image")
    ((name, scores),), images, truths = given.items(), list(images), list(truths)
    if not len(images) == len(truths) == len(scores) > 0:
        raise ValueError(f"there are {len(images)} images, {len(truths)} truths and {len(scores)} {name}")
    return {
        f"image {at}": functools.partial(Example, image, truth, {name: own, **keywords})
        for at, (image, truth, own) in enumerate(zip(images, truths, scores, strict=True))
    }


def smoothing_errors(examples: Examples, threads: int | None) -> dict[float, int]:
    """{smoothing: wrong cells} for 0 and for each value that the search tried, in ascending order.

    Examples are named for the sake of errors, and are loaded one at a time.
    """
    start = _likeliest_smoothing(examples, threads)

    def at(step: int) -> float:
        return float(f"{min(max(start * _STEP**step, _LEAST), _MOST):.2g}")

    best, errors = 0, dict[float, int]()
    while True:
        steps = range(best - _PATIENCE, best + _PATIENCE + 1)
        untried = [smoothing for smoothing in {0.0, *map(at, steps)} if smoothing not in errors]
        errors |= _total_errors(examples, untried, threads)
        previous, best = best, min(steps, key=lambda step: (errors[at(step)], abs(step)))
        if errors[at(best)] == errors[at(previous)]:
            return dict(sorted(errors.items()))


def best_smoothing(errors: Mapping[float, int]) -> float:
    """From `smoothing_errors`: the middle one of those with the fewest wrong cells."""
    tied = [smoothing for smoothing, count in errors.items() if count == min(errors.values())]
    return tied[len(tied) // 2]


def _total_errors(examples: Examples, smoothings: list[float], threads: int | None) -> dict[float, int]:
    trials = [{"smoothing": smoothing} for smoothing in smoothings]
    return dict(zip(smoothings, wrong_cells(examples, trials, threads), strict=True))


def wrong_cells(examples: Examples, trials: Sequence[Mapping[str, float]], threads: int | None) -> list[int]:
    """Over all the examples, for each set of further keywords of `segment`."""
    errors = np.zeros(len(trials), int)
    for load in examples.values():
        example = load()
        errors += np.array([_wrong_cells(example, trial, threads) for trial in trials], int)
    return list(errors.tolist())


def _wrong_cells(example: Example, trial: Mapping[str, Any], threads: int | None) -> int:
    segmenter = Segmenter(example.image, keeps_flows=False, threads=threads, **{**example.keywords, **trial})
    result, truth = segmenter.solve(), np.asarray(example.truth)
    if result.status == Status.INTERRUPTED:
        raise KeyboardInterrupt
    return int(np.count_nonzero((result.labels != truth) & (truth >= 0) & (result.labels >= 0)))


def _likeliest_smoothing(examples: Examples, threads: int | None) -> float:
    """The CRF's weight of a boundary over that of the unary costs, or 1 if they are not both positive."""
    from dualmrf.learning.estimator import CRF  # which most uses of this package never need

    samples: list[tuple[GraphFeatures, Ints]] = []
    for name, load in examples.items():
        example = load()
        try:
            samples += _samples(example, math.ceil(_TILES / len(examples)), threads)
        except ValueError as error:
            error.args = (f"{name}: {error}",)
            raise
    if not samples:
        raise ValueError("the true masks show no boundary between two classes")
    # Ten passes come within a step of the search, and later ones need ever more sweeps.
    crf = CRF(tol=0.01, max_iter=10, n_jobs=threads or -1).fit(*zip(*samples, strict=True))
    if crf.status_ == Status.INTERRUPTED:
        raise KeyboardInterrupt
    (nodes,), (edges,) = crf.weights_
    unary = nodes[1] - nodes[0]
    boundary = (edges[0, 0] + edges[1, 1] - edges[0, 1] - edges[1, 0]) / 2
    return float(boundary / unary) if min(unary, boundary) > 0 else 1.0


def _samples(example: Example, count: int, threads: int | None) -> Iterator[tuple[GraphFeatures, Ints]]:
    """For up to that many tiles on true boundaries: one class against the rest, and the rest against it."""
    segmenter = Segmenter(example.image, smoothing=1, keeps_flows=False, threads=threads, **example.keywords)
    grid, rng = segmenter.lazy_grid, np.random.default_rng(0)
    truth = _checked_truth(example.truth, grid.lattice.shape, segmenter.num_classes, example.keywords)
    mixed = [box for box in tiles_of(truth.shape, _TILE_CELLS[truth.ndim]) if _has_boundary(truth[box])]
    for place in rng.permutation(len(mixed))[:count]:
        known = truth[mixed[place]].ravel()
        present = np.intersect1d(known, segmenter.classes)
        if len(present):
            chosen = rng.choice(present)
            leads = _leads(grid, mixed[place], int(segmenter.classes.searchsorted(chosen)))
            edges, weights = _edges(grid, mixed[place])
            for sign in 1, -1:  # so that the CRF prefers neither, as the model has no such term
                sides = np.where(known < 0, -1, (known == chosen) == (sign > 0))
                yield GraphFeatures(sign * leads[:, None], edges, weights[:, None]), sides


def _has_boundary(truth: Ints) -> bool:
    return bool(((truth >= 0) & (truth < truth.max())).any())


def _checked_truth(
    values: ArrayLike, shape: tuple[int, ...], classes: int, keywords: Mapping[str, Any]
) -> Ints:
    truth = np.asarray(values)
    truth = truth.view(np.uint8) if truth.dtype == bool else truth
    truth = truth if truth.dtype.kind in "iu" else as_integers(truth, "the true mask")
    if truth.shape != shape:
        raise ValueError(f"the true mask has shape {truth.shape}, but the image has {shape}")
    if truth.max() >= classes and "labels" not in keywords:  # a rough map may lack a class
        raise ValueError(f"the true mask holds class {truth.max()}, but the scores have {classes} classes")
    return truth


def _leads(grid: LazyGrid, box: Box, label: int) -> Floats:
    """(cells,): how much less the label costs than the cheapest other."""
    costs = grid.rows(cells_of(box, grid.lattice.shape))
    leads = np.delete(costs, label, axis=1).min(axis=1) - costs[:, label]
    return np.asarray(leads.clip(-_LARGEST_LEAD, _LARGEST_LEAD))


def _edges(grid: LazyGrid, box: Box) -> tuple[Ints, Floats]:
    """Those within the box, (m, 2) by place in it, and their weights."""
    inside = grid.lattice.weights[:, *box]
    places = np.arange(inside[0].size).reshape(inside.shape[1:])
    edges, weights = [], []
    for own, offset in zip(inside, grid.lattice.offsets, strict=True):
        tails, heads = edge_sources(offset), edge_sources(tuple(-step for step in offset))
        edges.append(np.column_stack([places[tails].ravel(), places[heads].ravel()]))
        weights.append(own[tails].ravel())
    return np.concatenate(edges), np.concatenate(weights)
