"""TRW-S (Kolmogorov 2006) on strips, with one chain through each cell per direction.

With k directions, incoming messages a_d and stored vectors t_d that sum to zero, chain d goes on from
a cell with the costs (θ + Σ a) / k + t_d. For the pass back it stores t_d = mean(a) - a_d, of which k - 1
determine the last. Messages are needed only until the walk reaches their cell, so they live in small
rings. A 2-D grid thus keeps one number per cell and label, not two, which matters because memory
traffic sets the speed. Any t gives a valid bound: the sum of what normalising the messages takes out.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.engines import convolution
from dualmrf.engines.strips.contacts import Contacts
from dualmrf.engines.strips.layout import LANES, Strips, cell_at, keep_in_step, next_ticket, position
from dualmrf.engines.strips.transfers import (
    Places,
    Source,
    carry_over,
    copy_labels,
    receive,
    stage_unary,
    stage_weights,
)
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest
from dualmrf.runtime.simd import Vector, absolute, entry, lane, lesser, load, prefetch, splat, store, where

TABLE = 0  # as a power: the cost is not a distance
PREFETCH_LEAD = 4096  # entries


class Packed(NamedTuple):
    """float32 arrays, with (strips, duration) first and LANES last."""

    unary: Floats  # (L,) in between
    chain_duals: Floats  # (L, k - 1): the stored vectors t
    weights: Floats  # (2, k): of the edges to later cells, then to earlier ones


class Workspace(NamedTuple):
    """One thread's arrays, in the precision of its pass."""

    power: int
    cap: float
    tables: Floats  # (2, L, L) for messages forward and back, with a row for each label that receives
    carry: Floats  # (k, time, L): the messages that leave a strip, shared by all threads
    rings: Floats  # per direction, (delay, L, LANES)
    spare: Floats
    limits: Ints
    staged: Floats  # (L + k, LANES), float64: one vector's unary costs and weights


@kernel
def pack(strips: Strips, source: Source, packed: Packed, work: Workspace, counters: Ints) -> None:
    """Copy the scaled unary costs and weights into `packed`. Threads claim strips through `counters`."""
    strip = next_ticket(counters)
    while strip < strips.number:
        for time in range(strips.duration):
            _pack_unary(strips, source, packed, strip, time, work.staged)
            for side in range(2):
                stage_weights(strips, source, strip, time, side, packed.weights[strip, time, side])
        strip = next_ticket(counters)


@kernel
def sweep(
    strips: Strips, packed: Packed, contacts: Contacts, count: int, work: Workspace, counters: Ints
) -> None:
    """Run `count` passes forward and back."""
    ticket = next_ticket(counters)
    while ticket < 2 * count * strips.number:
        side = ticket // strips.number % 2
        for done in range(strips.duration):
            keep_in_step(strips, counters, ticket, done)
            strip, time = position(strips, ticket, done, side == 0)
            places = receive(strips, work.rings, work.carry, done, side)
            row = contacts.rows[strip, time]
            if row >= 0:
                _withhold(places, packed.unary[strip, time], contacts, row, work.rings, side)
            _share(places, packed.unary[strip, time], packed.chain_duals[strip, time], work, side, True)
            _send(strips, places, packed.weights[strip, time, side], work, done, side)
        keep_in_step(strips, counters, ticket, strips.duration)
        ticket = next_ticket(counters)


@kernel
def certify(
    strips: Strips, source: Source, packed: Packed, sums: Floats, work: Workspace, counters: Ints
) -> None:
    """A forward pass on the user's costs in float64, which leaves θ + Σ a in the packed unaries.

    sums is (strips, 2, LANES): the bound's terms, and what rounding took from them.
    """
    num_labels = packed.unary.shape[2]
    unary, weights = work.staged[:num_labels], work.staged[num_labels:]
    round_down()
    strip = next_ticket(counters)
    while strip < strips.number:
        bound = lost = splat(0.0, sums, LANES)
        for time in range(strips.duration):
            keep_in_step(strips, counters, strip, time)
            term = stage_unary(strips, source, strip, time, unary)
            stage_weights(strips, source, strip, time, 0, weights)
            places = receive(strips, work.rings, work.carry, time, 0)
            _share(places, unary, packed.chain_duals[strip, time], work, 0, False)
            copy_labels(unary, packed.unary[strip, time])
            term += _send(strips, places, weights, work, time, 0) / source.scale
            lost += (bound - (bound + term)) + term
            bound += term
        store(sums[strip, 0], 0, bound)
        store(sums[strip, 1], 0, lost)
        keep_in_step(strips, counters, strip, strips.duration)
        strip = next_ticket(counters)
    round_to_nearest()


@kernel
def choose(
    strips: Strips,
    source: Source,
    packed: Packed,
    labels: Ints,
    is_decoding: bool,
    work: Workspace,
    counters: Ints,
) -> None:
    """Walk backward, and give each cell its best label given its neighbours' labels.

    When decoding, which follows `certify`, the cells still to come count through their messages.
    """
    ticket = next_ticket(counters)
    while ticket < strips.number:
        for done in range(strips.duration):
            keep_in_step(strips, counters, ticket, done)
            strip, time = position(strips, ticket, done, False)
            costs = work.spare[: packed.unary[0, 0].size]
            copy_labels(packed.unary[strip, time], costs)
            for side in range(1 if is_decoding else 2):
                _add_neighbours(strips, packed.weights[strip, time, side], labels, strip, time, side, work)
            _move_to_best(strips, costs, labels, strip, time, work.spare[len(costs) :])
            if is_decoding:
                _pack_unary(strips, source, packed, strip, time, work.staged)
        keep_in_step(strips, counters, ticket, strips.duration)
        ticket = next_ticket(counters)


@inline
def _withhold(places: Places, unary: Floats, contacts: Contacts, row: int, rings: Floats, side: int) -> None:
    """Forward, note the incoming messages. Backward, move a share of the whole belief out of `unary`."""
    beliefs, low = contacts.beliefs[row], splat(np.inf, unary, LANES)
    for at in range(0, unary.size, LANES):
        belief = load(beliefs, at, LANES) + load(unary, at, LANES) if side else splat(0, unary, LANES)
        for direction in range(len(places)):
            belief += load(rings, places[direction] + at, LANES)
        store(beliefs, at, belief)
        low = lesser(belief, low)
    for at in range(0, unary.size if side else 0, LANES):
        share = (load(beliefs, at, LANES) - low) * load(contacts.shares, row * LANES, LANES)
        share = where(share < np.inf, share, 0)
        store(beliefs, at, share)
        store(unary, at, load(unary, at, LANES) - share)


@inline
def _share(
    places: Places, unary: Floats, chain_duals: Floats, work: Workspace, side: int, is_update: bool
) -> None:
    """Replace each incoming message by the costs with which its chain goes on.

    An update stores the chain duals for the pass back. Otherwise `unary` gets the messages added.
    """
    last = len(places) - 1
    fraction, lead = 1 / (last + 1), unary.size + PREFETCH_LEAD
    for at in range(0, unary.size, LANES):
        coming = -lead - at if side else lead + at  # in the walk's order, which the processor then follows
        prefetch(unary, coming)
        incoming = load(work.rings, places[last] + at, LANES)
        for direction in range(last):
            incoming += load(work.rings, places[direction] + at, LANES)
        belief = load(unary, at, LANES) + incoming
        part = remainder = belief * fraction
        for direction in range(last):
            place, dual_at = places[direction] + at, at * last + direction * LANES
            prefetch(chain_duals, coming * last + direction * LANES)
            chain_dual = splat(load(chain_duals, dual_at, LANES), work.rings, LANES)
            if is_update:
                store(chain_duals, dual_at, incoming * fraction - load(work.rings, place, LANES))
            store(work.rings, place, part + chain_dual)
            remainder -= chain_dual
        store(work.rings, places[last] + at, remainder)
        if not is_update:
            store(unary, at, belief)


@inline
def _send(strips: Strips, places: Places, weights: Floats, work: Workspace, done: int, side: int) -> Vector:
    """Turn each chain's costs into its message, and return the sum of what normalising took out."""
    rings, count = work.rings, work.carry.shape[2]
    taken = splat(0.0, work.rings, LANES)
    for direction in range(len(strips.delays)):
        at, weight = places[direction], load(weights, direction * LANES, LANES)
        if work.power == TABLE:
            taken += convolution.convolve_table(
                rings, at, count, weight, work.tables[side], work.spare, LANES
            )
        elif work.cap <= 1:
            taken += convolution.convolve_potts(rings, at, count, weight * work.cap, LANES)
        elif work.power == 1:
            taken += convolution.convolve_linear(rings, at, count, weight, work.cap, work.spare, LANES)
        else:
            taken += convolution.convolve_quadratic(
                rings, at, count, weight, work.cap, work.spare, work.limits, LANES
            )
    carry_over(strips, places, rings, work.carry, done, side)
    return taken


@inline
def _pack_unary(
    strips: Strips, source: Source, packed: Packed, strip: int, time: int, staged: Floats
) -> None:
    stage_unary(strips, source, strip, time, staged)
    copy_labels(staged, packed.unary[strip, time])


@inline
def _add_neighbours(
    strips: Strips, weights: Floats, labels: Ints, strip: int, time: int, side: int, work: Workspace
) -> None:
    """Add the costs of the edges on one side to those at the start of `spare`."""
    count, costs = work.carry.shape[2], work.spare
    for direction in range(len(strips.offsets)):
        offset = strips.offsets[direction] * (1 - 2 * side)
        weight = load(weights, direction * LANES, LANES)
        others = _gather_labels(strips, labels, strip, time, offset, costs[count * LANES :])
        if work.power == TABLE:
            for each in range(LANES):
                other = int(lane(others, each))
                for label in range(count):
                    costs[label * LANES + each] += lane(weight, each) * work.tables[side, other, label]
            continue
        for label in range(count):
            distance = absolute(others - label)
            cost = lesser(distance * distance if work.power == 2 else distance, work.cap)
            store(costs, label * LANES, load(costs, label * LANES, LANES) + weight * cost)


@inline
def _gather_labels(strips: Strips, labels: Ints, strip: int, time: int, offset: int, spare: Floats) -> Vector:
    """The labels `offset` cells on. Where there is no such neighbour, its weight is 0 and any will do."""
    first = strip * LANES * strips.row_size + time + offset
    for each in range(LANES):
        spare[each] = entry(
            labels, max(min(first + each * (strips.row_size - strips.lag), len(labels) - 1), 0)
        )
    return load(spare, 0, LANES)


@inline
def _move_to_best(strips: Strips, costs: Floats, labels: Ints, strip: int, time: int, spare: Floats) -> None:
    current = best = _gather_labels(strips, labels, strip, time, 0, spare)
    least = current_cost = splat(np.inf, costs, LANES)
    for label in range(len(costs) // LANES):
        cost = load(costs, label * LANES, LANES)
        best, least = where(cost < least, label, best), lesser(cost, least)
        current_cost = where(current == label, cost, current_cost)
    store(spare, 0, where(least < current_cost, best, current))
    for each in range(LANES):
        cell = cell_at(strips, strip, time, each)
        if cell >= 0:
            labels[cell] = spare[each]
