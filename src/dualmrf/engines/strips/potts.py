"""The TRW-S pass of `kernels.py` for Potts costs, in 16-bit integers with two labels to a lane.

That halves both the memory traffic and the instructions. Potts costs allow it, because no message exceeds
the penalty. A large grid begins so, and goes on in float32 once a pass gains little more than the rounding
loses. The bound is found from the user's costs and holds for any chain duals, so rounding cannot falsify it.

A message is min(h - min h, penalty). It travels as h with those two numbers, and the cell that receives it
finishes it, so that a visit is a single loop over the labels.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.engines.strips.kernels import PREFETCH_LEAD, Packed
from dualmrf.engines.strips.layout import LANES, Strips, keep_in_step, next_ticket, position
from dualmrf.engines.strips.transfers import Places, carry_over, receive
from dualmrf.model.lattice import Lattice
from dualmrf.runtime.arrays import Array, Floats, Ints, aligned_zeros, typical_size
from dualmrf.runtime.jit import inline, kernel, tuple_setitem
from dualmrf.runtime.pairs import (
    LARGEST,
    minus,
    one_for_each,
    paired,
    plus,
    share_of,
    smaller,
    swapped,
    unpaired,
)
from dualmrf.runtime.simd import Vector, lesser, load, prefetch, splat, store
from dualmrf.runtime.threads import together

_FEWEST_ENTRIES = 1_000_000  # cells times labels; a smaller grid is not worth compiling for
_WIDEST_WEIGHTS = 16  # the largest over the typical; past this, rounding would blur the typical ones
_FAINTEST_UNARY = 2.0**-10  # the typical cost over the largest penalty; likewise
_LEAST_GAIN = 0.01  # of a pass, in units per cell; all the rounding loses up to half of that


class Rounded(NamedTuple):
    """The arrays of `Packed` in pairs of 16-bit integers. A pair holds two labels, or one penalty twice."""

    shares: Ints  # the unary costs over the number of directions
    chain_duals: Ints
    penalties: Ints


def suits_rounding(lattice: Lattice) -> bool:
    """Whether the costs are Potts costs of similar weights, on a grid that is large enough to gain."""
    if not lattice.distance or not 0 < lattice.distance.reached_cap(lattice.num_labels) <= 1:
        return False
    is_large = lattice.weights[0].size * lattice.num_labels >= _FEWEST_ENTRIES
    return is_large and bool(0 < lattice.weights.max() <= _WIDEST_WEIGHTS * typical_size(lattice.weights))


def keeps_unary_costs(packed: Packed, cap: float) -> bool:
    """Whether they outlast the rounding. If not, the rounded passes would gain less than those in float32."""
    return typical_size(packed.unary) >= _FAINTEST_UNARY * cap * float(packed.weights.max())


def rounded_memory(packed: Packed) -> int:
    """At least the bytes that `RoundedPasses` takes."""
    count: int = packed.unary.shape[2]
    return (packed.unary.nbytes + packed.chain_duals.nbytes) // count * (
        count // 2 + 1
    ) + packed.weights.nbytes


class RoundedPasses:
    """Passes on a rounded copy of `packed`, from chain duals of zero. A penalty is `cap` times a weight."""

    def __init__(self, strips: Strips, packed: Packed, cap: float, threads: int) -> None:
        self._strips, self._packed, self._threads = strips, packed, threads
        directions, penalty = len(strips.delays), float(packed.weights.max()) * cap
        # A chain's costs stay within four penalties. A power of two keeps whole costs exact.
        self._unit = 2.0 ** math.ceil(math.log2(max(4, directions) * penalty / LARGEST))
        shares = aligned_zeros(
            (strips.number, strips.duration, (packed.unary.shape[2] + 1) // 2, LANES), np.int32
        )
        _pair(_by_label(packed.unary), 1 / self._unit / directions, _by_label(shares))
        chain_duals = aligned_zeros((*shares.shape[:3], directions - 1, LANES), np.int32)
        penalties = np.rint(packed.weights * np.float32(cap / self._unit)).astype(np.int32) * 0x10001
        self._rounded = Rounded(shares, chain_duals, penalties)
        rows = shares.shape[2] + 2
        self._carry = np.zeros((directions, strips.duration + LANES * strips.lag, rows), np.int32)
        self._rings = [aligned_zeros(sum(strips.delays) * rows * LANES, np.int32) for _ in range(threads)]
        self._value, self._is_written = -math.inf, True

    def sweep(self) -> bool:
        """One pass forward and back. Returns whether it gained enough for another to be worthwhile."""
        strips, sums = self._strips, np.zeros((self._strips.number, LANES))
        shared = strips, self._rounded, sums, strips.new_counters(), self._carry
        together(lambda worker: _sweep(*shared, self._rings[worker]), self._threads)
        before, self._value, self._is_written = self._value, float(sums.sum()), False
        return self._value - before >= _LEAST_GAIN * strips.rows * strips.row_size

    def write_duals(self) -> None:
        """Bring the packed chain duals up to date."""
        if not self._is_written:
            _unpair(_by_label(self._rounded.chain_duals), self._unit, _by_label(self._packed.chain_duals))
        self._is_written = True


def _by_label(values: Array) -> Array:
    """(strips, duration, labels, ...) -> (vectors, labels, the rest)."""
    return values.reshape(values.shape[0] * values.shape[1], values.shape[2], -1)


@kernel
def _pair(unary: Floats, factor: float, shares: Ints) -> None:
    """A label that costs more than all of its cell's edges is never taken, so costs can be cut off there.

    An odd label out is paired with such a one.
    """
    count, most = unary.shape[1], splat(LARGEST // 2, unary, LANES)
    for vector in range(len(unary)):
        for label in range(0, count, 2):
            first = load(unary[vector, label], 0, LANES) * factor
            second = load(unary[vector, label + 1], 0, LANES) * factor if label + 1 < count else most
            store(shares[vector, label // 2], 0, paired(lesser(first, most), lesser(second, most)))


@kernel
def _unpair(pairs: Ints, unit: float, values: Floats) -> None:
    count, width = values.shape[1:]
    for vector in range(len(values)):
        for label in range(0, count, 2):
            for at in range(0, width, LANES):
                first, second = unpaired(load(pairs[vector, label // 2], at, LANES))
                store(values[vector, label], at, first * unit)
                if label + 1 < count:
                    store(values[vector, label + 1], at, second * unit)


@kernel
def _sweep(strips: Strips, rounded: Rounded, sums: Floats, counters: Ints, carry: Ints, rings: Ints) -> None:
    """A pass forward and back. sums, (strips, LANES), gets the terms of the rounded costs' dual value."""
    ticket = next_ticket(counters)
    while ticket < 2 * strips.number:
        side = ticket // strips.number
        taken = splat(0.0, sums, LANES)
        for done in range(strips.duration):
            keep_in_step(strips, counters, ticket, done)
            strip, time = position(strips, ticket, done, side == 0)
            places = receive(strips, rings, carry, done, side)
            lows = _visit(rounded.shares[strip, time], rounded.chain_duals[strip, time], side, places, rings)
            taken += _seal(lows, rounded.penalties[strip, time, side], places, rings, carry.shape[2])
            carry_over(strips, places, rings, carry, done, side)
        store(sums, ticket % strips.number * LANES, taken)
        keep_in_step(strips, counters, ticket, strips.duration)
        ticket = next_ticket(counters)


@inline
def _visit(shares: Ints, chain_duals: Ints, side: int, places: Places, rings: Ints) -> tuple[Vector, ...]:
    """Replace each chain's h by the one that goes on, and return their minima over odd and even labels."""
    last, end = len(places) - 1, shares.size
    old_lows, penalties = _load_each(rings, places, end), _load_each(rings, places, end + LANES)
    lows = one_for_each(splat(LARGEST * 0x10001, rings, LANES), places)
    lead = -end - PREFETCH_LEAD if side else end + PREFETCH_LEAD
    for at in range(0, end, LANES):
        prefetch(shares, lead + at)
        messages, incoming = _load_each(rings, places, at), splat(0, rings, LANES)
        for direction in range(last + 1):
            message = smaller(minus(messages[direction], old_lows[direction]), penalties[direction])
            messages, incoming = tuple_setitem(messages, direction, message), plus(incoming, message)
        mean = share_of(incoming, places)
        part = remainder = plus(load(shares, at, LANES), mean)
        for direction in range(last):
            dual_at = at * last + direction * LANES
            prefetch(chain_duals, lead * last + dual_at)
            chain_dual = load(chain_duals, dual_at, LANES)
            store(chain_duals, dual_at, minus(mean, messages[direction]))
            onward, remainder = plus(part, chain_dual), minus(remainder, chain_dual)
            store(rings, places[direction] + at, onward)
            lows = tuple_setitem(lows, direction, smaller(onward, lows[direction]))
        store(rings, places[last] + at, remainder)
        lows = tuple_setitem(lows, last, smaller(remainder, lows[last]))
    return lows  # type: ignore[no-any-return]


@inline
def _seal(lows: tuple[Vector, ...], penalties: Ints, places: Places, rings: Ints, rows: int) -> Vector:
    """Put min h and the penalty in each message's last two rows, and return the sum of the minima."""
    taken = unpaired(splat(0, rings, LANES))[0]
    for direction in range(len(places)):
        low, end = smaller(lows[direction], swapped(lows[direction])), places[direction] + rows * LANES
        store(rings, end - 2 * LANES, low)
        store(rings, end - LANES, load(penalties, direction * LANES, LANES))
        taken += unpaired(low)[0]
    return taken


@inline
def _load_each(rings: Ints, places: Places, at: int) -> tuple[Vector, ...]:
    """One row of each direction's message."""
    rows = one_for_each(load(rings, places[0] + at, LANES), places)
    for direction in range(1, len(places)):
        rows = tuple_setitem(rows, direction, load(rings, places[direction] + at, LANES))
    return rows  # type: ignore[no-any-return]
