"""What an image says about its own labelling: where its edges are, and which colours each class has."""

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.model.lattice import Offset
from dualmrf.runtime.arrays import Array, Floats, Ints, first_index

_BINS = {1: 128, 2: 64, 3: 32}  # per channel
_STRAY = 0.01  # the share of a class that may have any colour at all
_WEAKEST_EDGE = 0.02  # of the smoothing, so that noise alone never makes a boundary free


def with_channels(image: ArrayLike, has_channels: bool | None) -> Floats:
    """(*shape, channels) in float32, from 0 to 1. By default a last axis of up to 4 is taken for channels."""
    values = as_numbers(image, "image")
    while values.ndim > 2 + bool(has_channels) and len(values) == 1:  # a batch of one
        values = values[0]
    if has_channels is None:
        if values.ndim == 4 and len(values) <= 4 < values.shape[-1]:  # as a network takes a volume
            values = np.moveaxis(values, 0, -1)
        has_channels = values.ndim == 4 or (values.ndim == 3 and values.shape[-1] <= 4)
        if has_channels and values.shape[-1] == 4 and np.ptp(values[..., 3]) == 0:
            values = values[..., :3]  # opaque RGBA
    values = values if has_channels else values[..., None]
    if values.ndim not in (3, 4) or values.size == 0:
        raise ValueError(
            f"image must be a picture or a volume, with or without channels, not {np.shape(image)}"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"image{list(first_index(~np.isfinite(values))[:-1])} is not a finite number")
    low, high = float(values.min()), float(values.max())
    return np.asarray(np.subtract(values, low, dtype=np.float64) / (high - low or 1), np.float32)


def contrast_weights(image: Floats, offsets: list[Offset], spacing: Floats) -> list[Floats]:
    """Per direction, near 1 between like neighbours and near 0 across an edge, over their distance."""
    weights = []
    for offset in offsets:
        tails, heads = (
            tuple(
                slice(max(-sign * step, 0), size - max(sign * step, 0))
                for step, size in zip(offset, image.shape, strict=False)
            )
            for sign in (1, -1)
        )
        difference = image[tails] - image[heads]
        contrast = np.einsum("...c,...c", difference, difference)
        usual = float(contrast.mean()) if contrast.size else 0
        likeness = np.exp(contrast * (-0.5 / (usual or 1)))
        weights.append((likeness + _WEAKEST_EDGE) * float(spacing.min() / np.linalg.norm(spacing * offset)))
    return weights


class ColourModel:
    """Smoothed colour histograms. Channels beyond three are first reduced to their principal components."""

    def __init__(self, image: Floats) -> None:
        colours = image.reshape(-1, image.shape[-1])
        if colours.shape[1] > 3:
            colours = colours @ np.linalg.eigh(np.cov(colours.T))[1][:, -3:]
        self._shape = (_BINS[colours.shape[1]],) * colours.shape[1]
        # A few extreme pixels, as in medical images, must not squeeze the rest into one bin.
        low, high = np.percentile(colours[:: len(colours) // 100_000 + 1], [0.05, 99.95], axis=0)
        scaled = (colours - low) * (self._shape[0] / np.where(high > low, high - low, 1e-6))
        bins = scaled.clip(0, self._shape[0] - 1).astype(np.int64)
        self._bins = np.ravel_multi_index(tuple(bins.T), self._shape).reshape(image.shape[:-1])

    def costs(self, labels: Ints, num_classes: int) -> Floats:
        """(*shape, num_classes): -log p(colour | class), learnt from the cells whose label is not -1."""
        table: Floats = np.stack([self._class_costs(labels == label) for label in range(num_classes)], axis=1)
        return np.asarray(table.take(self._bins, axis=0))

    def _class_costs(self, members: Array) -> Floats:
        from scipy.ndimage import gaussian_filter  # slow to import

        counts = np.bincount(self._bins[members], minlength=int(np.prod(self._shape))).astype(float)
        density = gaussian_filter(counts.reshape(self._shape), self._shape[0] / 50).ravel()
        return np.asarray(-np.log(density / max(density.sum(), 1) + _STRAY / len(density)))
