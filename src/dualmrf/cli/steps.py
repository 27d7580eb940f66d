"""The progress of a long job on tiles: one changing line on a terminal, and a line now and then in a log."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace

from dualmrf.certificate.results import Progress
from dualmrf.imaging.tiled_segmenting import Reading
from dualmrf.map.tiles.search import TileProgress
from dualmrf.runtime.clock import clock
from dualmrf.runtime.display import live_progress
from dualmrf.runtime.workers import Threads

_LOG_SECONDS = 10


class Steps:
    """Callbacks that put each step into words."""

    def __init__(self, prefix: str, show: Callable[[object], None]) -> None:
        self._prefix, self._show, self._last = prefix, show, clock()

    def solving(self, now: Progress) -> None:
        """For `segment`."""
        step = "reading" if isinstance(now, Reading) else f"round {now.iteration + 1}"
        done = f", {now.tiles_done} of {now.tiles} parts" if isinstance(now, TileProgress) else ""
        self._say(step + done + f", energy {now.energy:.10g}, gap {now.gap:.3g}" * (now.energy < math.inf))

    def writing(self, workers: Threads) -> None:
        """For the workers that store the chunks."""
        self._say(f"writing, {workers.done} of {workers.expected} parts")

    def _say(self, words: str) -> None:
        if sys.stderr.isatty() or clock() - self._last > _LOG_SECONDS:
            self._last = clock()
            self._show(SimpleNamespace(segmenting=self._prefix + words))


@contextlib.contextmanager
def live_steps(prefix: str) -> Iterator[Steps]:
    """Each line has the prefix before its step."""
    with live_progress("segmenting", "segmenting", is_logged=True) as show:
        yield Steps(prefix or "by tiles: ", show)
