"""An upper bound on the reweighted log Z that holds for any messages λ.

Write the entropy as Σ c_i H(x_i) + Σ ρ_fi H(x_f | x_i), with the shares of an orientation (the conditional
entropy decomposition of Globerson and Jaakkola 2007). Bound each conditional entropy by the cross-entropy to
the factor's distribution, exp(-(θ_f + Σ λ) / ρ). What is left is one soft minimum per factor and one per
variable. Minus their sum is the bound, and it equals the reweighted log Z at a fixed point of sum-product.
"""

import numpy as np

from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.simd import entry, fields
from dualmrf.runtime.soft_minima import soft_minima


class ReweightedBound:
    """`variables`, `rho` and `shares` have one entry per slot, and `label_starts` is a model's."""

    def __init__(self, label_starts: Ints, variables: Ints, rho: Floats, shares: Floats) -> None:
        self._label_starts, self._variables, self._shares = label_starts, variables, shares
        self._child_weights = np.bincount(variables, rho * (1 - shares), len(label_starts) - 1)

    def variable_terms(
        self, unary: Floats, to_factors: Floats, reduced_costs: Floats, temperature: float = 1.0
    ) -> Floats:
        """Each variable's soft minimum, from its unary costs and two numbers for each label of each slot.

        Those are λ, and -ρ log of the factor's marginal. Where that is inf, the label is impossible.
        """
        costs = unary.astype(float)
        _add_slots(costs, self._label_starts, self._variables, self._shares, to_factors, reduced_costs)
        return self.soft_terms(costs, temperature)

    def soft_terms(self, costs: Floats, temperature: float = 1.0) -> Floats:
        """The same, from costs to which each slot has added its share of the reduced costs, less λ."""
        root_weights = (temperature - self._child_weights).clip(min=1e-100)
        return soft_minima(costs, self._label_starts, root_weights)[0]


@kernel
def _add_slots(
    costs: Floats, label_starts: Ints, variables: Ints, shares: Floats,
    to_factors: Floats, reduced_costs: Floats,
) -> None:  # fmt: skip
    at = 0
    for slot in range(len(variables)):
        begin, end = fields(label_starts, variables[slot], 2)
        for label in range(begin, end):
            reduced = entry(reduced_costs, at)
            change = shares[slot] * reduced - entry(to_factors, at)
            costs[np.uint64(label)] += change if reduced < np.inf else np.inf
            at += 1
