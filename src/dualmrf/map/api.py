"""The entry point for finding the labelling of least energy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from dualmrf.certificate.results import Progress, Result
from dualmrf.factors.base import Ability
from dualmrf.map import ascent, auto, conditioning, cuts, expansion, lp, semidefinite
from dualmrf.map.decomposition import subgradient
from dualmrf.map.energy_limit import limited_callback, limited_result
from dualmrf.map.exact import minimize_exactly
from dualmrf.map.lists import minimize_together, solve_list
from dualmrf.map.method import Method, check_call, check_model
from dualmrf.map.search import Search
from dualmrf.map.tiles.solver import minimize_tiles
from dualmrf.model.model import Labelling, Model
from dualmrf.model.tiled.grid import is_tiled
from dualmrf.runtime.run import Limits

METHODS = {
    "auto": Method(auto.auto, Ability.MINIMIZER),
    "trws": Method(ascent.trws, Ability.MIN_MARGINALS),
    "mplp": Method(ascent.mplp, Ability.MIN_MARGINALS),
    "mplp++": Method(ascent.mplp_plus_plus, Ability.MIN_MARGINALS),
    "diffusion": Method(ascent.diffusion, Ability.MIN_MARGINALS),
    "subgradient": Method(subgradient.subgradient, Ability.MINIMIZER),
    "frank-wolfe": Method(auto.frank_wolfe, Ability.MINIMIZER),
    "lp": Method(lp.lp),
    "sdp": Method(semidefinite.sdp),
    "graph-cut": Method(cuts.graph_cut),
    "qpbo": Method(cuts.qpbo),
    "expansion": Method(expansion.expansion),
    "conditioning": Method(conditioning.conditioning),
    "exact": Method(minimize_exactly),
}


@overload
def minimize(model: Model, method: str = ..., **keywords: Any) -> Result: ...
@overload
def minimize(model: Sequence[Model], method: str = ..., **keywords: Any) -> list[Result]: ...
def minimize(
    model: Model | Sequence[Model],
    method: str = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iterations: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    start: Result | Labelling | None = None,
    callback: Callable[[Progress], object] | None = None,
    client: object = None,
    **options: object,
) -> Result | list[Result]:
    """Find a labelling of least energy, and a lower bound that says how far from the best it can be.

    Args:
        model: or a list of models, which gives a list of answers, and is far quicker for small ones.
            They share the time limit, and `start` is then a list too.
        method: auto, or a solver by name, such as trws, graph-cut, expansion or exact.
        tol: stop as `converged` once the gap, or the progress per iteration, is this fraction of the
            energy. 0 turns that off. By default the solver goes on for as long as a proof is in sight.
        time_limit: in seconds, not counting the compilation of kernels on first use.
        max_iterations: an iteration updates every message once; in TRW-S, forward and backward.
        memory_limit: in bytes. A method that would need more raises TooLargeError before it begins.
        threads: all cores by default. The answer does not depend on it.
        start: an earlier result on the same variables, whose labels and messages are reused, or a
            labelling in any form that `Model.energy` takes. The answer is no worse than it.
        callback: gets a Progress whenever the solver evaluates its progress, and stops it by returning True.
        client: a dask.distributed.Client, for a grid of Dask or Zarr arrays. By default the current one,
            or else `threads`. Such a grid is solved by tiles, and its labels are a Dask array.
        options: those of one method, such as `subproblems` for subgradient and `cutset` for conditioning.

    Ctrl-C returns the best answer so far, with the status `interrupted`.
    """
    limits = Limits(tol, time_limit, max_iterations, memory_limit, threads)
    if isinstance(model, Sequence) and not isinstance(model, str):
        check_call(method, METHODS, options)
        is_plain = method in ("auto", "exact") and not (options or callback or client)
        alone = functools.partial(minimize, method=method, callback=callback, client=client, **options)
        return solve_list(model, limits, start, minimize_together if is_plain else None, alone)
    check_model(model)
    if is_tiled(model, client):
        return minimize_tiles(model, method, Search.new_run(limits, callback), client, start, options)
    check_call(method, METHODS, options)
    model = model.for_reading()
    run = Search.new_run(limits, limited_callback(model, callback))
    search = Search(model, run, method, METHODS[method].takes)
    if start is not None:
        search.resume(start)
    with run:
        run.check_limits()
        METHODS[method].solve(search, **options)
    return limited_result(model, search.result())
