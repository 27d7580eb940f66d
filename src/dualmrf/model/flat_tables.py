"""Tables of any order on flat arrays, as kernels read them."""

from typing import NamedTuple

import numpy as np

from dualmrf.factors.table import Tables
from dualmrf.runtime.arrays import Array, Floats, Ints, group_by, join, row_lengths, starts_of

_NONE = np.zeros(0, np.int64)


class FlatTables(NamedTuple):
    """A slot is one variable's place in one factor. Only `linked` fills in the last three fields."""

    data: Floats
    starts: Ints  # per factor, into data
    weights: Floats  # per factor
    first_slot: Ints  # per factor, and one more
    variables: Ints  # per slot
    strides: Ints  # per slot
    factors: Ints = _NONE  # the factors of each variable, end to end
    own_strides: Ints = _NONE  # the variable's stride in each of those
    first_factor: Ints = _NONE  # per variable, and one more

    @classmethod
    def of(cls, groups: list[Tables]) -> "FlatTables":
        """The groups' factors in order. The arrays of a single group are not copied."""
        scopes = [group.scopes for group in groups]
        data_starts = starts_of([len(group.data) for group in groups])
        starts = [
            g.starts + start if start else g.starts for g, start in zip(groups, data_starts, strict=False)
        ]
        return cls(
            data=_joined([group.data for group in groups], float),
            starts=_joined(starts),
            weights=_joined([group.weights for group in groups], float),
            first_slot=starts_of(row_lengths(scopes)),
            variables=_joined(scopes),
            strides=_joined([group.strides for group in groups]),
        )

    @classmethod
    def linked(cls, groups: list[Tables], num_variables: int) -> "FlatTables":
        """The same, with the way from each variable to its factors."""
        tables = cls.of(groups)
        slots, first_factor = group_by(tables.variables, num_variables)
        factors = np.repeat(np.arange(len(tables.starts)), np.diff(tables.first_slot))
        return tables._replace(
            factors=factors[slots], own_strides=tables.strides[slots], first_factor=first_factor
        )

    def places(self, labels: Ints) -> Ints:
        """Where each factor's cost is in `data`: (..., variables) -> (..., factors)."""
        steps = self.strides * labels[..., self.variables]
        return np.ascontiguousarray(self.starts + np.add.reduceat(steps, self.first_slot[:-1], axis=-1))


def _joined(arrays: list[Array], dtype: type = np.int64) -> Array:
    """Like `join`, but a single array is not copied."""
    return np.require(arrays[0], dtype, ["C", "W"]).ravel() if len(arrays) == 1 else join(arrays, dtype)
