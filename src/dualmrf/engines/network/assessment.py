"""What sum-product's messages say about each variable and slot, read in the order in which they lie."""

import functools
from typing import NamedTuple

import numpy as np

from dualmrf.engines.network.beliefs import first_lanes
from dualmrf.engines.network.soft_messages import exponentiate_slot
from dualmrf.relaxation.reweighted_bound import ReweightedBound
from dualmrf.runtime.arrays import Bools, Floats, Ints, group_by, ranges, starts_of
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.simd import absolute, entry, fields, greater, highest, load, splat, store, total, where
from dualmrf.runtime.threads import in_ranges

WIDTH = 4  # labels that are read at once, even past a slot's last


class Messages(NamedTuple):
    """λ and -μ. A slot's labels begin at the same place in both."""

    to_factors: Floats
    negated: Floats


class _Listing(NamedTuple):
    sizes: Ints  # per variable
    row_starts: Ints  # per variable, and one more
    first_slots: Ints  # likewise
    places: Ints  # per slot, in the `Messages`
    rho: Floats  # per slot
    shares: Floats  # per slot


class Assessment:
    """Lists the variables in `order`, each with its slots, and with a row of labels padded to `WIDTH`."""

    def __init__(
        self, num_labels: Ints, order: Ints, variables: Ints, places: Ints, is_head: Bools,
        rho: Floats, shares: Floats | None,
    ) -> None:  # fmt: skip
        """The arrays from `variables` on have one entry per slot. A head is its factor's first slot."""
        turns, sizes = np.empty(len(order), np.int64), num_labels.take(order)
        turns[order] = np.arange(len(order))
        variables, shares = turns.take(variables), np.zeros(len(rho)) if shares is None else shares
        slots, first_slots = group_by(variables, len(order))
        self.row_starts = starts_of((sizes + WIDTH - 1) & -WIDTH)
        self.heads = np.flatnonzero(is_head.take(slots))
        self.bound = ReweightedBound(self.row_starts, variables, rho, shares)
        by_slot = places.take(slots), rho.take(slots), shares.take(slots)
        self._listing = _Listing(sizes, self.row_starts, first_slots, *by_slot)
        self._label_places = ranges(self.row_starts.take(turns), num_labels)
        self._own_weights = 1 - np.bincount(variables, rho, len(order)).astype(float)  # of their entropies

    def in_rows(self, values: Floats | float, padding: float) -> Floats:
        """From values that are laid out like a model's `unary`."""
        rows = np.full(self.row_starts[-1], padding, float)
        rows[self._label_places] = values
        return rows

    def by_label(self, rows: Floats) -> Floats:
        """The reverse of `in_rows`."""
        return rows.take(self._label_places)

    def add_messages(self, messages: Messages, unary: Floats, threads: int) -> tuple[Floats, Floats]:
        """In rows: θ + Σ μ, and θ - Σ λ, which is inf where a belief or a factor rules the label out."""
        beliefs, kept = np.empty(self.row_starts[-1]), self.in_rows(unary, np.inf)
        add = functools.partial(_add_messages, self._listing, *messages, beliefs, kept)
        in_ranges(add, len(self._own_weights), threads)
        return beliefs, kept

    def compare(
        self, messages: Messages, probabilities: Floats, threads: int
    ) -> tuple[Floats, Floats, float]:
        """Each listed slot's soft minimum, the variables' reduced costs in rows, and the residual.

        A reduced cost is the sum over the slots of their shares times -ρ log of the factor's marginal.
        """
        listing = self._listing
        minima, reduced_costs = np.empty(len(listing.places)), np.zeros(len(probabilities))

        def compare(first: int, last: int) -> float:
            scratch = np.empty((2, listing.sizes.max() + WIDTH))
            return _compare(listing, *messages, probabilities, minima, reduced_costs, scratch, first, last)

        return minima, reduced_costs, max(in_ranges(compare, len(listing.sizes), threads))

    def free_energy(self, kept: Floats, beliefs: Floats, minima: Floats, probabilities: Floats) -> float:
        """The variables' part of it. `minima` are the soft minima of the beliefs."""
        terms = np.empty(len(minima))
        _free_energies(self.row_starts, self._own_weights, kept, beliefs, minima, probabilities, terms)
        return float(terms.sum())


@kernel
def _add_messages(
    listing: _Listing, to_factors: Floats, negated: Floats, beliefs: Floats, kept: Floats,
    first: int, last: int,
) -> None:  # fmt: skip
    """`kept` comes with the unary costs."""
    for variable in range(first, last):
        row, size = entry(listing.row_starts, variable), entry(listing.sizes, variable)
        begin, end = fields(listing.first_slots, variable, 2)
        for label in range(0, size, WIDTH):
            sent, own = splat(0, kept, WIDTH), load(kept, row + label, WIDTH)
            for slot in range(begin, end):
                at = entry(listing.places, slot) + label
                to_factor, minus = load(to_factors, at, WIDTH), load(negated, at, WIDTH)
                own = where(to_factor - minus < np.inf, own - to_factor, np.inf)
                sent -= minus
            belief = first_lanes(load(kept, row + label, WIDTH) + sent, size - label)
            store(beliefs, row + label, belief)
            store(kept, row + label, where(belief < np.inf, own, np.inf))


@kernel
def _compare(
    listing: _Listing, to_factors: Floats, negated: Floats, probabilities: Floats,
    minima: Floats, reduced_costs: Floats, scratch: Floats, first: int, last: int,
) -> float:  # fmt: skip
    """A label's reduced cost means nothing if it is impossible."""
    costs, masses = scratch[0], scratch[1]
    residual = splat(0, masses, WIDTH)
    for variable in range(first, last):
        row, size = entry(listing.row_starts, variable), entry(listing.sizes, variable)
        begin, end = fields(listing.first_slots, variable, 2)
        for slot in range(begin, end):
            place, rho = entry(listing.places, slot), entry(listing.rho, slot)
            for label in range(0, size, WIDTH):
                cost = load(to_factors, place + label, WIDTH) - load(negated, place + label, WIDTH)
                store(costs, label, cost)
            low, mass = exponentiate_slot(costs, 0, size, 1 / rho, masses)
            minima[np.uint64(slot)] = least = low - rho * np.log(mass)
            for label in range(0, size, WIDTH):
                reduced = (load(costs, label, WIDTH) - least) * entry(listing.shares, slot)
                store(reduced_costs, row + label, load(reduced_costs, row + label, WIDTH) + reduced)
                marginal = load(masses, label, WIDTH) / mass
                residual = greater(absolute(marginal - load(probabilities, row + label, WIDTH)), residual)
    return float(highest(residual))


@kernel
def _free_energies(
    row_starts: Ints, weights: Floats, kept: Floats, beliefs: Floats, minima: Floats,
    probabilities: Floats, terms: Floats,
) -> None:  # fmt: skip
    for variable in range(len(terms)):
        mean = splat(0, kept, WIDTH)
        for at in range(row_starts[variable], row_starts[variable + 1], WIDTH):
            chance, cost = load(probabilities, at, WIDTH), load(kept, at, WIDTH)
            logs = where(chance > 0, minima[variable] - load(beliefs, at, WIDTH), 0.0)
            mean += chance * (where(cost < np.inf, cost, 0.0) + logs * weights[variable])
        terms[variable] = total(mean)
