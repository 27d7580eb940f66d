"""The true Gaussian kernel of a few points, as a matrix."""

import numpy as np

from dualmrf.factors.gaussian.filter import Filter
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import check_memory

_FARTHEST = 200.0  # squared distance, past which the kernel is 0 and not a number that is slow to multiply


class ExplicitFilter(Filter):
    """Its nodes are the points themselves."""

    def __init__(self, features: Floats) -> None:
        """`features` is (n, d)."""
        check_memory(24 * len(features) ** 2, "the kernel's matrix")
        squares = np.zeros((len(features), len(features)))
        for feature in features.T.astype(float):
            squares += np.subtract.outer(feature, feature) ** 2
        kernel = np.exp(-squares / 2, where=squares < _FARTHEST, out=np.zeros_like(squares))
        norms = kernel.sum(axis=1) ** -0.5
        self._matrix = kernel * np.outer(norms, norms)
        self.diagonal = self._matrix.diagonal().copy()
        self.size = self.longest_sum = len(features)

    def spread(self, values: Floats) -> Floats:
        with one_blas_thread():
            return np.asarray(self._matrix @ values)

    def add_rows(self, nodes: Floats, points: slice, scale: float, rows: Floats) -> None:
        rows[:, : nodes.shape[1]] += scale * nodes[points]
