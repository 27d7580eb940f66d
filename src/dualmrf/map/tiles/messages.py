"""Dual ascent over tiles: TRW-S within each (Kolmogorov 2006), and MPLP++ on the edges between them.

A crossing edge puts prices on the labels at both its ends, which never add up to more than its cost. So the
tiles' bounds under those prices add up to a bound on the whole. After its passes, a tile withholds a share of
the beliefs on its faces. The two tiles of an edge make the same new prices from both shares.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.engines.strips.ascent import GridAscent, SavedChainDuals
from dualmrf.engines.strips.layout import Strips
from dualmrf.map.tiles.checkpoints import Checkpoint
from dualmrf.map.tiles.persistency import is_potts_table
from dualmrf.model.tiled.evaluation import Sum
from dualmrf.model.tiled.faces import Faces, Sent
from dualmrf.model.tiled.labels import Packed
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Floats, largest_size
from dualmrf.runtime.rounding import rounding_down
from dualmrf.runtime.run import Limits, check_time

_PASSES = 10  # in a round; setting the engine up, bounding and decoding cost about five
_SHARE = 0.5  # of a belief, for all the crossing edges of its cell
_LEAST_CHANGE = 1e-3  # of an edge's costs: a face whose prices would all move less keeps them
_LEAST_GAIN = 1e-7  # of a tile's energy, in a round under the same prices


class Offer(NamedTuple):
    costs: Sent  # (m, L): what each label of an end costs, as far as the edge is told
    labels: Sent
    terms: Sum  # the tile's own
    bound: float  # under the prices
    is_rising: bool  # whether more passes under the same prices would raise that


class State(NamedTuple):
    offer: Offer
    labels: Packed
    chain_duals: Floats | None
    scale: float = 1.0


class Report(NamedTuple):
    terms: Sum
    bound: float
    is_due: bool  # whether the tile has reason to work again


class Seam(NamedTuple):
    prices: Floats  # (m, 2, L), at each edge's first and second cell
    is_changed: bool
    report: Report


def pass_messages(
    tile: Tile, state: State, seam: Seam, limits: Limits, checkpoint: Checkpoint | None
) -> State:
    """One round of a tile. It must have a seam, from offers of `first_offer`."""
    faces = tile.faces
    prices = faces.own_side(seam.prices)
    with rounding_down():
        model = tile.model(faces.add_to(tile.unary, prices))
    engine = GridAscent(model, limits)
    if state.chain_duals is not None:
        engine.resume(SavedChainDuals(Strips.of(tile.lattice), state.chain_duals, state.scale, None))
    for _ in range(_PASSES):
        check_time()
        engine.sweep(1)
    bound, labels = engine.bound_and_decode()
    cells, owners, counts = np.unique(faces.cells, return_inverse=True, return_counts=True)
    shares = engine.sweep_and_withhold(cells, np.full(len(cells), _SHARE)) / counts[:, None]
    costs = np.where(tile.unary[faces.cells] < np.inf, shares[owners] - prices, np.inf)
    terms = Sum(*tile.model().evaluate(labels))
    noise, priced = _LEAST_GAIN * terms.magnitude, model.evaluate(labels)[0]
    is_rising = priced - bound > noise and (seam.is_changed or bound - state.offer.bound > noise)
    arranged = tile.arrange(labels)
    costs = costs.astype(np.float32) if largest_size(costs) < 1e30 else costs  # any will do, and they travel
    if checkpoint:
        checkpoint.note("prices", tile).write(costs=costs)
    offer = Offer(faces.send(costs), faces.send(arranged.take(faces.cells)), terms, bound, is_rising)
    return State(offer, Packed.of(arranged), engine.state.chain_duals, engine.state.scale)


def first_offer(tile: Tile, state: None, seam: None, checkpoint: Checkpoint | None) -> State:
    """The cheapest labels, and the costs on the faces that an earlier run left, if any."""
    faces, labels = tile.faces, tile.unary.argmin(axis=1)
    saved = checkpoint.note("prices", tile).read() if checkpoint else None
    costs = saved["costs"] if saved else np.where(tile.unary[faces.cells] < np.inf, 0, np.inf)
    terms, arranged = Sum(*tile.model().evaluate(labels)), tile.arrange(labels)
    offer = Offer(faces.send(costs), faces.send(arranged.take(faces.cells)), terms, -math.inf, True)
    return State(offer, Packed.of(arranged), None)


def agree_on_prices(
    faces: Faces, seam: Seam | None, own: Offer, neighbours: list[Offer], table: Floats
) -> Seam:
    """Both tiles of a face do the same arithmetic on the same numbers, so they come to the same prices."""
    far = faces.receive(own.costs, [each.costs for each in neighbours]).astype(float)
    prices = _handshake(*faces.by_role(own.costs.values, far), faces.weights, table)
    least = _LEAST_CHANGE * np.ptp(table) * np.abs(faces.weights)[:, None, None]
    is_changed = seam is None or not faces.keep_still(prices, seam.prices, least)
    labels = faces.receive(own.labels, [each.labels for each in neighbours])
    terms = Sum.total([own.terms, Sum.of(faces.edge_costs(table, own.labels.values, labels))])
    return Seam(prices, is_changed, Report(terms, own.bound, is_changed or own.is_rising))


def _handshake(tails: Floats, heads: Floats, weights: Floats, table: Floats) -> Floats:
    """MPLP++ (Tourani et al. 2018) from the ends' costs (m, L). Forbidden labels need no price."""
    with np.errstate(invalid="ignore"):  # at a cell that has no label
        at_tail: Floats = (_least_over(heads, weights, table.T) - tails) / 2
    at_head = _least_over(-at_tail, weights, table)
    with rounding_down():
        at_tail = _least_over(np.where(heads < np.inf, -at_head, np.inf), weights, table.T)
    prices = np.stack([at_tail, at_head], axis=1)
    return np.where(np.isfinite(prices), prices, 0)


def _least_over(costs: Floats, weights: Floats, table: Floats) -> Floats:
    """[edge, b]: the least of costs[edge, a] + weights[edge] × table[a, b]."""
    if is_potts_table(table) and weights.min(initial=0) >= 0:
        return np.asarray(np.minimum(costs, (costs.min(axis=1) + weights * table[0, 1])[:, None]))
    least, terms = np.full((2, *costs.shape[::-1]), np.inf)
    for column, row in zip(costs.T.copy(), table, strict=True):
        np.multiply(row[:, None], weights, out=terms)
        np.minimum(least, np.add(terms, column, out=terms), out=least)
    return np.asarray(least.T)
