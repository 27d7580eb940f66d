"""Segmenting a case part by part into a Zarr store: a large image by tiles, a series by time points."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dualmrf.certificate.results import Result
from dualmrf.cli import segment_case as whole
from dualmrf.cli.clusters import LOCAL, cluster_client
from dualmrf.cli.segment_case import Case, Outcome, Settings
from dualmrf.cli.segment_inputs import SCORES, read_inputs
from dualmrf.cli.steps import Steps, live_steps
from dualmrf.formats import stores
from dualmrf.formats.picture import Picture
from dualmrf.formats.store_drafts import Workplace, workplace_for
from dualmrf.formats.store_writing import StoreDraft
from dualmrf.formats.stores import Store
from dualmrf.imaging.segment import segment_in_memory
from dualmrf.imaging.tiled_segmenting import TiledSegmenter, is_large, refused_hint, segment_tiles
from dualmrf.model.tiled.evaluation import count_labels
from dualmrf.runtime.chunked import as_dask
from dualmrf.runtime.clock import clock
from dualmrf.runtime.display import say
from dualmrf.runtime.files import FormatError, has_suffix, real_path
from dualmrf.runtime.run import Limits, Run, Status
from dualmrf.runtime.workers import workers_for

_LAZY_HINTS = *SCORES, "mask"
_FURTHER_OUTPUTS = {
    "overlay": "overlay",
    "probabilities": "write-probabilities",
    "uncertainty": "write-uncertainty",
}


def segment_any_case(case: Case, settings: Settings) -> Outcome:
    """As `segment_case`, which gets the case unless it has to be taken in parts."""
    paths = [*case.channels, *(path for role, path in case.hints.items() if role in _LAZY_HINTS)]
    opened = {path: Store(path) for path in paths if stores.is_store(path)}
    num_times = _count_times(case.channels[0], opened)
    is_too_large = not settings.in_memory and _is_too_large(case, opened)
    is_tiled = is_too_large or settings.tile is not None or settings.scheduler is not None
    if not is_tiled and num_times == 1:
        return whole.segment_case(case, settings)
    _check_options(case, settings, is_tiled, num_times)
    scheduler = settings.scheduler or (LOCAL if is_too_large else None)
    with workplace_for(case.outputs["mask"]) as place, _resumable(place, is_tiled):
        parts = _Parts(case, settings, opened, place, num_times, is_tiled)
        shared = [place.folder, *map(real_path, opened)]
        cluster = cluster_client(scheduler, settings.threads, place.scratch, shared) if scheduler else None
        with cluster or contextlib.nullcontext() as client:
            outcome = parts.segment(client)
        place.commit()
        if outcome.result.status != Status.TIME_LIMIT:
            place.forget_notes()
    whole.warn_if_empty(outcome, settings)
    return outcome


def _count_times(image: Path, opened: dict[Path, Store]) -> int:
    count = opened[image].frame.num_times if image in opened else 1
    for path, store in opened.items():
        if store.frame.num_times not in (1, count):
            raise FormatError(path, f"holds {store.frame.num_times} time points, but the image has {count}")
    return count


def _is_too_large(case: Case, opened: dict[Path, Store]) -> bool:
    pictures = {path: store.picture() for path, store in opened.items()}
    scores = [pictures[path] for role, path in case.hints.items() if role in SCORES and path in pictures]
    sized = [pictures[case.channels[0]]] if case.channels[0] in pictures else scores
    return bool(sized) and is_large(stores.count_cells(sized[0]), sum(each.values.size for each in scores))


def _check_options(case: Case, settings: Settings, is_tiled: bool, num_times: int) -> None:
    if num_times > 1:
        reason = f"the image has {num_times} time points"
    elif settings.tile is None and settings.scheduler is None:
        reason = "the image is so large that it goes by tiles (--in-memory loads it, if it fits)"
    else:
        reason = "--tile and --scheduler segment by tiles"
    hint = refused_hint(settings._asdict() | case.hints | {"inside": settings.inside or None})
    if is_tiled and hint:
        raise ValueError(f"--{hint.replace('_', '-')} cannot be used on tiles, and {reason}")
    if is_tiled and len(case.hints.keys() & set(SCORES)) != 1:
        raise ValueError(f"give either --probabilities or --logits, since {reason}")
    if further := [option for role, option in _FURTHER_OUTPUTS.items() if role in case.outputs]:
        raise ValueError(f"--{further[0]} cannot be used, since {reason}")
    if not has_suffix(case.outputs["mask"], stores.SUFFIXES):
        raise ValueError(
            f"cannot write {case.outputs['mask']}: it must end in .zarr or .ome.zarr, since {reason}"
        )


@contextlib.contextmanager
def _resumable(place: Workplace, is_tiled: bool) -> Iterator[None]:
    """Says what is kept. Each note knows the costs of its tile, so that a stale one is passed over."""
    if is_tiled and place.has_notes():
        say(f"note: resuming from {place.folder}, except in tiles whose inputs or options have changed")
    try:
        yield
    except KeyboardInterrupt:
        say(f"interrupted: {place.path} was not written")
        raise
    finally:
        if place.has_notes():
            say(f"note: the same command goes on from {place.folder}; delete that to give up")


class _Parts:
    """Checks the first time point's arrays at once, so that a mistake need not wait for a cluster."""

    def __init__(
        self, case: Case, settings: Settings, opened: dict[Path, Store], place: Workplace, num_times: int,
        is_tiled: bool,
    ) -> None:  # fmt: skip
        self._case, self._settings, self._opened, self._place = case, settings, opened, place
        self._num_times, self._is_tiled = num_times, is_tiled
        self._image, self._keywords = self._inputs(0)
        self._voxel = whole.voxel_for(self._image, settings)
        if is_tiled:
            TiledSegmenter(self._image.values, settings.tile, **self._keywords)
        self._draft: StoreDraft | None = None
        self._cells: Counter[int] = Counter()

    def segment(self, client: Any) -> Outcome:
        """Fill the draft. The time points share the time limit, which does not count the writing."""
        results: list[Result] = []
        limit = self._settings.time_limit
        for time in range(self._num_times):
            used = sum(each.seconds for each in results)
            share = None if limit is None else max(limit - used, 0) / (self._num_times - time)
            with live_steps(f"time point {time + 1} of {self._num_times}, " * (self._num_times > 1)) as show:
                result, num_classes = self._solve(time, share, client, show)
                if result.status == Status.INTERRUPTED:
                    raise KeyboardInterrupt
                whole.check_labelled(result, self._is_tiled)
                self._write(time, result.labels, num_classes, client, show)
            results.append(dataclasses.replace(result, labels=np.zeros(0, int)))
        spacing = self._voxel.millimetres if self._voxel else None
        return Outcome(_total(results), dict(sorted(self._cells.items())), spacing)

    def _inputs(self, time: int) -> tuple[Picture, dict[str, Any]]:
        unread = {path: store.picture(time) for path, store in self._opened.items()}
        image, hints = read_inputs(self._case.channels, self._case.hints, self._settings.box, unread)
        return image, hints | whole.keywords_for(image, self._settings)

    def _solve(self, time: int, seconds: float | None, client: Any, show: Steps) -> tuple[Result, int]:
        image, keywords = self._inputs(time) if time else (self._image, self._keywords)
        settings, began = self._settings, clock()
        limits = Limits(time_limit=seconds, threads=settings.threads)
        if not self._is_tiled:
            segmenter, result = segment_in_memory(image.values, keywords, limits, show.solving)
            return result, segmenter.num_classes
        notes = self._place.notes / str(time)
        notes.mkdir(parents=True, exist_ok=True)
        tiled = TiledSegmenter(image.values, settings.tile, **keywords)
        result = segment_tiles(tiled, limits, show.solving, client, notes)
        return dataclasses.replace(result, seconds=clock() - began), tiled.num_classes

    def _write(self, time: int, labels: Any, num_classes: int, client: Any, show: Steps) -> None:
        first, place = self._settings.first_class, self._place
        values = whole.as_written(labels, first).astype(np.min_scalar_type(num_classes + first - 1))
        if self._draft is None:
            like = self._image if self._image.voxel else self._image._replace(voxel=self._voxel)
            self._draft = StoreDraft(place.draft, place.path, values, like, num_classes=num_classes + first)
        run = Run(Limits(threads=self._settings.threads), callback=show.writing)
        workers = workers_for(client, run)
        run.keep_informed(lambda: workers)
        with run:
            self._draft.write(values, workers, time)
            rows = [(block,) for block in as_dask(labels).to_delayed().ravel()]
            counts = np.sum(workers.gather(workers.keep_rows(count_labels, rows, num_classes)), axis=0)
            self._cells.update(whole.sizes_by_number(counts, first))
        if run.status == Status.INTERRUPTED:
            raise KeyboardInterrupt


def _total(results: list[Result]) -> Result:
    """Time points share no terms, so their energies and bounds add up."""
    if len(results) == 1:
        return results[0]
    energy, seconds = (math.fsum(getattr(each, name) for each in results) for name in ("energy", "seconds"))
    bound = math.nextafter(math.fsum(each.lower_bound for each in results), -math.inf)
    worst = max(results, key=lambda each: (each.status == Status.TIME_LIMIT, each.status != Status.OPTIMAL))
    figures = {"energy": energy, "lower_bound": bound, "gap": energy - bound, "seconds": seconds}
    figures["iteration"] = sum(each.iteration for each in results)
    history = {name: np.array([figures[name]]) for name in worst.history}
    return dataclasses.replace(worst, history=history, **figures)  # type: ignore[arg-type]
