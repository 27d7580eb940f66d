"""Between float costs and the integer capacities that flow through a network.

Integers make the flow exact, so the cut is the same in whatever order it was found. Costs are rounded
down to multiples of a unit near 2⁻⁵⁸ of the largest capacity, which keeps the flow a true lower bound.
"""

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph, arcs_of, edge_of, follow
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel, signed
from dualmrf.runtime.rounding import round_down, round_to_nearest
from dualmrf.runtime.simd import entry, greater, lesser

BLOCK = 64  # nodes whose costs are summed apart, which keeps round-off small


@kernel
def load_arcs(
    graph: FlowGraph, forward: Floats, backward: Floats, scale: float, most: float, residuals: Ints,
    begin: int, end: int,
) -> None:  # fmt: skip
    """Give the arcs that leave a range of variables their capacities, which are at most `most`."""
    for node in range(graph.margin + begin, graph.margin + end):
        first, count = arcs_of(graph, node)
        for slot in range(count):
            edge, is_backward = edge_of(graph, node, first, slot)
            cost = 0.0 if edge < 0 else entry(backward if is_backward else forward, edge)
            residuals[np.uint32(first + slot)] = signed(lesser(cost * scale, most))


@kernel
def load_terminals(
    unary: Floats, prices: Floats, scale: float, most: float, excesses: Ints, minima: Floats,
    first_block: int, last_block: int,
) -> None:  # fmt: skip
    """Set each node's excess to what label 1 costs more than label 0, and add the lesser up by blocks.

    prices are added to label 1: one for all nodes, or one each.
    """
    step = len(prices) > 1
    round_down()
    for block in range(first_block, last_block):
        total = 0.0
        for node in range(block * BLOCK, min((block + 1) * BLOCK, len(excesses))):
            zero = entry(unary, 2 * node)
            one = entry(unary, 2 * node + 1) + entry(prices, node * step)
            least = lesser(zero, one)
            size = signed(lesser((greater(zero, one) - least) * scale, most))
            excesses[np.uint32(node)] = size * (signed(one > zero) - signed(one < zero))
            total += least
        minima[block] = total
    round_to_nearest()


@kernel
def _deficit_halves(excesses: Ints) -> tuple[int, int]:
    high = low = 0
    for node in range(len(excesses)):
        excess = excesses[np.uint64(node)]
        deficit = -excess if excess < 0 else 0
        high, low = high + (deficit >> 32), low + (deficit & 0xFFFFFFFF)
    return high, low


def total_deficit(excesses: Ints) -> int:
    """The sum of the nodes' negative excesses, as a positive integer that may pass 64 bits."""
    high, low = _deficit_halves(excesses)
    return (high << 32) + low


@kernel
def repeat_flow(graph: FlowGraph, earlier: Ints, ratio: float, residuals: Ints, excesses: Ints) -> None:
    """Push on each edge what brings its two residuals as near as can be to their earlier difference."""
    for node in range(graph.margin, graph.margin + graph.size):
        first, count = arcs_of(graph, node)
        for slot in range(count):
            arc, head, reverse = follow(graph, node, first, slot)
            if head > node:
                wanted = earlier[arc] - earlier[reverse]
                wanted = wanted if ratio == 1 else signed(min(max(wanted * ratio, -(2.0**61)), 2.0**61))
                amount = (residuals[arc] - residuals[reverse] - wanted) // 2
                amount = min(max(amount, -residuals[reverse]), residuals[arc])
                residuals[arc] -= amount
                residuals[reverse] += amount
                excesses[node] -= amount
                excesses[head] += amount
