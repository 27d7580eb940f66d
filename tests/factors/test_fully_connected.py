"""Fully connected terms: the energy, and every bound against enumeration or an exact cut."""

import contextlib
import itertools
import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

import dualmrf as dm
from dualmrf.map.api import METHODS
from dualmrf.probabilities.api import METHODS as MARGINALS


def pair_weights(features):
    kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
    return np.triu(kernel / np.sqrt(np.outer(kernel.sum(axis=0), kernel.sum(axis=0))), 1)


def small_case(seed):
    """A model of up to six cells with other factors of every sort, all its labellings, and their energies."""
    rng = np.random.default_rng(seed)
    count, scale = 2 + seed % 2, 10.0 ** rng.integers(-1, 2)
    unary = np.where(rng.random((2, 3, count)) < 0.08, np.inf, scale * rng.normal(size=(2, 3, count)))
    model = dm.grid(unary, weights=rng.choice([0, 0.4]), mask=np.arange(6).reshape(2, 3) != seed % 9)
    size = model.num_variables
    if seed % 3 == 0:
        model.add_pairwise([(0, 3), (1, 3)], np.where(rng.random((count, count)) < 0.3, np.inf, 0.2))
    if seed % 5 == 0:
        model.add_factor(range(size), dm.Cardinality(np.where(np.arange(size + 1) == 2, 0, np.inf)))
    labellings = np.array(list(itertools.product(range(count), repeat=size)))
    energies = np.array([model.energy(labels) for labels in labellings])
    for _ in range(rng.integers(1, 3)):
        features, weight = rng.normal(size=(size, 2)).astype(np.float32), rng.choice([-2, 0.5, 3, 12])
        table = rng.normal(size=(count, count)) if rng.random() < 0.4 else None
        table = table if table is None else table + table.T
        model.add_dense(features, weight, table)
        costs = (1 - np.eye(count) if table is None else table)[labellings[:, :, None], labellings[:, None]]
        energies += weight * (costs * pair_weights(features)).sum(axis=(1, 2))
    return model, labellings, energies


def picture(shape=(36, 40), labels=2, seed=0, edges=0.0, dtype=float):
    rng = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(shape), 0, -1)
    truth = places.sum(axis=-1) * labels // sum(shape)
    model = dm.grid((rng.normal(size=(*shape, labels)) - np.eye(labels)[truth]).astype(dtype), weights=edges)
    model.add_dense(places / 2, 1)
    model.add_dense(np.concatenate([places / 20, 3 * truth[..., None] + rng.normal(size=(*shape, 2))], -1), 3)
    return model


def matrix_of(model):
    (group,) = model.added_groups
    matrix = sum(weight * term.matrix() for term, weight in zip(group.terms, group.weights, strict=True))
    return matrix - np.diag(matrix.diagonal())


def test_the_energy_is_the_sum_over_pairs():
    for seed in range(30):
        model, labellings, energies = small_case(seed)
        assert [model.energy(labels) for labels in labellings[::7]] == pytest.approx(energies[::7], abs=1e-12)
    model, labels = picture(labels=3), np.random.default_rng(0).integers(3, size=36 * 40)
    unary = model.unary.reshape(-1, 3)[np.arange(len(labels)), labels].sum()
    assert model.energy(labels) == pytest.approx(
        unary + matrix_of(model)[labels[:, None] != labels].sum() / 2, rel=1e-13
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_lower_bound_holds(method):
    statuses = []
    for seed in range(60 if method in ("auto", "frank-wolfe") else 12):
        model, _, energies = small_case(seed)
        with contextlib.suppress(*[] if method in ("auto", "frank-wolfe") else [dm.UnsupportedModelError]):
            result = dm.minimize(model, method, max_iterations=None if seed % 4 else 3)
            assert (result.history["lower_bound"] <= energies.min() + 1e-11).all(), seed
            assert result.energy == model.energy(result.labels)
            assert result.status != "optimal" or result.energy == pytest.approx(energies.min()), seed
            assert method != "frank-wolfe" or (result.energy < np.inf) == (energies.min() < np.inf), seed
            statuses.append(result.status)
    assert statuses.count("optimal") >= {"auto": 42, "exact": 9}.get(method, 0)
    assert statuses


@pytest.mark.parametrize("method", MARGINALS)
def test_every_bound_on_log_z_holds(method):
    for seed in range(90 if method == "mean-field" else 8):
        model, _, energies = small_case(seed)
        result, log_z = dm.marginals(model, method, max_iterations=20), logsumexp(-energies)
        assert result.log_z_lower - 1e-11 <= log_z <= result.log_z_upper + 1e-11, seed
        assert method != "mean-field" or log_z == -np.inf or result.log_z_lower > log_z - 15, seed


def test_the_default_marginals_of_a_larger_model_lie_between_two_bounds():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        model = dm.grid(rng.normal(size=(7, 7, 2)), weights=rng.choice([0, 0.3, -0.3]))
        model.add_dense(rng.normal(size=(7, 7, 3)), rng.choice([-3, 2, 9]))
        model = model.condition(dict(enumerate(rng.integers(2, size=39).tolist())))
        result = dm.marginals(model)
        assert result.method == "mean-field"
        assert (
            -np.inf < result.log_z_lower <= dm.marginals(model, "exact").log_z <= result.log_z_upper < np.inf
        )


def test_the_bound_and_labels_of_a_picture_are_near_the_exact_cut():
    model = picture()
    result, best = dm.minimize(model), dm.minimize(model, "graph-cut")
    assert (result.method, best.status) == ("frank-wolfe", "optimal")
    unrefined = model.energy(model.unary.reshape(-1, 2).argmin(axis=1)) - best.energy
    assert 0 <= result.energy - best.energy + 1e-9 < 0.005 * unrefined
    assert 0 < best.energy - result.lower_bound < 0.4 * unrefined


@pytest.mark.parametrize(("labels", "dtype"), [(3, float), (50, float), (50, np.float32)])
def test_mean_field_takes_the_textbook_steps(labels, dtype):
    model = picture(labels=labels, dtype=dtype)
    matrix, unary = matrix_of(model), model.unary.reshape(-1, labels).astype(float)
    q = softmax(-unary, axis=1)
    for _ in range(3):
        q = softmax(matrix @ q - unary, axis=1)
    bound = -(q * (unary + np.log(q))).sum() - (matrix * (1 - q @ q.T)).sum() / 2
    result = dm.marginals(model, "mean-field", max_iterations=3)
    assert result.probabilities.reshape(q.shape) == pytest.approx(q, abs=1e-5 if labels > 3 else 1e-12)
    assert bound - 2e-4 * abs(bound) < result.log_z_lower <= bound
    assert (result.iteration, result.status) == (3, "iteration_limit")


def test_an_isolated_point_does_not_vote_for_itself():
    model = dm.Model([2] * 2000)
    model.add_unary(range(2000), [0, 0.5])
    model.add_dense(50 * np.random.default_rng(0).permutation(2000)[:, None] * [1, 2], 10)
    assert dm.marginals(model, "mean-field").probabilities[:, 0] == pytest.approx(softmax([0, -0.5])[0])


def test_limits_and_hard_constraints_hold_in_a_large_model():
    model = picture((70, 70), 3, edges=0.2).condition({0: 2})
    model.add_pairwise([(1, 2), (2, 3)], np.where(np.eye(3), np.inf, 0))
    model.add_factor(range(4900), dm.Cardinality(np.where(np.arange(4901) <= 500, 0, np.inf)))
    result, beliefs = dm.minimize(model), dm.marginals(model, max_iterations=15)
    assert result.lower_bound < result.energy == model.energy(result.labels) < np.inf
    assert 300 < beliefs.probabilities[..., 1].sum() <= 500.001
    assert beliefs.probabilities[0, 0, 2] == pytest.approx(1)
    assert -np.inf < beliefs.log_z_lower < beliefs.log_z_upper
    for solve, method in (dm.minimize, "trws"), (dm.minimize, "subgradient"), (dm.marginals, "trw"):
        with pytest.raises(dm.UnsupportedModelError, match="mean-field"):
            solve(model, method)


def test_threads_change_nothing():
    one, two = (
        dm.marginals(picture((150, 150), 4), "mean-field", max_iterations=3, threads=n) for n in (1, 2)
    )
    assert (one.probabilities == two.probabilities).all()
    assert one.log_z_lower == two.log_z_lower


def test_it_is_saved_and_pickled(tmp_path):
    model, labels = picture(labels=3), np.random.default_rng(0).integers(3, size=(36, 40))
    model.add_dense(np.random.default_rng(1).random((36, 40)) * 9, 2, dm.TruncatedLinear(2))
    dm.write(model, tmp_path / "model.mrf")
    for twin in dm.read(tmp_path / "model.mrf"), pickle.loads(pickle.dumps(model)):
        assert twin.energy(labels) == model.energy(labels)


@pytest.mark.parametrize("name", ["model.uai", "model.LG"])
def test_other_formats_list_the_pairs_or_say_why_not(tmp_path, name):
    model, labels = picture((6, 7), labels=3), np.random.default_rng(0).integers(3, size=42)
    dm.write(model, tmp_path / name)
    assert dm.read(tmp_path / name).energy(labels) == pytest.approx(model.energy(labels))
    with pytest.raises(dm.FormatError, match=r"write a \.mrf"):
        dm.write(picture((70, 70)), tmp_path / name)


def test_features_far_from_the_origin_keep_their_precision():
    points, labels = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2
    model = dm.Model([2] * 30)
    model.add_dense(points + 5e7)
    assert model.energy(labels) == pytest.approx(pair_weights(points)[labels[:, None] != labels].sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((2, 3, 4)),), r"features have shape \(2, 3, 4\), but need \(3, 4\)"),
        ((np.full((3, 4, 1), np.nan),), r"features\[0, 0, 0\] is nan"),
        ((np.zeros((3, 4, 1)), np.inf), "weight must be a finite number"),
        ((np.zeros((3, 4, 1)), np.eye(2)), "give a table as cost"),
        ((np.zeros((3, 4, 1)), 1, [[0, 1], [2, 0]]), "symmetric"),
        ((np.zeros((3, 4, 1)), 1, np.eye(3)), "2 labels need"),
        ((np.zeros((3, 4, 1)), 1, [[0, np.inf], [np.inf, 0]]), "finite"),
    ],
)
def test_bad_terms_are_refused(arguments, message):
    model = dm.grid(np.zeros((3, 4, 2)), weights=0)
    with pytest.raises(ValueError, match=message):
        model.add_dense(*arguments)
    assert model.num_factors == 0
