"""Many small models side by side as one, so that an engine is set up once for all of them."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import least_sizes
from dualmrf.factors.base import FactorGroup
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Array, Floats, Ints, ranges, starts_of


class _Joined(NamedTuple):
    """One group of the union, and the parts' groups that it was made of."""

    group: FactorGroup
    owners: Ints  # the part that each came from
    first_factors: Ints
    first_costs: Ints  # in the group's data


class Union:
    """`model` has the variables of parts[k] from starts[k] on. The parts' `constants` are kept apart."""

    def __init__(self, parts: Sequence[Model]) -> None:
        """Each part has variables, and only tables."""
        self.parts, self.constants = parts, np.array([part.constant for part in parts])
        self.sizes = np.array([len(part.num_labels) for part in parts])
        self.starts = starts_of(self.sizes)
        unary = np.concatenate([part.unary for part in parts], dtype=float)
        self.model = Model.from_unary(np.concatenate([part.num_labels for part in parts]), unary)
        self._owners = np.arange(len(parts)).repeat(self.sizes)  # of the variables
        alike: dict[tuple[type[FactorGroup], int], list[tuple[int, FactorGroup]]] = {}
        for number, part in enumerate(parts):
            for group in part.groups():
                alike.setdefault((type(group), group.scopes.shape[1]), []).append((number, group))
        self._joined: list[_Joined] = []
        for (kind, _), members in alike.items():
            numbers, groups = zip(*members, strict=True)
            joined = kind.concatenate(list(groups))
            owners, counts = np.array(numbers), np.array([len(group.scopes) for group in groups])
            shifts = self.starts[owners].repeat(counts)
            self.model.add_group(dataclasses.replace(joined, scopes=joined.scopes + shifts[:, None]))
            first_costs = starts_of([len(group.data) for group in groups])
            self._joined.append(_Joined(joined, owners, starts_of(counts)[:-1], first_costs[:-1]))

    def evaluate(self, labels: Ints) -> tuple[Floats, Floats]:
        """For each part, what `Model.evaluate` gives, from the union's flat labels. It adds in that order."""
        model, count = self.model, len(self.parts)
        terms = [(self._owners, model.unary[model.label_starts[:-1] + labels])]
        terms += [(self._owners[group.scopes[:, 0]], group.costs(labels)) for group in model.added_groups]
        sums = [
            self.constants,
            *(_sums_of_runs(costs, np.bincount(owners, minlength=count)) for owners, costs in terms),
        ]
        energies = np.array([math.fsum(row) for row in np.transpose(sums).tolist()])
        for number, part in enumerate(self.parts):
            if part.lattice:
                energies[number] = part.evaluate(labels[self.starts[number] : self.starts[number + 1]])[0]
        sizes = [np.bincount(owners, np.abs(costs), count) for owners, costs in terms]
        return energies, np.abs(self.constants) + np.sum(sizes, axis=0)

    def least_costs(self) -> Floats:
        """For each part, at most its `small_cost`."""
        least = least_sizes(self.model.unary, self.model.label_starts[self.starts[:-1]])
        for group, owners, first_factors, first_costs in self._joined:
            weights = np.minimum.reduceat(np.abs(group.weights), first_factors)
            np.minimum.at(least, owners, least_sizes(group.data, first_costs) * weights)
        return least

    def largest_gains(self) -> Floats:
        """For each part, at least the total size of any labelling's negative costs."""
        model = self.model
        gains = -np.add.reduceat(np.minimum(model.unary, 0), model.label_starts[self.starts[:-1]])
        for group, owners, first_factors, first_costs in self._joined:
            finite = np.where(group.data < np.inf, group.data, 0)
            for sign in 1, -1:  # of the weights
                lowest = np.minimum.reduceat(np.minimum(sign * finite, 0), first_costs)
                weights = np.add.reduceat(np.maximum(sign * group.weights, 0), first_factors)
                with np.errstate(over="ignore"):
                    gains -= np.bincount(owners, lowest * weights, len(gains))
        return np.asarray(gains)

    def padded_rows(self, values: Floats) -> list[Floats]:
        """From values laid out like `unary`, each part's (n, L), padded with zeros to its own widest."""
        counts = self.model.num_labels
        widths = np.maximum.reduceat(counts, self.starts[:-1])
        row_starts = starts_of(widths.repeat(self.sizes))
        padded = np.zeros(row_starts[-1])
        padded[ranges(row_starts[:-1], counts)] = values
        spans = zip(itertools.pairwise(row_starts[self.starts].tolist()), widths.tolist(), strict=True)
        return [padded[begin:end].reshape(-1, width) for (begin, end), width in spans]

    def split(self, values: Array) -> list[Array]:
        """From a row for each of the union's variables, those of each part."""
        return [values[begin:end] for begin, end in itertools.pairwise(self.starts.tolist())]


def _sums_of_runs(values: Floats, lengths: Ints) -> Floats:
    """The sum of each run of values, rounded as `np.sum` would round it."""
    sums, firsts = np.zeros(len(lengths)), starts_of(lengths)[:-1]
    for length in np.unique(lengths).tolist():
        is_chosen = lengths == length
        sums[is_chosen] = values[firsts[is_chosen, None] + np.arange(length)].sum(axis=1)
    return sums
