"""For a preconditioner: the Hessian that the likelihood would have if nodes and cliques were independent.

Each state of a block has a matrix Σ τ (1 - τ) x xᵀ over its features, or only the diagonal if those are many.
A diagonal comes as two rows, Σ τ (1 - τ) x² and the same with 1 for every x that is not 0. Their ratio is the
feature's squared scale, which makes the steps the same in whatever unit a feature is given.

Where neighbours agree, whole regions change their labels together, and the nodes' weights have several times
that curvature. The susceptibility, which is the response to a weak field, measures by how much.
"""

import math
from typing import Any

import numpy as np

from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.linear import add_sums
from dualmrf.learning.samples.pairs import Pairs
from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Floats

_MOST_ENTRIES = 3e6  # of a block's matrices together
_ROWS_PER_FEATURE = 12  # drawn for a matrix
_FIELD = 0.05
_LEAST_VARIANCE = 1e-6 * _FIELD**2  # per node; below it labels are all but certain, and the response is noise


def new_curvatures(schema: Schema) -> list[Floats]:
    """Zeros for each block: matrices (states ** order, features, features), or a diagonal (2, weights)."""
    shapes = [(schema.states**order, count, count) for count, order in schema.signature]
    are_all_diagonal = math.prod(shapes[0]) > _MOST_ENTRIES or len(schema.pairs.starts) > 0
    return [
        np.zeros(
            (2, span.stop - span.start) if are_all_diagonal or math.prod(shape) > _MOST_ENTRIES else shape
        )
        for shape, span in zip(shapes, schema.spans, strict=True)
    ]


def curvatures_of_counts(schema: Schema, counts: Floats) -> list[Floats]:
    """Diagonals for features of 0 and 1, from their flat expected counts, which vary about as their means."""
    return [np.tile(counts[span], (2, 1)) for span in schema.spans]


def add_curvatures(batch: SampleBatch, marginals: Floats, share: float, curvatures: list[Floats]) -> None:
    """Add the batch's curvatures at its weighted marginals. `share` is its part of all the data."""
    for block, (features, weighted, curvature) in enumerate(
        zip(batch.features, batch.views(marginals), curvatures, strict=True)
    ):
        weighted = batch.schema.symmetrized(block, weighted)
        if batch.is_chain and block:
            means = weighted if curvature.ndim == 2 else weighted.reshape(curvature.shape)
            curvature += means  # a count varies about as much as its mean
            continue
        sample_weights = weighted @ np.ones(weighted.shape[1])
        variances = weighted * (1 - weighted / sample_weights[:, None]).clip(min=0)
        if curvature.ndim == 2:
            _add_diagonal(features, variances, batch.schema.pairs_of(block), curvature)
        elif curvature.size and len(variances):
            wanted = share * _ROWS_PER_FEATURE * max(features.shape[1], 100)
            _add_matrices(features, variances, wanted, curvature)


def uniform_field(states: int) -> Floats:
    """Scores to add at every node: weak enough for a linear response, yet above inference's errors."""
    return np.linspace(-_FIELD, _FIELD, states)


def susceptibility(before: Floats, after: Floats) -> float:
    """How many times as far as independent nodes these moved under the uniform field, and at least 1.

    Both are the nodes' weighted marginals, (nodes, states).
    """
    field = uniform_field(before.shape[1])
    means = before @ field
    variance = (before @ field**2 - means**2 / before.sum(axis=1)).sum()
    response = (after @ field - means).sum()
    return float(max(response / variance, 1)) if variance > _LEAST_VARIANCE * before.sum() else 1.0


def _add_diagonal(features: Any, variances: Floats, pairs: Pairs, diagonal: Floats) -> None:
    is_dense = isinstance(features, np.ndarray)
    values = features if is_dense else features.data
    squares, presences = np.square(values, dtype=float), (values != 0).astype(float)
    for matrix, sums in (squares, diagonal[0]), (presences, diagonal[1]):
        if not is_dense:
            matrix = type(features)((matrix, features.indices, features.indptr), features.shape)
        add_sums(matrix, variances, pairs, sums)


def _add_matrices(features: Any, variances: Floats, wanted: float, matrices: Floats) -> None:
    """From about `wanted` rows for each state, drawn evenly in proportion to their variance."""
    stride = int(len(variances) / (20 * wanted + 500)) | 1
    variances = variances[::stride] * stride
    probabilities = (variances * (wanted / (variances.sum(axis=0) + 1e-300))).clip(max=1)
    is_drawn = np.diff(np.floor(np.cumsum(probabilities, axis=0) + 0.5), axis=0, prepend=0) > 0
    for state in np.flatnonzero(is_drawn.any(axis=0)):
        drawn = np.flatnonzero(is_drawn[:, state])
        rows = features[stride * drawn]
        scales = np.sqrt(variances[drawn, state] / probabilities[drawn, state])
        scaled = (rows if isinstance(rows, np.ndarray) else rows.toarray()) * scales[:, None]
        matrices[state] += scaled.T @ scaled
