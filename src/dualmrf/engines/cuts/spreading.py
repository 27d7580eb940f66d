"""A head start for the flow on a grid: excesses spread like heat, in vectors, until most have cancelled.

The flow that minimises the sum of the squared excesses is a maximum flow (Chambolle 2005), and projected
over-relaxation comes near it in a few dozen sweeps. Those are in float32 and only propose a flow, which is
clipped to the integer capacities, so no bound rests on them.

Cell i has colour i mod `colours`, and each colour is stored apart, so that the edges of one vector share no
cell. A run is the edges of one direction from one colour's cells in a chunk of consecutive cells.
"""

import itertools
from typing import NamedTuple

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph, arcs_of, follow
from dualmrf.engines.cuts.maxflow import Flow
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros
from dualmrf.runtime.jit import inline, kernel, signed
from dualmrf.runtime.run import check_time
from dualmrf.runtime.simd import entry, greater, lesser, load, splat, store, total, where
from dualmrf.runtime.threads import COUNTER_SPACING, claim, for_each, publish, together, wait_for

_LANES = 16
_RUN = 128
_SAMPLE = 1000  # cells

# The share of its ends' difference that an edge moves in each sweep. A half levels them. Nearly all of it
# makes waves, which travel much further than heat does, and which the last sweeps calm.
_ROUND = np.full(16, 0.98, np.float32)
_CALMING = np.array([0.8, 0.7, 0.6, 0.5], np.float32)
_MOST_ROUNDS = 8

# A contact is an open arc from an excess to a deficit. These are shares of the edges, from measured times.
_CONTACTS_TO_START = 0.01
_CONTACTS_TO_GO_ON = 0.003  # over the rounds so far, since those that are left need ever longer paths


class _Spread(NamedTuple):
    """A pseudoflow in float32."""

    excesses: Floats  # (colours, cells of each)
    edges: Floats  # (chunks, directions, colours, 2, _RUN): the forward residual, and the sum of both
    heads: Ints  # (directions, colours): where in `excesses` the edge from a colour's first cell leads
    reach: int  # how many chunks ahead an edge can end


def spreading_memory(graph: FlowGraph) -> int:
    """The bytes that `spread_excesses` takes while it runs."""
    return 4 * graph.num_nodes * (1 + len(graph.slots))


def spread_excesses(graph: FlowGraph, flow: Flow, threads: int) -> None:
    """Push flow along a grid's own edges, if many excesses lie beside deficits. Any flow is a valid start."""
    if _first_contacts(graph, flow) < _CONTACTS_TO_START:
        return
    spread = _new_spread(graph)
    ends = [len(spread.edges) * part // threads for part in range(threads + 1)]
    parts = list(itertools.pairwise(ends))
    for_each(lambda part: _read_flow(graph, flow, spread, *part), parts, threads)
    for rounds in range(1, _MOST_ROUNDS + 1):
        check_time()
        _sweep(spread, _ROUND, threads)
        if rounds * _contacts(spread) < _CONTACTS_TO_GO_ON:
            break
    _sweep(spread, _CALMING, threads)
    # The last chunks of a part change the excesses of the next, and so wait until the threads are done.
    inner = [(begin, max(end - spread.reach, begin)) for begin, end in parts]
    for_each(lambda part: _push_flow(graph, flow, spread, *part), inner, threads)
    for (_, begin), end in zip(inner, ends[1:], strict=True):
        _push_flow(graph, flow, spread, begin, end)


def _first_contacts(graph: FlowGraph, flow: Flow) -> float:
    """The share of the edges that are contacts, from a sample."""
    nodes = np.arange(graph.margin, graph.margin + graph.size, graph.size // _SAMPLE | 1)[:, None]
    is_open = flow.residuals[graph.first_arc(nodes) + np.arange(len(graph.slots))] > 0
    is_contact = is_open & (flow.excesses[nodes] > 0) & (flow.excesses[nodes + graph.offsets] < 0)
    return 2 * np.count_nonzero(is_contact) / is_contact.size


def _new_spread(graph: FlowGraph) -> _Spread:
    offsets = graph.offsets[::2]
    colours = next(n for n in itertools.count(2) if (offsets[offsets < _LANES * n] % n).all())
    chunks = -(-graph.size // (colours * _RUN))
    reach = graph.margin // (colours * _RUN) + 1
    excesses = aligned_zeros((colours, (chunks + reach) * _RUN), np.float32)
    edges = aligned_zeros((chunks, len(offsets), colours, 2, _RUN), np.float32)
    places, head_colours = np.divmod(offsets[:, None] + np.arange(colours), colours)
    return _Spread(excesses, edges, head_colours * excesses.shape[1] + places, reach)


def _sweep(spread: _Spread, rates: Floats, threads: int) -> None:
    """One sweep per rate. Each thread takes some of them, and trails the thread that has those before."""
    counters = aligned_zeros((threads + 1) * COUNTER_SPACING, np.int64)
    together(lambda _: _sweep_in_waves(spread, rates, threads, counters), threads)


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
                new = lesser(greater(old - (here - there) * rate, 0), both)
                store(edges, run + at, new)
                store(excesses, tail + at, here - (old - new))
                store(excesses, head + at, there + (old - new))


@kernel
def _contacts(spread: _Spread) -> float:
    """The share of the edges that are contacts, from one vector of each chunk and direction."""
    excesses, edges, heads, _ = spread
    count = splat(0, excesses, _LANES)
    for chunk in range(len(edges)):
        at = chunk * _LANES % _RUN
        for direction in range(len(heads)):
            run, tail, head = _places(spread, chunk, direction, 0)
            here, there = load(excesses, tail + at, _LANES), load(excesses, head + at, _LANES)
            forward, both = load(edges, run + at, _LANES), load(edges, run + _RUN + at, _LANES)
            room = where(here > there, forward, both - forward)
            count = where(where(here * there < 0, room, 0) > 0, count + 1, count)
    return total(count) / (len(edges) * len(heads) * _LANES)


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
                    amount = _amount(forward, backward, left, both)
                    flow.residuals[arc], flow.residuals[reverse] = forward - amount, backward + amount
                    flow.excesses[head] += amount
                    sent += amount
                flow.excesses[np.uint32(node)] -= sent


@inline
def _amount(forward: int, backward: int, left: float, both: float) -> int:
    """The flow that leaves about `left` of the forward residual. What it fills, it fills exactly."""
    amount = signed(np.float32(forward) - left)
    is_full = (left == 0) | (left == both)
    return int(min(max(amount << is_full, -backward), forward))  # twice as much is sure to be clipped
