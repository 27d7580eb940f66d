"""The metadata of OME-Zarr images and label images (NGFF 0.1 to 0.5). 0.4 and 0.5 are written."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualmrf.formats.frames import CHANNEL, SPACE, TIME, Axis, Frame, Level

_VERSIONS = {2: "0.4", 3: "0.5"}  # by Zarr's format
_HUE_STEP = 0.618  # the golden ratio keeps the colours of any number of classes apart


def multiscales_in(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A group's images. From 0.5 on, they are under the key "ome"."""
    return list(attributes.get("ome", attributes).get("multiscales", ()))


def level_paths(multiscale: Mapping[str, Any]) -> list[str]:
    """Within the group, from the finest on."""
    return [dataset["path"] for dataset in multiscale["datasets"]]


def axes_of(multiscale: Mapping[str, Any]) -> tuple[Axis, ...]:
    """Before 0.4 there are only names, and before 0.3 always the same five."""
    if "coordinateSystems" in multiscale:
        raise ValueError("it has coordinate systems, but only OME-Zarr up to version 0.5 is read")
    axes = []
    for given in multiscale.get("axes", "tczyx"):
        entry = {"name": given} if isinstance(given, str) else given
        axis = Axis.named(entry["name"], entry.get("unit") or None)
        kind = entry.get("type")  # a custom one leaves it to the name
        axes.append(axis._replace(kind=kind) if kind in (TIME, CHANNEL, SPACE) else axis)
    return tuple(axes)


def level_of(multiscale: Mapping[str, Any], number: int, shape: tuple[int, ...]) -> Level:
    """A level's own transformations, followed by those that all levels share."""
    scale, translation = np.ones(len(shape)), np.zeros(len(shape))
    for owner in multiscale["datasets"][number], multiscale:
        for step in owner.get("coordinateTransformations") or ():
            kind = step["type"]
            if kind == "identity":
                continue
            if kind not in ("scale", "translation"):
                raise ValueError(f"its transformation {kind!r} is no scale or translation")
            numbers = np.asarray(step.get(kind))
            if numbers.shape != scale.shape or numbers.dtype.kind not in "if":
                raise ValueError(f"its {kind} must be {len(shape)} numbers, not {step.get(kind)}")
            if kind == "scale":
                scale, translation = scale * numbers, translation * numbers
            else:
                translation = translation + numbers
    return Level(shape, tuple(scale.tolist()), tuple(translation.tolist()))


def attributes_for(frame: Frame, name: str, num_classes: int | None) -> dict[str, Any]:
    """Of a group whose levels are called 0, 1, ... With `num_classes`, it is a label image."""
    axes = [
        {"name": axis.name, "type": axis.kind} | ({"unit": axis.unit} if axis.unit else {})
        for axis in frame.axes
    ]
    datasets = [
        {"path": str(number), "coordinateTransformations": _transformations(level)}
        for number, level in enumerate(frame.levels)
    ]
    version = {"version": _VERSIONS[frame.zarr_format]}
    inner = version if frame.zarr_format == 2 else {}
    multiscale = {"name": name, "axes": axes, "datasets": datasets, "type": "nearest", "metadata": {}}
    found: dict[str, Any] = {"multiscales": [multiscale | inner]}
    if num_classes:
        found["image-label"] = {"colors": list(map(_colour, range(num_classes)))} | inner
    return found if frame.zarr_format == 2 else {"ome": version | found}


def _transformations(level: Level) -> list[dict[str, Any]]:
    translation = [{"type": "translation", "translation": list(level.translation)}]
    return [{"type": "scale", "scale": list(level.scale)}, *translation * any(level.translation)]


def _colour(number: int) -> dict[str, Any]:
    rgba = (*colorsys.hsv_to_rgb(_HUE_STEP * (number - 1) % 1, 0.8, 1), 1) if number else (0,) * 4
    return {"label-value": number, "rgba": [round(255 * each) for each in rgba]}
