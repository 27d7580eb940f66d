"""What dual variables say about each label and factor: how far it lies above the best of its kind."""

import functools

import numpy as np

from dualmrf.engines.network.layout import Network
from dualmrf.engines.network.program import Program
from dualmrf.runtime.arrays import Bools, Floats, Ints, join, ranges, starts_of
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest, rounding_down, sum_down
from dualmrf.runtime.simd import entry, fields, prefetch
from dualmrf.runtime.threads import in_ranges

_PREFETCH_LEAD = 24  # slots or variables


class Reparametrisation:
    """An energy is `bound` plus its variables' and its factors' reduced costs, none of which is negative."""

    def __init__(self, network: Network, duals: Floats) -> None:
        """`duals` has room for a second copy of the layout, and is kept."""
        self._network = network
        self._duals = duals
        model = network.model
        slots = network.slots
        self.model, self.beliefs = model, model.unary.copy()
        self._layout = network.slot_starts, slots.variables, slots.factors, model.label_starts
        columns = network.block_starts, network.strides, network.degrees, model.label_starts, model.num_labels
        blocks = np.stack([each.take(network.order) for each in columns], axis=1)
        find = functools.partial(_find_beliefs, blocks, duals, self.beliefs)
        in_ranges(find, model.num_variables, len(network.scratch))
        job_of, levels = network.jobs
        sends = network.sends(
            np.ones(len(slots.variables), bool), job_of[slots.variables], 0, shift=network.size
        )
        network.run(Program.of(sends, np.zeros_like(levels)), duals)
        self.factor_minima = np.full(int(slots.factors[-1]) + 1, np.inf)
        _find_minima(*self._layout, duals, network.size, self.factor_minima)
        self.minima = np.minimum.reduceat(self.beliefs, model.label_starts[:-1])
        self.bound = sum_down(np.concatenate([self.minima, self.factor_minima, [model.constant]]))

    def label_reduced_costs(self, factors: Bools | None = None) -> Floats:
        """The least that a label costs its variable and the chosen factors on it, beyond their minima."""
        with rounding_down():
            reduced_costs: Floats = self.beliefs - np.repeat(self.minima, self.model.num_labels)
        chosen = (
            np.arange(len(self._layout[0])) if factors is None else np.flatnonzero(factors[self._layout[2]])
        )
        _add_reduced_costs(
            *self._layout, chosen, self._duals, self._network.size, self.factor_minima, reduced_costs
        )
        return reduced_costs

    def factor_costs(self, labels: Ints, factors: Ints) -> Floats:
        """The model's own costs of these factors, which ascend, under a labelling."""
        groups = self.model.added_groups
        firsts = starts_of(list(map(len, groups)))
        by_group = zip(groups, firsts, np.split(factors, np.searchsorted(factors, firsts[1:])), strict=False)
        parts = [g if len(own) == len(g) else g.select(own - first) for g, first, own in by_group]
        return join([part.costs(labels) for part in parts], float)

    def reduced_costs(self, labels: Ints, factors: Bools) -> tuple[Floats, Floats]:
        """Of each variable and each of the chosen factors, under a labelling."""
        starts, variables, owners, label_starts = self._layout
        chosen, slots = np.flatnonzero(factors), np.flatnonzero(factors.take(owners))
        duals = self._duals.take(starts.take(slots) + labels.take(variables.take(slots)))
        handed = np.bincount(owners.take(slots), duals, len(factors)).take(chosen)
        own = self.beliefs.take(label_starts[:-1] + labels) - self.minima
        return own, self.factor_costs(labels, chosen) + handed - self.factor_minima.take(chosen)

    def unary_beside(self, factors: Bools) -> Floats:
        """The variables' costs once the chosen factors have given back their λ, rounded down."""
        starts, variables, owners, label_starts = self._layout
        unary, chosen = self.beliefs.copy(), np.flatnonzero(factors.take(owners))
        _give_back(starts.take(chosen), variables.take(chosen), label_starts, self._duals, unary)
        return unary

    def variable_messages(self) -> Floats:
        """λ for each label of each slot, with 0 for impossible labels."""
        duals = self._duals[ranges(self._layout[0], self.model.num_labels[self._layout[1]])]
        return np.where(duals < np.inf, duals, 0)


@kernel
def _find_beliefs(blocks: Ints, duals: Floats, beliefs: Floats, first: int, last: int) -> None:
    """A label that any slot has found impossible gets inf in its belief, and in all its slots.

    A row of `blocks` is (block start, stride, degree, first label, label count). It takes those in a range.
    """
    round_down()
    for row in range(first, last):
        prefetch(beliefs, blocks[min(row + _PREFETCH_LEAD, last - 1), 3])
        block, stride, degree, start, size = fields(blocks, 5 * row, 5)
        for label in range(size):
            own = entry(beliefs, start + label)
            for slot in range(1, degree + 1):
                to_factor = entry(duals, block + slot * stride + label)
                own = own - to_factor if abs(to_factor) < np.inf else np.inf
            beliefs[np.uint64(start + label)] = own
            if not own < np.inf:
                for slot in range(1, degree + 1):
                    duals[block + slot * stride + label] = np.inf
    round_to_nearest()


@kernel
def _give_back(starts: Ints, variables: Ints, label_starts: Ints, duals: Floats, unary: Floats) -> None:
    round_down()
    for slot in range(len(starts)):
        prefetch(duals, starts[min(slot + _PREFETCH_LEAD, len(starts) - 1)])
        own = unary[label_starts[variables[slot]] : label_starts[variables[slot] + 1]]
        for label in range(len(own)):
            own[label] += entry(duals, starts[slot] + label)
    round_to_nearest()


@inline
def _fetch(duals: Floats, start: int, shift: int) -> None:
    prefetch(duals, start)
    prefetch(duals, start + shift)


@kernel
def _find_minima(
    starts: Ints,
    variables: Ints,
    factors: Ints,
    label_starts: Ints,
    duals: Floats,
    shift: int,
    minima: Floats,
) -> None:
    round_down()
    for slot in range(len(starts)):
        _fetch(duals, starts[min(slot + _PREFETCH_LEAD, len(starts) - 1)], shift)
        to_factor = duals[starts[slot] :]
        sent = duals[starts[slot] + shift :]
        least = minima[factors[slot]]
        for label in range(label_starts[variables[slot] + 1] - label_starts[variables[slot]]):
            least = min(to_factor[label] - sent[label], least)
        minima[factors[slot]] = least
    round_to_nearest()


@kernel
def _add_reduced_costs(
    starts: Ints,
    variables: Ints,
    factors: Ints,
    label_starts: Ints,
    chosen: Ints,
    duals: Floats,
    shift: int,
    minima: Floats,
    reduced_costs: Floats,
) -> None:
    round_down()
    for at, slot in enumerate(chosen):
        _fetch(duals, starts[chosen[min(at + _PREFETCH_LEAD, len(chosen) - 1)]], shift)
        own = reduced_costs[label_starts[variables[slot]] : label_starts[variables[slot] + 1]]
        least = minima[factors[slot]]
        to_factor, sent = duals[starts[slot] :], duals[starts[slot] + shift :]
        for label in range(len(own)):
            own[label] += to_factor[label] - sent[label] - least
    round_to_nearest()
