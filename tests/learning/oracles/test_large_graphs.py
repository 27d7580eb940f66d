"""The route for one large sample with edges gives what the general one does."""

import numpy as np
import pytest

import dualmrf as dm
from dualmrf.learning.oracles import large_graphs
from dualmrf.learning.oracles.sum_product import converged_marginals
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.graph import forbid
from dualmrf.learning.samples.inputs import as_sample
from dualmrf.learning.schema import Schema

RNG = np.random.default_rng(0)
SAMPLES = {
    "shared": dm.GridFeatures(RNG.normal(size=(7, 9, 3))),
    "flat volume": dm.GridFeatures(RNG.normal(size=(4, 1, 5, 3))),
    "edge features": dm.GridFeatures(
        RNG.normal(size=(6, 5, 3)), [RNG.random((5, 5, 2)), RNG.random((6, 4, 2))]
    ),
    "graph": dm.GraphFeatures(
        RNG.normal(size=(12, 3)), RNG.permuted(np.argwhere(np.tri(12, k=-1))[::3], axis=1)
    ),
}


def batch_and_weights(name, states, scale):
    rng, sample = np.random.default_rng(1), as_sample(SAMPLES[name])
    possible = (rng.random((sample.size, states)) < 0.8) | (np.arange(states) == 1)
    schema = Schema(np.arange(states), 1, sample.signature, None)
    batch = SampleBatch([sample._replace(possible=possible)], schema, np.ones(1))
    weights = scale * rng.normal(size=schema.size)
    scores = batch.scores(weights)
    forbid(scores, batch.allowed())
    return batch, weights, scores


@pytest.mark.parametrize(("states", "scale"), [(3, 0.5), (9, 2)])
@pytest.mark.parametrize("name", SAMPLES)
def test_marginals_are_those_of_the_general_route(name, states, scale):
    batch, weights, scores = batch_and_weights(name, states, scale)
    wanted = batch.views(converged_marginals(batch, scores, 1e-9)[1])[0]
    np.testing.assert_allclose(large_graphs.marginals_of_nodes(batch, weights), wanted, atol=1e-4)
    assert large_graphs.marginals_of_nodes(batch, 1000 * weights) is None


@pytest.mark.parametrize("name", ["shared", "flat volume"])
def test_shared_tables_give_the_same_energy(name):
    batch, weights, scores = batch_and_weights(name, 4, 1)
    shared, listed = large_graphs.model_with_shared_tables(batch, weights), batch.model(-scores)
    for seed in range(5):
        labels = (np.random.default_rng(seed).random((batch.size, 4)) * batch.allowed()).argmax(axis=1)
        assert shared.energy(labels) == pytest.approx(listed.energy(labels))
