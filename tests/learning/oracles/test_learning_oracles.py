"""Each quick engine against the general one, and that and the max-product oracle against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from dualmrf.engines.dense.binary_grid import BinaryGrid
from dualmrf.engines.dense.chains import Chains
from dualmrf.engines.dense.pairs import PairEngine
from dualmrf.learning.oracles.grid_lp import GridLP
from dualmrf.learning.oracles.linear import labelling_oracle, linear_oracle
from dualmrf.learning.oracles.max_product import best_states
from dualmrf.learning.oracles.sum_product import converged_marginals, expected_score, log_domain_engine
from dualmrf.learning.samples.graph import SampleGraph, forbid, grid_rho
from dualmrf.learning.samples.inputs import Sample


def listed(size, *kinds):
    return Sample("graph", (size,), [], [np.array(each) for each in kinds])


def grid(*shape):
    return Sample("grid", shape, [])


def chain(length):
    return Sample("chain", (length,), [])


TREE = listed(6, [(3, 0)], [(1, 3, 2)], [(4, 1), (2, 5)])
LOOPY = listed(4, [(0, 1), (2, 1)], [(1, 2, 3)], [(3, 0), (0, 2)])
CYCLE = listed(5, [(0, 1), (2, 1), (2, 3), (3, 0)])  # and a node on its own
MAKERS = {
    "chains": lambda graph: Chains(graph.starts, graph.states, graph.weights),
    "grid": lambda graph: BinaryGrid(graph.samples[0].shape, grid_rho(graph.samples[0], graph.rho), 0.5),
    "pairs": lambda graph: PairEngine(graph.cliques()),
}


def random_scores(graph, rng, scale):
    scores = graph.new_values()
    scores[: graph.entries] = scale * rng.normal(size=graph.entries)
    return scores


def enumerated(graph, scores):
    """Every labelling's marginals, and its score."""
    labellings = itertools.product(range(graph.states), repeat=graph.size)
    points = np.array([graph.point_at(np.array(each)) for each in labellings])
    return points, (points * np.where(points > 0, scores, 0)).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "samples", "states", "rho"),
    [
        ("chains", [chain(5), chain(1), chain(3)], 9, None),
        ("chains", [chain(1)], 2, None),
        ("grid", [grid(16, 17)], 2, None),
        ("grid", [grid(17, 16)], 2, 0.3),
        ("grid", [grid(7, 6, 7)], 2, None),
        ("grid", [grid(16, 17)], 2, 1.0),
        ("pairs", [grid(3, 4), grid(2, 2)], 5, None),
        ("pairs", [CYCLE, CYCLE], 2, None),
        ("pairs", [CYCLE], 3, 1.0),
    ],
)
def test_a_quick_engine_equals_the_general_one_as_scores_change(name, samples, states, rho):
    graph, rng = SampleGraph(samples, states, rho, 0.5 + np.arange(len(samples))), np.random.default_rng(0)
    quick, general = MAKERS[name](graph), log_domain_engine(graph)
    allowed = rng.random((graph.size, states)) < 0.8
    allowed[np.arange(graph.size), rng.integers(states, size=graph.size)] = True
    for scale in 0, 0.5, 0.3:  # equal tables must not stay tied
        ours = random_scores(graph, rng, scale)
        forbid(ours, allowed)
        theirs = ours.copy()
        found, wanted = quick.infer(ours, 500), general.infer(theirs, 500)
        assert found.upper == pytest.approx(wanted.upper, rel=1e-8)
        assert graph.is_chain or found.entropy == pytest.approx(wanted.entropy, rel=1e-8)
        np.testing.assert_allclose(ours[: graph.entries], theirs[: graph.entries], atol=1e-7)


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("sample", [TREE, chain(4), listed(3, [(2, 0), (1, 2)])])
def test_marginals_are_exact_on_trees(sample, scale):
    graph, rng = SampleGraph([sample], 3, None, np.ones(1)), np.random.default_rng(0)
    for share in 0, 0.1, 0.2, 0.3, 0.5, 0.8:
        scores = random_scores(graph, rng, scale)
        scores[: graph.entries][rng.random(graph.entries) < share] = -np.inf
        (points, totals), (log_z, marginals) = (
            enumerated(graph, scores),
            converged_marginals(graph, scores, 1e-9),
        )
        assert log_z == pytest.approx(logsumexp(totals), rel=1e-10)
        wanted = np.exp(totals - log_z) @ points if log_z > -np.inf else 0
        np.testing.assert_allclose((marginals - wanted)[: graph.entries], 0, atol=1e-8)


@pytest.mark.parametrize("sample", [LOOPY, CYCLE])
def test_the_general_bound_holds_after_any_earlier_scores(sample):
    graph, rng = SampleGraph([sample], 3, None, np.ones(1)), np.random.default_rng(0)
    engine = log_domain_engine(graph)
    for scale in [1, 1e12, 0, 30, 1e4, 0.1] * 3:
        scores = random_scores(graph, rng, scale)
        log_z = logsumexp(enumerated(graph, scores)[1])
        assert log_z - 1e-12 * abs(log_z) <= engine.infer(scores, 1).upper < np.inf


@pytest.mark.parametrize(
    ("sample", "states"), [(TREE, 3), (chain(4), 3), (CYCLE, 2), (LOOPY, 3), (grid(2, 3), 2)]
)
def test_the_max_product_oracle(sample, states):
    graph, rng = SampleGraph([sample], states, None, np.ones(1), is_listed=True), np.random.default_rng(0)
    oracle, exact = linear_oracle(graph, None), labelling_oracle(graph, None, {})
    for _ in range(5):
        scores = random_scores(graph, rng, 1)
        best = enumerated(graph, scores)[1].max()
        assert graph.point_at(best_states(graph, scores.copy())) @ scores == pytest.approx(best)
        point, bound, _ = exact(-scores, 1)
        assert point @ scores == pytest.approx(best) == -bound
        point, bound, _ = oracle(-scores, 1)
        relaxed = point @ scores
        assert relaxed == pytest.approx(-bound)
        assert relaxed == pytest.approx(best) if sample is TREE else relaxed >= best - 1e-9


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
@pytest.mark.parametrize("sample", [grid(16, 17), grid(2, 33), grid(4, 5, 6)])
def test_a_grids_quick_direction_is_feasible_and_gains_half_of_the_best(sample, scale):
    graph, rng = SampleGraph([sample], 2, None, np.ones(1), is_listed=True), np.random.default_rng(0)
    allowed = np.ones((graph.size, 2), bool)
    allowed[::7, 0] = allowed[3::7, 1] = False
    scores, others = random_scores(graph, rng, scale), random_scores(graph, rng, 1)
    forbid(scores, allowed)
    forbid(others, allowed)
    point, best = converged_marginals(graph, others, 1e-9)[1], linear_oracle(graph, allowed)(-scores, 1).point
    target = point + GridLP(graph).direction(-scores, point)
    nodes, *tables = graph.views(target)
    assert target.min() > -1e-12 and not nodes[~allowed].any() and np.allclose(nodes.sum(axis=1), 1)
    for table, edges in zip(tables, graph.scopes(), strict=True):
        np.testing.assert_allclose(table.reshape(-1, 2, 2).sum(axis=2), nodes[edges[:, 0]], atol=1e-12)
        np.testing.assert_allclose(table.reshape(-1, 2, 2).sum(axis=1), nodes[edges[:, 1]], atol=1e-12)
    start, reached, most = (expected_score(scores, each) for each in (point, target, best))
    assert (start + most) / 2 <= reached <= most
    assert GridLP(graph).direction(-scores, best) is None
