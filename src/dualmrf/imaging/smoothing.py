"""Learning the smoothing of `segment` from true masks.

It is a line search on the error of the best labelling. That error is flat where the smoothing is far too weak
or too strong, so the search starts at the size of the unary costs.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_integers
from dualmrf.imaging.intensities import sampled_places
from dualmrf.imaging.segmenter import Segmenter
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.run import Status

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
    start = _usual_lead(examples, threads)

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


def _usual_lead(examples: Examples, threads: int | None) -> float:
    """By how much a cell's cheapest label leads the next on average, or 1 if none does. Checks the truths."""
    leads, has_boundary = [], False
    for name, load in examples.items():
        image, truth, keywords = load()
        try:
            segmenter = Segmenter(image, smoothing=1, keeps_flows=False, threads=threads, **keywords)
            grid = segmenter.lazy_grid
            has_boundary |= _has_boundary(
                _checked_truth(truth, grid.lattice.shape, segmenter.num_classes, keywords)
            )
        except ValueError as error:
            error.args = (f"{name}: {error}",)
            raise
        leads.append(_mean_lead(grid))
    if not has_boundary:
        raise ValueError("the true masks show no boundary between two classes")
    return float(np.mean(leads)) or 1.0


def _mean_lead(grid: LazyGrid) -> float:
    """Of a sample of the cells, apart from those that are marked."""
    best, second = np.sort(grid.rows(sampled_places(grid.size)), axis=1)[:, :2].T
    leads = (second - best)[second < np.inf]
    return float(leads.mean()) if len(leads) else 0.0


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
