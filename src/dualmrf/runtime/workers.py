"""Where state lives and is worked on: in threads of this process, or on the workers of a Dask cluster."""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import Limits, Run, Status
from dualmrf.runtime.threads import for_each

Value = TypeVar("Value")


def resolved(item: Any) -> Any:
    """A function of no arguments, or a Dask delayed or future, stands for what it gives."""
    if _is_dask(item):
        return item.compute() if hasattr(item, "compute") else item.result()
    return item() if callable(item) else item


def _is_dask(item: Any) -> bool:
    return hasattr(item, "compute") or hasattr(item, "add_done_callback")


class Threads:
    """`count` threads. Their work is part of `run`, if there is one, and stops it when the time is up."""

    def __init__(self, count: int, run: Run | None = None) -> None:
        self.count, self.run = count, run

    def load(self, function: Callable[..., Any], shares: list[list[Any]]) -> list[Any]:
        """`keep`, for lists of tuples that hold a user's own items."""
        return self.keep(function, shares)

    def keep(self, function: Callable[..., Any], items: list[Any], *arguments: Any) -> list[Any]:
        """Handles on function(item, *arguments), which stay where they are computed."""
        return self.fetch(function, items, *arguments)

    def fetch(self, function: Callable[..., Value], items: list[Any], *arguments: Any) -> list[Value]:
        """function(item, *arguments) for each item or handle."""
        if self.run is None and min(self.count, len(items)) <= 1:
            return [function(item, *arguments) for item in items]
        run = self.run or Run(Limits())

        def call(item: Any) -> Value:
            with run.child() as child:  # Ctrl-C must reach the other threads before they are waited for
                return function(item, *arguments)
            if child.status == Status.INTERRUPTED:
                raise KeyboardInterrupt
            return run.stop(Status.TIME_LIMIT)

        return for_each(call, items, self.count)


class Cluster(Threads):
    """If a worker dies, Dask builds its state again elsewhere, from the tasks that made them."""

    run: Run

    def __init__(self, client: Any, run: Run) -> None:
        client.wait_for_workers(1)
        threads = client.nthreads()
        super().__init__(sum(threads.values()), run)
        self._client = client
        self._homes = [address for address, count in threads.items() for _ in range(count)]

    def load(self, function: Callable[..., Any], shares: list[list[Any]]) -> list[Any]:
        """Dask's own items become the tasks' dependencies, since only the scheduler can find their parts."""
        futures = []
        for share, home in zip(shares, itertools.cycle(self._homes)):
            rows = [list(row) for row in share]
            places = [
                (at, column)
                for at, row in enumerate(rows)
                for column, item in enumerate(row)
                if _is_dask(item)
            ]
            items = [rows[at][column] for at, column in places]
            needed = self._client.compute(items, workers=[home], allow_other_workers=True) if items else []
            for at, column in places:
                rows[at][column] = None
            futures.append(self._submit(home, _load_with, rows, (function, places), *needed))
        return futures

    def keep(self, function: Callable[..., Any], items: list[Any], *arguments: Any) -> list[Any]:
        homes = itertools.cycle(self._homes)
        return [
            self._submit(home, function, item, arguments) for item, home in zip(items, homes, strict=False)
        ]

    def _submit(
        self, home: str, function: Callable[..., Any], item: Any, arguments: Any, *needed: Any
    ) -> Any:
        from dask.distributed import Future

        placing = {} if isinstance(item, Future) else {"workers": [home], "allow_other_workers": True}
        given = item if isinstance(item, Future) else _Opaque(item)
        seconds = max(self.run.seconds_left, 0)  # the worker has a clock of its own
        return self._client.submit(
            _call, function, given, _Opaque(arguments), seconds, *needed, pure=False, **placing
        )

    def fetch(self, function: Callable[..., Value], items: list[Any], *arguments: Any) -> list[Value]:
        try:
            return list(self._client.gather(self.keep(function, items, *arguments)))
        except TimeoutError:
            self.run.check_time()
            raise


class _Opaque:
    """Dask would search a list for tasks, element by element, and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(
    function: Callable[..., Value], item: Any, arguments: _Opaque, seconds: float, *needed: Any
) -> Value:
    given = item.value if isinstance(item, _Opaque) else item
    with one_blas_thread(), Run(Limits(time_limit=seconds)):
        return function(given, *arguments.value, *needed)
    raise TimeoutError


def _load_with(
    rows: list[list[Any]], function: Callable[..., Value], places: list[tuple[int, int]], *values: Any
) -> Value:
    for (at, column), value in zip(places, values, strict=True):
        rows[at][column] = value
    return function(rows)
