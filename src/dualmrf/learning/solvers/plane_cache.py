"""The planes that each sample's oracle has given, and block pairwise Frank-Wolfe among them.

The dual point is a mixture of each sample's planes. A step moves a share from the lowest plane in the mixture
to the highest that is known (Osokin, Alayrac, Lukasewitz, Dokania and Lacoste-Julien 2016).
"""

from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import SUM_NOISE
from dualmrf.learning.losses.planes import Planes
from dualmrf.learning.objective import DualPoint
from dualmrf.learning.penalties import Penalty, shrunk
from dualmrf.runtime.arrays import Array, Floats, Ints, dot, starts_of
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.random import below, next_state
from dualmrf.runtime.run import check_memory, check_time
from dualmrf.runtime.simd import entry

_PASSES_PER_ROUND = 4  # of which all but the first skip the samples that had nothing to gain
_SLICE_WORK = 3e5  # entries of planes, between two looks at the clock and at the gap
_PATIENCE = 2  # passes of the oracles, for which a plane with no share is kept
_PLANE_OVERHEAD = 20  # in entries
_BYTES_PER_ENTRY = 12
_GROWTH = 3  # of the pool, over what it must hold


class _Vectors(NamedTuple):
    """Sparse vectors that lie anywhere in `places` and `values`."""

    begins: Ints
    ends: Ints
    places: Ints
    values: Floats


class _Mixtures(NamedTuple):
    firsts: Ints  # per sample, and one more: its planes
    vectors: _Vectors
    offsets: Floats
    norms: Floats  # squared
    shares: Floats  # which add up to 1 in each sample


class _Iterate(NamedTuple):
    """The weights follow from the residual, through the penalty with this l2 and l1."""

    residual: Floats
    weights: Floats
    l2: float
    l1: float
    workspace: Floats  # zeros


class PlaneCache:
    """It begins with one plane of zero for each sample: that of its own labels."""

    def __init__(self, samples: int, size: int) -> None:
        """`size` is that of the weights."""
        self._size, self._used = size, 0
        self._idle: Ints = np.zeros(samples, np.int64)  # per plane: the passes since it had a share
        starts, zeros = np.zeros(samples, np.int64), np.zeros(samples)
        empty = _Vectors(starts, starts, np.zeros(0, np.int32), np.zeros(0))
        self._mixtures = _Mixtures(np.arange(samples + 1), empty, zeros, zeros, np.ones(samples))

    @property
    def work(self) -> float:
        """Of one pass, in entries."""
        vectors = self._mixtures.vectors
        return float((vectors.ends - vectors.begins + _PLANE_OVERHEAD).sum())

    def add(self, planes: Planes, weights: Floats) -> Floats:
        """Take a plane for each sample, if it is higher at these weights than all that the sample has.

        Returns by how much each is higher, which may be negative.
        """
        old, starts = self._mixtures, starts_of(planes.sizes)
        vectors = _Vectors(starts[:-1], starts[1:], planes.places, planes.values)
        heights = planes.offsets - _products(vectors, weights)
        gains = heights - np.maximum.reduceat(old.offsets - _products(old.vectors, weights), old.firsts[:-1])
        takers = np.flatnonzero(gains > SUM_NOISE * (np.abs(heights) + np.abs(planes.offsets)))
        self._insert(takers, _chosen(vectors, takers), planes.offsets[takers])
        return gains

    def dual_point(self) -> DualPoint:
        """The mixtures' offset and ψ, added up anew so that steps leave no drift."""
        residual = np.zeros(self._size)
        _add_up(self._mixtures.vectors, self._mixtures.shares, residual)
        return DualPoint(dot(self._mixtures.shares, self._mixtures.offsets), residual)

    def ascend(
        self, residual: Floats, penalty: Penalty, goal: float, most_work: float, rng: np.random.Generator
    ) -> tuple[Floats, float]:
        """Improve the mixtures until their gap is below `goal`, or about `most_work` entries have been read.

        `residual` is theirs plus any constant, and is used up. Returns averaged weights, and the gap.
        """
        weights, gaps = penalty.maximizer(residual), np.zeros(len(self._mixtures.firsts) - 1)
        iterate = _Iterate(residual, weights, float(penalty.l2), float(penalty.l1), np.zeros(self._size))
        order, average, work = np.arange(len(gaps)), np.zeros(self._size), self.work * _PASSES_PER_ROUND
        rounds = int(_SLICE_WORK / work) + 1
        for count in range(1, int(most_work / (rounds * work)) + 2):
            check_time()
            gap = _run_rounds(self._mixtures, iterate, rounds, goal, order, gaps, int(rng.integers(2**63)))
            average += 2 / (count + 1) * (weights - average)
            if gap <= goal:
                break
        is_solved = gap <= goal and rounds > 1  # a small problem, whose last weights are better than any mean
        return (weights if is_solved else average), gap

    def _insert(self, takers: Ints, vectors: _Vectors, offsets: Floats) -> None:
        """Give these samples a plane each, and drop the planes that have long had no share."""
        old, zeros = self._mixtures, np.zeros(len(takers), np.int64)
        idle = np.where(old.shares > 0, 0, self._idle + 1)
        kept = np.flatnonzero(idle <= _PATIENCE)
        pool = self._with_room(_chosen(old.vectors, kept), int((vectors.ends - vectors.begins).sum()))
        new, norms = self._stored(vectors, pool.places, pool.values), np.empty(len(takers))
        _find_norms(new, norms)
        owners = np.append(np.repeat(np.arange(len(old.firsts) - 1), np.diff(old.firsts))[kept], takers)
        order = np.argsort(owners, kind="stable")

        def merged(of_kept: Array, of_new: Array) -> Array:
            return np.append(of_kept, of_new)[order]

        self._idle = merged(idle[kept], zeros)
        self._mixtures = _Mixtures(
            firsts=starts_of(np.bincount(owners)),
            vectors=pool._replace(begins=merged(pool.begins, new.begins), ends=merged(pool.ends, new.ends)),
            offsets=merged(old.offsets[kept], offsets),
            norms=merged(old.norms[kept], norms),
            shares=merged(old.shares[kept], zeros),
        )

    def _with_room(self, vectors: _Vectors, entries: int) -> _Vectors:
        """The same vectors, in a pool that has room for that many more entries."""
        if self._used + entries <= len(vectors.places):
            return vectors
        needed, self._used = int((vectors.ends - vectors.begins).sum()) + entries, 0
        if needed <= 0.75 * len(vectors.places):  # fresh memory is slow to touch, so the gaps are closed up
            order = np.argsort(vectors.begins, kind="stable")
            moved = self._stored(_chosen(vectors, order), vectors.places, vectors.values)
            return _chosen(moved, np.argsort(order))
        size = _GROWTH * needed
        check_memory(_BYTES_PER_ENTRY * size, "the planes of the hinge loss")
        return self._stored(vectors, np.empty(size, np.int32), np.empty(size))

    def _stored(self, vectors: _Vectors, places: Ints, values: Floats) -> _Vectors:
        """Copies of the vectors, at the end of the used part of a pool."""
        starts = self._used + starts_of(vectors.ends - vectors.begins)
        copies, self._used = _Vectors(starts[:-1], starts[1:], places, values), int(starts[-1])
        _copy(vectors, copies)
        return copies


def _chosen(vectors: _Vectors, numbers: Ints) -> _Vectors:
    return vectors._replace(begins=vectors.begins[numbers], ends=vectors.ends[numbers])


def _products(vectors: _Vectors, weights: Floats) -> Floats:
    products = np.empty(len(vectors.begins))
    _find_products(vectors, weights, products)
    return products


@kernel
def _copy(source: _Vectors, target: _Vectors) -> None:
    for vector in range(len(source.begins)):
        shift = source.begins[vector] - target.begins[vector]
        for at in range(target.begins[vector], target.ends[vector]):
            target.places[np.uint64(at)] = entry(source.places, at + shift)
            target.values[np.uint64(at)] = entry(source.values, at + shift)


@kernel
def _find_norms(vectors: _Vectors, norms: Floats) -> None:
    for vector in range(len(norms)):
        norm = 0.0
        for value in vectors.values[vectors.begins[vector] : vectors.ends[vector]]:
            norm += value * value
        norms[vector] = norm


@kernel
def _find_products(vectors: _Vectors, weights: Floats, products: Floats) -> None:
    for vector in range(len(products)):
        products[vector] = _product(vectors, vector, weights)


@inline
def _product(vectors: _Vectors, vector: int, dense: Floats) -> float:
    """In two sums, which the processor overlaps."""
    begin, end, places, values = vectors.begins[vector], vectors.ends[vector], vectors.places, vectors.values
    even = odd = 0.0
    for at in range(begin, end - 1, 2):
        even += entry(values, at) * entry(dense, entry(places, at))
        odd += entry(values, at + 1) * entry(dense, entry(places, at + 1))
    if (end - begin) & 1:
        even += entry(values, end - 1) * entry(dense, entry(places, end - 1))
    return even + odd


@inline
def _add_multiple(vectors: _Vectors, vector: int, factor: float, dense: Floats) -> None:
    for at in range(vectors.begins[vector], vectors.ends[vector]):
        dense[np.uint32(entry(vectors.places, at))] += factor * entry(vectors.values, at)


@kernel
def _add_up(vectors: _Vectors, shares: Floats, sums: Floats) -> None:
    for vector in range(len(shares)):
        if shares[vector]:
            _add_multiple(vectors, vector, shares[vector], sums)


@kernel
def _run_rounds(
    mixtures: _Mixtures, iterate: _Iterate, rounds: int, goal: float, order: Ints, gaps: Floats, seed: int
) -> float:
    """Step in each sample in random order. Returns the sum of their gaps in the last full pass."""
    state, total = np.uint64(seed), 0.0
    for turn in range(rounds * _PASSES_PER_ROUND):
        is_full = turn % _PASSES_PER_ROUND == 0
        for at in range(len(order)):
            state = next_state(state)
            other = at + below(state, len(order) - at)
            sample, order[other] = order[other], order[at]
            order[at] = sample
            if is_full or gaps[sample] > 0:
                gaps[sample] = _step(mixtures, iterate, sample)
        if is_full:
            total = gaps.sum()
            if total <= goal:
                break
    return total


@inline
def _step(mixtures: _Mixtures, iterate: _Iterate, sample: int) -> float:
    """Returns the sample's gap before the step: how far its highest plane lies above its mixture."""
    first, last, shares = mixtures.firsts[sample], mixtures.firsts[sample + 1], mixtures.shares
    if last - first == 1:
        return 0.0
    highest, lowest, mean = -np.inf, np.inf, 0.0
    toward = away = first
    for plane in range(first, last):
        height = mixtures.offsets[plane] - _product(mixtures.vectors, plane, iterate.weights)
        mean += shares[plane] * height
        if height > highest:
            highest, toward = height, plane
        if height < lowest and shares[plane] > 0:
            lowest, away = height, plane
    if not highest > lowest:
        return 0.0
    # The dual's curvature along the step is at most this, and without l1 it is just this.
    curvature = _squared_distance(mixtures, toward, away, iterate.workspace) / iterate.l2
    step = min(shares[away], (highest - lowest) / max(curvature, 1e-300))
    _change_share(mixtures, iterate, toward, step)
    _change_share(mixtures, iterate, away, -step)
    return float(highest - mean)


@inline
def _squared_distance(mixtures: _Mixtures, one: int, other: int, zeros: Floats) -> float:
    _add_multiple(mixtures.vectors, one, 1.0, zeros)
    overlap = _product(mixtures.vectors, other, zeros)
    _add_multiple(mixtures.vectors, one, -1.0, zeros)
    return float(mixtures.norms[one] + mixtures.norms[other] - 2 * overlap)


@inline
def _change_share(mixtures: _Mixtures, iterate: _Iterate, plane: int, change: float) -> None:
    vectors, scale = mixtures.vectors, 1 / iterate.l2
    mixtures.shares[plane] += change
    for at in range(vectors.begins[plane], vectors.ends[plane]):
        place = np.uint32(entry(vectors.places, at))
        iterate.residual[place] += change * entry(vectors.values, at)
        iterate.weights[place] = shrunk(iterate.residual[place], iterate.l1) * scale
