"""The reweighted likelihood: its gradient, its bounds, what is hidden, and scores of any size."""

import numpy as np
import pytest
from crf_data import chains, exact_loss, flat, graphs, grids

import dualmrf as dm
from dualmrf.learning.losses.likelihood import likelihood
from dualmrf.learning.objective import Objective
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.samples.training_set import load_training_set
from dualmrf.runtime.workers import Threads


def objective_of(X, y, rho=None, hidden=1, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    return Objective(likelihood(load_training_set(Threads(1), X, y, weights, rho, hidden)), Penalty(0.7))


@pytest.mark.parametrize("hidden", [1, 2])
@pytest.mark.parametrize(
    "data", [chains(), grids((16, 17)), grids((7, 6, 7)), grids((3, 4), 5), graphs(3, cliques=True)]
)
def test_gradients_match_finite_differences(data, hidden):
    (X, y), rng = data, np.random.default_rng(0)
    y = [np.where(rng.random(each.shape) < 0.3 * (at == 1), -1, each) for at, each in enumerate(y)]
    objective = objective_of(X, y, hidden=hidden, weights=rng.random(len(X)) + 0.5)
    weights, direction = 0.3 * rng.normal(size=(2, objective.loss.schema.size))
    now, up, down = (objective.evaluate(weights + step * direction, 200) for step in (0, 1e-4, -1e-4))
    assert (up.value - down.value) / 2e-4 == pytest.approx(now.gradient @ direction, rel=1e-5)
    assert now.upper == pytest.approx(now.value, rel=1e-7)


@pytest.mark.parametrize("data", [grids((16, 17)), grids((4, 4), 3), graphs(3, cliques=True)])
def test_bounds_hold_when_inference_is_cut_short(data):
    for scale in 0.5, 3:
        objective = objective_of(*data)
        weights = scale * np.random.default_rng(1).normal(size=objective.loss.schema.size)
        short, long = objective.evaluate(weights, 1), objective.evaluate(weights, 3000)
        assert short.value <= long.upper and long.value <= short.upper
        assert short.inference_gap > 1e-6


def test_disagreeing_neighbours():
    rng, board = np.random.default_rng(0), np.indices((18, 18)).sum(axis=0)
    y = [(board + at) % 2 for at in range(6)]
    X = [dm.GridFeatures((each - 0.5 + rng.normal(size=each.shape))[..., None]) for each in y]
    assert dm.CRF().fit(X[:4], y[:4]).score(X[4:], y[4:]) > 0.97


def test_strong_couplings_leave_the_binary_engine():
    rng, y = np.random.default_rng(0), [1 * (np.indices((20, 30))[0] > cut) for cut in range(4, 16)]
    X = [dm.GridFeatures(np.dstack([mask + rng.normal(size=mask.shape), np.ones(mask.shape)])) for mask in y]
    crf = dm.CRF(0.03, tol=0.02).fit(X, y)
    assert crf.status_ == "converged" and crf.duality_gap_ < 0.02 * crf.objective_


def test_a_fit_may_need_transitions_of_any_size():
    """An outlier in the feature that usually tells the label can only be outweighed by a transition."""
    X = [np.array([[1.0]]), np.array([[-1.0]]), np.array([[0.0], [500.0]]), np.array([[500.0], [0.0]])]
    y, counts = [[1], [0], [0, 0], [1, 0]], [1e5, 1e5, 1, 1]
    crf = dm.CRF(l2=1e-4, tol=1e-6).fit(X, y, counts)
    models = list(map(crf.model, X))
    losses = [each.energy(labels) + dm.marginals(each).log_z for each, labels in zip(models, y, strict=True)]
    assert crf.status_ == "converged" and np.ptp(crf.weights_[1]) > 1000
    assert crf.objective_ == pytest.approx(np.dot(counts, losses) + 1e-4 / 2 * flat(crf) @ flat(crf))


def test_one_huge_edge_feature_does_not_stop_a_fit():
    X, y = grids((3, 4), 3)
    edges = [each.copy() for each in X[0].edges]
    edges[0][0, 0] = 1e4
    crf = dm.CRF().fit([dm.GridFeatures(X[0].pixels, edges), *X], [y[0], *y])
    assert crf.status_ == "converged" and crf.duality_gap_ <= 1e-3 * crf.objective_
    assert np.isfinite(flat(crf)).all()


@pytest.mark.parametrize("solver", ["auto", "frank-wolfe"])
@pytest.mark.parametrize("hidden", [1, 2])
def test_the_loss_sums_over_what_is_hidden(hidden, solver):
    X, y = chains(5, labels=3, longest=3)
    masks, given = [np.eye(3, dtype=bool)[each] for each in y], [each.tolist() for each in y]
    given[0], masks[0] = [None, {0, 2}, 2], np.array([[1, 1, 1], [1, 0, 1], [0, 0, 1]], bool)
    given[1][0], masks[1][0] = -1, True
    options = {"hidden_states": hidden, "solver": solver, "max_iter": 150, "tol": 1e-6}
    crf, arguments = (
        dm.CRF(**options).fit(X, given),
        (X, [m.repeat(hidden, axis=1) for m in masks], 1.0, 3 * hidden),
    )
    assert crf.objective_ == pytest.approx(exact_loss(flat(crf), *arguments), rel=1e-8)
    assert crf.is_local_ and crf.duality_gap_ == np.inf and (np.diff(crf.history_["objective"]) <= 0).all()
    assert crf.objective_ == pytest.approx(dm.CRF(hidden_states=hidden).fit(X, masks).objective_, rel=0.02)


def test_hidden_states_learn_what_labels_alone_cannot():
    rng = np.random.default_rng(0)
    X = list(rng.choice([-1.0, 1.0], (300, 1, 2)))
    y = [[int(x[0, 0] == x[0, 1])] for x in X]
    assert dm.CRF().fit(X, y).score(X, y) < 0.8
    assert dm.CRF(hidden_states=2, n_init=3).fit(X, y).score(X, y) == 1


def test_a_tenth_of_a_grids_labels():
    X, y = grids((20, 20), count=8)
    partial = [
        np.where(np.random.default_rng(at).random(each.shape) < 0.1, each, -1) for at, each in enumerate(y)
    ]
    assert dm.CRF().fit(X, partial).score(X, y) > dm.CRF().fit(X, y).score(X, y) - 0.05


@pytest.mark.parametrize("coupling", [0, 0.5])
def test_the_nodes_curvature_counts_how_neighbours_move_together(coupling):
    X, y = [dm.GridFeatures(np.ones((20, 20, 1)))], [np.eye(20, dtype=int)]
    objective = objective_of(X, y)
    weights = np.array([1e-3, 0, *np.tile([coupling, 0, 0, coupling], 2)])
    step = 1e-4 * np.eye(10)[0]
    up, down = (objective.loss.free(weights + each, 100).features[0] for each in (step, -step))
    estimate = objective.loss.curvatures(weights, 100)[0][0, 0, 0]
    assert estimate == pytest.approx((up - down) / 2e-4, rel=0.1)
