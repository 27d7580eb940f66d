"""What the model and the solvers ask of a group of factors, whatever their kind."""

import abc
import dataclasses
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, distinct_rows, group_by, starts_of
from dualmrf.runtime.memory import TooLargeError

if TYPE_CHECKING:
    from dualmrf.factors.oracle import Oracle
    from dualmrf.factors.table import Tables

LARGEST_EXPANSION = 2**20  # entries of a table that stands in for another kind of factor


class UnsupportedModelError(ValueError):
    """The method cannot solve this model. The message names the variable or factor that is in its way."""


class TooWideError(UnsupportedModelError, TooLargeError):
    """A method needs a factor's table, which would be too large."""


class Ability(enum.Flag):
    """What a factor can do without a table. A method takes the factors that have the ability it needs."""

    NONE = 0
    MINIMIZER = enum.auto()
    MIN_MARGINALS = enum.auto()
    MARGINALS = enum.auto()


class Lowering(Protocol):
    """Receives a factor that is restated as tables, perhaps on new variables."""

    num_labels: Ints  # of the model's own variables
    preserves_log_z: bool  # whether summing over the new variables, not minimising, must give the factor back
    takes: Ability  # a factor with this ability need not be restated

    def add_variables(self, unary: Floats, after: Ints) -> Ints:
        """Number new variables with costs (*after.shape, L). Each is visited after that original variable."""

    def add_tables(self, scopes: Ints, table: Floats, weights: Floats | float = 1.0) -> None:
        """Put one table, times a weight, on each of the scopes, (m, k)."""

    def add_constants(self, costs: Floats) -> None:
        """Add costs that depend on no variable."""

    def affords(self, entries: float) -> bool:
        """Whether there is room left for tables that take this much work, which is then set aside."""


class Program(Protocol):
    """Receives a factor that is restated as linear rows, on columns that lie between 0 and 1.

    Given the labels, the least cost of the factor's own columns must be its cost, or a rounding below.
    """

    num_labels: Ints

    def indicators(self, variables: Ints) -> Ints:
        """(*variables.shape, L): the column that is 1 where a variable takes a label, or else -1."""

    def add_columns(self, costs: Floats, are_whole: bool = True) -> Ints:
        """Number new columns with these finite costs, in their shape. A whole one is either 0 or 1."""

    def add_rows(self, low: Floats, high: Floats | float) -> Ints:
        """Number new rows, in the shape of `low`. The sum of a row's terms must lie between its limits."""

    def add_terms(self, rows: Ints, columns: Ints, coefficients: Floats | Ints | float = 1.0) -> None:
        """Add coefficient * column to each row, skipping columns of -1. The three are broadcast together.

        Coefficients and limits are whole numbers, so that sums of them are exact.
        """

    def add_conflicts(self, pairs: Ints) -> None:
        """Forbid both indicators of each pair, (m, 2), to be 1."""

    def add_constants(self, costs: Floats) -> None:
        """Add costs that depend on no variable."""


class Call(NamedTuple):
    """The arguments of `Model.add_factor`."""

    scopes: Ints
    cost: "Cost | Floats"
    weights: Floats


@dataclass(frozen=True, eq=False)
class FactorGroup(abc.ABC):
    """m factors of one kind and order k. Never changed once made, so models can share it.

    Factor f acts on the variables scopes[f]. Its numbers begin at data[starts[f]], where other factors
    may share them, and its cost is multiplied by weights[f], which is finite and not zero. Further
    fields of a subclass hold one row per factor.
    """

    data: Floats
    scopes: Ints  # (m, k)
    starts: Ints  # (m,)
    weights: Floats  # (m,)
    lists_costs: ClassVar[bool] = True  # whether `data` tells of every cost that a factor can have

    def __len__(self) -> int:
        return len(self.scopes)

    @property
    def order(self) -> int:
        """k, the number of variables of each factor."""
        return int(self.scopes.shape[1])

    @abc.abstractmethod
    def costs(self, labels: Ints) -> Floats:
        """Each factor's cost, (m,), under a labelling of all the model's variables."""

    def as_tables(self) -> "Tables | None":
        """The group itself, if its costs are looked up in tables. Then it needs neither method below."""
        return None

    def unlisted_gain(self, num_labels: Ints) -> float:
        """At least the total size of the factors' negative costs that `data` does not show."""
        return 0.0

    def oracles(self) -> "list[Oracle]":
        """Each factor by itself, with its minimiser and whatever else it can do."""
        raise NotImplementedError

    def lower(self, lowering: Lowering) -> "list[Oracle]":
        """Restate as tables the factors for which that pays, and return the others."""
        return self.oracles()

    def linearize(self, program: Program) -> "list[Oracle]":
        """Restate as linear rows the factors that have any, and return the others."""
        return self.oracles()

    @property
    def abilities(self) -> Ability:
        """Those that all its oracles have."""
        return self.select(np.array([0])).oracles()[0].factor.abilities

    @abc.abstractmethod
    def calls(self, num_labels: Ints) -> Iterator[Call]:
        """Calls of `Model.add_factor` that add these factors again, which is how they are saved."""

    def table_sizes(self, num_labels: Ints) -> Floats:
        """The entries that each factor's table has, or would have, (m,)."""
        with np.errstate(over="ignore"):
            return np.asarray(num_labels.take(self.scopes.T).prod(axis=0, dtype=float))

    def table(self, factor: int, num_labels: Ints) -> Floats:
        """One factor's weighted costs, with an axis for each of its variables."""
        shape = tuple(num_labels[self.scopes[factor]].tolist())
        if self.order > 32 or math.prod(shape) > LARGEST_EXPANSION:
            raise TooLargeError(f"a factor on {self.order} variables is too large to be written as a table")
        entries = math.prod(shape)
        scopes = np.arange(entries * self.order).reshape(entries, self.order)
        copies = dataclasses.replace(self.select(np.full(entries, factor)), scopes=scopes)
        return copies.costs(np.indices(shape).reshape(self.order, entries).T.ravel()).reshape(shape)

    def select(self, chosen: Ints | Bools) -> Self:
        """The group of the chosen factors."""
        kept = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        rows = {name: values.take(kept, axis=0) for name, values in vars(self).items() if name != "data"}
        return dataclasses.replace(self, **rows)

    def split_by(self, *columns: Array) -> list[Self]:
        """The group, cut into parts in which each of these columns, (m,), has one value."""
        distinct, numbers = distinct_rows(np.stack(columns, axis=1))
        order, starts = group_by(numbers, len(distinct))
        return [self.select(chosen) for chosen in np.split(order, starts[1:-1])]

    @classmethod
    def concatenate(cls, groups: list[Self]) -> Self:
        """One group with the factors of these, in turn. They must be of one kind and order."""
        if len(groups) == 1:
            return groups[0]
        joined = {name: np.concatenate([vars(group)[name] for group in groups]) for name in vars(groups[0])}
        data_starts = starts_of([len(group.data) for group in groups])
        joined["starts"] += np.repeat(data_starts[:-1], [len(group) for group in groups])
        return cls(**joined)


class Cost(abc.ABC):
    """A cost function that is not a plain table, as users pass it to a model.

    A subclass that is declared with `saved_as="a name"` can be written to a .mrf file, and read wherever the
    class has been imported.
    """

    usual_weight: ClassVar[float] = 1.0  # where the user gives none
    saved_as: ClassVar[str | None] = None
    saved_kinds: ClassVar[dict[str, type["Cost"]]] = {}

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        cls.saved_as = saved_as  # not inherited, since the parent's file would lose what the subclass adds
        if saved_as:
            owner = Cost.saved_kinds.get(saved_as, cls)  # a notebook may define its class again
            if saved_as == "table" or (owner.__module__, owner.__name__) != (cls.__module__, cls.__name__):
                raise ValueError(f"the name {saved_as!r} is taken by another kind of factor")
            Cost.saved_kinds[saved_as] = cls

    def parameters(self) -> dict[str, ArrayLike]:
        """The numbers and arrays that the constructor takes by name. By default, a dataclass's fields."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    def for_scopes(self, is_kept: Bools) -> "Cost":
        """The cost for some of the scopes that it was given with, (m,). Most are the same for each."""
        return self

    @abc.abstractmethod
    def bind(self, scopes: Ints, sizes: Ints, weights: Floats) -> list[FactorGroup]:
        """The factors that put this cost on each scope.

        scopes, and their variables' label counts `sizes`, are (m, k) with m > 0. No weight is zero, but
        they may be negative or inf.
        """
