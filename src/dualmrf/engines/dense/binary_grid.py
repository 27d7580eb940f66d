"""Tree-reweighted sum-product (Wainwright, Jaakkola and Willsky 2005) on a grid with two states.

It works in odds, and so needs no exp or log per sweep when ρ = ½.
Each table is split into its nodes' fields and one coupling. Cell (row, column) of the grid, with all axes but
the first flattened, lies at (row + column) * pitch + row. The cells of such a diagonal are independent, so
vectors along it give exactly a sweep in C order. Each edge keeps one message, the last that crossed it.
Threads take bands of rows, which changes no message.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.engine import Bounds
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.counters import COUNTER_SPACING, claim, publish, wait_for
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.parts import in_parts, parts_of, threads_per_task
from dualmrf.runtime.run import check_time
from dualmrf.runtime.simd import (
    Vector,
    entry,
    greater,
    lesser,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    total,
    where,
)
from dualmrf.runtime.threads import together
from dualmrf.runtime.transcendental import exp, log

_WIDTH = 8
_LARGEST_COUPLING = 40.0  # over ρ; with the next, products of odds cannot overflow
_LARGEST_FIELD = 200.0
_SLICE_EDGES = 2e7  # times sweeps, between two looks at the clock
_WORK_PER_CELL = 20  # nanoseconds in one stage, roughly
_SYNC_STEPS = 16  # diagonals, between two looks at the band ahead
_FORWARD, _BACKWARD, _LAST = 0, 1, 2  # passes. The last goes backward.


def suits_binary_grid(shape: tuple[int, ...], rho: float) -> bool:
    """Whether the grid is large enough to fill vectors, and not so tall that skewing wastes memory."""
    cells = math.prod(shape)
    return 2 <= len(shape) <= 3 and cells >= 64 and min(shape) > 1 and shape[0] ** 2 <= 4 * cells and rho <= 1


class Skew(NamedTuple):
    rows: int
    columns: int
    pitch: int
    margin: int  # before the first cell, and after the last
    offsets: tuple[int, ...]  # per axis, to the next cell


class _Work(NamedTuple):
    """Skewed arrays. Those of the edges have a row for each axis."""

    nodes: Floats  # fields, then odds, and then the probabilities of state 1
    is_cell: Floats
    couplings: Floats  # over ρ, then exponentiated, and then the probabilities of two ones
    is_edge: Floats


class BinaryGrid:
    """An `Engine` for one grid of this shape, with one ρ for all edges. `weight` is the sample's."""

    def __init__(self, shape: tuple[int, ...], rho: float, weight: float) -> None:
        """The vector holds the cells, and then the edges along each axis, in C order."""
        rows = shape[0]
        columns = math.prod(shape[1:])
        pitch = shape[0] + _WIDTH
        offsets = pitch + 1, *(math.prod(shape[axis + 1 :]) * pitch for axis in range(1, len(shape)))
        self._skew = Skew(rows, columns, pitch, max(offsets), offsets)
        self._shape = np.array(shape)
        self._rho = rho
        self._weight = weight
        self._messages = np.ones((len(shape), (rows + columns) * pitch + 2 * max(offsets)))
        self._bands = parts_of(rows, _WORK_PER_CELL * rows * columns)
        self._diagonals = parts_of(rows + columns - 1, _WORK_PER_CELL * rows * columns)

    def infer(self, values: Floats, sweeps: int) -> Bounds:
        """Replace the scores in `values` by marginals, after that many sweeps. See `Engine.infer`."""
        skew, rho = self._skew, self._rho
        work = _Work(*np.zeros((2, self._messages.shape[1])), *np.zeros((2, *self._messages.shape)))
        constant = self._pack(values, work)
        if not math.isfinite(constant):
            raise OverflowError
        in_parts(functools.partial(_exponentiate, skew, work), self._diagonals)
        while sweeps:
            check_time()
            count = min(sweeps, int(_SLICE_EDGES / self._messages.size) + 1)
            sweeps -= count
            log_z = self._sweep(work, count, ends=sweeps == 0)
        entropy = sum(in_parts(functools.partial(_find_edges, skew, rho, work), self._diagonals))
        in_parts(functools.partial(_unpack, skew, self._shape, self._weight, work, values), self._bands)
        upper = constant + log_z if rho * len(self._shape) <= 1 else math.inf
        return Bounds(self._weight * upper, self._weight * entropy)

    def _pack(self, values: Floats, work: _Work) -> float:
        """Returns the score that is left over. Edges reach into the next band, so neighbours take turns."""
        pack_edges = functools.partial(_pack_edges, self._skew, self._shape, self._rho, values, work)
        constants = in_parts(pack_edges, self._bands[::2]) + in_parts(pack_edges, self._bands[1::2])
        pack_cells = functools.partial(_pack_cells, self._skew, self._shape, values, work)
        return sum(constants + in_parts(pack_cells, self._bands))

    def _sweep(self, work: _Work, sweeps: int, ends: bool) -> float:
        """If it `ends`, the last pass turns odds into probabilities, and returns the log Z of all lines."""
        sides = [_FORWARD, _BACKWARD] * (sweeps - 1) + [_FORWARD, _LAST if ends else _BACKWARD]
        tasks = np.array([(side, *band) for side in sides for band in self._bands[:: -1 if side else 1]])
        counters, log_zs = np.zeros((len(tasks) + 1) * COUNTER_SPACING, np.int64), np.zeros(len(tasks))
        together(
            lambda _: _run_tasks(self._skew, self._rho, work, self._messages, tasks, counters, log_zs),
            min(threads_per_task(), len(self._bands)),
        )
        return float(log_zs.sum())


@inline
def _span(skew: Skew, diagonal: int, top: int, end: int) -> tuple[int, int]:
    """Its part in the rows from `top` to `end`. Vectors begin on every eighth row, so none spans two bands.

    The first and the last may take in cells that have no edges and do not count.
    """
    first = skew.margin + diagonal * skew.pitch
    return first + (max(diagonal - skew.columns + 1, top) & -_WIDTH), first + min(diagonal + 1, end)


@inline
def _line(skew: Skew, sizes: Ints, axis: int, line: int) -> tuple[int, int]:
    """The first cell of a line along the last axis, and how many of its cells have an edge along `axis`.

    For an axis of -1 it counts all cells.
    """
    row, column = divmod(line * sizes[-1], skew.columns)
    count = sizes[-1]
    if axis == len(sizes) - 1:
        count -= 1
    elif (axis == 0 and row == skew.rows - 1) or (axis == 1 and column + sizes[-1] == skew.columns):
        count = 0
    return skew.margin + (row + column) * skew.pitch + row, count


@inline
def _first_table(skew: Skew, sizes: Ints, axis: int, row: int) -> int:
    """Where the tables of that row's edges along the axis begin in the vector."""
    cells = skew.rows * skew.columns
    at = 2 * cells
    for earlier in range(axis):
        at += 4 * (cells - cells // sizes[earlier])
    return int(at + 4 * row * (skew.columns - (skew.columns // sizes[axis] if axis else 0)))


@kernel
def _pack_edges(
    skew: Skew, sizes: Ints, rho: float, scores: Floats, work: _Work, top: int, end: int
) -> float:
    """Split these rows' tables. Returns the score that is left over, or inf if a coupling is out of range."""
    fields, lines, scale = work.nodes, skew.columns // sizes[-1], 1 / rho
    constant, is_in_range = 0.0, True
    for axis in range(len(sizes)):
        offset, at = skew.offsets[axis], _first_table(skew, sizes, axis, top)
        own, present = work.couplings[axis], work.is_edge[axis]
        for line in range(top * lines, end * lines):
            first, count = _line(skew, sizes, axis, line)
            for step in range(count):
                cell, table = np.uint64(first + step * skew.pitch), scores[at : at + 4]
                coupling = (table[1] + table[2] - table[0] - table[3]) / 2
                fields[cell] += table[2] - table[0] - coupling
                fields[cell + np.uint64(offset)] += table[1] - table[0] - coupling
                own[cell], present[cell] = coupling * scale, 1
                is_in_range &= abs(coupling) <= _LARGEST_COUPLING * rho
                constant += table[0]
                at += 4
    return constant if is_in_range else np.inf


@kernel
def _pack_cells(skew: Skew, sizes: Ints, scores: Floats, work: _Work, top: int, end: int) -> float:
    """Add these rows' own scores to their fields, and return the score that is left over."""
    fields, lines, constant = work.nodes, skew.columns // sizes[-1], 0.0
    for line in range(top * lines, end * lines):
        first, count = _line(skew, sizes, -1, line)
        for step in range(count):
            cell, node = np.uint64(first + step * skew.pitch), line * count + step
            zero, one = entry(scores, 2 * node), entry(scores, 2 * node + 1) + fields[cell]
            field = greater(lesser(one - zero, _LARGEST_FIELD), -_LARGEST_FIELD)
            # At the largest field, state 0 is out of the running, and its score may be -inf.
            constant += one - field if field == _LARGEST_FIELD else zero
            fields[cell], work.is_cell[cell] = field, 1
    return constant


@kernel
def _exponentiate(skew: Skew, work: _Work, first_diagonal: int, last_diagonal: int) -> None:
    for diagonal in range(first_diagonal, last_diagonal):
        begin, end = _span(skew, diagonal, 0, skew.rows)
        for at in range(begin, end, _WIDTH):
            store(work.nodes, at, exp(load(work.nodes, at, _WIDTH)))
            for axis in range(len(skew.offsets)):
                place = axis * len(work.nodes) + at
                store(work.couplings, place, exp(load(work.couplings, place, _WIDTH)))


@inline
def _belief(skew: Skew, rho: float, odds: Floats, messages: Floats, at: int) -> Vector:
    product = splat(1, odds, _WIDTH)
    for axis in range(len(skew.offsets)):
        place = axis * len(odds) + at
        product *= load(messages, place, _WIDTH) * load(messages, place - skew.offsets[axis], _WIDTH)
    return load(odds, at, _WIDTH) * (square_root(product) if rho == 0.5 else exp(log(product) * rho))


@inline
def _send(couplings: Floats, messages: Floats, place: int, belief: Vector) -> Vector:
    """Returns the mass that normalising the message took out, over the old message."""
    coupling = load(couplings, place, _WIDTH)
    old = load(messages, place, _WIDTH)
    coupling = where(coupling > 0, coupling, 1.0)  # outside the grid
    mass = multiply_add(coupling, belief, old)
    store(messages, place, multiply_add(coupling, old, belief) / mass)
    return mass / old


@kernel
def _run_tasks(
    skew: Skew, rho: float, work: _Work, messages: Floats, tasks: Ints, counters: Ints, log_zs: Floats
) -> None:
    """A task is a pass over a band: (side, top, end). Counter t + 1 holds the diagonals that task t has done.

    Each follows a little behind the one before, or if that is of another pass, waits for its end.
    """
    diagonals = skew.rows + skew.columns - 1
    task = claim(counters, 0)
    while task < len(tasks):
        side, log_z = tasks[task, 0], splat(0, messages, _WIDTH)
        for first in range(0, diagonals, _SYNC_STEPS):
            last = min(first + _SYNC_STEPS, diagonals)
            if task:
                wait_for(counters, task * COUNTER_SPACING, last if tasks[task - 1, 0] == side else diagonals)
            for step in range(first, last):
                diagonal = step if side == _FORWARD else diagonals - 1 - step
                begin, end = _span(skew, diagonal, tasks[task, 1], tasks[task, 2])
                if side == _FORWARD:
                    _send_forward(skew, rho, work, messages, begin, end)
                else:
                    log_z += _send_backward(skew, rho, work, messages, begin, end, side == _LAST)
            publish(counters, (task + 1) * COUNTER_SPACING, last)
        log_zs[task] = total(log_z)
        task = claim(counters, 0)


@inline
def _send_forward(skew: Skew, rho: float, work: _Work, messages: Floats, begin: int, end: int) -> None:
    for at in range(begin, end, _WIDTH):
        belief = _belief(skew, rho, work.nodes, messages, at)
        for axis in range(len(skew.offsets)):
            _send(work.couplings, messages, axis * len(work.nodes) + at, belief)


@inline
def _send_backward(
    skew: Skew, rho: float, work: _Work, messages: Floats, begin: int, end: int, is_last: bool
) -> Vector:
    """The last pass turns odds into probabilities, and returns these cells' terms of log Z."""
    odds, axes, log_z = work.nodes, len(skew.offsets), splat(0, messages, _WIDTH)
    for at in range(begin, end, _WIDTH):
        belief, own = _belief(skew, rho, odds, messages, at), splat(0, odds, _WIDTH)
        for axis in range(axes):
            mass = _send(work.couplings, messages, axis * len(odds) + at - skew.offsets[axis], belief)
            if is_last:
                own += log(mass) * rho
        if is_last:
            if rho * axes != 1:
                own += log(1 + belief) * (1 - rho * axes)
            log_z += own * load(work.is_cell, at, _WIDTH)
            store(odds, at, belief / (1 + belief))
    return log_z


@inline
def _plogp(p: Vector) -> Vector:
    return p * log(greater(p, 1e-300))


@kernel
def _find_edges(skew: Skew, rho: float, work: _Work, first_diagonal: int, last_diagonal: int) -> float:
    """Replace each coupling by the best probability of two ones, given the nodes'. Returns the entropy."""
    probabilities, is_cell, couplings, is_edge = work
    entropy = splat(0, probabilities, _WIDTH)
    for diagonal in range(first_diagonal, last_diagonal):
        begin, end = _span(skew, diagonal, 0, skew.rows)
        for at in range(begin, end, _WIDTH):
            p, own = load(probabilities, at, _WIDTH), load(is_cell, at, _WIDTH)
            for axis in range(len(skew.offsets)):
                place = axis * len(probabilities) + at
                q = load(probabilities, at + skew.offsets[axis], _WIDTH)
                both = _joint_probability(p, q, load(couplings, place, _WIDTH))
                weight = load(is_edge, place, _WIDTH) * rho
                store(couplings, place, both)
                entropy -= weight * (
                    _plogp(both) + _plogp(p - both) + _plogp(q - both) + _plogp(1 - p - q + both)
                )
                own -= weight + load(is_edge, place - skew.offsets[axis], _WIDTH) * rho
            entropy -= own * (_plogp(p) + _plogp(1 - p))
    return total(entropy)


@inline
def _joint_probability(p: Vector, q: Vector, coupling: Vector) -> Vector:
    """The root of a quadratic that gives the table the odds ratio 1 / coupling², without cancellation."""
    ratio = 1 / (coupling * coupling)
    excess = ratio - 1
    middle = multiply_add(excess, p + q, 1.0)
    square = multiply_add(excess, multiply_add(excess, (p - q) * (p - q), 2 * (p + q - 2 * p * q)), 1.0)
    root = square_root(greater(square, 0.0))
    both = where(middle > 0, 2 * ratio * p * q, middle - root) / where(middle > 0, middle + root, 2 * excess)
    return lesser(greater(both, greater(p + q - 1, 0.0)), lesser(p, q))


@kernel
def _unpack(
    skew: Skew, sizes: Ints, weight: float, work: _Work, marginals: Floats, top: int, end: int
) -> None:
    probabilities, lines = work.nodes, skew.columns // sizes[-1]
    for axis in range(-1, len(sizes)):
        offset, own = skew.offsets[max(axis, 0)], work.couplings[max(axis, 0)]
        at = _first_table(skew, sizes, axis, top) if axis >= 0 else 2 * top * skew.columns
        for line in range(top * lines, end * lines):
            first, count = _line(skew, sizes, axis, line)
            for step in range(count):
                cell, table = np.uint64(first + step * skew.pitch), marginals[at : at + 4]
                p = weight * probabilities[cell]
                if axis < 0:
                    table[0], table[1], at = weight - p, p, at + 2
                else:
                    q, both = weight * probabilities[cell + np.uint64(offset)], weight * own[cell]
                    table[0], table[1], table[2], table[3] = weight - p - q + both, q - both, p - both, both
                    at += 4
