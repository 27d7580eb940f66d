"""Proving the minimum of one model by stages, each of which may leave the rest to a smaller model.

The stages are variable elimination, TRW-S, exact solving where the relaxation is not tight (CombiLP:
Savchynskyy, Kappes, Swoboda and Schnörr 2013), pruning by reduced costs, connected components, and branch and
bound. They are generators, so that a caller can stop or interleave them after any step.
"""

import enum
import functools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

import numpy as np

from dualmrf.certificate.tracker import Tracker
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.branching.deepening import IterativeDeepening
from dualmrf.engines.branching.tree import SearchTree
from dualmrf.engines.elimination.ordering import Buckets, best_buckets, buckets_of, cheap_order
from dualmrf.engines.elimination.partial import PartialElimination
from dualmrf.engines.elimination.tree import JunctionTree, memory_needed
from dualmrf.engines.network.layout import memory_to_pass_messages
from dualmrf.engines.network.reparametrisation import Reparametrisation
from dualmrf.engines.network.saved_duals import EdgeDuals, SavedDuals
from dualmrf.engines.network.sequential import Sequential
from dualmrf.map.anytime.pieces import Core, Piece, pieces_of
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.model.bijections import Merging, find_bijections
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction, reduce_model
from dualmrf.relaxation.polytope import count_entries
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, check_time, seconds_left

Steps = Iterator[float]  # each step's work, in nanoseconds, roughly; it stands in for time, to be repeatable

_STEP_WORK = 1e7
_ASCENT_STALL, _TIGHTENING_STALL = 0.02, 0.03  # of the gap, gained by doubling the work
_QUICK_ASCENT = 0.1  # the same, above which even a large model goes on
_PASSES_PER_DECODING = 16
_PASSES_BEFORE_CORES = 8  # in the last doubling
_SETTLED = 0.05  # of the labels, changed by that doubling
_EARLY_CORE = 0.2, 1000  # its share of the factors, and the variables of its largest component
_GROWN_EARLY_CORE = 1.0, 4000  # the same, in its later rounds
_MOST_WIDE_FACTORS = 1000
_LEAST_MERGED = 0.05  # bijections per variable
_BYTES_PER_COPIED_ENTRY = 24
_USUAL_MEMORY = 2e9
_ROOM = 2  # times the ascent's memory, whose arrays stay while the other stages and local search work
_SECONDS_PER_ENTRY = 2e-7  # to list the tuples for branching


class Route(enum.Flag):
    """How a problem came about. Taking the same route again would not help."""

    NONE = 0
    PIECE, ELIMINATED, WIDELY_ELIMINATED, TIGHTENED = 1, 2, 4, 8


class Subproblem(Tracker[Ints]):
    """Iterate over `steps` to raise `bound` and to find labellings, until the two are within `tolerance`.

    A labelling is of interest only below `upper_bound`, which the owner may lower between steps. So `bound`
    is a bound on the lesser of the two, the minimum and the upper bound.
    """

    def __init__(
        self, source: Model, limits: Limits, settings: AutoSettings, tolerance: float,
        route: Route = Route.NONE, start: WarmStart | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.source, self.limits, self.settings, self.tolerance = source, limits, settings, tolerance
        self.route, self.start = route, start
        self.upper_bound = math.inf
        self.engine: Sequential | None = None  # once the ascent has begun
        self.decoded: Ints | None = None  # its latest labelling of the reduced model
        self.is_opening = True  # until the ascent and the cores have had their turn
        self.may_be_easy = source.num_variables >= settings.fewest_for_early_cores  # until those first fail
        self._reduced: Ints | None = None  # the best labelling of the reduced model, if that is known
        self.keep_if_better(np.zeros(source.num_variables, np.int64), math.inf)

    @property
    def labels(self) -> Ints:
        """The best labelling of the source."""
        assert self.point is not None
        return self.point

    def offer(self, labels: Ints) -> None:
        """Keep a labelling of the source if it is the best so far."""
        if self.keep_if_better(labels, self.source.evaluate(labels)[0]) or self.value == math.inf:
            self.upper_bound = min(self.value, self.upper_bound)
            self._reduced = None

    def offer_reduced(self, reduction: Reduction, labels: Ints) -> None:
        """The same for a labelling of the source's reduction."""
        expanded = reduction.expand(labels)
        self.offer(expanded)
        if self.labels is expanded:
            self._reduced = labels

    def reduced_labels(self, reduction: Reduction) -> Ints:
        """A copy of the best labelling on the reduction, with any hidden variables of lowered factors."""
        return reduction.restrict(self.labels) if self._reduced is None else self._reduced.copy()

    def steps(self, reduction: Reduction | None = None) -> Steps:
        """Work on the source, whose reduction may be given, and yield the work of each step."""
        reduction = reduction or reduce_model(self.source)
        if reduction is None:
            self.raise_bound(math.inf)
        elif reduction.model.num_variables == 0:
            self.raise_bound(reduction.model.constant)
            self.offer_reduced(reduction, np.zeros(0, np.int64))
        else:
            yield from _Stages(self, reduction).steps()


class _Stages:
    """The work on a subproblem's reduced model. What it finds goes to the subproblem."""

    def __init__(self, problem: Subproblem, reduction: Reduction) -> None:
        self._problem, self._reduction, self._model = problem, reduction, reduction.model
        self._limits, self._settings, self._route = problem.limits, problem.settings, problem.route
        self._is_from_grid = EdgeDuals.among(problem.start) is not None  # which has done the ascent already
        limit = problem.limits.memory_limit
        self._memory = _USUAL_MEMORY if limit is None else limit / 3
        self._graph = Hypergraph.of_model(self._model)
        self._entries = count_entries(self._model, self._model.unary < np.inf)
        self._overhead = 1e6 + 300 * self._model.num_slots + 3 * self._entries
        self._is_done = False

    def steps(self) -> Steps:
        """Run the stages in turn, until one of them closes the gap."""
        problem = self._problem
        for stage in self._in_order():
            check_time()
            try:
                for work in stage:
                    if problem.bound >= problem.upper_bound - problem.tolerance:
                        return
                    yield work
                    check_time()
            except TooLargeError:  # a smaller model can have larger tables, and the later stages are optional
                if problem.engine is None:
                    raise
            if self._is_done:
                return

    def _in_order(self) -> Iterator[Steps]:
        yield self._eliminate_narrow()
        yield self._ascend()
        # Hard constraints stall the ascent, and then the reduced costs that cores go by are misleading.
        if self._is_hard:
            yield self._merge()
            yield self._eliminate_partly(0.5)
        yield self._solve_cores()
        self._problem.is_opening = False
        yield self._shrink()
        yield self._split()
        yield self._eliminate_partly(0.1)
        yield self._finish()

    def _smaller(self, model: Model, route: Route, start: WarmStart | None = None) -> Subproblem:
        """A further subproblem. It gets only a part of the memory, since this one's arrays stay."""
        limits = self._limits
        if limits.memory_limit is not None:
            limits = replace(limits, memory_limit=self._memory)
        return Subproblem(model, limits, self._settings, self._problem.tolerance, route, start)

    @functools.cached_property
    def _is_hard(self) -> bool:
        return any(group.data.max() == np.inf for group in self._model.added_groups)

    @property
    def _labels(self) -> Ints:
        return self._problem.reduced_labels(self._reduction)

    @property
    def _scale(self) -> float:
        """The gap, or what stands in for it while the labelling is poor."""
        return min(
            self._problem.upper_bound - self._problem.bound,
            0.3 * abs(self._problem.bound) + self._model.typical_cost(),
        )

    def _take(self, bound: float, labels: Ints | None = None) -> None:
        """Take a lower bound, and perhaps a labelling of the reduced model."""
        self._problem.raise_bound(bound)
        if labels is not None:
            self._problem.offer_reduced(self._reduction, labels)

    def _eliminate_narrow(self) -> Steps:
        """Min-fill is worth a try only on a small model."""
        if not self._is_from_grid:
            count = self._model.num_variables
            most = self._settings.quick_elimination + 300 * count if self._graph.num_factors else math.inf
            buckets = best_buckets(
                self._graph, self._model.num_labels, 0 if count <= 150 else -1, most_work=most
            )
            memory = self._limits.memory_limit or _USUAL_MEMORY  # no other stage holds any yet
            if self._fits(buckets, most, memory) or not self._graph.num_factors:
                yield from self._eliminate(buckets)

    @functools.cached_property
    def _reparametrisation(self) -> Reparametrisation:
        """As the ascent has left it."""
        assert self._problem.engine is not None
        return self._problem.engine.reparametrisation()

    def _fits(self, buckets: Buckets, most_work: float, memory: float) -> bool:
        return buckets.work <= most_work and memory_needed(self._model, buckets) <= memory

    def _eliminate(self, buckets: Buckets) -> Steps:
        tree = JunctionTree(self._model, buckets, self._limits)
        self._take(tree.eliminate(is_soft=False), tree.labels())
        self._is_done = True
        yield self._overhead + 2 * buckets.work

    def _ascend(self) -> Steps:
        """Passes of TRW-S, for as long as doubling their number closes a good part of the gap."""
        self._limits.require_memory(_ROOM * memory_to_pass_messages(self._model), "the stages of auto")
        self._problem.engine = engine = Sequential(self._reduction, self._limits)
        engine.resume(self._problem.start)
        pass_work = float(engine.network.slot_work.sum()) / 2 + 1
        passes, is_rising = 2, True
        bound = self._problem.bound  # without what early cores add, which would hide the passes' gains
        while is_rising:
            before, decoded = bound, self._problem.decoded
            yield from self._sweep(engine, passes, pass_work)
            bound = max(bound, engine.bound())
            gain = bound - before
            is_rising = gain > _ASCENT_STALL * self._scale or passes < 8
            is_rising &= passes * pass_work < 2e8 or gain > _QUICK_ASCENT * self._scale
            is_rising &= passes < 512 and not self._is_from_grid
            if is_rising and passes >= _PASSES_BEFORE_CORES and self._has_settled(decoded):
                yield from self._solve_cores(is_early=True)
                self.__dict__.pop("_reparametrisation", None)  # the ascent goes on
            self._problem.may_be_easy &= is_rising and passes < _PASSES_BEFORE_CORES
            passes *= 2
        self._take(self._reparametrisation.bound)
        yield self._overhead

    def _has_settled(self, before: Ints | None) -> bool:
        """Whether the last passes on a large model changed few labels. More would be wasted on the others."""
        is_large = self._model.num_variables >= self._settings.fewest_for_early_cores
        return is_large and float(np.mean(before != self._problem.decoded)) <= _SETTLED and not self._is_hard

    def _sweep(self, engine: Sequential, passes: int, pass_work: float) -> Steps:
        """A large model is decoded on the way too, since fusion gains from each new labelling."""
        most = max(int(_STEP_WORK / pass_work), 1)
        stride = max(5 * most, _PASSES_PER_DECODING)
        for begin in range(0, passes, stride):
            count = min(stride, passes - begin)
            for done in range(0, count, most):
                check_time()
                engine.sweep(min(most, count - done))
            check_time()
            self._problem.decoded = engine.decode()
            self._take(engine.bound(), self._problem.decoded)
            yield (count + 3) * pass_work + self._overhead * (passes == 2)

    def _follow(
        self, other: "Subproblem", labels: Ints, expand: Callable[[Ints], Ints] = np.asarray
    ) -> Steps:
        """Leave the rest to a problem with the same minimum, if that is below the upper bound."""
        other.offer(labels)
        steps, seen, upper_bound = other.steps(), math.inf, self._problem.upper_bound
        while not self._is_done:
            other.upper_bound = min(other.upper_bound, self._problem.upper_bound)
            other.tolerance = self._problem.tolerance
            work = next(steps, None)
            self._take(min(other.bound, upper_bound), expand(other.labels) if other.value < seen else None)
            seen, self._is_done = other.value, work is None
            yield work or self._overhead

    def _shrink(self) -> Steps:
        """Go on without the labels that the bound rules out, if those are many."""
        model, engine = self._model, self._problem.engine
        gap = math.nextafter(self._problem.upper_bound - self._reparametrisation.bound, math.inf)
        is_kept = self._reparametrisation.label_reduced_costs() <= gap
        if engine and count_entries(model, is_kept) < 0.5 * self._entries:
            pruned = model.with_unary(np.where(is_kept, model.unary, np.inf))
            duals = SavedDuals.of(Reduction.identity(model), engine.network, engine.duals)
            yield from self._follow(self._smaller(pruned, self._route, duals), self._labels)

    def _merge(self) -> Steps:
        """Variables that determine each other become one, so that their tables on a neighbour add up."""
        bijections = find_bijections(self._model)
        is_worthwhile = sum(map(len, bijections)) >= _LEAST_MERGED * self._model.num_variables
        if is_worthwhile and _BYTES_PER_COPIED_ENTRY * self._entries <= self._memory:
            merging = Merging(self._model, bijections)
            other = self._smaller(merging.model, self._route)
            yield from self._follow(other, self._labels[merging.kept], merging.expand)

    def _eliminate_partly(self, least_share: float, route: Route = Route.ELIMINATED) -> Steps:
        """Eliminating the variables with few neighbours leaves larger factors, which tighten the bound."""
        if self._route & route or (route == Route.ELIMINATED and self._route & Route.TIGHTENED):
            return
        largest = self._settings.narrow_message if route == Route.ELIMINATED else self._settings.wide_message
        eliminated = cheap_order(self._graph, self._model.num_labels, largest)
        if len(eliminated) >= least_share * self._model.num_variables:
            elimination = PartialElimination(self._model, self._graph, eliminated, self._limits)
            other = self._smaller(elimination.model, self._route | route | Route.ELIMINATED)
            yield from self._follow(other, self._labels[elimination.kept], elimination.expand)

    def _split(self) -> Steps:
        variables = np.ones(self._model.num_variables, bool)
        factors = np.ones(self._graph.num_factors, bool)
        leaders = self._graph.components(factors)
        pieces = pieces_of(self._graph, leaders, variables, factors, self._settings.small_component)
        if len(pieces) > 1:
            yield from self._solve_pieces(pieces, self._model.unary, self._model.constant, self._labels)
            self._is_done = True

    def _solve_cores(self, is_early: bool = False) -> Steps:
        """Solve exactly where the labelling has reduced costs, and widen that until it fits the rest.

        Before the ascent has ended, that is done only while the region falls into small components.
        """
        if self._route & (Route.PIECE | Route.ELIMINATED):
            return
        labels = self._labels
        if self._model.evaluate(labels)[0] == math.inf:
            return
        core = Core(self._graph, self._reparametrisation, self._settings, self._problem.tolerance)
        most = _EARLY_CORE
        while core.widen(labels) and (not is_early or core.is_scattered(*most)):
            pieces, unary, rest = core.subproblems()
            core.settle(pieces, (yield from self._solve_pieces(pieces, unary, rest, labels, core.num_solved)))
            yield self._overhead
            most = _GROWN_EARLY_CORE

    def _solve_pieces(
        self, pieces: list[Piece], unary: Floats, rest: float, labels: Ints, others: int = 0
    ) -> Generator[float, None, list[float]]:
        """The minimum is at least `rest` plus the pieces' minima. Their labels are written into `labels`.

        They share the tolerance with that many `others`. Returns a bound on each minimum.
        """
        problems = []
        for piece in pieces:
            check_time()
            problem = self._smaller(piece.model(self._model, unary), self._route | Route.PIECE)
            problem.tolerance = self._problem.tolerance / (3 * (len(pieces) + others))
            problem.offer(labels[piece.variables])
            problems.append(problem)
        pending = [problem.steps() for problem in problems]
        while True:
            work = _take_turns(pending, self._overhead)
            minima = []
            for piece, problem in zip(pieces, problems, strict=True):
                labels[piece.variables] = problem.labels
                minima.append(max(problem.bound, piece.floor))
            bound = sum_down(np.array([rest, *minima])) if max(minima) < math.inf else math.inf
            self._take(bound, labels.copy())
            yield work
            if not pending:
                return minima

    def _finish(self) -> Steps:
        """Branch, unless that takes a good part of the work that elimination would."""
        model, graph = self._model, self._graph
        buckets = best_buckets(graph, model.num_labels, patience=-1)
        order = cheap_order(graph, model.num_labels, self._settings.long_elimination)
        if len(order) == model.num_variables:
            buckets = min(buckets, buckets_of(graph, model.num_labels, order), key=lambda each: each.work)
        fits = self._fits(buckets, self._settings.long_elimination, self._memory)
        allowance = 0.5 * buckets.work - 10 * self._settings.quick_elimination if fits else math.inf
        yield self._overhead
        deepening = None
        if allowance > 0 and seconds_left() > _SECONDS_PER_ENTRY * self._entries:
            first_try = self._settings.branching_before_deepening
            deepening = IterativeDeepening.of(
                self._reparametrisation, self._problem.upper_bound, self._memory, first_try
            )
        if deepening:
            if any(group.order > 2 for group in model.added_groups):
                yield from self._tighten(deepening.tree)
            yield from self._branch(deepening, min(allowance, self._settings.branching_before_wide))
            if not self._is_done and not fits and graph.num_factors <= _MOST_WIDE_FACTORS:
                yield from self._eliminate_partly(0.15, Route.WIDELY_ELIMINATED)
            yield from self._branch(deepening, allowance)
        if fits and not self._is_done:
            yield from self._eliminate(buckets)
        while not self._is_done:  # too large for both, so only better labellings can narrow the gap
            yield _STEP_WORK

    def _tighten(self, tree: SearchTree) -> Steps:
        """Make factors agree on all that they share. On a large model, that may leave only small cores."""
        work, gain = self._overhead, math.inf
        while gain > _TIGHTENING_STALL * self._scale and work < 2e9:
            before, parts = self._problem.bound, math.ceil(work / _STEP_WORK)
            for _ in range(parts):
                self._take(tree.tighten(work / parts, self._problem.upper_bound))
                yield work / parts
            work, gain = 2 * work, self._problem.bound - before
        if self._model.num_variables > self._settings.fewest_for_cores and not self._route & Route.TIGHTENED:
            route = self._route & ~Route.ELIMINATED | Route.TIGHTENED
            yield from self._follow(self._smaller(tree.tightened_model(), route), self._labels)

    def _branch(self, deepening: IterativeDeepening, last_work: float) -> Steps:
        while deepening.work < last_work and not self._is_done:
            work = min(1e6 + deepening.work / 2, _STEP_WORK)
            labels = deepening.advance(
                work, self._problem.bound, self._problem.upper_bound, self._problem.tolerance
            )
            self._take(deepening.bound, labels)
            self._is_done = deepening.is_finished
            yield work


def _take_turns(pending: list[Steps], least_work: float) -> float:
    """Take a step of each in rotation, and drop those that end. Returns the work."""
    work = 0.0
    while pending and work < least_work:
        check_time()
        steps = pending.pop(0)
        step = next(steps, None)
        work += step or 2e6
        if step is not None:
            pending.append(steps)
    return work
