"""Pictures, volumes and masks, as people save them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageOps

from dualmrf.formats.streams import FormatError
from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.files import PathLike, check_destination, replacing

_TIFF = ".tif", ".tiff"
STACK_SUFFIXES = ".npy", *_TIFF
_MOST_PAINTS = 16
_LUMA = np.array([0.3, 0.59, 0.11])


class Picture(NamedTuple):
    values: Array
    has_channels: bool | None  # on the last axis; None where the file does not say
    spacing: tuple[float, ...] | None = None


@contextlib.contextmanager
def _decoding(path: PathLike) -> Iterator[None]:
    Path(path).open("rb").close()  # so that a missing file is reported as missing
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds
        raise FormatError(path, f"cannot be read as an image or an array: {error}") from None


def read_array(path: PathLike) -> Array:
    with _decoding(path):
        if Path(path).suffix.lower() in _TIFF:
            return tifffile.imread(path)
        with Path(path).open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def read_picture(path: PathLike, keeps_alpha: bool = False) -> Picture:
    """A .npy array, a TIFF, or anything that Pillow reads, turned the way that a viewer shows it."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return Picture(read_array(path), None)
    with _decoding(path):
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
        values = np.stack([each.asarray() for each in file.series]) if is_paged else series.asarray()
        axes = "Z" * is_paged + series.axes
        channels = [at for at, axis in enumerate(axes) if axis in "SC"]
        values = np.moveaxis(values, channels[0], -1) if channels else values
        spacing = None
        if (depth := (file.imagej_metadata or {}).get("spacing")) and "Z" in axes:
            spacing = float(depth), 1 / first.resolution[1], 1 / first.resolution[0]
        return Picture(values, bool(channels), spacing)


def read_scribbles(path: PathLike) -> Ints:
    """0 where unmarked, and 1, 2, ... for the paints from the darkest to the brightest."""
    values, has_channels, _ = read_picture(path, keeps_alpha=True)
    if has_channels or (has_channels is None and values.ndim == 3 and values.shape[-1] in (3, 4)):
        values = _paint_brightness(values, path)
    elif values.dtype == np.uint8 and np.mean(values == 255) > 0.5:
        values = np.where(values == 255, 0, 3 + values.astype(int))  # drawn on white paper
    paints = np.unique(values[values != 0])
    if len(paints) > _MOST_PAINTS:
        raise FormatError(
            path, f"holds {len(paints)} different values; scribbles need one flat paint per class"
        )
    if paints.max(initial=0) <= 2 and values.dtype.kind in "iu":  # already class numbers
        return values.astype(np.int64)
    return np.where(values == 0, 0, 1 + np.searchsorted(paints, values))


def _paint_brightness(values: Array, path: PathLike) -> Array:
    """0 on the paper, which is transparent, black or white, and elsewhere a number for each paint."""
    top = max(float(values.max()), 1)
    colours = values[..., :3] / top
    if len(np.unique(colours @ _LUMA)) > _MOST_PAINTS:
        colours = colours.round()  # soft brushes and JPEG blur the edges of pure paints
        if np.median(np.abs(colours - values[..., :3] / top).max(axis=-1)) > 0.05:
            raise FormatError(
                path, "looks like a photograph; draw scribbles on a black, white or transparent layer"
            )
    is_clear = values[..., 3] < top / 2 if values.shape[-1] == 4 else np.zeros(values.shape[:-1], bool)
    is_white = colours.min(axis=-1) == 1
    is_paper = is_clear if is_clear.any() else is_white if is_white.mean() > 0.5 else ~colours.any(axis=-1)
    return np.where(is_paper, 0, 1 + colours @ _LUMA)


def check_mask_path(path: PathLike, ndim: int) -> None:
    check_destination(path, STACK_SUFFIXES if ndim > 2 else (".png", ".bmp", *STACK_SUFFIXES))


def check_picture_path(path: PathLike) -> None:
    check_destination(path, (".png", ".jpg", ".jpeg", ".bmp", *STACK_SUFFIXES))


def write_mask(labels: Ints, path: PathLike, is_binary: bool) -> None:
    """Class numbers, except that a two-class picture shows the object as 255."""
    values = labels.astype(np.min_scalar_type(labels.max()))
    write_picture(
        values * np.uint8(255) if is_binary and Path(path).suffix.lower() != ".npy" else values, path
    )


def write_picture(values: Array, path: PathLike, is_colour: bool = False) -> None:
    with replacing(path) as draft:
        if draft.suffix.lower() == ".npy":
            with draft.open("wb") as file:
                np.save(file, values)
        elif draft.suffix.lower() in _TIFF:
            tifffile.imwrite(
                draft, values, photometric="rgb" if is_colour else "minisblack", compression="zlib"
            )
        else:
            Image.fromarray(values).save(draft)
