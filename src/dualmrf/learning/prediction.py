"""What fitted weights say about new samples: their marginals, their best labels, and their models."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualmrf.learning.footprint import require_prediction_memory
from dualmrf.learning.oracles.max_product import best_states
from dualmrf.learning.oracles.sum_product import converged_marginals
from dualmrf.learning.samples.batch import SampleBatch, group_samples
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.inputs import Sample, as_sample
from dualmrf.learning.samples.labels import UNKNOWN, as_labels, encode
from dualmrf.learning.samples.shard import blaming
from dualmrf.learning.schema import Schema, check_weights
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import check_memory, check_time
from dualmrf.runtime.workers import Threads, resolved

DECODINGS = "auto", "marginals", "map"
_SETTLED = 1e-5  # a change in probability
_NEARLY_SETTLED = 0.01  # a larger change may yet spread to nodes that have not moved
_ALL_FORBIDDEN = "weights of -inf forbid every labelling of a sample"


class Predictor:
    """Checked samples, and the answers that flat weights of the schema give for them."""

    def __init__(self, schema: Schema, inputs: Sequence[Any], threads: Threads) -> None:
        self._schema, self._threads, self.samples = schema, threads, []
        for number, x in enumerate(inputs):
            with blaming(number):
                self.samples.append(as_sample(resolved(x), schema.output_shape))
                schema.check(self.samples[-1])
        self._groups = list(group_samples(self.samples, schema.states, schema.rho))
        # Samples that share a batch are small.
        self._large = [self.samples[group[0]] for group in self._groups if len(group) == 1]

    def probabilities(self, weights: Floats) -> list[Floats]:
        """(*shape, classes) for each sample."""
        classes = len(self._schema.classes)
        check_memory(8 * classes * sum(each.size for each in self.samples), "the table of probabilities")
        return self._for_batches(lambda batch: self._marginals(batch, weights), np.zeros((0, classes)))

    def codes(self, weights: Floats, decoding: str) -> list[Ints]:
        """Each sample's labels, (*shape), as places among the classes."""
        if decoding not in DECODINGS:
            raise ValueError(f"decoding must be one of {', '.join(DECODINGS)}, not {decoding!r}")

        def decode(batch: SampleBatch) -> Ints:
            first = batch.samples[0]
            is_path = first.is_chain or (first.kind == "grid" and len(first.shape) == 1)
            if decoding == "map" or (decoding == "auto" and is_path):
                return self._best_states(batch, weights) // self._schema.hidden_states
            return np.asarray(self._marginals(batch, weights, is_for_labels=True).argmax(axis=1))

        return self._for_batches(decode, np.zeros(0, np.int64))

    def accuracy(
        self, weights: Floats, labels: Sequence[Any], sample_weights: Floats, decoding: str
    ) -> float:
        """The share of the nodes with a label, or a set of them, that is met."""
        right = count = 0.0
        found = self.codes(weights, decoding)
        for number, (codes, y, weight) in enumerate(zip(found, labels, sample_weights, strict=True)):
            with blaming(number):
                known, allowed = encode([as_labels(resolved(y), codes.shape)], self._schema.classes)
            if allowed is None:
                is_met = known == codes.ravel()
            else:
                is_counted = (known != UNKNOWN) | ~allowed.all(axis=1)
                is_met = allowed[np.arange(codes.size), codes.ravel()][is_counted]
            right += weight * np.count_nonzero(is_met)
            count += weight * len(is_met)
        return float(right / count) if count else float("nan")

    def model(self, weights: Floats) -> Model:
        """The energy of the one sample. If the classes are strings, they name its labels."""
        (sample,), classes, hidden = self.samples, self._schema.classes.tolist(), self._schema.hidden_states
        if not sample.size:
            return Model(np.zeros(0, np.int64))
        batch = self._listed(sample)
        model = batch.model(-_scores(batch, weights))
        model.shape = sample.shape or (1,)
        if isinstance(classes[0], str):
            names = [f"{name}/{at}" for name in classes for at in range(hidden)] if hidden > 1 else classes
            model.state_names = [names] * sample.size  # shared, as a picture has many nodes
        return model

    def _listed(self, sample: Sample) -> SampleBatch:
        require_prediction_memory([sample], self._schema, 1, is_listed=True)
        return SampleBatch([sample], self._schema, np.ones(1), is_listed=True)

    def _for_batches(self, function: Callable[[SampleBatch], Array], empty: Array) -> list[Array]:
        def answer(group: list[int]) -> list[Array]:
            check_time()
            batch = SampleBatch([self.samples[at] for at in group], self._schema, np.ones(len(group)))
            rows, starts = function(batch), batch.starts.tolist()
            return [
                rows[begin:end].reshape(sample.shape + rows.shape[1:])
                for sample, begin, end in zip(batch.samples, starts, starts[1:], strict=False)
            ]

        is_listed = self._schema.rho not in (None, 1)
        require_prediction_memory(self._large, self._schema, self._threads.count, is_listed)
        answers = [empty] * len(self.samples)
        with one_blas_thread():
            for group, found in zip(self._groups, self._threads.fetch(answer, self._groups), strict=True):
                for at, each in zip(group, found, strict=True):
                    answers[at] = each
        return answers

    def _marginals(self, batch: SampleBatch, weights: Floats, is_for_labels: bool = False) -> Floats:
        """(nodes, classes). The likeliest labels settle long before the probabilities do."""

        def of_classes(values: Floats) -> Floats:
            nodes = batch.views(values)[0]
            return np.asarray(nodes.reshape(len(nodes), -1, self._schema.hidden_states).sum(axis=2))

        def is_decided(before: Floats, after: Floats) -> bool:
            return _leads_are_safe(of_classes(before), of_classes(after))

        scores = _scores(batch, weights)
        log_z, values = converged_marginals(batch, scores, _SETTLED, is_decided if is_for_labels else None)
        if log_z == -math.inf:
            raise ValueError(_ALL_FORBIDDEN)
        return of_classes(values)

    def _best_states(self, batch: SampleBatch, weights: Floats) -> Ints:
        graphs = [batch] if batch.is_chain else map(self._listed, batch.samples)
        found = []
        for graph in graphs:
            states = best_states(graph, _scores(graph, weights))
            if states is None:
                raise ValueError(_ALL_FORBIDDEN)
            found.append(states)
        return np.concatenate(found)


def _leads_are_safe(before: Floats, after: Floats) -> bool:
    """Whether each node's likeliest label would keep its lead if its marginals moved as far again."""
    moves = np.abs(after - before).max(axis=1, keepdims=True)
    rivals = np.count_nonzero(after + 2 * moves >= after.max(axis=1, keepdims=True), axis=1) - 1
    return bool(moves.max() < _NEARLY_SETTLED and (moves[rivals > 0] < _SETTLED).all())


def _scores(batch: SampleBatch, weights: Floats) -> Floats:
    """The batch's scores, with -inf for the states that a node lacks."""
    scores = _forbidding_product(batch, weights)
    forbid(scores, batch.allowed())
    return scores


def _forbidding_product(batch: SampleBatch, weights: Floats) -> Floats:
    """The batch's scores, where a weight of -inf forbids only if its feature is present."""
    with np.errstate(invalid="ignore", over="ignore"):
        scores = batch.scores(weights)
        if scores.max() < np.inf:
            return scores
        check_weights(weights)
        is_forbidding = weights == -np.inf
        scores = batch.scores(np.where(is_forbidding, 0.0, weights))
    present = batch.scores(is_forbidding.astype(float))
    if present.min() < 0 or not scores.max() < np.inf:
        raise ValueError(
            "a score is inf: a negative feature meets a weight of -inf, or weights are too large"
        )
    scores[present > 0] = -np.inf
    return scores
