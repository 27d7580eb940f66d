"""L1 and the elastic net, against enumeration and a generic solver."""

import itertools

import numpy as np
import pytest
from crf_data import chains, exact_loss, flat, graphs, grids
from scipy.optimize import minimize
from scipy.special import logsumexp

import dualmrf as dm
from dualmrf.learning.penalties import Penalty


def least_with_l1(smooth, size, l1):
    """The minimum of smooth(w) + l1 ‖w‖₁, with w split into its positive and negative parts."""
    found = minimize(
        lambda parts: smooth(parts[:size] - parts[size:]) + l1 * parts.sum(),
        np.zeros(2 * size),
        bounds=[(0, None)] * (2 * size),
        tol=1e-13,
    )
    return found.fun, found.x[:size] - found.x[size:]


@pytest.mark.parametrize("penalty", [Penalty(0.1), Penalty(3.0, 0.5), Penalty(1e-3, 0.5), Penalty(0, 0.5)])
@pytest.mark.parametrize("offset", [0.0, 0.3, 50.0])
def test_the_least_sum_is_that_of_a_plane_cut_off_at_zero(penalty, offset):
    residual = np.random.default_rng(0).normal(size=5)
    shares = np.linspace(0, 1, 100_001)[:, None] if penalty.l1 else np.ones((1, 1))
    excess = (shares * np.abs(residual) - penalty.l1).clip(min=0)
    best = (offset * shares[:, 0] - (excess**2).sum(axis=1) / (2 * penalty.l2 + 1e-300)).max()
    assert penalty.least_sum(offset, residual) == pytest.approx(best, rel=1e-3, abs=1e-12)
    for weights in np.random.default_rng(1).normal(size=(50, 5)):
        assert max(offset - weights @ residual, 0) + penalty.value(weights) >= best


@pytest.mark.parametrize("penalty", [Penalty(0.1), Penalty(3.0, 0.5)])
def test_the_maximizer_has_a_subgradient_of_zero(penalty):
    residual = np.random.default_rng(0).normal(size=9)
    subgradient = penalty.least_subgradient(penalty.maximizer(residual), residual)
    np.testing.assert_allclose(subgradient, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("l2", "options"),
    [(0, {"tol": 1e-6}), (0.5, {"tol": 1e-8}), (0.5, {"tol": 1e-2, "solver": "frank-wolfe"})],
)
def test_chains_reach_the_optimum_and_bracket_it_all_the_way(l2, options):
    X, y = chains()
    masks = [np.eye(3, dtype=bool)[each] for each in y]
    best, weights = least_with_l1(lambda w: exact_loss(w, X, masks, l2, 3), 18, 0.4)
    crf = dm.CRF(l2, l1=0.4, **options).fit(X, y)
    assert crf.status_ == "converged" and crf.duality_gap_ <= crf.tol * crf.objective_
    assert crf.objective_ == pytest.approx(
        exact_loss(flat(crf), X, masks, l2, 3) + 0.4 * abs(flat(crf)).sum()
    )
    assert (crf.history_["dual"] <= best).all() and (crf.history_["objective"] >= best - 1e-6).all()
    if crf.solver == "auto":
        assert np.array_equal(flat(crf) == 0, np.abs(weights) < 1e-5) and (flat(crf) == 0).sum() > 5


@pytest.mark.parametrize("l2", [0, 1.0])
@pytest.mark.parametrize("data", [grids((8, 8)), grids((3, 3), 3), graphs(2, cliques=True)])
def test_every_gap_holds_on_loopy_graphs(data, l2):
    best = dm.CRF(l2, l1=0.5, tol=1e-6).fit(*data)
    assert best.status_ == "converged" and best.duality_gap_ <= 1e-6 * best.objective_
    assert best.history_["dual"].max() <= best.objective_ and (flat(best) == 0).any()


def test_a_strong_l1_leaves_no_weights_and_a_warm_start_goes_on_from_there():
    X, y = chains()
    crf = dm.CRF(0, l1=100, tol=1e-6, warm_start=True).fit(X, y)
    assert not flat(crf).any() and crf.duality_gap_ < 1e-8
    cold = dm.CRF(0, l1=0.4, tol=1e-6).fit(X, y)
    assert crf.set_params(l1=0.4).fit(X, y).objective_ == pytest.approx(cold.objective_, rel=1e-5)


@pytest.mark.parametrize("l1", [-1, np.inf, np.nan, "1"])
def test_l1_must_be_a_finite_number(l1):
    with pytest.raises(ValueError, match="l1 must be"):
        dm.CRF(l1=l1).fit(*chains())


@pytest.mark.parametrize(("side", "loss"), [(4, "likelihood"), (6, "pseudo-likelihood")])
def test_fit_tables_ranks_the_true_edges_of_an_ising_model_first(side, loss):
    truth = dm.grid(np.zeros((side, side, 2)), dm.Potts(), 0.7)
    samples = dm.sample(truth, 2000, seed=0).reshape(2000, -1)
    pairs = list(itertools.combinations(range(side**2), 2))
    l1 = 40 if loss == "likelihood" else 80  # there, each table is in two terms
    model, crf = dm.fit_tables([2] * side**2, pairs, samples, l1=l1, tol=1e-4)
    tables = crf.weights_[1]
    couplings = np.abs(tables[:, 0, 0] + tables[:, 1, 1] - tables[:, 0, 1] - tables[:, 1, 0])
    is_edge = np.array([b - a == side or (b - a == 1 and b % side > 0) for a, b in pairs])
    assert couplings[is_edge].min() > couplings[~is_edge].max()
    assert model.num_factors == tables.any(axis=(1, 2)).sum() < len(pairs) / 2
    assert crf.recipe_["loss"] == loss and crf.duality_gap_ <= 1e-4 * crf.objective_


@pytest.mark.parametrize("l2", [0, 0.5])
def test_l1_goes_with_constraints_symmetry_and_weights(l2):
    X, y = chains(8)
    y = [np.sort(each) for each in y]
    options = {"allowed": np.triu(np.ones((3, 3), bool)), "symmetric": True, "class_weight": {0: 2.0}}
    crf = dm.CRF(l2, l1=0.3, tol=1e-6, **options).fit(X, y)

    def loss(weights):
        """Class 0 counts once more, given the other labels."""
        total, (nodes, links) = l2 / 2 * weights @ weights, weights.reshape(2, 3, 3)
        for x, labels in zip(X, y, strict=True):
            every = np.array(list(itertools.combinations_with_replacement(range(3), len(x))))
            scores = (x @ nodes)[np.arange(len(x)), every].sum(axis=1)
            scores += (links + links.T)[every[:, :-1], every[:, 1:]].sum(axis=1) / 2
            is_given = ((every == labels) | (labels == 0)).all(axis=1)
            total += (
                logsumexp(scores) + logsumexp(scores[is_given]) - 2 * scores[(every == labels).all(axis=1)][0]
            )
        return total

    best = least_with_l1(loss, 18, 0.3)[0]
    assert crf.objective_ == pytest.approx(best, rel=1e-5) and crf.history_["dual"].max() <= best
    assert np.array_equal(crf.weights_[1], crf.weights_[1].mT) and (flat(crf) == 0).any()


def test_with_l1_attributes_have_weights_only_for_the_labels_they_were_seen_with():
    X, y = [[["a"]], [["a"]], [["a"]], [["b"]]], [[0], [1], [2], [3]]
    assert dm.CRF().fit(X, y).weights_[0][0, 3] < 0
    assert dm.CRF(l1=1e-3).fit(X, y).weights_[0][0, 3] == 0
    assert dm.CRF(l1=1e-3, all_possible_states=True).fit(X, y).weights_[0][0, 3] < 0


def test_the_objective_and_the_weights_are_crfsuites():
    peer, rng = pytest.importorskip("sklearn_crfsuite"), np.random.default_rng(0)
    y = [rng.integers(4, size=6).cumsum() % 5 for _ in range(60)]
    X = [
        [{"word": str(3 * tag + rng.integers(6)), "noise": str(rng.integers(9))} for tag in tags]
        for tags in y
    ]
    y = [list(map(str, tags)) for tags in y]
    theirs = peer.CRF(c1=0.5, c2=0.1, all_possible_transitions=True, epsilon=1e-9, delta=1e-9).fit(X, y)
    ours, last = dm.CRF(l1=0.5, l2=0.2, tol=1e-8).fit(X, y), theirs.training_log_.last_iteration
    assert ours.objective_ == pytest.approx(last["loss"], rel=1e-6)
    assert np.count_nonzero(flat(ours)) == last["active_features"]


@pytest.mark.parametrize("l2", [0, 1e-4])
@pytest.mark.parametrize("kind", ["attributes", "matrices"])
def test_l1_recovers_from_a_step_that_makes_every_label_certain(kind, l2):
    """Each token has many features of its own, so the first step overshoots and leaves no curvature."""
    y = [[0, 1, 2], [2, 2, 2, 3], [2, 3, 0], [2]]
    tokens = np.split(np.arange(11), [3, 7, 10])
    if kind == "attributes":
        X = [[[f"{token}/{copy}" for copy in range(40)] for token in each] for each in tokens]
    else:
        X = [np.repeat(np.eye(11)[each], 100, axis=1) for each in tokens]
    crf = dm.CRF(l2, l1=0.1).fit(X, y, [5] * 4)
    assert crf.status_ == "converged"
    assert crf.duality_gap_ <= 1e-3 * crf.objective_
