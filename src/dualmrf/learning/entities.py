"""Entities, or chunks, from their tags, and precision and recall as the CoNLL shared tasks count them.

An entity is right only if its kind and both of its ends are (Tjong Kim Sang and Buchholz 2000).
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dualmrf.learning.allowed import split_tag

_OPENING, _CLOSING = set("BSUW"), set("ELSUW")  # the letters of all schemes


class Scores(NamedTuple):
    precision: float
    recall: float
    f1: float
    entities: int  # true ones


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether these are tags like "B-PER" and "O", and not, say, parts of speech."""
    distinct = set(tags) - {"O"}
    return bool(distinct) and all(split_tag(tag)[0] != "O" for tag in distinct)


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """(kind, first token, last token + 1), in any scheme. A tag that continues no entity begins one."""
    first, parts = 0, [("O", ""), *map(split_tag, tags), ("O", "")]
    for at, ((letter_before, kind_before), (letter, kind)) in enumerate(itertools.pairwise(parts)):
        is_apart = "O" in (letter_before, letter) or kind != kind_before
        if is_apart or letter_before in _CLOSING or letter in _OPENING:
            if letter_before != "O":
                yield kind_before, first, at
            first = at


def entity_scores(
    true: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> tuple[Scores, dict[str, Scores]]:
    """The scores of all entities together, and of each kind. A share of none is 0."""
    wanted, found = (
        {
            (kind, number, first, end)
            for number, tags in enumerate(each)
            for kind, first, end in entities(tags)
        }
        for each in (true, predicted)
    )
    counts = [collections.Counter(entity[0] for entity in each) for each in (wanted & found, found, wanted)]
    by_kind = {kind: _scores(*(each[kind] for each in counts)) for kind in sorted(counts[1] | counts[2])}
    return _scores(*(each.total() for each in counts)), by_kind


def _scores(right: int, found: int, wanted: int) -> Scores:
    return Scores(right / max(found, 1), right / max(wanted, 1), 2 * right / max(found + wanted, 1), wanted)
