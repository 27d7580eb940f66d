"""The best labelling of a model with fully connected terms, by Frank-Wolfe.

The other factors make the domain, and the usual solver is its linear oracle. Labellings come from mean
field as it cools, and from whole steps on the energy itself. The bound is a convex relaxation's.
"""

import math
from collections.abc import Callable

import numpy as np

from dualmrf.certificate.round_off import sum_error
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.local.mean_field import ParallelField
from dualmrf.map.search import Search, cheapest_labels
from dualmrf.model.long_range import least_of_factors, split_off_long_range
from dualmrf.relaxation.quadratic import ConvexRelaxation
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Status

_TEMPERATURES = 0.15 * 0.9 ** np.arange(24)  # as shares of the terms' weights
_MOST_STEPS = 8  # on labellings, and with the solver as the relaxation's oracle
_MOST_RELAXED_STEPS = 100
_SLACK = 0.02  # of the gap, which further steps could close at most
_ORACLE_TOL, _ORACLE_ITERATIONS = 1e-3, 30


class FullyConnectedSearch:
    """Works on a Search whose model has such terms. `solve` is for the models without them."""

    def __init__(self, search: Search, solve: Callable[[Search], None]) -> None:
        self._search, self._solve = search, solve
        self._rest, self._long_range = split_off_long_range(search.model)
        self._is_tied = self._rest.num_factors > 0
        self._indicators = np.eye(self._rest.max_labels, dtype=np.float32)
        self._state: WarmStart | None = None  # of the oracle

    def run(self) -> None:
        """Returns when it has no more to add, unless the run ends first."""
        search, rest = self._search, self._rest
        self._raise_bound(least_of_factors(search.model), _sum_of_minima(rest.unary, rest.max_labels))
        if search.bound < math.inf:
            if search.energy < math.inf:  # the user's start
                self._descend(self._rows_of(search.labels))
            q = self._cooled()
            self._descend(q)
            self._offer_one_label()
            self._descend(self._relaxed(q))
        search.report(can_stall=False)

    def _cooled(self) -> Floats:
        """Mean field's distributions, (n, L), without regard to the added factors."""
        field = ParallelField(self._rest.without(lambda _: True)[0], self._long_range)
        weight = sum(term.spread_of_costs for term in self._long_range.terms) or 1.0
        with self._search.run.at_most(0.4):
            for share in _TEMPERATURES.tolist():
                field.temperature = share * weight
                field.step(0.5 if self._rest.lattice else 1.0)
        self._search.run.status = Status.CONVERGED
        self._search.run.check_time()
        return field.q.reshape(-1, self._rest.max_labels)

    def _descend(self, q: Floats) -> None:
        """Take the best labelling under the fields of q, and then under its own, while that helps."""
        least = math.inf
        for _ in range(_MOST_STEPS):
            labels = self._oracle(self._rest.unary + self._long_range.fields(q).ravel())[0]
            energy = self._search.offered_energy(labels)
            self._count_step()
            if energy >= least - _SLACK**2 * min(self._search.gap, abs(energy)):
                return
            least, q = energy, self._rows_of(labels)

    def _offer_one_label(self) -> None:
        """Strong terms can make it best to give all variables one label, which no small step finds."""
        unary = self._rest.unary.reshape(-1, self._rest.max_labels)
        self._search.offer(np.full(len(unary), unary.sum(axis=0, dtype=float).argmin()))

    def _relaxed(self, start: Floats) -> Floats:
        """Raise the bound, and return the relaxation's distributions."""
        search, rest = self._search, self._rest
        relaxation = ConvexRelaxation(rest.unary, self._long_range, start)
        floor = least_of_factors(rest)
        for _ in range(_MOST_RELAXED_STEPS):
            gap = relaxation.advance()
            constant, costs = relaxation.tangent()
            self._raise_bound(floor, constant, _sum_of_minima(costs, rest.max_labels))
            self._count_step()
            if gap <= _SLACK * search.gap:
                break
        for step in range(_MOST_STEPS if self._is_tied else 0):
            constant, costs = relaxation.tangent()
            labels, bound = self._oracle(costs)
            self._raise_bound(constant, bound)
            search.offer(labels)
            self._count_step()
            relaxation.move_toward(self._rows_of(labels), 2 / (step + 10))
        return np.asarray(relaxation.x)

    def _oracle(self, unary: Floats) -> tuple[Ints, float]:
        """A best labelling of the other factors with these unary costs, and a lower bound on its energy."""
        search, model = self._search, self._rest.with_unary(unary)
        if not self._is_tied:
            return cheapest_labels(model), -math.inf
        iterations = _ORACLE_ITERATIONS if search.energy < math.inf else None
        with Search.within(
            search.run, model, "auto", 0.5, tol=_ORACLE_TOL, max_iterations=iterations
        ) as inner:
            inner.offer(search.labels)
            inner.state = self._state
            self._solve(inner)
        self._state = inner.state
        if inner.bound == math.inf:  # the fields are finite, so they have no part in that
            search.raise_bound(math.inf)
        return inner.labels, inner.bound

    def _rows_of(self, labels: Ints) -> Floats:
        return self._indicators.take(labels, axis=0)

    def _raise_bound(self, *parts: float) -> None:
        terms = np.array(parts)
        bound = sum_down(np.append(terms, -sum_error(terms))) if terms.max() < math.inf else math.inf
        self._search.raise_bound(bound)

    def _count_step(self) -> None:
        self._search.run.iteration += 1
        self._search.report(can_stall=False)
        self._search.run.check_limits()


def _sum_of_minima(unary: Floats, num_labels: int) -> float:
    return sum_down(np.minimum.reduceat(unary, np.arange(0, len(unary), num_labels)).astype(float))
