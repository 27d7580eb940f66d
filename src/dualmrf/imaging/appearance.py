"""An image's channels, and the colour histograms of its classes (Boykov and Jolly 2001)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.imaging.intensities import quantiles, sample_of, stretched
from dualmrf.imaging.thin_parts import thin_parts
from dualmrf.model.lazy_grid import Cells
from dualmrf.runtime.arrays import Floats, Ints, first_index
from dualmrf.runtime.chunked import as_dask, is_lazy

_BINS = {1: 128, 2: 64, 3: 32}  # per channel
_STRAY = 0.01  # the share of a class that may have any colour at all
_FARTHEST = 1e6  # in usual ranges, so that a no-data value's square fits float32
# Overruling a hard mask costs about half of a lone cell's boundary. Colour shifts that by a share below 1,
# so that colour alone never overrules the mask.
_MASK_TRUST, _MASK_COLOURS = {2: 2.0, 3: 1.0}, 0.75
_THIN_TRUST = 8.0  # more for a cell of a thin structure, which pays for all of its outline
_NEAR = 10  # in spreads of the objects' colours: histograms are linear this far from them
_FAR = 4  # and end at sinh(4) = 27 times as far


def channels_last(image: ArrayLike, has_channels: bool | None) -> Any:
    """A view of shape (*shape, channels). By default a last axis of up to 4 is taken for channels.

    A Dask array stays one, and is not read. So it keeps an opaque fourth channel, which does no harm.
    """
    values: Any = as_dask(image) if is_lazy(image) else as_numbers(image, "image")
    while values.ndim > 2 + bool(has_channels) and len(values) == 1:  # a batch of one
        values = values[0]
    if has_channels is None:
        if values.ndim == 4 and len(values) <= 4 < values.shape[-1]:  # as a network takes a volume
            values = np.moveaxis(values, 0, -1)
        has_channels = values.ndim == 4 or (values.ndim == 3 and values.shape[-1] <= 4)
        may_be_rgba = has_channels and values.shape[-1] == 4 and not is_lazy(values)
        if may_be_rgba and values[..., 3].min() == values[..., 3].max():
            values = values[..., :3]  # opaque RGBA
    values = values if has_channels else values[..., None]
    if values.ndim not in (3, 4) or values.size == 0:
        raise ValueError(
            f"image must be a picture or a volume, with or without channels, not {np.shape(image)}"
        )
    return values


def with_channels(image: ArrayLike, has_channels: bool | None) -> Floats:
    """As `channels_last`, but in float32, and from 0 to 1 but for outliers. Equal channels become one."""
    values = channels_last(as_numbers(image, "image"), has_channels)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"image{list(first_index(~np.isfinite(values))[:-1])} is not a finite number")
    first, *others = np.moveaxis(values, -1, 0)
    is_grey = all(np.array_equal(first, other) for other in others)
    return stretched(values[..., :1] if is_grey else values, _FARTHEST)


def principal_axes(colours: Floats) -> Floats:
    """(channels, 3): the directions in which the colours, (n, channels), vary most."""
    return np.asarray(np.linalg.eigh(np.cov(colours.T))[1][:, -3:])


class ColourModel:
    """Smoothed colour histograms. Channels beyond three are first reduced to their principal components."""

    def __init__(self, image: Floats, labels: Ints) -> None:
        """The bins of an image (*shape, channels) are finest near the colours of the labels above 0."""
        colours, of_objects = _near_the_objects(image.reshape(-1, image.shape[-1]), labels.ravel())
        if colours.shape[1] > 3:
            components = principal_axes(colours)
            colours, of_objects = colours @ components, of_objects @ components
        self._shape = (_BINS[colours.shape[1]],) * colours.shape[1]
        # A few extreme pixels must not squeeze the rest into one bin, unless they are the object.
        ends = np.vstack([quantiles(sample_of(colours), [0.0005, 0.9995]), of_objects])
        low, high = ends.min(axis=0), ends.max(axis=0)
        scales = self._shape[0] / np.where(high > low, high - low, 1e-6)
        self._bins = np.zeros(len(colours), np.uint16)
        for channel, (start, scale) in enumerate(zip(low.tolist(), scales.tolist(), strict=True)):
            scaled = (colours[:, channel] - start) * scale
            self._bins *= self._shape[0]
            self._bins += scaled.clip(0, self._shape[0] - 1, out=scaled).astype(np.uint16)

    def costs(self, labels: Ints, num_classes: int) -> Callable[[Cells], Floats]:
        """-log p(colour | class), (cells, num_classes), learnt from the labels that are not -1."""
        members = (self._bins[labels.ravel() == label] for label in range(num_classes))
        return self._looked_up([self._class_costs(bins) for bins in members])

    def costs_of_shares(self, cells: Ints, shares: Floats) -> Callable[[Cells], Floats]:
        """Likewise, learnt from some cells, each of which has a share in each class: (cells, classes)."""
        return self._looked_up([self._class_costs(self._bins[cells], own) for own in shares.T])

    def _looked_up(self, columns: list[Floats]) -> Callable[[Cells], Floats]:
        table = np.stack(columns, axis=1, dtype=np.float32)
        return lambda cells: table.take(self._bins[cells], axis=0)

    def costs_of_a_mask(self, labels: Ints, num_classes: int) -> Callable[[Cells], Floats]:
        """Likewise for changing a mask. It says nothing of where it errs, so its classes' colours do."""
        colour_costs, flat, trust = self.costs(labels, num_classes), labels.ravel(), _MASK_TRUST[labels.ndim]

        is_thin = thin_parts(labels).ravel()

        def costs(cells: Cells) -> Floats:
            rows, own = colour_costs(cells), flat[cells].clip(min=0)
            places = np.arange(len(rows)), own
            rows -= rows[places][:, None]
            rows.clip(-_MASK_COLOURS * trust, _MASK_COLOURS * trust, out=rows)
            rows += trust
            rows[is_thin[cells]] += _THIN_TRUST
            rows[places] = 0
            return rows

        return costs

    def _class_costs(self, bins: Ints, weights: Floats | None = None) -> Floats:
        side = self._shape[0]
        density = np.bincount(bins, weights, minlength=side ** len(self._shape)).astype(float)
        for _ in self._shape:  # each product blurs the last axis, which then becomes the first
            planes = density.reshape(-1, *self._shape[-2:])  # too small for BLAS to wake its threads
            density = (planes @ _blur(side)).reshape(-1, side).T.ravel()
        return np.asarray(-np.log(density / max(density.sum(), 1) + _STRAY / len(density)))


@functools.cache
def _blur(side: int) -> Floats:
    """(side, side): a Gaussian along one axis of a histogram, reflected at its ends."""
    width = side / 50
    steps = np.arange(-round(4 * width), round(4 * width) + 1)
    weights = np.exp(-((steps / width) ** 2) / 2)
    padded = np.pad(np.eye(side), [(steps[-1], steps[-1]), (0, 0)], "symmetric")
    return np.asarray(sliding_window_view(padded, len(steps), axis=0) @ (weights / weights.sum()))


def _quartiles(colours: Floats) -> Floats:
    """(2, channels): the first and the third, each of which occurs."""
    return np.sort(colours, axis=0)[[round(share * (len(colours) - 1)) for share in (0.25, 0.75)]]


def _near_the_objects(colours: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Colours (n, channels) on a scale that is linear near the objects' and logarithmic far from them.

    Air, bone and padding then leave most bins to the tissue. Also returns the objects' quartiles on it.
    """
    members = (np.flatnonzero(labels == label) for label in range(1, labels.max() + 1))
    samples = [colours[sample_of(cells)] for cells in members if len(cells)] or [sample_of(colours)]
    quartiles = np.vstack([_quartiles(each) for each in samples])
    low, high = quartiles.min(axis=0), quartiles.max(axis=0)
    steps = np.abs(sample_of(colours[1:]) - sample_of(colours[:-1]))
    noise = float(quantiles(steps[steps > 0], 0.5)) if steps.any() else 1.0
    centre = (low + high) / 2
    scale = _NEAR * max(float((high - low).max()), noise)
    if colours.max() - colours.min() <= scale:  # as in most photographs: no colour is far
        return colours, quartiles

    def warped(values: Floats) -> Floats:
        scaled = (values - centre.astype(values.dtype)) / scale
        return np.asarray(np.arcsinh(scaled, out=scaled).clip(-_FAR, _FAR, out=scaled))

    return warped(colours), warped(quartiles)
