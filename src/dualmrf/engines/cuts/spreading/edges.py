"""What spreading does to one edge, which it knows by its forward residual and the sum of both residuals."""

import numpy as np

from dualmrf.runtime.jit import inline, signed
from dualmrf.runtime.simd import Vector, greater, lesser


@inline
def relaxed(residual: Vector, both: Vector, difference: Vector, rate: float) -> Vector:
    """The forward residual once `rate` times its ends' difference has flowed, or as much as fits."""
    return lesser(greater(residual - difference * rate, 0), both)


@inline
def integer_flow(forward: int, backward: int, left: float, both: float) -> int:
    """The flow within an edge's two residuals that leaves about `left` of the first, in float32.

    An arc that it fills is filled exactly, or the search would find a sliver of room on every one.
    """
    # These are 0 or 1. As comparisons they would be compiled to branches, which cannot be predicted.
    is_open, is_open_backward = signed(lesser(left, 1)), signed(lesser(both - left, 1))
    amount = signed(np.float32(forward) - left) * (is_open & is_open_backward)
    amount += forward * (1 - is_open) - backward * (1 - is_open_backward)
    return min(max(amount, -backward), forward)
