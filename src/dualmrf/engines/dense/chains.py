"""Scaled forward-backward and Viterbi (Rabiner 1989) on many chains that share one table of transitions."""

import math

import numpy as np

from dualmrf.engines.dense.engine import WIDEST_RANGE, Bounds
from dualmrf.runtime.arrays import Floats, Ints, dot
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import (
    Vector,
    entry,
    greater,
    highest,
    load,
    multiply_add,
    splat,
    store,
    total,
    where,
)
from dualmrf.runtime.transcendental import exp

WIDTH = 8
_NEGLIGIBLE = 1e-18  # a probability that is lost in round-off


class Chains:
    """The vector has one table, whose marginal is the sum over all links.

    Transitions far below the best, -inf included, are raised to a floor. If they then get no probability,
    that has changed nothing. If they get some, or a chain has no path, `LogChains` must take over.
    """

    def __init__(self, starts: Ints, states: int, weights: Floats) -> None:
        """`starts` holds each chain's first token, and their total. `weights` has one entry per chain."""
        self._starts, self._states, self._weights = starts, states, weights
        self._pitch = pitch_of(states)
        self._is_state = (np.arange(self._pitch) < states).astype(float)
        self._size = int(starts[-1]) * states
        self.log_z = np.empty(len(weights))  # each chain's own, after `infer`

    def infer(self, values: Floats, sweeps: int) -> Bounds:
        """Replace the scores in `values` by exact marginals, whatever `sweeps` is. See `Engine.infer`."""
        table = self._table(values)
        top = table.max()
        if not math.isfinite(top):
            raise OverflowError
        if table.min() >= top - WIDEST_RANGE:
            return self._forward_backward(values, top)
        scores, is_raised = values.copy(), table < top - WIDEST_RANGE
        bounds = self._forward_backward(values, top)
        # The expected number of raised transitions bounds the probability of all paths that use one.
        negligible = _NEGLIGIBLE * self._weights.min(where=self._weights > 0, initial=1)
        if not table[is_raised].sum() <= negligible:
            values[:] = scores
            raise OverflowError
        values[values <= negligible] = 0
        return bounds

    def _table(self, values: Floats) -> Floats:
        return values[self._size : self._size + self._states**2].reshape(self._states, self._states)

    def _forward_backward(self, values: Floats, top: float) -> Bounds:
        states = self._states
        tokens = int(self._starts[-1])
        table = self._table(values)
        potentials = padded(np.exp(np.maximum(table - top, -WIDEST_RANGE)), self._pitch, 0.0)
        forward, backward = np.empty((2, tokens, self._pitch))
        work = forward, backward, np.empty(tokens)
        _forward(values, self._starts, self.log_z, top, potentials, self._is_state, states, *work)
        if not np.isfinite(self.log_z).all():
            raise OverflowError
        _backward(
            values, self._starts, self._weights, potentials.T.copy(), states, *work, np.empty(self._pitch)
        )
        table[:] = (potentials * (forward[:-1].T @ backward[1:]))[:states, :states]
        return Bounds(dot(self._weights, self.log_z), None)

    def best_states(self, values: Floats) -> Ints:
        """Viterbi's state for each token, or -1 on a chain with no allowed path.

        It replaces the score of each token's state by that of the best path up to there.
        """
        best = np.full(int(self._starts[-1]), -1)
        table = padded(self._table(values), self._pitch, -np.inf)
        _viterbi(values, self._starts, table, table.T.copy(), self._is_state, self._states, best)
        return best


def pitch_of(states: int) -> int:
    """The length of a row of states, in whole vectors."""
    return math.ceil(states / WIDTH) * WIDTH


def padded(matrix: Floats, rows: int, filling: float) -> Floats:
    """A copy of the matrix (n, states) in the corner of one of shape (rows, pitch)."""
    whole = np.full((rows, pitch_of(matrix.shape[1])), filling)
    whole[: len(matrix), : matrix.shape[1]] = matrix
    return whole


@inline
def times_table(rows: Floats, at: int, table: Floats, states: int, column: int) -> Vector:
    """Some columns of rows[at:] @ table. An odd count reads one row of padding, which is zero."""
    pitch = table.shape[1]
    even = odd = splat(0, table, WIDTH)
    for row in range(0, states, 2):
        even = multiply_add(load(table, row * pitch + column, WIDTH), entry(rows, at + row), even)
        odd = multiply_add(load(table, (row + 1) * pitch + column, WIDTH), entry(rows, at + row + 1), odd)
    return even + odd


@kernel
def _forward(
    scores: Floats, starts: Ints, log_z: Floats, top: float, table: Floats, is_state: Floats, states: int,
    forward: Floats, masses: Floats, scales: Floats,
) -> None:  # fmt: skip
    """Fill in each token's exponentiated scores, its filtered distribution, and what normalised that."""
    pitch = table.shape[1]
    for chain in range(len(log_z)):
        own = 0.0
        for token in range(starts[chain], starts[chain + 1]):
            peaks, sums = splat(-np.inf, scores, WIDTH), splat(0, scores, WIDTH)
            for at in range(0, pitch, WIDTH):
                row = where(load(is_state, at, WIDTH) > 0, load(scores, token * states + at, WIDTH), -np.inf)
                store(masses, token * pitch + at, row)
                peaks = greater(row, peaks)
            peak = highest(peaks)
            for at in range(0, pitch, WIDTH):
                mass = exp(load(masses, token * pitch + at, WIDTH) - peak)
                store(masses, token * pitch + at, mass)
                if token > starts[chain]:
                    mass *= times_table(forward, (token - 1) * pitch, table, states, at)
                store(forward, token * pitch + at, mass)
                sums += mass
            scales[token] = 1 / total(sums)
            for at in range(token * pitch, (token + 1) * pitch, WIDTH):
                store(forward, at, load(forward, at, WIDTH) * scales[token])
            own += peak - np.log(scales[token]) + (top if token > starts[chain] else 0.0)
        log_z[chain] = own


@kernel
def _backward(
    marginals: Floats, starts: Ints, weights: Floats, transposed: Floats, states: int,
    forward: Floats, masses: Floats, scales: Floats, message: Floats,
) -> None:  # fmt: skip
    """Leave in `masses` what each token adds to its link with the one before, and zeros at a first token."""
    pitch = len(message)
    for chain in range(len(weights)):
        for at in range(0, pitch, WIDTH):
            store(message, at, splat(weights[chain], message, WIDTH))
        for token in range(starts[chain + 1] - 1, starts[chain] - 1, -1):
            own = forward[token]
            row = marginals[token * states :]
            scale = scales[token] * (token > starts[chain])
            for state in range(states):
                row[state] = own[state] * message[state]
            for at in range(0, pitch, WIDTH):
                mass = load(masses, token * pitch + at, WIDTH) * scale
                store(masses, token * pitch + at, mass * load(message, at, WIDTH))
            for at in range(0, pitch, WIDTH):
                store(message, at, times_table(masses, token * pitch, transposed, states, at))


@kernel
def _viterbi(
    scores: Floats, starts: Ints, table: Floats, transposed: Floats, is_state: Floats, states: int, best: Ints
) -> None:
    for chain in range(len(starts) - 1):
        for token in range(starts[chain] + 1, starts[chain + 1]):
            _add_best_arrivals(scores, token, table, is_state, states)
        _trace_back(scores, starts[chain], starts[chain + 1], transposed, states, best)


@inline
def _add_best_arrivals(scores: Floats, token: int, table: Floats, is_state: Floats, states: int) -> None:
    """Add to each of a token's states the score of the best path that leads to it."""
    pitch, last = len(table), (token - 1) * states
    for at in range(0, pitch, WIDTH):
        arrivals = splat(-np.inf, table, WIDTH)
        for before in range(0, states, 2):  # an odd count reads one row of padding, which is -inf
            even = load(table, before * pitch + at, WIDTH) + entry(scores, last + before)
            odd = load(table, (before + 1) * pitch + at, WIDTH) + entry(scores, last + before + 1)
            arrivals = greater(greater(odd, even), arrivals)
        # Lanes past the last state lie on the next token, to which they must add nothing.
        arrivals = where(load(is_state, at, WIDTH) > 0, arrivals, 0.0)
        store(scores, token * states + at, load(scores, token * states + at, WIDTH) + arrivals)


@inline
def _trace_back(scores: Floats, begin: int, end: int, transposed: Floats, states: int, best: Ints) -> None:
    for token in range(end - 1, begin - 1, -1):
        most, choice = -np.inf, -1
        for state in range(states):
            onward = entry(transposed[best[token + 1]], state) if token + 1 < end else 0.0
            score = entry(scores, token * states + state) + onward
            if score > most:
                most, choice = score, state
        if choice < 0:
            return
        best[token] = choice
