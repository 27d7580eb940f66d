"""The LP relaxation, by `lp` and by subgradient steps."""

import time

import highspy
import numpy as np

import dualmrf as dm
from benchmarks.common import fastest, problems
from dualmrf.model.reduction import reduce_model
from dualmrf.optimize.highs import new_solver
from dualmrf.relaxation.polytope import LocalPolytope

CAP = 120


def first_bound(model):
    """D(0), with one subproblem per factor."""
    tables = sum(
        group.table(at, model.num_labels).min() for group in model.groups() for at in range(len(group))
    )
    return model.constant + np.minimum.reduceat(model.unary, model.label_starts[:-1]).sum() + tables


def optima():
    """lp, and 5 s of subgradient, on the models whose LP optimum is recorded"""
    for name, row, model in problems("map.tsv"):
        if row["lp_optimum"]:
            best, (seconds, solved) = float(row["lp_optimum"]), fastest(dm.minimize, model, "lp", repeats=2)
            error = max(abs(solved.lower_bound - best), abs(solved.relaxed.value - best)) / max(abs(best), 1)
            stepped, distance = dm.minimize(model, "subgradient", time_limit=5), best - first_bound(model)
            closed = f"{1 - (best - stepped.lower_bound) / distance:.2%}" if distance > 1e-6 else ""
            yield {
                "model": name,
                "lp": solved.status,
                "error": f"{error:.0e}",
                "s": f"{seconds:.2f}",
                "subgradient closes": closed,
            }


def highs_seconds(model):
    """The quicker of dual simplex and the interior point method without crossover, on the reduced model."""
    reduced = reduce_model(model).model
    polytope, best = LocalPolytope(reduced, reduced.unary < np.inf), CAP
    count = np.count_nonzero(polytope.is_allowed)
    for algorithm in ("ipm", "simplex") if reduced.max_labels == 2 else ("simplex", "ipm"):
        solver = new_solver(polytope._constraints(polytope.is_allowed))
        solver.resetOptions()
        for option in {
            "output_flag": False,
            "solver": algorithm,
            "run_crossover": "off",
            "ipm_optimality_tolerance": 1e-4,
            "time_limit": float(best),
        }.items():
            solver.setOptionValue(*option)
        solver.changeColsCost(count, np.arange(count, dtype=np.int32), polytope.costs[polytope.is_allowed])
        began = time.perf_counter()
        solver.run()
        if solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            best = min(best, time.perf_counter() - began)
    return best


def certificates():
    """large LPs certified to 1e-4, against HiGHS"""
    for name, row, model in reversed(list(problems("map.tsv"))):
        if row["model"].split("/")[1] in ("sidechain", "objectdetection", "proteinprotein"):
            dm.minimize(model, "lp", tol=1e-4)  # loads the kernels
            (one, result), (two, _) = (
                fastest(dm.minimize, model, "lp", tol=1e-4, threads=threads, repeats=1) for threads in (1, 2)
            )
            theirs = highs_seconds(model)
            yield {
                "model": name,
                "gap": f"{(result.relaxed.value - result.lower_bound) / abs(result.lower_bound):.0e}",
                "one thread, two, s": f"{one:.3f}, {two:.3f}",
                "HiGHS, s": f"{theirs:.2f}",
                "ratios": f"{theirs / one:.1f}x, {theirs / two:.1f}x",
            }
