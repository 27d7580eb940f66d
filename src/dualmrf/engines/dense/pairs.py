"""Tree-reweighted sum-product (Wainwright, Jaakkola and Willsky 2005) on edges, in the order of the nodes.

It exponentiates each table once per call and in place, and needs no schedule. A slot is one end of an edge.
It keeps the masses exp(-λ / ρ) that its node sends to the edge, and the log of the message that comes back.
A large graph is dissected, so that threads can sweep its parts.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.dense.cliques import BoundParts, CliqueEngine, Cliques
from dualmrf.engines.dense.dissection import dissect
from dualmrf.engines.dense.engine import WIDEST_RANGE
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.parts import in_parts, parts_of
from dualmrf.runtime.run import check_time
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


def new_edges(graph: Hypergraph, rho: Floats, states: int, tables: Ints, order: Ints | None = None) -> Edges:
    """With uniform messages. `rho` and `tables` have an entry for each edge. Sweeps take nodes in `order`."""
    ranks = graph.variables if order is None else np.argsort(order)[graph.variables]
    is_later_end = ranks[graph.slots] > ranks[graph.slots ^ 1]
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
    peaks, entries = np.empty(len(rho)), edges.states**2
    parts = parts_of(len(rho), 2 * len(rho) * entries)

    def of_tables(begin: int, end: int) -> tuple[Edges, Floats, Floats, Floats]:
        return edges, values[begin * entries :], rho[begin:end], peaks[begin:end]

    if not all(in_parts(lambda *span: _find_peaks(*of_tables(*span)), parts)):
        raise OverflowError
    in_parts(lambda *span: _exponentiate(*of_tables(*span)), parts)
    return peaks


class PairEngine(CliqueEngine):
    """An `Engine` for cliques that are all edges."""

    def __init__(self, cliques: Cliques) -> None:
        super().__init__(cliques)
        graph, count = self._graph, self._graph.num_factors
        self._work = count * (60.0 + cliques.states**2)  # of one pass, in nanoseconds
        self._dissection = dissect(graph.variables.reshape(-1, 2), graph.num_variables, self._work)
        self._edges = new_edges(graph, self._rho, cliques.states, np.arange(count), self._dissection.order)
        self._peaks: Floats = np.empty(count)

    def _load(self, values: Floats) -> None:
        self._peaks = exponentiate_tables(self._edges, values, self._rho)

    def _sweep(self, values: Floats, sweeps: int) -> Iterator[float]:
        for _ in range(sweeps):
            yield max(self._run_pass(values, side, self._damping) for side in (FORWARD, BACKWARD))

    def _find_marginals(self, values: Floats) -> BoundParts:
        self._run_pass(values, _LAST, 0.0)
        nodes = values[: self._node_entries]
        nodes[:] = soft_row_minima(nodes.reshape(-1, self._states))[1].ravel()
        check_time()
        slot_entries = len(self._graph.variables) * self._states
        parts = BoundParts(-self._peaks, *np.empty((2, slot_entries)))
        in_parts(
            lambda begin, end: _find_tables(self._edges, begin, end, values, parts, self._new_spare()),
            parts_of(len(self._peaks), self._work),
        )
        return parts

    def _run_pass(self, values: Floats, side: int, damping: float) -> float:
        """Returns the largest change of a mass."""
        order, parts, separator = self._dissection

        def visit(begin: int, end: int) -> float:
            check_time()
            return _visit_nodes(self._edges, order[begin:end], values, side, damping, self._new_spare())

        if len(parts) == 1:
            return visit(*parts[0])
        stages = ([separator], parts) if side == BACKWARD else (parts, [separator])
        return max(max(in_parts(visit, stage)) for stage in stages)

    def _new_spare(self) -> Floats:
        """Two rows of states. Those after them keep other threads' rows out of their cache lines."""
        return np.zeros((6, len(self._edges.is_state)))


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
def _visit_nodes(
    edges: Edges, nodes: Ints, values: Floats, side: int, damping: float, spare: Floats
) -> float:
    """Returns the largest change of a mass. The _LAST pass leaves beliefs, as costs, in place of scores."""
    states = edges.states
    belief = spare[0]
    change = splat(0, belief, _WIDTH)
    for step in range(len(nodes)):
        node = entry(nodes, len(nodes) - 1 - step if side == BACKWARD else step)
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
def _find_tables(
    edges: Edges, begin: int, end: int, values: Floats, parts: BoundParts, spare: Floats
) -> None:
    """Turn each table into its distribution, and complete `parts`, whose terms begin as minus the peaks."""
    states, sums = edges.states, spare[0]
    for edge in range(begin, end):
        rows, columns = edges.masses[2 * edge], edges.masses[2 * edge + 1]
        _sum_onto(edges, values, 2 * edge, sums)
        mass = 0.0
        for row in range(states):
            mass += sums[row] * rows[row]
        log_mass = np.log(mass)
        parts.clique_terms[edge] -= edges.rho[edge] * log_mass
        _store_slot(edges, 2 * edge, spare, log_mass, parts)
        _sum_onto(edges, values, 2 * edge + 1, sums)
        _store_slot(edges, 2 * edge + 1, spare, log_mass, parts)
        for row in range(states):
            table, share = values[_table_start(edges, edge) + row * states :], rows[row] / mass
            for column in range(states):
                table[column] *= share * columns[column]


@inline
def _store_slot(edges: Edges, slot: int, spare: Floats, log_mass: float, parts: BoundParts) -> None:
    """From the sums in spare[0]. Vectors go through `spare`, as they would run on into the next slot."""
    sums, pitch, rho = spare[0], spare.shape[1], entry(edges.rho, slot >> 1)
    for at in range(0, pitch, _WIDTH):
        to_factor = log(load(edges.masses, slot * pitch + at, _WIDTH)) * -rho
        from_factor = (log(greater(load(sums, at, _WIDTH), 1e-300)) - log_mass) * -rho
        store(sums, at, to_factor + from_factor)
        store(spare, pitch + at, to_factor)
    for state in range(edges.states):
        place = np.uint64(slot * edges.states + state)
        parts.reduced_costs[place], parts.to_factors[place] = sums[state], spare[1, state]
