"""The methods trw and bp: sum-product with weights ρ, and bounds on log Z around it."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.certificate.round_off import log_z_error
from dualmrf.engines.local.mean_field import mean_field_bounds
from dualmrf.engines.network.sum_product import Estimate, SumProduct
from dualmrf.engines.strips.ascent import fills_strips
from dualmrf.engines.strips.soft_extras import SoftExtras
from dualmrf.engines.strips.sum_product import GridSumProduct, suits_soft_strips
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.map.api import METHODS
from dualmrf.map.search import Search, cheapest_labels
from dualmrf.model.factor_views import factor_distributions, reduced_graph
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.reduction import Reduction
from dualmrf.probabilities.estimation import Estimation
from dualmrf.relaxation.entropy import entropy_of
from dualmrf.relaxation.forest_weights import Weighting, weighting_of_slots
from dualmrf.relaxation.rho import checked_rho, first_weighting, original_rho
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status, check_number

_USUAL_TOL = 1e-8  # in probability
_USUAL_ITERATIONS = 2000
_MOST_DAMPING = 0.9
_ANY_GAP = 1e9  # so that the search ends at its first feasible labelling
_SMALL_MODEL, _QUICK_MODEL = 100_000, 1_000_000  # labels and slots


def bp(estimation: Estimation, *, damping: float | None = None) -> None:
    """Loopy belief propagation, which is `trw` with ρ = 1."""
    trw(estimation, rho=1.0, damping=damping)


def trw(
    estimation: Estimation, *, rho: ArrayLike | None = None, damping: float | None = None, tighten: int = 0
) -> None:
    """Tree-reweighted sum-product, with lower bounds from a labelling and from mean field."""
    check_number("tighten", tighten, 0, whole=True)
    if damping is not None:
        check_number("damping", damping, 0)
        if damping >= 1:
            raise ValueError(f"damping must be below 1, not {damping}")
    given = checked_rho(estimation.model, rho)
    add_labelling_bound(estimation)
    add_mean_field_bound(estimation, *sum_product(estimation, given, damping, tighten))


def sum_product(
    estimation: Estimation, rho: Floats | None, damping: float | None = None, tighten: int = 0
) -> tuple[Reduction | None, Floats]:
    """Run the engine that suits the model. Returns the reduction that it took, if any, and its marginals."""
    model = estimation.model
    is_uniform = not (tighten or estimation.wants_factors) and (rho is None or rho.ndim == 0)
    if is_uniform and (on_grid := _grid_engine(estimation, None if rho is None else float(rho))):
        return None, converge(estimation, None, on_grid, damping).probabilities
    reduction = estimation.reduce_or_finish()
    graph = reduced_graph(reduction)
    weighting = first_weighting(model, reduction, graph, rho)
    for step in range(tighten + 1):
        engine = SumProduct(reduction, weighting, estimation.limits)
        last = converge(estimation, reduction, engine, damping)
        if step == tighten or estimation.run.status != Status.CONVERGED:
            break
        weighting = _tightened(graph, engine, last, 1 / (step + 3))
    estimation.bound(lower=engine.forest_bound())
    estimation.rho = original_rho(model, reduction, weighting.rho)
    if estimation.wants_factors:
        estimation.estimate_factors(
            reduction, factor_distributions(reduction.model, weighting.rho, *engine.variable_messages())
        )
    return reduction, last.probabilities


def _grid_engine(estimation: Estimation, rho: float | None) -> GridSumProduct | None:
    """None if the general engine suits the model better."""
    model, extras = estimation.model, None
    if model.lattice is None or not fills_strips(model):
        return None
    if model.added_groups and (extras := SoftExtras.of(model, rho, estimation.limits)) is None:
        return None
    rho = extras.rho if extras else rho or 1 / len(model.lattice.offsets)
    if not suits_soft_strips(model, rho):
        return None
    listed = model.lattice.num_edges + len(model.lattice.detached) + sum(map(len, model.added_scopes))
    estimation.rho = np.broadcast_to(rho, listed)
    return GridSumProduct(model, rho, estimation.limits, extras)


def converge(
    estimation: Estimation,
    reduction: Reduction | None,
    engine: SumProduct | GridSumProduct,
    damping: float | None,
) -> Estimate:
    """Sweep until factors and variables agree. With no damping given, it rises while they do not approach."""
    run = estimation.run
    tol = _USUAL_TOL if estimation.limits.tol is None else estimation.limits.tol
    engine.resume(estimation.state)
    estimation.state, engine.damping = engine.state, damping or 0.0
    last: Estimate | None = None
    with run:
        for _ in run.checkpoints(engine.sweep, engine.pace, _USUAL_ITERATIONS):
            if (latest := engine.estimate()) is None:
                run.stop(Status.ITERATION_LIMIT)
            before, last = last, latest
            estimation.estimate(reduction, last.probabilities, last.log_z)
            estimation.bound(upper=last.upper)
            estimation.report()
            if last.residual < tol:
                run.stop(Status.CONVERGED)
            is_stuck = before and last.residual > max(0.9 * before.residual, 1e-3) and run.iteration > 20
            if damping is None and is_stuck:
                raised = min((1 + engine.damping) / 2, _MOST_DAMPING)
                engine.damping = raised if last.upper == math.inf else 0.5
    if last is None:
        run.stop(run.status)
    return last


def add_labelling_bound(estimation: Estimation) -> None:
    """A good labelling bounds log Z where mean field cannot, and looking for one may prove that none exists.

    It comes first, so that a time limit leaves room for it.
    """
    model = estimation.model
    is_small = model.unary.size + model.num_slots < _SMALL_MODEL
    is_soft = model.has_only_tables and all(costs.max() < np.inf for costs, _ in model.weighted_costs())
    if estimation.has_sought_labelling or (is_soft and not is_small):
        return
    estimation.has_sought_labelling = True
    if model.lattice and model.max_labels == 2 and not model.added_groups:
        seek_labelling(estimation, "graph-cut", share=0.3, max_iterations=None, tol=None)
    if estimation.labelling is None:
        seek_labelling(estimation, "trws", share=0.3, max_iterations=30, tol=None)
    if estimation.labelling is None:
        seek_feasible_labelling(estimation)


def seek_feasible_labelling(estimation: Estimation) -> None:
    """Look until there is any, or a proof that there is none."""
    seek_labelling(estimation, "auto", share=0.3, max_iterations=None, tol=_ANY_GAP)


def seek_labelling(estimation: Estimation, method: str, **limits: Any) -> None:
    """Run a method of `minimize` under the limits that `Run.child` takes, and keep what it finds."""
    if (memory := estimation.limits.memory_limit) is not None:
        limits["memory_limit"] = 0.6 * memory  # the estimation's own reduction stays
    with (
        contextlib.suppress(UnsupportedModelError, TooLargeError),
        Search.within(estimation.run, estimation.model, method, **limits) as search,
    ):
        if estimation.labelling is not None:
            search.offer(estimation.labelling)
        METHODS[method].solve(search)
    if search.bound == math.inf:
        estimation.finish_infeasible()
    if search.energy < math.inf:
        estimation.bound(lower=-search.energy - log_z_error(abs(search.energy)))
        estimation.labelling = search.labels
    estimation.run.check_time()


def add_mean_field_bound(estimation: Estimation, reduction: Reduction | None, probabilities: Floats) -> None:
    """From the marginals of the reduced model, or else of the model, and from a good labelling."""
    model, run = reduction.model if reduction else estimation.model, estimation.run
    likeliest = cheapest_labels(model.with_unary(-probabilities))
    energy = estimation.model.evaluate(reduction.expand(likeliest) if reduction else likeliest)[0]
    estimation.bound(lower=-energy - log_z_error(abs(energy)))
    if run.status == Status.INTERRUPTED or not model.has_only_tables or (reduction and reduction.oracles):
        return
    starts = [probabilities]
    if estimation.labelling is not None:
        labels = reduction.restrict(estimation.labelling) if reduction else estimation.labelling
        starts.append(np.bincount(model.label_starts[:-1] + labels, minlength=model.unary.size).astype(float))
    is_quick = model.unary.size + model.num_slots < _QUICK_MODEL
    with contextlib.suppress(TooLargeError):
        for start in starts:
            for bound in mean_field_bounds(model, start) if is_quick or run.has_time() else ():
                estimation.bound(lower=bound)
                if not run.has_time():
                    break


def _tightened(graph: Hypergraph, engine: SumProduct, last: Estimate, step: float) -> Weighting:
    """A Frank-Wolfe step on the bound, toward the forest with the most mutual information."""
    model, (rho, shares) = engine.reduction.model, engine.weighting
    if shares is None:
        raise ValueError("tighten needs a rho that gives a bound")
    entropies = np.add.reduceat(entropy_of(last.probabilities[:, None], axis=1), model.label_starts[:-1])
    information = np.bincount(graph.factors, entropies[graph.variables], graph.num_factors).astype(float)
    for factor, table in factor_distributions(model, rho, *engine.variable_messages()).items():
        information[factor] -= entropy_of(table)
    return weighting_of_slots(
        graph, (1 - step) * rho[graph.factors] * shares + step * graph.parent_slots(information)
    )
