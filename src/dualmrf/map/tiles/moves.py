"""Expansion moves on tiles (Boykov, Veksler and Zabih 2001), while their neighbours keep their labels."""

from typing import NamedTuple

import numpy as np

from dualmrf.map.expansion import Fusion
from dualmrf.model.tiled.evaluation import Sum
from dualmrf.model.tiled.faces import Faces, Sent
from dualmrf.model.tiled.labels import Packed
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import Limits, check_time


class Offer(NamedTuple):
    labels: Sent
    terms: Sum  # the tile's own
    has_moved: bool


class State(NamedTuple):
    offer: Offer
    labels: Packed


class Report(NamedTuple):
    terms: Sum
    is_due: bool


class Seam(NamedTuple):
    far: Ints  # (m,): the labels beyond the faces
    report: Report


def start_from(tile: Tile, labels: Packed) -> State:
    """The state of a tile that has these labels."""
    return _state(tile, labels.flat(), True)


def expand(tile: Tile, state: State, seam: Seam, limits: Limits) -> State:
    """One cycle of moves. None of the tile's neighbours may move at the same time."""
    faces = tile.faces
    model = tile.model(faces.add_to(tile.unary, faces.costs_given(tile.lattice.table(), seam.far)))
    fusion, labels = Fusion(model, limits), state.labels.flat()
    first = energy = model.evaluate(labels)[0]
    for label in range(model.max_labels):
        check_time()
        fused = fusion.fuse(labels, np.where(tile.unary[:, label] < np.inf, label, labels))
        if (fused != labels).any() and (fused_energy := model.evaluate(fused)[0]) < energy:
            labels, energy = fused, fused_energy
    return _state(tile, labels, energy < first and model.max_labels > 2)


def compare_labels(
    faces: Faces, seam: Seam | None, own: Offer, neighbours: list[Offer], table: Floats
) -> Seam:
    """A tile is due if its last cycle helped, or the labels beyond its faces have changed."""
    far = faces.receive(own.labels, [each.labels for each in neighbours])
    terms = Sum.total([own.terms, Sum.of(faces.edge_costs(table, own.labels.values, far))])
    return Seam(far, Report(terms, own.has_moved or seam is None or not np.array_equal(far, seam.far)))


def _state(tile: Tile, labels: Ints, has_moved: bool) -> State:
    arranged, terms = tile.arrange(labels), Sum(*tile.model().evaluate(labels))
    return State(
        Offer(tile.faces.send(arranged.take(tile.faces.cells)), terms, has_moved), Packed.of(arranged)
    )
