"""What every way of multiplying by a Gaussian kernel's matrix offers."""

import abc
import functools

import numpy as np

from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.row_vectors import padded
from dualmrf.runtime.run import thread_count
from dualmrf.runtime.threads import for_each

_BLOCK_ENTRIES = 2**18  # of the results that a thread works on at a time, so that they stay in its cache


class Filter(abc.ABC):
    """The n × n matrix A = N K N, where K is near exp(-|f_i - f_j|² / 2), and N = diag(K 1)^(-1/2).

    A is symmetric and has no negative entry, whatever the approximation. It is applied in the values'
    precision, in two steps: `spread` leaves sums at a few nodes, and `add_rows` reads the results from those.
    """

    size: int  # n
    diagonal: Floats  # (n,): A_ii
    longest_sum: int  # at least the roundings on the way from a value to a result
    granule = 1  # `add_rows` takes ranges that begin and end at multiples of this

    @abc.abstractmethod
    def spread(self, values: Floats) -> Floats:
        """The nodes' values, from the points' (n, columns)."""

    @abc.abstractmethod
    def add_rows(self, nodes: Floats, points: slice, scale: float, rows: Floats) -> None:
        """Add scale * (A @ values)[points] to `rows`, which is (points, padded(columns))."""

    def row_sums(self) -> Floats:
        """(n,): A @ 1."""
        nodes, sums = self.spread(np.ones((self.size, 1))), np.empty(self.size)

        def read(points: slice) -> None:
            rows = np.zeros((points.stop - points.start, padded(1)))
            self.add_rows(nodes, points, 1.0, rows)
            sums[points] = rows[:, 0]

        for_each(read, blocks_of(self.size, padded(1), self.granule), thread_count())
        return sums

    @functools.cached_property
    def degrees(self) -> Floats:
        """(n,): the sum of A_ij over j ≠ i."""
        return np.asarray(np.maximum(self.row_sums() - self.diagonal, 0))

    @functools.cached_property
    def pair_total(self) -> float:
        """The sum of A_ij over all pairs i < j."""
        return float(self.degrees.sum()) / 2


def blocks_of(count: int, width: int, granule: int = 1) -> list[slice]:
    """Ranges that cover `count` points, each with few enough rows of that width to stay in the cache."""
    step = max(_BLOCK_ENTRIES // width // granule, 1) * granule
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]
