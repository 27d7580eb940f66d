"""Limits on areas over all the tiles: one more price for each limited label, and a repair of what is left."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualmrf.map.band.counts import CountCosts, repair_counts
from dualmrf.map.band.prices import PriceSearch
from dualmrf.map.tiles.search import TiledSearch
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.model.tiled.evaluation import Sum, count_labels, evaluate_blocks
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.tiled.labels import Packed
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import Status

_USUAL_TRIALS = 30
_TRIALS_SHARE = 0.8  # of the time, so that the repair gets its turn
_REPAIRS = 8


class _Trial(NamedTuple):
    """The best labelling under some prices."""

    blocks: list[Any]
    counts: Ints  # (tiles, L)
    terms: Sum  # without the prices


def search_prices(search: TiledSearch, solve: Callable[[TiledSearch], None]) -> None:
    """Each iteration solves all the tiles under one set of prices. Ends the run."""
    run, size = search.run, search.model.num_variables
    costs, trials = _count_costs(search.model), []
    lows, highs = costs.hard_limits()
    if (lows > highs).any() or lows.sum() > size or highs.sum() < size:
        search.raise_bound(math.inf)
        search.report()
    with run.at_most(_TRIALS_SHARE):
        trials.append(_try_prices(search, solve, costs, np.zeros(len(lows))))
        prices = PriceSearch(size, costs, search.small_cost)
        while prices.advance(trials[-1].terms.energy, trials[-1].counts.sum(axis=0)):
            run.check_limits(_USUAL_TRIALS)
            trials.append(_try_prices(search, solve, costs, prices.prices))
    status, tol = run.status, search.limits.tol or 0
    goals = [(lows, highs), (costs.low.round(), costs.high.round())]
    for goal in goals[: 1 + (costs.stiffness < np.inf).any()]:
        misses = [np.abs(_misses(each.counts, *goal)).sum() for each in trials]
        if any(misses) and not search.proof() and not search.gap < tol * abs(search.bound):
            run.check_time()
            _repair(search, trials[int(np.argmin(np.where(misses, misses, np.inf)))], trials, *goal)
    run.stop(status)


def _count_costs(model: TiledGrid) -> CountCosts:
    size, width = model.num_variables, model.max_labels
    costs = CountCosts(np.zeros(width), np.full(width, float(size)), np.full(width, np.inf))
    for label, (low, high, stiffness) in model.areas.items():
        is_hard = stiffness == math.inf
        costs.low[label] = math.ceil(min(low, size + 1)) if is_hard else low
        costs.high[label] = math.floor(min(high, size)) if is_hard else min(high, max(size, low))
        costs.stiffness[label] = stiffness
    return costs


def _try_prices(
    search: TiledSearch, solve: Callable[[TiledSearch], None], costs: CountCosts, prices: Floats
) -> _Trial:
    run, workers, checkpoint = search.run, search.workers, search.checkpoint
    checkpoint = checkpoint and checkpoint._replace(prefix=f"trial{run.iteration}-")
    child = run.child(("energy", "lower_bound"), max_iterations=None)
    priced = TiledSearch(search.model, child, search.method, workers, checkpoint, prices)
    with child:
        solve(priced)
    search.method, search.small_cost = priced.method, search.small_cost or priced.small_cost
    magnitude = priced.magnitude + float(np.abs(prices) @ costs.high)
    search.raise_summed_bound(priced.bound + costs.dual(prices), magnitude)
    if priced.blocks is None:
        run.stop(Status.TIME_LIMIT)
    counts = np.array(workers.gather(workers.keep_rows(_count, [(b,) for b in priced.blocks], len(prices))))
    trial = _Trial(priced.blocks, counts, Sum(priced.energy - float(prices @ counts.sum(axis=0)), magnitude))
    run.iteration += 1
    _offer(search, trial.blocks, trial.terms, counts.sum(axis=0))
    return trial


def _offer(search: TiledSearch, blocks: list[Any], terms: Sum, counts: Ints) -> None:
    cost = search.model.area_cost(counts)
    search.offer_blocks(blocks, Sum.total([terms, Sum(cost, cost)]))
    search.report(can_stall=False)


def _misses(counts: Ints, lows: Floats, highs: Floats) -> Floats:
    totals = counts.sum(axis=0)
    return np.asarray(totals - totals.clip(lows, highs))


def _repair(search: TiledSearch, trial: _Trial, trials: list[_Trial], lows: Floats, highs: Floats) -> None:
    """Each tile makes up for its part of the miss. Those whose counts follow the price best go first."""
    workers, blocks, counts = search.workers, trial.blocks, trial.counts
    distances = sorted((np.abs(each.counts - counts).sum(axis=1) for each in trials), key=np.sum)
    parts = next(
        (each for each in distances if each.sum() >= np.abs(_misses(counts, lows, highs)).sum()), None
    )
    can_move = np.ones(len(counts), bool)
    for _ in range(_REPAIRS):
        misses = _misses(counts, lows, highs)
        label = int(np.abs(misses).argmax())
        room = counts[:, label] if misses[label] > 0 else counts.sum(axis=1) - counts[:, label]
        parts = room * can_move if parts is None else parts
        if not misses.any() or not parts.any():
            break
        low, high = (counts + _apportion(each - counts.sum(axis=0), parts) for each in (lows, highs))
        orders = [
            [block, own] for block, own in zip(blocks, np.stack([low, np.maximum(low, high)], 1), strict=True)
        ]
        blocks = search.model.map_tiles(workers, _repair_tile, beside=workers.keep_rows(_paired, orders))
        counts = np.array(workers.gather(workers.keep_rows(_count, [(b,) for b in blocks], len(lows))))
        can_move &= (low[:, label] <= counts[:, label]) & (
            counts[:, label] <= np.maximum(low, high)[:, label]
        )
        parts = None
    found = evaluate_blocks(search.model, workers, blocks)
    _offer(search, found.labels, Sum(found.energy, found.magnitude), found.counts)


def _apportion(amounts: Floats, parts: Ints) -> Floats:
    """(tiles, L): whole numbers in proportion to the parts, which add up to the amounts, (L,)."""
    ends = np.round(np.cumsum(parts)[:, None] / parts.sum() * amounts.clip(-(2.0**52), 2.0**52))
    return np.asarray(np.diff(ends, axis=0, prepend=0))


def _count(labels: Packed, num_labels: int) -> Ints:
    return count_labels(labels.unpack(), num_labels)


def _paired(labels: Packed, limits: Floats) -> tuple[Packed, Floats]:
    return labels, limits


def _repair_tile(tile: Tile, order: tuple[Packed, Floats]) -> Packed:
    """Cells outside the mask count as label 0, which they cannot leave."""
    packed, (low, high) = order
    labels, width = packed.flat(), len(low)
    counts = count_labels(labels, width)
    outside = counts - _count(packed, width)
    repair_counts(
        LazyGrid(tile.lattice, lambda cells: tile.unary[cells]), labels, counts, low + outside, high + outside
    )
    return Packed.of(tile.arrange(labels))
