"""Counting sort's second pass, for `arrays.group_by`."""

from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.jit import kernel


@kernel
def place_by_counting_sort(keys: Ints, next_places: Ints, order: Ints) -> None:
    """Put each position into `order` at its key's next place, which then moves on."""
    for position in range(len(keys)):
        order[next_places[keys[position]]] = position
        next_places[keys[position]] += 1
