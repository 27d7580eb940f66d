"""Kernels on one variable's block. A record begins (block start, stride, degree)."""

import numpy as np

from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import Vector, absolute, entry, fields, lesser, load, lowest, splat, store, where

_LANES = np.arange(4.0)


@inline
def belief_at(duals: Floats, at: int, stride: int, degree: int, width: int) -> Vector:
    """θ - Σ λ for `width` labels."""
    belief = load(duals, at, width)
    for slot in range(1, degree + 1):
        belief -= load(duals, at + slot * stride, width)
    return belief


@inline
def store_belief(duals: Floats, block: int, stride: int, degree: int, target: Floats, width: int) -> float:
    """Write a variable's belief, θ - Σ λ, to target[:stride], and return its minimum."""
    low = splat(np.inf, duals, width)
    for label in range(0, stride, width):
        belief = belief_at(duals, block + label, stride, degree, width)
        store(target, label, belief)
        low = lesser(belief, low)
    return lowest(low)


@inline
def finite_or_inf(values: Vector) -> Vector:
    """Arithmetic on an impossible label can give NaN or -inf, but the label stays impossible."""
    return where(absolute(values) < np.inf, values, np.inf)


@inline
def first_lanes(values: Vector, count: int) -> Vector:
    """Of four values, keep the first `count`, and make the others inf."""
    return where(load(_LANES, 0, 4) < count, values, np.inf)


@kernel
def share(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Hand one of `parts` equal parts of the belief, less its minimum, to each of `count` slots.

    The record goes on (first slot, count, parts). Returns the sum of the minima.
    """
    bound = 0.0
    for at in range(0, len(tasks), 6):
        block, stride, degree, first, count, parts = fields(tasks, at, 6)
        stride = stride if width > 2 else width
        least = store_belief(duals, block, stride, degree, scratch, width)
        fraction = 1 / parts
        for label in range(0, stride, width):
            part = (load(scratch, label, width) - least) * fraction
            for slot in range(count):
                place = first + slot * stride + label
                store(duals, place, lesser(load(duals, place, width) + part, np.inf))
        bound += least
    return bound


@kernel
def choose(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Move to the label of least belief, if it is strictly better. The record goes on (label's place,).

    If the labels chosen so far forbid all of them, take the one of least unary cost.
    """
    for at in range(0, len(tasks), 4):
        block, stride, degree, label_at = fields(tasks, at, 4)
        for label in range(0, stride, width):
            store(scratch, label, finite_or_inf(belief_at(duals, block + label, stride, degree, width)))
        best = _best_label(scratch, 0, stride, int(duals[label_at]))
        duals[label_at] = best if scratch[best] < np.inf else _best_label(duals, block, stride, best)
    return 0.0


@inline
def _best_label(values: Floats, at: int, count: int, current: int) -> int:
    best, least = current, entry(values, at + current)
    for label in range(count):
        if entry(values, at + label) < least:
            best, least = label, entry(values, at + label)
    return best


@kernel
def clamp(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Make every factor see only the chosen label. The record is that of `choose`."""
    for at in range(0, len(tasks), 4):
        block, stride, degree, label_at = fields(tasks, at, 4)
        for place in range(block + stride, block + (degree + 1) * stride, width):
            store(duals, place, splat(np.inf, duals, width))
        for slot in range(1, degree + 1):
            duals[block + slot * stride + int(duals[label_at])] = 0
    return 0.0


@kernel
def refresh(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """Store the belief at the place that the record goes on with. Returns the sum of the minima."""
    bound = 0.0
    for at in range(0, len(tasks), 4):
        block, stride, degree, target = fields(tasks, at, 4)
        low = splat(np.inf, duals, width)
        for label in range(0, stride, width):
            belief = finite_or_inf(belief_at(duals, block + label, stride, degree, width))
            store(duals, target + label, belief)
            low = lesser(belief, low)
        bound += lowest(low)
    return bound
