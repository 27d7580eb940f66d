"""Padded sequences as the chain engines take them: only the tokens that count, one after another."""

import itertools

import numpy as np

from dualmrf.engines.dense.best_paths import best_paths
from dualmrf.engines.dense.chains import Chains
from dualmrf.engines.dense.engine import PADDING
from dualmrf.engines.dense.log_chains import LogChains
from dualmrf.factors.checks import LARGEST_COST
from dualmrf.learning.samples.graph import forbid
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, starts_of


class PackedChains:
    """Its vectors are the engines': a row for each token, and then the table of transitions."""

    def __init__(self, emissions: Array, transitions: Array, start: Array, end: Array, mask: Bools) -> None:
        """`emissions` is (chains, length, states), and `mask`, (chains, length), marks the tokens to keep."""
        lengths = mask.sum(axis=1)
        self._starts, self._states = starts_of(lengths), len(transitions)
        self._chain_of = np.repeat(np.arange(len(mask)), lengths)
        self.firsts, self.lasts = self._starts[:-1][lengths > 0], self._starts[1:][lengths > 0] - 1
        self._scores = np.concatenate([emissions[mask], transitions, np.zeros(PADDING)], axis=None)
        nodes, table = self.views(self._scores)
        with np.errstate(invalid="ignore"):
            nodes[self.firsts] += start
            nodes[self.lasts] += end
        self.is_broken = np.zeros(len(mask), bool)  # by a score of NaN or inf, which is taken for 0
        if not self._scores.max() <= LARGEST_COST:
            self.is_broken[self._chain_of[~(nodes.max(axis=1) <= LARGEST_COST)]] = True
            self.is_broken |= not table.max() <= LARGEST_COST
            self._scores[~(self._scores <= LARGEST_COST)] = 0

    def views(self, vector: Floats) -> tuple[Floats, Floats]:
        """The tokens' part, (tokens, states), and the table, (states, states)."""
        rows = vector[:-PADDING].reshape(-1, self._states)
        return rows[: -self._states], rows[-self._states :]

    def marginals(self, weights: Floats, allowed: Bools | None = None) -> tuple[Floats, Floats]:
        """Each chain's log Z, and the vector of marginals times `weights`, (chains,), which are at least 0.

        Paths keep to the states that `allowed`, (tokens, states), marks.
        """
        values = self._scores.copy()
        forbid(values, allowed)
        engine: Chains | LogChains = Chains(self._starts, self._states, weights)
        try:
            engine.infer(values, 1)
        except OverflowError:
            engine = LogChains(self._starts, self._states, weights)
            engine.infer(values, 1)
        return engine.log_z, values

    def losses(self, tags: Array, token_weights: Floats | None, weights: Floats) -> tuple[Floats, Floats]:
        """Each chain's negative log-likelihood, and the gradient of their sum with `weights`, as a vector.

        `tags` is (tokens,), or marks each token's possible tags, (tokens, states). Only the first form can
        have `token_weights`. A loss is inf if its tags are forbidden, and its gradient then means nothing.
        """
        if token_weights is not None:
            gradient = self._scores.copy()
            logs = LogChains(self._starts, self._states, weights).conditionals(gradient, tags, token_weights)
            self._subtract_path(gradient, tags, token_weights * weights[self._chain_of])
            return self._by_chain(np.where(token_weights > 0, -logs, 0) * token_weights), gradient
        log_z, gradient = self.marginals(weights)
        if tags.ndim == 1:
            labelled = self._by_chain(self._path_scores(tags))
            self._subtract_path(gradient, tags, weights[self._chain_of])
        else:
            labelled, expected = self.marginals(weights, tags)
            gradient -= expected
        return np.subtract(
            log_z, labelled, out=np.full(len(log_z), np.inf), where=labelled > -np.inf
        ), gradient

    def best_states(self) -> list[list[int]]:
        """Each chain's best path. That of a chain with no allowed path is all -1. It uses the scores up."""
        engine = Chains(self._starts, self._states, np.ones(len(self.is_broken)))
        states, starts = engine.best_states(self._scores).tolist(), self._starts.tolist()
        return [states[begin:end] for begin, end in itertools.pairwise(starts)]

    def best_paths(self, count: int) -> list[tuple[list[list[int]], Floats]]:
        """Each chain's `count` best paths, or all that it has, and their log-probabilities. As above."""
        log_z = self.marginals(np.ones(len(self.is_broken)))[0]
        self.best_states()
        prefixes, table = self.views(self._scores)
        found = [best_paths(each, table, count) for each in np.split(prefixes, self._starts[1:])[:-1]]
        return [
            ([path.tolist() for path in paths], np.minimum(np.subtract(scores, own), 0))
            for (paths, scores), own in zip(found, log_z, strict=True)
        ]

    def _by_chain(self, terms: Floats) -> Floats:
        return np.bincount(self._chain_of, terms, len(self.is_broken)).astype(float)

    def _path_scores(self, tags: Ints) -> Floats:
        """(tokens,): each one's score, with that of the transition to it."""
        nodes, table = self.views(self._scores)
        links = table[np.roll(tags, 1), tags]
        links[self.firsts] = 0
        return np.asarray(nodes[np.arange(len(tags)), tags] + links)

    def _subtract_path(self, vector: Floats, tags: Ints, weights: Floats) -> None:
        """Take a token's weight from its tag, and from the transition to it."""
        nodes, table = self.views(vector)
        nodes[np.arange(len(tags)), tags] -= weights
        weights[self.firsts] = 0
        table -= np.bincount(tags[:-1] * self._states + tags[1:], weights[1:], table.size).reshape(
            table.shape
        )
