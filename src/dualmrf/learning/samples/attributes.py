"""Tokens as CRFsuite takes them: lists of strings, or dicts. Importing this does not import Numba."""

import contextlib
import functools
import itertools
import numbers
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Floats, Ints, starts_of

if TYPE_CHECKING:
    from dualmrf.learning.samples.hash_table import HashTable


class Attributes(NamedTuple):
    """Those of several tokens, end to end."""

    names: list[str]
    starts: Ints  # per token, and one more
    values: Floats


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, without SciPy."""

    data: Floats
    indices: Ints
    indptr: Ints


def attribute_names(batches: Iterable[list[Any]]) -> dict[str, None]:
    """Those in some lists of tokens, in the order of their first use."""
    entries: dict[Any, None] = {}  # names, and the items of dicts, which are far quicker to tell apart
    for tokens in batches:
        entries |= _distinct_entries(tokens)
    names: list[str] = []
    for entry in entries:
        if type(entry) is not tuple:
            names.append(entry)
        elif type(entry[0]) is str and type(entry[1]) is str:
            names.append(":".join(entry))
        else:
            names += [name for name, _ in _named_values(dict([entry]), "")]
    return dict.fromkeys(names)


def _distinct_entries(tokens: list[Any]) -> dict[Any, None]:
    kinds = set(map(type, tokens))
    with contextlib.suppress(TypeError):  # values that nest have no hash
        if kinds <= {list, tuple}:
            names = dict.fromkeys(itertools.chain.from_iterable(tokens))
            return names if set(map(type, names)) <= {str} else dict.fromkeys(map(_as_name, names))
        if kinds == {dict}:
            return dict.fromkeys(itertools.chain.from_iterable(map(dict.items, tokens)))
    return dict.fromkeys(flattened(tokens).names)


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

    def rows(self, tokens: list[Any], keeps_zeros: bool = False) -> SparseRows:
        """A row for each token, without the attributes that have no column."""
        return self._table.rows(tokens, keeps_zeros)

    def plain_columns(self, names: list[str]) -> Ints:
        """Each name's column, or -1, with no kernel."""
        return np.fromiter(map(self._columns.get, names, itertools.repeat(-1)), np.int64, len(names))

    @functools.cached_property
    def _columns(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))

    @functools.cached_property
    def _table(self) -> "HashTable":
        from dualmrf.learning.samples.hash_table import HashTable

        self.__dict__.pop("_columns", None)  # to free its memory
        return HashTable(self.names)


def attribute_matrix(tokens: list[Any], vocabulary: Vocabulary) -> Any:
    """A CSR matrix, without the attributes that have no column. Values of zero are stored."""
    from scipy.sparse import csr_array

    return csr_array(vocabulary.rows(tokens, keeps_zeros=True), shape=(len(tokens), len(vocabulary.names)))


def flattened(tokens: Sequence[Any]) -> Attributes:
    """The attributes of any tokens. Raises ValueError for what is none."""
    named = [list(_named_values(token, "")) for token in tokens]
    values = np.array([value for token in named for _, value in token])
    if not np.isfinite(values).all():
        raise ValueError("an attribute's value is NaN or inf")
    starts = starts_of(list(map(len, named))).astype(np.int32)
    return Attributes([name for token in named for name, _ in token], starts, values)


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
            yield f"{prefix}{key}", _as_float(value)
        else:
            yield from _named_values(value, f"{prefix}{key}:")


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        raise ValueError("an attribute's value is too large for a float; give it as a string") from None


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
