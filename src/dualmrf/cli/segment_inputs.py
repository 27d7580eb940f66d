"""Reading an image and the files of its hints, and bringing them to one grid."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from dualmrf.cli import options
from dualmrf.formats import images
from dualmrf.formats.alignment import aligned
from dualmrf.formats.label_maps import lazy_region, read_labels, read_region
from dualmrf.formats.picture import Picture
from dualmrf.formats.scribbles import read_scribbles
from dualmrf.formats.stores import SUFFIXES, enclosing_groups, is_store
from dualmrf.imaging.appearance import channels_last
from dualmrf.imaging.scene import bytes_per_cell
from dualmrf.runtime.arrays import Array
from dualmrf.runtime.files import FormatError, has_suffix, real_path

SCORES = "probabilities", "logits"

READERS: dict[str, Callable[[Path], Picture]] = {
    "scribbles": read_scribbles,
    "trimap": images.read_trimap,
    "probabilities": images.read_probabilities,
    "logits": lambda path: images.read_picture(path).as_slices(),
    "labels": read_labels,
    "mask": read_region,
}


def read_inputs(
    channels: list[Path], files: dict[str, Path], box: list[float] | None, unread: Mapping[Path, Picture] = {}
) -> tuple[Picture, dict[str, Array]]:
    """The image, with values (*shape, channels), and its hints by the keywords of `segment`.

    The `unread` pictures, whose values are Dask arrays, stand for their files.
    """
    image = unread.get(channels[0]) or images.read_picture(channels[0], bytes_per_cell())
    hints = {role: unread.get(path) or READERS[role](path) for role, path in files.items()}
    if "mask" in files and files["mask"] in unread:
        hints["mask"] = lazy_region(hints["mask"], files["mask"])
    if image.may_be_slices and _are_for_a_volume(hints, box, image):
        image = image.as_slices()
    image = _with_channels(image)
    if len(channels) > 1:
        others = [
            further_channels(_with_channels(unread.get(path) or images.read_picture(path)), image, path)
            for path in channels[1:]
        ]
        image = image._replace(values=np.concatenate([image.values, *others], axis=-1))
    return image, {
        role: aligned(
            hint, image, files[role], is_scores=role in SCORES, may_be_coarse=role in (*SCORES, "labels")
        )
        for role, hint in hints.items()
    }


def _with_channels(image: Picture) -> Picture:
    return image._replace(values=channels_last(image.values, image.has_channels), has_channels=True)


def further_channels(other: Picture, image: Picture, path: Path) -> Array:
    """The values of the other picture, from `path`, on the image's grid. Both have channels."""
    values = aligned(other, image, path, is_scores=False, may_be_coarse=False)
    if values.shape[:-1] != image.values.shape[:-1]:
        raise FormatError(path, "has another size than the first channel of its case")
    return values


def _are_for_a_volume(hints: dict[str, Picture], box: list[float] | None, image: Picture) -> bool:
    """Whether the hints show that what a file calls channels are slices."""
    if len(box or ()) == 6 or any(
        hint.values.ndim == 3 for role, hint in hints.items() if role not in SCORES
    ):
        return True
    scores = next((hints[role].values for role in SCORES if role in hints), None)
    if scores is not None and scores.shape == image.as_slices().values.shape:
        return not images.is_distribution(scores, 0)
    return scores is not None and np.squeeze(scores).ndim == 4


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """As `options.check_outputs`, for files and Zarr stores. No output lies in a store that is used."""
    outputs, inputs = list(outputs), list(inputs)
    read = [real_path(path) for path in inputs]
    folders = {
        group for path in inputs if is_store(path) for group in (real_path(path), *enclosing_groups(path))
    }
    stores = {real_path(path): path for path in outputs if has_suffix(path, SUFFIXES)}
    for path in outputs:
        if around := (folders | stores.keys()).intersection(real_path(path).parents):
            raise ValueError(f"cannot write {path}: it lies in {min(around)}, which the command uses")
    for place in read:
        for holder in stores.keys() & place.parents:
            raise ValueError(f"cannot write {stores[holder]}: it holds {place}, which the command reads")
    options.check_outputs(outputs, inputs, images.check_output)
