"""The client's side of dual decomposition over tiles: rounds of messages for the bound, and then of moves."""

import math
from typing import Any

import numpy as np

from dualmrf.map.tiles import messages, moves
from dualmrf.map.tiles.rounds import Rounds, keep_tiles
from dualmrf.map.tiles.search import TiledSearch
from dualmrf.model.tiled.evaluation import Sum, pick
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, Status

_USUAL_ROUNDS = 200
_STALL = 0.02  # of the gap, gained in a round
_LEAST_GAIN = 1e-5  # of the bound, in a round; with two labels the gap may close, which is worth more
_WORTH_A_CYCLE = 0.05  # of the gap
_MESSAGES_SHARE = 0.6  # of the time that is left, so that moves get their turn


def solve_by_messages(search: TiledSearch, has_moves: bool) -> None:
    """Ends the run."""
    run, limits = search.run, Limits(memory_limit=search.limits.memory_limit, threads=1)
    run.check_limits()
    tiles = keep_tiles(search.model, search.workers, 8, search.prices)
    if not search.small_cost:
        sizes = search.workers.keep_rows(Tile.small_cost, [(tile,) for tile in tiles])
        search.learn_small_cost(search.workers.gather(sizes))
    with run.at_most(_MESSAGES_SHARE if has_moves else 1):
        _raise_bound(search, Rounds(search.model, search.workers, tiles), limits)
    status, tol = run.status, search.limits.tol
    if has_moves and search.blocks and not search.proof() and not search.gap < (tol or 0) * abs(search.bound):
        run.check_time()
        _improve_labels(search, Rounds(search.model, search.workers, tiles), limits)
    run.stop(status)


def _raise_bound(search: TiledSearch, rounds: Rounds, limits: Limits) -> None:
    run, table, due = search.run, search.model.table, list(range(len(rounds.tiles)))
    rounds.work(due, messages.first_offer, search.checkpoint)
    if _offer(search, rounds, rounds.exchange(due, messages.agree_on_prices, table)) == math.inf:
        search.raise_bound(math.inf)  # edges cannot forbid, so some cell has no label
        search.report()
    last, stalls = -math.inf, 0
    least = _LEAST_GAIN if search.limits.tol is None and len(table) > 2 else 0
    while due and stalls < 2:
        rounds.work(due, messages.pass_messages, limits, search.checkpoint)
        reports = rounds.exchange(due, messages.agree_on_prices, table)
        _offer(search, rounds, reports)
        bound = sum_down(np.array([report.bound for report in reports]))
        search.raise_bound(bound)
        run.iteration += 1
        search.report(can_stall=False)
        run.check_limits(_USUAL_ROUNDS)
        is_slow = search.limits.tol != 0 and not bound - last > max(_STALL * search.gap, least * abs(bound))
        last, stalls = bound, stalls + 1 if is_slow else 0
        due = [at for at, report in enumerate(reports) if report.is_due]
    run.stop(Status.CONVERGED)


def _improve_labels(search: TiledSearch, rounds: Rounds, limits: Limits) -> None:
    """Tiles of one colour move at a time, so that the energy never rises."""
    assert search.blocks is not None
    table, colours, everyone = search.model.table, search.model.tiling.colours(), range(len(rounds.tiles))
    rows = list(zip(rounds.tiles, search.blocks, strict=True))
    rounds.take(list(everyone), search.workers.keep_rows(moves.start_from, rows))
    rounds.exchange(everyone, moves.compare_labels, table)
    is_due, before = np.ones(len(colours), bool), math.inf
    while is_due.any() and before - search.energy > _WORTH_A_CYCLE * search.gap:
        before = search.energy
        for colour in np.unique(colours[is_due]):
            chosen = np.flatnonzero(is_due & (colours == colour)).tolist()
            is_due[chosen] = False
            rounds.work(chosen, moves.expand, limits)
            earlier = list(rounds.reports)
            reports = rounds.exchange(chosen, moves.compare_labels, table)
            is_due |= [new.is_due and new is not old for new, old in zip(reports, earlier, strict=True)]
            _offer(search, rounds, reports)
            search.report(can_stall=False)


def _offer(search: TiledSearch, rounds: Rounds, reports: list[Any]) -> float:
    terms = Sum.total(report.terms for report in reports)
    if terms.energy < search.energy or search.blocks is None:
        search.offer_blocks(pick(search.workers, rounds.states, "labels"), terms)
    return terms.energy
