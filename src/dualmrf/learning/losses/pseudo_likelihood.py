"""The pseudo-likelihood (Besag 1975) of tables: Σ -log p(a known value | the row's other known values).

Missing values that a path of missing values joins to the variable are summed over, by enumeration. Terms
that have too many of them are left out. That choice does not look at the values, so the estimator stays
consistent if values are missing completely at random.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.factors.table import Tables
from dualmrf.learning.losses.curvature import curvatures_of_counts
from dualmrf.learning.losses.loss import Loss, Sums
from dualmrf.learning.samples.shard import Observed
from dualmrf.learning.schema import Schema
from dualmrf.learning.traits import Trait
from dualmrf.learning.workers import MOST_SHARDS
from dualmrf.model.hypergraph import Hypergraph, scope_of, slots_of
from dualmrf.runtime.arrays import Bools, Floats, Ints, distinct_rows, join, ranges
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import check_memory, check_time
from dualmrf.runtime.workers import Threads

# Limits on a term's completions: the labellings of the missing values that it sums over.
_USUAL_COMPLETIONS = 64
_MOST_COMPLETIONS = 1024
_LEAST_SHARE = 0.25  # of a variable's terms, for which the usual limit is raised
_TERMS_PER_SHARD = 10_000
_TERMS_PER_SLICE = 2000  # between two looks at the clock
_BYTES_PER_TERM = 50


class _Data(NamedTuple):
    graph: Hypergraph  # of all tables, those on one variable included
    starts: Ints  # per table, in the weights
    strides: Ints  # per slot
    num_labels: Ints
    rows: Ints  # (count, variables), with -1 where missing


class _Terms(NamedTuple):
    rows: Ints
    variables: Ints
    counts: Floats


class _TermBlock(NamedTuple):
    """Workspace for one term: its variable, then the missing ones that it sums over, and their tables."""

    members: Ints
    tables: Ints
    axes: Ints  # per variable: its place among the members, or -1
    is_listed: Bools  # per table
    steps: Ints  # per member: its stride in one table
    places: Ints  # per labelling of the members: its entry in one table
    scores: Floats  # per labelling of the members, where the first varies slowest


def _new_block(data: _Data) -> _TermBlock:
    variables, tables = data.graph.num_variables, data.graph.num_factors
    labellings = _MOST_COMPLETIONS * int(data.num_labels.max())
    return _TermBlock(
        members=np.empty(variables, np.int64),
        tables=np.empty(tables, np.int64),
        axes=np.full(variables, -1),
        is_listed=np.zeros(tables, bool),
        steps=np.empty(variables, np.int64),
        places=np.empty(labellings, np.int64),
        scores=np.empty(labellings),
    )


class _ShardOfTerms:
    """A ShardLoss: the terms of some variables. Each is a difference of two log Zs, and counts as free."""

    def __init__(self, variables: Ints, data: _Data, counts: Floats, schema: Schema) -> None:
        self._data, self._schema, self._block = data, schema, _new_block(data)
        parts = [_terms_of(variable, data, counts, self._block) for variable in variables.tolist()]
        self._terms = _Terms(*map(np.concatenate, zip(*parts, strict=True)))

    def expected(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        if is_clamped:
            return Sums(0.0, 0.0, np.zeros(len(weights)))
        return self._add_up(weights, subtracts_labels=True)

    def curvatures(self, weights: Floats, sweeps: int, all_nodes: float) -> list[Floats]:
        return curvatures_of_counts(self._schema, self._add_up(weights, subtracts_labels=False).features)

    def _add_up(self, weights: Floats, subtracts_labels: bool) -> Sums:
        loss, sums = 0.0, np.zeros(len(weights))
        rows, variables, counts = self._terms
        for first in range(0, len(rows), _TERMS_PER_SLICE):
            check_time()
            part = slice(first, first + _TERMS_PER_SLICE)
            terms = _Terms(rows[part], variables[part], counts[part])
            loss += _add_terms(self._data, terms, self._block, weights, subtracts_labels, sums)
        return Sums(loss, loss, sums)


def pseudo_likelihood(
    workers: Threads, schema: Schema, tables: list[Tables], num_labels: Ints, rows: Ints, counts: Floats
) -> Loss:
    """The loss of `rows`, (count, variables) with -1 where missing, which occur `counts` times.

    `tables` lie in the schema's weights. Raises TooLargeError if a known variable has no term left.
    """
    check_memory(_BYTES_PER_TERM * rows.size, "the pseudo-likelihood")
    graph = Hypergraph.of([group.scopes for group in tables], len(num_labels))
    starts, strides = join([group.starts for group in tables]), join([group.strides for group in tables])
    data = _Data(graph, starts, strides, num_labels, rows)
    count = min(rows.size // _TERMS_PER_SHARD + 1, MOST_SHARDS, len(num_labels))
    shards = workers.keep(
        _ShardOfTerms, np.array_split(np.arange(len(num_labels)), count), data, counts, schema
    )
    labels = Observed(np.zeros(schema.size), bool((rows < 0).any()), counts.sum() * len(num_labels))
    return Loss(workers, shards, schema, [labels], {Trait.SMOOTH_LOSS})


def _terms_of(variable: int, data: _Data, counts: Floats, block: _TermBlock) -> _Terms:
    check_time()
    completions = np.zeros(len(data.rows), np.int64)
    _count_completions(data, variable, block, completions)
    known = np.flatnonzero(completions)
    limit = np.quantile(completions[known], _LEAST_SHARE, method="higher") if len(known) else 0
    kept = known[completions[known] <= np.clip(limit, _USUAL_COMPLETIONS, _MOST_COMPLETIONS)]
    if len(known) and not len(kept):
        raise TooLargeError(
            f"the model is too wide for a junction tree, and every sample misses too many values around "
            f"variable {variable} to sum over them; give rho to fit the reweighted likelihood"
        )
    # Rows that agree on the variable and all its neighbours have the same term, which is computed once.
    values = data.rows[np.ix_(kept, _blanket(data.graph, variable))]
    apart = np.where((values < 0).any(axis=1), kept, -1)  # a missing neighbour brings in more of its row
    kinds = distinct_rows(np.column_stack([values, apart]))[1]
    rows = kept[np.unique(kinds, return_index=True)[1]]
    return _Terms(rows, np.full(len(rows), variable), np.bincount(kinds, counts[kept]).astype(float))


def _blanket(graph: Hypergraph, variable: int) -> Ints:
    """The variable and those that share a table with it."""
    begin, end = graph.first_of_variable[variable : variable + 2]
    tables = graph.factors[graph.slots[begin:end]]
    firsts = graph.first_slots[tables]
    return np.unique(graph.variables[ranges(firsts, graph.first_slots[tables + 1] - firsts)])


@inline
def _find_block(data: _Data, row: Ints, variable: int, block: _TermBlock) -> tuple[int, int, int]:
    """List the block, breadth first, and return its numbers of members, tables and completions.

    It gives up once there are too many completions.
    """
    block.members[0], block.axes[variable] = variable, 0
    members, tables, completions, visited = 1, 0, 1, 0
    while visited < members and completions <= _MOST_COMPLETIONS:
        for slot in slots_of(data.graph, block.members[visited]):
            table = data.graph.factors[slot]
            if block.is_listed[table]:
                continue
            block.tables[tables], block.is_listed[table] = table, True
            tables += 1
            for other in scope_of(data.graph, table):
                if row[other] < 0 and block.axes[other] < 0 and completions <= _MOST_COMPLETIONS:
                    block.members[members], block.axes[other] = other, members
                    members += 1
                    completions *= data.num_labels[other]
        visited += 1
    return members, tables, completions


@inline
def _clear(block: _TermBlock, members: int, tables: int) -> None:
    for member in block.members[:members]:
        block.axes[member] = -1
    for table in block.tables[:tables]:
        block.is_listed[table] = False


@kernel
def _count_completions(data: _Data, variable: int, block: _TermBlock, completions: Ints) -> None:
    """For each row in which the variable is known."""
    for number in range(len(completions)):
        if data.rows[number, variable] >= 0:
            members, tables, completions[number] = _find_block(data, data.rows[number], variable, block)
            _clear(block, members, tables)


@inline
def _find_places(data: _Data, row: Ints, table: int, members: int, block: _TermBlock) -> None:
    """Fill in the table's entry for each labelling of the members."""
    for axis in range(members):
        block.steps[axis] = 0
    block.places[0] = data.starts[table]
    for slot in range(data.graph.first_slots[table], data.graph.first_slots[table + 1]):
        variable = data.graph.variables[slot]
        if block.axes[variable] < 0:
            block.places[0] += data.strides[slot] * row[variable]
        else:
            block.steps[block.axes[variable]] = data.strides[slot]
    filled = 1
    for axis in range(members - 1, -1, -1):
        size = data.num_labels[block.members[axis]]
        for at in range(filled, filled * size):
            block.places[at] = block.places[at - filled] + block.steps[axis]
        filled *= size


@inline
def _log_sum_exp(scores: Floats) -> float:
    peak, mass = -np.inf, 0.0
    for score in scores:
        peak = max(score, peak)
    for score in scores:
        mass += np.exp(score - peak)
    return float(peak + np.log(mass))


@inline
def _differentiate(scores: Floats, begin: int, end: int, subtracts_labels: bool) -> float:
    """Return -log p(the labellings from `begin` to `end`), and replace the scores by its gradient."""
    free, clamped = _log_sum_exp(scores), _log_sum_exp(scores[begin:end])
    for at in range(len(scores)):
        labelled = np.exp(scores[at] - clamped) if subtracts_labels and begin <= at < end else 0.0
        scores[at] = np.exp(scores[at] - free) - labelled
    return free - clamped


@kernel
def _add_terms(
    data: _Data, terms: _Terms, block: _TermBlock, weights: Floats, subtracts_labels: bool, sums: Floats
) -> float:
    """Return the terms' sum, and add its gradient to `sums`, or without `subtracts_labels`, the marginals."""
    loss = 0.0
    for term in range(len(terms.rows)):
        row, variable, count = data.rows[terms.rows[term]], terms.variables[term], terms.counts[term]
        members, tables, completions = _find_block(data, row, variable, block)
        scores = block.scores[: completions * data.num_labels[variable]]
        for at in range(len(scores)):
            scores[at] = 0
        for table in block.tables[:tables]:
            _find_places(data, row, table, members, block)
            for at in range(len(scores)):
                scores[at] += weights[block.places[at]]
        begin = row[variable] * completions
        loss += count * _differentiate(scores, begin, begin + completions, subtracts_labels)
        for table in block.tables[:tables]:
            _find_places(data, row, table, members, block)
            for at in range(len(scores)):
                sums[block.places[at]] += count * scores[at]
        _clear(block, members, tables)
    return loss
