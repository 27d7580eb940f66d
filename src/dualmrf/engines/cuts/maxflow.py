"""Maximum flow by incremental breadth-first search with excesses (Goldberg et al. 2015).

Nodes with excess are the roots of the source's forest, and nodes with a deficit those of the sink's. A
node's depth is positive in the first, negative in the second and 0 in neither; `side` is that sign. The
forests grow a level at a time. Where they meet, flow is pushed across and drains toward the roots as far
as it can. Any state is a valid start, so changed costs keep their flow and their forests.

In each forest, a parent is shallower than its child, and only the frontier has open arcs that lead out.
The frontier is a queue of the nodes one deeper than the forest's level, and of those whose arcs are new.
A root has no parent, so it may rise above an orphan and adopt it. The orphan's subtree then stays as it is.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph, arcs_of, follow
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.jit import inline, kernel, signed

# Three queues: the two frontiers, and the nodes to settle. A node's flags say which it is in.
_SOURCE, _SINK, _UNSETTLED = 0, 1, 2
_ROOT, _ORPHAN = 8, 16
# Places in `counters`.
_HEAD, _LENGTH = 0, 3  # of each queue
_LEVEL = 6  # of each forest
_SCAN_SIDE, _SCAN_LEFT = 8, 9  # of the scan that is under way
WALK, LONGEST_WALK = 10, 11  # the arcs that flow has been drawn along, and how many `advance` may reach
NUM_COUNTERS = 12
_FIRST_LEVEL = 2**20  # which leaves the roots room to rise


class Flow(NamedTuple):
    """A pseudoflow in integers, and the two search forests."""

    residuals: Ints  # per arc
    excesses: Ints  # per node, as are the rest
    depths: Ints
    parents: Ints  # the slot of the arc to the parent
    flags: Ints


class Queues(NamedTuple):
    """The nodes that wait for work, in rings whose heads and lengths are among the counters."""

    rings: Ints  # (3, nodes)
    counters: Ints
    begin: int  # the first of the nodes, which are consecutive


@kernel
def plant(graph: FlowGraph, flow: Flow, queues: Queues) -> None:
    """Start new forests on the queues' nodes, which no open arc may leave."""
    for at in range(WALK):
        queues.counters[at] = _FIRST_LEVEL if _LEVEL <= at < _SCAN_SIDE else 0
    for position in range(queues.begin, queues.begin + queues.rings.shape[1]):
        node = np.uint32(position)
        side = _sign(flow.excesses[node])
        first, count = arcs_of(graph, position)
        is_frontier = False
        for slot in range(count if side else 0):
            arc, head, reverse = follow(graph, position, first, slot)
            if flow.excesses[head] * side <= 0 and flow.residuals[arc if side > 0 else reverse] > 0:
                is_frontier = True
                break
        flow.depths[node] = side * (_FIRST_LEVEL + is_frontier)
        flow.parents[node], flow.flags[node] = 0, _ROOT * abs(side)
        if is_frontier:
            _enqueue(flow, queues, _queue_of(side), position)


@kernel
def disturb(flow: Flow, queues: Queues, nodes: Ints) -> None:
    """Note that these nodes' excesses have changed."""
    for node in nodes:
        _enqueue(flow, queues, _UNSETTLED, node)


@kernel
def rescan(flow: Flow, queues: Queues, nodes: Ints) -> None:
    """Note that arcs have opened at these nodes."""
    for node in nodes:
        if flow.depths[node]:
            _enqueue(flow, queues, _queue_of(_sign(flow.depths[node])), node)


@kernel
def advance(graph: FlowGraph, flow: Flow, queues: Queues, budget: int) -> bool:
    """Take up to `budget` steps. True once no flow can be added and both forests are complete."""
    counters = queues.counters
    for _ in range(budget):
        if counters[WALK] > counters[LONGEST_WALK]:
            break
        if counters[_LENGTH + _UNSETTLED]:
            _settle(graph, flow, queues, _dequeue(flow, queues, _UNSETTLED))
        elif counters[_SCAN_LEFT]:
            _scan(graph, flow, queues, counters[_SCAN_SIDE])
        else:
            sources, sinks = counters[_LENGTH + _SOURCE], counters[_LENGTH + _SINK]
            if sources == 0 and sinks == 0:
                return True
            side = 1 if sinks == 0 or (sources > 0 and counters[_SCAN_SIDE] < 0) else -1
            counters[_SCAN_SIDE], counters[_SCAN_LEFT] = side, sources if side > 0 else sinks
            counters[_LEVEL + _queue_of(side)] += 1
    return False


@inline
def _scan(graph: FlowGraph, flow: Flow, queues: Queues, side: int) -> None:
    """Grow a forest from the next node of its newest level. The node stays next if it meets the other."""
    queue = _queue_of(side)
    node = signed(queues.rings[np.uint32(queue), np.uint32(queues.counters[_HEAD + queue])])
    level = queues.counters[_LEVEL + queue]
    depth = flow.depths[np.uint32(node)] * side
    first, count = arcs_of(graph, node)
    for slot in range(count if 0 < depth <= level else 0):
        arc, head, reverse = follow(graph, node, first, slot)
        outward, inward = (arc, reverse) if side > 0 else (reverse, arc)
        if flow.residuals[outward] == 0 or flow.depths[head] * side > 0:
            continue
        if flow.depths[head]:
            _augment(graph, flow, queues, np.uint32(node), head, outward, inward, side)
            return
        flow.depths[head] = side * (level + 1)
        flow.parents[head] = reverse - arcs_of(graph, signed(head))[0]
        _enqueue(flow, queues, queue, signed(head))
    queues.counters[_SCAN_LEFT] -= 1
    _dequeue(flow, queues, queue)
    if depth > level:
        _enqueue(flow, queues, queue, node)


@inline
def _augment(
    graph: FlowGraph, flow: Flow, queues: Queues,
    near: np.uint32, far: np.uint32, arc: np.uint32, reverse: np.uint32, side: int,
) -> None:  # fmt: skip
    """Push all that the source's side can supply. What the sink's side cannot take stays there as excess."""
    amount = _supply(graph, flow, near if side > 0 else far, flow.residuals[arc])
    push(flow, arc, reverse, near, far, amount, side)
    _draw(graph, flow, queues, near, side)
    _draw(graph, flow, queues, far, -side)


@inline
def _supply(graph: FlowGraph, flow: Flow, node: np.uint32, most: int) -> int:
    """How much a node of the source's forest can draw from its root."""
    while not flow.flags[node] & _ROOT:
        _, node, downward = to_parent(graph, flow, node)
        most = min(most, flow.residuals[downward])
    return min(most, int(flow.excesses[node]))


@inline
def to_parent(graph: FlowGraph, flow: Flow, node: np.uint32) -> tuple[np.uint32, np.uint32, np.uint32]:
    """(arc, parent, reverse arc)."""
    return follow(graph, signed(node), arcs_of(graph, signed(node))[0], signed(flow.parents[node]))


@inline
def _draw(graph: FlowGraph, flow: Flow, queues: Queues, node: np.uint32, side: int) -> None:
    """Pass what a node owes up its tree as far as it goes. Nodes whose arc is saturated become orphans."""
    while flow.excesses[node] * side < 0 and not flow.flags[node] & (_ROOT | _ORPHAN):
        arc, parent, reverse = to_parent(graph, flow, node)
        downward, upward = (reverse, arc) if side > 0 else (arc, reverse)
        amount = min(-flow.excesses[node] * side, flow.residuals[downward])
        push(flow, downward, upward, parent, node, amount, side)
        if flow.residuals[downward] == 0:
            flow.flags[node] |= _ORPHAN
            _enqueue(flow, queues, _UNSETTLED, signed(node))
        node = parent
        queues.counters[WALK] += 1
    if flow.flags[node] & _ROOT and flow.excesses[node] * side <= 0:
        _enqueue(flow, queues, _UNSETTLED, signed(node))


@inline
def _settle(graph: FlowGraph, flow: Flow, queues: Queues, node: int) -> None:
    """Make a node a root, or give it a parent that covers what it owes, or move it out of its forest."""
    at = np.uint32(node)
    side = _sign(flow.depths[at])
    is_orphan = flow.flags[at] & (_ROOT | _ORPHAN) != 0
    flow.flags[at] &= ~(_ROOT | _ORPHAN)
    if flow.excesses[at] * side > 0:
        flow.flags[at] |= _ROOT
    elif side and (not is_orphan or _adopt(graph, flow, queues, node, side)):
        _draw(graph, flow, queues, at, side)
    else:
        side = _sign(flow.excesses[at])
        flow.depths[at], flow.parents[at] = side * (queues.counters[_LEVEL + _queue_of(side)] + 1), 0
        if side:
            flow.flags[at] |= _ROOT
            _enqueue(flow, queues, _queue_of(side), node)


@inline
def _adopt(graph: FlowGraph, flow: Flow, queues: Queues, node: int, side: int) -> bool:
    """Find an orphan the shallowest parent, which orphans its children if that makes it deeper."""
    at, (first, count) = np.uint32(node), arcs_of(graph, node)
    depth = flow.depths[at] * side
    frontier = queues.counters[_LEVEL + _queue_of(side)] + 1
    best, slot = frontier, signed(flow.parents[at])
    for _ in range(count):  # from the last parent on, so that a hub does not try the same arcs over and over
        arc, head, reverse = follow(graph, node, first, slot)
        other = flow.depths[head] * side
        if 0 < other < best and flow.residuals[reverse if side > 0 else arc] > 0:
            best, flow.parents[at] = other, slot
            if best < depth:
                return True
            if flow.flags[head] & _ROOT and depth > 1:
                flow.depths[head] = side * (depth - 1)
                return True
        slot = slot + 1 if slot + 1 < count else 0
    for slot in range(count if depth < frontier else 0):
        arc, head, reverse = follow(graph, node, first, slot)
        if flow.depths[head] * side <= depth or flow.residuals[arc if side > 0 else reverse] == 0:
            continue
        if flow.parents[head] == reverse - arcs_of(graph, signed(head))[0]:
            flow.flags[head] |= _ORPHAN
            _enqueue(flow, queues, _UNSETTLED, signed(head))
    flow.depths[at] = side * (best + 1)
    if best + 1 == frontier:
        _enqueue(flow, queues, _queue_of(side), node)
    return bool(best < frontier)


@inline
def push(
    flow: Flow, arc: np.uint32, reverse: np.uint32, giver: np.uint32, taker: np.uint32, amount: int, side: int
) -> None:
    """Move excess along an arc, or in the sink's forest a deficit against it."""
    flow.residuals[arc] -= amount
    flow.residuals[reverse] += amount
    flow.excesses[giver] -= amount * side
    flow.excesses[taker] += amount * side


@inline
def _sign(value: int) -> int:
    return (1 if value > 0 else 0) - (1 if value < 0 else 0)


@inline
def _queue_of(side: int) -> int:
    return side >> 1 & 1  # _SOURCE for 1, and _SINK for -1


@inline
def _enqueue(flow: Flow, queues: Queues, queue: int, node: int) -> None:
    if flow.flags[np.uint32(node)] & (1 << queue):
        return
    flow.flags[np.uint32(node)] |= 1 << queue
    rings, counters, _ = queues
    tail = counters[_HEAD + queue] + counters[_LENGTH + queue]
    rings[queue, np.uint32(tail if tail < rings.shape[1] else tail - rings.shape[1])] = node
    counters[_LENGTH + queue] += 1


@inline
def _dequeue(flow: Flow, queues: Queues, queue: int) -> int:
    rings, counters, _ = queues
    head = counters[_HEAD + queue]
    node = rings[np.uint32(queue), np.uint32(head)]
    counters[_LENGTH + queue] -= 1
    # An empty queue starts again at 0, so that most of its memory is never touched.
    counters[_HEAD + queue] = head + 1 if counters[_LENGTH + queue] and head + 1 < rings.shape[1] else 0
    flow.flags[node] &= ~(1 << queue)
    return signed(node)
