"""Branch and bound, the SAT solver and the MIP solver, each alone and within `auto`."""

import itertools
import sys

import numpy as np
import pytest
from reference import ASSIGNMENT, check_promises, constrained_model, loopy_model, random_model
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp

import dualmrf as dm
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.constraints.branching import BranchAndBound
from dualmrf.map.constraints.local_search import anneal_with_penalties
from dualmrf.map.constraints.satisfiability import Satisfier
from dualmrf.map.search import Search
from dualmrf.model.reduction import reduce_model
from dualmrf.optimize.integer import Outcome, Simplex
from dualmrf.relaxation.cliques import cover_by_cliques
from dualmrf.relaxation.integer_program import as_program
from dualmrf.runtime.run import Limits


def check_tree(case):
    """The tree alone finds the optimum, and never passes it. Returns its number of steps."""
    if not (program := as_program(case.model, 1e6)) or not case.model.num_variables:
        return 0
    tree, steps = BranchAndBound(case.model, program, 1e9), 0
    slack = 1e-13 * case.model.largest_cost()
    tree.tolerance = slack / 2
    for _ in tree.steps():
        steps += 1
        assert tree.bound <= case.optimum + slack
    assert tree.value == pytest.approx(case.optimum, abs=slack, rel=1e-12)
    assert tree.bound == pytest.approx(case.optimum, abs=slack, rel=1e-12)
    return steps


def test_branching_alone_is_exact():
    cases = [*map(constrained_model, range(26)), *(random_model(seed, 3) for seed in range(35))]
    assert sum(check_tree(case) > 5 for case in cases) > 5


@pytest.mark.parametrize("lie", ["multipliers", "infeasible"])
def test_a_wrong_answer_from_the_lp_solver_proves_nothing(monkeypatch, lie):
    rng, solution = np.random.default_rng(0), Simplex.solution

    def noisy(simplex):
        point, multipliers = solution(simplex)
        return point, multipliers * rng.uniform(0.5, 1.5, len(multipliers))

    monkeypatch.setattr(Simplex, "solution", noisy)
    if lie == "infeasible":
        monkeypatch.setattr(Simplex, "solve", lambda simplex, iterations: Outcome.INFEASIBLE)
    assert sum(check_tree(loopy_model(seed, 5, 3, 0.1)) > 5 for seed in range(6)) > 3


def test_the_sat_solver_decides_feasibility_and_its_cores_give_valid_bounds():
    pytest.importorskip("pycryptosat")
    verdicts = []
    for case in [*map(constrained_model, range(42)), *map(random_model, range(35))]:
        reduction = reduce_model(case.model)
        if reduction and reduction.model.num_variables and not reduction.oracles:
            satisfier = Satisfier(reduction.model)
            list(satisfier.find_feasible())
            verdicts.append(satisfier.bound < np.inf)
            assert verdicts[-1] == (case.optimum < np.inf)
            assert not verdicts[-1] or case.energies[tuple(reduction.expand(satisfier.point))] < np.inf
            list(satisfier.collect_cores())
            assert satisfier.bound <= case.optimum + 1e-13 * case.model.largest_cost()
    assert sum(verdicts) > 35


@pytest.mark.parametrize(
    "settings", [AutoSettings(), AutoSettings(opening_rounds=0), AutoSettings(largest_program=0)]
)
def test_auto_proves_small_models_with_constraints(settings):
    statuses = []
    for case in map(constrained_model, range(42, 70)):
        result = dm.minimize(case.model, settings=settings, max_iterations=50)
        check_promises(case, result)
        statuses.append(result.status in ("optimal", "infeasible"))
    assert sum(statuses) >= (27 if settings.largest_program else 18)


def test_auto_does_without_the_sat_solver(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycryptosat", None)
    for case in map(constrained_model, range(42, 52)):
        check_promises(case, dm.minimize(case.model, max_iterations=50))
    assert dm.minimize(formula(20, 8)).status == "infeasible"


def knapsacks(seed, items=30, count=3):
    rng = np.random.default_rng(seed)
    sizes, values = rng.integers(1, 60, (count, items)), rng.integers(20, 60, items)
    model = dm.Model([2] * items)
    model.add_unary(range(items), np.c_[0 * values, -values])
    rows = LinearConstraint(sizes, ub=sizes.sum(axis=1) // 3)
    factors = [dm.Linear(row, high=high) for row, high in zip(sizes, rows.ub, strict=True)]
    return model, factors, milp(-values, integrality=1, bounds=(0, 1), constraints=rows).fun


@pytest.mark.parametrize("is_custom", [False, True])
def test_knapsacks_are_proved_as_rows_and_as_custom_factors(is_custom):
    for seed in range(2):
        model, factors, optimum = knapsacks(seed, 14 if is_custom else 22)
        for factor in map(dm.Linear.hardened, factors):
            custom = dm.CustomFactor(factor.minimize, factor.cost)
            model.add_factor(range(model.num_variables), custom if is_custom else factor)
        one, two = (dm.minimize(model, threads=threads, max_iterations=1000) for threads in (1, 2))
        assert (one.status, one.energy) == ("optimal", round(optimum))
        assert (one.labels.tolist(), one.iteration) == (two.labels.tolist(), two.iteration)


@pytest.mark.parametrize("method", ["auto", "trws"])
def test_an_assignment_is_proved(method):
    costs, model = np.random.default_rng(0).random((300, 320)), dm.Model([320] * 300)
    model.add_unary(range(300), costs)
    model.add_factor(range(300), dm.AllDifferent())
    result = dm.minimize(model, method)
    assert (result.status, result.energy) == (
        "optimal",
        pytest.approx(costs[linear_sum_assignment(costs)].sum()),
    )


@pytest.mark.parametrize("size", [3, 6, 9, 14])
def test_a_custom_factor_gives_a_labelling_and_a_bound_in_the_first_rounds(size):
    rng, model = np.random.default_rng(size), dm.Model([size] * size)
    for pair in itertools.pairwise(range(size)):
        model.add_factor(pair, rng.normal(size=(size, size)))
    model.add_factor(range(size), ASSIGNMENT)
    result = dm.minimize(model, max_iterations=2)
    assert sorted(result.labels) == list(range(size)) and result.lower_bound > -np.inf


def test_annealing_with_prices_finds_the_optima_of_most_small_models():
    found = []
    for case in map(constrained_model, [seed for seed in range(100) if seed % 7 < 3]):
        search = Search(case.model, Search.new_run(Limits()))
        if list(itertools.islice(anneal_with_penalties(search, 1e6), 60)) and case.optimum < np.inf:
            found.append(search.energy == pytest.approx(case.optimum))
    assert sum(found) >= 0.8 * len(found) > 10


def test_a_set_cover_too_large_for_the_programme_is_annealed_as_well_as_greedily():
    rng, model = np.random.default_rng(0), dm.Model([2] * 1000)
    prices, holds = rng.integers(1, 101, 1000), rng.random((200, 1000)) < 0.02
    model.add_unary(range(1000), np.c_[0 * prices, prices])
    for holders in map(np.flatnonzero, holds):
        model.add_factor(holders, dm.Clause(np.ones_like(holders)))
    greedy = 0
    while len(holds):
        best = (holds.sum(axis=0) / prices).argmax()
        greedy, holds = greedy + prices[best], holds[~holds[:, best]]
    assert dm.minimize(model, settings=AutoSettings(largest_program=0), max_iterations=10).energy <= greedy


def test_cliques_cover_every_conflict_and_claim_no_other():
    rng = np.random.default_rng(0)
    edges = rng.permutation(np.argwhere(np.triu(rng.random((40, 40)) < 0.4, 1)))
    owners, members = cover_by_cliques(edges[:200], edges[200:], 40, 1000)
    cliques = [sorted(members[owners == clique]) for clique in range(owners.max() + 1)]
    covered = {pair for clique in cliques for pair in itertools.combinations(clique, 2)}
    assert set(map(tuple, edges[:200])) <= covered <= set(map(tuple, edges))
    assert len(cliques) < 100 and cover_by_cliques(edges[:200], edges[200:], 40, 50) is None


def formula(variables, ratio, weights=None):
    rng, model = np.random.default_rng(0), dm.Model([2] * variables)
    scopes = [rng.choice(variables, 3, replace=False) for _ in range(int(ratio * variables))]
    model.add_factor(scopes, dm.Clause(rng.integers(0, 2, np.shape(scopes))), weights)
    return model


def test_formulas_are_decided():
    pytest.importorskip("pycryptosat")
    for model in formula(1000, 3.5), formula(1000, 3.5, 1.0):
        result = dm.minimize(model)
        assert (result.status, result.energy) == ("optimal", 0)
    assert dm.minimize(formula(120, 6)).status == "infeasible"
    assert dm.minimize(formula(120, 6, 1.0), max_iterations=10).lower_bound >= 1


def test_pigeons_that_defeat_resolution_are_counted():
    model = dm.Model([14] * 15)
    model.add_pairwise(list(itertools.combinations(range(15), 2)), np.where(np.eye(14), np.inf, 0))
    assert dm.minimize(model).status == "infeasible"


def test_hard_searches_stop_when_asked():
    for hard in formula(600, 4.3), market_split():
        assert dm.minimize(hard, time_limit=0.3).status == "time_limit"
        assert dm.minimize(hard, callback=lambda progress: progress.iteration > 3).status == "interrupted"
        assert dm.minimize(hard, max_iterations=2).status == "iteration_limit"


def market_split():
    """Cornuéjols and Dawande's equations, which defeat both branching and resolution."""
    model = dm.Model([2] * 50)
    model.add_unary(range(50), [0, 1])
    for row in np.random.default_rng(0).integers(0, 100, (6, 50)):
        model.add_factor(range(50), dm.Linear(row, row.sum() // 2, row.sum() // 2))
    return model


def test_planning_formulas_get_feasible_labellings(data):
    pytest.importorskip("pycryptosat")
    for row in data.rows("hard.tsv"):
        if ".cnf." in row["model"]:
            assert dm.minimize(dm.read(data.folder / row["model"])).status == "optimal"
