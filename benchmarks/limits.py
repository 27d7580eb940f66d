"""How closely every method keeps to its limits, on a large model of every kind."""

import contextlib
import time
import tracemalloc

import numpy as np

import dualmrf as dm
from dualmrf.map.api import METHODS
from dualmrf.probabilities.api import METHODS as MARGINALS

CALLS = [(dm.minimize, name) for name in METHODS] + [(dm.marginals, name) for name in MARGINALS]


def models(side):
    """(name, model), each on side² variables."""
    rng, count = np.random.default_rng(0), side**2
    ids = np.arange(count).reshape(side, side)

    def grid(labels, **keywords):
        return dm.grid(rng.random((side, side, labels)), dm.Potts(), 0.4, **keywords)

    def with_factor(model, *factor):
        model.add_factor(*factor)
        return model

    def scopes(number, order):
        return (
            rng.integers(count, size=(number, 1)) + np.cumsum(rng.integers(1, side, (number, order)), 1)
        ) % count

    def graph(labels):
        return dm.grid(rng.random((count, labels)), dm.Potts(), 0)

    yield "grid", grid(6)
    yield (
        "periodic binary glass",
        dm.grid(rng.random((side, side, 2)), dm.Potts(), rng.normal(size=(2, side, side)), periodic=True),
    )
    yield "chain", dm.grid(rng.random((count, 4)), dm.TruncatedLinear(2), 0.3)
    yield "distances", with_factor(graph(8), scopes(2 * count, 2), dm.TruncatedQuadratic(9), 0.1)
    hard = np.where(rng.random((count, 3, 3, 3)) < 0.1, np.inf, rng.random((count, 3, 3, 3)))
    yield "hard triples", with_factor(graph(3), scopes(count, 3), hard)
    yield "at most one", with_factor(graph(2), scopes(count // 4, 8), dm.AtMostOne())
    area = dm.Cardinality(np.where(np.arange(count + 1) < count // 5, 0, np.inf))
    yield "binary area", with_factor(grid(2), ids.ravel(), area)
    yield "area", with_factor(grid(4), ids.ravel(), area)
    regions = ids.reshape(side // 10, 10, -1, 10).transpose(0, 2, 1, 3).reshape(-1, 100)
    yield "regions", with_factor(grid(5), regions, dm.PnPotts(10), 3.0)
    free = dm.CustomFactor(lambda unary: unary.argmin(axis=1), lambda labels: 0.0)
    yield "custom", with_factor(grid(3), ids[0], free)


def _warm_up(model):
    for solve, method in CALLS:
        with contextlib.suppress(dm.UnsupportedModelError, dm.TooLargeError):
            solve(model, method, max_iterations=5, time_limit=0.2)


def _timed(solve, model, method, limit):
    """Seconds past the limit, and the longest wait for a callback."""
    moments = [time.perf_counter()]
    with contextlib.suppress(dm.UnsupportedModelError, dm.TooLargeError):
        solve(model, method, time_limit=limit, callback=lambda _: moments.append(time.perf_counter()))
    moments.append(time.perf_counter())
    return moments[-1] - moments[0] - limit, np.diff(moments).max()


def _worst(figures, unit):
    (solve, method), value = max(figures.items(), key=lambda item: item[1])
    return f"{value:.2f}{unit} ({solve.__name__}, {method})"


def time_limits(side=700, limit=2.0):
    """the worst of all methods on 490,000 variables, with time_limit=2"""
    for (_, small), (name, model) in zip(models(110), models(side), strict=True):
        _warm_up(small)
        runs = {(solve, method): _timed(solve, model, method, limit) for solve, method in CALLS}
        yield {
            "model": name,
            "past the limit": _worst({call: run[0] for call, run in runs.items()}, " s"),
            "longest silence": _worst({call: run[1] for call, run in runs.items()}, " s"),
        }


def peak_memory(solve, model, method, limit):
    """The bytes that NumPy held at once during a short run, or until it was refused."""
    tracemalloc.start()
    with contextlib.suppress(dm.UnsupportedModelError, dm.TooLargeError):
        solve(model, method, memory_limit=limit, max_iterations=5, time_limit=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def memory_limits(side=110):
    """the highest peak of all methods on 12,100 variables, as a share of limits from 2 to 64 MB"""
    for name, model in models(side):
        _warm_up(model)
        limits = np.geomspace(2e6, 64e6, 14)
        shares = {
            call: max(peak_memory(call[0], model, call[1], each) / each for each in limits) for call in CALLS
        }
        yield {"model": name, "peak": _worst(shares, "x")}
