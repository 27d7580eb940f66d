"""Strokes that were painted over a picture, as class numbers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dualmrf.formats.images import decoding, read_picture
from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.files import FormatError, PathLike

_MOST_PAINTS = 16
_LUMA = np.array([0.3, 0.59, 0.11])


def read_scribbles(path: PathLike) -> Ints:
    """0 where unmarked, and 1, 2, ... for the classes: as numbered, or else from the darkest paint."""
    values, has_channels, _ = read_picture(path, keeps_alpha=True)
    if has_channels:
        with decoding(path), Image.open(path) as image:
            indices = np.asarray(ImageOps.exif_transpose(image)) if image.mode == "P" else None
        if indices is not None and indices.max() <= 2 and np.mean(indices == 0) > 0.5:
            return indices.astype(np.int64)
    has_channels = values.ndim == 3 and values.shape[-1] in (3, 4) if has_channels is None else has_channels
    if not has_channels and values.dtype != bool and np.isin(values, np.arange(_MOST_PAINTS)).all():
        numbers = np.unique(values[values > 0])
        return np.where(
            values > 0, 1 + np.searchsorted(numbers, values) if numbers.max(initial=0) > 2 else values, 0
        ).astype(np.int64)
    return _classes_of_paints(values if has_channels else values[..., None], path)


def _classes_of_paints(values: Array, path: PathLike) -> Ints:
    """A paint is a colour that fills the inside of strokes. Their soft edges count as unmarked."""
    from scipy.ndimage import minimum_filter  # slow to import

    alpha, colours = (
        (values[..., 3], values[..., :3]) if values.shape[-1] == 4 else (np.ones(values.shape[:-1]), values)
    )
    colours = colours / max(float(colours.max()), 1e-9)
    if Path(path).suffix.lower() in (".jpg", ".jpeg"):
        colours = (colours * 2).round() / 2
    brightness = np.where(alpha > 0, 1 + (colours @ _LUMA if colours.shape[-1] == 3 else colours[..., 0]), 0)
    paints, counts = np.unique(brightness, return_counts=True)
    paper = 0 if paints[0] == 0 else 2 if np.mean(brightness > 1.999) > 0.5 else 1
    if len(paints) > 4:
        flat = brightness[minimum_filter(brightness, 3) == -minimum_filter(-brightness, 3)]
        paints, counts = np.unique(flat, return_counts=True)
        paints = paints[counts >= 5]
    is_paper = np.abs(paints - paper) < 1e-6
    if len(paints) > _MOST_PAINTS or is_paper.all() or (len(paints) > 3 and not is_paper.any()):
        raise FormatError(path, "needs strokes of one flat paint per class, on black, white or transparent")
    paints = paints[~is_paper]
    first = 2 if len(paints) == 1 else 1  # a lone paint marks the object
    return np.where(np.isin(brightness, paints), first + np.searchsorted(paints, brightness), 0)
