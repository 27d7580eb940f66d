"""Rounds in which tiles work side by side, and then tell their neighbours what happens on their faces.

Every step is a pure function of the handles that it is given. So Dask can keep a tile's state where it was
made, spill it, or make it again after a worker has died, and the answer is the same.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from dualmrf.model.tiled.evaluation import pick
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import check_memory
from dualmrf.runtime.workers import Cluster, Threads


def keep_tiles(
    model: TiledGrid, workers: Threads, bytes_per_cost: int, prices: Floats | None = None
) -> list[Any]:
    """Handles on all `Tile`s. Threads cannot spill, so they refuse what would not fit with its messages."""
    if not isinstance(workers, Cluster):
        directions, cells = len(model.tiling.offsets), math.prod(model.shape)
        try:
            check_memory(cells * directions * (8 + bytes_per_cost * model.max_labels), "keeping all tiles")
        except TooLargeError as error:
            raise TooLargeError(f"{error}; the workers of a dask.distributed.Client spill to disk") from None
    return model.map_tiles(workers, _keep_tile, prices=prices)


def _keep_tile(tile: Tile) -> Tile:
    return tile


class Rounds:
    """A tile has a state, whose `offer` its neighbours read, and a seam, whose `report` the client reads."""

    def __init__(self, model: TiledGrid, workers: Threads, tiles: list[Any]) -> None:
        self.workers, self.tiles = workers, tiles
        self._neighbours = list(map(model.tiling.neighbours, range(len(tiles))))
        self._homes = workers.locate(tiles)
        self._faces = pick(workers, tiles, "faces")
        self.states, self.offers, self.seams, self.reports = ([None] * len(tiles) for _ in range(4))
        self._past: list[Any] = []  # with the old offers, a lost tile can be replayed without its neighbours

    def work(self, chosen: Iterable[int], function: Callable[..., Any], *arguments: Any) -> None:
        """The chosen tiles' states become function(tile, state, seam, *arguments). At first both are None."""
        numbers = list(chosen)
        rows = [(self.tiles[at], self.states[at], self.seams[at]) for at in numbers]
        homes = [self._homes[at] for at in numbers]
        self.take(numbers, self.workers.keep_rows(function, rows, *arguments, homes=homes))

    def take(self, numbers: list[int], states: list[Any]) -> None:
        """Give these tiles new states."""
        offers = pick(self.workers, states, "offer")
        self._past += offers if isinstance(self.workers, Cluster) else []
        for at, state, offer in zip(numbers, states, offers, strict=True):
            self.states[at], self.offers[at] = state, offer

    def exchange(self, chosen: Iterable[int], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Seams at and around the chosen tiles become function(faces, seam, offer, neighbours' offers, ...).

        Returns the latest report of every tile.
        """
        chosen = list(chosen)
        numbers = sorted({at for each in chosen for at in (each, *self._neighbours[each])})
        rows = [
            (self._faces[at], self.seams[at], self.offers[at], [self.offers[n] for n in self._neighbours[at]])
            for at in numbers
        ]
        seams = self.workers.keep_rows(function, rows, *arguments, homes=[self._homes[at] for at in numbers])
        reports = self.workers.gather(pick(self.workers, seams, "report"))
        for at, seam, report in zip(numbers, seams, reports, strict=True):
            self.seams[at], self.reports[at] = seam, report
        for at, home in zip(chosen, self.workers.locate([self.states[at] for at in chosen]), strict=True):
            self._homes[at] = home  # Dask may have moved a tile to an idle worker, where it then stays
        return self.reports
