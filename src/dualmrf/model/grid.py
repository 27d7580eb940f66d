"""Models on images and volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import Cost, UnsupportedModelError
from dualmrf.factors.checks import as_costs, as_numbers, check_costs
from dualmrf.factors.distance import Distance, Potts
from dualmrf.factors.table import check_products
from dualmrf.model.lattice import Lattice, Offset, edge_sources, neighbours_at, offsets_within
from dualmrf.model.model import Model
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, first_index, is_any_nonzero, largest_size
from dualmrf.runtime.chunked import as_dask, is_lazy
from dualmrf.runtime.run import check_number

_POTTS = Potts()


def grid(
    unary: ArrayLike,
    cost: ArrayLike | Cost = _POTTS,
    weights: float | Sequence[ArrayLike] | Array = 1.0,
    *,
    mask: ArrayLike | None = None,
    periodic: bool | Sequence[bool] = False,
    neighbours: int | None = None,
) -> Model:
    """A model with one variable per cell of a grid in any dimension, and an edge between neighbours.

    Args:
        unary: (*shape, L), the cost of each label in each cell.
        cost: Potts(), TruncatedLinear(cap), TruncatedQuadratic(cap), or an (L, L) table whose rows
            belong to the cell that an edge starts from. For a table per edge, a tuple with one array per
            direction, shaped like its weights with (L, L) added: (H-1, W, L, L) and (H, W-1, L, L).
        weights: a number, or one number or array per direction of `grid_offsets`. An array has the grid's
            shape, but is one shorter on each non-periodic axis that its direction moves along.
        mask: (*shape), true for the cells that are variables. Values outside it are ignored.
        periodic: whether the grid wraps around, for all axes or for each.
        neighbours: 4 or 8 in two dimensions; 6, 18 or 26 in three. By default there are no diagonals.

    Variables are numbered in C order, skipping cells outside the mask; see `Model.variable_ids`.
    If the unary costs or the weights are Dask or Zarr arrays, nothing is read, and the chunks are tiles.
    """
    if any(map(is_lazy, [unary, *(weights if isinstance(weights, tuple | list) else [weights])])):
        return _tiled_grid(unary, cost, weights, mask, periodic, neighbours)
    costs = as_numbers(unary, "unary")
    if costs.ndim < 2 or costs.shape[-1] == 0:
        raise ValueError(f"unary must have shape (*grid shape, labels), not {costs.shape}")
    shape = costs.shape[:-1]
    inside = None if mask is None else _checked_mask(mask, costs.shape)
    wraps = _per_axis(periodic, len(shape))
    offsets = grid_offsets(len(shape), neighbours)
    model = _unary_model(costs, inside)
    model.shape, model.mask = shape, inside
    add_grid_edges(model, costs.shape[-1], cost, weights, offsets, wraps)
    return model


def _tiled_grid(
    unary: Any, cost: ArrayLike | Cost, weights: Any, mask: Any, periodic: bool | Sequence[bool],
    neighbours: int | None,
) -> TiledGrid:  # fmt: skip
    """Checks what can be checked without reading the arrays."""
    unary = _unread(unary, "unary")
    if unary.ndim < 3 or 0 in unary.shape:
        raise ValueError(
            f"a lazy unary must have shape (*grid shape of 2 or more axes, labels), not {unary.shape}"
        )
    shape = unary.shape[:-1]
    if any(_per_axis(periodic, len(shape))):
        raise UnsupportedModelError("a grid of Dask or Zarr arrays cannot be periodic")
    if isinstance(cost, tuple | list) and len(cost) and np.ndim(cost[0]) > 2:
        raise UnsupportedModelError("a grid of Dask or Zarr arrays cannot have a table per edge")
    offsets = grid_offsets(len(shape), neighbours)
    given = _per_direction(as_dask(weights) if is_lazy(weights) else weights, len(offsets), unary.shape)
    arrays = [_unread(each, f"weights[{direction}]") for direction, each in enumerate(given)]
    for direction, (offset, values) in enumerate(zip(offsets, arrays, strict=True)):
        needed = tuple(length - abs(step) for length, step in zip(shape, offset, strict=True))
        _check_weights_shape(values, f"weights[{direction}]", offset, needed, unary.shape)
    if mask is not None:
        mask = _unread(mask, "mask")
        _check_mask_shape(mask, unary.shape)
    return TiledGrid(unary, _checked_cost(cost, unary.shape), arrays, offsets, mask, neighbours)


def _unread(values: Any, name: str) -> Any:
    """A Dask array if the values are lazy, and otherwise a copy."""
    if not is_lazy(values):
        return as_numbers(values, name).copy()
    array = as_dask(values)
    as_numbers(np.empty(0, array.dtype), name)
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    return array


def add_grid_edges(
    model: Model,
    num_labels: int,
    cost: ArrayLike | Cost,
    weights: float | Sequence[ArrayLike] | Array,
    offsets: list[Offset],
    wraps: list[bool],
) -> None:
    """Give a model that has a grid's shape and mask, and no edges yet, its edges in these directions.

    cost and weights are as `grid` takes them, and wraps says for each axis whether it is periodic.
    """
    unary_shape = (*model.shape, num_labels)
    edge_weights = _padded_weights(weights, offsets, unary_shape, wraps, model.mask)
    if isinstance(cost, tuple | list) and len(cost) and np.ndim(cost[0]) > 2:
        _add_edge_tables(model, num_labels, cost, edge_weights, offsets, wraps)
        return
    has_edges = np.array([is_any_nonzero(each) for each in edge_weights])
    offsets = [offset for offset, present in zip(offsets, has_edges, strict=True) if present]
    edge_weights = edge_weights if has_edges.all() else edge_weights[has_edges]
    lattice = Lattice(offsets, edge_weights, _checked_cost(cost, unary_shape), num_labels)
    places = _irregular_places(lattice, any(wraps))
    if not offsets or (len(places) and len(places) == lattice.num_edges):
        model.add_groups(lattice.groups(model.variable_ids), [lattice.edges_at(places, model.variable_ids)])
        return
    if len(places):
        model.add_groups(lattice.groups(model.variable_ids, places), [])
        edge_weights.put(places, 0)
    lowest = edge_weights.min()
    check_products(largest_size(lattice.lookup()[0]), np.array([lowest, edge_weights.max()]))
    # The fast messages of a distance need positive weights, so negative ones get its table.
    signed_cost = lattice.table() if lowest < 0 else lattice.cost
    model.lattice = Lattice(offsets, edge_weights, signed_cost, num_labels, places)


def _irregular_places(lattice: Lattice, wraps: bool) -> Ints:
    """The flat positions in `weights` of the edges that a model's lattice cannot hold."""
    if not np.isfinite(lattice.lookup()[0]).all():
        return np.flatnonzero(lattice.weights)
    is_irregular = lattice.weights == np.inf
    for direction, offset in enumerate(lattice.offsets if wraps else ()):
        is_seam = lattice.weights[direction] != 0
        is_seam[edge_sources(offset)] = False
        is_irregular[direction] |= is_seam
    return np.flatnonzero(is_irregular)


def _add_edge_tables(
    model: Model,
    count: int,
    tables: Sequence[ArrayLike],
    weights: Floats,
    offsets: list[Offset],
    wraps: list[bool],
) -> None:
    """`weights` is padded as in a Lattice, and `tables` has (*edges' shape, count, count) per direction."""
    ids = model.variable_ids
    if len(tables) != len(offsets):
        raise ValueError(
            f"cost must have an array for each of the {len(offsets)} directions, not {len(tables)}"
        )
    for direction, offset in enumerate(offsets):
        sources = _sources(offset, model.shape, wraps)
        given, own = as_numbers(tables[direction], f"cost[{direction}]"), weights[direction][sources]
        if given.shape != (*own.shape, count, count):
            raise ValueError(
                f"cost[{direction}] has shape {given.shape}, but direction {offset} of unary "
                f"{(*model.shape, count)} needs {(*own.shape, count, count)}"
            )
        is_edge = own != 0
        edges = np.stack([ids[sources][is_edge], neighbours_at(ids, offset)[sources][is_edge]], axis=1)
        model.add_pairwise(edges, given[is_edge], own[is_edge])


def _sources(offset: Offset, shape: tuple[int, ...], wraps: list[bool]) -> tuple[slice, ...]:
    """The cells at which the edges of one direction begin."""
    inner = zip(edge_sources(offset), shape, wraps, strict=True)
    return tuple(slice(None) if wrap and length > 1 else cells for cells, length, wrap in inner)


def grid_offsets(ndim: int, neighbours: int | None = None) -> list[Offset]:
    """The directions of a grid's edges, in the order in which `grid` takes their weights.

    The axes come first. With 8 neighbours in two dimensions they are (1, 0), (0, 1), (1, 1), (1, -1).
    """
    if neighbours in (None, 2 * ndim):
        return [tuple(row) for row in np.eye(ndim, dtype=int).tolist()]
    choices = {2 * len(steps): steps for steps in (offsets_within(ndim, n + 1) for n in range(ndim))}
    if neighbours not in choices:
        raise ValueError(
            f"neighbours must be one of {list(choices)} in {ndim} dimensions, not {neighbours!r}"
        )
    return choices[neighbours]


def costs_from_probabilities(probabilities: ArrayLike, *, axis: int = -1, floor: float = 0.0) -> Floats:
    """The unary costs -log p, (*shape, L), of class probabilities whose classes lie along `axis`.

    A probability of 0 forbids its label, unless `floor` raises it. NaN stays NaN, for use with a mask.
    """
    check_number("floor", floor, 0)
    values = as_numbers(probabilities, "probabilities")
    is_wrong = (values < 0) | (values > 1.001)
    if is_wrong.any():
        index = first_index(is_wrong)
        raise ValueError(
            f"probabilities{list(index)} is {values[index]}, outside 0 to 1. "
            "For logits or log-probabilities, the costs are simply their negatives."
        )
    with np.errstate(divide="ignore"):
        return np.asarray(-np.log(np.maximum(np.moveaxis(values, axis, -1), floor, dtype=np.float64)))


def _unary_model(costs: Array, inside: Bools | None) -> Model:
    # Costs that fit float32 exactly stay in it: they are most of a grid model's memory.
    own: Floats = np.array(
        costs, np.float32 if np.can_cast(costs.dtype, np.float32) else np.float64, order="C"
    )
    if inside is not None:
        own[~inside] = 0
    check_costs(own, "unary")
    rows = own.reshape(-1, costs.shape[-1]) if inside is None else own[inside]
    return Model.from_unary(np.broadcast_to(np.int64(costs.shape[-1]), len(rows)), rows.ravel())


def _checked_mask(mask: ArrayLike, unary_shape: tuple[int, ...]) -> Bools:
    inside = np.array(as_numbers(mask, "mask"), bool, order="C")
    _check_mask_shape(inside, unary_shape)
    return inside


def _check_mask_shape(mask: Array, unary_shape: tuple[int, ...]) -> None:
    if mask.shape != unary_shape[:-1]:
        raise ValueError(f"mask has shape {mask.shape}, but unary {unary_shape} needs {unary_shape[:-1]}")


def _check_weights_shape(
    values: Array, name: str, offset: Offset, needed: tuple[int, ...], unary_shape: tuple[int, ...]
) -> None:
    if values.ndim and values.shape != needed:
        raise ValueError(
            f"{name} has shape {values.shape}, but unary {unary_shape} is a grid of shape {unary_shape[:-1]} "
            f"with {unary_shape[-1]} labels, so direction {offset} needs {needed}"
        )


def _checked_cost(cost: ArrayLike | Cost, unary_shape: tuple[int, ...]) -> Distance | Floats:
    if isinstance(cost, Distance):
        return cost
    if isinstance(cost, Cost):
        raise TypeError(f"{cost} is not a cost on a grid's edges; pass it to the model's add_factor")
    table, needed = as_costs(cost, "cost"), unary_shape[-1:] * 2
    if table.shape != needed:
        raise ValueError(f"cost has shape {table.shape}, but unary {unary_shape} needs {needed}")
    return table


def _per_axis(periodic: bool | Sequence[bool], ndim: int) -> list[bool]:
    flags = np.asarray(periodic)
    if flags.dtype != bool or flags.shape not in ((), (ndim,)):
        raise ValueError(f"periodic must be True, False, or {ndim} of them, not {periodic!r}")
    return list(np.broadcast_to(flags, ndim))


def _padded_weights(
    weights: float | Sequence[ArrayLike] | Array,
    offsets: list[Offset],
    unary_shape: tuple[int, ...],
    wraps: list[bool],
    inside: Bools | None,
) -> Floats:
    """(directions, *shape), with each weight at its edge's first cell and 0 where there is no edge."""
    shape = unary_shape[:-1]
    padded = np.zeros((len(offsets), *shape))
    for direction, given in enumerate(_per_direction(weights, len(offsets), unary_shape)):
        offset, name = offsets[direction], f"weights[{direction}]"
        target = padded[direction][_sources(offset, shape, wraps)]
        values = as_numbers(given, name)
        _check_weights_shape(values, name, offset, target.shape, unary_shape)
        target[...] = values
        if inside is not None:
            padded[direction][~(inside & neighbours_at(inside, offset))] = 0
        check_costs(target, name)
    return padded


def _per_direction(
    weights: float | Sequence[ArrayLike] | Array, count: int, unary_shape: tuple[int, ...]
) -> list[ArrayLike]:
    if not isinstance(weights, tuple | list) or (count == 1 and len(weights) != 1):
        values: Any = weights if is_lazy(weights) else as_numbers(weights, "weights")  # type: ignore[arg-type]
        if values.ndim == 0 or (count == 1 and values.ndim == 1 and len(values) != 1):
            return [values] * count
    if len(weights) != count:  # type: ignore[arg-type]
        raise ValueError(
            f"weights must be a number, or one entry for each of the {count} directions of unary "
            f"{unary_shape}, but has {getattr(weights, 'shape', None) or len(weights)}"  # type: ignore[arg-type]
        )
    return list(weights)  # type: ignore[arg-type]
