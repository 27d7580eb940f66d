"""Runs the proof and the search for better labellings side by side, in rounds of counted work."""

import functools
import math
from collections.abc import Callable
from typing import NoReturn

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.network.saved_duals import EdgeDuals
from dualmrf.map.anytime.improvement import Improver
from dualmrf.map.anytime.moves import Moves
from dualmrf.map.anytime.semidefinite import SemidefiniteTurns
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.anytime.subproblem import Subproblem
from dualmrf.map.search import Search
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.run import Status
from dualmrf.runtime.threads import for_each

USUAL_ROUNDS = 100
ROUND_WORK = 2e7  # nanoseconds, roughly
_ROUNDS_ALONE = 3  # in which most easy models are proved
_MOST_TO_BRANCH = 200  # variables


def close_gap(
    search: Search, reduction: Reduction, start: WarmStart | None, settings: AutoSettings,
    partner: Callable[[float], None],
) -> NoReturn:  # fmt: skip
    """Improve the search's labelling and bound until the run ends. The reduction must have only tables.

    After each round, `partner` is told its work, and may improve the search too.
    """
    run, first, earlier = search.run, search.run.iteration, search.state
    problem = Subproblem(search.model, run.limits, settings, search.tolerance(), start=start)
    if search.energy < math.inf:
        problem.offer(search.labels)
    rounds = _Rounds(problem, reduction)
    offered = None
    while True:
        try:
            rounds.play()
        finally:
            if problem.labels is not offered:
                offered = problem.labels
                search.offer(offered)
            search.raise_bound(min(problem.bound, problem.upper_bound), search.chained_sums())
            search.raise_bound(rounds.semidefinite.bound)
        if problem.engine and search.state is earlier and start is earlier:
            search.state = problem.engine.state
        if not rounds.is_done:
            partner(rounds.work)
        if search.energy < problem.value:
            problem.offer(search.labels)
        problem.tolerance = search.tolerance()
        run.iteration += 1
        search.report(can_stall=False)
        if rounds.is_done:
            run.stop(Status.CONVERGED)
        run.check_limits(first + USUAL_ROUNDS)


class _Rounds:
    """One thread works on the proof. The other does local search, or works on a semidefinite bound."""

    def __init__(self, problem: Subproblem, reduction: Reduction) -> None:
        self._problem, self._reduction = problem, reduction
        self._steps = problem.steps(reduction)
        self._count, self._proof_work, self._last_proof_work = 0, 0.0, 0.0
        self.semidefinite = SemidefiniteTurns(problem, reduction)
        self.is_done, self.work = False, 0.0

    def play(self) -> None:
        """One round. What it finds goes to the subproblem, apart from the semidefinite bound."""
        self.work = min(ROUND_WORK, 2e6 * (1 + self._count))
        problem, work = self._problem, self.work
        self._count += 1
        if self._count <= _ROUNDS_ALONE or (self._moves and self._moves.should_wait(self._proof_work)):
            self._prove(work)
            return
        if self._moves:
            self._moves.improve(self._count, self._proof_work)
        tasks = [self._side_task(work)]
        if self._is_proof_due():
            tasks.insert(0, functools.partial(self._prove, work))
        found = for_each(lambda task: task(), tasks, problem.limits.thread_count)
        if found[-1] is not None:
            problem.offer_reduced(self._reduction, found[-1])

    def _side_task(self, work: float) -> Callable[[], Ints | None]:
        """What runs beside the proof. It may return a labelling of the reduced model."""
        if self._moves and self._moves.wants_restart:
            return functools.partial(self._moves.restart, max(work, self._last_proof_work))
        if self.semidefinite.is_due(self._count, work):
            return functools.partial(self.semidefinite.advance, work)
        return functools.partial(self._improver.step, self._problem.reduced_labels(self._reduction), work)

    @functools.cached_property
    def _improver(self) -> Improver:
        return Improver(self._reduction.model, self._problem.limits)

    @functools.cached_property
    def _moves(self) -> Moves | None:
        """A grid has had its own."""
        return None if EdgeDuals.among(self._problem.start) else Moves.of(self._problem, self._reduction)

    def _is_proof_due(self) -> bool:
        """Branching cannot close a gap on many variables that is far wider than the semidefinite one."""
        is_far_behind = self._problem.gap > 3 * (self._problem.value - self.semidefinite.bound)
        is_hopeless = is_far_behind and self._reduction.model.num_variables > _MOST_TO_BRANCH
        return not is_hopeless or self._count % 4 == 0

    def _prove(self, work: float) -> None:
        """Take steps until that much work is done, or there are no more."""
        self._last_proof_work = 0.0
        while self._last_proof_work < work and not self.is_done:
            step = next(self._steps, None)
            self._last_proof_work += step or 0
            self.is_done = step is None
        self._proof_work += self._last_proof_work
