"""The scale of an image's values, measured so that hot pixels and a scanner's padding do not set it."""

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.regions import neighbour_pairs

_SAMPLE = 50_000
_FEWEST_LEVELS = 16  # an image with fewer is a drawing, in which every level counts


def sample_of(rows: Array) -> Array:
    """Evenly spread rows of (n, ...), enough for a quantile."""
    return rows[:: len(rows) // _SAMPLE | 1]


def sampled_places(count: int) -> Ints:
    """The positions of the rows that `sample_of` takes from that many."""
    return np.arange(0, count, count // _SAMPLE | 1)


def quantiles(values: Floats, shares: ArrayLike) -> Floats:
    """Along the first axis, as `np.quantile` gives them. A vectorised sort is quicker than its selection."""
    ordered, places = np.sort(values, axis=0), np.multiply(shares, len(values) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return np.asarray(below + ((above - below).T * (places % 1)).T)


def usual_range(image: Array) -> tuple[float, float]:
    """The least and greatest value of (..., H, W, channels), but for lone pixels and flat padding."""
    troughs = peaks = image
    for axis in -3, -2:  # an extreme counts only if it fills 2×2 pixels
        if image.shape[axis] > 1:
            troughs = np.maximum(*neighbour_pairs(troughs, axis))
            peaks = np.minimum(*neighbour_pairs(peaks, axis))
    low, high = float(troughs.min()), float(peaks.max())
    next_low = float(troughs.min(where=troughs > troughs.min(), initial=troughs.max()))
    next_high = float(peaks.max(where=peaks < peaks.max(), initial=peaks.min()))
    if next_low < next_high and _has_many_levels(image):
        # Padding or saturation is one value, far from all the others.
        gap = (next_high - next_low) / 2
        if next_low - low > gap:
            low = next_low
        if high - next_high > gap:
            high = next_high
    return (low, high) if low < high else (float(image.min()), float(image.max()))


def _has_many_levels(image: Array) -> bool:
    return len(np.unique(image.flat[:: image.size // _SAMPLE | 1])) >= _FEWEST_LEVELS


def stretched(image: Array, margin: float) -> Floats:
    """(..., H, W, channels) in float32, whose usual range is 0 to 1. Outliers stay within `margin`."""
    is_narrow = image.dtype.itemsize == 1  # bytes leave no room for outliers
    low, high = (float(image.min()), float(image.max())) if is_narrow else usual_range(image)
    return rescaled(image, low, high, margin)


def rescaled(image: Array, low: float, high: float, margin: float) -> Floats:
    """As `stretched`, with a range that is given."""
    values = np.empty(image.shape, np.float32)
    for part, target in zip(image, values, strict=True) if image.ndim > 3 else [(image, values)]:
        scaled = np.subtract(part, low, dtype=np.float64)  # a slice at a time, to spare memory
        scaled /= high - low or 1
        scaled.clip(-margin, 1 + margin, out=target, casting="same_kind")
    return values
