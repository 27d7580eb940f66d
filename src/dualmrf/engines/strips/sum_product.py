"""Reweighted sum-product on a plain grid with one ρ, on the strips of the min-sum engine, in float64.

A step stores the messages that came in for the pass back, and sends ρ b - (the stored message) onward.
With ρ ≤ 1 / directions, the chains along each direction are forests, and what normalising their messages
takes out adds up to their log partition functions: an upper bound on log Z after every pass.

The method is that of Wainwright, Jaakkola and Willsky (2005).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.convolution import lowest_label
from dualmrf.engines.network.saved_duals import copy_finite
from dualmrf.engines.network.sum_product import Estimate
from dualmrf.engines.strips.ascent import fills_strips
from dualmrf.engines.strips.contacts import Contacts, find_contacts
from dualmrf.engines.strips.layout import LANES, Strips, cell_at, keep_in_step, next_ticket, position
from dualmrf.engines.strips.soft_extras import SoftExtras
from dualmrf.engines.strips.transfers import (
    Source,
    carry_over,
    copy_labels,
    receive,
    stage_unary,
    stage_weights,
)
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.run import Limits, Pace, keep_alive
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    fields,
    highest,
    lesser,
    load,
    multiply_add,
    splat,
    store,
    where,
)
from dualmrf.runtime.threads import together
from dualmrf.runtime.transcendental import exp, log

WIDEST_RANGE = 300.0  # of edge costs over ρ, so that their exponentials are plain numbers


def suits_soft_strips(model: Model, rho: float) -> bool:
    """Whether the model has a lattice that fills the vectors, and whose exp(-cost / ρ) stays in range."""
    return (
        model.lattice is not None
        and model.lattice.largest_cost() < WIDEST_RANGE * rho
        and fills_strips(model)
    )


class Arrays(NamedTuple):
    """With (strips, duration) first and LANES last."""

    unary: Floats  # (L,), less its minimum
    stored: Floats  # (k, L): the messages of the last pass
    weights: Floats  # (2, k)


class SoftWorkspace(NamedTuple):
    rho: float
    values: Floats  # the distinct costs; for a distance, those of 0, 1, ... up to its cap
    which: Ints  # (2, L, L) into `values`, for messages forward and back; empty for a distance
    carry: Floats
    rings: Floats
    spare: Floats  # (2, L, LANES)
    potentials: Floats  # (k, values + 1, LANES): exp(-weight * value / ρ), and then that weight


@dataclass(frozen=True, eq=False)
class SavedMessages(WarmStart):
    strips: Strips
    stored: Floats
    extra_messages: Floats | None


class GridSumProduct:
    """Sum-product for a model with a lattice, with the same weight ρ on every edge."""

    pace = Pace(first=4, growth=2)

    def __init__(self, model: Model, rho: float, limits: Limits, extras: SoftExtras | None = None) -> None:
        """`extras` stands for the factors beside the model's lattice."""
        assert model.lattice is not None
        self._model = model
        self._lattice = model.lattice
        self._rho = rho
        self.damping = 0.0
        self._strips = strips = Strips.of(model.lattice)
        count, directions = model.lattice.num_labels, len(strips.offsets)
        shapes = [
            (strips.number, strips.duration, *inner, LANES)
            for inner in [(count,), (directions, count), (2, directions)]
        ]
        needed = 16 * sum(map(math.prod, shapes)) + 60 * model.unary.size  # damping copies the messages
        limits.require_memory(needed + (extras.memory if extras else 0), "sum-product")
        self._arrays = Arrays(*(aligned_zeros(shape, np.float64) for shape in shapes))
        self._threads = min(limits.thread_count, strips.number, 1 + model.unary.size // 20_000)
        unary = model.arrange(model.unary.reshape(-1, count), 0).reshape(-1, count)
        source = Source(unary, model.lattice.weights.reshape(directions, -1), 1.0)
        minima, counters = np.zeros((strips.number, LANES)), strips.new_counters()
        together(lambda _: _pack(strips, source, self._arrays, minima, counters), self._threads)
        outside = strips.number * strips.duration * LANES - model.num_variables  # each counts L labellings
        self._offset = float(minima.sum()) + model.constant + outside * np.log(count)
        self._size = float(np.abs(minima).sum() + abs(model.constant)) + self._arrays.unary.size
        self._probabilities = np.zeros(unary.shape)
        self._extras, variables = extras, extras.variables if extras else np.zeros(0, np.int64)
        self._contacts, touched = find_contacts(model, strips, variables, np.float64)
        self._in_unary, self._in_beliefs = (each[:, None] + LANES * np.arange(count) for each in touched[1:])
        self._touched_unary = self._arrays.unary.take(self._in_unary)
        self._add_messages()

    def sweep(self, count: int) -> None:
        """Run `count` passes forward and back. The other factors have their turn after each."""
        stored = self._arrays.stored
        is_one_by_one = bool(self.damping or self._extras)
        for _ in range(count if is_one_by_one else 1):
            before = stored * (self.damping / (1 - self.damping)) if self.damping else None
            self._walk(2 if is_one_by_one else 2 * count, self._probabilities[:0])
            if before is not None:
                np.multiply(stored + before, 1 - self.damping, out=stored)
            if self._extras:
                self._extras.exchange(self._contacts.beliefs.take(self._in_beliefs), self.damping)
                self._add_messages()

    def _add_messages(self) -> None:
        if self._extras:
            self._arrays.unary.put(self._in_unary, self._touched_unary + self._extras.messages)

    def estimate(self) -> Estimate | None:
        """One more pass each way. Marginals that it no longer moves are those of a fixed point."""
        before = np.empty_like(self._probabilities)
        self._probabilities = np.empty_like(self._probabilities)
        self._walk(1, before)
        sums = self._walk(1, self._probabilities, first_side=1)
        log_z = -float(sums.sum()) - self._offset
        residual = float(np.abs(np.subtract(before, self._probabilities, out=before), out=before).max())
        is_bound = self._rho * len(self._strips.offsets) <= 1
        upper = log_z + log_z_error(self._size + float(np.abs(sums).sum())) if is_bound else np.inf
        mask = self._model.mask
        probabilities = self._probabilities if mask is None else self._probabilities[mask.ravel()]
        own = Estimate(probabilities.ravel(), log_z, upper, residual)
        return (
            self._extras.completed(own, self._contacts.beliefs.take(self._in_beliefs))
            if self._extras
            else own
        )

    @property
    def state(self) -> SavedMessages:
        """The messages, in the form that `resume` takes."""
        return SavedMessages(
            self._strips, self._arrays.stored, self._extras.messages if self._extras else None
        )

    def resume(self, state: WarmStart | None) -> None:
        """Start from an earlier run's messages, if its grid had the same layout."""
        stored, state = self._arrays.stored, SavedMessages.among(state)
        if state and (state.strips, state.stored.shape) == (self._strips, stored.shape):
            stored[:] = state.stored
            if self._extras:
                copy_finite(state.extra_messages, self._extras.messages, self._model)
                self._add_messages()

    def _walk(self, passes: int, probabilities: Floats, first_side: int = 0) -> Floats:
        keep_alive()
        strips, cost, count = self._strips, self._lattice.distance, self._lattice.num_labels
        if cost and count != 2:
            values = np.unique(cost.profile(count, 1))
            which = np.zeros((2, 0, 0), np.uint32)
        else:
            values, inverse = np.unique(self._lattice.table(), return_inverse=True)
            which = np.array([inverse.T, inverse], np.uint32, order="C")
        carry = np.zeros((len(strips.delays), strips.duration + LANES * strips.lag, count))
        sums, counters = np.zeros((strips.number, LANES)), strips.new_counters()

        def work(_: int) -> None:
            rings = aligned_zeros(sum(strips.delays) * count * LANES, np.float64)
            potentials = aligned_zeros((len(strips.delays), len(values) + 1, LANES), np.float64)
            potentials[:, :-1] = 1
            space = SoftWorkspace(
                self._rho,
                values,
                which,
                carry,
                rings,
                aligned_zeros((2, count, LANES), np.float64),
                potentials,
            )
            _sweep(
                strips, self._arrays, self._contacts, passes, first_side, probabilities, sums, space, counters
            )

        together(work, self._threads)
        return sums


@kernel
def _pack(strips: Strips, source: Source, arrays: Arrays, minima: Floats, counters: Ints) -> None:
    strip = next_ticket(counters)
    while strip < strips.number:
        for time in range(strips.duration):
            low = stage_unary(strips, source, strip, time, arrays.unary[strip, time])
            store(minima[strip], 0, load(minima[strip], 0, LANES) + low)
            for side in range(2):
                stage_weights(strips, source, strip, time, side, arrays.weights[strip, time, side])
        strip = next_ticket(counters)


@kernel
def _sweep(
    strips: Strips, arrays: Arrays, contacts: Contacts, passes: int, first_side: int,
    probabilities: Floats, sums: Floats, work: SoftWorkspace, counters: Ints,
) -> None:  # fmt: skip
    """Where `probabilities` has rows, fill them, and add up the pass's free energy in `sums`."""
    ticket, is_measured = next_ticket(counters), len(probabilities) > 0
    while ticket < passes * strips.number:
        side = (first_side + ticket // strips.number) % 2
        free = splat(0, sums, LANES)
        for done in range(strips.duration):
            keep_in_step(strips, counters, ticket, done)
            strip, time = position(strips, ticket, done, side == 0)
            places = receive(strips, work.rings, work.carry, done, side)
            _share(places, arrays.unary[strip, time], arrays.stored[strip, time], work)
            row = contacts.rows[strip, time]
            if row >= 0:
                copy_labels(work.spare[0], contacts.beliefs[row])
            if is_measured:
                free += _normalise(work.spare[0]) * (1 - work.rho * len(places))
            for direction in range(len(places)):
                potentials = work.potentials[direction]
                _update_potentials(
                    work, potentials, load(arrays.weights[strip, time, side], direction * LANES, LANES)
                )
                if work.spare.shape[1] == 2:
                    low, first = _convolve_binary(work, potentials, places[direction], side)
                else:
                    low, first = _convolve(work, potentials, places[direction], side)
                if is_measured:
                    free += low - log(first) * work.rho
            carry_over(strips, places, work.rings, work.carry, done, side)
            for each in range(LANES if is_measured else 0):
                cell = cell_at(strips, strip, time, each)
                for label in range(probabilities.shape[1] if cell >= 0 else 0):
                    probabilities[cell, label] = work.spare[0, label, each]
        store(sums[ticket % strips.number], 0, free)
        keep_in_step(strips, counters, ticket, strips.duration)
        ticket = next_ticket(counters)


@inline
def _share(places: tuple[int, ...], unary: Floats, stored: Floats, work: SoftWorkspace) -> None:
    """Replace each incoming message by the costs that go on, and leave the belief in spare[0]."""
    for at in range(0, unary.size, LANES):
        belief = load(unary, at, LANES)
        for direction in range(len(places)):
            old = load(stored, direction * unary.size + at, LANES)
            belief += load(work.rings, places[direction] + at, LANES) + old
        store(work.spare, at, belief)
        for direction in range(len(places)):
            incoming = load(work.rings, places[direction] + at, LANES)
            old = load(stored, direction * unary.size + at, LANES)
            store(stored, direction * unary.size + at, incoming)
            store(work.rings, places[direction] + at, belief * work.rho - old)


@inline
def _normalise(beliefs: Floats) -> Vector:
    """Turn beliefs into probabilities, and return their soft minimum."""
    low = lowest_label(beliefs, 0, len(beliefs), LANES)
    mass = splat(0, beliefs, LANES)
    for at in range(0, beliefs.size, LANES):
        store(beliefs, at, exp(low - load(beliefs, at, LANES)))
        mass += load(beliefs, at, LANES)
    for at in range(0, beliefs.size, LANES):
        store(beliefs, at, load(beliefs, at, LANES) / mass)
    return low - log(mass)


@inline
def _update_potentials(work: SoftWorkspace, potentials: Floats, weight: Vector) -> None:
    count = len(work.values)
    if highest(absolute(load(potentials, count * LANES, LANES) - weight)) > 0:
        store(potentials, count * LANES, weight)
        for value in range(count):
            if work.values[value]:
                store(potentials, value * LANES, exp(weight * (-work.values[value] / work.rho)))


@inline
def _convolve(work: SoftWorkspace, potentials: Floats, at: int, side: int) -> tuple[Vector, Vector]:
    """Turn a chain's costs into its message, which is 0 at label 0.

    Returns the least cost and label 0's mass, which say what that took out. Where there is no edge the
    message is flat, and what is taken out is the finished chain's free energy.
    """
    rings = work.rings
    masses = work.spare[1]
    count = work.spare.shape[1]
    inverse_temperature = 1 / work.rho
    low, mass = lowest_label(rings, at, count, LANES), splat(0, rings, LANES)
    for label in range(count):
        store(
            masses, label * LANES, exp((low - load(rings, at + label * LANES, LANES)) * inverse_temperature)
        )
        mass += load(masses, label * LANES, LANES)
    first = _mass_at(work, potentials, 0, side, mass)
    store(rings, at, splat(0, rings, LANES))
    for label in range(1, count):
        store(
            rings, at + label * LANES, log(first / _mass_at(work, potentials, label, side, mass)) * work.rho
        )
    return low, first


@inline
def _convolve_binary(work: SoftWorkspace, potentials: Floats, at: int, side: int) -> tuple[Vector, Vector]:
    """The same with one exp, since one of two masses is 1."""
    a, b = load(work.rings, at, LANES), load(work.rings, at + LANES, LANES)
    other = exp(absolute(a - b) * (-1 / work.rho))
    zero = where(a < b, 1.0, other)
    one = where(a < b, other, 1.0)
    which = fields(work.which, 4 * side, 4)
    first = zero * load(potentials, which[0] * LANES, LANES) + one * load(potentials, which[1] * LANES, LANES)
    second = zero * load(potentials, which[2] * LANES, LANES) + one * load(
        potentials, which[3] * LANES, LANES
    )
    store(work.rings, at, splat(0, work.rings, LANES))
    store(work.rings, at + LANES, log(first / second) * work.rho)
    return lesser(a, b), first


@inline
def _mass_at(work: SoftWorkspace, potentials: Floats, result: int, side: int, mass: Vector) -> Vector:
    masses, count = work.spare[1], work.spare.shape[1]
    reach = len(work.values) - 1
    if work.which.size:
        mass = splat(0, masses, LANES)
        for label in range(count):
            potential = load(potentials, entry(work.which[side], result * count + label) * LANES, LANES)
            mass = multiply_add(potential, load(masses, label * LANES, LANES), mass)
        return mass
    far = load(potentials, reach * LANES, LANES)  # a distance is constant beyond its cap
    mass *= far
    for label in range(max(result - reach + 1, 0), min(result + reach, count)):
        near = load(potentials, abs(label - result) * LANES, LANES)
        mass = multiply_add(near - far, load(masses, label * LANES, LANES), mass)
    return mass
