"""Where the tiles of a grid lie, and which of them touch. Tiles are numbered in C order."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.model.lattice import Offset
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.chunked import Range


class Crossing(NamedTuple):
    """A box of a tile's cells whose edges in one direction all lead into the same neighbour."""

    neighbour: int
    direction: int
    is_tail: bool  # whether the edges start here
    box: tuple[slice, ...]


class Tiling(NamedTuple):
    chunks: tuple[tuple[int, ...], ...]  # the tiles' lengths along each axis
    offsets: tuple[Offset, ...]  # the directions of the edges

    @property
    def counts(self) -> tuple[int, ...]:
        """How many tiles lie along each axis."""
        return tuple(map(len, self.chunks))

    @property
    def size(self) -> int:
        """The number of tiles."""
        return math.prod(self.counts)

    def places(self) -> Ints:
        """(tiles, axes): each tile's index among the tiles."""
        return np.indices(self.counts).reshape(len(self.chunks), -1).T

    def box(self, number: int) -> list[Range]:
        """A tile's first cell and the one after its last, along each axis."""
        lengths = zip(self.chunks, np.unravel_index(number, self.counts), strict=True)
        return [(sum(each[:at]), sum(each[: at + 1])) for each, at in lengths]

    def ranges(self, axis: int, before: int = 0, after: int = 0, shortfall: int = 0) -> list[Range]:
        """The tiles along an axis, with margins, in an array that is `shortfall` shorter than the grid."""
        ends = [0, *itertools.accumulate(self.chunks[axis])]
        return [
            (max(begin - before, 0), min(end + after, ends[-1] - shortfall))
            for begin, end in itertools.pairwise(ends)
        ]

    def colours(self) -> Ints:
        """A number for each tile, which no neighbour shares."""
        parities = self.places() % 2
        if all(np.count_nonzero(offset) == 1 for offset in self.offsets):
            return np.asarray(parities.sum(axis=1) % 2)
        return np.asarray(parities @ 2 ** np.arange(len(self.chunks)))

    def neighbours(self, number: int) -> list[int]:
        """The tiles that an edge can join to this one, ascending."""
        return sorted({crossing.neighbour for crossing in self.crossings(number)})

    def crossings(self, number: int) -> Iterator[Crossing]:
        """A diagonal edge leaves the tile along any of the axes that it moves along, or along several."""
        place = [int(each) for each in np.unravel_index(number, self.counts)]
        strides = [math.prod(self.counts[axis + 1 :]) for axis in range(len(place))]
        for (direction, offset), sign in itertools.product(enumerate(self.offsets), (1, -1)):
            choices = [
                _along_axis(sign * step, at, count)
                for step, at, count in zip(offset, place, self.counts, strict=True)
            ]
            for choice in itertools.product(*choices):
                moves, box = zip(*choice, strict=True)
                if any(moves):
                    distance = sum(move * stride for move, stride in zip(moves, strides, strict=True))
                    yield Crossing(number + distance, direction, sign > 0, box)


def _along_axis(step: int, place: int, count: int) -> list[tuple[int, slice]]:
    """(by how many tiles, from which cells) a step moves: those that stay, and those that leave."""
    if not step:
        return [(0, slice(None))]
    staying, leaving = (slice(-1), slice(-1, None)) if step > 0 else (slice(1, None), slice(1))
    return [(0, staying), (step, leaving)] if 0 <= place + step < count else [(0, staying)]
