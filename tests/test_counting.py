"""Factors that count labels."""

import numpy as np
import pytest
from reference import Enumerated, add_counting_factor, random_costs, random_cut_model, random_model
from scipy.optimize import linear_sum_assignment
from test_every_method import ASCENTS, check_promises

import dualmrf as dm
from dualmrf.factors import cardinality


@pytest.fixture
def always_wide(monkeypatch):
    monkeypatch.setattr(cardinality, "_FEW_STATES", 0)
    monkeypatch.setattr(cardinality, "_LARGEST_CHAINS", 0)


def test_sorting_gives_the_minimum_and_the_min_marginals():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        count, size = rng.integers(1, 6), rng.integers(2, 4)
        unary, costs = (
            random_costs(rng, "integer", (count, size), 0.25),
            random_costs(rng, "real", count + 1, 0.3),
        )
        labels = np.indices([size] * count)
        energies = costs[(labels == 1).sum(axis=0)] + sum(unary[at][labels[at]] for at in range(count))
        factor = cardinality.WideCount(np.arange(count), costs, 1)
        value, best = factor.minimize(unary)
        assert value == pytest.approx(energies.min()) == energies[tuple(best)]
        expected = [np.moveaxis(energies, at, 0).reshape(size, -1).min(axis=1) for at in range(count)]
        assert factor.min_marginals(unary) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("method", ASCENTS)
def test_promises_hold_with_wide_factors(method, always_wide):
    for seed in range(100):
        case = random_model(seed, most_labels=3) if seed % 2 else random_cut_model(seed, is_counted=True)
        check_promises(case, dm.minimize(case.model, method, max_iterations=20))


def test_promises_hold_with_a_price_on_any_pairwise_model(always_wide):
    solved = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        case, kind = Enumerated(rng.integers(1, 4, 6) + (seed % 2)), ("integer", "real")[seed % 3 > 0]
        for scope in [[each] for each in range(6)] + [rng.permutation(6)[:2] for _ in range(7)]:
            case.add(scope, random_costs(rng, kind, np.take(case.sizes, scope), 0.1 * (seed % 5 == 0)))
        add_counting_factor(case, rng, kind, 0.3)
        check_promises(case, dm.minimize(case.model, time_limit=seed * 5e-6))
        check_promises(case, result := dm.minimize(case.model))
        solved += result.method == "expansion" and result.energy == pytest.approx(case.optimum)
    assert solved > 150


@pytest.mark.parametrize("limits", [(0, 1500), (100, 200), (900, 900)])
def test_a_limit_on_one_of_several_labels(limits):
    rng = np.random.default_rng(3)
    mask, counts = rng.random((40, 50)) < 0.95, np.arange(1601)
    model = dm.grid(rng.normal(size=(40, 50, 3)), dm.Potts(), 0.4, mask=mask)
    free = dm.minimize(model)
    is_allowed = (limits[0] <= counts) & (counts <= limits[1])
    model.add_factor(np.arange(1600), dm.Cardinality(np.where(is_allowed, 0, np.inf), label=2))
    result = dm.minimize(model)
    assert result.gap < 1e-3 * abs(result.energy)
    assert (result.energy == pytest.approx(free.energy)) == (limits[0] == 0)


def test_one_counting_factor_alone_is_solved():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        case = Enumerated(rng.integers(2, 3 + seed % 2, 6))
        for variable, size in enumerate(case.sizes):
            case.add([variable], rng.normal(size=size))
        add_counting_factor(case, rng, "real", 0.1)
        result = dm.minimize(case.model, "trws")
        assert result.status == ("optimal" if case.optimum < np.inf else "infeasible"), seed
        assert result.energy == pytest.approx(case.optimum)


def test_exactly_one_constraints_solve_an_assignment():
    costs, ids = np.random.default_rng(0).random((12, 12)), np.arange(144).reshape(12, 12)
    model = dm.Model([2] * 144)
    model.add_unary(ids.ravel(), np.outer(costs, [0, 1]))
    model.add_factor(np.vstack([ids, ids.T]), dm.ExactlyOne())
    result, optimum = dm.minimize(model), costs[linear_sum_assignment(costs)].sum()
    assert 0.98 * optimum < result.lower_bound <= optimum + 1e-12
    assert result.energy < np.inf


def test_binary_regions_are_cut_exactly():
    rng = np.random.default_rng(1)
    model = dm.grid(rng.normal(size=(8, 8, 2)), dm.Potts(), 0.1)
    model.add_factor(np.arange(64).reshape(8, 8), dm.PnPotts(truncation=2), 3.0)
    assert dm.minimize(model, "graph-cut").status == "optimal"


def counted_grid(shape):
    rng = np.random.default_rng(2)
    model, counts = dm.grid(rng.normal(size=(24, 24, 2)), dm.Potts(), 0.3), np.arange(577.0)
    costs = {
        "convex": 0.02 * (counts - 100) ** 2,
        "concave": -0.0008 * (counts - 150) ** 2,
        "range": np.where(abs(counts - 100) <= 10, 0, np.inf),
    }
    model.add_factor(np.arange(576), dm.Cardinality(costs[shape]))
    return model


@pytest.mark.parametrize("shape", ["convex", "concave", "range"])
def test_the_routes_agree_on_a_grid(shape):
    model = counted_grid(shape)
    priced = dm.minimize(model)
    assert priced.gap < (1e-9 if shape == "concave" else 0.5)
    others = [dm.minimize(model, "subgradient", gamma=gamma) for gamma in (0.5, 1)]
    for result in (
        *others,
        dm.minimize(model, "trws", max_iterations=300),
        dm.minimize(model, "mplp++", max_iterations=300),
    ):
        assert (
            priced.lower_bound - 0.01 * abs(priced.lower_bound) < result.lower_bound <= priced.energy + 1e-9
        )
        assert result.energy < np.inf


def test_bad_counts_are_named():
    model = dm.Model([2, 2, 2])
    with pytest.raises(ValueError, match="needs 4 entries"):
        model.add_factor([0, 1, 2], dm.Cardinality([0, 1]))
    with pytest.raises(ValueError, match="none of its variables"):
        model.add_factor([0, 1, 2], dm.ExactlyOne(label=2))
