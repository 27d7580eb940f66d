"""The minimum of a model without cycles by dynamic programming, for costs that keep changing.

A junction tree gives the same, but spends most of its time laying out cliques when they are this small.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.factors.table import next_index
from dualmrf.model.flat_tables import FlatTables
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest, sum_down
from dualmrf.runtime.simd import entry, fields, lesser, load, store

_REMOVED = -1  # in place of a degree


class _RootedForest(NamedTuple):
    tables: FlatTables
    label_starts: Ints
    steps: Ints  # (factors, 2), from the leaves up: a factor, and the slot of its parent variable
    roots: Ints


def forest_memory(model: Model) -> float:
    """The bytes that building and solving a Forest take."""
    tables = sum(group.data.size for group in model.added_groups)
    return 8.0 * (model.unary.size + tables) + 40 * model.num_variables + 45 * model.num_slots


class Forest:
    """The Viterbi algorithm on a model without cycles, from the leaves to one root in each tree."""

    def __init__(self, model: Model, forest: _RootedForest) -> None:
        self._model, self._forest = model, forest
        self._most_order = max((group.order for group in model.added_groups), default=2)
        self.data = forest.tables.data  # the groups' numbers end to end, which may be changed between calls
        self.roots = forest.roots

    @classmethod
    def of(cls, model: Model) -> "Forest | None":
        """For a model of tables. None if it has a cycle."""
        tables = FlatTables.of(model.tables())
        tables = tables._replace(data=tables.data.copy())  # since it may be changed
        degrees = np.bincount(tables.variables, minlength=model.num_variables)
        steps = np.empty((len(tables.starts), 2), np.uint32)
        removed = _remove_leaves(tables, degrees, np.zeros_like(degrees), np.diff(tables.first_slot), steps)
        if removed < len(steps):
            return None
        return cls(model, _RootedForest(tables, model.label_starts, steps, np.flatnonzero(degrees == 0)))

    @property
    def work(self) -> float:
        """The table entries that `minimize` reads."""
        model = self._model
        return float(model.unary.size + sum(g.table_sizes(model.num_labels).sum() for g in model.tables()))

    def minimize(self, unary: Floats) -> tuple[float, Ints]:
        """The least energy with these unary costs, rounded down, and its labelling. It uses them up."""
        labels = np.zeros(self._model.num_variables, np.int64)
        terms = np.full(len(self._forest.steps) + len(self.roots) + 1, self._model.constant)
        odometer = np.zeros((2, self._most_order), np.int64)
        _collect(self._forest, unary, odometer[0], odometer[1], labels, terms)
        _descend(self._forest, unary, odometer[0], odometer[1], labels)
        return sum_down(terms), labels


@kernel
def _remove_leaves(tables: FlatTables, degrees: Ints, links: Ints, members: Ints, steps: Ints) -> int:
    """Remove variables that have one factor left. A factor's last variable is its parent.

    links holds the exclusive or of each variable's factors, which at degree 1 is that factor. members
    counts each factor's variables. Returns the number of factors that were removed.
    """
    for factor in range(len(members)):
        for variable in tables.variables[tables.first_slot[factor] : tables.first_slot[factor + 1]]:
            links[variable] ^= factor
    count = 0
    for start in range(len(degrees)):
        variable = start
        while degrees[variable] == 1:
            factor = links[variable]
            degrees[variable] = _REMOVED
            members[factor] -= 1
            if members[factor] > 1:
                break
            slot = tables.first_slot[factor]
            while degrees[tables.variables[slot]] == _REMOVED:
                slot += 1
            steps[count, 0], steps[count, 1] = factor, slot
            count += 1
            variable = tables.variables[slot]
            degrees[variable] -= 1
            links[variable] ^= factor
    return count


@kernel
def _collect(
    forest: _RootedForest, costs: Floats, index: Ints, sizes: Ints, labels: Ints, terms: Floats
) -> None:
    """Add each factor's min-marginal to its parent's costs, from the leaves up, and label the roots.

    Each time, the parent's least cost moves into `terms`, so that round-off does not grow along a chain.
    """
    round_down()
    for step in range(len(forest.steps)):
        factor, parent = fields(forest.steps, 2 * step, 2)
        begin, end = fields(forest.label_starts, entry(forest.tables.variables, parent), 2)
        least = np.inf
        for at in range(begin, end):
            cost = (
                entry(costs, at) + _best_children(forest, costs, factor, parent, at - begin, index, sizes)[0]
            )
            costs[np.uint64(at)] = cost
            least = lesser(cost, least)
        for at in range(begin, end if least < np.inf else begin):
            store(costs, at, load(costs, at, 1) - least)
        terms[step] = least
    for number, root in enumerate(forest.roots):
        own = costs[forest.label_starts[root] : forest.label_starts[root + 1]]
        for label in range(len(own)):
            if own[label] < own[labels[root]]:
                labels[root] = label
        terms[len(forest.steps) + number] = own[labels[root]]
    round_to_nearest()


@kernel
def _descend(forest: _RootedForest, costs: Floats, index: Ints, sizes: Ints, labels: Ints) -> None:
    variables = forest.tables.variables
    for step in range(len(forest.steps) - 1, -1, -1):
        factor, parent = fields(forest.steps, 2 * step, 2)
        choice = _best_children(forest, costs, factor, parent, labels[variables[parent]], index, sizes)[1]
        first, last = fields(forest.tables.first_slot, factor, 2)
        for child in range(last - first - 2, 0, -1):
            variable = entry(variables, _child_slot(first, parent, child))
            begin, end = fields(forest.label_starts, variable, 2)
            choice, labels[variable] = divmod(choice, end - begin)
        labels[entry(variables, _child_slot(first, parent, 0))] = choice


@inline
def _child_slot(first: int, parent: int, child: int) -> int:
    return first + child + (first + child >= parent)


@inline
def _best_children(
    forest: _RootedForest, costs: Floats, factor: int, parent: int, label: int, index: Ints, sizes: Ints
) -> tuple[float, int]:
    """The least cost given the parent's label, and the children's labels as one number in C order."""
    tables = forest.tables
    first, last = fields(tables.first_slot, factor, 2)
    start = entry(tables.starts, factor) + label * entry(tables.strides, parent)
    outer, weight = last - first - 2, entry(tables.weights, factor)
    inner = _child_slot(first, parent, outer)
    source, end = fields(forest.label_starts, entry(tables.variables, inner), 2)
    stride = entry(tables.strides, inner)
    least, choice, number = np.inf, 0, 0
    while True:
        row, base = start, 0.0
        for child in range(outer):
            slot = _child_slot(first, parent, child)
            own, own_end = fields(forest.label_starts, entry(tables.variables, slot), 2)
            sizes[child] = own_end - own
            row += entry(tables.strides, slot) * entry(index, child)
            base += entry(costs, own + entry(index, child))
        for other in range(end - source):
            cost = weight * entry(tables.data, row + other * stride) + entry(costs, source + other) + base
            choice = number + other if cost < least else choice
            least = lesser(cost, least)
        number += end - source
        if outer == 0 or next_index(index, sizes, outer) < 0:
            return least, choice
