"""The likelihood of an MRF's tables, by junction trees (Lauritzen and Spiegelhalter 1988).

A row's term is log Z - log Σ exp(score), summed over its missing values. Given the known ones, those form
a small model of their own, and the models of many rows lie side by side in one tree.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.engines.elimination.ordering import Buckets, best_buckets, buckets_of
from dualmrf.engines.elimination.tree import JunctionTree, memory_needed
from dualmrf.factors.table import Tables
from dualmrf.learning.losses.curvature import curvatures_of_counts
from dualmrf.learning.losses.loss import Loss, Sums
from dualmrf.learning.samples.shard import Observed
from dualmrf.learning.schema import Schema
from dualmrf.learning.traits import Trait
from dualmrf.learning.workers import MOST_SHARDS
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import Limits, check_memory, check_time
from dualmrf.runtime.workers import Threads

_MOST_WORK = 1e8  # clique entries, which take about half a second at each of a fit's steps
_SLOTS_PER_TREE = 200_000  # rows times the sum of the tables' orders
_BYTES_PER_SLOT = 200  # of a missing value in a table, until its tree is built


class _Plan(NamedTuple):
    """The missing values of rows that each occur `weight` times. A table holds its places in the weights."""

    model: Model
    buckets: Buckets
    weight: float


class _WeightedTree:
    def __init__(self, plan: _Plan, threads: int) -> None:
        check_time()
        self._tree = JunctionTree(plan.model, plan.buckets, Limits(threads=threads), wants_factors=True)
        self._places, self._count = self._tree.factor_entries.astype(np.int64), plan.weight

    def add_sums(self, weights: Floats, sums: Floats) -> float:
        """Add the tables' marginals to `sums`, and return log Z, both times the count."""
        check_time()
        self._tree.load_factors(-weights[self._places])
        log_z = -self._tree.eliminate(is_soft=True)
        self._tree.distribute()
        np.add.at(sums, self._places, self._count * self._tree.factor_entries)
        return self._count * log_z


class _ShardOfTrees:
    """A ShardLoss: some of the clamped trees, and perhaps the free one."""

    def __init__(self, plans: tuple[list[_Plan], list[_Plan]], schema: Schema, threads: int) -> None:
        self._free = [_WeightedTree(plan, threads) for plan in plans[0]]
        self._clamped = [_WeightedTree(plan, 1) for plan in plans[1]]
        self._schema = schema

    def expected(self, weights: Floats, sweeps: int, is_clamped: bool) -> Sums:
        sums = np.zeros(len(weights))
        trees = self._clamped if is_clamped else self._free
        log_z = math.fsum(tree.add_sums(weights, sums) for tree in trees)
        return Sums(log_z, log_z, sums)

    def curvatures(self, weights: Floats, sweeps: int, all_nodes: float) -> list[Floats]:
        return curvatures_of_counts(self._schema, self.expected(weights, sweeps, is_clamped=False).features)


def affordable_order(tables: list[Tables], num_labels: Ints) -> Ints | None:
    """An elimination order whose junction tree is small enough to be run at every step, or None."""
    buckets = best_buckets(Hypergraph.of([group.scopes for group in tables], len(num_labels)), num_labels)
    return buckets.order if buckets.work <= _MOST_WORK else None


def exact_likelihood(
    workers: Threads, schema: Schema, tables: list[Tables], num_labels: Ints,
    rows: Ints, counts: Floats, order: Ints,
) -> Loss:  # fmt: skip
    """The loss of `rows`, (count, variables) with -1 where missing, which occur `counts` times.

    `tables` hold their own places in the schema's weights, and `order` is from `affordable_order`.
    """
    degrees = sum(np.bincount(group.scopes.ravel(), minlength=len(num_labels)) for group in tables)
    check_memory(_BYTES_PER_SLOT * float((rows < 0).sum(axis=0) @ degrees), "summing over missing values")

    observed = np.zeros(schema.size)
    clamped: list[_Plan] = []
    for chunk in _chunks(counts, max(_SLOTS_PER_TREE // int(np.sum(degrees)), 1)):
        check_time()
        np.add.at(observed, _known_places(tables, rows[chunk]), counts[chunk[0]])
        incomplete = chunk[(rows[chunk] < 0).any(axis=1)]
        clamped.extend(_plans(tables, num_labels, order, rows[incomplete], counts[chunk[0]]))
    free = list(_plans(tables, num_labels, order, np.full((1, len(num_labels)), -1), counts.sum()))
    needed = sum(
        memory_needed(plan.model, plan.buckets) + 4 * 8 * _entries(plan.model) for plan in free + clamped
    )
    check_memory(needed, "the exact likelihood")
    count = min(max(len(clamped), 1), MOST_SHARDS)
    shares = [(free if at == 0 else [], clamped[at::count]) for at in range(count)]
    shards = workers.keep(_ShardOfTrees, shares, schema, workers.count)
    labels = Observed(observed, bool(clamped), counts.sum() * len(num_labels))
    return Loss(workers, shards, schema, [labels], {Trait.SMOOTH_LOSS})


def _chunks(counts: Floats, longest: int) -> Iterator[Ints]:
    """The numbers of rows that occur equally often, since a tree gives one log Z for all of its rows."""
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        yield from np.split(alike, range(longest, len(alike), longest))


def _entries(model: Model) -> int:
    return sum(int(group.table_sizes(model.num_labels).sum()) for group in model.added_groups)


def _first_places(group: Tables, rows: Ints) -> Ints:
    """(rows, tables): the entry that each row picks, if its missing values are 0."""
    return np.asarray(group.starts + (rows.clip(min=0)[:, group.scopes] * group.strides).sum(axis=2))


def _known_places(tables: list[Tables], rows: Ints) -> Ints:
    """The entries that the rows pick in the tables where they miss no value."""
    is_known = rows >= 0
    return np.concatenate(
        [_first_places(group, rows)[is_known[:, group.scopes].all(axis=2)] for group in tables]
    )


def _plans(tables: list[Tables], num_labels: Ints, order: Ints, rows: Ints, count: float) -> Iterator[_Plan]:
    """One plan for the rows' missing values, or several if its tree would be slow."""
    if not len(rows):
        return
    is_missing = rows < 0
    variables = np.where(is_missing, np.cumsum(is_missing).reshape(rows.shape) - 1, -1)
    model = Model(np.broadcast_to(num_labels, rows.shape)[is_missing])
    for group in tables:
        for sliced in _sliced(group, rows, variables):
            model.add_group(sliced)
    own_order = variables[:, order][is_missing[:, order]]  # its cliques are parts of the whole model's
    buckets = buckets_of(Hypergraph.of_model(model), model.num_labels, own_order)
    if buckets.work <= _MOST_WORK or len(rows) == 1:
        yield _Plan(model, buckets, count)
        return
    for half in np.array_split(rows, 2):
        yield from _plans(tables, num_labels, order, half, count)


def _sliced(group: Tables, rows: Ints, variables: Ints) -> Iterator[Tables]:
    """Each row's tables at its known values. `variables` numbers the missing values, and is -1 elsewhere."""
    starts, members = _first_places(group, rows), variables[:, group.scopes]
    strides, orders = np.broadcast_to(group.strides, members.shape), (members >= 0).sum(axis=2)
    for order in range(1, group.order + 1):
        is_chosen = orders == order
        is_axis = (members >= 0) & is_chosen[..., None]
        scopes = members[is_axis].reshape(-1, order)
        yield Tables(
            group.data, scopes, starts[is_chosen], np.ones(len(scopes)), strides[is_axis].reshape(-1, order)
        )
