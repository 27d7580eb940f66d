"""The mean costs of tables and of a lattice's edges, when the variables are independent."""

from typing import cast

import numpy as np

from dualmrf.factors.table import Tables, next_index
from dualmrf.model.flat_tables import FlatTables
from dualmrf.model.lattice import Lattice
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry, fields, prefetch

_LEAD = 6  # factors between two steps of fetching ahead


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
        _mean_costs(self._tables, self._starts, q, self._costs, self._odometer, terms)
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
    for _ in range(sweeps):
        for variable in range(len(starts) - 1):
            first, count = starts[variable], starts[variable + 1] - starts[variable]
            for label in range(count):
                costs[label] = unary[first + label]
            for link in range(tables.first_factor[variable], tables.first_factor[variable + 1]):
                _fetch_ahead(tables, link, starts, q)
                _add_mean_costs(tables, entry(tables.factors, link), starts, q, variable, costs, odometer)
            _respond(costs, count, q, first)


@inline
def _respond(costs: Floats, count: int, q: Floats, first: int) -> None:
    """Write the best distribution for these costs from q[first] on, unless all are inf."""
    low, mass = np.inf, 0.0
    for label in range(count):
        low = min(low, costs[label])
    for label in range(count if low < np.inf else 0):
        costs[label] = np.exp(low - costs[label]) if costs[label] - low < 30 else 0
        mass += costs[label]
    for label in range(count if low < np.inf else 0):
        q[first + label] = costs[label] / mass


@inline
def _fetch_ahead(tables: FlatTables, link: int, starts: Ints, q: Floats) -> None:
    """Four look-ups lead from a link to its neighbours' q. Each is begun for a link at its own distance."""
    if link + 4 * _LEAD >= len(tables.factors):
        return
    factor = entry(tables.factors, link + 4 * _LEAD)
    prefetch(tables.first_slot, factor)
    prefetch(tables.starts, factor)
    prefetch(tables.weights, factor)
    factor = entry(tables.factors, link + 3 * _LEAD)
    prefetch(tables.variables, entry(tables.first_slot, factor))
    prefetch(tables.strides, entry(tables.first_slot, factor))
    prefetch(tables.data, entry(tables.starts, factor))
    prefetch(tables.data, entry(tables.starts, factor) + 8)
    begin, end = fields(tables.first_slot, entry(tables.factors, link + 2 * _LEAD), 2)
    for slot in range(begin, end):
        prefetch(starts, entry(tables.variables, slot))
    _fetch_distributions(tables, entry(tables.factors, link + _LEAD), starts, q)


@inline
def _fetch_distributions(tables: FlatTables, factor: int, starts: Ints, q: Floats) -> None:
    begin, end = fields(tables.first_slot, factor, 2)
    for slot in range(begin, end):
        prefetch(q, entry(starts, entry(tables.variables, slot)))


@kernel
def _mean_costs(
    tables: FlatTables, starts: Ints, q: Floats, costs: Floats, odometer: Ints, terms: Floats
) -> None:
    for factor in range(len(terms)):
        _fetch_distributions(tables, min(factor + _LEAD, len(terms) - 1), starts, q)
        variable = entry(tables.variables, entry(tables.first_slot, factor))
        first, count = starts[variable], starts[variable + 1] - starts[variable]
        for label in range(count):
            costs[label] = 0
        _add_mean_costs(tables, factor, starts, q, variable, costs, odometer)
        for label in range(count):
            terms[factor] += entry(q, first + label) * costs[label] if entry(q, first + label) > 0 else 0


@inline
def _add_mean_costs(
    tables: FlatTables, factor: int, starts: Ints, q: Floats, held: int, costs: Floats, odometer: Ints
) -> None:
    """Add the factor's mean cost for each label of its variable `held`.

    The odometer runs over all variables but that and one other, so on a pair it has nothing to do.
    """
    first, index, sizes = entry(tables.first_slot, factor), odometer[0], odometer[1]
    order = entry(tables.first_slot, factor + 1) - first
    own = first
    for slot in range(first + 1, first + order):
        own = slot if entry(tables.variables, slot) == held else own
    inner = first + (own == first)
    if order == 2:
        _add_plane(tables, factor, entry(tables.starts, factor), own, inner, 1.0, starts, q, costs)
        return
    for position in range(order):
        variable = entry(tables.variables, first + position)
        is_outer = first + position != own and first + position != inner
        sizes[position] = entry(starts, variable + 1) - entry(starts, variable) if is_outer else 0
    while True:
        at, chance, is_possible = entry(tables.starts, factor), 1.0, True
        for position in range(order):
            if sizes[position]:
                mass = entry(q, entry(starts, entry(tables.variables, first + position)) + index[position])
                at += entry(tables.strides, first + position) * index[position]
                chance *= mass
                is_possible &= mass > 0
        if is_possible:
            _add_plane(tables, factor, at, own, inner, chance, starts, q, costs)
        if next_index(index, sizes, order) < 0:
            return


@inline
def _add_plane(
    tables: FlatTables, factor: int, at: int, own: int, inner: int, chance: float,
    starts: Ints, q: Floats, costs: Floats,
) -> None:  # fmt: skip
    """For each label of the slot `own`, add `chance` times the mean over the slot `inner`, from data[at]."""
    held, other = entry(tables.variables, own), entry(tables.variables, inner)
    weight, step = entry(tables.weights, factor), entry(tables.strides, inner)
    for label in range(entry(starts, held + 1) - entry(starts, held)):
        place, mean = at + label * entry(tables.strides, own), 0.0
        for position in range(entry(starts, other), entry(starts, other + 1)):
            mass, cost = entry(q, position), weight * entry(tables.data, place)
            mean += mass * cost if mass > 0 else 0
            place += step
        costs[np.uint64(label)] += chance * mean if mean < np.inf else np.inf
