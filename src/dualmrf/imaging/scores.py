"""A network's output as unary costs, read in its own type and resolution and only where they are needed."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.factors.gaussian.filter import blocks_of
from dualmrf.imaging.intensities import sampled_places
from dualmrf.model.lazy_grid import Cells
from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.run import thread_count
from dualmrf.runtime.simd import entry
from dualmrf.runtime.threads import for_each

_LEAST_PROBABILITY = 1e-6  # a network's 0 is seldom a certainty
_HIGHEST_COST = -math.log(_LEAST_PROBABILITY)
_CERTAIN = 1e-3  # a probability this near to 0 or 1 shows no doubt
_ROUNDING = 0.01  # what storing or resampling may do to a probability
_CHUNK = 2**15  # cells
_STRETCH = 1.25  # by which one axis may be scaled more than another, past which they look swapped
_ROUGHER = 1.3
_MOST_CLASSES = 4096


class Scores:
    """`costs` gives -log p of each of `num_classes` classes, for any cells of an image."""

    def __init__(self, values: Array, shape: tuple[int, ...], to_costs: Callable[[Floats], Floats]) -> None:
        """`values` is (*own shape, channels), and `to_costs` takes float32 rows of it, to change."""
        self._own_shape, self._shape, self.to_costs = values.shape[:-1], shape, to_costs
        self._rows = values.reshape(-1, values.shape[-1])
        self.num_channels, self.num_classes = values.shape[-1], max(values.shape[-1], 2)
        if self._own_shape != shape:
            self._rows = np.ascontiguousarray(self._rows, np.float32)

    def costs(self, cells: Cells) -> Floats:
        """(cells, classes) in float32."""
        if self._own_shape == self._shape:
            rows = (
                self._rows[cells]
                if isinstance(cells, slice) or not self._rows.flags.c_contiguous
                else self._rows.take(cells, axis=0)
            )
            return self.to_costs(_single_floats(rows))
        numbers = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        values = np.empty((len(numbers), self.num_channels), np.float32)
        own_shape, shape = (np.array((1, *each)[-3:]) for each in (self._own_shape, self._shape))
        _interpolate(
            self._rows,
            own_shape,
            shape,
            numbers,
            np.empty(own_shape[2] * values.shape[1], np.float32),
            values,
        )
        return self.to_costs(values)

    def likeliest_classes(self) -> Ints:
        """The classes that are the likeliest in some cell, or both of two."""
        if self.num_classes == 2:
            return np.arange(2)

        def winners(cells: slice) -> Ints:
            return np.bincount(self._rows[cells].argmax(axis=1), minlength=self.num_classes)

        chunks = blocks_of(len(self._rows), self.num_classes // 4 + 1)
        return np.flatnonzero(np.sum(for_each(winners, chunks, thread_count()), axis=0))

    def of_classes(self, classes: Ints) -> "Scores":
        """The scores of two or more of the classes alone."""
        if len(classes) == self.num_classes:
            return self
        return Scores(
            self._rows.take(classes, axis=1).reshape(*self._own_shape, -1), self._shape, self.to_costs
        )

    def hard_labels(self) -> Ints | None:
        """The labels, in the scores' own shape, if they show no doubt anywhere, as a mask does."""
        labels = np.empty(len(self._rows), np.min_scalar_type(self.num_classes - 1))
        for first in range(0, len(labels), _CHUNK):
            costs = self.to_costs(_single_floats(self._rows[first : first + _CHUNK]))
            if ((costs > _CERTAIN) & (costs < -math.log(_CERTAIN))).any():
                return None
            labels[first : first + _CHUNK] = costs.argmin(axis=1)
        return labels.reshape(self._own_shape)


def of_probabilities(probabilities: ArrayLike, shape: tuple[int, ...]) -> Scores:
    """From the object's probability alone, or from all classes on the first or the last axis."""
    given = as_numbers(probabilities, "probabilities")
    scale = np.float32(1 / _full_scale(given))
    for values in readings(given, shape, "probabilities"):
        sample = _sample(values) * scale
        is_grey = values.shape[-1] == 3 and np.ptp(sample) > _ROUNDING and (sample == sample[:, :1]).all()
        sums = sample.sum(axis=1)
        if is_grey or values.shape[-1] == 1 or np.abs(sums - 1).max() <= _ROUNDING * values.shape[-1]:
            return Scores(values[..., :1] if is_grey else values, shape, lambda rows: _minus_log(rows, scale))
    raise ValueError(
        f"the classes' probabilities must sum to 1, but range from {sums.min():.3g} to {sums.max():.3g} in "
        "sum; give a softmax that includes the background, or the object's probability alone"
    )


def of_logits(logits: ArrayLike, shape: tuple[int, ...]) -> Scores:
    """From the object's log-odds alone, or from all classes' scores before a softmax."""
    given = as_numbers(logits, "logits")
    values = only_reading(readings(given, shape, "logits"), shape)
    check_logits(given, is_resampled=values.shape[:-1] != shape)
    return Scores(values, shape, _minus_log_softmax)


def check_logits(logits: Array, is_resampled: bool) -> None:
    """Refuse NaN and inf. -inf rules a class out, but cannot be interpolated."""
    low, high = _extremes(logits)
    if math.isnan(high) or high == math.inf or (low == -math.inf and is_resampled):
        raise ValueError("the logits must be finite numbers")


def only_reading(views: list[Array], shape: tuple[int, ...]) -> Array:
    """The one of the `readings` of logits that is meant, for an image of this shape.

    Logits have no sum that shows their axis of classes, so their shape or their smoothness must tell.
    """
    if len(views) == 1 or views[0].shape[:-1] == shape:
        return views[0]
    even = [view for view in views if np.ptp(np.log(np.divide(shape, view.shape[:-1]))) <= math.log(_STRETCH)]
    if len(even) == 2:  # scores differ more from class to class than from cell to cell
        first, last = (np.abs(np.diff(view.astype(np.float32))).mean() for view in even)
        even = [
            view
            for view, is_rougher in zip(even, [first > _ROUGHER * last, last > _ROUGHER * first], strict=True)
            if is_rougher
        ]
    if len(even) != 1:
        raise ValueError(
            f"the logits could have {views[0].shape[-1]} classes or {views[1].shape[-1]} for an image of "
            f"shape {shape}; give their softmax as probabilities"
        )
    return even[0]


def label_map(labels: ArrayLike, shape: tuple[int, ...]) -> Ints:
    """Class numbers (*shape) in a small type. Those at another resolution are taken from the nearest cell."""
    given = as_numbers(labels, "labels")
    values = readings(given, shape, "labels", has_classes=False)[0][..., 0]
    low, high = _extremes(values)
    is_whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    if not (is_whole and low >= 0 and high < _MOST_CLASSES):
        raise ValueError(
            f"labels must be class numbers from 0 to {_MOST_CLASSES - 1}; give scores as probabilities"
        )
    small = values.astype(np.min_scalar_type(int(high)))
    nearest = [
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(small.shape, shape, strict=True)
    ]
    return small if small.shape == shape else small[np.ix_(*nearest)]


def readings(given: Array, shape: tuple[int, ...], name: str, has_classes: bool = True) -> list[Array]:
    """The views (*own shape, channels) that could cover the image, from the likeliest on."""
    values = given
    while values.ndim > len(shape) and len(values) == 1 and values.shape[:-1] != shape:  # a batch of one
        values = values[0]
    views = [values[..., None]] if values.ndim == len(shape) else []
    if values.ndim == len(shape) + 1 and values.size and (has_classes or values.shape[-1] == 1):
        views = [values, np.moveaxis(values, 0, -1)] if has_classes else [values]
    if exact := [view for view in views if view.shape[:-1] == shape]:
        return exact
    fitting = sorted(
        (view for view in views if view.size and _stretch(view.shape[:-1], shape) <= _STRETCH),
        key=lambda view: view.shape[-1],
    )
    if not fitting:
        raise ValueError(f"the {name} have shape {given.shape}, but the image has {shape}")
    return fitting


def _stretch(own: tuple[int, ...], shape: tuple[int, ...]) -> float:
    """How far the shape is from a scaled image's. A volume's axes may be scaled apart, but not swapped.

    One that differs by only a few cells is a crop or a padding, and would be misaligned.
    """
    ratios = np.divide(shape, own)
    if sorted(own) == sorted(shape) or np.abs(np.log(ratios)).max() < math.log(1.1):
        return math.inf
    least, most = np.divide(shape, np.add(own, 1)), np.divide(shape, np.subtract(own, 1).clip(min=0.5))
    if len(shape) == 2:
        stretch = float(least.max() / most.min())
        if stretch > 1 and (ratios == 1).any():  # only one side was cut or padded
            return math.inf
        is_square = own[0] == own[1] and min(own) > 32  # as many networks make every picture
        return 1.0 if is_square else stretch
    alike = [max(least[a], least[b]) / min(most[a], most[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    return float(min(alike))


def _sample(values: Array) -> Floats:
    cells = np.unravel_index(sampled_places(math.prod(values.shape[:-1])), values.shape[:-1])
    return values[cells].astype(np.float32)


def _single_floats(rows: Array) -> Floats:
    """A copy in float32 and in C order. NumPy widens half floats slowly, so those are looked up."""
    if rows.dtype != np.float16:
        return rows.astype(np.float32, order="C")
    singles = np.empty(rows.shape, np.float32)
    _look_up(_all_half_floats(), rows.flatten().view(np.uint16), singles.ravel())
    return singles


@functools.cache
def _all_half_floats() -> Floats:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _extremes(values: Array) -> tuple[float, float]:
    """The least and the greatest, or NaN. Half floats are slow to compare, but order as their bits do."""
    if values.dtype == np.float16 and (top := values.view(np.uint16).max(initial=0)) < 0x8000:
        return 0.0, float(np.array(top).view(np.float16))
    return float(values.min(initial=0)), float(values.max(initial=0))


def _full_scale(values: Array) -> float:
    """The value that stands for certainty."""
    low, high = _extremes(values)
    if math.isnan(high):
        raise ValueError("the probabilities hold NaN")
    if values.dtype.kind == "u" and high > np.iinfo(values.dtype).max / 2:  # so not class numbers or percent
        return float(np.iinfo(values.dtype).max)
    if high > 1 + _ROUNDING and high % 1 == 0 and ((values == 0) | (values == high)).all():  # a mask
        return high
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"the probabilities range from {low:.3g} to {high:.3g}, outside 0 to 1; "
            "scale them, or give them as logits, or a mask of several classes as labels"
        )
    return 1.0


def _minus_log(rows: Floats, scale: np.float32) -> Floats:
    if scale != 1:
        rows *= scale
    if rows.shape[1] == 1:
        rows = np.hstack([1 - rows, rows])
    np.log(rows.clip(_LEAST_PROBABILITY, 1, out=rows), out=rows)
    return np.negative(rows, out=rows)


def _minus_log_softmax(rows: Floats) -> Floats:
    if rows.shape[1] == 1:
        rows = np.hstack([np.zeros_like(rows), rows])
    _subtract_largest(rows)
    log_sums = np.log(np.einsum("cl->c", np.exp(rows)))
    np.minimum(np.subtract(log_sums[:, None], rows, out=rows), _HIGHEST_COST, out=rows)
    return rows


@kernel
def _look_up(table: Floats, places: Ints, values: Floats) -> None:
    for at in range(len(places)):
        values[at] = table[places[at]]


@kernel
def _subtract_largest(rows: Floats) -> None:
    """What lies far below is raised, so that nothing is inf."""
    for place in range(len(rows)):
        top = np.float32(-3e38)
        for label in range(rows.shape[1]):
            top = max(top, rows[place, label])
        for label in range(rows.shape[1]):
            rows[place, label] = max(rows[place, label] - top, np.float32(-50))


@kernel
def _interpolate(
    rows: Floats, own_shape: Ints, shape: Ints, cells: Ints, line: Floats, values: Floats
) -> None:
    """Trilinear, between the centres of cells that cover the same field of view.

    Cells on one line of the image share `line`, which holds the scores' line at that height.
    """
    first = end = 0  # the cells of the line that it holds
    scale, count = own_shape[2] / shape[2], rows.shape[1]
    for place in range(len(cells)):
        if not first <= cells[place] < end:
            number = cells[place] // shape[2]
            first, end = number * shape[2], (number + 1) * shape[2]
            _blend_lines(rows, own_shape, shape, number, line)
        (left, left_share), (right, right_share) = _nearest(cells[place] - first, own_shape[2], scale)
        for label in range(count):
            values[place, label] = left_share * entry(line, left * count + label) + right_share * entry(
                line, right * count + label
            )


@inline
def _blend_lines(rows: Floats, own_shape: Ints, shape: Ints, number: int, line: Floats) -> None:
    z, y = divmod(number, shape[1])
    line[:] = 0
    for depth, depth_share in _nearest(z, own_shape[0], own_shape[0] / shape[0]):
        for row, row_share in _nearest(y, own_shape[1], own_shape[1] / shape[1]):
            share, first = depth_share * row_share, (depth * own_shape[1] + row) * len(line)
            for at in range(len(line) if share else 0):
                line[at] += share * entry(rows, first + at)


@inline
def _nearest(index: int, own_size: int, scale: float) -> tuple[tuple[int, Any], tuple[int, Any]]:
    position = min(max((index + 0.5) * scale - 0.5, 0), own_size - 1)
    below = int(position)
    share = np.float32(position - below)
    return (below, np.float32(1) - share), (min(below + 1, own_size - 1), share)
