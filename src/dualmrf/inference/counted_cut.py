"""Binary submodular models with one cardinality factor, such as a segmentation with an area term."""

import math
from dataclasses import dataclass

import numpy as np

from dualmrf.cuts.mincut import MinCut
from dualmrf.factors.cardinality import Counts, WideCount
from dualmrf.inference.graph_cut import BinaryView, is_binary_pairwise
from dualmrf.inference.search import Search
from dualmrf.runtime.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class CountedCut:
    """The model is `view` plus count_costs[the number of ones among `nodes`]."""

    view: BinaryView
    nodes: Ints | slice
    count_costs: Floats

    @classmethod
    def of(cls, search: Search) -> "CountedCut | None":
        counts = [group for group in search.model.added_groups if isinstance(group, Counts)]
        if sum(map(len, counts)) != 1:
            return None
        rest = search.model.without(counts[0])
        if not is_binary_pairwise(rest) or not (view := BinaryView.of(rest)).energy.is_submodular():
            return None
        (factor,), size = counts[0].wide_factors(), view.energy.graph.size
        nodes = (
            slice(None)
            if len(factor.scope) == size
            else view.choices.to_variables(np.arange(size))[factor.scope]
        )
        return cls(view, nodes, factor.count_costs if factor.label == 1 else factor.count_costs[::-1])

    def sorter(self) -> WideCount:
        return WideCount(np.arange(len(self.count_costs) - 1), self.count_costs, 1)


class PricedCuts:
    """Minimises the pairwise part plus prices on the counted nodes, each cut starting from the last."""

    def __init__(self, problem: CountedCut, search: Search) -> None:
        self._problem, self._search = problem, search
        self._cut: MinCut | None = None

    def solve(self, prices: Floats) -> tuple[float, Bools]:
        """A lower bound on that minimum, and the nodes' labels. Pass one price, or one per counted node."""
        problem, search = self._problem, self._search
        if not isinstance(problem.nodes, slice):
            prices, given = np.zeros(problem.view.energy.graph.size), prices
            prices[problem.nodes] = given
        if self._cut is None:
            self._cut = MinCut(problem.view.energy.graph, search.run)
            self._cut.load(problem.view.energy, prices=prices)
            self._cut.resume(search.state)
            search.state = self._cut
        else:
            self._cut.set_prices(prices)
        self._cut.solve(search.run)
        labels = self._cut.labels()
        search.offer(problem.view.labels(labels))
        while search.energy == math.inf and (limit := self._cut.better_limit() or 0) > self._cut.limit:
            if limit == math.inf:
                return math.inf, labels
            self._cut.load(problem.view.energy, limit, prices)
            self._cut.solve(search.run)
            labels = self._cut.labels()
        return problem.view.bound(self._cut.bound()), labels
