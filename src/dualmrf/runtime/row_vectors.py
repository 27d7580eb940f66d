"""Vectors along rows of labels.

Kernels take the width as `lanes`, a tuple of that length, so that each width is compiled apart. Rows of
users' arrays have no padding, and are read and written under a mask.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types

from dualmrf.runtime.jit import primitive
from dualmrf.runtime.jit.primitives import call_named, data_of
from dualmrf.runtime.simd import VectorType

Lanes = tuple[int, ...]
AHEAD = 32  # rows, which are fetched before they are needed
_WIDEST = 32
_INT32 = ir.IntType(32)


@functools.cache
def padded(count: int) -> int:
    """The length of a padded row that holds that many numbers. LLVM is good only with powers of two."""
    return next((width for width in (2, 8, 16) if count <= width), -(-count // _WIDEST) * _WIDEST)


@functools.cache
def lanes_for(count: int) -> Lanes:
    """The widest vector that divides such a row."""
    return (0,) * min(padded(count), _WIDEST)


@primitive
def width_of(typing: Any, lanes: Any) -> Any:
    """width_of(lanes): the tuple's length, as the constant that `load` and `splat` need."""
    width = types.literal(lanes.count)
    return width(lanes), lambda context, builder, signature, values: context.get_constant(width, lanes.count)


def _repeated(builder: Any, number: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(number.type, width)(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, width)([0] * width))


def _access(context: Any, builder: Any, array: Any, values: Any, width: int) -> tuple[Any, Any, str]:
    """For values (array, at, count), emit the address and the mask. Also returns LLVM's name for the type."""
    kind = ir.VectorType(context.get_data_type(array.dtype), width)
    pointer = builder.gep(data_of(context, builder, array, values[0]), [values[1]])
    count = _repeated(builder, builder.trunc(values[2], _INT32), width)
    mask = builder.icmp_signed("<", ir.VectorType(_INT32, width)([*range(width)]), count)
    return builder.bitcast(pointer, kind.as_pointer()), mask, f"v{width}{kind.element.intrinsic_name}.p0"


@primitive
def load_up_to(typing: Any, array: Any, at: Any, count: Any, fill: Any, lanes: Any) -> Any:
    """load_up_to(array, at, count, fill, lanes): up to `count` entries from `at` on, and then `fill`."""
    assert array.layout == "C"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, mask, name = _access(context, builder, array, values, lanes.count)
        others = _repeated(builder, context.cast(builder, values[3], types.float64, array.dtype), lanes.count)
        return call_named(
            builder, f"llvm.masked.load.{name}", others.type, [pointer, _INT32(1), mask, others]
        )

    return VectorType(array.dtype, lanes.count)(array, types.intp, types.intp, types.float64, lanes), emit


@primitive
def store_up_to(typing: Any, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """store_up_to(array, at, count, vector): write up to `count` lanes of a vector of the array's type."""
    assert array.layout == "C"
    assert array.dtype == vector.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, mask, name = _access(context, builder, array, values, vector.width)
        call_named(builder, f"llvm.masked.store.{name}", ir.VoidType(), [values[3], pointer, _INT32(1), mask])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, vector), emit
