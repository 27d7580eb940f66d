"""Marginals by Gibbs sampling with parallel tempering: replicas at several temperatures trade labellings."""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.factors.table import Tables
from dualmrf.model.domains import constraints_of
from dualmrf.model.forests import Hypergraph
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, join, typical_size
from dualmrf.runtime.jit import inline, kernel, signed
from dualmrf.runtime.simd import entry, lesser, load, store
from dualmrf.runtime.transcendental import exp

_MOST_REPLICAS = 24
_FORBIDDEN = 30.0  # times the typical cost: hot replicas may break a constraint, and so get past it


class Field(NamedTuple):
    """Each variable's factors, end to end from `first`."""

    unary: Floats
    label_starts: Ints
    data: Floats
    weights: Floats  # per factor
    first: Ints
    factors: Ints
    strides: Ints


class Replicas(NamedTuple):
    coldness: Floats  # per rung of the ladder, from 1 down
    on_rung: Ints  # which replica is there
    labels: Ints  # (replicas, variables)
    offsets: Ints  # (replicas, factors): where each factor's current cost is
    energies: Floats
    broken: Ints  # per replica, the constraints that it breaks
    random: Ints


class Tempering:
    """One independent run on a model of tables. `totals` adds up the coldest replica's conditionals."""

    def __init__(self, model: Model, seed: int) -> None:
        groups: list[Tables] = model.groups()  # type: ignore[assignment]
        tables = constraints_of(groups, model.num_variables)
        graph = Hypergraph.of([group.scopes for group in groups], model.num_variables)
        weights = join([group.weights for group in groups], float)
        self._field = Field(
            model.unary,
            model.label_starts,
            tables.data,
            weights,
            tables.first_factor,
            tables.factors,
            tables.strides[graph.slots],
        )
        typical = min(typical_size(np.diff(tables.data[tables.data < np.inf])) * typical_size(weights), 1e100)
        self._penalty = _FORBIDDEN * (max(typical, 1) if typical < 1e100 else 1)
        heat = max(
            self._penalty / _FORBIDDEN * math.sqrt(len(graph.slots) / model.num_variables),
            self._penalty / 4 * (tables.data.max(initial=0) == np.inf),
            1,
        )
        count = int(min(1 + math.sqrt(model.num_variables) * math.log(heat) / 2, _MOST_REPLICAS))
        rng = np.random.default_rng(seed)
        labels = rng.integers(
            model.num_labels, size=(count, model.num_variables)
        )  # runs that stick should differ
        steps = labels[:, tables.variables] * tables.strides
        offsets = tables.starts + np.add.reduceat(steps, tables.first_slot[:-1], axis=1)
        costs, unary = weights * tables.data[offsets], model.unary[model.label_starts[:-1] + labels]
        energies = np.where(costs < np.inf, costs, self._penalty).sum(axis=1) + np.where(
            unary < np.inf, unary, 1e3 * self._penalty
        ).sum(axis=1)
        ladder = np.geomspace(1, 1 / heat, count), np.arange(count)
        broken, random = (costs == np.inf).sum(axis=1), rng.integers(1, 2**63, 16, np.uint64)
        self._replicas = Replicas(*ladder, labels, np.ascontiguousarray(offsets), energies, broken, random)
        self.work = count * (int(model.num_labels[graph.variables].sum()) + 8 * model.unary.size)  # per sweep
        self.totals, self._costs = np.zeros(model.unary.size), np.zeros((2, model.max_labels + 4))

    def sweep(self, count: int) -> None:
        _sweep(self._field, self._replicas, self._penalty, count, self._costs, self.totals)


@kernel
def _sweep(
    field: Field, replicas: Replicas, penalty: float, count: int, costs: Floats, totals: Floats
) -> None:
    coldness, on_rung = replicas.coldness, replicas.on_rung
    for _ in range(count):
        for rung in range(len(coldness)):
            is_counted = rung == 0 and replicas.broken[on_rung[0]] == 0
            for variable in range(replicas.labels.shape[1]):
                mass = _resample(
                    field, replicas, on_rung[rung], variable, coldness[rung], penalty, costs[0], costs[1]
                )
                first = field.label_starts[variable]
                for label in range(field.label_starts[variable + 1] - first if is_counted else 0):
                    totals[first + label] += costs[1, label] / mass
        for rung in range(len(coldness) - 2, -1, -1):
            cold, hot = on_rung[rung], on_rung[rung + 1]
            gain = (coldness[rung] - coldness[rung + 1]) * (replicas.energies[cold] - replicas.energies[hot])
            if np.log(_uniform(replicas.random)) < gain:
                on_rung[rung], on_rung[rung + 1] = hot, cold


@inline
def _resample(
    field: Field, replicas: Replicas, replica: int, variable: int,
    coldness: float, penalty: float, costs: Floats, masses: Floats,
) -> float:  # fmt: skip
    """Draw a variable's label given the rest. Leaves its conditional in `masses`, and returns their sum."""
    first, offsets, old = (
        field.label_starts[variable],
        replicas.offsets[replica],
        replicas.labels[replica, variable],
    )
    size, slots, low = (
        field.label_starts[variable + 1] - first,
        range(field.first[variable], field.first[variable + 1]),
        np.inf,
    )
    for label in range(size):
        cost = entry(field.unary, first + label)
        cost = cost if cost < np.inf else 1e3 * penalty
        for slot in slots:
            factor = entry(field.factors, slot)
            value = entry(field.data, entry(offsets, factor) + (label - old) * entry(field.strides, slot))
            cost += entry(field.weights, factor) * value if value < np.inf else penalty
        costs[label], low = cost, lesser(cost, low)
    for label in range(0, size, 4):
        store(masses, label, exp((low - load(costs, label, 4)) * coldness))
    mass = 0.0
    for label in range(size):
        mass += masses[label]
    left, new = _uniform(replicas.random) * mass - masses[0], 0
    while left > 0 and new + 1 < size:
        new += 1
        left -= masses[new]
    if new != old:
        replicas.labels[replica, variable] = new
        replicas.energies[replica] += costs[new] - costs[old]
        for slot in slots:
            factor = field.factors[slot]
            replicas.broken[replica] -= field.data[offsets[factor]] == np.inf
            offsets[factor] += (new - old) * field.strides[slot]
            replicas.broken[replica] += field.data[offsets[factor]] == np.inf
    return mass


@inline
def _uniform(state: Ints) -> float:
    """From a 64-bit linear congruential generator's top bits, in (0, 1]."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (signed(state[0] >> np.uint64(11)) + 1) * 2.0**-53
