"""A cardinality factor by one price: the route that `auto` takes on a counted cut.

A cut at price p, with minimum m, shows that the pairwise part of any labelling with n ones costs at least
m - p n. The best of those lines at each count, plus the count's cost, gives the bound. The next price aims
at the count where that bound is least. For a convex or concave cost it reaches the dual's optimum.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.cuts.nested import growth_curve
from dualmrf.inference.counted_cut import CountedCut, PricedCuts
from dualmrf.inference.search import Search
from dualmrf.runtime.arrays import Bools, largest_size, typical_size
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import Status

_USUAL_CUTS = 100
_USUAL_SLACK = 0.001  # of the gap: stop once further cuts could raise the bound by no more than this


class Probe(NamedTuple):
    price: float
    ones: int
    cost: float  # of the pairwise part alone
    labels: Bools


def search_prices(search: Search, problem: CountedCut) -> None:
    run, cuts = search.run, PricedCuts(problem, search)
    counts = np.arange(len(problem.count_costs), dtype=float)
    floors, probes, price = np.where(_is_reachable(problem), -np.inf, np.inf), [], 0.0
    while True:
        value, labels = cuts.solve(np.array([price]))
        count = int(np.count_nonzero(labels[problem.nodes]))
        probes.append(Probe(price, count, value - price * count, labels))
        with rounding_down():
            np.maximum(floors, -price * counts + value, out=floors)
            bounds = floors + problem.count_costs
        target = int(bounds.argmin())
        if (
            search.energy == math.inf and len(probes) == 1
        ):  # so that an early stop has something that counts right
            goal = labels.copy()
            goal[problem.nodes] = (problem.view.energy.unary[problem.nodes] < np.inf)[
                :, int(target > count)
            ] == (target > count)
            _fill_between(search, problem, probes[0], probes[0]._replace(labels=goal), both_ways=False)
        search.raise_bound(float(bounds[target]))
        run.iteration += 1
        fewer = max((p for p in probes if p.ones <= target), key=lambda p: (p.ones, -p.price), default=None)
        more = min((p for p in probes if p.ones >= target), key=lambda p: (p.ones, -p.price), default=None)
        slack = math.inf
        if fewer and more:
            price = (fewer.cost - more.cost) / max(more.ones - fewer.ones, 1)
            slack = fewer.cost - price * (target - fewer.ones) - floors[target]
            if slack < search.gap / 2:
                _fill_between(search, problem, fewer, more)
        else:
            price = _price_beyond(problem, fewer or more, target)
        search.report(can_stall=False)
        run.check_limits(_USUAL_CUTS)
        if slack <= _USUAL_SLACK * search.gap < math.inf or (
            fewer and more and any(p.price == price for p in probes)
        ):
            run.stop(Status.CONVERGED)


def _is_reachable(problem: CountedCut) -> Bools:
    """The counts that forbidden labels leave possible."""
    unary, counts = problem.view.energy.unary[problem.nodes], np.arange(len(problem.count_costs))
    return (counts >= np.count_nonzero(unary[:, 0] == np.inf)) & (
        counts <= np.count_nonzero(unary[:, 1] < np.inf)
    )


def _price_beyond(problem: CountedCut, last: Probe | None, target: int) -> float:
    """A price that moves the count toward a target that no cut has passed yet."""
    assert last is not None
    sign, costs = math.copysign(1, last.ones - target), problem.count_costs
    chord = (
        abs(costs[last.ones] - costs[target]) / abs(last.ones - target) if costs[last.ones] < np.inf else 0
    )
    usual = min(
        typical_size(np.diff(problem.view.energy.unary[:: len(costs) // 500 + 1].clip(max=1e30))),
        largest_size(problem.view.energy.forward) or 1.0,
    )
    return float(last.price + sign * max(abs(last.price), min(chord, usual) or usual / 4))


def _fill_between(
    search: Search, problem: CountedCut, fewer: Probe, more: Probe, both_ways: bool = True
) -> None:
    """Cuts jump over some counts, so also try the labellings on a path from one cut to the other."""
    is_counted = np.zeros(len(more.labels), bool)
    is_counted[problem.nodes] = True
    for start, goal in [(fewer, more), (more, fewer)][: 1 + both_ways]:
        order, changes = growth_curve(problem.view.energy, start.labels, goal.labels)
        counts = start.ones + np.cumsum(is_counted[order] * np.where(goal.labels[order], 1, -1))
        if len(order):
            with np.errstate(over="ignore", invalid="ignore"):
                energies = np.cumsum(changes) + problem.count_costs[counts]
            labels = start.labels.copy()
            labels[order[: int(energies.argmin()) + 1]] ^= True
            search.offer(problem.view.labels(labels))
