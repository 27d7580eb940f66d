"""Exact probabilities of some targets, for many rows of evidence."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from dualmrf.engines.elimination.planning import memory_limit_of
from dualmrf.map.method import check_model
from dualmrf.model.barren import find_barren
from dualmrf.model.energy_limit import with_limit_as_table
from dualmrf.model.evidence import Evidence, is_one_row, read_evidence
from dualmrf.model.lowering import lower_model
from dualmrf.model.model import Model
from dualmrf.probabilities.api import marginals
from dualmrf.probabilities.query_plans import Planner
from dualmrf.runtime.arrays import Bools, Floats, Ints, distinct_rows
from dualmrf.runtime.memory import TooLargeError, require_memory
from dualmrf.runtime.run import Limits, Run, Status, check_time, seconds_left

_MOST_AXES = 32  # of a joint table
_REPEATS_WORK = 200  # clique entries per column, from which it pays to look for repeated rows


@dataclasses.dataclass(frozen=True, eq=False)
class Posteriors(Mapping[Hashable, Floats]):
    """The answer of `Query.probabilities`: {target: its probabilities, (rows, states)}."""

    tables: dict[Hashable, Floats] = dataclasses.field(repr=False)
    states: dict[Hashable, list[Hashable]]  #: what each target's columns stand for
    impossible: Bools  #: (rows,): where the evidence has probability 0, and all probabilities are NaN

    def __getitem__(self, target: Hashable) -> Floats:
        if target not in self.tables:
            raise KeyError(f"{target!r} is not among the targets {list(self.tables)[:10]}")
        return self.tables[target]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.tables)

    def __len__(self) -> int:
        return len(self.tables)


class Query:
    """A question about the `targets`, which is planned once and then asked with any evidence.

    Args:
        model: later changes to it do not reach the query.
        targets: a variable or a list of them, by name or by number. All by default.
        time_limit: in seconds for each call, after which it raises TimeoutError.
        memory_limit: in bytes, 4e9 by default. Evidence that would need more raises TooLargeError.
        threads: all cores by default. The answers do not depend on it.
    """

    def __init__(
        self,
        model: Model,
        targets: Any = None,
        *,
        time_limit: float | None = None,
        memory_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        check_model(model)
        memory_limit = memory_limit_of(Limits(memory_limit=memory_limit))
        self._limits = Limits(time_limit=time_limit, memory_limit=memory_limit, threads=threads)
        self._naming = naming = model.naming
        numbers = range(model.num_variables) if targets is None else naming.numbers(targets, "targets")
        if not numbers:
            raise ValueError("a query needs at least one target")
        self.targets = [naming.variables[number] for number in numbers]
        self.states = {naming.variables[number]: list(naming.states(number)) for number in numbers}
        self._targets = np.array(numbers, np.int64)
        self._model = with_limit_as_table(model.copy())
        self._planner: Planner | None = None
        with self._running():
            lowered = lower_model(self._model, preserves_log_z=True)
            self._places = np.arange(lowered.model.num_variables)[lowered.originals]
            if not lowered.oracles and self._model.energy_limit == math.inf > lowered.model.constant:
                self._planner = Planner(lowered.model, self._places[self._targets])

    def __repr__(self) -> str:
        return f"<Query: {len(self.targets)} targets among {self._model.num_variables} variables>"

    def probabilities(self, evidence: Any, columns: Any = None) -> Posteriors:
        """Each target's probabilities, (rows, states), given each row of evidence.

        `evidence` is a data frame, a dict of columns, a list of dicts, one dict, or an array with a column
        for each of the variables or of `columns`. A cell holds a state, a list with a likelihood for each
        state, or None or NaN for a variable that is not observed. In an array, -1 says that too.
        """
        answers = self._answer(read_evidence(evidence, self._naming, columns), is_joint=False)
        ends = np.cumsum(self._model.num_labels[self._targets])
        tables = dict(zip(self.targets, np.split(answers, ends[:-1], axis=1), strict=True))
        return Posteriors(tables, self.states, np.isnan(answers[:, 0]))

    def joint(self, evidence: Any = None, columns: Any = None) -> Floats:
        """The targets' joint probabilities given {variable: state or likelihoods}, with an axis for each.

        A data frame, a list of dicts or an array gives one such table per row, along a first axis.
        Where the evidence is impossible, the table is NaN.
        """
        shape = self._model.num_labels[self._targets].tolist()
        if len(shape) > _MOST_AXES:
            raise TooLargeError(f"a joint table can have {_MOST_AXES} targets, not {len(shape)}")
        is_single = evidence is None or is_one_row(evidence)
        rows = [{} if evidence is None else evidence] if is_single else evidence
        answers = self._answer(read_evidence(rows, self._naming, columns), is_joint=True)
        return answers.reshape(shape if is_single else [len(answers), *shape])

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Rows have no best answer so far, so a limit or Ctrl-C is raised and cannot be overlooked."""
        with Run(self._limits) as run:
            yield
        if run.status == Status.INTERRUPTED:
            raise KeyboardInterrupt
        if run.status == Status.TIME_LIMIT:
            raise TimeoutError(f"the query took more than its time_limit of {self._limits.time_limit:g} s")

    def _answer(self, evidence: Evidence, is_joint: bool) -> Floats:
        """(rows, entries): the joint table, or the targets' probabilities side by side."""
        sizes = self._model.num_labels[self._targets].tolist()
        rows, entries = len(evidence.labels), math.prod(sizes) if is_joint else sum(sizes)
        require_memory(24.0 * max(rows, 1) * entries, "the answer", self._limits.memory_limit)
        answers = np.empty((rows, entries))
        with self._running():
            if rows and self._planner:
                self._answer_in_groups(self._planner, evidence, is_joint, answers)
            else:
                for row in range(rows):
                    answers[row] = self._answer_alone(evidence.of_row(row), is_joint)
        return answers

    def _answer_in_groups(
        self, planner: Planner, evidence: Evidence, is_joint: bool, answers: Floats
    ) -> None:
        lowered = evidence._replace(variables=self._places[evidence.variables])
        for plan, rows in planner.groups(lowered, is_joint):
            seeks_repeats = not evidence.soft and plan.work > _REPEATS_WORK * len(evidence.variables)
            distinct, which = _distinct(evidence.labels, rows) if seeks_repeats else (rows, slice(None))
            if plan.fits(self._limits):
                found = plan.answer(lowered.select(distinct), self._limits)
            else:
                for row in distinct:
                    answers[row] = self._answer_alone(evidence.of_row(row), is_joint)
                found = answers[distinct]
            answers[rows] = found[which]

    def _answer_alone(self, observed: dict[int, int | Floats], is_joint: bool) -> Floats | float:
        """One row's answer by a junction tree, which also drops the labels that this row rules out."""
        check_time()
        model = self._model.copy()
        for variable, value in observed.items():
            labels = np.arange(model.num_labels[variable])
            model.add_unary(
                [variable], np.where(labels == value, 0, np.inf) if isinstance(value, int) else -value
            )
        keep = np.bincount(self._targets, minlength=model.num_variables) > 0
        model, left = find_barren(model, keep).rest(model)
        targets = np.searchsorted(left, self._targets)
        wants_table = is_joint and len(targets) > 1
        if wants_table:
            model.add_factor(targets, np.zeros(model.num_labels[targets]))
        seconds = max(seconds_left(), 0) if self._limits.time_limit is not None else None
        limits = dataclasses.replace(self._limits, time_limit=seconds)
        try:
            result = marginals(model, "exact", factors=wants_table, **vars(limits))
        except TooLargeError as error:
            advice = "dualmrf.marginals(model.condition(evidence)) gives an estimate"
            raise TooLargeError(f"the query is too wide: {error}; {advice}") from None
        if result.status == Status.INTERRUPTED:
            raise KeyboardInterrupt
        check_time(math.inf if result.status == Status.TIME_LIMIT else 0)
        if result.status == Status.INFEASIBLE:
            return math.nan
        if result.factors:
            return np.asarray(result.factors[-1], float).ravel()
        return np.concatenate([result.probabilities[each, : model.num_labels[each]] for each in targets])


def _distinct(labels: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """One of each different row among these, and for each row, the place of its like among those."""
    different, which = distinct_rows(labels[rows])
    chosen = np.empty(len(different), np.int64)
    chosen[which] = rows
    return chosen, which
