"""Factors that look their cost up in a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dualmrf.factors.base import Call, FactorGroup
from dualmrf.factors.checks import LARGEST_COST
from dualmrf.runtime.arrays import Bools, Floats, Ints, starts_of
from dualmrf.runtime.jit import inline, kernel

if TYPE_CHECKING:
    from dualmrf.factors.distance import Distances

_RUN = 256  # factors


@dataclass(frozen=True, eq=False)
class Tables(FactorGroup):
    """Factor f costs weights[f] * data[starts[f] + strides[f] · labels].

    Factors with the same start have the same shape and strides.
    """

    strides: Ints  # (m, k)

    def costs(self, labels: Ints) -> Floats:
        places, costs = np.empty(_RUN, np.int64), np.empty(len(self))
        _look_up(self.data, self.scopes, self.starts, self.weights, self.strides, labels, places, costs)
        return costs

    def table(self, factor: int, num_labels: Ints) -> Floats:
        shape = num_labels[self.scopes[factor]].tolist()
        return np.asarray(self.weights[factor] * self.select(np.array([factor])).entries(shape)[0])

    def entries(self, shape: list[int]) -> Floats:
        """(m, *shape): the unweighted tables of factors that all have this shape."""
        places = self.starts[:, None] + self.strides @ np.indices(shape).reshape(self.order, -1)
        return self.data[places].reshape(-1, *shape)

    def as_tables(self) -> "Tables":
        return self

    def as_distances(self) -> "Distances | None":
        """The group itself, if its costs depend only on the distance between two labels."""
        return None

    def calls(self, num_labels: Ints) -> Iterator[Call]:
        shared_starts = np.where(self.is_shared(), self.starts, -1)
        for part in self.split_by(shared_starts, *num_labels[self.scopes].T):
            is_one_table = part.starts[0] == part.starts[-1]
            tables = (part.select(np.array([0])) if is_one_table else part).entries(
                num_labels[part.scopes[0]].tolist()
            )
            yield Call(part.scopes, tables[0] if is_one_table else tables, part.weights)

    def has_tables_in_turn(self) -> bool:
        """Whether each factor's table comes after the one before, which is quick to see."""
        return bool((self.starts[1:] > self.starts[:-1]).all())

    def is_shared(self) -> Bools:
        """Which factors use the same table as another."""
        if self.has_tables_in_turn():
            return np.zeros(len(self), bool)
        _, inverse, counts = np.unique(self.starts, return_inverse=True, return_counts=True)
        return counts[inverse] > 1


@kernel
def _look_up(
    data: Floats, scopes: Ints, starts: Ints, weights: Floats, strides: Ints, labels: Ints,
    places: Ints, costs: Floats,
) -> None:  # fmt: skip
    """The places of a run of factors come first, so that their entries are fetched side by side."""
    for first in range(0, len(scopes), len(places)):
        count = min(len(places), len(scopes) - first)
        for at in range(count):
            factor = np.uint64(first + at)
            place = starts[factor]
            for position in range(scopes.shape[1]):
                place += strides[factor, position] * labels[np.uint64(scopes[factor, position])]
            places[at] = place
        for at in range(count):
            factor = np.uint64(first + at)
            costs[factor] = weights[factor] * data[np.uint64(places[at])]


@inline
def next_index(index: Ints, sizes: Ints, count: int) -> int:
    """Advance the first `count` digits of an odometer in C order.

    Returns the leftmost digit that changed, or -1 when they have all returned to zero.
    """
    for digit in range(count - 1, -1, -1):
        index[digit] += 1
        if index[digit] < sizes[digit]:
            return digit
        index[digit] = 0
    return -1


def c_strides(sizes: Ints) -> Ints:
    """The strides of C-ordered tables with these shapes: (m, k) -> (m, k)."""
    strides = np.ones_like(sizes)
    for axis in range(sizes.shape[1] - 1, 0, -1):
        strides[:, axis - 1] = strides[:, axis] * sizes[:, axis]
    return strides


def dense_tables(data: Floats, scopes: Ints, sizes: Ints, starts: Ints) -> Tables:
    """Unweighted factors on C-ordered tables that begin at data[starts]."""
    return Tables(data, scopes, starts, np.ones(len(scopes)), c_strides(sizes))


def tables_in_turn(data: Floats, scopes: Ints, num_labels: Ints) -> Tables:
    """The same, where the tables lie end to end."""
    sizes = num_labels[scopes]
    return dense_tables(data, scopes, sizes, starts_of(sizes.prod(axis=1))[:-1])


def weighted_tables(tables: Floats, scopes: Ints, sizes: Ints, weights: Floats) -> list[FactorGroup]:
    """Factors on `tables`, which is (1, entries) to share one, or (m, entries).

    An infinite weight forbids whatever has a positive cost, and leaves a cost of zero alone.
    """
    is_hard = weights == np.inf
    _check_weighted(tables, weights, is_hard)
    starts = np.arange(len(scopes)) % len(tables) * tables.shape[1]
    group = Tables(tables.ravel(), scopes, starts, np.where(is_hard, 1.0, weights), c_strides(sizes))
    if not is_hard.any():
        return [group]
    hard = group.select(is_hard)
    forbidding = np.where(hard.data > 0, np.inf, 0.0)
    return [group.select(~is_hard), Tables(forbidding, hard.scopes, hard.starts, hard.weights, hard.strides)]


def _check_weighted(tables: Floats, weights: Floats, is_hard: Bools) -> None:
    if (weights == 1).all():
        return
    is_finite = np.isfinite(tables)
    if ((weights < 0) & ~is_finite.all(axis=1)).any() or (is_hard & (tables.min(axis=1) < 0)).any():
        raise ValueError("weights times cost gives -inf: a negative number meets inf")
    check_products(np.abs(tables).max(axis=1, where=is_finite, initial=0), weights)


def check_products(largest_costs: Floats | float, weights: Floats) -> None:
    """Refuse finite weights that take a finite cost past the limit."""
    if ((largest_costs / LARGEST_COST * np.where(weights == np.inf, 0, np.abs(weights))) > 1).any():
        raise ValueError(f"weights times cost passes {LARGEST_COST:g}; use inf to forbid")
