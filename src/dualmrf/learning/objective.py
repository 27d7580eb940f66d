"""A loss plus a penalty, and its Fenchel dual (Tang, Ruozzi, Belanger and Jebara 2016).

P(w) = Σ A_ρ(w) - ⟨w, Φ(y)⟩ + R(w), and D(τ) = H_ρ(τ) - R*(Φ(y) - Φ(τ)) for locally consistent τ.
Where labels are hidden, A_ρ with the known ones clamped takes the place of ⟨w, Φ(y)⟩, and there is no dual.
For the hinge loss, the expected Hamming distance from the labels takes the place of the entropy H_ρ.
"""

import math
from typing import NamedTuple

from dualmrf.certificate.round_off import log_z_error
from dualmrf.learning.losses.loss import Loss
from dualmrf.learning.losses.planes import Planes
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Floats, dot

_WORST_START = 3  # times the loss of uniform probabilities
_DRIFT = 100  # times the usual round-off


class DualPoint(NamedTuple):
    """All that D needs to know of some marginals τ."""

    entropy: float  # at most H_ρ(τ)
    residual: Floats  # Φ(y) - Φ(τ)


class Evaluation(NamedTuple):
    weights: Floats
    upper: float  # P(w) is no higher; inf if ρ is not shown to be concave
    value: float  # the estimate of P(w) that goes with the gradient; NaN if scores overflow
    gradient: Floats  # with l1, the shortest subgradient
    marginals: DualPoint
    inference_gap: float  # what unfinished inference leaves open
    planes: tuple[Planes, ...]  # see `Sums`

    @property
    def reported(self) -> float:
        """The bound, or the estimate where there is none."""
        return self.upper if self.upper < math.inf else self.value


class Objective(NamedTuple):
    loss: Loss
    penalty: Penalty

    def evaluate(self, weights: Floats, sweeps: int) -> Evaluation:
        """At these flat weights, after that many more sweeps wherever inference is iterative."""
        free = self.loss.free(weights, sweeps)
        labelled = self.loss.labelled(weights, sweeps)
        rest = self.penalty.value(weights) - labelled.lower
        residual = labelled.features - free.features
        round_off = log_z_error(abs(free.lower), self.loss.nodes)
        return Evaluation(
            weights=weights,
            upper=free.upper + rest + round_off,
            value=free.lower + rest,
            gradient=self.penalty.least_subgradient(weights, residual),
            marginals=DualPoint(free.lower - dot(weights, free.features) - round_off, residual),
            inference_gap=free.upper - free.lower + labelled.upper - labelled.lower,
            planes=free.planes,
        )

    def evaluate_start(self, weights: Floats, sweeps: int) -> Evaluation:
        """The same at these weights, or at a fraction of them if they are far worse than weights of zero.

        A random or warm start may be much too large for the features, which leaves no curvature to go by.
        """
        worst = _WORST_START * self.loss.nodes * math.log(self.loss.schema.states)
        now = self.evaluate(weights, sweeps)
        while not now.value <= worst and now.weights.any():
            fraction = 0.25 if math.isnan(now.value) else worst / now.value / 2
            now = self.evaluate(fraction * now.weights, sweeps)
        return now

    def has_dual(self, evaluation: Evaluation) -> bool:
        """Whether D is a lower bound on P. Any evaluation shows if the entropy is concave."""
        is_convex = evaluation.upper < math.inf and not self.loss.is_hidden
        return is_convex and Trait.CONJUGATE in self.penalty.traits

    def dual(self, point: DualPoint) -> float:
        return self.penalty.least_sum(point.entropy, point.residual)

    def stepwise_dual(self, point: DualPoint) -> float:
        """The same for marginals that came about in many small steps, and so carry more round-off."""
        return self.dual(point._replace(entropy=point.entropy - _DRIFT * log_z_error(0, self.loss.nodes)))

    def on_subset(self, shards: int) -> "Objective":
        """The same problem on the first few shards, with the penalty in proportion."""
        loss = self.loss.on_subset(shards)
        return Objective(loss, self.penalty.scaled(loss.nodes / self.loss.nodes))
