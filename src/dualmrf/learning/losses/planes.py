"""Planes that lie below the samples' hinge losses, each from one labelling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.pairs import Pairs
from dualmrf.runtime.arrays import Floats, Ints, join
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import entry


class Planes(NamedTuple):
    """Plane k is offsets[k] - ⟨w, ψ_k⟩. The vectors ψ are sparse, and lie end to end."""

    offsets: Floats
    sizes: Ints  # the entries of each ψ
    places: Ints  # in the flat weights; int32, and none twice in one ψ
    values: Floats

    @classmethod
    def of_vector(cls, offset: float, vector: Floats) -> "Planes":
        """One plane, from a dense ψ."""
        places = np.flatnonzero(vector != 0)
        return cls(np.array([offset]), np.array([len(places)]), places.astype(np.int32), vector[places])

    @classmethod
    def joined(cls, parts: Sequence["Planes"]) -> "Planes":
        """All of these, in turn."""
        kinds = float, np.int64, np.int32, float
        return cls(*(join([part[at] for part in parts], kind) for at, kind in enumerate(kinds)))

    def total(self, size: int) -> Floats:
        """Σ ψ, for that many weights."""
        return np.bincount(self.places, self.values, size).astype(float, copy=False)


class _Layout(NamedTuple):
    """Where a chain's features go in the flat weights."""

    firsts: Ints  # these three are the tokens' features, as a CSR matrix
    columns: Ints
    data: Floats
    pairs: Pairs
    states: int
    first_transition: int
    is_symmetric: bool


class ChainPlanes:
    """Φ(truth) - Φ(states) for each chain of a batch, in time that follows the tokens where they differ."""

    def __init__(self, batch: SampleBatch, truth: Ints) -> None:
        self._batch, self._truth = batch, truth
        matrix, schema = csr_array(batch.features[0], dtype=float), batch.schema
        self._layout = _Layout(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data,
            schema.pairs, schema.states, schema.spans[1].start, schema.is_symmetric,
        )  # fmt: skip
        self._most_entries = 2 * np.diff(matrix.indptr) + 8  # that a wrong token and its two links bring

    def __call__(self, states: Ints, offsets: Floats, sums: Floats) -> Planes:
        """`offsets` has one entry per chain. `sums` is workspace like the weights, and is zero throughout."""
        batch, room = self._batch, int(self._most_entries[states != self._truth].sum())
        planes = Planes(offsets, np.empty(len(offsets), np.int64), np.empty(room, np.int32), np.empty(room))
        count = _fill(self._layout, batch.starts, batch.weights, self._truth, states, sums, planes)
        return planes._replace(places=planes.places[:count], values=planes.values[:count])


@kernel
def _fill(
    layout: _Layout, starts: Ints, weights: Floats, truth: Ints, states: Ints, sums: Floats, planes: Planes
) -> int:
    """Fill in all but the offsets, and return the number of entries."""
    places, count = planes.places, 0
    for chain in range(len(weights)):
        end, weight = count, weights[chain]
        for token in range(starts[chain], starts[chain + 1]):
            is_wrong = truth[token] != states[token]
            if is_wrong:
                end = _add_token(layout, token, truth[token], weight, sums, places, end)
                end = _add_token(layout, token, states[token], -weight, sums, places, end)
            if token > starts[chain] and (is_wrong or truth[token - 1] != states[token - 1]):
                end = _add_link(layout, truth[token - 1], truth[token], weight, sums, places, end)
                end = _add_link(layout, states[token - 1], states[token], -weight, sums, places, end)
        end = _collect(sums, planes, count, end)
        planes.sizes[chain], count = end - count, end
    return count


@inline
def _add_token(
    layout: _Layout, token: int, state: int, weight: float, sums: Floats, places: Ints, end: int
) -> int:
    """Add to `sums`, list the places from `end` on, and return the new end."""
    for at in range(layout.firsts[token], layout.firsts[token + 1]):
        place = _place_of(layout, entry(layout.columns, at), state)
        if place >= 0:
            sums[place] += weight * entry(layout.data, at)
            places[end] = place
            end += 1
    return end


@inline
def _place_of(layout: _Layout, feature: int, state: int) -> int:
    """-1 if the pair has no weight."""
    if not len(layout.pairs.starts):
        return feature * layout.states + state
    for place in range(layout.pairs.starts[feature], layout.pairs.starts[feature + 1]):
        if entry(layout.pairs.states, place) == state:
            return place
    return -1


@inline
def _add_link(
    layout: _Layout, before: int, after: int, weight: float, sums: Floats, places: Ints, end: int
) -> int:
    """Half goes to the transition, and half to it again or to its reverse."""
    places[end] = layout.first_transition + before * layout.states + after
    places[end + 1] = places[end] + layout.is_symmetric * (after - before) * (layout.states - 1)
    sums[places[end]] += weight / 2
    sums[places[end + 1]] += weight / 2
    return end + 2


@inline
def _collect(sums: Floats, planes: Planes, begin: int, end: int) -> int:
    """Move the sums at these listed places into the planes, without repeats or zeros. Returns their end."""
    count = begin
    for at in range(begin, end):
        place = entry(planes.places, at)
        planes.places[count], planes.values[count] = place, sums[place]
        count += sums[place] != 0
        sums[place] = 0
    return count
