"""Edge weights that give way where an image has an edge (Boykov and Jolly 2001)."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.imaging.appearance import with_channels
from dualmrf.imaging.intensities import sample_of, sampled_places
from dualmrf.model.grid import grid_offsets
from dualmrf.model.lattice import Offset, edge_sources
from dualmrf.model.lazy_grid import Cells
from dualmrf.runtime.arrays import Array, Floats, Ints

_WEAKEST_EDGE = 0.02  # of the smoothing, so that noise alone never makes a boundary free
_STRONGEST_EDGE = 10  # times the ninth decile of the contrasts: no edge adds more to their mean
_SURE_JUMPS = 0.55, 0.78  # in a class's probability, over which an edge's weight falls to the next
_SPARED = 0.28
LEAST_CONTRAST = 1e-20
_CHUNK = 2**15  # cells
_NORMALS = 2000


def contrast_weights(
    image: ArrayLike,
    spacing: Sequence[float] | None = None,
    neighbours: int | None = None,
    *,
    has_channels: bool | None = None,
) -> list[Floats]:
    """What `grid` takes as `weights`: near 1 between like neighbours, and near 0 across an edge.

    Args:
        image: (H, W) or (D, H, W), perhaps with a last axis of channels, at any bit depth.
        spacing: the size of a cell along each axis.
        neighbours: as for `grid`. With 18 or 26, a surface costs about the same however it is turned.
        has_channels: by default, a last axis of up to 4 is taken for channels.
    """
    pixels = with_channels(image, has_channels)
    offsets = grid_offsets(pixels.ndim - 1, neighbours)
    shares = direction_weights(offsets, checked_spacing(spacing, pixels.ndim - 1))
    padded = padded_weights(pixels, offsets, shares)
    return [each[edge_sources(offset)] for each, offset in zip(padded, offsets, strict=True)]


def checked_spacing(spacing: Sequence[float] | None, ndim: int) -> Floats:
    """(ndim,), and ones for None."""
    sizes = np.ones(ndim) if spacing is None else as_numbers(spacing, "spacing").astype(float)
    if sizes.shape != (ndim,) or not ((sizes > 0) & (sizes < np.inf)).all():
        raise ValueError(f"spacing must be {ndim} positive numbers, one per axis, not {spacing}")
    return sizes


def direction_weights(offsets: list[Offset], spacing: Floats) -> Floats:
    """The weight of a like pair in each direction: 1 over its length, unless a volume has diagonals.

    A surface with normal n then costs Σ weight × |n · step| for each cell's volume of area (Boykov and
    Kolmogorov 2003). The weights are fitted to make that even, at the mean cost that six neighbours give.
    """
    steps = np.array(offsets) * spacing / spacing.min()
    weights = 1 / np.linalg.norm(steps, axis=1)
    if len(spacing) == 2 or len(offsets) == 3:
        return np.asarray(weights)
    from scipy.optimize import nnls  # slow to import

    normals = np.random.default_rng(0).normal(size=(_NORMALS, 3))
    crossings = np.abs(normals @ steps.T) / np.linalg.norm(normals, axis=1, keepdims=True)
    fitted = nnls(crossings, np.full(_NORMALS, 1.5))[0]  # each axis is crossed half of the time
    alike = np.isclose(np.abs(steps)[:, None], np.abs(steps)).all(axis=2)  # mirror images get one weight
    if np.ptp(spacing) == 0:
        alike = np.isclose(weights[:, None], weights)
    return np.asarray(alike @ fitted / alike.sum(axis=1))


def padded_weights(image: Floats, offsets: list[Offset], scales: Floats) -> Floats:
    """float32 (directions, *shape), as a Lattice holds them, for an image from `with_channels`."""
    is_measured = image[..., 0] != padding_value(sample_of(image.reshape(-1, image.shape[-1])))
    weights = np.zeros((len(offsets), *image.shape[:-1]), np.float32)
    for offset, scale, padded in zip(offsets, scales.tolist(), weights, strict=True):
        tails, heads = edge_ends(offset)
        contrast = squared_steps(image[tails], image[heads], padded[tails])
        if not contrast.size:
            continue
        chosen = np.unravel_index(sampled_places(contrast.size), contrast.shape)
        usual = usual_contrast(contrast[chosen], is_measured[tails][chosen] & is_measured[heads][chosen])
        weigh_contrast(contrast, usual or usual_contrast(contrast) or 1.0, scale)
    return weights


def edge_ends(offset: Offset) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The cells at which the edges of one direction begin, and those at which they end."""
    return edge_sources(offset), edge_sources(tuple(-step for step in offset))


def squared_steps(tails: Floats, heads: Floats, out: Floats | None = None) -> Floats:
    """The contrasts (...) between the pixels (..., channels) at the two ends of edges."""
    contrast: Floats = np.subtract(tails[..., 0], heads[..., 0], out=out)
    np.square(contrast, out=contrast)
    for channel in range(1, tails.shape[-1]):
        contrast += np.square(tails[..., channel] - heads[..., channel])
    return contrast


def weigh_contrast(contrast: Floats, usual: float, scale: float) -> Floats:
    """Turn contrasts into weights of up to about `scale`, in place."""
    contrast *= -0.5 / usual
    np.exp(contrast, out=contrast)
    contrast += _WEAKEST_EDGE
    contrast *= scale
    return contrast


def spare_sure_edges(weights: Floats, offsets: list[Offset], costs: Callable[[Cells], Floats]) -> None:
    """Weaken, in place, the edges between cells that a network is sure are of different classes.

    A thin structure has little inside to pay for its outline. It now stays, while a lone speck still goes.
    """
    size, shape = weights[0].size, weights.shape[1:]
    labels, chances = np.empty(size, np.int16), np.empty(size, np.float32)
    for first in range(0, size, _CHUNK):
        cells = slice(first, min(first + _CHUNK, size))
        labels[cells], chances[cells] = likeliest(costs(cells))
    for padded, offset in zip(weights.reshape(-1, size), offsets, strict=True):
        step = offset[0] * shape[1] + offset[1]
        if not 0 < step < size:  # the picture is too thin for this direction
            continue
        tails = np.flatnonzero(labels[: size - step] != labels[step:])
        padded[tails] *= spared_share(chances[tails], chances[tails + step])


def likeliest(costs: Floats) -> tuple[Ints, Floats]:
    """Each cell's class of least cost, and its probability, from -log p (cells, classes)."""
    best = costs.argmin(axis=1)
    return best, np.exp(-costs[np.arange(len(costs)), best])


def spared_share(chances: Floats, others: Floats) -> Floats:
    """What is left of the weights of edges whose ends are of different classes, with these probabilities."""
    return np.asarray(np.interp(chances + others - 1, _SURE_JUMPS, (1, _SPARED)))


def padding_value(sample: Floats) -> float:
    """The commonest first channel of pixels (n, channels), which is padding's if there is much of it."""
    values, counts = np.unique(sample[:, 0], return_counts=True)
    return float(values[counts.argmax()])


def usual_contrast(sample: Floats, is_measured: Array | None = None) -> float:
    """The mean of contrasts, with neither flat padding nor a few huge edges counting much. 0 if all are.

    `is_measured` is true for the edges that have neither end on the padding.
    """
    if is_measured is not None and np.count_nonzero(sample[is_measured]) > is_measured.sum() / 2:
        sample = sample[is_measured]  # and otherwise it is a drawing, where flat areas are the rule
    if not sample.any():
        return 0.0
    ordered = np.sort(sample[sample > 0])
    decile = ordered[int(0.9 * (len(ordered) - 1))]
    return max(float(np.minimum(sample, _STRONGEST_EDGE * decile).mean()), LEAST_CONTRAST)
