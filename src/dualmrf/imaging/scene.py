"""An image as segmenting sees it: its cells, the region, and the edges between neighbours."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.imaging import contrast, hints
from dualmrf.imaging.appearance import channels_last, with_channels
from dualmrf.model.grid import grid_offsets
from dualmrf.model.lattice import edge_sources
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.memory import require_memory

_BYTES_PER_CELL, _BYTES_PER_CHANNEL = 12, 8
_FAINTEST = 1e-30  # a smoothing of 0 still has edges, since `inside` needs them


def bytes_per_cell(channels: int = 1, directions: int = 4) -> int:
    """The least memory that segmenting takes for each cell. The cells that are in doubt take more."""
    return _BYTES_PER_CELL + _BYTES_PER_CHANNEL * channels + 4 * directions


class Scene:
    """`pixels` is (*shape, channels), from 0 to 1. `shares` has the weight of each of the `offsets`."""

    def __init__(
        self, image: ArrayLike, has_channels: bool | None, mask: ArrayLike | None,
        spacing: Sequence[float] | None, neighbours: int | None,
    ) -> None:  # fmt: skip
        values = channels_last(as_numbers(image, "image"), has_channels)
        self.shape, ndim = values.shape[:-1], values.ndim - 1
        self.offsets = grid_offsets(ndim, 8 if neighbours is None and ndim == 2 else neighbours)
        sizes = contrast.checked_spacing(spacing, ndim)
        self.spacing = None if spacing is None else sizes
        self.shares = contrast.direction_weights(self.offsets, sizes)
        needed = math.prod(self.shape) * bytes_per_cell(values.shape[-1], len(self.offsets))
        require_memory(needed, f"segmenting {'×'.join(map(str, self.shape))} cells")
        self.region = None if mask is None else hints.region_of(mask, self.shape)
        if self.region is not None:  # what lies outside becomes flat padding, which the statistics ignore
            values = np.where(
                self.region[..., None], values, values[np.unravel_index(self.region.argmax(), self.shape)]
            )
        self.pixels = with_channels(values, True)

    @property
    def size(self) -> int:
        """The number of cells in the region."""
        return math.prod(self.shape) if self.region is None else int(np.count_nonzero(self.region))

    def weights(self, smoothing: float, has_contrast: bool) -> Floats:
        """float32 (directions, *shape), as a Lattice holds them. No edge leaves the region."""
        scales = min(max(smoothing, _FAINTEST), 1e30) * self.shares
        if has_contrast:
            weights = contrast.padded_weights(self.pixels, self.offsets, scales)
        else:
            weights = np.zeros((len(self.offsets), *self.shape), np.float32)
        for padded, offset, scale in zip(weights, self.offsets, scales, strict=True):
            tails, heads = edge_sources(offset), edge_sources(tuple(-step for step in offset))
            if not has_contrast:
                padded[tails] = scale
            if self.region is not None:
                padded[tails] *= self.region[tails] & self.region[heads]
        return weights

    def forget_pixels(self) -> None:
        """Free them, once nothing more is to be learnt."""
        self.pixels = self.pixels[:0].copy()

    def cells_at(self, where: Any) -> Ints:
        """The flat, ascending cells of the region that a boolean array or any other index picks."""
        if isinstance(where, np.ndarray) and where.ndim >= len(self.shape) and where.dtype != bool:
            raise TypeError(
                f"where must be a boolean array or an index, not an array of {where.dtype}; try where > 0"
            )
        is_chosen = np.zeros(self.shape, bool)
        try:
            is_chosen[where] = True
        except IndexError as error:
            raise ValueError(f"where does not fit an image of shape {self.shape}: {error}") from None
        cells = np.flatnonzero(is_chosen)
        return cells if self.region is None else cells[self.region.ravel()[cells]]
