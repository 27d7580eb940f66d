"""The memory that learning and prediction need, so that a job that is too large is refused beforehand."""

import math
from collections.abc import Sequence

from dualmrf.learning.samples.graph import is_binary_grid
from dualmrf.learning.samples.inputs import Sample
from dualmrf.learning.schema import Schema
from dualmrf.runtime.run import check_memory

_COPIES = 5  # of a batch's scores, that inference or the preconditioner holds at once
NODE_COPIES = 4  # of the nodes' scores, where only their marginals are wanted
_BYTES_PER_SLOT = 100  # of the graph's layout, for each member of each clique
_SOLVER_VECTORS = 30  # of the weights' size: L-BFGS's pairs, gradients, and the preconditioner
_VECTORS_PER_SHARD = 3  # its labels' sums, its marginals' sums and its curvatures


def inference_bytes(entries: float) -> float:
    """What one thread needs while it finds the marginals of that many scores."""
    return 8 * _COPIES * entries


def solver_bytes(schema: Schema, shards: int) -> float:
    """What the vectors of the weights' size take during a fit."""
    return 8 * schema.size * (_SOLVER_VECTORS + _VECTORS_PER_SHARD * shards)


def grid_bytes(axes: int, states: int) -> tuple[float, float]:
    """For each cell of a grid: the messages that are kept, and what inference needs while it runs."""
    per_slot = 8 if states == 2 else _pair_slot_bytes(states)
    return 2 * axes * per_slot, inference_bytes(states + axes * states**2)


def grid_prediction_bytes(axes: int, states: int) -> float:
    """For each cell of a grid, to find the cells' marginals. Beyond two states, tables are held only once."""
    kept, running = grid_bytes(axes, states)
    return kept + (running if states == 2 else 8 * (NODE_COPIES * states + axes * states**2))


def _pair_slot_bytes(states: int) -> int:
    return _BYTES_PER_SLOT + 2 * 8 * 4 * math.ceil(states / 4)  # two padded vectors


def score_count(sample: Sample, states: int, is_listed: bool = False) -> int:
    """The scores of a sample's nodes and cliques. A chain's links share one table, unless `is_listed`."""
    if sample.is_chain:
        return sample.size * states + (sample.size if is_listed else 1) * states**2
    return sum(
        rows.shape[0] * states**order
        for rows, (_, order) in zip(sample.features, sample.signature, strict=True)
    )


def require_training_memory(samples: Sequence[Sample], schema: Schema, threads: int, is_dual: bool) -> None:
    """Raise TooLargeError unless the messages of all these samples fit, and inference on the largest.

    With `is_dual`, each sample also keeps its marginals and a direction to move them in.
    """
    is_listed = is_dual or schema.rho not in (None, 1)
    counts = sorted(score_count(sample, schema.states, is_listed) for sample in samples)
    kept = sum(message_bytes(sample, schema) for sample in samples) + 2 * 8 * sum(counts) * is_dual
    check_memory(kept + inference_bytes(sum(counts[-threads:])), f"training with {schema.states} states")


def require_prediction_memory(
    samples: Sequence[Sample], schema: Schema, threads: int, is_listed: bool
) -> None:
    """Raise TooLargeError unless inference on the largest samples fits. See `score_count` for the flag."""
    largest = sorted(
        inference_bytes(score_count(sample, schema.states, is_listed)) + message_bytes(sample, schema)
        for sample in samples
    )[-threads:]
    check_memory(sum(largest), f"predicting with {schema.states} states")


def message_bytes(sample: Sample, schema: Schema) -> float:
    """What a sample's engine keeps between calls."""
    if sample.is_chain and schema.rho in (None, 1):
        return 0
    counts = [sample.size] if sample.is_chain else [rows.shape[0] for rows in sample.features[1:]]
    orders = [order for _, order in sample.signature[1:]]
    slots = sum(count * order for count, order in zip(counts, orders, strict=True))
    if is_binary_grid(sample, schema.states, schema.rho):
        return 8 * slots
    messages = slots * _pair_slot_bytes(schema.states)
    if max(orders, default=2) == 2:
        return messages
    # The general engine has its schedule too, and each table's costs and exponentials for each of its nodes.
    return 3 * messages + 8 * (1 + 2 * max(orders)) * score_count(sample, schema.states)
