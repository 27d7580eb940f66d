"""Solving a tiled grid by nested dissection of its doubt.

Each tile fixes what it can. What is left lies mostly on the faces, and shrinks again when blocks of tiles are
merged. As soon as one process can take all of it, the default solver finishes there.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from dualmrf.map.auto import auto
from dualmrf.map.band.solver import rest_searches
from dualmrf.map.tiles.bands import (
    FEW_COSTS,
    Block,
    Outline,
    Report,
    block_report,
    close_faces,
    patched,
    shrink_tile,
)
from dualmrf.map.tiles.rest import Costs, Rest, most_cells, proved_gap, shrink_rest
from dualmrf.map.tiles.search import TiledSearch
from dualmrf.model.tiled.evaluation import Sum, pick
from dualmrf.model.tiled.labels import Packed
from dualmrf.runtime.arrays import Ints, starts_of
from dualmrf.runtime.run import Limits, Status

_MOST_LEFT = 0.1  # of the cells, with more than two labels; messages on whole tiles are quicker than more
_EASY_SHARE = 0.25  # of the most that one process may take; a larger rest is first shrunk in parallel


class _Level(NamedTuple):
    blocks: list[Any]  # handles on `Block`s
    places: Ints  # (blocks, axes), in a grid of blocks
    reports: list[Report]
    members: list[Ints]  # per block: those of the level below that it was merged from

    @property
    def sizes(self) -> Ints:
        return np.array([report.size for report in self.reports])


def solve_by_merging(search: TiledSearch) -> None:
    """Ends the run, unless too much stays in doubt. Then it leaves a labelling, and perhaps a bound."""
    dissection = _Dissection(search)
    if dissection.shrink_tiles() and dissection.merge():
        dissection.finish()


class _Dissection:
    def __init__(self, search: TiledSearch) -> None:
        self._search, self._workers, model = search, search.workers, search.model
        self._costs = Costs(model.cost, model.table)
        self._limits = Limits(memory_limit=search.limits.memory_limit, threads=1)
        self._shared = self._costs, 2 * len(model.tiling.offsets), self._limits
        self._outlines: list[Any] = []
        self._levels: list[_Level] = []

    def shrink_tiles(self) -> bool:
        """The first round. False if it leaves too much."""
        search, workers, model = self._search, self._workers, self._search.model
        bands = model.map_tiles(workers, shrink_tile, self._limits, search.checkpoint, prices=search.prices)
        self._outlines = outlines = pick(workers, bands, "outline")
        rows = [(own, [outlines[at] for at in model.tiling.neighbours(n)]) for n, own in enumerate(bands)]
        blocks = workers.keep_rows(close_faces, rows, *self._shared)
        del bands, rows  # so that each tile's faces go as soon as they are closed
        reports = self._add_level(blocks, model.tiling.places(), [])
        guess = Sum.total(report.guess for report in reports)
        search.learn_small_cost([report.small_cost for report in reports])
        search.offer_blocks(pick(workers, outlines, "labels"), guess)
        if guess.energy == math.inf:  # edges cannot forbid, so some cell has no label
            search.raise_bound(math.inf)
        self._report()
        size, width = int(self._levels[0].sizes.sum()), model.max_labels
        is_few = width == 2 or size * width <= FEW_COSTS or size <= _MOST_LEFT * math.prod(model.shape)
        return is_few and self._error() < math.inf

    def merge(self) -> bool:
        """Rounds on ever larger blocks, until one process can take the rest. False if it never can."""
        most = most_cells(self._limits, self._search.model.max_labels)
        while (level := self._levels[-1]).sizes.sum() > _EASY_SHARE * most:
            places, owners = _coarser(level.places, level.sizes, _EASY_SHARE * most)
            if len(places) == 1 or np.bincount(owners, level.sizes).max() > most:
                return bool(level.sizes.sum() <= most)
            self._search.run.check_limits()
            members: list[Ints] = [np.flatnonzero(owners == block) for block in range(len(places))]
            rows = [([level.blocks[at] for at in each],) for each in members]
            self._add_level(self._workers.keep_rows(_merge_blocks, rows, *self._shared), places, members)
            self._report()
        return True

    def finish(self) -> None:
        """Solve what is left here, where limits, Ctrl-C and the callback work as on any model."""
        search, run = self._search, self._search.run
        run.check_limits()
        rest = Rest.joined([block.shrunk.rest for block in self._workers.gather(self._levels[-1].blocks)])
        if not len(rest.unary):
            self._offer(np.zeros(0, np.int64), Sum(), 0.0)
            run.stop(Status.CONVERGED)
        model, slack = rest.model(self._costs), (search.limits.tol or 0) * abs(search.bound)
        for found in rest_searches(model, rest.unary.argmin(axis=1), run, auto, slack, model.max_labels > 2):
            self._offer(found.labels, Sum(*model.evaluate(found.labels)), proved_gap(found))
            run.check_limits()
        run.stop(Status.CONVERGED)

    def _add_level(self, blocks: list[Any], places: Ints, members: list[Ints]) -> list[Report]:
        reports = self._workers.gather(pick(self._workers, blocks, "report"))
        self._levels.append(_Level(blocks, places, reports, members))
        return reports

    def _settled(self) -> Sum:
        return Sum.total(report.settled for level in self._levels for report in level.reports)

    def _error(self) -> float:
        return math.fsum(report.error for level in self._levels for report in level.reports)

    def _report(self) -> None:
        settled, least = self._settled(), Sum.of(np.array([each.least for each in self._levels[-1].reports]))
        bound = settled.energy + least.energy - self._error()
        self._search.raise_summed_bound(bound, settled.magnitude + least.magnitude)
        self._search.run.iteration += 1
        self._search.report(can_stall=False)

    def _offer(self, labels: Ints, terms: Sum, gap: float) -> None:
        search, total = self._search, Sum.total([self._settled(), terms])
        if total.energy < search.energy:
            search.offer_blocks(self._tile_labels(labels), total)
        search.raise_summed_bound(total.energy - gap - self._error(), total.magnitude)
        search.run.iteration += 1
        search.report(can_stall=False)

    def _tile_labels(self, labels: Ints) -> list[Any]:
        """Hand the labels of the last rest down the levels. Nothing waits for the workers."""
        labels = labels.astype(np.min_scalar_type(-len(self._costs.table)))
        starts = starts_of(self._levels[-1].sizes).tolist()
        given: list[tuple[Any, slice]] = [(labels[a:b], slice(None)) for a, b in itertools.pairwise(starts)]
        for level, below in zip(self._levels[:0:-1], self._levels[-2::-1], strict=True):
            rows = [(block, *own) for block, own in zip(level.blocks, given, strict=True)]
            found, sizes = self._workers.keep_rows(_hand_down, rows), below.sizes
            parts = {}
            for handle, members in zip(found, level.members, strict=True):
                starts = starts_of(sizes[members]).tolist()
                parts.update(
                    {at: (handle, slice(*starts[n : n + 2])) for n, at in enumerate(members.tolist())}
                )
            given = [parts[at] for at in range(len(sizes))]
        tiles = zip(self._outlines, self._levels[0].blocks, given, strict=True)
        return self._workers.keep_rows(_label_tile, [(outline, block, *own) for outline, block, own in tiles])


def _coarser(places: Ints, sizes: Ints, easy: float) -> tuple[Ints, Ints]:
    """The places of blocks twice as long, or longer while they stay easy, and each old one's block."""
    shift = 1
    while np.bincount(np.unique(places >> shift + 1, axis=0, return_inverse=True)[1], sizes).max() <= easy:
        shift += 1
    coarse, owners = np.unique(places >> shift, axis=0, return_inverse=True)
    return coarse, owners


def _merge_blocks(blocks: list[Block], costs: Costs, degree: int, limits: Limits) -> Block:
    shrunk = shrink_rest(Rest.joined([block.shrunk.rest for block in blocks]), costs, degree, limits)
    return Block(shrunk, block_report(shrunk, costs.table))


def _hand_down(block: Block, labels: Ints, span: slice) -> Ints:
    return block.shrunk.labels_from(labels[span]).astype(labels.dtype)


def _label_tile(outline: Outline, block: Block, labels: Ints, span: slice) -> Packed:
    return patched(outline, _hand_down(block, labels, span))
