"""Reading Python's objects inside a kernel, through functions of CPython's stable ABI.

An object is its address, as `id` gives it. All references are borrowed, so the caller must keep the outermost
object alive, hold the interpreter's lock, and read only built-in types, for which no Python code runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dualmrf.runtime.jit import inline, primitive
from dualmrf.runtime.jit.primitives import call_named

_BYTE, _INT, _SIZE, _DOUBLE, _VOID = (
    ir.IntType(8),
    ir.IntType(32),
    ir.IntType(64),
    ir.DoubleType(),
    ir.VoidType(),
)
_POINTER = _BYTE.as_pointer()


def _python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A primitive that takes a tuple of integers for the parameters, and returns an integer or a float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = []
        for at, kind in enumerate(parameters):
            number = builder.extract_value(values[0], at)
            arguments.append(
                builder.inttoptr(number, kind) if kind is _POINTER else builder.trunc(number, kind)
            )
        value = call_named(builder, name, result, arguments)
        if result is _VOID:
            return _SIZE(0)
        if result is _POINTER:
            return builder.ptrtoint(value, _SIZE)
        return value if result is _DOUBLE else builder.sext(value, _SIZE)

    def generate(typing: Any, arguments: Any) -> Any:
        taken = types.UniTuple(types.int64, len(parameters)) if parameters else arguments
        return (types.float64 if result is _DOUBLE else types.int64)(taken), emit

    return primitive(generate)


_ensure = _python_function("PyGILState_Ensure", _INT)
_release = _python_function("PyGILState_Release", _VOID, _INT)
_type = _python_function("PyObject_Type", _POINTER, _POINTER)
_drop = _python_function("Py_DecRef", _VOID, _POINTER)
_size = _python_function("PyObject_Size", _SIZE, _POINTER)
_list_item = _python_function("PyList_GetItem", _POINTER, _POINTER, _SIZE)
_tuple_item = _python_function("PyTuple_GetItem", _POINTER, _POINTER, _SIZE)
_dict_next = _python_function("PyDict_Next", _INT, *[_POINTER] * 4)
_utf8 = _python_function("PyUnicode_AsUTF8AndSize", _POINTER, _POINTER, _POINTER)
_bytes = _python_function("PyBytes_AsString", _POINTER, _POINTER)
_float = _python_function("PyFloat_AsDouble", _DOUBLE, _POINTER)
_error = _python_function("PyErr_Occurred", _POINTER)
_clear = _python_function("PyErr_Clear", _VOID)


@inline
def lock_interpreter() -> int:
    """Take the lock, which kernels run without. Returns what `unlock_interpreter` needs."""
    return int(_ensure(()))


@inline
def unlock_interpreter(state: int) -> None:
    """Give the lock back, and forget any error."""
    _clear(())
    _release((state,))


@inline
def type_of(item: int) -> int:
    kind = _type((item,))
    _drop((kind,))  # the item still holds it
    return int(kind)


@inline
def length_of(item: int) -> int:
    return int(_size((item,)))


@inline
def item_at(sequence: int, at: int, is_list: bool) -> int:
    """Of a list or a tuple."""
    return int(_list_item((sequence, at)) if is_list else _tuple_item((sequence, at)))


@inline
def next_entry(mapping: int, cursor: Any) -> bool:
    """Whether a dict has another entry. `cursor`, int64, holds a place, at first 0, a key and a value."""
    address = np.int64(cursor.ctypes.data)
    return bool(_dict_next((mapping, address, address + 8, address + 16)))


@inline
def text_of(item: int, is_string: bool, spare: Any) -> tuple[int, int]:
    """The address and the length of bytes, or of a string's UTF-8, with the address 0 if it has none."""
    if not is_string:
        return _bytes((item,)), length_of(item)
    address = _utf8((item, np.int64(spare.ctypes.data)))
    return address, spare[0]


@inline
def float_of(item: int) -> float:
    """A number's value, or NaN if it is too large."""
    value = _float((item,))
    return np.nan if value == -1 and _error(()) else float(value)


@primitive
def byte_at(typing: Any, address: Any) -> Any:
    """byte_at(address): the byte there, from 0 to 255."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(values[0], _POINTER), typ=_BYTE), _SIZE)

    return types.int64(types.int64), emit
