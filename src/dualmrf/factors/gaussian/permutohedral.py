"""A Gaussian in any feature space: splat, blur and slice on a lattice (Adams, Baek and Davis 2010).

Only the vertices that hold points are kept, so the blurs along different directions do not commute, and
their product is not symmetric. The mean of the products in both orders is.
"""

import numpy as np

from dualmrf.factors.gaussian.filter import Filter
from dualmrf.factors.gaussian.simplices import Simplices, simplices_of
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros, group_by
from dualmrf.runtime.jit import inline, kernel, signed, trailing_zeros
from dualmrf.runtime.row_vectors import Lanes, lanes_for, load_up_to, padded, width_of
from dualmrf.runtime.run import check_memory, thread_count
from dualmrf.runtime.simd import entry, load, multiply_add, splat, store, total
from dualmrf.runtime.threads import for_each, in_ranges

MOST_FEATURES = 62  # so that a set of directions fits an integer
_LONG_PATH = 2.0**-6  # a share; to end a shorter path early costs more than it saves
_MOST_PARTS = 8
_POINTS_PER_NODE = 16  # in a part of the points that is splatted apart, so that adding the parts is cheap


class PermutohedralFilter(Filter):
    """Its nodes are the vertices, (m + 1, padded columns). The last row stays zero."""

    def __init__(self, features: Floats) -> None:
        """`features` is (n, d)."""
        self._lattice = lattice = simplices_of(features)
        self.diagonal = np.empty(len(features))
        self._num_nodes = lattice.neighbours.shape[2]
        parts = min(max(len(features) // (_POINTS_PER_NODE * self._num_nodes), 2), _MOST_PARTS) // 2 * 2
        self._limits = (len(features) * np.arange(parts + 1) // parts).tolist()
        # The weights take up the normalisation. Rounded to float32, they are what defines the matrix.
        np.multiply(lattice.weights, self.row_sums()[:, None] ** -0.5, out=lattice.weights)
        points, starts = group_by(lattice.of_points, len(lattice.corners))
        _fill_diagonal(lattice, points, starts, self.diagonal)
        size = lattice.corners.shape[1]
        crowds = np.bincount(lattice.corners.ravel(), np.diff(starts).repeat(size))
        self.longest_sum = int(crowds.max()) + parts + 4 * size

    def spread(self, values: Floats) -> Floats:
        shape, parts = (self._num_nodes, padded(values.shape[1])), len(self._limits) - 1
        check_memory(
            values.itemsize * (parts + 2) * shape[0] * shape[1], "the nodes of a fully connected term"
        )
        lattice, lanes, threads = self._lattice, lanes_for(shape[1]), thread_count()

        def splat_part(part: int) -> Floats:
            points, sums = slice(*self._limits[part : part + 2]), aligned_zeros(shape, values.dtype)
            _splat(
                lattice.of_points[points],
                lattice.weights[points],
                lattice.corners,
                values[points],
                sums,
                lanes,
            )
            return sums

        sums, twin, *others = for_each(splat_part, [*range(parts)], threads)
        for part in twin, *others:
            sums += part
        twin[:] = sums
        orders = [(sums, lattice.neighbours), (twin, lattice.neighbours[:, ::-1])]
        forward, backward = for_each(lambda each: _blurred(*each), orders, threads)
        return np.add(forward, backward, out=forward)

    def add_rows(self, nodes: Floats, points: slice, scale: float, rows: Floats) -> None:
        lattice, lanes = self._lattice, lanes_for(nodes.shape[1])
        _slice(lattice.of_points[points], lattice.weights[points], lattice.corners, nodes, scale, rows, lanes)


def _blurred(nodes: Floats, neighbours: Ints) -> Floats:
    """Along each direction in turn. The nodes are overwritten."""
    spare = aligned_zeros(nodes.shape, nodes.dtype)
    for ahead, behind in zip(*neighbours, strict=True):
        _blur(ahead, behind, nodes, spare, lanes_for(nodes.shape[1]))
        nodes, spare = spare, nodes
    return nodes


@kernel
def _splat(
    simplices: Ints, weights: Floats, corners: Ints, values: Floats, nodes: Floats, lanes: Lanes
) -> None:
    size, columns, width = corners.shape[1], values.shape[1], nodes.shape[1]
    for at in range(0, columns, len(lanes)):
        for point in range(len(simplices)):
            own, first = (
                load_up_to(values, point * columns + at, columns - at, 0.0, lanes),
                simplices[point] * size,
            )
            for corner in range(size):
                place = entry(corners, first + corner) * width + at
                weight = entry(weights, point * size + corner)
                store(nodes, place, multiply_add(own, weight, load(nodes, place, width_of(lanes))))


@kernel
def _blur(ahead: Ints, behind: Ints, source: Floats, target: Floats, lanes: Lanes) -> None:
    """Convolve with (1/2, 1, 1/2)."""
    width = source.shape[1]
    for node in range(len(source)):
        for at in range(0, width, len(lanes)):
            sides = load(source, ahead[node] * width + at, width_of(lanes))
            sides += load(source, behind[node] * width + at, width_of(lanes))
            own = load(source, node * width + at, width_of(lanes))
            store(target, node * width + at, multiply_add(sides, 0.5, own))


@kernel
def _slice(
    simplices: Ints, weights: Floats, corners: Ints, nodes: Floats, scale: float, rows: Floats, lanes: Lanes
) -> None:
    size, width = corners.shape[1], nodes.shape[1]
    for at in range(0, width, len(lanes)):
        for point in range(len(simplices)):
            mixed, first = splat(0.0, nodes, width_of(lanes)), simplices[point] * size
            for corner in range(size):
                node = load(nodes, entry(corners, first + corner) * width + at, width_of(lanes))
                mixed = multiply_add(node, entry(weights, point * size + corner), mixed)
            row = load(rows, point * width + at, width_of(lanes))
            store(rows, point * width + at, multiply_add(mixed, scale, row))


def _fill_diagonal(lattice: Simplices, points: Ints, starts: Ints, diagonal: Floats) -> None:
    """What each point gets back of its own value. Simplex s holds points[starts[s] : starts[s + 1]]."""
    size = lattice.corners.shape[1]

    def fill(begin: int, end: int) -> None:
        blur = np.zeros((size, padded(size)))
        _own_shares(lattice, points, starts[: end + 1], begin, blur, diagonal, lanes_for(size))

    in_ranges(fill, len(lattice.corners), thread_count())


@kernel
def _own_shares(
    lattice: Simplices, points: Ints, starts: Ints, begin: int, blur: Floats, diagonal: Floats, lanes: Lanes
) -> None:
    for simplex in range(begin, len(starts) - 1):
        _blur_among_corners(lattice.corners[simplex], lattice.steps[simplex], lattice.neighbours, blur)
        for point in points[starts[simplex] : starts[simplex + 1]]:
            diagonal[point] = 2 * _quadratic_form(blur, lattice.weights[point], lanes)  # for both orders


@inline
def _quadratic_form(matrix: Floats, vector: Floats, lanes: Lanes) -> float:
    value = 0.0
    for at in range(0, len(vector), len(lanes)):
        product = splat(0.0, matrix, width_of(lanes))
        for row in range(len(vector)):
            product = multiply_add(load(matrix[row], at, width_of(lanes)), vector[row], product)
        value += total(product * load_up_to(vector, at, len(vector) - at, 0.0, lanes))
    return value


@inline
def _blur_among_corners(corners: Ints, steps: Ints, neighbours: Ints, blur: Floats) -> None:
    """blur[a, b] is what the blurs carry from corner a to b: forward along the steps between, or back."""
    size, ahead, behind = len(corners), neighbours[0], neighbours[1]
    every = (1 << size) - 1
    for first in range(size):
        vertex, last, directions = signed(corners[first]), first, 0
        for _ in range(size):
            blur[first, last] = _carried(ahead, vertex, directions) + _carried(
                behind, vertex, every ^ directions
            )
            directions |= 1 << steps[last]
            last = last + 1 if last + 1 < size else 0
        blur[first, first] += _carried(ahead, vertex, every)


@inline
def _carried(neighbours: Ints, vertex: int, directions: int) -> float:
    """The share that arrives by one step in each of a set of directions, or 0 if a vertex is missing."""
    share, missing = 1.0, neighbours.shape[1] - 1
    while directions:
        vertex = entry(neighbours, trailing_zeros(directions) * (missing + 1) + vertex)
        directions &= directions - 1
        share /= 2
        if share < _LONG_PATH and vertex == missing:
            break
    return share * (vertex != missing)
