"""A share of the training set, which stays where it was loaded. Only weights and sums go in and out."""

import contextlib
import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualmrf.learning.samples.attributes import attribute_checksum, attribute_names
from dualmrf.learning.samples.batch import SampleBatch, group_samples
from dualmrf.learning.samples.feasibility import check_labels_are_allowed
from dualmrf.learning.samples.inputs import Sample, as_sample
from dualmrf.learning.samples.labels import Targets, as_labels, as_node_weights, encode, label_names
from dualmrf.learning.samples.linear import sort_by_pairs
from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Array, Floats, Ints, join
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import check_time
from dualmrf.runtime.workers import resolved

_LONGEST_SORTED = 200  # attributes of a token
_SAMPLES_PER_CHECK = 500

Item = tuple[int, Any, Any, Any]  # a sample as the user gave it: its number, x, y and weight or weights


class Example(NamedTuple):
    number: int
    sample: Sample
    labels: Array
    weight: float
    node_weights: Floats | None = None  # until `node_weights.weighted` has put them into `weight`


class Observed(NamedTuple):
    features: Floats  # Φ(y) of the samples that hide nothing
    is_hidden: bool  # whether there are others
    nodes: float  # the total weight of all nodes


class Summary(NamedTuple):
    labels: set[Any]
    attributes: dict[str, None]
    first: Sample | None  # without its features
    signature: tuple[tuple[int, int], ...]


@contextlib.contextmanager
def blaming(number: int) -> Iterator[None]:
    """Name the sample in any error about bad input."""
    try:
        yield
    except TooLargeError:
        raise
    except (ValueError, TypeError) as error:
        raise ValueError(f"sample {number}: {error}") from error


def load(items: list[Item]) -> list[Example]:
    """Load and check the samples. Those that were given one object for x share one Sample."""
    examples, converted = [], {}
    for number, x, y, weight in items:
        check_time()
        features = None if id(x) in converted else resolved(x)
        labels = resolved(y)
        with blaming(number):
            if id(x) not in converted:
                converted[id(x)] = as_sample(features, _output_shape(labels))
            sample = converted[id(x)]
            each_node = as_node_weights(weight, sample.shape) if np.ndim(weight) else None
            whole = weight if each_node is None else 1.0
            examples.append(Example(number, sample, as_labels(labels, sample.shape), whole, each_node))
    return examples


def _output_shape(labels: Any) -> tuple[int, ...]:
    """Of labels that go with one vector of features."""
    return (len(labels),) if hasattr(labels, "__len__") and not isinstance(labels, str | bytes) else ()


def summarise(examples: list[Example]) -> Summary:
    """What a schema needs to know of these samples."""
    samples = [each.sample for each in examples if each.sample.size]
    names = label_names(each.labels for each in examples)
    names.update(*(range(each.num_labels.max()) for each in samples if each.num_labels is not None))
    if not samples:
        return Summary(names, {}, None, ())
    sentences = [each.features[0] for each in samples if each.kind == "attributes"]
    attributes = attribute_names(_token_batches(sentences))
    bare = samples[0]._replace(features=[], listed=None, num_labels=None)
    return Summary(names, attributes, bare, samples[0].signature)


def _token_batches(sentences: list[Any]) -> Iterator[list[Any]]:
    for first in range(0, len(sentences), _SAMPLES_PER_CHECK):
        check_time()
        yield list(itertools.chain(*sentences[first : first + _SAMPLES_PER_CHECK]))


class Shard:
    """Checked examples in batches: `labelled` with their targets, and `distinct_inputs` without."""

    def __init__(self, examples: list[Example], schema: Schema) -> None:
        for example in examples:
            with blaming(example.number):
                schema.check(example.sample)
        self.examples = [each for each in examples if each.weight > 0]
        self.schema = schema
        self.labelled = [
            (batch, self._targets(batch, members)) for batch, members in self._batches(self.examples)
        ]
        inputs: dict[int, Example] = {}  # inputs that are one object need inference only once
        for example in self.examples:
            if earlier := inputs.get(id(example.sample)):
                example = example._replace(weight=example.weight + earlier.weight)
            inputs[id(example.sample)] = example
        batches = self.labelled if len(inputs) == len(self.examples) else self._batches(list(inputs.values()))
        self.distinct_inputs = [batch for batch, _ in batches]

    def __sizeof__(self) -> int:
        """So that a scheduler sees that moving it is dear."""
        return sum(
            8 * (batch.entries + sum(each.size for each in batch.features)) for batch, _ in self.labelled
        )

    def hides(self, targets: Targets) -> bool:
        """Whether a batch's targets leave the state of some node open."""
        return targets.allowed is not None or self.schema.hidden_states > 1

    def checksums(self) -> list[tuple[int, int]]:
        """Each sample's number, and a checksum of its features, labels and weight."""
        return [(each.number, _checksum(each, self.schema.classes)) for each in self.examples]

    def seen_pairs(self) -> Ints:
        """feature * classes + class, wherever a node with that feature may have that class."""
        found, count = [], len(self.schema.classes)
        for batch, (codes, allowed) in self.labelled:
            check_time()
            matrix = batch.features[0]
            nodes = np.repeat(np.arange(batch.size), np.diff(matrix.indptr))
            entries, classes = (slice(None), codes[nodes]) if allowed is None else np.nonzero(allowed[nodes])
            found.append(matrix.indices[entries].astype(np.int64) * count + classes)
        return distinct(join(found))

    def with_schema(self, schema: Schema) -> "Shard":
        """This shard, changed to a schema that keeps only some pairs of attributes and states."""
        self.schema = schema
        for batch in [each[0] for each in self.labelled] + self.distinct_inputs:
            check_time()
            batch.schema, matrix = schema, batch.features[0]
            matrix.eliminate_zeros()  # flags that are False have shown their pairs, and add nothing more
            if np.diff(matrix.indptr).max() < _LONGEST_SORTED:
                sort_by_pairs(matrix.indptr, matrix.indices, matrix.data, schema.pairs.starts)
        return self

    def observed(self) -> Observed:
        """What the known labels add to a loss."""
        features, is_hidden = np.zeros(self.schema.size), False
        for batch, targets in self.labelled:
            check_time()
            if self.hides(targets):
                is_hidden = True
            else:
                batch.add_sums(batch.point_at(targets.codes), features)
        return Observed(features, is_hidden, sum(each.weight * each.sample.size for each in self.examples))

    def _batches(self, examples: list[Example]) -> Iterator[tuple[SampleBatch, list[Example]]]:
        for group in group_samples([each.sample for each in examples], self.schema.states, self.schema.rho):
            check_time()
            members = [examples[at] for at in group]
            weights = np.array([each.weight for each in members])
            yield SampleBatch([each.sample for each in members], self.schema, weights), members

    def _targets(self, batch: SampleBatch, members: list[Example]) -> Targets:
        targets = encode([each.labels for each in members], self.schema.classes)
        if self.schema.allowed is not None:
            check_labels_are_allowed(batch, targets, [each.number for each in members])
        if targets.allowed is None and all(each.sample.num_labels is None for each in members):
            return targets
        possible = batch.allowed(targets.mask(len(self.schema.classes)))
        if possible is not None and not (has_label := possible.any(axis=1)).all():
            number = members[np.searchsorted(batch.starts, has_label.argmin(), "right") - 1].number
            raise ValueError(f"sample {number}: a node is given no label that it can have")
        return targets


def _checksum(example: Example, classes: Array) -> int:
    check_time()
    sample, labels = example.sample, encode([example.labels], classes).mask(len(classes))
    arrays = [np.array([*sample.shape, example.weight]), labels, *(sample.listed or [])]
    arrays += [each for each in (sample.num_labels, sample.possible) if each is not None]
    checksum = 0
    for matrix in sample.features:
        if sample.kind == "attributes":
            checksum = attribute_checksum(matrix)
        elif isinstance(matrix, np.ndarray):
            arrays.append(matrix)
        else:
            arrays += [matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data]
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def distinct(numbers: Ints) -> Ints:
    """The different numbers, ascending. None may be negative."""
    ordered = np.sort(numbers)
    return ordered[np.diff(ordered, prepend=-1) > 0]
