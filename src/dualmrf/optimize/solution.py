"""What every routine of this package takes, shows while it runs, and returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from dualmrf.certificate.round_off import UNIT
from dualmrf.certificate.tracker import Tracker
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.run import History, Limits, Run, Status

_USUAL_TOL = 1e-8
_USUAL_ITERATIONS = 10_000


@dataclass(frozen=True, eq=False)
class Iterate:
    """What a callback is given."""

    x: Any  #: the point of this iteration
    value: float  #: the least so far
    bound: float  #: no point has a lower value; -inf where the method has no bound
    gap: float  #: value - bound
    iteration: int
    seconds: float


@dataclass(frozen=True, eq=False)
class Solution(Iterate):
    """The answer of a routine. It has the fields of an `Iterate`, and its `x` is the best point."""

    status: Status  #: why the routine stopped
    history: History = field(repr=False)  #: the columns iteration, seconds, value and bound
    average: Any = field(repr=False)  #: of the iterates, from dual decomposition and Frank-Wolfe
    inconsistency: float  #: the largest distance of a part's averaged copy from `average`


class Options(TypedDict, total=False):
    """The keywords that every routine takes."""

    tol: float  # stop once the gap is this fraction of the value, or below its own square
    max_iterations: int
    time_limit: float
    callback: Callable[[Iterate], object]  # returns True to stop


class Descent(Tracker[Any]):
    """One call of a routine, which works inside `with descent.run:`."""

    def __init__(self, options: Options, parent: Run | None = None) -> None:
        """Within a `parent`, it has that run's time limit."""
        super().__init__()
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no keyword {min(unknown)!r}")
        limits = Limits(options.get("tol"), options.get("time_limit"), options.get("max_iterations"))
        self.run = Run(limits, ("value", "bound"), options.get("callback"), parent)
        self.tol = _USUAL_TOL if limits.tol is None else limits.tol

    def offer(self, x: Any, value: float) -> None:
        """Keep a point if it is the best so far."""
        if math.isnan(value):
            raise ValueError(f"the function is NaN at {x}")
        self.keep_if_better(x, value)

    def report(self, x: Any, bound: float = -math.inf, usual_limit: float = _USUAL_ITERATIONS) -> None:
        """Call once per point. Ends the run if it is time, and otherwise counts an iteration."""
        self.raise_bound(bound)
        iterate = self._iterate(x)
        self.run.record(iterate)
        if self.run.notify(iterate):
            self.run.stop(Status.INTERRUPTED)
        if self.bound == math.inf:
            self.run.stop(Status.INFEASIBLE)
        if iterate.gap < self.tol * max(abs(iterate.value), self.tol):
            self.run.stop(Status.CONVERGED)
        self.run.check_limits(usual_limit)
        self.run.iteration += 1

    def solution(self, average: Any = None, inconsistency: float = 0.0) -> Solution:
        """The answer, once the run has ended."""
        return Solution(
            **vars(self._iterate(self.point)),
            status=self.run.status,
            history=self.run.history,
            average=average,
            inconsistency=inconsistency,
        )

    def _iterate(self, x: Any) -> Iterate:
        bound = min(self.bound, self.value)
        return Iterate(x, self.value, bound, self.gap, self.run.iteration, self.run.seconds)


def linear_bound(value: float, gradient: Floats, x: Floats, least_product: float) -> float:
    """The least of the tangent at x, less its round-off, which matters where huge terms cancel."""
    round_off = 32 * UNIT * (abs(value) + dot(np.abs(gradient), np.abs(x)) + abs(least_product))
    return value + least_product - dot(gradient, x) - round_off


def checked_answer(answer: Any, shape: tuple[int, ...], source: str) -> tuple[float, Floats]:
    """A user's (value, array), or an error that names where it came from."""
    try:
        value, array = answer
        value, array = float(value), np.asarray(array, float)
    except (TypeError, ValueError):
        raise TypeError(f"{source} must return a number and an array, not {answer!r:.80}") from None
    if array.shape != shape:
        raise ValueError(f"{source} returned an array of shape {array.shape}, where {shape} is needed")
    if not value > -math.inf or (value < math.inf and not np.isfinite(array).all()):
        raise ValueError(f"{source} returned NaN or an infinite number")
    return value, array
