"""An equivalent model without impossible labels, fixed variables or repeated scopes."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from dualmrf.factors.base import Ability
from dualmrf.factors.oracle import Oracle
from dualmrf.factors.table import Tables, dense_tables, next_index, tables_in_turn
from dualmrf.model.domains import FIXED, LOST, Domains, propagate
from dualmrf.model.hypergraph import sorted_scopes
from dualmrf.model.lowering import OPTIONAL_ENTRIES, Lowered, listing_memory, lower_model
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import (
    Bools,
    Floats,
    Ints,
    across,
    distinct_rows,
    join,
    ranges,
    ranks_within,
    starts_of,
)
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest, rounding_down, sum_down
from dualmrf.runtime.run import check_memory, check_time
from dualmrf.runtime.simd import entry, prefetch

_PREFETCH_LEAD = 12  # factors
_SMALL_TABLE = 64  # entries; a factor may always have its own copy of a shared table this small


@dataclass(frozen=True, eq=False)
class Reduction:
    """Every feasible labelling of the original is the expansion of one of `model`, with the same energy.

    The lowering's oracles come on top. Costs that were added together are rounded down, so a lower
    bound carries over exactly.
    """

    model: Model
    lowered: Lowered
    variables: Ints  # the lowered number of each variable that is left
    domains: Domains  # per lowered variable, the labels that are left

    @classmethod
    def identity(cls, model: Model) -> "Reduction":
        """For a model that is reduced already."""
        domains = Domains.whole(model.num_labels)
        return cls(model, Lowered(model, slice(None), []), np.arange(model.num_variables), domains)

    def expand(self, labels: Ints) -> Ints:
        """The original model's labelling."""
        places = self.domains.starts.copy()
        places[self.variables] += labels
        return self.domains.labels[places[self.lowered.originals]]

    def restrict(self, labels: Ints) -> Ints:
        """The reduced labelling that is nearest to one of the original: lost labels become the first."""
        lowered = np.zeros(len(self.domains.sizes), np.int64)
        lowered[self.lowered.originals] = labels
        is_chosen = self.original_labels() == np.repeat(lowered[self.variables], self.model.num_labels)
        return np.add.reduceat(is_chosen * ranks_within(self.model.num_labels), self.model.label_starts[:-1])

    def original_variables(self, variables: Ints) -> Ints:
        """For error messages: the user's numbers of these reduced variables, (k,) -> (k,)."""
        return self.lowered.original_variables(self.variables[variables])

    @property
    def oracles(self) -> list[Oracle]:
        """The factors that have no tables. Their scopes are in the numbering before the reduction."""
        return self.lowered.oracles

    @property
    def oracle_entries(self) -> int:
        """At least the number of labels in all the oracles' scopes."""
        return sum(len(oracle.scope) for oracle in self.oracles) * int(self.domains.sizes.max(initial=0))

    @property
    def keeps_all_labels(self) -> bool:
        """Whether the reduced model has the original's variables and labels, and no others."""
        has_no_hidden = isinstance(self.lowered.originals, slice)
        return has_no_hidden and self.model.total_labels == self.lowered.model.total_labels

    @functools.cached_property
    def reduced_numbers(self) -> Ints:
        """Each original variable's number in the reduced model, or -1."""
        numbers = np.full(len(self.domains.sizes), -1)
        numbers[self.variables] = np.arange(len(self.variables))
        return numbers[self.lowered.originals]

    def free_variables(self, originals: Ints) -> Ints:
        """The reduced numbers of those original variables that still have a choice."""
        numbers = self.reduced_numbers[originals]
        return np.asarray(numbers[numbers >= 0])

    def unary_positions(self, originals: Ints) -> Ints:
        """(k, L): where each label of these originals is in the reduced `unary`, or FIXED or LOST."""
        places = self.lowered.originals
        variables = originals if isinstance(places, slice) else places[originals]
        sizes = self.domains.sizes[variables]
        first = self.model.label_starts[self.reduced_numbers[originals]]
        positions = np.full((len(variables), self.lowered.model.num_labels[variables].max(initial=1)), LOST)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        labels = self.domains.labels[ranges(self.domains.starts[variables], sizes)]
        positions[rows, labels] = np.where(sizes[rows] > 1, ranges(first, sizes), FIXED)
        return positions

    def original_labels(self) -> Ints:
        """The original label of each entry of the reduced model's `unary`."""
        return self.domains.labels[ranges(self.domains.starts[self.variables], self.model.num_labels)]


def reduce_model(
    model: Model, takes: Ability = Ability.NONE, preserves_log_z: bool = False, room: float = OPTIONAL_ENTRIES
) -> Reduction | None:
    """The reduction of a model, or None if its hard constraints prove it infeasible.

    With `preserves_log_z`, it has the same log Z and marginals, too. `lower_model` explains the rest.
    """
    check_memory(listing_memory(model.num_slots, model.stored_unary.size), "listing the factors")
    lowered = lower_model(model, takes, preserves_log_z, room)
    model = lowered.model
    groups = model.tables()
    check_time()
    domains = propagate(model, groups, lowered.oracles, np.arange(model.num_variables)[lowered.originals])
    if model.constant == math.inf or domains is None:
        return None
    check_time()
    shared = [group.is_shared() for group in groups]
    domains, unary = _choose_labels(model, domains, groups, shared)
    is_free = domains.sizes > 1
    variables = np.flatnonzero(is_free)
    is_free_label = np.repeat(is_free, domains.sizes)
    reduced = Model.from_unary(domains.sizes[variables], unary[is_free_label])
    rewriter = _Rewriter(model, reduced, domains, np.where(is_free, np.cumsum(is_free) - 1, len(variables)))
    constants = rewriter.rewrite(groups, shared)
    reduced.constant = sum_down(np.concatenate([[model.constant], unary[~is_free_label], constants]))
    reduction = Reduction(reduced, lowered, variables, domains)
    _settle_fixed_oracles(reduction)
    return None if reduced.constant == math.inf else reduction


def _settle_fixed_oracles(reduction: Reduction) -> None:
    """An oracle whose variables are all fixed becomes part of the constant."""
    oracles, model = reduction.oracles, reduction.model
    fixed = {each for each in oracles if not len(reduction.free_variables(each.scope))}
    if fixed:
        labels = reduction.expand(np.zeros(model.num_variables, np.int64))
        model.constant = sum_down(
            np.array([model.constant, *(each.cost(labels[each.scope]) for each in fixed)])
        )
        oracles[:] = [each for each in oracles if each not in fixed]


def _choose_labels(
    model: Model, allowed: Domains, groups: list[Tables], shared: list[Bools]
) -> tuple[Domains, Floats]:
    """The labels to keep, and their unary costs end to end.

    Dropping a label gives each of the variable's factors its own table. Where they share a table, that
    is done only if the copies are about as small as messages; otherwise the label stays, at cost inf.
    """
    if allowed.sizes.sum() == model.total_labels:
        return allowed, model.unary.astype(np.float64)
    stays_whole = np.zeros(model.num_variables, bool)
    for group, is_shared in zip(groups, shared, strict=True):
        stays_whole[group.scopes[is_shared]] = True
    stays_whole &= allowed.sizes**2 > np.maximum(2 * model.num_labels, 16)
    sizes = np.where(stays_whole, model.num_labels, allowed.sizes)
    starts, labels = starts_of(sizes)[:-1], ranks_within(sizes)

    owners = np.repeat(np.arange(len(sizes)), allowed.sizes)
    ranks = ranks_within(allowed.sizes)
    kept = allowed.labels[allowed.starts[owners] + ranks]
    places = starts[owners] + np.where(stays_whole[owners], kept, ranks)
    unary = np.full(len(labels), np.inf)
    labels[places], unary[places] = kept, model.unary_at(model.label_starts[owners] + kept)
    return Domains(labels, starts, sizes), unary


@dataclass
class _Rewriter:
    """Moves factors into the reduced model, adding up those that come to have the same scope."""

    original: Model
    reduced: Model
    domains: Domains
    new_number: Ints  # per original variable; fixed ones get a number past the last

    def rewrite(self, groups: list[Tables], shared: list[Bools]) -> list[float]:
        """Add the factors, and return the costs of those whose variables are all fixed."""
        by_order: dict[int, list[tuple[Tables, Bools]]] = {}
        for group, is_shared in zip(groups, shared, strict=True):
            check_time()
            orders = across(np.add, (self.domains.sizes > 1).astype(np.int64).take(group.scopes))
            for order in np.flatnonzero(np.bincount(orders)).tolist():
                chosen = orders == order
                part = (group, is_shared) if chosen.all() else (group.select(chosen), is_shared[chosen])
                by_order.setdefault(order, []).append(part)
        constants = []
        for group, _ in by_order.pop(0, []):
            costs = np.zeros(len(group))
            self._add_into(costs, np.arange(len(group)), group)
            constants += costs.tolist()
        for group, _ in by_order.pop(1, []):
            self._add_into(self.reduced.unary, self.reduced.label_starts[self._scopes(group, 1)[:, 0]], group)
        for order, parts in sorted(by_order.items()):
            self._rewrite_order(order, parts)
        return constants

    def _rewrite_order(self, order: int, parts: list[tuple[Tables, Bools]]) -> None:
        scopes, scope_of = distinct_rows(np.concatenate([self._scopes(group, order) for group, _ in parts]))
        check_time()
        by_part = np.split(scope_of, starts_of([len(group) for group, _ in parts])[1:-1])
        placed = [_with_summed_weights(*part, own) for part, own in zip(parts, by_part, strict=True)]
        sizes = self.reduced.num_labels.take(scopes)
        entries = across(np.multiply, sizes)
        is_repeated = np.bincount(join([targets for _, _, targets in placed])) > 1
        is_restricted = (self.domains.sizes < self.original.num_labels) | (self.domains.sizes == 1)
        needs_table, copied = np.zeros(len(scopes), bool), []
        for group, is_shared, targets in placed:
            check_time()
            can_merge = is_repeated[targets] & (~is_shared | (entries[targets] <= _SMALL_TABLE))
            changes = across(np.logical_or, is_restricted.take(group.scopes)) | can_merge
            needs_table[targets[changes]] = True
            copied.append((group.select(changes), targets[changes]))
            self.reduced.add_group(self._renumbered(group.select(~changes) if changes.any() else group))
        starts = starts_of(entries * needs_table)
        if starts[-1]:
            data = np.zeros(starts[-1])
            for group, targets in copied:
                self._add_into(data, starts[targets], group)
            rows = (each.compress(needs_table, axis=0) for each in (scopes, sizes, starts[:-1]))
            self.reduced.add_group(dense_tables(data, *rows))

    def _renumbered(self, group: Tables) -> Tables:
        return compacted(
            dataclasses.replace(group, scopes=self.new_number.take(group.scopes)), self.reduced.num_labels
        )

    def _scopes(self, group: Tables, order: int) -> Ints:
        """The new numbers of each factor's free variables, ascending."""
        return sorted_scopes(self.new_number.take(group.scopes))[:, :order]

    def _add_into(self, data: Floats, targets: Ints, group: Tables) -> None:
        """Add each factor's table over the labels that are left, with its axes in the order of `_scopes`."""
        scopes, strides = group.scopes.copy(), group.strides.copy()
        _sort_axes(scopes, strides, self.domains.sizes > 1)
        _add_group(data, targets, dataclasses.replace(group, scopes=scopes, strides=strides), self.domains)


def _with_summed_weights(group: Tables, is_shared: Bools, targets: Ints) -> tuple[Tables, Bools, Ints]:
    """Equal distances on the same target become one, so that an edge that is listed twice needs no table.

    Returns the arguments for the factors that are left. Sums are rounded down, and no distance is negative.
    """
    distances = group.as_distances()
    if distances is None or np.bincount(targets).max() == 1:
        return group, is_shared, targets
    caps = np.unique(distances.caps).searchsorted(distances.caps)
    kinds = distinct_rows(np.stack([targets, distances.powers.astype(np.int64), caps], axis=1))[1]
    kept = np.empty(kinds.max() + 1, np.int64)
    kept[kinds] = np.arange(len(kinds))
    with rounding_down():
        weights = np.bincount(kinds, group.weights).astype(float)
    return dataclasses.replace(group.select(kept), weights=weights), is_shared[kept], targets[kept]


@kernel
def _sort_axes(scopes: Ints, strides: Ints, is_free: Bools) -> None:
    """In each factor, put the fixed variables first, and then the free ones, ascending."""
    for factor in range(len(scopes)):
        for end in range(1, scopes.shape[1]):
            for at in range(end, 0, -1):
                left, right = scopes[factor, at - 1], scopes[factor, at]
                if not is_free[left] or (is_free[right] and left < right):
                    break
                scopes[factor, at - 1], scopes[factor, at] = right, left
                strides[factor, at - 1], strides[factor, at] = strides[factor, at], strides[factor, at - 1]


def compacted(group: Tables, num_labels: Ints) -> Tables:
    """A few factors of a large group still hold all its numbers, which solvers would copy and scan."""
    is_sparse = 0 < 2 * group.table_sizes(num_labels).sum() < len(group.data)
    return own_tables(group, num_labels) if is_sparse and not group.as_distances() else group


def own_tables(group: Tables, num_labels: Ints, permuted: Domains | None = None) -> Tables:
    """The same factors, each with a weighted copy of its table in C order, rounded down.

    The copies' axes list each variable's labels in the order of `permuted`, if that is given.
    """
    copies = tables_in_turn(np.zeros(int(group.table_sizes(num_labels).sum())), group.scopes, num_labels)
    _add_group(copies.data, copies.starts, group, permuted or Domains.whole(num_labels))
    return copies


def _add_group(out: Floats, targets: Ints, group: Tables, domains: Domains) -> None:
    """Add each factor's table over the labels of `domains` into `out`, from its target on."""
    tables = group.data, group.starts, group.weights, group.strides
    axes = domains.labels, domains.starts.take(group.scopes), domains.sizes.take(group.scopes)
    _add_tables(out, targets, *tables, *axes, np.zeros(group.order, np.int64))


@kernel
def _add_tables(
    out: Floats, targets: Ints, data: Floats, starts: Ints, weights: Floats, strides: Ints,
    labels: Ints, firsts: Ints, sizes: Ints, index: Ints,
) -> None:  # fmt: skip
    """Axis a of factor f takes sizes[f, a] of the `labels`, from firsts[f, a] on."""
    last = sizes.shape[1] - 1
    round_down()
    for factor in range(len(starts)):
        coming = min(factor + _PREFETCH_LEAD, len(starts) - 1)
        for line in range(0, 16, 8):
            prefetch(out, targets[coming] + line)
            prefetch(data, starts[coming] + line)
        for position in range(last + 1):
            prefetch(labels, firsts[coming, position])
        target, weight, step = targets[factor], weights[factor], strides[factor, last]
        while True:
            row = starts[factor]
            for position in range(last):
                row += strides[factor, position] * entry(labels, firsts[factor, position] + index[position])
            for at in range(firsts[factor, last], firsts[factor, last] + sizes[factor, last]):
                out[np.uint64(target)] += weight * data[np.uint64(row + step * entry(labels, at))]
                target += 1
            if next_index(index, sizes[factor], last) < 0:
                break
    round_to_nearest()
