"""Cliques with dense tables, and the way from sum-product's messages to consistent marginals and bounds."""

import abc
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.engine import Bounds
from dualmrf.factors.table import tables_in_turn
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.relaxation.entropy import FlatEntropy
from dualmrf.relaxation.forest_weights import Weighting
from dualmrf.relaxation.repair import repair_tables
from dualmrf.relaxation.reweighted_bound import ReweightedBound
from dualmrf.runtime.arrays import Floats, Ints, dot, row_lengths, starts_of
from dualmrf.runtime.run import check_time

_SETTLED = 1e-9  # a residual


class Cliques(NamedTuple):
    """The structure of a batch of samples, in which every node has the same number of states."""

    scopes: list[Ints]  # one block (m, k) for each order, in the order of the vector
    states: int
    weighting: Weighting
    node_weights: Floats  # those of their samples

    def graph(self) -> Hypergraph:
        """The hypergraph whose factors are the cliques, in the order of the vector."""
        return Hypergraph.of(self.scopes, len(self.node_weights))

    def table_sizes(self) -> Ints:
        """The entries of each node, and then of each clique."""
        return self.states ** np.append(np.ones(len(self.node_weights), np.int64), row_lengths(self.scopes))


class BoundParts(NamedTuple):
    """What `ReweightedBound` needs. The last two have an entry for each state of each slot."""

    clique_terms: Floats
    to_factors: Floats
    reduced_costs: Floats


def dense_model(costs: Floats, size: int, states: int, scopes: list[Ints]) -> Model:
    """The model on `size` nodes whose costs are laid out like an engine's vector, and share its memory."""
    end = size * states
    model = Model.from_unary(np.full(size, states), costs[:end])
    for block in scopes:
        begin, end = end, end + len(block) * states ** block.shape[1]
        model.add_group(tables_in_turn(costs[begin:end], block, model.num_labels))
    return model


class CliqueEngine(abc.ABC):
    """An Engine whose subclass passes the messages."""

    def __init__(self, cliques: Cliques) -> None:
        size, (rho, shares) = len(cliques.node_weights), cliques.weighting
        self._graph = graph = cliques.graph()
        self._states, self._rho, self._damping = cliques.states, rho, 0.0
        self._node_entries = size * cliques.states
        self._starts = starts_of(cliques.table_sizes())
        heads = graph.variables[graph.first_slots[:-1]]
        self._weights = np.append(cliques.node_weights, cliques.node_weights[heads])
        self._entropy = FlatEntropy(graph, rho, cliques.table_sizes(), self._weights)
        self._bound = None
        if shares is not None:
            self._bound = ReweightedBound(
                self._starts[: size + 1], graph.variables, rho[graph.factors], shares
            )

    def infer(self, values: Floats, sweeps: int) -> Bounds:
        """Replace the scores in `values` by marginals, after at most that many sweeps. See `Engine.infer`."""
        unary = -values[: self._node_entries]
        self._load(values)
        self._converge(values, sweeps)
        parts = self._find_marginals(values)
        if parts is None:
            values[:] = 0
            return Bounds(-math.inf, None)
        check_time()
        repair_tables(values, self._starts, self._graph)
        check_time()
        entropy = self._entropy.value(values)
        if (self._weights != 1).any():
            values[: self._starts[-1]] *= np.repeat(self._weights, np.diff(self._starts))
        if self._bound is None:
            return Bounds(math.inf, entropy)
        check_time()
        node_terms = self._bound.variable_terms(unary, parts.to_factors, parts.reduced_costs)
        return Bounds(-dot(self._weights, np.append(node_terms, parts.clique_terms)), entropy)

    def _converge(self, values: Floats, sweeps: int) -> None:
        residuals = []
        for residual in self._sweep(values, sweeps):
            check_time()
            if residual < _SETTLED:
                return
            residuals.append(residual)
        if sweeps >= 8 and len(residuals) > 2 and residual > max(0.95 * residuals[len(residuals) // 2], 0.05):
            self._damping = 0.5  # the messages oscillate

    @abc.abstractmethod
    def _load(self, values: Floats) -> None:
        """Take new scores, or raise OverflowError."""

    @abc.abstractmethod
    def _sweep(self, values: Floats, sweeps: int) -> Iterator[float]:
        """Pass messages forward and back, and now and then yield how far they are from a fixed point."""

    @abc.abstractmethod
    def _find_marginals(self, values: Floats) -> BoundParts | None:
        """Leave each node's and each clique's own distribution in `values`. None if a node has no state."""
