"""Class and token weights, as a composite likelihood (Lindsay 1988) of whole samples.

By the chain rule, a sample's loss is a sum over its nodes, taken here from the lightest to the heaviest:
-log p(y_i | the lighter nodes' labels). Each term gets its node's weight. The sum telescopes into one copy of
the sample for each distinct weight, in which the lighter nodes are given. So it is convex, every loss and
solver takes it, and for nodes without edges it is the usual weighted loss.

Scaling each node's scores instead would let the weights, which depend on the labels, give the labels away.
"""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dualmrf.learning.samples.labels import encode
from dualmrf.learning.samples.shard import Example
from dualmrf.runtime.arrays import Array, Bools, Floats
from dualmrf.runtime.run import check_memory, check_time

_MOST_LEVELS = 16  # of weight in one sample
_BYTES_PER_FEATURE = 12


def class_counts(examples: list[Example], classes: Array) -> Floats:
    """The weighted number of nodes of each class. A node with a set of labels is shared among them."""
    counts = np.zeros(len(classes))
    for example in examples:
        shares, is_labelled = _class_shares(_label_mask(example, classes))
        counts += (_own_weights(example) * is_labelled) @ shares
    return counts


def balanced(counts: Floats) -> Floats:
    """The weights that give each class the same total, as in scikit-learn."""
    return np.asarray(counts.mean() / np.where(counts > 0, counts, counts.mean() or 1))


def given_class_weights(class_weight: Any, classes: Array) -> Floats:
    """A weight for each class, from a dict or None. A class that is not named has 1."""
    given, names = {} if class_weight is None else class_weight, classes.tolist()
    if not isinstance(given, Mapping):
        raise ValueError(f'class_weight must be "balanced" or a dict from class to weight, not {given!r:.60}')
    if not all(isinstance(each, numbers.Real) and 0 <= float(each) < math.inf for each in given.values()):
        raise ValueError("class_weight must hold finite numbers, none negative")
    unknown = [name for name in given if name not in names]
    if unknown and any(name not in given for name in names):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the classes {names[:20]}")
    return np.array([given.get(name, 1) for name in names], float)


def weighted(examples: list[Example], classes: Array, class_weights: Floats) -> list[Example]:
    """Examples with one weight each, whose losses add up to the weighted losses of these."""
    copies = [copy for example in examples for copy in _copies(example, classes, class_weights)]
    # A batch of several samples holds their features side by side.
    entries = sum(getattr(matrix, "size", 0) for each in copies for matrix in each.sample.features)
    check_memory(_BYTES_PER_FEATURE * entries, "a copy of each sample for each of its weights")
    return copies


def _copies(example: Example, classes: Array, class_weights: Floats) -> Iterator[Example]:
    check_time()
    labels = _label_mask(example, classes)
    shares, is_labelled = _class_shares(labels)
    weights = _own_weights(example) * (shares @ class_weights)
    levels, ranks = _levels(weights[is_labelled])
    if not len(levels):
        yield example._replace(weight=0.0, node_weights=None)
    for rank, rise in enumerate(np.diff(levels, prepend=0).tolist()):
        sample = example.sample
        if rank:
            is_given = np.zeros(len(labels), bool)
            is_given[is_labelled] = ranks < rank
            sample = sample._replace(possible=labels | ~is_given[:, None])
        yield Example(example.number, sample, example.labels, rise)


def _levels(weights: Floats) -> tuple[Floats, Array]:
    """The distinct weights, ascending, and each node's place among them.

    If they are too many, neighbouring ones are replaced by their mean, but 0 stays apart.
    """
    levels, ranks = np.unique(weights, return_inverse=True)
    if len(levels) <= _MOST_LEVELS:
        return levels, ranks
    # Steps of equal width in the square root keep both small weights and the largest ones apart.
    steps = np.ceil(np.sqrt(weights / levels[-1]) * (_MOST_LEVELS - 1))
    ranks = np.unique(steps, return_inverse=True)[1]
    return np.bincount(ranks, weights) / np.bincount(ranks), ranks


def _label_mask(example: Example, classes: Array) -> Bools:
    return encode([example.labels], classes).mask(len(classes))


def _class_shares(labels: Bools) -> tuple[Floats, Bools]:
    """Each node's labels as shares, (nodes, classes), and whether they say anything."""
    counts = labels.sum(axis=1)
    return labels / counts.clip(min=1)[:, None], counts < max(labels.shape[1], 2)


def _own_weights(example: Example) -> Floats | float:
    return example.weight if example.node_weights is None else example.node_weights
