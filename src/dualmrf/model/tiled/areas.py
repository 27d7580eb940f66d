"""Limits on how many cells of a whole tiled grid take a label."""

import math
from typing import Any, NamedTuple

import numpy as np

from dualmrf.factors.base import UnsupportedModelError
from dualmrf.factors.cardinality import Cardinality
from dualmrf.factors.linear import Linear


class AreaLimit(NamedTuple):
    """A count costs stiffness × its squared distance from the range. inf forbids."""

    low: float
    high: float
    stiffness: float = math.inf

    def cost(self, count: float) -> float:
        """Of that many cells."""
        miss = max(self.low - count, count - self.high, 0)
        return float(self.stiffness * miss**2) if miss else 0.0

    def as_factor(self, label: int, size: int) -> Cardinality:
        """The same costs, as a factor on `size` variables."""
        counts = np.arange(size + 1.0)
        squares = np.square(counts - counts.clip(self.low, self.high))
        return Cardinality(np.multiply(squares, self.stiffness, out=squares, where=squares > 0), label)


def area_limit_of(
    variables: Any, cost: Any, weights: Any, size: int, num_labels: int
) -> tuple[int, AreaLimit]:
    """The label and the limit that a factor on all `size` variables states. Refuses any other factor."""
    scopes = np.atleast_2d(np.asarray(variables))
    is_on_all = scopes.shape == (1, size) and np.array_equal(np.sort(scopes[0]), np.arange(size))
    if is_on_all and isinstance(cost, Cardinality) and (weights is None or np.all(np.greater(weights, 0))):
        costs = cost.costs_for(size)
        allowed = np.flatnonzero(costs < np.inf)
        if len(allowed) and not costs[allowed[0] : allowed[-1] + 1].any():
            return cost.label, AreaLimit(allowed[0], allowed[-1])
    if is_on_all and isinstance(cost, Linear) and (weights is None or np.all(np.equal(weights, np.inf))):
        cost.check_fit(np.broadcast_to(num_labels, (1, size)))
        terms = cost.coefficients
        first = terms[0] if terms.ndim == 2 else np.array([0, terms[0]])
        is_count = (terms == terms[0]).all() and first.sum() == first.max() == 1
        if is_count and first.min() >= 0 and cost.high >= 0:
            return int(first.argmax()), AreaLimit(max(cost.low, 0), cost.high)
    raise UnsupportedModelError(
        "a grid of Dask or Zarr arrays takes no factor but a limit on the area of a label, as by "
        "model.limit_area(label, low, high); model.compute() loads one that fits in memory"
    )
