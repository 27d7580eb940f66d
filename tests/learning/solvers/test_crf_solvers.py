"""L-BFGS and Frank-Wolfe, against enumeration and each other."""

import numpy as np
import pytest
from crf_data import CYCLE, chains, exact_loss, flat, graphs, grids
from scipy.optimize import minimize

import dualmrf as dm


@pytest.mark.parametrize(
    ("options", "tol"),
    [
        ({}, 1e-8),
        ({"solver": "frank-wolfe"}, 1e-2),
        ({"solver": "frank-wolfe", "block": False}, 2e-2),
        ({"solver": "frank-wolfe", "step": "standard"}, 1e-2),
    ],
)
def test_chains_reach_the_exact_likelihood(options, tol):
    X, y = chains()
    arguments = X, [np.eye(3, dtype=bool)[each] for each in y], 1.0, 3
    best, crf = (
        minimize(exact_loss, np.zeros(18), arguments, tol=1e-9).fun,
        dm.CRF(tol=tol, **options).fit(X, y),
    )
    assert crf.status_ == "converged" and 0 <= crf.duality_gap_ <= tol * crf.objective_
    assert crf.objective_ == pytest.approx(exact_loss(flat(crf), *arguments), rel=1e-9)
    assert (crf.history_["dual"] <= best).all() and (crf.history_["objective"] >= best - 1e-9).all()


@pytest.mark.parametrize(
    "data", [grids((3, 3)), grids((2, 3), 3), graphs(2), graphs(3), graphs(2, cliques=True)]
)
def test_both_solvers_agree_on_loopy_graphs(data):
    quick, slow = dm.CRF(2.0, tol=1e-7).fit(*data), dm.CRF(2.0, solver="frank-wolfe", tol=1e-2).fit(*data)
    assert quick.status_ == slow.status_ == "converged"
    assert slow.history_["dual"].max() <= quick.objective_ <= slow.objective_ + quick.duality_gap_
    np.testing.assert_allclose(flat(quick), flat(slow), atol=0.1)


def test_message_passing_as_the_linear_step():
    data = grids((13, 13), 3, count=2)  # too many entries for the simplex method
    quick, slow = dm.CRF(56.0).fit(*data), dm.CRF(56.0, solver="frank-wolfe", max_iter=80).fit(*data)
    assert slow.history_["dual"].max() <= quick.objective_ and slow.objective_ < 1.05 * quick.objective_


@pytest.mark.parametrize("class_weight", [None, {0: 1, 1: 2}])
def test_frank_wolfe_on_binary_grids_keeps_a_true_bound(class_weight):
    data, options = grids((9, 10)), {"l2": 30.0, "class_weight": class_weight}
    quick = dm.CRF(tol=1e-7, **options).fit(*data)
    slow = dm.CRF(solver="frank-wolfe", max_iter=300, **options).fit(*data)
    assert 0.9 * quick.objective_ < slow.history_["dual"].max() <= quick.objective_
    assert slow.objective_ < 1.02 * quick.objective_


def test_moments_match_as_l2_vanishes():
    y = np.random.default_rng(0).integers(2, size=(60, 4)).cumsum(axis=1) % 3 % 2
    x = dm.GraphFeatures(np.eye(4), CYCLE, np.eye(4))
    for l2 in 1e-5, 0:
        crf = dm.CRF(l2, rho=0.75, tol=1e-9).fit([x] * 60, y)
        fitted = dm.marginals(crf.model(x), "trw", 0.75, factors=True)
        np.testing.assert_allclose(fitted.probabilities[:, 1], y.mean(axis=0), atol=1e-3)
        assert fitted.factors[0][1, 1] == pytest.approx((y[:, 0] * y[:, 1]).mean(), abs=1e-3)
        assert (crf.duality_gap_ == np.inf) == (l2 == 0)


def test_a_rho_that_is_not_concave_claims_no_certificate():
    crf = dm.CRF(rho=1).fit(*grids((5, 5)))
    assert (crf.duality_gap_, crf.status_) == (np.inf, "converged") and crf.objective_ < 75 * np.log(2)


@pytest.mark.parametrize("as_dicts", [False, True])
def test_the_fit_does_not_depend_on_a_features_unit(as_dicts):
    def fitted(unit):
        X, y = chains(40)
        X = [np.column_stack([x, unit * (1 + np.arange(len(x)))]) for x in X]
        return dm.CRF(tol=1e-6).fit([[dict(enumerate(row)) for row in x] for x in X] if as_dicts else X, y)

    usual, huge = fitted(1e3), fitted(1e9)
    assert huge.status_ == "converged" and huge.objective_ == pytest.approx(usual.objective_, rel=1e-5)


def test_grids_with_huge_features_converge_after_the_value_shows_only_round_off():
    for seed in range(6):
        X, y = grids((40, 40), count=1, seed=seed)
        assert dm.CRF().fit([dm.GridFeatures(1e8 * x.pixels) for x in X], y).status_ == "converged"


def test_a_solver_says_what_it_needs():
    with pytest.raises(ValueError, match="solver='frank-wolfe' needs l2 > 0"):
        dm.CRF(l2=0, solver="frank-wolfe").fit(*chains())


@pytest.mark.parametrize("unit", [1e4, 1e8])
def test_a_random_or_warm_start_suits_features_in_any_unit(unit):
    X, y = chains(count=30)
    large = [unit * x for x in X]
    plain = dm.CRF().fit(large, y)
    warm = dm.CRF(warm_start=True).fit(X, y).fit(large, y)
    hidden = dm.CRF(hidden_states=2).fit(large, y)
    assert warm.status_ == hidden.status_ == "converged"
    assert max(warm.objective_, hidden.objective_) < 1.01 * plain.objective_
