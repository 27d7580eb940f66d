"""Block Frank-Wolfe for the hinge loss (Lacoste-Julien, Jaggi, Schmidt and Pletscher 2013), on cached planes.

A pass of the oracles gives the primal value, and a new plane for each sample. Many cheap passes of block
steps among the planes follow (Shah, Kolmogorov and Lampert 2015). A proximal term κ/2 ‖w - centre‖² keeps
the weights where the planes describe the loss, as in a bundle method (Kiwiel 1990). That makes up for a small
l2, or none, and it is no part of the certificate.

Hidden labels take their best values at each new centre, which is the concave-convex procedure.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from dualmrf.learning.losses.planes import Planes
from dualmrf.learning.objective import DualPoint, Evaluation, Objective
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.solvers.plane_cache import PlaneCache
from dualmrf.learning.solvers.training import Solver, SolverOptions, Training
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.run import Status

_USUAL_PASSES = 2000
_FEWEST_SWEEPS, _MOST_SWEEPS = 2, 64
_FIRST_KAPPA, _LEAST_KAPPA = 0.3, 1e-7  # of the first planes' squared length per unit of loss
_CACHED_PASSES, _LEAST_WORK = 10, 1e7  # between two passes of the oracles; the second is in entries


def _maximize(objective: Objective, training: Training, options: SolverOptions) -> None:
    run, best = training.run, training.best
    run.iteration += 1
    now = objective.evaluate_start(training.start, _FEWEST_SWEEPS)
    bundle, sweeps = _Bundle(objective, now), _FEWEST_SWEEPS
    while True:
        if now.upper < math.inf:  # the labellings alone may understate the loss
            training.offer(now)
        bound = bundle.bound()
        if objective.has_dual(now):
            best.raise_bound(bound)
        training.report(_USUAL_PASSES)
        gap = bundle.centre.value - bound  # as far as the oracles' own labellings show
        is_closed = gap <= training.allowed_gap < math.inf
        if is_closed and objective.loss.is_hidden:
            run.stop(Status.CONVERGED)
        if sweeps == _MOST_SWEEPS and is_closed and now.inference_gap > training.allowed_gap:
            warnings.warn(
                "the weights fit the best labellings found, but inference cannot prove those best, so the "
                "gap stays open", RuntimeWarning, stacklevel=6,
            )  # fmt: skip
            run.stop(Status.ITERATION_LIMIT)
        if now.inference_gap >= max(gap, training.allowed_gap / 2):  # both are inf until there is a bound
            sweeps = min(2 * sweeps, _MOST_SWEEPS)
        weights = bundle.next_weights(options.rng)
        run.iteration += 1
        now = objective.evaluate(weights, sweeps)
        bundle.learn(now, gap)


CACHED_PLANES = Solver(_maximize, needs={Trait.PLANES, Trait.CONJUGATE})


class _Centre(NamedTuple):
    weights: Floats
    value: float  # by the planes
    imputed: DualPoint  # what the best values of hidden labels add to the planes, which start from others


class _Bundle:
    """The planes so far, the best weights by them, and how far from those the next may lie."""

    def __init__(self, objective: Objective, first: Evaluation) -> None:
        self._objective, planes = objective, Planes.joined(first.planes)
        self._cache = PlaneCache(len(planes.offsets), len(first.weights))
        unit = dot(planes.values, planes.values) / max(float(planes.offsets.sum()), 1e-300)
        unit = unit if 0 < unit < 1e200 else 1.0
        self._kappa, self._least_kappa = _FIRST_KAPPA * unit, _LEAST_KAPPA * unit
        self._missed, self._cached_gap = 0.0, math.inf  # what the last weights left open, outside and inside
        self.centre = self._add(first)
        self._point = self._cache.dual_point()

    def bound(self) -> float:
        """On the objective, with hidden labels held at the centre's."""
        imputed = self.centre.imputed
        point = DualPoint(self._point.entropy + imputed.entropy, self._point.residual + imputed.residual)
        return self._objective.stepwise_dual(point)

    def next_weights(self, rng: np.random.Generator) -> Floats:
        """Nearly the best for the cached planes and the proximal term."""
        penalty, centre = self._objective.penalty, self.centre
        residual = self._point.residual + centre.imputed.residual + self._kappa * centre.weights
        work = max(_CACHED_PASSES * self._cache.work, _LEAST_WORK)
        weights, self._cached_gap = self._cache.ascend(
            residual, Penalty(penalty.l2 + self._kappa, penalty.l1), 0.3 * self._missed, work, rng
        )
        self._point = self._cache.dual_point()
        return weights

    def learn(self, now: Evaluation, gap: float) -> None:
        """Take the oracles' answers. κ halves if the step's error was small beside its gain, or the gap."""
        trial = self._add(now)
        gain, error = self.centre.value - trial.value, self._missed + self._cached_gap
        if gain > 0:
            self.centre = trial
        if gain > 0.5 * error or error < 0.03 * gap:
            self._kappa = max(self._kappa / 2, self._least_kappa)

    def _add(self, now: Evaluation) -> _Centre:
        planes = Planes.joined(now.planes)
        gains = self._cache.add(planes, now.weights)
        self._missed = float(gains.clip(min=0).sum())
        value = now.value - float(
            gains.clip(max=0).sum()
        )  # an inexact oracle can miss a plane that is cached
        if not self._objective.loss.is_hidden:
            return _Centre(now.weights, value, DualPoint(0.0, np.zeros(1)))
        residual = now.marginals.residual - planes.total(len(now.weights))
        loss = now.value - self._objective.penalty.value(now.weights)
        offset = loss + dot(now.weights, now.marginals.residual) - float(planes.offsets.sum())
        return _Centre(now.weights, value, DualPoint(offset, residual))
