"""Seeded grids, each in memory and as Dask arrays."""

import dask.array as da
import numpy as np

import dualmrf as dm


def random_twins(seed, longest=(12, 5)):
    """Any shape, chunks, type, neighbourhood, cost and mask. Returns the ordinary model and the tiled one."""
    rng = np.random.default_rng(seed)
    ndim, count = int(rng.integers(2, 4)), int(rng.choice([2, 2, 3, 4]))
    shape = tuple(rng.integers(1, longest[ndim - 2] + 1, ndim).tolist())
    unary = (rng.normal(size=(*shape, count)) * rng.choice([0.3, 1, 5])).astype(
        rng.choice(["f2", "f4", "f8"])
    )
    if rng.random() < 0.3:
        unary[..., 1:][rng.random((*shape, count - 1)) < 0.15] = np.inf
    neighbours = None if rng.random() < 0.6 else 8 if ndim == 2 else int(rng.choice([18, 26]))
    costs = [
        dm.Potts(),
        dm.Potts(),
        dm.TruncatedLinear(2),
        dm.TruncatedQuadratic(3),
        rng.normal(size=(count,) * 2),
    ]
    cost, offsets, least = costs[rng.integers(5)], dm.grid_offsets(ndim, neighbours), 0.2 * (seed % 7 == 0)
    weights = [
        (rng.random(shape - np.abs(offset)) - least) * 1.5 / len(offsets) if rng.random() < 0.7 else 0.2
        for offset in offsets
    ]
    mask = rng.random(shape) < 0.8 if rng.random() < 0.3 else None

    def chunked(array, chance=0.7):
        if not np.ndim(array) or not array.size or rng.random() > chance:
            return array
        return da.from_array(
            array, [int(rng.integers(max(length // 3, 1), length + 1)) for length in array.shape]
        )

    lazy = chunked(unary, 1), cost, list(map(chunked, weights))
    return (
        dm.grid(unary, cost, weights, mask=mask, neighbours=neighbours),
        dm.grid(*lazy, mask=chunked(mask), neighbours=neighbours),
    )


def noisy_costs(shape, count=2, noise=1.0, seed=0):
    """Wavy regions, whose own label is cheaper by 1 before the noise."""
    field = sum(np.sin(axis / (4 + at)) for at, axis in enumerate(np.indices(shape))) / len(shape)
    truth = np.digitize(field, np.linspace(-0.8, 0.8, count + 1)[1:-1])
    return noise * np.random.default_rng(seed).normal(size=(*shape, count)) - (
        truth[..., None] == np.arange(count)
    )


def twins(unary, chunks, *arguments, **keywords):
    return dm.grid(unary, *arguments, **keywords), dm.grid(
        da.from_array(unary, chunks), *arguments, **keywords
    )


def check_answer(whole, result, best):
    """The energy is that of the labels, and nothing that the result claims contradicts the best known one."""
    assert result.energy == np.inf or abs(whole.energy(result.labels.compute()) - result.energy) < 1e-8
    assert result.history["lower_bound"].max() <= best + 1e-13 * abs(best)
    assert result.status != "optimal" or result.energy <= best + 1e-8


def are_equal(first, second):
    return np.array_equal(np.asarray(first), np.asarray(second))
