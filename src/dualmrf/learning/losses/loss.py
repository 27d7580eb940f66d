"""The form of every loss: Σ A(w) - Σ A(w | known labels) - ⟨w, Φ(y)⟩, added up over shards on the workers.

A is the maximum over marginals τ of ⟨w, Φ(τ)⟩ plus a concave term. With the entropy as that term it is log Z,
and with the Hamming distance from the labels it is the hinge.
The second sum is over the samples that hide labels, and Φ(y) is over the others.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

from dualmrf.engines.dense.cliques import Cliques
from dualmrf.learning.losses.planes import Planes
from dualmrf.learning.samples.shard import Example, Observed
from dualmrf.learning.schema import Schema
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.workers import Threads


class Sums(NamedTuple):
    """Bounds on a sum of A's, and the Φ(τ) that goes with the lower one. That is NaN if scores overflow."""

    lower: float
    upper: float
    features: Floats
    planes: tuple[Planes, ...] = ()  # with Trait.PLANES, the one that each sample's τ gives


class ShardLoss(Protocol):
    """One shard's share of a loss."""

    def expected(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        """The first or the second sum at the flat weights, and its gradient."""

    def curvatures(self, weights: Floats, sweeps: int, all_nodes: float) -> list[Floats]:
        """Its part of the Hessian, as `curvature.new_curvatures` lays it out. Only if the loss is smooth."""


class DualTerm(Protocol):
    """The concave term of one sample, whose marginals are laid out as in `engines.dense`."""

    def value(self, point: Floats) -> float: ...

    def to_costs(self, scores: Floats, point: Floats) -> None:
        """Add the gradient at the point to the scores, and negate them, in place."""

    def slope_along(self, point: Floats, direction: Floats) -> Callable[[float], float]:
        """The term's derivative in that direction, as a function of the step."""


@dataclass(frozen=True, eq=False)
class Loss:
    workers: Threads
    shards: list[Any]  # the workers' handles on a ShardLoss each
    schema: Schema
    observed: list[Observed]  # per shard, or one for all
    traits: set[Trait]
    examples: Sequence[Example] = ()  # in their order; this and the next go with Trait.DUAL_TERMS
    dual_term: Callable[[Example, Cliques], DualTerm] | None = None

    @functools.cached_property
    def nodes(self) -> float:
        """The total weight of all samples' nodes."""
        return sum(each.nodes for each in self.observed)

    @property
    def is_hidden(self) -> bool:
        return any(each.is_hidden for each in self.observed)

    def free(self, weights: Floats, sweeps: int) -> Sums:
        """The first sum, at the flat weights."""
        return self._added(weights, sweeps, is_clamped=False)

    def labelled(self, weights: Floats, sweeps: int) -> Sums:
        """The score of the labels, and Φ(y). Hidden variables take their expected values: EM's E-step."""
        score = dot(weights, self._observed_features)
        if not self.is_hidden:
            return Sums(score, score, self._observed_features)
        lower, upper, features, _ = self._added(weights, sweeps, is_clamped=True)
        return Sums(score + lower, score + upper, self._observed_features + features)

    def curvatures(self, weights: Floats, sweeps: int) -> list[Floats]:
        """An estimate of the Hessian for each block of weights."""
        by_shard = self.workers.fetch(methodcaller("curvatures", weights, sweeps, self.nodes), self.shards)
        return [_total(block) for block in zip(*by_shard, strict=True)]

    def on_subset(self, shards: int) -> "Loss":
        """The loss of the first few shards."""
        return replace(self, shards=self.shards[:shards], observed=self.observed[:shards])

    @functools.cached_property
    def _observed_features(self) -> Floats:
        return _total([each.features for each in self.observed])

    def _added(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        by_shard = self.workers.fetch(methodcaller("expected", weights, sweeps, is_clamped), self.shards)
        lower, upper, features, planes = zip(*by_shard, strict=True)
        return Sums(sum(lower), sum(upper), _total(features), sum(planes, ()))


def _total(arrays: Sequence[Floats]) -> Floats:
    return sum(arrays[1:], arrays[0])
