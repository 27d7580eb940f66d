"""Block Frank-Wolfe on the dual, through one MAP LP per sample (Tang, Ruozzi, Belanger and Jebara 2016).

The weights are ∇R*(Φ(y) - Φ(τ)) throughout. The primal serves only to report the value of their average.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualmrf.learning.losses.loss import Loss
from dualmrf.learning.objective import DualPoint, Evaluation, Objective
from dualmrf.learning.oracles.grid_lp import GridLP
from dualmrf.learning.oracles.linear import linear_oracle
from dualmrf.learning.oracles.sum_product import converged_marginals, quick_engine
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid, is_binary_grid
from dualmrf.learning.samples.shard import Example
from dualmrf.learning.solvers.training import Solver, SolverOptions, Training
from dualmrf.learning.traits import Trait
from dualmrf.optimize.frank_wolfe import Stepper
from dualmrf.relaxation.repair import repair_tables
from dualmrf.runtime.arrays import Floats, dot, starts_of
from dualmrf.runtime.run import Status, check_time
from dualmrf.runtime.workers import Threads

_USUAL_PASSES = 2000
_LONGEST_SILENCE = 50  # passes between reports
_SWEEPS, _FEWEST_SWEEPS, _ORACLE_SWEEPS = 30, 3, 10
_PASSES_PER_EXPECTATION = 10
_THREADED_ENTRIES = 20_000
_MOST_AT_ONCE = 8  # large samples whose linear steps start from the same weights, and so can share the cores


def _maximize(objective: Objective, training: Training, options: SolverOptions) -> None:
    solver = _FrankWolfe(objective, training, options)
    run, values = training.run, []
    solver.update_certificate()
    first = next_report = run.iteration
    for order in solver.stepper.passes(options.rng):
        share = min(options.passes - run.iteration, 1)
        solver.run_pass(order[: max(round(share * len(order)), 1)])
        run.iteration += 1
        is_e_step = objective.loss.is_hidden and run.iteration % _PASSES_PER_EXPECTATION == 0
        is_due = run.iteration > next_report or run.iteration % _LONGEST_SILENCE == 0
        if is_due or is_e_step or run.has_reached_limits(_USUAL_PASSES):
            next_report = run.iteration + (run.iteration - first) // 4
            solver.update_certificate()
            training.report(_USUAL_PASSES)
            values.append(training.best.value)
            gain = values[-11] - values[-1] if len(values) > 20 else math.inf
            if training.best.bound == -math.inf and 0 < gain < training.tol * values[-1]:
                run.stop(Status.CONVERGED)
        if is_e_step:
            solver.update_expectations()


FRANK_WOLFE = Solver(_maximize, needs={Trait.DUAL_TERMS, Trait.STRONG_CONVEXITY, Trait.ONE_PROCESS})


class _Move(NamedTuple):
    block: "_SampleMarginals"
    direction: Floats
    features: Floats  # Φ(direction), times the sample's weight
    slope: Callable[[float], float]  # of its dual term, after a step of that length


class _SampleMarginals:
    """One block of the dual: a sample's pseudomarginals τ, which begin uniform."""

    def __init__(self, example: Example, loss: Loss) -> None:
        check_time()
        assert loss.dual_term is not None
        self.batch = batch = SampleBatch([example.sample], loss.schema, np.ones(1), is_listed=True)
        self.weight, self._allowed, cliques = example.weight, batch.allowed(), batch.cliques()
        self._term, self._oracle = loss.dual_term(example, cliques), linear_oracle(batch, self._allowed)
        is_grid = is_binary_grid(example.sample, batch.states, batch.rho) and not batch.forbids_pairs
        self._grid = GridLP(batch) if is_grid else None
        self.point = np.zeros_like(batch.new_values())
        nodes = batch.views(self.point)[0]
        nodes[:] = 1 if self._allowed is None else self._allowed
        nodes /= nodes.sum(axis=1, keepdims=True)
        # Repairing an empty table gives the product of its nodes' marginals.
        repair_tables(self.point, starts_of(cliques.table_sizes()), cliques.graph())
        if batch.forbids_pairs:  # a product gives those weight, and the dual would then be no bound
            scores = self._scores(np.zeros(loss.schema.size))
            self.point = converged_marginals(batch, scores, tolerance=1e-12)[1]

    def start_from(self, weights: Floats) -> None:
        """Move to the marginals of these weights, to go on from an earlier fit."""
        values = self._scores(weights)
        with contextlib.suppress(OverflowError):  # any consistent point will do
            quick_engine(self.batch).infer(values, _SWEEPS)
            self.point += (1 - 1e-6) * (values - self.point)

    def features_of(self, point: Floats) -> Floats:
        sums = np.zeros(self.batch.schema.size)
        self.batch.add_sums(point, sums)
        return self.weight * sums

    def entropy(self) -> float:
        return self.weight * self._term.value(self.point)

    def plan(self, weights: Floats) -> _Move:
        """The way to a point that is best for the dual's gradient, or nearly so."""
        check_time()
        costs = self._scores(weights)
        self._term.to_costs(costs, self.point)
        direction = self._grid.direction(costs, self.point) if self._grid else None
        if direction is None:
            direction = self._way_to_vertex(costs)
        return _Move(
            self, direction, self.features_of(direction), self._term.slope_along(self.point, direction)
        )

    def _way_to_vertex(self, costs: Floats) -> Floats:
        vertex = self._oracle(costs, _ORACLE_SWEEPS).point
        direction = self.point.copy() if vertex is None else vertex
        direction -= self.point
        return direction

    def _scores(self, weights: Floats) -> Floats:
        scores = self.batch.scores(weights)
        forbid(scores, self._allowed)
        return scores


class _DualSegment:
    """Minus the dual along the moves of one sample or of all. A step changes `residual` in place.

    The penalty's conjugate is replaced by its quadratic upper bound, which for a ridge is itself.
    """

    longest = 0.999  # the entropy's gradient is infinite on the boundary

    def __init__(self, moves: list[_Move], residual: Floats, weights: Floats, penalty: Penalty) -> None:
        self._moves, self._residual = moves, residual
        self._features = sum((move.features for move in moves[1:]), moves[0].features)
        self._score = dot(weights, self._features)
        self._curvature = dot(self._features, self._features) / penalty.l2

    @property
    def first_slope(self) -> float:
        return self.slope(0.0)

    def slope(self, step: float) -> float:
        terms = sum(move.block.weight * move.slope(step) for move in self._moves)
        return step * self._curvature - self._score - terms

    def take(self, step: float) -> None:
        self._residual -= step * self._features
        for move in self._moves:
            move.block.point += np.multiply(move.direction, step, out=move.direction)


class _FrankWolfe:
    _latest: Evaluation  # of the average, from the first certificate on

    def __init__(self, objective: Objective, training: Training, options: SolverOptions) -> None:
        self._objective, self._training, self._is_block = objective, training, options.is_block
        loss, start = objective.loss, training.start
        self._blocks = loss.workers.fetch(_SampleMarginals, list(loss.examples), loss)
        if start.any():
            start = objective.evaluate_start(start, _SWEEPS).weights
            loss.workers.fetch(_SampleMarginals.start_from, self._blocks, start)
        steps_per_pass = len(self._blocks) if options.is_block else 1
        self.stepper = Stepper(steps_per_pass, options.step, precision=0.2)
        self.stepper.count = training.run.iteration * steps_per_pass
        self.stepper.average = start
        self._sweeps = _FEWEST_SWEEPS  # for the primal value, which need not be much finer than the gap
        self._is_large = np.mean([block.batch.entries for block in self._blocks]) > _THREADED_ENTRIES
        self._labelled = loss.labelled(start, _SWEEPS).features
        self._residual = self._labelled - sum(block.features_of(block.point) for block in self._blocks)

    def run_pass(self, order: list[int]) -> None:
        """Take a step in each of these blocks, or without the block form, one step in all."""
        penalty = self._objective.penalty
        weights = penalty.maximizer(self._residual)
        width = min(2 + len(self._blocks) // 32, _MOST_AT_ONCE) if self._is_large else 1
        for first in range(0, len(order), width):
            moves = self._plan(order[first : first + width], weights)
            groups = [[move] for move in moves] if self._is_block else [moves]
            for group in groups:
                self.stepper.move(_DualSegment(group, self._residual, weights, penalty))
                weights = penalty.maximizer(self._residual)
                self.stepper.accumulate(weights)
            if self._training.run.seconds_left <= 0:
                return

    def _plan(self, numbers: list[int], weights: Floats) -> list[_Move]:
        blocks = [self._blocks[at] for at in numbers] if self._is_block else self._blocks
        workers = self._objective.loss.workers
        if self._is_large:
            return workers.fetch(_SampleMarginals.plan, blocks, weights)
        if self._is_block:
            return [block.plan(weights) for block in blocks]
        return Threads(1, workers.run).fetch(_SampleMarginals.plan, blocks, weights)

    def update_certificate(self) -> None:
        """Offer the averaged weights, and raise the bound to the dual's value."""
        objective, loss, best = self._objective, self._objective.loss, self._training.best
        # No loss is negative. Early weights can fail by their penalty alone, and need slow engines besides.
        if objective.penalty.value(self.stepper.average) <= best.value:
            self._latest = objective.evaluate(self.stepper.average, self._sweeps)
            self._training.offer(self._latest)
        if objective.has_dual(self._latest):
            entropy = sum(loss.workers.fetch(_SampleMarginals.entropy, self._blocks))
            best.raise_bound(objective.stepwise_dual(DualPoint(entropy, self._residual)))
        is_precise = self._latest.inference_gap < 0.1 * best.gap < math.inf
        self._sweeps = self._sweeps if is_precise else min(2 * self._sweeps, _SWEEPS)

    def update_expectations(self) -> None:
        """The concave-convex procedure: hidden variables take their expected values at the best weights."""
        labelled = self._objective.loss.labelled(self._training.weights, _SWEEPS).features
        self._residual += labelled - self._labelled
        self._labelled = labelled
