"""Forward-backward (Rabiner 1989) on logarithms, for chains that share one table, at any scale of scores.

The backward pass finds what lies ahead of each state. That makes the distribution a Markov chain, whose
transition probabilities carry the marginals forward.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.chains import WIDTH, padded
from dualmrf.engines.dense.engine import PADDING, Bounds
from dualmrf.factors.checks import LARGEST_COST
from dualmrf.runtime.arrays import Floats, Ints, dot
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import greater, highest, load, splat, store, total
from dualmrf.runtime.transcendental import exp


class _Arrays(NamedTuple):
    starts: Ints
    table: Floats  # (states + 1, pitch). The last row leads to a first token, at no cost.
    ahead: Floats  # (tokens, pitch): a state's score plus the log-sum over all that can follow it
    chances: Floats  # (pitch,): one row of transition probabilities


class LogChains:
    """An `Engine` with the vector of `Chains`. It takes an exponential for every transition at each token."""

    def __init__(self, starts: Ints, states: int, weights: Floats) -> None:
        """`starts` holds each chain's first token, and their total. `weights` has one entry per chain."""
        self._starts, self._states, self._weights = starts, states, weights
        self.log_z = np.empty(len(weights))  # each chain's own, after `infer`

    def infer(self, values: Floats, sweeps: int) -> Bounds:
        """Replace the scores in `values` by exact marginals, or by zeros on a chain with no path."""
        if not values.max() <= LARGEST_COST:
            raise OverflowError("scores are too large to be added up")
        tokens = self._starts[-1]
        self.conditionals(values, np.zeros(tokens, np.int64), np.ones(tokens))
        is_counted = self._weights > 0
        return Bounds(dot(self._weights[is_counted], self.log_z[is_counted]), None)

    def conditionals(self, values: Floats, path: Ints, token_weights: Floats) -> Floats:
        """log P(the path's state | its state before) for each token, (tokens,).

        The scores in `values` are replaced by expectations. The path's own weighted counts less these are
        the gradient of the conditionals' sum, each weighted by its token and its chain.
        """
        states = self._states
        nodes, table = np.split(values[:-PADDING].reshape(-1, states), [len(path)])
        leading = padded(np.vstack([table, np.zeros(states)]), states + 1, -np.inf)
        arrays = _Arrays(self._starts, leading, padded(nodes, len(nodes), -np.inf), leading[0].copy())
        _look_ahead(arrays, self.log_z)
        weights = token_weights * np.repeat(self._weights, np.diff(self._starts))
        logs, marginals, links = np.empty(len(path)), np.zeros_like(arrays.ahead), np.zeros_like(leading)
        _carry_forward(arrays, path, weights, logs, marginals, links)
        nodes[:], table[:] = marginals[:, :states], links[:states, :states]
        return logs


@inline
def _find_chances(arrays: _Arrays, before: int, token: int) -> float:
    """Fill in P(the token's state | the state before), and return the log of what normalised it."""
    row, ahead, chances = arrays.table[before], arrays.ahead[token], arrays.chances
    peaks, sums = splat(-np.inf, row, WIDTH), splat(0, row, WIDTH)
    for at in range(0, len(row), WIDTH):
        peaks = greater(load(row, at, WIDTH) + load(ahead, at, WIDTH), peaks)
    peak = highest(peaks)
    for at in range(0, len(row), WIDTH):
        store(chances, at, exp(load(row, at, WIDTH) + load(ahead, at, WIDTH) - peak))
        sums += load(chances, at, WIDTH)
    mass = max(total(sums), 1.0)  # where nothing can follow, all chances are 0
    for at in range(0, len(row), WIDTH):
        store(chances, at, load(chances, at, WIDTH) * (1 / mass))
    return float(peak + np.log(mass))


@kernel
def _look_ahead(arrays: _Arrays, log_z: Floats) -> None:
    states = len(arrays.table) - 1
    for chain in range(len(log_z)):
        begin, end = arrays.starts[chain], arrays.starts[chain + 1]
        for token in range(end - 1, begin, -1):
            for before in range(states):
                arrays.ahead[token - 1, before] += _find_chances(arrays, before, token)
        log_z[chain] = _find_chances(arrays, states, begin) if end > begin else 0.0


@kernel
def _carry_forward(
    arrays: _Arrays, path: Ints, weights: Floats, logs: Floats, marginals: Floats, links: Floats
) -> None:
    """Where the weight changes from one token to the next, the difference sets out from the path's state."""
    states = len(arrays.table) - 1
    for chain in range(len(arrays.starts) - 1):
        begin, end = arrays.starts[chain], arrays.starts[chain + 1]
        for token in range(begin, end):
            source = path[token - 1] if token > begin else states
            change = weights[token] - (weights[token - 1] if token > begin else 0.0)
            own = arrays.table[source, path[token]] + arrays.ahead[token, path[token]]
            whole = _find_chances(arrays, source, token)
            logs[token] = own - whole if own > -np.inf else own
            _send(arrays.chances, change, marginals[token], links[source])
            for before in range(states if token > begin else 0):
                _find_chances(arrays, before, token)
                _send(arrays.chances, marginals[token - 1, before], marginals[token], links[before])


@inline
def _send(chances: Floats, mass: float, marginals: Floats, links: Floats) -> None:
    for at in range(0, len(chances), WIDTH):
        flow = load(chances, at, WIDTH) * mass
        store(marginals, at, load(marginals, at, WIDTH) + flow)
        store(links, at, load(links, at, WIDTH) + flow)
