"""Which searches for constraints run, and when: alone, or between the rounds of the other searches."""

import functools
import math
from collections.abc import Callable

import numpy as np

from dualmrf.factors.base import Ability
from dualmrf.factors.clause import Clauses
from dualmrf.factors.constraint import Constraints
from dualmrf.map.anytime.driver import ROUND_WORK, USUAL_ROUNDS
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.constraints.branching import BranchAndBound
from dualmrf.map.constraints.feasibility import satisfy
from dualmrf.map.constraints.local_search import anneal_with_penalties
from dualmrf.map.constraints.neighbourhoods import improve
from dualmrf.map.constraints.turns import Steps, Turns, reporting
from dualmrf.map.search import Search, cheapest_labels
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction
from dualmrf.relaxation.integer_program import IntegerProgram, as_program
from dualmrf.runtime.run import Status

_MOST_PRICED_LABELS = 2000  # with more, generating columns is slower than the subgradient method
_SMALL_PROGRAM = 3e4  # terms, up to which the tree goes before a method that needs no simplex
_ROUNDS_FOR_ROOT = 50  # after which it gives way to that method
_MOST_ANNEALED_TERMS = 1e7
_BYTES_PER_TERM, _BYTES_PER_ANNEALED_TERM = 1000, 150  # in HiGHS, and in arrays
_USUAL_MEMORY = 1e9  # for open nodes
_WORK_BEFORE_PROGRAM = 3e7  # nanoseconds, in which the other searches finish most easy models
_WORK_BEFORE_LOWERING = 3e7  # oracles for the SAT solver, in which annealing satisfies most loose constraints
_WORK_BEFORE_MIP = 3e7  # in which diving finishes most easy programmes
_WORK_FOR_ROOT = 5e8  # after which an unsolved relaxation counts as trailing
_LEADING_SHARE, _TRAILING_SHARE = 3.0, 0.1  # of the others' work, by whether the tree has the best bound
_ANNEALING_PRIORITY, _SAT_PRIORITY = 0.7, 2.0


class ConstraintSearch:
    """Offers its labellings and bounds to the search. It has nothing to do on a model of soft tables."""

    def __init__(self, search: Search, settings: AutoSettings) -> None:
        self._search, self._run, self._settings = search, search.run, settings
        self._turns = Turns(search)
        self._is_annealing = False
        self._tree: BranchAndBound | None = None
        self._reduction: Reduction | None = None  # once all searches have started

    def open(self) -> None:
        """Go first if the model is mostly linear rows with costs on labels, which tables would only blur."""
        model = self._search.model
        if model.has_only_tables or model.lattice or not (program := self._program):
            return
        labels = model.total_labels
        if program.costs[:labels].any() and len(program.costs) <= 2 * labels and not program.oracles:
            self._turns.start(self._branch())
            self._start_annealing(_WORK_BEFORE_MIP)
            self._work_alone(self._settings.opening_rounds)

    def join(self, reduction: Reduction) -> Callable[[float], None]:
        """Start the remaining searches. Returns what `close_gap` calls with the work of each round."""
        if not self._reduction and self._has_constraints(reduction):
            self._reduction = reduction
            sat_delay = _WORK_BEFORE_LOWERING if reduction.oracles else 0.0
            self._turns.start(self._satisfy(reduction), sat_delay, _SAT_PRIORITY)
            if not self._search.model.has_only_tables:  # which `close_gap` anneals
                self._start_annealing(0.0)
            if not self._tree:
                self._turns.start(self._branch(), delay=0.0 if reduction.oracles else _WORK_BEFORE_PROGRAM)
        return lambda work: self._turns.advance(work * self._share())

    def finish(self, reduction: Reduction, relax: Callable[[Search], None]) -> None:
        """In place of `close_gap`: `relax` bounds and decodes, unless the tree has solved its root."""
        if not self._has_constraints(reduction):
            relax(self._search)
            return
        run, search, program = self._run, self._search, self._program
        if program and program.matrix.nnz <= _SMALL_PROGRAM:
            self.join(reduction)
            self._work_alone(_ROUNDS_FOR_ROOT)
        if not self._has_root:
            may_anneal = not search.model.lattice and not reduction.lowered.lacking(Ability.MIN_MARGINALS)
            with run.at_most(0.4 if program or may_anneal else 1.0):
                relax(search)
            search.raise_bound(search.bound, search.chained_sums())  # prices were added and taken away
            search.offer(cheapest_labels(search.model))  # the decoder does not see the oracles
            if search.proof() or not (program or may_anneal or search.energy == math.inf):
                return
            run.check_limits()
        self.join(reduction)
        self._start_annealing(0.0)
        self._work_alone(math.inf)
        run.stop(Status.CONVERGED)

    def _has_constraints(self, reduction: Reduction) -> bool:
        return not self._search.model.has_only_tables or _has_hard_tables(reduction.model)

    def _start_annealing(self, delay: float) -> None:
        if not self._is_annealing:
            self._is_annealing = True
            most_terms = self._within_memory(_MOST_ANNEALED_TERMS, _BYTES_PER_ANNEALED_TERM)
            self._turns.start(anneal_with_penalties(self._search, most_terms), delay, _ANNEALING_PRIORITY)

    @property
    def _has_root(self) -> bool:
        return bool(self._tree and self._tree.root)

    def _work_alone(self, rounds: float) -> None:
        run, search = self._run, self._search
        first, method, search.method = run.iteration, search.method, "auto"
        while self._turns and run.iteration - first < rounds:
            self._turns.advance(ROUND_WORK, is_alone=True)
            run.iteration += 1
            search.report(can_stall=False)
            run.check_limits(first + USUAL_ROUNDS)
        search.method = method

    def _share(self) -> float:
        """Of the other searches' work."""
        search, tree = self._search, self._tree
        if search.energy == math.inf or (tree and tree.root and tree.bound >= search.bound):
            return _LEADING_SHARE
        is_hopeful = not self._has_root and self._turns.total_work < _WORK_FOR_ROOT
        has_hidden_variables = (
            self._reduction and self._reduction.lowered.model.num_variables > search.model.num_variables
        )
        return (
            1.0 if is_hopeful or has_hidden_variables else _TRAILING_SHARE
        )  # those block annealing on tables

    def _within_memory(self, terms: float, bytes_per_term: float) -> float:
        return min(terms, (self._search.limits.memory_limit or math.inf) / 4 / bytes_per_term)

    @property
    def _source(self) -> Reduction | None:
        """What the programme is made from, if not the model: its reduction, unless that hides linear rows."""
        return self._reduction if self._search.model.has_only_tables else None

    @property
    def _model(self) -> Model:
        return self._source.model if self._source else self._search.model

    @functools.cached_property
    def _program(self) -> IntegerProgram | None:
        program = as_program(
            self._model, self._within_memory(self._settings.largest_program, _BYTES_PER_TERM)
        )
        priced = sum(self._model.num_labels[each.scope].sum() for each in program.oracles) if program else 0
        return program if priced <= _MOST_PRICED_LABELS else None

    def _satisfy(self, reduction: Reduction) -> Steps:
        yield from satisfy(self._search, reduction, None if self._source else self._program)

    def _branch(self) -> Steps:
        program, limit = self._program, self._search.limits.memory_limit
        if not program or (program.oracles and not (self._reduction and self._reduction.oracles)):
            return  # tables serve such factors better than their minimisers
        self._tree = tree = BranchAndBound(self._model, program, limit / 4 if limit else _USUAL_MEMORY)
        wants_mip = not program.oracles  # HiGHS cannot call a minimiser
        for work in self._on_tree(tree, tree.steps()):
            if tree.root and wants_mip:
                self._turns.start(self._on_tree(tree, improve(tree, tree.root)), delay=_WORK_BEFORE_MIP)
                wants_mip = False
            yield work

    def _on_tree(self, tree: BranchAndBound, steps: Steps) -> Steps:
        """Exchange news between the tree and the search after each step."""
        search, source = self._search, self._source
        for work in reporting(search, tree, source, steps):
            if search.energy < tree.value:
                tree.keep_if_better(
                    source.restrict(search.labels) if source else search.labels, search.energy
                )
            tree.upper_bound, tree.tolerance = min(search.energy, tree.upper_bound), search.tolerance()
            yield work


def has_wide_constraints(model: Model) -> bool:
    """Whether a constraint is on three variables or more, so that trying a cut is not worth the lowering."""
    return any(isinstance(group, Clauses | Constraints) and group.order > 2 for group in model.added_groups)


def _has_hard_tables(model: Model) -> bool:
    return any(group.data.max() == np.inf for group in model.added_groups)
