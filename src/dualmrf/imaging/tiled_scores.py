"""A network's output that is too large to load, as lazy unary costs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualmrf.imaging import scores
from dualmrf.imaging.survey import Findings
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.chunked import dask_array

Chunks = tuple[tuple[int, ...], ...]
ToCosts = Callable[[Floats], Floats]


def classes_last(given: Any, shape: tuple[int, ...], name: str) -> Any:
    """A Dask array of scores as (*own shape, channels), for an image of this shape."""
    views = scores.readings(given, shape, name)
    return scores.only_reading(views, shape) if name == "logits" else views[0]


def conversion(found: Findings, name: str, is_resampled: bool) -> tuple[ToCosts, int]:
    """What makes costs of float32 rows of scores, and how many of their channels it takes.

    A sample that holds the extremes stands for the whole array, and is checked as that would be.
    """
    rows = np.concatenate([found.rows, found.extremes])
    if name == "logits":
        scores.check_logits(rows, is_resampled)
    cells = np.stack([rows, rows])  # as a picture that cannot be mistaken for one with its classes first
    read = (scores.of_probabilities if name == "probabilities" else scores.of_logits)(cells, cells.shape[:-1])
    if name == "probabilities" and read.hard_labels() is not None:
        raise ValueError(
            "the probabilities are all 0 or 1, and tiles cannot clean up a hard mask; "
            "give the network's own probabilities or logits"
        )
    return read.to_costs, read.num_channels


def lazy_costs(values: Any, to_costs: ToCosts, tiles: Chunks) -> Any:
    """float32 (*shape, classes) with a chunk per tile, from (*own shape, channels) at any resolution."""
    shape = tuple(map(sum, tiles))
    values = (
        values.rechunk((*tiles, -1), method="tasks")
        if values.shape[:-1] == shape
        else _resampled(values, tiles)
    )
    chunks = (*tiles, (max(values.shape[-1], 2),))
    costs = functools.partial(_block_costs, to_costs)
    return values.map_blocks(costs, chunks=chunks, meta=np.empty((0,) * values.ndim, np.float32))


def _block_costs(to_costs: ToCosts, block: Array) -> Floats:
    rows = block.astype(np.float32, order="C").reshape(-1, block.shape[-1])
    return to_costs(rows).reshape(*block.shape[:-1], -1)


def _resampled(values: Any, tiles: Chunks) -> Any:
    """Linear between the centres of cells that cover the same field of view, one axis after another."""
    for axis, lengths in enumerate(tiles):
        own, length = values.shape[axis], sum(lengths)
        if own == length:
            values = values.rechunk({axis: lengths}, method="tasks")
            continue
        positions = ((np.arange(length) + 0.5) * own / length - 0.5).clip(0, own - 1)
        slabs = [_slab(values, axis, each) for each in np.split(positions, np.cumsum(lengths)[:-1])]
        values = dask_array().concatenate(slabs, axis)
    return values.rechunk({-1: -1}, method="tasks")


def _slab(values: Any, axis: int, positions: Floats) -> Any:
    first = int(positions[0])
    near = values[(slice(None),) * axis + (slice(first, int(positions[-1]) + 2),)]
    near = near.rechunk({axis: -1}, method="tasks")
    chunks = (*near.chunks[:axis], (len(positions),), *near.chunks[axis + 1 :])
    blend = functools.partial(_blend, axis, positions - first)
    return near.map_blocks(blend, chunks=chunks, meta=np.empty((0,) * values.ndim, np.float32))


def _blend(axis: int, positions: Floats, block: Array) -> Floats:
    below = positions.astype(int)
    shares = (positions - below).astype(np.float32).reshape(-1, *[1] * (block.ndim - axis - 1))
    values = block.astype(np.float32, copy=False)
    return np.asarray(
        (1 - shares) * values.take(below, axis) + shares * values.take(below + 1, axis, mode="clip")
    )
