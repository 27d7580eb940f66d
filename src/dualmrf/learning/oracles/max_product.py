"""The max-product oracle: a graph's best states, or the optimum of its MAP LP for costs that keep changing.

The LP is solved by dynamic programming on forests, by roof duality for binary edges (Boros and Hammer 2002)
and by the simplex method on small graphs. Otherwise TRW-S (Kolmogorov 2006) gives a labelling.
"""

import contextvars
import functools
import math
from collections.abc import Callable

import numpy as np

from dualmrf.certificate.results import Result
from dualmrf.engines.cuts import roof
from dualmrf.engines.cuts.energy import BinaryEnergy, split_dense_tables
from dualmrf.engines.cuts.graph import grid_graph, listed_graph
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.engines.dense.chains import Chains
from dualmrf.engines.dense.engine import PADDING
from dualmrf.engines.elimination.forest import Forest
from dualmrf.learning.samples.graph import SampleGraph, forbid
from dualmrf.learning.workers import unless_interrupted
from dualmrf.map.api import minimize
from dualmrf.relaxation.polytope import LocalPolytope, fill_halves
from dualmrf.runtime.arrays import Floats, Ints, join
from dualmrf.runtime.run import Limits, check_time

LinearOracle = Callable[[Floats], Floats]  # from costs to a point of the local polytope, laid out alike

_SIMPLEX_ENTRIES = 3000
_PASSES = 10


def best_states(graph: SampleGraph, scores: Floats) -> Ints | None:
    """Each node's state in the best labelling, or None if all are forbidden. It uses up `scores`."""
    if graph.is_chain:
        states = Chains(graph.starts, graph.states, graph.weights).best_states(scores)
        return states if states.min() >= 0 else None
    ours = contextvars.copy_context()  # a callback is otherwise part of no run
    found = minimize(graph.model(-scores), threads=1, callback=lambda _: ours.run(check_time))
    return found.labels if unless_interrupted(found).energy < math.inf else None


def linear_oracle(graph: SampleGraph) -> LinearOracle:
    """For one sample of weight 1 whose cliques are listed. Only states that nodes lack may cost inf."""
    scopes = graph.scopes()
    may_be_forest = sum(each.size - len(each) for each in scopes) < graph.size
    if may_be_forest and (forest := Forest.of(graph.model(np.zeros(graph.entries)))):
        return functools.partial(_forest_vertex, graph, forest)
    if graph.states == 2 and all(each.shape[1] == 2 for each in scopes):
        return _RoofOracle(graph)
    return _SimplexOracle(graph) if graph.entries <= _SIMPLEX_ENTRIES else _MessageOracle(graph)


def _forest_vertex(graph: SampleGraph, forest: Forest, costs: Floats) -> Floats:
    node_entries = graph.size * graph.states
    forest.data[:] = costs[node_entries : graph.entries]
    return graph.point_at(forest.minimize(costs[:node_entries].copy())[1])


class _RoofOracle:
    def __init__(self, graph: SampleGraph) -> None:
        self._graph = graph
        self._edges = join(graph.scopes(), np.int32).reshape(-1, 2)
        shape = graph.samples[0].shape
        if graph.samples[0].kind == "grid" and min(shape) > 1:
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            self._network = grid_graph(graph.size, np.array(strides))
            directions = np.repeat(np.arange(len(shape)), [rows for rows, _ in graph.shapes[1:]])
            self._places = (directions * graph.size + self._edges[:, 0]).astype(np.int32)
            self._listed, self._arcs = None, graph.size * len(shape)
        else:
            self._listed, self._arcs = self._edges.astype(np.int64), len(self._edges)
            self._network = listed_graph(graph.size, self._listed)
            self._places = np.arange(len(self._edges), dtype=np.int32)

    def __call__(self, costs: Floats) -> Floats:
        node_entries = 2 * self._graph.size
        unary = costs[:node_entries].reshape(-1, 2).copy()
        tables = costs[node_entries : self._graph.entries]
        forward, backward = np.zeros((2, self._arcs))
        split_dense_tables(tables, self._edges, self._places, unary, forward, backward)
        doubled = roof.doubled(BinaryEnergy(self._network, unary, forward, backward, self._listed))
        cut = MinCut(doubled.graph, Limits(threads=1))
        cut.load(doubled)
        cut.solve()
        vertex = self._graph.new_values()
        fill_halves((1 - np.sign(cut.sides[::2])) / 2, self._edges, costs, vertex)
        return vertex


class _SimplexOracle:
    def __init__(self, graph: SampleGraph) -> None:
        scores = np.zeros(graph.entries)
        forbid(scores, graph.allowed())
        self._polytope = LocalPolytope(graph.model(-scores), np.ones(graph.size * graph.states, bool))

    def __call__(self, costs: Floats) -> Floats:
        return np.append(self._polytope.vertex(costs[:-PADDING]), np.zeros(PADDING))


class _MessageOracle:
    """A labelling from a few passes that go on from the last call's. It need not be the LP's optimum."""

    def __init__(self, graph: SampleGraph) -> None:
        self._graph = graph
        self._last: Result | None = None

    def __call__(self, costs: Floats) -> Floats:
        found = minimize(
            self._graph.model(costs), "trws", max_iterations=_PASSES, start=self._last, threads=1
        )
        self._last = unless_interrupted(found)
        return self._graph.point_at(found.labels)
