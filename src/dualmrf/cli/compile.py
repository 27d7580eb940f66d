"""`dualmrf compile`: compiling the usual kernels ahead of time."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dualmrf as dm
from dualmrf.map.api import METHODS
from dualmrf.probabilities.api import METHODS as MARGINALS
from dualmrf.runtime.cache import cache_folder
from dualmrf.runtime.display import live_progress, print_fields


def compile_command() -> None:
    """Fill the kernel cache ahead of time, as when building a container. It takes a few minutes."""
    rng = np.random.default_rng(0)
    with live_progress("compiling"), tempfile.TemporaryDirectory() as folder:
        dm.write(dm.Model([2]), Path(folder, "model.uai"))
        dm.read(Path(folder, "model.uai"))
        for model in _models(rng):
            for solve, methods in (dm.minimize, METHODS), (dm.marginals, MARGINALS):
                for method in methods:
                    with contextlib.suppress(dm.UnsupportedModelError, dm.TooLargeError):
                        solve(model, method, time_limit=1 if method == "auto" else 0.1, memory_limit=2e8)
        glass = dm.grid(rng.random((30, 30, 2)), dm.Potts(), rng.normal(size=(2, 30, 30)), periodic=True)
        dm.marginal_map(glass, range(0, 900, 2), max_iterations=1)
        dm.Query(dm.Model([2, 2]), 0).probabilities({1: [0, 1, None]})
        _segment(rng)
        _learn(rng)
    print_fields({"cache": cache_folder(), "kernels": len(list(cache_folder().glob("*.nbc")))})


def _models(rng: np.random.Generator) -> Iterator[dm.Model]:
    """Kernels are compiled for each precision, number of directions and kind of table."""
    for shape in (32, 32), (16, 8, 8):
        for labels, dtype in (2, np.float32), (2, float), (5, np.float32), (5, float):
            yield dm.grid(rng.random((*shape, labels)).astype(dtype), dm.Potts(), 0.4)
    counted = dm.grid(rng.random((32, 32, 2)), dm.Potts(), 0.4)
    counted.add_factor(np.arange(1024), dm.Cardinality(0.01 * (np.arange(1025) - 300) ** 2))
    seamed = dm.grid(rng.random((110, 110, 2)), dm.Potts(), 0.4, periodic=True)
    yield from (counted, seamed, dm.grid(rng.random((6, 6, 2)), dm.Potts(), 0.4, periodic=True))
    yield dm.grid(rng.random((110, 110, 3)), dm.Potts(), 0.4, periodic=True)
    yield from (dm.grid(rng.random((*shape, 3)), dm.Potts(), 0.4) for shape in [(3, 3), (50,)])
    for labels, name in itertools.product([2, 5, 12, 21], ["float32", "float64"]):
        picture = dm.grid(rng.random((190, 190, labels)).astype(name), weights=0)
        picture.add_dense(np.moveaxis(np.indices((190, 190)), 0, -1) / 3, 3)
        picture.add_dense(rng.random((190, 190, 5)), 10)
        yield picture
    constrained = dm.Model([3] * 40)
    constrained.add_unary(range(40), rng.random((40, 3)))
    constrained.add_factor(rng.permutation(40).reshape(20, 2), np.where(np.eye(3), np.inf, 0))
    constrained.add_factor(np.arange(40).reshape(20, 2), dm.Clause([0, 1]), 0.5)
    for terms in rng.integers(0, 30, (4, 40, 3)):
        constrained.add_factor(range(40), dm.Linear(terms, 500, 500))
    yield constrained
    for sizes in [2], [2, 3, 6, 20]:
        model = dm.Model(rng.choice(sizes, 60))
        for order in rng.choice([2, 2, 2, 3], 200):
            scope = rng.choice(60, order, replace=False)
            shape = tuple(model.num_labels[scope])
            model.add_factor(scope, np.where(rng.random(shape) < 0.02, np.inf, rng.random(shape)))
        yield model
    for labels in 2, 3:  # dense, for the semidefinite bounds
        model = dm.Model([labels] * 60)
        model.add_pairwise(np.transpose(np.triu_indices(60, 1)), dm.Potts(), rng.normal(size=1770))
        yield model


def _segment(rng: np.random.Generator) -> None:
    """Sure scores leave a thin band, whose edges are listed, and unsure ones take the whole grid."""
    for shape, sureness in itertools.product([(40, 40), (20, 20, 20)], [2, 40]):
        truth = np.indices(shape)[0] * 3 // shape[0]
        logits = sureness * np.eye(3)[truth] + sureness / 4 * rng.normal(size=(*shape, 3))
        editor = dm.Segmenter(truth + rng.normal(size=shape), logits=logits, area={1: (0, 0.3)})
        editor.solve(time_limit=1)
        editor.probabilities()


def _learn(rng: np.random.Generator) -> None:
    for labels, dtype in (2, np.float32), (2, float), (3, float):
        y = rng.integers(labels, size=(2, 64, 64))
        X = [dm.GridFeatures(rng.random((64, 64, 8)).astype(dtype)) for _ in y]
        dm.CRF(max_iter=3).fit(X, list(y)).predict(X)
    words = [[["a"], ["b"]]]
    dm.CRF(max_iter=3).fit(words, [["x", "y"]]).predict(words)
