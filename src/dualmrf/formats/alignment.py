"""Laying one file's cells over another's: by their affines if both have one, and else by their shapes."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.formats.frames import Frame
from dualmrf.formats.picture import Picture, Placement
from dualmrf.runtime.arrays import Array, Bools, Floats
from dualmrf.runtime.display import say
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.memory import require_memory

Shape = tuple[int, ...]

_SAME_PLACE = 0.02  # of a cell: headers hold few digits
_SAME_SIZE = 0.02  # of a field of view
_ROUNDING = 0.01  # by which a probability may exceed 1
_COARSER = 1.25  # times: a shape that is nearer to the image's could be a crop


def aligned(hint: Picture, image: Picture, path: PathLike, *, is_scores: bool, may_be_coarse: bool) -> Array:
    """The values of the hint at `path`, with the image's axes and field of view, or else a FormatError.

    Scores are interpolated linearly and may have an axis of classes. Anything else takes its nearest cell.
    With `may_be_coarse`, a hint that is plainly a coarser copy stays so, which saves memory.
    """
    if hint.placement and image.placement:
        if hint.placement.is_oriented and image.placement.is_oriented:
            return _by_affines(hint, image, path, is_scores, may_be_coarse)
        return _cell_by_cell(hint, image, path)
    if hint.placement or image.placement:
        return _in_the_order_that_fits(hint, image, path)
    if hint.frame and image.frame and _are_comparable(hint.frame, image.frame):
        _check_field(hint.frame, image.frame, path)
    elif may_be_coarse:
        _check_stretch(hint, image, path)
    return hint.values


def _cells(picture: Picture) -> Shape:
    return picture.values.shape[: picture.num_axes]


def _by_affines(hint: Picture, image: Picture, path: PathLike, is_scores: bool, may_be_coarse: bool) -> Array:
    assert hint.placement and image.placement
    values = hint.values if hint.has_channels else hint.values[..., None]
    values = values if hint.num_axes == 3 else values[None]
    shape = (1, *_cells(image))[-3:]
    zyx = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
    to_hint = np.linalg.solve(hint.placement.affine, image.placement.affine)[zyx]
    values, to_hint = _reoriented(values, to_hint)
    if not _is_same_field(to_hint, values.shape[:3], shape):
        _check_class_axis(hint, image, path)
        _check_placements(hint, image, path)
        values = _resampled(values, to_hint, shape, is_scores, path)
    elif values.shape[:3] != shape and not (may_be_coarse and _is_plainly_coarser(values.shape, shape)):
        values = _resampled(values, to_hint, shape, is_scores, path)
    values = values if image.num_axes == 3 else values[0]
    return values if hint.has_channels else values[..., 0]


def _reoriented(values: Array, to_hint: Floats) -> tuple[Array, Floats]:
    """A view of (D, H, W, channels) whose axes run most like the image's, and the new map to its cells."""
    order = np.abs(to_hint[:3, :3]).argmax(axis=0).tolist()
    if len(set(order)) < 3:  # too oblique to say
        return values, to_hint
    values, to_hint = values.transpose(*order, 3), to_hint[[*order, 3]]
    for axis in np.flatnonzero(to_hint.diagonal() < 0).tolist():
        values = np.flip(values, axis)
        to_hint[axis] *= -1
        to_hint[axis, 3] += values.shape[axis] - 1
    return values, to_hint


def _is_same_field(to_hint: Floats, hint_shape: Shape, shape: Shape) -> bool:
    """Whether the image's outer corners fall on the hint's. A lone slice may have any thickness."""
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
    corners[:, (np.array(shape) == 1) & (np.array(hint_shape) == 1)] = 0
    own, wanted = (corners * each + (np.array(each) - 1) / 2 for each in (shape, hint_shape))
    return bool(np.abs(own @ to_hint[:3, :3].T + to_hint[:3, 3] - wanted).max() < _SAME_PLACE)


def _is_plainly_coarser(hint_shape: Shape, shape: Shape) -> bool:
    """Whether (d, h, w, channels) alone shows how it covers (D, H, W), and which axis is the channels."""
    depth, height, width = np.divide(shape, hint_shape[:3])
    is_scaled = depth >= 1 and height >= _COARSER and abs(height / width - 1) < 0.1
    return bool(is_scaled and hint_shape[-1] < hint_shape[0])


def _check_class_axis(hint: Picture, image: Picture, path: PathLike) -> None:
    """A network's (classes, x, y, z), saved as it is, would pass for a thin crop with z classes."""
    if hint.values.ndim == 4 and (hint.values.shape[-1], *hint.values.shape[:2]) == _cells(image):
        raise FormatError(path, "has its classes or channels on the first axis; save them after x, y and z")


def _check_placements(hint: Picture, image: Picture, path: PathLike) -> None:
    """An array that was saved without its geometry gets a blank affine, which is no reason to move it."""
    assert hint.placement and image.placement
    is_same_shape = _cells(hint) == _cells(image)
    if _is_blank(hint.placement) and (is_same_shape or not _is_blank(image.placement)):
        raise FormatError(path, "has a blank affine, unlike the image's; save it with its true geometry")
    if _is_blank(image.placement) and is_same_shape:
        raise FormatError(path, "has an affine, but the image's is blank; save both with their true geometry")
    if _is_blank(hint.placement):
        raise FormatError(
            path, "has a blank affine and another size, so it may be a crop or be coarser; set its affine"
        )


def _is_blank(placement: Placement) -> bool:
    return np.array_equal(np.abs(placement.affine), np.eye(4))


def _resampled(values: Array, to_hint: Floats, shape: Shape, is_scores: bool, path: PathLike) -> Array:
    """(*shape, channels) in the same type. Where the hint does not reach, it says background or nothing."""
    from scipy.ndimage import affine_transform  # slow to import

    channels = np.moveaxis(values, -1, 0)
    require_memory(math.prod(shape) * (len(channels) * values.itemsize + 2), f"resampling {path}")
    is_covered = _coverage(values.shape[:3], to_hint, shape)
    if not is_covered.any():
        raise FormatError(path, "does not overlap the image, going by their affines")
    low, high = values.min(), values.max()
    is_smooth = is_scores and any(((low < each) & (each < high)).any() for each in channels)
    moved = np.empty((len(channels), *shape), values.dtype)
    for source, target in zip(channels, moved, strict=True):
        affine_transform(source, to_hint, output=target, order=int(is_smooth), mode="nearest")
    outside = _background(low, high, len(channels), is_smooth) if is_scores else 0
    np.copyto(moved, outside, "unsafe", where=~is_covered)
    share = math.floor(100 * is_covered.mean())
    say(f"note: {path} was resampled to the image's grid" + f", of which it covers {share}%" * (share < 100))
    return np.moveaxis(moved, 0, -1)


def _coverage(hint_shape: Shape, to_hint: Floats, shape: Shape) -> Bools:
    """(*shape): the image's cells whose centres lie in a cell of the hint."""
    from scipy.ndimage import affine_transform

    ones = np.ones(hint_shape, bool)
    return np.asarray(affine_transform(ones, to_hint, output_shape=shape, order=0, mode="grid-constant"))


def _background(low: Any, high: Any, num_channels: int, is_smooth: bool) -> Floats:
    """(channels, 1, 1, 1): as sure of class 0 as the scores, whose extremes are given, are of anything."""
    values = np.full((num_channels, 1, 1, 1), min(low, 0), float)
    is_unsigned = high.dtype.kind == "u"
    if num_channels == 1:
        if is_smooth and not is_unsigned and high > 1 + _ROUNDING:  # log-odds, of which none need be negative
            values[0] = min(low, -high)
    elif is_unsigned and high > np.iinfo(high.dtype).max / 2:  # probabilities in bytes or words
        values[0] = np.iinfo(high.dtype).max
    else:
        values[0] = 1 if low >= 0 and high <= 1 else high
    return values


def _cell_by_cell(hint: Picture, image: Picture, path: PathLike) -> Array:
    """Two scans, of which one at least does not say where it lies."""
    assert hint.placement and image.placement
    has_same_spacing = not (hint.voxel and image.voxel) or _is_same_size(
        hint.voxel.spacing, image.voxel.spacing
    )
    if _cells(hint) != _cells(image) or not has_same_spacing:
        raise FormatError(
            path, "has another grid than the image, and one of them has no affine to resample by"
        )
    if hint.placement.is_oriented or image.placement.is_oriented:
        say(f"note: {path} or the image has no affine, so their cells were matched one by one")
    return hint.values


def _is_same_size(lengths: ArrayLike, others: ArrayLike) -> bool:
    return np.shape(lengths) == np.shape(others) and np.allclose(lengths, others, _SAME_SIZE, 0)


def _in_the_order_that_fits(hint: Picture, image: Picture, path: PathLike) -> Array:
    """A scan and an array. nibabel's arrays are (x, y, z) and ITK's (z, y, x), and only shapes can tell."""
    shape = _cells(image)
    is_straight, is_reversed = (_has_cells(hint, each) for each in (shape, shape[::-1]))
    if is_straight == is_reversed:
        problem = "fit both as x, y, z and as z, y, x" if is_straight else "differ"
        raise FormatError(
            path,
            f"cannot be laid over the image: only one of them has an affine, and their shapes, "
            f"{hint.values.shape} and {shape}, {problem}; save both as NIfTI or NRRD",
        )
    order = "the same order" if is_straight else "reverse order"
    say(f"note: {path} or the image has no affine; their axes were matched in {order}, and none was flipped")
    if is_straight:
        return hint.values
    return hint.values.T if not hint.has_channels else np.moveaxis(hint.values.T, 0, -1)


def _has_cells(picture: Picture, shape: Shape) -> bool:
    return shape in _possible_cells(picture, len(shape))


def _possible_cells(picture: Picture, num_axes: int) -> list[Shape]:
    """The shapes that its cells may have. A bare array may have a batch of one, and classes first or last."""
    shape = picture.values.shape
    if picture.has_channels or len(shape) <= num_axes:
        return [_cells(picture)]
    return [shape[-num_axes:], shape[-num_axes - 1 : -1]]


def _check_stretch(hint: Picture, image: Picture, path: PathLike) -> None:
    """Without affines, another shape means another resolution, unless the cells' sizes show a crop."""
    shape = _cells(image)
    if _has_cells(hint, shape):
        return
    own, wanted = (each.voxel and each.voxel.millimetres for each in (hint, image))
    if own and wanted and len(own) == len(wanted) == len(shape) == hint.num_axes:
        if not _is_same_size(np.multiply(own, _cells(hint)), np.multiply(wanted, shape)):
            raise FormatError(path, "has another field of view than the image, and no affine to resample by")
    elif _has_cells(hint, shape[::-1]):
        raise FormatError(
            path, f"has shape {hint.values.shape}, with the axes of the image's {shape} reversed"
        )
    say(f"note: {path} has shape {hint.values.shape}, and is stretched over the whole image, {shape}")


def _are_comparable(hint: Frame, image: Frame) -> bool:
    has_same_unit = hint.is_in_millimetres == image.is_in_millimetres
    return hint.is_placed and image.is_placed and has_same_unit and len(hint.space) == len(image.space)


def _check_field(hint: Frame, image: Frame, path: PathLike) -> None:
    """Two stores must cover the same field. Pyramids round their shapes, and differ on where cells begin."""
    own, wanted = _field(hint), _field(image)
    (own_cell, own_origin), (cell, origin) = (
        map(each.along_space, each.levels[0][1:]) for each in (hint, image)
    )
    slack = np.abs(np.abs(own_cell) - np.abs(cell)) * ~_has_same_lengths(hint, image) + np.abs(cell) / 2
    if (np.abs(own - wanted) <= slack).all():
        return
    if not own_origin.any() and (np.abs(own + origin - wanted) <= slack).all():
        say(f"note: {path} has no translation, so it was given the image's")
        return
    unit = " mm" * image.is_in_millimetres
    fields = (
        " × ".join(f"{begin:.9g} to {end:.9g}" for begin, end in each.T) + unit for each in (own, wanted)
    )
    raise FormatError(
        path, "covers {}, but the image covers {}; cut or resample one to match".format(*fields)
    )


def _has_same_lengths(hint: Frame, image: Frame) -> Bools:
    return np.asarray(
        np.take(hint.levels[0].shape, hint.space) == np.take(image.levels[0].shape, image.space)
    )


def _field(frame: Frame) -> Floats:
    """(2, axes): the outer edges of the first cell and of the last."""
    shape, scale, translation = frame.levels[0]
    edges = np.array([np.zeros(len(frame.space)), np.take(shape, frame.space)]) - 0.5
    return np.asarray(edges * frame.along_space(scale) + frame.along_space(translation))
