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
from dualmrf.runtime.arrays import Bools, Floats, Ints, group_by, largest_size, ranges, scrambled, starts_of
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

    @property
    def key(self) -> tuple[int, int]:
        """A hash by which a piece is recognised in a later round."""
        return int(scrambled(self.variables).sum()), int(scrambled(self.factors).sum())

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


def _batched(leaders: Ints, small: int) -> Ints:
    """Where there are very many components not far above `small`, give those with near leaders a common one.

    Setting each of them up would take longer than solving it.
    """
    sizes = np.bincount(leaders, minlength=len(leaders))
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
        graph, self._reduced_costs = self._graph, self._reparametrisation.reduced_costs(labels)
        is_new = graph.variables_of((self._reduced_costs[1] > self._noise) & ~self._factors)
        is_new |= (self._reduced_costs[0] > self._noise) & ~self._variables
        for _ in range(self._rounds // 2):  # so that a region that keeps growing takes few rounds
            is_new |= graph.variables_of(graph.factors_on(is_new))
        self._factors |= graph.factors_on(is_new)
        self._variables |= is_new | graph.variables_of(self._factors)
        self._rounds += 1
        is_small = self._factors.mean() <= self._settings.largest_core
        return bool(is_new.any() and is_small and self._rounds <= _MOST_ROUNDS)

    def subproblems(self) -> tuple[list[Piece], Floats, float]:
        """The pieces, their variables' costs, and a bound on the rest of the model."""
        graph, reparametrisation = self._graph, self._reparametrisation
        leaders = self._graph.components(self._factors)
        own, reduced_costs = self._reduced_costs
        # A label is of no use if its reduced cost passes the labelling's in the whole component.
        gaps = np.bincount(leaders, own * self._variables, len(leaders))
        owners = leaders[graph.first_variables]
        gaps += np.bincount(owners, np.where(self._factors, reduced_costs, 0), len(leaders))
        limits = np.repeat(
            gaps[leaders] * (1 + PRUNING_MARGIN) + self._margin, reparametrisation.model.num_labels
        )
        is_kept = reparametrisation.label_reduced_costs(self._factors) <= limits
        unary = np.where(is_kept, reparametrisation.unary_beside(self._factors), np.inf)
        small = self._settings.small_component
        pieces = pieces_of(graph, _batched(leaders, small), self._variables, self._factors, small)
        pieces = [self._with_floor(each) for each in pieces]
        taken = [-math.nextafter(each.floor, math.inf) for each in pieces]
        return pieces, unary, sum_down(np.array([reparametrisation.bound, *taken]))

    def _with_floor(self, piece: Piece) -> Piece:
        minima = np.append(
            self._reparametrisation.minima[piece.variables],
            self._reparametrisation.factor_minima[piece.factors],
        )
        return piece._replace(floor=sum_down(minima))
