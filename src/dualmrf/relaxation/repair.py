"""Rounding tables onto the local polytope (Altschuler, Weed and Rigollet 2017).

Along each axis, slices with too much weight are scaled down. What is then missing is added as a product of
the axes' deficits.
"""

import numpy as np

from dualmrf.model.hypergraph import Hypergraph, scope_of
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.parts import in_parts, parts_of
from dualmrf.runtime.simd import entry, fields, greater

_NOTHING_MISSING = 1e-14  # of a table's probability
_SPARE = 16  # entries, which keep two threads' workspaces out of one cache line


def repair_tables(point: Floats, starts: Ints, graph: Hypergraph) -> None:
    """Make each table sum to its variables' probabilities, in place. Forbidden entries may get weight.

    `point` holds each variable's probabilities and then each factor's table in C order. Those begin at
    `starts`, which has one more entry for the end.
    """
    largest = int(np.diff(starts).max(initial=0))

    def repair(first: int, last: int) -> None:
        _repair(point, starts, graph, first, last, *np.empty((2, largest + _SPARE)))

    in_parts(repair, parts_of(graph.num_factors, 5 * len(point)))


@kernel
def _repair(
    point: Floats, starts: Ints, graph: Hypergraph, first: int, last: int, sums: Floats, product: Floats
) -> None:
    first_table = len(graph.first_of_variable) - 1
    for factor in range(first, last):
        begin, end = fields(starts, first_table + factor, 2)
        table, scope = point[begin:end], scope_of(graph, factor)
        _remove_excess(table, scope, point, starts, sums)
        _add_deficits(table, scope, point, starts, sums, product)


@inline
def _remove_excess(table: Floats, scope: Ints, point: Floats, starts: Ints, factors: Floats) -> None:
    stride = len(table)
    for variable in scope:
        targets = point[entry(starts, variable) : entry(starts, variable + 1)]
        stride //= len(targets)
        _sum_along(table, len(targets), stride, factors)
        for label in range(len(targets)):
            factors[label] = targets[label] / factors[label] if factors[label] > targets[label] else 1
        _scale_along(table, len(targets), stride, factors)


@inline
def _add_deficits(
    table: Floats, scope: Ints, point: Floats, starts: Ints, deficits: Floats, product: Floats
) -> None:
    """`product` grows into the outer product of the axes' deficits, each normalised, from the last axis."""
    stride, missing = 1, 0.0
    product[0] = 1
    for axis in range(len(scope) - 1, -1, -1):
        targets = point[entry(starts, scope[axis]) : entry(starts, scope[axis] + 1)]
        _sum_along(table, len(targets), stride, deficits)
        missing = 0.0
        for label in range(len(targets)):
            deficits[label] = greater(targets[label] - deficits[label], 0.0)
            missing += deficits[label]
        if missing <= _NOTHING_MISSING:
            return
        for label in range(len(targets) - 1, -1, -1):  # label 0 comes last, as it overwrites what all read
            share = entry(deficits, label) / missing
            for at in range(stride):
                product[np.uint64(label * stride + at)] = share * product[at]
        stride *= len(targets)
    for at in range(len(table)):
        table[at] += missing * product[at]


@inline
def _sum_along(table: Floats, size: int, stride: int, sums: Floats) -> None:
    """Sum onto the axis that has this size and stride."""
    for label in range(size):
        mass, first = 0.0, label * stride
        while first < len(table):
            for at in range(first, first + stride):
                mass += entry(table, at)
            first += size * stride
        sums[label] = mass


@inline
def _scale_along(table: Floats, size: int, stride: int, factors: Floats) -> None:
    first = 0
    while first < len(table):
        for label in range(size):
            for at in range(first, first + stride):
                table[np.uint64(at)] *= factors[label]
            first += stride
