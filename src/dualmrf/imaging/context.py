"""A network's scores, corrected by what the picture itself shows.

Mean field on a sample of the cells estimates each class's colours and the votes of `votes.py`. Those are
then held fixed, and become part of the unary costs, so the grid is still solved with a certificate.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from dualmrf.factors.gaussian.filter import blocks_of
from dualmrf.imaging.appearance import ColourModel
from dualmrf.imaging.evidence import Evidence, labels_of
from dualmrf.imaging.intensities import quantiles
from dualmrf.imaging.scene import Scene
from dualmrf.imaging.scores import Scores
from dualmrf.imaging.votes import Votes
from dualmrf.model.lazy_grid import Cells
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.clock import clock
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.memory import require_memory
from dualmrf.runtime.run import thread_count
from dualmrf.runtime.soft_minima import soft_row_minima
from dualmrf.runtime.threads import for_each

_ROUNDS = 1
_MOST_CORRECTION = 5.0  # nats, so that a network that is sure has the last word
_SHARE_OF_LEAD = 0.7  # nor more than this share of the network's usual lead, for one that is never very sure
_STEP = np.float32(1 / 32)  # in which corrections are kept, as a byte each


class Weights(NamedTuple):
    """Of the two corrections."""

    long_range: float
    colours: float


USUAL_WEIGHTS = Weights(long_range=4.0, colours=0.5)


class Context:
    """It leaves out the classes that the network prefers nowhere, which are most in most pictures."""

    def __init__(self, scene: Scene, scores: Scores, weights: Weights, named: list[object]) -> None:
        """The classes that are `named` by other hints are kept too."""
        self._scene, self._scores, self._weights = scene, scores, weights
        self._kept = {0, *scores.likeliest_classes().tolist(), *named}
        self.num_classes = scores.num_classes

    def evidence(self, known: Ints, deadline: float = math.inf) -> Evidence:
        """`known` holds class numbers, (*shape), or -1. Sets `plain` to the same classes' own scores.

        Those are also the evidence, if the `clock` passes the deadline before they are corrected.
        """
        kept = self._kept | set(np.unique(known[known >= 0]).tolist())
        classes = np.array([number for number in range(self.num_classes) if number in kept])
        classes = classes if len(classes) > 1 else np.arange(2)
        self.plain = self._scores.of_classes(classes)
        steps = _corrections(self._scene, self.plain, labels_of(known, classes), self._weights, deadline)
        costs = self.plain.costs if steps is None else functools.partial(_corrected, self.plain, steps)
        return Evidence(classes, costs)

    def restore(self, rows: Floats, classes: Ints, known: Ints) -> None:
        """In probabilities (cells, all classes) of these classes alone, give the others the network's."""
        for cells in blocks_of(len(rows), self.num_classes):
            others = np.exp(-self._scores.costs(cells)) * rows[cells].sum(axis=1, keepdims=True)
            others[:, classes] = 0
            others[known.ravel()[cells] >= 0] = 0
            rows[cells] = rows[cells] * (1 - others.sum(axis=1, keepdims=True)) + others


def _corrected(scores: Scores, steps: Ints, cells: Cells) -> Floats:
    costs = scores.costs(cells)
    costs += _STEP * (steps[cells] if isinstance(cells, slice) else steps.take(cells, axis=0))
    return costs


def _corrections(scene: Scene, scores: Scores, known: Ints, weights: Weights, deadline: float) -> Ints | None:
    """(cells, classes) in steps, or None once the deadline has passed. `known` holds labels."""
    if clock() >= deadline:
        return None
    size, count = known.size, scores.num_classes
    require_memory(size * (count + 2), "correcting the scores")
    votes = Votes(scene)
    own = scores.costs(votes.voters).astype(float)
    most = _most_correction(own[votes.is_counted])
    marks = known.take(votes.voters)[:, None]
    own[(marks >= 0) & (marks != np.arange(count))] = np.inf
    shares = soft_row_minima(own)[1]
    palette = ColourModel(scene.pixels, np.zeros(1, np.int8))
    colours = palette.costs_of_shares(votes.voters, shares * votes.is_counted[:, None])

    def corrections(cells: Cells, ayes: Floats) -> Ints:
        steps = np.empty(ayes.shape, np.uint8)
        costs = np.float32(weights.colours) * colours(cells) - np.float32(weights.long_range) * ayes
        _in_steps(costs, most, steps)
        return steps

    ayes = np.zeros(own.shape, np.float32)
    for round_ in range(_ROUNDS + 1):
        if clock() >= deadline:
            return None
        ayes = votes.of_voters() if round_ else ayes
        votes.cast(soft_row_minima(own + _STEP * corrections(votes.voters, ayes))[1])

    def fill(chunk: slice) -> bool:
        if is_in_time := clock() < deadline:
            table[chunk] = corrections(chunk, votes.at(chunk))
        return is_in_time

    table = np.empty((size, count), np.uint8)
    return table if all(for_each(fill, blocks_of(size, max(count, 4)), thread_count())) else None


def _most_correction(costs: Floats) -> float:
    """From the network's costs of some cells. Colour is to settle its doubts, and not to find new objects."""
    if not len(costs):
        return 0.0
    best, second = np.sort(costs, axis=1)[:, :2].T
    return min(_SHARE_OF_LEAD * float(quantiles(second - best, 0.5)), _MOST_CORRECTION)


@kernel
def _in_steps(corrections: Floats, most: float, steps: Ints) -> None:
    """How far each lies above the least in its row, up to `most`."""
    for cell in range(len(steps)):
        low = corrections[cell, 0]
        for label in range(steps.shape[1]):
            low = min(low, corrections[cell, label])
        for label in range(steps.shape[1]):
            steps[cell, label] = int(min(corrections[cell, label] - low, most) * (1 / _STEP) + 0.5)
