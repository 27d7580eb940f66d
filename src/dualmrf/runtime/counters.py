"""Atomic counters, through which kernels on several threads keep in step."""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.jit import inline, primitive
from dualmrf.runtime.jit.primitives import call_named, data_of

COUNTER_SPACING = 16  # int64 counters this far apart never share a cache line
_SPINS_BEFORE_YIELD = 2000


def _on_counter(operation: Callable[..., Any], counters: Any, *numbers: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = data_of(context, builder, counters, values[0])
        return operation(builder, builder.gep(data, [values[1]]), *values[2:])

    return types.int64(counters, *[types.int64] * len(numbers)), emit


@primitive
def claim(typing: Any, counters: Any, at: Any) -> Any:
    """claim(counters, at): add one to counters[at] atomically, and return its value before."""
    return _on_counter(lambda b, cell: b.atomic_rmw("add", cell, ir.IntType(64)(1), "acq_rel"), counters, at)


@primitive
def publish(typing: Any, counters: Any, at: Any, value: Any) -> Any:
    """publish(counters, at, value): set counters[at]. Whoever sees that sees all that was written before."""

    def operation(builder: Any, cell: Any, number: Any) -> Any:
        builder.store_atomic(number, cell, "release", 8)
        return number

    return _on_counter(operation, counters, at, value)


@primitive
def _observe(typing: Any, counters: Any, at: Any) -> Any:
    return _on_counter(lambda builder, cell: builder.load_atomic(cell, "acquire", 8), counters, at)


@primitive
def _yield_core(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        return call_named(builder, name, ir.IntType(32), [])

    return types.int32(), emit


@inline
def wait_for(counters: Ints, at: int, value: int) -> None:
    """Return once counters[at] has reached the value. Long waits give the core to other threads."""
    spins = 0
    while _observe(counters, at) < value:
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:
            _yield_core()
