"""One tile's costs, checked and laid out from the chunks that were read for it."""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate import round_off
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.factors.checks import as_numbers, check_costs
from dualmrf.factors.distance import Distance
from dualmrf.factors.table import check_products
from dualmrf.model.lattice import Lattice, Offset, edge_sources
from dualmrf.model.model import Model
from dualmrf.model.tiled.faces import Faces
from dualmrf.model.tiled.tiling import Tiling
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, largest_size, typical_size
from dualmrf.runtime.chunked import Range
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import check_memory

FINITE_EDGES = "the edges of a grid of Dask or Zarr arrays cannot forbid; use a large cost in place of inf"
WIDEST_SCALES = 1e6  # costs so far above the others only pin labels, even if most cells have them


class Recipe(NamedTuple):
    """What all tiles share."""

    tiling: Tiling
    cost: Distance | Floats
    prices: Floats | None = None  # (L,), added to the costs of every cell


class Chunks(NamedTuple):
    """What is read for a tile. Margins of one cell reach into the neighbours, where there are any."""

    number: int
    unary: Array
    weights: list[Array]  # per direction: a number, or with a margin before each axis that it moves along
    mask: Array | None  # with a margin on all sides


class Tile(NamedTuple):
    """A cell outside the mask has no edges, and can take only label 0, at no cost."""

    unary: Floats  # (cells, L)
    weights: Floats  # (directions, *shape), of the edges within the tile
    offsets: list[Offset]
    cost: Distance | Floats
    inside: Bools | None
    faces: Faces

    @property
    def lattice(self) -> Lattice:
        """The edges within the tile."""
        return Lattice(self.offsets, self.weights, self.cost, self.unary.shape[1])

    def model(self, unary: Floats | None = None) -> Model:
        """The tile without its crossing edges, perhaps with other costs (cells, L)."""
        count, width = self.unary.shape
        costs = self.unary if unary is None else unary
        model = Model.from_unary(np.broadcast_to(np.int64(width), count), costs.ravel())
        model.shape, model.lattice = self.weights.shape[1:], self.lattice
        return model

    def small_cost(self) -> float:
        """The size of an ordinary cost, which a gap must be far below to count as round-off. inf if none."""
        sample = self.model().sampled_costs()
        small = round_off.small_cost(sample) if typical_size(sample) < math.inf else math.inf
        small = min(typical_size(self.unary), small)
        edge = typical_size(self.weights) * typical_size(self.lattice.table())
        return edge if small > WIDEST_SCALES * edge else small

    def arrange(self, labels: Ints) -> Ints:
        """Flat labels in the tile's shape and the `label_type`, with -1 outside the mask."""
        arranged = labels.astype(label_type(self.unary.shape[1])).reshape(self.weights.shape[1:])
        return arranged if self.inside is None else np.where(self.inside, arranged, -1)


def label_type(num_labels: int) -> np.dtype[np.integer]:
    """The smallest that holds the labels and -1."""
    return np.min_scalar_type(-num_labels)


def build_tile(chunks: Chunks, recipe: Recipe) -> Tile:
    """Raises ValueError on a cost that is not allowed, and names its place in the whole array."""
    tiling, box = recipe.tiling, recipe.tiling.box(chunks.number)
    shape, width = tuple(end - begin for begin, end in box), chunks.unary.shape[-1]
    check_memory(8 * math.prod(shape) * (width + len(tiling.offsets)), f"a tile of shape {shape}")
    around = (
        None if chunks.mask is None else _with_margins(np.asarray(chunks.mask, bool), box, [2] * len(box))
    )
    inside = None if around is None else around[(slice(1, -1),) * len(box)].copy()
    edges = [
        _edge_weights(given, direction, offset, box, around)
        for direction, (given, offset) in enumerate(zip(chunks.weights, tiling.offsets, strict=True))
    ]
    weights, offsets = _inner_weights(edges, tiling, shape)
    faces = _faces(edges, tiling, chunks.number, shape)
    lattice = Lattice(offsets, weights, recipe.cost, width)
    extremes = np.array(
        [each for w in (weights, faces.weights) for each in (w.min(initial=0), w.max(initial=0))]
    )
    if extremes.max() == np.inf:
        raise UnsupportedModelError(FINITE_EDGES)
    check_products(largest_size(lattice.lookup()[0]), extremes)
    cost = (
        lattice.table() if extremes.min() < 0 else recipe.cost
    )  # a distance's messages need positive weights
    return Tile(_unary(chunks.unary, box, inside, recipe.prices), weights, offsets, cost, inside, faces)


def _with_margins(window: Array, box: list[Range], margins: list[int]) -> Array:
    """A window, with zeros beyond the grid, so that each axis is longer than the tile's by its margin."""
    widths = []
    for (begin, end), margin, length in zip(box, margins, window.shape, strict=True):
        before = int(margin > 0 and begin == 0)
        widths.append((before, end - begin + margin - length - before))
    return np.pad(window, widths) if np.any(widths) else window


def _unary(given: Array, box: list[Range], inside: Bools | None, prices: Floats | None) -> Floats:
    values = as_numbers(given, "unary")
    needed = (*(end - begin for begin, end in box), values.shape[-1])
    if values.shape != needed:
        raise ValueError(f"a chunk of unary has shape {values.shape}, but its Dask array promised {needed}")
    is_single = prices is None and np.can_cast(values.dtype, np.float32)
    unary: Floats = np.array(values, np.float32 if is_single else np.float64, order="C")
    if inside is not None:
        unary[~inside] = 0
    check_costs(unary, "unary", (*(begin for begin, _ in box), 0))
    if prices is not None:
        with rounding_down():
            unary += prices
    if inside is not None:
        unary[~inside] = np.where(np.arange(unary.shape[-1]), np.inf, 0)
    return unary.reshape(-1, unary.shape[-1])


def _edge_weights(
    given: Array, direction: int, offset: Offset, box: list[Range], around: Bools | None
) -> Floats:
    """Along an axis that the direction moves along, entry j is of an edge between the cells j - 1 and j."""
    margins = [abs(step) for step in offset]
    if np.ndim(given):
        weights = _with_margins(as_numbers(given, "weights"), box, margins).astype(np.float64)
    else:
        shape = [end - begin + margin for (begin, end), margin in zip(box, margins, strict=True)]
        weights = np.broadcast_to(np.float64(given), shape)
    if around is not None:
        tails, heads = (around[_toward([sign * step for step in offset], slice(1, -1))] for sign in (-1, 1))
        weights = np.where(tails & heads, weights, 0)
    if np.ndim(given):
        origin = tuple(begin - margin for (begin, _), margin in zip(box, margins, strict=True))
        check_costs(weights, f"weights[{direction}]", origin)
    return weights


def _toward(steps: list[int] | Offset, still: slice = slice(None)) -> tuple[slice, ...]:
    """Drops the first entry of each axis with a step forward, and the last of each with a step back."""
    return tuple(slice(1, None) if step > 0 else slice(-1) if step < 0 else still for step in steps)


def _inner_weights(
    edges: list[Floats], tiling: Tiling, shape: tuple[int, ...]
) -> tuple[Floats, list[Offset]]:
    """Without the directions for which the tile is too thin. The first axis stands in if none is left."""
    kept = [
        (offset, each)
        for offset, each in zip(tiling.offsets, edges, strict=True)
        if all(length > abs(step) for length, step in zip(shape, offset, strict=True))
    ]
    weights = np.zeros((max(len(kept), 1), *shape))
    for target, (offset, each) in zip(weights, kept, strict=False):
        target[edge_sources(offset)] = each[_toward(offset)][edge_sources(offset)]
    return weights, [offset for offset, _ in kept] or [(1,) + (0,) * (len(shape) - 1)]


def _faces(edges: list[Floats], tiling: Tiling, number: int, shape: tuple[int, ...]) -> Faces:
    spans: dict[int, slice] = {}
    cells, weights, is_tail, count = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0, bool)], 0
    for crossing in sorted(tiling.crossings(number), key=lambda each: each[:2]):
        steps = [step if crossing.is_tail else -step for step in tiling.offsets[crossing.direction]]
        own = edges[crossing.direction][_toward(steps)][crossing.box]
        axes = np.ix_(*(np.arange(length)[each] for length, each in zip(shape, crossing.box, strict=True)))
        cells.append(np.asarray(np.ravel_multi_index(axes, shape))[own != 0])
        weights.append(own[own != 0])
        is_tail.append(np.full(len(cells[-1]), crossing.is_tail))
        first = spans[crossing.neighbour].start if crossing.neighbour in spans else count
        count += len(cells[-1])
        spans[crossing.neighbour] = slice(first, count)
    ends: Ints = np.concatenate(cells).astype(np.int32 if math.prod(shape) < 2**31 else np.int64)
    return Faces(number, spans, ends, np.concatenate(weights), np.concatenate(is_tail))
