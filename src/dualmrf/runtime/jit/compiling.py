"""What surrounds the compilation of our kernels, and nobody else's: Ctrl-C waits, and the clock stops."""

import contextlib
import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterator

from dualmrf.runtime.clock import clock_stopped

LOGGER = logging.getLogger("dualmrf.compile")

_preparations: list[Callable[[], None]] = []
_preparations_lock = threading.Lock()


def before_compiling(prepare: Callable[[], None]) -> None:
    """Call `prepare` once, when a kernel is next compiled. A process that compiles none never calls it."""
    _preparations.append(prepare)


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """A block that compiles the named kernel. It is logged, and does not count against time limits."""
    with clock_stopped(), _collection_paused():
        LOGGER.info("compiling %s", name)
        with _preparations_lock:
            while _preparations:
                _preparations.pop()()
        yield


@contextlib.contextmanager
def _collection_paused() -> Iterator[None]:
    """Numba makes so many objects that searching them for garbage would take a seventh of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, because LLVM's callbacks cannot survive an exception."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # Ctrl-C raises no exception here
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)
