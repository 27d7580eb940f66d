"""The directions of limited-memory BFGS (Nocedal 1980), on top of a preconditioner."""

import collections
import math
from collections.abc import Callable

import numpy as np

from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.jit import kernel

_LEAST_CURVATURE = 1e-10  # of the change's squared length; less would blow the next direction up
_MOST_SURPRISE = 4


class QuasiNewton:
    """Keeps the last `memory` steps, and the gradient's change over each."""

    def __init__(self, memory: int) -> None:
        self._precondition: Callable[[Floats], Floats] = np.copy
        self._scale = 1.0
        self._pairs: collections.deque[tuple[Floats, Floats, float]] = collections.deque(maxlen=memory)

    def direction(self, gradient: Floats) -> Floats:
        """Minus the estimated inverse Hessian times the gradient."""
        rest, shares = -gradient, []
        for step, change, curvature in reversed(self._pairs):
            shares.append(float(step @ rest) / curvature)
            _add_multiple(rest, -shares[-1], change)
        direction = self._scale * self._precondition(rest)
        for step, change, curvature in self._pairs:
            _add_multiple(direction, shares.pop() - float(change @ direction) / curvature, step)
        return direction

    def learn(self, step: Floats, change: Floats, expected: float = 0.0) -> None:
        """Take the gradient's change over a step, unless it shows no positive curvature.

        The usual scale, from the last step, suits the stiffest directions, which the pairs already cover. So
        a larger one is kept while steps show less curvature than the estimate `expected` along them.
        """
        curvature = float(step @ change)
        size = float(change @ self._precondition(change))
        if curvature > _LEAST_CURVATURE * size > 0:
            growth = math.sqrt(min(expected / curvature, _MOST_SURPRISE)) if self._pairs else 0.0
            self._pairs.append((step, change, curvature))
            self._scale = max(curvature / size, self._scale * growth)

    def use(self, precondition: Callable[[Floats], Floats]) -> None:
        """Take another estimate of the inverse Hessian to start from."""
        self._precondition = precondition
        if self._pairs:
            self.learn(*self._pairs.pop()[:2])

    def forget(self) -> None:
        """Go back to the preconditioner alone."""
        self._pairs.clear()

    def rescale(self, factor: float) -> None:
        """Go on with a function whose Hessian is that many times the last's."""
        pairs = [(step, factor * change, factor * curvature) for step, change, curvature in self._pairs]
        self._pairs = collections.deque(pairs, self._pairs.maxlen)
        self._scale = self._scale / factor


@kernel
def _add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for at in range(len(target)):
        target[at] += factor * np.float64(source[at])
