"""What a CRF's weights mean: its classes, its features, and where each weight lies."""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dualmrf.learning.allowed import Allowed, allowed_transitions
from dualmrf.learning.samples.attributes import Vocabulary
from dualmrf.learning.samples.inputs import Sample
from dualmrf.learning.samples.pairs import ALL_PAIRS, Pairs
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import check_memory

_MOST_WEIGHTS = 10**9


@dataclass(frozen=True, eq=False)
class Schema:
    """Weights come in blocks, for the nodes and then each kind of clique, each (features, states ** order).

    State s stands for the class s // hidden_states.
    """

    classes: Array
    hidden_states: int
    signature: tuple[tuple[int, int], ...]  # (features, order) per block
    rho: float | None
    outputs: int = 0  # labels per sample, in multi-label classification
    attributes: Vocabulary | None = field(default=None, repr=False)
    pairs: Pairs = field(default=ALL_PAIRS, repr=False)  # the nodes' weights, if some are left out
    is_flat: bool = False  # one output, and y had no axis for it
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)  # from a data frame
    allowed: Allowed | None = field(default=None, repr=False)  # of states, along chains and edges
    is_symmetric: bool = False  # whether edges' weights count only through (W + Wᵀ) / 2

    @property
    def states(self) -> int:
        return len(self.classes) * self.hidden_states

    @property
    def state_names(self) -> list[Any]:
        """The classes, or with hidden states "class/0", "class/1" and so on."""
        classes, hidden = list(self.classes.tolist()), self.hidden_states
        return [f"{name}/{at}" for name in classes for at in range(hidden)] if hidden > 1 else classes

    @property
    def output_shape(self) -> tuple[int, ...] | None:
        """Of the labels that go with a row of a matrix X. None if X is a list of samples."""
        if not self.outputs:
            return None
        return () if self.is_flat else (self.outputs,)

    @property
    def is_multilabel(self) -> bool:
        """Whether y was a matrix of 0 and 1, with a column for each of several labels."""
        return self.outputs > 1 and self.classes.tolist() in ([0, 1], [0], [1])

    @functools.cached_property
    def spans(self) -> list[slice]:
        sizes = [features * self.states**order for features, order in self.signature]
        sizes[0] = len(self.pairs.states) if len(self.pairs.starts) else sizes[0]
        if sum(sizes) > _MOST_WEIGHTS:
            raise TooLargeError(
                f"{self.states} states need {sum(sizes):.3g} weights, and the limit is {_MOST_WEIGHTS:.0e}"
            )
        return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]

    @property
    def size(self) -> int:
        return int(self.spans[-1].stop)

    def pairs_of(self, block: int) -> Pairs:
        return ALL_PAIRS if block else self.pairs

    def allowing(self, allowed: Any) -> "Schema":
        """This schema with the estimator's `allowed`, which may be None."""
        if allowed is None:
            return replace(self, allowed=None)
        if all(order != 2 for _, order in self.signature):
            raise ValueError("`allowed` is for chains and edges, but the samples have neither")
        start, transitions, end = allowed_transitions(allowed, self.classes, skips_unknown=True)
        classes = np.arange(self.states) // self.hidden_states
        return replace(self, allowed=Allowed(start[classes], transitions[classes][:, classes], end[classes]))

    def symmetrized(self, block: int, tables: Floats) -> Floats:
        """A block's weights, sums or marginals. If it must be symmetric, each table becomes (T + Tᵀ) / 2."""
        if not self.is_symmetric or self.signature[block][1] != 2:
            return tables
        squares = tables.reshape(-1, self.states, self.states)
        return ((squares + squares.mT) / 2).reshape(tables.shape)

    def blocks(self, weights: Floats) -> list[Floats]:
        """Views (features, states, ...). A block that leaves weights out is a read-only copy with zeros."""
        flat = [weights[span] for span in self.spans]
        if len(self.pairs.starts):
            check_memory(8 * self.signature[0][0] * self.states, "a weight for every attribute and state")
            flat[0] = np.zeros((self.signature[0][0], self.states))
            flat[0][np.repeat(np.arange(len(flat[0])), np.diff(self.pairs.starts)), self.pairs.states] = (
                weights[self.spans[0]]
            )
            flat[0].flags.writeable = False
        return [
            each.reshape(count, *[self.states] * order)
            for each, (count, order) in zip(flat, self.signature, strict=True)
        ]

    def check(self, sample: Sample) -> None:
        """Raise ValueError unless the sample has the features that the weights are for."""
        if sample.is_chain and not sample.size:
            return
        if (sample.kind == "attributes") != (self.attributes is not None):
            raise ValueError("lists of attributes and matrices of features cannot be mixed")
        if self.attributes is None and sample.signature != self.signature:
            raise ValueError(
                f"it has {describe(sample.signature)}, but the CRF has {describe(self.signature)}"
            )
        if self.feature_names and sample.feature_names not in (None, self.feature_names):
            pairs = zip(sample.feature_names or (), self.feature_names, strict=True)
            given, wanted = next(pair for pair in pairs if pair[0] != pair[1])
            raise ValueError(f"its columns are not those of the fit: it has {given!r} in place of {wanted!r}")

    def matches(self, other: "Schema") -> bool:
        """Whether weights mean the same in both."""
        names = "hidden_states", "signature", "attributes"
        is_alike = all(getattr(self, name) == getattr(other, name) for name in names)
        return is_alike and all(
            map(np.array_equal, [self.classes, *self.pairs], [other.classes, *other.pairs])
        )


def check_weights(weights: Floats) -> None:
    """Raise ValueError for NaN or inf, which give no probabilities."""
    if not weights.max(initial=0) < np.inf:
        raise ValueError("weights must be numbers, or -inf to forbid, but hold NaN or inf")


def describe(signature: tuple[tuple[int, int], ...]) -> str:
    return ", ".join(
        f"{count} features per {({1: 'node', 2: 'edge'}).get(order, f'clique of {order}')}"
        for count, order in signature
    )
