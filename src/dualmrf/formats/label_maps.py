"""A rough segmentation or a region, as class numbers, however it was saved."""

import functools
from typing import Any

import numpy as np

from dualmrf.formats.images import check_finite, read_drawing
from dualmrf.formats.paints import as_bytes, colour_codes, without_soft_edges
from dualmrf.formats.picture import Picture, full_scale
from dualmrf.runtime.arrays import Array, Bools
from dualmrf.runtime.files import FormatError, PathLike

_WHITES = 255, 65535
_ROUNDING = 0.01  # what a header's scaling may do to a whole number


def read_labels(path: PathLike, ignored: int | None = None) -> Picture:
    """Values (*shape) of class numbers. A palette gives its indices, and a lone paint is class 1.

    The value `ignored` marks unlabelled cells, so it is no paint and stays as it is.
    """
    picture = read_drawing(path)
    values = _whole_numbers(_numbers(picture, path), path)
    highest = int(values.max())
    if highest in _WHITES and highest != ignored and ((values == 0) | (values == highest)).all():
        values, highest = values > 0, 1
    return picture._replace(values=values.astype(np.min_scalar_type(highest), copy=False), has_channels=False)


def read_region(path: PathLike) -> Picture:
    """Values (*shape) that are true where a mask is not 0."""
    labels = read_labels(path)
    if not labels.values.any():
        raise FormatError(path, "is 0 everywhere, so it leaves nothing to segment")
    return labels._replace(values=labels.values > 0)


def lazy_region(picture: Picture, path: PathLike) -> Picture:
    """`read_region` of a store's picture, whose values are a Dask array. Each block is checked when read."""
    values: Any = picture.values
    inside = functools.partial(_inside, path)
    return picture._replace(values=values.map_blocks(inside, meta=np.empty((0,) * values.ndim, bool)))


def _inside(path: PathLike, block: Array) -> Bools:
    check_finite(block, path)
    return _whole_numbers(block, path) > 0


def _whole_numbers(values: Array, path: PathLike) -> Array:
    if values.dtype.kind == "f":
        whole = np.rint(values)
        if np.abs(values - whole).max() > _ROUNDING:
            raise FormatError(
                path, "must hold whole numbers; a network's scores are --probabilities or --logits"
            )
        values = whole
    if values.min() < 0:
        raise FormatError(path, f"must hold class numbers from 0, not {values.min():g}")
    return values


def _numbers(picture: Picture, path: PathLike) -> Array:
    alpha = picture.alpha
    if picture.indices is not None and (picture.has_channels or np.ptp(picture.values) == 0):
        return picture.indices
    if alpha is not None and alpha.min() < alpha.max():
        is_painted = alpha >= full_scale(alpha) / 2
        is_numbers = not picture.has_channels and picture.values[is_painted].min(initial=1) > 0
        return np.asarray(picture.values * is_painted if is_numbers else is_painted)
    if not picture.has_channels:
        return without_soft_edges(picture.values) if picture.num_axes == 2 else picture.values
    codes = colour_codes(as_bytes(picture.values))
    paints = np.unique(codes)
    if len(paints) > 2 or not np.isin(paints, (0, 0xFFFFFF)).any():
        raise FormatError(
            path, "has several colours or channels; save class numbers, in grey or with a palette"
        )
    return np.asarray(codes != (0 if paints[0] == 0 else 0xFFFFFF))
