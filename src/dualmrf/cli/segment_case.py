"""Segmenting one image for the command: from its files to its mask, further outputs and sizes."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dualmrf.certificate.results import Result
from dualmrf.cli import segment_words
from dualmrf.cli.results import print_result
from dualmrf.cli.segment_inputs import read_inputs
from dualmrf.formats import images, stores
from dualmrf.formats.picture import Picture, Voxel
from dualmrf.imaging.appearance import with_channels
from dualmrf.imaging.areas import Area
from dualmrf.imaging.segment import segment_in_memory
from dualmrf.runtime.arrays import Array, Ints
from dualmrf.runtime.display import live_progress, say
from dualmrf.runtime.files import has_suffix
from dualmrf.runtime.run import Limits, Status


class Case(NamedTuple):
    """One image's files."""

    channels: list[Path]  # the image, or its channels
    hints: dict[str, Path]  # by the keywords of `segment`
    outputs: dict[str, Path]  # the mask, and perhaps an overlay, probabilities and uncertainty


class Settings(NamedTuple):
    """The options that all cases share. Most are the keywords of `segment`."""

    box: list[float] | None
    classes: int | None
    first_class: int  # what class 0 is written as
    area: dict[int, Area]
    inside: dict[int, int]
    smoothing: float | None
    long_range: float | None
    colours: float | None
    spacing: list[float] | None
    neighbours: int | None
    time_limit: float | None
    threads: int | None
    tile: int | None
    scheduler: str | None
    in_memory: bool


class Outcome(NamedTuple):
    """What is printed of a case."""

    result: Result
    cells: dict[int, int]  # by the number in the mask
    spacing: tuple[float, ...] | None  # in mm

    def sizes(self) -> dict[str, dict[int, Any]]:
        """Each class's size in "cells", and in "mL" or "mm2" if the spacing is known."""
        if self.spacing is None:
            return {"cells": self.cells}
        unit, scale = ("mL", 1e-3) if len(self.spacing) == 3 else ("mm2", 1)
        cell = scale * math.prod(self.spacing)
        return {"cells": self.cells, unit: {label: cell * count for label, count in self.cells.items()}}

    def sizes_in_words(self) -> dict[str, str]:
        """{"class 1": "5000 cells, 2.5 mL", ...}"""
        return {
            f"class {label}": ", ".join(
                f"{sizes[label]:{'d' if unit == 'cells' else '.6g'}} {unit}"
                for unit, sizes in self.sizes().items()
            )
            for label in self.cells
        }


def segment_case(case: Case, settings: Settings) -> Outcome:
    """Read, segment and write. The names of the outputs are checked before the work."""
    image, hints = read_inputs(case.channels, case.hints, settings.box)
    _check_suffixes(case.outputs, image.num_axes)
    voxel, keywords = voxel_for(image, settings), hints | keywords_for(image, settings)
    with live_progress("segmenting", "iteration", "energy", "lower_bound", "gap") as show:
        limits = Limits(time_limit=settings.time_limit, threads=settings.threads)
        segmenter, result = segment_in_memory(image.values, keywords, limits, show)
    if result.status == Status.INTERRUPTED and has_suffix(case.outputs["mask"], stores.SUFFIXES):
        say(f"interrupted: {case.outputs['mask']} was not written")
        raise KeyboardInterrupt
    check_labelled(result)

    like = image if image.voxel else image._replace(voxel=voxel)
    labels = as_written(result.labels, settings.first_class)
    count = segmenter.num_classes + settings.first_class
    images.write_mask(labels, case.outputs["mask"], count == 2, like)
    if "overlay" in case.outputs:
        _write_overlay(like, labels, case.outputs["overlay"])
    if case.outputs.keys() & {"probabilities", "uncertainty"}:
        with live_progress("finding probabilities"):
            _write_marginals(
                segmenter.probabilities(), result.labels, case.outputs, settings.first_class, like
            )
    cells = sizes_by_number(_counts(result.labels, segmenter.num_classes), settings.first_class)
    outcome = Outcome(result, cells, voxel.millimetres if voxel else None)
    warn_if_empty(outcome, settings)
    return outcome


def check_labelled(result: Result, is_tiled: bool = False) -> None:
    """Refuse to write labels whose energy is inf."""
    if result.energy == math.inf:
        goal = "all tiles were read, and any area was met" if is_tiled else "one obeyed the hints"
        raise ValueError(f"no mask was written: the solver stopped ({result.status}) before {goal}")


def warn_if_empty(outcome: Outcome, settings: Settings) -> None:
    """If the mask that was written is 0 everywhere."""
    if not any(count for number, count in outcome.cells.items() if number):
        remedy = "a least" if settings.area else "an"
        say(f"warning: the mask is empty; try less --smoothing, or {remedy} --area")


def print_outcome(outcome: Outcome, as_json: bool) -> None:
    """Print the certificate, the area of class 1, and the sizes of all."""
    sizes: dict[str, Any] = outcome.sizes() if as_json else outcome.sizes_in_words()
    print_result(outcome.result, as_json, area=outcome.cells.get(1, 0), **sizes)


def _check_suffixes(outputs: dict[str, Path], num_axes: int) -> None:
    for role, path in outputs.items():
        if role == "overlay":
            images.check_picture_path(path)
        elif role == "probabilities":
            images.check_scores_path(path)
        else:
            images.check_mask_path(path, num_axes)


def voxel_for(image: Picture, settings: Settings) -> Voxel | None:
    """That of --spacing, or else the file's."""
    return Voxel(tuple(settings.spacing), "mm") if settings.spacing else image.voxel


def keywords_for(image: Picture, settings: Settings) -> dict[str, Any]:
    """Those of `segment` that do not come from files."""
    voxel = voxel_for(image, settings)
    if segment_words.needs_spacing(settings.area) and not (voxel and voxel.millimetres):
        raise ValueError("an --area in physical units needs the size of a cell in mm; give it with --spacing")
    return {
        "box": settings.box,
        "classes": settings.classes,
        "area": settings.area or None,
        "inside": settings.inside or None,
        "smoothing": settings.smoothing,
        "long_range": settings.long_range,
        "colours": settings.colours,
        "spacing": (voxel.millimetres or voxel.spacing) if voxel else None,
        "neighbours": settings.neighbours,
        "has_channels": True,
    }


def as_written(labels: Ints, first_class: int) -> Ints:
    """Classes count from `first_class`, and the -1 outside the mask becomes 0."""
    return labels.astype(np.int16) + 1 if first_class else np.maximum(labels, 0)


def _counts(labels: Ints, num_classes: int) -> Ints:
    counts = np.zeros(num_classes, int)
    for row in labels:  # bincount widens what it is given
        counts += np.bincount(row[row >= 0], minlength=num_classes)
    return counts


def sizes_by_number(counts: Ints, first_class: int) -> dict[int, int]:
    """The cells of the first two classes and of any other that occurs, by their written numbers."""
    return {label + first_class: int(count) for label, count in enumerate(counts) if count or label < 2}


def _write_overlay(image: Picture, labels: Ints, path: Path) -> None:
    """A format that cannot hold a volume gets its fullest slice."""
    from dualmrf.plotting.overlay import overlay  # scikit-image is slow to import

    is_one_slice = labels.ndim == 3 and not has_suffix(path, images.STACK_SUFFIXES)
    shown = (labels > 0).sum(axis=(1, 2)).argmax() if is_one_slice else ...
    drawn = overlay(with_channels(image.values[shown], True), labels[shown])
    images.write_picture(drawn, path, is_colour=True, like=image)


def _write_marginals(
    chances: Array, labels: Ints, outputs: dict[str, Path], first_class: int, like: Picture
) -> None:
    """From (*shape, classes). Channel k is that of the number k in the mask, so the outside is surely 0."""
    is_outside = labels < 0
    if first_class:
        chances = np.insert(chances, 0, 0, axis=-1)
    np.copyto(chances, np.arange(chances.shape[-1]) == 0, where=is_outside[..., None])
    if "probabilities" in outputs:
        images.write_scores(chances, outputs["probabilities"], like)
    if path := outputs.get("uncertainty"):
        chosen = np.take_along_axis(chances, as_written(labels, first_class)[..., None], axis=-1)
        doubt = (1 - chosen[..., 0]).clip(0, 1)
        holds_floats = has_suffix(path, images.STACK_SUFFIXES)
        images.write_picture(
            doubt if holds_floats else np.rint(255 * doubt).astype(np.uint8), path, like=like
        )
