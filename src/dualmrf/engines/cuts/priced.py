"""A submodular energy plus prices that change, where each cut starts from the last (Kohli and Torr 2007)."""

import math

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.cuts.energy import BinaryEnergy
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.runtime.arrays import Bools, Floats
from dualmrf.runtime.run import Limits


class PricedCut:
    """Minimises the energy under one set of prices after another. The first cut resumes from `earlier`."""

    def __init__(self, energy: BinaryEnergy, limits: Limits, earlier: WarmStart | None = None) -> None:
        self.cut = MinCut(energy.graph, limits)
        self._energy, self._earlier = energy, earlier
        self._is_hard = energy.highest_edge_cost() == math.inf
        self._is_loaded = False

    def solve(self, prices: Floats) -> tuple[float, Bools]:
        """A lower bound on the minimum, and the nodes' labels. Label 1 has one price, or one each."""
        cut = self.cut
        if self._is_loaded:
            cut.set_prices(prices)
        else:
            cut.load(self._energy, prices=prices)
            cut.resume(self._earlier)
            self._is_loaded, self._earlier = True, None
        cut.solve()
        while self._is_hard:
            limit = cut.better_limit()
            if limit is None or limit <= cut.limit:
                break
            if limit == math.inf:
                return math.inf, cut.labels()
            cut.load(self._energy, limit, prices)
            cut.solve()
        return cut.bound(), cut.labels()
