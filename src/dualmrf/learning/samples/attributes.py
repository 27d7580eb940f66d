"""Tokens as CRFsuite takes them: lists of strings, or dicts. Importing this does not import Numba."""

import functools
import itertools
import numbers
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Floats, Ints

if TYPE_CHECKING:
    from dualmrf.learning.samples.hash_table import HashTable

_NUMBERS = {bool, int, float, np.bool_, np.int32, np.int64, np.float32, np.float64}


class Attributes(NamedTuple):
    """Those of several tokens, end to end."""

    names: list[Any]  # strings or bytes
    starts: Ints  # per token, and one more
    values: Floats


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, without SciPy."""

    data: Floats
    indices: Ints
    indptr: Ints


def attribute_names(tokens: Sequence[Any]) -> dict[str, None]:
    """In the order of their first use."""
    names = dict.fromkeys(flattened(tokens).names)
    if set(map(type, names)) <= {str}:
        return names
    return dict.fromkeys(map(_as_name, names))


def attribute_checksum(tokens: Sequence[Any]) -> int:
    """The same in every process for the same attributes, even if those come in sets."""
    return zlib.crc32(ascii([sorted(_named_values(token, "")) for token in tokens]).encode())


class Vocabulary:
    """Attributes' names, and two ways from those to their columns. Each is built when it is first used."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return Vocabulary, (self.names,)  # hashes differ between processes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.names == other.names

    def rows(self, attributes: Attributes) -> SparseRows:
        """A row for each token, without the attributes that have no column. It uses `attributes` up."""
        return self._table.rows(attributes)

    def plain_columns(self, names: list[Any]) -> Ints:
        """Each name's column, or -1, with no kernel. It takes three times as long, in cache misses."""
        texts = (_as_name(name) if isinstance(name, bytes) else name for name in names)
        return np.fromiter(map(self._columns.get, texts, itertools.repeat(-1)), np.int64, len(names))

    @functools.cached_property
    def _columns(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))

    @functools.cached_property
    def _table(self) -> "HashTable":
        from dualmrf.learning.samples.hash_table import HashTable

        self.__dict__.pop("_columns", None)  # to free its memory
        return HashTable(self.names)


def attribute_matrix(tokens: Sequence[Any], vocabulary: Vocabulary) -> Any:
    """A CSR matrix, without the attributes that have no column."""
    from scipy.sparse import csr_array

    return csr_array(vocabulary.rows(flattened(tokens)), shape=(len(tokens), len(vocabulary.names)))


def flattened(tokens: Sequence[Any], skips_false: bool = False) -> Attributes:
    """The tokens' attributes. A value of False adds nothing to a score, so it may be left out of those."""
    kinds = set(map(type, tokens))
    if kinds <= {list, tuple}:
        names = functools.reduce(list.__iadd__, tokens, [])
        return Attributes(names, _starts(tokens), np.ones(len(names)))
    attributes = _of_flat_dicts(tokens, skips_false) if kinds == {dict} else None
    if attributes is None:
        named = [list(_named_values(token, "")) for token in tokens]
        values = np.array([value for token in named for _, value in token])
        attributes = Attributes([name for token in named for name, _ in token], _starts(named), values)
    if not np.isfinite(attributes.values).all():
        raise ValueError("an attribute's value is NaN or inf")
    return attributes


def _starts(tokens: Sequence[Any]) -> Ints:
    return np.fromiter(itertools.accumulate(map(len, tokens), initial=0), np.int32, len(tokens) + 1)


def _of_flat_dicts(tokens: Sequence[dict[Any, Any]], skips_false: bool) -> Attributes | None:
    """The usual case of `_named_values` in one loop: strings as keys, and strings or numbers as values.

    Returns None for anything else.
    """
    if not set(map(type, set().union(*tokens))) <= {str}:
        return None
    skipped = False if skips_false else object()
    names: list[str] = []
    starts, places, others = [0], [], []
    for token in tokens:
        for key, value in token.items():
            if type(value) is str:
                names.append(f"{key}:{value}")
            elif value is not skipped:
                places.append(len(names))
                others.append(value)
                names.append(key)
        starts.append(len(names))
    if not set(map(type, others)) <= _NUMBERS:
        return None
    values = np.ones(len(names))
    values[places] = others
    return Attributes(names, np.array(starts, np.int32), values)


def _named_values(token: Any, prefix: str) -> Iterator[tuple[str, float]]:
    """{"a": "b"} means the attribute "a:b", {"a": 2} gives "a" a value, and collections nest."""
    if isinstance(token, str | bytes) or not isinstance(token, Iterable):
        raise ValueError(f"attributes must be strings, numbers, lists or dicts of those, not {token!r}")
    if not isinstance(token, dict | Mapping):
        for name in sorted(token) if isinstance(token, set | frozenset) else token:
            yield f"{prefix}{_as_name(name)}", 1.0
        return
    for key, value in token.items():
        key = _as_name(key) if isinstance(key, bytes) else key
        value = _as_name(value) if isinstance(value, bytes) else value
        if isinstance(value, str):
            yield f"{prefix}{key}:{value}", 1.0
        elif isinstance(value, int | float | np.bool_ | numbers.Real):
            yield f"{prefix}{key}", float(value)
        else:
            yield from _named_values(value, f"{prefix}{key}:")


def _as_name(value: object) -> str:
    """Bytes mean what they do in UTF-8, as in CRFsuite. Any others still get a name of their own."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    raise ValueError(
        f"an attribute must be a string, not {value!r}; a dict gives attributes values, "
        "and dict(enumerate(vector)) does so for a vector"
    )
