"""The part of a model that tells how large its costs are, which sets tolerances and step sizes."""

import abc
import math

import numpy as np

from dualmrf.factors.base import FactorGroup
from dualmrf.model.unary_costs import UnaryCosts
from dualmrf.runtime.arrays import Floats, is_any_nonzero, largest_size, typical_size


class CostSizes(UnaryCosts):
    """A base class of `Model`, which describes the attributes."""

    @property
    @abc.abstractmethod
    def added_groups(self) -> list[FactorGroup]:
        """The factors on two or more variables, apart from the lattice."""

    def weighted_costs(self) -> list[tuple[Floats, Floats]]:
        """(costs, weights) for the lattice and each group. Every factor costs a product of two entries."""
        edges = [(self.lattice.lookup()[0], self.lattice.weights.ravel())] if self.lattice else []
        return edges + [(group.data, group.weights) for group in self.added_groups]

    def largest_cost(self) -> float:
        """At least the size of any finite unary or factor cost."""
        scales = [largest_size(costs) * largest_size(weights) for costs, weights in self.weighted_costs()]
        return max([largest_size(self.stored_unary), *scales])

    def sampled_costs(self) -> Floats:
        """A few hundred of the unary costs, and as many of each group's at its typical weight."""
        parts = [(self.stored_unary, np.ones(1)), *self.weighted_costs()]
        with np.errstate(over="ignore", invalid="ignore"):
            samples = [
                costs[:: costs.size // 300 | 1] * typical_size(weights)
                for costs, weights in parts
                if is_any_nonzero(weights)
            ]
        return np.concatenate(samples)

    def typical_cost(self) -> float:
        """The median size of the costs that are neither 0 nor inf, from a sample, or 1 if there are none."""
        typical = typical_size(self.sampled_costs())
        return typical if typical < math.inf else 1.0

    def largest_gain(self) -> float:
        """At least the total size of any labelling's negative costs. So much may cancel in a sum."""
        gain = 0.0
        if self.unary.min(initial=0) < 0:
            gain -= float(self.unary.sum(where=self.unary < 0, dtype=float))
        for costs, weights in self.weighted_costs():
            gain -= float(costs.min(initial=0)) * float(weights.sum(where=weights > 0))
            gain -= largest_size(costs) * float(weights.sum(where=weights < 0)) if weights.min() < 0 else 0
        return gain + sum(group.unlisted_gain(self.num_labels) for group in self.added_groups)
