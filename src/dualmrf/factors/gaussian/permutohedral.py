"""A Gaussian in any feature space: splat, blur and slice on a lattice (Adams, Baek and Davis 2010).

Only the vertices that hold points are kept, so the blurs along different directions do not commute, and
their product is not symmetric. The mean of the products in both orders is.
"""

import math

import numpy as np

from dualmrf.factors.gaussian.filter import Filter
from dualmrf.factors.gaussian.key_table import KeyTable
from dualmrf.factors.gaussian.lattice_diagonal import lattice_diagonal
from dualmrf.factors.gaussian.simplices import neighbours_of, simplices_of
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.row_vectors import AHEAD, Lanes, lanes_for, load_up_to, padded, width_of
from dualmrf.runtime.run import check_memory, thread_count
from dualmrf.runtime.simd import entry, load, multiply_add, prefetch, splat, store
from dualmrf.runtime.threads import for_each

_MOST_PARTS = 8
_POINTS_PER_NODE = 16  # in a part of the points that is splatted apart, so that adding the parts is cheap


class Permutohedral:
    """The kernel before it is normalised. Nodes are vertices, (m + 1, padded columns); the last is zero."""

    def __init__(self, features: Floats) -> None:
        """`features` is (n, d)."""
        (count, size), threads = features.shape, thread_count()
        found = simplices_of(features, threads)
        self.vertices = KeyTable(found.corners.ravel())
        self.neighbours = neighbours_of(
            self.vertices, found.corners.take(self.vertices.firsts), size, threads
        )
        self.simplices = found._replace(corners=self.vertices.numbers.reshape(-1, size + 1))
        pairs = count // (2 * _POINTS_PER_NODE * self.neighbours.shape[2])
        parts = 2 * min(max(pairs, 1), _MOST_PARTS // 2)  # never by the threads, which would change the sums
        self._parts = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]

    def spread(self, values: Floats) -> Floats:
        """Splat and blur the points' values, (n, columns)."""
        shape, threads = (self.neighbours.shape[2], padded(values.shape[1])), thread_count()
        check_memory(values.itemsize * (len(self._parts) + 2) * math.prod(shape), "a fully connected term")
        of_points, weights, corners, _ = self.simplices

        def splat_part(points: slice) -> Floats:
            sums = aligned_zeros(shape, values.dtype)
            _splat(of_points[points], weights[points], corners, values[points], sums, lanes_for(shape[1]))
            return sums

        sums, twin, *others = for_each(splat_part, self._parts, threads)
        for part in twin, *others:
            sums += part
        twin[:] = sums
        orders = [(sums, self.neighbours), (twin, self.neighbours[:, ::-1])]
        forward, backward = for_each(lambda each: _blurred(*each), orders, threads)
        return np.add(forward, backward, out=forward)

    def add_rows(self, nodes: Floats, points: slice, scale: float, rows: Floats) -> None:
        """Slice at some of the points."""
        of_points, weights, corners, _ = self.simplices
        _slice(of_points[points], weights[points], corners, nodes, scale, rows, lanes_for(nodes.shape[1]))

    def rows_at(self, nodes: Floats, features: Floats) -> Floats:
        """Slice at any other features: (k, d) -> (k, padded columns)."""
        of_points, weights, keys, _ = simplices_of(features, 1)
        rows = aligned_zeros((len(features), nodes.shape[1]), nodes.dtype)
        _slice(of_points, weights, self.vertices.find(keys), nodes, 1.0, rows, lanes_for(nodes.shape[1]))
        return rows


class PermutohedralFilter(Permutohedral, Filter):
    """The weights take up the normalisation. Rounded to float32, they are what defines the matrix."""

    def __init__(self, features: Floats) -> None:
        super().__init__(features)
        del self.vertices  # it is never sliced elsewhere, and the table is large
        of_points, weights, corners, _ = self.simplices
        self.size = len(features)
        weights /= np.sqrt(self.row_sums(), dtype=np.float32)[:, None]
        self.diagonal = lattice_diagonal(self.simplices, self.neighbours)
        crowds = np.bincount(corners.ravel(), np.bincount(of_points).repeat(corners.shape[1]))
        self.longest_sum = int(crowds.max()) + _MOST_PARTS + 4 * corners.shape[1]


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
            prefetch(values, (point + AHEAD) * columns + at)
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
