"""Reweighted sum-product in a tile, with messages across its faces (Wainwright, Jaakkola and Willsky 2005).

A tile takes the messages of its crossing edges as unary costs, so the fixed points are those of the whole
grid. The bound on log Z adds up the chains of each direction, which faces cut into pieces. Joining two pieces
raises their log Z by no more than the edge's message to its first cell would fall, if sent anew and not
normalised. Adding that makes the bound hold at any messages, and equal the whole grid's at a fixed point.
"""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.engines.local.mean_field import mean_field_bounds
from dualmrf.engines.strips.layout import Strips
from dualmrf.engines.strips.sum_product import WIDEST_RANGE, GridSumProduct, SavedMessages
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.model.tiled.faces import Faces, Sent
from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.arrays import Floats, largest_size
from dualmrf.runtime.run import Limits, check_time

_PASSES = 10  # in a round


class Report(NamedTuple):
    """A tile's terms, and in a seam those of its crossing edges too."""

    log_z: float
    lower: float
    upper: float  # -inf if some cell has no label
    is_due: bool


class Offer(NamedTuple):
    costs: Sent  # (m, L): ρ × the belief, less the edge's own message
    mean_field: Sent  # (m, L): the distribution behind the lower bound
    report: Report


class State(NamedTuple):
    offer: Offer
    probabilities: Floats  # (*shape, L)
    stored: Floats | None


class Seam(NamedTuple):
    messages: Floats  # (m, 2, L), to each edge's first and second cell
    report: Report


def pass_messages(
    tile: Tile, state: State | None, seam: Seam | None, rho: float, tol: float, limits: Limits
) -> State:
    """One round of a tile."""
    faces, (size, width) = tile.faces, tile.unary.shape
    received = np.zeros((len(faces.cells), width)) if seam is None else faces.own_side(seam.messages)
    if state is None:
        _check_range(tile, rho)
        if not (tile.unary < np.inf).any(axis=1).all():
            offer = Offer(
                faces.send(received), faces.send(received), Report(-math.inf, -math.inf, -math.inf, False)
            )
            return State(offer, np.zeros((*tile.weights.shape[1:], width)), None)
    model = tile.model(faces.add_to(tile.unary, received))
    engine = GridSumProduct(model, rho, limits)
    if state is not None and state.stored is not None:
        engine.resume(SavedMessages(Strips.of(tile.lattice), state.stored, None))
    for _ in range(_PASSES):
        check_time()
        engine.sweep(1)
    estimate = engine.estimate()
    assert estimate is not None
    rows = estimate.probabilities.reshape(size, width)
    with np.errstate(divide="ignore"):
        costs = -rho * np.log(rows[faces.cells]) - received
    lower, mean_field = _lower_bound(tile, rows)
    error = log_z_error(model.largest_gain() + float(np.abs(received).sum()))
    report = Report(estimate.log_z, lower - error, estimate.upper + error, not estimate.residual < tol)
    offer = Offer(faces.send(costs), faces.send(mean_field[faces.cells]), report)
    shown = rows.reshape(*tile.weights.shape[1:], width)
    return State(offer, shown if tile.inside is None else shown * tile.inside[..., None], engine.state.stored)


def send_across(
    faces: Faces,
    seam: Seam | None,
    own: Offer,
    neighbours: list[Offer],
    table: Floats,
    rho: float,
    tol: float,
) -> Seam:
    """Both tiles of a face come to the same messages. An edge's terms count in the tile of its first cell."""
    tails, heads = faces.by_role(own.costs.values, faces.receive(own.costs, [n.costs for n in neighbours]))
    sent = [_soft_least(heads, faces.weights, table.T, rho), _soft_least(tails, faces.weights, table, rho)]
    old = np.zeros((len(tails), 2, len(table))) if seam is None else seam.messages
    joins = (old[:, 0] - sent[0]).max(axis=1)[faces.is_tail]
    messages = np.stack(sent, axis=1)
    messages -= messages.min(axis=2, keepdims=True)
    is_changed = not faces.keep_still(messages, old, tol)
    far = faces.receive(own.mean_field, [each.mean_field for each in neighbours])
    means = (faces.weights * ((own.mean_field.values @ table) * far).sum(axis=1))[faces.is_tail]
    size = float(np.abs(joins).sum() + 4 * np.abs(faces.weights).sum() * largest_size(table))
    error, (log_z, lower, upper, is_due) = log_z_error(size, len(joins)), own.report
    join = float(joins.sum())
    report = Report(
        log_z + join, lower - float(means.sum()) - error, upper + join + error, is_due or is_changed
    )
    return Seam(messages, report)


def _check_range(tile: Tile, rho: float) -> None:
    table = tile.lattice.table()
    widest = max(largest_size(table), float(np.ptp(table))) * max(
        map(largest_size, (tile.weights, tile.faces.weights))
    )
    if widest >= WIDEST_RANGE * rho:
        raise UnsupportedModelError(
            f"sum-product on tiles takes edge costs below {WIDEST_RANGE * rho:.3g}, but one is {widest:.3g}"
        )


def _lower_bound(tile: Tile, rows: Floats) -> tuple[float, Floats]:
    """Mean field's at the marginals or at their likeliest labels, whichever is higher, and that q."""
    likeliest = np.eye(rows.shape[1])[rows.argmax(axis=1)]
    allowed = np.where(tile.unary < np.inf, rows, 0)
    bounds = [(next(mean_field_bounds(tile.model(), each.ravel())), each) for each in (allowed, likeliest)]
    return max(bounds, key=lambda pair: pair[0])


def _soft_least(costs: Floats, weights: Floats, table: Floats, rho: float) -> Floats:
    """[edge, b]: -ρ log Σ exp(-(costs[edge, a] + weights[edge] × table[a, b]) / ρ)."""
    least = costs.min(axis=1)
    masses, total = np.exp((least - costs.T) / rho), np.zeros(costs.shape[::-1])
    for mass, row in zip(masses, table, strict=True):
        total += mass * np.exp(row[:, None] * weights / -rho)
    return np.asarray((least - rho * np.log(total)).T)
