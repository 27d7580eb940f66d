"""Threads for kernels that release the GIL."""

import collections
import contextvars
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_ITEMS_PER_THREAD = 10_000


def available_cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(max(available_cores(), 4), thread_name_prefix="dualmrf")


def in_background(work: Callable[[], Value]) -> Future[Value]:
    """Start work() on a pool thread, as part of the caller's run, and return the future of its value."""
    return _pool(os.getpid()).submit(contextvars.copy_context().run, work)


def together(work: Callable[[int], object], threads: int) -> None:
    """Call work(0) here, and work(1) ... work(threads - 1) on whichever pool threads are free.

    The calls must claim their tasks from a shared counter, so that any one of them can do everything.
    """
    helpers = [in_background(functools.partial(work, worker)) for worker in range(1, threads)]
    try:
        work(0)
    finally:  # even on Ctrl-C, so that nothing still writes to what the caller then reads
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def for_each(function: Callable[[Item], Value], items: list[Item], threads: int) -> list[Value]:
    """The function's value on each item, computed on up to that many threads. This one takes the first."""
    if threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    values: dict[int, Value] = {}
    pending = iter(range(1, len(items)))

    def work(worker: int) -> None:
        try:
            for position in pending if worker else itertools.chain([0], pending):
                values[position] = function(items[position])
        finally:  # after an error or Ctrl-C, no thread takes another item
            collections.deque(pending, maxlen=0)

    together(work, min(threads, len(items)))
    return [values[position] for position in range(len(items))]


def in_ranges(function: Callable[[int, int], Value], count: int, threads: int) -> list[Value]:
    """The values of function(begin, end) on ranges that cover 0 to `count`, one per thread worth waking."""
    parts = max(min(threads, count // _ITEMS_PER_THREAD), 1)
    return for_each(
        lambda part: function(count * part // parts, count * (part + 1) // parts), [*range(parts)], parts
    )


def call_all(
    functions: Sequence[Callable[[Item], Value]],
    arguments: Sequence[Item],
    threads: int,
    executor: Executor | None,
) -> list[Value]:
    """Each function's value on its own argument, from the executor if there is one."""
    calls = list(zip(functions, arguments, strict=True))
    if executor is not None:
        return [future.result() for future in [executor.submit(*each) for each in calls]]
    return for_each(lambda each: each[0](each[1]), calls, threads)
