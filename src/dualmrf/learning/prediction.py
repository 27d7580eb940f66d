"""What fitted weights say about new samples: their marginals, their best labels, and their models."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualmrf.learning.footprint import require_prediction_memory
from dualmrf.learning.oracles import large_graphs
from dualmrf.learning.oracles.max_product import best_labelling, best_states
from dualmrf.learning.oracles.sum_product import converged_marginals, marginals_with_factors
from dualmrf.learning.samples.batch import SampleBatch, group_samples
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.inputs import Sample, as_sample
from dualmrf.learning.samples.labels import UNKNOWN, as_labels, as_node_weights, encode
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
_ALL_FORBIDDEN = "weights of -inf, `allowed` or `known` forbid every labelling of a sample"


class Predictor:
    """Checked samples, and the answers that flat weights of the schema give for them."""

    def __init__(
        self, schema: Schema, inputs: Sequence[Any], threads: Threads, known: Sequence[Any] | None = None
    ) -> None:
        """`known` has labels for each sample, as y does, or None. The answers are conditioned on them."""
        if known is not None and len(known) != len(inputs):
            raise ValueError(f"known must have an item for each of {len(inputs)} samples, not {len(known)}")
        self._schema, self._threads, self.samples = schema, threads, []
        for number, x in enumerate(inputs):
            with blaming(number):
                sample = as_sample(resolved(x), schema.output_shape)
                schema.check(sample)
                self.samples.append(_given(sample, None if known is None else known[number], schema.classes))
        self._groups = list(group_samples(self.samples, schema.states, schema.rho))
        # Samples that share a batch are small, and `large_graphs` checks its own need for memory.
        alone = [self.samples[group[0]] for group in self._groups if len(group) == 1]
        self._large = [sample for sample in alone if not large_graphs.suits(sample, schema)]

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
            is_constrained = self._schema.allowed is not None or bool(batch.samples[0].factors)
            if decoding == "map" or (decoding == "auto" and (batch.samples[0].is_path or is_constrained)):
                return self._map_labels(batch, weights)
            if is_constrained:
                return self._best_labels(batch, lambda graph: self._accuracies(graph, weights))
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
                each_node = as_node_weights(weight, codes.shape) if np.ndim(weight) else None
            if allowed is None:
                is_counted, is_met = np.ones(codes.size, bool), known == codes.ravel()
            else:
                is_counted = (known != UNKNOWN) | ~allowed.all(axis=1)
                is_met = is_counted & allowed[np.arange(codes.size), codes.ravel()]
            if each_node is None:
                right += weight * np.count_nonzero(is_met)
                count += weight * np.count_nonzero(is_counted)
            else:
                right += each_node[is_met].sum()
                count += each_node[is_counted].sum()
        return float(right / count) if count else float("nan")

    def model(self, weights: Floats) -> Model:
        """The energy of the one sample. If the classes are strings, they name its labels."""
        (sample,) = self.samples
        if not sample.size:
            return Model(np.zeros(0, np.int64))
        batch = self._listed(sample)
        model = batch.model(-_scores(batch, weights))
        model.shape = sample.shape or (1,)
        if self._schema.classes.dtype.kind == "U":
            names = self._schema.state_names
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

        def of_classes(nodes: Floats) -> Floats:
            return np.asarray(nodes.reshape(len(nodes), -1, self._schema.hidden_states).sum(axis=2))

        def is_decided(before: Floats, after: Floats) -> bool:
            return _leads_are_safe(*(of_classes(batch.views(each)[0]) for each in (before, after)))

        if self._is_large_graph(batch):
            if (nodes := large_graphs.marginals_of_nodes(batch, weights)) is not None:
                return of_classes(nodes)
            require_prediction_memory(batch.samples, self._schema, 1, is_listed=True)
        scores = _scores(batch, weights)
        if batch.samples[0].factors:
            return marginals_with_factors(batch, scores)
        log_z, values = converged_marginals(batch, scores, _SETTLED, is_decided if is_for_labels else None)
        if log_z == -math.inf:
            raise ValueError(_ALL_FORBIDDEN)
        return of_classes(batch.views(values)[0])

    def _is_large_graph(self, batch: SampleBatch) -> bool:
        return len(batch.samples) == 1 and large_graphs.suits(batch.samples[0], self._schema)

    def _map_labels(self, batch: SampleBatch, weights: Floats) -> Ints:
        is_shared = self._is_large_graph(batch) and large_graphs.shares_tables(batch.samples[0])
        model = large_graphs.model_with_shared_tables(batch, weights) if is_shared else None
        if model is None:
            return self._best_labels(batch, lambda graph: _scores(graph, weights))
        return self._labels_of(best_labelling(model))

    def _accuracies(self, batch: SampleBatch, weights: Floats) -> Floats:
        """Scores whose best labelling is the allowed one with the most right labels, in expectation."""
        chances = np.repeat(self._marginals(batch, weights), self._schema.hidden_states, axis=1)
        scores = np.zeros_like(batch.new_values())
        batch.views(scores)[0][:] = chances
        scores[_scores(batch, weights) == -np.inf] = -np.inf
        return scores

    def _best_labels(self, batch: SampleBatch, scores_of: Callable[[SampleBatch], Floats]) -> Ints:
        graphs = [batch] if batch.is_chain else map(self._listed, batch.samples)
        return np.concatenate([self._labels_of(best_states(graph, scores_of(graph))) for graph in graphs])

    def _labels_of(self, states: Ints | None) -> Ints:
        if states is None:
            raise ValueError(_ALL_FORBIDDEN)
        return states // self._schema.hidden_states


def _given(sample: Sample, known: Any, classes: Array) -> Sample:
    """The sample, with only the labels that `known` leaves to each node."""
    if known is None or not sample.size:
        return sample
    labels = as_labels(resolved(known), sample.shape)
    possible = encode([labels], classes).mask(len(classes))
    if not (has_label := possible.any(axis=1)).all():
        wrong = labels.tolist()[has_label.argmin()]
        raise ValueError(f"known holds {wrong!r}, which is none of the classes; None marks an unknown label")
    return sample._replace(possible=possible)


def _leads_are_safe(before: Floats, after: Floats) -> bool:
    """Whether each node's likeliest label would keep its lead if its marginals moved as far again."""
    moves = np.abs(after - before).max(axis=1, keepdims=True)
    rivals = np.count_nonzero(after + 2 * moves >= after.max(axis=1, keepdims=True), axis=1) - 1
    return bool(moves.max() < _NEARLY_SETTLED and (moves[rivals > 0] < _SETTLED).all())


def _scores(batch: SampleBatch, weights: Floats) -> Floats:
    """The batch's scores, with -inf for the states that a node lacks and the pairs that are forbidden."""
    scores = _forbidding_product(batch, weights)
    forbid(scores, batch.allowed())
    batch.forbid_pairs(scores)
    return scores


def _forbidding_product(batch: SampleBatch, weights: Floats) -> Floats:
    """The batch's scores, where a weight of -inf forbids only if its feature is present."""
    with np.errstate(invalid="ignore", over="ignore"):
        scores = batch.linear_scores(weights)
        if scores.max() < np.inf:
            return scores
        check_weights(weights)
        is_forbidding = weights == -np.inf
        scores = batch.linear_scores(np.where(is_forbidding, 0.0, weights))
    present = batch.linear_scores(is_forbidding.astype(float))
    if present.min() < 0 or not scores.max() < np.inf:
        raise ValueError(
            "a score is inf: a negative feature meets a weight of -inf, or weights are too large"
        )
    scores[present > 0] = -np.inf
    return scores
