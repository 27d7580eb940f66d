"""Reading Zarr stores of either format: bare arrays, OME-Zarr images, and the groups that xarray writes."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dualmrf.formats import ome
from dualmrf.formats.frames import CHANNEL, SPACE, TIME, Axis, Frame, Level
from dualmrf.formats.picture import Picture, Reserve, decoding
from dualmrf.runtime.arrays import Array
from dualmrf.runtime.blocks import grouped
from dualmrf.runtime.display import say
from dualmrf.runtime.files import FormatError, PathLike, has_suffix, real_path

SUFFIXES = (".zarr",)
DIMENSIONS = "_ARRAY_DIMENSIONS"  # where xarray names the axes in format 2
METADATA = "zarr.json", ".zarray", ".zgroup"
_MOST_NAMED = 5


def zarr_module(path: PathLike) -> Any:
    """The module zarr, or a FormatError that says how to get what the store at `path` needs."""
    try:
        import dask.array  # noqa: F401
        import zarr.api.synchronous  # which version 2 lacks
    except ImportError:
        raise FormatError(path, "needs Zarr 3 and Dask: pip install 'dualmrf[zarr]'") from None
    return zarr


def is_store(path: PathLike) -> bool:
    """Whether this is a folder with Zarr's metadata, or with its suffix."""
    return _has_metadata(Path(path)) or (has_suffix(path, SUFFIXES) and Path(path).is_dir())


def _has_metadata(folder: Path) -> bool:
    return any((folder / name).is_file() for name in METADATA)


def enclosing_groups(path: PathLike) -> list[Path]:
    """The groups that a store is part of, from its parent outwards."""
    return list(itertools.takewhile(_has_metadata, real_path(path).parents))


def read_store(path: PathLike, reserve: Reserve) -> Picture:
    """The whole of a store that has one time point."""
    store = Store(path)
    if store.frame.num_times > 1:
        raise FormatError(path, f"holds {store.frame.num_times} time points, where one is needed")
    picture = store.picture()
    reserve(count_cells(picture), picture.values.nbytes)
    values: Any = picture.values
    return picture._replace(values=values.compute(scheduler="threads"))


def count_cells(picture: Picture) -> int:
    """Where the axes have no names, a short first or last one is taken for channels."""
    shape = [length for length in picture.values.shape if length > 1]
    if picture.has_channels is None and (len(shape) > 3 or (len(shape) == 3 and shape[-1] <= 4)):
        return int(math.prod(shape) // min(shape[0], shape[-1]))
    return math.prod(picture.values.shape[: picture.num_axes])


class Store:
    """The image at a path, which names an array, or a group that holds one image. Only metadata is read."""

    def __init__(self, path: PathLike) -> None:
        zarr = zarr_module(path)
        if not _has_metadata(Path(path)):
            raise FormatError(
                path, "is no Zarr array or group, since it has no zarr.json, .zarray or .zgroup"
            )
        with decoding(path):
            folder = real_path(_only_image(path, zarr))
            self._array, self.frame = _ome_image(folder, zarr) or _plain_image(folder, zarr)
        self.path = path
        _check_image(self._array, self.frame, path)

    def picture(self, time: int = 0) -> Picture:
        """One time point, whose values are a Dask array. A store with only one has it at all times."""
        frame = self.frame
        values = grouped(_Decoder(self._array, self.path), apart=frame.places_of(TIME))
        if not frame.axes:
            return Picture(values, None, frame=frame)
        channels = [at for at in frame.places_of(CHANNEL) if values.shape[at] > 1]
        kept = frame.space + channels
        times = [at for at in frame.places_of(TIME) if values.shape[at] > 1]
        index = tuple(slice(None) if at in kept else time * (at in times) for at in range(values.ndim))
        values = values[index].transpose([sorted(kept).index(at) for at in kept])
        return Picture(values, bool(channels), frame.voxel, frame=frame)


class _Decoder:
    """A Zarr array that names itself when a chunk is damaged, and gives plain numbers."""

    def __init__(self, array: Any, path: PathLike) -> None:
        self._array, self._path = array, path
        self.shape, self.ndim, self.chunks = array.shape, array.ndim, array.chunks
        self._scale, self._offset = array.attrs.get("scale_factor", 1), array.attrs.get("add_offset", 0)
        self._is_packed = (self._scale, self._offset) != (1, 0)  # by the CF conventions
        self.dtype = np.dtype(np.float32) if self._is_packed else array.dtype.newbyteorder("=")

    def __getitem__(self, index: Any) -> Array:
        with decoding(self._path):
            values = np.asarray(self._array[index], self.dtype)
            return values * self._scale + self._offset if self._is_packed else values


def _open(folder: Path, zarr: Any) -> Any:
    return zarr.open(folder.absolute(), mode="r")


def _only_image(path: PathLike, zarr: Any) -> Path:
    found = list(itertools.islice(_images_in(Path(path), zarr), _MOST_NAMED + 1))
    if not found:
        raise FormatError(path, "holds no array of two or more axes")
    if len(found) > 1:
        names = ", ".join(map(str, found[:_MOST_NAMED])) + ", ..." * (len(found) > _MOST_NAMED)
        raise FormatError(path, f"holds several images; name one of {names}")
    return found[0]


def _images_in(folder: Path, zarr: Any) -> Iterator[Path]:
    node = _open(folder, zarr)
    if isinstance(node, zarr.Array):
        if node.ndim >= 2:
            yield folder
    elif ome.multiscales_in(node.attrs):
        yield folder
    else:
        for member in sorted(filter(_has_metadata, folder.iterdir())):
            yield from _images_in(member, zarr)


def _ome_image(folder: Path, zarr: Any) -> tuple[Any, Frame] | None:
    """The finest level of an OME-Zarr image, or the level that `folder` is."""
    for group in folder, *enclosing_groups(folder):
        multiscales = ome.multiscales_in(_open(group, zarr).attrs)
        if group == folder and len(multiscales) > 1:
            say(f"note: {folder} has {len(multiscales)} pyramids, of which the first is read")
        for multiscale in multiscales:
            paths = [group / each for each in ome.level_paths(multiscale)]
            if group != folder and folder not in paths:
                continue
            first = 0 if group == folder else paths.index(folder)
            present = [paths[first], *itertools.takewhile(_has_metadata, paths[first + 1 :])]
            arrays = [_open(each, zarr) for each in present]
            levels = [ome.level_of(multiscale, at, each.shape) for at, each in enumerate(arrays, first)]
            zarr_format = arrays[0].metadata.zarr_format
            return arrays[0], Frame(ome.axes_of(multiscale), tuple(levels), zarr_format, is_ome=True)
    return None


def _plain_image(folder: Path, zarr: Any) -> tuple[Any, Frame]:
    """An array, with the names of its axes and its neighbours' coordinates, if it has those."""
    array = _open(folder, zarr)
    frame = Frame((), (Level.plain(array.shape),), array.metadata.zarr_format)
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get(DIMENSIONS, ())
    axes = [Axis.named(name or "") for name in names]
    if sum(axis.kind == SPACE for axis in axes) < 2:
        return array, frame
    siblings = {each.name: each for each in folder.parent.iterdir() if _has_metadata(each)}
    wanted = [axis.name for axis in axes if axis.kind != CHANNEL]
    wanted += f"{array.attrs.get('grid_mapping', '')} {array.attrs.get('coordinates', '')}".split()
    found = {name: _open(siblings[name], zarr) for name in wanted if name in siblings}
    found = {name: each for name, each in found.items() if each.ndim == (name in names)}
    scale, translation = (list(each) for each in frame.levels[0][1:])
    for at, axis in enumerate(axes):
        if axis.kind == SPACE and axis.name in found and array.shape[at] > 1:
            translation[at], last = (float(found[axis.name][end]) for end in (0, -1))
            scale[at] = (last - translation[at]) / (array.shape[at] - 1)
            axes[at] = axis._replace(unit=found[axis.name].attrs.get("units"))
    level = Level(array.shape, tuple(scale), tuple(translation))
    return array, frame._replace(axes=tuple(axes), levels=(level,), coordinates=tuple(found.items()))


def _check_image(array: Any, frame: Frame, path: PathLike) -> None:
    if array.dtype.kind not in "biuf":
        raise FormatError(path, f"must hold real numbers, not {array.dtype}")
    if not array.size:
        raise FormatError(path, f"must be a picture or a volume, but has shape {array.shape}")
    if not frame.axes:
        return
    names = ", ".join(axis.name for axis in frame.axes)
    if any(len(level.shape) != len(frame.axes) for level in frame.levels):
        raise FormatError(path, f"names the axes {names}, but has shape {array.shape}")
    others = (sum(array.shape[at] > 1 for at in frame.places_of(kind)) for kind in (TIME, CHANNEL))
    if len(frame.places_of(SPACE)) not in (2, 3) or max(others) > 1:
        raise FormatError(
            path, f"has the axes {names}, but needs 2 or 3 in space, and at most time and channels"
        )
    _, scale, translation = frame.levels[0]
    if not (np.isfinite([*scale, *translation]).all() and np.take(scale, frame.space).all()):
        raise FormatError(path, f"gives its cells no size or no place, with the scale {scale}")
