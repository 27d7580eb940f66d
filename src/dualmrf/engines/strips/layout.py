"""A grid cut into strips of LANES rows, so that one vector holds a cell from each row of a strip.

A row is one index of the first axis, with the other axes flattened. Each lane lags `lag` cells behind the
one above, which makes the cells of a vector independent. Walking the strips in order, and each strip
through time, is then exactly a walk in C order. Threads take alternate strips, each a little behind the
one before, so they too change nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.model.lattice import Lattice
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.counters import COUNTER_SPACING, claim, publish, wait_for
from dualmrf.runtime.jit import inline

LANES = 16
_SYNC_STEPS = 16  # between two looks at the strip ahead


class Strips(NamedTuple):
    """How a grid's rows are dealt into `number` strips, and where in them a cell's neighbours lie."""

    rows: int
    row_size: int
    lag: int
    number: int
    duration: int  # vectors per strip
    offsets: tuple[int, ...]  # per direction, in cells
    delays: tuple[int, ...]  # per direction, in time
    crossings: tuple[int, ...]  # per direction: 1 if it leads to the next row, and otherwise 0

    @classmethod
    def of(cls, lattice: Lattice) -> "Strips":
        """The layout with the least lag that makes the cells of a vector independent."""
        rows, row_size = lattice.shape[0], lattice.weights[0, 0].size
        crossings = np.array([offset[0] for offset in lattice.offsets])
        along_row = lattice.flat_offsets - crossings * row_size
        lag = 1 + int(np.abs(along_row * crossings).max())
        per_direction = (
            tuple(each.tolist()) for each in (lattice.flat_offsets, along_row + lag * crossings, crossings)
        )
        return cls(rows, row_size, lag, math.ceil(rows / LANES), row_size + (LANES - 1) * lag, *per_direction)

    def locate(self, cells: Ints) -> tuple[Ints, Ints]:
        """For cells of the flattened grid: their vectors, numbered through all strips, and their lanes."""
        rows, columns = np.divmod(cells, self.row_size)
        lanes = rows & (LANES - 1)
        return rows // LANES * self.duration + columns + lanes * self.lag, lanes

    def new_counters(self) -> Ints:
        """The number of tickets claimed, and then how far each strip has come."""
        return np.zeros((self.number + 1) * COUNTER_SPACING, np.int64)


@inline
def cell_at(strips: Strips, strip: int, time: int, lane: int) -> int:
    """The flat index of a lane's cell, or -1 where the lane is outside the grid."""
    row, column = strip * LANES + lane, time - lane * strips.lag
    return row * strips.row_size + column if row < strips.rows and 0 <= column < strips.row_size else -1


@inline
def next_ticket(counters: Ints) -> int:
    """Claim a walk along one strip. Ticket t is strip t % number, in walking order, of pass t // number."""
    return int(claim(counters, 0))


@inline
def keep_in_step(strips: Strips, counters: Ints, ticket: int, done: int) -> None:
    """Call before each step of a walk, and after the last, with the number of steps done."""
    if done % _SYNC_STEPS and done < strips.duration:
        return
    rank = ticket % strips.number
    lead = LANES * strips.lag + _SYNC_STEPS if rank else strips.duration  # a pass follows a finished one
    ahead = (rank if rank else strips.number) * COUNTER_SPACING
    wait_for(counters, ahead, (ticket - 1) * strips.duration + min(done + lead, strips.duration))
    publish(counters, (rank + 1) * COUNTER_SPACING, ticket * strips.duration + done)


@inline
def position(strips: Strips, ticket: int, done: int, is_forward: bool) -> tuple[int, int]:
    """The (strip, time) of a thread that holds this ticket and has done `done` vectors of its strip."""
    rank = ticket % strips.number
    return (rank, done) if is_forward else (strips.number - 1 - rank, strips.duration - 1 - done)
