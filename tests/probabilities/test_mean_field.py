"""Mean field on models without fully connected terms. Its bound is tested with every other method's."""

import numpy as np
import pytest

import dualmrf as dm


def test_it_is_exact_without_factors():
    model = dm.Model([2, 3, 5])
    model.add_unary([1], [0.3, np.inf, -2])
    found, true = dm.marginals(model, "mean-field"), dm.marginals(model, "exact")
    assert found.probabilities == pytest.approx(true.probabilities)
    assert (found.log_z_lower, found.status) == (pytest.approx(true.log_z), "converged")


@pytest.mark.parametrize("cost", [dm.Potts(), np.random.default_rng(1).random((3, 3))])
def test_a_lattice_and_its_listed_edges_reach_the_same_fixed_point(cost):
    rng = np.random.default_rng(0)
    grid = dm.grid(rng.normal(size=(9, 8, 3)), cost, 0.4, mask=rng.random((9, 8)) < 0.9)
    listed = dm.Model(grid.num_labels)
    listed.add_unary(range(grid.num_variables), grid.unary.reshape(-1, 3))
    listed.add_pairwise(grid.factor_scopes()[0], cost, 0.4)
    first, second = (dm.marginals(each, "mean-field", tol=1e-9, factors=True) for each in (grid, listed))
    assert first.probabilities[grid.mask] == pytest.approx(second.probabilities, abs=1e-7)
    assert first.log_z_lower == pytest.approx(second.log_z_lower)
    assert first.factors[5] == pytest.approx(np.outer(*second.probabilities[grid.factor_scopes()[0][5]]))


def test_variables_that_move_at_once_do_not_oscillate():
    model = dm.Model([2, 2])
    model.add_unary([0, 1], [[0, 1], [1.1, 0]])
    model.add_dense([[0], [0]], 20)
    result = dm.marginals(model, "mean-field")
    assert result.status == "converged"
    assert result.probabilities[:, 1] == pytest.approx(1, abs=1e-3)


def test_one_wide_factor_gets_its_exact_marginals():
    model = dm.grid(np.random.default_rng(0).normal(size=(30, 2)), weights=0)
    model.add_factor(range(30), dm.Cardinality(np.where(np.arange(31) < 4, 0, np.inf)))
    assert dm.marginals(model, "mean-field").probabilities == pytest.approx(dm.marginals(model).probabilities)


def test_it_goes_on_from_a_start_and_leaves_that_alone():
    model = dm.grid(np.random.default_rng(0).normal(size=(9, 8, 3)))
    first = dm.marginals(model, "mean-field", max_iterations=2)
    kept = first.probabilities.copy()
    second = dm.marginals(model, "mean-field", max_iterations=3, start=first)
    assert second.probabilities == pytest.approx(
        dm.marginals(model, "mean-field", max_iterations=5).probabilities
    )
    assert (first.probabilities == kept).all()


@pytest.mark.parametrize("method", ["mean-field", "trw", "bp"])
@pytest.mark.parametrize("weight", [0, 1e-9])
def test_float32_costs_do_not_lift_the_bound(method, weight):
    for seed in range(10):
        unary = np.random.default_rng(seed).normal(size=(3, 3, 3)).astype(np.float32)
        log_z = np.log(np.exp(-unary.astype(float)).sum(axis=-1)).sum()  # which the edges only lower
        assert log_z - 1e-6 < dm.marginals(dm.grid(unary, weights=weight), method).log_z_lower <= log_z


def test_a_callback_can_keep_the_probabilities_of_each_step():
    model, seen = dm.grid(np.random.default_rng(0).normal(size=(4, 4, 2))), []
    dm.marginals(model, "mean-field", max_iterations=3, callback=seen.append)
    first = dm.marginals(model, "mean-field", max_iterations=1)
    assert (seen[0].probabilities == first.probabilities).all()
