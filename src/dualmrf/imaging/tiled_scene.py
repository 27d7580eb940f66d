"""An image that is too large to load, and the lazy weights of its edges.

Contrast is measured on the same cells as in memory, across the whole image, so the weights have no seams.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualmrf.imaging import contrast
from dualmrf.imaging.intensities import rescaled, sampled_places
from dualmrf.imaging.survey import Findings, Request, survey
from dualmrf.imaging.tiled_scores import Chunks
from dualmrf.model.grid import grid_offsets
from dualmrf.model.lattice import Offset
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, first_index
from dualmrf.runtime.chunked import dask_array
from dualmrf.runtime.workers import Threads

_FARTHEST = 1e6  # in usual ranges, so that a no-data value's square fits float32


def sampled_cells(shape: tuple[int, ...]) -> Ints:
    """(n, axes): the cells at `sampled_places`."""
    return np.stack(np.unravel_index(sampled_places(math.prod(shape)), np.maximum(shape, 1)), axis=1)


class TiledScene:
    """As `Scene`, for Dask arrays: an image (*shape, channels), and a mask (*shape) or None.

    `learn` must be given the answers to `requests`, before `size` and `weights` are used.
    """

    def __init__(
        self, image: Any, mask: Any, spacing: Sequence[float] | None, neighbours: int | None
    ) -> None:
        self.shape, ndim = image.shape[:-1], image.ndim - 1
        self.offsets = grid_offsets(ndim, 8 if neighbours is None and ndim == 2 else neighbours)
        sizes = contrast.checked_spacing(spacing, ndim)
        self.spacing = None if spacing is None else sizes
        self._shares = contrast.direction_weights(self.offsets, sizes)
        if mask is not None and mask.shape != self.shape:
            raise ValueError(f"the mask has shape {mask.shape}, but the image has {self.shape}")
        self._image, self.region = image, None if mask is None else mask > 0
        self._cells = [sampled_cells(self.shape)]  # and then the tails and the heads of each direction
        for offset in self.offsets:
            corners = sampled_cells(tuple(np.subtract(self.shape, np.abs(offset)).tolist()))
            self._cells += [corners + np.maximum(np.multiply(sign, offset), 0) for sign in (-1, 1)]
        self.size = math.prod(self.shape)

    def requests(self) -> list[Request]:
        """What has to be read first."""
        cells = np.concatenate(self._cells)
        masks = [] if self.region is None else [Request(self.region[..., None], cells)]
        return [Request(self._image, cells), *masks]

    def learn(self, workers: Threads, image: Findings, mask: Findings | None = None) -> None:
        """Measure the usual contrast of each direction."""
        rows, cells = image.rows, np.concatenate(self._cells)
        if mask is not None:  # what lies outside becomes flat padding, as in a `Scene`
            if not mask.num_true:
                raise ValueError("the mask is empty")
            self.size, inside = mask.num_true, mask.rows
            self.is_sampled_inside = inside[: len(self._cells[0]), 0]  # for each of the `sampled_cells`
            rows = np.where(inside, rows, self._pixel(mask.first_true, workers))
            cells = np.where(inside, cells, np.array(mask.first_true, int))
        if not np.isfinite(rows).all():
            raise _not_finite(cells[first_index(~np.isfinite(rows))[0]])
        self._range = _middle_range(rows)
        pixels = rescaled(rows, *self._range, _FARTHEST)
        sample, *ends = np.split(pixels, np.cumsum(list(map(len, self._cells[:-1]))))
        padding = contrast.padding_value(sample)
        self._usual = []
        for tails, heads in zip(ends[::2], ends[1::2], strict=True):
            is_measured = (tails[:, 0] != padding) & (heads[:, 0] != padding)
            usual = contrast.usual_contrast(contrast.squared_steps(tails, heads), is_measured)
            self._usual.append(usual or contrast.LEAST_CONTRAST)  # on a flat image, any step is an edge

    def weights(self, smoothing: float, tiles: Chunks, costs: Any = None) -> list[Any]:
        """What `grid` takes, in float32. With lazy `costs`, sure edges are spared, as in a flat picture."""
        inside = () if self.region is None else (self.region.rechunk(tiles, method="tasks")[..., None],)
        image = self._image.rechunk((*tiles, -1), method="tasks")
        pixels = dask_array().map_blocks(_pixels, image, *inside, span=self._range, meta=_like(image.ndim))
        layers = [pixels]
        if costs is not None:
            layers.append(costs.map_blocks(_sureness, chunks=(*tiles, (2,)), meta=_like(costs.ndim)))
        weights = []
        for offset, share, usual in zip(self.offsets, self._shares.tolist(), self._usual, strict=True):
            ends = [end for layer in layers for end in _ends(layer, offset)]
            weigh = functools.partial(_weights, usual, min(smoothing, 1e30) * share)
            weights.append(
                dask_array().map_blocks(weigh, *ends, drop_axis=len(offset), meta=_like(len(offset)))
            )
        return weights

    def _pixel(self, cell: tuple[float, ...], workers: Threads) -> Array:
        alone = self._image[tuple(slice(at, at + 1) for at in cell)]
        return survey([Request(alone, np.zeros((1, len(cell)), int))], workers)[0].rows


def _like(ndim: int) -> Floats:
    return np.empty((0,) * ndim, np.float32)


def _middle_range(rows: Array) -> tuple[float, float]:
    """Weights do not depend on the scale of the values, but float32 needs one that outliers have not set."""
    levels = np.unique(rows).astype(float)
    return levels[len(levels) // 4], levels[-1 - len(levels) // 4]


def _not_finite(cell: Ints) -> ValueError:
    return ValueError(f"image{cell.tolist()} is not a finite number")


def _pixels(
    block: Array, inside: Bools | None = None, *, span: tuple[float, float], block_info: Any = None
) -> Floats:
    block = block if inside is None else np.where(inside, block, block.dtype.type(0))
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        corner = [begin for begin, _ in block_info[0]["array-location"]]
        raise _not_finite(np.add(corner, first_index(~np.isfinite(block)))[:-1])
    return rescaled(block, *span, _FARTHEST)


def _sureness(costs: Floats) -> Floats:
    """(*shape, 2): the likeliest class, and its probability."""
    found = contrast.likeliest(costs.reshape(-1, costs.shape[-1]))
    return np.stack(found, axis=1, dtype=np.float32).reshape(*costs.shape[:-1], 2)


def _ends(values: Any, offset: Offset) -> tuple[Any, ...]:
    """The values at the tails and at the heads of one direction's edges, in the same chunks."""
    tails, heads = (values[cells] for cells in contrast.edge_ends(offset))
    return tails, heads.rechunk(tails.chunks, method="tasks")


def _weights(usual: float, scale: float, tails: Floats, heads: Floats, *sureness: Floats) -> Floats:
    weights = contrast.weigh_contrast(contrast.squared_steps(tails, heads), usual, scale)
    if sureness:
        own, other = sureness
        differs = own[..., 0] != other[..., 0]
        weights[differs] *= contrast.spared_share(own[differs, 1], other[differs, 1])
    return weights
