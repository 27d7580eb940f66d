"""Class and token weights, against scikit-learn and against the chain rule by enumeration."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

import dualmrf as dm


def chains(count=8, length=4):
    rng = np.random.default_rng(0)
    y = rng.choice(3, (count, length), p=[0.7, 0.2, 0.1])
    return list(np.dstack([np.eye(3)[y] + rng.normal(size=(*y.shape, 3)), np.ones(y.shape)])), list(y)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 2: 7}, {1: 0}])
def test_without_edges_it_is_weighted_logistic_regression(class_weight):
    X, y = map(np.concatenate, chains(20))
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    peer = LogisticRegression(class_weight=class_weight, fit_intercept=False, tol=1e-10).fit(X, y, weights)
    crf = dm.CRF(class_weight=class_weight, tol=1e-11)
    as_one_graph = [dm.GraphFeatures(X, [])], [y], [weights]
    for data in (X, y, weights), as_one_graph:
        np.testing.assert_allclose(crf.fit(*data).weights_[0], peer.coef_.T, atol=1e-3)


@pytest.mark.parametrize("options", [{"l1": 0.5}, {"loss": "hinge"}, {"loss": "hinge", "l1": 0.5}])
def test_other_objectives_weigh_nodes_as_they_do_samples(options):
    X, y = map(np.concatenate, chains())
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    by_sample = dm.CRF(tol=1e-5, **options).fit(X, y, weights * np.where(y == 1, 2, 1))
    by_node = dm.CRF(class_weight={1: 2}, tol=1e-5, **options).fit([dm.GraphFeatures(X, [])], [y], [weights])
    assert by_node.objective_ == pytest.approx(by_sample.objective_, rel=1e-4)


def test_each_token_is_predicted_from_the_lighter_ones():
    (X, y), rng = chains(), np.random.default_rng(1)
    weights = [2.0, *rng.choice([0, 0.5, 1, 3], (len(y) - 1, 4))]
    crf = dm.CRF(class_weight={2: 4}, tol=1e-9).fit(X, y, weights)
    nodes, (table,) = crf.weights_
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    total = ((nodes**2).sum() + (table**2).sum()) / 2
    for x, labels, own in zip(X, y, weights, strict=True):
        scores = (x @ nodes)[range(4), paths].sum(axis=1) + table[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        each_token, fits = own * np.where(labels == 2, 4, 1), np.ones(len(paths), bool)
        for token in np.argsort(each_token):
            before = logsumexp(scores[fits])
            fits &= paths[:, token] == labels[token]
            total += each_token[token] * (before - logsumexp(scores[fits]))
    assert crf.objective_ == pytest.approx(total, abs=1e-6) and crf.duality_gap_ < 1e-6


def test_equal_weights_are_a_samples_weight():
    X, y = chains()
    y[0][1] = -1
    plain = dm.CRF().fit(X, y, np.full(len(y), 6.0))
    weighted = dm.CRF(class_weight=dict.fromkeys(range(3), 2)).fit(X, y, np.full(np.shape(y), 3))
    assert weighted.objective_ == pytest.approx(plain.objective_)


def test_balancing_finds_more_of_a_rare_class_on_a_grid():
    rng = np.random.default_rng(0)
    y = [np.kron(rng.random((10, 10)) < 0.05, np.ones((2, 2), int)) for _ in range(4)]
    X = [dm.GridFeatures(np.dstack([each + rng.normal(size=each.shape), np.ones(each.shape)])) for each in y]
    recalls = [
        dm.CRF(class_weight=given).fit(X[:2], y[:2]).score(X[2:], y[2:], y[2:])
        for given in (None, "balanced")
    ]
    assert recalls[1] > recalls[0] + 0.2


def test_many_distinct_weights_are_rounded_only_a_little():
    X, y = map(np.concatenate, chains(100))
    weights = np.random.default_rng(0).exponential(size=len(y))
    exact, rounded = dm.CRF().fit(X, y, weights), dm.CRF().fit([dm.GraphFeatures(X, [])], [y], [weights])
    assert rounded.objective_ == pytest.approx(exact.objective_, rel=0.01)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        ({"0": 2}, None, "names '0'"),
        ({0: -1}, None, "none negative"),
        ("auto", None, '"balanced" or a dict'),
        (dict.fromkeys(range(3), 0), None, "weight of zero"),
        (None, [[1, 1]] * 8, r"sample 0: its sample_weight has shape \(2,\)"),
        (None, [[1, 1, np.nan, 1]] * 8, "finite"),
    ],
)
def test_bad_weights_are_refused(class_weight, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        dm.CRF(class_weight=class_weight).fit(*chains(), sample_weight)
