"""A search whose labellings stay on the workers, tile by tile."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Hashable
from typing import Any, NoReturn

from dualmrf.certificate import round_off
from dualmrf.certificate.results import Progress, Result
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.map.search import Search
from dualmrf.map.tiles.checkpoints import Checkpoint
from dualmrf.model.tiled.evaluation import Sum
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.tiled.labels import Packed, lazy_blocks
from dualmrf.model.tiled.tile import WIDEST_SCALES, label_type
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import Run
from dualmrf.runtime.workers import Threads


@dataclasses.dataclass(frozen=True, eq=False)
class TileProgress(Progress):
    """What a callback is given. The energy is inf until every tile has been read."""

    tiles_done: int  # in the step that is under way
    tiles: int


@dataclasses.dataclass(frozen=True)
class TiledLabelling:
    labels: list[Any]  # a handle on each tile's `Packed`
    magnitude: float


class Unnamed:
    """A tiled grid's result is not indexed by variable, since that would read it piece by piece."""

    @property
    def variables(self) -> list[Hashable]:
        self.state_in()

    def state_in(self, *_: Any) -> NoReturn:
        raise UnsupportedModelError("the result of a tiled grid holds a Dask array; index that instead")

    probabilities_in = state_in


class TiledSearch(Search):
    """With `prices`, (L,), it is the search of the model whose cells all cost that much more."""

    model: TiledGrid

    def __init__(
        self, model: TiledGrid, run: Run, method: str, workers: Threads, checkpoint: Checkpoint | None,
        prices: Floats | None = None,
    ) -> None:  # fmt: skip
        self.workers, self.checkpoint, self.prices = workers, checkpoint, prices
        self.small_cost = 0.0
        self._shown: tuple[object, Any] = None, None
        super().__init__(model, run, method)

    @property
    def blocks(self) -> list[Any] | None:
        """The handles of the best labelling, if there is one."""
        point: Any = self.point
        return None if point is None else list(point.labels)

    @property
    def magnitude(self) -> float:
        """The sizes of its energy's terms, added up."""
        return self._magnitude

    def learn_small_cost(self, sizes: list[float]) -> None:
        """From each tile's `small_cost`. Tiles without costs, as outside the mask, have no say."""
        finite = [size for size in sizes if size < math.inf] or [1.0]
        self.small_cost = min(statistics.median(finite), WIDEST_SCALES * min(finite))

    def offer_blocks(self, blocks: list[Any], terms: Sum) -> bool:
        """Keep a labelling, given as a handle per tile, if it is the best so far."""
        point: Any = TiledLabelling(blocks, terms.magnitude)
        return self.keep_if_better(point, terms.energy)

    def replace_blocks(self, blocks: list[Packed]) -> None:
        """Hold the best labelling as values, in place of handles."""
        point: Any = TiledLabelling(blocks, self._magnitude)
        self._best = point, self.energy

    def raise_summed_bound(self, bound: float, magnitude: float) -> None:
        """Take a bound that holds sums of energies, which were rounded to nearest."""
        allowance = 1.2 * round_off.energy_allowance(0, magnitude, 0)
        self.raise_bound(bound - allowance, self.chained_sums(magnitude))

    def result(self) -> Result:
        return self._result_of(self._progress(), Unnamed())

    @property
    def _small_cost(self) -> float:
        return self.small_cost

    @property
    def _typical_cost(self) -> float:
        return self.small_cost

    @property
    def _num_variables(self) -> int:
        return math.prod(self.model.shape)  # since counting the cells of a mask would read it

    def _ensure_labels(self) -> None:
        """Evaluating a labelling takes a pass over the data."""

    def _cost_step(self, least: float) -> float:
        return 0.0

    def _progress(self) -> TileProgress:
        bound = min(self.bound, self.energy)
        figures = self.energy, bound, self.gap, self.run.iteration, self.run.seconds
        return TileProgress(self._lazy_labels(), *figures, self.workers.done, self.workers.expected)

    @functools.cached_property
    def _cheapest(self) -> Any:
        return self.model.cheapest_labels()

    def _lazy_labels(self) -> Any:
        if self.blocks is None:
            return self._cheapest
        if self._shown[0] is not self.point:
            dtype = label_type(self.model.max_labels)
            self._shown = self.point, lazy_blocks(Packed.unpack, self.blocks, self.model.tiling, dtype)
        return self._shown[1]
