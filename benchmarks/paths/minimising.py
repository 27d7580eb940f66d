"""The methods of `minimize`, its kinds of factor, and `optimize`."""

from functools import partial

import numpy as np

import dualmrf as dm
from benchmarks.paths.inputs import blobs, fully_connected, graph, grid, scene, tiled_grid

_TWENTY = {"max_iterations": 20, "tol": 0}


def _by_name(method, labels=5, **keywords):
    return lambda count: partial(dm.minimize, grid(count, labels), method, **keywords)


def _passes(**keywords):
    return lambda count: partial(dm.minimize, grid(count, 5, **keywords), "trws", **_TWENTY)


def _with_distance(cost):
    return lambda count: partial(dm.minimize, dm.grid(blobs(count, 16), cost, 0.2), "trws", **_TWENTY)


def _with_factors(factor, width, labels, weight=1.0):
    """On a chain with a tenth as many variables, each of which is in one factor."""

    def prepare(count):
        model = grid(max(count // 10 // width, 1) * width, labels, 1)
        model.add_factor(np.arange(model.num_variables).reshape(-1, width), factor, weight)
        return partial(dm.minimize, model, tol=1e-3)

    return prepare


def _under_a_budget(count):
    rng, model = np.random.default_rng(1), grid(size := count // 10, 2, 1)
    model.add_factor(range(size), dm.Linear(rng.uniform(1, 9, size), high=size))
    return partial(dm.minimize, model, tol=1e-3)


def _under_a_count(count):
    model = grid(count, 2)
    size = model.num_variables
    model.add_factor(np.arange(size), dm.Cardinality(np.where(np.arange(size + 1) <= size // 4, 0, np.inf)))
    return partial(dm.minimize, model, tol=1e-3)


def _optimizing(routine):
    def prepare(count):
        target, box = np.random.default_rng(1).random(count), dm.optimize.Box(0, 1)

        def distance(x):
            return ((x - target) ** 2).sum(), 2 * (x - target)

        return partial(routine, distance, box, np.zeros(count), max_iterations=20)

    return prepare


_ALL_EQUAL = dm.CustomFactor(
    minimize=lambda unary: np.full(len(unary), np.sum(unary, axis=0).argmin()),
    cost=lambda labels: 0 if len(set(labels)) == 1 else np.inf,
)

PATHS = {
    "cut, 2-D": lambda n: partial(dm.minimize, grid(n, 2)),
    "cut, 3-D and masked": lambda n: partial(dm.minimize, grid(n, 2, 3, True)),
    "cut, in tiles": lambda n: partial(dm.minimize, tiled_grid(n, 2)),
    "20 passes, 8-connected": _passes(neighbours=8),
    "20 passes, 3-D and masked": _passes(ndim=3, is_masked=True),
    "20 passes, periodic": _passes(periodic=True),
    "20 passes, TruncatedLinear on 16 labels": _with_distance(dm.TruncatedLinear(4)),
    "20 passes, TruncatedQuadratic on 16 labels": _with_distance(dm.TruncatedQuadratic(9)),
    "20 passes of mplp++": _by_name("mplp++", **_TWENTY),
    "20 steps of subgradient": _by_name("subgradient", max_iterations=20),
    "qpbo": _by_name("qpbo", 2),
    "expansion": _by_name("expansion"),
    "lp, to 1e-4": _by_name("lp", tol=1e-4),
    "auto, 5 labels on a grid": _by_name("auto"),
    "auto, 5 labels in tiles, to 1e-3": lambda n: partial(dm.minimize, tiled_grid(n, 5), tol=1e-3),
    "auto, a graph": lambda n: partial(dm.minimize, graph(n)),
    "auto, a hundredth as many in models of 10": lambda n: partial(
        dm.minimize, [graph(10, 3, seed) for seed in range(n // 100 + 1)]
    ),
    "auto, fully connected": lambda n: partial(dm.minimize, fully_connected(*scene(n, 5)[::2])),
    "the 10 best of a chain": lambda n: partial(dm.best_labellings, grid(n, 5, 1), 10),
    "Cardinality on all": _under_a_count,
    "Linear on a tenth as many": _under_a_budget,
    "Linear in tens, a tenth as many": _with_factors(dm.Linear(np.arange(10), 20, 25), 10, 2),
    "AllDifferent in fives, a tenth as many": _with_factors(dm.AllDifferent(), 5, 6),
    "Clause in threes, a tenth as many": _with_factors(dm.Clause([0, 1, 1]), 3, 2),
    "SparseTable in threes, a tenth as many": _with_factors(
        dm.SparseTable([(0, 1, 2), (3, 3, 0)], 0, 2), 3, 4
    ),
    "ExactlyOne in twenties, a tenth as many": _with_factors(dm.ExactlyOne(), 20, 2),
    "AtMostOne in twenties, a tenth as many": _with_factors(dm.AtMostOne(), 20, 2),
    "PnPotts in twenties, a tenth as many": _with_factors(dm.PnPotts(4), 20, 3),
    "CustomFactor in hundreds, a tenth as many": _with_factors(_ALL_EQUAL, 100, 3),
    "20 steps of optimize.frank_wolfe": _optimizing(dm.optimize.frank_wolfe),
    "20 steps of optimize.projected_gradient": _optimizing(dm.optimize.projected_gradient),
}
