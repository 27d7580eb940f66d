"""One segmentation energy: its lazy grid, the whole model on request, and the solver that suits it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from dualmrf.certificate.results import Progress, Result
from dualmrf.factors.distance import Potts
from dualmrf.imaging import areas, nesting
from dualmrf.imaging.evidence import Evidence, labels_of
from dualmrf.imaging.refining import refined_probabilities
from dualmrf.imaging.scene import Scene
from dualmrf.imaging.solving import SLACK, GridSolver
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.api import minimize
from dualmrf.map.band.counts import CountCosts
from dualmrf.map.band.plain_grids import MOST_LEFT
from dualmrf.map.search import Search
from dualmrf.model.grid import grid
from dualmrf.model.lattice import Lattice, edge_sources
from dualmrf.model.lazy_grid import Cells, LazyGrid
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.memory import require_memory
from dualmrf.runtime.run import Limits, Run, Status

_Labelled = TypeVar("_Labelled", bound=Progress)

_MOST_FOR_ONE_AREA = 3e6  # cells of two classes, up to which `minimize` gets the area, and can prove more
_ALWAYS_LISTED = 200_000  # costs of the cells that cuts leave open
_BYTES_PER_DUAL = 8  # with the whole model, for each cell, label and direction


class SegmentationProblem:
    """Labels index the evidence's classes. Cells outside the region are held to label 0, at no cost."""

    def __init__(
        self, scene: Scene, weights: Floats, area: areas.Area | Mapping[int, areas.Area] | None,
        inside: Mapping[int, int] | None, keeps_flows: bool, evidence: Evidence, known: Ints,
    ) -> None:  # fmt: skip
        """`known` holds class numbers, (*shape), or -1."""
        self._scene, self._evidence, self._area, self._keeps_flows = scene, evidence, area, keeps_flows
        self._known = labels_of(known, evidence.classes).flatten()
        if scene.region is not None:
            self._known[~scene.region.ravel()] = 0
        lattice = Lattice(scene.offsets, weights, Potts(), len(evidence.classes))
        self.grid = LazyGrid(lattice, self._costs, self._known)
        self._areas = self._count_costs()
        self._parents = nesting.parents_of(inside, evidence.classes) if inside else None
        self._solver: GridSolver | None = None
        self._earlier: Result | None = None  # of the whole model
        self._labels: Ints | None = None

    def paint(self, cells: Ints, label: int) -> bool:
        """Hold ascending cells to a label. False if that cannot be done in place."""
        if self._areas:
            return False
        self._known[cells], self._labels = label, None
        if self._solver and len(cells):
            self._solver.paint(cells, label)
        return True

    def model(self) -> Model:
        """The same energy as an ordinary grid model."""
        scene, lattice = self._scene, self.grid.lattice
        require_memory(
            self.grid.size * (12.0 * lattice.num_labels + 8 * len(scene.offsets)), "the whole model"
        )
        costs = self.grid.rows(slice(0, self.grid.size)).reshape(*scene.shape, -1)
        weights = [
            each[edge_sources(offset)] for each, offset in zip(lattice.weights, scene.offsets, strict=True)
        ]
        cost = Potts() if self._parents is None else nesting.contact_costs(self._parents)
        model = grid(costs, cost, weights, mask=scene.region, neighbours=2 * len(scene.offsets))
        for factor in areas.cardinalities(self._areas, scene.size) if self._areas else ():
            model.add_factor(np.arange(scene.size), factor)
        return model

    def solve(self, limits: Limits, callback: Callable[[Progress], object] | None) -> Result:
        """With class numbers as the labels, also for the callback."""
        tell = (lambda now: callback(self._with_classes(now))) if callable(callback) else callback
        run = Search.new_run(limits, tell)
        is_binary = self.grid.lattice.num_labels == 2 and self.grid.size <= _MOST_FOR_ONE_AREA
        has_one_area = self._areas is not None and len(self._areas.limited(self._scene.size)) == 1
        result = None if self._earlier or (is_binary and has_one_area) else self._solve_lazily(run)
        is_stuck = result is not None and result.energy == np.inf and result.status == Status.CONVERGED
        if result is None or is_stuck:  # greedy repair can miss the hard limits, above all with `inside`
            result = self._solve_whole(run, tell)
        self._labels = result.labels
        return self._with_classes(result)

    def probabilities(self) -> Floats:
        """(cells, L), around the best labelling."""
        if self._labels is None:
            self.solve(Limits(), None)
        assert self._labels is not None
        if self._areas and not self._solver:  # `minimize` keeps its price to itself
            self._solve_lazily(Search.new_run(Limits()))
        prices = self._solver.prices if self._solver else np.zeros(self.grid.lattice.num_labels)
        rows = refined_probabilities(self.grid, self._labels.ravel().clip(min=0), prices)
        if self._scene.region is not None:
            rows[~self._scene.region.ravel()] = 0
        return rows

    def _costs(self, cells: Cells) -> Floats:
        rows, region = self._evidence.costs(cells), self._scene.region
        if region is not None:
            rows[~region.ravel()[cells]] = 0
        return rows

    def _count_costs(self) -> CountCosts | None:
        """For the cells of the region."""
        if self._area is None:
            return None
        scene, classes = self._scene, self._evidence.classes
        marked = np.bincount(self._known[self._known >= 0], minlength=len(classes))
        marked[0] -= self.grid.size - scene.size
        costs = areas.count_costs(self._area, classes, marked, scene.size, scene.spacing)
        return costs if len(costs.limited(scene.size)) else None

    def _areas_of_all_cells(self) -> CountCosts | None:
        if self._areas is None:
            return None
        outside = (np.arange(len(self._areas.low)) == 0) * (self.grid.size - self._scene.size)
        high = np.where(self._areas.high < self._scene.size, self._areas.high + outside, self.grid.size)
        return self._areas._replace(
            low=np.where(self._areas.low > 0, self._areas.low + outside, 0), high=high
        )

    def _solve_lazily(self, run: Run) -> Result | None:
        """None if the cuts leave so much open that the whole model is quicker, or are too coarse."""
        solver = self._solver = self._solver or GridSolver(
            self.grid, self._areas_of_all_cells(), self._parents, run.limits, self._keeps_flows
        )

        def progress() -> Progress:
            labels = solver.labels.reshape(self._scene.shape)
            energy, bound = solver.best.value, min(solver.best.bound, solver.best.value)
            return Progress(labels, energy, bound, solver.best.gap, run.iteration, run.seconds)

        def report() -> None:
            run.iteration += 1
            run.record(now := progress())
            if run.notify(now):
                run.stop(Status.INTERRUPTED)

        solver.begin()
        run.keep_informed(progress)
        try:
            with run:
                run.check_limits()
                try:
                    left = solver.fix()
                    if self._suits_whole_model(left, solver.is_precise, run.limits):
                        self._solver = None
                        return None
                    solver.solve(run, report)
                except KeyboardInterrupt:  # it may have come halfway through a change to the flows
                    self._solver = None
                    raise
            status = solver.settle(run)
        finally:
            run.keep_informed(None)
        return self._result(progress(), status, run)

    def _solve_whole(self, run: Run, callback: Callable[[Progress], object] | None) -> Result:
        """A large model of several classes may stop at the same gap as a large rest.

        Without a time limit it also stops when TRW-S stalls. Later stages take far longer for little gain.
        """
        count, is_timed = self.grid.lattice.num_labels, run.limits.time_limit is not None
        is_large = count > 2 and self.grid.size * count > _ALWAYS_LISTED
        ends_early = is_large and not is_timed and not self._areas and self._parents is None
        result = minimize(
            self.model(),
            settings=AutoSettings(most_grid_duals=0) if ends_early else AutoSettings(),
            tol=SLACK if is_large else None,
            time_limit=max(run.seconds_left, 0) if is_timed else None,
            threads=run.limits.threads,
            callback=callback,
            start=self._earlier,
        )
        self._earlier = result if self._keeps_flows else None
        return result

    def _result(self, last: Progress, status: Status, run: Run) -> Result:
        run.record(last)
        count = self.grid.lattice.num_labels
        naming = Model.from_unary(np.broadcast_to(count, self._scene.size), np.zeros(0)).naming
        return Result(
            **vars(last),
            status=status,
            method="graph-cut" if count == 2 else "auto",
            history=run.history,
            relaxed=None,
            state=None,
            naming=dataclasses.replace(naming, mask=self._scene.region),
        )

    def _suits_whole_model(self, left: int, is_precise: bool, limits: Limits) -> bool:
        size, lattice = self.grid.size, self.grid.lattice
        is_nearly_done = is_precise and left <= max(MOST_LEFT * size, _ALWAYS_LISTED / lattice.num_labels)
        if self._areas or self._parents is not None or is_nearly_done:
            return False
        return limits.has_memory(2 * _BYTES_PER_DUAL * size * lattice.num_labels * len(lattice.offsets))

    def _with_classes(self, now: _Labelled) -> _Labelled:
        """With a copy of the labels as class numbers, in the smallest type, and -1 outside the region."""
        classes, region = self._evidence.classes, self._scene.region
        dtype = np.min_scalar_type(classes[-1] if region is None else -classes[-1] - 1)
        has_gaps = classes[-1] >= len(classes)
        numbers = classes.astype(dtype)[now.labels] if has_gaps else now.labels.astype(dtype)
        if region is not None:
            numbers[~region] = -1
        return dataclasses.replace(now, labels=numbers)
