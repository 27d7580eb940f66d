"""The paths that only large models take, against those of small ones."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import dualmrf as dm
from dualmrf.engines.network.visiting import visiting_order
from dualmrf.engines.strips.ascent import GridAscent
from dualmrf.engines.strips.potts import suits_rounding
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.model.reduction import reduce_model
from dualmrf.runtime.run import Limits


def blobs(shape, labels, seed=0):
    rng = np.random.default_rng(seed)
    smooth = gaussian_filter(rng.normal(size=(*shape, labels)), 3, axes=range(len(shape)))
    return smooth / smooth.std() + rng.normal(size=smooth.shape)


def bound_after(model, passes, threads=1, in_floats=False):
    ascent = GridAscent(model, Limits(threads=threads))
    if in_floats:  # as any warm start is
        ascent.resume(ascent.state)
    for count in passes:
        ascent.sweep(count)
    return ascent.bound_and_decode()


@pytest.mark.parametrize(("shape", "labels"), [((150, 170), 41), ((40, 30, 35), 24)])
def test_sixteen_bits_follow_float32(shape, labels):
    rng, unary = np.random.default_rng(1), 1e-3 * blobs(shape, labels)
    unary[..., 1:][rng.random(unary[..., 1:].shape) < 0.1] = np.inf
    unary[..., 2] += 1e4
    weights = [1e-3 * rng.uniform(0, 2, shape - np.abs(offset)) for offset in dm.grid_offsets(len(shape))]
    model = dm.grid(unary, dm.Potts(), weights, mask=rng.random(shape) < 0.95)
    assert suits_rounding(model.lattice)
    bound, labels = bound_after(model, [10])
    before, exact = (bound_after(model, [passes], in_floats=True)[0] for passes in (9, 10))
    assert 0 < abs(bound - exact) < 0.05 * (exact - before)
    other_bound, other_labels = bound_after(model, [1, 6, 3], threads=2)
    assert other_bound == bound and np.array_equal(other_labels, labels)


@pytest.mark.parametrize("weight", [1e-4, 30.0, 1e4, 1e7])
def test_sixteen_bits_lose_little_at_any_strength_of_smoothing(weight):
    model = dm.grid(1e3 + blobs((160, 160), 40), dm.Potts(), weight)
    first, second = (bound_after(model, [passes], in_floats=True)[0] for passes in (1, 2))
    assert bound_after(model, [2])[0] >= second - 0.05 * (second - first) - 1e-12 * second


def test_sixteen_bits_give_way_to_a_proof():
    unary = np.full((160, 160, 40), 50.0)
    unary[..., :2] = blobs((160, 160), 2)
    result = dm.minimize(dm.grid(unary, dm.Potts(), 0.4), "trws")
    optimum = dm.minimize(dm.grid(unary[..., :2], dm.Potts(), 0.4), "graph-cut").energy
    assert result.status == "optimal"
    assert result.lower_bound <= optimum + 1e-9 and result.energy == pytest.approx(optimum, rel=1e-6)


def test_sixteen_bits_are_only_for_potts_costs_of_similar_weights():
    unary, uneven = np.zeros((160, 160, 40)), np.ones((159, 160))
    uneven[3, 3] = 1e6
    assert not suits_rounding(dm.grid(unary, dm.TruncatedLinear(2), 1.0).lattice)
    assert not suits_rounding(dm.grid(unary, dm.Potts(), (uneven, np.ones((160, 159)))).lattice)


def band(count, labels, steps=(1, 2), fields=1.0, coupling=0.5):
    rng, model = np.random.default_rng(0), dm.Model(np.full(count, labels))
    model.add_unary(np.arange(count), fields * rng.normal(size=(count, labels)))
    edges = np.concatenate([np.stack([np.arange(count - step), np.arange(step, count)], 1) for step in steps])
    model.add_pairwise(edges, coupling * rng.normal(size=(len(edges), labels, labels)))
    return model


def is_in_order(model):
    return np.array_equal(visiting_order(model, model.tables())[0], np.arange(model.num_variables))


def test_only_bands_with_local_evidence_are_cut_into_stretches():
    assert not is_in_order(band(9000, 3))
    assert is_in_order(band(9000, 3, steps=[1]))
    assert is_in_order(band(9000, 3, fields=0))
    hard = band(9000, 3)
    hard.add_pairwise([[0, 1]], np.where(np.eye(3), np.inf, 0))
    assert is_in_order(hard)


@pytest.mark.parametrize("labels", [3, 4])
def test_stretches_bound_the_exact_answers(labels):
    model = band(9001, labels)
    optimum, exact = dm.minimize(model, "exact").energy, dm.marginals(model, "exact")
    one, two = (dm.minimize(model, "trws", max_iterations=30, threads=threads) for threads in (1, 2))
    assert one.lower_bound == two.lower_bound and np.array_equal(one.labels, two.labels)
    assert 1.01 * optimum < one.lower_bound <= optimum <= one.energy + 1e-9 < 0.99 * optimum
    soft = dm.marginals(model, "trw")
    assert soft.status == "converged" and soft.log_z_lower <= exact.log_z <= soft.log_z_upper
    assert soft.log_z_upper == pytest.approx(soft.log_z, rel=1e-8)


@pytest.mark.parametrize("labels", [3, 4])
def test_many_small_tables_are_exact_on_a_chain(labels):
    rng, count = np.random.default_rng(0), 1204
    model, tables = dm.Model(np.full(count, labels)), 3 * rng.normal(size=(count - 1, labels, labels))
    tables[:, 1:, 1:][rng.random(tables[:, 1:, 1:].shape) < 0.3] = np.inf
    edges = np.stack([np.arange(count - 1), np.arange(1, count)], axis=1)
    model.add_pairwise(edges, tables, rng.uniform(0.5, 2, count - 1))
    exact, found = dm.marginals(model, "exact"), dm.marginals(model, "bp")
    assert found.log_z == pytest.approx(exact.log_z, rel=1e-11)
    np.testing.assert_allclose(found.probabilities, exact.probabilities, atol=1e-9)
    assert dm.minimize(model, "trws").lower_bound == pytest.approx(dm.minimize(model, "exact").energy)


def test_a_large_band_gives_one_answer_on_any_threads():
    model = band(30_000, 4, steps=(1, 4), coupling=0.5)
    optimum = dm.minimize(model, "exact").energy
    settings = AutoSettings(small_component=12)
    for threads in 1, 2:
        result = dm.minimize(model, threads=threads, settings=settings)
        assert result.status == "optimal" and result.lower_bound <= optimum + 1e-8
        assert result.energy == pytest.approx(optimum, rel=1e-6)
    one, two = (dm.marginals(model, "trw", max_iterations=3, threads=threads) for threads in (1, 2))
    assert one.log_z_upper == two.log_z_upper and np.array_equal(one.probabilities, two.probabilities)


@pytest.mark.parametrize("labels", [5, 8, 11])
@pytest.mark.parametrize("scale", [1e-9, 1, 2000])
def test_soft_potts_and_shared_potentials_are_exact_on_a_tree(labels, scale):
    rng, count = np.random.default_rng(0), 60
    unary = scale * rng.normal(size=(count, labels))
    unary[:, 1:][rng.random((count, labels - 1)) < 0.1] = np.inf
    edges = np.stack([rng.integers(np.arange(1, count)), np.arange(1, count)], axis=1)
    for cost in dm.Potts(), rng.normal(size=(labels, labels)):
        model = dm.Model(np.full(count, labels))
        model.add_unary(np.arange(count), unary)
        model.add_pairwise(edges, cost, scale * rng.choice([0.1, 0.5, 2], count - 1))
        exact, found = dm.marginals(model, "exact"), dm.marginals(model, "trw")
        assert found.log_z_lower <= exact.log_z <= found.log_z_upper
        assert found.log_z_upper == pytest.approx(exact.log_z, rel=1e-9)
        np.testing.assert_allclose(found.probabilities, exact.probabilities, atol=1e-8)


def test_repeated_distances_add_their_weights():
    rng, model = np.random.default_rng(0), dm.Model([9, 9, 9, 12])
    edges = [[0, 1], [1, 0], [1, 2], [3, 2], [2, 3], [0, 1], [3, 0]]
    for cost in dm.Potts(), dm.TruncatedLinear(3), dm.TruncatedQuadratic(3), dm.Potts():
        model.add_pairwise(edges, cost, rng.random(len(edges)))
    for given in model, model.condition({1: 4}):
        reduction = reduce_model(given)
        for labels in rng.integers(reduction.model.num_labels, size=(50, reduction.model.num_variables)):
            assert reduction.model.energy(labels) == pytest.approx(given.energy(reduction.expand(labels)))
    (group,) = reduce_model(model).model.added_groups
    assert group.as_distances() and len(group) == 4 * 3
