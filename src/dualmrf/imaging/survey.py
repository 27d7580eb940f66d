"""One pass over lazy arrays, block by block, for the statistics that all tiles must share."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.workers import Threads


class Request(NamedTuple):
    array: Any  # a Dask array (*shape, channels)
    cells: Ints  # (n, axes)
    wants_extremes: bool = False


class Findings(NamedTuple):
    rows: Array  # (n, channels), at the cells that were asked for
    extremes: Array  # (m, channels): from each block, those with its least, greatest and most middling entry
    trues: int  # how many are true, in an array of booleans


def survey(requests: Sequence[Request], workers: Threads) -> list[Findings]:
    """Reads every block of each array once."""
    plans = [_plan(request) for request in requests]
    rows = [
        (block, cells, request.wants_extremes)
        for request, (blocks, _) in zip(requests, plans, strict=True)
        for block, cells in blocks
    ]
    parts, found = iter(workers.gather(workers.keep_rows(_survey_block, rows))), []
    for blocks, order in plans:
        sample, extremes, count = zip(*itertools.islice(parts, len(blocks)), strict=True)
        found.append(Findings(np.concatenate(sample)[order.argsort()], np.concatenate(extremes), sum(count)))
    return found


def _plan(request: Request) -> tuple[list[tuple[Any, Ints]], Ints]:
    """Each block with its own cells, counted from its corner, and the order in which that lists them."""
    array = request.array.rechunk({-1: -1}, method="tasks")
    corners = [np.cumsum((0, *lengths[:-1])) for lengths in array.chunks[:-1]]
    places = [own.searchsorted(each, "right") - 1 for own, each in zip(corners, request.cells.T, strict=True)]
    origins = np.stack([own[each] for own, each in zip(corners, places, strict=True)], axis=1)
    numbers = np.ravel_multi_index(places, array.numblocks[:-1])
    order = numbers.argsort(kind="stable")
    ends = np.bincount(numbers, minlength=array.npartitions).cumsum()
    cells = np.split((request.cells - origins)[order].astype(np.int32), ends[:-1])
    return list(zip(array.to_delayed().ravel(), cells, strict=True)), order


def _survey_block(block: Array, cells: Ints, wants_extremes: bool) -> Findings:
    telling = _telling_cells(block) if wants_extremes else cells[:0]
    count = np.count_nonzero(block) if block.dtype == bool else 0
    return Findings(block[tuple(cells.T)], block[tuple(telling.T)], int(count))


def _telling_cells(block: Array) -> Ints:
    """(3, axes). NaN counts as both the least and the greatest."""
    if not block.size:
        return np.zeros((0, block.ndim - 1), int)
    entries = block.astype(np.float32, order="C").ravel()  # half floats are slow to compare
    least, greatest = entries.argmin(), entries.argmax()
    with np.errstate(invalid="ignore", over="ignore"):
        entries -= entries[least] / 2 + entries[greatest] / 2
    middling = np.abs(entries, out=entries).argmin()
    return np.stack(np.unravel_index([least, greatest, middling], block.shape)[:-1], axis=1)
