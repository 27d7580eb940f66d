"""Sum-product messages: the min-sum message, lowered by T log Σ exp(-(cost - minimum) / T).

Records are those of the min-sum kernels. The factor's temperature T, and then 1 / T, follow its weight.
"""

import numpy as np

from dualmrf.engines.network.beliefs import first_lanes, store_belief
from dualmrf.engines.network.fetching import fetch_ahead, fetch_small_pair
from dualmrf.engines.network.table_messages import add_over_rows, send_columns
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel, signed
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    fields,
    joined,
    lesser,
    load,
    lowest,
    multiply_add,
    splat,
    store,
    total,
    where,
)
from dualmrf.runtime.transcendental import exp, log

PLANE = 128  # numbers of `scratch`
_SMALLEST_MASS = 1e-250


@inline
def soft_lesser(a: Vector, b: Vector, temperature: Vector, inverse_temperature: Vector) -> Vector:
    return multiply_add(log(1 + exp(absolute(a - b) * -inverse_temperature)), -temperature, lesser(a, b))


@kernel
def send_binary_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Two messages share a vector, which halves the exps and logs. An odd one out fills both halves."""
    for at in range(0, len(tasks), 8):
        other = min(at + 4, len(tasks) - 4)
        fetch_ahead(tasks, at, 4, 3, costs, duals)
        fetch_ahead(tasks, other, 4, 3, costs, duals)
        one = _pair_rows(tasks, at, costs, duals)
        two = _pair_rows(tasks, other, costs, duals)
        rows = joined(one[0], two[0]), joined(one[1], two[1])
        store(scratch, 0, -soft_lesser(rows[0], rows[1], joined(one[2], two[2]), joined(one[3], two[3])))
        store(duals, tasks[at], load(scratch, 0, 2))
        store(duals, tasks[other], load(scratch, 2, 2))
    return 0.0


@inline
def _pair_rows(tasks: Ints, at: int, costs: Floats, duals: Floats) -> tuple[Vector, ...]:
    """The table's two rows plus their λ, and then T and 1 / T."""
    _, table, numbers, source = fields(tasks, at, 4)
    return (
        multiply_add(load(costs, table, 2), entry(costs, numbers), entry(duals, source)),
        multiply_add(load(costs, table + 2, 2), entry(costs, numbers), entry(duals, source + 1)),
        splat(entry(costs, numbers + 1), costs, 2),
        splat(entry(costs, numbers + 2), costs, 2),
    )


@kernel
def send_binary_triple(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Two messages at a time, because one alone would leave the processor waiting on each exp."""
    for at in range(0, len(tasks), 10):
        other = min(at + 5, len(tasks) - 5)
        for source in range(3, 5):
            fetch_ahead(tasks, at, 5, source, costs, duals)
            fetch_ahead(tasks, other, 5, source, costs, duals)
        one = _triple_rows(tasks, at, costs, duals)
        two = _triple_rows(tasks, other, costs, duals)
        a, b = joined(one[0], two[0]), joined(one[1], two[1])
        c, d = joined(one[2], two[2]), joined(one[3], two[3])
        low, inverse_temperature = lesser(lesser(a, b), lesser(c, d)), joined(one[5], two[5])
        mass = (
            exp((low - a) * inverse_temperature)
            + exp((low - b) * inverse_temperature)
            + exp((low - c) * inverse_temperature)
            + exp((low - d) * inverse_temperature)
        )
        store(scratch, 0, multiply_add(log(mass), joined(one[4], two[4]), -low))
        store(duals, tasks[at], load(scratch, 0, 2))
        store(duals, tasks[other], load(scratch, 2, 2))
    return 0.0


@inline
def _triple_rows(tasks: Ints, at: int, costs: Floats, duals: Floats) -> tuple[Vector, ...]:
    """The table's four rows plus their λ, and then T and 1 / T."""
    _, table, numbers, outer, inner = fields(tasks, at, 5)
    weight = entry(costs, numbers)
    zero = entry(duals, inner)
    one = entry(duals, inner + 1)
    return (
        multiply_add(load(costs, table, 2), weight, entry(duals, outer) + zero),
        multiply_add(load(costs, table + 2, 2), weight, entry(duals, outer) + one),
        multiply_add(load(costs, table + 4, 2), weight, entry(duals, outer + 1) + zero),
        multiply_add(load(costs, table + 6, 2), weight, entry(duals, outer + 1) + one),
        splat(entry(costs, numbers + 1), costs, 2),
        splat(entry(costs, numbers + 2), costs, 2),
    )


@kernel
def send_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For tables on two variables, in the log domain."""
    for at in range(0, len(tasks), 7):
        fetch_ahead(tasks, at, 7, 5, costs, duals)
        target, table, numbers, columns, _, source, rows = fields(tasks, at, 7)
        _send(costs, table, numbers, rows, columns, duals, source, duals, target, width)
    return 0.0


@kernel
def send_small_pair(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For tables of `width` rows and four columns.

    A run of messages takes each step together, since one alone would leave the processor waiting on each exp.
    In `scratch`, a plane holds four numbers for each. The first has their minima, and then each row has one.
    """
    for at in range(0, PLANE, 4):
        fetch_small_pair(tasks, at, costs, duals)
    for first in range(0, len(tasks), PLANE):
        count = min(PLANE, len(tasks) - first)
        for at in range(0, count, 4):
            _stage_exponents(fields(tasks, first + at, 4), costs, duals, scratch, at, width)
        for at in range(PLANE, PLANE + count, 8):
            fetch_small_pair(tasks, first + at, costs, duals)  # for the next run, while the exps take time
            fetch_small_pair(tasks, first + at + 4, costs, duals)
            mass = exp(load(scratch, at, 8))
            for row in range(1, width):
                mass += exp(load(scratch, at + row * PLANE, 8))
            store(scratch, at, mass)
        for at in range(PLANE, PLANE + count, 8):
            store(scratch, at, log(load(scratch, at, 8)))
        for at in range(0, count, 4):
            target, _, numbers, _ = fields(tasks, first + at, 4)
            softening = load(scratch, PLANE + at, 4) * entry(costs, numbers + 1)
            store(duals, target, softening - load(scratch, at, 4))
    return 0.0


@inline
def _stage_exponents(
    record: tuple[int, ...], costs: Floats, duals: Floats, scratch: Floats, at: int, rows: int
) -> None:
    _, table, numbers, source = record
    weight, inverse_temperature = entry(costs, numbers), entry(costs, numbers + 2)
    low = splat(np.inf, duals, 4)
    for row in range(rows):
        low = lesser(multiply_add(load(costs, table + 4 * row, 4), weight, entry(duals, source + row)), low)
    for row in range(rows):
        cost = multiply_add(load(costs, table + 4 * row, 4), weight, entry(duals, source + row))
        store(scratch, at + (1 + row) * PLANE, (low - cost) * inverse_temperature)
    store(scratch, at, low)


@kernel
def send_higher_order(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For tables on three or more variables, in the log domain."""
    at = 0
    while at < len(tasks):
        target, table, numbers, columns, others = fields(tasks, at, 5)
        rows = add_over_rows(tasks, at + 5, others, duals, scratch)
        _send(costs, table, numbers, rows, columns, scratch, 0, duals, target, width)
        at += 5 + 2 * others
    return 0.0


@kernel
def send_potentials(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """With the table's exponentials at hand, a message takes one exp per row, not per entry.

    The record is that of `send_higher_order`, followed by where they are. Before them is their offset.
    """
    at = 0
    while at < len(tasks):
        target, table, numbers, columns, others = fields(tasks, at, 5)
        fetch_ahead(tasks, at, 6 + 2 * others, 5, costs, duals)
        rows = add_over_rows(tasks, at + 5, others, duals, scratch)
        potentials = fields(tasks, at + 5 + 2 * others, 1)[0]
        masses, low = (rows + 7) & -4, np.inf
        for row in range(rows):
            low = lesser(entry(scratch, row), low)
        for row in range(0, rows, 4):
            store(scratch, masses + row, exp((low - load(scratch, row, 4)) * entry(costs, numbers + 2)))
        least = splat(np.inf, duals, width)
        offset = low + entry(costs, potentials - 1)
        for column in range(0, columns, width):
            mass = splat(0, duals, width)
            for row in range(rows):
                mass = multiply_add(
                    load(costs, potentials + row * columns + column, width),
                    entry(scratch, masses + row),
                    mass,
                )
            least = lesser(mass, least)
            store(duals, target + column, multiply_add(log(mass), entry(costs, numbers + 1), -offset))
        if not lowest(least) > _SMALLEST_MASS:  # underflow may have lost it
            _send(costs, table, numbers, rows, columns, scratch, 0, duals, target, width)
        at += 6 + 2 * others
    return 0.0


@kernel
def exponentiate(costs: Floats, records: Ints, rows: Ints, sizes: Ints) -> None:
    """Fill in what `send_potentials` reads, with ones in the padding."""
    for task in range(len(records)):
        table, numbers, columns = fields(records[task], 1, 3)
        potentials = signed(records[task, -1])
        weight, low = costs[numbers], np.inf
        for row in range(rows[task]):
            for column in range(sizes[task]):
                low = lesser(weight * entry(costs, table + row * columns + column), low)
        costs[potentials - 1] = low
        for at in range(0, rows[task] * columns, 4):
            excess = weight * load(costs, table + at, 4) - low
            store(costs, potentials + at, exp(excess * -costs[numbers + 2]))
        for row in range(rows[task]):
            for column in range(sizes[task], columns):
                costs[potentials + row * columns + column] = 1


@inline
def _send(
    costs: Floats, table: int, numbers: int, rows: int, columns: int,
    addends: Floats, first: int, duals: Floats, target: int, width: int,
) -> None:  # fmt: skip
    weight, inverse_temperature = entry(costs, numbers), entry(costs, numbers + 2)
    send_columns(costs, table, weight, rows, columns, addends, first, duals, target, width)
    for column in range(0, columns, width):
        hard, mass = load(duals, target + column, width), splat(0, duals, width)
        for row in range(rows):
            addend = entry(addends, first + row)
            if addend < np.inf:
                cost = multiply_add(load(costs, table + row * columns + column, width), weight, addend)
                mass += exp((cost + hard) * -inverse_temperature)
        store(duals, target + column, multiply_add(log(mass), entry(costs, numbers + 1), hard))


@kernel
def send_potts(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """With κ = exp(-penalty / T), the kernel is (1 - κ) on the diagonal plus κ everywhere.

    The numbers are the penalty, T, 1 / T and κ.
    """
    for at in range(0, len(tasks), 5):
        fetch_ahead(tasks, at, 5, 3, costs, duals)
        target, numbers, size, source, _ = fields(tasks, at, 5)
        temperature, kappa = entry(costs, numbers + 1), entry(costs, numbers + 3)
        low, mass = exponentiate_slot(duals, source, size, entry(costs, numbers + 2), scratch)
        if not (kappa > _SMALLEST_MASS and low < np.inf):
            _send_steep_potts(costs, numbers, low - temperature * np.log(mass), size, duals, source, target)
            continue
        for label in range(0, size, width):
            mixed = multiply_add(load(scratch, label, width), 1 - kappa, kappa * mass)
            store(duals, target + label, multiply_add(log(mixed), temperature, -low))
    return 0.0


@inline
def exponentiate_slot(
    costs: Floats, first: int, size: int, inverse_temperature: float, masses: Floats
) -> tuple[float, float]:
    """Fill `masses`, up to a multiple of four, with exp((least - cost) / T).

    Returns the least cost, and the sum of the masses.
    """
    lows, mass = splat(np.inf, masses, 4), splat(0, masses, 4)
    for label in range(0, size, 4):
        lows = lesser(first_lanes(load(costs, first + label, 4), size - label), lows)
    low = lowest(lows)
    for label in range(0, size, 4):
        cost = first_lanes(load(costs, first + label, 4), size - label)
        store(masses, label, exp((low - cost) * inverse_temperature))
        mass += load(masses, label, 4)
    return low, max(total(mass), 1.0)


@inline
def _send_steep_potts(
    costs: Floats, numbers: int, soft_minimum: float, size: int, duals: Floats, source: int, target: int
) -> None:
    """In the log domain, where κ would underflow."""
    penalty, temperature = entry(costs, numbers), entry(costs, numbers + 1)
    anywhere = splat(soft_minimum + penalty, duals, 4)
    for label in range(0, size, 4):
        same = load(duals, source + label, 4)
        store(duals, target + label, -soft_lesser(same, anywhere, temperature, entry(costs, numbers + 2)))


@kernel
def share_by_weights(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Add to each of `count` slots its own ρ times the belief, less its minimum.

    The record is (block start, stride, degree, first slot, count, where those slots' ρ begin). Around
    cycles of hard constraints, beliefs can double at every step, so finite ones are held to costs[0].
    """
    widest = entry(costs, 0)
    for at in range(0, len(tasks), 6):
        block, stride, degree, first, count, weights = fields(tasks, at, 6)
        stride = stride if width > 2 else width
        least = store_belief(duals, block, stride, degree, scratch, width)
        for label in range(0, stride, width):
            belief = load(scratch, label, width) - least
            belief = where(belief < np.inf, lesser(belief, widest), belief)
            for slot in range(count):
                place = first + slot * stride + label
                moved = multiply_add(belief, entry(costs, weights + slot), load(duals, place, width))
                store(duals, place, lesser(moved, np.inf))
    return 0.0
