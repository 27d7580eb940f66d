"""Dual decomposition: minimise a sum of parts by pricing their disagreement.

The prices follow projected supergradients (Komodakis, Paragios and Tziritas 2011).
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.certificate.round_off import AGREEMENT_NOISE_SQUARED, SUM_NOISE
from dualmrf.optimize.solution import Descent, Options, Solution, checked_answer
from dualmrf.optimize.steps import Level, StepRule, checked_length, checked_rule, deflection
from dualmrf.runtime.arrays import Floats, Ints, dot, join, starts_of
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.workers import resident_calls

_LONGEST_STEP = 1e295  # past this, sums of prices would overflow
_MOMENTUM = 0.97
_RAMP = 50  # steps until momentum is at a half


class Part(NamedTuple):
    """One term f of the sum, known through its minimiser under prices."""

    solve: Callable[[Floats], tuple[float, Floats]]  #: prices -> (min over y of f(y) + prices · y, that y)
    variables: ArrayLike  #: y is a copy of z[variables]


class Average(NamedTuple):
    point: Floats  # the mean of the parts' averaged copies
    cost: float  # the parts' own costs, averaged likewise
    inconsistency: float


class DualAscent:
    """Subgradient ascent on the dual of min Σ f_k(z[variables_k]). Call `solve` and `step` in turn.

    Copies and prices lie end to end, part by part. Steps keep the sum of each variable's prices.
    """

    def __init__(
        self, parts: Sequence[Part], size: int, rule: StepRule | None, threads: int, executor: Executor | None
    ) -> None:
        self._solve_all = resident_calls([part.solve for part in parts], threads, executor)
        self._rule = checked_rule(rule) or Level(patience=100, floor=0.5)
        self.owners: Ints = join([np.asarray(part.variables) for part in parts])
        self.counts = np.bincount(self.owners, minlength=size)
        bounds = starts_of([np.size(part.variables) for part in parts]).tolist()
        self.spans = list(map(slice, bounds, bounds[1:]))
        self._shares = 1 / self.counts.clip(min=1)
        self.prices, self.copies, self._direction = np.zeros((3, len(self.owners)))
        self.value, self._steps, self._unit = -math.inf, 0, 0.0
        self.best = self.value, self.prices
        # Sums over (copies, cost, 1). Averages forget the first half or more of the steps.
        self._current, self._blend, self._recent, self._earlier = np.zeros((4, len(self.owners) + 2))

    def solve(self) -> float:
        """The dual's value at the prices. It is not monotone: `best` holds the best, and its prices."""
        prices = [self.prices[span] for span in self.spans]
        answers = self._solve_all([each.copy() for each in prices])
        values, self.copies = np.empty(len(answers)), self._current[:-2]
        for at, answer in enumerate(answers):
            values[at], self.copies[self.spans[at]] = checked_answer(answer, prices[at].shape, f"part {at}")
        self.value = sum_down(values)
        self._current[-2:] = self.value - dot(self.prices, self.copies), 1
        self.best = (self.value, self.prices) if self.value >= self.best[0] else self.best
        return self.value

    def step(self, upper_bound: float) -> bool:
        """Move the prices, given the cost of the best known point. False if there is no way to go on."""
        supergradient = self.copies - self.mean(self.copies).take(self.owners)
        if dot(supergradient, supergradient) <= AGREEMENT_NOISE_SQUARED * dot(self.copies, self.copies):
            self._recent = self._current.copy()
            self._earlier = np.zeros_like(self._earlier)
            return False  # copies that agree are optimal
        kept = 0.0
        if isinstance(self._rule, Level):
            kept = max(
                deflection(supergradient, self._direction),
                min(self._steps / (self._steps + _RAMP), _MOMENTUM),
            )
        self._direction = supergradient + kept * self._direction
        self._blend = self._current + kept * self._blend
        length = self._rule(self.value, dot(self._direction, self._direction) or math.inf, upper_bound)
        self._steps += 1
        if isinstance(self._rule, Level) and self._rule.is_lost(self.value):
            self.prices = self.best[1]
            for sums in self._direction, self._blend, self._recent, self._earlier:
                sums[:] = 0
            return True
        if checked_length(length) > _LONGEST_STEP:
            return False
        self.prices = self.prices + length * self._direction
        if self._steps.bit_count() == 1:  # a power of two
            self._earlier, self._recent = self._recent, np.zeros_like(self._recent)
        self._unit = self._unit or length
        # With these weights, the average's disagreement is the prices' drift over the steps' total length.
        self._recent += length / (self._unit or 1) * self._blend
        return True

    def mean(self, copies: Floats) -> Floats:
        """For each shared variable, the mean of its copies: (copies,) -> (variables,)."""
        return np.asarray(np.bincount(self.owners, copies, len(self._shares)) * self._shares)

    def average(self) -> Average:
        """The parts' answers averaged over the later steps, and how far those copies still disagree."""
        sums = self._recent + self._earlier
        sums = sums / sums[-1] if sums[-1] else self._current
        point = self.mean(sums[:-2])
        return Average(point, float(sums[-2]), float(np.abs(sums[:-2] - point[self.owners]).max(initial=0)))


def dual_decomposition(
    parts: Sequence[Part | Callable[[Floats], tuple[float, Floats]]], size: int,
    objective: Callable[[Floats], float] | None = None, *, step: StepRule | None = None,
    threads: int = 1, executor: Executor | None = None, **options: Unpack[Options],
) -> Solution:  # fmt: skip
    """Minimise Σ f_k over a vector z of that size, giving each part its own copy.

    A part is a Part, or just its `solve` if it has all of z. `objective` is the sum at one z, and inf where
    that is not allowed. With it, the parts' solutions and their means are tried as feasible points.
    """
    listed = [part if isinstance(part, Part) else Part(part, np.arange(size)) for part in parts]
    if set(join([np.asarray(part.variables) for part in listed]).tolist()) != set(range(size)):
        raise ValueError(f"the parts' variables must cover 0 to {size - 1}, and nothing else")
    descent = Descent(options)
    ascent = DualAscent(listed, size, step, threads, executor)
    with descent.run:
        while True:
            bound = ascent.solve()
            mean = ascent.mean(ascent.copies)
            for point in _candidates(ascent, mean) if objective and bound < math.inf else []:
                descent.offer(point, objective(point))  # type: ignore[misc]
            descent.report(mean, bound)
            if not ascent.step(descent.value):
                break
        if ascent.average().inconsistency < SUM_NOISE and objective is None:
            descent.offer(mean, bound)
    average = ascent.average()
    descent.offer(average.point, math.inf)
    return descent.solution(average.point, average.inconsistency)


def _candidates(ascent: DualAscent, mean: Floats) -> list[Floats]:
    overlaid = np.tile(mean, (len(ascent.spans), 1))
    for point, span in zip(overlaid, ascent.spans, strict=True):
        point[ascent.owners[span]] = ascent.copies[span]
    return [mean, ascent.average().point, *overlaid]
