"""The horse benchmark's features, fixed so that objective values can be compared.

They follow Domke (2013): 100 per pixel and 42 per edge.
"""

from itertools import product

import numpy as np
from scipy.ndimage import sobel
from skimage.feature import hog
from skimage.transform import resize


def pixel_features(image: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 -> (H, W, 100): 64 Fourier terms of colour and position, 36 of HOG."""
    rgb = image / 255.0
    height, width = rgb.shape[:2]
    row, column = np.mgrid[1 : height + 1, 1 : width + 1]
    base = np.dstack([rgb, column / width, row / height])
    angle = np.pi * base @ np.array(list(product((0, 1), repeat=5))).T
    padded = np.pad(rgb, ((4, 4), (4, 4), (0, 0)), mode="reflect")
    blocks = hog(padded, cells_per_block=(2, 2), feature_vector=False, channel_axis=-1)
    gradients = resize(blocks.reshape(*blocks.shape[:2], 36), (height, width), order=1, mode="edge")
    return np.dstack([np.cos(angle), np.sin(angle), gradients]).astype(np.float32)


def edge_features(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """-> vertical (H-1, W, 21) and horizontal (H, W-1, 21); each direction has its own weights."""
    rgb = image / 255.0
    grey = rgb.mean(axis=2)
    slope = np.hypot(sobel(grey, 0), sobel(grey, 1)) / 8
    steps = np.arange(1, 11)

    def between(a: tuple[slice, ...], b: tuple[slice, ...]) -> np.ndarray:
        contrast = np.linalg.norm(rgb[a] - rgb[b], axis=2)[..., None]
        steepest = np.maximum(slope[a], slope[b])[..., None]
        parts = [np.ones_like(contrast), contrast > 0.05 * steps, steepest > 0.02 * steps]
        return np.dstack(parts).astype(np.float32)

    return between(np.s_[:-1, :], np.s_[1:, :]), between(np.s_[:, :-1], np.s_[:, 1:])
