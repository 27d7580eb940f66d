"""A graph of samples with their features: from weights to scores, and from marginals to sums."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualmrf.learning.samples.attributes import attribute_matrix
from dualmrf.learning.samples.graph import SampleGraph, is_binary_grid
from dualmrf.learning.samples.inputs import Sample
from dualmrf.learning.samples.linear import add_sums, find_scores
from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Floats

_BATCH_ENTRIES = 60_000  # scores, which then stay in the cache


class SampleBatch(SampleGraph):
    """`features` holds a matrix for each block, with a row for each node or clique."""

    def __init__(
        self, samples: Sequence[Sample], schema: Schema, weights: Floats, is_listed: bool = False
    ) -> None:
        super().__init__(
            samples, schema.states, schema.rho, weights, is_listed, schema.hidden_states, schema.allowed
        )
        self.schema = schema
        if schema.attributes is not None:
            tokens = [token for sample in samples for token in sample.features[0]]
            self.features = [attribute_matrix(tokens, schema.attributes)]
        else:
            by_block = zip(*(sample.features for sample in samples), strict=True)
            self.features = list(map(_stacked, by_block))
        if samples[0].is_chain:
            self.features.append(np.ones((self.shapes[1][0], 1)))

    def scores(self, weights: Floats) -> Floats:
        """A new vector with the scores that the flat weights give, and -inf for forbidden pairs."""
        values = self.linear_scores(weights)
        self.forbid_pairs(values)
        return values

    def linear_scores(self, weights: Floats) -> Floats:
        """The same with nothing forbidden: the map whose transpose is `add_sums`."""
        values = self.new_values()
        for block, view in enumerate(self.views(values)):
            self.find_block_scores(block, weights, view)
        return values

    def find_block_scores(self, block: int, weights: Floats, scores: Floats) -> None:
        """Fill in `scores` for a block, or if it has fewer rows, for the block's first nodes or cliques."""
        schema, features = self.schema, self.features[block]
        own = schema.symmetrized(block, weights[schema.spans[block]])
        rows = features if len(scores) == features.shape[0] else features[: len(scores)]
        find_scores(rows, own, schema.pairs_of(block), scores)

    def add_sums(self, marginals: Floats, sums: Floats) -> None:
        """Add Φ(marginals) to `sums`, which is laid out like the weights."""
        schema = self.schema
        for block, view in reversed(list(enumerate(self.views(marginals)))):  # the last is still in the cache
            own = sums[schema.spans[block]]
            if schema.is_symmetric and block:
                directed = np.zeros(len(own))
                add_sums(self.features[block], view, schema.pairs_of(block), directed)
                own += schema.symmetrized(block, directed)
            else:
                add_sums(self.features[block], view, schema.pairs_of(block), own)


def _stacked(matrices: Sequence[Any]) -> Any:
    from scipy.sparse import csr_array, vstack

    if all(isinstance(each, np.ndarray) for each in matrices):
        stacked = matrices[0] if len(matrices) == 1 else np.concatenate(matrices, dtype=float)
        stacked.flags.writeable = False  # so that kernels are compiled for one kind of array
        return stacked
    stacked = vstack(
        [csr_array(each, dtype=float) if isinstance(each, np.ndarray) else each for each in matrices], "csr"
    )
    if max(stacked.nnz, *stacked.shape) < 2**31:
        stacked.indices = stacked.indices.astype(np.int32)
        stacked.indptr = stacked.indptr.astype(np.int32)
    return stacked


def group_samples(samples: Sequence[Sample], states: int, rho: float | None) -> Iterator[list[int]]:
    """The numbers of the samples in each batch. Empty samples are in none."""
    open_groups: dict[str, tuple[list[int], int]] = {}
    for at, sample in enumerate(samples):
        cliques = 0 if sample.is_chain else sum(each.shape[0] for each in sample.features[1:])
        size = sample.size * states + cliques * states**2
        is_large = size > _BATCH_ENTRIES / 4 or (is_binary_grid(sample, states, rho) and sample.size >= 256)
        if is_large or (size and sample.factors):
            yield [at]
        elif size:
            members, filled = open_groups.pop(sample.kind, ([], 0))
            members.append(at)
            if filled + size < _BATCH_ENTRIES:
                open_groups[sample.kind] = members, filled + size
            else:
                yield members
    yield from (members for members, _ in open_groups.values())
