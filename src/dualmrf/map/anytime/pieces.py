"""Connected components of some of a model's factors, and the core that CombiLP solves exactly.

The core is the region where the LP relaxation is not tight (Savchynskyy, Kappes, Swoboda and Schnörr 2013).
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import MINIMUM_ERROR, PRUNING_MARGIN, REDUCED_COST_NOISE
from dualmrf.engines.network.reparametrisation import Reparametrisation
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.reduction import compacted
from dualmrf.runtime.arrays import Bools, Floats, Ints, group_by, largest_size, ranges, starts_of
from dualmrf.runtime.rounding import sum_down

_MOST_ROUNDS = 30
_MODEST = 4  # times the size of a small component
_FEWEST_TO_BATCH = 64  # components
_BATCH_SPAN = 16_384  # of variables' numbers


class Piece(NamedTuple):
    """Ascending variables and factors of a model, which can be minimised apart from the other pieces."""

    variables: Ints
    factors: Ints
    floor: float = -math.inf  # a bound on its minimum

    def model(self, whole: Model, unary: Floats) -> Model:
        """The piece as a model of its own. `unary` is laid out like the whole model's."""
        sizes, groups = whole.num_labels[self.variables], whole.tables()
        model = Model.from_unary(sizes, unary[ranges(whole.label_starts[self.variables], sizes)])
        firsts = starts_of(list(map(len, groups)))
        by_group = np.split(self.factors, np.searchsorted(self.factors, firsts[1:]))
        for group, first, chosen in zip(groups, firsts, by_group, strict=False):
            part = group.select(chosen - first)
            part = dataclasses.replace(part, scopes=np.searchsorted(self.variables, part.scopes))
            model.add_group(compacted(part, sizes))
        return model


def pieces_of(graph: Hypergraph, leaders: Ints, variables: Bools, factors: Bools, small: int) -> list[Piece]:
    """The chosen variables and factors, by the component that `leaders` names for each variable.

    The components with up to `small` variables form one piece.
    """
    is_large = np.bincount(leaders[variables], minlength=len(leaders)) > small
    numbers: Ints = np.where(is_large, np.cumsum(is_large), 0)[leaders]
    count = int(is_large.sum()) + 1

    def by_piece(is_chosen: Bools, piece_numbers: Ints) -> list[Ints]:
        order, starts = group_by(piece_numbers[is_chosen], count)
        return np.split(np.flatnonzero(is_chosen)[order], starts[1:-1])

    pieces = map(Piece, by_piece(variables, numbers), by_piece(factors, numbers[graph.first_variables]))
    return [piece for piece in pieces if len(piece.variables)]


def _batched(leaders: Ints, variables: Bools, small: int) -> Ints:
    """Where there are very many components not far above `small`, give those with near leaders a common one.

    Setting each of them up would take longer than solving it.
    """
    sizes = np.bincount(leaders[variables], minlength=len(leaders))
    modest = np.flatnonzero((sizes > small) & (sizes <= _MODEST * small))
    if len(modest) < _FEWEST_TO_BATCH:
        return leaders
    batches, common = modest // _BATCH_SPAN, np.arange(len(leaders))
    common[modest] = modest[batches.searchsorted(batches)]
    return common[leaders]


class Core:
    """Where a labelling has reduced costs, and the neighbours. It only grows."""

    def __init__(
        self,
        graph: Hypergraph,
        reparametrisation: Reparametrisation,
        settings: AutoSettings,
        tolerance: float,
    ) -> None:
        self._graph, self._reparametrisation, self._settings = graph, reparametrisation, settings
        self._variables = np.zeros(graph.num_variables, bool)
        self._factors = np.zeros(graph.num_factors, bool)
        self._rounds = 0
        self._labels = np.full(graph.num_variables, -1)  # under which the reduced costs were last found
        self._own_costs: Floats = np.zeros(graph.num_variables)
        self._factor_costs = np.zeros(graph.num_factors)
        self._is_open = np.zeros(graph.num_variables, bool)  # in a component that has just grown
        self._leaders: Ints = np.arange(graph.num_variables)
        self._unary = reparametrisation.beliefs.copy()  # each variable's costs in its latest piece
        self._solved: list[Piece] = []  # with the bounds that were found as their floors
        typical = reparametrisation.model.typical_cost()
        self._margin = (
            MINIMUM_ERROR * largest_size(reparametrisation.factor_minima)
            + MINIMUM_ERROR * largest_size(reparametrisation.minima)
            + PRUNING_MARGIN * typical
        )
        self._noise = REDUCED_COST_NOISE * typical + tolerance / (
            4 * (graph.num_variables + graph.num_factors)
        )

    def widen(self, labels: Ints) -> bool:
        """Take in the reduced costs that lie outside. False if there are none, or the core is too large."""
        graph = self._graph
        changed = graph.factors_on(labels != self._labels) if self._rounds else ~self._factors
        self._own_costs, self._factor_costs[changed] = self._reparametrisation.reduced_costs(labels, changed)
        self._labels = labels.copy()
        is_new = graph.variables_of((self._factor_costs > self._noise) & ~self._factors)
        is_new |= (self._own_costs > self._noise) & ~self._variables
        for _ in range(self._rounds // 2):  # so that a region that keeps growing takes few rounds
            is_new |= graph.variables_of(graph.factors_on(is_new))
        self._factors |= graph.factors_on(is_new)
        self._variables |= is_new | graph.variables_of(self._factors)
        self._rounds += 1
        self._leaders = graph.components(self._factors)
        new_by_leader = np.bincount(self._leaders[is_new], minlength=graph.num_variables)
        self._is_open = new_by_leader.take(self._leaders) > 0
        is_small = self._factors.mean() <= self._settings.largest_core
        return bool(is_new.any() and is_small and self._rounds <= _MOST_ROUNDS)

    def is_scattered(self, share: float, size: int) -> bool:
        """Whether it has at most that share of the factors, and that many variables in any component."""
        largest = np.bincount(self._leaders[self._variables], minlength=1).max()
        return bool(self._factors.mean() <= share and largest <= size)

    @property
    def num_solved(self) -> int:
        """The pieces of earlier rounds that still count."""
        return len(self._solved)

    def subproblems(self) -> tuple[list[Piece], Floats, float]:
        """The pieces that have grown, their variables' costs, and a bound on the rest of the model."""
        graph, reparametrisation = self._graph, self._reparametrisation
        factors = self._factors & self._is_open.take(graph.first_variables)
        self._solved = [kept for piece in self._solved if (kept := self._without_open(piece, factors))]
        is_open_label = np.repeat(self._is_open, reparametrisation.model.num_labels)
        np.copyto(self._unary, self._pruned_unary(factors), where=is_open_label)
        small = self._settings.small_component
        leaders = _batched(self._leaders, self._is_open, small)
        pieces = pieces_of(graph, leaders, self._is_open, factors, small)
        pieces = [
            each._replace(floor=sum_down(self._minima(each.variables, each.factors))) for each in pieces
        ]
        inside = self._minima(self._variables, self._factors)
        rest = [reparametrisation.bound, sum_down(-inside), *(piece.floor for piece in self._solved)]
        return pieces, self._unary, sum_down(np.array(rest))

    def settle(self, pieces: list[Piece], bounds: list[float]) -> None:
        """Note the bounds on the minima of the latest `subproblems`."""
        self._solved += [piece._replace(floor=bound) for piece, bound in zip(pieces, bounds, strict=True)]

    def _without_open(self, piece: Piece, open_factors: Bools) -> Piece | None:
        """The components of a solved piece that have not grown, if any.

        The others' minimum is at most their present energy. So the piece's bound, less that, holds for these.
        """
        is_open, is_open_factor = self._is_open[piece.variables], open_factors[piece.factors]
        if is_open.all():
            return None
        if not is_open.any():
            return piece
        variables, model = piece.variables[is_open], self._reparametrisation.model
        costs = self._reparametrisation.factor_costs(self._labels, piece.factors[is_open_factor])
        own = self._unary[model.label_starts[variables] + self._labels[variables]]
        bound = sum_down(np.concatenate([[piece.floor], -own, -np.nextafter(costs, math.inf)]))
        return Piece(piece.variables[~is_open], piece.factors[~is_open_factor], bound)

    def _pruned_unary(self, factors: Bools) -> Floats:
        """A label is of no use if its reduced cost passes the labelling's in the whole component."""
        reparametrisation, leaders = self._reparametrisation, self._leaders
        gaps = np.bincount(leaders, self._own_costs, len(leaders))
        owners = leaders[self._graph.first_variables[factors]]
        gaps += np.bincount(owners, self._factor_costs[factors], len(leaders))
        limits = gaps[leaders] * (1 + PRUNING_MARGIN) + self._margin
        label_limits = np.repeat(limits, reparametrisation.model.num_labels)
        is_kept = reparametrisation.label_reduced_costs(factors) <= label_limits
        return np.where(is_kept, reparametrisation.unary_beside(factors), np.inf)

    def _minima(self, variables: Ints | Bools, factors: Ints | Bools) -> Floats:
        """What each of these adds to the ascent's bound."""
        reparametrisation = self._reparametrisation
        return np.append(reparametrisation.minima[variables], reparametrisation.factor_minima[factors])
