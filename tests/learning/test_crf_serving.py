"""The quick routes from attributes to tags, what a new process imports, and sklearn-crfsuite's names."""

import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import RandomizedSearchCV

import dualmrf as dm
from dualmrf.learning.samples.attribute_hashes import codes_of, hashed
from dualmrf.learning.samples.attributes import attribute_names, flattened

TAGS = ["O", "S-x", "B-x", "E-x", "S-y", "O", "O"]


def corpus(seed, words=30):
    rng = np.random.default_rng(seed)
    y = [TAGS[: rng.choice([0, 1, 2, 4, 5, 7])] for _ in range(25)]

    def token():
        return {
            "bias": 1.0,
            "w": f"é{rng.integers(words)}",
            "big": bool(rng.integers(2)),
            "size": rng.normal(),
        }

    return [[token() for _ in tags] for tags in y], y


@pytest.mark.parametrize(
    "options",
    [{}, {"allowed": "BIOES"}, {"hidden_states": 2, "symmetric": True}, {"all_possible_states": True}],
)
def test_all_three_routes_give_the_same_tags(options):
    crf, X = dm.CRF(max_iter=10, **options).fit(*corpus(0)), corpus(1, words=40)[0]
    X += [[["w:é3".encode(), "big"], ("w:é4", "new")], [{"w": ["é1", "é2"]}, {b"w": "é3", 0: 1.5}, {}]]
    for batch in X, X[:-2], X[-2:-1], [[]]:
        general = crf.predict(batch, known=[None] * len(batch))
        for is_compiled in False, True:
            assert crf._tagger.tag(batch, is_compiled) == general
    assert [crf.predict_single(x) for x in X] == crf.predict(X)


@pytest.mark.parametrize(
    "token",
    [
        {"a": "b:c", "": "", "é😀": "\0", "n": -1, "t": True, "f": False, "x": np.float32(0.5)},
        {"s": np.str_("1.5"), b"k": b"v\xff", "b": np.True_},
        {"lone \ud800": "\udcff", 3: 1.0, "nested": {"a": ["b", "c"]}},
        ["a:b:c", "é".encode(), np.str_("z")],
        ("a",),
        {"b", "a"},
        {},
    ],
)
def test_tokens_read_in_place_mean_what_they_spell(token):
    names, starts, values = flattened([token, token])
    assert all(map(np.array_equal, hashed([token, token]), (codes_of(names), starts, values)))
    assert list(attribute_names([[token], [token]])) == list(dict.fromkeys(names))
    assert len(set(codes_of(names))) == len(set(names))


def test_similar_names_have_different_hashes():
    names = ["".join(each) for length in range(9) for each in itertools.product("ab:\0", repeat=length)]
    assert len(set(codes_of(names).tolist())) == len(names)


def test_bad_tokens_are_refused():
    crf = dm.CRF().fit(*corpus(0))
    for token, message in (
        ({"size": np.nan}, "NaN"),
        ({"w": None}, "not None"),
        ("dog", "a token must be"),
        (["a", 1], "not 1"),
    ):
        with pytest.raises(ValueError, match=message):
            crf.predict_single([token])


def test_a_new_process_tags_with_numpy_alone_and_can_then_be_an_estimator(tmp_path):
    X, y = corpus(0)
    crf = dm.CRF(allowed="BIOES").fit(X, y)
    crf.save(tmp_path / "a.crf")
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(crf))
    code = f"""
import json, pickle, sys, dualmrf as dm
X, crf, pickled = {X!r}, dm.CRF.load("a.crf"), pickle.load(open("a.pickle", "rb"))
tags = [crf.predict(X), pickled.predict(X)]
loaded = sorted({{"numba", "scipy", "sklearn"}} & set(sys.modules))
tags.append([crf.predict_single(x) for x in X])
assert "numba" in sys.modules and "sklearn" not in sys.modules
from sklearn.base import BaseEstimator, clone
assert callable(type(clone(crf)).set_fit_request.__get__(crf, dm.CRF)) and isinstance(crf, BaseEstimator)
print(json.dumps([tags, loaded, repr(crf)]))
"""
    output = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE, check=True)
    assert json.loads(output.stdout) == [[crf.predict(X)] * 3, [], "CRF(allowed='BIOES')"]


def test_weights_by_name():
    crf = dm.CRF(allowed="BIOES").fit(*corpus(0))
    rows, columns = crf.attributes_.index, crf.classes_.tolist().index
    nodes, (table,) = crf.weights_
    assert len(crf.state_features_) == np.count_nonzero(nodes)
    assert all(
        nodes[rows(name), columns(tag)] == weight for (name, tag), weight in crf.state_features_.items()
    )
    assert all(table[columns(a), columns(b)] == weight for (a, b), weight in crf.transition_features_.items())
    assert ("B-x", "E-x") in crf.transition_features_ and ("B-x", "O") not in crf.transition_features_
    x = corpus(1)[0][1]
    assert crf.predict_marginals_single(x) == crf.predict_marginals([x])[0]


def test_a_search_may_keep_crfsuites_names():
    search = RandomizedSearchCV(dm.CRF(max_iter=5), {"c1": [0.25], "c2": [0.5]}, n_iter=1, cv=2)
    best = search.fit(*corpus(0)).best_estimator_
    assert (best.l1, best.l2) == (0.25, 1.0) and best.size_ > 0


def test_zeros_take_no_room_on_disk(tmp_path):
    rng = np.random.default_rng(0)
    crf = dm.CRF().fit([rng.normal(size=(5, 4000))], [range(5)])
    whole = crf.size_
    crf.weights_[0][rng.random((4000, 5)) < 0.98] = 0
    crf.save(tmp_path / "a.crf")
    assert (tmp_path / "a.crf").stat().st_size < whole / 15
    assert np.array_equal(dm.CRF.load(tmp_path / "a.crf").weights_[0], crf.weights_[0])


@pytest.mark.parametrize(
    "change", [{"l2": 5}, {"rho": 0.5}, {"symmetric": True}, {"class_weight": "balanced"}]
)
def test_a_certificate_is_not_saved_with_another_objective(change, tmp_path):
    crf = dm.CRF().fit(*corpus(0))
    crf.set_params(tol=0.5, decoding="map").save(tmp_path / "a.crf")
    assert dm.CRF.load(tmp_path / "a.crf").duality_gap_ == crf.duality_gap_ < np.inf
    crf.set_params(**change).save(tmp_path / "a.crf")
    loaded = dm.CRF.load(tmp_path / "a.crf")
    assert loaded.get_params() == crf.get_params() and loaded.duality_gap_ == loaded.objective_ == np.inf


def test_a_number_beyond_floats_is_refused_in_words():
    crf = dm.CRF().fit([[{"n": 1}, {"n": -1}]], [["a", "b"]])
    with pytest.raises(ValueError, match="too large for a float"):
        crf.predict_single([{"n": 10**400}])


def test_a_fit_needs_no_scikit_learn_and_saves_the_parameters_that_it_would_list(tmp_path):
    code = f"""
import sys, dualmrf as dm
crf = dm.CRF(l2=3, max_iter=2).fit([[["a"], ["b"]]], [["x", "y"]])
crf.save({str(tmp_path / "model")!r})
own = crf.get_params()
assert "sklearn" not in sys.modules
from sklearn.base import BaseEstimator
assert list(own.items()) == list(BaseEstimator.get_params(crf).items()) and own["l2"] == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)
