"""The entry point for probabilities and log Z."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, overload

from numpy.typing import ArrayLike

from dualmrf.factors.base import Ability
from dualmrf.map.lists import solve_list
from dualmrf.map.method import Method, check_call, check_model
from dualmrf.model.energy_limit import check_limit_is_negligible, with_limit_as_table
from dualmrf.model.model import Model
from dualmrf.model.tiled.grid import is_tiled
from dualmrf.probabilities import auto, exact, frank_wolfe, mean_field, reweighted
from dualmrf.probabilities.estimation import COLUMNS, Estimation, Marginals, MarginalsProgress
from dualmrf.probabilities.lists import marginals_together
from dualmrf.probabilities.tiles.solver import marginals_of_tiles
from dualmrf.runtime.run import Limits, Run

METHODS = {
    "auto": Method(auto.auto, Ability.MARGINALS),
    "exact": Method(exact.exact_marginals),
    "trw": Method(reweighted.trw, Ability.MARGINALS),
    "bp": Method(reweighted.bp, Ability.MARGINALS),
    "mean-field": Method(mean_field.mean_field, Ability.MARGINALS),
    "frank-wolfe": Method(frank_wolfe.frank_wolfe),
}


@overload
def marginals(model: Model, method: str = ..., rho: ArrayLike | None = ..., **keywords: Any) -> Marginals: ...
@overload
def marginals(
    model: Sequence[Model], method: str = ..., rho: ArrayLike | None = ..., **keywords: Any
) -> list[Marginals]: ...
def marginals(
    model: Model | Sequence[Model],
    method: str = "auto",
    rho: ArrayLike | None = None,
    *,
    factors: bool = False,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iterations: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    start: Marginals | None = None,
    callback: Callable[[MarginalsProgress], object] | None = None,
    client: object = None,
    **options: object,
) -> Marginals | list[Marginals]:
    """Each variable's probabilities under p(x) ∝ exp(-E(x)), and log Z between two bounds.

    Args:
        model: or a list of models, which gives a list of answers, and is far quicker for small ones.
            They share the time limit, and `start` is then a list too.
        method: auto, exact, trw, bp, mean-field or frank-wolfe. With `rho` given, auto means trw.
        rho: for trw and frank-wolfe, a number or one per factor of `model.factor_scopes()`.
            By default it comes from spanning forests. log_z_upper is inf unless rho provably gives a bound.
        factors: also find each factor's marginal.
        tol: sum-product has converged once factors and variables agree to this, in probability.
        memory_limit: in bytes; for exact it is 4e9 by default.
        options: `damping` for trw and bp, and `tighten`, a number of Frank-Wolfe steps on rho, for trw.

    The other keywords are those of `minimize`.
    """
    if rho is not None:
        method = "trw" if method == "auto" else method
        options = {**options, "rho": rho}
    limits = Limits(tol, time_limit, max_iterations, memory_limit, threads)
    if isinstance(model, Sequence) and not isinstance(model, str):
        check_call(method, METHODS, options)
        is_plain = method in ("auto", "exact") and not (options or callback or client or factors)
        alone = functools.partial(
            marginals, method=method, factors=factors, callback=callback, client=client, **options
        )
        return solve_list(model, limits, start, marginals_together if is_plain else None, alone)
    check_model(model)
    if start is not None and not isinstance(start, Marginals):
        raise TypeError(f"start must be an earlier Marginals, not {type(start).__name__}")
    if is_tiled(model, client):
        run = Run(limits, COLUMNS, callback)
        return marginals_of_tiles(
            model, method, run, client, {**options, **({"factors": True} if factors else {})}
        )
    check_call(method, METHODS, options)
    model = with_limit_as_table(model.for_reading())
    run = Run(limits, COLUMNS, callback)
    estimation = Estimation(model, run, start.state if start else None, factors)
    estimation.method, estimation.takes = method, METHODS[method].takes
    with estimation.run:
        estimation.run.check_limits()
        METHODS[method].solve(estimation, **options)
    if estimation.upper > -math.inf:
        check_limit_is_negligible(model, estimation.lower)
    return estimation.result()
