"""Vectors of int32 lanes that each hold two 16-bit integers, so that one instruction does twice the work.

They are loaded, stored and shifted like any vector. The arithmetic here acts on both halves of each lane,
and stops at the ends of their range instead of wrapping around.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from dualmrf.runtime.jit import primitive
from dualmrf.runtime.jit.primitives import call_named
from dualmrf.runtime.simd import VectorType

LARGEST = 2**15 - 1
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the last bits of a float32


def _on_halves(operation: Callable[..., Any], pairs: Any, *others: Any) -> tuple[Any, Any]:
    """A signature and code for operation(builder, *halves), on those arguments that are vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), 2 * pairs.width)
        halves = [builder.bitcast(each, kind) for each in values if each.type == values[0].type]
        return builder.bitcast(operation(builder, *halves), values[0].type)

    return pairs(pairs, *others), emit


def _llvm_function(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: call_named(builder, f"llvm.{name}.v{a.type.count}i16", a.type, [a, b])


def _filled(vector: Any, number: float) -> Any:
    return vector.type([number] * vector.type.count)


@primitive
def plus(typing: Any, a: Any, b: Any) -> Any:
    """plus(a, b): the sums."""
    return _on_halves(_llvm_function("sadd.sat"), a, b)


@primitive
def minus(typing: Any, a: Any, b: Any) -> Any:
    """minus(a, b): the differences."""
    return _on_halves(_llvm_function("ssub.sat"), a, b)


@primitive
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """smaller(a, b): the minima."""
    return _on_halves(_llvm_function("smin"), a, b)


@primitive
def share_of(typing: Any, a: Any, items: Any) -> Any:
    """share_of(a, items): numbers that are not negative, divided by a tuple's length and rounded down."""
    return _on_halves(lambda builder, halves: builder.udiv(halves, _filled(halves, len(items))), a, items)


@primitive
def swapped(typing: Any, a: Any) -> Any:
    """swapped(a): each lane with its halves exchanged."""

    def operation(builder: Any, halves: Any) -> Any:
        count = halves.type.count
        others = ir.VectorType(ir.IntType(32), count)([at ^ 1 for at in range(count)])
        return builder.shuffle_vector(halves, halves, others)

    return _on_halves(operation, a)


@primitive
def paired(typing: Any, first: Any, second: Any) -> Any:
    """paired(first, second): two float32 vectors, which must fit, rounded to the nearest integers."""
    pairs = VectorType(types.int32, first.width)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(pairs)
        low, high = (builder.bitcast(builder.fadd(each, _filled(each, _ROUNDER)), kind) for each in values)
        return builder.or_(builder.and_(low, _filled(low, 0xFFFF)), builder.shl(high, _filled(high, 16)))

    return pairs(first, second), emit


@primitive
def unpaired(typing: Any, pairs: Any) -> Any:
    """unpaired(pairs): the two float32 vectors that `paired` makes them of."""
    both = types.UniTuple(VectorType(types.float32, pairs.width), 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, places = context.get_value_type(both.dtype), _filled(values[0], 16)
        tops = builder.shl(values[0], places), values[0]
        return context.make_tuple(
            builder, both, [builder.sitofp(builder.ashr(t, places), kind) for t in tops]
        )

    return both(pairs), emit


@primitive
def one_for_each(typing: Any, vector: Any, items: Any) -> Any:
    """one_for_each(vector, items): a tuple that is as long as `items`, with the vector in every place."""
    copies = types.UniTuple(vector, len(items))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, copies, [values[0]] * len(items))

    return copies(vector, items), emit
