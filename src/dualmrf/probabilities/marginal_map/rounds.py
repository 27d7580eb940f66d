"""The solver for marginal MAP: exact if that is quick, and otherwise rounds of growing size.

Each round looks for better labels, raises the bound, and rules out query labels. That narrows the next
round's sums, often until exact elimination fits.
"""

import contextlib
import math
from typing import NoReturn

import numpy as np

from dualmrf.factors.base import TooWideError
from dualmrf.model.model import Model
from dualmrf.probabilities.marginal_map.bounds import Bounds, hopeless_labels
from dualmrf.probabilities.marginal_map.candidates import ENTRIES_PER_SECOND, Candidates, bound_sum
from dualmrf.probabilities.marginal_map.core import Core, with_small_oracles_listed
from dualmrf.probabilities.marginal_map.search import MarginalSearch
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status

_FIRST_ROUND, _GROWTH = 0.1, 3  # seconds of counted work, and their factor from one round to the next
_USUAL_LONGEST = 3.0  # seconds of a round, with no time limit
_EXACT_ROUNDS = 4  # exact elimination is preferred once it takes no longer than this many rounds
_LEAST_GROWTH = 1.3
_SAFE_SHARE = 0.7  # of the time that is left, for a step that is lost unless it finishes
_WELL_PRUNED = 0.85  # the share of query labels left, below which a round of the same size is worth it


def solve(search: MarginalSearch, start: Ints | None) -> None:
    """Improve the search until its run ends. `start` holds labels of the query variables."""
    search.model = with_small_oracles_listed(search.model)
    try:
        core = _core_or_finish(search, search.model, _FIRST_ROUND)
    except TooWideError:
        core = None
    if core and not core.is_query.any():
        _finish_by_log_z(search, only_labels=core.expand(np.zeros(0, np.int64)))
    candidates = Candidates(search)
    if start is not None:
        candidates.evaluate(start)
    candidates.try_plain_map(_FIRST_ROUND if core else _USUAL_LONGEST)
    search.report()
    if core is None:
        _finish_by_log_z(search)
    _Rounds(search, core, candidates).run()


def _core_or_finish(search: MarginalSearch, model: Model, seconds: float) -> Core:
    """The model's core. Ends the run with the exact answer, if that fits the memory and that much time."""
    core = Core.of(model, search.variables, patience=min(seconds / 20, 1))
    if core is None or core.fits(seconds * ENTRIES_PER_SECOND, search.memory):
        _finish_exactly(search, core)
    return core


def _finish_exactly(search: MarginalSearch, core: Core | None) -> NoReturn:
    """There is no core if the model is infeasible."""
    labels, energy = core.solve(search.run.limits) if core else (search.labels, math.inf)
    search.offer(labels, energy + (core.slack if core else 0), is_exact=True)
    search.raise_bound(energy)
    search.method = "exact"
    search.run.iteration += 1
    search.report()
    search.run.stop(Status.CONVERGED)  # huge costs leave more round-off than `optimal` allows


def _finish_by_log_z(search: MarginalSearch, only_labels: Ints | None = None) -> NoReturn:
    """No sum is above Z. That is the bound if a factor has no table, or if the query has no choice."""
    search.method = "marginals"
    estimation = bound_sum(search, search.model, share=0.98)
    status = estimation.run.status
    search.raise_bound(-estimation.upper)
    if only_labels is not None:
        search.offer(only_labels, -estimation.lower, is_exact=status == Status.EXACT)
    search.run.iteration += 1
    search.report()
    search.run.stop(status if status in (Status.TIME_LIMIT, Status.ITERATION_LIMIT) else Status.CONVERGED)


class _Rounds:
    def __init__(self, search: MarginalSearch, core: Core, candidates: Candidates) -> None:
        self._search, self._core, self._candidates = search, core, candidates
        self._model = search.model  # without the query labels that cannot be best
        self._tries_free_order = True  # until it loses

    def run(self) -> NoReturn:
        run, seconds = self._search.run, _FIRST_ROUND
        while True:
            began, choices = run.seconds, self._choices()
            self._round(seconds)
            taken = max(run.seconds - began, 1e-3)
            exact_seconds = min(_EXACT_ROUNDS * _GROWTH * seconds, _SAFE_SHARE * run.seconds_left)
            self._core = _core_or_finish(self._search, self._model, exact_seconds)
            if self._choices() > _WELL_PRUNED * choices:
                if seconds == _FIRST_ROUND:  # it is a hard one; plain MAP gains most from one unbroken run
                    self._candidates.try_plain_map(self._longest())
                growth = min(_GROWTH, _SAFE_SHARE * run.seconds_left / taken)
                seconds *= growth
                if growth < _LEAST_GROWTH or seconds > self._longest():
                    self._finish()

    def _round(self, seconds: float) -> None:
        self._search.run.iteration += 1
        with contextlib.suppress(TooLargeError):
            self._candidates.search_neighbourhoods(self._model, seconds / 4)
            self._bound_and_prune(seconds)
        self._search.report()
        self._search.run.check_limits()

    def _finish(self) -> NoReturn:
        """No larger round is affordable. Solve exactly after all, or else only look for better labels."""
        search, run = self._search, self._search.run
        _core_or_finish(search, self._model, run.seconds_left)
        while True:
            run.check_limits(usual_limit=0)
            run.iteration += 1
            if search.value == math.inf:
                self._candidates.try_plain_map(self._longest())
            self._candidates.evaluate(search.labels, share=0.9)
            with contextlib.suppress(TooLargeError):
                self._candidates.search_neighbourhoods(self._model, min(run.seconds_left, _USUAL_LONGEST))
            search.report()

    def _longest(self) -> float:
        """The most seconds of counted work for one step."""
        run = self._search.run
        return _USUAL_LONGEST if run.limits.time_limit is None else run.seconds_left

    def _choices(self) -> int:
        return int(self._core.model.num_labels[self._core.is_query].sum())

    def _bound_and_prune(self, seconds: float) -> None:
        search, core, free_bound = self._search, self._core, -math.inf
        bounds = Bounds(search, core)
        if self._tries_free_order:
            seconds /= 2
            free_bound = bounds.in_free_order(seconds)
        if relaxation := bounds.with_query_last(seconds):
            self._tries_free_order = free_bound > relaxation.bound
            self._candidates.evaluate(core.expand(relaxation.labels))
            search.report()
            self._model = core.forbid(self._model, hopeless_labels(search, relaxation.model))
