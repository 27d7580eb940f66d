"""exp and log on vectors, to a relative 1e-13 in float64 and 1e-6 in float32. Numba has none for vectors."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from dualmrf.runtime.jit import inline, primitive
from dualmrf.runtime.simd import Vector, floor, greater, multiply_add, where

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12))
_LOG_SERIES = tuple(2 / (2 * power + 1) for power in range(8))


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    root_half_bits: int
    constants: tuple[float, ...]  # as `_constants` returns them


_FORMATS = {
    64: _Format(52, 1023, 0x3FE6A09E667F3BCD, (-708.0, 2.0**52, 1023, _LN2, 2.3190468138462996e-17, 12, 8)),
    32: _Format(23, 127, 0x3F3504F3, (-87.0, 2.0**23, 127, 0.693359375, _LN2 - 0.693359375, 8, 4)),
}


@primitive
def _constants(typing: Any, vector: Any) -> Any:
    """(the least exponent, a number that leaves a small whole one in the last bits, the exponents' bias,
    log 2 in two parts, the terms of exp's series, those of log's), for the vector's precision.
    """
    numbers = _FORMATS[vector.dtype.bitwidth].constants
    record = types.Tuple([types.float64] * 5 + [types.intp] * 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, record, [*map(context.get_constant, record, numbers)])

    return record(vector), emit


def _on_bits(vector: Any, operation: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.width)
        bits = operation(
            builder, builder.bitcast(values[0], integers), lambda value: integers([value] * vector.width)
        )
        return builder.bitcast(bits, values[0].type)

    return vector(vector), emit


@primitive
def _as_exponent(typing: Any, vector: Any) -> Any:
    """Move the last bits into the exponent."""
    places = _FORMATS[vector.dtype.bitwidth].fraction_bits
    return _on_bits(vector, lambda builder, bits, number: builder.shl(bits, number(places)))


@primitive
def _nearest_exponent(typing: Any, vector: Any) -> Any:
    """2^(fraction bits) + bias + k, where the value lies between 2^k / √2 and 2^k · √2."""
    places, bias, root_half, _ = _FORMATS[vector.dtype.bitwidth]

    def operation(builder: Any, bits: Any, number: Any) -> Any:
        biased = builder.lshr(builder.add(bits, number((bias << places) - root_half)), number(places))
        return builder.or_(biased, number((bias + places) << places))

    return _on_bits(vector, operation)


@inline
def exp(x: Vector) -> Vector:
    """e^x in each lane, short of overflow. It is 0 where it underflows, and for NaN, as inf - inf should."""
    least, whole, bias, ln2, ln2_tail, terms, _ = _constants(x)
    bounded = greater(x, least)
    power = floor(multiply_add(bounded, 1 / _LN2, 0.5))
    r = multiply_add(power, -ln2_tail, multiply_add(power, -ln2, bounded))
    c, square = _EXP_SERIES, r * r
    even = multiply_add(square, c[terms - 2], c[terms - 4])
    odd = multiply_add(square, c[terms - 1], c[terms - 3])
    for term in range(terms - 6, -1, -2):  # two short chains overlap better than one long one
        even = multiply_add(even, square, c[term])
        odd = multiply_add(odd, square, c[term + 1])
    return where(x > least, multiply_add(odd, r, even) * _as_exponent(power + (whole + bias)), 0.0)


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm of each lane, for positive, finite x. At 0 it is about the least exponent."""
    _, whole, bias, _, _, _, terms = _constants(x)
    biased = _nearest_exponent(x)
    mantissa = x * _as_exponent((2 * whole + 2 * bias) - biased)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    series = multiply_add(square, _LOG_SERIES[terms - 1], _LOG_SERIES[terms - 2])
    for term in range(terms - 3, -1, -1):
        series = multiply_add(series, square, _LOG_SERIES[term])
    return multiply_add(biased - (whole + bias), _LN2, series * s)
