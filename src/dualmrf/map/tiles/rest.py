"""The cells of one or more tiles that are still in doubt, as a graph, and how such graphs join and shrink."""

import contextvars
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dualmrf.certificate.round_off import sum_error
from dualmrf.factors.distance import Distance
from dualmrf.map.auto import auto
from dualmrf.map.band.solver import rest_searches
from dualmrf.map.search import Search
from dualmrf.map.tiles.persistency import IN_DOUBT, OpenEdges, persistent_labels
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.tiled.evaluation import Sum
from dualmrf.runtime.arrays import Bools, Floats, Ints, largest_size, starts_of
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, Run, check_time, seconds_left

_FEW_ENCLOSED = 5000  # cells, which can wait for the last solve
_ENCLOSED_ITERATIONS = 300


class Costs(NamedTuple):
    """What an edge of weight 1 costs."""

    cost: Distance | Floats
    table: Floats


class Rest(NamedTuple):
    """The unary costs include the edges to cells that are fixed."""

    unary: Floats  # (n, L)
    edges: Ints  # (m, 2)
    weights: Floats
    beyond: OpenEdges  # to cells in doubt of other tiles
    keys: Ints  # per open edge: a number that only its other end shares

    @classmethod
    def joined(cls, parts: Sequence["Rest"]) -> Self:
        """The cells of the parts in turn. Open edges whose ends are both there become ordinary ones."""
        starts = starts_of([len(part.unary) for part in parts])
        unary, edges, weights, beyond, keys = zip(*parts, strict=True)
        ends, open_weights, is_tail = map(np.concatenate, zip(*beyond, strict=True))
        ends = ends + np.repeat(starts[:-1], list(map(len, keys)))
        all_keys = np.concatenate(keys)
        order = np.lexsort((~is_tail, all_keys))
        firsts = np.flatnonzero(np.diff(all_keys[order]) == 0)
        pairs = order[np.add.outer(firsts, np.arange(2))]
        left = np.delete(np.arange(len(ends)), pairs.ravel())
        return cls(
            np.concatenate(unary),
            np.concatenate([*(own + start for own, start in zip(edges, starts, strict=False)), ends[pairs]]),
            np.concatenate([*weights, open_weights[pairs[:, 0]]]),
            OpenEdges(ends[left], open_weights[left], is_tail[left]),
            all_keys[left],
        )

    def model(self, costs: Costs) -> Model:
        """Without the open edges."""
        model = Model.from_unary(np.full(len(self.unary), len(costs.table)), self.unary.ravel())
        model.add_pairwise(self.edges, costs.cost, self.weights)
        return model

    def least_energy(self, table: Floats) -> float:
        """A bound from each term by itself. Open edges count at their first cells."""
        weights = np.concatenate([self.weights, self.beyond.weights[self.beyond.is_tail]])
        terms = np.append(self.unary.min(axis=1), np.minimum(weights * table.min(), weights * table.max()))
        return sum_down(terms) - sum_error(terms)

    def rounding(self, table: Floats, degree: int) -> float:
        """By how much adding up to `degree` edges to each unary cost can have moved any energy."""
        edges = np.append(self.weights, self.beyond.weights) * largest_size(table)
        return degree * (sum_error(self.unary[self.unary < np.inf]) + sum_error(edges))


class Shrunk(NamedTuple):
    """What is left of a rest, and what became of its cells."""

    rest: Rest
    fates: Ints  # per earlier cell: its number in `rest`, or else -1 - its label
    settled: Sum  # the terms that no cell in doubt is part of any longer
    error: float  # by which the fixed labels may have raised the least energy

    def labels_from(self, labels: Ints) -> Ints:
        """Those of the earlier cells, given those of the cells in `rest`."""
        return np.where(self.fates < 0, -1 - self.fates, np.append(labels, 0)[self.fates.clip(min=0)])


def shrink_rest(rest: Rest, costs: Costs, degree: int, limits: Limits) -> Shrunk:
    """Fix the persistent labels, and solve the components that have no open edge."""
    labels, error = persistent_labels(rest.model(costs), rest.beyond, costs.table, limits)
    labels[rest.beyond.ends] = IN_DOUBT  # their far ends expect to find them
    is_enclosed = _enclosed(rest, labels == IN_DOUBT)
    if np.count_nonzero(is_enclosed) > _FEW_ENCLOSED:
        others = np.where(is_enclosed, IN_DOUBT, labels.clip(min=0))  # no edge leads to the others in doubt
        labels[is_enclosed], gap = _solve_enclosed(
            _restricted(rest, others, costs.table)[0].model(costs), limits
        )
        error += gap
    left, settled = _restricted(rest, labels, costs.table)
    fates = np.where(labels == IN_DOUBT, np.cumsum(labels == IN_DOUBT) - 1, -1 - labels.astype(np.int64))
    return Shrunk(left, fates, settled, error + rest.rounding(costs.table, degree))


def proved_gap(search: Search) -> float:
    """A proof from the costs' common step leaves a gap that no labelling lies in."""
    return 0.0 if search.proof() and not search.has_no_gap() else search.gap


def _enclosed(rest: Rest, is_open: Bools) -> Bools:
    if np.count_nonzero(is_open) - len(np.unique(rest.beyond.ends)) <= _FEW_ENCLOSED:
        return np.zeros_like(is_open)
    leaders = Hypergraph.of([rest.edges], len(is_open)).components(is_open[rest.edges].min(axis=1))
    return np.asarray(is_open & ~np.isin(leaders, leaders[rest.beyond.ends]))


def _solve_enclosed(model: Model, limits: Limits) -> tuple[Ints, float]:
    """It ends by its count of iterations, never by the clock, so that Dask can repeat it."""
    outer, own = contextvars.copy_context(), replace(limits, max_iterations=_ENCLOSED_ITERATIONS)
    run = Run(own, callback=lambda _: outer.run(seconds_left) <= 0)
    run.keep_informed(lambda: None)
    for search in rest_searches(
        model, model.unary.reshape(model.num_variables, -1).argmin(axis=1), run, auto, 0
    ):
        check_time()
        labels, gap = search.labels, proved_gap(search)
    return labels, gap


def _restricted(rest: Rest, labels: Ints, table: Floats) -> tuple[Rest, Sum]:
    """The cells IN_DOUBT, and the terms among the others. Those have no open edges that matter."""
    is_left = labels == IN_DOUBT
    numbers, unary, terms = np.cumsum(is_left) - 1, rest.unary[is_left], []
    for side, rows in enumerate((table.T, table)):  # the costs at one end, by the label at the other
        own, other = rest.edges[:, side], rest.edges[:, 1 - side]
        is_border = is_left[own] & ~is_left[other]
        np.add.at(
            unary, numbers[own[is_border]], rest.weights[is_border, None] * rows[labels[other[is_border]]]
        )
    tails, heads = is_left[rest.edges.T]
    is_fixed, is_kept = ~tails & ~heads, tails & heads
    terms.append(rest.unary[~is_left, labels[~is_left]])
    terms.append(rest.weights[is_fixed] * table[tuple(labels[rest.edges[is_fixed].T])])
    beyond = rest.beyond._replace(ends=numbers[rest.beyond.ends])
    left = Rest(unary, numbers[rest.edges[is_kept]], rest.weights[is_kept], beyond, rest.keys)
    return left, Sum.of(np.concatenate(terms))


def most_cells(limits: Limits, num_labels: int) -> int:
    """Of a rest that one process may hold and solve."""
    return math.floor((limits.memory_limit or 6e8) / (300 + 100 * num_labels))
