"""The backend that reaches into Numba, for kernels without reference counts, quick compilation and a cache.

It changes only our own dispatchers. `backend` says which releases of Numba it is known to work with.
"""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from dualmrf.runtime import cache
from dualmrf.runtime.jit import plain
from dualmrf.runtime.jit.compiler import KernelCompiler, PartCompiler
from dualmrf.runtime.jit.compiling import compiling, interrupts_held
from dualmrf.runtime.jit.primitives import items_of

_OPTIONS = {**plain.OPTIONS, "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """Numba's dispatcher for a function that Python calls."""
    dispatcher = numba.njit(**_OPTIONS, forceinline=True, pipeline_class=KernelCompiler)(function)
    dispatcher._cache = _KernelCache(function)
    # The outer `compile` also loads from the cache, which runs LLVM too. The inner one only compiles.
    dispatcher.compile = interrupts_held()(dispatcher.compile)
    dispatcher._compiler.compile = compiling(function.__name__)(dispatcher._compiler.compile)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """Numba's dispatcher for a part of kernels."""
    decorator = numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True, pipeline_class=PartCompiler)
    return decorator(function)


def address_of(dispatcher: Any, argument_types: tuple[Any, ...]) -> int:
    """The address of the kernel's code for these types, with Numba's calling convention."""
    if argument_types not in dispatcher.overloads:
        dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    assert compiled.signature.return_type == types.float64
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit a call to the address values[0] with the tuple values[1], and return its float."""
    convention, argument_types = context.call_conv, tuple(signature.args[1])
    function_type = convention.get_function_type(types.float64, argument_types)
    function = builder.inttoptr(values[0], function_type.as_pointer())
    arguments = items_of(builder, values[1])
    status, result = convention.call_function(builder, function, types.float64, argument_types, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


class _KernelCache:
    """Takes the place of a dispatcher's cache."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, context: Any) -> Path:
        platform = sys.implementation.cache_tag, numba.__version__, context.codegen().magic_tuple()
        return cache.path_of(self._function, (str(signature), platform, numba.config.BOUNDSCHECK))

    def load_overload(self, signature: Any, context: Any) -> Any:
        pickled = cache.load(self._path(signature, context))
        if pickled is None:
            return None
        # Loading needs only Numba's allocator, not the compiler's registries, which take 0.4 s to import.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(pickled))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        cache.save(self._path(signature, compiled.target_context), dumps(compiled._reduce()))
