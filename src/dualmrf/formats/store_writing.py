"""Writing a Zarr store chunk by chunk, with the axes, the geometry and the pyramid of the image."""

import itertools
import operator
from pathlib import Path
from typing import Any

import numpy as np

from dualmrf.formats import ome
from dualmrf.formats.frames import CHANNEL, SPACE, TIME, Axis, Frame, Level
from dualmrf.formats.picture import Picture, Voxel, long_unit
from dualmrf.formats.store_drafts import SIGNATURE, workplace_for
from dualmrf.formats.stores import DIMENSIONS, zarr_module
from dualmrf.runtime.arrays import Array
from dualmrf.runtime.chunked import as_dask
from dualmrf.runtime.files import PathLike, has_suffix
from dualmrf.runtime.run import thread_count
from dualmrf.runtime.workers import Threads

Box = tuple[slice, ...]

_CHUNK_SIDES = {2: 1024, 3: 128}
_COARSEST = 256  # cells a side, down to which a new pyramid goes
_PLACING = "grid_mapping", "coordinates"  # the attributes that tie an array to its map projection


def write_store(
    values: Array, path: PathLike, like: Picture | None, has_channels: bool = False,
    num_classes: int | None = None,
) -> None:  # fmt: skip
    """Write (*shape) or (*shape, channels) on the grid of `like`. With `num_classes`, they are labels."""
    with workplace_for(path) as place:
        draft = StoreDraft(place.draft, path, values, like, has_channels, num_classes)
        draft.write(values, Threads(thread_count()))
        place.commit()


class StoreDraft:
    """An empty store in `folder`, for values like these, which is to be called `path`.

    It is OME-Zarr if the image or the name is, a group if the image has coordinates, and otherwise an array.
    """

    def __init__(
        self, folder: Path, path: PathLike, values: Any, like: Picture | None, has_channels: bool = False,
        num_classes: int | None = None,
    ) -> None:  # fmt: skip
        zarr, name = zarr_module(path), "labels" if num_classes else "values"
        shape, channels = (values.shape[:-1], values.shape[-1]) if has_channels else (values.shape, 1)
        self._frame = frame = _frame_for(shape, channels, like, has_suffix(path, (".ome.zarr",)))
        self._order = frame.space + frame.places_of(CHANNEL)[-1:] * (channels > 1)
        self._has_lone_channel = has_channels and channels == 1
        self._chunk = [_CHUNK_SIDES[len(shape)] if at in frame.space else 1 for at in range(len(frame.axes))]
        if frame.is_ome:
            members = list(map(str, range(len(frame.levels))))
            attributes = ome.attributes_for(frame, Path(path).name.partition(".")[0] or name, num_classes)
        else:
            members, attributes = [name, *dict(frame.coordinates)] if frame.coordinates else [], {}
        attributes[SIGNATURE] = {"members": members}
        if not members:
            self._levels = [self._new_array(zarr, folder, frame.levels[0], values.dtype, attributes)]
            return
        zarr.create_group(folder, zarr_format=frame.zarr_format, attributes=attributes)
        placing = {} if frame.is_ome else _copy_coordinates(zarr, frame, folder)
        self._levels = [
            self._new_array(zarr, folder / member, level, values.dtype, placing)
            for member, level in zip(members, frame.levels, strict=False)
        ]

    def write(self, values: Any, workers: Threads, time: int = 0) -> None:
        """One time point, from a NumPy or Dask array with a picture's axes. A task writes one chunk."""
        blocks = as_dask(values[..., 0] if self._has_lone_channel else values)
        absent = [at for at in range(len(self._chunk)) if at not in self._order]
        blocks = blocks.rechunk([self._chunk[at] for at in self._order])[(..., *[None] * len(absent))]
        blocks = blocks.transpose(np.argsort(self._order + absent).tolist())
        rows = list(zip(blocks.to_delayed().ravel(), self._boxes(self._levels[0], time), strict=True))
        workers.gather(workers.keep_rows(_store_chunk, rows, self._levels[0]))
        for finer, coarser in itertools.pairwise(self._levels):
            boxes = [(box,) for box in self._boxes(coarser, time)]
            workers.gather(workers.keep_rows(_shrink_chunk, boxes, finer, coarser))

    def _new_array(
        self, zarr: Any, folder: Path, level: Level, dtype: Any, attributes: dict[str, Any]
    ) -> Any:
        names, options = [axis.name for axis in self._frame.axes], {}
        if self._frame.zarr_format == 2:  # with the compressor that every reader of it has
            options["compressors"] = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
            options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
            attributes = attributes | {DIMENSIONS: names}
        is_for_xarray = self._frame.zarr_format == 2 and self._frame.coordinates  # 0 would mean "missing"
        return zarr.create_array(
            folder,
            shape=level.shape,
            dtype=dtype,
            chunks=tuple(map(min, self._chunk, level.shape)),
            fill_value=None if is_for_xarray else 0,
            zarr_format=self._frame.zarr_format,
            dimension_names=names if self._frame.zarr_format == 3 else None,
            attributes=attributes,
            config={"write_empty_chunks": bool(is_for_xarray)},
            **options,
        )

    def _boxes(self, array: Any, time: int) -> list[Box]:
        """Those of one time point's chunks, in C order."""
        sides = [
            [slice(begin, min(begin + side, length)) for begin in range(0, length, side)]
            for length, side in zip(array.shape, self._chunk, strict=True)
        ]
        for at in self._frame.places_of(TIME):
            sides[at] = sides[at][time : time + 1] or sides[at]
        return list(itertools.product(*sides))


def _store_chunk(values: Array, box: Box, array: Any) -> None:
    array[box] = values


def _shrink_chunk(box: Box, finer: Any, coarser: Any) -> None:
    """Take the nearest cells, since the mean of two classes is no class."""
    nearest = [
        (2 * np.arange(side.start, side.stop) + 1) * old // (2 * new)
        for side, old, new in zip(box, finer.shape, coarser.shape, strict=True)
    ]
    values = finer[tuple(slice(int(each[0]), int(each[-1]) + 1) for each in nearest)]
    for axis, each in enumerate(nearest):
        values = values.take(each - each[0], axis)
    coarser[box] = values


def _copy_coordinates(zarr: Any, frame: Frame, folder: Path) -> dict[str, str]:
    """Returns the attributes by which an array names its map projection."""
    for name, source in frame.coordinates:
        zarr.from_array(
            folder / name, data=source, attributes=dict(source.attrs), fill_value=source.fill_value
        )
    scalars = {name: source for name, source in frame.coordinates if not source.ndim}
    mappings = [
        name for name, source in scalars.items() if {"crs_wkt", "grid_mapping_name"} & set(source.attrs)
    ]
    return {
        key: " ".join(names) for key, names in zip(_PLACING, (mappings[:1], scalars), strict=True) if names
    }


def _frame_for(shape: tuple[int, ...], channels: int, like: Picture | None, is_ome: bool) -> Frame:
    """The image's frame, or one made from its voxel, with this many channels."""
    given = like.frame if like else None
    if given and given.axes and (given.is_ome or not is_ome):
        return _with_channels(given, channels)
    frame = _new_frame(shape, like.voxel if like else None, given.zarr_format if given else 3)
    if given and given.is_placed:
        scale, translation = (tuple(np.take(each, given.space).tolist()) for each in given.levels[0][1:])
        units = [long_unit(given.axes[at].unit or "") for at in given.space]
        axes = tuple(axis._replace(unit=unit) for axis, unit in zip(frame.axes, units, strict=True))
        frame = frame._replace(axes=axes, levels=(Level(shape, scale, translation),))
    if given and given.num_times > 1:
        frame = _with_axis(frame, 0, Axis("t", TIME), given.num_times)
    return _with_channels(_with_pyramid(frame) if is_ome else frame, channels)


def _new_frame(shape: tuple[int, ...], voxel: Voxel | None, zarr_format: int) -> Frame:
    axes = tuple(Axis(name, SPACE, long_unit(voxel.unit) if voxel else None) for name in "zyx"[-len(shape) :])
    level = Level.plain(shape)
    return Frame(axes, (level._replace(scale=voxel.spacing) if voxel else level,), zarr_format)


def _with_pyramid(frame: Frame) -> Frame:
    """Each level halves the axes whose cells are not much longer than the shortest."""
    levels, is_space = [frame.levels[0]], np.array([axis.kind == SPACE for axis in frame.axes])
    while (is_long := is_space & np.greater(levels[-1].shape, _COARSEST)).any():
        shape, scale, translation = map(np.array, levels[-1])
        factors = 1 + (is_space & (shape > 1) & (np.abs(scale) < 1.5 * np.abs(scale[is_long]).min()))
        coarser = shape // factors, scale * factors, translation + scale * (factors - 1) / 2
        levels.append(Level(*(tuple(each.tolist()) for each in coarser)))
    return frame._replace(levels=tuple(levels), is_ome=True)


def _with_channels(frame: Frame, count: int) -> Frame:
    """OME's viewers expect a label image to keep the image's axis of channels, with a length of 1."""
    places = frame.places_of(CHANNEL)
    if frame.is_ome and len(places) == 1:
        shapes = [(*shape[: places[0]], count, *shape[places[0] + 1 :]) for shape, _, _ in frame.levels]
        levels = (level._replace(shape=shape) for level, shape in zip(frame.levels, shapes, strict=True))
        return frame._replace(levels=tuple(levels))
    kept = [at for at in range(len(frame.axes)) if at not in places]
    levels = (Level(*map(operator.itemgetter(*kept), level)) for level in frame.levels)
    frame = frame._replace(axes=tuple(frame.axes[at] for at in kept), levels=tuple(levels))
    return frame if count == 1 else _with_axis(frame, frame.places_of(SPACE)[0], Axis("c", CHANNEL), count)


def _with_axis(frame: Frame, at: int, axis: Axis, length: int) -> Frame:
    def widened(entries: tuple[Any, ...], entry: Any) -> tuple[Any, ...]:
        return (*entries[:at], entry, *entries[at:])

    levels = (Level(*map(widened, level, (length, 1.0, 0.0))) for level in frame.levels)
    return frame._replace(axes=widened(frame.axes, axis), levels=tuple(levels))
