"""The prices per label that maximise the Lagrangian dual of limits on the labels' counts.

Each count falls as its own price rises, so a few secant steps on each usually settle them. Where counts jump,
or prices must move together, cutting planes in a box take over (Marsten, Hogan and Blankenship 1975).
"""

import math

import numpy as np

from dualmrf.map.band.counts import CountCosts
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.arrays import Floats, Ints

_SAMPLE = 200_000
_FIRST_STEP = 0.25
_NEAR = 0.003  # of a limit: repair makes up for so much
_SECANT_STEPS = 4
_LEAST_GAIN = 1e-4  # of the energy, that the planes must promise
_TANGENTS = np.linspace(-1, 1, 17)  # across the box, to a soft limit's term


class PriceSearch:
    """Solve the model under `prices`, and pass what came out to `advance`."""

    def __init__(self, grid: LazyGrid | int, costs: CountCosts, unit: float = 1.0) -> None:
        """Given only the number of cells, prices start at 0. `unit` is the size of a typical cost."""
        self._costs, self._first_step = costs, _FIRST_STEP * unit
        if isinstance(grid, int):
            self.limited = costs.limited(grid)
            self.restart(np.zeros(len(costs.low)))
        else:
            self.limited = costs.limited(grid.size)
            self.restart(_prices_without_edges(grid, costs, self.limited))

    def restart(self, prices: Floats) -> None:
        """Go on from these prices, and forget what is known about others."""
        self.prices = prices
        self._tried: list[tuple[Floats, float, Ints]] = []  # prices, and the energy and counts that they gave
        self._radius = self._first_step

    def advance(self, energy: float, counts: Ints) -> bool:
        """Take a solution's counts, and its energy without the prices. False if those are good enough."""
        self._tried.append((self.prices, energy, counts))
        wanted = self._costs.wanted(self.prices, counts)
        is_off = np.abs(counts - wanted) > _NEAR * np.abs(wanted)
        if not is_off.any():
            return False
        if len(self._tried) > _SECANT_STEPS:
            return self._follow_planes()
        self.prices = self.prices.copy()
        for label in np.flatnonzero(is_off).tolist():
            self.prices[label] = self._secant_price(label)
        return True

    def _secant_price(self, label: int) -> float:
        """Between the latest prices that gave too many and too few, or else a growing step."""
        points = [
            (prices[label], (counts - self._costs.wanted(prices, counts))[label])
            for prices, _, counts in self._tried
        ]
        price, surplus = points[-1]
        moved = price + math.copysign(self._first_step * 2 ** (len(points) - 1), surplus)
        for other, other_surplus in points:
            if other_surplus * surplus < 0 < (other - price) * surplus:
                moved = price + (other - price) * min(max(surplus / (surplus - other_surplus), 0.15), 0.85)
        return float(moved) if moved * price >= 0 else 0.0  # a limit that does not bind has no price

    def _follow_planes(self) -> bool:
        """Every solution bounds the dual from above. Go to the top of those planes, near the best prices."""
        values = [
            energy + prices @ counts + self._costs.dual(prices) for prices, energy, counts in self._tried
        ]
        centre, energy, _ = self._tried[int(np.argmax(values))]
        is_rising = np.argmax(values) == len(values) - 1
        self._radius *= 1.5 if is_rising else 0.9
        prices, promise = self._top_of_planes(centre)
        if promise - max(values) <= _LEAST_GAIN * abs(energy):
            return False
        self.prices = prices
        return True

    def _top_of_planes(self, centre: Floats) -> tuple[Floats, float]:
        """A linear programme in the limited labels' prices, their terms of the dual, and the model's term."""
        from scipy.optimize import linprog  # slow to import

        limited, count = self.limited, len(self.limited)
        rows = [[*-counts[limited], *np.zeros(count), 1] for _, _, counts in self._tried]
        heights = [energy for _, energy, _ in self._tried]
        near = [centre + self._radius * step for step in _TANGENTS]
        for wanted in (
            self._costs.low,
            self._costs.high,
            *(self._costs.wanted(each, self._tried[-1][2]) for each in near),
        ):
            rows += np.hstack([np.diag(wanted[limited]), np.eye(count), np.zeros((count, 1))]).tolist()
            heights += self._costs.label_costs(wanted)[limited].tolist()
        box = [(price - self._radius, price + self._radius) for price in centre[limited]]
        gains = np.repeat([0.0, 1.0], [count, count + 1])
        top = linprog(-gains, rows, heights, bounds=box + [(None, None)] * (count + 1))
        prices = np.zeros(len(centre))
        prices[limited] = top.x[:count] if top.success else 0
        return prices, -top.fun if top.success else -math.inf


def _prices_without_edges(grid: LazyGrid, costs: CountCosts, limited: Ints) -> Floats:
    """Those at which a sample of the cells would meet the limits, if each took its cheapest label."""
    cells = np.arange(0, grid.size, grid.size // _SAMPLE | 1)
    rows, prices = grid.rows(cells).astype(float), np.zeros(grid.lattice.num_labels)
    for label in limited.tolist() * min(len(limited), 2):
        others = np.delete(rows + prices, label, axis=1).min(axis=1)
        advantages = np.sort(others - rows[:, label])[::-1]
        counts = np.arange(1, len(cells) + 1) * grid.size / len(cells)
        targets = np.where(advantages > 0, costs.high[label], costs.low[label])
        is_taken = counts <= targets + advantages.clip(-1e30, 1e30) / (2 * costs.stiffness[label])
        taken, free = int(is_taken.sum()), int((advantages > 0).sum())
        edge = advantages[min(taken, len(cells) - 1)]
        prices[label] = edge if taken != free and abs(edge) < np.inf else 0
    return prices
