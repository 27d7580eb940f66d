"""Which labels may start a chain, follow each other, and end it: from a matrix, pairs or a tagging scheme.

The schemes are those of Ramshaw and Marcus 1995, Tjong Kim Sang and Veenstra 1999, and Ratinov and Roth 2009.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Bools

# The letters for a chunk's beginning, inside and end, and for a chunk of a single token.
SCHEMES = {
    **dict.fromkeys(["BIO", "IOB2"], "BI"),
    "IOB1": "BI",
    **dict.fromkeys(["BIOES", "IOBES", "BIESO"], "BIES"),
    **dict.fromkeys(["BILOU", "BILUO", "BIOUL"], "BILU"),
    **dict.fromkeys(["BMES", "BMESO", "BMEOS"], "BMES"),
    **dict.fromkeys(["BMEWO", "BMEOW"], "BMEW"),
}
_TAG = re.compile(r"([BIMELSUW])(?:[-_](.*))?", re.DOTALL)


class Allowed(NamedTuple):
    """True where a class may come first, (K,), follow the class of the row, (K, K), and come last, (K,)."""

    start: Bools
    transitions: Bools
    end: Bools


def allowed_transitions(allowed: Any, classes: Iterable[Any], *, skips_unknown: bool = False) -> Allowed:
    """What `allowed` means for these K classes. Raises ValueError if it does not fit them.

    Args:
        allowed: the name of a scheme, which needs classes such as "B-PER" and "O". Or a boolean matrix
            (K, K), from row to column; in one of (K + 2, K + 2), row K is the start and column K + 1 the end.
            Or pairs of classes, where (None, c) lets c start and (c, None) lets it end. If no pair
            has such a None, any class may start, or end.
        skips_unknown: pairs may name other classes too, as when a training set lacks a rare one.
    """
    names = [name.item() if isinstance(name, np.generic) else name for name in classes]
    if isinstance(allowed, str):
        return _of_scheme(allowed, names)
    rows = allowed.tolist() if hasattr(allowed, "tolist") else allowed
    if isinstance(rows, Iterator):  # it is read again for each fit and each file
        raise ValueError("allowed must be a list of pairs, not an iterator")
    if not np.iterable(rows) or not all(np.iterable(row) and not isinstance(row, str) for row in rows):
        raise ValueError(f"allowed must be a scheme's name, a matrix or a list of pairs, not {allowed!r:.60}")
    rows = list(rows)
    return _of_matrix(rows, len(names)) if _is_matrix(rows, names) else _of_pairs(rows, names, skips_unknown)


def split_tag(tag: str) -> tuple[str, str]:
    """("B", "PER") for "B-PER" or "B_PER". A tag with no such letter, as "O" or "<pad>", is ("O", tag)."""
    match = _TAG.fullmatch(tag)
    return (match[1], match[2] or "") if match else ("O", tag)


def _is_matrix(rows: list[Any], names: list[Any]) -> bool:
    entries = [entry for row in rows for entry in row]
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        return True
    if any(len(row) != 2 for row in rows):
        return True
    if len(rows) != 2 or len(names) != 2 or not all(entry in (0, 1) for entry in entries):
        return False
    if set(names) != {0, 1}:
        return True
    if all(isinstance(row, tuple) for row in rows):
        return False
    raise ValueError("allowed could be a matrix or two pairs: give a matrix as booleans, or pairs as tuples")


def _of_matrix(rows: list[Any], count: int) -> Allowed:
    if len(rows) not in (count, count + 2) or any(len(row) != len(rows) for row in rows):
        raise ValueError(
            f"allowed must be pairs, or a matrix of shape ({count}, {count}) for the {count} classes, "
            f"but has {len(rows)} rows of {len(rows[0])}"
        )
    if not all(entry in (0, 1) for row in rows for entry in row):
        raise ValueError("the matrix `allowed` must hold only True and False, or 1 and 0")
    matrix = np.array(rows, bool)
    if len(matrix) == count:
        return Allowed(np.ones(count, bool), matrix, np.ones(count, bool))
    return _split(matrix)


def _split(matrix: Bools) -> Allowed:
    """From a matrix whose last two states are the start and the end."""
    return Allowed(matrix[-2, :-2].copy(), matrix[:-2, :-2].copy(), matrix[:-2, -1].copy())


def _of_pairs(pairs: list[Any], names: list[Any], skips_unknown: bool) -> Allowed:
    places = {name: at for at, name in enumerate(names)}
    sources, targets = places | {None: -2}, places | {None: -1}
    matrix = np.zeros((len(names) + 2, len(names) + 2), bool)
    matrix[-2] = all(before is not None for before, _ in pairs)
    matrix[:, -1] = all(after is not None for _, after in pairs)
    known = [(before, after) for before, after in pairs if before in sources and after in targets]
    if len(known) < len(pairs) and not (skips_unknown and known):
        unknown = next(name for pair in pairs for name in pair if name not in sources)
        raise ValueError(f"allowed names {unknown!r}, which is not among the classes {names[:20]}")
    for before, after in known:
        matrix[sources[before], targets[after]] = True
    return _split(matrix)


def _of_scheme(name: str, tags: list[Any]) -> Allowed:
    scheme = name.upper()
    if scheme not in SCHEMES:
        hint = '"IOB" can mean IOB1 or IOB2, which is BIO; ' if scheme == "IOB" else ""
        raise ValueError(f"{hint}allowed must be one of {', '.join(SCHEMES)}, not {name!r}")
    roles, kinds = _roles_and_kinds(scheme, tags)
    if scheme == "IOB1":  # B only parts a chunk from one of its own kind
        goes_on, is_open = roles == "B", roles != "O"
    else:
        goes_on, is_open = np.isin(roles, ["I", "E"]), np.isin(roles, ["B", "I"])
    must_go_on = is_open & (len(SCHEMES[scheme]) == 4)
    continues = is_open[:, None] & (kinds[:, None] == kinds)
    return Allowed(~goes_on, np.where(goes_on, continues, ~must_go_on[:, None]), ~must_go_on)


def _roles_and_kinds(scheme: str, tags: list[Any]) -> tuple[Any, Any]:
    """Each tag's letter, in the spelling of BIOES, and its kind of chunk."""
    role_of = dict(zip("O" + SCHEMES[scheme], "OBIES", strict=False))
    if not all(isinstance(tag, str) for tag in tags):
        raise ValueError(f'allowed="{scheme}" needs classes with names, such as "B-PER", not {tags[:6]}')
    letters, kinds = zip(*map(split_tag, tags), strict=True)
    for tag, letter in zip(tags, letters, strict=True):
        if letter not in role_of or (set(letters) == {"O"} and tag != "O"):
            raise ValueError(
                f"the class {tag!r} does not fit {scheme}, whose tags are O or start with one of "
                + ", ".join(f"{each}-" for each in SCHEMES[scheme])
            )
    return np.array([role_of[letter] for letter in letters]), np.array(kinds)
