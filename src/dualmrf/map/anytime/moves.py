"""Fusion moves on a pairwise model (Lempitsky, Rother, Roth and Blake 2010), beside the proof.

The best labelling is fused with each that TRW-S decodes, and then expanded. Where expansion ends depends on
the order of the labels, so it is also run afresh in other orders, and those results are fused in too.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from dualmrf.engines.cuts.energy import is_pairwise
from dualmrf.map.anytime.subproblem import Subproblem
from dualmrf.map.expansion import Fusion, expansion_proposals, fusion_memory
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.run import check_time
from dualmrf.runtime.threads import for_each

WIDE_GAP = 1e-3  # relative; below it, expansion moves seldom find anything
WORTH_A_CYCLE = 0.05  # of the gap, gained since the last cycle began
_WORTH_A_RESTART, _MOST_VAIN_RESTARTS = 0.01, 3
_LATEST_ROUND = 12
_LARGE_MODEL, _VERY_LARGE_MODEL = 2000, 20_000  # variables
_MOVES_WAITED = 100  # the proof's head start, in the work of one move
_LEAST_ATTRACTIVE = 0.8  # tables of random costs give a half
_OPENING_WORK = 4e8  # nanoseconds, roughly; Ctrl-C waits for the other thread
_WORK_PER_SLOT, _WORK_PER_MOVE = 100, 3e5  # nanoseconds, roughly


class Moves:
    """Improves a subproblem's labelling: early on a large model with a wide gap, and otherwise late."""

    def __init__(self, problem: Subproblem, reduction: Reduction) -> None:
        self._problem, self._reduction, self._model = problem, reduction, reduction.model
        self._move_work = _WORK_PER_MOVE + _WORK_PER_SLOT * self._model.num_slots
        self._orders = _other_orders(reduction.lowered.model.max_labels)
        self._decoded: Ints | None = None  # the last one that was fused
        self._energy: float | None = None  # when the last cycle began
        self._restart: Iterator[Ints | None] | None = None
        self._restarted: Ints | None = None  # its result, until that is fused
        self._vain_restarts = 0

    @classmethod
    def of(cls, problem: Subproblem, reduction: Reduction) -> "Moves | None":
        """None if the reduced model does not suit them."""
        model = reduction.model
        is_suited = model.max_labels > 2 and is_pairwise(model)
        has_memory = problem.limits.has_memory(4 * fusion_memory(model))
        return cls(problem, reduction) if is_suited and has_memory else None

    def improve(self, rounds: int, proof_work: float) -> None:
        """Between two rounds, fuse what is new, and expand once if that is likely to pay."""
        problem = self._problem
        if problem.decoded is None or not (rounds >= _LATEST_ROUND or self._is_urgent(proof_work)):
            return
        if problem.decoded is not self._decoded:
            self._decoded = problem.decoded
            self._fuse_with_best(problem.decoded)
        if self._energy is None:  # the first cycle has a restart beside it
            tasks: list[Callable[[], None]] = [self._expand, lambda: self.restart(_OPENING_WORK)]
            for_each(lambda task: task(), tasks, problem.limits.thread_count)
        elif self._restart is None and self._energy - problem.value > WORTH_A_CYCLE * problem.gap:
            self._expand()
        if self._restarted is not None:
            goal = problem.value - _WORTH_A_RESTART * problem.gap
            self._fuse_with_best(self._restarted)
            self._vain_restarts = 0 if problem.value < goal else self._vain_restarts + 1
            self._restarted = None

    def should_wait(self, proof_work: float) -> bool:
        """On a very large model the proof goes first if it may be quick, or if moves are weak.

        They are where the edges do not attract.
        """
        is_early = self._problem.is_opening and proof_work < _MOVES_WAITED * self._move_work
        is_large = self._model.num_variables >= _VERY_LARGE_MODEL
        return is_early and is_large and (self._problem.may_be_easy or not self._attracts)

    @functools.cached_property
    def _attracts(self) -> bool:
        """Whether nearly all of a sample of the 2×2 tables on two labels are submodular."""
        model, verdicts = self._reduction.lowered.model, [np.ones(1, bool)]
        for group in model.tables():
            for factor in range(0, len(group) if group.order == 2 else 0, model.num_factors // 100 + 1):
                table = group.table(factor, model.num_labels)
                square = table[: min(table.shape), : min(table.shape)]
                same = np.add.outer(square.diagonal(), square.diagonal())
                verdicts.append((same <= square + square.T)[np.triu_indices(len(square), 1)])
        return bool(np.concatenate(verdicts).mean() >= _LEAST_ATTRACTIVE)

    @property
    def wants_restart(self) -> bool:
        """Whether the moves have begun, and restarts still pay."""
        is_waiting = self._energy is None or self._restarted is not None
        return not is_waiting and self._vain_restarts < _MOST_VAIN_RESTARTS

    def restart(self, work: float) -> None:
        """Go on with a fresh cycle. It leaves the subproblem alone, so it can run beside the proof."""
        self._restart = self._restart or self._fresh_cycle()
        for _ in range(math.ceil(work / self._move_work) + 1):
            if (labels := next(self._restart)) is not None:
                self._restart, self._restarted = None, labels
                return

    @functools.cached_property
    def _fusion(self) -> Fusion:
        return Fusion(self._model, self._problem.limits)

    def _is_urgent(self, proof_work: float) -> bool:
        """A small model is often proved before the latest round, and the moves would only delay that."""
        is_wide = self._problem.gap > WIDE_GAP * abs(self._problem.bound)
        is_paid_for = 2 * proof_work >= self._model.max_labels * self._move_work
        return is_wide and is_paid_for and self._model.num_variables >= _LARGE_MODEL

    def _expand(self) -> None:
        self._energy = self._problem.value
        for proposal in expansion_proposals(self._model, self._reduction.original_labels()):
            self._fuse_with_best(_proposed(self._problem.reduced_labels(self._reduction), *proposal))

    def _fresh_cycle(self) -> Iterator[Ints | None]:
        """Yields None before each move, and at last the labelling. The first label is taken without a cut."""
        proposals = expansion_proposals(self._model, next(self._orders)[self._reduction.original_labels()])
        fusion = Fusion(self._model, self._problem.limits)  # its own, since it runs beside `_expand`
        assert self._decoded is not None
        labels = _proposed(self._decoded, *next(proposals))
        for proposal in proposals:
            check_time()
            yield None
            labels = fusion.fuse(labels, _proposed(labels, *proposal))
        yield labels

    def _fuse_with_best(self, proposal: Ints) -> None:
        check_time()
        best = self._problem.reduced_labels(self._reduction)
        self._problem.offer_reduced(self._reduction, self._fusion.fuse(best, proposal))


def _other_orders(count: int) -> Iterator[Ints]:
    """Each label's turn, for one restart after another. An order and its reverse differ the most."""
    rng, turns = np.random.default_rng(0), np.arange(count)
    while True:
        yield count - 1 - turns
        yield (turns := rng.permutation(count))


def _proposed(labels: Ints, variables: Ints, offered: Ints) -> Ints:
    proposal = labels.copy()
    proposal[variables] = offered
    return proposal
