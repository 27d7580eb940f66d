"""Refusing training labels that `allowed` forbids, since their loss would be infinite."""

import numpy as np

from dualmrf.engines.dense.chains import Chains
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.labels import Targets
from dualmrf.runtime.arrays import Bools


def check_labels_are_allowed(batch: SampleBatch, targets: Targets, numbers: list[int]) -> None:
    """Raise ValueError that names the sample, by its entry in `numbers`, and the place.

    Unknown labels are filled in on chains. On other graphs only each edge is checked.
    """
    schema = batch.schema
    labels = targets.mask(len(schema.classes))
    possible = batch.allowed(labels)
    assert possible is not None and schema.allowed is not None

    def refuse(node: int, problem: str) -> ValueError:
        at = int(np.searchsorted(batch.starts, node, "right")) - 1
        return ValueError(f"sample {numbers[at]}, node {node - batch.starts[at]}: `allowed` {problem}")

    def named(node: int) -> str:
        return " or ".join(map(repr, schema.classes[labels[node]].tolist()[:5]))

    for node in np.flatnonzero(~possible.any(axis=1) & labels.any(axis=1))[:1]:
        raise refuse(
            node, f"does not let {named(node)} {'come first' if node in batch.starts else 'come last'}"
        )
    followers = possible.astype(np.float32) @ schema.allowed.transitions > 0
    for edges in (scopes for scopes in batch.scopes() if scopes.shape[1] == 2):
        for before, after in edges[~(followers[edges[:, 0]] & possible[edges[:, 1]]).any(axis=1)][:1]:
            raise refuse(after, f"does not let {named(after)} follow {named(before)}")
    if batch.is_chain and targets.allowed is not None:
        for node in np.flatnonzero(~_is_on_a_path(batch, possible))[:1]:
            raise refuse(node, "leaves no way to fill in the unknown labels")


def _is_on_a_path(batch: SampleBatch, possible: Bools) -> Bools:
    scores = np.zeros_like(batch.new_values())
    forbid(scores, possible)
    batch.forbid_pairs(scores)
    return Chains(batch.starts, batch.states, batch.weights).best_states(scores) >= 0
