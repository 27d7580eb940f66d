"""Frank-Wolfe: minimise a smooth convex function over a set, through linear problems on that set alone.

See Jaggi (2013) for the gap, Lacoste-Julien and Jaggi (2015) for away and pairwise steps, and Lacoste-Julien,
Jaggi, Schmidt and Pletscher (2013) for the block form.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.certificate.round_off import COMPARISON_MARGIN, WEIGHT_NOISE
from dualmrf.optimize.domains import Domain
from dualmrf.optimize.primal import Objective
from dualmrf.optimize.solution import Descent, Options, Solution, checked_answer, linear_bound
from dualmrf.optimize.steps import line_search
from dualmrf.runtime.arrays import Floats, dot, join, starts_of

STEPS = "line-search", "standard"
_GROWTH = 10  # early iterates lie far off, and must fade quickly
VARIANTS = "plain", "away", "pairwise"


class Segment(Protocol):
    """Where one block can go."""

    @property
    def first_slope(self) -> float:
        """The objective's derivative along the segment, at its start."""

    @property
    def longest(self) -> float:
        """The largest step that stays in the domain."""

    def slope(self, step: float) -> float:
        """The objective's derivative along the segment, after a step of this length."""

    def take(self, step: float) -> None:
        """Move the block by this step."""


class Stepper:
    """Chooses the steps of the plain and the block form, and averages whatever follows the iterates."""

    def __init__(self, blocks: int, step: str, precision: float = 1e-3) -> None:
        if step not in STEPS:
            raise ValueError(f"step must be one of {', '.join(STEPS)}, not {step!r}")
        self._blocks, self._searches, self._precision = blocks, step == "line-search", precision
        self.count, self._last = 0, 0.0
        self.average: Floats = np.zeros(0)

    def move(self, segment: Segment) -> None:
        """Take one step on the segment: by line search, or 2M / (2M + t) for M blocks at step t."""
        self.count += 1
        step = 2 * self._blocks / (2 * self._blocks + self.count)
        if self._searches and (slope := segment.first_slope) < 0:
            step = line_search(segment.slope, slope, segment.longest, self._last or step, self._precision)
            self._last = step
        elif self._searches:
            step = 0.0
        segment.take(min(step, segment.longest))

    def accumulate(self, point: Floats) -> None:
        """The average weighs the point after step t by about t ** _GROWTH."""
        share = (_GROWTH + 1) / (self.count + _GROWTH)
        self.average = self.average + share * (point - self.average) if self.count > 1 else point.copy()

    def passes(self, rng: np.random.Generator) -> Iterator[list[int]]:
        """The blocks in a new order for each pass."""
        while True:
            yield rng.permutation(self._blocks).tolist()


@dataclass
class _ArraySegment:
    objective: Objective
    x: Floats  # is changed in place
    direction: Floats
    first_slope: float
    longest: float = 1.0
    on_step: Callable[[float], None] = lambda step: None

    def slope(self, step: float) -> float:
        """The objective's derivative at x + step * direction."""
        return dot(np.asarray(self.objective(self.x + step * self.direction)[1]), self.direction)

    def take(self, step: float) -> None:
        """Move x in place, and tell `on_step`."""
        self.x += step * self.direction
        self.on_step(step)


class _ActiveSet:
    """The points of which the iterate is a mixture, so that weight can be taken off the worst."""

    def __init__(self, start: Floats) -> None:
        self._points = start.reshape(1, -1).copy()
        self._weights: Floats = np.ones(1)

    def redirect(self, segment: _ArraySegment, gradient: Floats, vertex: Floats, is_pairwise: bool) -> None:
        worst = int(np.einsum("pi,i", self._points, gradient.ravel()).argmax())
        matches = np.flatnonzero((self._points == vertex.ravel()).all(axis=1))
        if not len(matches):
            self._points = np.vstack([self._points, vertex.ravel()])
            self._weights = np.append(self._weights, 0)
        toward, away = np.zeros((2, len(self._weights)))
        toward[matches[0] if len(matches) else -1] = away[worst] = 1
        retreat = segment.x - self._points[worst].reshape(vertex.shape)
        weight = self._weights[worst]
        change = toward - self._weights
        if is_pairwise:
            segment.direction = segment.direction + retreat
            segment.longest = weight
            change = toward - away
        elif dot(gradient, retreat) < segment.first_slope and weight < 1:
            segment.direction = retreat
            segment.longest = weight / (1 - weight)
            change = self._weights - away
        segment.first_slope = dot(gradient, segment.direction)
        segment.on_step = lambda step: self._reweigh(self._weights + step * change)

    def _reweigh(self, weights: Floats) -> None:
        is_kept = weights > WEIGHT_NOISE
        self._points, self._weights = self._points[is_kept], weights[is_kept]


def frank_wolfe(
    objective: Objective, domain: Domain, start: ArrayLike, *,
    step: str = "line-search", variant: str = "plain", **options: Unpack[Options],
) -> Solution:  # fmt: skip
    """Minimise objective(x) -> (value, gradient) over the domain, from a point in it.

    Args:
        step: "line-search", or "standard" for 2 / (2 + t) with t = 1, 2, ...
        variant: "plain", or "away" or "pairwise", which keep the vertices that they meet, and converge
            linearly for a strongly convex function on a polytope. They need the line search.
    """
    if variant not in VARIANTS or (variant != "plain" and step == "standard"):
        raise ValueError(f"variant must be plain, or with a line search away or pairwise, not {variant!r}")
    return follow_frank_wolfe(objective, domain, start, Descent(options), step, variant)


def follow_frank_wolfe(
    objective: Objective, domain: Domain, start: ArrayLike, descent: Descent,
    step: str = "line-search", variant: str = "plain",
) -> Solution:  # fmt: skip
    """The loop of `frank_wolfe`, which reports to `descent`."""
    stepper = Stepper(1, step)
    x = np.array(start, float)
    _check_start(domain, x)
    active = None if variant == "plain" else _ActiveSet(x)
    with descent.run:
        while True:
            value, gradient = checked_answer(objective(x), x.shape, "the objective")
            vertex, bound = _linear_step(domain, gradient)
            descent.offer(x.copy(), value)
            descent.report(x.copy(), linear_bound(value, gradient, x, bound))
            segment = _ArraySegment(objective, x, vertex - x, dot(gradient, vertex - x))
            if active:
                active.redirect(segment, gradient, vertex, variant == "pairwise")
            stepper.move(segment)
            stepper.accumulate(x)
    return descent.solution(stepper.average if stepper.count else x)


def block_frank_wolfe(
    objective: Objective, domains: Sequence[Domain], starts: Sequence[ArrayLike], *,
    step: str = "line-search", seed: int = 0, **options: Unpack[Options],
) -> Solution:  # fmt: skip
    """Frank-Wolfe over a product of M domains, moving one at a time. x holds their vectors end to end.

    An iteration is a pass over all of them in random order. The standard step is 2M / (2M + t).
    """
    descent = Descent(options)
    stepper = Stepper(len(domains), step)
    x = join(list(map(np.asarray, starts)), float)
    bounds = starts_of([np.size(start) for start in starts]).tolist()
    blocks = list(zip(domains, map(slice, bounds, bounds[1:]), strict=True))
    for domain, span in blocks:
        _check_start(domain, x[span])
    with descent.run:
        for order in stepper.passes(np.random.default_rng(seed)):
            value, gradient = checked_answer(objective(x), x.shape, "the objective")
            least = sum(_linear_step(domain, gradient[span])[1] for domain, span in blocks)
            descent.offer(x.copy(), value)
            descent.report(x.copy(), linear_bound(value, gradient, x, least))
            for domain, span in (blocks[at] for at in order):
                gradient, direction = np.asarray(objective(x)[1]), np.zeros(len(x))
                direction[span] = _linear_step(domain, gradient[span])[0] - x[span]
                stepper.move(_ArraySegment(objective, x, direction, dot(gradient, direction)))
                stepper.accumulate(x)
    return descent.solution(stepper.average if stepper.count else x)


def _check_start(domain: Any, x: Floats) -> None:
    tolerance = 1e-6 * np.abs(x).max(initial=0) + COMPARISON_MARGIN
    if hasattr(domain, "project") and not np.allclose(domain.project(x), x, rtol=1e-6, atol=tolerance):
        raise ValueError(f"the start must lie in the domain, whose nearest point is {domain.project(x)}")


def _linear_step(domain: Any, gradient: Floats) -> tuple[Floats, float]:
    point, bound = domain.minimize(gradient)
    if not np.isfinite(point).all() or not bound < math.inf:
        raise ValueError("Frank-Wolfe needs a bounded domain and a finite gradient")
    return np.asarray(point, float), bound
