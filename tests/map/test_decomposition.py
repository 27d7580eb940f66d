"""Subproblems of the user's choice, the user's own factors, executors and conditioning."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from reference import (
    all_different,
    as_edge_list,
    assign,
    check_promises,
    loopy_model,
    random_model,
    spin_glass,
)

import dualmrf as dm
from dualmrf.engines.elimination.forest import Forest
from dualmrf.map.decomposition.splitting import decompose
from dualmrf.map.search import Search
from dualmrf.runtime.run import Limits


def matching(seed, minimize=assign, cost=all_different):
    rng, model = np.random.default_rng(seed), dm.Model([5] * 5)
    model.add_unary(range(5), rng.normal(size=(5, 5)))
    model.add_pairwise([(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)], 0.3 * rng.normal(size=(5, 5, 5)))
    model.add_factor(range(5), dm.CustomFactor(minimize, cost, name="one-to-one"), weights=2)
    return model


def solvers(model, subproblems):
    parts = decompose(Search(model, Search.new_run(Limits())), subproblems).parts
    return [type(part.solve).__name__ for part in parts]


def test_any_grouping_keeps_the_promises():
    for seed in range(210):
        case = random_model(seed)
        count = sum(map(len, case.model.factor_scopes()))
        groups = np.array_split(np.random.default_rng(seed).permutation(count), 1 + seed % 3)
        for subproblems in groups, "factors":
            result = dm.minimize(case.model, "subgradient", subproblems=subproblems, max_iterations=30)
            check_promises(case, result)


def test_one_group_is_solved_exactly():
    case = loopy_model(0)
    result = dm.minimize(case.model, "subgradient", subproblems=[range(21)])
    assert (result.status, result.iteration) == ("optimal", 1)
    assert result.energy == pytest.approx(case.optimum)


def test_groups_get_a_cut_a_sort_and_a_tree():
    rng = np.random.default_rng(0)
    model = dm.grid(rng.normal(size=(4, 4, 2)), dm.Potts(), 0.4)
    model.add_factor(range(16), dm.Cardinality(0.2 * (np.arange(17) - 5) ** 2))
    model.add_pairwise([(0, 15), (3, 12)], np.eye(2))
    groups = [range(24), [24], [25, 26]]
    assert solvers(model, groups) == ["CutSolver", "OracleSolver", "TreeSolver"]
    result, best = dm.minimize(model, "subgradient", subproblems=groups), dm.minimize(model, "exact").energy
    assert best - 0.1 < result.lower_bound <= best + 1e-12
    with pytest.raises(ValueError, match="each of the 27 factors"):
        dm.minimize(model, "subgradient", subproblems=[range(24)])


def test_a_grid_is_split_into_rows_and_columns():
    (part,) = decompose(Search(spin_glass(6), Search.new_run(Limits())), "forests").parts
    assert (np.bincount(part.variables) == 2).all()
    assert len(part.solve._tree.roots) == 12


def test_a_forest_equals_the_junction_tree():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        model, order = dm.Model(rng.integers(1, 5, 14)), rng.permutation(14)
        model.unary[:] = rng.normal(size=model.unary.size)
        for new in np.split(np.arange(1, 12), [1, 3, 6, 7, 9]):
            scope = rng.permutation(order[[rng.integers(new[0]), *new]])
            model.add_factor(scope, rng.normal(size=model.num_labels[scope]), -2)
        value, labels = Forest.of(model).minimize(model.unary.copy())
        assert (value, model.energy(labels)) == pytest.approx([dm.minimize(model, "exact").energy] * 2)


def test_graph_matching_with_an_assignment_solver():
    proved = 0
    for seed in range(12):
        model = matching(seed).condition({0: 1} if seed % 3 == 0 else {})
        best, result = min(map(model.energy, itertools.permutations(range(5)))), dm.minimize(model)
        assert (result.status, result.energy) == ("optimal", pytest.approx(best))
        result = dm.minimize(model, "subgradient")
        assert result.lower_bound <= best + 1e-12 and result.energy == pytest.approx(best)
        proved += result.status == "optimal"
    assert proved >= 5  # on the others, the relaxation is loose


def test_a_hidden_cost_is_not_taken_for_a_whole_number():
    model, cost = dm.Model([2] * 3), lambda labels: 0.1 * (labels == [1, 0, 0]).sum()
    model.add_pairwise([(0, 1), (1, 2), (0, 2)], np.eye(2))
    model.add_factor(range(3), dm.CustomFactor(lambda u: (u + 0.1 * np.eye(2)[[1, 0, 0]]).argmin(1), cost))
    assert dm.minimize(model, "subgradient").status != "optimal"
    assert dm.minimize(model).gap < 1e-12  # branching goes on until no gap is left


@pytest.mark.parametrize(
    ("minimize", "cost", "words"),
    [
        (lambda u: 1 / 0, all_different, "ZeroDivisionError"),
        (lambda u: [0, 1], all_different, "5 labels"),
        (lambda u: np.arange(1, 6), all_different, "below 5"),
        (lambda u: np.full(5, np.nan), all_different, "whole numbers"),
        (lambda u: "best", all_different, "minimize failed"),
        (lambda u: None, lambda labels: 0, "returned None"),
        (lambda u: [0] * 5, all_different, "cost inf"),
        (lambda u: assign(-u), all_different, "not exact"),
        (assign, lambda labels: np.nan, "cost returned nan"),
        (assign, lambda labels: None, "cost failed"),
    ],
)
def test_a_faulty_function_is_named(minimize, cost, words):
    with pytest.raises(dm.FactorError, match=f"'one-to-one'.*{words}"):
        dm.minimize(matching(0, minimize, cost))


def test_methods_that_need_more_than_a_minimiser_refuse():
    for method in "trws", "mplp", "lp", "conditioning", "expansion", "exact", "qpbo":
        with pytest.raises(dm.UnsupportedModelError, match="one-to-one"):
            dm.minimize(matching(0), method)
    with pytest.raises(dm.UnsupportedModelError, match="one-to-one"):
        dm.marginals(matching(0))


def test_threads_and_executors_change_nothing():
    from dask.distributed import Client

    def solve(model, **keywords):
        result = dm.minimize(model, "subgradient", max_iterations=8, **keywords)
        return result.lower_bound, result.labels.tolist(), result.relaxed.value

    models = spin_glass(50, 4), matching(1)
    alone = [solve(model, threads=1) for model in models]
    assert [solve(model, threads=2) for model in models] == alone
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [solve(model, executor=pool) for model in models] == alone
    with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        assert [solve(model, executor=client.get_executor()) for model in models] == alone


@pytest.mark.parametrize("cutset", [None, [], [0, 3], range(7)])
def test_conditioning_is_exact(cutset):
    for seed in range(6):
        case = loopy_model(seed, most_labels=3, forbidden=0.05 * (seed % 2))
        result = dm.minimize(case.model, "conditioning", cutset=cutset)
        assert result.status == ("optimal" if case.optimum < np.inf else "infeasible")
        assert result.energy == pytest.approx(case.optimum)


def test_a_large_cutset_is_refused_before_any_is_tried():
    seen = []
    for model, cutset in (spin_glass(100), None), (as_edge_list(spin_glass(8)), range(30)):
        with pytest.raises(dm.TooLargeError, match="cutset"):
            dm.minimize(model, "conditioning", cutset=cutset, callback=seen.append)
    assert not seen
