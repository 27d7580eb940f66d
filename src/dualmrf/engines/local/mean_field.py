"""Mean field: every product distribution q gives the lower bound H(q) - E_q[energy] on log Z.

This is naive mean field (Wainwright and Jordan 2008, chapter 5). Under a lattice and fully connected terms
all variables move at once, which is a step of Frank-Wolfe with an entropy (Lê-Huu and Alahari 2021). Under
tables they move in turn.
"""

import abc
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.engines.local.mean_costs import MeanTables, lattice_fields
from dualmrf.engines.local.oracle_messages import OracleMessages, oracle_bytes
from dualmrf.engines.local.responses import free_energy, respond
from dualmrf.factors.oracle import Oracle
from dualmrf.model.long_range import LongRange
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import check_memory, check_time, thread_count
from dualmrf.runtime.soft_minima import soft_minima
from dualmrf.runtime.threads import for_each

LEAST_SHARE = 1 / 16  # of a step. The round-off of q lingers for one over that many steps.
_SINGLE_ERROR = 4 * 2.0**-23 / LEAST_SHARE
_MOST_SWEEPS = 20
_WORK = 1e8  # table entries, past which fewer sweeps are made
_BYTES_PER_LABEL, _BYTES_PER_SLOT = 96, 80
_MOST_DOUBLES = 2**16  # probabilities; more are kept in float32 under a fully connected term


class Step(NamedTuple):
    """Both are of q as it was before the step."""

    bound: float  # on log Z, from below
    change: float  # the largest distance of a probability from its best response


class MeanField(abc.ABC):
    """`q` is laid out like the model's `unary`. Each variable must have a label with a finite cost."""

    q: Floats

    def __init__(self, model: Model, long_range: LongRange) -> None:
        self._model, self._long_range = model, long_range

    @abc.abstractmethod
    def step(self, share: float) -> Step:
        """Move q by this share, from LEAST_SHARE to 1. With 0, only find its bound."""

    def _bound(self, energy: float, size: float) -> float:
        """From the mean energy less the entropy, without constants, and the sizes of its terms."""
        model, long_range = self._model, self._long_range
        error = log_z_error(size + abs(model.constant), model.num_variables) + long_range.round_off(
            self.q.dtype
        )
        if self.q.dtype == np.float32:  # whose logarithms are coarse, and whose rows do not quite sum to 1
            error += _SINGLE_ERROR * (size + model.num_variables)
        return -(energy + model.constant + long_range.constant) - error


class ParallelField(MeanField):
    """For a model without added factors, whose label counts are equal. It works in place, block by block."""

    temperature = 1.0  # of the steps; the bound is always that at 1

    def __init__(self, model: Model, long_range: LongRange, start: Floats | None = None) -> None:
        """By default q starts from the unary costs alone."""
        super().__init__(model, long_range)
        kind = np.dtype(np.float32 if _suits_float32(model, long_range) else float)
        check_memory(model.unary.size * (kind.itemsize + 32 * bool(model.lattice)), "mean field")
        self.q = np.zeros(model.unary.size, kind) if start is None else start.astype(kind)
        self._unary, self._rows = (each.reshape(-1, model.max_labels) for each in (model.unary, self.q))
        if start is None:
            for_each(self._start, long_range.blocks, thread_count())

    def step(self, share: float) -> Step:
        model, q, lanes = self._model, self._rows, self._long_range.lanes
        near = lattice_fields(model, model.lattice, q) if model.lattice else None
        nodes = self._long_range.spread(q)
        check_time()

        def move(points: slice) -> tuple[float, float, float]:
            unary, fields = self._unary_at(points), self._long_range.fields_at(points, nodes, q)
            if near is not None:
                fields[:, : model.max_labels] += near[points]
            energy, size = free_energy(unary, fields, q[points], lanes)
            change = respond(unary, fields, self.temperature, share, q[points], lanes) if share else 0.0
            return energy, size, change

        energies, sizes, changes = zip(*for_each(move, self._long_range.blocks, thread_count()), strict=True)
        return Step(self._bound(math.fsum(energies), sum(sizes)), max(changes))

    def _start(self, points: slice) -> None:
        fields = self._long_range.zeros(points, self.q.dtype)
        respond(self._unary_at(points), fields, 1.0, 1.0, self._rows[points], self._long_range.lanes)

    def _unary_at(self, points: slice) -> Floats:
        """No coarser than q, since the kernels add in the costs' precision, and the bound trusts q's."""
        return self._unary[points].astype(np.result_type(self._unary, self.q), copy=False)


class SequentialField(MeanField):
    """For any tables, and for oracles, with which there is no bound.

    It damps the fields and not q, since a mixture of two feasible product distributions may be infeasible.
    """

    def __init__(
        self, model: Model, long_range: LongRange, start: Floats | None = None, oracles: Sequence[Oracle] = ()
    ) -> None:
        """The model has only tables. By default q starts from the unary costs alone."""
        super().__init__(model, long_range)
        slots = sum(group.scopes.size for group in model.added_groups)
        needed = _BYTES_PER_LABEL * model.unary.size + _BYTES_PER_SLOT * slots
        check_memory(needed + oracle_bytes(model, oracles), "mean field")
        self.q = (
            soft_minima(model.unary, model.label_starts, 1.0)[1] if start is None else start.astype(float)
        )
        self.tables, self._oracles = MeanTables(model), OracleMessages(model, oracles)
        self._damped: Floats | None = None

    def step(self, share: float) -> Step:
        model, q, fields = self._model, self.q, self._fields()
        used = q > 0
        terms = [q[used] * (model.unary[used] + np.log(q[used])), q * fields / 2, self.tables.mean_costs(q)]
        bound = self._bound(
            sum(float(each.sum()) for each in terms), sum(float(abs(each).sum()) for each in terms)
        )
        change = self._move(fields, share) if share else 0.0
        return Step(-math.inf if self._oracles.count else bound, change)

    def _fields(self) -> Floats:
        model, fields = self._model, np.zeros(self.q.size)
        if model.lattice:
            fields += lattice_fields(model, model.lattice, self.q.reshape(-1, model.max_labels)).ravel()
        if self._long_range.terms:
            fields += self._long_range.fields(self.q.reshape(-1, model.max_labels)).ravel()
        return fields

    def _move(self, fields: Floats, share: float) -> float:
        self._damped = fields if self._damped is None else self._damped + share * (fields - self._damped)
        costs, q = self._model.unary + self._damped + self._oracles.total(), self.q.copy()
        if self._model.added_groups:
            self.tables.ascend(q, costs, 1)
        else:
            q = soft_minima(costs, self._model.label_starts, 1.0)[1]
        self._oracles.update(q)
        change, self.q = float(np.abs(q - self.q).max(initial=0)), q
        return change / share


def _suits_float32(model: Model, long_range: LongRange) -> bool:
    """It halves the time and memory of a large fully connected model, if the fields fit."""
    if not long_range.terms or model.unary.size <= _MOST_DOUBLES:
        return False
    edge = model.lattice.largest_cost() if model.lattice else 0
    return all(
        1e-20 < max(term.largest_cost, edge) < 1e20 and term.filter.longest_sum < 10**6
        for term in long_range.terms
    )


def mean_field_of(
    model: Model, long_range: LongRange, start: Floats | None = None, oracles: Sequence[Oracle] = ()
) -> MeanField:
    """The engine that suits a model of tables, with these terms and oracles on top."""
    is_even = model.unary.size == model.num_variables * model.max_labels > 0
    if is_even and not model.added_groups and not oracles:
        return ParallelField(model, long_range, start)
    return SequentialField(model, long_range, start, oracles)


def mean_field_bounds(model: Model, start: Floats) -> Iterator[float]:
    """Bounds during an ascent from `start`, which is laid out like `unary`. The model has only tables."""
    no_terms = LongRange([], model.num_variables, model.max_labels)
    if model.lattice:
        field = mean_field_of(model, no_terms, start)
        for left in reversed(range(int(np.clip(_WORK / 50 / start.size, 1, _MOST_SWEEPS)))):
            yield field.step(0.5 if left else 0).bound
        return
    work = sum(group.order**2 * group.table_sizes(model.num_labels).sum() for group in model.added_groups)
    in_turn = SequentialField(model, no_terms, start)
    in_turn.tables.ascend(in_turn.q, model.unary, int(min(_MOST_SWEEPS, _WORK / (work + 1))))
    yield in_turn.step(0).bound
