"""Partial optimality of Potts models by one cut per class (Kovtun 2003).

Let a class compete with each cell's cheapest other label, as if all the others were one. Giving the class to
the cells that it wins in the best such labelling never raises the energy of any labelling. The flow is kept
while the costs change (Alahari, Kohli and Torr 2008).
"""

import numpy as np

from dualmrf.certificate.round_off import cut_error
from dualmrf.engines.cuts.energy import BinaryEnergy
from dualmrf.engines.cuts.graph import grid_graph, listed_graph
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.run import Limits, check_time
from dualmrf.runtime.simd import entry, greater, lesser

_MOST_LISTED = 0.2  # of the cells; past this, the whole grid's implicit arcs are quicker
_MOST_PASSES = 8  # over all the costs, however many classes there are


class Contests:
    """Each class's costs in some cells. Classes share a pass, or the time would be quadratic in them."""

    def __init__(self, grid: LazyGrid, cells: Ints | None, prices: Floats, limits: Limits) -> None:
        """None stands for all cells."""
        self._grid, self.cells, self.prices = grid, cells, prices
        at_once = -(-grid.lattice.num_labels // _MOST_PASSES)
        count = grid.size if cells is None else len(cells)
        self._at_once = at_once if at_once > 1 and limits.has_memory(32 * at_once * count) else 1
        self._ready: dict[int, Floats] = {}

    def take(self, label: int) -> Floats:
        """As `_own_costs`, and the caller's to keep. Labels are best taken in ascending order."""
        if label not in self._ready:
            self._ready.clear()
            labels = range(label, min(label + self._at_once, self._grid.lattice.num_labels))
            pairs = _own_costs(self._grid, self.cells, self.prices, labels)
            self._ready.update(zip(labels, pairs, strict=True))
        return self._ready.pop(label)


class ClassCut:
    """The cut of one class, on the `cells` where it is possible, or on all cells if those are many."""

    def __init__(
        self, grid: LazyGrid, label: int, cells: Ints, labels: Ints, contests: Contests, limits: Limits
    ) -> None:
        """Other cells keep their `labels`, which later calls read again. `contests` is for all cells."""
        self._grid, self._label, self._labels = grid, label, labels
        self.cells = cells if len(cells) <= _MOST_LISTED * grid.size else None
        is_own = np.arange(grid.lattice.num_labels) == label
        self._cost = float(grid.lattice.table().max())
        self._table = self._cost * np.array([is_own, ~is_own])  # side 1 is the class
        if self.cells is None:
            limits.require_memory((24 + 8 * len(grid.weights)) * grid.size, "the cut")
            graph, edges = grid_graph(grid.size, grid.offsets), None
            weights, unary = grid.weights.ravel(), contests.take(label)
        else:
            limits.require_memory((40 + 60 * len(grid.weights)) * len(cells), "the cut")
            edges, weights, unary = grid.border(cells, labels, self._table)
            graph = listed_graph(len(cells), edges)
            unary += self._own_costs(cells, contests.prices)
        weights = weights if self._cost == 1 else self._cost * weights.astype(float)
        self._cut = MinCut(graph, limits)
        self._cut.load(BinaryEnergy(graph, unary, weights, weights, edges))
        self.error = cut_error(graph.size * (graph.degree + 1), self._cut.limit)
        self._is_won: Bools | None = None

    def update(self, contests: Contests) -> None:
        """Read the costs of its ascending cells again, and the labels of their neighbours."""
        changed = contests.cells
        assert changed is not None
        if self.cells is None:
            nodes, unary = changed, contests.take(self._label)
        else:
            nodes = _among(self.cells, changed)
            unary = self._grid.border(self.cells[nodes], self._labels, self._table, self.cells).unary
            unary += self._own_costs(self.cells[nodes], contests.prices)
        if len(nodes):
            self._cut.change_unary(nodes, unary)
            self._is_won = None

    def solve(self) -> Bools:
        """Which of its cells the class wins. Taking them raises no energy by more than `error`."""
        if self._is_won is None:
            self._cut.solve()
            self._is_won = self._cut.labels()
        return self._is_won

    def _own_costs(self, cells: Ints, prices: Floats) -> Floats:
        return np.asarray(_own_costs(self._grid, cells, prices, range(self._label, self._label + 1))[0])


def _own_costs(grid: LazyGrid, cells: Ints | None, prices: Floats, labels: range) -> Floats:
    """(labels, cells, 2): that of the cheapest other label, and the label's. None stands for all cells."""
    count = grid.size if cells is None else len(cells)
    pairs = np.empty((len(labels), count, 2))
    for chunk in grid.chunks(count):
        rows = grid.rows(chunk if cells is None else cells[chunk])
        against_the_rest(rows, prices, labels.start, pairs, chunk.start)
        check_time()
    return pairs


def _among(cells: Ints, wanted: Ints) -> Ints:
    """The positions in `cells` of those that are wanted. Both ascend."""
    places = np.searchsorted(cells, wanted[wanted <= cells[-1]])
    return np.asarray(places[cells[places] == wanted[: len(places)]])


@kernel
def against_the_rest(rows: Floats, prices: Floats, first_label: int, pairs: Floats, first_cell: int) -> None:
    """Fill (labels, cells, 2). Both costs are less the smaller, so that adding the edges' loses nothing."""
    width = rows.shape[1]
    for place in range(len(rows)):
        least = second = np.inf
        for label in range(width):
            cost = entry(rows, place * width + label) + entry(prices, label)
            second = lesser(greater(cost, least), second)
            least = lesser(cost, least)
        for number in range(len(pairs)):
            own = entry(rows, place * width + first_label + number) + entry(prices, first_label + number)
            at = first_cell + place
            pairs[number, at, 0] = second - least if own == least else 0.0
            pairs[number, at, 1] = own - least
