"""Which variables each factor acts on, and the reverse, with components and spanning forests."""

from typing import NamedTuple

import numpy as np

from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Bools, Floats, Ints, group_by, join, row_lengths, starts_of
from dualmrf.runtime.jit import inline, kernel, slicing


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
        return np.bincount(self.variables[factors[self.factors]], minlength=self.num_variables) > 0

    def factors_on(self, variables: Bools) -> Bools:
        """Which factors act on a chosen variable: (variables,) -> (factors,)."""
        return np.bincount(self.factors[variables[self.variables]], minlength=self.num_factors) > 0

    def components(self, factors: Bools) -> Ints:
        """For each variable, one that stands for all that the chosen factors join it to."""
        leaders = np.arange(self.num_variables)
        _join(self, np.flatnonzero(factors), leaders)
        return leaders

    @property
    def num_factors(self) -> int:
        """The number of scopes."""
        return len(self.first_slots) - 1

    def rooted_forest(self, gains: Floats) -> Ints:
        """The forest that takes factors greedily by their gain, as their parent slots from the roots down."""
        return self.rooted(self.forest(gains))

    def forest(self, gains: Floats | Ints) -> Bools:
        """Which factors that forest takes: (factors,) -> (factors,)."""
        count, is_chosen = self.num_variables, np.zeros(self.num_factors, bool)
        _choose_forest(
            self, np.argsort(-gains, kind="stable"), np.arange(count), np.full(count, -1), is_chosen
        )
        return is_chosen

    def rooted(self, forest: Bools) -> Ints:
        """The parent slots of a forest's factors, (factors,), from the roots down."""
        count, is_chosen = self.num_variables, forest.copy()
        parents = np.empty(np.count_nonzero(is_chosen), np.int64)
        _root_forest(self, is_chosen, np.zeros(count, bool), np.empty(count, np.int64), parents)
        return parents

    def parent_slots(self, gains: Floats) -> Bools:
        """Which slots are their factor's parent in `rooted_forest(gains)`: (factors,) -> (slots,)."""
        return np.bincount(self.rooted_forest(gains), minlength=len(self.variables)) > 0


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
    for factor in order:
        variables, closes_cycle = scope_of(graph, factor), False
        for variable in variables:
            leader = _leader(leaders, variable)
            closes_cycle |= seen_by[leader] == factor
            seen_by[leader] = factor
        if not closes_cycle:
            is_chosen[factor] = True
            for variable in variables:
                leaders[_leader(leaders, variable)] = _leader(leaders, variables[0])


@kernel
def _join(graph: Hypergraph, factors: Ints, leaders: Ints) -> None:
    for factor in factors:
        variables = scope_of(graph, factor)
        for variable in variables:
            leaders[_leader(leaders, variable)] = _leader(leaders, variables[0])
    for variable in range(len(leaders)):
        leaders[variable] = _leader(leaders, variable)


@inline
def _leader(leaders: Ints, variable: int) -> int:
    while leaders[variable] != variable:
        leaders[variable] = leaders[leaders[variable]]
        variable = leaders[variable]
    return variable


@kernel
def _root_forest(graph: Hypergraph, is_left: Bools, is_reached: Bools, stack: Ints, parents: Ints) -> None:
    found = 0
    for root in range(len(is_reached)):
        stack[0], size = root, 0 if is_reached[root] else 1
        while size:
            size -= 1
            variable = stack[size]
            is_reached[variable] = True
            for slot in slots_of(graph, variable):
                factor = graph.factors[slot]
                if is_left[factor]:
                    is_left[factor], parents[found] = False, slot
                    found += 1
                    for child in scope_of(graph, factor):
                        if child != variable:
                            stack[size] = child
                            size += 1
