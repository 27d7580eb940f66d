"""The arcs of a flow network: implicit for a grid's edges, and listed for any others.

Every edge has an arc each way. A node's arcs lie together, the grid's first. Kernels reach them through the
functions here, and Numba compiles away the branches that do not apply. Positions are uint32, which spares the
test for a negative index.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Ints, join, ranks_within
from dualmrf.runtime.jit import inline, kernel, signed
from dualmrf.runtime.memory import TooLargeError


class FlowGraph(NamedTuple):
    """Variable i is node i + margin. The margins keep a grid's arcs from leading out of its arrays.

    On a grid, edge d * size + i leads from cell i by offsets[2 * d], and has capacity 0 if it is absent.
    The listed edges are numbered after those. Without any, the last three fields are None.
    """

    size: int
    margin: int
    degree: int  # the largest
    slots: tuple[int, ...]  # a 0 per arc of a cell, since a tuple's length is compiled in
    offsets: Ints  # per arc of a cell: each direction, followed by its opposite
    first_arcs: Ints | None  # per node, and one more
    links: Ints | None  # (listed arcs, 2): the head, and the reverse arc
    halves: Ints | None  # per listed arc: twice its edge, plus 1 if it runs backward

    @property
    def num_nodes(self) -> int:
        """The variables and both margins."""
        return self.size + 2 * self.margin

    @property
    def num_arcs(self) -> int:
        """The implicit arcs of all nodes, and the listed ones."""
        return self.num_nodes * len(self.slots) + (0 if self.links is None else len(self.links))

    @property
    def num_grid_edges(self) -> int:
        """The implicit edges, absent ones too. It is the number of the first listed edge."""
        return self.size * len(self.slots) // 2

    def first_arc(self, nodes: Ints) -> Ints:
        """The arc in slot 0 of each of these nodes."""
        return nodes * len(self.slots) if self.first_arcs is None else self.first_arcs[nodes]

    def equals(self, other: "FlowGraph") -> bool:
        """Whether a flow on one is a flow on the other."""
        return all(a is b or np.array_equal(a, b) for a, b in zip(self, other, strict=True))  # type: ignore[arg-type]


def grid_graph(size: int, offsets: Ints) -> FlowGraph:
    """That many cells, each with an edge to the cell at each of the flat offsets, which are positive."""
    steps = np.outer(offsets, [1, -1]).ravel()
    graph = FlowGraph(
        size, int(offsets.max(initial=0)), len(steps), (0,) * len(steps), steps, None, None, None
    )
    _check_size(graph.num_arcs)
    return graph


def with_edges(grid: FlowGraph, edges: Ints) -> FlowGraph:
    """A grid's graph and further edges between its variables, (m, 2)."""
    _check_size(max(grid.num_arcs + edges.size, grid.size))
    ends = edges + grid.margin if grid.margin else edges
    degrees = np.full(grid.num_nodes, grid.degree, np.uint32)
    _count_ends(ends.reshape(-1), degrees)
    first_arcs = np.zeros(grid.num_nodes + 1, np.uint32)
    np.cumsum(degrees, out=first_arcs[1:])
    links, halves = np.empty((edges.size, 2), np.uint32), np.empty(edges.size, np.uint32)
    _link(ends, grid.degree, grid.num_grid_edges, first_arcs + np.uint32(grid.degree), links, halves)
    return grid._replace(
        degree=int(degrees.max(initial=0)), first_arcs=first_arcs, links=links, halves=halves
    )


def listed_graph(size: int, edges: Ints) -> FlowGraph:
    """The graph of `size` variables whose edges, (m, 2), are all listed."""
    return with_edges(grid_graph(size, np.zeros(0, np.int64)), edges)


def arcs_between(graph: FlowGraph, seams: Ints) -> tuple[Ints, Ints]:
    """(tails, arcs) of the arcs that lead from one block to another. Blocks begin at the nodes `seams`."""
    tails, slots = [], []
    for slot, offset in enumerate(graph.offsets.tolist()):
        tails.append(np.ravel(seams[:, None] + np.arange(abs(offset)) - max(offset, 0)))
        slots.append(np.full(len(tails[-1]), slot))
    if graph.links is not None and graph.first_arcs is not None:
        counts = np.diff(graph.first_arcs).astype(np.int64) - len(graph.slots)
        owners = np.repeat(np.arange(graph.num_nodes), counts)
        is_between = seams.searchsorted(owners, "right") != seams.searchsorted(graph.links[:, 0], "right")
        tails.append(owners[is_between])
        slots.append(len(graph.slots) + ranks_within(counts)[is_between])
    nodes = join(tails)
    return nodes, graph.first_arc(nodes) + join(slots)


def _check_size(arcs: int) -> None:
    if arcs >= 2**32:
        raise TooLargeError(f"the cut needs {arcs:.3g} arcs; the limit is 4.2e9")


@kernel
def _count_ends(ends: Ints, degrees: Ints) -> None:
    for end in ends:
        degrees[np.uint32(end)] += 1


@kernel
def _link(edges: Ints, implicit: int, first_edge: int, next_arcs: Ints, links: Ints, halves: Ints) -> None:
    for edge in range(len(edges)):
        tail, head = edges[edge, 0], edges[edge, 1]
        arc, reverse = next_arcs[tail], next_arcs[head]
        next_arcs[tail], next_arcs[head] = arc + 1, reverse + 1
        forward, backward = _listed(implicit, tail, arc), _listed(implicit, head, reverse)
        links[forward, 0], links[forward, 1] = head, reverse
        links[backward, 0], links[backward, 1] = tail, arc
        halves[forward], halves[backward] = 2 * (first_edge + edge), 2 * (first_edge + edge) + 1


@inline
def _listed(implicit: int, node: int, arc: np.uint32) -> np.uint32:
    """A listed arc's row in `links`, when each node has that many implicit arcs."""
    return np.uint32(signed(arc) - (node + 1) * implicit)


@inline
def arcs_of(graph: FlowGraph, node: int) -> tuple[int, int]:
    """A node's first arc, and how many it has."""
    return _arcs_of(graph.first_arcs, len(graph.slots), node)


@inline
def follow(graph: FlowGraph, node: int, first: int, slot: int) -> tuple[np.uint32, np.uint32, np.uint32]:
    """(arc, head, reverse arc) of the arc in one of a node's slots."""
    return _follow(graph.links, graph, node, np.uint32(first + slot), slot)


@inline
def edge_of(graph: FlowGraph, node: int, first: int, slot: int) -> tuple[int, int]:
    """An arc's edge, or -1 where a grid ends, and 1 if the arc runs against it."""
    return _edge_of(graph.halves, graph, node, first, slot)


@inline
def _arcs_of(first_arcs: Ints | None, degree: int, node: int) -> tuple[int, int]:
    if first_arcs is None:
        return node * degree, degree
    first = signed(first_arcs[np.uint32(node)])
    return first, signed(first_arcs[np.uint32(node + 1)]) - first


@inline
def _follow(
    links: Ints | None, graph: FlowGraph, node: int, arc: np.uint32, slot: int
) -> tuple[np.uint32, np.uint32, np.uint32]:
    if links is not None:  # noqa: SIM102 (Numba drops only a test that stands alone)
        if np.uint32(slot) >= len(graph.slots):
            row = _listed(len(graph.slots), node, arc)
            return arc, links[row, 0], links[row, 1]
    head = node + graph.offsets[np.uint32(slot)]
    return arc, np.uint32(head), np.uint32(arcs_of(graph, head)[0] + (slot ^ 1))


@inline
def _edge_of(halves: Ints | None, graph: FlowGraph, node: int, first: int, slot: int) -> tuple[int, int]:
    if halves is not None:  # noqa: SIM102
        if np.uint32(slot) >= len(graph.slots):
            half = signed(halves[_listed(len(graph.slots), node, np.uint32(first + slot))])
            return half >> 1, half & 1
    cell = node - graph.margin + (graph.offsets[np.uint32(slot)] if slot & 1 else 0)
    return (slot >> 1) * graph.size + cell if cell >= 0 else -1, slot & 1
