"""Pairwise energies of binary variables, in the normal form that cuts take (Kolmogorov and Rother 2007)."""

import dataclasses
from typing import NamedTuple, cast

import numpy as np

from dualmrf.certificate.round_off import SUBMODULARITY_NOISE
from dualmrf.engines.cuts.graph import (
    FlowGraph,
    arcs_of,
    edge_of,
    follow,
    grid_graph,
    listed_graph,
    with_edges,
)
from dualmrf.factors.table import Tables
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Array, Floats, Ints, join
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest
from dualmrf.runtime.run import check_memory
from dualmrf.runtime.simd import entry, lesser

HARD = 1e280  # stands in for inf where costs are subtracted


class BinaryEnergy(NamedTuple):
    """Σ unary[i, x_i] + the edges' costs, which is never above the energy that it was made from.

    An attractive edge costs `forward` at labels (0, 1) and `backward` at (1, 0). A repulsive edge has
    negative entries, and costs -forward at (0, 0) and -backward at (1, 1).
    """

    graph: FlowGraph
    unary: Floats  # (nodes, 2)
    forward: Floats
    backward: Floats
    listed: Ints | None  # the edges beyond the grid's own, (m, 2)

    @property
    def edge_costs(self) -> list[Floats]:
        """`forward`, and `backward` unless it is the same array."""
        return [self.forward] if self.forward is self.backward else [self.forward, self.backward]

    def is_submodular(self) -> bool:
        """Whether no edge is repulsive, so that one cut finds the minimum."""
        return all(costs.min(initial=0) >= 0 for costs in self.edge_costs)

    def highest_edge_cost(self) -> float:
        """Of an attractive edge, or 0 if there is none. It is inf if one is a hard constraint."""
        return max(float(costs.max(initial=0)) for costs in self.edge_costs)

    def edge_list(self) -> tuple[Ints, Floats, Floats]:
        """(edges, forward, backward), without the edges that cost nothing."""
        present = np.flatnonzero((self.forward != 0) | (self.backward != 0))
        own = present[: np.searchsorted(present, self.graph.num_grid_edges)]
        directions, tails = np.divmod(own, max(self.graph.size, 1))
        edges = np.stack([tails, tails + self.graph.offsets[2 * directions]], axis=1)
        if self.listed is not None:
            edges = np.concatenate([edges, self.listed[present[len(own) :] - self.graph.num_grid_edges]])
        return edges, self.forward[present], self.backward[present]


def is_pairwise(model: Model) -> bool:
    """Whether all factors are tables on two variables."""
    return model.has_only_tables and all(group.order == 2 for group in model.added_groups)


class MoveEnergies:
    """Turns a choice between two labellings of a pairwise model into a binary energy.

    On a grid there is a node for every cell, inside the mask or not. Elsewhere nodes are variables.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lattice, self._groups = model.lattice, cast(list[Tables], model.added_groups)
        self._is_masked = bool(self._lattice) and model.mask is not None
        if self._is_masked:
            cells = np.flatnonzero(model.variable_ids >= 0)
            self._groups = [dataclasses.replace(group, scopes=cells[group.scopes]) for group in self._groups]
        scopes = [group.scopes for group in self._groups]
        edges = np.ascontiguousarray(scopes[0], np.int64) if len(scopes) == 1 else join(scopes).reshape(-1, 2)
        if self._lattice:
            grid = grid_graph(self._lattice.weights[0].size, self._lattice.flat_offsets)
            self.graph = with_edges(grid, edges) if self._groups else grid
        else:
            self.graph = listed_graph(model.num_variables, edges)
        self._edges = None if self.graph.links is None else edges

    def to_nodes(self, values: Array, outside: int = 0) -> Array:
        """From a value per variable to one per node. Cells outside a grid's mask get `outside`."""
        if not self._is_masked:
            return values
        return self._model.arrange(values, outside).reshape(-1, *values.shape[1:])

    def to_variables(self, values: Array) -> Array:
        """From a value per node to one per variable, which drops the cells outside a grid's mask."""
        return values[self._model.mask.ravel()] if self._is_masked else values  # type: ignore[union-attr]

    def of_binary_model(self) -> BinaryEnergy:
        """The choice between all zeros and all ones: a binary model itself, less its constant."""
        weights, count = self._potts_weights(), self._model.num_variables
        if weights is None:
            return self.between(np.zeros(count, np.int64), np.ones(count, np.int64))
        unary = self._model.unary.reshape(-1, 2)
        return BinaryEnergy(self.graph, self.to_nodes(unary), weights, weights, self._edges)

    def between(self, zeros: Ints, ones: Ints) -> BinaryEnergy:
        """Node i stands for label zeros[i] at 0, and for ones[i] at 1. The model's constant is left out."""
        zeros, ones = self.to_nodes(zeros), self.to_nodes(ones)
        count = self.graph.num_grid_edges + sum(map(len, self._groups))
        check_memory(150 * self.graph.size + 50 * count + 60 * sum(map(len, self._groups)), "the cut")
        unary = np.empty((self.graph.size, 2))
        forward = np.empty(count)
        backward = np.empty(count)
        _gather_unary(self._model.unary, self.to_nodes(self._model.label_starts[:-1], -1), zeros, ones, unary)
        if self._lattice:
            weights = self._lattice.weights.reshape(-1, self.graph.size)
            edges = weights, self._lattice.flat_offsets, *self._lattice.lookup()
            _split_lattice(*edges, zeros, ones, unary, forward, backward)
        first = self.graph.num_grid_edges
        for group in self._groups:
            tables = group.data, group.scopes, group.starts, group.weights, group.strides
            _split_tables(*tables, zeros, ones, unary, forward[first:], backward[first:])
            first += len(group)
        return BinaryEnergy(self.graph, unary, forward, backward, self._edges)

    def _potts_weights(self) -> Floats | None:
        """The weights of a binary model whose edges are one lattice or group, and cost just their weight."""
        lattice = self._lattice
        if lattice and not self._groups:
            return lattice.weights.ravel() if lattice.distance and lattice.distance.cap >= 1 else None
        distances = self._groups[0].as_distances() if len(self._groups) == 1 and not lattice else None
        return distances.weights if distances and distances.caps.min() >= 1 else None


@kernel
def _gather_unary(costs: Floats, starts: Ints, zeros: Ints, ones: Ints, unary: Floats) -> None:
    for node in range(len(starts)):
        start = starts[node]
        unary[node, 0] = entry(costs, start + zeros[node]) if start >= 0 else 0
        unary[node, 1] = entry(costs, start + ones[node]) if start >= 0 else 0


@kernel
def _split_lattice(
    weights: Floats, offsets: Ints, values: Floats, start: int, row_step: int, column_step: int,
    zeros: Ints, ones: Ints, unary: Floats, forward: Floats, backward: Floats,
) -> None:  # fmt: skip
    round_down()
    for direction in range(len(offsets)):
        for cell in range(len(zeros)):
            weight, edge = weights[direction, cell], direction * len(zeros) + cell
            ends = cell, cell + offsets[direction] if weight else cell
            forward[edge], backward[edge] = _split(
                values, start, (row_step, column_step), weight, ends, zeros, ones, unary
            )
    round_to_nearest()


@kernel
def _split_tables(
    data: Floats, scopes: Ints, starts: Ints, weights: Floats, strides: Ints,
    zeros: Ints, ones: Ints, unary: Floats, forward: Floats, backward: Floats,
) -> None:  # fmt: skip
    round_down()
    for edge in range(len(scopes)):
        steps, ends = (strides[edge, 0], strides[edge, 1]), (scopes[edge, 0], scopes[edge, 1])
        forward[edge], backward[edge] = _split(
            data, starts[edge], steps, weights[edge], ends, zeros, ones, unary
        )
    round_to_nearest()


@kernel
def split_dense_tables(
    tables: Floats, edges: Ints, places: Ints, unary: Floats, forward: Floats, backward: Floats
) -> None:
    """For 2×2 tables that lie end to end. Edge e is written at places[e]."""
    for edge in range(len(edges)):
        own, place = tables[4 * edge : 4 * edge + 4], np.uint32(places[edge])
        tail, head = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
        forward[place], backward[place] = _split_costs(own[0], own[1], own[2], own[3], tail, head, unary)


@inline
def _split(
    values: Floats, start: int, steps: tuple[int, int], weight: float, ends: tuple[int, int],
    zeros: Ints, ones: Ints, unary: Floats,
) -> tuple[float, float]:  # fmt: skip
    tail, head = np.uint32(ends[0]), np.uint32(ends[1])
    upper, lower = start + steps[0] * zeros[tail], start + steps[0] * ones[tail]
    left, right = steps[1] * zeros[head], steps[1] * ones[head]
    a = weight * entry(values, upper + left)
    b = weight * entry(values, upper + right)
    c = weight * entry(values, lower + left)
    d = weight * entry(values, lower + right)
    return _split_costs(a, b, c, d, tail, head, unary)


@inline
def _split_costs(
    a: float, b: float, c: float, d: float, tail: np.uint32, head: np.uint32, unary: Floats
) -> tuple[float, float]:
    """Move the minima of a 2×2 table's rows and columns into the unaries, which leaves one diagonal zero."""
    noise = SUBMODULARITY_NOISE * (abs(lesser(a, b)) + abs(lesser(c, d)))
    a, b = _take_minimum(a, b, unary, tail, 0)
    c, d = _take_minimum(c, d, unary, tail, 1)
    noise += SUBMODULARITY_NOISE * (lesser(a, c) + lesser(b, d))
    a, c = _take_minimum(a, c, unary, head, 0)
    b, d = _take_minimum(b, d, unary, head, 1)
    return (-a, -d) if a + d > (noise if noise < np.inf else 0) else (b, c)


@inline
def _take_minimum(
    first: float, second: float, unary: Floats, node: np.uint32, label: int
) -> tuple[float, float]:
    least = lesser(first, second)
    unary[node, label] += least
    return (first - least, second - least) if least < np.inf else (0.0, 0.0)


@inline
def rise_to_one(
    graph: FlowGraph, unary: Floats, forward: Floats, backward: Floats, values: Array, node: int
) -> float:
    """What label 1 costs a node more than label 0, where each neighbour has label 1 with chance `values`."""
    rise = lesser(unary[node - graph.margin, 1], HARD) - lesser(unary[node - graph.margin, 0], HARD)
    first, count = arcs_of(graph, node)
    for slot in range(count):
        edge, is_backward = edge_of(graph, node, first, slot)
        if edge < 0:
            continue
        other = np.float64(values[follow(graph, node, first, slot)[1]])
        at_zero = lesser(abs(forward[edge]), HARD)
        at_one = lesser(abs(backward[edge]), HARD)
        if forward[edge] < 0 or backward[edge] < 0:
            other = 1 - other
        elif is_backward:
            at_zero, at_one = at_one, at_zero
        rise += at_one * (1 - other) - at_zero * other
    return float(rise)
