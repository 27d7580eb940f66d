"""The mean costs of tables and of a lattice's edges, when the variables are independent."""

from typing import cast

import numpy as np

from dualmrf.factors.table import Tables, next_index
from dualmrf.model.flat_tables import FlatTables
from dualmrf.model.lattice import Lattice
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel


class MeanTables:
    """A model's added tables. Distributions q are laid out like its `unary`."""

    def __init__(self, model: Model) -> None:
        groups = cast(list[Tables], model.added_groups)
        self._tables, self._starts = FlatTables.linked(groups, model.num_variables), model.label_starts
        self._odometer = np.zeros((2, max((group.order for group in groups), default=1)), np.int64)
        self._costs = np.empty(model.max_labels)

    def mean_costs(self, q: Floats) -> Floats:
        """Of each table."""
        terms = np.zeros(len(self._tables.starts))
        _mean_costs(self._tables, self._starts, q, self._odometer, terms)
        return terms

    def ascend(self, q: Floats, unary: Floats, sweeps: int) -> None:
        """Give each variable in turn its best distribution, in place. A feasible q stays feasible."""
        _ascend(self._tables, unary, self._starts, q, sweeps, self._costs, self._odometer)


def lattice_fields(model: Model, lattice: Lattice, q: Floats) -> Floats:
    """The mean cost of each label's edges. It and q are (n, L)."""
    table = lattice.table()
    cells = model.arrange(q, 0).reshape(-1, len(table))
    as_head = cells @ table.T
    as_tail = as_head if (table == table.T).all() else cells @ table
    fields = np.zeros(cells.shape)
    for offset, weights in zip(lattice.flat_offsets.tolist(), lattice.weights, strict=True):
        _add_neighbours(weights.ravel(), offset, as_head, as_tail, fields)
    return fields if model.mask is None else fields[model.mask.ravel()]


@kernel
def _add_neighbours(weights: Floats, offset: int, as_head: Floats, as_tail: Floats, fields: Floats) -> None:
    for tail in range(len(weights)):
        weight, head = weights[tail], tail + offset
        for label in range(fields.shape[1] if weight else 0):
            fields[tail, label] += weight * as_head[head, label]
            fields[head, label] += weight * as_tail[tail, label]


@kernel
def _ascend(
    tables: FlatTables, unary: Floats, starts: Ints, q: Floats, sweeps: int,
    costs: Floats, odometer: Ints,
) -> None:  # fmt: skip
    for step in range(sweeps * (len(starts) - 1)):
        variable = step % (len(starts) - 1)
        first, count = starts[variable], starts[variable + 1] - starts[variable]
        for label in range(count):
            costs[label] = unary[first + label]
        for factor in tables.factors[tables.first_factor[variable] : tables.first_factor[variable + 1]]:
            _add_mean_costs(tables, factor, starts, q, variable, costs, odometer)
        low, mass = np.inf, 0.0
        for label in range(count):
            low = min(low, costs[label])
        for label in range(count if low < np.inf else 0):
            q[first + label] = np.exp(low - costs[label]) if costs[label] - low < 30 else 0
            mass += q[first + label]
        for label in range(count if low < np.inf else 0):
            q[first + label] /= mass


@kernel
def _mean_costs(tables: FlatTables, starts: Ints, q: Floats, odometer: Ints, terms: Floats) -> None:
    for factor in range(len(terms)):
        _add_mean_costs(tables, factor, starts, q, -1, terms[factor:], odometer)


@inline
def _add_mean_costs(
    tables: FlatTables, factor: int, starts: Ints, q: Floats, held: int, costs: Floats, odometer: Ints
) -> None:
    """Add the factor's mean cost for each label of the variable `held`, or to costs[0] if that is -1."""
    first, index, sizes = tables.first_slot[factor], odometer[0], odometer[1]
    order = tables.first_slot[factor + 1] - first
    for position in range(order):
        variable = tables.variables[first + position]
        sizes[position] = starts[variable + 1] - starts[variable]
    while True:
        at = tables.starts[factor]
        chance = 1.0
        label = 0
        is_possible = True
        for position in range(order):
            variable = tables.variables[first + position]
            at += tables.strides[first + position] * index[position]
            if variable == held:
                label = index[position]
            else:
                chance *= q[starts[variable] + index[position]]
                is_possible &= q[starts[variable] + index[position]] > 0
        if is_possible:
            cost = tables.weights[factor] * tables.data[at]
            costs[label] += chance * cost if cost < np.inf else np.inf
        if next_index(index, sizes, order) < 0:
            return
