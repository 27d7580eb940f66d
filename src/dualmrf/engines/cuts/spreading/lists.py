"""Spreading along listed edges, one at a time. `rounds.py` explains it."""

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph
from dualmrf.engines.cuts.maxflow import Flow
from dualmrf.engines.cuts.spreading.edges import integer_flow, relaxed
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel, signed

# Consecutive edges share a node, and each would wait for the last. So a sweep strides through a block.
_BLOCK, _STRIDE = 512, 16
_SAMPLE = 2000  # edges


class ListSpread:
    """A copy in float32 of the flow on a graph whose edges are all listed."""

    CALMING = np.array([0.6], np.float32)
    FEW_CONTACTS = 0.04  # per edge; with fewer, a round costs more time than it saves the search

    def __init__(self, graph: FlowGraph, flow: Flow) -> None:
        assert graph.links is not None and graph.first_arcs is not None
        self._links, self._flow = graph.links, flow
        count = graph.num_arcs // 2
        self._excesses = flow.excesses.astype(np.float32)
        self._ends = np.empty((count + 1, 2), np.uint32)
        self._arcs = np.empty(count + 1, np.uint32)
        self._edges = np.empty((count, 2), np.float32)  # the forward residual, and the sum of both
        _list_edges(graph.first_arcs, graph.links, self._ends, self._arcs)
        _read_flow(graph.links, self._arcs, flow.residuals, self._edges)

    def rounds(self) -> list[tuple[Floats, float]]:
        """Each round's rates, and the contacts per edge below which it is the last."""
        return [(np.full(3, 0.8, np.float32), self.FEW_CONTACTS)] * 4

    def sweep(self, rates: Floats) -> None:
        """One sweep per rate."""
        _sweep(self._ends, self._edges, self._excesses, rates)

    def contacts(self) -> float:
        """Per edge, from a sample."""
        sample = slice(0, len(self._edges), len(self._edges) // _SAMPLE | 1)
        (here, there), (forward, both) = self._excesses[self._ends[sample].T], self._edges[sample].T
        room = np.where(here > there, forward, both - forward)
        return float(np.mean((np.sign(here) * np.sign(there) < 0) & (room > 0)))

    def push(self) -> None:
        """Add what the sweeps moved to the integer flow."""
        _push_flow(self._links, self._ends, self._arcs, self._edges, self._flow)


@kernel
def _list_edges(first_arcs: Ints, links: Ints, ends: Ints, arcs: Ints) -> None:
    """Keep the arcs that lead to a later node. The others are overwritten, which needs no branch."""
    count = 0
    for node in range(len(first_arcs) - 1):
        for position in range(signed(first_arcs[node]), signed(first_arcs[node + 1])):
            arc, edge = np.uint32(position), np.uint32(count)
            ends[edge, 0], ends[edge, 1], arcs[edge] = node, links[arc, 0], arc
            count += links[arc, 1] > arc


@kernel
def _read_flow(links: Ints, arcs: Ints, residuals: Ints, edges: Floats) -> None:
    for edge in range(len(edges)):
        arc = arcs[edge]
        edges[edge, 0], edges[edge, 1] = residuals[arc], residuals[arc] + residuals[links[arc, 1]]


@kernel
def _sweep(ends: Ints, edges: Floats, excesses: Floats, rates: Floats) -> None:
    for rate in rates:
        for block in range(0, len(edges), _BLOCK):
            for start in range(block, block + _STRIDE):
                for position in range(start, min(block + _BLOCK, len(edges)), _STRIDE):
                    edge = np.uint32(position)
                    tail, head = ends[edge, 0], ends[edge, 1]
                    here, there, old = excesses[tail], excesses[head], edges[edge, 0]
                    new = np.float32(relaxed(old, edges[edge, 1], here - there, rate))
                    edges[edge, 0] = new
                    excesses[tail], excesses[head] = here - (old - new), there + (old - new)


@kernel
def _push_flow(links: Ints, ends: Ints, arcs: Ints, edges: Floats, flow: Flow) -> None:
    for edge in range(len(edges)):
        arc = arcs[edge]
        reverse = links[arc, 1]
        amount = integer_flow(flow.residuals[arc], flow.residuals[reverse], edges[edge, 0], edges[edge, 1])
        flow.residuals[arc] -= amount
        flow.residuals[reverse] += amount
        flow.excesses[ends[edge, 0]] -= amount
        flow.excesses[ends[edge, 1]] += amount
