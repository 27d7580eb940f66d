"""Lays costs out in one array, in the order in which the message kernels read them."""

from collections.abc import Callable

import numpy as np

from dualmrf.factors.table import Tables, next_index
from dualmrf.runtime.arrays import Bools, Floats, Ints, across, aligned_zeros, sorting_order, starts_of
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.simd import entry, prefetch
from dualmrf.runtime.threads import in_ranges

_LARGEST_COMPARED_TABLE = 1024  # entries; larger ones are seldom equal by chance
_PREFETCH_LEAD = 16  # tables
_SAMPLED_TABLES = 10_000  # if these all differ, sharing would save too little to look for it


def padded(sizes: Ints) -> Ints:
    """Label counts rounded up to whole vectors, which hold 2 for binary variables and otherwise 4."""
    return np.where(sizes <= 2, 2, (sizes + 3) & -4)


class CostPacker:
    """Hands out places in one array of costs, which is allocated and filled once its size is known."""

    def __init__(self, is_reloadable: bool = False, threads: int = 1) -> None:
        self.threads = threads
        self.is_reloadable = is_reloadable  # so tables that are equal now must stay apart
        self.size = self.scratch_size = 0
        self._fillers: list[Callable[[Floats], None]] = []

    def reserve(self, sizes: Ints, fill: Callable[[Floats, Ints], None]) -> Ints:
        """Set aside blocks of these sizes, (m,), and return their starts, (m,).

        `fill(costs, starts)` writes them later, and again whenever costs are reloaded.
        """
        starts = self.size + starts_of(sizes)
        self.size = (int(starts[-1]) + 7) & -8
        if self.size >= 2**32:
            raise TooLargeError(f"message passing needs {self.size:.3g} table entries; the limit is 4.2e9")
        self._fillers.append(lambda costs: fill(costs, starts[:-1]))
        return starts[:-1]

    def add_rows(self, rows: Floats) -> Ints:
        """Set aside these rows, (m, width), and return where each starts, (m,)."""

        def fill(costs: Floats, starts: Ints) -> None:
            costs[starts[0] : starts[0] + rows.size] = rows.ravel()

        return self.reserve(np.full(len(rows), rows.shape[1]), fill)

    def need_scratch(self, size: int) -> None:
        """Make each thread's scratch array hold at least `size` numbers."""
        self.scratch_size = max(self.scratch_size, int(size))

    def pack(self) -> Floats:
        """A new array with all the blocks filled in."""
        costs = aligned_zeros(self.size, np.float64)
        self.fill(costs)
        return costs

    def fill(self, costs: Floats) -> None:
        """Write all the blocks into an array from `pack`."""
        for fill in self._fillers:
            fill(costs)


def pack_tables(
    group: Tables, sizes: Ints, owners: Ints, axes: list[int], use: Ints, is_large: Bools, packer: CostPacker
) -> Ints:
    """Reserve the owners' tables with their axes in that order, and lay them out in order of use."""
    order = sorting_order(use)
    owners = owners.take(order)
    shapes, strides = (_with_axes(each.take(owners, axis=0), axes) for each in (sizes, group.strides))
    rows: Ints = across(np.multiply, shapes[:, :-1])
    columns = padded(shapes[:, -1])
    spans: Ints = padded(rows) * is_large[order] if is_large.any() else np.zeros(len(rows), np.int64)
    packer.need_scratch(2 * rows.max() + 16)

    def fill(costs: Floats, targets: Ints) -> None:
        sources, firsts = group.starts.take(owners), targets + 2 * spans

        def copy(begin: int, end: int) -> None:
            part, index = slice(begin, end), np.zeros(len(axes), np.int64)
            tables = sources[part], shapes[part], strides[part]
            _copy_tables(group.data, *tables, firsts[part], columns[part], costs, index)

        in_ranges(copy, len(owners), packer.threads)
        if spans.any():
            _note_row_ranges(
                costs, targets[spans > 0], spans[spans > 0], shapes[spans > 0], columns[spans > 0]
            )

    starts = np.empty(len(owners), np.int64)
    starts[order] = packer.reserve(2 * spans + rows * columns, fill)
    return starts


def _with_axes(rows: Ints, axes: list[int]) -> Ints:
    return rows if axes == sorted(axes) else np.stack([rows[:, axis] for axis in axes], axis=1)


@kernel
def _copy_tables(
    data: Floats,
    starts: Ints,
    shapes: Ints,
    strides: Ints,
    targets: Ints,
    columns: Ints,
    costs: Floats,
    index: Ints,
) -> None:
    last = shapes.shape[1] - 1
    for table in range(len(starts)):
        coming = starts[min(table + _PREFETCH_LEAD, len(starts) - 1)]
        for line in range(0, 24, 8):  # small tables lie scattered, and each takes little time
            prefetch(data, coming + line)
        target, step = targets[table], strides[table, last]
        while True:
            row = starts[table]
            for axis in range(last):
                row += strides[table, axis] * index[axis]
            for label in range(shapes[table, last]):
                costs[np.uint64(target + label)] = entry(data, row + label * step)
            target += columns[table]
            if next_index(index, shapes[table], last) < 0:
                break


@kernel
def _note_row_ranges(costs: Floats, starts: Ints, spans: Ints, shapes: Ints, columns: Ints) -> None:
    """Put each row's least and greatest entry before the table. NaN makes `lesser` pass over the padding."""
    for table in range(len(starts)):
        start, span = starts[table], spans[table]
        for row in range(span):
            first = start + 2 * span + row * columns[table]
            least = np.nan
            most = np.nan
            length = shapes[table, 1] if row < shapes[table, 0] else 0
            for cost in costs[first : first + length]:
                least, most = least if least < cost else cost, most if most > cost else cost
            costs[start + row], costs[start + span + row] = least, most


def distinct_tables(group: Tables, sizes: Ints, may_change: bool) -> tuple[Ints, Ints]:
    """One factor for each different table, and which of those each factor uses.

    Files repeat a few tables thousands of times, and one copy of each stays in the cache.
    """
    if group.has_tables_in_turn():
        owners = table_of = np.arange(len(group))
    else:
        _, owners, table_of = np.unique(group.starts, return_index=True, return_inverse=True)
    if may_change or len(owners) == 1 or group.as_distances():
        return owners, table_of
    is_many = len(owners) > 2 * _SAMPLED_TABLES
    if is_many and (_first_equals(group, sizes, owners[:: len(owners) // _SAMPLED_TABLES]) < 0).all():
        return owners, table_of
    first_equal = _first_equals(group, sizes, owners)
    is_first: Bools = first_equal < 0
    numbers = np.cumsum(is_first) - 1
    return owners[is_first], np.where(is_first, numbers, numbers[first_equal])[table_of]


def _first_equals(group: Tables, sizes: Ints, factors: Ints) -> Ints:
    """For each of these factors, the place among them of an earlier one with an equal table, or -1."""
    shapes, first_equal, buckets = sizes[factors], np.full(len(factors), -1), np.full(2 * len(factors), -1)
    bits = group.data.view(np.uint64)
    _find_equal(bits, group.starts[factors], shapes, shapes.prod(axis=1), buckets, first_equal)
    return first_equal


@kernel
def _find_equal(
    bits: Ints, starts: Ints, shapes: Ints, entries: Ints, buckets: Ints, first_equal: Ints
) -> None:
    """Match each C-ordered table with the last different one that hashed to its bucket, if they are equal."""
    for table in range(len(starts)):
        if entries[table] > _LARGEST_COMPARED_TABLE:
            continue
        code = np.uint64(0)
        for value in bits[starts[table] : starts[table] + entries[table]]:
            code = (code ^ value ^ (code >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
        bucket = (code >> np.uint64(32)) % np.uint64(len(buckets))
        other = buckets[bucket]
        is_equal = other >= 0
        for axis in range(shapes.shape[1]):
            is_equal = is_equal and shapes[table, axis] == shapes[other, axis]
        for at in range(entries[table] if is_equal else 0):
            is_equal &= bits[starts[table] + at] == bits[starts[other] + at]
        if is_equal:
            first_equal[table] = other
        else:
            buckets[bucket] = table
