"""The best labelling of a segmentation's grid, under its areas and nested classes, kept between strokes."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from dualmrf.certificate.round_off import energy_allowance, harmless_gap
from dualmrf.certificate.tracker import Tracker
from dualmrf.imaging import nesting
from dualmrf.map.auto import auto
from dualmrf.map.band.counts import Brackets, CountCosts, repair_counts
from dualmrf.map.band.prices import PriceSearch
from dualmrf.map.band.solver import BandSolver, Outcome
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import Limits, Run, Status

SLACK = 2e-4  # the share of the energy that a large rest may leave as the gap
_MARGIN = 2.0  # by which prices may change before the band is found again
_MOST_PRICES = 30
_MOST_CANCELLED = 1e4  # times the energy: once that much was added and taken away, it is summed anew
_SMALL_COST = 1.0  # nats


class Accounts:
    """The energy and the label counts of one labelling after another, from the cells that change."""

    def __init__(self, grid: LazyGrid, labels: Ints, unary_energy: float) -> None:
        self._grid, self._labels = grid, labels.copy()
        self.energy = self.magnitude = unary_energy + grid.edge_energy(labels)
        self.counts: Ints = np.sum([self._count(labels[chunk]) for chunk in grid.chunks()], axis=0)

    def move_to(self, labels: Ints) -> None:
        """Let `energy` and `counts` be those of these flat labels."""
        cells = np.flatnonzero(labels != self._labels)
        before, after = (self._grid.energy_at(cells, each) for each in (self._labels, labels))
        energy, magnitude = self.energy + (after - before), self.magnitude + before + after
        if magnitude > _MOST_CANCELLED * energy:
            energy = magnitude = self._grid.unary_energy(labels) + self._grid.edge_energy(labels)
        counts = self.counts + self._count(labels[cells]) - self._count(self._labels[cells])
        self._labels[cells] = labels[cells]
        self.energy, self.magnitude, self.counts = energy, magnitude, counts

    def _count(self, labels: Ints) -> Ints:
        return np.bincount(labels, minlength=self._grid.lattice.num_labels)


class GridSolver:
    """After `solve`, `best` has the flat labels, their energy and the bound. Costs must not be negative."""

    def __init__(
        self,
        grid: LazyGrid,
        areas: CountCosts | None,
        parents: Ints | None,
        limits: Limits,
        keeps_flows: bool,
    ) -> None:
        """The grid has Potts's cost. `parents` forbids contacts, as in `nesting`."""
        self._grid, self._areas, self._parents, self._keeps_flows = grid, areas, parents, keeps_flows
        self._limits = limits
        table = grid.lattice.cost if parents is None else nesting.contact_costs(parents)
        self._strict = dataclasses.replace(grid, lattice=dataclasses.replace(grid.lattice, cost=table))
        self._search = PriceSearch(grid, areas) if areas else None
        self._find_band(self._search.prices if self._search else np.zeros(grid.lattice.num_labels))
        self._accounts = Accounts(grid, self._solver.band.labels, self._solver.band.unary_energy)
        self.begin()

    @property
    def prices(self) -> Floats:
        """(L,): what the areas add to every cell's costs."""
        return self._solver.prices

    @property
    def labels(self) -> Ints:
        """The best so far, flat, or else the latest."""
        return self._solver.labels if self.best.point is None else self.best.point

    @property
    def is_precise(self) -> bool:
        """After `fix`: whether the cuts' rounding is harmless, as it is unless the smoothing is huge."""
        return self._solver.error <= harmless_gap(math.inf, _SMALL_COST)

    def paint(self, cells: Ints, label: int) -> None:
        """Take note that the grid's `known` has this label at these ascending cells."""
        self._solver.paint(cells, label)

    def begin(self) -> None:
        """Forget the last answer, which a stroke may have made wrong."""
        self.best: Tracker[Ints] = Tracker()
        self._brackets = Brackets(self._areas) if self._areas else None
        self._is_optimal = False

    def fix(self) -> int:
        """Prove what labels cuts can, and return how many cells are left."""
        self._solver.fix()
        return len(self._solver.rest)

    def solve(self, run: Run, report: Callable[[], None]) -> None:
        """After `fix`, improve `best`, and call `report` whenever that may have changed."""
        if self._search:
            self._search.restart(self.prices)
        for _ in range(_MOST_PRICES):
            slack = SLACK * self._accounts.energy
            for outcome in self._solver.finish(run, auto, slack, is_thorough=self._search is None):
                energy, counts = self._take(outcome, run)
                report()
            if self._is_optimal or not self._search or not self._search.advance(energy, counts):
                break
            self._set_prices(self._search.prices)
            self.fix()
        if self._brackets and not self._is_optimal:
            for labels in self._brackets.starts():
                self._offer(self._repaired(labels, run))
                report()
        run.stop(Status.CONVERGED)

    def settle(self, run: Run) -> Status:
        """Make sure that there is a labelling, however the run ended, and return the status."""
        if self.best.value == math.inf:
            self._offer(self._repaired(self._solver.labels, None))
        return Status.OPTIMAL if self._is_optimal else run.status

    def _find_band(self, prices: Floats) -> None:
        margins = np.zeros(len(prices))
        if self._search:
            margins[self._search.limited] = _MARGIN
        keeps_flows = self._keeps_flows or self._search is not None
        self._solver = BandSolver(self._grid, self._limits, prices, margins, keeps_flows)
        self._centre = prices

    def _set_prices(self, prices: Floats) -> None:
        if np.abs(prices - self._centre).max() <= _MARGIN:
            self._solver.set_prices(prices)
        else:
            self._solver.drop_flows()  # before the next takes its memory
            self._find_band(prices)

    def _take(self, outcome: Outcome, run: Run) -> tuple[float, Ints]:
        """Take the bound and the labels of a solution under the prices. Returns its energy and counts."""
        accounts = self._accounts
        accounts.move_to(outcome.labels)
        priced = float(self.prices @ accounts.counts) + (self._areas.dual(self.prices) if self._areas else 0)
        error = energy_allowance(0, accounts.magnitude + float(np.abs(self.prices) @ accounts.counts), 0)
        self.best.raise_bound(accounts.energy + priced - outcome.gap - error)
        found = accounts.energy, accounts.counts
        labels = self._without_contacts(outcome.labels, run)
        self._offer(labels)
        if self._brackets:
            self._brackets.add(labels, accounts.counts)
        is_tight = self.best.gap <= harmless_gap(outcome.gap + 3 * error, _SMALL_COST)
        self._is_optimal = outcome.is_optimal and is_tight
        return found

    def _offer(self, labels: Ints) -> None:
        self._accounts.move_to(labels)
        area_cost = float(self._areas.label_costs(self._accounts.counts).sum()) if self._areas else 0
        self.best.keep_if_better(labels, self._accounts.energy + area_cost)

    def _without_contacts(self, labels: Ints, run: Run | None) -> Ints:
        if self._parents is None:
            return labels
        labels = labels.copy()
        cells = nesting.mend_contacts(self._strict, labels, self._parents)
        if run and len(cells):
            nesting.improve_near(self._strict, labels, cells, self.prices, run, auto)
        return labels

    def _repaired(self, labels: Ints, run: Run | None) -> Ints:
        """A labelling near this one that keeps the hard limits, if greedy moves find one."""
        labels = self._without_contacts(labels, run).copy()
        if self._areas:
            self._accounts.move_to(labels)
            repair_counts(self._strict, labels, self._accounts.counts.copy(), *self._areas.hard_limits())
        return labels
