"""One call of `minimize`: the best labelling and bound so far, what they prove, and when to stop."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualmrf.certificate import round_off
from dualmrf.certificate.results import Names, Progress, Relaxed, Result
from dualmrf.certificate.tracker import Tracker
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.factors.base import Ability
from dualmrf.model.model import Labelling, Model
from dualmrf.model.quantum import cost_quantum
from dualmrf.model.reduction import Reduction, reduce_model
from dualmrf.runtime.arrays import Floats, Ints, ranks_within, typical_size
from dualmrf.runtime.run import Limits, Run, Status

# A typical cost gives an energy of 0 some allowance. But it may be a huge one that only pins labels.
_LARGEST_FLOOR = 1e3
_USUAL_PROGRESS = 1e-6  # per iteration, relative to the energy
_USUAL_CLOSING = 1e-3  # per iteration, relative to the gap
_COLUMNS = "energy", "lower_bound"


class _Labelling(NamedTuple):
    labels: Ints  # flat
    magnitude: float  # the sizes of its energy's terms, added up


class Search(Tracker[_Labelling]):
    """Methods offer labellings and bounds here, and call `report`, which ends the run when it is time."""

    def __init__(self, model: Model, run: Run, method: str = "", takes: Ability = Ability.MINIMIZER) -> None:
        """`takes` is the ability that the method needs of a factor without a table."""
        super().__init__()
        self.model, self.run, self.limits = model, run, run.limits
        self.method, self._takes = method, takes
        self.wants_relaxation = False  # so that a proof by whole numbers does not end the run
        self.relaxed: Relaxed | None = None
        self.state: WarmStart | None = None
        self._cancelled = 0.0
        self._quantum: float | None = None
        self._reported, self._stalls = (0, math.inf, -math.inf), 0
        run.keep_informed(self._progress)

    @staticmethod
    def new_run(limits: Limits, callback: Callable[[Progress], object] | None = None) -> Run:
        """A run whose history has a search's columns."""
        return Run(limits, _COLUMNS, callback)

    @classmethod
    @contextlib.contextmanager
    def within(
        cls, run: Run, model: Model, method: str, share: float = 1.0, **limits: Any
    ) -> Iterator["Search"]:
        """A search on a subproblem, in a child of `run`. Its `stop` ends only the `with` block."""
        search = cls(model, run.child(_COLUMNS, share, **limits), method)
        with search.run:
            yield search

    def resume(self, start: Result | Labelling) -> None:
        """Take a labelling, or an earlier result's labels and its solver's state."""
        if not isinstance(start, Result):
            try:
                self.offer(self.model.flatten(start))
            except (TypeError, ValueError) as error:
                raise type(error)(f"start must be an earlier Result or a labelling: {error}") from None
            return
        try:
            self.offer(self.model.flatten(start.labels))
        except ValueError as error:
            raise ValueError(f"start is the result of a model with other variables: {error}") from None
        self.state = start.state

    @property
    def labels(self) -> Ints:
        """The best flat labelling, or else each variable's cheapest label."""
        self._ensure_labels()
        assert self.point is not None
        return self.point.labels

    @property
    def energy(self) -> float:
        """Of the best labelling, or inf while none is feasible."""
        return self.value

    def offer(self, labels: Ints) -> bool:
        """Keep a flat labelling if it is the best so far, and say whether it was. It is not copied."""
        return self.keep_if_better(*self._evaluated(labels))

    def offered_energy(self, labels: Ints) -> float:
        """Offer a flat labelling, and return its energy."""
        labelling, energy = self._evaluated(labels)
        self.keep_if_better(labelling, energy)
        return energy

    def raise_bound(self, bound: float, cancelled: float = 0.0) -> None:
        """Take a lower bound. `cancelled` is the size of the costs that were added and taken away again."""
        self._cancelled = cancelled if bound >= self.bound else max(cancelled, self._cancelled)
        super().raise_bound(bound)

    def reduce_or_finish(self, takes: Ability | None = None) -> Reduction:
        """The model's reduction. Ends the run if that alone gives the answer.

        Refuses a factor that has neither a table nor the ability `takes`, by default the method's.
        """
        reduction = self._reduction
        if reduction is None:
            self.raise_bound(math.inf)
            self.run.stop(Status.INFEASIBLE)
        if reduction.model.num_variables == 0:  # so there is only one labelling left
            self.offer(reduction.expand(np.zeros(0, np.int64)))
            self.raise_bound(self.energy)
            self.run.stop(Status.CONVERGED)
        reduction.lowered.require(self._takes if takes is None else takes, self.method)
        self.run.check_time()
        return reduction

    def proof(self) -> Status | None:
        """OPTIMAL or INFEASIBLE, if that is proved. `certificate/round_off` gives the reasons."""
        if self.bound == math.inf:
            return Status.INFEASIBLE
        if self.gap == math.inf:
            return None
        allowance = self._allowance(self._magnitude, self._cancelled)
        is_optimal = self.has_no_gap() or self.gap + allowance < self._cost_step(allowance)
        return Status.OPTIMAL if is_optimal else None

    def has_no_gap(self) -> bool:
        """Whether round-off alone explains the gap."""
        allowance = self._allowance(self._magnitude, self._cancelled)
        return round_off.is_last_places(self.gap, self.energy) or (
            self.gap <= allowance and self.gap <= round_off.harmless_gap(allowance, self._small_cost)
        )

    def chained_sums(self, magnitude: float | None = None) -> float:
        """The `cancelled` of a bound whose sums run through all the variables."""
        magnitude = self._magnitude if magnitude is None else magnitude
        floor = min(self._typical_cost, _LARGEST_FLOOR)
        return round_off.chained_sums(self._num_variables, magnitude + floor)

    def tolerance(self) -> float:
        """A gap that will prove a labelling optimal after `chained_sums`, whichever is found."""
        least = min(max(self.bound, -self.energy, 0), 1e300)  # the optimum's size is no less
        allowance = self._allowance(least, self.chained_sums(least))
        step = min(self._cost_step(allowance), 1e300) if self.energy < math.inf else 0
        below_step = step - self._allowance(self._magnitude, self.chained_sums())
        return max(0.9 * below_step, 0.5 * round_off.harmless_gap(allowance, self._small_cost))

    def relax_to_labels(self, wants_factors: bool = False) -> None:
        """Let the best labelling be the solution of the relaxation."""
        model, labels = self.model, self.labels
        tables = None
        if wants_factors:
            scopes = itertools.chain(*model.factor_scopes())
            tables = [_indicator(model.num_labels[scope], labels[scope]) for scope in scopes]
        rows = (labels[:, None] == np.arange(model.max_labels)).astype(float)
        self.relaxed = Relaxed(model.arrange(rows, 0), self.energy, 0.0, factors=tables)

    def report(self, can_stall: bool = True) -> None:
        """Add to the history and call back. Stops the run on a proof, a small gap or a stall.

        A method that knows by itself when it is done passes can_stall=False.
        """
        self._ensure_labels()
        progress = self._progress()
        self.run.record(progress)
        is_asked_to_stop = self.run.notify(progress)
        if (proof := self.proof()) and (self.has_no_gap() or not self.wants_relaxation):
            self.run.stop(proof)
        if is_asked_to_stop:
            self.run.stop(Status.INTERRUPTED)
        if self._has_converged(can_stall):
            self.run.stop(Status.CONVERGED)

    def result(self) -> Result:
        """The answer, once the run has ended."""
        labels = self.model.arrange(self.labels, -1)  # writeable, unlike a callback's
        return self._result_of(dataclasses.replace(self._progress(), labels=labels), self.model.naming)

    def _result_of(self, progress: Progress, naming: Names) -> Result:
        self.run.record(progress)
        self.run.keep_informed(None)
        return Result(
            **{field.name: getattr(progress, field.name) for field in dataclasses.fields(Progress)},
            status=self.proof() or self.run.status,
            method=self.method,
            history=self.run.history,
            relaxed=self.relaxed,
            state=self.state,
            naming=naming,
        )

    @functools.cached_property
    def _reduction(self) -> Reduction | None:
        return reduce_model(self.model, self._takes)

    @functools.cached_property
    def _fallback(self) -> tuple[_Labelling, float]:
        return self._evaluated(cheapest_labels(self.model))

    @property
    def _num_variables(self) -> int:
        return self.model.num_variables

    @functools.cached_property
    def _typical_cost(self) -> float:
        return self.model.typical_cost()

    @functools.cached_property
    def _small_cost(self) -> float:
        return min(typical_size(self.model.stored_unary), round_off.small_cost(self.model.sampled_costs()))

    @property
    def _magnitude(self) -> float:
        return self.point.magnitude if self.point and self.energy < math.inf else 0.0

    def _ensure_labels(self) -> None:
        if self.point is None:
            self.keep_if_better(*self._fallback)

    def _evaluated(self, labels: Ints) -> tuple[_Labelling, float]:
        energy, magnitude = self.model.evaluate(labels)
        return _Labelling(labels, magnitude), energy

    def _allowance(self, magnitude: float, cancelled: float) -> float:
        return round_off.energy_allowance(self._num_variables, magnitude, cancelled)

    def _cost_step(self, least: float) -> float:
        if self._quantum is None:
            self._quantum = cost_quantum(self.model, least)
        return self._quantum

    def _progress(self) -> Progress:
        """It changes nothing, since a callback can be due at any time."""
        labelling, energy = (self.point, self.energy) if self.point else self._fallback
        labels = self.model.arrange(labelling.labels, -1)
        labels.flags.writeable = False  # it may be a view of the best labelling
        bound = min(self.bound, energy)
        gap = energy - bound if energy > bound else 0.0
        return Progress(labels, energy, bound, gap, self.run.iteration, self.run.seconds)

    def _has_converged(self, can_stall: bool) -> bool:
        """Progress must be slow at two reports in a row, since a labelling can lag behind its bound."""
        tol = self.limits.tol
        scale = max(abs(self.bound), abs(self.energy) if self.energy < math.inf else 0)
        if tol is not None and self.gap < tol * scale < math.inf:
            return True
        if not can_stall:
            return False
        iteration, energy, bound = self._reported
        self._reported = self.run.iteration, self.energy, self.bound
        gain = self.bound - bound + (energy - self.energy if energy > self.energy else 0)
        pace = gain / max(self.run.iteration - iteration, 1)
        if tol is None:
            is_slow = pace <= min(_USUAL_PROGRESS * scale, _USUAL_CLOSING * self.gap)
        else:
            is_slow = tol > 0 and pace <= tol * scale
        self._stalls = self._stalls + 1 if is_slow else 0
        return self._stalls >= 2


def _indicator(shape: Ints, labels: Ints) -> Floats | None:
    """A table that is 1 at these labels and 0 elsewhere, unless it has too many axes."""
    if len(shape) > 20:
        return None
    table = np.zeros(shape)
    table[tuple(labels)] = 1
    return table


def likeliest_labels(model: Model, scores: Floats) -> Ints:
    """Each variable's label with the highest score, (n,). Scores are laid out like `unary`."""
    return cheapest_labels(model.with_unary(-scores))


def cheapest_labels(model: Model) -> Ints:
    """Each variable's label of least unary cost, (n,)."""
    if model.sparse_unary:
        return _cheapest_allowed(model)
    if model.max_labels == 2 and model.unary.size == 2 * model.num_variables:
        return (model.unary[1::2] < model.unary[::2]).astype(np.int64)
    if model.num_variables == 0 or model.unary.size == model.num_variables * model.max_labels:
        return np.asarray(model.unary.reshape(-1, model.max_labels).argmin(axis=1))
    starts = model.label_starts[:-1]
    is_least = model.unary == np.repeat(np.minimum.reduceat(model.unary, starts), model.num_labels)
    candidates = np.where(is_least, ranks_within(model.num_labels), model.max_labels)
    return np.asarray(np.minimum.reduceat(candidates, starts))


def _cheapest_allowed(model: Model) -> Ints:
    positions, costs = model.allowed_unary()
    owners = model.label_starts.searchsorted(positions, "right") - 1
    order = np.lexsort((costs, owners))
    firsts = order[np.diff(owners[order], prepend=-1) > 0]
    labels = np.zeros(model.num_variables, np.int64)
    labels[owners[firsts]] = positions[firsts] - model.label_starts[owners[firsts]]
    return labels
