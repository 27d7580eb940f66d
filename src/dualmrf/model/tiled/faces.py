"""The edges that lead from a tile into its neighbours.

Both tiles list the edges between them in the same order, so what crosses a face is a bare array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Array, Bools, Floats, Ints


class Sent(NamedTuple):
    """A value for each of a tile's crossing edges, for its neighbours to read."""

    spans: dict[int, slice]  # of the edges into each neighbour, by its number
    values: Array


class Faces(NamedTuple):
    """m crossing edges, neighbour by neighbour."""

    number: int  # the tile's
    spans: dict[int, slice]
    cells: Ints  # (m,): the ends in this tile, flat
    weights: Floats
    is_tail: Bools  # whether that end is the edge's first cell

    def send(self, values: Array) -> Sent:
        """Values (m, ...) of this tile's ends."""
        return Sent(self.spans, values)

    def receive(self, own: Sent, neighbours: Sequence[Sent]) -> Array:
        """The values (m, ...) of the far ends, from what all the neighbours sent, in ascending order."""
        return np.concatenate(
            [own.values[:0], *(each.values[each.spans[self.number]] for each in neighbours)]
        )

    def by_role(self, own: Floats, far: Floats) -> tuple[Floats, Floats]:
        """Values (m, L) at the edges' first cells, and at their second. Both tiles come to the same."""
        return np.where(self.is_tail[:, None], own, far), np.where(self.is_tail[:, None], far, own)

    def own_side(self, values: Floats) -> Floats:
        """From values at both ends, (m, 2, L), those at the ends here."""
        return np.asarray(values[np.arange(len(values)), 1 - self.is_tail])

    def keep_still(self, new: Floats, old: Floats, least: Floats | float) -> bool:
        """Put the old values back on each face where none has moved by more than `least`. True if all are."""
        is_moved = np.abs(new - old) > least
        still = [span for span in self.spans.values() if not is_moved[span].any()]
        for span in still:
            new[span] = old[span]
        return len(still) == len(self.spans)

    def edge_costs(self, table: Floats, own: Ints, far: Ints) -> Floats:
        """Of the edges that start here, given the labels (m,) of both ends. So each counts in one tile."""
        return np.asarray(self.weights[self.is_tail] * table[own[self.is_tail], far[self.is_tail]])

    def costs_given(self, table: Floats, far: Ints) -> Floats:
        """(m, L): what each edge costs at each label of its end here, given the far ends' labels."""
        return np.asarray(self.weights[:, None] * np.array([table, table.T])[1 * self.is_tail, far])

    def add_to(self, unary: Floats, costs: Floats) -> Floats:
        """A float64 copy of a tile's costs (cells, L), with costs (m, L) added at the edges' ends."""
        total = unary.astype(np.float64)
        np.add.at(total, self.cells, costs)
        return total
