"""The method subgradient: dual decomposition into a cut and a sort."""

import numpy as np

from dualmrf.inference.counted_cut import CountedCut, PricedCuts
from dualmrf.inference.search import Search, UnsupportedModelError
from dualmrf.optimize.dual import dual_iterates
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import check_number

_USUAL_ITERATIONS = 1000
_STALL_WINDOW = 30  # iterations; the bound does not rise at every one


def subgradient(search: Search, *, gamma: float = 1.0) -> None:
    """The cut starts with the edges and the share `gamma` of the unaries, and the sort with the rest."""
    check_number("gamma", gamma, 0)
    if gamma > 1:
        raise ValueError(f"gamma is a share, from 0 to 1, not {gamma}")
    problem = CountedCut.of(search)
    if problem is None:
        raise UnsupportedModelError("subgradient needs a binary submodular model with one cardinality factor")
    cuts, sorter = PricedCuts(problem, search), problem.sorter()
    unary = problem.view.energy.unary[problem.nodes].astype(np.float64)
    is_free = (unary < np.inf).all(axis=1)
    forced = np.where(unary < np.inf, 0, np.inf)

    def cut(prices: Floats) -> tuple[float, Floats]:
        value, labels = cuts.solve(prices)
        return value, labels[problem.nodes]  # type: ignore[return-value]

    def sort(prices: Floats) -> tuple[float, Floats]:
        costs = forced.copy()
        costs[:, 1] += prices
        with rounding_down():
            return sorter.minimize(costs)  # type: ignore[return-value]

    start = (gamma - 1) * np.subtract(unary[:, 1], unary[:, 0], out=np.zeros(len(unary)), where=is_free)
    for iterate in dual_iterates([cut, sort], start, ceiling=lambda: search.energy):
        search.raise_bound(iterate.value)
        if search.energy == np.inf:  # the sort's own labels at least obey the count
            labels = np.zeros(problem.view.energy.graph.size, np.int64)
            labels[problem.nodes] = iterate.solutions[1]
            search.offer(problem.view.labels(labels))
        search.run.iteration += 1
        search.report(can_stall=search.run.iteration % _STALL_WINDOW == 0)
        search.run.check_limits(_USUAL_ITERATIONS)
