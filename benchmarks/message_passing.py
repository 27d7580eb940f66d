"""Message passing for MAP."""

import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
from scipy.spatial import KDTree

import dualmrf as dm
from benchmarks.common import fastest, geometric_mean, grid_of, problems, tool
from benchmarks.paths.inputs import graph
from dualmrf.engines.network.sequential import Sequential
from dualmrf.model.reduction import reduce_model
from dualmrf.runtime.run import Limits

THREADS = 1, 2
RUNS, SHORT_RUNS = 3, 7  # of each side
REFERENCE_BOUNDS = {"venus": 3_046_098.4, "penguin": 15_338_608.7, "house": 37_579_476.5}  # after 50 passes
REFERENCE_PASS_SECONDS = 0.0144  # of the C baseline on tsukuba, on the machine that timed the C++ solvers

FIRST_SOLVE = """
import time; began = time.perf_counter()
import dualmrf as dm, numpy as np; imported = time.perf_counter()
dm.minimize({}, "trws", max_iterations=5); print(imported - began, time.perf_counter() - imported)
"""


def solve_grid(energy, count, threads=None):
    return dm.minimize(grid_of(energy), "trws", max_iterations=count, tol=0, threads=threads)


def run_baseline(energy, count):
    """(bound, seconds) of one run."""
    return tool("trws_baseline").run(*energy[:3], energy.cap, count)


def grids():
    """TRW-S from arrays to result, against textbook TRW-S in C"""
    for name, load in tool("vision_energies").ENERGIES.items():
        energy, count = load(), 50 if name in REFERENCE_BOUNDS else 100
        runs = []
        for _ in range(RUNS):  # in turn, so that a busy moment hits all alike
            bound, peer = (
                (REFERENCE_BOUNDS[name], 0) if name in REFERENCE_BOUNDS else run_baseline(energy, count)
            )
            (one, result), (two, _) = (fastest(solve_grid, energy, count, n, repeats=1) for n in THREADS)
            runs.append((peer, one, two))
        peer, one, two = np.min(runs, axis=0)
        yield {
            "energy": name,
            "passes": count,
            "C, s": f"{peer:.2f}" if peer else "",
            "1 thread, s": f"{one:.2f}" + (f" ({peer / one:.1f}x)" if peer else ""),
            "2 threads, s": f"{two:.2f}" + (f" ({peer / two:.1f}x)" if peer else ""),
            "ns per node, label and pass": f"{one / count / energy.unary.size * 1e9:.1f}",
            "bound / reference - 1": f"{result.lower_bound / bound - 1:+.0e}",
        }


def pass_seconds(model, threads):
    """The extra time of 200 passes over 100. Where a proof ends the run first, the engine is timed."""
    timed = [
        fastest(dm.minimize, model, "trws", max_iterations=n, tol=0, threads=threads, repeats=SHORT_RUNS)
        for n in (100, 200)
    ]
    if timed[1][1].iteration == 200:
        return (timed[1][0] - timed[0][0]) / 100
    engine = Sequential(reduce_model(model), Limits(threads=threads))

    def hundred_passes():
        engine.sweep(100)
        model.evaluate(engine.bound_and_decode()[1])

    return fastest(hundred_passes, repeats=SHORT_RUNS)[0] / 100


def machine_scale():
    """How much slower this machine is than the one that timed the C++ solvers."""
    tsukuba = tool("vision_energies").ENERGIES["tsukuba"]()
    return min(run_baseline(tsukuba, 20)[1] for _ in range(SHORT_RUNS)) / 20 / REFERENCE_PASS_SECONDS


def passes():
    """a pass, against the faster of Kolmogorov's SRMP and TRW-S, scaled to this machine"""
    scale, ratios = machine_scale(), []
    for name, row, model in problems("map.tsv"):
        peer = float(row["cpp_ms_per_pass"]) * scale
        one, two = (pass_seconds(model, threads) * 1e3 for threads in THREADS)
        ratios.append((peer / one, peer / two))
        yield {
            "model": name,
            "C++, ms": f"{peer:.4f}",
            "1 thread, ms": f"{one:.4f} ({peer / one:.1f}x)",
            "2 threads, ms": f"{two:.4f} ({peer / two:.1f}x)",
        }
    one, two = (f"{geometric_mean(each):.1f}x, least {min(each):.1f}x" for each in np.transpose(ratios))
    yield {
        "model": "geometric mean",
        "C++, ms": f"scaled by {scale:.2f}",
        "1 thread, ms": one,
        "2 threads, ms": two,
    }


def scattered_points(count):
    """Points of the plane in no order, each with random 3×3 tables to its three nearest."""
    rng, model = np.random.default_rng(2), dm.Model(np.full(count, 3))
    points = rng.random((count, 2))
    nearest = KDTree(points).query(points, [2, 3, 4])[1]
    edges = np.stack([np.repeat(np.arange(count), 3), nearest.ravel()], axis=1)
    model.add_unary(np.arange(count), rng.normal(size=(count, 3)))
    model.add_pairwise(edges, 0.4 * rng.normal(size=(len(edges), 3, 3)))
    return model


def large_graphs():
    """seconds on graphs of 300,000 variables with a table for each edge"""
    for name, make in ("a band, 4 labels", graph), ("scattered points, 3 labels", scattered_points):
        model, row = make(300_000), {"graph": name}
        for title, solve in (
            ("20 sweeps of trw", functools.partial(dm.marginals, model, "trw", max_iterations=20)),
            ("auto", functools.partial(dm.minimize, model)),
        ):
            for threads in THREADS:
                seconds, result = fastest(solve, threads=threads, repeats=2)
                row[f"{title}, {threads} thread{'s' * (threads > 1)}"] = f"{seconds:.2f}"
        yield row | {"auto's status": str(result.status)}


def footprint():
    """memory beyond the input, and start-up"""
    tsukuba = tool("vision_energies").ENERGIES["tsukuba"]()
    unary = np.tile(tsukuba.unary, (2, 5, 1))
    tiled = tsukuba._replace(unary=unary, vertical=20, horizontal=20)
    solve_grid(tsukuba, 1)
    for name, energy in ("tsukuba", tsukuba), ("10 times tsukuba", tiled):
        tracemalloc.start()
        solve_grid(energy, 10)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {"what": f"float32 per node and label, {name}", "figure": f"{peak / 4 / energy.unary.size:.2f}"}
    for name, side in ("grid engine", 50), ("general engine", 10):
        code = FIRST_SOLVE.format(f"dm.grid(np.random.rand({side}, {side}, 8), dm.TruncatedLinear(2), 0.3)")
        with tempfile.TemporaryDirectory() as folder:
            for when in "first solve ever", "first solve of a later process":
                environment = {**os.environ, "DUALMRF_CACHE_DIR": folder}
                imported, solved = map(
                    float, subprocess.check_output([sys.executable, "-c", code], env=environment).split()
                )
                yield {"what": f"import, then {when}, {name}", "figure": f"{imported:.2f} s, {solved:.2f} s"}
