"""One pass over lazy arrays, block by block, for the statistics that all tiles must share."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Array, Bools, Ints, first_index
from dualmrf.runtime.workers import Threads


class Request(NamedTuple):
    array: Any  # a Dask array (*shape, channels)
    cells: Ints  # (n, axes)
    wants_extremes: bool = False
    region: Any = None  # a Dask array (*shape), outside which no extremes are sought


class Findings(NamedTuple):
    rows: Array  # (n, channels), at the cells that were asked for
    extremes: Array  # (m, channels): from each block, those with its least, greatest and most middling entry
    num_true: int  # in an array of booleans
    first_true: tuple[float, ...]  # its first such cell in C order, or (inf,)


def survey(requests: Sequence[Request], workers: Threads) -> list[Findings]:
    """Reads every block of each array once."""
    plans = [_plan(request) for request in requests]
    parts = iter(workers.gather(workers.keep_rows(_survey_block, [row for rows, _ in plans for row in rows])))
    found = []
    for rows, order in plans:
        samples, extremes, counts, firsts = zip(*itertools.islice(parts, len(rows)), strict=True)
        sample = np.concatenate(samples)[order.argsort()]
        found.append(Findings(sample, np.concatenate(extremes), sum(counts), min(firsts)))
    return found


def _plan(request: Request) -> tuple[list[tuple[Any, ...]], Ints]:
    """The arguments of `_survey_block` for each block, and the order in which those list the cells."""
    array = request.array.rechunk({-1: -1}, method="tasks")
    corners = [np.cumsum((0, *lengths[:-1])) for lengths in array.chunks[:-1]]
    places = [own.searchsorted(each, "right") - 1 for own, each in zip(corners, request.cells.T, strict=True)]
    numbers = np.ravel_multi_index(places, array.numblocks[:-1])
    order = numbers.argsort(kind="stable")
    ends = np.bincount(numbers, minlength=array.npartitions).cumsum()
    cells = np.split(request.cells[order].astype(np.int32), ends[:-1])
    regions = [None] * len(cells)
    if request.region is not None:
        regions = request.region.rechunk(array.chunks[:-1], method="tasks").to_delayed().ravel()
    blocks = zip(array.to_delayed().ravel(), itertools.product(*corners), cells, regions, strict=True)
    return [(*each, request.wants_extremes) for each in blocks], order


def _survey_block(
    block: Array, corner: tuple[int, ...], cells: Ints, inside: Bools | None, wants_extremes: bool
) -> Findings:
    sample = block[tuple((cells - corner).T)]
    extremes = sample[:0]
    if wants_extremes:
        extremes = _extreme_rows(block.reshape(-1, block.shape[-1]) if inside is None else block[inside])
    if block.dtype != bool or not block.any():
        return Findings(sample, extremes, 0, (math.inf,))
    first = np.add(corner, first_index(block)[:-1])
    return Findings(sample, extremes, int(np.count_nonzero(block)), tuple(first.tolist()))


def _extreme_rows(rows: Array) -> Array:
    """NaN counts as both the least and the greatest."""
    if not rows.size:
        return rows.copy()
    entries = rows.astype(np.float32, order="C").ravel()  # half floats are slow to compare
    least, greatest = entries.argmin(), entries.argmax()
    with np.errstate(invalid="ignore", over="ignore"):
        entries -= entries[least] / 2 + entries[greatest] / 2
    middling = np.abs(entries, out=entries).argmin()
    return np.asarray(rows[np.array([least, greatest, middling]) // rows.shape[1]])
