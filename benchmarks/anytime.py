"""The default solver, against toulbar2."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, fastest, geometric_mean, grid_of, in_fresh_process, problems, tool
from dualmrf.formats.streams import read_text
from dualmrf.formats.uai import read_evidence

LIMIT = 10


def toulbar2(path, evidence, vac):
    """Seconds to solve, without reading, whether it finished, and the labels and the gap that it left."""
    import pytoulbar2

    problem = pytoulbar2.CFN(resolution=7, vac=vac)
    problem.Read(path)
    began = time.perf_counter()
    problem.MultipleAssign(list(evidence), list(evidence.values()))
    solution = problem.Solve(timeLimit=LIMIT)
    seconds = time.perf_counter() - began
    return (
        seconds,
        seconds < LIMIT - 0.2,
        solution and solution[0],
        solution and solution[1] - problem.GetDDualBound(),
    )


def peer(model, row):
    """(seconds to a proof, energy, bound), each the better of its runs with and without VAC."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{Path(row['model']).name.removesuffix('.xz')}"
        Path(path).write_text(read_text(DATA / row["model"]))
        evidence = read_evidence(DATA / row["evidence"]) if row.get("evidence") else {}
        runs = [in_fresh_process(toulbar2, path, evidence, vac) for vac in (0, 1)]
    energies = [model.energy(labels) if labels else np.inf for _, _, labels, _ in runs]
    bounds = [energy - run[3] if run[2] else -np.inf for energy, run in zip(energies, runs, strict=True)]
    return min(run[0] if run[1] else np.inf for run in runs), min(energies), max(bounds)


def _ratios(theirs, ours):
    """From each side's seconds to a proof, which are inf without one."""
    are_both = (theirs < np.inf) & (ours < np.inf)
    ratios, are_slow = theirs[are_both] / ours[are_both], theirs[are_both] > 0.05
    return (
        f"{geometric_mean(ratios):.1f}x on the {len(ratios)} that both prove, slower on {sum(ratios < 1)}, "
        f"{geometric_mean(ratios[are_slow]):.1f}x on the {are_slow.sum()} that take toulbar2 over 0.05 s, "
        f"in all {ours[are_both].sum():.2f} s against {theirs[are_both].sum():.2f}; "
        f"only toulbar2 proves {np.sum((theirs < np.inf) & ~are_both)}"
    )


def proofs():
    """the 41 competition models at 10 s each, against toulbar2"""
    counts, times = {}, {}
    for name, row, model in problems("map.tsv"):
        dm.minimize(model, time_limit=0.3)  # loads the kernels
        seconds, energy, bound = peer(model, row)
        shown = {"model": name, "toulbar2": f"{seconds:.3f} s, {energy:.3f}, {bound:.3f}"}
        for threads in os.cpu_count(), 1:
            ours, slack = dm.minimize(model, time_limit=LIMIT, threads=threads), 1e-6 * max(abs(energy), 1)
            is_proved, is_open = ours.status == "optimal", ours.status != "optimal" and seconds == np.inf
            shown[f"{threads} threads"] = (
                f"{ours.status} {ours.seconds:.3f} s, {ours.energy:.3f}, {ours.lower_bound:.3f}"
            )
            facts = [
                is_proved,
                ours.energy <= energy + slack,
                ours.energy <= float(row["best_energy"]) + slack,
                is_open,
                is_open and ours.lower_bound >= bound,
            ]
            counts[threads] = counts.get(threads, 0) + np.array([*facts, seconds < np.inf])
            times.setdefault(threads, []).append((seconds, ours.seconds if is_proved else np.inf))
        yield shown
    words = "{} proved, {} no worse, {} at the best, {} open, {} of them bounded better, toulbar2 proves {}"
    yield {"model": "all", "toulbar2": ""} | {
        key: f"{words.format(*each)}; {_ratios(*np.transpose(times[key]))}" for key, each in counts.items()
    }


def hard():
    """small, hard models at 10 s each, against toulbar2"""
    columns, totals = ["toulbar2, s", "one thread, s", "all threads, s"], np.zeros(3)
    for name, row, model in problems("hard.tsv"):
        dm.minimize(model, time_limit=1)  # loads the kernels
        results = [dm.minimize(model, time_limit=LIMIT, threads=threads) for threads in (1, os.cpu_count())]
        seconds = np.array([peer(model, row)[0], *(each.seconds for each in results)])
        totals += seconds if seconds[0] < np.inf else 0
        is_proved = all(each.status == "optimal" and each.energy == float(row["optimum"]) for each in results)
        yield {"model": name, "proved": is_proved} | dict(zip(columns, seconds.round(3), strict=True))
    yield {"model": "all that toulbar2 proves", "proved": ""} | dict(
        zip(columns, totals.round(2), strict=True)
    )


def vision():
    """the Middlebury energies at 10 s each"""
    for name, build in tool("vision_energies").ENERGIES.items():
        model = grid_of(build())
        result = dm.minimize(model, time_limit=LIMIT)
        yield {
            "energy": name,
            "status": result.status,
            "s": f"{result.seconds:.2f}",
            "found": result.energy,
            "gap": f"{result.gap / result.energy:.3%}",
        }


def easy():
    """auto against the quickest method by name"""
    rng, tiny = np.random.default_rng(0), dm.Model([3] * 10)
    tiny.add_pairwise(
        [(at, (at + step) % 10) for at in range(10) for step in (1, 3)], rng.normal(size=(20, 3, 3))
    )
    cases = {
        "a chain of 10,000": (dm.grid(rng.random((10_000, 8)), dm.Potts(), 0.3), ["trws", "exact"]),
        "the same with 100 labels": (dm.grid(rng.random((10_000, 100)), dm.Potts(), 0.3), ["trws", "exact"]),
        "a submodular grid": (dm.grid(rng.random((300, 300, 2)), dm.Potts(), 0.3), ["graph-cut"]),
        "ten variables": (tiny, ["exact"]),
    }
    for name, (model, methods) in cases.items():
        ours, *others = (fastest(dm.minimize, model, method, repeats=9)[0] for method in ["auto", *methods])
        yield {
            "model": name,
            "auto, ms": f"{1e3 * ours:.2f}",
            "by name, ms": f"{1e3 * min(others):.2f}",
            "ratio": f"{ours / min(others):.2f}",
        }
