"""Pairwise costs that grow with the distance between two labels, up to a cap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import Call, Cost, FactorGroup
from dualmrf.factors.table import Tables, check_products, weighted_tables
from dualmrf.runtime.arrays import Bools, Floats, Ints, distinct_rows, starts_of
from dualmrf.runtime.run import check_number


@dataclass(frozen=True, eq=False)
class Distances(Tables):
    """Factors that cost weight * min(|a - b| ** power, cap), with positive weights.

    Each is also a table, with strides (1, -1) over one cost per difference, so every solver can treat
    it as one. Message passing uses the power and the cap to take O(L) time.
    """

    powers: Floats  # (m,)
    caps: Floats  # (m,), finite

    def is_shared(self) -> Bools:
        return np.ones(len(self), bool)  # a table of its own would lose the O(L) messages

    def as_distances(self) -> "Distances":
        return self

    def calls(self, num_labels: Ints) -> Iterator[Call]:
        for part in self.split_by(self.powers, self.caps):
            kind = TruncatedLinear if part.powers[0] == 1 else TruncatedQuadratic
            yield Call(part.scopes, kind(float(part.caps[0])), part.weights)


@dataclass(frozen=True)
class Distance(Cost):
    """min(|a - b| ** power, cap) for labels a and b."""

    cap: float = math.inf
    power: ClassVar[int]

    def __post_init__(self) -> None:
        check_number("cap", self.cap, 0)

    def reached_cap(self, num_labels: int) -> float:
        """The largest cost between that many labels."""
        return float(min(self.cap, (num_labels - 1) ** self.power))

    def profile(self, rows: int, columns: int) -> Floats:
        """The cost of each difference a - b, from 1 - columns to rows - 1."""
        return np.abs(np.arange(1.0 - columns, rows) ** self.power).clip(max=self.cap)

    def table(self, rows: int, columns: int) -> Floats:
        """The costs of all pairs of labels, (rows, columns)."""
        return self.profile(rows, columns).take(np.arange(rows)[:, None] - np.arange(columns) + columns - 1)

    def bind(self, scopes: Ints, sizes: Ints, weights: Floats) -> list[FactorGroup]:
        if scopes.shape[1] != 2:
            raise ValueError(f"{self} is a cost on two variables, not on {scopes.shape[1]}")
        check_products(self.reached_cap(int(sizes.max())), weights)
        is_regular = (weights > 0) & (weights < np.inf)
        if is_regular.all():
            return [self._distances(scopes, sizes, weights)]
        regular, others = np.flatnonzero(is_regular), np.flatnonzero(~is_regular)

        def rows(chosen: Ints) -> tuple[Ints, Ints, Floats]:
            return scopes.take(chosen, axis=0), sizes.take(chosen, axis=0), weights[chosen]

        groups: list[FactorGroup] = [self._distances(*rows(regular))] if len(regular) else []
        shapes, shape_of = distinct_rows(sizes.take(others, axis=0))
        for number, shape in enumerate(shapes):
            groups += weighted_tables(self.table(*shape).reshape(1, -1), *rows(others[shape_of == number]))
        return groups

    def _distances(self, scopes: Ints, sizes: Ints, weights: Floats) -> Distances:
        count = len(scopes)
        is_uniform = sizes.min() == sizes.max()
        shapes, shape_of = (sizes[:1], np.zeros(count, np.int64)) if is_uniform else distinct_rows(sizes)
        profiles = np.concatenate([self.profile(*shape) for shape in shapes])
        centres = starts_of(shapes.sum(axis=1) - 1)[:-1] + shapes[:, 1] - 1
        powers = np.full(count, float(self.power))
        caps = np.full(count, self.reached_cap(int(shapes.max())))
        return Distances(
            profiles, scopes, centres[shape_of], weights, np.tile([1, -1], (count, 1)), powers, caps
        )


class TruncatedLinear(Distance, saved_as="linear"):
    """min(|a - b|, cap) for labels a and b. With no cap it is total variation."""

    power = 1


class TruncatedQuadratic(Distance, saved_as="quadratic"):
    """min((a - b)², cap) for labels a and b."""

    power = 2


class Potts(Distance, saved_as="potts"):
    """0 for equal labels, and 1 for different ones."""

    power = 1

    def __init__(self) -> None:
        super().__init__(cap=1)

    def parameters(self) -> dict[str, ArrayLike]:
        return {}

    def __repr__(self) -> str:
        return "Potts()"
