"""What each point gets back of its own value from a permutohedral lattice, exactly."""

import numpy as np

from dualmrf.factors.gaussian.simplices import Simplices
from dualmrf.runtime.arrays import Floats, Ints, group_by
from dualmrf.runtime.jit import inline, kernel, signed, trailing_zeros
from dualmrf.runtime.row_vectors import Lanes, lanes_for, load_up_to, padded, width_of
from dualmrf.runtime.run import thread_count
from dualmrf.runtime.simd import entry, load, multiply_add, splat, total
from dualmrf.runtime.threads import in_ranges

MOST_FEATURES = 62  # so that a set of directions fits an integer
_LONG_PATH = 2.0**-6  # a share; to end a shorter path early costs more than it saves


def lattice_diagonal(simplices: Simplices, neighbours: Ints) -> Floats:
    """(n,). The points of one simplex share the blurs among its corners."""
    count, size = simplices.corners.shape
    points, starts = group_by(simplices.of_points, count)
    diagonal = np.empty(len(points))

    def fill(begin: int, end: int) -> None:
        blur = np.zeros((size, padded(size)))
        _own_shares(simplices, neighbours, points, starts[: end + 1], begin, blur, diagonal, lanes_for(size))

    in_ranges(fill, count, thread_count())
    return diagonal


@kernel
def _own_shares(
    simplices: Simplices,
    neighbours: Ints,
    points: Ints,
    starts: Ints,
    begin: int,
    blur: Floats,
    diagonal: Floats,
    lanes: Lanes,
) -> None:
    for simplex in range(begin, len(starts) - 1):
        _blur_among_corners(simplices.corners[simplex], simplices.steps[simplex], neighbours, blur)
        for point in points[starts[simplex] : starts[simplex + 1]]:
            diagonal[point] = 2 * _quadratic_form(blur, simplices.weights[point], lanes)  # for both orders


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
    return 0.0 if vertex == missing else share
