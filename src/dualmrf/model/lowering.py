"""A model of tables alone that has the same minimum, with new variables for the other kinds of factor."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from dualmrf.factors.base import Ability, FactorGroup, TooWideError
from dualmrf.factors.oracle import Oracle
from dualmrf.factors.table import weighted_tables
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, join, ranges, starts_of
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import check_memory, check_time

OPTIONAL_ENTRIES = 5e7  # in the tables of all factors that could do without
_NEEDS = {Ability.NONE: "a table", Ability.MIN_MARGINALS: "min-marginals", Ability.MARGINALS: "marginals"}


@dataclass(frozen=True, eq=False)
class Lowered:
    """Minimising `model` over its new variables, and adding the oracles' costs, gives the original energy."""

    model: Model
    originals: Ints | slice  # the place of each original variable
    oracles: list[Oracle]  # the factors that have no tables, on the original numbering

    def original_variables(self, variables: Ints) -> Ints:
        """For error messages: the number of each variable, or for a new one, of the original beside it."""
        if isinstance(self.originals, slice):
            return variables
        return np.searchsorted(self.originals, variables).clip(max=len(self.originals) - 1)

    def lacking(self, ability: Ability) -> Oracle | None:
        """A factor that has neither a table nor this ability, if there is one."""
        return next((each for each in self.oracles if not ability & each.factor.abilities), None)

    def require(self, ability: Ability, method: str) -> None:
        """Raise TooWideError, which names the factor and the method, if some oracle lacks the ability."""
        if oracle := self.lacking(ability):
            advice = "; minimize(model, 'subgradient') needs only its minimiser"
            raise TooWideError(f"{method} needs {_NEEDS[ability]}, which {oracle} cannot give{advice}")


def lower_model(
    model: Model, takes: Ability = Ability.NONE, preserves_log_z: bool = False, room: float = OPTIONAL_ENTRIES
) -> Lowered:
    """Restate the factors as tables. Those with the ability that the method `takes` may stay oracles.

    They do once their tables would take more than `room` entries of work in all.
    """
    if model.has_only_tables:
        return Lowered(model, slice(None), [])
    check_memory(listing_memory(model.num_slots, model.unary.size), "listing the factors")
    lowering, oracles = _Lowering(model, takes, preserves_log_z, room), []
    for group in model.groups():
        check_time()
        if group.as_tables() is None:
            oracles += group.lower(lowering)
        else:
            lowering.groups.append(group)
    return lowering.finish(oracles)


def listing_memory(slots: float, labels: float) -> float:
    """The bytes for listing, lowering and reducing a model with that many slots and labels."""
    return 170 * slots + 60 * labels


def stays_oracle(model: Model, group: FactorGroup) -> bool:
    """Whether a group on the model's variables has a factor that is too wide to be restated as tables."""
    return bool(group.lower(_Lowering(model, Ability.MINIMIZER, False, OPTIONAL_ENTRIES)))


class _Lowering:
    """Collects what the groups become. New variables are numbered after the others until the end."""

    def __init__(self, model: Model, takes: Ability, preserves_log_z: bool, room: float) -> None:
        self.num_labels, self.takes, self.preserves_log_z = model.num_labels, takes, preserves_log_z
        self.groups: list[FactorGroup] = []
        self._sizes, self._unary = [model.num_labels], [model.unary]
        self._ranks: list[Ints] = [2 * np.arange(model.num_variables)]
        self._count, self._room = model.num_variables, room
        self._memory = listing_memory(model.num_slots, model.unary.size)
        self._constants: list[Floats] = [np.array([model.constant])]

    def add_variables(self, unary: Floats, after: Ints) -> Ints:
        """Number new variables with costs (*after.shape, L). Each is visited after that original variable."""
        self._sizes.append(np.full(after.size, unary.shape[-1]))
        self._unary.append(unary)
        self._ranks.append(2 * after + 1)
        self._count += after.size
        self._grow(0, unary.size)
        return np.arange(self._count - after.size, self._count).reshape(after.shape)

    def add_tables(self, scopes: Ints, table: Floats, weights: Floats | float = 1.0) -> None:
        """Put one table, times a weight, on each of the scopes, (m, k)."""
        self._grow(scopes.size, table.size)
        sizes = np.tile(table.shape, (len(scopes), 1))
        self.groups += weighted_tables(table.reshape(1, -1), scopes, sizes, np.full(len(scopes), weights))

    def add_constants(self, costs: Floats) -> None:
        """Add costs that depend on no variable."""
        self._constants.append(costs)

    def affords(self, entries: float) -> bool:
        """Whether there is room for this many entries, which are then set aside."""
        if entries > self._room:
            return False
        self._room -= entries
        return True

    def _grow(self, slots: int, labels: int) -> None:
        self._memory += listing_memory(slots, labels)
        check_memory(self._memory, "writing the factors as tables")
        check_time()

    def finish(self, oracles: list[Oracle]) -> Lowered:
        """Put each new variable beside those that it ties, so that one pass carries news along a chain."""
        order = np.argsort(join(self._ranks), kind="stable")
        sizes = join(self._sizes)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        unary = join(self._unary, float)[ranges(starts_of(sizes)[order], sizes[order])]
        model = Model.from_unary(sizes[order], unary)
        model.constant = sum_down(join(self._constants, float))
        model.add_groups([dataclasses.replace(group, scopes=places[group.scopes]) for group in self.groups])
        return Lowered(model, places[: len(self.num_labels)], oracles)
