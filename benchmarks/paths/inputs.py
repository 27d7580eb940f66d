"""Seeded inputs with about `count` variables."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import dualmrf as dm

_TEMPORARY = tempfile.TemporaryDirectory()
FOLDER = Path(_TEMPORARY.name)


def smooth(count, labels, ndim=2, width=3):
    shape = (*[round(count ** (1 / ndim))] * ndim, labels)
    values = gaussian_filter(np.random.default_rng(1).normal(size=shape), width, axes=range(ndim))
    return (values - values.mean()) / values.std()


def noisy(values, noise=1.0, seed=2):
    return values + noise * np.random.default_rng(seed).normal(size=values.shape)


def blobs(count, labels, ndim=2):
    rng, shape = np.random.default_rng(1), (*[round(count ** (1 / ndim))] * ndim, labels)
    values = gaussian_filter(rng.normal(size=shape), 3, axes=range(ndim))
    return values / values.std() + rng.normal(size=shape)


def scene(count, classes, ndim=2):
    """A colour image, its true classes, all of which occur in a large one, and a network's probabilities."""
    scores = smooth(count, classes, ndim, 8 if ndim == 2 else 4)
    truth = scores.argmax(axis=-1)
    truth.flat[0], truth.flat[-1] = 0, 1
    colours = np.random.default_rng(3).uniform(40, 215, (classes, 3))
    image = noisy(colours[truth], 15).clip(0, 255).astype(np.uint8)
    shifted = np.roll(scores, 2, axis=0)
    return image, truth, softmax(noisy(4 * shifted, 0.5), axis=-1).astype(np.float32)


def grid(count, labels, ndim=2, is_masked=False, **keywords):
    unary = blobs(count, labels, ndim)
    return dm.grid(unary, dm.Potts(), 0.5, mask=unary[..., 0] < 1.5 if is_masked else None, **keywords)


def tiled_grid(count, labels):
    """A volume in eight tiles."""
    import dask.array as da

    unary = blobs(count, labels, 3)
    return dm.grid(da.from_array(unary, chunks=(*[len(unary) // 2 + 1] * 3, -1)), dm.Potts(), 0.3)


def graph(count, labels=4, seed=1):
    rng, model = np.random.default_rng(seed), dm.Model(np.full(count, labels))
    tails = np.repeat(np.arange(count), 2)
    model.add_unary(np.arange(count), rng.normal(size=(count, labels)))
    edges = np.stack([tails, (tails + rng.integers(1, 8, len(tails))) % count], axis=1)
    model.add_pairwise(edges, 0.5 * rng.normal(size=(len(edges), labels, labels)))
    return model


def fully_connected(image, probabilities):
    """With the kernels of pydensecrf's example."""
    model = dm.grid(dm.costs_from_probabilities(probabilities, floor=1e-5), weights=0)
    places = np.moveaxis(np.indices(model.shape, np.float32), 0, -1)
    model.add_dense(places / 3, 3)
    model.add_dense(np.dstack([places / 80, image / np.float32(13)]), 10)
    return model


def bayesian_file(count):
    """Each of the variables v0, v1, ... depends on the two before it."""
    rng, path = np.random.default_rng(1), FOLDER / "network.bif"
    lines = [f"variable v{at} {{ type discrete [2] {{ yes, no }}; }}" for at in range(count)]
    lines += [f"probability (v{at}) {{ table 0.3, 0.7; }}" for at in range(2)]
    for at in range(2, count):
        parents = "yes, yes", "yes, no", "no, yes", "no, no"
        chances = zip(parents, rng.integers(1, 99, 4) / 100, strict=True)
        rows = " ".join(f"({states}) {chance}, {1 - chance:.2f};" for states, chance in chances)
        lines.append(f"probability (v{at} | v{at - 2}, v{at - 1}) {{ {rows} }}")
    path.write_text("\n".join(lines))
    return path


def sentences(count):
    """Lists of ten words, and their tags in BIO."""
    rng = np.random.default_rng(1)
    tags = np.array(["O", "B-X", "I-X", "O", "B-Y"])[(np.arange(count) + np.arange(count) // 10 * 3) % 5]
    tags[::10][tags[::10] == "I-X"] = "B-X"
    words = np.char.add(np.where(rng.random(count) < 0.8, tags, "w"), rng.zipf(1.3, count).astype(str))
    return words.reshape(-1, 10).tolist(), tags.reshape(-1, 10).tolist()
