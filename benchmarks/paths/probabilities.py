"""Marginals, samples and queries."""

from functools import partial

import numpy as np

import dualmrf as dm
from benchmarks.paths.inputs import bayesian_file, fully_connected, graph, grid, scene, tiled_grid


def _mean_field(count):
    image, _, probabilities = scene(count, 21)
    return lambda: dm.marginals(fully_connected(image, probabilities), "mean-field", max_iterations=5)


def _in_tiles(count):
    model = tiled_grid(count, 3)
    return lambda: np.asarray(dm.marginals(model).probabilities)


def _entropy(function):
    def prepare(count):
        found = dm.marginals(model := graph(count), "bp", factors=True, max_iterations=2)
        return partial(function, model, found.probabilities, found.factors)

    return prepare


def _many_rows(count):
    model, rng = dm.read(bayesian_file(30)), np.random.default_rng(1)
    rows = {f"v{at}": rng.choice(np.array(["yes", "no", None]), count) for at in range(0, 30, 4)}
    return lambda: dm.Query(model, ["v5", "v29"]).probabilities(rows)


def _one_joint(count):
    model = dm.read(bayesian_file(size := count // 10 + 2))
    return lambda: dm.Query(model, ["v0", "v2"]).joint({f"v{size - 1}": "yes"})


PATHS = {
    "20 sweeps of trw, a grid": lambda n: partial(dm.marginals, grid(n, 5), "trw", max_iterations=20),
    "20 sweeps of trw, a graph": lambda n: partial(dm.marginals, graph(n), "trw", max_iterations=20),
    "20 steps of mean-field, a graph": lambda n: partial(
        dm.marginals, graph(n), "mean-field", max_iterations=20
    ),
    "5 steps of mean-field, fully connected, 21 labels": _mean_field,
    "marginals, fully connected": lambda n: partial(dm.marginals, fully_connected(*scene(n, 2)[::2])),
    "marginals, a grid": lambda n: partial(dm.marginals, grid(n, 3)),
    "marginals, in tiles": _in_tiles,
    "marginals, a hundredth as many in models of 10": lambda n: partial(
        dm.marginals, [graph(10, 3, seed) for seed in range(n // 100 + 1)]
    ),
    "marginals, a chain": lambda n: partial(dm.marginals, grid(n, 5, 1)),
    "10 samples of a chain": lambda n: partial(dm.sample, grid(n, 5, 1), 10),
    "marginal_map, every tenth of a chain": lambda n: partial(
        dm.marginal_map, grid(n, 3, 1), range(0, n, 10)
    ),
    "Query.probabilities, that many rows": _many_rows,
    "Query.joint, a tenth as many": _one_joint,
    "bethe_entropy": _entropy(dm.bethe_entropy),
    "reweighted_entropy": _entropy(partial(dm.reweighted_entropy, rho=0.5)),
}
