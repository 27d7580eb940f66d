"""Attributes' columns, found by Python's 64-bit hash in a table with linear probing.

The chance that an unknown attribute is taken for one of a million known ones is 5e-14.
"""

import contextlib
import itertools

import numpy as np

from dualmrf.learning.samples.attributes import Attributes, SparseRows
from dualmrf.runtime.arrays import Floats, Ints, join
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import prefetch


class HashTable:
    def __init__(self, names: list[str]) -> None:
        # Bytes find their column too: those in ASCII hash as their string does, and others get an entry.
        encoded = _encoded_beyond_ascii(names)
        codes = np.fromiter(map(hash, itertools.chain(encoded, names)), np.int64)
        self._table = np.full((2 << len(codes).bit_length(), 2), -1)  # hash and column; no hash is -1
        _insert(self._table, codes, join([np.array(list(encoded.values())), np.arange(len(names))]))

    def rows(self, attributes: Attributes) -> SparseRows:
        """See `Vocabulary.rows`."""
        names, starts, values = attributes
        codes, columns = np.fromiter(map(hash, names), np.int64, len(names)), np.empty(len(names), np.int32)
        count = _keep_known(self._table, codes, starts, values, columns)
        return SparseRows(values[:count], columns[:count], starts)


def _encoded_beyond_ascii(names: list[str]) -> dict[bytes, int]:
    columns = {}
    for column, name in enumerate(names):
        if not name.isascii():
            with contextlib.suppress(UnicodeEncodeError):  # a lone surrogate, which no bytes decode to
                columns[name.encode(errors="surrogateescape")] = column
    return columns


@inline
def _slot(table: Ints, code: int) -> int:
    slot = code & (len(table) - 1)
    while table[slot, 0] != code and table[slot, 0] != -1:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _insert(table: Ints, codes: Ints, columns: Ints) -> None:
    for at in range(len(codes)):
        slot = _slot(table, codes[at])
        table[slot, 0], table[slot, 1] = codes[at], columns[at]


@kernel
def _keep_known(table: Ints, codes: Ints, starts: Ints, values: Floats, columns: Ints) -> int:
    """Find the columns, close the gaps that unknown attributes leave, and return how many are known."""
    count = begin = 0
    for token in range(1, len(starts)):
        for at in range(begin, starts[token]):
            prefetch(table, 2 * (codes[min(at + 16, len(codes) - 1)] & (len(table) - 1)))
            columns[count], values[count] = table[_slot(table, codes[at]), 1], values[at]
            count += columns[count] >= 0
        begin, starts[token] = starts[token], count
    return count
