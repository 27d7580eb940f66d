"""The order in which a pass visits the variables, and the levels of those that it can visit together.

It is the order of their numbers, unless that makes a long queue in which each waits for the one before, as
on a band or a contour. The queue is then cut into stretches that are walked side by side, which keeps the
processor and the threads busy. Any order gives valid bounds and has the same fixed points in sum-product.
"""

import numpy as np

from dualmrf.engines.network.program import longest_paths
from dualmrf.factors.table import Tables
from dualmrf.model.hypergraph import sorted_scopes
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Ints, group_by, join

_STRETCH = 512  # levels; a pass carries news this far
_FEWEST_STRETCHES = 16
_NARROW = 16  # variables in a level, on average
_FEWEST_CYCLES = 0.25  # per variable


def visiting_order(model: Model, groups: list[Tables]) -> tuple[Ints, Ints]:
    """Each variable's turn and its level, both (n,), for a model and its tables."""
    count = model.num_variables
    turns = np.arange(count)
    levels = _levels([group.scopes for group in groups], count)
    depth = int(levels.max(initial=0))
    if depth < max(_FEWEST_STRETCHES * _STRETCH, count / _NARROW) or not _is_local(model, groups):
        return turns, levels
    turns[group_by(levels % _STRETCH, _STRETCH)[0]] = np.arange(count)
    return turns, _levels([turns.take(group.scopes) for group in groups], count)[turns]


def _levels(scopes: list[Ints], count: int) -> Ints:
    ordered = [sorted_scopes(each) for each in scopes]
    return longest_paths(join([s[:, :-1] for s in ordered]), join([s[:, 1:] for s in ordered]), count)


def _is_local(model: Model, groups: list[Tables]) -> bool:
    """Whether news from afar is unlikely to matter.

    It does on a tree, which one pass solves, along hard constraints, and where no unary costs break ties.
    """
    cycles = model.num_slots - model.num_factors - model.num_variables
    starts = model.label_starts[:-1]
    has_preference = np.maximum.reduceat(model.unary, starts) > np.minimum.reduceat(model.unary, starts)
    is_soft = all(group.data.max(initial=0) < np.inf for group in groups)
    return is_soft and cycles >= _FEWEST_CYCLES * model.num_variables and bool(has_preference.mean() > 0.5)
