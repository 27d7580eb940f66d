"""Dead-end elimination on a grid (Goldstein 1994), in one pass over its unary costs.

A label is of no use to a cell if it costs more than the cell's cheapest label by at least what the cell's
edges could gain from it. That holds whatever the neighbours do, so it stays true when they are painted.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import PRUNING_MARGIN
from dualmrf.model.lazy_grid import Cells, LazyGrid
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, join
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.run import check_memory, check_time
from dualmrf.runtime.simd import entry
from dualmrf.runtime.threads import for_each


class Band(NamedTuple):
    """Some best labelling has `labels` outside the `cells`, and a possible label in each of those."""

    labels: Ints  # (all cells,): the cheapest, in the smallest unsigned type
    cells: Ints
    is_possible: Bools  # (cells, L)
    unary_energy: float  # of `labels`, without the prices


def find_band(grid: LazyGrid, prices: Floats, margins: Floats, threads: int) -> Band:
    """For the costs plus a price per label, (L,), and any prices within the `margins` of those."""
    gains, count = _gains(grid), grid.lattice.num_labels
    labels, held = np.empty(grid.size, np.min_scalar_type(count - 1)), 0

    def sift(chunk: slice) -> tuple[Ints, Bools, float]:
        nonlocal held
        check_time()
        found = _sift_cells(
            grid, chunk, np.arange(chunk.start, chunk.stop), gains, prices, margins, labels[chunk]
        )
        held += found[0].nbytes + found[1].nbytes
        check_memory(2 * held, "the cells in doubt")
        return found

    cells, possible, energies = zip(*for_each(sift, list(grid.chunks()), threads), strict=True)
    return Band(labels, join(list(cells)), np.concatenate(possible), math.fsum(energies))


def share_in_doubt(grid: LazyGrid) -> float:
    """The share of the cells that a band would hold, from a sample."""
    cells = np.arange(0, grid.size, grid.size // 2000 | 1)
    labels = np.empty(len(cells), np.min_scalar_type(grid.lattice.num_labels - 1))
    prices = np.zeros(grid.lattice.num_labels)
    return len(_sift_cells(grid, cells, cells, _gains(grid), prices, prices, labels)[0]) / len(cells)


def _gains(grid: LazyGrid) -> Floats:
    """[a, b]: the most that an edge of weight 1 can gain when either end moves from label a to b."""
    table = grid.lattice.table()
    if grid.lattice.distance and grid.lattice.distance.power == 1:  # by the triangle inequality
        return table
    sides = np.hstack([table, table.T])
    return np.array([np.abs(sides - row).max(axis=1) for row in sides])


def _sift_cells(
    grid: LazyGrid, which: Cells, cells: Ints, gains: Floats, prices: Floats, margins: Floats, labels: Ints
) -> tuple[Ints, Bools, float]:
    rows = grid.rows(which)
    is_possible, doubtful = np.empty(rows.shape, bool), np.empty(len(rows), np.int64)
    stencil = grid.weights, grid.offsets, np.zeros(0) if grid.outside is None else grid.outside
    count, energy = _sift(rows, cells, *stencil, gains, prices, margins, labels, doubtful, is_possible)
    return doubtful[:count].copy(), is_possible[:count].copy(), energy


@kernel
def _sift(
    rows: Floats, cells: Ints, weights: Floats, offsets: Ints, outside: Floats, gains: Floats, prices: Floats,
    margins: Floats, labels: Array, doubtful: Ints, is_possible: Bools,
) -> tuple[int, float]:  # fmt: skip
    """Returns how many cells are in doubt, and the sum of the cheapest labels' own costs."""
    count, energy, width = 0, 0.0, rows.shape[1]
    for place in range(len(cells)):
        cell = cells[place]
        reach = outside[cell] if len(outside) else 0.0
        for direction in range(len(offsets)):
            reach += abs(weights[direction, cell])
            reach += abs(weights[direction, cell - offsets[direction]]) if cell >= offsets[direction] else 0
        reach *= 1 + PRUNING_MARGIN
        best, least = 0, np.inf
        for label in range(width):
            cost = entry(rows, place * width + label) + entry(prices, label)
            best, least = (label, cost) if cost < least else (best, least)
        rivals, own, row = 0, gains[best], is_possible[count]
        for label in range(width):
            excess = entry(rows, place * width + label) + entry(prices, label) - least
            row[label] = excess < reach * own[label] + margins[best] + margins[label] and label != best
            rivals += row[label]
        labels[place], doubtful[count], row[best] = best, cell, True
        count += rivals > 0
        energy += entry(rows, place * width + best)
    return count, energy
