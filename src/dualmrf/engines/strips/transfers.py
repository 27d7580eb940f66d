"""What both grid engines do on strips: gather the costs of a vector of cells, and pass messages on."""

from typing import NamedTuple

from dualmrf.engines import convolution
from dualmrf.engines.strips.layout import LANES, Strips, cell_at
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.jit import inline, tuple_setitem
from dualmrf.runtime.simd import Vector, entry, load, prefetch, shift, splat, store

Places = tuple[int, ...]  # per direction, where in `rings` this step's message lies


class Source(NamedTuple):
    """The user's costs, and the power of two that brings them into float32's range."""

    unary: Floats  # (cells, L)
    weights: Floats  # (k, cells)
    scale: float


@inline
def receive(strips: Strips, rings: Array, carry: Array, done: int, side: int) -> Places:
    """Find this step's messages in the rings, and move those that cross rows to their cell's lane."""
    num_labels, places, ring = carry.shape[2], strips.delays, 0
    for at in range(0, len(rings) if done == 0 else 0, LANES):
        store(rings, at, splat(0, rings, LANES))
    for direction in range(len(strips.delays)):
        delay = strips.delays[direction]
        at = (ring + (done % delay if delay > 1 else 0)) * num_labels * LANES
        places, ring = tuple_setitem(places, direction, at), ring + delay
        if strips.crossings[direction]:
            carried = carry[direction, done - delay + LANES * strips.lag]
            for label in range(num_labels):
                sent = load(rings, at + label * LANES, LANES)
                moved = (
                    shift(sent, entry(carried, label), -1) if side else shift(sent, entry(carried, label), 1)
                )
                store(rings, at + label * LANES, moved)
    return places


@inline
def carry_over(strips: Strips, places: Places, rings: Array, carry: Array, done: int, side: int) -> None:
    """Keep the last lane's messages that cross rows, for the next strip."""
    for direction in range(len(places)):
        if strips.crossings[direction]:
            leaving = carry[direction, done]
            for label in range(len(leaving)):
                leaving[label] = entry(rings, places[direction] + label * LANES + (0 if side else LANES - 1))


@inline
def stage_unary(strips: Strips, source: Source, strip: int, time: int, staged: Floats) -> Vector:
    """Gather one vector's unary costs, scaled and less their minimum, which is returned."""
    count = source.unary.shape[1]
    for each in range(LANES):
        cell = cell_at(strips, strip, time, each)
        for label in range(0, count, 8):  # sixteen rows are more than the processor follows by itself
            prefetch(source.unary, (cell + 2) * count + label)
        for label in range(count if cell >= 0 else 0):
            store(staged, label * LANES + each, load(source.unary, cell * count + label, 1))
        for label in range(count if cell < 0 else 0):
            staged[label, each] = 0
    low = convolution.lowest_label(staged, 0, count, LANES)
    for at in range(0, count * LANES, LANES):
        store(staged, at, (load(staged, at, LANES) - low) * source.scale)
    return low


@inline
def copy_labels(values: Floats, target: Floats) -> None:
    """Fill one vector's costs, (L, LANES), in the target's precision."""
    for at in range(0, target.size, LANES):
        store(target, at, load(values, at, LANES))


@inline
def stage_weights(strips: Strips, source: Source, strip: int, time: int, side: int, staged: Floats) -> None:
    """Fill staged, (directions, LANES), with the scaled weights of one vector's edges, or 0 for none.

    Side 0 takes the edges that leave its cells, and side 1 those that arrive.
    """
    for each in range(LANES):
        cell = cell_at(strips, strip, time, each)
        for direction in range(len(strips.offsets)):
            start = cell - side * strips.offsets[direction]
            is_edge = cell >= 0 and start >= 0
            staged[direction, each] = source.weights[direction, start] * source.scale if is_edge else 0
