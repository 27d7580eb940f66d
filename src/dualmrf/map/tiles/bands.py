"""A tile shrinks to its band of doubt: first by itself, and then given what its neighbours have fixed."""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import sum_error
from dualmrf.map.band.dominance import find_band, share_in_doubt
from dualmrf.map.tiles.checkpoints import Checkpoint
from dualmrf.map.tiles.persistency import IN_DOUBT, OpenEdges, is_potts_table, persistent_labels
from dualmrf.map.tiles.rest import Costs, Rest, Shrunk, most_cells, shrink_rest
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.model.tiled.evaluation import Sum
from dualmrf.model.tiled.faces import Faces, Sent
from dualmrf.model.tiled.labels import Packed
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.run import Limits

FEW_COSTS = 50_000  # cells in doubt × labels, which are always worth listing
_MOST_LISTED = 0.2  # of the cells; past this, a cut on the whole tile's implicit arcs is quicker
_MOST_FOR_CUTS, _FEW_CLASSES = 0.3, 6  # with more cells in doubt and more classes, cuts take too long
_MOST_LEFT = 0.5  # of a tile with more than two labels


class Fixed(NamedTuple):
    """The costly part of shrinking a tile, which a checkpoint keeps."""

    labels: Ints  # (all cells,), and a guess where they are in doubt
    cells: Ints  # in doubt
    costs: Floats  # (cells, L), with inf for the labels that are ruled out
    error: Floats  # a number: by how much the fixed labels may raise the least energy; inf if it gave up


class Outline(NamedTuple):
    """All that stays of a tile, and what its neighbours read."""

    labels: Packed
    cells: Ints
    sent: Sent  # each end's label if it is fixed, and otherwise -1 - the guess


class Band(NamedTuple):
    outline: Outline
    faces: Faces
    rest: Rest  # without its open edges
    guess: Sum  # the tile's own terms at the outline's labels
    settled: Sum
    error: float
    small_cost: float


class Report(NamedTuple):
    """What the client hears of a tile or a block of them."""

    size: int  # of the rest
    settled: Sum
    error: float
    least: float  # a bound on the rest
    guess: Sum = Sum()
    small_cost: float = 0.0


class Block(NamedTuple):
    shrunk: Shrunk
    report: Report


def shrink_tile(tile: Tile, limits: Limits, checkpoint: Checkpoint | None) -> Band:
    """Needs nothing from the neighbours."""
    note = checkpoint.note("band", tile) if checkpoint else None
    saved = note.read() if note else None
    labels, cells, costs, error = fixed = Fixed(**saved) if saved else _fix_labels(tile, limits)
    if note and not saved and error < math.inf:
        note.write(**fixed._asdict())
    model, table, none = tile.model(), tile.lattice.table(), np.zeros(0, np.int64)
    edges, weights, outside = _grid_of(tile).border(cells, labels)
    rest = Rest(costs + outside, edges, weights, OpenEdges(none, np.zeros(0), np.zeros(0, bool)), none)
    guess = Sum(*model.evaluate(labels))
    in_doubt = rest.model(Costs(tile.cost, table)).evaluate(labels[cells].astype(np.int64))[0]
    coded = labels.astype(np.min_scalar_type(-len(table)))
    coded[cells] = -1 - coded[cells]
    outline = Outline(Packed.of(tile.arrange(labels)), cells, tile.faces.send(coded[tile.faces.cells]))
    settled = Sum(guess.energy - in_doubt, guess.magnitude)
    slack = float(error) + (sum_error(np.array(guess.magnitude)) if guess.energy < math.inf else 0)
    return Band(outline, tile.faces, rest, guess, settled, slack, tile.small_cost())


def close_faces(band: Band, neighbours: list[Outline], costs: Costs, degree: int, limits: Limits) -> Block:
    """A crossing edge stays open only if both its ends are in doubt."""
    faces, own, table = band.faces, band.outline.sent.values, costs.table
    far = faces.receive(band.outline.sent, [each.sent for each in neighbours])
    own_labels, far_labels = np.maximum(own, -1 - own), np.maximum(far, -1 - far)
    crossing = faces.edge_costs(table, own_labels, far_labels)
    is_settled, is_open = (own >= 0) & (far >= 0), (own < 0) & (far < 0)
    is_border = (own < 0) & (far >= 0)
    border = _select(faces, is_border, band.outline.cells)
    unary = border.add_to(band.rest.unary, border.costs_given(table, far[is_border]))
    beyond = OpenEdges(*_select(faces, is_open, band.outline.cells)[2:])
    rest = band.rest._replace(unary=unary, beyond=beyond, keys=_edge_keys(faces, neighbours)[is_open])
    shrunk = shrink_rest(rest, costs, degree, limits)
    report = block_report(shrunk, table)
    settled = Sum.total([band.settled, Sum.of(crossing[is_settled[faces.is_tail]]), report.settled])
    guess = Sum.total([band.guess, Sum.of(crossing)])
    return Block(
        shrunk, Report(report.size, settled, band.error + report.error, report.least, guess, band.small_cost)
    )


def block_report(shrunk: Shrunk, table: Floats) -> Report:
    """Of one step of shrinking alone."""
    return Report(len(shrunk.rest.unary), shrunk.settled, shrunk.error, shrunk.rest.least_energy(table))


def patched(outline: Outline, labels: Ints) -> Packed:
    """A tile's labels, given those of its cells in doubt. A cell outside the mask may be among them."""
    whole = outline.labels.unpack()
    whole.put(outline.cells, np.where(whole.take(outline.cells) < 0, -1, labels))
    return Packed.of(whole)


def _select(faces: Faces, is_chosen: Bools, cells: Ints) -> Faces:
    """Some edges whose ends are among the cells, and are numbered as those."""
    ends = np.searchsorted(cells, faces.cells[is_chosen])
    return Faces(faces.number, {}, ends, faces.weights[is_chosen], faces.is_tail[is_chosen])


def _edge_keys(faces: Faces, neighbours: list[Outline]) -> Ints:
    """The lower of an edge's two tiles, and its place in that tile's list."""
    keys = (faces.number << 32) + np.arange(len(faces.cells))
    for (number, span), other in zip(faces.spans.items(), neighbours, strict=True):
        if number < faces.number:
            there = other.sent.spans[faces.number]
            keys[span] = (number << 32) + np.arange(there.start, there.stop)
    return keys


def _grid_of(tile: Tile, outside: Floats | None = None) -> LazyGrid:
    return LazyGrid(tile.lattice, lambda cells: tile.unary[cells], outside=outside)


def _fix_labels(tile: Tile, limits: Limits) -> Fixed:
    """Dominance, where it leaves few cells or rules labels out, and then the cuts."""
    (size, width), table, faces = tile.unary.shape, tile.lattice.table(), tile.faces
    grid = _grid_of(tile, np.bincount(faces.cells, np.abs(faces.weights), size).astype(float, copy=False))
    share = share_in_doubt(grid)
    is_feasible = tile.unary.max() < np.inf or (tile.unary < np.inf).any(axis=1).all()
    cells: Ints
    if width == 2 and share > _MOST_LISTED and is_feasible:
        labels, error = persistent_labels(tile.model(), OpenEdges(*faces[2:]), table, limits)
        cells = np.flatnonzero(labels == IN_DOUBT)
        costs = tile.unary[cells].astype(float)
        labels[cells] = costs.argmin(axis=1)
        return _unless_too_many(Fixed(labels, cells, costs, np.array(error)), limits)
    band = find_band(grid, np.zeros(width), np.zeros(width), 1)
    labels, cells = band.labels.astype(np.min_scalar_type(-width)), band.cells
    is_cut = width == 2 or (is_potts_table(table) and (share <= _MOST_FOR_CUTS or width <= _FEW_CLASSES))
    if not is_feasible or (not is_cut and _are_too_many(len(cells), size, width, limits)):
        return _given_up(labels, width)
    error, is_left = 0.0, np.ones(len(cells), bool)
    if is_cut:
        found, error = _cut_band(tile, grid, band.cells, labels, band.is_possible, limits)
        is_left = found == IN_DOUBT
        labels[cells[~is_left]] = found[~is_left]
    costs = np.where(band.is_possible[is_left], tile.unary[cells[is_left]].astype(float), np.inf)
    return _unless_too_many(Fixed(labels, cells[is_left], costs, np.array(error)), limits)


def _cut_band(
    tile: Tile, grid: LazyGrid, cells: Ints, labels: Ints, is_possible: Bools, limits: Limits
) -> tuple[Ints, float]:
    faces, table = tile.faces, tile.lattice.table()
    if len(cells) > _MOST_LISTED * grid.size:
        found, error = persistent_labels(tile.model(), OpenEdges(*faces[2:]), table, limits)
        return found[cells], error
    part = grid.part(cells, labels, np.where(is_possible, tile.unary[cells], np.inf))
    beyond = OpenEdges(*_select(faces, np.isin(faces.cells, cells), cells)[2:])
    found, error = persistent_labels(part, beyond, table, limits)
    return found, error + 2 * len(tile.offsets) * sum_error(part.unary[part.unary < np.inf])


def _are_too_many(count: int, size: int, width: int, limits: Limits) -> bool:
    is_most = width > 2 and count > _MOST_LEFT * size and count * width > FEW_COSTS
    return is_most or count > most_cells(limits, width)


def _unless_too_many(fixed: Fixed, limits: Limits) -> Fixed:
    count, width = fixed.costs.shape
    return _given_up(fixed.labels, width) if _are_too_many(count, len(fixed.labels), width, limits) else fixed


def _given_up(labels: Ints, width: int) -> Fixed:
    return Fixed(labels, np.zeros(0, np.int64), np.zeros((0, width)), np.array(math.inf))
