"""Only the nodes' marginals, by the passes of `pairs`, which here skip the nodes that have settled.

That is the idea of residual belief propagation (Elidan, McGraw and Koller 2006), in a fixed order. On a
picture most messages settle in a few passes, and a few places take hundreds. No bound is found, so the tables
are exponentiated once and never changed again, and edges can share one.
"""

import numpy as np

from dualmrf.engines.dense.pairs import (
    BACKWARD,
    FORWARD,
    Edges,
    exponentiate_tables,
    gather_belief,
    new_edges,
    send_masses,
)
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.run import check_time
from dualmrf.runtime.simd import fields
from dualmrf.runtime.soft_minima import soft_row_minima

_MOST_SWEEPS = 1000
_PATIENCE, _OSCILLATING = 100, 0.05  # sweeps, and a change in a message's log that is then too large


def node_marginals(
    graph: Hypergraph, rho: Floats, states: int, tables: Ints, values: Floats, tolerance: float
) -> Floats | None:
    """(nodes, states), or None if a table's scores are too far apart.

    Args:
        graph: the edges.
        rho: their weights, with which the entropy must be concave. Edges that share a table have the same.
        tables: the number of each edge's table.
        values: the nodes' scores, the tables' and the padding. It is used up.
        tolerance: a node sends again once the logs of its incoming messages have moved this far.
    """
    edges = new_edges(graph, rho, states, tables)
    table_rho = np.ones(tables.max(initial=-1) + 1)
    table_rho[tables] = rho
    try:
        exponentiate_tables(edges, values, table_rho)
    except OverflowError:
        return None
    size, spare = graph.num_variables, np.zeros((2, len(edges.is_state)))
    has_news, drifts = np.ones((size, 2), bool), np.full((size, 2), np.inf)
    beliefs = np.empty((size, states))
    damping = 0.0
    for sweep in range(1, _MOST_SWEEPS):
        check_time()
        if not _sweep(edges, graph.variables, values, tolerance, damping, has_news, drifts, beliefs, spare):
            break
        if sweep % _PATIENCE == 0 and drifts.max() > _OSCILLATING:
            damping = 0.5
    return soft_row_minima(np.negative(beliefs, out=beliefs))[1]


@kernel
def _sweep(
    edges: Edges, ends: Ints, values: Floats, tolerance: float, damping: float, has_news: Bools,
    drifts: Floats, beliefs: Floats, spare: Floats,
) -> bool:  # fmt: skip
    """Pass forward and back, and say whether any node had work. `ends` holds each slot's node.

    For each node and side, `has_news` says if a neighbour has sent since, and `drifts` how far its incoming
    messages have moved since it sent itself.
    """
    count, belief, was_busy = len(beliefs), spare[0], False
    for side in range(FORWARD, BACKWARD + 1):
        for step in range(count):
            node = count - 1 - step if side == BACKWARD else step
            if not has_news[node, side] and drifts[node, side] <= tolerance:
                continue
            was_busy = True
            change = gather_belief(edges, values, node, side, damping, belief, spare[1])
            has_news[node, side] = damping * change > tolerance  # damping takes only a part of them
            drifts[node, FORWARD] += change
            drifts[node, BACKWARD] += change
            for state in range(edges.states):
                beliefs[node, state] = belief[state]
            if drifts[node, side] <= tolerance:
                continue
            drifts[node, side] = 0
            begin, end = fields(edges.first_visit, node, 2)
            for visit in range(begin, end):
                slot, is_later_end = fields(edges.visits, 2 * visit, 2)
                if is_later_end == side:
                    send_masses(edges, belief, slot)
                    has_news[ends[slot ^ 1], side] = True
    return was_busy
