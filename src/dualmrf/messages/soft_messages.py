"""Sum-product messages: the min-sum message, lowered by T log Σ exp(-(cost - minimum) / T).

Records are those of the min-sum kernels. The factor's temperature T, and then 1 / T, follow its weight.
"""

import numpy as np

from dualmrf.messages.beliefs import store_belief
from dualmrf.messages.table_messages import add_over_rows, send_columns
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    fields,
    joined,
    lesser,
    load,
    multiply_add,
    splat,
    store,
)
from dualmrf.runtime.transcendental import exp, log


@inline
def soft_lesser(a: Vector, b: Vector, temperature: float, coldness: float) -> Vector:
    return multiply_add(log(1 + exp(absolute(a - b) * -coldness)), -temperature, lesser(a, b))


@kernel
def send_binary_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Two messages share a vector, which halves the exps and logs. An odd one out fills both halves."""
    for at in range(0, len(tasks), 8):
        second = min(at + 4, len(tasks) - 4)
        for half, task in enumerate((at, second)):
            _, table, numbers, source = fields(tasks, task, 4)
            for label in range(2):
                row = multiply_add(
                    load(costs, table + 2 * label, 2), entry(costs, numbers), entry(duals, source + label)
                )
                store(scratch, 4 * label + 2 * half, row)
                store(scratch, 8 + 4 * label + 2 * half, splat(entry(costs, numbers + 1 + label), costs, 2))
        a, b = _halves(scratch, 0), _halves(scratch, 4)
        store(
            scratch,
            0,
            -multiply_add(
                log(1 + exp(-absolute(a - b) * _halves(scratch, 12))), -_halves(scratch, 8), lesser(a, b)
            ),
        )
        store(duals, tasks[at], load(scratch, 0, 2))
        store(duals, tasks[second], load(scratch, 2, 2))
    return 0.0


@inline
def _halves(values: Floats, at: int) -> Vector:
    return joined(load(values, at, 2), load(values, at + 2, 2))


@kernel
def send_binary_triple(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    for at in range(0, len(tasks), 5):
        target, table, numbers, outer, inner = fields(tasks, at, 5)
        addends = joined(splat(entry(duals, inner), duals, 2), splat(entry(duals, inner + 1), duals, 2))
        a = multiply_add(load(costs, table, 4), entry(costs, numbers), addends + entry(duals, outer))
        b = multiply_add(load(costs, table + 4, 4), entry(costs, numbers), addends + entry(duals, outer + 1))
        store(scratch, 0, lesser(a, b))
        low = lesser(load(scratch, 0, 2), load(scratch, 2, 2))
        lows, coldness = joined(low, low), entry(costs, numbers + 2)
        store(scratch, 0, exp((lows - a) * coldness) + exp((lows - b) * coldness))
        store(
            duals,
            target,
            multiply_add(log(load(scratch, 0, 2) + load(scratch, 2, 2)), entry(costs, numbers + 1), -low),
        )
    return 0.0


@kernel
def send_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    for at in range(0, len(tasks), 7):
        target, table, numbers, columns, _, source, rows = fields(tasks, at, 7)
        _send(costs, table, numbers, rows, columns, duals, source, duals, target, width)
    return 0.0


@kernel
def send_higher_order(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    at = 0
    while at < len(tasks):
        target, table, numbers, columns, others = fields(tasks, at, 5)
        rows = add_over_rows(tasks, at + 5, others, duals, scratch)
        _send(costs, table, numbers, rows, columns, scratch, 0, duals, target, width)
        at += 5 + 2 * others
    return 0.0


@inline
def _send(
    costs: Floats, table: int, numbers: int, rows: int, columns: int,
    addends: Floats, first: int, duals: Floats, target: int, width: int,
) -> None:  # fmt: skip
    weight, coldness = entry(costs, numbers), entry(costs, numbers + 2)
    send_columns(costs, table, weight, rows, columns, addends, first, duals, target, width)
    for column in range(0, columns, width):
        hard, mass = load(duals, target + column, width), splat(0, duals, width)
        for row in range(rows):
            addend = entry(addends, first + row)
            if addend < np.inf:
                cost = multiply_add(load(costs, table + row * columns + column, width), weight, addend)
                mass += exp((cost + hard) * -coldness)
        store(duals, target + column, multiply_add(log(mass), entry(costs, numbers + 1), hard))


@kernel
def send_potts(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """With κ = exp(-penalty / T), the kernel is (1 - κ) on the diagonal plus κ everywhere."""
    for at in range(0, len(tasks), 5):
        target, numbers, size, source, _ = fields(tasks, at, 5)
        penalty, temperature, coldness = (
            entry(costs, numbers),
            entry(costs, numbers + 1),
            entry(costs, numbers + 2),
        )
        low, mass = np.inf, 0.0
        for label in range(size):
            low = lesser(entry(duals, source + label), low)
        for label in range(size):
            mass += np.exp((low - entry(duals, source + label)) * coldness) if low < np.inf else 1
        anywhere = splat(low + penalty - temperature * np.log(mass), duals, width)
        diagonal = -temperature * np.log(-np.expm1(-penalty * coldness))
        for label in range(0, size, width):
            store(
                duals,
                target + label,
                -soft_lesser(load(duals, source + label, width) + diagonal, anywhere, temperature, coldness),
            )
    return 0.0


@kernel
def share_by_weights(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Add to each of `count` slots its own ρ times the belief, less its minimum.

    The record is (block start, stride, degree, first slot, count, where those slots' ρ begin).
    """
    for at in range(0, len(tasks), 6):
        block, stride, degree, first, count, weights = fields(tasks, at, 6)
        stride = stride if width > 2 else width
        least = store_belief(duals, block, stride, degree, scratch, width)
        for label in range(0, stride, width):
            belief = load(scratch, label, width) - least
            for slot in range(count):
                place = first + slot * stride + label
                store(
                    duals,
                    place,
                    lesser(
                        multiply_add(belief, entry(costs, weights + slot), load(duals, place, width)), np.inf
                    ),
                )
    return 0.0
