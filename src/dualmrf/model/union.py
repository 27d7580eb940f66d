"""Many small models side by side as one, so that an engine is set up once for all of them."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from dualmrf.certificate.round_off import least_size
from dualmrf.factors.base import FactorGroup
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Array, Floats, Ints, largest_size, starts_of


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
        for (kind, _), members in alike.items():
            numbers, groups = zip(*members, strict=True)
            joined = kind.concatenate(list(groups))
            shifts = self.starts[[*numbers]].repeat([len(group.scopes) for group in groups])
            self.model.add_group(dataclasses.replace(joined, scopes=joined.scopes + shifts[:, None]))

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

    def least_cost(self) -> float:
        """No part's `small_cost` is below this."""
        parts = [(self.model.unary, np.ones(1)), *self.model.weighted_costs()]
        return min(least_size(costs) * float(np.abs(weights).min()) for costs, weights in parts)

    def largest_gains(self) -> Floats:
        """For each part, at least the total size of any labelling's negative costs."""
        model, count = self.model, len(self.parts)
        gains = -np.add.reduceat(np.minimum(model.unary, 0), model.label_starts[self.starts[:-1]])
        for group in model.added_groups:
            lowest, largest = max(-float(group.data.min()), 0), largest_size(group.data)
            with np.errstate(over="ignore"):
                sizes = np.where(group.weights > 0, lowest, -largest) * group.weights
            gains += np.bincount(self._owners[group.scopes[:, 0]], sizes, count)
        return np.asarray(gains)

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
