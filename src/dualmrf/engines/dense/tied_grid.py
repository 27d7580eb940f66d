"""Tree-reweighted sum-product on a grid whose edges share one table per axis, each times its own weight.

The trees are the lines along each axis (Wainwright, Jaakkola and Willsky 2005), and nodes go in order
(Meltzer, Globerson and Weiss 2009). No edge's table is stored. Any messages split a node's scores among its
lines: a line gets the belief less the two messages along it, and the node alone keeps 1 - axes × ρ of it.
The weighted sum of their log Z is an upper bound, and the gradients are that bound's, for that split.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.chains import WIDTH, padded, pitch_of, times_table
from dualmrf.engines.dense.engine import WIDEST_RANGE
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.run import check_time
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    greater,
    highest,
    load,
    multiply_add,
    splat,
    store,
    total,
)
from dualmrf.runtime.transcendental import exp, log

_FORWARD, _BACKWARD = 0, 1


class _Grid(NamedTuple):
    """Its axes are those that have edges. A side is the way that messages go."""

    states: int
    rho: float
    strides: Ints  # (axes,), in nodes
    has_edge: Bools  # (2, axes, nodes): whether a node has a neighbour on that side
    weights: Floats  # (axes, nodes): of the edge that leaves a node forward
    tables: Floats  # (2, axes, pitch, pitch), from sender to receiver: less their middles, over ρ
    potentials: Floats  # their exponentials
    scores: Floats  # (nodes, pitch)
    messages: Floats  # (2, axes, nodes, pitch): the logs of those that arrive at a node
    belief: Floats  # (pitch,), of the node at hand
    masses: Floats  # (pitch,)


class _Gradients(NamedTuple):
    nodes: Floats  # (nodes, pitch)
    tables: Floats  # (axes, pitch, pitch)
    weights: Floats  # (axes, nodes), for the tables as `_Grid` has them


def suits_tied_grid(table: Floats, weights: Floats, rho: float) -> bool:
    """Whether the exponentials of one axis's table, times any of its weights and over ρ, stay in range."""
    span = float(table.max()) - float(table.min())
    return span * float(np.abs(weights).max(initial=1)) < WIDEST_RANGE * rho


def tied_grid_bytes(nodes: int, axes: int, states: int) -> int:
    """What `tied_grid_bound` needs."""
    return 8 * (nodes + 4 * pitch_of(states)) * (pitch_of(states) + 2) * (2 * axes + 3)


def tied_grid_bound(
    scores: Floats, tables: Sequence[Floats], weights: Sequence[Floats], rho: float, sweeps: int, tol: float
) -> tuple[float, list[Floats]]:
    """An upper bound on log Z, and its gradients by the scores, each table and each array of weights.

    Args:
        scores: (*shape, L). Each node needs one above -inf.
        tables: (L, L) for each axis, from the earlier node to the later. See `suits_tied_grid`.
        weights: for each axis, an array that is one shorter than the grid on it.
        rho: at most 1 over the number of axes that have edges.
        sweeps: the most passes back and forth. They end sooner if no message's log moves by `tol`.
    """
    *shape, states = scores.shape
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    middles = [(tables[axis].max() + tables[axis].min()) / 2 for axis in axes]
    centred = [tables[axis] - middle for axis, middle in zip(axes, middles, strict=True)]
    grid = _lay_out(scores, axes, centred, weights, rho)
    _sweep(grid, sweeps, tol)
    found = _Gradients(*map(np.zeros_like, (grid.scores, grid.tables[0], grid.weights)))
    bound = _find_gradients(grid, found)
    by_tables: list[Floats] = [np.zeros(each.shape) for each in tables]
    by_weights: list[Floats] = [np.zeros(each.shape) for each in weights]
    for at, (axis, middle) in enumerate(zip(axes, middles, strict=True)):
        bound += middle * weights[axis].sum()
        by_tables[axis] = found.tables[at, :states, :states]
        by_weights[axis] = rho * found.weights[at].reshape(shape)[_tails(axis)] + middle
    return bound, [found.nodes[:, :states].reshape(scores.shape), *by_tables, *by_weights]


def _tails(axis: int) -> tuple[slice, ...]:
    """The nodes at which an edge along the axis starts."""
    return *[slice(None)] * axis, slice(-1)


def _lay_out(
    scores: Floats, axes: list[int], centred: list[Floats], weights: Sequence[Floats], rho: float
) -> _Grid:
    *shape, states = scores.shape
    size, pitch = math.prod(shape), pitch_of(states)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in axes], np.int64)
    has_edge, leaving = np.zeros((2, len(axes), size), bool), np.zeros((len(axes), size))
    tables = np.zeros((2, len(axes), pitch, pitch))
    for at, axis in enumerate(axes):
        has_edge[_FORWARD, at].reshape(shape)[_tails(axis)] = True
        has_edge[_BACKWARD, at] = has_edge[_FORWARD, at, ::-1]
        leaving[at].reshape(shape)[_tails(axis)] = weights[axis]
        tables[:, at, :states, :states] = centred[at] / rho, centred[at].T / rho
    return _Grid(
        states, float(rho), strides, has_edge, leaving, tables, np.exp(tables),
        padded(scores.reshape(size, states), size, -np.inf), np.zeros((2, len(axes), size, pitch)),
        np.empty(pitch), np.empty(pitch),
    )  # fmt: skip


def _sweep(grid: _Grid, sweeps: int, tol: float) -> None:
    """Ends with a forward pass, whose messages are then exact on every line."""
    nodes = np.arange(len(grid.scores))
    # A node with one state left sends the same messages every time.
    free = np.flatnonzero(np.count_nonzero(grid.scores > -np.inf, axis=1) > 1)
    for _ in range(sweeps):
        check_time()
        if max(_run_pass(grid, nodes, _BACKWARD), _run_pass(grid, nodes, _FORWARD)) < tol:
            return
        nodes = free


@kernel
def _run_pass(grid: _Grid, nodes: Ints, side: int) -> float:
    """Send the messages of these nodes to one side. Returns the largest change of one's log."""
    pitch = len(grid.belief)
    change = splat(0, grid.belief, WIDTH)
    for step in range(len(nodes)):
        node = nodes[len(nodes) - 1 - step if side == _BACKWARD else step]
        _gather_belief(grid, node)
        for axis in range(len(grid.strides)):
            if not grid.has_edge[side, axis, node]:
                continue
            other = node - grid.strides[axis] if side == _BACKWARD else node + grid.strides[axis]
            weight, message = grid.weights[axis, min(node, other)], grid.messages[side, axis, other]
            _find_masses(grid, grid.messages[1 - side, axis, node])
            for at in range(0, pitch, WIDTH):
                new = log(_sum_across(grid, side, axis, weight, at))
                change = greater(absolute(new - load(message, at, WIDTH)), change)
                store(message, at, new)
    return highest(change)


@inline
def _gather_belief(grid: _Grid, node: int) -> None:
    pitch = len(grid.belief)
    for at in range(0, pitch, WIDTH):
        logs = splat(0, grid.belief, WIDTH)
        for line in range(2 * len(grid.strides)):
            logs += load(grid.messages, (line * len(grid.scores) + node) * pitch + at, WIDTH)
        store(grid.belief, at, multiply_add(logs, grid.rho, load(grid.scores, node * pitch + at, WIDTH)))


@inline
def _find_masses(grid: _Grid, left_out: Floats) -> float:
    """Exponentiate the belief less one message, scaled to a largest mass of 1. Returns the scale's log."""
    peaks = splat(-np.inf, left_out, WIDTH)
    for at in range(0, len(left_out), WIDTH):
        peaks = greater(load(grid.belief, at, WIDTH) - load(left_out, at, WIDTH), peaks)
    peak = highest(peaks)
    for at in range(0, len(left_out), WIDTH):
        store(grid.masses, at, exp(load(grid.belief, at, WIDTH) - load(left_out, at, WIDTH) - peak))
    return peak


@inline
def _sum_across(grid: _Grid, side: int, axis: int, weight: float, column: int) -> Vector:
    """Some columns of the masses times the edge's potentials."""
    if weight == 1:
        return times_table(grid.masses, 0, grid.potentials[side, axis], grid.states, column)
    table, sums = grid.tables[side, axis], splat(0, grid.masses, WIDTH)
    for row in range(grid.states):
        potentials = exp(load(table, row * len(table) + column, WIDTH) * weight)
        sums = multiply_add(potentials, entry(grid.masses, row), sums)
    return sums


@kernel
def _find_gradients(grid: _Grid, found: _Gradients) -> float:
    """Go back along all lines, and return the bound. Each line's marginals replace its backward messages."""
    bound, alone = 0.0, 1 - grid.rho * len(grid.strides)
    for node in range(len(grid.scores) - 1, -1, -1):
        _gather_belief(grid, node)
        marginals = found.nodes[node]  # still zero, so as a message it leaves nothing out
        bound += alone * (_find_masses(grid, marginals) + _normalise(grid.masses, marginals, alone))
        for axis in range(len(grid.strides)):
            line = grid.messages[_BACKWARD, axis, node]
            bound += grid.rho * _find_masses(grid, line)
            if grid.has_edge[_FORWARD, axis, node]:
                _cross_back(grid, axis, node, found)
            else:
                bound += grid.rho * _normalise(grid.masses, line, 1.0)
            for at in range(0, len(line), WIDTH):
                store(marginals, at, load(marginals, at, WIDTH) + load(line, at, WIDTH) * grid.rho)
    return bound


@inline
def _normalise(masses: Floats, target: Floats, share: float) -> float:
    """Fill the target with the masses scaled to add up to `share`, and return the log of their sum."""
    mass = 0.0
    for each in masses:
        mass += each
    for at in range(0, len(masses), WIDTH):
        store(target, at, load(masses, at, WIDTH) * (share / mass))
    return float(np.log(mass))


@inline
def _cross_back(grid: _Grid, axis: int, node: int, found: _Gradients) -> None:
    """From the line's marginals at the next node, find those of the edge and of this node."""
    other, weight, pitch = node + grid.strides[axis], grid.weights[axis, node], len(grid.belief)
    ratios, arrived = grid.messages[_BACKWARD, axis, other], grid.messages[_FORWARD, axis, other]
    for at in range(0, pitch, WIDTH):
        store(ratios, at, load(ratios, at, WIDTH) / exp(load(arrived, at, WIDTH)))
    table, potentials, counts = (
        grid.tables[_FORWARD, axis],
        grid.potentials[_FORWARD, axis],
        found.tables[axis],
    )
    line, expected = grid.messages[_BACKWARD, axis, node], splat(0, ratios, WIDTH)
    for row in range(pitch):
        sums = splat(0, ratios, WIDTH)
        for at in range(0, pitch if grid.masses[row] > 0 else 0, WIDTH):
            place = row * pitch + at
            scores = load(table, place, WIDTH)
            potential = load(potentials, place, WIDTH) if weight == 1 else exp(scores * weight)
            pairs = potential * load(ratios, at, WIDTH) * entry(grid.masses, row)
            store(counts, place, multiply_add(pairs, weight, load(counts, place, WIDTH)))
            expected = multiply_add(pairs, scores, expected)
            sums += pairs
        line[row] = total(sums)
    found.weights[axis, node] = total(expected)
