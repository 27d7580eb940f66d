"""scikit-learn's contract, and the inputs that CRFsuite, pandas and Dask users bring."""

import numpy as np
import pandas as pd
import pytest
from crf_data import chains, flat
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.utils import ClassifierTags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import dualmrf as dm


class Classifier(ClassifierMixin, dm.CRF):
    """Declares itself one before it is fitted, so that the checks for classifiers run too."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags = ClassifierTags(multi_label=True)
        return tags


NOT_APPLICABLE = {
    "check_classifiers_classes": "it uses -1 as a class, which here means unknown",
    "check_class_weight_classifiers": "it needs an intercept; test_crf_weighting compares with scikit-learn",
}


@pytest.mark.filterwarnings("ignore")  # the checks provoke them
@parametrize_with_checks([Classifier(tol=1e-12)], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_columns_must_be_those_of_the_fit(tmp_path):
    check_dataframe_column_names_consistency("CRF", dm.CRF())
    X, y = chains()
    frames = [pd.DataFrame(x, columns=list("abc")) for x in X]
    dm.CRF().fit(frames, y).save(tmp_path / "a.crf")
    crf = dm.CRF.load(tmp_path / "a.crf")
    assert (crf.n_features_in_, crf.feature_names_in_.tolist()) == (3, list("abc"))
    assert crf.score(frames, y) == crf.score(X, y)
    with pytest.raises(ValueError, match="'b' in place of 'a'"):
        crf.predict([frames[0][list("bac")]])
    assert not hasattr(crf.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("labels", [2, 3])
def test_multi_label_data_in_scikit_learns_tools(labels):
    X = np.random.default_rng(0).normal(size=(60, labels)).round()
    y = 1 * (X > 0)
    assert flat(dm.CRF().fit(sparse.coo_matrix(X), sparse.csr_matrix(y))) == pytest.approx(
        flat(dm.CRF().fit(X, y))
    )
    chances = cross_val_predict(dm.CRF(), X, y, cv=2, method="predict_proba")
    assert chances.shape == y.shape and ((chances > 0.5) == y).mean() > 0.9
    for targets in y, y[:, 0]:
        assert (
            cross_val_score(dm.CRF(), X, targets, cv=2, scoring="roc_auc", error_score="raise").min() > 0.95
        )


@pytest.mark.parametrize("cv", [2, LeaveOneOut()])
def test_cross_val_predict_on_sentences_of_any_lengths(cv):
    y = [list("ab"), list("ba"), list("ab"), list("abb"), list("b"), list("ba")]
    X = [[{"word": tag} for tag in tags] for tags in y]
    assert cross_val_predict(dm.CRF(0.1), X, y, cv=cv).tolist() == y
    found = dm.CRF(0.1).fit(X, y).predict(X)
    assert found == y and "".join(np.concatenate(found)) == "abbaababbbba"
    assert np.shape(found[:3]) == (3, 2)


WORDS, TAGS = [["né", "runs"], ["runs", "né", "né"]], [["N", "V"], ["V", "N", "N"]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [[{b"w": word.encode()} for word in words] for words in WORDS],
        lambda: [[[f"w:{word}".encode()] for word in words] for words in WORDS],
        lambda: (({"w": word} for word in words) for words in WORDS),
        lambda: pd.Series([np.array([{"w": word} for word in words]) for words in WORDS]),
    ],
    ids=["bytes in dicts", "bytes in lists", "generators", "arrays in a series"],
)
def test_every_form_of_a_sentence_means_the_same(make):
    plain = [[{"w": word} for word in words] for words in WORDS]
    wanted = dm.CRF().fit(plain, TAGS)
    assert dm.CRF().fit(make(), iter(TAGS)).predict_marginals(plain) == wanted.predict_marginals(make())
    assert wanted.predict_marginals(make()) == wanted.predict_marginals(plain)


def test_padding_is_unknown_and_doubtful_numbers_are_refused():
    X = [np.eye(4)]
    padded = dm.CRF().fit(X, [[0, 1, 1, -100]])
    assert padded.objective_ == dm.CRF().fit(X, [[0, 1, 1, -1]]).objective_
    assert padded.score(X, [[0, 1, -100, -100]]) == 1
    for classes in [-100, 0, 100], [-2, 0, 2]:
        assert dm.CRF().fit(X, [[*classes, 0]]).classes_.tolist() == classes
    with pytest.raises(ValueError, match="class or padding"):
        dm.CRF().fit(X, [[0, 1, 1, -999]])
    with pytest.raises(ValueError, match="looks like a class"):
        dm.CRF().fit(X, [[-2, -1, 0, 1]])


def test_a_chain_is_tagged_with_its_best_path():
    y = [["B-x", "I-x"]] * 8 + [["B-y", "I-y"]] * 6 + [["O", "B-z"]] * 5 + [["O", "O"]] * 5
    X = [[["first"], ["second"]]] * len(y)
    crf = dm.CRF(l2=0.01).fit(X, y)
    assert crf.predict(X[:1]) == [["B-x", "I-x"]] and crf.predict(X[:1], "marginals") == [["O", "I-x"]]


def test_a_samples_model_takes_evidence_by_class_or_by_number():
    x = [["a"], ["b"]]
    model = dm.CRF().fit([x], [["1", "0"]]).model(x)
    assert model.named(dm.minimize(model.condition({0: "0", 1: 1})).labels) == {0: "0", 1: "1"}
    with pytest.raises(ValueError, match="has the states"):
        model.condition({0: "2"})
    numbered = dm.CRF().fit([x], [[1, 7]]).model(x)
    assert dm.minimize(numbered.condition({0: 1})).labels[0] == 1


@pytest.mark.filterwarnings("ignore")  # Dask's own, about ports and sockets
def test_samples_that_are_already_on_the_cluster():
    import dask
    from dask.distributed import Client

    X, y = chains(3)
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options) as client:
        held = client.scatter(X)
        items = [held[0], dask.delayed(np.array)(held[1]), client.persist(dask.delayed(np.array)(X[2]))]
        crf = dm.CRF(tol=1e-8).fit(items, y, client=client)
        assert crf.score(items, y) == crf.score(X, y)
    assert crf.objective_ == pytest.approx(dm.CRF(tol=1e-8).fit(X, y).objective_)
