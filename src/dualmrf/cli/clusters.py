"""The Dask cluster of a command: its own on this machine, or one that is already running."""

import contextlib
import logging
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualmrf.runtime.display import live_progress, say
from dualmrf.runtime.memory import format_bytes, free_memory
from dualmrf.runtime.run import Limits

LOCAL = "local"

_LOOPBACK = "127.0.0.1"
_WORKERS_SHARE = 0.75  # of the free memory; this process solves what the tiles leave
_LEAST_MEMORY = 1.5e9  # bytes for a worker
_QUIET = {"distributed.admin.large-graph-warning-threshold": "100GB"}  # a task for each tile is intended


@contextlib.contextmanager
def cluster_client(scheduler: str, threads: int | None, scratch: Path, shared: list[Path]) -> Iterator[Any]:
    """A client of LOCAL, an address, or a scheduler's JSON file. Its workers must see the `shared` paths."""
    try:
        import dask
        from dask.distributed import Client
    except ImportError:
        raise ValueError("a cluster needs Dask: pip install 'dualmrf[zarr]'") from None
    with dask.config.set(_QUIET), contextlib.ExitStack() as stack:
        with live_progress("waiting for workers"):
            if scheduler == LOCAL:
                client = stack.enter_context(Client(stack.enter_context(_local_cluster(threads, scratch))))
                client.run(_ignore_interrupts)
            else:
                client = stack.enter_context(Client(**_location(scheduler)))
                _check_workers(client, shared)
        yield client


def _local_cluster(threads: int | None, scratch: Path) -> Any:
    """A process for each thread. What does not fit their memory spills to `scratch`."""
    from dask.distributed import LocalCluster

    memory = _WORKERS_SHARE * free_memory()
    count = max(min(Limits(threads=threads).thread_count, int(memory // _LEAST_MEMORY)), 1)
    say(f"starting {count} worker{'s' * (count > 1)} with {format_bytes(memory / count)} each")
    return LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=int(memory / count),
        local_directory=str(scratch),
        silence_logs=logging.CRITICAL,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",  # Dask always opens this port, and None would take 8787
        scheduler_kwargs={"dashboard": False},
    )


def _ignore_interrupts() -> None:
    """A terminal sends Ctrl-C to the workers too, but it is for the command to end them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _location(scheduler: str) -> dict[str, str]:
    if Path(scheduler).is_file():
        return {"scheduler_file": scheduler}
    if not scheduler.rpartition(":")[2].isdecimal():
        raise ValueError(
            f"--scheduler takes {LOCAL}, an address such as tcp://host:8786, or a file, not {scheduler!r}"
        )
    return {"address": scheduler}


def _check_workers(client: Any, shared: list[Path]) -> None:
    if not client.nthreads():
        say("note: the scheduler has no workers yet")
    client.wait_for_workers(1)
    for path in shared:
        blind = [worker for worker, sees in client.run(os.path.exists, path).items() if not sees]
        if blind:
            raise ValueError(
                f"the worker {blind[0]} cannot see {path}; all must share the files under one name"
            )
