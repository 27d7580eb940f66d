"""How large each class may be, in cells, shares of the region, or physical units."""

import math
import re
from collections.abc import Mapping

import numpy as np

from dualmrf.factors.cardinality import Cardinality
from dualmrf.map.band.counts import CountCosts
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import check_number

Amount = float | str
Area = Amount | tuple[Amount | None, Amount | None]

_STIFFNESS = 20  # missing a target by a tenth makes each further cell cost 4
_UNITS = {"mm2": (2, 1), "cm2": (2, 100), "mm3": (3, 1), "cm3": (3, 1e3), "cc": (3, 1e3), "ml": (3, 1e3)}
_UNITS |= {"um2": (2, 1e-6), "um3": (3, 1e-9)}


def count_costs(
    area: Area | Mapping[int, Area], classes: Ints, marked: Ints, size: int, spacing: Floats | None
) -> CountCosts:
    """For a region of `size` cells, in which marked[l] are known to be of class classes[l]."""
    costs = CountCosts(
        np.zeros(len(classes)), np.full(len(classes), float(size)), np.full(len(classes), np.inf)
    )
    for number, wanted in (area if isinstance(area, Mapping) else {1: area}).items():
        if number not in classes.tolist():
            raise ValueError(
                f"there is an area for class {number!r}, which the hints do not mark; "
                f"the classes are {classes.tolist()}"
            )
        label, is_range = classes.tolist().index(number), isinstance(wanted, tuple | list)
        low, high = _limits(wanted, size, spacing)
        least, most = int(marked[label]), int(size - marked.sum() + marked[label])
        if max(low, least) > min(high, most) or (is_range and np.ceil(low) > high):
            words = f"from {low:.10g} to {high:.10g}" if is_range else f"of {low:.10g}"
            raise ValueError(
                f"an area {words} is impossible: the image and hints allow {least} to {most} pixels"
            )
        if is_range:
            low, high = np.ceil(low), min(np.floor(high), size)
        costs.low[label], costs.high[label] = low, high
        costs.stiffness[label] = np.inf if is_range else _STIFFNESS / max(low, 1)
    lows, highs = costs.hard_limits()
    if np.maximum(lows, marked).sum() > size or highs.sum() < size:
        raise ValueError(f"the areas are impossible together: the classes must share {size} pixels")
    return costs


def cardinalities(costs: CountCosts, size: int) -> list[Cardinality]:
    """The same costs as factors on all cells of the region."""
    factors = []
    for label in costs.limited(size).tolist():
        counts = np.arange(size + 1.0)
        misses = (counts - counts.clip(costs.low[label], costs.high[label])) ** 2
        factors.append(
            Cardinality(np.multiply(misses, costs.stiffness[label], out=misses, where=misses > 0), label)
        )
    return factors


def _limits(area: Area, size: int, spacing: Floats | None) -> tuple[float, float]:
    """In cells. A target is both."""
    if not isinstance(area, tuple | list):
        return (_cells(area, size, spacing),) * 2
    if len(area) != 2:
        raise ValueError(f"area must be a target or (least, most), not {area}")
    least, most = area
    low = 0 if least is None else _cells(least, size, spacing)
    is_to_all = most == 1 and isinstance(least, float) and 0 < least < 1  # after a fraction, 1 is one too
    if most is None or is_to_all:
        return low, size
    high = _cells(most, size, spacing)
    if low > high:
        raise ValueError(f"the area's least, {low:.10g} pixels, is above its most, {high:.10g}")
    return low, high


def _cells(amount: Amount, size: int, spacing: Floats | None) -> float:
    if not isinstance(amount, str):
        check_number("area", amount, 0)
        is_fraction = amount < 1 or (amount == 1 and not isinstance(amount, int | np.integer))
        return round(amount * size) if is_fraction else amount
    text = amount.lower().translate(str.maketrans("²³µμ", "23uu", " ^"))
    found = re.fullmatch(rf"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)(%|{'|'.join(_UNITS)})", text)
    if not found:
        raise ValueError(
            f'an area must be a number, or text such as "12%", "40mm2", "500mm3" or "3mL", not {amount!r}'
        )
    if found[2] == "%":
        return round(float(found[1]) * size / 100)
    dimensions, factor = _UNITS[found[2]]
    if spacing is None or len(spacing) != dimensions:
        raise ValueError(
            f"an area of {amount} needs an image of {dimensions} dimensions, and its spacing in mm"
        )
    return round(float(found[1]) * factor / math.prod(spacing.tolist()), 6)
