"""Preconditioned L-BFGS (Liu and Nocedal 1989) on the primal, with a few warm sweeps per step.

With l1, each step stays in one orthant, as in OWL-QN (Andrew and Gao 2007).
"""

import itertools
import math
import warnings
from collections.abc import Generator, Iterator

import numpy as np

from dualmrf.certificate.round_off import UNIT
from dualmrf.learning.objective import DualPoint, Evaluation, Objective
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.solvers.preconditioner import Preconditioner
from dualmrf.learning.solvers.training import Solver, SolverOptions, Training
from dualmrf.learning.traits import Trait
from dualmrf.learning.workers import MOST_SHARDS
from dualmrf.optimize.quasi_newton import QuasiNewton
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.run import Status

_USUAL_PASSES = 1000
_FEWEST_SWEEPS, _UNBOUNDED_SWEEPS, _MOST_SWEEPS = 4, 30, 500  # the second is for a ρ that gives no bound
_MEMORY_ENTRIES = 3e6
_STALL_STEPS = 10
_STALLED_GAP = 1e-6  # relative, which counts as converged when no step gains any more
_SUBSET_NODES = 500  # per weight, from which a part of the data tells most of what all would
_MOST_PAIRS = 60  # that L-BFGS remembers
_PRECONDITIONED_STEPS = 0, 4, 12, 30, 90, 270
_L1_DAMPING = 0.1


def _minimize(objective: Objective, training: Training, options: SolverOptions) -> None:
    loss, best, weights = objective.loss, training.best, training.start
    descent = _QuasiNewtonDescent(
        training, memory=int(np.clip(_MEMORY_ENTRIES / len(weights), 6, _MOST_PAIRS))
    )
    is_large = loss.nodes > _SUBSET_NODES * len(weights) and len(loss.shards) >= MOST_SHARDS
    if is_large and not weights.any():
        weights = descent.fit_on_subset(objective, weights)
    marginals, values = None, {}  # the least objective, by the number of steps
    for now in descent.evaluations(objective, weights, counts_passes=True):
        training.offer(now)
        if objective.has_dual(now):
            marginals = _best_mixture(objective.penalty, marginals or now.marginals, now.marginals)
            best.raise_bound(objective.dual(marginals))
        training.report(_USUAL_PASSES)
        values[descent.steps] = best.value
        gain = values.get(descent.steps - _STALL_STEPS, math.inf) - best.value
        if not objective.has_dual(now) and gain < training.tol * abs(best.value):
            training.run.stop(Status.CONVERGED)
    # With no dual, the gain that the last direction predicted stands in for the gap.
    left = best.gap if best.bound > -math.inf else descent.predicted_gain
    if not left <= max(training.tol, _STALLED_GAP) * abs(best.value) + _STALLED_GAP:
        warnings.warn(
            "no step gains any more, but the optimum is not reached; raise l2", RuntimeWarning, stacklevel=6
        )
        training.run.stop(Status.ITERATION_LIMIT)
    training.run.stop(Status.CONVERGED)


LBFGS = Solver(_minimize, needs={Trait.SMOOTH_LOSS})


class _QuasiNewtonDescent:
    _preconditioner: Preconditioner  # from the first step on

    def __init__(self, training: Training, memory: int) -> None:
        self._newton, self._training, self._sweeps = QuasiNewton(memory), training, _FEWEST_SWEEPS
        self._counts_passes = False
        self.steps = 0  # that were begun
        self.predicted_gain = 0.0  # of the last one's direction

    def fit_on_subset(self, objective: Objective, weights: Floats) -> Floats:
        """Cheap steps on an eighth of the data find the curvature, and weights that are nearly right.

        They fill the memory, since the flattest directions show only late, and would cost many whole passes.
        """
        subset = objective.on_subset(len(objective.loss.shards) // 8)
        for now in itertools.islice(self.evaluations(subset, weights, counts_passes=False), _MOST_PAIRS):
            weights = now.weights
            self._training.best.keep_if_better(weights, math.inf)
            self._training.run.check_time()
        self._newton.rescale(objective.loss.nodes / subset.loss.nodes)
        return weights

    def evaluations(self, objective: Objective, weights: Floats, counts_passes: bool) -> Iterator[Evaluation]:
        """Yields a finite evaluation after every pass, until no step gains anything beyond round-off."""
        self._counts_passes, (loss, penalty) = counts_passes, objective
        self._training.run.iteration += counts_passes
        now = objective.evaluate_start(weights, self._sweeps)
        yield now
        failures, least_norm = 0, math.inf
        while failures < 3 and now.gradient.any():
            if self.steps in _PRECONDITIONED_STEPS:
                curvatures = loss.curvatures(now.weights, self._sweeps)
                self._preconditioner = Preconditioner(loss.schema, curvatures, _damping(objective))
                self._newton.use(self._preconditioner)
            self.steps += 1
            direction = self._orthant_direction(now) if penalty.l1 else self._newton.direction(now.gradient)
            if failures:
                direction = _within_reach(direction, now)
            trial = yield from self._line_search(objective, now, direction)
            if trial is None:
                self._newton.forget()
                self._sweeps = min(2 * self._sweeps, _MOST_SWEEPS)
                failures += 1
                now = self._evaluate(objective, now.weights)
                continue
            self._learn(penalty, now, trial)
            # Along a huge feature, the gradient and so the gap still fall when the value no longer shows it.
            norm = dot(trial.gradient, trial.gradient)
            is_futile = self.predicted_gain < UNIT * loss.nodes and not norm < 0.9 * least_norm
            failures = failures + 1 if is_futile else 0
            now, least_norm = trial, min(norm, least_norm)
        if not now.gradient.any():
            self.predicted_gain = 0.0

    def _learn(self, penalty: Penalty, now: Evaluation, trial: Evaluation) -> None:
        step = trial.weights - now.weights
        change = penalty.l2 * step + (now.marginals.residual - trial.marginals.residual)
        slope = dot(step, now.gradient)
        is_as_planned = self.predicted_gain > 0 and not penalty.l1  # an orthant bends the step
        self._newton.learn(step, change, slope * slope / self.predicted_gain if is_as_planned else 0.0)

    def _orthant_direction(self, now: Evaluation) -> Floats:
        """A weight of zero may only move downhill. Those that would not are held, and the rest is redone."""
        is_nonzero = now.weights != 0
        is_free = is_nonzero | (now.gradient != 0)
        for _ in range(2):
            self._preconditioner.restrict(is_free)
            direction = self._newton.direction(now.gradient * is_free)
            is_free &= is_nonzero | (direction * now.gradient < 0)
        return np.asarray(direction * is_free)

    def _line_search(
        self, objective: Objective, now: Evaluation, direction: Floats
    ) -> Generator[Evaluation, None, Evaluation | None]:
        """Backtrack until Armijo's condition holds, and return that trial, or None."""
        slope, length = dot(direction, now.gradient), 1.0
        self.predicted_gain = -slope
        noise = 100 * UNIT * objective.loss.nodes
        if now.inference_gap < math.inf:
            # By this the value may be too low, and so hard to improve on. A negative one shows round-off.
            noise += abs(now.inference_gap)
        for _ in range(8):
            weights = now.weights + length * direction
            if objective.penalty.l1:
                weights[weights * now.weights < 0] = 0
            trial = self._evaluate(objective, weights)
            yield now if math.isnan(trial.value) else trial
            if trial.value <= now.value + 1e-4 * length * slope + noise:
                self._adapt_sweeps(trial, -length * slope)
                return trial
            rise = trial.value - now.value - length * slope
            length *= 0.1 if math.isnan(rise) else min(max(-length * slope / (2 * rise), 0.1), 0.5)
        return None

    def _evaluate(self, objective: Objective, weights: Floats) -> Evaluation:
        self._training.run.iteration += self._counts_passes
        return objective.evaluate(weights, self._sweeps)

    def _adapt_sweeps(self, now: Evaluation, gain: float) -> None:
        """Inference must err by less than a step can gain."""
        allowed = 0.1 * max(gain, 0.1 * self._training.tol * abs(now.value))
        if now.inference_gap == math.inf:
            self._sweeps = max(self._sweeps, _UNBOUNDED_SWEEPS)
        elif now.inference_gap > allowed:
            self._sweeps = min(round(1.4 * self._sweeps), _MOST_SWEEPS)
        elif now.inference_gap < allowed / 4:
            self._sweeps = max(round(0.8 * self._sweeps), _FEWEST_SWEEPS)


def _damping(objective: Objective) -> float:
    """What the preconditioner adds to the loss's curvature.

    At the optimum, an attribute in use has a residual of l1, and so about that much curvature.
    """
    penalty = objective.penalty
    return max(penalty.l2, _L1_DAMPING * penalty.l1) if objective.loss.schema.attributes else penalty.l2


def _within_reach(direction: Floats, now: Evaluation) -> Floats:
    """Shortened if it promises to gain more than the whole objective.

    Where probabilities are all near 0 or 1 there is no curvature, and a direction is too long to backtrack.
    """
    promised = -dot(direction, now.gradient)
    return direction * (now.value / promised) if promised > now.value > 0 else direction


def _best_mixture(penalty: Penalty, old: DualPoint, new: DualPoint) -> DualPoint:
    """The entropy is concave, so a mixture of two marginals has at least their mean entropy."""
    rise, change = new.entropy - old.entropy, new.residual - old.residual
    if penalty.l1:
        share = _searched_share(penalty, old, new)
    else:
        slope = rise * penalty.l2 - dot(old.residual, change)
        curvature = dot(change, change)
        share = min(max(slope / curvature, 0), 1) if curvature else float(slope > 0)
    return DualPoint(old.entropy + share * rise, old.residual + share * change)


def _searched_share(penalty: Penalty, old: DualPoint, new: DualPoint) -> float:
    """The share of `new` that gives the highest dual value. Residuals within ±l1 play no part in that."""
    from scipy.optimize import minimize_scalar  # a quarter of a second, which only an L1 penalty needs

    places = np.flatnonzero((np.abs(old.residual) > penalty.l1) | (np.abs(new.residual) > penalty.l1))
    rise, residual = new.entropy - old.entropy, old.residual[places]
    change = new.residual[places] - residual

    def shortfall(share: float) -> float:
        return -penalty.least_sum(old.entropy + share * rise, residual + share * change)

    found = minimize_scalar(shortfall, bounds=(0, 1), method="bounded", options={"xatol": 0.02})
    return min(1.0, float(found.x), 0.0, key=shortfall)
