"""What the options of `dualmrf segment` say in words: numbers, areas, and which class is inside which."""

import re

from dualmrf.imaging.areas import Amount, Area

_WITH_UNIT = re.compile(r"[\d.]+(e[+-]?\d+)?\s*(%|[a-zµμ]{2}\^?[23²³]?)", re.IGNORECASE)


def numbers(text: str | None, option: str) -> list[float] | None:
    """The numbers in "1,2.5,3"."""
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{option} takes numbers with commas between them, not {text!r}") from None


def areas(texts: list[str], classes: range) -> dict[int, Area]:
    """{class: a target or (least, most)} from texts such as "12%" or "2=:5mL". `classes` as written."""
    found: dict[int, Area] = {}
    for text in texts:
        number, _, amounts = text.rpartition("=")
        label = _class(number or "1", classes, "--area")
        if label in found:
            raise ValueError(f"--area names class {label + classes.start} twice; give a range as LEAST:MOST")
        try:
            found[label] = _area(amounts)
        except ValueError:
            raise ValueError(
                f"--area takes a target (5000, 12%, 3mL) or a range (4000:6000, 2=:500mm3), not {text!r}"
            ) from None
    return found


def _area(text: str) -> Area:
    if ":" not in text:
        return _amount(text)
    least, most = (_amount(word) if word.strip() else None for word in text.split(":"))
    return least, most


def _amount(word: str) -> Amount:
    """Cells, a fraction, or text with a unit, which `segment` reads."""
    word = word.strip()
    if _WITH_UNIT.fullmatch(word):
        return word
    return int(word) if word.isdecimal() else float(word)


def needs_spacing(area: dict[int, Area]) -> bool:
    """Whether any amount is in a physical unit."""
    amounts = [each for given in area.values() for each in (given if isinstance(given, tuple) else (given,))]
    return any(isinstance(each, str) and not each.endswith("%") for each in amounts)


def nesting(texts: list[str], classes: range) -> dict[int, int]:
    """{inner class: outer class} from texts such as "2=1". `classes` as written."""
    found: dict[int, int] = {}
    for text in texts:
        if text.count("=") != 1:
            raise ValueError(f"--inside takes INNER=OUTER, such as 2=1, not {text!r}")
        inner, outer = (_class(word, classes, "--inside") for word in text.split("="))
        if found.setdefault(inner, outer) != outer:
            raise ValueError(f"--inside puts class {inner + classes.start} inside two classes")
    return found


def _class(word: str, classes: range, option: str) -> int:
    if not word.strip().isdecimal() or int(word) not in classes:
        raise ValueError(
            f"{option} takes class numbers from {classes.start} to {classes.stop - 1}, not {word!r}"
        )
    return classes.index(int(word))
