"""Segmenting by tiles: when it is needed, and `Segmenter`'s energy for scores as a lazy grid."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualmrf.certificate.results import Progress, Result
from dualmrf.factors.checks import as_numbers
from dualmrf.factors.distance import Potts
from dualmrf.imaging import areas, tiled_scores
from dualmrf.imaging.appearance import channels_last
from dualmrf.imaging.scene import bytes_per_cell
from dualmrf.imaging.segmenter import USUAL_SMOOTHING
from dualmrf.imaging.survey import Request, survey
from dualmrf.imaging.tiled_scene import TiledScene, sampled_cells
from dualmrf.map.api import minimize
from dualmrf.map.band.counts import CountCosts
from dualmrf.map.search import Search
from dualmrf.map.tiles.search import TileProgress, Unnamed
from dualmrf.model.grid import grid
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.runtime.blocks import as_blocks
from dualmrf.runtime.chunked import dask_array, is_lazy
from dualmrf.runtime.files import PathLike
from dualmrf.runtime.memory import free_memory
from dualmrf.runtime.run import Limits, Run, check_number
from dualmrf.runtime.workers import Threads, workers_for

LARGE = 10**8  # cells
_BYTES_PER_SCORE = 8
_SIDES = {2: 1024, 3: 128}
_MOST_COSTS = 2**23  # in a tile
_NEED_MEMORY = "scribbles", "trimap", "box", "labels", "classes", "inside", "long_range", "colours"


class Reading(TileProgress):
    """What a callback is given during the first pass, which finds no labels."""


def is_large(cells: int, num_scores: int) -> bool:
    """Whether an image is better not loaded, going by its cells and the entries of all its scores."""
    return cells > LARGE or cells * bytes_per_cell() + num_scores * _BYTES_PER_SCORE > free_memory() / 2


def refused_hint(hints: Mapping[str, Any]) -> str | None:
    """The first of these keywords of `Segmenter` that asks for more than tiles can do."""
    given = [name for name in _NEED_MEMORY if hints.get(name) is not None]
    return next((name for name in given if name not in ("long_range", "colours") or hints[name]), None)


def segment_tiles(
    segmenter: "TiledSegmenter", limits: Limits, callback: Callable[[Progress], object] | None,
    client: object, checkpoint: PathLike | None,
) -> Result:  # fmt: skip
    """The arguments are those of `segment`. A run that ends in the first pass has -1 for all its labels."""
    run, model = Search.new_run(limits, callback), None
    workers = workers_for(client, run)
    unknown = dask_array().full(segmenter.shape, -1, np.int8, chunks=segmenter.tiles)

    def progress() -> Reading:
        return Reading(unknown, math.inf, -math.inf, math.inf, 0, run.seconds, workers.done, workers.expected)

    run.keep_informed(progress)
    with run:
        run.check_time()
        model = segmenter.model(workers)
    run.keep_informed(None)
    if model is None:
        return _without_labels(progress(), run)
    left = None if limits.time_limit is None else max(run.seconds_left, 0)
    return minimize(
        model,
        time_limit=left,
        threads=limits.threads,
        callback=callback,
        client=client,
        checkpoint=checkpoint,
    )


def _without_labels(last: Progress, run: Run) -> Result:
    run.record(last)
    figures = {field.name: getattr(last, field.name) for field in dataclasses.fields(Progress)}
    return Result(
        **figures,
        status=run.status,
        method="auto",
        history=run.history,
        relaxed=None,
        state=None,
        naming=Unnamed(),
    )


class TiledSegmenter:
    """Takes `Segmenter`'s keywords, with arrays of any kind, and reads nothing. `tile` is a tile's side."""

    def __init__(
        self, image: Any, tile: int | None, *, probabilities: Any = None, logits: Any = None,
        mask: Any = None, area: areas.Area | Mapping[int, areas.Area] | None = None,
        smoothing: float | None = None, spacing: Sequence[float] | None = None, neighbours: int | None = None,
        has_channels: bool | None = None, **others: Any,
    ) -> None:  # fmt: skip
        _check_hints(probabilities, logits, others)
        pixels = channels_last(_unread(image, "image"), has_channels)
        self._scene = TiledScene(pixels, None if mask is None else _unread(mask, "mask"), spacing, neighbours)
        self.shape, self._area = self._scene.shape, area
        self._name, given = ("logits", logits) if probabilities is None else ("probabilities", probabilities)
        self._scores = tiled_scores.classes_last(_unread(given, self._name), self.shape, self._name)
        self.num_classes = max(self._scores.shape[-1], 2)
        self._smoothing = USUAL_SMOOTHING["scores"][len(self.shape) - 2] if smoothing is None else smoothing
        check_number("smoothing", self._smoothing, 0)
        side = _usual_side(len(self.shape), self.num_classes) if tile is None else tile
        check_number("tile", side, 2, whole=True)
        self.tiles = tuple(
            tuple(np.diff([*range(0, length, side), length]).tolist()) for length in self.shape
        )
        if mask is None:  # so that a bad area is refused before the first pass
            self._area_costs(self.num_classes)

    def model(self, workers: Threads) -> TiledGrid:
        """Reads all the arrays once, to measure what the tiles share."""
        scene, scores = self._scene, self._scores
        is_resampled = scores.shape[:-1] != self.shape
        region = None if is_resampled else scene.region  # the rest may hold anything
        request = Request(scores, sampled_cells(scores.shape[:-1]), wants_extremes=True, region=region)
        of_scores, *of_scene = survey([request, *scene.requests()], workers)
        scene.learn(workers, *of_scene)
        if region is not None:
            of_scores = of_scores._replace(rows=of_scores.rows[scene.is_sampled_inside])
        to_costs, channels = tiled_scores.conversion(of_scores, self._name, is_resampled)
        costs = tiled_scores.lazy_costs(scores[..., :channels], to_costs, self.tiles)
        self.num_classes = costs.shape[-1]
        weights = scene.weights(self._smoothing, self.tiles, costs if len(self.shape) == 2 else None)
        model = grid(costs, Potts(), weights, mask=scene.region, neighbours=2 * len(scene.offsets))
        assert isinstance(model, TiledGrid)
        limits = self._area_costs(self.num_classes)
        for label in limits.limited(scene.size).tolist():
            model.limit_area(label, limits.low[label], limits.high[label], limits.stiffness[label])
        return model

    def _area_costs(self, count: int) -> CountCosts:
        wanted = {} if self._area is None else self._area
        return areas.count_costs(
            wanted, np.arange(count), np.zeros(count, int), self._scene.size, self._scene.spacing
        )


def _check_hints(probabilities: Any, logits: Any, others: Mapping[str, Any]) -> None:
    if unknown := [name for name in others if name not in _NEED_MEMORY]:
        raise TypeError(f"segment() got an unexpected keyword argument {unknown[0]!r}")
    if name := refused_hint(others):
        raise ValueError(
            f"{name} needs the whole image in memory, but this one is segmented by tiles; "
            "leave it out, or give NumPy arrays and no client, tile or checkpoint"
        )
    if (probabilities is None) == (logits is None):
        raise ValueError("segmenting by tiles takes either probabilities or logits")


def _unread(values: Any, name: str) -> Any:
    array = as_blocks(values if is_lazy(values) else as_numbers(values, name))
    as_numbers(np.empty(0, array.dtype), name)
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    return array


def _usual_side(ndim: int, num_classes: int) -> int:
    side = _SIDES[ndim]
    while side**ndim * num_classes > _MOST_COSTS:
        side //= 2
    return side
