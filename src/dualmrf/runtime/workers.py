"""Where state lives and is worked on: in threads of this process, or on the workers of a Dask cluster."""

import collections
import contextlib
import functools
import itertools
import pickle
import sys
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor
from typing import Any, TypeVar

from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import Limits, Run, Status
from dualmrf.runtime.threads import call_all, for_each

Value = TypeVar("Value")
Row = Sequence[Any]  # arguments: plain values, handles, Dask delayeds, or lists of those

_POLL_SECONDS = 0.05  # between two looks at the clock, while a cluster works


def resolved(item: Any) -> Any:
    """A function of no arguments, or a Dask delayed or future, stands for what it gives."""
    if _is_dask(item):
        return item.compute() if hasattr(item, "compute") else item.result()
    return item() if callable(item) else item


def _is_dask(item: Any) -> bool:
    return hasattr(item, "compute") or hasattr(item, "add_done_callback")


def _needs_dask(entry: Any) -> bool:
    return any(map(_is_dask, entry)) if isinstance(entry, list) else _is_dask(entry)


def workers_for(client: Any, run: Run) -> "Threads":
    """Those of the client, or else of Dask's current client, or else the threads that the run may use."""
    if client is not None and not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    if client is None and "distributed" in sys.modules:
        try:
            client = sys.modules["distributed"].Client.current()
        except ValueError:  # there is none
            client = None
    return Threads(run.limits.thread_count, run) if client is None else Cluster(client, run)


class Threads:
    """`count` threads. Their work is part of `run`, if there is one, and stops it when the time is up."""

    def __init__(self, count: int, run: Run | None = None) -> None:
        self.count, self.run = count, run
        self.done = self.expected = 0  # of the calls that `keep_rows` or `gather` waits for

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
        return for_each(lambda item: _call_within(run, function, item, *arguments), items, self.count)

    def keep_rows(
        self, function: Callable[..., Any], rows: Sequence[Row], *arguments: Any, homes: Sequence[Any] = ()
    ) -> list[Any]:
        """Handles on function(*row, *arguments). It must not change its arguments, since Dask may repeat it.

        Delayeds are computed together, so that they share what they have in common, and are dropped soon.
        `homes`, from `locate`, say where each row should run.
        """
        run = self.run or Run(Limits())
        self.done, self.expected = 0, len(rows)

        def call(*row: Any) -> Any:
            value = _call_within(run, function, *map(_opened, row), *arguments)
            self.done += 1
            return value

        if not any(_needs_dask(entry) for row in rows for entry in row):
            return for_each(lambda row: call(*row), list(rows), self.count)
        from dask.threaded import get

        after_task = (None, None, None, lambda *_: run.check_time(), None)  # Dask's form of a callback
        return list(get(*_graph(call, function, rows), num_workers=self.count, callbacks=[after_task]))

    def gather(self, handles: list[Any]) -> list[Any]:
        """What the handles stand for."""
        return handles

    def locate(self, handles: list[Any]) -> list[Any]:
        """Where each lives, once it is ready."""
        return [None] * len(handles)


class Cluster(Threads):
    """If a worker dies, Dask builds its state again elsewhere, from the tasks that made it."""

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

    def fetch(self, function: Callable[..., Value], items: list[Any], *arguments: Any) -> list[Value]:
        return self._gather_now(self.keep(function, items, *arguments))

    def keep_rows(
        self, function: Callable[..., Any], rows: Sequence[Row], *arguments: Any, homes: Sequence[Any] = ()
    ) -> list[Any]:
        limits = Limits(memory_limit=self.run.limits.memory_limit)  # no clock, so a repeat gives the same
        call = functools.partial(_call_on_row, function, _Opaque(arguments), limits)
        futures: dict[int, Any] = {}
        numbers = collections.defaultdict(list)
        for at in range(len(rows)):
            numbers[homes[at] if homes else None].append(at)
        for home, own in numbers.items():
            placing = {"workers": [home], "allow_other_workers": True} if home else {}
            graph, keys = _graph(call, function, [rows[at] for at in own])
            futures.update(zip(own, self._client.get(graph, keys, sync=False, **placing), strict=True))
        return [futures[at] for at in range(len(rows))]

    def gather(self, handles: list[Any]) -> list[Any]:
        self._wait(handles)
        return self._gather_now(handles)

    def locate(self, handles: list[Any]) -> list[Any]:
        self._wait(handles)
        holders = self._client.who_has(handles)
        return [min(holders.get(future.key, ()), default=None) for future in handles]

    def _wait(self, handles: list[Any]) -> None:
        """It sees the clock and Ctrl-C. Dask cancels the work whose handles are dropped."""
        self.expected, pending = len(handles), handles
        while pending := [future for future in pending if not future.done()]:
            self.done = len(handles) - len(pending)
            if failed := [future for future in handles if future.status == "error"]:
                self._gather_now(failed[:1])
            self.run.check_time()
            with contextlib.suppress(TimeoutError):
                pending[-1].exception(timeout=_POLL_SECONDS)  # which waits, and fetches nothing
        self.done = len(handles)

    def _gather_now(self, futures: list[Any]) -> list[Any]:
        try:
            return list(self._client.gather(futures))
        except TimeoutError:
            self.run.check_time()
            raise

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


def resident_calls(
    functions: Sequence[Callable[[Any], Value]], threads: int, executor: Executor | None
) -> Callable[[list[Any]], list[Value]]:
    """A function that calls each of these on its own argument, again and again.

    With a Dask client or its executor, they are sent once, and keep whatever they learn on their workers.
    """
    client = getattr(executor, "_client", executor)
    if not hasattr(client, "nthreads"):
        return lambda arguments: call_all(functions, arguments, threads, executor)
    import cloudpickle  # which comes with Dask

    cluster = Cluster(client, Run(Limits()))
    handles = cluster.keep(_Resident, list(map(cloudpickle.dumps, functions)))
    return lambda arguments: cluster.gather(
        cluster.keep_rows(_Resident.call, [*zip(handles, arguments, strict=True)])
    )


class _Resident:
    """A function that changes as it is called. Moved or spilled, it starts afresh, and never half changed."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._function = pickle.loads(pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Resident, (self._pickled,)

    def __sizeof__(self) -> int:
        return 2 * len(self._pickled)

    def call(self, argument: Any) -> Any:
        return self._function(argument)


class _Opaque:
    """Dask would search a list for tasks, element by element, and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _opened(entry: Any) -> Any:
    return entry.value if isinstance(entry, _Opaque) else entry


def _graph(
    call: Callable[..., Any], namesake: Callable[..., Any], rows: Sequence[Row]
) -> tuple[dict[Any, Any], list[Any]]:
    """A Dask graph of call(*row) for each row, and its keys. Merging delayeds would take quadratic time."""
    from dask.delayed import Delayed
    from dask.task_spec import List, Task, TaskRef

    sources = []

    def reference(entry: Any) -> Any:
        if not _needs_dask(entry):
            return _Opaque(entry)
        if isinstance(entry, list):
            return List(*[reference(each) if _is_dask(each) else each for each in entry])
        if not isinstance(entry, Delayed):
            return entry  # a future
        sources.append(entry)
        return TaskRef(entry.key)

    name = f"{getattr(namesake, '__name__', 'part')}-{uuid.uuid4().hex}"
    graph = {(name, at): Task((name, at), call, *map(reference, row)) for at, row in enumerate(rows)}
    keys = list(graph)
    for source in {id(each.dask): each.dask for each in sources}.values():
        graph.update(source)
    return graph, keys


def _call_within(run: Run, function: Callable[..., Value], *arguments: Any) -> Value:
    with run.child() as child:  # Ctrl-C must reach the other threads before they are waited for
        return function(*arguments)
    if child.status == Status.INTERRUPTED:
        raise KeyboardInterrupt
    return run.stop(Status.TIME_LIMIT)


def _call(
    function: Callable[..., Value], item: Any, arguments: _Opaque, seconds: float, *needed: Any
) -> Value:
    with one_blas_thread(), Run(Limits(time_limit=seconds)):
        return function(_opened(item), *arguments.value, *needed)
    raise TimeoutError


def _call_on_row(function: Callable[..., Value], arguments: _Opaque, limits: Limits, *row: Any) -> Value:
    with Run(limits, callback=_is_cancelled) as run:
        run.keep_informed(lambda: None)
        return function(*map(_opened, row), *arguments.value)
    raise CancelledError


def _is_cancelled(_: None) -> bool:
    """Dask cannot stop a task that has begun, so a long one looks whether its answer is still wanted."""
    from dask.distributed import get_worker

    worker = get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


def _load_with(
    rows: list[list[Any]], function: Callable[..., Value], places: list[tuple[int, int]], *values: Any
) -> Value:
    for (at, column), value in zip(places, values, strict=True):
        rows[at][column] = value
    return function(rows)
