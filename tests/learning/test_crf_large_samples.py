"""One sample that is large enough to be worked on in parts."""

import numpy as np
import pytest
from crf_data import flat
from scipy.sparse import csr_array

import dualmrf as dm
from dualmrf.engines.dense.dissection import dissect
from dualmrf.learning.oracles.sum_product import log_domain_engine, quick_engine
from dualmrf.learning.samples.graph import SampleGraph
from dualmrf.learning.samples.inputs import Sample
from dualmrf.learning.samples.linear import add_sums, find_scores
from dualmrf.learning.samples.pairs import ALL_PAIRS
from dualmrf.runtime.parts import parts_of, sharing


def grid_edges(side, shuffles):
    edges = np.concatenate(Sample("grid", (side, side), []).scopes())
    return np.random.default_rng(0).permutation(side**2)[edges] if shuffles else edges


@pytest.mark.parametrize("shuffles", [False, True])
def test_no_edge_joins_two_parts_of_a_dissection(shuffles):
    edges = grid_edges(100, shuffles)
    order, parts, (begin, end) = dissect(edges, 10_000, 1e7)
    assert sorted(order) == list(range(10_000)) and len(parts) == 4 and end - begin < 500
    part_of = np.full(10_000, -1)
    for number, (first, last) in enumerate(parts):
        part_of[order[first:last]] = number
    tails, heads = part_of[edges.T]
    assert ((tails == heads) | (tails < 0) | (heads < 0)).all()


@pytest.mark.parametrize("count", [0, 1, 31, 33, 1001])
def test_parts_cover_their_loop(count):
    assert [at for part in parts_of(count, 1e9) for at in range(*part)] == list(range(count))


@pytest.mark.parametrize(("shape", "states"), [((451, 447), 2), ((35, 77, 76), 2), ((181, 179), 3)])
def test_engines_in_parts_equal_the_general_one(shape, states):
    graph = SampleGraph([Sample("grid", shape, [])], states, None, np.ones(1))
    ours = np.zeros_like(graph.new_values())
    ours[: graph.entries] = 0.03 * np.random.default_rng(0).normal(size=graph.entries)
    theirs = ours.copy()
    with sharing(2, 1):
        found, wanted = quick_engine(graph).infer(ours, 6), log_domain_engine(graph).infer(theirs, 6)
    assert found == pytest.approx(wanted, rel=1e-8)
    assert np.abs(ours - theirs)[: graph.entries].max() < 1e-6


@pytest.mark.parametrize(("kind", "states"), [(np.asarray, 2), (np.asarray, 5), (csr_array, 3)])
def test_products_in_parts(kind, states):
    rng = np.random.default_rng(0)
    dense = rng.random((300_001 if kind is csr_array else 1_500_001, 10))
    weights, scores, sums = rng.random((10, states)), np.empty((len(dense), states)), np.ones(10 * states)
    with sharing(2, 1):
        find_scores(kind(dense), weights.ravel(), ALL_PAIRS, scores)
        add_sums(kind(dense), scores, ALL_PAIRS, sums)
    assert np.allclose(scores, dense @ weights) and np.allclose(sums, 1 + (dense.T @ scores).ravel())


@pytest.mark.parametrize(("side", "states", "is_listed"), [(460, 2, False), (180, 3, True)])
def test_the_fit_does_not_depend_on_the_threads(side, states, is_listed):
    rng = np.random.default_rng(0)
    y = rng.integers(states, size=(side, side))
    pixels = np.eye(states)[y] + rng.normal(size=(side, side, states))
    x = dm.GridFeatures(pixels)
    if is_listed:
        x, y = dm.GraphFeatures(pixels.reshape(-1, states), grid_edges(side, True)), y.ravel()
    one, two = (dm.CRF(max_iter=3, n_jobs=count).fit([x], [y]) for count in (1, 2))
    assert np.array_equal(flat(one), flat(two)) and one.objective_ == two.objective_
