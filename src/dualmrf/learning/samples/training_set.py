"""From a user's samples to shards on the workers, and to the schema that they imply."""

import dataclasses
import hashlib
import heapq
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmrf.learning.footprint import require_training_memory, solver_bytes
from dualmrf.learning.samples.attributes import Vocabulary
from dualmrf.learning.samples.labels import as_classes, as_labels, label_names
from dualmrf.learning.samples.node_weights import balanced, class_counts, given_class_weights, weighted
from dualmrf.learning.samples.pairs import Pairs
from dualmrf.learning.samples.shard import Example, Item, Observed, Shard, Summary, distinct, load, summarise
from dualmrf.learning.schema import Schema
from dualmrf.learning.workers import MOST_SHARDS
from dualmrf.runtime.arrays import Array, Floats, Ints, join
from dualmrf.runtime.run import check_memory
from dualmrf.runtime.workers import Cluster, Threads, resolved

_NODES_PER_SHARD = 3000
_NODES_PER_SPARSE_SHARD = 50_000  # each returns a number for every weight


class TrainingSet(NamedTuple):
    workers: Threads
    shards: list[Any]  # the workers' handles on a Shard each
    schema: Schema
    observed: list[Observed]  # per shard
    examples: list[Example]  # those that count, in their order; none if they are on a cluster


def load_training_set(
    workers: Threads, inputs: Sequence[Any], labels: Sequence[Any], weights: Floats,
    rho: float | None, hidden_states: int, keeps_unseen: bool = False, is_dual: bool = False, *,
    allowed: Any = None, is_symmetric: bool = False, class_weight: Any = None, pads_pairs: bool = True,
) -> TrainingSet:  # fmt: skip
    """Check the samples, and deal them into shards. Raises TooLargeError if training would not fit.

    `keeps_unseen` is `all_possible_states`, and `is_dual` asks for the memory that Frank-Wolfe needs.
    `allowed` and `class_weight` are the estimator's, and an item of `weights` may have one for each node.
    Without `pads_pairs`, attributes have weights just for the labels they were seen with, as in CRFsuite.
    """
    loaded = workers.load(load, _deal(_items(inputs, labels, weights), workers))
    schema = _schema(workers.fetch(summarise, loaded), rho, hidden_states)
    schema = dataclasses.replace(schema, is_symmetric=is_symmetric).allowing(allowed)
    if class_weight is not None or weights.dtype == object:
        loaded = _weighted(workers, loaded, schema.classes, class_weight)
    if isinstance(workers, Cluster):
        examples = []
        workers.fetch(_require_room, loaded, schema, 1, is_dual)
    else:
        examples = sorted(itertools.chain(*loaded), key=lambda each: each.number)
        _require_room(examples, schema, min(workers.count, len(loaded)), is_dual)
    shards = workers.keep(Shard, loaded, schema)
    if schema.attributes and not keeps_unseen:
        seen = distinct(join(workers.fetch(Shard.seen_pairs, shards)))
        pairs = _kept_pairs(seen, schema.signature[0][0], len(schema.classes), hidden_states, pads_pairs)
        schema = dataclasses.replace(schema, pairs=pairs)
        shards = workers.keep(Shard.with_schema, shards, schema)
    check_memory(solver_bytes(schema, len(shards)), f"fitting {schema.size:,} weights")
    counted = [each for each in examples if each.weight > 0 and each.sample.size]
    observed = workers.fetch(Shard.observed, shards)
    if not any(each.nodes for each in observed):
        raise ValueError("every known label has a weight of zero")
    return TrainingSet(workers, shards, schema, observed, counted)


def first_schema(
    inputs: Sequence[Any], labels: Sequence[Any], weights: Floats, rho: float | None, hidden_states: int,
    needs_all_classes: bool = False,
) -> Schema:  # fmt: skip
    """The schema of as few of the first samples as show two labels, when there is no time to read all.

    `allowed` makes sense only with all classes. For those, each later sample with a new label is read too.
    """
    summaries: list[Summary] = []
    names: set[Any] = set()
    items = iter(_items(inputs, labels, weights))
    for item in items:
        summaries.append(summarise(load([item])))
        names |= summaries[-1].labels
        if sum(isinstance(name, str) or name >= 0 for name in names) > 1:
            break
    for item in items if needs_all_classes else ():
        if not _names_in(resolved(item[2])) <= names:
            summaries.append(summarise(load([item])))
            names |= summaries[-1].labels
    return _schema(summaries, rho, hidden_states)


def _names_in(y: Any) -> set[Any]:
    """A sample's labels, without reading its features."""
    y = list(y) if isinstance(y, str) else y
    return label_names([as_labels(y, np.shape(y))])


def fingerprint_of(data: TrainingSet) -> str:
    """A hash of the features, labels, weights and constraints, however they were dealt into shards."""
    checksums = sorted(itertools.chain(*data.workers.fetch(Shard.checksums, data.shards)))
    constraints = join(list(data.schema.allowed or ()), bool).tobytes() + b"s" * data.schema.is_symmetric
    return hashlib.sha256(np.array(checksums, "<i8").tobytes() + constraints).hexdigest()


def _weighted(workers: Threads, loaded: list[Any], classes: Array, class_weight: Any) -> list[Any]:
    if isinstance(class_weight, str) and class_weight == "balanced":
        class_weights = balanced(np.sum(workers.fetch(class_counts, loaded, classes), axis=0))
    else:
        class_weights = given_class_weights(class_weight, classes)
    return workers.keep(weighted, loaded, classes, class_weights)


def _items(inputs: Sequence[Any], labels: Sequence[Any], weights: Floats) -> list[Item]:
    return list(zip(range(len(inputs)), inputs, labels, weights.tolist(), strict=True))


def _schema(summaries: list[Summary], rho: float | None, hidden_states: int) -> Schema:
    summaries = [each for each in summaries if each.first]
    classes = as_classes(set().union(*(each.labels for each in summaries)))
    first, signature, vocabulary = summaries[0].first, summaries[0].signature, None
    assert first is not None
    if first.kind == "attributes":
        names = dict.fromkeys(itertools.chain.from_iterable(each.attributes for each in summaries))
        vocabulary = Vocabulary(list(names))
        signature = ((len(names), 1), *signature[1:])
    outputs = first.size if first.kind == "outputs" else 0
    return Schema(
        classes, hidden_states, signature, rho, outputs, vocabulary,
        is_flat=first.shape == (), feature_names=first.feature_names,
    )  # fmt: skip


def _require_room(examples: list[Example], schema: Schema, threads: int, is_dual: bool) -> None:
    samples = {id(each.sample): each.sample for each in examples}  # one input is inferred once
    require_training_memory(list(samples.values()), schema, threads, is_dual)


def _kept_pairs(seen: Ints, features: int, classes: int, hidden_states: int, pads: bool) -> Pairs:
    """An attribute that was seen with many classes gets weights for all, which vectors handle faster."""
    counts = np.bincount(seen // classes, minlength=features)
    common = np.flatnonzero(pads & (counts >= max(classes / 4, 3)))
    all_of_common = common[:, None] * classes + np.arange(classes)
    kept, labels = np.divmod(distinct(np.append(seen, all_of_common)), classes)
    states = (labels[:, None] * hidden_states + np.arange(hidden_states)).astype(np.int32).ravel()
    return Pairs(hidden_states * np.searchsorted(kept, np.arange(features + 1)), states)


def _deal(items: list[Item], workers: Threads) -> list[list[Item]]:
    """Shares of about equal size. On one machine, their number depends only on the data."""
    sizes = [_node_count(y) for _, _, y, _ in items]
    is_sparse = isinstance(items[0][1], list | tuple) or hasattr(items[0][1], "tocsr")
    wanted = max(sum(sizes) / (_NODES_PER_SPARSE_SHARD if is_sparse else _NODES_PER_SHARD), 1)
    count = workers.count if isinstance(workers, Cluster) else min(2 ** int(math.log2(wanted)), MOST_SHARDS)
    loads = [(0, at) for at in range(min(count, len({id(x) for _, x, _, _ in items})))]
    shares: list[list[Item]] = [[] for _ in loads]
    for item, size in zip(items, sizes, strict=True):
        shares[loads[0][1]].append(item)
        heapq.heapreplace(loads, (loads[0][0] + size + 1, loads[0][1]))
    return shares


def _node_count(labels: Any) -> int:
    """A guess, if they are not loaded yet."""
    if isinstance(labels, np.ndarray):
        return labels.size
    return len(labels) if isinstance(labels, list | tuple | str) else _NODES_PER_SHARD
