"""Between the factors as the user added them and those of the reduced model."""

from collections.abc import Iterator

import numpy as np

from dualmrf.factors.table import tables_in_turn
from dualmrf.model.domains import FIXED
from dualmrf.model.flat_tables import FlatTables
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import (
    Floats,
    Ints,
    across,
    distinct_rows,
    join,
    positions_in,
    scrambled,
    starts_of,
)
from dualmrf.runtime.rounding import rounding_down


def reduced_scopes(reduction: Reduction) -> list[Ints]:
    """Blocks (m, k) for the tables, and then one for each oracle."""
    oracles = [reduction.free_variables(oracle.scope)[None] for oracle in reduction.oracles]
    return [group.scopes for group in reduction.model.added_groups] + oracles


def reduced_graph(reduction: Reduction) -> Hypergraph:
    """The reduced model's tables, and then its oracles."""
    return Hypergraph.of(reduced_scopes(reduction), reduction.model.num_variables)


def matching_factors(model: Model, reduction: Reduction) -> Ints:
    """For each of the user's factors, a reduced one on the same free variables, or -1."""
    codes = np.append(scrambled(np.arange(reduction.model.num_variables)), 0)
    their_codes = codes[reduction.reduced_numbers]
    theirs = join([across(np.add, their_codes.take(block)) for block in model.factor_scopes()])
    ours = join([across(np.add, codes.take(block)) for block in reduced_scopes(reduction)])
    return positions_in(ours, theirs)


def tables_by_shape(model: Model) -> Iterator[tuple[Ints, Ints, Floats]]:
    """(factors, their first slots, their tables (m, *shape)), numbered through the model's groups."""
    first_factor = first_slot = 0
    for group in model.tables():
        shapes, shape_of = distinct_rows(model.num_labels[group.scopes])
        for number, shape in enumerate(shapes.tolist()):
            chosen = np.flatnonzero(shape_of == number)
            part = group.select(chosen)
            tables = part.weights.reshape(-1, *[1] * group.order) * part.entries(shape)
            yield first_factor + chosen, first_slot + group.order * chosen, tables
        first_factor = first_factor + len(group)
        first_slot = first_slot + group.scopes.size


def scoped_tables(model: Model) -> list[tuple[Ints, Floats]]:
    """(scopes (m, k), their tables (m, *shape), rounded down) for each shape in a model of tables."""
    variables = join([group.scopes for group in model.tables()])
    with rounding_down():
        blocks = [
            (slots[:, None] + np.arange(tables.ndim - 1), tables)
            for _, slots, tables in tables_by_shape(model)
        ]
    return [(variables[slots], tables) for slots, tables in blocks]


def factor_distributions(
    model: Model, rho: Floats, to_factor: Floats, slot_starts: Ints
) -> dict[int, Floats]:
    """Each table's exp(-(θ + Σ λ) / ρ), normalised. `to_factor` holds the slots' λ from `slot_starts`."""
    distributions: dict[int, Floats] = {}
    for factors, slots, tables in tables_by_shape(model):
        axes = tuple(range(1, tables.ndim))
        for axis in axes:
            entries = to_factor[slot_starts[slots + axis - 1, None] + np.arange(tables.shape[axis])]
            tables += np.expand_dims(entries, [other for other in axes if other != axis])
        masses = np.exp((tables.min(axis=axes, keepdims=True) - tables) / np.expand_dims(rho[factors], axes))
        distributions.update(
            zip(factors.tolist(), masses / masses.sum(axis=axes, keepdims=True), strict=True)
        )
    return distributions


def padded_rows(model: Model, values: Floats) -> Floats:
    """(n, L), from values laid out like `unary`."""
    if len(values) == model.num_variables * model.max_labels:
        return values.reshape(-1, model.max_labels)
    rows = np.zeros((model.num_variables, model.max_labels))
    rows[np.arange(model.max_labels) < model.num_labels[:, None]] = values
    return rows


def original_probabilities(model: Model, reduction: Reduction, probabilities: Floats) -> Floats:
    """(n, L), from probabilities laid out like the reduced `unary`."""
    if reduction.keeps_all_labels:
        return padded_rows(model, probabilities.copy())
    positions = reduction.unary_positions(np.arange(model.num_variables))
    return np.asarray(np.append(probabilities, [0.0, 1.0])[positions])  # LOST and FIXED count from the end


def original_factors(
    model: Model, reduction: Reduction, probabilities: Floats, tables: dict[int, Floats]
) -> list[Floats | None]:
    """The marginal of each of the user's factors, or None for one that the solver did not hold as a table.

    probabilities is (n, L), and tables holds the marginals of reduced factors.
    """
    numbers = reduction.reduced_numbers
    scopes = [scope for block in reduced_scopes(reduction) for scope in block]
    positions = reduction.unary_positions(np.arange(model.num_variables))
    originals = [s for b in model.factor_scopes() for s in b]
    marginals: list[Floats | None] = []
    for scope, match in zip(originals, matching_factors(model, reduction).tolist(), strict=True):
        free = numbers[scope][numbers[scope] >= 0]
        if len(scope) > 32 or (len(free) > 1 and match not in tables):
            marginals.append(None)
            continue
        labels = [np.flatnonzero(positions[variable] >= FIXED) for variable in scope]
        marginal = np.zeros(model.num_labels[scope])
        if len(free) > 1:
            values = tables[match].transpose([scopes[match].tolist().index(variable) for variable in free])
        else:
            at = int(numbers[scope].argmax())
            values = probabilities[scope[at], labels[at]]
        marginal[np.ix_(*labels)] = values.reshape([len(each) for each in labels])
        marginals.append(marginal)
    return marginals


def reduced_probabilities(reduction: Reduction, rows: Floats) -> Floats:
    """Laid out like the reduced `unary`, from the original's (n, L). Hidden variables get uniform ones."""
    sizes = reduction.model.num_labels
    positions = reduction.unary_positions(np.arange(len(rows)))
    masses = np.ones(reduction.model.unary.size)
    masses[positions[positions >= 0]] = rows[positions >= 0] + 1e-300  # lost labels may have had it all
    masses[reduction.model.unary == np.inf] = 0
    return np.asarray(masses / np.repeat(np.add.reduceat(masses, reduction.model.label_starts[:-1]), sizes))


class TableCounts:
    """The marginals of a model's tables under weighted labellings, as one vector of `size` entries."""

    def __init__(self, model: Model) -> None:
        self._shapes = [model.num_labels[scope] for group in model.tables() for scope in group.scopes]
        self._starts = starts_of([int(shape.prod()) for shape in self._shapes])
        self.size = int(self._starts[-1])
        groups = [tables_in_turn(np.zeros(0), group.scopes, model.num_labels) for group in model.tables()]
        self._tables = FlatTables.of(groups)._replace(starts=self._starts[:-1])

    def count(self, labels: Ints, weights: Floats) -> Floats:
        """From labels (n, count) and weights (count,)."""
        totals = np.zeros(self.size)
        for first in range(0, len(weights) if self.size else 0, 64):
            places = self._tables.places(labels.T[first : first + 64])
            totals += np.bincount(
                places.ravel(), np.repeat(weights[first : first + 64], places.shape[1]), self.size
            )
        return totals

    def tables(self, totals: Floats) -> dict[int, Floats]:
        """Each factor's part of such a vector, in its table's shape."""
        parts = np.split(totals, self._starts[1:-1])
        return {factor: parts[factor].reshape(shape) for factor, shape in enumerate(self._shapes)}
