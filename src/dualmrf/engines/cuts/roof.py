"""Roof duality (QPBO): the LP relaxation of any binary pairwise energy, as one cut on twice the nodes.

The bound is that of Hammer, Hansen and Simeone (1984), on the network of Kolmogorov and Rother (2007).
"""

import numpy as np

from dualmrf.engines.cuts.energy import BinaryEnergy, rise_to_one
from dualmrf.engines.cuts.graph import FlowGraph, listed_graph
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel, signed
from dualmrf.runtime.run import check_memory

_ROUNDING_SWEEPS = 10


def doubled(energy: BinaryEnergy) -> BinaryEnergy:
    """A submodular energy in which node 2i is x_i and 2i + 1 is 1 - x_i. Its minimum is twice the LP's."""
    graph = energy.graph
    count = int(np.count_nonzero(energy.forward) + np.count_nonzero(energy.backward))
    check_memory(220 * count + 250 * graph.size, "roof duality")
    pairs = np.empty((2 * count, 2), np.int64)
    costs = np.empty((2, 2 * count))
    unary = np.empty((2 * graph.size, 2))
    listed = np.zeros((0, 2), np.int64) if energy.listed is None else energy.listed
    count = _double(graph.offsets, listed, energy.unary, energy.forward, energy.backward, pairs, costs, unary)
    return BinaryEnergy(
        listed_graph(len(unary), pairs[:count]), unary, costs[0, :count], costs[1, :count], pairs[:count]
    )


@kernel
def _double(
    offsets: Ints,
    listed: Ints,
    unary: Floats,
    forward: Floats,
    backward: Floats,
    pairs: Ints,
    costs: Floats,
    doubled: Floats,
) -> int:
    """Fill `doubled`, `pairs` and `costs` with the energy on nodes 2i and 2i + 1. Returns the edge count."""
    size = len(unary)
    count = 0
    first_listed = len(forward) - len(listed)
    for node in range(size):
        doubled[2 * node, 0] = doubled[2 * node + 1, 1] = unary[node, 0]
        doubled[2 * node, 1] = doubled[2 * node + 1, 0] = unary[node, 1]
    for edge in range(len(forward)):
        if forward[edge] == 0 and backward[edge] == 0:
            continue
        if edge < first_listed:
            direction, tail = divmod(edge, size)
            head = tail + offsets[2 * direction]
        else:
            tail, head = listed[edge - first_listed, 0], listed[edge - first_listed, 1]
        head = 2 * head + (min(forward[edge], backward[edge]) < 0)
        pairs[count, 0], pairs[count, 1] = 2 * tail, head
        pairs[count + 1, 0], pairs[count + 1, 1] = head ^ 1, 2 * tail + 1
        costs[0, count] = costs[0, count + 1] = abs(forward[edge])
        costs[1, count] = costs[1, count + 1] = abs(backward[edge])
        count += 2
    return count


def half_integral_solution(cut: MinCut) -> Floats:
    """Each x_i in an LP optimum with the fewest halves. Some minimum agrees with all its 0s and 1s."""
    sides = np.sign(cut.sides[::2])
    if not sides.all():
        order = _closure_order(cut)
        sides = np.where(sides == 0, np.sign(order[1::2] - order[::2]), sides)
    return np.asarray((1 - sides) / 2)


def _closure_order(cut: MinCut) -> Ints:
    """Number the undecided nodes so that no open arc leads to a higher number, with ties only on cycles.

    As in 2-SAT, the lower of each node and its complement can then join the source's side.
    """
    from scipy.sparse import csgraph, csr_array  # a fifth of a second, which most cuts never need

    graph = cut.graph
    assert graph.links is not None and graph.first_arcs is not None
    rows, heads = np.zeros(graph.size + 1, np.int32), np.empty(graph.num_arcs + 1, np.int32)
    _list_open_arcs(graph.first_arcs, graph.links, cut.flow.residuals, cut.sides, rows, heads)
    arcs = csr_array((np.ones(rows[-1]), heads[: rows[-1]], rows), shape=(graph.size, graph.size))
    arcs.sum_duplicates()
    order = np.asarray(csgraph.connected_components(arcs, connection="strong")[1])
    # SciPy numbers components in this order, but does not promise to. Without it they all stay at a half.
    is_ordered = (order[arcs.indices] <= order.repeat(np.diff(arcs.indptr))).all()
    return order if is_ordered else np.zeros_like(order)


@kernel
def _list_open_arcs(
    first_arcs: Ints, links: Ints, residuals: Ints, sides: Ints, rows: Ints, heads: Ints
) -> None:
    """Those between undecided nodes, as compressed rows. Others are overwritten, which needs no branch."""
    count = 0
    for node in range(len(sides)):
        for position in range(signed(first_arcs[node]), 0 if sides[node] else signed(first_arcs[node + 1])):
            arc = np.uint32(position)
            heads[np.uint32(count)] = links[arc, 0]
            count += (residuals[arc] > 0) & (sides[links[arc, 0]] == 0)
        rows[node + 1] = count


def rounded(energy: BinaryEnergy, solution: Floats) -> Floats:
    """Labels for the halves: each in turn takes the cheaper one, given its neighbours as they stand."""
    graph = energy.graph
    values = np.pad(solution, graph.margin)
    _round(graph, energy.unary, energy.forward, energy.backward, np.flatnonzero(values == 0.5), values)
    return values[graph.margin : graph.margin + graph.size]


@kernel
def _round(
    graph: FlowGraph, unary: Floats, forward: Floats, backward: Floats, nodes: Ints, values: Floats
) -> None:
    for _ in range(_ROUNDING_SWEEPS):
        changes = 0
        for node in nodes:
            rise = rise_to_one(graph, unary, forward, backward, values, node)
            label = 1.0 if rise < 0 else 0.0 if rise > 0 else np.floor(values[node])
            changes += label != values[node]
            values[node] = label
        if changes == 0:
            return
