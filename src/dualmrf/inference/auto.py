"""The default method, which chooses among the others from the model's structure."""

import math

from dualmrf.elimination.enumeration import minimize_tiny
from dualmrf.elimination.forest import Forest
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.factors.custom import Customs
from dualmrf.factors.table import Tables
from dualmrf.inference import dual_ascent
from dualmrf.inference.anytime.driver import close_gap
from dualmrf.inference.anytime.grids import open_on_grid
from dualmrf.inference.counted import as_counted
from dualmrf.inference.graph_cut import binary_view, minimize_submodular
from dualmrf.inference.pricing import search_prices
from dualmrf.inference.search import Search
from dualmrf.inference.subgradient import subgradient
from dualmrf.messages.grid_ascent import suits_strips
from dualmrf.runtime.run import Status

_TINY = 24  # variables
_FOREST_LABELS = 24  # with more, vectors and messages in linear time are quicker


def auto(search: Search) -> None:
    model = search.model
    if all(isinstance(group, Tables) for group in model.added_groups):
        _try_at_once(search)
    elif any(isinstance(group, Customs) for group in model.added_groups):
        search.method = "subgradient"
        return subgradient(search)
    elif problem := as_counted(search, auto):
        search.method = problem.method
        with search.run:
            search_prices(search, problem)
        if search.energy < math.inf or search.run.status not in (Status.CONVERGED, Status.ITERATION_LIMIT):
            return None
        search.run.check_limits()  # hard edges can make every price jump over the allowed counts
    return None if model.max_labels <= 2 and _try_cut(search) else _solve_any(search)


def _try_at_once(search: Search) -> None:
    """A tiny model or a forest takes less time to solve than to reduce. Ends the run if it is one."""
    model, found = search.model, None
    if model.num_variables <= _TINY:
        found = minimize_tiny(model)
    may_be_forest = model.num_slots - model.num_factors < model.num_variables
    if not found and may_be_forest and model.max_labels <= _FOREST_LABELS and (forest := Forest.of(model)):
        found = forest.minimize(model.unary.astype(float))
    if found:
        search.offer(found[1])
        search.raise_bound(found[0], search.long_sums())
        if search.proof():  # huge costs that cancel can leave it in doubt
            search.method, search.run.iteration = "exact", 1
            search.report()


def _try_cut(search: Search) -> bool:
    search.method = "graph-cut"
    try:
        view = binary_view(search, wants_submodular=True)
    except UnsupportedModelError:
        return False
    if is_submodular := view.energy.is_submodular():
        minimize_submodular(search, view)
    return is_submodular


def _solve_any(search: Search) -> None:
    model = search.model
    tails = open_on_grid(search) if suits_strips(model) else None
    reduction = dual_ascent.reduce_or_finish(search)
    search.method = "trws" if reduction.lowered.wide else "auto"
    if reduction.lowered.wide:
        dual_ascent.trws(search)
    else:
        reduced = reduction.model
        is_same = reduced.unary.size == model.unary.size and reduced.num_slots == model.num_slots
        close_gap(search, reduction, tails if tails is not None and is_same else search.state)
