"""A hash table that numbers 64-bit keys in the order in which they first occur."""

import numpy as np

from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import prefetch

_SPREAD = 0x2545F4914F6CDD1D
_FEWEST_SLOTS = 2**12
_AHEAD = 16  # keys, whose slots are fetched early


class KeyTable:
    """`numbers` holds the number of each of the keys, and `firsts` the first place of each number."""

    def __init__(self, keys: Ints) -> None:
        self.numbers = np.empty(len(keys), np.int32)
        self.firsts = np.empty(0, np.int64)
        done, slots = 0, max(_FEWEST_SLOTS, 1 << (len(keys) // 4).bit_length())
        while done < len(keys):  # each round fills a table by half
            self._slots = np.zeros((slots, 2), np.int64)  # a key, and its number plus one
            firsts = np.empty(slots // 2, np.int64)
            known = len(self.firsts)
            _number(keys[self.firsts], 0, 0, self._slots, np.empty(known, np.int32), firsts)
            firsts[:known] = self.firsts
            done, count = _number(keys, done, known, self._slots, self.numbers, firsts)
            self.firsts, slots = firsts[:count].copy(), 4 * slots

    def find(self, keys: Ints) -> Ints:
        """Their numbers, in their shape. A key that is not in the table gets the count of those that are."""
        numbers = np.empty(keys.shape, np.int32)
        _find(keys.ravel(), self._slots, len(self.firsts), numbers.ravel())
        return numbers


@inline
def _home(slots: Ints, key: int) -> int:
    return ((key * _SPREAD) >> 30) & (len(slots) - 1)


@inline
def _slot(slots: Ints, keys: Ints, place: int) -> int:
    """The one that holds keys[place], or else the free one where it belongs."""
    prefetch(slots, 2 * _home(slots, keys[min(place + _AHEAD, len(keys) - 1)]))
    slot = _home(slots, keys[place])
    while slots[slot, 0] != keys[place] and slots[slot, 1]:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _number(keys: Ints, begin: int, count: int, slots: Ints, numbers: Ints, firsts: Ints) -> tuple[int, int]:
    """Go on until `firsts` is full. Returns the place that was reached, and the count of distinct keys."""
    for place in range(begin, len(keys)):
        slot = _slot(slots, keys, place)
        if slots[slot, 1] == 0:
            if count == len(firsts):
                return place, count
            firsts[count] = place
            count += 1
            slots[slot, 0], slots[slot, 1] = keys[place], count
        numbers[place] = slots[slot, 1] - 1
    return len(keys), count


@kernel
def _find(keys: Ints, slots: Ints, missing: int, numbers: Ints) -> None:
    for place in range(len(keys)):
        number = slots[_slot(slots, keys, place), 1]
        numbers[place] = number - 1 if number else missing
