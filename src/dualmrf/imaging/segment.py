"""Segmenting an image or a volume in one call."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from dualmrf.certificate.results import Progress, Result
from dualmrf.imaging.appearance import channels_last
from dualmrf.imaging.segmenter import Segmenter
from dualmrf.imaging.tiled_segmenting import TiledSegmenter, is_large, segment_tiles
from dualmrf.runtime.chunked import is_lazy
from dualmrf.runtime.clock import clock
from dualmrf.runtime.files import PathLike
from dualmrf.runtime.run import Limits


def segment(
    image: ArrayLike,
    *,
    time_limit: float | None = None,
    threads: int | None = None,
    callback: Callable[[Progress], object] | None = None,
    client: object = None,
    tile: int | None = None,
    checkpoint: PathLike | None = None,
    **hints: Any,
) -> Result:
    """Label each pixel or voxel: 0 for the background, 1 for the object, and so on for further classes.

    The hints are the keywords of `Segmenter`, such as scribbles, box, probabilities, area and spacing.

    Large Dask or Zarr arrays are segmented by tiles, from probabilities or logits, and the labels are then a
    Dask array. So is any image with a Dask `client`, a `tile`'s side in cells, or a `checkpoint` folder.
    """
    began = clock()
    limits = Limits(time_limit=time_limit, threads=threads)  # refuses bad ones before the work
    if any(each is not None for each in (client, tile, checkpoint)) or is_too_large(image, hints):
        result = segment_tiles(TiledSegmenter(image, tile, **hints), limits, callback, client, checkpoint)
    else:
        result = segment_in_memory(image, hints, limits, callback)[1]
    return dataclasses.replace(result, seconds=clock() - began)


def segment_in_memory(
    image: ArrayLike, hints: Mapping[str, Any], limits: Limits, callback: Callable[[Progress], object] | None
) -> tuple[Segmenter, Result]:
    """The time limit and the result's seconds count the set-up."""
    began, seconds = clock(), limits.time_limit
    segmenter = Segmenter(image, keeps_flows=False, threads=limits.threads, time_limit=seconds, **hints)
    left = None if seconds is None else max(seconds - (clock() - began), 0)
    result = segmenter.solve(time_limit=left, callback=callback)
    return segmenter, dataclasses.replace(result, seconds=clock() - began)


def is_too_large(image: Any, hints: Mapping[str, Any]) -> bool:
    """Whether the image or its scores are Dask or Zarr arrays that are better not loaded."""
    scores = [hints[name] for name in ("probabilities", "logits") if is_lazy(hints.get(name))]
    if not (is_lazy(image) or scores):
        return False
    cells = math.prod(channels_last(image, hints.get("has_channels")).shape[:-1])
    return is_large(cells, sum(each.size for each in scores))
