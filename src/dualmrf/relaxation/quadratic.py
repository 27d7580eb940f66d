"""A convex quadratic that equals unary and fully connected costs at every labelling.

To Σ A_ij x_i' C x_j over the pairs, add d_i (x_i' M x_i - diag(M) · x_i) / 2 for each variable, where
d_i = Σ A_ij over j ≠ i, and M is the matrix absolute value of C. That is 0 at a labelling. Since D + A and
D - A are positive semidefinite, the sum is convex. For Potts's cost it is the Laplacian form, as in
Ravikumar and Lafferty (2006) and Desmaison et al. (2016).

It is minimised by Frank-Wolfe with a Euclidean term in the oracle (Lê-Huu and Alahari 2021).
"""

from dataclasses import dataclass

import numpy as np

from dualmrf.certificate.round_off import SUM_NOISE
from dualmrf.model.long_range import LongRange
from dualmrf.optimize.frank_wolfe import Stepper
from dualmrf.runtime.arrays import Floats, dot
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import check_memory, thread_count
from dualmrf.runtime.threads import in_ranges


class ConvexRelaxation:
    """constant + linear · x + x · H x / 2, on distributions `x`, (n, L)."""

    def __init__(self, unary: Floats, long_range: LongRange, start: Floats) -> None:
        """`unary` is flat, and `start` has no weight where it is inf."""
        check_memory(64 * start.size, "the relaxation of the fully connected terms")
        self._long_range, self._unary, self._stepper = long_range, unary, Stepper(1, "line-search")
        self._identity_part, self._curvatures = np.zeros((2, len(start)))
        self._matrix_parts: list[tuple[Floats, Floats]] = []
        self._linear = np.zeros(start.shape)  # apart from the unary costs, which may be inf
        for gaussian, cost in long_range.terms:
            self._add_curvature(gaussian.degrees, cost)
        self.x = start / start.sum(axis=1, keepdims=True, dtype=float)
        self._product = self._times_hessian(self.x)

    def tangent(self) -> tuple[float, Floats]:
        """A constant and flat unary costs, whose sum is nowhere above the energy, round-off included."""
        long_range, slopes = self._long_range, self._linear + self._product
        round_off = 16 * long_range.round_off(float) * self.x.shape[1]  # M can be L times as large as C
        with rounding_down():
            costs = self._unary + slopes.ravel()
        return long_range.constant - dot(self.x, self._product) / 2 - round_off, costs

    def advance(self) -> float:
        """Take a step, for when no other factor ties the variables. Returns the Frank-Wolfe gap before it."""
        direction, unary = np.empty_like(self.x), self._unary.reshape(self.x.shape)
        sums = np.empty((2, len(direction)))

        def aim(begin: int, end: int) -> None:
            own, room = slice(begin, end), np.empty(unary.shape[1])
            slopes = unary[own], self._linear[own], self._product[own]
            _aim(
                *slopes, self._curvatures[own], self.x[own], room, direction[own], sums[0, own], sums[1, own]
            )

        in_ranges(aim, len(direction), thread_count())
        slope, gap = sums.sum(axis=1).tolist()
        self._stepper.move(self._segment(direction, slope))
        return float(gap)

    def move_toward(self, vertex: Floats, share: float) -> None:
        """Step toward a labelling's rows of 0 and 1, (n, L)."""
        self._segment(vertex - self.x, 0.0).take(share)

    def _segment(self, direction: Floats, slope: float) -> "_Segment":
        product = self._times_hessian(direction)
        return _Segment((self.x, self._product), (direction, product), slope, dot(direction, product))

    def _add_curvature(self, degrees: Floats, cost: Floats | float) -> None:
        if isinstance(cost, np.ndarray):
            matrix, largest = _absolute_value(cost)
            self._matrix_parts.append((degrees[:, None], matrix))
            self._linear -= np.outer(degrees, matrix.diagonal() / 2)
        else:
            largest = abs(cost)
            self._identity_part += largest * degrees
            self._linear -= largest / 2 * degrees[:, None]
        self._curvatures += largest * degrees

    def _times_hessian(self, rows: Floats) -> Floats:
        product = self._long_range.fields(rows)
        _add_rows(self._identity_part, rows, product)
        for degrees, matrix in self._matrix_parts:
            product += degrees * (rows @ matrix)
        return product


@dataclass
class _Segment:
    """x and H x, and how both change along it."""

    arrays: tuple[Floats, Floats]
    changes: tuple[Floats, Floats]
    first_slope: float
    curvature: float
    longest: float = 1.0

    def slope(self, step: float) -> float:
        return self.first_slope + step * self.curvature

    def take(self, step: float) -> None:
        steps = np.full(len(self.arrays[0]), step)
        for array, change in zip(self.arrays, self.changes, strict=True):
            _add_rows(steps, change, array)


def _absolute_value(table: Floats) -> tuple[Floats, float]:
    """M and its largest eigenvalue. Only differences of distributions matter, so the table is centred."""
    centring = np.eye(len(table)) - 1 / len(table)
    values, vectors = np.linalg.eigh(centring @ table @ centring)
    sizes = np.abs(values) + SUM_NOISE * len(table) * np.abs(table).max()
    matrix = vectors * sizes @ vectors.T
    return (matrix + matrix.T) / 2, float(sizes.max())


@kernel
def _add_rows(scales: Floats, rows: Floats, target: Floats) -> None:
    for point in range(len(rows)):
        for label in range(rows.shape[1]):
            target[point, label] += scales[point] * rows[point, label]


@kernel
def _aim(
    unary: Floats, linear: Floats, product: Floats, curvatures: Floats, x: Floats,
    gradient: Floats, direction: Floats, slopes: Floats, gaps: Floats,
) -> None:  # fmt: skip
    """Aim each variable at the minimum of its own quadratic, with the others held."""
    for point in range(len(x)):
        low, target = np.inf, direction[point]
        for label in range(len(gradient)):
            gradient[label] = unary[point, label] + linear[point, label] + product[point, label]
            low = min(low, gradient[label])
        reach = 1 / max(curvatures[point], 1e-200)
        for label in range(len(gradient)):
            gradient[label] -= low
            target[label] = x[point, label] - min(gradient[label] * reach, 2.0)
        level = _simplex_level(target)
        slope = gap = 0.0
        for label in range(len(gradient)):
            target[label] = max(target[label] - level, 0.0) - x[point, label]
            if gradient[label] < np.inf:
                slope += gradient[label] * target[label]
                gap += gradient[label] * x[point, label]
        slopes[point], gaps[point] = slope, gap


@inline
def _simplex_level(values: Floats) -> float:
    """The level above which the values' parts sum to 1 (Michelot 1986). The largest value is at least 0."""
    level, count = -1.0, len(values) + 1
    while True:
        above, mass = 0, 0.0
        for value in values:
            above += value > level
            mass += value if value > level else 0.0
        if above >= count:
            return level
        level, count = (mass - 1) / above, above
