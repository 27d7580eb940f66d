"""`allowed`, `known` and `symmetric`, against enumeration and a generic optimiser."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import dualmrf as dm
from dualmrf.learning.fitting import Fit
from dualmrf.runtime.run import Status

TAGS = np.array(["B", "I", "O"])
NO_JUMPS = np.abs(np.subtract.outer(range(3), range(3))) < 2


def is_bio(path):
    return "OI" not in "O" + "".join(path)


def sentences(seed=0, count=12):
    rng = np.random.default_rng(seed)
    y = [rng.choice(TAGS, rng.integers(1, 5)).tolist() for _ in range(4 * count)]
    y = list(filter(is_bio, y))[:count]
    return [rng.normal(size=(len(tags), 3)) + (np.array(tags)[:, None] == TAGS) for tags in y], y


def paths_and_scores(x, nodes, table):
    """Of all paths that BIO allows."""
    paths = np.array(
        [path for path in itertools.product(range(3), repeat=len(x)) if is_bio(TAGS[list(path)])]
    )
    scores = (x @ nodes)[np.arange(len(x)), paths].sum(axis=1) + table[paths[:, :-1], paths[:, 1:]].sum(
        axis=1
    )
    return TAGS[paths], scores


def objective(weights, X, y, loss, l1, symmetric):
    nodes, table = weights.reshape(2, 3, 3)
    total = weights @ weights / 2 + l1 * np.abs(weights).sum()
    for x, tags in zip(X, y, strict=True):
        paths, scores = paths_and_scores(x, nodes, (table + table.T) / 2 if symmetric else table)
        wrong = (paths != tags).sum(axis=1)
        total += (logsumexp(scores) if loss == "likelihood" else max(scores + wrong)) - scores[wrong == 0][0]
    return total


def flat(crf):
    return np.concatenate(crf.weights_, axis=None)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_fit_is_the_optimum_over_the_allowed_paths(symmetric):
    X, y = sentences(count=8)
    crf = dm.CRF(allowed="BIO", symmetric=symmetric, tol=1e-9).fit(X, y)
    best = minimize(objective, np.zeros(18), (X, y, "likelihood", 0, symmetric))
    assert crf.objective_ - crf.duality_gap_ - 1e-8 <= best.fun <= crf.objective_ + 1e-6
    assert crf.duality_gap_ < 1e-6
    np.testing.assert_allclose(flat(crf), best.x, atol=1e-3)
    assert np.array_equal(crf.weights_[1][0], crf.weights_[1][0].T) == symmetric


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("l1", [0, 0.3])
@pytest.mark.parametrize(
    ("loss", "solver"), [("likelihood", "auto"), ("likelihood", "frank-wolfe"), ("hinge", "auto")]
)
def test_every_loss_and_solver_certifies_that_objective(loss, solver, l1, symmetric):
    X, y = sentences(count=8)
    crf = dm.CRF(allowed="BIO", symmetric=symmetric, l1=l1, loss=loss, solver=solver).fit(X, y)
    assert crf.status_ == "converged"
    assert crf.objective_ == pytest.approx(objective(flat(crf), X, y, loss, l1, symmetric))
    tight = dm.CRF(allowed="BIO", symmetric=symmetric, l1=l1, loss=loss, tol=1e-6).fit(X, y)
    assert crf.history_["dual"].max() <= objective(flat(tight), X, y, loss, l1, symmetric) + 1e-9


def test_predictions_obey_the_scheme_and_the_known_labels(tmp_path):
    dm.CRF(allowed="BIO").fit(*sentences()).save(tmp_path / "a.crf")
    crf, rng = dm.CRF.load(tmp_path / "a.crf"), np.random.default_rng(1)
    X = [3 * rng.normal(size=(4, 3)) for _ in range(20)]
    for known in [None] * 4, [None, "I", None, {"B", "O"}]:
        given = {"known": [known] * len(X)}
        answers = crf.predict(X, **given), crf.predict(X, "marginals", **given), crf.predict_proba(X, **given)
        for x, best, likeliest, chances in zip(X, *answers, strict=True):
            paths, scores = paths_and_scores(x, crf.weights_[0], crf.weights_[1][0])
            fits = [
                all(want is None or tag in want for tag, want in zip(each, known, strict=True))
                for each in paths
            ]
            paths, scores = paths[fits], scores[fits]
            is_tag = paths[..., None] == TAGS
            wanted = np.tensordot(np.exp(scores - logsumexp(scores)), is_tag, 1)
            np.testing.assert_allclose(chances, wanted, atol=1e-9)
            assert best == paths[scores.argmax()].tolist()
            assert likeliest == paths[(is_tag * wanted).sum(axis=(1, 2)).argmax()].tolist()
    ranked, chances = crf.predict_best(X[0][:2], 9)
    assert all(map(is_bio, ranked)) and chances.sum() == pytest.approx(1)
    with pytest.raises(ValueError, match="forbid every labelling"):
        crf.predict_single(X[0], known=["O", "I", None, None])
    with pytest.raises(ValueError, match="sample 0: known holds 'X'"):
        crf.predict_single(X[0], known=["X", None, None, None])


def test_a_fitted_crf_can_be_constrained(tmp_path):
    X, y = [[["a"], ["b"]], [["b"]]], [["O", "I"], ["B"]]
    crf = dm.CRF(0.01).fit(X, y)
    assert crf.predict(X) == y
    crf.set_params(allowed="BIO").save(tmp_path / "a.crf")
    loaded = dm.CRF.load(tmp_path / "a.crf")
    assert is_bio(crf.predict(X)[0]) and loaded.predict(X) == crf.predict(X)
    assert loaded.duality_gap_ == np.inf


@pytest.mark.parametrize("allowed", [[(0, 0), (0, 1)], {(0, 0), (0, 1)}, np.array([[1, 1], [0, 0]], bool)])
def test_pairs_and_matrices_survive_a_file(allowed, tmp_path):
    crf = dm.CRF(allowed=allowed, class_weight={1: 2}).fit([np.eye(2)], [[0, 1]])
    for _ in range(2):
        crf.save(tmp_path / "a.crf")
        crf = dm.CRF.load(tmp_path / "a.crf")
        assert crf.predict([np.tile([0, 99], (3, 1))])[0].tolist() == [0, 0, 1]
        assert crf.class_weight == {1: 2} and crf.duality_gap_ < np.inf


@pytest.mark.parametrize(
    ("tags", "allowed", "message"),
    [
        (["B", "O", "I"], "BIO", "sample 1, node 2: `allowed` does not let 'I' follow 'O'"),
        (["I", "O", "O"], "BIO", "sample 1, node 0: .* 'I' come first"),
        (["B", "I", "B"], [*itertools.permutations("BIO", 2), ("O", None)], "node 2: .* 'B' come last"),
        (["O", None, "B"], [("B", "I"), ("I", "O"), ("O", "B")], "sample 1.*no way to fill in"),
    ],
)
def test_labels_that_are_forbidden_are_refused(tags, allowed, message):
    with pytest.raises(ValueError, match=message):
        dm.CRF(allowed=allowed).fit([np.eye(3)] * 2, [["B", "I", "O"], tags])


def test_unknown_labels_and_hidden_states_obey_too():
    X, y = sentences()
    crf = dm.CRF(allowed="BIO", hidden_states=2, symmetric=True).fit(X, [[None, *tags[1:]] for tags in y])
    assert all(map(is_bio, crf.predict([np.tile([0, 50, 0], (3, 1)), *X])))
    assert np.array_equal(crf.weights_[1], crf.weights_[1].mT)


def layers(rng):
    labels = np.repeat([0, 0, 1, 2, 2], 4).reshape(5, 4)
    return dm.GridFeatures(np.eye(3)[labels] + rng.normal(size=(5, 4, 3))), labels


@pytest.mark.parametrize("loss", ["likelihood", "hinge"])
def test_edges_of_a_grid_obey(loss):
    rng = np.random.default_rng(0)
    X, y = zip(*(layers(rng) for _ in range(3)), strict=True)
    crf = dm.CRF(allowed=NO_JUMPS, symmetric=True, loss=loss).fit(X, y)
    assert crf.status_ == "converged" and crf.score(X, y) > 0.7
    assert (crf.duality_gap_ == np.inf) == (loss == "likelihood")
    assert all(np.array_equal(block, block.mT) for block in crf.weights_[1:])
    jumpy, known = dm.GridFeatures(20 * np.eye(3)[2 * (y[0] > 0)]), np.full((5, 4), -1)
    known[0, 0] = 2
    for decoding in "auto", "marginals":
        (found,) = crf.predict([jumpy], decoding, known=[known])
        assert found[0, 0] == 2 and all(np.abs(np.diff(found, axis=axis)).max() == 1 for axis in (0, 1))


def test_symmetric_edges_have_no_direction():
    rng = np.random.default_rng(0)
    nodes, edges, features = rng.normal(size=(6, 2)), np.argwhere(np.tri(6, k=-1))[::2], rng.random((8, 2))
    turned = np.where(rng.random((8, 1)) < 0.5, edges, edges[:, ::-1])
    fits = [
        dm.CRF(symmetric=True, tol=1e-9).fit([dm.GraphFeatures(nodes, each, features)], [[0, 1, 2, 2, 1, 0]])
        for each in (edges, turned)
    ]
    np.testing.assert_allclose(flat(fits[0]), flat(fits[1]), atol=1e-3)


def test_known_labels_of_a_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    y = np.tile(rng.integers(2, size=(40, 1)), 2)  # only one label tells the other
    known = np.stack([y[:, 0], np.full(40, -1)], axis=1)
    assert np.array_equal(dm.CRF().fit(X, y).predict(X, known=known), y)


@pytest.mark.parametrize("allowed", [NO_JUMPS, [("O", "O")], "BIO"])
def test_allowed_holds_if_the_time_ends_during_set_up(allowed, monkeypatch):
    monkeypatch.setattr(Fit, "set_up", lambda fit, build: None)  # as when the time limit strikes
    X, y = [np.eye(2)] * 3, [["B", "I"], ["B", "B"], ["O", "O"]]
    crf = dm.CRF(allowed=allowed, time_limit=1).fit(X, y)
    assert crf.status_ == Status.TIME_LIMIT and crf.classes_.tolist() == TAGS.tolist()
    assert crf.predict_single(X[0], known=["O", None]) in (["O", "O"], ["O", "I"], ["O", "B"])
