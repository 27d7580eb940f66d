"""Random small models, each with the energy of every labelling, worked out without the package."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog

import dualmrf as dm

ASCENTS = ["trws", "mplp", "mplp++", "diffusion"]
DISTANCES = [
    (dm.Potts(), 1, 1),
    (dm.TruncatedLinear(2), 1, 2),
    (dm.TruncatedLinear(0.5), 1, 0.5),
    (dm.TruncatedLinear(), 1, np.inf),
    (dm.TruncatedQuadratic(7), 2, 7),
    (dm.TruncatedQuadratic(), 2, np.inf),
]


def distance_table(rows, columns, power, cap):
    return np.minimum(np.abs(np.arange(rows)[:, None] - np.arange(columns)) ** float(power), cap)


def assign(unary):
    return linear_sum_assignment(unary)[1]


def all_different(labels):
    return 0 if len(set(labels)) == len(labels) else np.inf


ASSIGNMENT = dm.CustomFactor(assign, all_different)


class Unlowered(dm.Factor):
    """A built-in factor that solvers must take through its own methods, as they do when it is wide."""

    def __init__(self, factor):
        self.factor = factor

    def lower(self, lowering, scopes, weights):
        return False

    def cost(self, labels):
        return self.factor.cost(labels)

    def minimize(self, unary):
        return self.factor.minimize(unary)

    def minimum(self, unary, weight):
        return self.factor.minimum(unary, weight)

    def reparametrise(self, unary, weight):
        self.factor.reparametrise(unary, weight)

    def marginals(self, unary, weight):
        return self.factor.marginals(unary, weight)

    def prune(self, is_allowed):
        return self.factor.prune(is_allowed)

    def as_count(self, order):
        return self.factor.as_count(order)


class Enumerated:
    """A model, and `energies`, which has one axis per variable. Its counting factors may be `Unlowered`."""

    def __init__(self, sizes, is_unlowered=False):
        self.is_unlowered = is_unlowered
        self.sizes = [int(size) for size in sizes]
        self.model = dm.Model(sizes)
        self.energies = np.zeros(self.sizes, np.longdouble)

    def add(self, scope, table, cost=None, weight=1.0):
        """Add `cost`, or else the table, to the model, and the table to the energies."""
        if self.is_unlowered and isinstance(cost, dm.Factor) and len(scope) > 1 and 0 < weight < np.inf:
            cost = Unlowered(cost)
        self.model.add_factor(scope, table if cost is None else cost, weight)
        if weight != 0:
            weighted = np.where(table > 0, np.inf, 0) if weight == np.inf else weight * table
            others = [axis for axis in range(len(self.sizes)) if axis not in scope]
            self.energies += np.expand_dims(np.transpose(weighted, np.argsort(scope)), others)

    @property
    def optimum(self):
        return float(self.energies.min())


def random_costs(rng, style, shape, forbidden=0.0):
    costs = {
        "real": lambda: rng.normal(size=shape),
        "integer": lambda: rng.integers(-3, 6, shape),
        "ties": lambda: rng.integers(0, 2, shape) * 0.1,
        "offset": lambda: rng.normal(size=shape) + 1e6,
        "spread": lambda: rng.normal(size=shape) * 10.0 ** rng.integers(-6, 10, shape),
        "tiny": lambda: rng.normal(size=shape) * 1e-200,
        "huge": lambda: rng.normal(size=shape) * 1e200,
    }[style]()
    return np.where(rng.random(shape) < forbidden, np.inf, costs)


STYLES = ["real", "integer", "ties", "offset", "spread", "tiny", "huge"]


def random_model(seed, most_labels=None, most_order=4, is_unlowered=False):
    """Mixed label counts, orders, kinds of factor, infinities, ties and scales."""
    rng = np.random.default_rng(seed)
    style, forbidden = STYLES[seed % len(STYLES)], rng.choice([0, 0, 0.1, 0.4])
    most_labels = most_labels or rng.choice([2, 2, 3, 5, 9, 22, 40])
    count = rng.integers(1, max(int(np.log(70_000) / np.log(most_labels + 0.9)), 2) + 1)
    is_uniform = rng.random() < 0.4
    case = Enumerated(
        np.full(count, most_labels) if is_uniform else rng.integers(1, most_labels + 1, count), is_unlowered
    )
    for variable in range(count):
        case.add([variable], random_costs(rng, style, case.sizes[variable], forbidden / 2))
    for _ in range(rng.integers(0, 3 * count)):
        order = min(rng.choice([0, 2, 2, 2, 2, 2, 3, 4]), count, most_order)
        scope = rng.choice(count, order, replace=False).tolist()
        shape = [case.sizes[variable] for variable in scope]
        if rng.random() < 0.1:
            add_counting_factor(case, rng, style, forbidden)
        elif order == 2 and rng.random() < 0.4:
            cost, power, cap = DISTANCES[rng.integers(len(DISTANCES))]
            weight = float(random_costs(rng, style, (), forbidden / 4))
            case.add(
                scope, distance_table(*shape, power, cap), cost, abs(weight) if rng.random() < 0.8 else weight
            )
        else:
            weight = 1.0 if forbidden else rng.choice([1, 1, 0.5, -2, 0])
            case.add(scope, random_costs(rng, style, shape, forbidden * bool(order)), weight=weight)
    return case


def add_counting_factor(case, rng, style, forbidden, kinds=4):
    """Cardinality, AtMostOne, ExactlyOne or PnPotts, on some of the variables."""
    scope = rng.permutation(len(case.sizes))[: rng.integers(1, len(case.sizes) + 1)].tolist()
    labels, kind = np.indices([case.sizes[variable] for variable in scope]), rng.integers(kinds)
    label = int(rng.integers(labels.max() + 1))
    counts = (labels == label).sum(axis=0)
    if kind == 0:
        costs = random_costs(rng, style, len(scope) + 1, forbidden)
        costs = np.cumsum(np.sort(costs)) if rng.random() < 0.5 else costs
        case.add(scope, costs[counts], dm.Cardinality(costs, label))
    elif kind == 3:
        outside = len(scope) - np.max(
            [(labels == each).sum(axis=0) for each in range(labels.max() + 1)], axis=0
        )
        truncation, weight = rng.choice([1, 2, 2.5]), abs(float(random_costs(rng, style, (), forbidden)))
        case.add(scope, np.minimum(outside / truncation, 1), dm.PnPotts(truncation), weight)
    else:
        is_allowed = counts <= 1 if kind == 1 else counts == 1
        case.add(
            scope, np.where(is_allowed, 0, np.inf), (dm.AtMostOne if kind == 1 else dm.ExactlyOne)(label)
        )


def random_constraint(rng, sizes, style="integer", kind=None):
    """A Linear, AllDifferent, Clause or SparseTable for these label counts, and its table at weight 1."""
    labels, kind = np.indices(sizes), rng.integers(4) if kind is None else kind
    if kind == 0:
        scale = rng.choice([1, 1, 4, 1024])
        terms = rng.integers(-3 * scale, 6 * scale, (len(sizes), max(*sizes, 2))) / scale
        is_short = rng.random() < 0.3
        terms *= (np.arange(terms.shape[1]) == 1) | (not is_short)
        sums = sum(row[own] for row, own in zip(terms, labels, strict=True))
        low, high = np.sort(rng.choice(sums.ravel(), 2)) + rng.choice([0, 0, 0.5])
        low, high = [(low, high), (low, low), (low, np.inf), (-np.inf, high)][rng.integers(4)]
        table = np.maximum(np.maximum(low - sums, sums - high), 0)
        return dm.Linear(terms[:, 1] if is_short else terms, low, high), table
    if kind == 1:
        distinct = sum((labels == label).any(axis=0) for label in range(max(sizes)))
        return dm.AllDifferent(), len(sizes) - distinct * 1.0
    if kind == 2:
        wanted = rng.integers(sizes)
        return dm.Clause(wanted), np.all(
            [own != label for own, label in zip(labels, wanted, strict=True)], 0
        ) * 1.0
    default = float(random_costs(rng, style, (), 0.5))
    tuples = rng.permutation(np.argwhere(rng.random(sizes) < rng.choice([0.02, 0.3, 0.8])))[:300]
    table, costs = np.full(sizes, default), random_costs(rng, style, len(tuples), 0.1)
    table[tuple(tuples.T)] = costs
    return dm.SparseTable(tuples, costs, default), table


def constrained_model(seed):
    """Costs on labels, a few tables, and hard and soft constraints, small and wide. Some are custom."""
    rng, style = np.random.default_rng([seed, 3]), STYLES[seed % len(STYLES)]
    count, most_labels = [(12, 2), (8, 3), (6, 6), (5, 7)][rng.integers(4)]
    case = Enumerated(np.where(rng.random(count) < 0.8, most_labels, rng.integers(1, most_labels + 1, count)))
    for order in [1] * count + rng.choice([2, 2, 3], rng.choice([0, 3, 10])).tolist():
        scope = rng.choice(count, order, replace=False).tolist()
        case.add(scope, random_costs(rng, style, [case.sizes[at] for at in scope], rng.choice([0, 0, 0.15])))
    for _ in range(rng.integers(1, 5)):
        scope = rng.permutation(count)[: rng.choice([1, 2, 3, count - 2, count - 1, count])].tolist()
        factor, table = random_constraint(rng, [case.sizes[at] for at in scope], style)
        if rng.random() < 0.15:
            case.add(scope, table, as_custom(table))
        elif rng.random() < 0.15:
            add_counting_factor(case, rng, style, 0.3, kinds=3)
        else:
            is_hard = table.min() == 0 and rng.random() < 0.6
            weight = 1.0 if isinstance(factor, dm.SparseTable) else abs(float(random_costs(rng, style, ())))
            case.add(scope, table, factor, np.inf if is_hard else weight)
    return case


def as_custom(table):
    """The table as a factor that is known only by its minimiser."""

    def minimize(unary):
        totals = table + sum(
            row[own] for row, own in zip(unary, np.indices(table.shape, sparse=True), strict=True)
        )
        return np.unravel_index(totals.argmin(), table.shape) if totals.min() < np.inf else None

    return dm.CustomFactor(minimize, lambda labels: table[tuple(labels)])


def random_cut_model(seed, is_counted=None, is_unlowered=False):
    """Binary, with submodular edges, and perhaps one cardinality factor."""
    rng = np.random.default_rng([seed, 1])
    style, forbidden = STYLES[seed % len(STYLES)], rng.choice([0, 0, 0.3])
    case = Enumerated([2] * rng.integers(2, 11), is_unlowered)
    for variable in range(len(case.sizes)):
        case.add([variable], random_costs(rng, style, 2, forbidden / 2))
    for _ in range(rng.integers(1, 25)):
        table = np.abs(random_costs(rng, style, (2, 2), forbidden))
        np.fill_diagonal(table, 0)
        case.add(rng.choice(len(case.sizes), 2, replace=False).tolist(), table)
    if rng.random() < 0.6 if is_counted is None else is_counted:
        add_counting_factor(case, rng, style, forbidden, kinds=1)
    return case


def as_edge_list(model):
    """A grid model with its edges listed, so that it takes the general path."""
    listed = dm.Model(model.num_labels)
    listed.add_unary(np.arange(model.num_variables), model.unary.reshape(model.num_variables, -1))
    listed.add_groups(model.groups())
    return listed


def spin_glass(side=12, labels=3, seed=0):
    """A frustrated model, on which no ascent closes the gap."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(side - 1, side)), rng.normal(size=(side, side - 1))
    return dm.grid(0.2 * rng.normal(size=(side, side, labels)), dm.Potts(), weights)


def lp_optimum(model):
    """The LP relaxation by SciPy, with the factors on the same variables added up. inf if infeasible."""
    tables, starts = {}, model.label_starts
    for group in model.groups():
        for at, scope in enumerate(group.scopes):
            key = tuple(np.sort(scope))
            tables[key] = tables.get(key, 0) + group.table(at, model.num_labels).transpose(np.argsort(scope))
    costs = np.concatenate([model.unary, *tables.values()], axis=None)
    rows = [np.isin(np.arange(len(costs)), range(*ends)) * 1.0 for ends in itertools.pairwise(starts)]
    first = starts[-1]
    for scope, table in tables.items():
        for variable, labels in zip(scope, np.indices(table.shape), strict=True):
            for label in range(model.num_labels[variable]):
                rows.append(np.zeros(len(costs)))
                rows[-1][first + np.flatnonzero(labels == label)], rows[-1][starts[variable] + label] = 1, -1
        first += table.size
    kept, totals = costs < np.inf, np.arange(len(rows)) < model.num_variables
    found = linprog(costs[kept], A_eq=np.array(rows)[:, kept], b_eq=totals * 1.0) if kept.any() else None
    return found.fun + model.constant if found and found.success else np.inf


def loopy_model(seed, count=7, most_labels=4, forbidden=0.0, orders=(2, 2, 2, 3)):
    """Tables of ordinary size, dense enough that the relaxation is often loose."""
    rng = np.random.default_rng(seed)
    case = Enumerated(rng.integers(2, most_labels + 1, count))
    for order in [1] * count + rng.choice(orders, 3 * count).tolist():
        scope = rng.choice(count, order, replace=False).tolist()
        case.add(scope, random_costs(rng, "real", [case.sizes[at] for at in scope], forbidden * (order > 1)))
    return case


def check_promises(case, result):
    """What every result of `minimize` promises holds against the enumerated energies."""
    optimum, labelled = case.optimum, float(case.energies[tuple(result.labels)])
    slack = 1e-13 * case.model.evaluate(np.array(np.unravel_index(case.energies.argmin(), case.sizes)))[1]
    slack = slack if np.isfinite(slack) else 0
    assert result.energy == case.model.energy(result.labels)
    assert result.energy == pytest.approx(
        labelled, rel=1e-12, abs=1e-13 * case.model.evaluate(result.labels)[1]
    )
    assert result.lower_bound <= optimum + slack
    assert result.gap >= 0
    if result.status == "optimal":
        assert labelled <= optimum + 10 * slack < np.inf
    if result.status == "infeasible":
        assert optimum == np.inf
    assert (result.history["lower_bound"] <= optimum + slack).all()
    assert (result.history["energy"][1:] <= result.history["energy"][:-1]).all()


def bayesian_network(seed, count=8, most_labels=3, zeros=0.0, decimals=None):
    """Each variable has a table of probabilities given up to three earlier ones. `parents` lists those."""
    rng = np.random.default_rng([seed, 2])
    case = Enumerated(rng.integers(2, most_labels + 1, count))
    case.parents = [rng.permutation(child)[: rng.integers(4)].tolist() for child in range(count)]
    for child, parents in enumerate(case.parents):
        table = rng.random([case.sizes[variable] for variable in [*parents, child]]) + 0.01
        table[(rng.random(table.shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        table /= table.sum(axis=-1, keepdims=True)
        axes = rng.permutation(table.ndim)
        with np.errstate(divide="ignore"):
            costs = -np.log(table if decimals is None else table.round(decimals))
        case.add(np.array([*parents, child])[axes].tolist(), costs.transpose(axes))
    return case
