"""What `minimize` shows while it runs, and what it returns."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.run import History, Status


class Names(Protocol):
    """What a result keeps of its model's names. `Model.naming` gives it."""

    @property
    def variables(self) -> Sequence[Hashable]: ...

    def state_in(self, labels: Ints, variable: Any) -> Hashable: ...

    def probabilities_in(self, probabilities: Floats, variable: Any) -> dict[Hashable, float]: ...


@dataclass(frozen=True, eq=False)
class ByName:
    """A result that can be indexed by a variable's name or number, and that `dict` converts."""

    naming: Names = field(repr=False, kw_only=True)

    def keys(self) -> Sequence[Hashable]:
        """The variables' names, or else their numbers."""
        return self.naming.variables

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.keys())


@dataclass(frozen=True, eq=False)
class Progress:
    """What a callback of `minimize` is given."""

    labels: Ints = field(repr=False)  #: in the model's shape, with -1 outside a mask
    energy: float  #: of `labels`; inf if no feasible labelling has been found
    lower_bound: float  #: no labelling has a lower energy
    gap: float  #: energy - lower_bound
    iteration: int  #: how many are done
    seconds: float  #: since the call began


@dataclass(frozen=True, eq=False)
class Relaxed:
    """A solution of the LP relaxation."""

    pseudomarginals: Floats = field(repr=False)  #: (*shape, L), padded with zeros
    value: float  #: the expected energy under them
    inconsistency: float  #: the largest disagreement between a factor and one of its variables
    fixed: Bools | None = field(default=None, repr=False)  #: where an optimum has their label
    factors: list[Floats | None] | None = field(default=None, repr=False)  #: on request; see `factor_scopes`


@dataclass(frozen=True, eq=False)
class Result(Progress, ByName):
    """The answer of `minimize`. Pass it as `start` to go on from it."""

    status: Status  #: why the solver stopped
    method: str  #: the one that ran, which `auto` may have chosen
    history: History = field(repr=False)  #: the columns iteration, seconds, energy and lower_bound
    relaxed: Relaxed | None = field(repr=False)  #: from the methods that solve the relaxation
    state: WarmStart | None = field(repr=False)  #: the solver's own, for a warm start

    def __getitem__(self, variable: Any) -> Hashable:
        """The variable's state in `labels`: its name, or else its number."""
        return self.naming.state_in(self.labels, variable)
