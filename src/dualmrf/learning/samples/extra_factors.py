"""Factors that a sample brings along. Their costs are given, and have no weights to learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dualmrf.model.model import Model

Call = tuple[Any, ...]  # the arguments of `Model.add_factor`


@dataclass(frozen=True, eq=False)
class WithFactors:
    """A sample of any kind, with factors that hold in training and in prediction.

    Each of `factors` is (variables, cost) or (variables, cost, weights), as `Model.add_factor` takes them.
    Variables are the nodes' numbers, in C order on a grid, and label k is the k-th of the sorted classes.
    Training on such samples needs loss="hinge".
    """

    sample: Any = field(repr=False)
    factors: Sequence[Call] = field(repr=False)


def checked_calls(factors: Any) -> tuple[Call, ...]:
    """Raises ValueError unless it is a list of arguments for `add_factor`, which checks the rest."""
    is_list = isinstance(factors, list | tuple)
    if not is_list or not all(isinstance(call, list | tuple) and len(call) in (2, 3) for call in factors):
        raise ValueError("factors must be a list of (variables, cost) or (variables, cost, weights)")
    return tuple(map(tuple, factors))


def add_factors(model: "Model", calls: Sequence[Call], hidden_states: int) -> "Model":
    """Add them to the model of one sample, and return it."""
    if calls and hidden_states > 1:
        raise ValueError("a sample's own factors are on labels, and so cannot go with hidden_states")
    for call in calls:
        model.add_factor(*call)
    return model
