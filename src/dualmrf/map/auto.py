"""The default method, which chooses among the others from the model's structure."""

import contextlib
import functools
import math

from dualmrf.engines.elimination.enumeration import minimize_tiny
from dualmrf.engines.elimination.forest import Forest, forest_memory
from dualmrf.engines.strips.ascent import suits_strips
from dualmrf.factors.base import Ability, UnsupportedModelError
from dualmrf.map import ascent
from dualmrf.map.anytime.driver import close_gap
from dualmrf.map.anytime.grids import open_on_grid
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.band.plain_grids import solve_band
from dualmrf.map.cardinality.priced_models import as_priced
from dualmrf.map.cardinality.pricing import search_prices
from dualmrf.map.constraints.driver import ConstraintSearch, has_wide_constraints
from dualmrf.map.cuts import binary_view, minimize_submodular
from dualmrf.map.decomposition.subgradient import subgradient
from dualmrf.map.fully_connected import FullyConnectedSearch
from dualmrf.map.search import Search
from dualmrf.model.long_range import has_long_range, with_pairs_listed
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status

_TINY = 24  # variables
_FEW_PAIRS = 2**20  # n² L³
_FOREST_LABELS = 24  # with more, vectors and messages in linear time are quicker


def auto(search: Search, *, settings: AutoSettings = AutoSettings()) -> None:
    """Try the special cases that are quick and exact, and then the solver that suits the factors."""
    model = search.model
    if model.has_only_tables:
        if settings.solves_at_once:
            _try_at_once(search)
        solve_band(search, functools.partial(auto, settings=settings), settings.fewest_for_band)
    elif has_long_range(model):
        frank_wolfe(search, settings=settings)
        if model.num_variables**2 * model.max_labels**3 <= _FEW_PAIRS:
            _solve_listed(search, settings)
        return
    elif problem := as_priced(search, functools.partial(auto, settings=settings)):
        search.method = problem.method
        with search.run:
            search_prices(search, problem)
        if search.energy < math.inf or search.run.status not in (Status.CONVERGED, Status.ITERATION_LIMIT):
            return
        search.run.check_limits()  # hard edges can make every price jump over the allowed counts
    if model.max_labels > 2 or has_wide_constraints(model) or not _try_cut(search):
        _solve_any(search, settings)


def frank_wolfe(search: Search, *, settings: AutoSettings = AutoSettings()) -> None:
    """For fully connected terms. `auto` is its linear oracle, and without such terms one call is enough."""
    if not has_long_range(search.model):
        auto(search, settings=settings)
        return
    search.method = "frank-wolfe"
    FullyConnectedSearch(search, functools.partial(auto, settings=settings)).run()


def _solve_listed(search: Search, settings: AutoSettings) -> None:
    """Fully connected terms on few variables are worth listing as edges, which may give a proof."""
    with Search.within(search.run, with_pairs_listed(search.model), "auto") as listed:
        listed.offer(search.labels)
        auto(listed, settings=settings)
    search.offer(listed.labels)
    search.raise_bound(listed.bound, search.chained_sums())
    search.method = listed.method
    search.report(can_stall=False)
    search.run.stop(Status.CONVERGED if listed.proof() else listed.run.status)


def _try_at_once(search: Search) -> None:
    """A tiny model or a forest takes less time to solve than to reduce. Ends the run if it is one."""
    model, found = search.model, None
    if model.num_variables <= _TINY:
        found = minimize_tiny(model)
    may_be_forest = model.num_slots - model.num_factors < model.num_variables
    if not found and may_be_forest and model.max_labels <= _FOREST_LABELS:
        search.limits.require_memory(forest_memory(model), "solving the model")
        forest = Forest.of(model)
        found = forest.minimize(model.unary.astype(float)) if forest else None
    if found:
        search.offer(found[1])
        search.raise_bound(found[0], search.chained_sums())
        if search.proof():  # huge costs that cancel can leave it in doubt
            search.method, search.run.iteration = "exact", 1
            search.report()


def _try_cut(search: Search) -> bool:
    """Solve the model by one cut if it is binary and submodular, and say whether it was."""
    search.method = "graph-cut"
    try:
        view = binary_view(search, wants_submodular=True)
    except UnsupportedModelError:
        return False
    if is_submodular := view.energy.is_submodular():
        minimize_submodular(search, view)
    return is_submodular


def _solve_any(search: Search, settings: AutoSettings) -> None:
    """Factors without tables decide the method, by their abilities."""
    model = search.model
    edge_duals = open_on_grid(search, settings) if suits_strips(model) else None
    search.method, constraints = "auto", ConstraintSearch(search, settings)
    constraints.open()
    reduction = search.reduce_or_finish()
    if reduction.lowered.lacking(Ability.MIN_MARGINALS):
        search.method = "subgradient"
        constraints.finish(reduction, subgradient)
        return
    if not reduction.oracles:
        reduced = reduction.model
        is_same = reduced.unary.size == model.total_labels and reduced.num_slots == model.num_slots
        start = edge_duals if edge_duals and is_same else search.state
        with contextlib.suppress(TooLargeError):  # the only way on; message passing alone may still fit
            close_gap(search, reduction, start, settings, constraints.join(reduction))
    search.method = "trws"
    constraints.finish(reduction, ascent.trws)
