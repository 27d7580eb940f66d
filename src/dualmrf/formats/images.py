"""Pictures, volumes and masks, as people save them."""

import contextlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageOps, ImageSequence

from dualmrf.runtime.archives import check_unpacked_size
from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.files import FormatError, PathLike, check_destination, replacing

_TIFF = ".tif", ".tiff"
_PILLOW_CODECS = tifffile.COMPRESSION.LZW, tifffile.COMPRESSION.JPEG  # tifffile alone cannot decode these
_OME_SIZE = re.compile(r'PhysicalSize(\w+)="([^"]*)"')
STACK_SUFFIXES = ".npy", *_TIFF


class Voxel(NamedTuple):
    spacing: tuple[float, ...]  # z, y, x
    unit: str


class Picture(NamedTuple):
    values: Array
    has_channels: bool | None  # on the last axis; None where the file does not say
    voxel: Voxel | None = None


@contextlib.contextmanager
def decoding(path: PathLike) -> Iterator[None]:
    Path(path).open("rb").close()  # so that a missing file is reported as missing
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds
        raise FormatError(path, f"cannot be read as an image or an array: {error}") from None


def _read_array(path: PathLike) -> Array:
    with Path(path).open("rb") as file:
        if Path(path).suffix.lower() == ".npy":
            return np.lib.format.read_array(file, allow_pickle=False)
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        if len(archive) != 1:
            raise ValueError(f"it must hold one array, not {list(archive)}")
        check_unpacked_size(path, zipfile.ZipFile(file).infolist()[0].file_size)
        return archive[archive.files[0]]


def read_picture(path: PathLike, keeps_alpha: bool = False) -> Picture:
    """A NumPy array, a TIFF, or anything that Pillow reads, turned the way that a viewer shows it."""
    suffix = Path(path).suffix.lower()
    with decoding(path):
        if suffix in (".npy", ".npz"):
            return Picture(_read_array(path), None)
        if suffix in _TIFF and (picture := _read_tiff_stack(path)):
            return picture
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode in ("1", "L", "I", "F") or image.mode.startswith("I;"):
                return Picture(np.asarray(image), False)
            return Picture(np.asarray(image.convert("RGBA"))[..., : 3 + keeps_alpha], True)


def _read_tiff_stack(path: PathLike) -> Picture | None:
    """Volumes and deep or many channels, which Pillow cannot hold. None for a plain picture."""
    with tifffile.TiffFile(path) as file:
        series, first = file.series[0], file.pages.first
        if series.axes in ("YX", "YXS") and first.dtype == np.uint8 and len(file.pages) == 1:
            return None
        is_paged = len(file.series) > 1 and all(each.shape == series.shape for each in file.series)
        axes = "Z" * is_paged + series.axes
        shape = (len(file.series),) * is_paged + series.shape
        if first.compression in _PILLOW_CODECS:
            with Image.open(path) as image:
                values = np.array([np.asarray(page) for page in ImageSequence.Iterator(image)]).reshape(shape)
        else:
            values = np.stack([each.asarray() for each in file.series]) if is_paged else series.asarray()
        axes = "".join(axis for axis, size in zip(axes, shape, strict=True) if size > 1 or axis in "YX")
        values = (
            values.reshape([size for size in values.shape if size > 1]) if len(axes) < len(shape) else values
        )
        # A plain stack that was saved for ImageJ calls its slices channels.
        channels = [
            at for at, axis in enumerate(axes) if axis in "SC" and (values.shape[at] <= 4 or len(axes) > 3)
        ]
        values = np.moveaxis(values, channels[0], -1) if channels else values
        return Picture(values, bool(channels), _voxel_of(file) if "Z" in axes else None)


def _voxel_of(file: tifffile.TiffFile) -> Voxel | None:
    imagej, ome = file.imagej_metadata or {}, dict(_OME_SIZE.findall(file.ome_metadata or "")[::-1])
    if depth := imagej.get("spacing"):
        across, down = file.pages.first.resolution
        return Voxel((float(depth), 1 / down, 1 / across), str(imagej.get("unit", "pixel")))
    units = {ome.get(f"{axis}Unit", "µm") for axis in "ZYX"}
    if ome.keys() >= set("ZYX") and len(units) == 1:
        return Voxel(tuple(float(ome[axis]) for axis in "ZYX"), units.pop().replace("µ", "u"))
    return None


def read_flat_picture(path: PathLike) -> Array:
    """(H, W) or (H, W, 3)."""
    return _flat_values(read_picture(path), path)


def _flat_values(picture: Picture, path: PathLike) -> Array:
    values, has_channels, _ = picture
    if values.ndim == 3 and has_channels is not False and values.shape[-1] <= 4:
        values = values[..., :3] if values.shape[-1] >= 3 else values[..., 0]
    elif values.ndim != 2:
        raise FormatError(path, f"must be one grey or colour picture, but has shape {values.shape}")
    if not values.size or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise FormatError(path, "must hold finite numbers")
    return values


def read_mask(path: PathLike) -> tuple[Array, list[int] | None, Array | None]:
    """The values, the palette if they are its indices, and where it is transparent, if anywhere."""
    if Path(path).suffix.lower() not in STACK_SUFFIXES:
        with decoding(path), Image.open(path) as opened:
            if opened.mode == "P":
                return np.asarray(ImageOps.exif_transpose(opened)), opened.getpalette(), None
    picture = read_picture(path, keeps_alpha=True)
    values = picture.values
    is_clear = values[..., 3] < 128 if values.shape[2:] == (4,) and values.dtype == np.uint8 else None
    return _flat_values(picture, path), None, is_clear if is_clear is not None and is_clear.any() else None


def check_mask_path(path: PathLike, ndim: int) -> None:
    check_destination(path, STACK_SUFFIXES if ndim > 2 else (".png", ".bmp", *STACK_SUFFIXES))


def check_picture_path(path: PathLike) -> None:
    check_destination(path, (".png", ".jpg", ".jpeg", ".bmp", *STACK_SUFFIXES))


def write_mask(labels: Ints, path: PathLike, is_binary: bool, voxel: Voxel | None) -> None:
    """Class numbers, except that a two-class picture shows the object as 255."""
    values = labels.astype(np.min_scalar_type(labels.max()))
    if is_binary and Path(path).suffix.lower() != ".npy":
        values *= 255
    write_picture(values, path, voxel=voxel if values.ndim == 3 else None)


def write_picture(
    values: Array,
    path: PathLike,
    is_colour: bool = False,
    palette: list[int] | None = None,
    voxel: Voxel | None = None,
) -> None:
    with replacing(path) as draft:
        if draft.suffix.lower() == ".npy":
            with draft.open("wb") as file:
                np.save(file, values)
        elif draft.suffix.lower() in _TIFF:
            photometric, tags = "rgb" if is_colour else "minisblack", _imagej_tags(voxel) if voxel else {}
            tifffile.imwrite(draft, values, photometric=photometric, compression="zlib", **tags)
        else:
            image = Image.fromarray(values)
            if palette:
                image.putpalette(palette)
            image.save(draft)


def _imagej_tags(voxel: Voxel) -> dict[str, Any]:
    depth, height, width = voxel.spacing
    unit = voxel.unit.encode("ascii", "backslashreplace").decode()
    metadata = {"axes": "ZYX", "spacing": depth, "unit": unit}
    return {"imagej": True, "resolution": (1 / width, 1 / height), "metadata": metadata}
