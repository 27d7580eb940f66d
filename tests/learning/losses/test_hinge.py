"""The structured SVM, against a generic QP solver with a constraint for every labelling."""

import itertools

import numpy as np
import pytest
from crf_data import chains, flat, graphs, grids
from reference import ASSIGNMENT
from scipy.optimize import LinearConstraint, minimize

import dualmrf as dm


def energies(crf, weights, x, labellings):
    model = crf.with_weights(weights).model(x)
    return np.array([model.evaluate(each)[0] for each in labellings])


def enumerated_planes(crf, x, labels, node_weights=1):
    """(offsets, ψ) of every allowed labelling. Features are read off the energies at unit weights."""
    size, truth = len(flat(crf)), np.ravel(labels)
    every = np.array([truth, *itertools.product(range(len(crf.classes_)), repeat=len(truth))])
    fixed = energies(crf, np.zeros(size), x, every)
    every, fixed = every[fixed < np.inf], fixed[fixed < np.inf]
    features = np.array([fixed - energies(crf, unit, x, every) for unit in np.eye(size)]).T
    return ((every != truth) * node_weights).sum(axis=1) - fixed + fixed[0], features[0] - features


def objective(crf, planes, weights):
    losses = sum((offsets - vectors @ weights).max() for offsets, vectors in planes)
    return losses + crf.l2 / 2 * weights @ weights + crf.l1 * np.abs(weights).sum()


def qp_optimum(crf, planes):
    """The variables are the weights' positive parts, their negative parts, and a slack for each sample."""
    size, count = planes[0][1].shape[1], len(planes)
    rows = [np.hstack([ψ, -ψ, np.tile(np.eye(count)[at], (len(ψ), 1))]) for at, (_, ψ) in enumerate(planes)]
    linear = np.repeat([crf.l1, 1.0], [2 * size, count])

    def value_and_gradient(z):
        w = z[:size] - z[size : 2 * size]
        return linear @ z + crf.l2 / 2 * w @ w, linear + crf.l2 * np.concatenate([w, -w, np.zeros(count)])

    constraint = LinearConstraint(np.vstack(rows), np.concatenate([offsets for offsets, _ in planes]))
    start, bounds = np.repeat([0, 20.0], [2 * size, count]), [(0, None)] * len(linear)
    z = minimize(value_and_gradient, start, jac=True, bounds=bounds, constraints=constraint, tol=1e-11).x
    return objective(crf, planes, z[:size] - z[size : 2 * size])


def check_against_qp(X, y, sample_weight=None, **parameters):
    crf = dm.CRF(loss="hinge", tol=1e-6, **parameters).fit(X, y, sample_weight)
    planes = [enumerated_planes(crf, x, labels) for x, labels in zip(X, y, strict=True)]
    if sample_weight is not None:
        planes = [
            (each * offsets, each * ψ) for each, (offsets, ψ) in zip(sample_weight, planes, strict=True)
        ]
    best = qp_optimum(crf, planes)
    assert crf.status_ == "converged" and crf.objective_ == pytest.approx(best, rel=1e-5)
    assert crf.objective_ == pytest.approx(objective(crf, planes, flat(crf)), rel=1e-6)
    assert (crf.history_["dual"] <= best).all() and (crf.history_["objective"] >= best * (1 - 1e-6)).all()
    return crf


def matchings(count, size=3, has_edges=False):
    rng = np.random.default_rng(0)
    y = [rng.permutation(size) for _ in range(count)]
    kinds = [([(0, 1), (1, 2)], None)] * has_edges
    return [dm.CliqueFeatures(np.eye(size)[each] + rng.normal(size=(size, size)), kinds) for each in y], y


@pytest.mark.parametrize(
    "parameters",
    [{}, {"l2": 1e-3}, {"l1": 0.3}, {"l1": 0.3, "l2": 0}, {"symmetric": True}, {"solver": "frank-wolfe"}],
)
def test_chains(parameters):
    check_against_qp(*chains(longest=3), **parameters)


@pytest.mark.parametrize("data", [grids((2, 3)), graphs(3), graphs(2, cliques=True), grids((3,), 3)])
def test_graphs(data):
    check_against_qp(*data, sample_weight=0.5 + np.arange(len(data[0])))


@pytest.mark.parametrize("l1", [0, 0.2])
@pytest.mark.parametrize("as_graphs", [False, True])
def test_forbidden_transitions(as_graphs, l1):
    X, y = chains(longest=3)
    if as_graphs:
        X, y = graphs(3)
    allowed = ~np.tri(3, k=-2, dtype=bool)
    y = [np.where(np.isin(each, 0) & (2 in each), 1, each) for each in y]
    y[-1][:] = 0
    check_against_qp(X, y, 1 + np.arange(len(X)), allowed=allowed, symmetric=True, l1=l1)


def test_attributes_with_only_the_pairs_that_were_seen():
    rng = np.random.default_rng(0)
    y = [rng.integers(3, size=3) for _ in range(6)]
    X = [[{f"a{label + rng.integers(3)}": rng.normal(), "b": 1} for label in each] for each in y]
    crf = dm.CRF(loss="hinge", tol=1e-7).fit(X, y)
    every = np.array(list(itertools.product(range(3), repeat=3)))
    losses = [
        max((v != labels).sum() + crf.model(x).energy(labels) - crf.model(x).energy(v) for v in every)
        for x, labels in zip(X, y, strict=True)
    ]
    assert crf.objective_ == pytest.approx(sum(losses) + flat(crf) @ flat(crf) / 2)
    assert crf.duality_gap_ < 1e-5 and (crf.weights_[0] == 0).any()


@pytest.mark.parametrize(
    ("factor", "has_edges"), [(ASSIGNMENT, False), (ASSIGNMENT, True), (dm.AllDifferent(), True)]
)
def test_matchings(factor, has_edges):
    X, y = matchings(3, has_edges=has_edges)
    X = [dm.WithFactors(x, [(range(3), factor)]) for x in X]
    crf = check_against_qp(X, y)
    unseen = [dm.WithFactors(x, X[0].factors) for x in matchings(8, has_edges=has_edges)[0]]
    for x, labels in zip(unseen, crf.predict(unseen), strict=True):
        model = crf.model(x)
        assert model.energy(labels) == pytest.approx(min(map(model.energy, itertools.permutations(range(3)))))


def test_soft_factors_on_some_chains():
    X, y = chains(4, longest=3)
    soft = [([0, 2], dm.Potts(), 0.7), ([1], [0.5, 0, -1]), ([0, 1, 2], dm.Cardinality([0, 2, 1, 0]))]
    X[0] = dm.WithFactors(X[0], soft)
    crf = check_against_qp(X, y)
    wanted = dm.marginals(crf.model(X[0]), "exact").probabilities
    np.testing.assert_allclose(crf.predict_proba(X)[0], wanted)


def test_factors_constrain_the_predictions_of_any_fit():
    X, y = chains()
    crf, constrained = dm.CRF().fit(X, y), dm.WithFactors(np.ones((3, 3)), [(range(3), dm.AllDifferent())])
    assert sorted(crf.predict([X[1], constrained])[1]) == [0, 1, 2]
    assert sorted(crf.predict([constrained], "marginals")[0]) == [0, 1, 2]
    assert crf.predict([constrained], known=[[None, 2, 0]])[0].tolist() == [1, 2, 0]


@pytest.mark.parametrize(("size", "labels"), [(20, 2), (9, 4), (6, 15)])  # roof duality, simplex, and search
def test_the_gap_holds_for_graphs_too_wide_for_a_junction_tree(size, labels):
    rng, edges = np.random.default_rng(0), list(itertools.combinations(range(size), 2))
    y = [(np.arange(size) + 6 * at) % labels for at in range(3)]
    X = [dm.GraphFeatures(rng.normal(size=(size, 2)), edges, rng.normal(size=(len(edges), 1))) for _ in y]
    crf = dm.CRF(30, loss="hinge", tol=0.1).fit(X, y)
    exact = 15 * flat(crf) @ flat(crf)
    for x, truth in zip(X, y, strict=True):
        model = crf.model(x)
        model.add_unary(range(size), np.eye(labels)[truth] - 1)
        exact += model.energy(truth) - dm.minimize(model, "exact").energy
    assert crf.status_ == "converged" and exact <= crf.objective_ + 1e-9
    finer = dm.CRF(30, loss="hinge", tol=0.02).fit(X, y)
    assert crf.history_["dual"].max() <= finer.objective_ and finer.history_["dual"].max() <= crf.objective_


def test_class_weights_weigh_the_loss_of_lone_nodes():
    X, y = chains(8, longest=1)
    X, y = X[1:] + [np.ones((1, 3))] * 3, [*y[1:], [0], [1], [2]]
    weights = {0: 3.0, 1: 0.5, 2: 1.0}
    by_class = dm.CRF(loss="hinge", tol=1e-7, class_weight=weights).fit(X, y)
    by_sample = check_against_qp(X, y, [weights[each[0]] for each in y])
    assert by_class.objective_ == pytest.approx(by_sample.objective_, rel=1e-5)


@pytest.mark.parametrize("data", [chains(12), grids((2, 2), count=6)])
def test_unknown_labels_take_their_best_values(data):
    X, y = data
    y = [np.where(np.arange(each.size).reshape(each.shape) == 1, -1, each) for each in y]
    crf = dm.CRF(loss="hinge", tol=1e-5).fit(X, y)
    wanted = flat(crf) @ flat(crf) / 2
    for x, labels in zip(X, map(np.ravel, y), strict=True):
        every = np.array(list(itertools.product(range(len(crf.classes_)), repeat=len(labels))))
        errors, costs = ((every != labels) & (labels >= 0)).sum(axis=1), energies(crf, flat(crf), x, every)
        wanted += (errors - costs).max() + costs[errors == 0].min()
    assert crf.objective_ == pytest.approx(wanted) and crf.objective_ < crf.history_["objective"][0]
    assert (crf.status_, crf.is_local_, crf.duality_gap_) == ("converged", True, np.inf)


def test_hidden_states_learn_what_labels_alone_cannot():
    corners = np.array([[1, 1, 1], [-1, -1, 1], [1, -1, 1], [-1, 1, 1]], float)[:, None]
    X, y = list(corners) * 5, [[0], [0], [1], [1]] * 5
    assert dm.CRF(0.1, loss="hinge", hidden_states=2, n_init=8).fit(X, y).score(X, y) == 1


def test_threads_and_limits_and_warm_starts(tmp_path):
    X, y = chains(2500, longest=6)
    one, two = (dm.CRF(loss="hinge", n_jobs=count).fit(X, y) for count in (1, 2))
    assert np.array_equal(flat(one), flat(two))
    short = dm.CRF(loss="hinge", max_iter=3, warm_start=True).fit(X, y)
    assert (short.status_, short.n_iter_) == ("iteration_limit", 3)
    assert short.objective_ - short.duality_gap_ <= one.objective_
    assert short.set_params(max_iter=None).fit(X, y).objective_ == pytest.approx(one.objective_, rel=2e-3)
    one.save(tmp_path / "crf")
    assert dm.CRF.load(tmp_path / "crf").loss == "hinge"


def test_grids_are_decoded_by_their_best_labelling():
    X, y = grids((4, 4), 3)
    crf = dm.CRF(10, loss="hinge").fit(X, y)
    assert np.array_equal(crf.predict(X), crf.predict(X, "map"))
    assert not np.array_equal(crf.predict(X), crf.predict(X, "marginals"))


@pytest.mark.parametrize(
    ("parameters", "factors", "message"),
    [
        ({"loss": "margin"}, [], "loss must be one of likelihood, hinge"),
        ({"l2": 0}, [], "loss='hinge' needs l2 > 0 or l1 > 0"),
        ({"loss": "likelihood"}, [(range(3), ASSIGNMENT)], 'use loss="hinge"'),
        ({"hidden_states": 2}, [(range(3), ASSIGNMENT)], "cannot go with hidden_states"),
        ({}, [([0, 1], dm.Potts(), np.inf)], "sample 1: its own factors forbid its labels"),
        ({}, [([0, 7], ASSIGNMENT)], "sample 1: .*7"),
        ({}, (range(3), ASSIGNMENT), "sample 1: factors must be a list of"),
    ],
)
def test_what_cannot_be_trained_says_why(parameters, factors, message):
    X, y = matchings(2)
    with pytest.raises(ValueError, match=message):
        dm.CRF(**{"loss": "hinge", **parameters}).fit([X[0], dm.WithFactors(X[1], factors)], y)


def test_tables_have_no_hinge_loss():
    with pytest.raises(ValueError, match="takes no loss='hinge'"):
        dm.fit_tables([2, 2], [(0, 1)], [[0, 1]], loss="hinge")
