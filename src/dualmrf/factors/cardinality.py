"""Factors on how many variables take a label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import Cost, FactorGroup, Lowering, WideFactor
from dualmrf.factors.checks import as_costs
from dualmrf.factors.count_tree import count_messages
from dualmrf.factors.table import weighted_tables
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import check_number

_FEW_STATES = 8
_LARGEST_CHAINS = 2_000_000  # table entries


class Cardinality(Cost):
    """count_costs[n] when n of the factor's k variables take `label`. It has k + 1 entries; inf forbids."""

    def __init__(self, count_costs: ArrayLike, label: int = 1) -> None:
        check_number("label", label, 0, whole=True)
        self.count_costs = as_costs(count_costs, "count_costs")
        self.label = int(label)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(label={self.label})"

    def costs_for(self, order: int) -> Floats:
        if self.count_costs.shape != (order + 1,):
            raise ValueError(
                f"count_costs has shape {self.count_costs.shape}, but a factor on {order} variables needs "
                f"{order + 1} entries, for the counts from 0 to {order}"
            )
        return self.count_costs

    def bind(self, scopes: Ints, sizes: Ints, weights: Floats) -> list[FactorGroup]:
        if sizes.size and self.label >= sizes.max():
            raise ValueError(f"{self} counts a label that none of its variables has")
        groups = weighted_tables(
            self.costs_for(scopes.shape[1])[None], scopes, np.ones_like(sizes[:, :1]), weights
        )
        return [Counts(g.data, g.scopes, g.starts, g.weights, np.full(len(g), self.label)) for g in groups]


class _FirstCounts(Cardinality):
    """Gives the costs of the counts 0 and 1, and forbids the rest."""

    def costs_for(self, order: int) -> Floats:
        return np.append(self.count_costs, np.full(order, np.inf))[: order + 1]


class AtMostOne(_FirstCounts):
    """At most one of the factor's variables takes `label`."""

    def __init__(self, label: int = 1) -> None:
        super().__init__([0, 0], label)


class ExactlyOne(_FirstCounts):
    """Exactly one of the factor's variables takes `label`."""

    def __init__(self, label: int = 1) -> None:
        super().__init__([np.inf, 0], label)


@dataclass(frozen=True, eq=False)
class Counts(FactorGroup):
    """Factor f costs weights[f] * data[starts[f] + n], where n of its variables take counted[f]."""

    counted: Ints  # (m,)

    def costs(self, labels: Ints) -> Floats:
        counts = np.count_nonzero(labels[self.scopes] == self.counted[:, None], axis=1)
        return np.asarray(self.weights * self.data[self.starts + counts])

    def count_costs(self) -> Floats:
        """(m, k + 1), weighted."""
        return np.asarray(self.weights[:, None] * self.data[self.starts[:, None] + np.arange(self.order + 1)])

    def wide_factors(self) -> list["WideCount"]:
        return [
            WideCount(*each)
            for each in zip(self.scopes, self.count_costs(), self.counted.tolist(), strict=True)
        ]

    def has_small_chains(self, num_labels: Ints) -> bool:
        return _are_small(_chain_states(self.count_costs()), num_labels[self.scopes])

    def lower(self, lowering: Lowering) -> None:
        """A chain of running counts, if they need few states."""
        costs = self.count_costs()
        states = _chain_states(costs)
        is_chain = (states <= _FEW_STATES) | _are_small(states, lowering.num_labels[self.scopes])
        lowering.keep_wide(self.select(~is_chain).wide_factors())
        for count, label in set(zip(states[is_chain].tolist(), self.counted[is_chain].tolist(), strict=True)):
            chosen = is_chain & (states == count) & (self.counted == label)
            _add_chains(lowering, np.sort(self.scopes[chosen], axis=1), costs[chosen, :count], label)


def _chain_states(costs: Floats) -> Ints:
    """The counts past the last change of cost are one state."""
    return np.asarray(1 + np.max((costs != costs[:, -1:]) * np.arange(1, costs.shape[1] + 1), axis=1))


def _are_small(states: Ints, sizes: Ints) -> bool:
    return bool((states**2.0 * sizes.sum(axis=1)).sum() <= _LARGEST_CHAINS)


def _add_chains(lowering: Lowering, scopes: Ints, costs: Floats, label: int) -> None:
    (count, order), states = scopes.shape, np.arange(costs.shape[1])
    unary = np.zeros((count, order + 1, len(states)))
    unary[:, 0, 1:], unary[:, -1] = np.inf, costs
    running = lowering.add_variables(unary, after=np.hstack([scopes[:, :1] - 1, scopes]))
    links = np.stack([running[:, :-1], scopes, running[:, 1:]], axis=2)
    sizes = lowering.num_labels[scopes]
    for size in np.unique(sizes).tolist():
        reached = np.minimum(states[:, None] + (np.arange(size) == label), states[-1])
        lowering.add_tables(links[sizes == size], np.where(reached[..., None] == states, 0, np.inf))


@dataclass(frozen=True, eq=False)
class WideCount(WideFactor):
    """Minimised by one sort (Tarlow, Givoni and Zemel 2010)."""

    count_costs: Floats
    label: int

    def cost(self, labels: Ints) -> float:
        return float(self.count_costs[np.count_nonzero(labels == self.label)])

    def minimize(self, unary: Floats) -> tuple[float, Ints]:
        on, off, others = self._two_ways(unary)
        with rounding_down():
            free, gains, costs, base = self._free_part(on, off)
            totals = np.append(0, np.cumsum(np.sort(gains))) + costs
            least = float(base + totals.min())
        count, takes = int(totals.argmin()), off == np.inf
        takes[free[np.argpartition(gains, count - 1)[:count]] if count else []] = True
        return least, np.where(takes, self.label, others)

    def min_marginals(self, unary: Floats) -> Floats:
        on, off, _ = self._two_ways(unary)
        free, gains, costs, base = self._free_part(on, off)
        order = np.argsort(gains)
        gains, prefix = gains[order], np.append(0, np.cumsum(gains[order]))
        totals = prefix + costs
        # With j variables on, the one of rank r is among the best j, or else it displaces the last of them.
        if_on = np.full(len(on), totals.min())
        if_off = np.full(len(on), totals.min())
        if_on[free[order]] = np.minimum(
            _least_after(totals)[:-1], gains + _least_before(prefix[:-1] + costs[1:])
        )
        if_off[free[order]] = np.minimum(
            np.minimum.accumulate(totals)[:-1], _least_after(prefix[1:] + costs[:-1]) - gains
        )
        marginals = (if_off - np.where(off < np.inf, off, 0))[:, None] + unary
        marginals[:, self.label] = np.where(on < np.inf, if_on, np.inf)
        return np.asarray(base + marginals)

    def soft_marginals(self, unary: Floats, scale: float) -> Floats:
        rest = np.where(np.arange(unary.shape[1]) == self.label, np.inf, unary)
        off = -np.logaddexp.reduce(-rest, axis=1)
        without = count_messages(np.stack([off, unary[:, self.label]], axis=1), scale * self.count_costs)
        return unary + np.where(np.arange(unary.shape[1]) == self.label, without[:, 1:], without[:, :1])

    def _two_ways(self, unary: Floats) -> tuple[Floats, Floats, Ints]:
        """Each variable's cost with the label, its least cost without, and which label that is."""
        if unary.shape[1] == 2:
            return unary[:, self.label], unary[:, 1 - self.label], np.full(len(unary), 1 - self.label)
        rest = np.where(np.arange(unary.shape[1]) == self.label, np.inf, unary)
        return unary[:, self.label], rest.min(axis=1), rest.argmin(axis=1)

    def _free_part(self, on: Floats, off: Floats) -> tuple[Ints, Floats, Floats, float]:
        """The variables with a choice, what the label costs each, their counts' costs, and the rest."""
        is_forced = off == np.inf
        free = np.flatnonzero(~is_forced & (on < np.inf))
        forced = np.count_nonzero(is_forced)
        costs = self.count_costs[forced : forced + len(free) + 1]
        return free, on[free] - off[free], costs, float(np.where(is_forced, on, off).sum())


def _least_after(values: Floats) -> Floats:
    """Entry r is the least of values[r + 1:]."""
    return np.append(np.minimum.accumulate(values[::-1])[-2::-1], np.inf)[: len(values)]


def _least_before(values: Floats) -> Floats:
    """Entry r is the least of values[:r]."""
    return np.append(np.inf, np.minimum.accumulate(values)[:-1])[: len(values)]
