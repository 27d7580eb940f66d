"""Mean field's step on a block of variables with equal label counts, in vectors across the labels."""

import numpy as np

from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.row_vectors import AHEAD, Lanes, load_up_to, store_up_to, width_of
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    greater,
    highest,
    lesser,
    load,
    lowest,
    multiply_add,
    prefetch,
    splat,
    store,
    total,
    where,
)
from dualmrf.runtime.transcendental import exp, log

_FLAT = (0,) * 32  # the lanes for work that does not care about rows
_LOWEST = -60.0  # an exponent that gives a negligible mass
_NEGLIGIBLE = 1e-25  # a probability that is dropped, before it becomes slow to multiply in float32


@kernel
def free_energy(unary: Floats, fields: Floats, q: Floats, lanes: Lanes) -> tuple[float, float]:
    """Σ q (unary + fields / 2 + log q), and the sizes of its terms. All are (k, L); `fields` is padded."""
    labels, width = q.shape[1], fields.shape[1]
    energy, sizes = 0.0, splat(0.0, unary, width_of(lanes))
    for at in range(0, labels, len(lanes)):
        for point in range(len(q)):
            prefetch(unary, (point + AHEAD) * labels + at)
            own = load_up_to(q, point * labels + at, labels - at, 0.0, lanes)
            cost = where(own > 0, load_up_to(unary, point * labels + at, labels - at, 0.0, lanes), 0.0)
            rest = multiply_add(load(fields, point * width + at, width_of(lanes)), 0.5, log(own))
            energy += total((cost + rest) * own)
            sizes += (absolute(cost) + absolute(rest)) * own
    return energy, 2 * total(sizes) + len(q) * np.log(labels)


@kernel
def respond(
    unary: Floats, fields: Floats, temperature: float, share: float, q: Floats, lanes: Lanes
) -> float:
    """Move q a share of the way to softmax(-(unary + fields) / temperature), and overwrite the fields.

    Returns the largest difference in a probability between q and that softmax. Each stage is a loop of
    its own, so that the processor can overlap many variables.
    """
    labels, width = q.shape[1], fields.shape[1]
    for point in range(len(q)):
        _exponents(unary, fields, point, 1 / temperature, lanes)
    for at in range(0, fields.size, len(_FLAT)):
        exponents = load_up_to(fields, at, fields.size - at, 0.0, _FLAT)
        store_up_to(fields, at, fields.size - at, exp(greater(exponents, _LOWEST)))
    changes = splat(0.0, fields, width_of(lanes))
    for point in range(len(q)):
        changes = greater(_blend(q, fields, point, share, lanes), changes)
    for at in range(0, labels, len(lanes)):
        for point in range(len(q)):
            store_up_to(
                q, point * labels + at, labels - at, load(fields, point * width + at, width_of(lanes))
            )
    return float(highest(changes))


@inline
def _exponents(unary: Floats, fields: Floats, point: int, scale: float, lanes: Lanes) -> None:
    """Leave the least cost less each label's, and -inf in the padding."""
    lows = _costs(unary, fields, point, 0, lanes)
    for at in range(len(lanes), fields.shape[1], len(lanes)):
        lows = lesser(_costs(unary, fields, point, at, lanes), lows)
    low = lowest(lows)
    for at in range(0, fields.shape[1], len(lanes)):
        store(fields, point * fields.shape[1] + at, (low - _costs(unary, fields, point, at, lanes)) * scale)


@inline
def _costs(unary: Floats, fields: Floats, point: int, at: int, lanes: Lanes) -> Vector:
    """In the precision of the unary costs, which may be huge and yet close together."""
    own = load_up_to(unary, point * unary.shape[1] + at, unary.shape[1] - at, np.inf, lanes)
    return own + load(fields, point * fields.shape[1] + at, width_of(lanes))


@inline
def _blend(q: Floats, masses: Floats, point: int, share: float, lanes: Lanes) -> Vector:
    """Replace a variable's masses by its new q, and return how far the old one was from them."""
    labels, first = q.shape[1], point * masses.shape[1]
    sums, changes = load(masses, first, width_of(lanes)), splat(0.0, masses, width_of(lanes))
    for at in range(len(lanes), labels, len(lanes)):
        sums += load(masses, first + at, width_of(lanes))
    scale = 1 / total(sums)
    for at in range(0, labels, len(lanes)):
        old = load_up_to(q, point * labels + at, labels - at, 0.0, lanes)
        best = load(masses, first + at, width_of(lanes)) * scale
        changes = greater(absolute(best - old), changes)
        new = multiply_add(old, 1 - share, best * share)
        store(masses, first + at, where(new > _NEGLIGIBLE, new, 0.0))
    return changes
