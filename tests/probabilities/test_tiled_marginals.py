"""Sum-product on tiles, against exact inference and against the whole grid's own."""

import numpy as np
import pytest
from tiled_grids import noisy_costs, random_twins, twins

import dualmrf as dm


@pytest.mark.parametrize("seed", range(15))
def test_both_bounds_hold_in_every_round(seed):
    whole, tiled = random_twins(seed, longest=(5, 2))
    exact, found = dm.marginals(whole, "exact"), dm.marginals(tiled, max_iterations=5, threads=1)
    assert found.history["log_z_lower"].max() <= exact.log_z <= found.history["log_z_upper"].min()
    assert np.allclose(found.probabilities.sum(axis=-1), exact.probabilities.sum(axis=-1))


@pytest.mark.parametrize(("shape", "neighbours"), [((24, 21), 4), ((20, 20), 8), ((8, 8, 8), 6)])
def test_there_are_no_seams(shape, neighbours):
    table = np.random.default_rng(0).random((3, 3))
    chunks = (*(length // 2 + 1 for length in shape), -1)
    whole, tiled = twins(noisy_costs(shape, 3), chunks, table, 0.5, neighbours=neighbours)
    wanted, found = dm.marginals(whole, "trw"), dm.marginals(tiled)
    assert found.status == "converged"
    assert np.abs(found.probabilities.compute() - wanted.probabilities).max() < 1e-4
    assert found.log_z_upper == pytest.approx(wanted.log_z_upper, abs=1e-3)


def test_limits_and_impossible_models():
    unary = noisy_costs((8, 8))
    tiled = twins(unary, 4)[1]
    unread = dm.marginals(tiled, time_limit=0)
    assert unread.status == "time_limit" and np.allclose(unread.probabilities.sum(axis=-1), 1)
    assert dm.marginals(tiled, rho=1.0, max_iterations=1).log_z_upper == np.inf
    with pytest.raises(dm.UnsupportedModelError, match="edge costs below"):
        dm.marginals(twins(unary, 4, weights=1000)[1])
    unary[3, 3] = np.inf
    assert dm.marginals(twins(unary, 4)[1]).status == "infeasible"


@pytest.mark.parametrize("seed", range(5))
def test_mean_field_adds_float32_costs_in_float64(seed):
    unary = np.random.default_rng(seed).normal(size=(3, 3, 2)).astype(np.float32)
    for model in twins(unary, 2, weights=1e-12):
        exact = np.logaddexp.reduce(-unary.astype(float), axis=-1).sum()
        assert exact - 1e-8 < dm.marginals(model, "trw").log_z_lower <= exact
