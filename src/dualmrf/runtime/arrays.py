"""Array types, and the few array idioms that the whole package shares."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_CACHE_LINE = 64
_FEWEST_TO_PACK = 1000  # keys
_SHORT_ROW = 8


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array of zeros that begins on a cache line, and shares none with other arrays."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """The same, with whatever the memory holds."""
    return _aligned(np.empty, shape, dtype)


def _aligned(allocate: Callable[..., Array], shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = allocate(size + 2 * _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def starts_of(sizes: Ints | Sequence[int]) -> Ints:
    """Where each of n consecutive blocks begins, and their total size: (n,) -> (n + 1,)."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=starts[1:])
    return starts


def row_lengths(blocks: Sequence[Array]) -> Ints:
    """The length of each row of several matrices: (2, 3), (1, 5) -> [3, 3, 5]."""
    return join([np.full(len(block), block.shape[1]) for block in blocks])


def ranks_within(sizes: Ints) -> Ints:
    """0, 1, ... within each of several consecutive blocks: [2, 3] -> [0, 1, 0, 1, 2]."""
    return ranges(0, sizes)


def ranges(starts: Ints | int, sizes: Ints) -> Ints:
    """The ranges from each start, joined: [10, 20], [2, 3] -> [10, 11, 20, 21, 22]."""
    firsts = starts_of(sizes)
    places = (starts - firsts[:-1]).repeat(sizes)
    return np.add(places, np.arange(firsts[-1]), out=places)


def group_by(keys: Ints, count: int) -> tuple[Ints, Ints]:
    """Sort the positions of keys (n,), which are below `count`, into (order (n,), starts (count + 1,)).

    order[starts[k]:starts[k + 1]] are the positions of key k, ascending.
    """
    from dualmrf.runtime.counting_sort import place_by_counting_sort  # so that this file needs no Numba

    starts = starts_of(np.bincount(keys, minlength=count))
    order = np.empty(len(keys), np.int64)
    place_by_counting_sort(np.ascontiguousarray(keys, np.int64), starts.copy(), order)
    return order, starts


def sorting_order(*keys: Ints | Bools) -> Ints:
    """The stable order, (n,), by the first of the keys, each (n,), then by the second, and so on.

    Where a position and its keys fit in one integer, sorting those is several times as quick as `lexsort`.
    """
    count = len(keys[0])
    if count < _FEWEST_TO_PACK or any(key.dtype.kind == "f" or key.min() < 0 for key in keys):
        return np.lexsort(keys[::-1])
    widths = [int(key.max()).bit_length() for key in keys]
    if sum(widths) + count.bit_length() > 63:
        if len(keys) == 1:
            return np.lexsort(keys)
        half = len(keys) // 2  # since there may be thousands
        order = sorting_order(*keys[half:])
        return order.take(sorting_order(*(key.take(order) for key in keys[:half])))
    packed = keys[0].astype(np.int64)
    for key, width in zip([*keys[1:], np.arange(count)], [*widths[1:], count.bit_length()], strict=True):
        packed <<= width
        np.bitwise_or(packed, key, out=packed, dtype=np.int64, casting="unsafe")
    packed.sort()
    packed &= (1 << count.bit_length()) - 1
    return packed


def across(operation: np.ufunc, rows: Array) -> Array:
    """operation.reduce(rows, axis=1), which NumPy does slowly on many short rows: (m, k) -> (m,).

    The result keeps the rows' type, and may be a view of them.
    """
    if not 1 <= rows.shape[1] <= _SHORT_ROW:
        return np.asarray(operation.reduce(rows, axis=1, dtype=rows.dtype))
    return np.asarray(functools.reduce(operation, rows.T))


def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """The distinct rows, sorted, and each row's place among them. np.unique takes many times as long."""
    order = sorting_order(*rows.T) if rows.size else np.arange(len(rows))
    ordered = rows.take(order, axis=0)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = across(np.logical_or, ordered[1:] != ordered[:-1])
    inverse = np.empty(len(rows), np.int64)
    inverse[order] = np.cumsum(is_new) - 1
    return ordered.compress(is_new, axis=0), inverse


def join(arrays: list[Array], dtype: type = np.int64) -> Array:
    """The arrays, flattened and concatenated. The list may be empty."""
    return np.concatenate([np.empty(0, dtype), *arrays], axis=None, dtype=dtype, casting="unsafe")


def scrambled(numbers: Ints) -> Ints:
    """A 64-bit hash of each int64 number, such that sums of hashes tell sets apart."""
    codes = numbers * 0x2545F4914F6CDD1D + 0x1B873593
    codes = (codes ^ (codes >> 31)) * 0x2545F4914F6CDD1D
    return np.asarray(codes ^ (codes >> 29))


def positions_in(keys: Ints, wanted: Ints) -> Ints:
    """The position of each wanted key among the keys, or -1: (n,), (m,) -> (m,)."""
    found = np.full(len(wanted), -1)
    if len(keys):
        order, turns = np.argsort(keys), np.argsort(wanted)  # searching in order stays in the cache
        nearest = order.take(keys[order].searchsorted(wanted[turns]), mode="clip")
        found[turns] = np.where(keys[nearest] == wanted[turns], nearest, -1)
    return found


def typical_size(values: Floats) -> float:
    """The median size of the finite values that are not zero, from a sample. inf if it holds none."""
    sizes = np.abs(values.ravel()[:: values.size // 500 | 1])
    sizes = np.sort(sizes[(sizes > 0) & (sizes < np.inf)])
    return float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else np.inf


def largest_size(values: Floats) -> float:
    """The largest absolute value among those below inf, or 0 if there are none."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    return max(-low, high if high < np.inf else float(values.max(where=values < np.inf, initial=0)))


def is_any_nonzero(values: Floats) -> bool:
    """values.any(), which reads them all. Here a small sample usually settles it."""
    return bool(values.ravel()[:: values.size // 16 | 1].any() or values.any())


def forbidding(costs: Floats) -> Floats:
    """An array like the costs, with inf where they are inf, and 0 elsewhere."""
    return np.where(costs < np.inf, 0.0, np.inf)


def subtract_costs(a: Floats, b: Floats) -> Floats:
    """a - b, in a's shape. It is inf where either is, since that marks an impossible label."""
    return np.asarray(np.subtract(a, b, out=np.full(a.shape, np.inf), where=b < np.inf))


def first_index(mask: Bools) -> tuple[int, ...]:
    """The index of the first true entry, for error messages."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def dot(a: Floats, b: Floats) -> float:
    """The sum of a * b over all entries. BLAS would wake its threads, and its result depends on them."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


def abridged(numbers: Ints, most: int) -> str:
    """The first `most` of the numbers, for a message: "1, 2, 3, ..."."""
    return ", ".join(map(str, numbers[:most].tolist())) + (", ..." if len(numbers) > most else "")
