"""The structured hinge loss, with the Hamming distance as its margin (Taskar, Guestrin and Koller 2003).

A sample's loss is the maximum over labellings v of Δ(v) + score(v) - score(y). Δ counts the wrong labels, and
a score is ⟨w, Φ⟩ less the cost of the sample's own factors. Where the oracle solves an LP, v may be any point
of the local polytope (Finley and Joachims 2008). Where labels are hidden, y is the best labelling that agrees
with the known ones (Yu and Joachims 2009).

Each v gives a plane below the loss. Planes and costs are measured from a fixed reference labelling, which
is y if that is known.
"""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.chains import Chains
from dualmrf.learning.losses.loss import Loss, Sums
from dualmrf.learning.losses.planes import ChainPlanes, Planes
from dualmrf.learning.oracles.linear import ExactOracles, LinearOracle, labelling_oracle
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.shard import Shard, blaming
from dualmrf.learning.samples.training_set import TrainingSet
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Bools, Floats, dot
from dualmrf.runtime.run import check_time

TRAITS = {Trait.PLANES}
_FIRST_SWEEPS = 100  # to find any labelling that agrees with the known labels


def hinge(data: TrainingSet) -> Loss:
    """The loss of these samples, whose oracles stay on the workers beside them."""
    shards = data.workers.keep(_ShardHinge, data.shards)
    return Loss(data.workers, shards, data.schema, data.observed, TRAITS)


class _Found(NamedTuple):
    planes: Planes  # one for each sample
    slack: float  # by how much the best planes may lie higher


class _ShardHinge:
    """A ShardLoss, whose sums come with a plane for each sample."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._parts = shard, list(_parts_of(shard))
        self._hidden = [part for part in self._parts if part.is_hidden]
        self._references = {False: self._reference_sum(self._parts), True: self._reference_sum(self._hidden)}

    def __sizeof__(self) -> int:
        return sys.getsizeof(self._shard)

    def expected(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        found, workspace = [], np.zeros(len(weights))
        for part in self._hidden if is_clamped else self._parts:
            check_time()
            found.append(part.best_planes(weights, sweeps, is_clamped, workspace))
        planes = Planes.joined([each.planes for each in found])
        features = self._references[is_clamped] - planes.total(len(weights))
        lower = float(planes.offsets.sum()) + dot(weights, features)
        return Sums(lower, lower + sum(each.slack for each in found), features, (planes,))

    def _reference_sum(self, parts: list["_Chains | _Graph"]) -> Floats:
        sums = np.zeros(self._shard.schema.size)
        for part in parts:
            check_time()
            part.add_reference(sums)
        return sums


def _parts_of(shard: Shard) -> Iterator["_Chains | _Graph"]:
    classes, numbers = len(shard.schema.classes), {id(each.sample): each.number for each in shard.examples}
    exact: ExactOracles = {}
    for batch, targets in shard.labelled:
        check_time()
        labels, is_hidden = targets.mask(classes), shard.hides(targets)
        if batch.is_chain:
            yield _Chains(batch, labels, is_hidden)
            continue
        for sample, weight, own in zip(
            batch.samples, batch.weights, np.split(labels, batch.starts[1:-1]), strict=True
        ):
            alone = SampleBatch([sample], shard.schema, np.ones(1), is_listed=True)
            with blaming(numbers[id(sample)]):
                part = _Graph(alone, float(weight), own, is_hidden, exact)
            yield part


class _Part:
    """Samples whose best labellings are found together. `labels`, (nodes, classes), marks the right ones."""

    def __init__(self, batch: SampleBatch, labels: Bools, is_hidden: bool) -> None:
        self._batch, self.is_hidden = batch, is_hidden
        self._possible, self._agreeing = batch.allowed(), batch.allowed(labels)
        self._is_wrong = ~np.repeat(labels, batch.schema.hidden_states, axis=1)

    def _scores(self, weights: Floats, is_clamped: bool) -> Floats:
        """With the margin added, or else with only the states that agree with the labels."""
        scores = self._batch.scores(weights)
        if not is_clamped:
            self._batch.views(scores)[0][:] += self._is_wrong
        forbid(scores, self._agreeing if is_clamped else self._possible)
        return scores


class _Chains(_Part):
    def __init__(self, batch: SampleBatch, labels: Bools, is_hidden: bool) -> None:
        super().__init__(batch, labels, is_hidden)
        self._engine = Chains(batch.starts, batch.states, batch.weights)
        self._reference = labels.argmax(axis=1)
        if is_hidden:
            self._reference = self._engine.best_states(self._scores(np.zeros(batch.schema.size), True))
        self._planes = ChainPlanes(batch, self._reference)

    def add_reference(self, sums: Floats) -> None:
        self._batch.add_sums(self._batch.point_at(self._reference), sums)

    def best_planes(self, weights: Floats, sweeps: int, is_clamped: bool, workspace: Floats) -> _Found:
        batch, states = self._batch, self._engine.best_states(self._scores(weights, is_clamped))
        if states.min() < 0:  # scores overflow
            return _Found(self._planes(self._reference, np.zeros(len(batch.weights)), workspace), math.inf)
        errors = np.add.reduceat(
            self._is_wrong[np.arange(batch.size), states], batch.starts[:-1], dtype=float
        )
        return _Found(self._planes(states, batch.weights * errors, workspace), 0.0)


class _Graph(_Part):
    """One sample, whose batch has a weight of 1."""

    def __init__(
        self, batch: SampleBatch, weight: float, labels: Bools, is_hidden: bool, exact: ExactOracles
    ) -> None:
        super().__init__(batch, labels, is_hidden)
        self._weight = weight
        self._oracles: dict[bool, LinearOracle] = {False: labelling_oracle(batch, self._possible, exact)}
        if is_hidden:
            self._oracles[True] = labelling_oracle(batch, self._agreeing, exact)
            costs = -self._scores(np.zeros(batch.schema.size), is_clamped=True)
            point, _, self._reference_cost = self._oracles[True](costs, _FIRST_SWEEPS)
        else:
            states = labels.argmax(axis=1)
            point, self._reference_cost = batch.point_at(states), batch.extra_cost(states)
        if point is None or self._reference_cost == math.inf:
            raise ValueError("its own factors forbid its labels")
        sums = np.zeros(batch.schema.size)
        batch.add_sums(point, sums)
        self._reference = Planes.of_vector(0.0, sums)  # sparse, since there may be many samples

    def add_reference(self, sums: Floats) -> None:
        sums[self._reference.places] += self._weight * self._reference.values

    def best_planes(self, weights: Floats, sweeps: int, is_clamped: bool, workspace: Floats) -> _Found:
        batch, reference = self._batch, self._reference
        point, least, extra_cost = self._oracles[is_clamped](-self._scores(weights, is_clamped), sweeps)
        change, offset = np.zeros(len(weights)), 0.0
        if point is not None:
            batch.add_sums(point, change)
            change[reference.places] -= reference.values
            offset = float(batch.views(point)[0][self._is_wrong].sum()) - extra_cost + self._reference_cost
        highest = -least + self._reference_cost - dot(weights[reference.places], reference.values)
        slack = max(highest - offset - dot(weights, change), 0.0)
        return _Found(Planes.of_vector(self._weight * offset, -self._weight * change), self._weight * slack)
