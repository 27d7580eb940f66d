"""Sum-product messages of a cardinality factor, by a binary tree of counts (Tarlow et al. 2012)."""

import numpy as np

from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.simd import lesser, load, lowest, splat, total
from dualmrf.runtime.transcendental import exp

_WIDTH = 8


def count_messages(unary: Floats, count_costs: Floats) -> Floats:
    """(k, 2): -log Σ exp(-(count's cost + the other variables' costs)), with each variable off and on.

    It takes O(k²) time, because the sums stay in the log domain, where a transform would lose their tails.
    """
    leaves = 1 << (len(unary) - 1).bit_length()
    levels = [np.vstack([unary, np.tile([0, np.inf], (leaves - len(unary), 1))])]
    while len(levels[-1]) > 2:
        size = levels[-1].shape[1]
        padded = np.pad(levels[-1][::2], ((0, 0), (size - 1, size - 1)), constant_values=np.inf)
        levels.append(_correlated(padded, levels[-1][1::2, ::-1]))
    above = np.pad(count_costs, (0, leaves - len(unary)), constant_values=np.inf)[None]
    for level in reversed(levels):
        siblings = level.reshape(-1, 2, level.shape[1])[:, ::-1].reshape(level.shape)
        above = _correlated(above.repeat(2, axis=0), siblings)
    return above[: len(unary)]


def _correlated(long: Floats, short: Floats) -> Floats:
    """Row by row, entry n is -log Σ_j exp(-long[n + j] - short[j])."""
    sums = np.empty((len(long), long.shape[1] - short.shape[1] + 1))
    long, short = (np.pad(each, ((0, 0), (0, _WIDTH)), constant_values=np.inf) for each in (long, short))
    _correlate(long, short, sums)
    return sums


@kernel
def _correlate(long: Floats, short: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        a, b = long[row], short[row]
        for n in range(sums.shape[1]):
            lows, mass = splat(np.inf, a, _WIDTH), splat(0, a, _WIDTH)
            for j in range(0, len(b) - _WIDTH, _WIDTH):
                lows = lesser(load(a, n + j, _WIDTH) + load(b, j, _WIDTH), lows)
            low = lowest(lows)
            for j in range(0, len(b) - _WIDTH if low < np.inf else 0, _WIDTH):
                mass += exp(low - load(a, n + j, _WIDTH) - load(b, j, _WIDTH))
            sums[row, n] = low - np.log(total(mass))
