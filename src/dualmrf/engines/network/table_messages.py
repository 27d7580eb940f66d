"""Min-sum messages from tables: duals[target] = -min over rows of (weight * table[row] + the row's λ).

A record begins (target, table, weight). A table has a row for each combination of the other variables'
labels, and a padded column for each label of the target.
"""

import numpy as np

from dualmrf.engines.network.fetching import SMALL_PAIR_LEAD, fetch_ahead, fetch_small_pair
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry, fields, lesser, load, lowest, multiply_add, splat, store


@kernel
def send_binary_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For 2×2 tables. A record ends with the other variable's slot."""
    for at in range(0, len(tasks), 4):
        target, table, weight_at, source = fields(tasks, at, 4)
        weight = entry(costs, weight_at)
        if_zero = multiply_add(load(costs, table, 2), weight, entry(duals, source))
        if_one = multiply_add(load(costs, table + 2, 2), weight, entry(duals, source + 1))
        store(duals, target, -lesser(if_zero, if_one))
    return 0.0


@kernel
def send_binary_triple(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For 2×2×2 tables. A record ends with the slots of the outer and the inner axis."""
    for at in range(0, len(tasks), 5):
        target, table, weight_at, outer, inner = fields(tasks, at, 5)
        weight = entry(costs, weight_at)
        zero = entry(duals, inner)
        one = entry(duals, inner + 1)
        best = splat(np.inf, duals, 2)
        for label in range(2):
            if_zero = multiply_add(load(costs, table + 4 * label, 2), weight, zero)
            if_one = multiply_add(load(costs, table + 4 * label + 2, 2), weight, one)
            best = lesser(lesser(if_zero, if_one) + entry(duals, outer + label), best)
        store(duals, target, -best)
    return 0.0


@kernel
def send_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For tables on two variables. A record ends (columns, 1, source, rows)."""
    for at in range(0, len(tasks), 7):
        fetch_ahead(tasks, at, 7, 5, costs, duals)
        target, table, weight_at, columns, _, source, rows = fields(tasks, at, 7)
        send_columns(
            costs, table, entry(costs, weight_at), rows, columns, duals, source, duals, target, width
        )
    return 0.0


@kernel
def send_small_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For tables of `width` rows and four columns. A record ends with the other variable's slot."""
    for at in range(0, len(tasks), 4):
        fetch_small_pair(tasks, at + SMALL_PAIR_LEAD, costs, duals)
        target, table, weight_at, source = fields(tasks, at, 4)
        _send_block(costs, table, entry(costs, weight_at), width, 4, duals, source, duals, target, 0, 4)
    return 0.0


@kernel
def send_large_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Reading a large table takes longer than its arithmetic, so read only the rows that can matter.

    The table is preceded by each row's least entry, and then by each row's greatest.
    """
    for task in range(0, len(tasks), 7):
        target, table, weight_at, columns, _, source, rows = fields(tasks, task, 7)
        weight, span = entry(costs, weight_at), (rows + 3) & -4
        floors, tops = (table, table + span) if weight > 0 else (table + span, table)
        upper_bounds = splat(np.inf, duals, width)
        for row in range(0, span, width):
            addend = load(duals, source + row, width)
            upper_bounds = lesser(multiply_add(load(costs, tops + row, width), weight, addend), upper_bounds)
            store(scratch, row, multiply_add(load(costs, floors + row, width), weight, addend))
        upper_bound = lowest(upper_bounds)
        kept = 0
        listed = scratch[span:].view(np.int64)
        for row in range(rows):
            listed[np.uint64(kept)] = row
            kept += entry(scratch, row) < upper_bound
        for column in range(0, columns, 16):
            at = min(column, columns - 16)
            first = table + 2 * span + at
            _send_rows(costs, first, weight, columns, listed[:kept], upper_bound, duals, source, target + at)
    return 0.0


@inline
def _send_rows(
    costs: Floats, table: int, weight: float, columns: int, rows: Ints, upper_bound: float,
    duals: Floats, source: int, target: int,
) -> None:  # fmt: skip
    best = splat(upper_bound, duals, 16)
    for row in rows:
        row_costs = load(costs, table + row * columns, 16)
        best = lesser(multiply_add(row_costs, weight, entry(duals, source + row)), best)
    store(duals, target, -best)


@kernel
def send_higher_order(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For any order. A record goes on (columns, others), and ends with a (source, size) for each other."""
    at = 0
    while at < len(tasks):
        target, table, weight_at, columns, others = fields(tasks, at, 5)
        rows = add_over_rows(tasks, at + 5, others, duals, scratch)
        send_columns(costs, table, entry(costs, weight_at), rows, columns, scratch, 0, duals, target, width)
        at += 5 + 2 * others
    return 0.0


@inline
def add_over_rows(tasks: Ints, at: int, others: int, duals: Floats, sums: Floats) -> int:
    """Fill `sums` with each row's total λ, from the (source, size) pairs at `at`. Returns the row count."""
    source, rows = fields(tasks, at + 2 * others - 2, 2)
    for row in range(0, rows, 2):
        store(sums, row, load(duals, source + row, 2))
    for other in range(others - 2, -1, -1):
        source, size = fields(tasks, at + 2 * other, 2)
        for label in range(size - 1, -1, -1):  # label 0 comes last, because it overwrites the others' input
            addend = entry(duals, source + label)
            for row in range(rows):
                store(sums, label * rows + row, load(sums, row, 1) + addend)
        rows *= size
    return int(rows)


@inline
def send_columns(
    costs: Floats, table: int, weight: float, rows: int, columns: int,
    addends: Floats, first: int, duals: Floats, target: int, width: int,
) -> None:  # fmt: skip
    """Work through the columns in blocks that stay in registers. The last block may overlap."""
    if width == 2 or columns == width:
        _send_block(costs, table, weight, rows, width, addends, first, duals, target, 0, width)
    elif columns == 12:
        _send_block(costs, table, weight, rows, 12, addends, first, duals, target, 4, 8)
    else:
        for column in range(0, columns, 16):
            at = max(min(column, columns - 16), 0)
            second = min(columns - 8, 8)
            _send_block(
                costs, table + at, weight, rows, columns, addends, first, duals, target + at, second, 8
            )


@inline
def _send_block(
    costs: Floats, table: int, weight: float, rows: int, columns: int,
    addends: Floats, first: int, duals: Floats, target: int, second: int, width: int,
) -> None:  # fmt: skip
    """Two vectors of columns, from 0 and from `second`. Widths must be powers of two to be fast."""
    left = right = splat(np.inf, duals, width)
    for row in range(rows):
        at, addend = table + row * columns, entry(addends, first + row)
        left = lesser(multiply_add(load(costs, at, width), weight, addend), left)
        right = lesser(multiply_add(load(costs, at + second, width), weight, addend), right)
    store(duals, target, -left)
    store(duals, target + second, -right)
