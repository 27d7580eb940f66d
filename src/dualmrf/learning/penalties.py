"""The penalty R(w) on the weights: the elastic net (Zou and Hastie 2005), with its convex conjugate R*."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualmrf.certificate.round_off import UNIT
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.run import check_number
from dualmrf.runtime.simd import greater, lesser

_NEWTON_STEPS = 4


@dataclass(frozen=True)
class Penalty:
    """l2 / 2 ‖w‖² + l1 ‖w‖₁. Weights and residuals are flat."""

    l2: float
    l1: float = 0.0

    def __post_init__(self) -> None:
        for name, strength in vars(self).items():
            check_number(name, strength, 0)
            if strength == math.inf:
                raise ValueError(f"{name} must be finite")

    @property
    def traits(self) -> set[Trait]:
        """With no penalty at all, R* is finite only at zero, and so a fit has no dual value."""
        if self.l2:
            return {Trait.CONJUGATE, Trait.STRONG_CONVEXITY}
        return {Trait.CONJUGATE} if self.l1 else set()

    def value(self, weights: Floats) -> float:
        ridge = self.l2 / 2 * dot(weights, weights)
        return ridge + self.l1 * float(np.abs(weights).sum()) if self.l1 else ridge

    def least_subgradient(self, weights: Floats, residual: Floats) -> Floats:
        """The shortest subgradient of R(w) - ⟨w, residual⟩, which without l1 is the gradient."""
        gradient = np.empty(len(weights))
        _find_least_subgradient(weights, residual, float(self.l2), float(self.l1), gradient)
        return gradient

    def maximizer(self, residual: Floats) -> Floats:
        """The weights that maximise ⟨r, w⟩ - R(w), which are the gradient of R*. It needs l2 > 0."""
        excess = residual - residual.clip(-self.l1, self.l1) if self.l1 else residual
        return excess * (1 / self.l2)

    def least_sum(self, offset: float, residual: Floats) -> float:
        """A lower bound on L(w) + R(w), for any loss L that is at least 0 and at least offset - ⟨w, r⟩.

        That is offset - R*(r). But L is also at least any share s of that plane, and with l1 a share below 1
        can be much better. Without l2 it has to be, since R* is inf outside the box |r| ≤ l1.
        """
        if not self.l1:
            return offset - dot(residual, residual) / (2 * self.l2)
        sizes = np.abs(residual)
        if not self.l2:
            return offset * min(self.l1 / max(float(sizes.max(initial=0)), self.l1), 1) * (1 - 4 * UNIT)
        sizes = sizes[sizes > self.l1]
        share = self._best_share(offset, sizes)
        excess = (share * sizes - self.l1).clip(min=0)
        return share * offset - dot(excess, excess) / (2 * self.l2)

    def scaled(self, factor: float) -> "Penalty":
        """factor * R."""
        return Penalty(factor * self.l2, factor * self.l1)

    def _best_share(self, offset: float, sizes: Floats) -> float:
        """Nearly the s in [0, 1] that maximises s * offset - R*(s * sizes), by Newton's method from above."""
        share = 1.0
        for _ in range(_NEWTON_STEPS):
            sizes = sizes[share * sizes > self.l1]
            if not len(sizes):
                break
            share = min((self.l2 * offset + self.l1 * float(sizes.sum())) / dot(sizes, sizes), share)
        return max(share, 0.0)


@inline
def shrunk(value: float, threshold: float) -> float:
    """Soft thresholding: the value, moved toward zero by at most the threshold."""
    return float(value - greater(lesser(value, threshold), -threshold))


@kernel
def _find_least_subgradient(weights: Floats, residual: Floats, l2: float, l1: float, out: Floats) -> None:
    for at in range(len(weights)):
        weight = weights[at]
        smooth = l2 * weight - residual[at]
        out[at] = shrunk(smooth, l1) if weight == 0 else smooth + math.copysign(l1, weight)


def penalty_of(parameters: Mapping[str, Any]) -> Penalty:
    """The penalty that an estimator's parameters ask for. Raises ValueError if they cannot be used."""
    return Penalty(parameters["l2"], parameters.get("l1", 0.0))  # files of earlier versions have no l1
