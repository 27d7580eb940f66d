"""One call of `marginal_map`: the best labels and bound so far, and what they prove."""

import math
from dataclasses import dataclass, field

from dualmrf.certificate.results import Progress, Result
from dualmrf.certificate.round_off import is_closed_sum, log_z_error
from dualmrf.certificate.tracker import Tracker
from dualmrf.engines.elimination.planning import memory_for_tables
from dualmrf.map.search import cheapest_labels
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.run import Run, Status


@dataclass(frozen=True, eq=False)
class MarginalMap(Result):
    """The answer of `marginal_map`. An energy is -log of a sum over the variables that were not asked for."""

    variables: Ints = field(repr=False)  #: the numbers of those that `labels` holds
    is_energy_exact: bool  #: otherwise the labels' true energy lies between `lower_bound` and `energy`


class MarginalSearch(Tracker[Ints]):
    """A point holds labels of the query `variables`, (k,), and its value is at least their true energy."""

    def __init__(self, model: Model, variables: Ints, run: Run) -> None:
        super().__init__()
        self.model, self.variables, self.run = model, variables, run
        self.memory = memory_for_tables(run.limits)
        self.method = "mini-buckets"
        self._cancelled = model.largest_gain() + abs(model.constant)
        self._summed: set[bytes] = set()
        self.offer_whole(cheapest_labels(model))
        run.keep_informed(self._progress)

    @property
    def labels(self) -> Ints:
        """The best so far, (k,). They may be infeasible."""
        assert self.point is not None
        return self.point

    def error(self, energy: float) -> float:
        """How far round-off can have moved an energy of this size."""
        size = abs(energy) if math.isfinite(energy) else 0
        return log_z_error(size + self._cancelled, self.model.unary.size)

    def offer(self, labels: Ints, energy: float, is_exact: bool) -> None:
        """Take labels with their energy, or a bound above it. Round-off is allowed for here."""
        if energy < math.inf or self.point is None:
            self.keep_if_better(labels, energy + self.error(energy))
        if is_exact:
            self._summed.add(labels.tobytes())

    def offer_whole(self, labels: Ints) -> None:
        """Take a labelling of all variables, which is one term of its query labels' sum."""
        self.offer(labels[self.variables], self.model.evaluate(labels)[0], is_exact=False)

    def is_summed(self, labels: Ints) -> bool:
        """Whether these labels have been offered with their exact energy."""
        return labels.tobytes() in self._summed

    def raise_bound(self, bound: float) -> None:
        """Take a lower bound. Round-off is allowed for here."""
        super().raise_bound(bound - self.error(bound))

    def proof(self) -> Status | None:
        """OPTIMAL or INFEASIBLE, if that is proved. `certificate/round_off` gives the reasons."""
        if self.bound == math.inf:
            return Status.INFEASIBLE
        return Status.OPTIMAL if is_closed_sum(self.gap, self.error(self.value)) else None

    def report(self) -> None:
        """Add to the history and call back. Stops the run on a proof, or on a gap within `tol`."""
        progress = self._progress()
        self.run.record(progress)
        is_asked_to_stop = self.run.notify(progress)
        if proof := self.proof():
            self.run.stop(proof)
        if is_asked_to_stop:
            self.run.stop(Status.INTERRUPTED)
        if self.gap < (self.run.limits.tol or 0) * max(abs(self.bound), abs(self.value)) < math.inf:
            self.run.stop(Status.CONVERGED)

    def result(self) -> MarginalMap:
        """The answer, once the run has ended."""
        progress = self._progress()
        self.run.record(progress)
        self.run.keep_informed(None)
        return MarginalMap(
            **vars(progress),
            status=self.proof() or self.run.status,
            method=self.method,
            history=self.run.history,
            relaxed=None,
            state=None,
            naming=self.model.naming.of_some(self.variables.tolist()),
            variables=self.variables,
            is_energy_exact=self.is_summed(self.labels) or self.proof() is not None,
        )

    def _progress(self) -> Progress:
        bound = min(self.bound, self.value)
        return Progress(self.labels.copy(), self.value, bound, self.gap, self.run.iteration, self.run.seconds)
