"""The linear relaxation at a node. HiGHS proposes multipliers, and weak duality gives the bound.

Any multipliers y give a bound: the least of y · (A x) over the rows' ranges, plus the least of (c - Aᵀy) · x
over the columns' ranges (Neumaier and Shcherbina 2004). It is evaluated with every operation rounded down.
A factor without rows is a mixture of its minimiser's answers (Dantzig and Wolfe 1960), and adds its minimum.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import SUM_NOISE
from dualmrf.map.constraints.pricing import PricedFactors
from dualmrf.model.model import Model
from dualmrf.optimize.highs import Constraints, cost_unit
from dualmrf.optimize.integer import Outcome, Simplex
from dualmrf.relaxation.integer_program import IntegerProgram
from dualmrf.runtime.arrays import Bools, Floats, typical_size
from dualmrf.runtime.rounding import rounding_down, sum_down
from dualmrf.runtime.run import check_time

_SLICE_WORK = 2e7  # nanoseconds, roughly
_SOLVE_WORK = 2e5  # the same, for any call of HiGHS
_MOST_SLICES = 5000  # for one node, in case the simplex method cycles
_TRIAL_ITERATIONS = 40
_PRICINGS, _FIRST_PRICINGS_PER_ROW = 30, 2  # of a node; the bound settles long before the mixtures do


class Dual(NamedTuple):
    """A bound on the node, and by how much it rises if a column leaves the end that it prefers."""

    bound: float
    reduced_costs: Floats  # positive if a column prefers 0
    multipliers: Floats


class Relaxation:
    """After `solve`, `dual` holds the node's bound, and `point` the columns' values, to a tolerance."""

    def __init__(self, model: Model, program: IntegerProgram) -> None:
        from scipy.sparse import vstack  # slow to import

        self.unit = cost_unit(min(typical_size(program.costs), model.typical_cost()))
        self._program, self._priced = program, PricedFactors(model, program, self.unit)
        matrix = vstack([program.matrix, self._priced.links], format="csc")
        self._transposed = matrix.T
        self._row_low = np.append(program.row_low, self._priced.totals)
        self._row_high = np.append(program.row_high, self._priced.totals)
        limits = np.zeros(len(program.costs)), 1.0 * program.is_possible
        self._simplex = Simplex(
            Constraints(matrix, self._row_low, self._row_high, *limits), program.costs, self.unit
        )
        self._priced.open(self._simplex)
        self.iteration_work = 3000 + 4 * sum(matrix.shape) + matrix.nnz / 2  # nanoseconds, roughly
        self._solve_work = _SOLVE_WORK + 200 * sum(matrix.shape) + 30 * matrix.nnz
        self._pricings = _PRICINGS + _FIRST_PRICINGS_PER_ROW * len(self._priced.totals)
        self.point: Floats = limits[0]
        self.dual = Dual(-math.inf, program.costs, np.zeros(matrix.shape[0]))

    def solve(self, low: Bools, high: Bools, cutoff: float) -> Iterator[float]:
        """Work on a node's limits until its bound is final or reaches `cutoff`. Yields the work."""
        self._simplex.limit(low, high)
        self._priced.begin_node(self._simplex, self.dual.multipliers)
        pricings, self._pricings = self._pricings, _PRICINGS
        self.dual = self.dual._replace(bound=-math.inf)
        for _ in range(_MOST_SLICES):
            check_time()
            outcome = self._simplex.solve(max(int(_SLICE_WORK / self.iteration_work), 50))
            is_going_on = outcome == Outcome.UNFINISHED
            if outcome == Outcome.INFEASIBLE and self._is_proved_empty(low, high):
                self.dual = self.dual._replace(bound=math.inf)
            else:
                is_going_on |= self._take_solution(low, high) and outcome == Outcome.OPTIMAL and pricings > 0
                pricings -= 1
            yield self.last_work() + self._priced.work
            if self.dual.bound >= cutoff or not is_going_on:
                break
        if cutoff == math.inf and self._priced.is_proved_empty(high):
            self.dual = self.dual._replace(bound=math.inf)

    def trial(self, low: Bools, high: Bools) -> float:
        """A quick estimate of the bound under other limits, on which nothing may rest."""
        self._simplex.limit(low, high)
        if self._simplex.solve(_TRIAL_ITERATIONS) == Outcome.INFEASIBLE:
            return math.inf
        return self._simplex.value() + self._program.constant

    def voted_point(self) -> Floats:
        """`point`, overruled by the minimisers' last answers, since a rounded mixture is seldom allowed."""
        return self.point + 2 * self._priced.votes(len(self.point))

    def last_work(self) -> float:
        """Of the last call of HiGHS, in nanoseconds, roughly."""
        iteration_work = self.iteration_work + 2 * self._priced.num_terms
        return float(
            self._solve_work + 30 * self._priced.num_terms + self._simplex.iterations * iteration_work
        )

    def _take_solution(self, low: Bools, high: Bools) -> bool:
        """Keep the point, and the bound if it is the best. True if pricing has changed the programme."""
        point, multipliers = self._simplex.solution()
        dual = self._evaluate(self._program.costs, multipliers, low, high)
        minima = self._priced.minima(dual.multipliers, high)
        bound = sum_down(np.array([dual.bound, self._program.constant, *minima]))
        self.point = point[: len(low)]
        if bound >= self.dual.bound:
            self.dual = dual._replace(bound=bound)
            self._priced.centre(self._simplex, dual.multipliers)
        if self._priced.add_answers(self._simplex, multipliers, SUM_NOISE * (abs(bound) + self.unit)):
            self._priced.minima(dual.multipliers, high, toward=self.point)
            self._priced.add_answers(self._simplex)
        elif self._priced.widen(point):
            self._priced.centre(self._simplex, self.dual.multipliers)
        else:
            return False
        return True

    def _is_proved_empty(self, low: Bools, high: Bools) -> bool:
        """Without costs a feasible node has the minimum 0, so a positive bound refutes it (Farkas)."""
        ray = self._simplex.ray()
        ray[len(self._program.row_low) :] = 0
        return (
            len(ray) == len(self._row_low)
            and self._evaluate(0 * self._program.costs, ray, low, high).bound > 0
        )

    def _evaluate(self, costs: Floats, multipliers: Floats, low: Bools, high: Bools) -> Dual:
        """The terms of the programme's rows and columns. Multipliers that cannot give a bound become 0."""
        sides = np.where(multipliers > 0, self._row_low, self._row_high)
        is_usable = np.isfinite(sides) & np.isfinite(multipliers)
        multipliers, rows = np.where(is_usable, multipliers, 0), len(self._program.row_low)
        with rounding_down():
            reduced_costs = costs + self._transposed @ -multipliers
            terms = multipliers[:rows] * np.where(is_usable, sides, 0)[:rows]
        is_taken = np.where(reduced_costs > 0, low, high)
        return Dual(
            sum_down(np.append(terms[terms != 0], reduced_costs[is_taken])), reduced_costs, multipliers
        )
