"""Long loops in parts, for the threads that have no task of their own.

The parts depend only on the size of the loop, so sums come out the same with any number of threads.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from dualmrf.runtime.threads import Value, for_each

Span = tuple[int, int]  # begin and end

_PART_WORK = 2e6  # nanoseconds, roughly
_MOST_PARTS = 16
_ALIGNMENT = 8  # of a part's first item, so that vectors which start there do not run into the next part
_THREADS: ContextVar[int] = ContextVar("threads per task", default=1)


@contextlib.contextmanager
def sharing(threads: int, tasks: int) -> Iterator[None]:
    """Within this, each of that many tasks may use its share of the threads."""
    token = _THREADS.set(max(threads // max(tasks, 1), 1))
    try:
        yield
    finally:
        _THREADS.reset(token)


def threads_per_task() -> int:
    """1, unless `sharing` has more to give."""
    return _THREADS.get()


def parts_of(count: int, work: float) -> list[Span]:
    """Ranges that cover 0 to `count`, for a loop that takes about `work` nanoseconds."""
    if work < 2 * _PART_WORK:
        return [(0, count)]
    most = max(min(work / _PART_WORK, count // (2 * _ALIGNMENT), _MOST_PARTS), 1)
    parts = 1 << int(most).bit_length() - 1  # a power of two divides evenly among most numbers of cores
    return list(itertools.pairwise([*(count * at // parts & -_ALIGNMENT for at in range(parts)), count]))


def in_parts(function: Callable[[int, int], Value], parts: list[Span]) -> list[Value]:
    """function(begin, end) for each part."""
    if len(parts) == 1:
        return [function(*parts[0])]
    return for_each(lambda part: function(*part), parts, threads_per_task())
