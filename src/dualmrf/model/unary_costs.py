"""The part of a model that keeps its variables' own costs: all of them, or only the allowed ones."""

import functools

import numpy as np

from dualmrf.model.lattice import Lattice
from dualmrf.model.sparse_unary import FEWEST_LABELS, LARGEST_SHARE, SparseUnary
from dualmrf.runtime.arrays import Floats, Ints, starts_of
from dualmrf.runtime.run import check_memory


class UnaryCosts:
    """A base class of `Model`, which describes the attributes."""

    num_labels: Ints
    lattice: Lattice | None
    _label_starts: Ints | None
    _sparse_unary: SparseUnary | None = None
    _forbidden = 0  # the infs among the stored unary costs, at most, as far as they came by `add_unary`

    @property
    def num_variables(self) -> int:
        """n, the number of variables. On a grid, the cells outside the mask do not count."""
        return len(self.num_labels)

    @property
    def max_labels(self) -> int:
        """L, the largest number of labels of any variable."""
        return int(self.num_labels.max(initial=1))

    @property
    def label_starts(self) -> Ints:
        """(n + 1,): where each variable's costs begin in `unary`."""
        if self._label_starts is None:
            self._label_starts = starts_of(self.num_labels)
        return self._label_starts

    @functools.cached_property
    def unary(self) -> Floats:
        """Only a model with sparse costs gets here. It is dense from then on, since callers may write."""
        assert self._sparse_unary is not None
        check_memory(8 * self.total_labels, "a cost for every label")
        return self._sparse_unary.dense(self.total_labels)

    @property
    def sparse_unary(self) -> SparseUnary | None:
        """The unary costs, if only the allowed ones are stored."""
        return None if "unary" in vars(self) else self._sparse_unary

    @property
    def stored_unary(self) -> Floats:
        """Every finite unary cost, perhaps among infs, without saying whose it is."""
        return self.sparse_unary.costs if self.sparse_unary else self.unary

    @property
    def total_labels(self) -> int:
        """The size of `unary`."""
        return int(self.label_starts[-1]) if self.sparse_unary else self.unary.size

    def unary_at(self, positions: Ints) -> Floats:
        """unary[positions], in float64: (k,) -> (k,)."""
        if self.sparse_unary:
            return self.sparse_unary.at(positions)
        return self.unary[positions].astype(np.float64)

    def allowed_unary(self) -> SparseUnary:
        """The finite unary costs and their positions."""
        return self.sparse_unary.allowed() if self.sparse_unary else SparseUnary.of(self.unary)

    def store_sparsely(self) -> None:
        """From now on store only the allowed labels' costs, if those are few of many. Grids stay dense."""
        if self.total_labels >= FEWEST_LABELS and not self.lattice:
            allowed = int(np.count_nonzero(self.stored_unary < np.inf))
            self._forbidden = self.total_labels - allowed
            if allowed <= LARGEST_SHARE * self.total_labels:
                self._sparse_unary, self._forbidden = self.allowed_unary(), 0
                vars(self).pop("unary", None)

    def _add_to_unary(self, variables: Ints, costs: Floats) -> None:
        if self.sparse_unary:
            self.sparse_unary.add(self._positions(variables, costs.shape[1]), costs.ravel())
        else:
            self._add_to_dense(variables, costs)
        if costs.shape[1] * LARGEST_SHARE >= 1:
            self._forbidden += int(np.count_nonzero(costs == np.inf))
            enough = 0.25 if self.sparse_unary else 1 - LARGEST_SHARE
            if self._forbidden >= enough * self.stored_unary.size:
                self.store_sparsely()

    def _add_to_dense(self, variables: Ints, costs: Floats) -> None:
        self.unary = self.unary.astype(np.float64, copy=False)
        if costs.size == len(self.unary) and np.array_equal(variables, np.arange(self.num_variables)):
            self.unary += costs.ravel()
        else:
            np.add.at(self.unary, self._positions(variables, costs.shape[1]), costs.ravel())

    def _positions(self, variables: Ints, count: int) -> Ints:
        return np.ravel(self.label_starts[variables, None] + np.arange(count))
