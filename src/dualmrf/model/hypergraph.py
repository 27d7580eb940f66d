"""Which variables each factor acts on, and the reverse, with components and spanning forests."""

from typing import NamedTuple

import numpy as np

from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Bools, Floats, Ints, group_by, join, ranges, row_lengths, starts_of
from dualmrf.runtime.jit import inline, kernel, slicing
from dualmrf.runtime.simd import entry, fields


class Hypergraph(NamedTuple):
    """The incidence of variables and factors. A slot is one variable's place in one factor."""

    variables: Ints  # per slot
    first_slots: Ints  # per factor, and one more
    factors: Ints  # per slot
    slots: Ints  # those of each variable, end to end
    first_of_variable: Ints

    @classmethod
    def of(cls, scopes: list[Ints], num_variables: int) -> "Hypergraph":
        """The factors of several blocks of scopes, each (m, k), numbered in turn."""
        return cls.of_slots(join(scopes), row_lengths(scopes), num_variables)

    @classmethod
    def of_slots(cls, variables: Ints, orders: Ints, num_variables: int) -> "Hypergraph":
        """variables holds the factors' scopes end to end, and orders their lengths."""
        return cls(
            variables,
            starts_of(orders),
            np.repeat(np.arange(len(orders)), orders),
            *group_by(variables, num_variables),
        )

    @classmethod
    def of_model(cls, model: Model) -> "Hypergraph":
        """The factors of all of a model's groups, numbered in turn."""
        return cls.of([group.scopes for group in model.groups()], model.num_variables)

    @property
    def num_variables(self) -> int:
        """Those without factors count too."""
        return len(self.first_of_variable) - 1

    @property
    def first_variables(self) -> Ints:
        """Each factor's first variable."""
        return self.variables[self.first_slots[:-1]]

    def variables_of(self, factors: Bools) -> Bools:
        """Which variables the chosen factors act on: (factors,) -> (variables,)."""
        is_reached = np.zeros(self.num_variables, bool)
        is_reached[self.variables.take(_listed(self.first_slots, factors))] = True
        return is_reached

    def factors_on(self, variables: Bools) -> Bools:
        """Which factors act on a chosen variable: (variables,) -> (factors,)."""
        is_reached = np.zeros(self.num_factors, bool)
        is_reached[self.factors.take(self.slots.take(_listed(self.first_of_variable, variables)))] = True
        return is_reached

    def components(self, factors: Bools) -> Ints:
        """For each variable, one that stands for all that the chosen factors join it to."""
        leaders = np.arange(self.num_variables)
        _join(self, np.flatnonzero(factors), leaders)
        return leaders

    @property
    def num_factors(self) -> int:
        """The number of scopes."""
        return len(self.first_slots) - 1

    def forest(self, gains: Floats | Ints) -> "SpanningForest":
        """The forest that takes factors greedily by their gain, (factors,)."""
        count, is_chosen = self.num_variables, np.zeros(self.num_factors, bool)
        leaders = np.arange(count, dtype=np.uint32)
        _choose_forest(self, np.argsort(-gains, kind="stable"), leaders, np.full(count, -1), is_chosen)
        return SpanningForest(is_chosen, leaders == np.arange(count))

    def rooted(self, forest: "SpanningForest") -> tuple[Bools, Ints]:
        """Which slots are their factor's parent, and all variables but the roots, from the leaves up."""
        links = np.zeros((self.num_variables, 3), np.int32 if len(self.variables) < 2**30 else np.int64)
        links[:, 0] = 2 * forest.is_root  # so that they never become leaves
        _link_stars(self, np.flatnonzero(forest.is_chosen), links)
        is_parent, queue = np.zeros(len(self.variables), bool), np.empty(len(links) + 1, np.int64)
        count = _peel(links, queue, is_parent)
        _default_to_first(self.first_slots, forest.is_chosen, is_parent)
        return is_parent, queue[:count]

    def parent_slots(self, gains: Floats) -> Bools:
        """Which slots are their factor's parent in `forest(gains)`: (factors,) -> (slots,)."""
        return self.rooted(self.forest(gains))[0]

    def rooted_forest(self, gains: Floats) -> Ints:
        """Those slots' numbers, from the roots down."""
        is_parent, upward = self.rooted(self.forest(gains))
        turns, slots = np.zeros(self.num_variables, np.int64), np.flatnonzero(is_parent)
        turns[upward] = np.arange(len(upward), 0, -1)
        return slots[np.argsort(turns[self.variables[slots]], kind="stable")]


class SpanningForest(NamedTuple):
    """Factors whose graph has no cycle. Each tree's root is its variable with the least number."""

    is_chosen: Bools  # per factor
    is_root: Bools  # per variable


def _listed(firsts: Ints, is_chosen: Bools) -> Ints:
    """The positions from firsts[i] to before firsts[i + 1], for each chosen i."""
    chosen = np.flatnonzero(is_chosen)
    return ranges(firsts[chosen], firsts[chosen + 1] - firsts[chosen])


def sorted_scopes(scopes: Ints) -> Ints:
    """np.sort(scopes, axis=1), which is slow on pairs: (m, k) -> (m, k)."""
    if scopes.shape[1] != 2:
        return np.sort(scopes, axis=1)
    return np.stack([np.minimum(*scopes.T), np.maximum(*scopes.T)], axis=1)


@slicing
def slots_of(graph: Hypergraph, variable: int) -> Ints:
    """A view of the numbers of a variable's slots."""
    return graph.slots[graph.first_of_variable[variable] : graph.first_of_variable[variable + 1]]


@slicing
def scope_of(graph: Hypergraph, factor: int) -> Ints:
    """A view of a factor's variables."""
    return graph.variables[graph.first_slots[factor] : graph.first_slots[factor + 1]]


@kernel
def _choose_forest(graph: Hypergraph, order: Ints, leaders: Ints, seen_by: Ints, is_chosen: Bools) -> None:
    """Each tree's leader is its least variable."""
    for factor in order:
        begin, end = fields(graph.first_slots, factor, 2)
        if end - begin == 2:  # without a branch that could be mispredicted
            one = _leader(leaders, entry(graph.variables, begin))
            other = _leader(leaders, entry(graph.variables, begin + 1))
            leaders[max(one, other)] = min(one, other)
            is_chosen[factor] = one != other
            continue
        least, closes_cycle = np.uint64(len(leaders)), False
        for variable in scope_of(graph, factor):
            leader = _leader(leaders, variable)
            closes_cycle |= seen_by[leader] == factor
            seen_by[leader], least = factor, min(leader, least)
        if not closes_cycle:
            is_chosen[factor] = True
            for variable in scope_of(graph, factor):
                leaders[_leader(leaders, variable)] = least


@kernel
def _join(graph: Hypergraph, factors: Ints, leaders: Ints) -> None:
    for factor in factors:
        variables = scope_of(graph, factor)
        for variable in variables:
            leaders[_leader(leaders, variable)] = _leader(leaders, variables[0])
    for variable in range(len(leaders)):
        leaders[variable] = _leader(leaders, variable)


@inline
def _leader(leaders: Ints, variable: int) -> np.uint64:
    """Nearly all are within two steps, and taking those anyway keeps the loop predictable."""
    at = np.uint64(entry(leaders, entry(leaders, variable)))
    while np.uint64(leaders[at]) != at:
        leaders[at] = entry(leaders, leaders[at])
        at = np.uint64(leaders[at])
    leaders[np.uint64(variable)] = at
    return at


@kernel
def _link_stars(graph: Hypergraph, factors: Ints, links: Ints) -> None:
    """Join each factor's first variable to its others, by edges that are named after the others' slots.

    A row of `links` has a variable's number of edges, and the exclusive or of their far ends and of their
    codes, so a leaf's row spells out its one edge. The code is twice the slot, plus 1 at the first variable.
    """
    for factor in factors:
        begin, end = fields(graph.first_slots, factor, 2)
        for slot in range(begin + 1, end):
            first, other = entry(graph.variables, begin), entry(graph.variables, slot)
            _toggle_edge(links, first, 1, other, 2 * slot + 1)
            _toggle_edge(links, other, 1, first, 2 * slot)


@inline
def _toggle_edge(links: Ints, variable: int, change: int, far_end: int, code: int) -> None:
    row = np.uint64(variable)
    links[row, 0] += change
    links[row, 1] ^= far_end
    links[row, 2] ^= code


@kernel
def _peel(links: Ints, queue: Ints, is_parent: Bools) -> int:
    """Remove leaves until only roots are left, and mark the slots that a first variable hangs from.

    Unlike a search from the roots, this never looks up a variable's factors. Returns the number removed.
    """
    head = tail = 0
    for variable in range(len(links)):
        queue[tail] = variable
        tail += links[variable, 0] == 1
    while head < tail:
        leaf = entry(queue, head)
        _, parent, code = fields(links, 3 * leaf, 3)
        is_parent[np.uint64(code >> 1)] = code & 1
        _toggle_edge(links, parent, -1, leaf, code ^ 1)
        queue[np.uint64(tail)] = parent
        tail += entry(links, 3 * parent) == 1
        head += 1
    return tail


@kernel
def _default_to_first(first_slots: Ints, is_chosen: Bools, is_parent: Bools) -> None:
    """A chosen factor that has no other parent hangs from its first variable."""
    for factor in range(len(is_chosen)):
        begin, end = fields(first_slots, factor, 2)
        is_orphan = is_chosen[factor]
        for slot in range(begin + 1, end):
            is_orphan &= not is_parent[np.uint64(slot)]
        if begin < end:
            is_parent[np.uint64(begin)] = is_orphan
