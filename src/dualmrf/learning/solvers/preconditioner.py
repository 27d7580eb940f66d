"""A block-diagonal preconditioner: the inverse of a loss's estimated Hessian plus the penalty's."""

import numpy as np

from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Bools, Floats
from dualmrf.runtime.run import check_time


class Preconditioner:
    """Multiplies a flat gradient by the inverse of the curvatures, as `new_curvatures` lays them out."""

    def __init__(self, schema: Schema, curvatures: list[Floats], l2: float) -> None:
        self._schema, is_diagonal = schema, curvatures[0].ndim == 2
        self._blocks = [
            _Diagonal(curvature, l2, is_diagonal) if curvature.ndim == 2 else _Matrices(curvature, l2)
            for curvature in curvatures
        ]
        self._centres = True

    def restrict(self, is_free: Bools) -> None:
        """From now on move only these weights, by the inverse of their own part of the Hessian."""
        self._centres = False
        for block, span in zip(self._blocks, self._schema.spans, strict=True):
            block.restrict(is_free[span])

    def __call__(self, gradient: Floats) -> Floats:
        parts: list[Floats] = []
        for at, (block, span) in enumerate(zip(self._blocks, self._schema.spans, strict=True)):
            features, part = self._schema.signature[at][0], gradient[span]
            if self._centres and len(part) and not len(self._schema.pairs_of(at).starts):
                part = block.solve(centred(part.reshape(features, -1)).ravel())
                parts.append(centred(part.reshape(features, -1)))
            else:
                parts.append(block.solve(part))
        return np.concatenate(parts, axis=None)


class _Diagonal:
    def __init__(self, curvature: Floats, l2: float, is_alone: bool) -> None:
        squares, counts = curvature
        floor = 1e-9 * (counts.max(initial=0) or 1)
        scales = np.divide(squares, counts, out=np.ones(len(counts)), where=squares > 0)
        self._whole = 1 / (squares + l2 + floor * scales)
        if is_alone:
            # A diagonal misses that rare features repeat common ones. For features of 0 and 1, this factor
            # makes it the inverse's square root, which takes half the steps.
            self._whole *= np.sqrt(counts + l2 + floor)
        self._inverse = self._whole

    def restrict(self, is_free: Bools) -> None:
        self._inverse = self._whole * is_free

    def solve(self, gradient: Floats) -> Floats:
        return np.asarray(self._inverse * gradient)


class _Matrices:
    """One for each state, over the features."""

    def __init__(self, matrices: Floats, l2: float) -> None:
        mean = matrices.mean(axis=0)  # it stands in for the directions that a state's own rows have missed
        own = np.diag(mean)
        diagonal = l2 + 1e-7 * np.where(own > 0, own, own.max(initial=0) or 1)
        units = (own + diagonal) ** -0.5
        self._scales = np.outer(units, units)  # inverting is accurate once the diagonal is near 1
        self._matrices = (matrices + 0.1 * mean + np.diag(diagonal)) * self._scales
        self._inverses = np.linalg.inv(self._matrices) * self._scales
        self._is_free = np.ones(matrices.shape[:2], bool)

    def restrict(self, is_free: Bools) -> None:
        by_state = is_free.reshape(self._is_free.shape[::-1]).T
        for state in np.flatnonzero((by_state != self._is_free).any(axis=1)):
            check_time()
            free = np.ix_(by_state[state], by_state[state])
            self._inverses[state] = 0
            self._inverses[state][free] = np.linalg.inv(self._matrices[state][free]) * self._scales[free]
        self._is_free = by_state

    def solve(self, gradient: Floats) -> Floats:
        by_state = gradient.reshape(self._is_free.shape[::-1]).T
        return np.asarray(np.matvec(self._inverses, by_state).T.ravel())


def centred(rows: Floats) -> Floats:
    """Shifting a feature's weights for all states alike changes no probability, so optima sum to zero.

    That holds only without l1.
    """
    return np.asarray(rows - rows @ np.full((rows.shape[1], 1), 1 / rows.shape[1]))
