"""Convex sets. Frank-Wolfe needs only their `minimize`, and gradient descent only their `project`."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualmrf.runtime.arrays import Floats, dot


class Vertex(NamedTuple):
    """The answer of a linear minimisation oracle."""

    point: Floats  #: of the set, with the least product with the gradient
    bound: float  #: no point of the set has a lower product with the gradient


class Domain(Protocol):
    """A convex set, known through its linear minimisation oracle."""

    def minimize(self, gradient: Floats) -> Vertex:
        """The point with the least product with the gradient. An inexact one must give a valid bound."""


class EmptyDomainError(ValueError):
    """No point meets the constraints."""


@dataclass(frozen=True)
class Simplex:
    """x ≥ 0 with Σ x = total."""

    total: float = 1.0

    def minimize(self, gradient: Floats) -> Vertex:
        """The corner at the gradient's least entry, in the gradient's shape."""
        point = np.zeros(gradient.shape)
        point.flat[gradient.argmin()] = self.total
        return Vertex(point, self.total * float(gradient.min()))

    def project(self, x: Floats) -> Floats:
        """The nearest point of the simplex, in the shape of x, by sorting (Held, Wolfe and Crowder 1974)."""
        excess = np.cumsum(np.sort(x, axis=None)[::-1]) - self.total
        return np.asarray(np.maximum(x - (excess / np.arange(1, x.size + 1)).max(), 0))


@dataclass(frozen=True, eq=False)
class Box:
    """low ≤ x ≤ high, with numbers or arrays."""

    low: Any
    high: Any

    def __post_init__(self) -> None:
        if not np.all(np.less_equal(self.low, self.high)):
            raise EmptyDomainError("the box is empty")

    def minimize(self, gradient: Floats) -> Vertex:
        """The point of the box with the least product with the gradient, in the gradient's shape."""
        point = np.where(
            gradient > 0, self.low, np.where(gradient < 0, self.high, self.project(0 * gradient))
        )
        return Vertex(point, dot(point, gradient))

    def project(self, x: Floats) -> Floats:
        """The nearest point of the box, in the shape of x."""
        return np.asarray(np.clip(x, self.low, self.high), float)
