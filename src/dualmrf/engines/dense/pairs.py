"""Tree-reweighted sum-product (Wainwright, Jaakkola and Willsky 2005) on edges, in the order of the nodes.

It exponentiates each table once per call and in place, and needs no schedule. A slot is one end of an edge.
It keeps the masses exp(-λ / ρ) that its node sends to the edge, and the log of the message that comes back.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.cliques import BoundParts, CliqueEngine, Cliques
from dualmrf.engines.dense.engine import WIDEST_RANGE
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.simd import (
    Vector,
    absolute,
    entry,
    fields,
    greater,
    highest,
    lesser,
    load,
    multiply_add,
    splat,
    store,
    total,
    where,
)
from dualmrf.runtime.soft_minima import soft_row_minima
from dualmrf.runtime.transcendental import exp, log

_WIDTH = 4
_LEAST_MASS = 1e-200
FORWARD, BACKWARD, _LAST = 0, 1, 2  # passes. The last goes forward, and sends to all edges.


class Edges(NamedTuple):
    states: int
    first_table: int  # in the vector
    tables: Ints  # the number of each edge's
    is_state: Floats  # 1, and then 0 in a vector's padding
    first_visit: Ints  # per node, and one more
    visits: Ints  # (slots, 2) by node: the slot, and 1 if the edge's other node comes earlier
    rho: Floats  # per edge
    masses: Floats  # (slots, padded states)
    logs: Floats  # the same


def new_edges(graph: Hypergraph, rho: Floats, states: int, tables: Ints) -> Edges:
    """With uniform messages. `rho` and `tables` have an entry for each edge."""
    is_later_end = graph.variables[graph.slots] > graph.variables[graph.slots ^ 1]
    visits = np.stack([graph.slots, is_later_end], axis=1).astype(np.uint32)
    is_state = (np.arange(math.ceil(states / _WIDTH) * _WIDTH) < states).astype(float)
    masses = np.tile(is_state, (len(visits), 1))
    return Edges(
        states, graph.num_variables * states, tables, is_state, graph.first_of_variable, visits, rho,
        masses, np.zeros_like(masses),
    )  # fmt: skip


def exponentiate_tables(edges: Edges, values: Floats, rho: Floats) -> Floats:
    """Replace each table by exp((score - its peak) / ρ), and return the peaks. `rho` has each table's.

    Raises OverflowError, and changes nothing, if a table's scores are too far apart.
    """
    peaks = np.empty(len(rho))
    if not _find_peaks(edges, values, rho, peaks):
        raise OverflowError
    _exponentiate(edges, values, rho, peaks)
    return peaks


class PairEngine(CliqueEngine):
    """An `Engine` for cliques that are all edges."""

    def __init__(self, cliques: Cliques) -> None:
        super().__init__(cliques)
        self._edges = new_edges(self._graph, self._rho, cliques.states, np.arange(self._graph.num_factors))
        self._peaks: Floats = np.empty(self._graph.num_factors)
        self._spare = np.zeros((2, len(self._edges.is_state)))

    def _load(self, values: Floats) -> None:
        self._peaks = exponentiate_tables(self._edges, values, self._rho)

    def _sweep(self, values: Floats, sweeps: int) -> Iterator[float]:
        for _ in range(sweeps):
            yield _run_passes(self._edges, values, FORWARD, BACKWARD, self._damping, self._spare)

    def _find_marginals(self, values: Floats) -> BoundParts:
        _run_passes(self._edges, values, _LAST, _LAST, 0.0, self._spare)
        nodes = values[: self._node_entries]
        nodes[:] = soft_row_minima(nodes.reshape(-1, self._states))[1].ravel()
        slot_entries = len(self._graph.variables) * self._states
        parts = BoundParts(-self._peaks, *np.empty((2, slot_entries + _WIDTH)))
        _find_tables(self._edges, values, parts, self._spare[0])
        return parts


@inline
def _table_start(edges: Edges, table: int) -> int:
    return edges.first_table + table * edges.states * edges.states


@kernel
def _find_peaks(edges: Edges, values: Floats, rho: Floats, peaks: Floats) -> bool:
    """Fill in each table's highest score, and say whether all tables are within range."""
    is_in_range = True
    for table in range(len(peaks)):
        peak, low = -np.inf, np.inf
        for score in values[_table_start(edges, table) : _table_start(edges, table + 1)]:
            peak = greater(score, peak)
            low = lesser(score, low)
        peaks[table] = peak
        is_in_range &= peak - low < WIDEST_RANGE * rho[table]
    return is_in_range


@kernel
def _exponentiate(edges: Edges, values: Floats, rho: Floats, peaks: Floats) -> None:
    for table in range(len(peaks)):
        scores = values[_table_start(edges, table) : _table_start(edges, table + 1)]
        inverse_temperature = 1 / rho[table]
        for at in range(len(scores)):
            scores[at] = (scores[at] - peaks[table]) * inverse_temperature
    for at in range(edges.first_table, _table_start(edges, len(peaks)), _WIDTH):
        store(values, at, exp(lesser(load(values, at, _WIDTH), 0.0)))


@inline
def _sum_onto(edges: Edges, values: Floats, slot: int, sums: Floats) -> None:
    """The table times the other end's masses, summed onto this slot's states."""
    states, pitch = edges.states, len(edges.is_state)
    table, source = _table_start(edges, entry(edges.tables, slot >> 1)), (slot ^ 1) * pitch
    if slot & 1:
        for at in range(0, pitch, _WIDTH):
            part = splat(0, sums, _WIDTH)
            for row in range(states):
                potentials = load(values, table + row * states + at, _WIDTH)
                part = multiply_add(potentials, entry(edges.masses, source + row), part)
            store(sums, at, part)
    else:
        for row in range(states):
            part = splat(0, sums, _WIDTH)
            for at in range(0, pitch, _WIDTH):
                potentials = load(values, table + row * states + at, _WIDTH)
                part = multiply_add(potentials, load(edges.masses, source + at, _WIDTH), part)
            sums[row] = total(part)


@kernel
def _run_passes(edges: Edges, values: Floats, first: int, last: int, damping: float, spare: Floats) -> float:
    """Returns the largest change of a mass. The _LAST pass leaves beliefs, as costs, in place of scores."""
    count = len(edges.first_visit) - 1
    states = edges.states
    belief = spare[0]
    change = splat(0, belief, _WIDTH)
    for side in range(first, last + 1):
        for step in range(count):
            node = count - 1 - step if side == BACKWARD else step
            gather_belief(edges, values, node, side, damping, belief, spare[1])
            begin, end = fields(edges.first_visit, node, 2)
            for visit in range(begin, end):
                slot, is_later_end = fields(edges.visits, 2 * visit, 2)
                if side == _LAST or is_later_end == side:
                    change = greater(send_masses(edges, belief, slot), change)
            for state in range(states if side == _LAST else 0):
                values[node * states + state] = -belief[state]
    return highest(change)


@inline
def gather_belief(
    edges: Edges, values: Floats, node: int, side: int, damping: float, belief: Floats, sums: Floats
) -> float:
    """The node's scores plus ρ times its log messages, of which those from behind it are first updated.

    Returns the largest change of such a log.
    """
    pitch, change = len(belief), splat(0, belief, _WIDTH)
    for at in range(0, pitch, _WIDTH):
        scores = load(values, node * edges.states + at, _WIDTH)
        store(belief, at, where(load(edges.is_state, at, _WIDTH) > 0, scores, -np.inf))
    begin, end = fields(edges.first_visit, node, 2)
    for visit in range(begin, end):
        slot, is_later_end = fields(edges.visits, 2 * visit, 2)
        if is_later_end != side & 1:
            _sum_onto(edges, values, slot, sums)
            for at in range(0, pitch, _WIDTH):
                new = log(greater(load(sums, at, _WIDTH), 1e-300))
                old = load(edges.logs, slot * pitch + at, _WIDTH)
                change = greater(absolute(new - old) * load(edges.is_state, at, _WIDTH), change)
                store(edges.logs, slot * pitch + at, multiply_add(old - new, damping, new))
        for at in range(0, pitch, _WIDTH):
            logs = load(edges.logs, slot * pitch + at, _WIDTH)
            store(belief, at, multiply_add(logs, entry(edges.rho, slot >> 1), load(belief, at, _WIDTH)))
    return highest(change)


@inline
def send_masses(edges: Edges, belief: Floats, slot: int) -> Vector:
    """The belief over the slot's own message, scaled to a largest mass of 1. Returns the changes."""
    place = slot * len(belief)
    peaks = splat(-np.inf, belief, _WIDTH)
    for at in range(0, len(belief), _WIDTH):
        peaks = greater(load(belief, at, _WIDTH) - load(edges.logs, place + at, _WIDTH), peaks)
    peak = highest(peaks)
    change = splat(0, belief, _WIDTH)
    for at in range(0, len(belief), _WIDTH):
        mass = exp(load(belief, at, _WIDTH) - load(edges.logs, place + at, _WIDTH) - peak)
        mass = greater(mass, _LEAST_MASS) * load(edges.is_state, at, _WIDTH)
        change = greater(absolute(mass - load(edges.masses, place + at, _WIDTH)), change)
        store(edges.masses, place + at, mass)
    return change


@kernel
def _find_tables(edges: Edges, values: Floats, parts: BoundParts, sums: Floats) -> None:
    """Turn each table into its distribution, and complete `parts`, whose terms begin as minus the peaks."""
    states = edges.states
    for edge in range(len(edges.rho)):
        rows, columns = edges.masses[2 * edge], edges.masses[2 * edge + 1]
        _sum_onto(edges, values, 2 * edge, sums)
        mass = 0.0
        for row in range(states):
            mass += sums[row] * rows[row]
        log_mass = np.log(mass)
        parts.clique_terms[edge] -= edges.rho[edge] * log_mass
        _store_slot(edges, 2 * edge, sums, log_mass, parts)
        _sum_onto(edges, values, 2 * edge + 1, sums)
        _store_slot(edges, 2 * edge + 1, sums, log_mass, parts)
        for row in range(states):
            table, share = values[_table_start(edges, edge) + row * states :], rows[row] / mass
            for column in range(states):
                table[column] *= share * columns[column]


@inline
def _store_slot(edges: Edges, slot: int, sums: Floats, log_mass: float, parts: BoundParts) -> None:
    """The last vector runs on into the next slot, which is stored later."""
    pitch, rho = len(sums), entry(edges.rho, slot >> 1)
    for at in range(0, pitch, _WIDTH):
        to_factor = log(load(edges.masses, slot * pitch + at, _WIDTH)) * -rho
        from_factor = (log(greater(load(sums, at, _WIDTH), 1e-300)) - log_mass) * -rho
        store(parts.to_factors, slot * edges.states + at, to_factor)
        store(parts.reduced_costs, slot * edges.states + at, to_factor + from_factor)
