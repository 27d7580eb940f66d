"""The Middlebury MRF benchmark's energies (Szeliski et al. 2008) as plain arrays.

Each is  sum_p unary[p, x_p] + sum_pq weight_pq * min(|x_p - x_q| ** power, cap)
on a 4-connected grid.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.common import DATA, IS_SYNTHETIC

IMAGES = DATA / "vision"


class GridEnergy(NamedTuple):
    unary: np.ndarray  # (H, W, labels)
    vertical: np.ndarray  # (H-1, W) edge weights
    horizontal: np.ndarray  # (H, W-1) edge weights
    power: int
    cap: float

    def evaluate(self, labels: np.ndarray) -> float:
        labels = labels.astype(np.int64)
        total = np.take_along_axis(self.unary, labels[..., None], 2).sum(dtype=np.float64)
        for axis, weight in enumerate((self.vertical, self.horizontal)):
            jump = np.abs(np.diff(labels, axis=axis)) ** self.power
            total += (weight * np.minimum(jump, self.cap)).sum(dtype=np.float64)
        return float(total)


def _read(name: str, mode: str) -> np.ndarray:
    return np.asarray(Image.open(IMAGES / f"{name}.png").convert(mode), dtype=np.int64)


def _half_pixel_range(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(image, ((0, 0), (1, 1), (0, 0)), mode="edge")
    samples = np.stack([image, (image + padded[:, :-2]) // 2, (image + padded[:, 2:]) // 2])
    return samples.min(0), samples.max(0)


def _stereo(
    name: str,
    labels: int,
    data_power: int,
    data_cap: int,
    power: int,
    cap: int,
    weight: int,
    flat_below: int,
    flat_gain: int,
) -> GridEnergy:
    """Birchfield-Tomasi data term; edges inside flat regions weigh `flat_gain` times more."""
    left, right = _read(f"{name}-imL", "RGB"), _read(f"{name}-imR", "RGB")
    (left_lo, left_hi), (right_lo, right_hi) = map(_half_pixel_range, (left, right))
    height, width = left.shape[:2]
    unary = np.full((height, width, labels), data_cap, np.float32)
    for d in range(labels):
        p, q = np.s_[:, d:], np.s_[:, : width - d]
        to_right = np.maximum(left[p] - right_hi[q], right_lo[q] - left[p])
        to_left = np.maximum(right[q] - left_hi[p], left_lo[p] - right[q])
        mismatch = np.minimum(to_right, to_left).clip(min=0) ** data_power
        unary[:, d:, d] = np.minimum(mismatch.sum(2), data_cap)
    flat = [(np.diff(left, axis=axis) ** 2).sum(2) < 3 * flat_below**2 for axis in (0, 1)]
    vertical, horizontal = (np.where(f, weight * flat_gain, weight).astype(np.float32) for f in flat)
    return GridEnergy(unary, vertical, horizontal, power, cap)


def _restoration(name: str, weight: int, cap: float) -> GridEnergy:
    image, known = _read(f"{name}-input", "L"), _read(f"{name}-mask", "L") != 0
    unary = ((image[..., None] - np.arange(256)) ** 2 * known[..., None]).astype(np.float32)
    ones = np.full(image.shape, weight, np.float32)
    return GridEnergy(unary, ones[1:], ones[:, 1:], 2, cap)


ENERGIES = {
    "tsukuba": lambda: _stereo("tsukuba", 16, 1, 765, 1, 2, 20, 8, 2),
    "venus": lambda: _stereo("venus", 20, 2, 256, 2, 7, 50, 0, 1),
    "teddy": lambda: _stereo("teddy", 60, 1, 48, 1, 1, 10, 10, 3),
    "penguin": lambda: _restoration("penguin", 25, 200),
    "house": lambda: _restoration("house", 5, np.inf),
}
if IS_SYNTHETIC:  # the others have only recorded bounds to compare with
    ENERGIES = {name: ENERGIES[name] for name in ("tsukuba", "teddy")}
