"""Checks on the numbers that users pass, so that kernels can trust them."""

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.runtime.arrays import Array, Floats, Ints, first_index
from dualmrf.runtime.blocks import check_loadable

LARGEST_COST = 1e300  # leaves room for sums, which must never overflow


def as_numbers(values: ArrayLike, name: str) -> Array:
    """An array of real numbers, which may share memory with the input."""
    if isinstance(values, type):
        raise TypeError(f"{name} is the class {values.__name__}; did you mean {values.__name__}()?")
    check_loadable(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype} ({type(values).__name__})")
    return array


def as_integers(values: ArrayLike, name: str) -> Ints:
    """An int64 copy. Whole floats are accepted, since text loaders give them."""
    array = as_numbers(values, name)
    if array.dtype.kind == "b":
        raise TypeError(f"{name} must hold numbers, not booleans; np.flatnonzero turns a mask into numbers")
    if array.dtype.kind == "f":
        fractional = ~(np.abs(array) < 2**53) | (array != np.floor(array))
        if fractional.any():
            raise ValueError(f"{name} must hold whole numbers, but holds {array[first_index(fractional)]}")
    return np.array(array, np.int64, order="C")


def as_costs(values: ArrayLike, name: str) -> Floats:
    """A float64 copy, checked for NaN, -inf and huge costs. An error calls the values `name`."""
    costs = np.array(as_numbers(values, name), np.float64, order="C")
    check_costs(costs, name)
    return costs


def check_costs(costs: Floats, name: str, origin: tuple[int, ...] = ()) -> None:
    """Refuse NaN, -inf and numbers too large to add, naming the first. A chunk begins at `origin`."""
    if costs.size == 0 or (float(costs.min()) >= -LARGEST_COST and float(costs.max()) <= LARGEST_COST):
        return
    invalid = ~(np.abs(costs) <= min(LARGEST_COST, float(np.finfo(costs.dtype).max))) & (costs != np.inf)
    if invalid.any():
        index = first_index(invalid)
        place = np.add(index, origin or 0).tolist()
        raise ValueError(
            f"{name}{place or ''} is {costs[index]}, but must be inf (which forbids) "
            f"or a number within ±{LARGEST_COST:g}"
        )
