"""A CRF's negative log-likelihood, with the reweighted log Z (Wainwright, Jaakkola and Willsky 2005).

It is exact on chains and trees. A sample's term in the dual is its reweighted entropy.
"""

import contextlib
import functools
import math
import sys
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.cliques import Cliques
from dualmrf.engines.dense.engine import Bounds, Engine, WithFallback
from dualmrf.learning.losses.curvature import add_curvatures, new_curvatures, susceptibility, uniform_field
from dualmrf.learning.losses.loss import Loss, Sums
from dualmrf.learning.oracles.sum_product import log_domain_engine, quick_engine
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.shard import Example, Shard
from dualmrf.learning.samples.training_set import TrainingSet
from dualmrf.learning.traits import Trait
from dualmrf.relaxation.entropy import FlatEntropy
from dualmrf.runtime.arrays import Bools, Floats, dot
from dualmrf.runtime.run import check_time

TRAITS = {Trait.SMOOTH_LOSS, Trait.DUAL_TERMS}
_CHEAP_OVERFLOWS = 16  # passes beyond the quick engines' range that are taken for steps too long


def likelihood(data: TrainingSet) -> Loss:
    """The loss of these samples, whose engines stay on the workers beside them."""
    shards = data.workers.keep(_ShardLikelihood, data.shards)
    return Loss(data.workers, shards, data.schema, data.observed, TRAITS, data.examples, _entropy)


class _Inference(NamedTuple):
    batch: SampleBatch
    allowed: Bools | None  # (nodes, states)
    quick: Engine
    at_any_scale: Engine

    @classmethod
    def of(cls, batch: SampleBatch, labels: Bools | None) -> "_Inference":
        check_time()
        if batch.samples[0].factors:
            raise ValueError('a sample with factors of its own has no log Z to train on; use loss="hinge"')
        quick = quick_engine(batch)
        at_any_scale = WithFallback(quick, functools.partial(log_domain_engine, batch))
        return cls(batch, batch.allowed(labels), quick, at_any_scale)


class _ShardLikelihood:
    """What changes in it, its messages above all, is only a start, so a lost one can be rebuilt."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._overflows = shard, 0
        self._free = [_Inference.of(batch, None) for batch in shard.distinct_inputs]
        self._clamped = [
            _Inference.of(batch, targets.mask(len(shard.schema.classes)))
            for batch, targets in shard.labelled
            if shard.hides(targets)
        ]

    def __sizeof__(self) -> int:
        return sys.getsizeof(self._shard)

    def expected(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        features, upper, entropy = np.zeros(len(weights)), 0.0, 0.0
        inferences = self._clamped if is_clamped else self._free
        is_exact = all(each.batch.is_chain for each in inferences)
        for inference in inferences:
            values = inference.batch.scores(weights)
            try:
                bounds = self._infer(inference, values, sweeps)
            except OverflowError:  # a trial step went much too far
                return Sums(math.nan, math.inf, features)
            inference.batch.add_sums(values, features)
            upper += bounds.upper
            if bounds.entropy is not None:
                entropy += bounds.entropy
            elif not is_exact:  # chains among other graphs
                entropy += bounds.upper - dot(inference.batch.linear_scores(weights), values)
        return Sums(upper if is_exact else entropy + dot(weights, features), upper, features)

    def curvatures(self, weights: Floats, sweeps: int, all_nodes: float) -> list[Floats]:
        """The first batch shows how much more the nodes vary together than they would alone."""
        curvatures, amplification = new_curvatures(self._shard.schema), 1.0
        for inference in self._free:
            values = inference.batch.scores(weights)
            share = float(inference.batch.node_weights().sum()) / all_nodes
            with contextlib.suppress(OverflowError):
                self._infer(inference, values, sweeps)
                add_curvatures(inference.batch, values, share, curvatures)
                if inference is self._free[0] and weights.any() and not inference.batch.is_chain:
                    amplification = self._susceptibility(inference, weights, values, sweeps)
        curvatures[0] *= amplification
        return curvatures

    def _susceptibility(
        self, inference: _Inference, weights: Floats, marginals: Floats, sweeps: int
    ) -> float:
        batch = inference.batch
        tilted = batch.scores(weights)
        batch.views(tilted)[0] += uniform_field(batch.states)
        self._infer(inference, tilted, sweeps)
        return susceptibility(batch.views(marginals)[0], batch.views(tilted)[0])

    def _infer(self, inference: _Inference, values: Floats, sweeps: int) -> Bounds:
        """Shortening a step is far cheaper than the log domain, which only a fit that keeps asking gets."""
        check_time()
        forbid(values, inference.allowed)
        engine = inference.quick if self._overflows < _CHEAP_OVERFLOWS else inference.at_any_scale
        try:
            bounds = engine.infer(values, sweeps)
        except OverflowError:
            self._overflows += 1
            raise
        if bounds.upper == -math.inf:
            raise OverflowError("scores are so low that they forbid every labelling")
        return bounds


def _entropy(example: Example, cliques: Cliques) -> FlatEntropy:
    return FlatEntropy(cliques.graph(), cliques.weighting.rho, cliques.table_sizes())
