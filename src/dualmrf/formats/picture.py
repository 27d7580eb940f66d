"""What every decoder of pictures returns, whatever the format."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.files import FormatError, PathLike

if TYPE_CHECKING:
    from dualmrf.formats.frames import Frame

# A decoder calls it with a picture's cells and bytes before decoding. It raises if they are too many.
Reserve = Callable[[int, int], None]

# For each EXIF orientation: whether to swap rows with columns, and then which of the two to reverse.
_TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}

_MILLIMETRES = {"pm": 1e-9, "Å": 1e-7, "nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "inch": 25.4}
_MILLIMETRES |= {"km": 1e6, "foot": 304.8}
_MICRONS = "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"  # ImageJ escapes what is not ASCII
_PREFIXES = {"pico": "pm", "nano": "nm", "micro": "um", "milli": "mm", "centi": "cm", "": "m", "kilo": "km"}
_IN_WORDS = {
    prefix + metre: unit
    for prefix, unit in _PREFIXES.items()
    for metre in ("meter", "meters", "metre", "metres")
} | {"angstrom": "Å"}


def usual_unit(unit: str) -> str:
    """The unit's name, with all spellings of the micrometre made "um"."""
    return "um" if unit.lower() in _MICRONS else unit


def short_unit(unit: str) -> str:
    """As `usual_unit`, and with "nanometer" made "nm"."""
    return _IN_WORDS.get(unit.lower(), usual_unit(unit))


def long_unit(unit: str) -> str | None:
    """A length's name in OME-Zarr, such as "micrometer". None for any other unit."""
    short = short_unit(unit)
    words = next((words for words, each in _IN_WORDS.items() if each == short), short)
    return words if millimetres_in(unit) else None


def millimetres_in(unit: str) -> float | None:
    """None for a unit that is no length, such as "pixel"."""
    return _MILLIMETRES.get(short_unit(unit))


class Voxel(NamedTuple):
    """The size of a cell."""

    spacing: tuple[float, ...]  # (z, y, x), or (y, x) in a flat picture
    unit: str

    def transposed(self) -> "Voxel":
        """With its height and width swapped."""
        *depth, height, width = self.spacing
        return Voxel((*depth, width, height), self.unit)

    @property
    def millimetres(self) -> tuple[float, ...] | None:
        """The spacing in mm, if its unit is a length."""
        scale = millimetres_in(self.unit)
        return None if scale is None else tuple(scale * size for size in self.spacing)


class Placement(NamedTuple):
    """Where the cells of a scan, which is a NIfTI or NRRD file, lie in space."""

    affine: Floats  # (4, 4), from a cell's (x, y, z, 1) to mm towards the right, the front and the top
    is_oriented: bool  # if not, the affine holds the spacing alone
    header: object = None  # nibabel's or pynrrd's, which a file of the same format gets again
    has_spacing: bool = True

    @classmethod
    def from_voxel(cls, voxel: Voxel | None) -> Self:
        """For a picture that is no scan."""
        spacing = (voxel.millimetres or voxel.spacing) if voxel else ()
        return cls(np.diag([*spacing[::-1], 1.0, 1.0, 1.0, 1.0][:4]), False, has_spacing=bool(spacing))

    @property
    def spacing(self) -> tuple[float, ...]:
        """(z, y, x) in mm. A tilted gantry's slices are measured across, so the product is the volume."""
        steps = self.affine[:3, :3]
        lengths = np.linalg.norm(steps, axis=0)
        sines = np.abs(np.linalg.qr(steps / lengths).R.diagonal())  # of each axis to those before it
        return tuple((lengths * sines)[::-1].tolist())


class Picture(NamedTuple):
    """A picture, whose cells have shape (H, W), or a volume, whose cells have shape (D, H, W)."""

    values: Array  # (*shape) or (*shape, channels), at the file's own bit depth; never a palette's indices
    has_channels: bool | None  # None where the file does not say
    voxel: Voxel | None = None
    alpha: Array | None = None  # (*shape), where 0 is transparent
    indices: Array | None = None  # (*shape), if the values come from a palette
    palette: Array | None = None  # (entries, 3) bytes
    is_lossy: bool = False
    may_be_slices: bool = False  # many writers call a plain stack's slices channels
    voxel_of_slices: Voxel | None = None  # the voxel, if they are
    placement: Placement | None = None  # of a scan
    frame: "Frame | None" = None  # of a Zarr store

    @property
    def num_axes(self) -> int:
        """2 for a picture and 3 for a volume."""
        return self.values.ndim - bool(self.has_channels)

    @classmethod
    def from_palette(cls, indices: Array, palette: Array) -> Self:
        """The colours of indices (*shape) into a palette (entries, 3), or their greys if it has no others."""
        is_grey = bool((palette == palette[:, :1]).all())
        values = (palette[:, 0] if is_grey else palette).take(indices, axis=0, mode="clip")
        return cls(values, not is_grey, indices=indices, palette=palette)

    @classmethod
    def from_scan(cls, values: Array, placement: Placement) -> Self:
        """From (D, H, W, channels), without the first and the last axis where they have one entry."""
        if not np.isfinite(placement.affine).all() or np.linalg.matrix_rank(placement.affine[:3, :3]) < 3:
            raise ValueError("its affine gives the cells no size, or is not finite")
        values = values[0] if len(values) == 1 else values
        voxel = Voxel(placement.spacing[4 - values.ndim :], "mm") if placement.has_spacing else None
        has_channels = values.shape[-1] > 1
        return cls(values if has_channels else values[..., 0], has_channels, voxel, placement=placement)

    def upright(self, orientation: int) -> Self:
        """Turned as a viewer shows a file with this EXIF or TIFF orientation."""
        if orientation not in _TURNS:
            return self
        is_transposed, reversed_axes = _TURNS[orientation]
        rows = self.num_axes - 2

        def turned(values: Array) -> Array:
            values = values.swapaxes(rows, rows + 1) if is_transposed else values
            return np.flip(values, tuple(rows + axis for axis in reversed_axes))

        def resized(voxel: Voxel | None) -> Voxel | None:
            return voxel.transposed() if voxel and is_transposed else voxel

        return self._replace(
            values=turned(self.values),
            alpha=None if self.alpha is None else turned(self.alpha),
            indices=None if self.indices is None else turned(self.indices),
            voxel=resized(self.voxel),
            voxel_of_slices=resized(self.voxel_of_slices),
        )

    def as_slices(self) -> Self:
        """The volume (D, H, W) if the channels may be slices, and otherwise the picture itself."""
        if not self.may_be_slices:
            return self
        return type(self)(np.moveaxis(self.values, -1, 0), False, self.voxel_of_slices)

    def as_drawing(self) -> Self:
        """For a mask or strokes: a last axis of 3 or 4 is RGB or RGBA, and equal channels are grey."""
        picture = self.as_slices()
        values, alpha = picture.values, picture.alpha
        has_channels = picture.has_channels
        if has_channels is None:
            has_channels = values.ndim > 2 and values.shape[-1] in (1, 3, 4)
        if has_channels and values.shape[-1] == 4 and alpha is None:
            values, alpha = values[..., :3], values[..., 3]
        if has_channels and (values == values[..., :1]).all():
            values, has_channels = values[..., 0], False
        return picture._replace(values=values, has_channels=has_channels, alpha=alpha)


@contextlib.contextmanager
def decoding(path: PathLike) -> Iterator[None]:
    """Turn whatever a decoder raises into a FormatError that names the file."""
    try:
        yield
    except (MemoryError, FormatError):
        raise
    except Exception as error:  # decoders raise all kinds
        raise FormatError(path, f"cannot be read as an image or an array: {error}") from None


def full_scale(values: Array) -> int:
    """The value of white: 1, 255 or 65,535, whichever is the first to hold all the values."""
    highest = values.max()
    return next((white for white in (1, 255) if highest <= white), 65535)
