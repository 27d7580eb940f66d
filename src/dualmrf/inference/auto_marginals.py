"""The default for marginals: exact if that fits the budget, and otherwise an estimate between two bounds."""

import contextlib
import math

import numpy as np

from dualmrf.elimination.ordering import Buckets
from dualmrf.elimination.tree import JunctionTree
from dualmrf.inference import exact, reweighted
from dualmrf.inference.estimation import Estimation
from dualmrf.model.factor_views import original_probabilities
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction, reduce_model
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import Run, Status, TooLargeError

_ENTRIES_PER_SECOND = 2e8  # a cautious rate for both passes on one core
_USUAL_ENTRIES = 4e9  # with no time limit
_MOST_FOR_PRUNING = 5000  # variables
_CUTOFFS = 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 1.0
_TRUSTED_CUTOFF = 0.01


def auto(estimation: Estimation) -> None:
    run = estimation.run
    buckets = (
        None
        if _is_wide_grid(estimation.model)
        else _affordable(estimation.reduce_or_finish(), run, share=0.9)
    )
    if buckets is None:
        _estimate(estimation, share=0.3)
        if estimation.model.num_variables <= _MOST_FOR_PRUNING and not _is_wide_grid(estimation.model):
            _solve_likely_part(estimation)
        return
    if run.seconds_left < 50 * buckets.work / _ENTRIES_PER_SECOND and run.limits.max_iterations is None:
        _estimate(estimation, share=0.02)  # so that there is an answer if exact overruns
    estimation.method, method = "exact", estimation.method
    try:
        exact.exact_marginals(estimation, buckets)
    finally:
        estimation.method = "exact" if run.status in (Status.EXACT, Status.INFEASIBLE) else method


def _is_wide_grid(model: Model) -> bool:
    """So clearly beyond exact inference that its edges need not even be listed."""
    if model.lattice is None or len(model.shape) < 2 or sorted(model.shape)[-2] <= 40:
        return False
    return bool(model.lattice.num_edges > 1.8 * model.num_variables and np.mean(model.unary == np.inf) < 0.05)


def _estimate(estimation: Estimation, share: float) -> None:
    """TRW gives the upper bound. BP's marginals are nearer the truth, unless it does not settle."""
    _within(estimation, share, "trw")
    reweighted_estimate = estimation.snapshot()
    _within(estimation, share, "bp")
    if estimation.run.status != Status.CONVERGED and reweighted_estimate.status == Status.CONVERGED:
        estimation.restore(reweighted_estimate)


def _within(estimation: Estimation, share: float, method: str) -> None:
    estimation.method = method
    with estimation.run.at_most(share):
        (reweighted.trw if method == "trw" else reweighted.bp)(estimation)
    if estimation.run.status in (Status.INTERRUPTED, Status.INFEASIBLE, Status.EXACT):
        estimation.run.stop(estimation.run.status)
    estimation.run.check_limits()


def _affordable(reduction: Reduction, run: Run, share: float, patience: float = 1.0) -> Buckets | None:
    with contextlib.suppress(TooLargeError):
        buckets = exact.plan(reduction, run, patience)
        rate = _ENTRIES_PER_SECOND * min(run.limits.thread_count, 2) ** 0.8
        if buckets.work <= share * (
            _USUAL_ENTRIES if run.limits.time_limit is None else rate * run.seconds_left
        ):
            return buckets
    return None


def _solve_likely_part(estimation: Estimation) -> None:
    """Drop the unlikely labels until the rest can be solved exactly.

    That part's log Z is a lower bound, and far above mean field's. If little was dropped, its marginals
    are also the better estimate.
    """
    model, run, rough = estimation.model, estimation.run, estimation.snapshot().rows
    is_label = np.arange(model.max_labels) < model.num_labels[:, None]
    for cutoff in _CUTOFFS:
        is_dropped = rough < np.minimum(cutoff, rough.max(axis=1, keepdims=True))
        part = model.copy()
        part.unary[is_dropped[is_label]] = np.inf
        reduction = reduce_model(part, keeps_sums=True)
        if reduction is None or reduction.model.num_variables == 0:
            return
        if buckets := _affordable(reduction, run, share=0.4, patience=0.05):
            tree = JunctionTree(reduction.model, buckets, run)
            log_z = -tree.eliminate(is_soft=True)
            estimation.bound(lower=log_z - 1e-12 * (abs(log_z) + model.num_variables))
            if cutoff <= _TRUSTED_CUTOFF and log_z > -math.inf and not estimation.wants_factors:
                kept: Floats = original_probabilities(model, reduction, tree.marginals()[0])
                lost = np.where(is_dropped, rough, 0)
                rows = kept * (1 - lost.sum(axis=1, keepdims=True)) + lost
                estimation.estimate(None, rows[is_label], log_z - float(np.log1p(-lost.sum(axis=1)).sum()))
                estimation.method = "bp, then exact on the likely labels"
            return
