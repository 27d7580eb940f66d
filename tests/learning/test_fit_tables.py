"""`fit_tables`, against losses worked out by enumeration and against the models that made the data."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import dualmrf as dm
from dualmrf.learning import tables

SIZES, SCOPES = [2, 3, 2, 4, 2], [(0, 1), (2, 1), (2, 3, 0), (3, 4), (4, 0), (0, 1)]


def small_data(missing):
    rng = np.random.default_rng(0)
    samples = rng.integers(SIZES, size=(60, 5))
    samples[:, 2] = np.where(rng.random(60) < 0.8, samples[:, 0], samples[:, 2])
    return np.where(rng.random(samples.shape) < missing, -1, samples)


def enumerated_loss(model, fit, samples):
    states = np.array(list(itertools.product(*map(range, SIZES))))
    scores = -np.array(list(map(model.energy, states)))

    def log_mass(row):
        return logsumexp(scores[((states == row) | (row < 0)).all(axis=1)])

    if fit.recipe_["loss"] == "likelihood":
        terms = [logsumexp(scores) - log_mass(row) for row in samples]
    else:
        terms = [
            log_mass(np.where(np.arange(5) == at, -1, row)) - log_mass(row)
            for row in samples
            for at in range(5)
        ]
    return sum(terms) + fit.l2 / 2 * sum(np.sum(each**2) for each in fit.weights_)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("loss", ["likelihood", "pseudo-likelihood"])
def test_the_certificate_is_that_of_the_named_loss(loss, missing, monkeypatch):
    if loss == "pseudo-likelihood":
        monkeypatch.setattr(tables, "affordable_order", lambda *_: None)  # as for a model that is too wide
    samples = small_data(missing)
    model, best = dm.fit_tables(SIZES, SCOPES, samples, l2=0.5, tol=1e-9)
    assert (best.recipe_["loss"], best.status_, best.is_local_) == (loss, "converged", missing > 0)
    assert best.objective_ == pytest.approx(enumerated_loss(model, best, samples), rel=1e-9)
    assert best.duality_gap_ == np.inf if missing else 0 <= best.duality_gap_ < 1e-6
    assert (best.history_["dual"] <= best.objective_).all()
    model.unary[0] += 0.01
    best.weights_[0][0, 0] -= 0.01
    assert enumerated_loss(model, best, samples) > best.history_["objective"][-1]


def test_a_loopy_model_gets_the_datas_statistics():
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(8), 2))
    samples = 1 * (rng.normal(size=(500, 8)) + rng.normal(size=(500, 1)) * np.linspace(-2, 2, 8) > 0)
    found = dm.marginals(dm.fit_tables([2] * 8, pairs, samples)[0], "exact", factors=True).factors
    wanted = [samples[:, pair].all(axis=1).mean() for pair in pairs]
    np.testing.assert_allclose([table[1, 1] for table in found], wanted, atol=1e-3)


@pytest.mark.parametrize("missing", [0, 0.02])
def test_a_model_too_wide_for_a_junction_tree_is_recovered(missing):
    """The data come from a chain, and the fit is offered every pair."""
    rng, pairs = np.random.default_rng(0), np.array(list(itertools.combinations(range(28), 2)))
    samples = (rng.random((3000, 28)) < [0.5] + [0.2] * 27).cumsum(axis=1) % 2
    samples = np.where(rng.random(samples.shape) < missing, np.nan, samples)
    _, fit = dm.fit_tables([2] * 28, pairs, samples, l2=1.0, tol=1e-3)
    couplings, is_link = np.tensordot(fit.weights_[1], [[1, -1], [-1, 1]]) / 2, np.diff(pairs).ravel() == 1
    assert (fit.recipe_["loss"], fit.status_) == ("pseudo-likelihood", "converged")
    assert couplings[is_link].mean() == pytest.approx(np.log(0.8 / 0.2), abs=0.1)
    assert couplings[is_link].min() > np.abs(couplings[~is_link]).max()


def test_too_many_missing_values_in_a_wide_model_are_refused():
    samples = np.column_stack([np.eye(20, dtype=int), np.full((20, 20), -1)])
    with pytest.raises(dm.TooLargeError, match="misses too many values"):
        dm.fit_tables([2] * 40, list(itertools.combinations(range(40), 2)), samples)


def test_the_reweighted_likelihood_must_be_asked_for():
    samples = small_data(0)
    assert (
        dm.fit_tables(SIZES, SCOPES, samples, rho=0.4, max_iter=2)[1].recipe_["loss"]
        == "reweighted likelihood"
    )
    with pytest.raises(ValueError, match="give rho"):
        dm.fit_tables(SIZES, SCOPES, samples, solver="frank-wolfe")


@pytest.mark.parametrize(
    ("sizes", "scopes", "samples", "words"),
    [
        ([2, 2], [(0, 1)], [[-1, 1], [1, np.nan]], "spins"),
        ([3, 3], [(0, 1)], [[-1, 1], [1, 0]], "spins"),
        ([2, 2], [(0, 2)], [[0, 1]], "out of range"),
        ([2, 2], [(1, 1)], [[0, 1]], "twice"),
        ([2, 2], [(0, 1)], [[0, 2]], "variables' labels"),
        ([2, 2], [(0, 1)], [[-1, -1]], "no known labels"),
    ],
)
def test_bad_data_is_named(sizes, scopes, samples, words):
    with pytest.raises(ValueError, match=words):
        dm.fit_tables(sizes, scopes, samples)


def test_tables_from_samples_with_missing_values():
    rng, sizes, scopes = np.random.default_rng(0), [2, 3, 2, 4], [(0, 1, 2), (3, 2)]
    truth = dm.Model(sizes)
    for scope in scopes:
        truth.add_factor(scope, rng.normal(size=np.take(sizes, scope)))
    samples = dm.sample(truth, 6000, seed=0)
    model, crf = dm.fit_tables(sizes, scopes, np.where(rng.random(samples.shape) < 0.2, np.nan, samples))
    for ours, theirs in zip(
        *(dm.marginals(each, factors=True).factors for each in (model, truth)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=0.025)
    assert crf.is_local_ and dm.fit_tables(sizes, scopes, samples)[1].duality_gap_ < 0.1


@pytest.mark.parametrize("rho", [None, 1])
def test_a_variable_that_is_never_observed_explains_the_others(rho):
    samples = np.column_stack([np.full(100, np.nan), np.tile(np.arange(100)[:, None] % 2, 3)])
    _, fit = dm.fit_tables([2] * 4, [(0, 1), (0, 2), (0, 3)], samples, rho=rho)
    assert fit.objective_ == pytest.approx(100 * np.log(2), rel=0.03)


@pytest.mark.parametrize("rho", [None, 1])
@pytest.mark.parametrize("given", [{"symmetric": True}, {"allowed": [(0, 0)]}, {"class_weight": {0: 2}}])
def test_parameters_that_the_tables_would_not_obey_are_refused(given, rho):
    with pytest.raises(ValueError, match=f"takes no .*{next(iter(given))}"):
        dm.fit_tables([2, 2], [(0, 1)], [[0, 0], [1, 0]], rho=rho, **given)
