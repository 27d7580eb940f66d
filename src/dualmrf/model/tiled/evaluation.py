"""The energy of a labelling of a tiled grid: each tile's own terms, and then the edges across its faces."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dualmrf.factors.checks import as_integers
from dualmrf.model.tiled.faces import Faces, Sent
from dualmrf.model.tiled.labels import Packed
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.chunked import windows
from dualmrf.runtime.workers import Threads

if TYPE_CHECKING:
    from dualmrf.model.tiled.grid import TiledGrid


class Sum(NamedTuple):
    """Some terms of an energy."""

    energy: float = 0.0
    magnitude: float = 0.0  # their sizes, added up

    @classmethod
    def of(cls, terms: Floats) -> Self:
        """Of an array of terms."""
        return cls(float(terms.sum()), float(np.abs(terms).sum()))

    @classmethod
    def total(cls, sums: Iterable["Sum"]) -> Self:
        """Of several sums. It does not depend on their order."""
        return cls(*map(math.fsum, zip(cls(), *sums, strict=True)))


class Evaluation(NamedTuple):
    energy: float  # without the limits on areas
    magnitude: float
    counts: Ints  # (L,)
    labels: list[Any]  # a handle on each tile's `Packed`


class _Inner(NamedTuple):
    terms: Sum
    counts: Ints
    faces: Faces
    sent: Sent
    labels: Packed


def evaluate_labels(model: "TiledGrid", workers: Threads, labels: Any) -> Evaluation:
    """For an array of the grid's shape, which is checked as it is read."""
    tiling = model.tiling
    blocks = windows(model.checked_labels(labels), list(map(tiling.ranges, range(len(model.shape)))))
    return evaluate_blocks(model, workers, blocks)


def evaluate_blocks(model: "TiledGrid", workers: Threads, blocks: list[Any]) -> Evaluation:
    """For a handle or a delayed per tile, of its labels or their `Packed`."""
    inner = model.map_tiles(workers, _evaluate_tile, beside=blocks)
    sent, packed = (pick(workers, inner, name) for name in ("sent", "labels"))
    rows = [(own, [sent[other] for other in model.tiling.neighbours(at)]) for at, own in enumerate(inner)]
    sums, counts = zip(*workers.gather(workers.keep_rows(_add_faces, rows, model.table)), strict=True)
    return Evaluation(*Sum.total(sums), np.sum(counts, axis=0), packed)


def pick(workers: Threads, handles: list[Any], name: str) -> list[Any]:
    """Handles on one field of each, so that it can travel or stay without the rest."""
    return workers.keep_rows(getattr, [(each,) for each in handles], name)


def count_labels(labels: Ints, num_labels: int) -> Ints:
    """How many cells take each label, (L,). Those with -1 do not count."""
    return np.bincount(labels[labels >= 0], minlength=num_labels)


def _evaluate_tile(tile: Tile, given: Array | Packed) -> _Inner:
    values = given.unpack() if isinstance(given, Packed) else np.asarray(given)
    labels = as_integers((values if tile.inside is None else np.where(tile.inside, values, 0)) * 1, "labels")
    count = tile.unary.shape[1]
    if labels.min() < 0 or labels.max() >= count:
        wrong = labels.min() if labels.min() < 0 else labels.max()
        raise ValueError(f"labels holds {wrong}, but the labels are 0 to {count - 1}")
    terms, arranged = Sum(*tile.model().evaluate(labels.ravel())), tile.arrange(labels)
    sent = tile.faces.send(arranged.take(tile.faces.cells))
    return _Inner(terms, count_labels(arranged, count), tile.faces, sent, Packed.of(arranged))


def _add_faces(own: _Inner, neighbours: list[Sent], table: Floats) -> tuple[Sum, Ints]:
    costs = own.faces.edge_costs(table, own.sent.values, own.faces.receive(own.sent, neighbours))
    return Sum.total([own.terms, Sum.of(costs)]), own.counts
