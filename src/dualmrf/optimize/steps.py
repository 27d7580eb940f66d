"""How far to move along a supergradient of a concave function."""

import math
from dataclasses import dataclass
from typing import Protocol

_PATIENCE = 10  # steps without a new best value before the level comes down


class StepRule(Protocol):
    def __call__(self, value: float, squared_norm: float, ceiling: float) -> float:
        """The next step's multiplier, from the function's value, the direction's squared length, and a
        number that the function cannot pass, which may be inf. A rule keeps state, so it serves one run."""


@dataclass
class Diminishing:
    """a / (b + t) at step t = 1, 2, ... It always converges, and is quick only if `a` suits the problem."""

    a: float = 1.0
    b: float = 0.0
    _count: int = 0

    def __call__(self, value: float, squared_norm: float, ceiling: float) -> float:
        self._count += 1
        return self.a / (self.b + self._count)


@dataclass
class Level:
    """Polyak's step toward a level above the best value so far. It needs no tuning.

    The level's height grows while steps gain a good part of it, and shrinks while they gain nothing.
    """

    _best: float = -math.inf
    _height: float = math.nan
    _idle: int = 0

    def __call__(self, value: float, squared_norm: float, ceiling: float) -> float:
        if math.isnan(self._height):
            self._height = ceiling - value if ceiling < math.inf else abs(value) or 1.0
        elif value > self._best:
            self._height *= 1.5 if value - self._best > 0.1 * self._height else 1.05
            self._idle = 0
        elif (idle := self._idle + 1) >= _PATIENCE:
            self._height, self._idle = self._height / 2, 0
        else:
            self._idle = idle
        self._best = max(self._best, value)
        self._height = min(self._height, max(ceiling - self._best, 0))
        return (self._best + self._height - value) / squared_norm
