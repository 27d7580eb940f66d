"""The current marginals, and the best bounds on log Z so far."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualmrf.certificate.results import ByName
from dualmrf.certificate.round_off import keeps_probabilities, log_z_error
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.factors.base import Ability
from dualmrf.model.factor_views import original_factors, original_probabilities, padded_rows
from dualmrf.model.model import Model
from dualmrf.model.probing import without_failed_labels
from dualmrf.model.reduction import Reduction, reduce_model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import History, Run, Status
from dualmrf.runtime.soft_minima import soft_minima

COLUMNS = "log_z", "log_z_lower", "log_z_upper"  # of the history


@dataclass(frozen=True, eq=False)
class MarginalsProgress:
    """What a callback of `marginals` is given."""

    probabilities: Floats = field(repr=False)  #: (*shape, L), padded with zeros
    log_z: float  #: the exact value, or the method's estimate
    log_z_lower: float  #: a proved bound; -inf until a feasible labelling is known
    log_z_upper: float  #: a proved bound; inf if the method has none
    iteration: int  #: how many are done
    seconds: float  #: since the call began


@dataclass(frozen=True, eq=False)
class Marginals(MarginalsProgress, ByName):
    """The answer of `marginals`. Pass it as `start` to go on from it."""

    status: Status  #: why the solver stopped
    method: str  #: the one that ran, which `auto` may have chosen
    marginal_error: float | None  #: an estimate of the mean total variation from the truth, if there is one
    log_z_interval: tuple[float, float] | None  #: from sampling, with 99% confidence; not a proof
    history: History = field(repr=False)  #: the columns iteration, seconds, log_z and its bounds
    factors: list[Floats | None] | None = field(repr=False)  #: on request, in the order of `factor_scopes`
    rho: Floats | None = field(repr=False)  #: that sum-product used, in the same order
    state: WarmStart | None = field(repr=False)

    def __getitem__(self, variable: Any) -> dict[Hashable, float]:
        """The variable's {state: probability}."""
        return self.naming.probabilities_in(self.probabilities, variable)


class Snapshot(NamedTuple):
    """An estimate, and what made it."""

    rows: Floats  # (n, L)
    log_z: float
    factors: list[Floats | None] | None
    rho: Floats | None
    method: str
    status: Status


class Estimation:
    """One call of `marginals`. Methods leave their estimates and bounds here."""

    def __init__(
        self, model: Model, run: Run, state: WarmStart | None = None, wants_factors: bool = False
    ) -> None:
        self.model, self.run, self.limits, self.wants_factors = model, run, run.limits, wants_factors
        self.method, self.state = "", state
        self.marginal_error: float | None = None
        self._interval: tuple[float, float] | None = None
        self.lower, self.upper = -math.inf, math.inf
        self.takes = Ability.MARGINALS  # what the method needs of a factor without a table
        self.has_sought_labelling = False
        self.labelling: Ints | None = None  # a feasible one, flat
        self.run.keep_informed(self._progress)
        self.factors: list[Floats | None] | None = None
        self.rho: Floats | None = None
        self._estimate: tuple[Floats, float] | None = None
        self._reduction: Reduction | None = None

    def reduce_or_finish(self) -> Reduction:
        """The model's reduction. Ends the run if that alone gives the answer."""
        self._reduction = self._reduction or reduce_model(self.model, self.takes, preserves_log_z=True)
        if self._reduction is None:
            self.finish_infeasible()
        if self._reduction.model.num_variables == 0:
            self.finish_exactly(self._reduction, np.zeros(0), -self._reduction.model.constant, {})
        self._reduction.lowered.require(self.takes, self.method)
        self.run.check_time()
        return self._reduction

    def probe(self, work: float) -> bool:
        """Rule out the labels that fail when tried, and say whether there were any. See `model/probing`."""
        before = self.model
        self.model = without_failed_labels(before, self.reduce_or_finish(), work)
        self._reduction = self._reduction if self.model is before else None
        return self.model is not before

    def estimate(self, reduction: Reduction | None, probabilities: Floats, log_z: float) -> None:
        """Take probabilities laid out like the `unary` of the reduced model, or else of the model."""
        rows = (
            original_probabilities(self.model, reduction, probabilities)
            if reduction
            else padded_rows(self.model, probabilities)
        )
        self._estimate = rows, float(log_z)

    def estimate_log_z(self, log_z: float, interval: tuple[float, float] | None = None) -> None:
        """Take another estimate of log Z, perhaps with a confidence interval, and keep the marginals."""
        self._estimate, self._interval = (self.snapshot().rows, log_z), interval

    def estimate_factors(self, reduction: Reduction, tables: dict[int, Floats]) -> None:
        """Take the marginals of the reduced model's factors, by their numbers."""
        assert self._estimate is not None
        self.factors = original_factors(self.model, reduction, self._estimate[0], tables)

    def snapshot(self) -> Snapshot:
        """The present estimate, which `restore` brings back."""
        self._progress()
        assert self._estimate is not None
        return Snapshot(*self._estimate, self.factors, self.rho, self.method, self.run.status)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to an earlier estimate. The bounds stay."""
        self._estimate, (self.factors, self.rho, self.method, self.run.status) = snapshot[:2], snapshot[2:]

    def bound(self, lower: float = -math.inf, upper: float = math.inf) -> None:
        """Take bounds that allow for round-off in proportion to their own size."""
        cancellation = log_z_error(self._gain + max(-self.model.constant, 0))
        self.lower = max(self.lower, float(lower) - cancellation)  # NaN is passed over
        self.upper = min(self.upper, float(upper) + cancellation)

    def finish_infeasible(self) -> NoReturn:
        """End the run on a proof that Z = 0. An estimate of -inf is no such proof."""
        self.estimate(None, np.zeros(self.model.unary.size), -math.inf)
        self.upper = -math.inf
        self.run.stop(Status.INFEASIBLE)

    def finish_exactly(
        self, reduction: Reduction, probabilities: Floats, log_z: float, tables: dict[int, Floats]
    ) -> NoReturn:
        """End the run with the reduced model's own marginals, per label and per factor, and finite log Z."""
        self.estimate(reduction, probabilities, log_z)
        if self.wants_factors:
            self.estimate_factors(reduction, tables)
        error = log_z_error(abs(log_z) + abs(self.model.constant), reduction.model.num_variables)
        self.bound(log_z - error, log_z + error)
        self.run.iteration += 1
        self.run.notify(self._progress())
        is_precise = keeps_probabilities(abs(log_z + self.model.constant) + self._gain)
        self.marginal_error, self._interval = 0.0 if is_precise else None, None
        self.run.stop(Status.EXACT if is_precise else Status.CONVERGED)

    def report(self) -> None:
        """Add to the history and call back. Stops the run if the callback asks."""
        progress = self._progress()
        self.run.record(progress)
        if self.run.notify(progress):
            self.run.stop(Status.INTERRUPTED)

    def result(self) -> Marginals:
        """The answer, once the run has ended."""
        progress = self._progress()
        self.run.record(progress)
        self.run.keep_informed(None)
        return Marginals(
            **vars(progress),
            status=self.run.status,
            method=self.method,
            marginal_error=self.marginal_error,
            log_z_interval=self._interval
            and (self._clipped(self._interval[0]), self._clipped(self._interval[1])),
            history=self.run.history,
            factors=self.factors,
            rho=self.rho,
            state=self.state,
            naming=self.model.naming,
        )

    @functools.cached_property
    def _gain(self) -> float:
        """So much may cancel in a sum."""
        return self.model.largest_gain()

    def _clipped(self, log_z: float) -> float:
        return min(max(float(log_z), self.lower), self.upper)

    def _progress(self) -> MarginalsProgress:
        if self._estimate is None:  # nothing has run, so go by the unary costs alone
            minima, probabilities = soft_minima(self.model.unary, self.model.label_starts, 1.0)
            self.estimate(None, probabilities, -float(minima.sum()) - self.model.constant)
        assert self._estimate is not None
        rows, log_z = self._estimate
        log_z = self._clipped(log_z)
        return MarginalsProgress(
            self.model.arrange(rows, 0), log_z, self.lower, self.upper, self.run.iteration, self.run.seconds
        )
