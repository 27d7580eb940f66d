"""A general set of features for tagging words, after Sha and Pereira 2003 and Ratinov and Roth 2009.

Saved taggers depend on every name and value here, so a change needs a new VERSION beside this one.
"""

import functools
import itertools
import unicodedata
from collections.abc import Sequence

VERSION = 1
_REACH = 2  # tokens to each side
_OUTSIDE = " "  # past the ends of a sentence
_SPELLING = "word", "prefix 1", "prefix 2", "prefix 3", "suffix 1", "suffix 2", "suffix 3", "suffix 4"


def token_features(words: Sequence[str], *columns: Sequence[str]) -> list[dict[str, str]]:
    """A dict for each word of a sentence. Further columns, such as parts of speech, go with the words."""
    words = _composed(words)
    lowered, shapes = [word.lower() for word in words], list(map(_shape, words))
    features = dict(zip(_SPELLING, zip(*map(_spelling, words), strict=True), strict=False))
    features["bias"] = ("",) * len(words)
    features |= _windows("lower", lowered, 1, _REACH) | _windows("lower", lowered, 2, 1)
    features |= _windows("shape", shapes, 1, 1) | _windows("shape", shapes, 3, 1)
    features |= _windows("ending", [word[-3:] for word in lowered], 1, 1)
    del features["ending 0"]  # it is among the suffixes
    for number, column in enumerate(map(_composed, columns), 1):
        for length in 1, 2, 3:
            features |= _windows(f"column {number}", column, length, _REACH)
        for name, values in _windows(f"lower and column {number}", column, 1, 1).items():
            features[name] = tuple(map("|".join, zip(lowered, values, strict=True)))
    return [dict(zip(features, values, strict=True)) for values in zip(*features.values(), strict=True)]


def _composed(texts: Sequence[str]) -> list[str]:
    """An accent may be typed as part of its letter, or after it."""
    return [unicodedata.normalize("NFC", text) for text in texts]


def _windows(name: str, values: Sequence[str], length: int, reach: int) -> dict[str, tuple[str, ...]]:
    """For each run of that many neighbours within `reach` of a token: its values at every token."""
    padded = [*[_OUTSIDE] * reach, *values, *[_OUTSIDE] * reach]
    runs = tuple("|".join(padded[at : at + length]) for at in range(len(padded) - length + 1))
    return {
        f"{name} {first - reach}" + "+" * (length - 1): runs[first : first + len(values)]
        for first in range(2 * reach + 2 - length)
    }


@functools.lru_cache(100_000)
def _spelling(word: str) -> tuple[str, ...]:
    lowered = word.lower()
    return word, *(lowered[:length] for length in (1, 2, 3)), *(lowered[-length:] for length in (1, 2, 3, 4))


@functools.lru_cache(100_000)
def _shape(word: str) -> str:
    """Each run of capitals, other letters or digits as one sign: "McDonald's" gives "XxXx'x"."""
    signs = (
        "X" if each.isupper() else "x" if each.isalpha() else "9" if each.isdigit() else each for each in word
    )
    return "".join(sign for sign, _ in itertools.groupby(signs))
