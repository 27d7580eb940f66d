"""An order of a graph's nodes in which threads can sweep it: one level of dissection (George 1973)."""

from typing import NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Ints, group_by
from dualmrf.runtime.parts import Span, parts_of

_LARGEST_SEPARATOR = 0.1  # of the nodes, beyond which their own numbering is given up


class Dissection(NamedTuple):
    order: Ints  # the nodes
    parts: list[Span]  # of `order`, with no edge between any two
    separator: Span  # the rest, which comes last


def dissect(edges: Ints, size: int, work: float) -> Dissection:
    """For `size` nodes with edges (m, 2), where a sweep takes about `work` nanoseconds."""
    spans = parts_of(size, work)
    found = _cut(edges, np.arange(size), spans)
    if size - found.separator[0] <= _LARGEST_SEPARATOR * size:
        return found
    from scipy.sparse import csgraph, csr_array

    matrix = csr_array((np.ones(len(edges)), edges.T), (size, size))
    by_breadth = _cut(edges, csgraph.reverse_cuthill_mckee(matrix).astype(np.int64), spans)
    return max(found, by_breadth, key=lambda each: each.separator[0])


def _cut(edges: Ints, order: Ints, spans: list[Span]) -> Dissection:
    """Cut the order into these spans. The later end of each edge between two joins the separator."""
    if len(spans) == 1:
        return Dissection(order, spans, (len(order), len(order)))
    part_of = np.empty(len(order), np.int64)
    part_of[order] = np.repeat(np.arange(len(spans)), [end - begin for begin, end in spans])
    first, second = part_of[edges.T]
    part_of[np.where(first > second, edges[:, 0], edges[:, 1])[first != second]] = len(spans)
    places, starts = group_by(part_of[order], len(spans) + 1)
    *parts, separator = zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)
    return Dissection(order[places], parts, separator)
