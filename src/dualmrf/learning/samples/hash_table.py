"""Attributes' columns, found by their hashes in a table with linear probing.

The chance that an unknown attribute is taken for one of a million known ones is about 5e-14.
"""

from typing import Any

import numpy as np

from dualmrf.learning.samples.attribute_hashes import codes_of, hashed
from dualmrf.learning.samples.attributes import SparseRows
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import prefetch


class HashTable:
    def __init__(self, names: list[str]) -> None:
        self._table = np.full((2 << len(names).bit_length(), 2), -1)  # hash and column
        _insert(self._table, codes_of(names))

    def rows(self, tokens: list[Any], keeps_zeros: bool) -> SparseRows:
        """See `Vocabulary.rows`."""
        codes, starts, values = hashed(tokens)
        columns = np.empty(len(codes), np.int32)
        count = _keep_known(self._table, codes, starts, values, columns, keeps_zeros)
        return SparseRows(values[:count], columns[:count], starts)


@inline
def _first_slot(table: Ints, code: int) -> int:
    return (code >> 32) & (len(table) - 1)  # products leave the low bits poorly mixed


@inline
def _slot(table: Ints, code: int) -> int:
    slot = _first_slot(table, code)
    while table[slot, 0] != code and table[slot, 1] >= 0:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _insert(table: Ints, codes: Ints) -> None:
    for at in range(len(codes)):
        slot = _slot(table, codes[at])
        table[slot, 0], table[slot, 1] = codes[at], at


@kernel
def _keep_known(
    table: Ints, codes: Ints, starts: Ints, values: Floats, columns: Ints, keeps_zeros: bool
) -> int:
    """Find the columns, close the gaps that unknown attributes leave, and return how many are known."""
    count = begin = 0
    for token in range(1, len(starts)):
        for at in range(begin, starts[token]):
            prefetch(table, 2 * _first_slot(table, codes[min(at + 16, len(codes) - 1)]))
            columns[count], values[count] = table[_slot(table, codes[at]), 1], values[at]
            count += (columns[count] >= 0) & (keeps_zeros | (values[count] != 0))
        begin, starts[token] = starts[token], count
    return count
