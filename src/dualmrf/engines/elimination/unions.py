"""One junction tree for many small models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.engines.elimination.min_fill import WIDEST, min_fill_of_parts
from dualmrf.engines.elimination.ordering import buckets_of
from dualmrf.engines.elimination.tree import JunctionTree, memory_needed
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.union import Union
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import Limits

_MOST_WORK = 10**5  # clique entries of one model, past which its own set-up no longer matters
_MOST_LABELS = 1000  # likewise


class Eliminated(NamedTuple):
    """The tree has sent its messages."""

    chosen: Ints  # which of the models are the union's parts
    union: Union
    tree: JunctionTree
    minima: Floats  # each part's least energy, rounded down, or its -log Z


def eliminate_together(models: Sequence[Model], is_soft: bool, limits: Limits) -> Eliminated | None:
    """On one thread, for those of the models that are small and narrow. None if there are none."""
    chosen = np.flatnonzero([_is_small(model) for model in models])
    while len(chosen):
        union = Union([models[number] for number in chosen.tolist()])
        graph, sizes = Hypergraph.of_model(union.model), union.model.num_labels
        buckets = buckets_of(graph, sizes, min_fill_of_parts(graph, sizes, union.starts))
        is_narrow = np.add.reduceat(buckets.entries * sizes[buckets.order], union.starts[:-1]) <= _MOST_WORK
        if not is_narrow.all():
            chosen = chosen[is_narrow]
        elif limits.has_memory(limits.thread_count * memory_needed(union.model, buckets)):
            tree = JunctionTree(union.model, buckets, Limits(threads=1))
            tree.eliminate(is_soft)
            with rounding_down():
                minima = (
                    np.add.reduceat(tree.constants_by_bucket().sum(axis=0), union.starts[:-1])
                    + union.constants
                )
            return Eliminated(chosen, union, tree, minima)
        else:
            break
    return None


def _is_small(model: Model) -> bool:
    if isinstance(model, TiledGrid):
        return False
    is_plain = model.energy_limit == np.inf and not model.sparse_unary and model.has_only_tables
    return is_plain and 0 < len(model.num_labels) <= WIDEST and model.unary.size <= _MOST_LABELS
