"""The best labelling of a grid by persistency: dominance, a cut per class, and a solver for the rest."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import sum_error
from dualmrf.map.ascent import trws
from dualmrf.map.band.class_cuts import ClassCut, Contests
from dualmrf.map.band.dominance import find_band
from dualmrf.map.band.rest import SolvedRest
from dualmrf.map.search import Search
from dualmrf.model.lattice import Lattice
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.regions import bounding_box, grown
from dualmrf.runtime.run import Limits, Run

_FIRST_PASSES = 40
_BOX_MARGIN = 8
_MANY_CLASSES = 8  # with more, a box around each would cover every cell many times over
_PICTURE_REACH, _VOLUME_REACH = 4, 1  # in cells
_FEW_CELLS = 2000  # which are always solved to the end


class Outcome(NamedTuple):
    """No labelling's energy, with the prices, is lower than that of these labels by more than `gap`."""

    labels: Ints  # flat, in a small unsigned type
    gap: float
    is_optimal: bool


def is_potts(lattice: Lattice) -> bool:
    """Whether the edges cost a positive weight for any two different labels, and nothing otherwise."""
    table = lattice.table()
    is_uniform = np.array_equal(table, table[0, 1] * (1 - np.eye(len(table))))
    return bool(is_uniform and table[0, 1] > 0 and (lattice.distance or lattice.weights.min() >= 0))


class BandSolver:
    """Call `fix`, which leaves cells in `rest`, and then `finish`. Both can follow `paint` and `set_prices`.

    Every cell must have a label of finite cost, and the lattice must forbid nothing.
    """

    def __init__(
        self,
        grid: LazyGrid,
        limits: Limits,
        prices: Floats | None = None,
        margins: Floats | None = None,
        keeps_flows: bool = False,
    ) -> None:
        """`prices`, (L,), are added to every cell's costs. They may later change within their `margins`."""
        self._grid, self._limits, self._keeps_flows = grid, limits, keeps_flows
        self.prices = np.zeros(grid.lattice.num_labels) if prices is None else prices
        margins = np.zeros_like(self.prices) if margins is None else margins
        self.band = find_band(grid, self.prices, margins, limits.thread_count)
        self._has_cuts = is_potts(grid.lattice)
        self._classes = present_labels(self.band.labels)
        self._cuts: dict[int, ClassCut] = {}
        self._labels = self.band.labels
        self.error = 0.0  # by which the cuts' rounding may have raised the least energy
        self.rest, self._solved = self.band.cells, SolvedRest()

    @property
    def num_cuts(self) -> int:
        """How many `fix` needs."""
        return len(self._contenders())

    @property
    def labels(self) -> Ints:
        """The latest, flat."""
        known = self._grid.known
        if known is None:
            return self._labels
        return np.where(known >= 0, known.astype(self._labels.dtype), self._labels)

    def drop_flows(self) -> None:
        """Free the cuts. The next `fix` makes them anew."""
        self._cuts.clear()

    def paint(self, cells: Ints, label: int) -> None:
        """Take note that the grid's `known` has this label at these ascending cells."""
        self.band.labels[cells] = label
        self._classes.add(label)
        near = Contests(self._grid, self._grid.around(cells), self.prices, self._limits)
        for cut in self._cuts.values():
            cut.update(near)

    def set_prices(self, prices: Floats) -> None:
        """Take other prices within the margins. They matter only where their labels are possible."""
        cells = self.band.cells[self.band.is_possible[:, prices != self.prices].any(axis=1)]
        stale, self._cuts = self._cuts, {}  # if time runs out, those with the old prices are dropped
        self.prices, changed = prices, Contests(self._grid, cells, prices, self._limits)
        for label, cut in stale.items():
            cut.update(changed)
            self._cuts[label] = cut

    def fix(self) -> None:
        """Prove as many labels as the cuts can."""
        band, is_binary = self.band, self._grid.lattice.num_labels == 2
        labels, is_won = band.labels.copy(), np.zeros(self._grid.size, bool)
        self.error, contests = 0.0, Contests(self._grid, None, self.prices, self._limits)
        for label in self._contenders():
            cut = self._cuts.get(label) or self._new_cut(label, contests)
            wins = cut.solve()
            self.error += cut.error
            if is_binary:
                labels[slice(None) if cut.cells is None else cut.cells] = wins
            else:
                won = wins if cut.cells is None else cut.cells[wins]
                labels[won], is_won[won] = label, True
        self.rest = band.cells[:0] if is_binary and self._has_cuts else self._still_open(is_won)
        labels[self.rest] = self._labels[self.rest]  # the last answer is the best start
        self._labels = labels

    def finish(
        self, run: Run, solve: Callable[[Search], None], slack: float = 0.0, is_thorough: bool = True
    ) -> Iterator[Outcome]:
        """Answers for the rest: TRW-S's, and then that of `solve`, unless the gap is below `slack`.

        If thorough, a small rest gets no slack.
        """
        if not len(self.rest):
            self._solved = SolvedRest()
            yield self._outcome()
            return
        costs = self._costs_of_rest()
        edges, _, outside = self._grid.border(self.rest, self._labels)
        is_changed = self._solved.renew(self.rest, edges, costs + outside)
        cells = self.rest[is_changed]
        if not len(cells):
            yield self._outcome()
            return
        is_small = is_thorough and len(self.rest) <= _FEW_CELLS
        own_slack = 0 if is_small else slack * len(cells) / len(self.rest)
        model = self._grid.part(cells, self._labels, costs[is_changed])
        for search in rest_searches(model, self._labels[cells].astype(np.int64), run, solve, own_slack):
            self._labels = self._labels.copy()
            self._labels[cells] = search.labels
            error = 4 * len(self._grid.weights) * sum_error(np.array(model.evaluate(search.labels)[1]))
            gap, is_optimal = search.gap + error, search.proof() is not None
            self._solved.record(gap, is_optimal)
            outcome = self._outcome()
            if not is_optimal:  # if the run ends here, the next must take these cells up again
                self._solved.record(math.inf, False)
            yield outcome
        if run.has_time():
            self._solved.record(gap, is_optimal)

    def _outcome(self) -> Outcome:
        gap, is_optimal = self._solved.certificate()
        return Outcome(self._labels, gap + self.error, is_optimal)

    def _contenders(self) -> list[int]:
        """A class that is nowhere the cheapest can win nothing. With two classes, one cut decides all."""
        if not self._has_cuts or not len(self.band.cells):
            return []
        if self._grid.lattice.num_labels == 2:
            return [1]
        return [
            label
            for label in sorted(self._classes)
            if label in self._cuts or self.band.is_possible[:, label].any()
        ]

    def _new_cut(self, label: int, contests: Contests) -> ClassCut:
        cells = self.band.cells[self.band.is_possible[:, label]]
        if not self._keeps_flows and self._grid.lattice.num_labels > 2:
            cells = self._near_own(cells, label)
        cut = ClassCut(self._grid, label, cells, self.band.labels, contests, self._limits)
        if self._keeps_flows:
            self._cuts[label] = cut
        return cut

    def _near_own(self, cells: Ints, label: int) -> Ints:
        """Those around where the class is cheapest. It would seldom win others, and need not try."""
        if len(cells) < _FEW_CELLS:
            return cells
        is_own = (self.band.labels == label).reshape(self._grid.lattice.shape)
        is_near = np.zeros_like(is_own)
        box, axes = bounding_box(is_own, _BOX_MARGIN), tuple(range(is_own.ndim))
        reach = _PICTURE_REACH if is_own.ndim < 3 else _VOLUME_REACH
        is_near[box] = grown(is_own[box], reach, axes) if len(self._classes) > _MANY_CLASSES else True
        near = cells[is_near.ravel()[cells]]
        return near if len(near) else cells

    def _still_open(self, is_won: Bools) -> Ints:
        cells = self.band.cells[~is_won[self.band.cells]]
        if self._grid.known is None:
            return cells
        return np.asarray(cells[self._grid.known[cells] < 0])

    def _costs_of_rest(self) -> Floats:
        """Each cell's are less their least, so that sums of them stay small."""
        costs = self._grid.rows(self.rest) + self.prices
        costs[~self.band.is_possible[np.searchsorted(self.band.cells, self.rest)]] = np.inf
        return np.asarray(costs - costs.min(axis=1, keepdims=True))


def rest_searches(
    model: Model, start: Ints, run: Run, solve: Callable[[Search], None], slack: float, opens: bool = True
) -> Iterator[Search]:
    """One of a few passes of TRW-S if it `opens` so, and then one of `solve` if it is needed."""
    bound, stages = -math.inf, [(trws, _FIRST_PASSES), (solve, run.limits.max_iterations)]
    for method, most in stages if opens else stages[1:]:
        energy, size = model.evaluate(start)
        tol = slack / size if slack and energy < math.inf and size else None
        with Search.within(run, model, "auto", tol=tol, max_iterations=most) as search:
            search.offer(start)
            search.raise_bound(bound)
            method(search)
        yield search
        if search.proof() or search.gap < slack:
            return
        run.check_time()
        start, bound = search.labels, search.bound


def present_labels(labels: Ints) -> set[int]:
    """The labels that occur. Runs of equal ones are passed over, which is far quicker than counting."""
    return set(np.unique(np.append(labels[:-1][labels[1:] != labels[:-1]], labels[-1])).tolist())
