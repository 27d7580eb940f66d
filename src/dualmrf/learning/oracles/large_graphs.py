"""Predictions for one large sample with edges, for which tables of many states are the whole cost.

Edges that all have the same features share one table, and marginals are found for the nodes alone.
"""

import numpy as np

from dualmrf.engines.dense.engine import PADDING
from dualmrf.engines.dense.pair_beliefs import node_marginals
from dualmrf.learning.footprint import NODE_COPIES, message_bytes
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid, is_binary_grid
from dualmrf.learning.samples.inputs import Sample
from dualmrf.learning.schema import Schema
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import check_memory

_SETTLED = 1e-5  # a change in a message's log


def suits(sample: Sample, schema: Schema) -> bool:
    """Whether a sample that is alone in its batch has only edges, and no quicker engine of its own."""
    if sample.is_chain or sample.factors or is_binary_grid(sample, schema.states, schema.rho):
        return False
    return {order for _, order in sample.signature[1:]} == {2}


def shares_tables(sample: Sample) -> bool:
    """Whether it is a grid with the same features on all edges of an axis, as it has by default."""
    return sample.kind == "grid" and all((each == each[:1]).all() for each in sample.features[1:])


def marginals_of_nodes(batch: SampleBatch, weights: Floats) -> Floats | None:
    """(nodes, states), or None if only the general route will do, as for extreme scores or a large ρ."""
    cliques, (sample,) = batch.cliques(), batch.samples
    if cliques.weighting.shares is None:
        return None
    counts = np.array([len(each) for each in batch.scopes()])
    if shares_tables(sample):
        rows, tables = counts.clip(max=1), np.repeat(np.arange(np.count_nonzero(counts)), counts[counts > 0])
    else:
        rows, tables = counts, np.arange(counts.sum())
    values = _scores(batch, weights, rows.tolist())
    if values is None:
        return None
    return node_marginals(cliques.graph(), cliques.weighting.rho, batch.states, tables, values, _SETTLED)


def model_with_shared_tables(batch: SampleBatch, weights: Floats) -> Model | None:
    """The energy of a sample that `shares_tables`, or None if some score is not finite."""
    scopes, states = batch.scopes(), batch.states
    values = _scores(batch, weights, [min(len(each), 1) for each in scopes])
    if values is None:
        return None
    unary, tables = np.split(-values[:-PADDING], [batch.size * states])
    model = Model.from_unary(np.full(batch.size, states), unary)
    for edges, table in zip(filter(len, scopes), tables.reshape(-1, states, states), strict=True):
        allowed = batch.transitions
        model.add_pairwise(edges, table if allowed is None else np.where(allowed.transitions, table, np.inf))
    return model


def _scores(batch: SampleBatch, weights: Floats, rows: list[int]) -> Floats | None:
    """The nodes' scores, and the tables of each kind's first `rows` edges. None unless they are finite."""
    states = batch.states
    sizes = [batch.size * states, *(count * states**2 for count in rows)]
    needed = 8 * (sum(sizes) + NODE_COPIES * sizes[0]) + message_bytes(batch.samples[0], batch.schema)
    check_memory(needed, f"predicting with {states} states")
    values = np.zeros(sum(sizes) + PADDING)
    with np.errstate(invalid="ignore", over="ignore"):
        for block, view in enumerate(np.split(values, np.cumsum(sizes))[:-1]):
            batch.find_block_scores(block, weights, view.reshape(-1, batch.shapes[block][1]))
        if not np.isfinite(values.sum()):
            return None
    allowed = batch.allowed()
    forbid(values, allowed)
    return values if allowed is None or allowed.any(axis=1).all() else None
