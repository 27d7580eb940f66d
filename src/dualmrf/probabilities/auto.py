"""The default for marginals: exact if that fits the budget, and otherwise an estimate between two bounds."""

import contextlib
import math

import numpy as np

from dualmrf.engines.elimination.ordering import Buckets, best_buckets, ordering_memory
from dualmrf.engines.elimination.planning import memory_limit_of
from dualmrf.engines.elimination.tree import memory_needed
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.long_range import has_long_range
from dualmrf.model.lowering import stays_oracle
from dualmrf.model.model import Model
from dualmrf.probabilities import exact, reweighted
from dualmrf.probabilities.estimation import Estimation
from dualmrf.probabilities.mean_field import mean_field_between_bounds
from dualmrf.probabilities.phases import mix_phases
from dualmrf.probabilities.refinement import Refinement
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status

_ENTRIES_PER_SECOND = 2e8  # a cautious rate for both passes on one core
_USUAL_ENTRIES = 4e9  # with no time limit
_QUICK_ENTRIES = 2e8  # past which probing may pay
_PROBING_RATE = 1e9  # work per second
_USUAL_PROBING = 1.0  # seconds
_USUAL_MOST_VARIABLES = 5000  # for refining with no time limit
_MOST_FULLY_CONNECTED = 40  # variables, whose pairs are worth listing
_REFINING_SECONDS = 5e-6  # per slot: the least that is of use
_FIRST_SECONDS = 0.15
_PATIENT_SECONDS = 30  # from which the search for an order is not cut short


def auto(estimation: Estimation) -> None:
    """Solve exactly, or else estimate by sum-product and refine that."""
    if has_long_range(estimation.model) and estimation.model.num_variables > _MOST_FULLY_CONNECTED:
        mean_field_between_bounds(estimation)
        return
    buckets = None if _is_wide_grid(estimation.model) else _best_order(estimation)
    is_slow = buckets is not None and (
        buckets.work > _QUICK_ENTRIES or not _is_affordable(estimation, buckets)
    )
    if is_slow and estimation.probe(_PROBING_RATE * min(estimation.run.seconds_left / 10, _USUAL_PROBING)):
        buckets = _best_order(estimation)
    if buckets and _is_affordable(estimation, buckets):
        _solve_exactly(estimation, buckets)
    reweighted.add_labelling_bound(estimation)
    if not _is_worth_refining(estimation):
        _estimate(estimation, share=0.45)
        return
    with contextlib.suppress(TooLargeError):  # mini-buckets can do with less memory than sum-product
        _estimate(estimation, share=_first_share(estimation))
    try:
        Refinement(estimation, buckets).run_rounds()
    except TooLargeError:
        if estimation.upper == math.inf and not estimation.run.iteration:  # neither of them fits
            raise


def _is_wide_grid(model: Model) -> bool:
    """So clearly beyond exact inference that its edges need not even be listed."""
    if model.lattice is None or len(model.shape) < 2 or sorted(model.shape)[-2] <= 40:
        return False
    return bool(model.lattice.num_edges > 1.8 * model.num_variables and np.mean(model.unary == np.inf) < 0.05)


def _best_order(estimation: Estimation) -> Buckets | None:
    """None if the reduced model has factors without tables, or is too large to order."""
    reduction = estimation.reduce_or_finish()
    model = reduction.model
    if reduction.oracles or not estimation.limits.has_memory(ordering_memory(model)):
        return None
    patience = min(estimation.run.seconds_left / _PATIENT_SECONDS, 1)
    return best_buckets(Hypergraph.of_model(model), model.num_labels, max(patience, 0))


def _is_affordable(estimation: Estimation, buckets: Buckets) -> bool:
    run, limits = estimation.run, estimation.limits
    rate = _ENTRIES_PER_SECOND * min(limits.thread_count, 2) ** 0.8
    most_work = _USUAL_ENTRIES if limits.time_limit is None else rate * run.seconds_left
    needed = memory_needed(estimation.reduce_or_finish().model, buckets)
    return buckets.work <= 0.9 * most_work and needed <= memory_limit_of(limits) and limits.has_memory(needed)


def _solve_exactly(estimation: Estimation, buckets: Buckets) -> None:
    run = estimation.run
    if run.seconds_left < 50 * buckets.work / _ENTRIES_PER_SECOND and run.limits.max_iterations is None:
        _estimate(estimation, share=0.02)  # so that there is an answer if exact overruns
    estimation.method, method = "exact", estimation.method
    try:
        exact.exact_marginals(estimation, buckets)
    finally:
        estimation.method = "exact" if run.status in (Status.EXACT, Status.INFEASIBLE) else method


def _is_worth_refining(estimation: Estimation) -> bool:
    model = estimation.model
    if estimation.limits.time_limit is None:
        is_in_reach = model.num_variables <= _USUAL_MOST_VARIABLES
    else:
        is_in_reach = estimation.run.seconds_left > _REFINING_SECONDS * model.num_slots
    untabled = (group for group in model.added_groups if group.as_tables() is None)
    return is_in_reach and not any(stays_oracle(model, group) for group in untabled)  # that lowers them


def _first_share(estimation: Estimation) -> float:
    """Of the time, for each kind of sum-product before refining. A large model may have no better answer."""
    if estimation.model.num_variables > _USUAL_MOST_VARIABLES:
        return 0.2
    return min(max(_FIRST_SECONDS / max(estimation.run.seconds_left, _FIRST_SECONDS), 0.02), 0.2)


def _estimate(estimation: Estimation, share: float) -> None:
    """TRW gives the upper bound. BP's marginals are nearer the truth, unless it does not settle."""
    run = estimation.run
    _within(estimation, share, "trw")
    convex = estimation.snapshot()
    _within(estimation, share, "bp")
    if run.status == Status.CONVERGED:
        with run.at_most(2 * share):
            mix_phases(estimation, convex.rows)
        return
    if convex.status == Status.CONVERGED:
        estimation.restore(convex._replace(status=run.status))
    if estimation.lower > -math.inf:  # the reweighted value is only a bound, and usually the looser
        estimation.estimate_log_z(-math.inf)


def _within(estimation: Estimation, share: float, method: str) -> None:
    estimation.method = method
    with estimation.run.at_most(share):
        (reweighted.trw if method == "trw" else reweighted.bp)(estimation)
    if estimation.run.status in (Status.INTERRUPTED, Status.INFEASIBLE, Status.EXACT):
        estimation.run.stop(estimation.run.status)
    estimation.run.check_limits()
