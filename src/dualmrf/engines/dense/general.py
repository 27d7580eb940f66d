"""Tree-reweighted sum-product (Wainwright, Jaakkola and Willsky 2005) on the network, in the log domain.

Each call loads new costs on one schedule.
"""

import math
from collections.abc import Iterator

import numpy as np

from dualmrf.engines.dense.cliques import BoundParts, CliqueEngine, Cliques, dense_model
from dualmrf.engines.network.sum_product import SumProduct
from dualmrf.factors.checks import LARGEST_COST
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.parts import threads_per_task
from dualmrf.runtime.run import Limits
from dualmrf.runtime.soft_minima import soft_minima

_SWEEPS_PER_RESIDUAL = 8  # measuring one takes as long as a few sweeps


class GeneralEngine(CliqueEngine):
    """An `Engine` for cliques of any order, and scores of any size that can be added up."""

    def __init__(self, cliques: Cliques) -> None:
        super().__init__(cliques)
        self._scopes, size = cliques.scopes, len(cliques.node_weights)
        self._costs = np.zeros(self._starts[-1])
        reduction = Reduction.identity(dense_model(self._costs, size, cliques.states, cliques.scopes))
        limits = Limits(threads=threads_per_task())
        self._network = SumProduct(reduction, cliques.weighting, limits, is_reloadable=True)
        self._temperatures = np.append(np.ones(size), self._rho)

    def _load(self, values: Floats) -> None:
        if not values.max() <= LARGEST_COST:
            raise OverflowError("scores are too large to be added up")
        np.negative(values[: len(self._costs)], out=self._costs)
        self._costs[self._costs > LARGEST_COST] = np.inf
        self._network.reload_costs()
        self._network.damping = self._damping

    def _sweep(self, values: Floats, sweeps: int) -> Iterator[float]:
        while sweeps > _SWEEPS_PER_RESIDUAL:
            self._network.sweep(_SWEEPS_PER_RESIDUAL)
            sweeps -= _SWEEPS_PER_RESIDUAL
            estimate = self._network.estimate()
            yield estimate.residual if estimate else 0.0
        self._network.sweep(sweeps)

    def _find_marginals(self, values: Floats) -> BoundParts | None:
        to_factors, from_factors, beliefs = self._network.read_messages()
        costs = values[: len(self._costs)]
        costs[:] = self._costs
        costs[: self._node_entries] = beliefs
        self._add_to_tables(costs[self._node_entries :], to_factors)
        minima, costs[:] = soft_minima(costs, self._starts, self._temperatures)
        if not minima.max() < math.inf:
            return None
        clique_terms = minima[self._graph.num_variables :]
        slot_minima = np.repeat(clique_terms[self._graph.factors], self._states)
        return BoundParts(clique_terms, to_factors, to_factors + from_factors - slot_minima)

    def _add_to_tables(self, tables: Floats, to_factors: Floats) -> None:
        """θ_f += Σ λ, for each clique."""
        states = self._states
        for count, order in (block.shape for block in self._scopes):
            own, tables = np.split(tables, [count * states**order])
            messages, to_factors = np.split(to_factors, [count * order * states])
            for axis in range(order):
                along_axis = own.reshape(count, states**axis, states, states ** (order - 1 - axis))
                along_axis += messages.reshape(count, order, 1, states, 1)[:, axis]
