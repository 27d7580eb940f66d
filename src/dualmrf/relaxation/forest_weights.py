"""Weights ρ whose reweighted entropy provably bounds the true one (Wainwright, Jaakkola and Willsky 2005).

A set of factors is a forest if its variable-factor graph has no cycle. Rooting it gives each factor one
parent variable. Averaging rooted forests gives ρ, and the share of it for which each variable is the parent.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualmrf.certificate.round_off import COMPARISON_MARGIN, FOREST_WEIGHT_ERROR
from dualmrf.model.hypergraph import Hypergraph, SpanningForest, scope_of, slots_of
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.run import check_time
from dualmrf.runtime.threads import for_each

_FEWEST_FORESTS = 12
_MOST_FORESTS = 400
_FEWEST_FOR_THREADS = 50_000  # slots
_FOREST_WORK = 2e7  # slots visited, past which no more forests are tried than are needed


class Weighting(NamedTuple):
    """The weights ρ, and the orientation that proves their bound."""

    rho: Floats  # per factor
    shares: Floats | None  # per slot, summing to 1 in each factor; None if ρ is not shown to give a bound


def weighting_of_slots(graph: Hypergraph, slot_weights: Floats) -> Weighting:
    """From how often each slot is its factor's parent."""
    rho = np.bincount(graph.factors, slot_weights, graph.num_factors).astype(float)
    return Weighting(rho, slot_weights / rho[graph.factors].clip(min=1e-300))


def balanced_weighting(graph: Hypergraph, threads: int = 1) -> Weighting:
    """The average of forests that each prefer the factors used least so far, until all are used."""
    parents, uses = np.zeros(len(graph.variables), np.int32), np.zeros(graph.num_factors, np.int32)
    count, threads = 0, threads if len(parents) > _FEWEST_FOR_THREADS else 1
    wanted = min(_FEWEST_FORESTS, _FOREST_WORK / (len(parents) + 1))
    unrooted: list[SpanningForest] = []

    def choose() -> SpanningForest:
        return graph.forest(-uses.astype(np.min_scalar_type(-1 - count)))  # these sort in linear time

    def root() -> None:
        if unrooted:
            np.add(parents, graph.rooted(unrooted.pop())[0], out=parents)

    steps: list[Callable[[], Any]] = [choose, root]
    while not uses.all() or (count < wanted and uses.min(initial=count) < count):
        check_time()
        forest = for_each(operator.call, steps, threads)[0]  # the one before is rooted meanwhile
        unrooted.append(forest)
        uses += forest.is_chosen
        count += 1
    root()
    return weighting_of_slots(graph, parents / max(count, 1))


def given_weighting(graph: Hypergraph, rho: Floats) -> Weighting:
    """ρ with a proof, from an order of the variables or else from forests that cover it, or with none."""
    count = graph.num_variables
    loads = np.bincount(graph.variables, rho[graph.factors], count).astype(float)
    orders = np.diff(graph.first_slots)
    is_parent = np.zeros(len(graph.variables), bool)
    states, queue = np.zeros(count, np.int8), np.empty(count, np.int64)
    if _orient(graph, rho, loads, orders.copy(), states, queue, is_parent):
        return Weighting(rho, is_parent.astype(float))
    if rho @ (orders - 1) > count - 1 + COMPARISON_MARGIN:  # more than any forest holds
        return Weighting(rho, None)
    parents, uses = np.zeros(len(graph.variables)), np.zeros(graph.num_factors)
    for forests in range(1, int(min(_MOST_FORESTS, max(_FOREST_WORK / len(parents), 8))) + 1):
        check_time()
        is_parent = graph.parent_slots(forests * rho - uses)
        parents += is_parent
        uses[graph.factors[is_parent]] += 1
        if (uses >= forests * rho * (1 - FOREST_WEIGHT_ERROR)).all():
            return Weighting(rho, weighting_of_slots(graph, parents).shares)
    return Weighting(rho, None)


@kernel
def _orient(
    graph: Hypergraph, rho: Floats, loads: Floats, left: Ints, states: Ints, queue: Ints, is_parent: Bools
) -> bool:
    """Remove variables whose factors with others weigh at most 1. Each factor's last variable is its parent.

    If all go, the chain rule in the reverse order shows that the reweighted entropy bounds the true one.
    A variable's state is 0 while it waits, 1 in the queue, and 2 once removed.
    """
    tail = 0
    for variable in range(len(loads)):
        if loads[variable] <= 1 + FOREST_WEIGHT_ERROR:
            states[variable], queue[tail] = 1, variable
            tail += 1
    head = 0
    while head < tail:
        variable = queue[head]
        states[variable] = 2
        head += 1
        for own in slots_of(graph, variable):
            factor = graph.factors[own]
            left[factor] -= 1
            is_parent[own] = left[factor] == 0
            if left[factor] != 1:
                continue
            for last in scope_of(graph, factor):
                if states[last] == 0:
                    loads[last] -= rho[factor]
                    if loads[last] <= 1 + FOREST_WEIGHT_ERROR:
                        states[last], queue[tail] = 1, last
                        tail += 1
    return tail == len(loads)
