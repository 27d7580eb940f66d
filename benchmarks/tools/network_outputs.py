"""Coarse class scores to refine, the usual way of refining them, and scores for the outcome.

Probabilities are float32 with the classes on the last axis.
"""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from benchmarks.common import DATA


def upsampled(logits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    zoom = [*np.divide(shape, logits.shape[:-1]), 1]
    return softmax(ndimage.zoom(logits.astype(np.float32), zoom, order=1, mode="nearest", grid_mode=True), -1)


def horse(number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Image, true mask and a real network's logits at an eighth of the size, for horses 41 to 328."""
    name = f"horse{number:03d}"
    image = np.asarray(Image.open(DATA / f"horses/images/{name}.png").convert("RGB"))
    mask = np.asarray(Image.open(DATA / f"horses/masks/{name}.png").convert("L")) > 127
    odds = np.load(DATA / "horses/network_logits.npz")[name].astype(np.float32)
    return image, mask, np.dstack([np.zeros_like(odds), odds])


def simulated_logits(mask: np.ndarray, seed: int, classes: int = 21, stride: int = 16) -> np.ndarray:
    """A true mask, warped, pooled and blurred. The object is class 1, and the classes above it are absent."""
    rng = np.random.default_rng(seed)
    warp = [ndimage.zoom(rng.normal(size=(6, 8)), np.divide(mask.shape, (6, 8))) for _ in range(2)]
    warped = ndimage.map_coordinates(
        1.0 * mask, np.indices(mask.shape) + 0.4 * stride * np.array(warp), mode="nearest", order=1
    )
    small = Image.fromarray(warped.astype(np.float32)).resize(np.array(mask.shape[::-1]) // stride, Image.BOX)
    share = ndimage.gaussian_filter(np.asarray(small), 1)
    logits = 0.6 * rng.normal(size=(*share.shape, classes)) - 2
    logits[..., 0] += 6 - 4 * share
    logits[..., 1] += 2 + 4 * share
    return logits.astype(np.float32)


def phantom(
    shape: tuple[int, int, int], classes: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A synthetic int16 scan of ellipsoid organs, its true labels, and float16 probabilities.

    The probabilities are confident inside organs, a little misplaced, and noisy at boundaries.
    """
    rng = np.random.default_rng(seed)
    centres, radii = (
        rng.uniform(0.2, 0.8, (classes - 1, 3)) * shape,
        rng.uniform(0.06, 0.16, (classes - 1, 3)) * shape,
    )
    shifts, levels = rng.normal(0, 1, (classes - 1, 3)), rng.permutation(classes) * 25
    image, truth = np.empty(shape, np.int16), np.empty(shape, np.uint8)
    probabilities = np.empty((*shape, classes), np.float16)
    y, x = np.ogrid[: shape[1], : shape[2]]

    def depths(z: int, middles: np.ndarray) -> np.ndarray:
        """Roughly, voxels inside each organ. The background is at depth 0."""
        inside = [
            (1 - np.sqrt(((z - c[0]) / r[0]) ** 2 + ((y - c[1]) / r[1]) ** 2 + ((x - c[2]) / r[2]) ** 2))
            * r.min()
            for c, r in zip(middles, radii, strict=True)
        ]
        return np.dstack([np.zeros(shape[1:]), *inside]).astype(np.float32)

    for z in range(shape[0]):
        truth[z] = depths(z, centres).argmax(-1)
        image[z] = levels[truth[z]] + 8 * rng.standard_normal(shape[1:], np.float32)
        scores = 1.5 * depths(z, centres + shifts)
        scores = np.maximum(scores - scores.max(-1, keepdims=True), -12)
        probabilities[z] = softmax(scores + rng.standard_normal(scores.shape, np.float32), -1)
    return image, truth, probabilities


def pydensecrf(
    image: np.ndarray, probabilities: np.ndarray, width: float = 80, colour: float = 13, weight: float = 10
) -> np.ndarray:
    """Five mean-field steps with the settings of pydensecrf's example."""
    from pydensecrf.densecrf import DenseCRF2D

    rows, columns, classes = probabilities.shape
    crf = DenseCRF2D(columns, rows, classes)
    crf.setUnaryEnergy(
        np.ascontiguousarray(-np.log(probabilities.clip(1e-5)).reshape(-1, classes).T, np.float32)
    )
    crf.addPairwiseGaussian(3, 3)
    crf.addPairwiseBilateral(width, colour, np.array(image, order="C"), weight)
    return np.array(crf.inference(5)).argmax(0).reshape(rows, columns)


def overlap(found: np.ndarray, true: np.ndarray) -> float:
    return (found & true).sum() / (found | true).sum()


def boundary_score(found: np.ndarray, true: np.ndarray, within: float = 2) -> float:
    """The F-measure of boundary pixels that lie near the other mask's boundary."""
    edges = [mask ^ ndimage.binary_erosion(mask, border_value=1) for mask in (found, true)]
    if not edges[0].any():
        return 0.0
    near = [(ndimage.distance_transform_edt(~a)[b] <= within).mean() for a, b in (edges, edges[::-1])]
    return 2 * near[0] * near[1] / max(sum(near), 1e-9)
