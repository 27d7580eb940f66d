"""A CRF's labels and probabilities for a case of any size, by overlapping tiles.

Each tile is solved with a margin around it, which is then dropped.
"""

from typing import Any

import numpy as np

from dualmrf.imaging.tile_features import TileFeatures
from dualmrf.imaging.tiles import Box, tiles_of, with_margin
from dualmrf.learning.footprint import grid_prediction_bytes
from dualmrf.runtime.arrays import Array
from dualmrf.runtime.threads import for_each

_MARGINS = {2: 48, 3: 6}  # by axes: a cell has next to no say in the marginals of one this far away
_TILE_BYTES = 1e9  # for each thread


def predict_by_tiles(
    crf: Any, features: TileFeatures, threads: int, probabilities: Array | None = None,
    tile_bytes: float = _TILE_BYTES,
) -> Array:  # fmt: skip
    """Each cell's place in `crf.classes_`, as bytes (*shape). Fills `probabilities`, (*shape, classes)."""
    shape, margin = features.shape, _MARGINS[len(features.shape)]
    per_cell = 2 * features.bytes_per_cell + grid_prediction_bytes(len(shape), len(crf.classes_))
    places = np.empty(shape, np.uint8)

    def predict(box: Box) -> None:
        outer, inner = with_margin(box, margin, shape)
        if probabilities is None:
            (labels,) = crf.predict([features.of(outer)])
            places[box] = crf.classes_.searchsorted(labels[inner])
        else:
            (chances,) = crf.predict_proba([features.of(outer)])
            probabilities[box], places[box] = chances[inner], chances[inner].argmax(axis=-1)

    for_each(predict, tiles_of(shape, tile_bytes / per_cell, margin), threads)
    return places
