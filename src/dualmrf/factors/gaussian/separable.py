"""A Gaussian of the positions on a grid, which is a product of one small band matrix per axis.

A wide kernel is applied on a coarser grid of nodes, so its cost does not grow with its width.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from dualmrf.factors.gaussian.filter import Filter, blocks_of
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.row_vectors import Lanes, lanes_for, load_up_to, padded, store_up_to, width_of
from dualmrf.runtime.run import check_memory, thread_count
from dualmrf.runtime.simd import entry, load, multiply_add, prefetch, splat, store
from dualmrf.runtime.threads import for_each

_NODE_SPACING = 0.9  # in widths of the kernel
_REACH = 3.2  # likewise: the Gaussian is cut off past this
_LONG_ROW = 32
_AHEAD = 256  # entries, which are fetched before they are needed
_UNEVEN = 0.01  # of a step, by which rounding may have moved a position


class _Band(NamedTuple):
    """Row r of the matrix has `weights[r]` from the column `starts[r]` on."""

    starts: Ints
    weights: Floats

    def times(self, vector: Floats) -> Floats:
        """The product with a vector, (columns,) -> (rows,)."""
        return np.asarray((self.weights * vector[self.columns]).sum(axis=1))

    @property
    def columns(self) -> Ints:
        """The column of each of the `weights`."""
        return self.starts[:, None] + np.arange(self.weights.shape[1])

    def scaled(self, factors: Floats) -> "_Band":
        """With each column multiplied by its factor."""
        return _Band(self.starts, self.weights * factors[self.columns])

    def rows(self, chosen: slice) -> "_Band":
        """The matrix of some of the rows."""
        return _Band(self.starts[chosen], self.weights[chosen])


class _Axis(NamedTuple):
    """The normalised kernel along one axis is `up` times `blur` times `down`."""

    down: _Band  # from cells to nodes: the transpose of `up`
    blur: _Band
    up: _Band  # from nodes to cells, by linear interpolation
    diagonal: Floats

    def row_sums(self) -> Floats:
        """(cells,)."""
        return self.up.times(self.blur.times(self.down.times(np.ones(len(self.diagonal)))))


def grid_steps(features: Floats) -> list[float] | None:
    """How far a step along each axis moves the features, (*shape, d), if they are only even positions."""
    ndim, lines = features.ndim - 1, []
    corner = features[(0,) * ndim]
    for axis in range(ndim):
        line = features[(0,) * axis + (slice(None),) + (0,) * (ndim - axis - 1)] - corner
        step = line[-1].astype(float) / max(len(line) - 1, 1)
        if np.abs(line - np.outer(np.arange(len(line)), step)).max() > _UNEVEN * np.abs(step).max():
            return None
        lines.append(step)
    moves = np.array(lines) != 0  # (axes, features)
    if moves.sum(axis=0).max() > 1:
        return None
    for feature, moving in zip(np.moveaxis(features, -1, 0), moves.T, strict=True):
        if not (feature == feature[tuple(slice(None if each else 1) for each in moving)]).all():
            return None
    return [float(np.linalg.norm(step)) for step in lines]


class SeparableFilter(Filter):
    """Its nodes are a grid, (*nodes per axis, padded columns)."""

    def __init__(self, shape: tuple[int, ...], steps: list[float]) -> None:
        """`steps` is as from `grid_steps`."""
        kept = [axis for axis, length in enumerate(shape) if length > 1]
        self._shape = tuple(shape[axis] for axis in kept)
        self._axes = [_axis(shape[axis], steps[axis]) for axis in kept]
        self.diagonal = functools.reduce(np.multiply.outer, [axis.diagonal for axis in self._axes]).ravel()
        self.longest_sum = sum(
            axis.down.weights.shape[1] + axis.blur.weights.shape[1] + 6 for axis in self._axes
        )
        self.size, self.granule = math.prod(shape), math.prod(self._shape[1:])

    def spread(self, values: Floats) -> Floats:
        """The blur along the first axis is left to `add_rows`, so that the nodes are held only once."""
        shape = (*(len(axis.blur.starts) for axis in self._axes), padded(values.shape[1]))
        check_memory(values.itemsize * math.prod(shape), "a fully connected term")
        cells, nodes = values.reshape(*self._shape, -1), aligned_zeros(shape, values.dtype)
        first, *others = self._axes
        later = [(number, band) for number, axis in enumerate(others, 1) for band in (axis.down, axis.blur)]
        for_each(
            lambda slab: _along_axes([(0, first.down.rows(slab)), *later], cells, nodes[slab]),
            blocks_of(len(nodes), cells[0].size),
            thread_count(),
        )
        return nodes

    def add_rows(self, nodes: Floats, points: slice, scale: float, rows: Floats) -> None:
        first, *others = self._axes
        up = first.up.rows(slice(points.start // self.granule, points.stop // self.granule))
        near = slice(up.starts[0], up.starts[-1] + up.weights.shape[1])
        steps = [(0, first.blur.rows(near)), (0, _Band(up.starts - near.start, scale * up.weights))]
        steps += [(number, axis.up) for number, axis in enumerate(others, 1)]
        _along_axes(steps, nodes, rows.reshape(len(up.starts), *self._shape[1:], -1))

    def row_sums(self) -> Floats:
        sums = [axis.row_sums() for axis in self._axes]
        return np.asarray(functools.reduce(np.multiply.outer, sums).ravel())


def _axis(length: int, step: float) -> _Axis:
    is_coarse = 1.25 * step < _NODE_SPACING
    spacing = _NODE_SPACING if is_coarse else step
    places = np.arange(length) * (step / spacing)  # of the cells, counted in nodes
    below = places.astype(np.int64)
    up = _Band(below, np.column_stack([1 + below - places, places - below])[:, : 1 + is_coarse])
    nodes, reach = np.arange(below[-1] + 1 + is_coarse), int(_REACH / spacing)
    variance = 1 - is_coarse * spacing**2 / 3  # interpolation blurs too, on the way down and up

    def gaussian(apart: Ints) -> Floats:
        return np.asarray(np.exp(-((apart * spacing) ** 2) / (2 * variance)) * (np.abs(apart) <= reach))

    starts, columns = _windows(nodes - reach, nodes + reach + 1, len(nodes))
    blur = _Band(starts, gaussian(columns - nodes[:, None]))
    starts, cells = _windows(
        below.searchsorted(nodes - is_coarse), below.searchsorted(nodes, "right"), length
    )
    down = _Band(starts, (up.weights[cells] * (up.columns[cells] == nodes[:, None, None])).sum(axis=-1))
    sides = np.arange(1 + is_coarse)
    own = np.einsum("ca,ab,cb->c", up.weights, gaussian(sides[:, None] - sides), up.weights)
    norms = _Axis(down, blur, up, own).row_sums() ** -0.5
    return _Axis(down.scaled(norms), blur, _Band(below, up.weights * norms[:, None]), own * norms**2)


def _windows(firsts: Ints, ends: Ints, length: int) -> tuple[Ints, Ints]:
    """The starts and columns of windows of one width, which lie within the length and cover these ranges."""
    width = min(int((ends - firsts).max()), length)
    starts = firsts.clip(0, length - width)
    return starts, starts[:, None] + np.arange(width)


def _along_axes(steps: list[tuple[int, _Band]], source: Floats, target: Floats) -> None:
    """Multiply the source by each matrix along its axis, and add the result to the target.

    The last step must be along the last axis of the grid.
    """
    for number, (axis, band) in enumerate(steps, 1):
        outer, rows = math.prod(source.shape[:axis]), len(band.starts)
        is_last = number == len(steps)
        result = (
            target
            if is_last
            else np.empty((*source.shape[:axis], rows, *source.shape[axis + 1 :]), source.dtype)
        )
        lines = source.reshape(outer, source.shape[axis], -1)
        lanes = lanes_for(min(lines.shape[2], _LONG_ROW))
        _multiply(
            band.starts,
            np.ascontiguousarray(band.weights, source.dtype),
            lines,
            result.reshape(outer, rows, -1),
            is_last,
            lanes,
        )
        source = result


@kernel
def _multiply(
    starts: Ints, weights: Floats, source: Floats, target: Floats, adds: bool, lanes: Lanes
) -> None:
    """target[o, r] = Σ weights[r, t] * source[o, starts[r] + t]. If it `adds`, the target must be padded."""
    count, length, inner = source.shape
    rows, taps = weights.shape
    for outer in range(count):
        for row in range(rows):
            first, goal = (
                (outer * length + entry(starts, row)) * inner,
                (outer * rows + row) * target.shape[2],
            )
            for at in range(0, inner, len(lanes)):
                total = (
                    load(target, goal + at, width_of(lanes)) if adds else splat(0.0, target, width_of(lanes))
                )
                for tap in range(taps):
                    prefetch(source, first + tap * inner + at + _AHEAD)
                    values = load_up_to(source, first + tap * inner + at, inner - at, 0.0, lanes)
                    total = multiply_add(values, entry(weights, row * taps + tap), total)
                if target.shape[2] - at >= len(lanes):
                    store(target, goal + at, total)
                else:
                    store_up_to(target, goal + at, target.shape[2] - at, total)
