"""Fetching what later tasks will read, since a message's source may lie anywhere in a large network."""

from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline
from dualmrf.runtime.simd import entry, fields, prefetch

_LEAD = 16  # tasks
SMALL_PAIR_LEAD = 128  # fields, which are 32 tasks


@inline
def fetch_ahead(tasks: Ints, at: int, size: int, source: int, costs: Floats, duals: Floats) -> None:
    """A record has `size` fields. The first and `source` point into `duals`, and the second into `costs`."""
    coming = min(at + _LEAD * size, len(tasks) - size)
    prefetch(duals, entry(tasks, coming))
    prefetch(costs, entry(tasks, coming + 1))
    prefetch(duals, entry(tasks, coming + source))


@inline
def fetch_small_pair(tasks: Ints, at: int, costs: Floats, duals: Floats) -> None:
    """All that the task at `at` touches, if there is one. The records are those of `send_small_pair`."""
    if at < len(tasks):
        target, table, _, source = fields(tasks, at, 4)
        prefetch(duals, source)
        prefetch(duals, target)
        prefetch(costs, table)
        prefetch(costs, table + 8)
