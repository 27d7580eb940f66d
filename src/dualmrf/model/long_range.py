"""A model's fully connected terms, as one quadratic function of the variables' distributions."""

import functools
import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from dualmrf.certificate.round_off import filter_error
from dualmrf.factors.base import FactorGroup
from dualmrf.factors.fully_connected import FullyConnectedGroup
from dualmrf.factors.gaussian.filter import Filter, blocks_of
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, aligned_empty, aligned_zeros, largest_size
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.row_vectors import AHEAD, Lanes, lanes_for, load_up_to, padded, width_of
from dualmrf.runtime.run import check_time, thread_count
from dualmrf.runtime.simd import load, multiply_add, prefetch, store
from dualmrf.runtime.threads import for_each


class Term(NamedTuple):
    """Σ A_ij cost[x_i, x_j] over the pairs. A number c stands for the table c I, which needs no product."""

    filter: Filter
    cost: Floats | float

    @property
    def largest_cost(self) -> float:
        """In size."""
        return largest_size(np.asarray(self.cost))

    @property
    def spread_of_costs(self) -> float:
        """The most by which two of its costs differ."""
        return float(np.ptp(self.cost)) if isinstance(self.cost, np.ndarray) else abs(self.cost)


class LongRange:
    """For independent variables with distributions q, (n, L), the mean cost is constant + q · fields(q) / 2.

    Potts's cost w is kept as a constant w for each pair, and a reward of w for agreeing.
    """

    def __init__(self, groups: list[FullyConnectedGroup], count: int, num_labels: int) -> None:
        """For `count` variables. There may be no groups."""
        self.terms: list[Term] = []
        self.constant = 0.0
        for group in groups:
            for term, weight in zip(group.terms, group.weights.tolist(), strict=True):
                if term.size != count:
                    raise ValueError(f"a fully connected term is on {term.size} of the {count} variables")
                is_potts = np.array_equal(term.table_for(num_labels), 1 - np.eye(num_labels))
                self.terms.append(Term(term.filter, -weight if is_potts else weight * term.table))
                self.constant += weight * term.filter.pair_total if is_potts else 0
                check_time()
        self._count = count
        self._width, self.lanes = padded(num_labels), lanes_for(num_labels)
        self.blocks = blocks_of(count, self._width, math.lcm(*(term.filter.granule for term in self.terms)))

    def spread(self, q: Floats) -> list[Floats]:
        """What `fields_at` needs to know of all the variables. After this, it reads only their own q."""
        return [term.filter.spread(q) for term in self.terms]

    def round_off(self, kind: DTypeLike) -> float:
        """By how much a mean cost can be wrong, if q has that precision."""
        return sum(
            filter_error(term.filter.longest_sum, self._count * term.largest_cost / 2, kind)
            for term in self.terms
        )

    def zeros(self, points: slice, kind: DTypeLike) -> Floats:
        """(points, padded(L))."""
        return aligned_zeros((points.stop - points.start, self._width), kind)

    def fields_at(self, points: slice, nodes: list[Floats], q: Floats) -> Floats:
        """(points, padded(L)): each label's mean cost with all other variables, in one of the `blocks`."""
        own = [cost * gaussian.diagonal[points] for gaussian, cost in self.terms if isinstance(cost, float)]
        fields = self._without_own(
            q[points], functools.reduce(np.add, own) if own else np.zeros(len(q[points]))
        )
        for (gaussian, cost), sums in zip(self.terms, nodes, strict=True):
            if isinstance(cost, float):
                gaussian.add_rows(sums, points, cost, fields)
                continue
            votes = self._without_own(q[points], gaussian.diagonal[points])
            gaussian.add_rows(sums, points, 1.0, votes)
            table = np.pad(cost.astype(q.dtype), [(0, 0), (0, self._width - len(cost))])
            _add_product(votes, table, fields, self.lanes)
        return fields

    def _without_own(self, q: Floats, diagonal: Floats) -> Floats:
        """What filters add to. They give each variable its own q back, but it is not paired with itself."""
        rows = aligned_empty((len(q), self._width), q.dtype)
        _negated_products(q, diagonal, rows, self.lanes)
        return rows

    def fields(self, q: Floats) -> Floats:
        """(n, L): the same for all the variables."""
        nodes, fields = self.spread(q), np.empty(q.shape, q.dtype)

        def fill(points: slice) -> None:
            fields[points] = self.fields_at(points, nodes, q)[:, : q.shape[1]]

        for_each(fill, self.blocks, thread_count())
        return fields


def has_long_range(model: Model) -> bool:
    """Whether the model has a fully connected term."""
    return any(map(_is_fully_connected, model.added_groups))


def split_off_long_range(model: Model) -> tuple[Model, LongRange]:
    """The model without its fully connected terms, and those. Their filters are built now."""
    rest, groups = model.without(_is_fully_connected)
    return rest, LongRange(cast(list[FullyConnectedGroup], groups), model.num_variables, model.max_labels)


def least_of_factors(model: Model) -> float:
    """A lower bound on any labelling's energy without its unary costs, but for round-off."""
    return model.constant - model.with_unary(np.zeros(0)).largest_gain()


def with_pairs_listed(model: Model) -> Model:
    """The same energy, with edges in place of the fully connected terms."""
    listed, groups = model.copy().without(_is_fully_connected)
    for group in cast(list[FullyConnectedGroup], groups):
        for call in group.listed(model.num_labels):
            listed.add_factor(*call)
    return listed


def _is_fully_connected(group: FactorGroup) -> bool:
    return isinstance(group, FullyConnectedGroup)


@kernel
def _negated_products(q: Floats, diagonal: Floats, rows: Floats, lanes: Lanes) -> None:
    labels, width = q.shape[1], rows.shape[1]
    for at in range(0, labels, len(lanes)):
        for point in range(len(q)):
            prefetch(q, (point + AHEAD) * labels + at)
            own = load_up_to(q, point * labels + at, labels - at, 0.0, lanes)
            store(rows, point * width + at, own * -diagonal[point])


@kernel
def _add_product(rows: Floats, table: Floats, fields: Floats, lanes: Lanes) -> None:
    """fields += rows @ table. BLAS would wake threads of its own."""
    width = fields.shape[1]
    for at in range(0, width, len(lanes)):
        for point in range(len(rows)):
            total = load(fields, point * width + at, width_of(lanes))
            for label in range(len(table)):
                total = multiply_add(
                    load(table, label * width + at, width_of(lanes)), rows[point, label], total
                )
            store(fields, point * width + at, total)
