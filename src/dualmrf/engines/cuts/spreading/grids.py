"""Spreading along a grid's edges, sixteen at a time. `rounds.py` explains it.

Cell i has colour i mod `colours`, and each colour is stored apart, so that the edges of one vector share no
cell. A run is the edges of one direction from one colour's cells in a chunk of consecutive cells.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph, arcs_of, follow
from dualmrf.engines.cuts.maxflow import Flow
from dualmrf.engines.cuts.spreading.edges import integer_flow, relaxed
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros
from dualmrf.runtime.counters import COUNTER_SPACING, claim, publish, wait_for
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry, load, splat, store, total, where
from dualmrf.runtime.threads import for_each, together

_LANES = 16
_RUN = 512
_SWEEPS = 16  # in a round
_FIRST_RATES = 0.9, 0.95, 0.97, 0.98, 0.98
# Then only flows that cross much of the grid are left. A round gains less, and pays only on many contacts.
_LATE_RATE, _FEW_LATE_CONTACTS = 0.99, 0.02
_ROWS_PER_LATE_ROUND, _MOST_LATE_ROUNDS = 5, 100


class _Spread(NamedTuple):
    """A pseudoflow in float32."""

    excesses: Floats  # (colours, cells of each)
    edges: Floats  # (chunks, directions, colours, 2, _RUN): the forward residual, and the sum of both
    heads: Ints  # (directions, colours): where in `excesses` the edge from a colour's first cell leads
    reach: int  # how many chunks ahead an edge can end


class GridSpread:
    """A copy in float32 of the flow on a grid's own edges."""

    CALMING = np.array([0.8, 0.7, 0.6, 0.5], np.float32)
    FEW_CONTACTS = 0.005  # per edge; with fewer, a round costs more time than it saves the search

    def __init__(self, graph: FlowGraph, flow: Flow, threads: int) -> None:
        self._graph, self._flow, self._threads = graph, flow, threads
        self._spread = _new_spread(graph)
        ends = [len(self._spread.edges) * part // threads for part in range(threads + 1)]
        self._parts = list(itertools.pairwise(ends))  # ranges of chunks
        for_each(lambda part: _read_flow(graph, flow, self._spread, *part), self._parts, threads)

    def rounds(self) -> Iterator[tuple[Floats, float]]:
        """Each round's rates, and the contacts per edge below which it is the last."""
        for rate in _FIRST_RATES:
            yield np.full(_SWEEPS, rate, np.float32), self.FEW_CONTACTS
        rows = self._graph.size // self._graph.margin
        for _ in range(min(rows // _ROWS_PER_LATE_ROUND + 1, _MOST_LATE_ROUNDS)):
            yield np.full(_SWEEPS, _LATE_RATE, np.float32), _FEW_LATE_CONTACTS

    def sweep(self, rates: Floats) -> None:
        """One sweep per rate. Each thread takes some of them, and trails the thread with those before."""
        counters = aligned_zeros((self._threads + 1) * COUNTER_SPACING, np.int64)
        together(lambda _: _sweep_in_waves(self._spread, rates, self._threads, counters), self._threads)

    def contacts(self) -> float:
        """Per edge, from a sample."""
        return _contacts(self._spread)

    def push(self) -> None:
        """Add what the sweeps moved to the integer flow."""
        push = functools.partial(_push_flow, self._graph, self._flow, self._spread)
        # The last chunks of a part change the excesses of the next, and so wait until the threads are done.
        parts = [(begin, max(end - self._spread.reach, begin), end) for begin, end in self._parts]
        for_each(lambda part: push(*part[:2]), parts, self._threads)
        for _, seam, end in parts:
            push(seam, end)


def _new_spread(graph: FlowGraph) -> _Spread:
    offsets = graph.offsets[::2]
    colours = next(n for n in itertools.count(2) if (offsets[offsets < _LANES * n] % n).all())
    chunks = -(-graph.size // (colours * _RUN))
    reach = graph.margin // (colours * _RUN) + 1
    excesses = aligned_zeros((colours, (chunks + reach) * _RUN), np.float32)
    edges = aligned_zeros((chunks, len(offsets), colours, 2, _RUN), np.float32)
    places, head_colours = np.divmod(offsets[:, None] + np.arange(colours), colours)
    return _Spread(excesses, edges, head_colours * excesses.shape[1] + places, reach)


@kernel
def _sweep_in_waves(spread: _Spread, rates: Floats, tasks: int, counters: Ints) -> None:
    """Each sweep follows the one before as closely as it can, and so finds its chunks in the cache."""
    chunks, lag = len(spread.edges), spread.reach
    task = claim(counters, 0)
    while task < tasks:
        first, last = len(rates) * task // tasks, len(rates) * (task + 1) // tasks
        for step in range(first * lag, chunks + last * lag):
            if task:
                wait_for(counters, task * COUNTER_SPACING, min(step + 1, chunks + first * lag))
            for sweep in range(first, last):
                if 0 <= step - sweep * lag < chunks:
                    _relax(spread, step - sweep * lag, rates[sweep])
            publish(counters, (task + 1) * COUNTER_SPACING, step + 1)
        task = claim(counters, 0)


@inline
def _relax(spread: _Spread, chunk: int, rate: float) -> None:
    excesses, edges, heads, _ = spread
    for direction in range(heads.shape[0]):
        for colour in range(heads.shape[1]):
            run, tail, head = _places(spread, chunk, direction, colour)
            for at in range(0, _RUN, _LANES):
                here, there = load(excesses, tail + at, _LANES), load(excesses, head + at, _LANES)
                old, both = load(edges, run + at, _LANES), load(edges, run + _RUN + at, _LANES)
                new = relaxed(old, both, here - there, rate)
                store(edges, run + at, new)
                store(excesses, tail + at, here - (old - new))
                store(excesses, head + at, there + (old - new))


@kernel
def _contacts(spread: _Spread) -> float:
    """The share of the edges that are contacts, from a vector in every seven of one colour."""
    excesses, edges, heads, _ = spread
    count, sampled = splat(0, excesses, _LANES), 0
    for place in range(0, len(edges) * _RUN, 7 * _LANES):
        chunk, at = divmod(place, _RUN)
        for direction in range(len(heads)):
            run, tail, head = _places(spread, chunk, direction, 0)
            here, there = load(excesses, tail + at, _LANES), load(excesses, head + at, _LANES)
            forward, both = load(edges, run + at, _LANES), load(edges, run + _RUN + at, _LANES)
            room = where(here > there, forward, both - forward)
            count = where(where(here * there < 0, room, 0) > 0, count + 1, count)
            sampled += _LANES
    return total(count) / sampled


@inline
def _places(spread: _Spread, chunk: int, direction: int, colour: int) -> tuple[int, int, int]:
    """Where a run begins in the flat `edges`, and its tails and its heads in the flat `excesses`."""
    excesses, _, heads, _ = spread
    own = direction * heads.shape[1] + colour
    run = (chunk * heads.size + own) * 2 * _RUN
    return run, colour * excesses.shape[1] + chunk * _RUN, entry(heads, own) + chunk * _RUN


@inline
def _nodes_of(graph: FlowGraph, spread: _Spread, chunk: int, colour: int) -> tuple[int, int, int]:
    """The first node of that colour in a chunk, the step to the next, and how many there are."""
    colours = len(spread.excesses)
    cell = chunk * _RUN * colours + colour
    return graph.margin + cell, colours, min(_RUN, (graph.size - cell + colours - 1) // colours)


@kernel
def _read_flow(graph: FlowGraph, flow: Flow, spread: _Spread, begin: int, end: int) -> None:
    for chunk in range(begin, end):
        for colour in range(len(spread.excesses)):
            first, step, count = _nodes_of(graph, spread, chunk, colour)
            excesses, runs = spread.excesses[colour, chunk * _RUN :], spread.edges[chunk]
            for at in range(count):
                node = first + at * step
                excesses[at] = entry(flow.excesses, node)
                for direction in range(len(graph.slots) // 2):
                    arc, _, reverse = follow(graph, node, arcs_of(graph, node)[0], 2 * direction)
                    runs[direction, colour, 0, at] = flow.residuals[arc]
                    runs[direction, colour, 1, at] = flow.residuals[arc] + flow.residuals[reverse]


@kernel
def _push_flow(graph: FlowGraph, flow: Flow, spread: _Spread, begin: int, end: int) -> None:
    for chunk in range(begin, end):
        for colour in range(len(spread.excesses)):
            first, step, count = _nodes_of(graph, spread, chunk, colour)
            runs = spread.edges[chunk]
            for at in range(count):
                node, sent = first + at * step, 0
                for direction in range(len(graph.slots) // 2):
                    arc, head, reverse = follow(graph, node, arcs_of(graph, node)[0], 2 * direction)
                    forward, backward = flow.residuals[arc], flow.residuals[reverse]
                    left, both = runs[direction, colour, 0, at], runs[direction, colour, 1, at]
                    amount = integer_flow(forward, backward, left, both)
                    flow.residuals[arc], flow.residuals[reverse] = forward - amount, backward + amount
                    flow.excesses[head] += amount
                    sent += amount
                flow.excesses[np.uint32(node)] -= sent
