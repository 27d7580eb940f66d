"""The method mean-field: independent variables, whose free energy bounds log Z from below."""

import functools
import itertools
import math

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.local.mean_field import LEAST_SHARE, MeanField, mean_field_of
from dualmrf.engines.local.oracle_messages import BYTES_PER_ORACLE
from dualmrf.factors.base import LARGEST_EXPANSION, Ability
from dualmrf.factors.oracle import Oracle
from dualmrf.model.long_range import LongRange, least_of_factors, split_off_long_range
from dualmrf.model.lowering import Lowered
from dualmrf.model.model import Model
from dualmrf.probabilities.estimation import Estimation
from dualmrf.probabilities.reweighted import seek_feasible_labelling
from dualmrf.relaxation.quadratic import ConvexRelaxation
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status, check_memory, check_time
from dualmrf.runtime.soft_minima import soft_minima

_USUAL_TOL = 1e-4  # in probability
_USUAL_PROGRESS = 1e-4  # of the bound in one step, for each variable
_USUAL_ITERATIONS = 200
_MANY_VARIABLES = 10_000
_SMALL_TABLE = 4096  # entries
_TABLE_COPIES = 3  # as it is added, in its group, and among all tables
_NOISE = 1e-6  # of the bound, by which it may fall without the steps being too long


class _Distributions(WarmStart):
    """Mean field's q, laid out like `unary`."""

    def __init__(self, q: Floats) -> None:
        self.q = q


def mean_field(estimation: Estimation) -> None:
    """Naive mean field, for any model. Factors too wide for tables leave only a labelling's bound."""
    _fit(estimation, *_split_or_finish(estimation))


def _split_or_finish(estimation: Estimation) -> tuple[Model, LongRange]:
    if _has_no_label(estimation.model):
        estimation.finish_infeasible()
    return split_off_long_range(estimation.model)


def _fit(estimation: Estimation, rest: Model, long_range: LongRange) -> None:
    tables, oracles = _tables_and_oracles(rest)
    is_hard = any(group.data.max() == np.inf for group in tables.added_groups)
    if is_hard or oracles:
        seek_feasible_labelling(estimation)
    field = mean_field_of(tables, long_range, _start(estimation, is_hard), oracles)
    with estimation.run:
        _iterate(estimation, field, 0.5 if tables.lattice else 1.0)
    if estimation.wants_factors:
        estimation.factors = _products(estimation.model, estimation.snapshot().rows)


def _products(model: Model, rows: Floats) -> list[Floats | None]:
    """Each factor's marginal under independence, unless it is too wide for a table."""
    return [
        functools.reduce(np.multiply.outer, [rows[each, : model.num_labels[each]] for each in scope])
        if len(scope) <= 32 and model.num_labels[scope].prod(dtype=float) <= LARGEST_EXPANSION
        else None
        for scope in itertools.chain(*model.factor_scopes())
    ]


def mean_field_between_bounds(estimation: Estimation) -> None:
    """The default for a large model with fully connected terms: mean field, and then an upper bound."""
    estimation.method = "mean-field"
    rest, long_range = _split_or_finish(estimation)
    with estimation.run.at_most(0.8):
        _fit(estimation, rest, long_range)
    if estimation.run.status in (Status.INTERRUPTED, Status.INFEASIBLE):
        return
    floor = least_of_factors(rest)
    relaxation = ConvexRelaxation(rest.unary, long_range, estimation.snapshot().rows)
    for _ in range(5):  # any of its tangents lies below the energy
        constant, costs = relaxation.tangent()
        minima = soft_minima(costs, rest.label_starts, 1.0)[0]
        error = log_z_error(float(np.abs(minima).sum()) + abs(constant) + abs(floor), len(minima))
        estimation.bound(upper=error - constant - floor - float(minima.sum()))
        check_time()
        relaxation.advance()


def _has_no_label(model: Model) -> bool:
    """Whether the unary costs or the constant alone forbid everything."""
    if model.unary.max(initial=0) < np.inf:
        return model.constant == np.inf
    return bool(np.minimum.reduceat(model.unary, model.label_starts[:-1]).max() + model.constant == np.inf)


def _tables_and_oracles(model: Model) -> tuple[Model, list[Oracle]]:
    """A factor becomes a table if that is small and soft, or if it has no marginals of its own."""
    tables, others = model.split_off_tables()
    tables, oracles = tables.copy() if others else tables, []
    held = BYTES_PER_ORACLE * sum(map(len, others))
    check_memory(held, "mean field")
    for group in others:
        sizes = group.table_sizes(model.num_labels)
        for factor, oracle in enumerate(group.oracles()):
            check_time()
            has_marginals = Ability.MARGINALS in oracle.factor.abilities
            try:
                is_listed = sizes[factor] <= _SMALL_TABLE or not has_marginals
                table = group.table(factor, model.num_labels) if is_listed else None
            except TooLargeError:
                Lowered(model, slice(None), [oracle]).require(Ability.MARGINALS, "mean-field")
                raise
            if table is None or (has_marginals and table.max() == np.inf):
                oracles.append(oracle)
            else:
                held += _TABLE_COPIES * table.nbytes
                check_memory(held, "writing the factors as tables")
                tables.add_factor(oracle.scope, table)
    return tables, oracles


def _start(estimation: Estimation, is_hard: bool) -> Floats | None:
    """Under hard constraints, q must begin with feasible labellings alone."""
    model, state = estimation.model, estimation.state
    if is_hard and estimation.labelling is not None:
        return np.bincount(model.label_starts[:-1] + estimation.labelling, minlength=model.unary.size) * 1.0
    if not isinstance(state, _Distributions) or state.q.shape != model.unary.shape:
        return None
    sums = np.add.reduceat(state.q, model.label_starts[:-1], dtype=float)
    is_usable = np.allclose(sums, 1) and not state.q[model.unary == np.inf].any()
    return state.q / sums.repeat(model.num_labels) if is_usable else None


def _iterate(estimation: Estimation, field: MeanField, share: float) -> None:
    """A step finds the bound of the q that it leaves, so the last q takes one more that does not move."""
    run, last = estimation.run, -math.inf
    status: Status | None = None

    def show(bound: float) -> None:
        estimation.estimate(None, field.q.copy() if run.has_callback else field.q, bound)  # q moves in place

    show(last)
    while True:
        status = status or run.has_reached_limits(_USUAL_ITERATIONS)
        bound, change = field.step(0 if status else share)
        run.iteration += not status
        estimation.state = _Distributions(field.q)
        estimation.bound(lower=bound)
        show(bound)
        estimation.report()
        if status:
            run.stop(status)
        if bound < last - _NOISE * abs(last):  # variables that move at once have overshot
            share = max(share / 2, LEAST_SHARE)
        if _has_converged(estimation, change, bound - last):
            status = Status.CONVERGED
        last = bound


def _has_converged(estimation: Estimation, change: float, gain: float) -> bool:
    """In a large model a few variables always creep on, so by default the bound's progress counts too."""
    limits, count = estimation.limits, estimation.model.num_variables
    if limits.tol is not None:
        return change < limits.tol
    is_slow = (
        limits.max_iterations is None and count > _MANY_VARIABLES and 0 <= gain < _USUAL_PROGRESS * count
    )
    return change < _USUAL_TOL or is_slow
