"""A grid whose unary costs are computed when asked for, and ordinary models of any part of it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dualmrf.model.lattice import Lattice
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry

Cells = Ints | slice  # flat and ascending

_CHUNK = 2**19  # costs that are held at once


class Border(NamedTuple):
    """The edges of some cells: those among them, and the cost that the others add to each of their labels."""

    edges: Ints  # (m, 2), by position among the cells
    weights: Floats
    unary: Floats


@dataclass(frozen=True, eq=False)
class LazyGrid:
    """The weights of `lattice` may be float32, and its table may forbid. `known` may be changed in place."""

    lattice: Lattice
    costs: Callable[[Cells], Floats]  # (cells, L), which callers must not change
    known: Ints | None = None  # (cells,): the only label that a cell may take, or -1
    outside: Floats | None = None  # (cells,): the summed sizes of weights to cells beyond the grid

    @classmethod
    def of(cls, model: Model) -> Self:
        """A plain grid's own arrays. Cells outside its mask cost nothing."""
        assert model.lattice is not None
        rows = model.arrange(model.unary.reshape(-1, model.max_labels), 0).reshape(-1, model.max_labels)
        return cls(model.lattice, lambda cells: rows[cells])

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.lattice.shape)

    @property
    def weights(self) -> Floats:
        """(directions, cells)."""
        return self.lattice.weights.reshape(-1, self.size)

    @property
    def offsets(self) -> Ints:
        """The flat step in each direction. It is positive even if the grid is too thin for any such edge."""
        return np.maximum(self.lattice.flat_offsets, 1)

    def chunks(self, count: int | None = None) -> Iterator[slice]:
        """Ranges up to `count`, or over all cells, whose costs are few enough to stay in the cache."""
        count, step = self.size if count is None else count, max(_CHUNK // self.lattice.num_labels, 1)
        return (slice(first, min(first + step, count)) for first in range(0, count, step))

    def rows(self, cells: Cells) -> Floats:
        """The `costs`, with inf where a known label rules a label out."""
        costs = np.ascontiguousarray(self.costs(cells))
        known = None if self.known is None else self.known[cells]
        if known is None or known.max(initial=-1) < 0:
            return costs
        marked = np.flatnonzero(known >= 0)
        rows = costs.copy()
        rows[marked] = np.inf
        rows[marked, known[marked]] = costs[marked, known[marked]]
        return rows

    def border(
        self, cells: Ints, labels: Ints, table: Floats | None = None, members: Ints | None = None
    ) -> Border:
        """The edges at these cells, when all that are not `members`, by default the cells, keep `labels`.

        table[a, b] replaces the cost between a cell's label a and a label b outside, either way round.
        """
        own = self.lattice.table()
        tables = np.array([own, own.T] if table is None else [table, table]).swapaxes(1, 2).copy()
        unary = np.zeros((len(cells), tables.shape[2]))
        edges = np.empty((len(cells) * len(self.weights), 2), np.int64)
        weights = np.empty(len(edges))
        stencil = self.weights, self.offsets
        count = _list_edges(
            cells, cells if members is None else members, labels, *stencil, tables, unary, edges, weights
        )
        return Border(edges[:count], weights[:count], unary)

    def part(self, cells: Ints, labels: Ints, unary: Floats) -> Model:
        """The model of these cells with the costs `unary`, (cells, L), when the others keep their labels."""
        edges, weights, outside = self.border(cells, labels)
        outside += unary
        model = Model.from_unary(np.full(len(cells), self.lattice.num_labels), outside.ravel())
        model.add_pairwise(edges, self.lattice.cost, weights)
        return model

    def energy_at(self, cells: Ints, labels: Ints) -> float:
        """The terms of the energy that involve these cells, whatever is `known`."""
        unary = math.fsum(self._unary_at(cells[chunk], labels) for chunk in self.chunks(len(cells)))
        edges = _edge_costs_at(cells, labels, self.weights, self.offsets, self.lattice.table())
        return unary + edges

    def unary_energy(self, labels: Ints) -> float:
        """The cost of all cells, whatever is `known`."""
        return math.fsum(self._unary_at(chunk, labels) for chunk in self.chunks())

    def edge_energy(self, labels: Ints) -> float:
        """The cost of all edges."""
        table, offsets = self.lattice.table(), self.offsets
        sums = [
            _edge_costs(each.start, each.stop, labels, self.weights, offsets, table) for each in self.chunks()
        ]
        return math.fsum(sums)

    def around(self, cells: Ints) -> Ints:
        """The cells and their neighbours, ascending. At a border, a few from the far side may join."""
        offsets = self.offsets
        near = (cells + np.concatenate([[0], offsets, -offsets])[:, None]).ravel()
        near = np.sort(near[(near >= 0) & (near < self.size)], kind="stable")
        return near[np.diff(near, prepend=-1) > 0]

    def _unary_at(self, cells: Cells, labels: Ints) -> float:
        own = labels[cells]
        return float(self.costs(cells)[np.arange(len(own)), own].sum(dtype=float))


@kernel
def _list_edges(
    cells: Ints, members: Ints, labels: Array, weights: Floats, offsets: Ints, tables: Floats,
    unary: Floats, edges: Ints, edge_weights: Floats,
) -> int:  # fmt: skip
    """Neighbours in one direction ascend as the cells do, so one pointer into `members` finds them all."""
    count = 0
    for direction in range(len(offsets)):
        for is_backward in range(2):
            step, found = -offsets[direction] if is_backward else offsets[direction], 0
            for place in range(len(cells)):
                other = cells[place] + step
                weight = weights[direction, min(other, cells[place])] if other >= 0 else 0
                if weight == 0:
                    continue
                found = _seek(members, found, other)
                if found == len(members) or members[found] != other:
                    costs = tables[is_backward, labels[other]]
                    for label in range(len(costs)):
                        unary[place, label] += weight * costs[label]
                elif not is_backward:
                    edges[count, 0], edges[count, 1], edge_weights[count] = place, found, weight
                    count += 1
    return count


@inline
def _seek(members: Ints, place: int, cell: int) -> int:
    """The first place from this one on whose member is not below the cell."""
    while place + 64 < len(members) and entry(members, place + 64) < cell:
        place += 64
    while place < len(members) and entry(members, place) < cell:
        place += 1
    return place


@kernel
def _edge_costs_at(cells: Ints, labels: Array, weights: Floats, offsets: Ints, table: Floats) -> float:
    total = 0.0
    for direction in range(len(offsets)):
        found = 0
        for cell in cells:
            earlier, later = cell - offsets[direction], cell + offsets[direction]
            if weights[direction, cell]:
                total += weights[direction, cell] * table[labels[cell], labels[later]]
            found = _seek(cells, found, earlier)
            if earlier >= 0 and cells[found] != earlier and weights[direction, earlier]:
                total += weights[direction, earlier] * table[labels[earlier], labels[cell]]
    return total


@kernel
def _edge_costs(begin: int, end: int, labels: Array, weights: Floats, offsets: Ints, table: Floats) -> float:
    total = 0.0
    for direction in range(len(offsets)):
        own, offset = weights[direction], offsets[direction]
        for cell in range(begin, min(end, len(labels) - offset)):
            cost = entry(table, entry(labels, cell) * len(table) + entry(labels, cell + offset))
            if cost and entry(own, cell):
                total += entry(own, cell) * cost
    return total
