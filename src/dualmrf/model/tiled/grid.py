"""The model that `grid` makes of Dask or Zarr arrays."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import Cost, UnsupportedModelError
from dualmrf.factors.checks import as_costs, as_numbers
from dualmrf.factors.distance import Distance
from dualmrf.model.lattice import Lattice, Offset
from dualmrf.model.model import Labelling, Model, Variables
from dualmrf.model.tiled.areas import AreaLimit, area_limit_of
from dualmrf.model.tiled.evaluation import evaluate_labels
from dualmrf.model.tiled.tile import FINITE_EDGES, Chunks, Recipe, Tile, build_tile, label_type
from dualmrf.model.tiled.tiling import Tiling
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.chunked import as_dask, dask_array, is_lazy, windows
from dualmrf.runtime.run import Limits, Run, check_memory, check_number
from dualmrf.runtime.workers import Threads, workers_for

_IN_MEMORY = "num_labels", "lattice", "_groups", "_is_merged", "_label_starts", "added_scopes", "mask"
_FIXED = *_IN_MEMORY, "unary", "constant", "energy_limit"  # tiles would ignore a new value


def is_tiled(model: Model, client: object) -> TypeGuard["TiledGrid"]:
    """Whether the model is solved by tiles. Refuses a client for any other."""
    if client is not None and not isinstance(model, TiledGrid):
        raise TypeError("client is for a grid of Dask or Zarr arrays, such as dask.array.from_array makes")
    return isinstance(model, TiledGrid)


class _Arrays(NamedTuple):
    unary: Any
    weights: list[Any]
    mask: Any


class TiledGrid(Model):
    """A grid that reads its costs tile by tile, and never all at once.

    It has `shape`, `energy` and `limit_area`, and `minimize` and `marginals` take it. Whatever needs the
    whole model raises UnsupportedModelError; `compute` gives an ordinary one.
    """

    constant = 0.0

    def __init__(
        self, unary: Any, cost: Distance | Floats, weights: list[Any], offsets: list[Offset], mask: Any,
        neighbours: int | None,
    ) -> None:  # fmt: skip
        """Takes arrays whose shapes were checked. At least one is a Dask array, and none is Zarr's."""
        self.shape = unary.shape[:-1]
        self.variable_names = self.state_names = None
        self.areas: dict[int, AreaLimit] = {}
        self._arrays, self._neighbours = _Arrays(unary, weights, mask), neighbours
        self._directions = [
            at
            for at, offset in enumerate(offsets)
            if np.all(np.abs(offset) < np.array(self.shape)) and (weights[at].ndim or weights[at] != 0)
        ]
        self.tiling = Tiling(_tile_lengths(unary, weights), tuple(offsets[at] for at in self._directions))
        self.cost = cost
        self.table = Lattice([], np.zeros(0), cost, self.max_labels).table()
        numbers = [as_costs(each, f"weights[{at}]") for at, each in enumerate(weights) if not each.ndim]
        if self.table.max() == np.inf or np.inf in numbers:
            raise UnsupportedModelError(FINITE_EDGES)

    def __repr__(self) -> str:
        return f"<Model: a grid of shape {self.shape} in {self.tiling.size} tiles, {self.max_labels} labels>"

    def __getattr__(self, name: str) -> Any:
        if name in _IN_MEMORY:
            _refuse()
        raise AttributeError(f"a grid of Dask or Zarr arrays has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED:
            _refuse()
        super().__setattr__(name, value)

    @functools.cached_property
    def unary(self) -> Floats:
        _refuse()

    @property
    def max_labels(self) -> int:
        return int(self._arrays.unary.shape[-1])

    @property
    def num_variables(self) -> int:
        """With a mask, the first call reads it."""
        return math.prod(self.shape) if self._arrays.mask is None else self._num_inside

    @functools.cached_property
    def _num_inside(self) -> int:
        return int((self._arrays.mask != 0).sum())

    @property
    def variable_ids(self) -> Any:
        """As a Dask array."""
        module, mask = dask_array(), self._arrays.mask
        if mask is None:
            return module.arange(math.prod(self.shape)).reshape(self.shape)
        inside = as_dask(mask != 0)
        return module.where(inside, module.cumsum(inside.ravel()).reshape(self.shape) - 1, -1)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.areas = dict(self.areas)
        return twin

    def compute(self) -> Model:
        """The same model in memory, if it fits."""
        from dualmrf.model.grid import grid  # which imports this file

        check_memory(16 * math.prod(self.shape) * (self.max_labels + len(self._directions)), "the whole grid")
        dask_array()
        import dask

        unary, weights, mask = dask.compute(*self._arrays)
        model = grid(unary, self.cost, weights, mask=mask, neighbours=self._neighbours)
        for label, limit in self.areas.items():
            model.add_factor(np.arange(model.num_variables), limit.as_factor(label, model.num_variables))
        return model

    def limit_area(
        self, label: int, low: float = 0, high: float = math.inf, stiffness: float = math.inf
    ) -> None:
        """From `low` to `high` cells of the whole grid must take the label. This replaces its last limit.

        With a finite stiffness, a count that misses by d costs stiffness × d² instead.
        """
        check_number("label", label, 0, whole=True)
        if label >= self.max_labels:
            raise ValueError(f"label is {label}, but the grid has {self.max_labels} labels")
        check_number("low", low, 0)
        check_number("high", high, low)
        check_number("stiffness", stiffness, 1e-300)
        self.areas[int(label)] = AreaLimit(float(low), float(high), float(stiffness))

    def add_factor(
        self, variables: Variables, cost: ArrayLike | Cost, weights: ArrayLike | None = None
    ) -> None:
        """Only a `Cardinality` or `Linear` on all the variables, which says what `limit_area` can."""
        label, limit = area_limit_of(variables, cost, weights, self.num_variables, self.max_labels)
        if label in self.areas:
            raise UnsupportedModelError(f"the area of label {label} has a limit already")
        self.limit_area(label, *limit)

    def energy(self, labels: Labelling) -> float:
        """E(labels), tile by tile, on Dask's current client if there is one. labels has the grid's shape."""
        with Run(Limits()) as run:
            found = evaluate_labels(self, workers_for(None, run), labels)
            return found.energy + self.area_cost(found.counts)
        raise KeyboardInterrupt

    def area_cost(self, counts: Any) -> float:
        """Of how many cells take each label, (L,)."""
        return math.fsum(limit.cost(counts[label]) for label, limit in self.areas.items())

    def map_tiles(
        self, workers: Threads, function: Callable[..., Any], *arguments: Any,
        beside: list[Any] | None = None, prices: Floats | None = None,
    ) -> list[Any]:  # fmt: skip
        """Handles on function(tile, *arguments), or on function(tile, beside[number], *arguments).

        One task reads a tile and uses it, so only as many are in memory as there are threads.
        """
        tiling, (unary, weights, mask) = self.tiling, self._arrays
        axes = range(len(self.shape))
        columns = [windows(unary, [*map(tiling.ranges, axes), [(0, self.max_labels)]])]
        columns.append([None] * tiling.size if mask is None else self.margined(mask))
        for direction, offset in zip(self._directions, tiling.offsets, strict=True):
            given = weights[direction]
            ranges = [tiling.ranges(axis, abs(step), 0, abs(step)) for axis, step in enumerate(offset)]
            columns.append(windows(given, ranges) if given.ndim else [float(given)] * tiling.size)
        others = [[]] * tiling.size if beside is None else [[each] for each in beside]
        rows = [
            (number, own, inside, edges, others[number])
            for number, (own, inside, *edges) in enumerate(zip(*columns, strict=True))
        ]
        on_tile = functools.update_wrapper(functools.partial(_on_tile, function), function)
        return workers.keep_rows(on_tile, rows, Recipe(tiling, self.cost, prices), arguments)

    def margined(self, values: Any) -> list[Any]:
        """Delayeds of an array of the grid's shape on each tile, and one cell around it."""
        return windows(values, [self.tiling.ranges(axis, 1, 1) for axis in range(len(self.shape))])

    def checked_labels(self, labels: Any) -> Any:
        """The labels as an array of the grid's shape, unread if they are lazy."""
        given = as_dask(labels) if is_lazy(labels) else as_numbers(labels, "labels")
        if given.shape != self.shape:
            raise ValueError(f"labels must have shape {self.shape}, not {given.shape}")
        return given

    def lazy_unary(self) -> tuple[Any, Any]:
        """The costs as a Dask array with a chunk per tile, and likewise the mask, or True."""
        chunks, (unary, _, mask) = self.tiling.chunks, self._arrays
        return as_dask(unary).rechunk((*chunks, -1)), mask is None or as_dask(mask).rechunk(chunks) != 0

    def cheapest_labels(self) -> Any:
        """Each cell's label of least unary cost, as a Dask array."""
        unary, inside = self.lazy_unary()
        return dask_array().where(inside, unary.argmin(axis=-1), -1).astype(label_type(self.max_labels))


def _refuse() -> NoReturn:
    raise UnsupportedModelError(
        "this needs the whole model, but a grid of Dask or Zarr arrays is only read tile by tile; "
        "model.compute() loads one that fits in memory"
    )


def _on_tile(
    function: Callable[..., Any], number: int, unary: Any, mask: Any, weights: list[Any], others: list[Any],
    recipe: Recipe, arguments: tuple[Any, ...],
) -> Any:  # fmt: skip
    tile: Tile = build_tile(Chunks(number, unary, weights, mask), recipe)
    return function(tile, *others, *arguments)


def _tile_lengths(unary: Any, weights: list[Any]) -> tuple[tuple[int, ...], ...]:
    """The chunks of the unary costs if those are lazy, and otherwise those of the first lazy weights."""
    chunks = next(each.chunks for each in (unary, *weights) if is_lazy(each) and each.ndim)
    return tuple(
        tuple(length for length in (*each[:-1], total - sum(each[:-1])) if length)
        for each, total in zip(chunks, unary.shape[:-1], strict=False)
    )
