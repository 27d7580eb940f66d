"""Dual decomposition: minimise a sum of parts by pricing their disagreement."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.optimize.steps import Level, StepRule
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.rounding import sum_down

Part = Callable[[Floats], tuple[float, Floats]]  # prices -> (min over z of f(z) + prices · z, that z)
_LONGEST_STEP = 1e295  # past this, sums of prices would overflow


class DualIterate(NamedTuple):
    value: float  # of the dual at these prices: no point costs less
    solutions: list[Floats]  # each part's own copy of z
    prices: Floats  # the first part pays them, and the second is paid them


def dual_iterates(
    parts: Sequence[Part],
    prices: Floats,
    step: StepRule | None = None,
    ceiling: Callable[[], float] = lambda: math.inf,
) -> Iterator[DualIterate]:
    """Subgradient ascent on the dual of min f(z) + g(z), from these prices.

    The values are not monotone, so keep the best. It ends when the copies agree, which makes them optimal.
    `ceiling` gives the cost of the best point that the caller knows.
    """
    first, second = parts
    step = step or Level()
    direction: Floats = np.zeros(len(prices))
    while True:
        (first_value, first_copy), (second_value, second_copy) = first(prices), second(-prices)
        value = sum_down(np.array([first_value, second_value]))
        yield DualIterate(value, [first_copy, second_copy], prices)
        supergradient = np.subtract(first_copy, second_copy, dtype=float)
        if not supergradient.any() or value == math.inf:
            return
        direction = _deflected(supergradient, direction)
        length = step(value, _dot(direction, direction), ceiling())
        if not length < _LONGEST_STEP:
            return
        prices = prices + length * direction


def _deflected(supergradient: Floats, previous: Floats) -> Floats:
    """Cancel the zigzag against the previous direction (Camerini, Fratta and Maffioli 1975)."""
    overlap = _dot(supergradient, previous)
    if overlap >= 0:
        return supergradient
    return supergradient - 1.5 * overlap / _dot(previous, previous) * previous


def _dot(a: Floats, b: Floats) -> float:
    return float(
        np.einsum("i,i", a, b)
    )  # BLAS would wake its threads, and sum in an order that depends on them
