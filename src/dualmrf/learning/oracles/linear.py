"""Frank-Wolfe's linear step for one sample: its MAP LP, or its best labelling, for costs that keep changing.

The LP is solved by dynamic programming on forests, by roof duality for binary edges (Boros and Hammer 2002)
and by the simplex method on small graphs. Otherwise TRW-S (Kolmogorov 2006) gives a labelling and a bound.
A best labelling comes from a junction tree, or with a bound from the default method of `minimize`.
"""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.results import Result
from dualmrf.engines.cuts import roof
from dualmrf.engines.cuts.energy import BinaryEnergy, split_dense_tables
from dualmrf.engines.cuts.graph import grid_graph, listed_graph
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.engines.dense.engine import PADDING
from dualmrf.engines.elimination.forest import Forest
from dualmrf.engines.elimination.ordering import best_buckets
from dualmrf.engines.elimination.tree import JunctionTree
from dualmrf.learning.samples.graph import SampleGraph, forbid
from dualmrf.learning.workers import unless_interrupted
from dualmrf.map.api import minimize
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.relaxation.polytope import LocalPolytope, fill_halves
from dualmrf.runtime.arrays import Bools, Floats, join
from dualmrf.runtime.parts import threads_per_task
from dualmrf.runtime.run import Limits, check_time

_SIMPLEX_ENTRIES = 3000
_EXACT_ENTRIES = 2e5  # of a junction tree, which then takes no longer than a relaxation
_EXACT_NODES = 200


class Answer(NamedTuple):
    point: Floats | None  # of the local polytope, laid out like the costs; None if none was found
    bound: float  # no labelling costs less
    extra_cost: float = 0.0  # of the sample's own factors at the point


# It takes the costs, and the sweeps that an iterative method may spend.
LinearOracle = Callable[[Floats, int], Answer]
ExactOracles = dict[object, LinearOracle | None]


def linear_oracle(graph: SampleGraph, allowed: Bools | None) -> LinearOracle:
    """Over the local polytope of one sample of weight 1, whose cliques are listed.

    Costs may be inf only for forbidden pairs, and where `allowed`, (nodes, states), is false.
    """
    return _forest_oracle(graph) or _relaxed_oracle(graph, allowed) or _SearchOracle(graph, "trws")


def labelling_oracle(graph: SampleGraph, allowed: Bools | None, exact: ExactOracles) -> LinearOracle:
    """The same over labellings, and with the sample's own factors. A wide graph gets its LP, if quick.

    `exact` keeps the oracles that samples of one structure share. Only one thread may call those at a time.
    """
    search = _SearchOracle(graph, "auto")
    if graph.samples[0].factors:
        return _disjoint_oracle(graph) or search
    structure = graph.samples[0].shape, *(join([each]).tobytes() for each in graph.samples[0].listed or ())
    if structure not in exact:
        exact[structure] = _forest_oracle(graph) or _tree_oracle(graph)
    return exact[structure] or _relaxed_oracle(graph, allowed) or search


def _forest_oracle(graph: SampleGraph) -> LinearOracle | None:
    may_be_forest = sum(each.size - len(each) for each in graph.scopes()) < graph.size
    forest = Forest.of(graph.model(np.zeros(graph.entries))) if may_be_forest else None
    return None if forest is None else functools.partial(_solve_forest, graph, forest)


def _solve_forest(graph: SampleGraph, forest: Forest, costs: Floats, sweeps: int) -> Answer:
    node_entries = graph.size * graph.states
    forest.data[:] = costs[node_entries : graph.entries]
    bound, states = forest.minimize(costs[:node_entries].copy())
    return Answer(graph.point_at(states), bound)


def _tree_oracle(graph: SampleGraph) -> LinearOracle | None:
    if graph.size > _EXACT_NODES:
        return None
    places = graph.model(np.arange(float(graph.entries)))
    buckets = best_buckets(Hypergraph.of_model(places), places.num_labels, patience=0)
    if buckets.work > _EXACT_ENTRIES:
        return None
    tree = JunctionTree(places, buckets, Limits(threads=1), wants_factors=True)
    table_places = tree.factor_entries.astype(np.int64)

    def solve(costs: Floats, sweeps: int) -> Answer:
        tree.factor_entries[:] = costs[table_places]
        bound, states = tree.minimize(costs[: graph.size * graph.states])
        return Answer(graph.point_at(states), bound)

    return solve


def _disjoint_oracle(graph: SampleGraph) -> LinearOracle | None:
    """For a sample with no cliques, whose factors share no nodes. Their own minimisers are then enough."""
    model = graph.model(np.zeros(graph.entries))
    nodes = join([group.scopes for group in model.added_groups])
    if len(np.unique(nodes)) < len(nodes) or any(group.as_tables() for group in model.added_groups):
        return None
    factors = [oracle for group in model.added_groups for oracle in group.oracles()]

    def solve(costs: Floats, sweeps: int) -> Answer:
        unary = (costs[: graph.entries] + model.unary).reshape(graph.size, graph.states)
        states, terms = unary.argmin(axis=1), [model.constant, *np.delete(unary.min(axis=1), nodes)]
        for factor in factors:
            least, states[factor.scope] = factor.minimize(unary[factor.scope])
            terms.append(least)
        return Answer(graph.point_at(states), math.fsum(terms), model.energy(states))

    return solve


def _relaxed_oracle(graph: SampleGraph, allowed: Bools | None) -> LinearOracle | None:
    if graph.states == 2 and all(each.shape[1] == 2 for each in graph.scopes()) and not graph.forbids_pairs:
        return _RoofOracle(graph)
    return _SimplexOracle(graph, allowed) if graph.entries <= _SIMPLEX_ENTRIES else None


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

    def __call__(self, costs: Floats, sweeps: int) -> Answer:
        node_entries = 2 * self._graph.size
        unary = costs[:node_entries].reshape(-1, 2).copy()
        tables = costs[node_entries : self._graph.entries]
        forward, backward = np.zeros((2, self._arcs))
        split_dense_tables(tables, self._edges, self._places, unary, forward, backward)
        doubled = roof.doubled(BinaryEnergy(self._network, unary, forward, backward, self._listed))
        cut = MinCut(doubled.graph, Limits(threads=threads_per_task()))
        cut.load(doubled)
        cut.solve()
        vertex = self._graph.new_values()
        fill_halves((1 - np.sign(cut.sides[::2])) / 2, self._edges, costs, vertex)
        return Answer(vertex, cut.bound() / 2)


class _SimplexOracle:
    def __init__(self, graph: SampleGraph, allowed: Bools | None) -> None:
        scores = np.zeros(graph.entries)
        forbid(scores, allowed)
        graph.forbid_pairs(scores)
        self._polytope = LocalPolytope(graph.model(-scores), np.ones(graph.size * graph.states, bool))

    def __call__(self, costs: Floats, sweeps: int) -> Answer:
        point, bound = self._polytope.minimize(costs[:-PADDING])
        return Answer(np.append(point, np.zeros(PADDING)), bound)


class _SearchOracle:
    """A labelling from a few iterations of `minimize`, which go on from the last call's."""

    def __init__(self, graph: SampleGraph, method: str) -> None:
        self._graph, self._method = graph, method
        self._last: Result | None = None

    def __call__(self, costs: Floats, sweeps: int) -> Answer:
        graph = self._graph
        ours = contextvars.copy_context()  # a callback is otherwise part of no run
        found = minimize(
            graph.model(costs), self._method, max_iterations=sweeps, start=self._last,
            threads=threads_per_task(), callback=lambda _: ours.run(check_time),
        )  # fmt: skip
        self._last = unless_interrupted(found)
        if found.energy == math.inf:
            return Answer(None, found.lower_bound)
        return Answer(graph.point_at(found.labels), found.lower_bound, graph.extra_cost(found.labels))
