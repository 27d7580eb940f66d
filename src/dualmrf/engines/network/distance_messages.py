"""Min-sum messages of distance costs in O(L) time: duals[target] = -min (weight * cost + the source's λ).

A record is (target, numbers, target's label count, source, source's label count), and costs[numbers] holds
the weight and then the cap.

They are the distance transforms of Felzenszwalb and Huttenlocher (2006).
"""

import numpy as np

from dualmrf.engines.convolution import convolve_linear
from dualmrf.engines.network.fetching import fetch_ahead
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry, fields, lane, lesser, load, lowest, splat, store


@kernel
def send_potts(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For the cost weight * cap of any disagreement, between variables with equally many labels."""
    for at in range(0, len(tasks), 5):
        fetch_ahead(tasks, at, 5, 3, costs, duals)
        target, numbers, size, source, _ = fields(tasks, at, 5)
        low = splat(np.inf, duals, width)
        for label in range(0, size - width, width):
            low = lesser(load(duals, source + label, width), low)
        low = lesser(load(duals, source + size - width, width), low)  # overlaps, to stay out of the padding
        truncation = lowest(low) + entry(costs, numbers) * entry(costs, numbers + 1)
        for label in range(0, size, width):
            store(duals, target + label, -lesser(load(duals, source + label, width), truncation))
    return 0.0


@kernel
def send_linear(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For the cost weight * min(|a - b|, cap), by a pass in each direction."""
    for at in range(0, len(tasks), 5):
        target, numbers, columns, source, rows = fields(tasks, at, 5)
        for label in range(max(rows, columns)):
            scratch[label] = entry(duals, source + label) if label < rows else np.inf
        weight = splat(entry(costs, numbers), costs, 1)
        cap = entry(costs, numbers + 1)
        count = max(rows, columns)
        low = lane(convolve_linear(scratch, 0, count, weight, cap, scratch[count:], 1), 0)
        for label in range(0, columns, width):
            store(duals, target + label, -(load(scratch, label, width) + low))
    return 0.0


@kernel
def send_quadratic(tasks: Ints, costs: Floats, duals: Floats, scratch: Floats, width: int) -> float:
    """For the cost weight * min((a - b)², cap), by the lower envelope of parabolas."""
    for at in range(0, len(tasks), 5):
        target, numbers, columns, source, rows = fields(tasks, at, 5)
        weight, heights = entry(costs, numbers), duals[source : source + rows]
        centres, beginnings = scratch[:rows], scratch[rows:]
        count, low = _lower_envelope(heights, weight, centres, beginnings)
        truncation, piece = low + weight * entry(costs, numbers + 1), 0
        for label in range(columns):
            value = _parabola(heights, weight, centres[piece], label)
            while piece + 1 < count and _parabola(heights, weight, centres[piece + 1], label) <= value:
                piece += 1
                value = _parabola(heights, weight, centres[piece], label)
            duals[target + label] = -lesser(value, truncation)
    return 0.0


@inline
def _parabola(heights: Floats, weight: float, centre: float, label: int) -> float:
    return float(entry(heights, int(centre)) + weight * ((label - centre) * (label - centre)))


@inline
def _lower_envelope(heights: Floats, weight: float, centres: Floats, beginnings: Floats) -> tuple[int, float]:
    """List the parabolas that are lowest somewhere (Felzenszwalb and Huttenlocher 2012).

    Returns their number, and the least height.
    """
    count, low, centres[0] = 0, np.inf, 0
    for label in range(len(heights)):
        if heights[label] == np.inf:
            continue
        low, crossing = lesser(heights[label], low), -np.inf
        while count:
            last = centres[count - 1]
            crossing = (
                (heights[label] - entry(heights, int(last))) / (weight * (label - last)) + label + last
            ) / 2
            if crossing > beginnings[count - 1]:
                break
            count, crossing = count - 1, -np.inf
        centres[count], beginnings[count] = label, crossing
        count += 1
    return count, low
