"""A discrete Markov random field: variables, their costs, and factors."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.base import Cost, FactorGroup
from dualmrf.factors.checks import as_costs, as_integers, as_numbers
from dualmrf.factors.distance import Distance
from dualmrf.factors.fully_connected import FullyConnected, FullyConnectedGroup
from dualmrf.factors.table import Tables, weighted_tables
from dualmrf.model.checks import check_labels, check_scopes, features_of_variables, flat_tables_for
from dualmrf.model.cost_sizes import CostSizes
from dualmrf.model.names import (
    Naming,
    VariableIndex,
    holds_names,
    label_of,
    numbered_evidence,
    split_evidence,
)
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, first_index, forbidding, join, ranges
from dualmrf.runtime.memory import TooLargeError

MOST_LABELS = 2**32  # over all variables

Variables = ArrayLike | Sequence[Any]  # numbers or names
Labelling = ArrayLike | Sequence[Any] | Mapping[Any, Any]


class Model(CostSizes):
    """The energy E(x) = Σ unary costs + Σ factor costs. Lower is better, p(x) ∝ exp(-E(x)), inf forbids.

    `num_labels` holds one label count per variable. The model copies every array that it is given.

    Solvers read these attributes:
        unary: all variables' costs end to end, those of variable i from label_starts[i]. Where few of many
            labels are allowed, only those are stored until this is read; `unary_at` and others avoid that.
        constant: the cost that depends on no variable.
        shape, mask: the array in which labellings are laid out, and its cells that are variables.
        lattice: a regular grid's edges, which are kept implicit, or None.
        energy_limit: a labelling whose total reaches it is forbidden, as by a .wcsp file's upper bound.
        maximizes: whether the model's file maximises an objective, which is then minus the energy.
    """

    energy_limit = math.inf
    maximizes = False

    def __init__(self, num_labels: ArrayLike) -> None:
        counts = as_integers(num_labels, "num_labels")
        if counts.ndim != 1:
            raise ValueError(f"num_labels must hold one count per variable, but has shape {counts.shape}")
        if (counts < 1).any():
            (variable,) = first_index(counts < 1)
            raise ValueError(f"variable {variable} has {counts[variable]} labels, but needs at least one")
        if counts.sum(dtype=float) > MOST_LABELS:
            raise TooLargeError(
                f"{counts.sum(dtype=float):.3g} labels in all, and the limit is {MOST_LABELS}"
            )
        self._start_with(counts, np.zeros(counts.sum()))

    def _start_with(self, num_labels: Ints, unary: Floats) -> None:
        self.num_labels = num_labels
        self.unary = unary
        self.constant = 0.0
        self.shape: tuple[int, ...] = num_labels.shape
        self.mask: Bools | None = None
        self.lattice = None
        self.variable_names: list[Hashable] | None = None
        self.state_names: list[list[Hashable]] | None = None
        self._label_starts = None
        self._groups: list[FactorGroup] = []
        self._is_merged = True
        self.added_scopes: list[Ints] = []  # the `factor_scopes` apart from the lattice's

    @classmethod
    def from_unary(cls, num_labels: Ints, unary: Floats) -> Self:
        """A model that adopts these arrays, unchecked and uncopied. For builders inside the package."""
        model = cls.__new__(cls)
        model._start_with(num_labels, unary)
        return model

    def __repr__(self) -> str:
        return (
            f"<Model: {self.num_variables} variables, ≤ {self.max_labels} labels, {self.num_factors} factors>"
        )

    @property
    def num_factors(self) -> int:
        """Those on two or more variables."""
        return sum(map(len, self.added_groups)) + (self.lattice.num_edges if self.lattice else 0)

    @property
    def num_slots(self) -> int:
        """The sum of the factors' orders."""
        edges = self.lattice.num_edges if self.lattice else 0
        return sum(group.scopes.size for group in self.added_groups) + 2 * edges

    @property
    def variable_ids(self) -> Ints:
        """The number of the variable in each cell of `shape`, and -1 outside the mask."""
        return self.arrange(np.arange(self.num_variables), -1)

    @property
    def added_groups(self) -> list[FactorGroup]:
        """The factors on two or more variables, apart from the lattice: one group per kind and order."""
        if not self._is_merged:
            alike: dict[tuple[type[FactorGroup], int], list[FactorGroup]] = {}
            for group in self._groups:
                alike.setdefault((type(group), group.order), []).append(group)
            self._groups = [kind.concatenate(groups) for (kind, _), groups in alike.items()]
            self._is_merged = True
        return self._groups

    @property
    def has_only_tables(self) -> bool:
        """Whether every added factor looks its cost up in a table."""
        return all(group.as_tables() is not None for group in self.added_groups)

    def groups(self) -> list[FactorGroup]:
        """All factors on two or more variables, with the lattice's edges listed."""
        return (self.lattice.groups(self.variable_ids) if self.lattice else []) + self.added_groups

    def tables(self) -> list[Tables]:
        """The `groups` of a model that has only tables, as a reduced one does."""
        return cast(list[Tables], self.groups())

    def factor_scopes(self) -> list[Ints]:
        """The factors on two or more variables, in the order in which they were added, as blocks (m, k).

        A grid's own edges come first, direction by direction, without those of weight 0.
        """
        if not self.lattice:
            return list(self.added_scopes)
        return [self.lattice.edges_at(self.lattice.listed_places(), self.variable_ids), *self.added_scopes]

    def add_unary(self, variables: Variables, costs: ArrayLike) -> None:
        """Add costs, (n, L), to the variables, (n,). Costs of shape (L,) go to each of them."""
        chosen = as_integers(self._index.numbered(variables, 1), "variables").reshape(-1, 1)
        values = as_costs(costs, "costs")
        check_scopes(self.num_labels, chosen, "variable")
        if len(chosen):
            tables = flat_tables_for(self.num_labels, values, chosen, "costs")
            self._add_to_unary(chosen[:, 0], np.broadcast_to(tables, (len(chosen), tables.shape[1])))

    def add_pairwise(
        self, edges: Variables, cost: ArrayLike | Cost, weights: ArrayLike | None = None
    ) -> None:
        """Add weight * cost[x_u, x_v] for each edge (u, v).

        edges is (m, 2). cost is one table (L, L'), a table per edge (m, L, L'), or a cost such as Potts().
        weights is a number or (m,). An edge of weight 0 is no edge, and weight inf forbids positive costs.
        """
        pairs = as_integers(self._index.numbered(edges, 2), "edges")
        if pairs.size and (pairs.ndim not in (1, 2) or pairs.shape[-1] != 2):
            raise ValueError(f"edges must have shape (m, 2), not {pairs.shape}")
        self._add(pairs.reshape(-1, 2), cost, weights, "edge")

    def add_factor(
        self, variables: Variables, cost: ArrayLike | Cost, weights: ArrayLike | None = None
    ) -> None:
        """Add one factor on k variables, (k,), or m factors at once, (m, k).

        cost is a table with one axis per variable, m such tables, or a cost such as Cardinality(...).
        The weight is 1 by default, but inf for Linear, AllDifferent and Clause, which are soft with less.
        """
        self._index.refuse_ambiguous_scope(variables)
        scopes = as_integers(self._index.numbered(variables, 2), "variables")
        if scopes.ndim > 2:
            raise ValueError(f"variables must have shape (k,) or (m, k), not {scopes.shape}")
        self._add(np.atleast_2d(scopes), cost, weights, "factor")

    def add_dense(
        self, features: ArrayLike, weight: float = 1.0, cost: ArrayLike | Distance | None = None
    ) -> None:
        """Add weight * A_ij * cost[x_i, x_j] for every pair of variables.

        A_ij is exp(-|f_i - f_j|² / 2) / sqrt(s_i s_j), where s_i is the sum of that kernel over all j.
        features is (*shape, d) or (n, d), already divided by the kernel's widths. cost is Potts's by
        default, or else a symmetric table (L, L) or a cost such as TruncatedLinear(cap).
        """
        if np.ndim(weight) or np.isinf(as_costs(weight, "weight")):
            raise ValueError(f"weight must be a finite number, not {weight!r}; give a table as cost")
        table = cost.table(self.max_labels, self.max_labels) if isinstance(cost, Distance) else cost
        term = FullyConnected(features_of_variables(features, self.shape, self.mask), table)
        if weight and self.num_variables > 1:
            earlier = (group.scopes[:1] for group in self._groups if isinstance(group, FullyConnectedGroup))
            scopes = next(earlier, np.arange(self.num_variables)[None])  # shared, since it is long
            self.add_groups(term.bind(scopes, self.num_labels[None], np.array([weight], float)))

    def add_group(self, group: FactorGroup) -> None:
        """Add one group of factors, as `add_groups` does."""
        self.add_groups([group])

    def add_groups(self, groups: list[FactorGroup], scopes: list[Ints] | None = None) -> None:
        """Adopt groups, unchecked, and note their scopes, or else these. For builders inside the package."""
        self.added_scopes += [group.scopes for group in groups if len(group)] if scopes is None else scopes
        for group in groups:
            if len(group):
                self._groups.append(group)
                self._is_merged = False

    def copy(self) -> Self:
        """A model that can be added to without changing this one."""
        twin = copy.copy(self)
        if self.sparse_unary:
            twin._sparse_unary = self.sparse_unary.allowed()
        else:
            twin.unary = self.unary.copy()
        twin._groups = list(self._groups)
        twin.added_scopes = list(self.added_scopes)
        return twin

    def for_reading(self) -> Self:
        """This model, or a copy if it is sparse, so that reading `unary` does not leave it dense."""
        return self.copy() if self.sparse_unary else self

    def part_of(self, groups: list[FactorGroup]) -> tuple["Model", Ints]:
        """A model of these groups alone, and its variables' numbers here. Its unary costs only forbid."""
        variables = np.flatnonzero(np.bincount(join([group.scopes for group in groups])))
        sizes = self.num_labels[variables]
        part = Model.from_unary(sizes, forbidding(self.unary[ranges(self.label_starts[variables], sizes)]))
        part.add_groups([replace(group, scopes=np.searchsorted(variables, group.scopes)) for group in groups])
        return part, variables

    def with_spare_variable(self) -> "Model":
        """The same factors and one more variable, which none is on, so that no reduction is left empty."""
        wider = Model.from_unary(np.append(self.num_labels, 2), np.append(self.unary, [0.0, 0.0]))
        wider.add_groups(self.groups())
        return wider

    def split_off_tables(self) -> tuple[Self, list[FactorGroup]]:
        """A model that shares this one's lattice and tables, and the other groups, which it lacks."""
        return self.without(lambda group: group.as_tables() is None)

    def without(self, is_left_out: Callable[[FactorGroup], bool]) -> tuple[Self, list[FactorGroup]]:
        """A model that shares all with this one but some added groups, and those groups."""
        twin = copy.copy(self)
        twin._groups = [group for group in self.added_groups if not is_left_out(group)]
        return twin, list(filter(is_left_out, self.added_groups))

    def set_names(
        self, variables: Sequence[Hashable] | None, states: Sequence[Sequence[Hashable]] | None = None
    ) -> None:
        """Name the variables, and perhaps each one's labels, so that methods take names for numbers.

        `variables` holds n different names, or is None. `states` holds a sequence of names per variable.
        """
        if variables is not None and not len(variables) == len(set(variables)) == self.num_variables:
            raise ValueError(f"the {self.num_variables} variables need as many different names")
        sizes = [(len(each), len(set(each))) for each in ([] if states is None else states)]
        if states is not None and sizes != [(n, n) for n in self.num_labels.tolist()]:
            raise ValueError("each variable needs a different name for each of its labels")
        self.variable_names = None if variables is None else list(variables)
        self.state_names = None if states is None else list(map(list, states))
        self._index = VariableIndex(self.variable_names)

    @functools.cached_property
    def _index(self) -> VariableIndex:
        return VariableIndex(self.variable_names)

    @property
    def naming(self) -> Naming:
        """The names and label counts, for results that must not keep the whole model alive."""
        return Naming(self._index, self.variable_names, self.state_names, self.num_labels, self.mask)

    def named(self, labels: Labelling) -> dict[Hashable, Any]:
        """{variable: state} for a labelling, with numbers where there are no names.

        An array of several, (count, *shape), as from `sample`, gives a list of states for each variable.
        """
        if isinstance(labels, np.ndarray) and labels.ndim > 1 and labels.shape[1:] == self.shape:
            rows = np.array(list(map(self.flatten, labels)), np.int64).reshape(
                len(labels), self.num_variables
            )
            naming = self.naming
            return {
                variable: list(map(naming.states(number).__getitem__, rows[:, number].tolist()))
                for number, variable in enumerate(naming.variables)
            }
        flat = self.flatten(labels).tolist()
        states = (
            [own[label] for own, label in zip(self.state_names, flat, strict=True)]
            if self.state_names
            else flat
        )
        return dict(zip(self.variable_names or range(len(flat)), states, strict=True))

    def with_unary(self, unary: Floats) -> Self:
        """A model that shares this one's factors, and adopts other unary costs."""
        twin = copy.copy(self)
        twin.unary = unary
        return twin

    def condition(self, evidence: Mapping[Any, Any], by_name: bool = True) -> Self:
        """A new model in which each variable of {variable: label} can take only that label.

        The numbering is the same, and so is the energy of every labelling that agrees with the evidence.
        Variables and states are given by name or by number. Where the names are themselves numbers, they
        are taken as names, unless `by_name` is false.

        In place of a label, a list with a likelihood for each state, or {state: likelihood}, is soft
        evidence. It adds -log of them to the variable's costs.
        """
        if not isinstance(evidence, Mapping):
            raise TypeError(f"evidence must be a dict of variable: label, not {type(evidence).__name__}")
        is_plain = {*map(type, evidence), *map(type, evidence.values())} <= {int, np.int64}
        evidence, soft = (evidence, {}) if is_plain else split_evidence(evidence, self.naming)
        is_named = (
            self.variable_names or self.state_names or (not is_plain and holds_names(list(evidence.items())))
        )
        if by_name and is_named:
            evidence = numbered_evidence(evidence, self._index, self.state_names)
        variables = as_integers(list(evidence), "evidence")
        labels = as_integers(as_numbers(list(evidence.values()), "evidence") * 1, "evidence")
        if variables.ndim != 1 or labels.ndim != 1:
            raise ValueError("evidence must map variable numbers to labels; see variable_ids for a grid's")
        check_scopes(self.num_labels, variables[:, None], "evidence on variable")
        check_labels(self.num_labels, labels, variables)
        twin = self.with_labels(variables, labels)
        for number, log_likelihoods in soft.items():
            twin._add_to_unary(np.array([number]), -log_likelihoods[None])
        return twin

    def with_labels(self, variables: Ints, labels: Ints) -> Self:
        """`condition` on arrays, unchecked."""
        twin, starts = self.copy(), self.label_starts[variables]
        if twin.sparse_unary:
            others = np.setdiff1d(ranges(starts, self.num_labels[variables]), starts + labels)
            twin.sparse_unary.add(others, np.full(len(others), np.inf))
            return twin
        twin.unary[ranges(starts, self.num_labels[variables])] = np.inf
        twin.unary[starts + labels] = self.unary[starts + labels]
        return twin

    def energy(self, labels: Labelling) -> float:
        """E(labels) in float64, or inf if they are forbidden. labels is whatever `flatten` takes."""
        total = self.evaluate(self.flatten(labels))[0]
        return total if total < self.energy_limit else math.inf

    def evaluate(self, labels: Ints) -> tuple[float, float]:
        """The energy of flat, valid int64 labels, and the sum of its terms' sizes, which scales round-off.

        This is the plain sum, whatever the `energy_limit`.
        """
        sums = [(self.constant, abs(self.constant))]
        if self.lattice:
            sums.append(self.lattice.evaluate(self.unary, self.arrange(labels, -1)))
        terms = [group.costs(labels) for group in self.added_groups]
        if not self.lattice:
            terms.append(self.unary_at(self.label_starts[:-1] + labels))
        sums += [(float(each.sum()), float(np.abs(each).sum())) for each in terms]
        return math.fsum(energy for energy, _ in sums), sum(size for _, size in sums)

    def flatten(self, labels: Labelling) -> Ints:
        """A checked labelling with one entry per variable, (n,).

        labels has the model's shape, or has a label or a state's name per variable, or is {variable: state}.
        """
        given = as_numbers(self._numbered_labels(labels), "labels")
        flat = as_integers(given * 1, "labels")  # a mask is a binary labelling
        if flat.shape == self.shape:
            flat = flat.ravel() if self.mask is None else flat[self.mask]
        if flat.shape != self.num_labels.shape:
            raise ValueError(f"labels must have shape {self.shape}, not {flat.shape}")
        check_labels(self.num_labels, flat)
        return flat

    def _numbered_labels(self, labels: Any) -> Any:
        variables = self.variable_names or range(self.num_variables)
        if isinstance(labels, Mapping):
            found = numbered_evidence(labels, self._index, self.state_names)
            missing = [name for number, name in enumerate(variables) if number not in found]
            if missing:
                raise ValueError(f"the labelling gives no state for variable {missing[0]!r}")
            check_scopes(self.num_labels, as_integers(list(found), "labels")[:, None], "variable")
            return [found[number] for number in range(self.num_variables)]
        if not holds_names(labels):
            return labels
        if len(labels) != self.num_variables:
            raise ValueError(f"labels must hold a state for each of the {self.num_variables} variables")
        states: Sequence[Any] = self.state_names or [None] * self.num_variables
        return list(map(label_of, labels, states, variables))

    def arrange(self, values: Array, outside: float) -> Array:
        """Lay one row per variable out in the model's shape: (n, ...) -> (*shape, ...)."""
        if self.mask is None:
            return values.reshape(self.shape + values.shape[1:])
        arranged = np.full(self.shape + values.shape[1:], outside, values.dtype)
        arranged[self.mask] = values
        return arranged

    def _add(self, scopes: Ints, cost: ArrayLike | Cost, weights: ArrayLike | None, noun: str) -> None:
        check_scopes(self.num_labels, scopes, noun)
        if weights is None:
            weights = cost.usual_weight if isinstance(cost, Cost) else 1.0
        given = as_costs(weights, "weights")
        if given.shape not in ((), (len(scopes),)):
            raise ValueError(f"weights must be a number or have shape ({len(scopes)},), not {given.shape}")
        if not len(scopes):
            return
        scales = np.full(len(scopes), given)
        tables = (
            None
            if isinstance(cost, Cost)
            else flat_tables_for(self.num_labels, as_costs(cost, "cost"), scopes, "cost")
        )
        given_scopes = scopes
        if not scales.all():
            present = scales != 0
            tables = tables if tables is None or len(tables) == 1 else tables[present]
            scopes, scales = scopes[present], scales[present]
        if len(scopes) and tables is not None:
            self._add_tables(weighted_tables(tables, scopes, self.num_labels.take(scopes), scales), tables)
        elif len(scopes) and isinstance(cost, Cost):
            cost = cost if scales.shape == (len(given_scopes),) else cost.for_scopes(present)
            self._add_bound(cost.bind(scopes, self.num_labels.take(scopes), scales))
        if scopes.shape[1] > 1:
            self.added_scopes.append(given_scopes)

    def _add_bound(self, groups: list[FactorGroup]) -> None:
        for group in groups:
            if group.order > 1:
                self.add_groups([group], [])
            for factor in range(len(group) if group.order <= 1 else 0):
                self.add_factor(group.scopes[factor], group.table(factor, self.num_labels))

    def _add_tables(self, groups: list[FactorGroup], tables: Floats) -> None:
        for group in groups:
            if group.order > 1:
                self.add_groups([group], [])
                continue
            costs = group.weights[:, None] * group.data[group.starts[:, None] + np.arange(tables.shape[1])]
            if group.order == 1:
                self._add_to_unary(group.scopes[:, 0], costs)
            else:
                self.constant += float(costs.sum())
