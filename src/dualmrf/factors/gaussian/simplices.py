"""The simplices of the permutohedral lattice that hold some points (Adams, Baek and Davis 2010).

In a skewed basis that lattice is Z^d, and its simplices are those of Kuhn's triangulation: from the floor of
a point, step along each axis, in falling order of the point's fractions. A vertex's neighbours lie one step
along an axis, or along all at once. Vertices and simplices are known by keys that are linear in their
coordinates, modulo 2⁶⁴, so a neighbour's key is one addition away.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.factors.gaussian.key_table import KeyTable
from dualmrf.runtime.arrays import Array, Floats, Ints, scrambled
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.run import check_memory
from dualmrf.runtime.threads import for_each, in_ranges

_BATCH = 256  # points that are placed together, one in each lane


class Simplices(NamedTuple):
    """Those that hold some points. A vertex is a key at first, and then a number."""

    of_points: Ints  # (n,)
    weights: Floats  # (n, d + 1): each point's barycentric coordinates, in float32
    corners: Ints  # (simplices, d + 1): their vertices
    steps: Ints  # (simplices, d + 1): the direction that leads from each corner to the next, and round


def simplices_of(features: Floats, threads: int) -> Simplices:
    """For the features (n, d), in widths of the kernel. The corners are keys."""
    count, size = features.shape
    check_memory(count * (5 * size + 24), "the lattice of a fully connected term")
    keys, ranks = np.empty(count, np.int64), np.empty((count, size), np.int8)
    weights, basis, codes = np.empty((count, size + 1), np.float32), _basis(size), _codes(size)

    def place(begin: int, end: int) -> None:
        work = np.empty((2, size + 2, _BATCH)), np.empty((size + 1, _BATCH), np.int64)
        own = slice(begin, end)
        _place(features[own], keys[own], ranks[own], weights[own], basis, codes, *work)

    in_ranges(place, count, threads)
    table = KeyTable(keys)
    check_memory(len(table.firsts) * (size + 1) * (64 + 8 * size), "the lattice of a fully connected term")
    corners = np.empty((len(table.firsts), size + 1), np.int64)
    steps = np.empty(corners.shape, np.int8)
    _list_corners(table.firsts, keys, ranks, codes, corners, steps)
    return Simplices(table.numbers, weights, corners, steps)


def neighbours_of(vertices: KeyTable, keys: Ints, size: int, threads: int) -> Ints:
    """(2, d + 1, m + 1): forward and backward in each direction, for m keys. Number m stands for none."""
    count, codes = len(keys), _codes(size)[0]
    moves = np.append(codes, (-codes).sum())
    neighbours = np.full((2, size + 1, count + 1), count, np.int32)

    def link(direction: int) -> None:
        ahead, behind = neighbours[:, direction]
        ahead[:count] = vertices.find(keys + moves[direction])
        behind[ahead] = np.arange(count + 1)
        behind[count] = count

    for_each(link, [*range(size + 1)], threads)
    return neighbours


def _codes(size: int) -> Ints:
    """(2, d): what a step along each axis adds to a key, and what a rank of its fraction does."""
    return scrambled(np.arange(1, 2 * size + 1)).reshape(2, size)


def _basis(size: int) -> Floats:
    """(d, d): features to coordinates, at the scale where splat, blur and slice have a variance of 1."""
    rows, columns = np.ogrid[: size + 1, 1 : size + 1]
    embedding = ((rows < columns) - columns * (rows == columns)) / np.sqrt(columns * (columns + 1))
    return np.asarray(np.sqrt(2 / 3) * (embedding[:-1] - embedding[-1]))


@kernel
def _list_corners(points: Ints, keys: Ints, ranks: Ints, codes: Ints, corners: Ints, steps: Ints) -> None:
    """The vertices' keys and the `steps` of the simplices that hold these points."""
    size = ranks.shape[1]
    for simplex in range(len(points)):
        key = keys[points[simplex]]
        for axis in range(size):
            rank = ranks[points[simplex], axis]
            key -= rank * codes[1, axis]
            steps[simplex, rank] = axis
        corners[simplex, 0], steps[simplex, size] = key, size
        for corner in range(size):
            key += codes[0, steps[simplex, corner]]
            corners[simplex, corner + 1] = key


@kernel
def _place(
    features: Floats, keys: Ints, ranks: Ints, weights: Floats, basis: Floats, codes: Ints,
    reals: Floats, wholes: Ints,
) -> None:  # fmt: skip
    """Find each point's simplex and weights. A rank counts the larger fractions."""
    size, own_keys = len(basis), wholes[-1]
    given, fractions = reals[0], reals[1]
    for first in range(0, len(features), _BATCH):
        count = min(_BATCH, len(features) - first)
        _transpose(features[first : first + count], given[:size, :count])
        own_keys[:] = 0
        for axis in range(size):
            _split(given, basis[axis], codes[0, axis], fractions[axis], own_keys, count)
        for axis in range(size):
            _rank(fractions, size, axis, codes[1, axis], wholes[axis], own_keys, count)
        _barycentric(fractions, size, count)
        _transpose(fractions[: size + 1, :count], weights[first : first + count])
        _transpose(wholes[:size, :count], ranks[first : first + count])
        for point in range(count):
            keys[first + point] = own_keys[point]


@inline
def _transpose(source: Array, target: Array) -> None:
    for column in range(source.shape[1]):
        for row in range(len(source)):
            target[column, row] = source[row, column]


@inline
def _split(given: Floats, row: Floats, code: int, fractions: Floats, keys: Ints, count: int) -> None:
    """One coordinate of each point: its floor goes into the key, and its fraction stays."""
    fractions[:] = 0
    for feature in range(len(row)):
        values, factor = given[feature], row[feature]
        for point in range(count):
            fractions[point] += factor * values[point]
    for point in range(count):
        whole = np.floor(fractions[point])
        fractions[point] -= whole
        keys[point] += np.int64(whole) * code


@inline
def _rank(fractions: Floats, size: int, axis: int, code: int, ranks: Ints, keys: Ints, count: int) -> None:
    ranks[:] = 0
    own = fractions[axis]
    for other in range(size):
        rivals, wins_ties = fractions[other], other < axis
        for point in range(count):
            ranks[point] += (rivals[point] > own[point]) | (wins_ties & (rivals[point] == own[point]))
    for point in range(count):
        keys[point] += ranks[point] * code


@inline
def _barycentric(fractions: Floats, size: int, count: int) -> None:
    """Sort the fractions downward, between 1 and 0, and leave the d + 1 differences."""
    for last in range(1, size):
        for place in range(last, 0, -1):
            upper, lower = fractions[place - 1], fractions[place]
            for point in range(count):
                upper[point], lower[point] = max(upper[point], lower[point]), min(upper[point], lower[point])
    fractions[size, :] = 0
    for place in range(size, 0, -1):
        upper, lower = fractions[place - 1], fractions[place]
        for point in range(count):
            lower[point] = upper[point] - lower[point]
    for point in range(count):
        fractions[0, point] = 1 - fractions[0, point]
