"""Spanning forests and their rooting, against a plain greedy search."""

import numpy as np
import pytest

from dualmrf.model.hypergraph import Hypergraph


def greedy_forest(scopes, gains, count):
    """The chosen factors, and the least variable of each variable's tree."""
    trees, chosen = np.arange(count), []
    for factor in np.argsort(-gains, kind="stable"):
        joined = trees[scopes[factor]]
        if len(set(joined)) == len(joined):
            trees[np.isin(trees, joined)] = joined.min()
            chosen.append(factor)
    return sorted(chosen), trees


@pytest.mark.parametrize("orders", [(2,), (3,), (1, 2, 2, 2, 3, 5)])
def test_each_chosen_factor_hangs_from_a_variable_that_was_reached_before(orders):
    for seed in range(30):
        rng, count = np.random.default_rng(seed), 40
        scopes = [rng.choice(count, rng.choice(orders), replace=False) for _ in range(2 * seed)]
        graph, gains = Hypergraph.of([each[None] for each in scopes], count), rng.random(len(scopes))
        chosen, trees = greedy_forest(scopes, gains, count)
        slots, reached = graph.rooted_forest(gains), set(trees)
        assert sorted(graph.factors[slots]) == chosen
        assert np.array_equal(np.flatnonzero(graph.parent_slots(gains)), np.sort(slots))
        for slot in slots:
            scope = set(scopes[graph.factors[slot]])
            assert scope & reached == {graph.variables[slot]}
            reached |= scope
