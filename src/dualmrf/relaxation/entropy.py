"""The Bethe and reweighted entropies of pseudomarginals, in nats (Wainwright and Jordan 2008)."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, join, row_lengths, scrambled
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.simd import greater, load, multiply_add, splat, store, total
from dualmrf.runtime.transcendental import log

_WIDTH = 8


def entropy_of(probabilities: ArrayLike, axis: int | None = None) -> Floats:
    """-Σ p log p along the axis, or over all entries. 0 log 0 is 0."""
    values = np.asarray(probabilities, float)
    return np.asarray(-(values * np.log(values, out=np.zeros(values.shape), where=values > 0)).sum(axis=axis))


class FlatEntropy:
    """H_ρ(τ) = -Σ weight * τ log τ, for points that hold the variables' marginals and then the factors'.

    Those have the given `sizes`, and `scales` multiplies each one's term. A point ends in 8 spare entries.
    Derivatives leave out a term that is constant on the local polytope.
    """

    def __init__(self, graph: Hypergraph, rho: Floats, sizes: Ints, scales: Floats | float = 1.0) -> None:
        of_variables = 1 - np.bincount(graph.variables, rho[graph.factors], graph.num_variables)
        weights = scales * np.append(of_variables, rho)
        # Most neighbours in a point have the same weight, so only its runs are kept.
        firsts = np.flatnonzero(np.diff(weights, prepend=np.nan) != 0)
        self._runs = np.append(weights[firsts], 0), np.append(np.add.reduceat(sizes, firsts), _WIDTH)

    def value(self, point: Floats) -> float:
        """H_ρ at the point, in nats."""
        return self.slope_along(point, point)(0.0)

    def to_costs(self, scores: Floats, point: Floats) -> None:
        """Add the gradient at the point to the scores, and negate them, in place."""
        _to_costs(scores, self._weights(), point)

    def slope_along(self, point: Floats, direction: Floats) -> Callable[[float], float]:
        """The derivative in that direction, as a function of the step."""
        weighted = self._weights()
        weighted *= direction
        return functools.partial(_slope, point, direction, weighted)

    def _weights(self) -> Floats:
        weights = np.empty(self._runs[1].sum())
        _repeat(*self._runs, weights)
        return weights


@kernel
def _repeat(values: Floats, counts: Ints, repeated: Floats) -> None:
    """NumPy's copies one entry at a time, which takes longer than the logarithms."""
    end = 0
    for run in range(len(values)):
        begin, end = end, end + counts[run]
        for at in range(begin, end, _WIDTH):  # what it writes too far, the next run overwrites
            store(repeated, at, splat(values[run], repeated, _WIDTH))


@kernel
def _to_costs(scores: Floats, weights: Floats, point: Floats) -> None:
    for at in range(0, len(scores) - _WIDTH, _WIDTH):
        logs = log(greater(load(point, at, _WIDTH), 1e-300))
        store(scores, at, load(weights, at, _WIDTH) * logs - load(scores, at, _WIDTH))


@kernel
def _slope(point: Floats, direction: Floats, weighted: Floats, step: float) -> float:
    slope = splat(0, point, _WIDTH)
    for at in range(0, len(point) - _WIDTH, _WIDTH):
        moved = multiply_add(load(direction, at, _WIDTH), step, load(point, at, _WIDTH))
        slope = multiply_add(load(weighted, at, _WIDTH), log(greater(moved, 1e-300)), slope)
    return -total(slope)


def reweighted_entropy(
    model: Model, probabilities: ArrayLike, factors: Sequence[ArrayLike | None], rho: ArrayLike
) -> float:
    """Σ_i (1 - Σ_{f∋i} ρ_f) H(τ_i) + Σ_f ρ_f H(τ_f).

    probabilities is (*shape, L). factors, and rho unless it is a number, follow `model.factor_scopes()`,
    as in the result of `marginals(model, factors=True)`.
    """
    blocks, values = model.factor_scopes(), np.asarray(probabilities, float)
    orders = row_lengths(blocks)
    if values.shape[:-1] != model.shape:
        raise ValueError(
            f"probabilities must have shape {(*model.shape, model.max_labels)}, not {values.shape}"
        )
    if len(factors) != len(orders) or any(table is None for table in factors):
        raise ValueError(
            f"factors must hold a table for each of the {len(orders)} factors on two or more variables"
        )
    weights = np.broadcast_to(np.asarray(rho, float), len(orders))
    if np.ndim(rho) == 0:  # factors on the same variables are one, as they are to the solvers
        keys = join([scrambled(block).sum(axis=1) for block in blocks])
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        weights = weights / counts[inverse]
    own = 1 - np.bincount(join(blocks), np.repeat(weights, orders), model.num_variables)
    nodes = entropy_of(values, axis=-1)
    nodes = nodes.ravel() if model.mask is None else nodes[model.mask]
    return float(own @ nodes + weights @ _entropies_of(factors))


def _entropies_of(tables: Sequence[Any]) -> Floats:
    """Of each of many small tables, in few calls of NumPy."""
    arrays = list(map(np.asarray, tables))
    owners = np.repeat(np.arange(len(arrays)), np.array([each.size for each in arrays], np.int64))
    return np.bincount(owners, entropy_of(join(arrays, float)[:, None], axis=1), len(arrays)).astype(float)


def bethe_entropy(model: Model, probabilities: ArrayLike, factors: Sequence[ArrayLike | None]) -> float:
    """The reweighted entropy with ρ = 1, which is the true one on a tree."""
    return reweighted_entropy(model, probabilities, factors, 1.0)
