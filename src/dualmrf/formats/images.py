"""Reading and writing pictures, volumes and masks, whatever their format."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from dualmrf.formats import nifti, nrrd, stores, tiff
from dualmrf.formats.alignment import aligned
from dualmrf.formats.bitmaps import read_bitmap, write_bitmap
from dualmrf.formats.paints import as_bytes, without_jpeg_noise, without_soft_edges
from dualmrf.formats.picture import Picture, Placement, Reserve, decoding, full_scale
from dualmrf.formats.store_drafts import check_store_destination
from dualmrf.formats.store_writing import write_store
from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.display import say
from dualmrf.runtime.files import FormatError, PathLike, check_destination, has_suffix, replacing
from dualmrf.runtime.memory import require_memory

_TIFF = ".tif", ".tiff"
_NIFTI = ".nii", ".nii.gz"
SCAN_SUFFIXES = *_NIFTI, ".nrrd"
STACK_SUFFIXES = ".npy", *_TIFF, *SCAN_SUFFIXES, *stores.SUFFIXES
_MASK_BYTES_PER_CELL = 50  # to sort a mask's values into classes
_SCAN_BYTES_PER_CELL = 12  # whose values are class numbers already


def read_picture(path: PathLike, work_per_cell: float = 0) -> Picture:
    """An array, a scan, a Zarr store, a TIFF, or anything that Pillow knows, turned as a viewer shows it.

    A scan is a NIfTI or NRRD file. It is not turned: the axes are the file's in reverse, (z, y, x).
    Raises TooLargeError before decoding, unless it fits in memory with `work_per_cell` more bytes a cell.
    """

    def reserve(cells: int, size: int) -> None:
        require_memory(size + max(size, cells * work_per_cell), f"{path}, with its {cells:,} cells,")

    picture = stores.read_store(path, reserve) if stores.is_store(path) else _read_file(path, reserve)
    if picture.values.dtype.kind not in "biuf":
        raise FormatError(path, f"must hold real numbers, not {picture.values.dtype}")
    if picture.values.ndim < 2 or not picture.values.size:
        raise FormatError(path, f"must be a picture or a volume, but has shape {picture.values.shape}")
    return picture


def _read_file(path: PathLike, reserve: Reserve) -> Picture:
    with Path(path).open("rb") as file:
        signature = file.peek(4)[:4]
        if not signature:
            raise FormatError(path, "is empty")
        with decoding(path):
            if Path(path).suffix.lower() in (".npy", ".npz"):
                return Picture(_read_array(file, reserve), None)
            if has_suffix(path, _NIFTI):
                return nifti.read_nifti(path, reserve)
            if signature == nrrd.SIGNATURE:
                return nrrd.read_nrrd(path, reserve)
            if signature in tiff.SIGNATURES:
                return tiff.read_tiff(path, reserve)
            return read_bitmap(path, reserve)


def _read_array(file: IO[bytes], reserve: Reserve) -> Array:
    """A .npy file, or the only array of a .npz file."""
    if file.name.lower().endswith(".npz"):
        archive = zipfile.ZipFile(file)
        names = archive.namelist()
        if len(names) != 1:
            raise ValueError(f"it must hold one array, not {[name.removesuffix('.npy') for name in names]}")
        file = archive.open(names[0])
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    count = math.prod(shape)
    has_channels = len(shape) > 3 or (len(shape) == 3 and shape[-1] <= 4)
    channels = max(min(shape), 1) if has_channels else 1
    reserve(count // channels, count * dtype.itemsize)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def read_flat_picture(path: PathLike, work_per_cell: float = 0) -> Array:
    """Finite values of shape (H, W), or (H, W, channels) with 2 or 3 channels. See `read_picture`."""
    picture = read_picture(path, work_per_cell)
    values = picture.values
    if values.ndim == 3 and picture.has_channels is not False and values.shape[-1] <= 4:
        if values.shape[-1] == 4 and values[..., 3].min() < values[..., 3].max():
            say(f"warning: {path} has four channels, and only the first three are used")
        values = values[..., :3] if values.shape[-1] > 1 else values[..., 0]
    elif values.ndim != 2:
        raise FormatError(path, f"must be one grey or colour picture, but has shape {values.shape}")
    check_finite(values, path)
    return values


def check_finite(values: Array, path: PathLike) -> None:
    """Refuse a file that holds NaN or inf."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise FormatError(path, "must hold finite numbers")


def read_drawing(path: PathLike) -> Picture:
    """Flat paints or class numbers: greys (*shape) or RGB (*shape, 3), with JPEG's noise removed."""
    work = _SCAN_BYTES_PER_CELL if has_suffix(path, SCAN_SUFFIXES) else _MASK_BYTES_PER_CELL
    picture = read_picture(path, work).as_drawing()
    values = picture.values
    check_finite(values, path)
    if picture.num_axes > 3 or (picture.has_channels and values.shape[-1] != 3):
        raise FormatError(path, f"must be a grey or colour picture or volume, but has shape {values.shape}")
    if not picture.is_lossy:
        return picture
    values = without_jpeg_noise(
        as_bytes(values) if picture.has_channels else values, bool(picture.has_channels)
    )
    return picture._replace(values=values).as_drawing()


def read_mask(path: PathLike, image: Picture | None = None) -> tuple[Array, list[int] | None, Array | None]:
    """A training mask, as (values, palette, is_clear), on the grid of the image if that is given.

    The values are (*shape) numbers or (*shape, 3) bytes. If they are indices, the palette is R, G, B, R, ...
    `is_clear` is (*shape), or None if no pixel is transparent.
    """
    picture = read_drawing(path)
    picture = picture if image is None else _on_the_grid_of(image, picture, path)
    is_clear = None if picture.alpha is None else picture.alpha < full_scale(picture.alpha) / 2
    is_clear = is_clear if is_clear is not None and is_clear.any() else None
    if picture.indices is not None and picture.palette is not None:
        return picture.indices, picture.palette.ravel().tolist(), is_clear
    if picture.has_channels:
        return _as_distinct_bytes(picture.values, path), None, is_clear
    return without_soft_edges(picture.values) if picture.num_axes == 2 else picture.values, None, is_clear


def _on_the_grid_of(image: Picture, mask: Picture, path: PathLike) -> Picture:
    def moved(values: Array) -> Array:
        layer = mask._replace(values=values, has_channels=values.ndim > mask.num_axes)
        return aligned(layer, image, path, is_scores=False, may_be_coarse=False)

    return mask._replace(
        values=moved(mask.values),
        alpha=None if mask.alpha is None else moved(mask.alpha),
        indices=None if mask.indices is None else moved(mask.indices),
    )


def _as_distinct_bytes(colours: Array, path: PathLike) -> Array:
    """A mask's colours (H, W, 3) in 8 bits, unless that would merge its classes."""
    if colours.dtype == np.uint8:
        return colours
    paints = np.unique(colours.reshape(-1, 3), axis=0)
    if len(np.unique(as_bytes(paints), axis=0)) < len(paints):
        raise FormatError(path, "has colours that differ only beyond 8 bits; save it as grey class numbers")
    return as_bytes(colours)


def read_trimap(path: PathLike) -> Picture:
    """A trimap as greys (*shape), however they were saved."""
    picture = read_picture(path).as_drawing()
    if picture.has_channels:
        raise FormatError(path, "is in colour, but a trimap is black, grey and white")
    return picture


def read_probabilities(path: PathLike) -> Picture:
    """Values (*shape) for the object alone, or with an axis of classes. A one-paint mask gives (*shape)."""
    picture = read_picture(path).as_slices()
    if picture.has_channels is None or picture.placement or picture.frame:
        return picture
    values = _shown_probabilities(picture)
    return picture._replace(values=values, has_channels=values.ndim > picture.num_axes)


def _shown_probabilities(picture: Picture) -> Array:
    values, alpha = picture.values, picture.alpha
    if alpha is not None and alpha.min() < alpha.max():
        if picture.has_channels:
            classes = np.append(values, alpha[..., None], -1)
            if is_distribution(classes, -1):
                return classes  # four classes, saved as RGBA
        return alpha  # a cut-out, or paint on a transparent layer
    if picture.has_channels and not is_distribution(values, -1):
        values = _strength_of_one_paint(values)
    if picture.indices is not None and picture.indices.max() == 1 and values.min() == 0 < values.max():
        return np.asarray(values > 0)  # a label map, whose paint need not be bright
    if picture.is_lossy and _is_nearly_hard(values):
        return np.asarray(values > 127)
    return values


def _is_nearly_hard(greys: Array) -> bool:
    """Whether bytes are black and white but for JPEG's noise, which seldom reaches the middle greys."""
    is_doubtful = np.abs(greys - 127.5) < 48
    return bool(is_doubtful.sum() < 0.01 * (greys > 127).sum())


def is_distribution(values: Array, axis: int) -> bool:
    """Whether the values have the same sum along this axis everywhere, as classes' probabilities do."""
    sums = values.sum(axis=axis, dtype=np.float32)
    return bool(sums.min() > 0.9 * sums.max())


def _strength_of_one_paint(colours: Array) -> Array:
    """(*shape) for greys, or for one colour on black or white. Other (*shape, channels) stay as they are."""
    if (colours == colours[..., :1]).all():
        return colours[..., 0]
    for paper in 0, full_scale(colours):
        is_painted = np.asarray((colours != paper).any(axis=-1))
        paints = colours[is_painted]
        if (paints == paints[0]).all():
            return is_painted
    return colours


def check_output(path: PathLike, suffixes: tuple[str, ...] = ()) -> None:
    """`check_destination`, for a file or a Zarr store."""
    if has_suffix(path, stores.SUFFIXES):
        check_store_destination(path)
    else:
        check_destination(path, suffixes)


def check_mask_path(path: PathLike, ndim: int) -> None:
    """Refuse a path that cannot hold a mask of this many dimensions."""
    check_output(path, STACK_SUFFIXES if ndim > 2 else (".png", ".bmp", *STACK_SUFFIXES))


def check_picture_path(path: PathLike) -> None:
    """Refuse a path that `write_picture` cannot write."""
    check_output(path, (".png", ".jpg", ".jpeg", ".bmp", *STACK_SUFFIXES))


def check_scores_path(path: PathLike) -> None:
    """Refuse a path that `write_scores` cannot write."""
    check_output(path, STACK_SUFFIXES)


def write_mask(labels: Ints, path: PathLike, is_binary: bool, like: Picture | None = None) -> None:
    """Write class numbers (*shape), except that a two-class bitmap or TIFF shows the object as 255."""
    values = labels.astype(np.min_scalar_type(labels.max()))
    if has_suffix(path, stores.SUFFIXES):
        write_store(values, path, like, num_classes=max(int(values.max()) + 1, 2))
        return
    if is_binary and not has_suffix(path, (".npy", *SCAN_SUFFIXES)):
        values *= 255
    write_picture(values, path, like=like)


def write_picture(
    values: Array,
    path: PathLike,
    is_colour: bool = False,
    palette: list[int] | None = None,
    like: Picture | None = None,
) -> None:
    """Write (*shape) or (*shape, 3) values in the format of the suffix.

    They lie on the grid of `like`. A scan keeps its placement and header, a TIFF its voxel size,
    and a Zarr store its axes, scales and levels.
    """
    _write(values, path, "S" if is_colour else "", palette, like)


def write_scores(scores: Array, path: PathLike, like: Picture | None = None) -> None:
    """Write float32 (*shape, classes) as a scan, a TIFF or an array. See `write_picture`."""
    _write(scores, path, "C", None, like)


def _write(
    values: Array, path: PathLike, last_axis: str, palette: list[int] | None, like: Picture | None
) -> None:
    """`last_axis` is "S" for RGB, "C" for channels, or empty."""
    if has_suffix(path, stores.SUFFIXES):
        write_store(values, path, like, has_channels=bool(last_axis))
        return
    voxel = like.voxel if like else None
    with replacing(path) as draft:
        if has_suffix(path, SCAN_SUFFIXES):
            cells = values if last_axis else values[..., None]
            placement = like.placement if like and like.placement else Placement.from_voxel(voxel)
            write = nifti.write_nifti if has_suffix(path, _NIFTI) else nrrd.write_nrrd
            write(cells if cells.ndim == 4 else cells[None], draft, last_axis == "S", placement)
        elif has_suffix(path, (".npy",)):
            with draft.open("wb") as file:
                np.save(file, values)
        elif has_suffix(path, _TIFF):
            tiff.write_tiff(values, draft, last_axis, voxel)
        else:
            write_bitmap(values, draft, palette)
