"""A cost on all pairs of variables, weighted by a Gaussian of their features (Krähenbühl and Koltun 2011)."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import (
    Ability,
    Call,
    Cost,
    FactorGroup,
    Lowering,
    TooWideError,
    UnsupportedModelError,
)
from dualmrf.factors.checks import LARGEST_COST, as_costs, as_numbers
from dualmrf.factors.gaussian.explicit import ExplicitFilter
from dualmrf.factors.gaussian.filter import Filter, blocks_of
from dualmrf.factors.gaussian.lattice_diagonal import MOST_FEATURES
from dualmrf.factors.gaussian.permutohedral import PermutohedralFilter
from dualmrf.factors.gaussian.separable import SeparableFilter, grid_steps
from dualmrf.factors.oracle import Oracle
from dualmrf.runtime.arrays import Array, Floats, Ints, first_index, largest_size
from dualmrf.runtime.row_vectors import padded
from dualmrf.runtime.run import check_memory, thread_count
from dualmrf.runtime.threads import for_each

MOST_LISTED = 4096  # variables, whose pairs can be written as tables
_FEW_POINTS, _FEW_FEATURES = 1024, 8  # with more features the lattice is slow and coarse
_NEAR_ORIGIN = 1e4  # widths, within which float32 keeps a feature to a thousandth of one
_FARTHEST = 1e12
_ADVICE = "use auto, or frank-wolfe to minimize and mean-field for marginals"
_LARGEST_WEIGHT = LARGEST_COST / 1e200  # so that squares of sums over all pairs stay finite


class FullyConnected(Cost, saved_as="fully connected"):
    """Σ A_ij table[x_i, x_j] over all pairs i < j, where A is the normalised Gaussian of a `Filter`.

    `features` is (*shape, d), in widths of the kernel. With no table, the cost is Potts's.
    """

    def __init__(self, features: ArrayLike, table: ArrayLike | None = None) -> None:
        self.features = _checked_features(features)
        self.table = None if table is None else _checked_table(table)
        self.size = math.prod(self.features.shape[:-1])
        if self.features.shape[-1] > MOST_FEATURES and self.size > MOST_LISTED:
            raise ValueError(
                f"over {MOST_LISTED} variables can have up to {MOST_FEATURES} features, not "
                f"{self.features.shape[-1]}; keep a few of their principal components"
            )

    def parameters(self) -> dict[str, ArrayLike]:
        return {"features": self.features} | ({} if self.table is None else {"table": self.table})

    @functools.cached_property
    def filter(self) -> Filter:
        """It is built on first use, within that solver's threads and limits."""
        points = self.features.reshape(self.size, -1)
        if self.size <= (_FEW_POINTS if points.shape[1] <= _FEW_FEATURES else MOST_LISTED):
            return ExplicitFilter(points)
        if (steps := grid_steps(self.features)) is not None:
            return SeparableFilter(self.features.shape[:-1], steps)
        return PermutohedralFilter(points)

    def table_for(self, num_labels: int) -> Floats:
        """(L, L), also for Potts."""
        return 1 - np.eye(num_labels) if self.table is None else self.table

    def bind(self, scopes: Ints, sizes: Ints, weights: Floats) -> list[FactorGroup]:
        if scopes.shape != (1, self.size) or scopes[0, 0] != 0 or (np.diff(scopes) != 1).any():
            raise ValueError("a fully connected term is on all the variables, in order")
        count = int(sizes[0, 0])
        if (sizes != count).any():
            raise ValueError(
                "a fully connected term needs equal label counts; forbid the spare labels by inf"
            )
        table = self.table_for(count)
        if table.shape != (count, count):
            raise ValueError(f"cost has shape {table.shape}, but {count} labels need {(count, count)}")
        if not abs(float(weights[0])) * max(largest_size(table), 1) <= _LARGEST_WEIGHT:
            raise ValueError(f"a fully connected term's weighted costs must be within ±{_LARGEST_WEIGHT:g}")
        return [FullyConnectedGroup(table.ravel(), scopes, np.zeros(1, np.int64), weights, np.array([self]))]

    def cost(self, labels: Ints) -> float:
        """Of the labels, (n,). For Potts it is a sum of positive terms, so nothing cancels."""
        is_used = np.bincount(labels) > 0
        used, columns = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[labels]
        table = 1 - np.eye(len(used)) if self.table is None else self.table[np.ix_(used, used)]
        check_memory(8 * self.size * len(used), "the energy of a fully connected term")
        nodes = self.filter.spread(np.eye(len(used)).take(columns, axis=0))

        def block_cost(points: slice) -> float:
            votes = np.zeros((points.stop - points.start, padded(len(used))))
            self.filter.add_rows(nodes, points, 1.0, votes)
            own = columns[points]
            costs = np.einsum("il,il->i", votes[:, : len(used)], table.take(own, axis=0))
            return float((costs - self.filter.diagonal[points] * table.diagonal()[own]).sum())

        blocks = blocks_of(self.size, padded(len(used)), self.filter.granule)
        return math.fsum(for_each(block_cost, blocks, thread_count())) / 2

    def matrix(self) -> Floats:
        """A itself, (n, n)."""
        check_memory(24 * self.size**2, "the pairs of a fully connected term")
        rows = np.zeros((self.size, padded(self.size)))
        self.filter.add_rows(self.filter.spread(np.eye(self.size)), slice(0, self.size), 1.0, rows)
        return rows[:, : self.size]


def _checked_features(features: ArrayLike) -> Floats:
    """A copy, in float32 unless that would blur them."""
    given = as_numbers(features, "features")
    if given.ndim < 2 or given.shape[-1] == 0:
        raise ValueError(f"features must have shape (*the model's shape, d), not {given.shape}")
    low, high = float(given.min(initial=0)), float(given.max(initial=0))
    if not -_FARTHEST <= low <= high <= _FARTHEST:
        index = first_index(~(np.abs(given.astype(float)) <= _FARTHEST))
        raise ValueError(f"features{list(index)} is {given[index]}, but must be within ±{_FARTHEST:g}")
    return np.array(given, np.float32 if max(-low, high) <= _NEAR_ORIGIN else np.float64, order="C")


def _checked_table(table: ArrayLike) -> Floats:
    costs = as_costs(table, "cost")
    if costs.ndim != 2 or costs.shape != costs.T.shape or not np.isfinite(costs).all():
        raise ValueError("the cost of a fully connected term must be a square table of finite numbers")
    if not np.allclose(costs, costs.T, rtol=1e-6, atol=0):
        raise ValueError("the cost of a fully connected term must be symmetric, since a pair has no order")
    return (costs + costs.T) / 2


@dataclass(frozen=True, eq=False)
class FullyConnectedGroup(FactorGroup):
    """Factor f is weights[f] times terms[f]. `data` holds their tables, which show the costs' size."""

    terms: Array  # (m,) of FullyConnected
    lists_costs: ClassVar[bool] = False

    def costs(self, labels: Ints) -> Floats:
        costs = [term.cost(labels[scope]) for term, scope in zip(self.terms, self.scopes, strict=True)]
        return np.asarray(self.weights * costs)

    @property
    def abilities(self) -> Ability:
        return Ability.NONE

    def calls(self, num_labels: Ints) -> Iterator[Call]:
        for factor, term in enumerate(self.terms):
            yield Call(self.scopes[factor : factor + 1], term, self.weights[factor : factor + 1])

    def unlisted_gain(self, num_labels: Ints) -> float:
        """The largest eigenvalue of A is 1, so its entries add up to n at most."""
        pairs = zip(self.terms, self.weights, strict=True)
        least = [(weight * term.table_for(num_labels[self.scopes[0, 0]])).min() for term, weight in pairs]
        return -self.order * float(np.minimum(least, 0).sum())

    def lower(self, lowering: Lowering) -> list[Oracle]:
        for call in self.listed(lowering.num_labels):
            lowering.add_tables(call.scopes, np.asarray(call.cost), call.weights)
        return []

    def listed(self, num_labels: Ints) -> Iterator[Call]:
        """The same energy, with an edge for each pair that a kernel ties."""
        if self.order > MOST_LISTED:
            raise TooWideError(
                f"a fully connected term on {self.order} variables has too many pairs; {_ADVICE}"
            )
        for term, scope, weight in zip(self.terms, self.scopes, self.weights, strict=True):
            matrix = np.triu(weight * term.matrix(), 1)
            pairs = np.nonzero(matrix)
            if len(pairs[0]):
                yield Call(scope[np.column_stack(pairs)], term.table_for(num_labels[scope[0]]), matrix[pairs])

    def oracles(self) -> list[Oracle]:
        raise UnsupportedModelError(f"a fully connected term has no exact minimiser; {_ADVICE}")

    @classmethod
    def concatenate(cls, groups: list[Self]) -> Self:
        """All have one scope, which is as long as the model, and is not repeated."""
        joined = super().concatenate([replace(group, scopes=group.scopes[:, :0]) for group in groups])
        return replace(joined, scopes=np.broadcast_to(groups[0].scopes[0], (len(joined), groups[0].order)))
