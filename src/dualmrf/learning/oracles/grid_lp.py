"""A good point of a binary grid's MAP LP, by the primal-dual method of Pock and Chambolle (2011).

Let s in [-1, 1] be a node's mean spin, and let each edge take its best table given its nodes. The LP then
minimises Σ field s + Σ |u|, where u = |coupling| s_tail + coupling s_head. Any s is feasible, so the
iterations can be few and in float32. An edge's dual variable, in [-1, 1], tends to the sign of its u.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.engine import PADDING
from dualmrf.learning.samples.graph import SampleGraph
from dualmrf.relaxation.polytope import fill_halves
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros, join
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    greater,
    lesser,
    load,
    multiply_add,
    splat,
    store,
    total,
    where,
)

_WIDTH = 16
_ITERATIONS = 20
_HUGE = 1e20  # stands in for inf


class _Work(NamedTuple):
    """Cells in C order, between two margins. Arrays of edges have a row for each axis, and 0 for no edge."""

    fields: Floats
    steps: Floats
    spins: Floats
    ahead: Floats  # the spins, extrapolated by their last move
    couplings: Floats
    duals: Floats


class GridLP:
    """For one grid with two states, and no forbidden pairs."""

    def __init__(self, graph: SampleGraph) -> None:
        shape = graph.samples[0].shape
        self._size, self._edges = graph.size, join(graph.scopes(), np.int32).reshape(-1, 2)
        self._offsets = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        self._counts = np.array([rows for rows, _ in graph.shapes[1:]])  # of the edges along each axis
        self._margin = -(-self._offsets[0] // _WIDTH) * _WIDTH
        self._length = -(-self._size // _WIDTH) * _WIDTH + 2 * self._margin

    def direction(self, costs: Floats, point: Floats) -> Floats | None:
        """The way from this point of the local polytope to a better one. All are laid out like the costs.

        It is None unless it gains at least half of what the best could. That is enough for Frank-Wolfe to
        converge at its usual rate, up to a constant (Lacoste-Julien, Jaggi, Schmidt and Pletscher 2013).
        """
        rows = aligned_zeros((4 + 2 * len(self._offsets), self._length), np.float32)
        work = _Work(
            rows[0], rows[1], rows[2], rows[3], rows[4 : -len(self._offsets)], rows[-len(self._offsets) :]
        )
        _split(costs, self._size, self._edges, self._counts, self._margin, work)
        shortfall = _iterate(self._offsets, self._margin, work)
        spins = work.spins[self._margin : self._margin + self._size].astype(float)
        direction = np.empty_like(point)
        direction[-PADDING:] = 0
        fill_halves((1 + spins) / 2, self._edges, costs, direction)
        gain = _subtract(costs, point, direction)
        return direction if shortfall <= gain else None


@kernel
def _split(costs: Floats, size: int, edges: Ints, counts: Ints, margin: int, work: _Work) -> None:
    """Find the fields and couplings."""
    fields, first = work.fields[margin:], 0
    for node in range(size):
        field = (entry(costs, 2 * node + 1) - entry(costs, 2 * node)) / 2
        fields[np.uint32(node)] = greater(lesser(field, _HUGE), -_HUGE)
    for axis in range(len(counts)):
        couplings = work.couplings[axis, margin:]
        for edge in range(first, first + counts[axis]):
            tail, head = np.uint32(entry(edges, 2 * edge)), np.uint32(entry(edges, 2 * edge + 1))
            at = 2 * size + 4 * edge
            a, b, c, d = entry(costs, at), entry(costs, at + 1), entry(costs, at + 2), entry(costs, at + 3)
            couplings[tail] = (a + d - b - c) / 4
            fields[tail] += np.float32((c + d - a - b) / 4)
            fields[head] += np.float32((b + d - a - c) / 4)
        first += counts[axis]


@kernel
def _iterate(offsets: tuple[int, ...], margin: int, work: _Work) -> float:
    """Returns the duality gap that is left."""
    end = len(work.spins) - margin
    for at in range(margin, end, _WIDTH):
        store(work.steps, at, 1 / _strength(offsets, work, at))
    for _ in range(_ITERATIONS):
        for at in range(margin, end, _WIDTH):
            old = load(work.spins, at, _WIDTH)
            new = _clipped(old - load(work.steps, at, _WIDTH) * _slope(offsets, work, at))
            store(work.spins, at, new)
            store(work.ahead, at, new + new - old)
        for at in range(margin, end, _WIDTH):
            _move_duals(offsets, work, at)
    gap = 0.0
    for at in range(margin, end, _WIDTH):
        gap += total(_gap(offsets, work, at))
    return gap


@kernel
def _subtract(costs: Floats, point: Floats, target: Floats) -> float:
    """Take the point from the target, and return how much less the target costs."""
    rise = splat(0, costs, PADDING)
    for at in range(0, len(costs) - PADDING, PADDING):
        change = load(target, at, PADDING) - load(point, at, PADDING)
        store(target, at, change)
        rise = multiply_add(lesser(load(costs, at, PADDING), _HUGE), change, rise)
    return -total(rise)


@inline
def _clipped(values: Vector) -> Vector:
    return greater(lesser(values, 1.0), -1.0)


@inline
def _strength(offsets: tuple[int, ...], work: _Work, at: int) -> Vector:
    """Σ |coupling| over these cells' edges, and never 0."""
    strength = splat(1e-12, work.spins, _WIDTH)
    for axis in range(len(offsets)):
        place = axis * len(work.spins) + at
        strength += absolute(load(work.couplings, place, _WIDTH))
        strength += absolute(load(work.couplings, place - offsets[axis], _WIDTH))
    return strength


@inline
def _slope(offsets: tuple[int, ...], work: _Work, at: int) -> Vector:
    """Of the Lagrangian, in these cells' spins."""
    slope = load(work.fields, at, _WIDTH)
    for axis in range(len(offsets)):
        out = axis * len(work.spins) + at
        into = out - offsets[axis]
        slope = multiply_add(
            absolute(load(work.couplings, out, _WIDTH)), load(work.duals, out, _WIDTH), slope
        )
        slope = multiply_add(load(work.couplings, into, _WIDTH), load(work.duals, into, _WIDTH), slope)
    return slope


@inline
def _strain(work: _Work, spins: Floats, place: int, at: int, offset: int) -> Vector:
    """u / |coupling|, for the edges at `place`, which leave the cells at `at`."""
    head = load(spins, at + offset, _WIDTH)
    return load(spins, at, _WIDTH) + where(load(work.couplings, place, _WIDTH) > 0, head, -head)


@inline
def _move_duals(offsets: tuple[int, ...], work: _Work, at: int) -> None:
    for axis in range(len(offsets)):
        place = axis * len(work.spins) + at
        strain = _strain(work, work.ahead, place, at, offsets[axis])
        store(work.duals, place, _clipped(multiply_add(strain, 0.5, load(work.duals, place, _WIDTH))))


@inline
def _gap(offsets: tuple[int, ...], work: _Work, at: int) -> Vector:
    """These cells' part of it, and that of the edges that leave them. No term is negative."""
    slope = _slope(offsets, work, at)
    gap = absolute(slope) + slope * load(work.spins, at, _WIDTH)
    for axis in range(len(offsets)):
        place = axis * len(work.spins) + at
        strain = _strain(work, work.spins, place, at, offsets[axis])
        slack = absolute(strain) - strain * load(work.duals, place, _WIDTH)
        gap += absolute(load(work.couplings, place, _WIDTH)) * slack
    return gap
