"""Viterbi's labels (Viterbi 1967) for sentences of attributes, with none of `Predictor`'s set-up.

Loading Numba and the kernels takes longer than NumPy does on thousands of sentences. So a process that has
not loaded them tags with NumPy, until the calls or the tokens are many.
"""

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualmrf.engines.dense.engine import PADDING
from dualmrf.learning.allowed import Allowed
from dualmrf.learning.samples.attributes import flattened
from dualmrf.learning.samples.inputs import as_sample
from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Floats, Ints, ranges
from dualmrf.runtime.run import check_memory, check_time

_PLAIN_CALLS, _PLAIN_TOKENS = 10, 30_000
_BATCH_ENTRIES = 60_000  # scores, which then stay in the cache


class Tagger:
    """It reads the flat weights anew at each call, as `weights_` may have been written to."""

    def __init__(self, schema: Schema, weights: Floats) -> None:
        assert schema.attributes is not None
        self._schema, self._vocabulary, self._weights = schema, schema.attributes, weights
        self._labels = np.repeat(schema.classes, schema.hidden_states)  # of each state
        self._is_text = schema.classes.dtype.kind == "U"
        if self._is_text:
            self._labels = self._labels.astype(object)  # so that tokens share their strings
        self._calls = self._tokens = 0

    def tag(self, sentences: Sequence[Any], is_compiled: bool | None = None) -> list[Any] | None:
        """Each sentence's labels, as `CRF.predict` gives them.

        Returns None for what `Predictor` must answer or refuse: other kinds of sample, bad input,
        infinite scores, and sentences with no allowed labelling.
        """
        if not all(type(each) is list for each in sentences):
            return None
        is_compiled = self._wants_kernels(sentences) if is_compiled is None else is_compiled
        found: list[Any] = []
        for batch in self._batches(sentences):
            check_time()
            try:
                if any(as_sample(each).kind != "attributes" for each in batch):
                    return None
                tokens = list(itertools.chain.from_iterable(batch))
                starts = list(itertools.accumulate(map(len, batch), initial=0))
                states = self._best_states(tokens, np.array(starts), is_compiled)
            except (ValueError, TypeError):
                return None
            labels = self._labels[states].tolist() if self._is_text else self._labels[states]
            found += [labels[begin:end] for begin, end in itertools.pairwise(starts)]
        return found

    def _wants_kernels(self, sentences: Sequence[Any]) -> bool:
        if "dualmrf.learning.samples.hash_table" in sys.modules:
            return True
        self._calls += 1
        self._tokens += sum(map(len, sentences))
        return self._calls > _PLAIN_CALLS or self._tokens > _PLAIN_TOKENS

    def _batches(self, sentences: Sequence[Any]) -> Iterator[Sequence[Any]]:
        begin = tokens = 0
        for end, sentence in enumerate(sentences, 1):
            tokens += len(sentence)
            if tokens * self._schema.states > _BATCH_ENTRIES or end == len(sentences):
                yield sentences[begin:end]
                begin, tokens = end, 0

    def _best_states(self, tokens: list[Any], starts: Ints, is_compiled: bool) -> Ints:
        """Raises ValueError unless each sentence has a best path with a finite score."""
        states, count = self._schema.states, len(tokens)
        check_memory(8 * (count + states) * states, f"predicting with {states} states")
        values = np.zeros((count + states) * states + PADDING)
        rows = values[:-PADDING].reshape(-1, states)
        nodes, table = rows[:count], rows[count:]
        table[:] = self._schema.symmetrized(1, self._weights[self._schema.spans[1]]).reshape(table.shape)
        (self._find_scores if is_compiled else self._find_plain_scores)(tokens, nodes)
        if not values.max() < np.inf:
            raise ValueError("a score is NaN or inf")
        if self._schema.allowed:
            _forbid(self._schema.allowed, starts, nodes, table)
        found = _compiled_paths(values, starts, states) if is_compiled else _plain_paths(nodes, table, starts)
        if found.min(initial=0) < 0:
            raise ValueError("every path is forbidden")
        return found

    def _find_scores(self, tokens: list[Any], scores: Floats) -> None:
        from dualmrf.learning.samples.linear import find_scores

        weights = self._weights[self._schema.spans[0]]
        find_scores(self._vocabulary.rows(tokens), weights, self._schema.pairs, scores)

    def _find_plain_scores(self, tokens: list[Any], scores: Floats) -> None:
        """The same product, from a list of all the weights that it takes."""
        count, (starts, states) = self._schema.states, self._schema.pairs
        attributes = flattened(tokens)
        columns = self._vocabulary.plain_columns(attributes.names)
        rows = np.repeat(np.arange(len(scores)), np.diff(attributes.starts))
        is_kept = (columns >= 0) & (attributes.values != 0)
        columns, rows, values = columns[is_kept], rows[is_kept], attributes.values[is_kept]
        firsts = starts[columns] if len(starts) else columns * count
        sizes = starts[columns + 1] - firsts if len(starts) else np.full(len(columns), count)
        check_memory(40 * int(sizes.sum()), f"predicting with {count} states")
        places = ranges(firsts, sizes)
        entries = np.repeat(rows * count, sizes) + (states[places] if len(starts) else places % count)
        with np.errstate(invalid="ignore", over="ignore"):
            terms = self._weights[places] * np.repeat(values, sizes)
        scores[:] = np.bincount(entries, terms, scores.size).reshape(scores.shape)


def _forbid(allowed: Allowed, starts: Ints, nodes: Floats, table: Floats) -> None:
    not_first, not_last = ~allowed.start, ~allowed.end
    table[~allowed.transitions] = -np.inf
    for begin, end in itertools.pairwise(starts.tolist()):
        if begin < end:
            nodes[begin][not_first] = nodes[end - 1][not_last] = -np.inf


def _compiled_paths(values: Floats, starts: Ints, states: int) -> Ints:
    from dualmrf.engines.dense.chains import Chains

    return Chains(starts, states, np.ones(len(starts) - 1)).best_states(values)


def _plain_paths(nodes: Floats, table: Floats, starts: Ints) -> Ints:
    """As `Chains.best_states`, ties included."""
    best = np.full(len(nodes), -1)
    for begin, end in itertools.pairwise(starts.tolist()):
        for token in range(begin + 1, end):
            nodes[token] += (nodes[token - 1, :, None] + table).max(axis=0)
        if begin < end and nodes[end - 1].max() > -np.inf:
            best[end - 1] = nodes[end - 1].argmax()
            for token in range(end - 2, begin - 1, -1):
                best[token] = (nodes[token] + table[:, best[token + 1]]).argmax()
    return best
