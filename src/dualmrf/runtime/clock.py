"""Keeps compilation out of time limits and out of the way of Ctrl-C, and logs it."""

import logging
import signal
import threading
import time
from typing import Any

from numba.core import event

from dualmrf.runtime.cache import KernelCache


class _CompileClock(event.Listener):  # type: ignore[misc]
    """Adds up the time spent compiling our kernels. Numba compiles one function at a time."""

    seconds = 0.0
    _began = 0.0

    def on_start(self, started: Any) -> None:
        if _is_ours(started):
            self._began = time.perf_counter()
            logging.getLogger("dualmrf.compile").info("compiling %s", started.data["dispatcher"].__name__)

    def on_end(self, ended: Any) -> None:
        if _is_ours(ended):
            self.seconds += time.perf_counter() - self._began


def _is_ours(compilation: Any) -> bool:
    return isinstance(getattr(compilation.data["dispatcher"], "_cache", None), KernelCache)


class _InterruptGuard(event.Listener):  # type: ignore[misc]
    """Holds Ctrl-C back while the compiler works, because LLVM's callbacks cannot survive an exception."""

    _depth = 0
    _handler: Any = None
    _is_pending = False

    def on_start(self, started: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            if self._depth == 0:
                self._handler = signal.getsignal(signal.SIGINT)
                if callable(self._handler):
                    signal.signal(signal.SIGINT, lambda *_: setattr(self, "_is_pending", True))
            self._depth += 1

    def on_end(self, ended: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            self._depth -= 1
            if self._depth == 0 and callable(self._handler):
                signal.signal(signal.SIGINT, self._handler)
                if self._is_pending:
                    self._is_pending = False
                    signal.raise_signal(signal.SIGINT)


_compile_clock = _CompileClock()
event.register("numba:compile", _compile_clock)
event.register("numba:compiler_lock", _InterruptGuard())


def clock() -> float:
    """Seconds on a clock that stands still while kernels compile."""
    return time.perf_counter() - _compile_clock.seconds
