"""Graph-cut segmentation (Boykov and Jolly 2001) that can be edited.

From a box, cuts and colour models take turns, as in GrabCut (Rother, Kolmogorov and Blake 2004).
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.certificate.results import Progress, Result
from dualmrf.imaging import evidence, hints, scores
from dualmrf.imaging.areas import Area
from dualmrf.imaging.context import USUAL_WEIGHTS, Context, Weights
from dualmrf.imaging.contrast import spare_sure_edges
from dualmrf.imaging.evidence import Evidence
from dualmrf.imaging.problem import SegmentationProblem
from dualmrf.imaging.scene import Scene
from dualmrf.imaging.tissues import tissue_costs
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.model.model import Model
from dualmrf.probabilities.api import marginals
from dualmrf.probabilities.estimation import Marginals
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.clock import clock
from dualmrf.runtime.run import Limits, Status, check_number, on_threads

_BOX_ROUNDS = 5
_CUT_SHORT = Status.INTERRUPTED, Status.TIME_LIMIT
_MOST_CLASSES = 64  # without supervision
_SETTLED = 0.002  # of the cells: a round that changes fewer is the last
# For pictures and volumes. Colour histograms are weak evidence beside a trained network, and a voxel has
# less inside per face.
USUAL_SMOOTHING = {"marks": (15.0, 2.0), "scores": (3.0, 1.25), "labels": (2.0, 3.0), "classes": (0.8, 0.9)}


class Segmenter:
    """An image and its hints, whose model and flows are kept from one stroke to the next.

    Args:
        image: (H, W) or (D, H, W), perhaps with a last axis of channels, at any bit depth.
        scribbles: the image's shape; 0 where unmarked, 1 on the background, 2 on the object, and so on.
        trimap: the image's shape; black on the background, white on the object, and grey where unknown.
        box: (x0, y0, x1, y1) or (x0, y0, z0, x1, y1, z1). All outside it is background.
        probabilities: the object's, or those of all classes on the first or the last axis.
        logits: likewise, before the sigmoid or the softmax.
        labels: a rough map of class numbers, which is cleaned up. These three can have any resolution.
        classes: how many to find without supervision. They are numbered from dark to bright.
            With none of these four, each class's colours are learnt from the marks.
        mask: the region to segment. Labels are -1 outside it.
        area: of class 1, or {class: area}. A number is a target that is traded against the image. A pair
            (least, most), in which one may be None, is a hard limit. Each amount is in cells, or a fraction
            up to 1.0, or text such as "12%", "40mm2", "500mm3" or "3mL".
        inside: {inner class: outer class}. An inner class touches only that, and other classes inside it.
        smoothing: the cost of a boundary between two like neighbours.
        long_range, colours: beside probabilities or logits, the weights of the votes of like cells far and
            near, and of each class's colours in this image. They are 0 in a volume, or if smoothing is 0.
        spacing: the size of a cell along each axis of the array, in mm if an area has a unit.
        neighbours: 4 or 8 (the default) in a picture, and 6 (the default), 18 or 26 in a volume.
        has_channels: by default, a last axis of up to 4 is taken for channels.
        keeps_flows: False saves memory, and makes each stroke as slow as the first solve.
        threads: for correcting the scores, and the default of `solve`. All cores by default.
        time_limit: the seconds after which correcting the scores is given up, and they are taken as they are.
    """

    def __init__(
        self,
        image: ArrayLike,
        *,
        scribbles: ArrayLike | None = None,
        trimap: ArrayLike | None = None,
        box: Sequence[int] | None = None,
        probabilities: ArrayLike | None = None,
        logits: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        classes: int | None = None,
        mask: ArrayLike | None = None,
        area: Area | Mapping[int, Area] | None = None,
        inside: Mapping[int, int] | None = None,
        smoothing: float | None = None,
        long_range: float | None = None,
        colours: float | None = None,
        spacing: Sequence[float] | None = None,
        neighbours: int | None = None,
        has_channels: bool | None = None,
        keeps_flows: bool = True,
        threads: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        Limits(time_limit=time_limit)  # refuses a bad one
        deadline = math.inf if time_limit is None else clock() + time_limit
        sources = {"probabilities": probabilities, "logits": logits, "labels": labels, "classes": classes}
        given = [name for name, value in sources.items() if value is not None]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if (long_range or colours) and probabilities is None and logits is None:
            raise ValueError("long_range and colours correct a network's probabilities or logits")
        if not given and scribbles is None and trimap is None and box is None:
            raise ValueError("say what to segment, with a trimap, scribbles, a box or probabilities")
        self._scene = scene = Scene(image, has_channels, mask, spacing, neighbours)
        self._known, self._guess = hints.read_marks(scribbles, trimap, box, scene.shape)
        if not given and box is not None and not (self._known == 0).any():
            raise ValueError(
                "the box covers the whole image, so nothing shows what the background looks like"
            )
        self._is_guessing = not given and self._guess is not self._known
        self._scores: scores.Scores | None = None
        kind, found = self._read_evidence(probabilities, logits, labels, classes)
        smoothing = USUAL_SMOOTHING[kind][len(scene.shape) - 2] if smoothing is None else smoothing
        check_number("smoothing", smoothing, 0)
        named = [*_classes_in(area), *_classes_in(inside), *_outer_classes(inside)]
        self._threads = threads
        with on_threads(threads):
            self._context = self._context_for(long_range, colours, smoothing, named)
            found = self._context.evidence(self._known, deadline) if self._context else found
        self._evidence = found or self._fit_classes(classes or 0, smoothing)
        weights = scene.weights(smoothing, has_contrast=classes is None)
        if kind == "scores" and len(scene.shape) == 2:  # a volume's smoothing is too weak to need it
            spare_sure_edges(
                weights, scene.offsets, (self._context.plain if self._context else self._evidence).costs
            )
        self._new_problem = functools.partial(SegmentationProblem, scene, weights, area, inside, keeps_flows)
        self._problem = self._new_problem(self._evidence, self._known)
        if self._evidence.colours is None and not self._context:
            scene.forget_pixels()

    @property
    def classes(self) -> Ints:
        """The class number that each label of `model` stands for."""
        return self._evidence.classes

    @property
    def num_classes(self) -> int:
        """One more than the highest class number."""
        return self._scores.num_classes if self._scores else int(self.classes[-1]) + 1

    @property
    def model(self) -> Model:
        """A copy of the whole model, with the strokes so far. It takes far more memory than `solve`."""
        return self._problem.model()

    @property
    def lazy_grid(self) -> LazyGrid:
        """The model's unary costs and edges, without a copy. For use inside the package."""
        return self._problem.grid

    def paint(self, where: Any, label: int | None) -> None:
        """Hold some cells to a class, or with None free them. `where` is a boolean array or an index.

        Colours are learnt again only if the class is new, or by `relearn`.
        """
        cells = self._scene.cells_at(where)
        if label is not None:
            check_number("label", label, 0, whole=True)
        is_new = label is not None and label not in self.classes
        if is_new and not self._can_add(label or 0):
            classes = [*range(self.num_classes)] if self._scores else self.classes.tolist()
            raise ValueError(f"label must be one of the classes {classes}, not {label}")
        before = self._known.flat[cells]
        self._known.flat[cells] = -1 if label is None else label
        try:
            if is_new and len(cells):
                self.relearn()
            elif label is None or not self._problem.paint(cells, int(self.classes.searchsorted(label))):
                self._problem = self._new_problem(self._evidence, self._known)
        except ValueError:  # the stroke contradicts the other hints, and is taken back
            self._known.flat[cells] = before
            raise

    def relearn(self) -> None:
        """Learn each class's colours from all strokes so far. The next solve starts afresh."""
        if self._context:
            with on_threads(self._threads):
                found = self._context.evidence(self._known)
        elif self._evidence.colours is None:
            raise ValueError("only colours that were learnt from the image can be learnt again")
        else:
            guess = np.where(self._known >= 0, self._known, self._guess)
            found = evidence.from_marks(guess, self._scene.pixels, self._scene.region)
        self._problem, self._evidence = self._new_problem(found, self._known), found

    def solve(
        self,
        *,
        time_limit: float | None = None,
        threads: int | None = None,
        callback: Callable[[Progress], object] | None = None,
    ) -> Result:
        """The best labelling, as from `minimize`, but in uint8 or another small type.

        With a box, the first call estimates colours and labels in turn, and certifies the last round.
        If it is cut short, the next call goes on with that.
        """
        began, threads = clock(), self._threads if threads is None else threads

        def solve_once() -> Result:
            left = None if time_limit is None else max(time_limit - (clock() - began), 0)
            return self._problem.solve(Limits(time_limit=left, threads=threads), callback)

        Limits(time_limit=time_limit)  # refuses a bad one
        result = solve_once()
        try:
            for _ in range(_BOX_ROUNDS - 1 if self._is_guessing else 0):
                if result.status in _CUT_SHORT or not self._follow(result.labels):
                    break
                latest = solve_once()
                is_cut_short = latest.status in _CUT_SHORT
                result = dataclasses.replace(result, status=latest.status) if is_cut_short else latest
        except KeyboardInterrupt:
            result = dataclasses.replace(result, status=Status.INTERRUPTED)
        self._is_guessing &= result.status in _CUT_SHORT
        return dataclasses.replace(result, seconds=clock() - began)

    def marginals(self, method: str = "auto", **keywords: Any) -> Marginals:
        """`dm.marginals` of the whole `model`, with its bounds. For a large volume, see `probabilities`."""
        return marginals(self.model, method, **keywords)

    def probabilities(self) -> Floats:
        """float32 (*shape, num_classes), and 0 outside the mask: BP's marginals around the best labelling.

        They are found slab by slab. Areas count through their prices, and `inside` only through the start.
        """
        rows = self._problem.probabilities()
        if self.num_classes > len(self.classes):
            rows, own = np.zeros((len(rows), self.num_classes), np.float32), rows
            rows[:, self.classes] = own
            if self._context:
                self._context.restore(rows, self.classes, self._known)
        return rows.reshape(*self._scene.shape, -1)

    def _read_evidence(
        self,
        probabilities: ArrayLike | None,
        logits: ArrayLike | None,
        labels: ArrayLike | None,
        classes: int | None,
    ) -> tuple[str, Evidence | None]:
        """Its kind, and the evidence itself unless that depends on the smoothing."""
        scene = self._scene
        if classes is not None:
            return "classes", None
        if labels is not None:
            return "labels", evidence.from_labels(
                scores.label_map(labels, scene.shape), scene.pixels, self._known, scene.region
            )
        if probabilities is not None:
            given = scores.of_probabilities(probabilities, scene.shape)
        elif logits is not None:
            given = scores.of_logits(logits, scene.shape)
        else:
            return "marks", evidence.from_marks(self._guess, scene.pixels, scene.region)
        if self._known.max() >= given.num_classes:
            raise ValueError(
                f"the scribbles mark {self._known.max() + 1} classes, but the scores have {given.num_classes}"
            )
        if probabilities is not None and (hard := given.hard_labels()) is not None:
            return "labels", evidence.cleaning(
                scores.label_map(hard, scene.shape), np.arange(given.num_classes), scene.pixels, scene.region
            )
        self._scores = given
        return "scores", Evidence(np.arange(given.num_classes), given.costs)

    def _context_for(
        self, long_range: float | None, colours: float | None, smoothing: float, named: list[object]
    ) -> Context | None:
        """None if the scores are taken as they are."""
        is_usual = self._scores is not None and len(self._scene.shape) == 2 and smoothing > 0
        weights = []
        for name, weight, usual in zip(Weights._fields, (long_range, colours), USUAL_WEIGHTS, strict=True):
            weights.append(usual * is_usual if weight is None else weight)
            check_number(name, weights[-1], 0)
        if self._scores is None or not any(weights) or self._scene.size == 1:
            return None
        if missing := [each for each in named if each not in range(self.num_classes)]:
            raise ValueError(
                f"area or inside names the class {missing[0]!r}, "
                f"but the scores have the classes 0 to {self.num_classes - 1}"
            )
        return Context(self._scene, self._scores, Weights(*np.minimum(weights, 1e6).tolist()), named)

    def _can_add(self, number: int) -> bool:
        """Whether a stroke can bring in this class."""
        if self._context:
            return number < self.num_classes
        return self._evidence.colours is not None and number < 2**15 - 1

    def _fit_classes(self, count: int, smoothing: float) -> Evidence:
        check_number("classes", count, max(2, int(self._known.max()) + 1), whole=True)
        if count > _MOST_CLASSES:
            raise ValueError(f"classes must be at most {_MOST_CLASSES}, not {count}")
        scene = self._scene
        costs = tissue_costs(
            scene.pixels, scene.region, count, smoothing * scene.shares, 2 * len(scene.offsets)
        )
        return Evidence(np.arange(count), costs)

    def _follow(self, numbers: Ints) -> bool:
        """Learn the colours of a labelling, unless it has settled, and say whether they were."""
        changes = np.mean(numbers != evidence.within(self._guess, self._scene.region))
        if changes < _SETTLED or numbers.max() < 1 or self._evidence.colours is None:
            return False
        self._guess = numbers.astype(np.int16)
        costs = self._evidence.colours.costs(evidence.labels_of(self._guess, self.classes), len(self.classes))
        self._evidence = self._evidence._replace(costs=costs)
        self._problem = self._new_problem(self._evidence, self._known)
        return True


def _classes_in(hint: object) -> list[object]:
    """Those that `area` or `inside` is about."""
    return list(hint) if isinstance(hint, Mapping) else [1] * (hint is not None)


def _outer_classes(inside: object) -> list[object]:
    return list(inside.values()) if isinstance(inside, Mapping) else []
