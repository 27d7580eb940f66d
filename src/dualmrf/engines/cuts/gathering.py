"""A shortcut for flows whose paths are long: all excesses of a region are added up along one tree.

Where edges are strong and the nodes' preferences weak, the search carries each small excess across the region
by itself, which takes quadratic time. A spanning tree carries them all in one pass, as far as its arcs allow.
"""

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph, arcs_of, follow
from dualmrf.engines.cuts.maxflow import Flow, Queues, push, to_parent
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.jit import inline, kernel, signed

_LEAST_SHARE = 16  # a tree's edge has more than 1 / this of its capacity left, whichever way the flow goes


@kernel
def gather(graph: FlowGraph, flow: Flow, queues: Queues) -> None:
    """Move excesses toward nodes that the search has drained. The forests must then be planted again."""
    nodes, order = range(queues.begin, queues.begin + queues.rings.shape[1]), queues.rings[0]
    for node in nodes:
        flow.flags[node] = 0  # 1 once it is in a tree
    for root in nodes:
        if flow.flags[root] == 0 and flow.excesses[root] == 0:
            for position in range(_span(graph, flow, root, order) - 1, 0, -1):
                _pass_up(graph, flow, order[position])


@inline
def _span(graph: FlowGraph, flow: Flow, root: int, order: Ints) -> int:
    """Grow a tree breadth first. Returns how many nodes it has, which are listed in `order`."""
    order[0], flow.flags[root] = root, 1
    position, size = 0, 1
    while position < size:
        node = signed(order[position])
        first, count = arcs_of(graph, node)
        for slot in range(count):
            arc, head, reverse = follow(graph, node, first, slot)
            forward, backward = flow.residuals[arc], flow.residuals[reverse]
            if min(forward, backward) > (forward + backward) // _LEAST_SHARE and flow.flags[head] == 0:
                flow.parents[head] = reverse - arcs_of(graph, signed(head))[0]
                order[size], flow.flags[head] = head, 1
                size += 1
        position += 1
    return size


@inline
def _pass_up(graph: FlowGraph, flow: Flow, node: np.uint32) -> None:
    """Give a node's excess or deficit to its parent, or as much as fits."""
    arc, parent, reverse = to_parent(graph, flow, node)
    amount = min(max(flow.excesses[node], -flow.residuals[reverse]), flow.residuals[arc])
    push(flow, arc, reverse, node, parent, amount, 1)
