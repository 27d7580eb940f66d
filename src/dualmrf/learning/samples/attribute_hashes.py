"""Attributes' names as 64-bit hashes of their UTF-8, in the manner of FNV-1a (Fowler, Noll and Vo).

A kernel reads lists and flat dicts where they lie, so the name "key:value" is never built as a string.
That is most of the work of tagging. Any other token is first spelled out by `attributes.flattened`.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmrf.learning.samples.attributes import flattened
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.objects import (
    byte_at,
    float_of,
    item_at,
    length_of,
    lock_interpreter,
    next_entry,
    text_of,
    type_of,
    unlock_interpreter,
)

_NUMBERS = bool, float, int, np.float64, np.float32, np.bool_, np.int64, np.int32
_TYPES = np.array(list(map(id, [str, np.str_, bytes, list, tuple, dict, *_NUMBERS])))
_STRING, _NUMPY_STRING, _BYTES, _LIST, _TUPLE, _DICT, _FIRST_NUMBER = range(7)  # places among those
_SEED, _MULTIPLIER, _COLON = 0x1B873593_2545F491, 0x2545F4914F6CDD1D, ord(":")
_FAILED = 0  # in place of a hash


class Hashed(NamedTuple):
    """The attributes of several tokens, end to end."""

    codes: Ints
    starts: Ints  # per token, and one more
    values: Floats


def hashed(tokens: list[Any]) -> Hashed:
    """Raises ValueError for what is no token."""
    found = _hashed_in_place(tokens)
    if found is None:
        names, starts, values = flattened(tokens)
        found = Hashed(codes_of(names), starts, values)
    return found


def codes_of(names: Sequence[str]) -> Ints:
    """Each name's hash."""
    found = _hashed_in_place([list(names)]) or _hashed_in_place([list(map(_encoded, names))])
    assert found is not None
    return found.codes


def _encoded(name: str) -> bytes:
    """Bytes that are no UTF-8 have names with surrogates, and must keep their own hash."""
    try:
        return name.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return name.encode(errors="surrogatepass")


def _hashed_in_place(tokens: list[Any]) -> Hashed | None:
    """None unless each token is a list of texts, or a dict from texts to texts and finite numbers."""
    try:
        starts = np.fromiter(itertools.accumulate(map(len, tokens), initial=0), np.int32, len(tokens) + 1)
    except TypeError:
        return None
    found = Hashed(np.empty(starts[-1], np.int64), starts, np.empty(starts[-1]))
    return found if _hash_tokens(id(tokens), _TYPES, *found, np.empty(4, np.int64)) else None


@kernel
def _hash_tokens(tokens: int, types: Ints, codes: Ints, starts: Ints, values: Floats, cursor: Ints) -> bool:
    """Sizes are compared again under the lock, since another thread may have changed a token."""
    state = lock_interpreter()
    is_read = type_of(tokens) == types[_LIST] and length_of(tokens) == len(starts) - 1
    at = 0
    while is_read and at < len(starts) - 1:
        token, begin, end = item_at(tokens, at, True), starts[at], starts[at + 1]
        kind = type_of(token)
        if kind == types[_DICT] and length_of(token) == end - begin:
            is_read = _hash_dict(token, types, codes[begin:end], values[begin:end], cursor)
        elif (kind == types[_LIST] or kind == types[_TUPLE]) and length_of(token) == end - begin:
            values[begin:end] = 1
            is_read = _hash_list(token, kind == types[_LIST], types, codes[begin:end], cursor[3:])
        else:
            is_read = False
        at += 1
    unlock_interpreter(state)
    return is_read


@inline
def _hash_list(token: int, is_list: bool, types: Ints, codes: Ints, spare: Ints) -> bool:
    for at in range(len(codes)):
        codes[at] = _extended(_SEED, item_at(token, at, is_list), types, spare)
        if codes[at] == _FAILED:
            return False
    return True


@inline
def _hash_dict(token: int, types: Ints, codes: Ints, values: Floats, cursor: Ints) -> bool:
    cursor[0] = 0
    for at in range(len(codes)):
        next_entry(token, cursor)
        key, value = cursor[1], cursor[2]
        codes[at], values[at] = _extended(_SEED, key, types, cursor[3:]), 1
        if codes[at] == _FAILED:
            return False
        if _is_number(type_of(value), types):
            values[at] = float_of(value)
        else:
            codes[at] = _extended(_with_byte(codes[at], _COLON), value, types, cursor[3:])
        if codes[at] == _FAILED or not np.isfinite(values[at]):
            return False
    return True


@inline
def _is_number(kind: int, types: Ints) -> bool:
    if kind == types[_STRING]:
        return False
    at = _FIRST_NUMBER
    while at < len(types) and types[at] != kind:
        at += 1
    return at < len(types)


@inline
def _extended(code: int, text: int, types: Ints, spare: Ints) -> int:
    """The hash of what `code` stands for and then the text, or _FAILED if that object has no UTF-8."""
    kind = type_of(text)
    if kind not in (types[_STRING], types[_NUMPY_STRING], types[_BYTES]):
        return _FAILED
    address, length = text_of(text, kind != types[_BYTES], spare)
    if not address:
        return _FAILED
    for at in range(length):
        code = _with_byte(code, byte_at(address + at))
    return code or _SEED


@inline
def _with_byte(code: int, byte: int) -> int:
    return (code ^ byte) * _MULTIPLIER
