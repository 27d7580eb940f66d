"""What a Zarr store says of its axes, of where its cells lie, and of its pyramid."""

import math
from typing import Any, NamedTuple

import numpy as np

from dualmrf.formats.picture import Voxel, millimetres_in, short_unit
from dualmrf.runtime.arrays import Floats

TIME, CHANNEL, SPACE = "time", "channel", "space"

_RANKS = dict.fromkeys(("z", "depth", "slice", "plane"), 0)
_RANKS |= {"y": 1, "lat": 1, "latitude": 1, "x": 2, "lon": 2, "longitude": 2}
_KINDS = {"t": TIME, "time": TIME} | dict.fromkeys(_RANKS, SPACE)


class Axis(NamedTuple):
    name: str
    kind: str  # TIME, CHANNEL or SPACE
    unit: str | None = None

    @classmethod
    def named(cls, name: str, unit: str | None = None) -> "Axis":
        """With the kind that its name suggests. Any unknown name, such as "band" or "class", is a channel."""
        return cls(name, _KINDS.get(name.lower(), CHANNEL), unit)


class Level(NamedTuple):
    """One resolution. The centre of cell i lies at scale × i + translation, along each axis."""

    shape: tuple[int, ...]
    scale: tuple[float, ...]
    translation: tuple[float, ...]

    @classmethod
    def plain(cls, shape: tuple[int, ...]) -> "Level":
        """Of an array that does not say where it lies."""
        return cls(shape, (1.0,) * len(shape), (0.0,) * len(shape))


class Frame(NamedTuple):
    """Everything is in the order of the store's own axes."""

    axes: tuple[Axis, ...]  # none if the store does not name them
    levels: tuple[Level, ...]  # the one that was opened, and then the coarser ones
    zarr_format: int
    is_ome: bool = False
    coordinates: tuple[tuple[str, Any], ...] = ()  # the named Zarr arrays by which xarray and GDAL place it

    def places_of(self, kind: str) -> list[int]:
        """The positions of the axes of one kind."""
        return [at for at, axis in enumerate(self.axes) if axis.kind == kind]

    @property
    def space(self) -> list[int]:
        """The positions of a picture's axes, as (z, y, x) or (y, x). A lone slice has no z."""
        places = self.places_of(SPACE)
        if all(self.axes[at].name.lower() in _RANKS for at in places):
            places.sort(key=lambda at: _RANKS[self.axes[at].name.lower()])
        return places[1:] if len(places) == 3 and self.levels[0].shape[places[0]] == 1 else places

    @property
    def num_times(self) -> int:
        """How many time points it holds."""
        return math.prod(self.levels[0].shape[at] for at in self.places_of(TIME))

    @property
    def is_placed(self) -> bool:
        """Whether it says where its cells lie. A writer that is told nothing gives cells of 1 at 0."""
        level = self.levels[0]
        return any(
            self.axes[at].unit or (level.scale[at], level.translation[at]) != (1, 0) for at in self.space
        )

    @property
    def is_in_millimetres(self) -> bool:
        """Whether every axis in space has a unit of length, which `along_space` then converts."""
        return all(millimetres_in(self.axes[at].unit or "") for at in self.space)

    def along_space(self, lengths: tuple[float, ...]) -> Floats:
        """The entries of a scale or a translation for the axes in `space`."""
        units = [
            millimetres_in(self.axes[at].unit or "") if self.is_in_millimetres else 1 for at in self.space
        ]
        return np.asarray(np.array(units, float) * np.take(lengths, self.space))

    @property
    def voxel(self) -> Voxel | None:
        """The size of a cell, in the unit of x."""
        if not self.is_placed:
            return None
        unit = short_unit(self.axes[self.space[-1]].unit or "") if self.is_in_millimetres else "pixel"
        sizes = np.abs(self.along_space(self.levels[0].scale)) / (millimetres_in(unit) or 1)
        return Voxel(tuple(float(f"{size:.15g}") for size in sizes), unit)
