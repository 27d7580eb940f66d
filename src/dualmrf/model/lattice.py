"""The edges of a grid, kept as one array of weights per direction and never listed unless needed."""

import functools
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from dualmrf.factors.base import FactorGroup
from dualmrf.factors.distance import Distance
from dualmrf.factors.table import weighted_tables
from dualmrf.runtime.arrays import Array, Floats, Ints, largest_size
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.simd import entry

Offset = tuple[int, ...]
_BLOCK = 256  # cells summed apart, which keeps the round-off of an energy small


def offsets_within(ndim: int, axes_moved: int) -> list[Offset]:
    """One of each opposite pair of steps along at most that many axes: the axes in order, then diagonals."""
    steps = [step for step in itertools.product((1, 0, -1), repeat=ndim) if step > (0,) * ndim]
    return sorted((s for s in steps if np.count_nonzero(s) <= axes_moved), key=np.count_nonzero)


def edge_sources(offset: Offset) -> tuple[slice, ...]:
    """The cells from which a step stays inside the grid."""
    return tuple(slice(-step, None) if step <= 0 else slice(-step) for step in offset)


def neighbours_at(values: Array, offset: Offset) -> Array:
    """Each cell's neighbour's value, wrapping around the borders."""
    return np.roll(values, [-step for step in offset], axis=tuple(range(len(offset))))


@dataclass(frozen=True, eq=False)
class Lattice:
    """weights[d][cell] is the weight of the edge from a cell to cell + offsets[d], and 0 where there is none.

    The edge costs that weight times `cost`, whose first label is the cell's. A lattice that a model keeps
    has finite costs, and negative weights only with a table. Edges that wrap around or are hard constraints
    are `detached`: the model holds them as ordinary factors, and their weights here are 0.
    """

    offsets: list[Offset]
    weights: Floats  # (directions, *shape)
    cost: Distance | Floats  # a table is (L, L)
    num_labels: int
    detached: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # flat positions in `weights`

    @property
    def distance(self) -> Distance | None:
        """The cost, if it has O(L) messages."""
        return None if isinstance(self.cost, np.ndarray) else self.cost

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return self.weights.shape[1:]

    @functools.cached_property
    def num_edges(self) -> int:
        """Without the detached ones."""
        return int(np.count_nonzero(self.weights))

    @property
    def flat_offsets(self) -> Ints:
        """How far each direction moves in the flattened grid."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return np.array(self.offsets, np.int64).reshape(-1, len(strides)) @ strides

    def lookup(self) -> tuple[Floats, int, int, int]:
        """(values, start, first stride, second stride): labels a, b cost values[start + strides · (a, b)]."""
        count = self.num_labels
        if isinstance(self.cost, np.ndarray):
            return self.cost.ravel(), 0, count, 1
        return self.cost.profile(count, count), count - 1, 1, -1

    def table(self) -> Floats:
        """(L, L): the cost of an edge of weight 1."""
        values, start, first_stride, second_stride = self.lookup()
        labels = np.arange(self.num_labels)
        return values.take(start + first_stride * labels[:, None] + second_stride * labels)

    def largest_cost(self) -> float:
        """A bound on the absolute value of every edge's finite, weighted costs."""
        return largest_size(self.lookup()[0]) * largest_size(self.weights)

    def listed_places(self) -> Ints:
        """The flat positions in `weights` of all edges, the detached ones too, in the order of listing."""
        is_edge = self.weights.ravel() != 0
        is_edge[self.detached] = True
        return np.flatnonzero(is_edge)

    def edges_at(self, places: Ints, ids: Ints) -> Ints:
        """(m, 2): the ends of the edges at ascending flat positions in `weights`. ids numbers the cells."""
        edges = np.empty((len(places), 2), np.int64)
        firsts = np.searchsorted(places, ids.size * np.arange(len(self.offsets) + 1))
        for direction, offset in enumerate(self.offsets):
            span = slice(firsts[direction], firsts[direction + 1])
            cells = places[span] - direction * ids.size
            edges[span, 0], edges[span, 1] = ids.take(cells), neighbours_at(ids, offset).take(cells)
        return edges

    def groups(self, ids: Ints, places: Ints | None = None) -> list[FactorGroup]:
        """The edges at these places as ordinary factors, or else all that have a weight."""
        places = np.flatnonzero(self.weights) if places is None else places
        if not len(places):
            return []
        edges, weights = self.edges_at(places, ids), self.weights.take(places)
        sizes = np.full(edges.shape, self.num_labels)
        if isinstance(self.cost, np.ndarray):
            return weighted_tables(self.cost.reshape(1, -1), edges, sizes, weights)
        return self.cost.bind(edges, sizes, weights)

    def evaluate(self, unary: Floats, labels: Ints) -> tuple[float, float]:
        """The sum of the unary and edge costs of labels, (*shape), and the sum of their sizes."""
        sums = np.zeros((2, labels.size // _BLOCK + 1))
        weights = self.weights.reshape(len(self.offsets), -1)
        _add_costs(unary, self.num_labels, labels.ravel(), weights, self.flat_offsets, *self.lookup(), sums)
        return float(sums[0].sum()), float(sums[1].sum())


@kernel
def _add_costs(
    unary: Floats, num_labels: int, labels: Ints, weights: Floats, offsets: Ints,
    values: Floats, start: int, first_stride: int, second_stride: int, sums: Floats,
) -> None:  # fmt: skip
    row, cells = 0, len(labels)
    for block in range(sums.shape[1]):
        begin, end = block * _BLOCK, min((block + 1) * _BLOCK, cells)
        energy = size = 0.0
        for cell in range(begin, end):
            if entry(labels, cell) >= 0:
                cost = np.float64(entry(unary, row + entry(labels, cell)))
                energy, size, row = energy + cost, size + abs(cost), row + num_labels
        sums[0, block], sums[1, block] = energy, size
        for direction, offset in enumerate(offsets):
            energy = size = 0.0
            for cell in range(begin, end):
                weight = entry(weights, direction * cells + cell)
                if weight != 0:
                    at = first_stride * entry(labels, cell) + second_stride * entry(labels, cell + offset)
                    cost = weight * entry(values, start + at)
                    energy, size = energy + cost, size + abs(cost)
            sums[0, block] += energy
            sums[1, block] += size
