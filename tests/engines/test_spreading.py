import itertools

import numpy as np
import pytest
from reference import as_edge_list, random_cut_model

import dualmrf as dm
from dualmrf.engines.cuts.graph import arcs_between, grid_graph, with_edges
from dualmrf.engines.cuts.maxflow import WALK
from dualmrf.engines.cuts.mincut import FlowSchedule, MinCut
from dualmrf.engines.cuts.spreading.rounds import spread_excesses
from dualmrf.map.cuts import BinaryView
from dualmrf.runtime.run import Limits

ALWAYS = FlowSchedule(nodes_per_thread=1, arcs_to_spread=0)
NEVER = FlowSchedule(arcs_to_spread=2**40, walk_per_node=2**40)
GATHERING = FlowSchedule(nodes_per_thread=1, arcs_to_spread=2**40, walk_per_node=0)
SHORTCUTS = pytest.mark.parametrize("schedule", [ALWAYS, GATHERING], ids=["spreading", "gathering"])
GRIDS = [((3000,), 2), ((90, 64), 4), ((70, 33), 8), ((400, 6), 8), ((60, 4, 6), 26), ((20, 40, 40), 6)]


def noisy_grid(seed, shape, neighbours, cost=None, **options):
    rng = np.random.default_rng(seed)
    offsets = dm.grid_offsets(len(shape), neighbours)
    weights = [5 / neighbours * rng.random(shape - np.abs(offset)) for offset in offsets]
    unary = rng.normal(size=(*shape, 2))
    return dm.grid(unary, cost or dm.Potts(), weights, neighbours=neighbours, **options)


def loaded(model):
    energy = BinaryView.of(model).energy
    cut = MinCut(energy.graph, Limits(threads=1))
    cut.load(energy)
    return cut


def assert_same_cut(model):
    plain = dm.minimize(model, "graph-cut", threads=1, schedule=NEVER)
    for threads, schedule in itertools.product([1, 2], [ALWAYS, GATHERING]):
        result = dm.minimize(model, "graph-cut", threads=threads, schedule=schedule)
        assert (result.status, result.energy, result.lower_bound) == (
            "optimal",
            plain.energy,
            plain.lower_bound,
        )
        assert (result.labels == plain.labels).all()


@pytest.mark.parametrize(("shape", "neighbours"), GRIDS)
def test_spreading_and_gathering_change_no_answer(shape, neighbours):
    mask = np.random.default_rng(0).random(shape) < 0.9
    assert_same_cut(noisy_grid(1, shape, neighbours))
    assert_same_cut(noisy_grid(2, shape, neighbours, [[0.1, 2.0], [0.0, 0.1]], mask=mask))
    assert_same_cut(as_edge_list(noisy_grid(3, shape, neighbours)))


@pytest.mark.parametrize("strong", [1e9, 1e200, np.inf])
def test_far_stronger_edges_and_costs_change_no_answer(strong):
    rng = np.random.default_rng(4)
    unary, weights = rng.normal(size=(60, 50, 2)), [rng.random((59, 50)), rng.random((60, 49))]
    unary[rng.random((60, 50)) < 0.02, 0] = strong
    weights[0][rng.random((59, 50)) < 0.05] = strong
    model = dm.grid(unary, dm.Potts(), weights)
    model.add_pairwise(rng.permutation(3000)[:80].reshape(-1, 2), [[0, strong], [0, 0]])
    assert_same_cut(model)
    assert_same_cut(as_edge_list(model))


@SHORTCUTS
def test_shortcuts_match_enumeration(schedule):
    for seed in range(200):
        case = random_cut_model(seed, is_counted=False)
        result = dm.minimize(case.model, "graph-cut", schedule=schedule)
        assert result.status == ("optimal" if case.optimum < np.inf else "infeasible"), seed
        assert result.energy == pytest.approx(case.optimum, rel=1e-12, abs=0)


@pytest.mark.parametrize("layout", [lambda model: model, as_edge_list])
@pytest.mark.parametrize(("shape", "neighbours"), GRIDS)
def test_spreading_finds_most_of_the_flow_on_any_thread_count(layout, shape, neighbours):
    model = layout(noisy_grid(5, shape, neighbours))
    one, three, solved = loaded(model), loaded(model), loaded(model)
    spread_excesses(one.graph, one.flow, 1)
    spread_excesses(three.graph, three.flow, 3)
    solved.solve()
    assert 0.85 * solved.flow_value() < one.flow_value() <= solved.flow_value()
    assert one.flow.residuals.min() == 0
    assert all(map(np.array_equal, one.flow, three.flow))


@pytest.mark.parametrize("shape", [(30_000,), (2, 15_000), (4000, 8)])
@pytest.mark.parametrize("weight", [100, 1e4])
def test_a_long_and_strongly_coupled_strip_takes_linear_work(shape, weight):
    model = dm.grid(np.random.default_rng(0).normal(size=(*shape, 2)), weights=weight)
    cut = loaded(model)
    cut.solve()
    assert cut._counters[WALK] < 60 * model.num_variables
    assert model.energy(cut.labels()) == pytest.approx(cut.bound(), rel=1e-9)


def test_the_arcs_between_blocks():
    edges = np.array([[0, 39], [3, 4], [25, 12], [30, 21]])
    graph, seams = with_edges(grid_graph(40, np.array([4, 1])), edges), np.array([14, 24])
    tails, arcs = arcs_between(graph, seams)
    pairs = [(node, node + step) for node in range(48) for step in (4, -4, 1, -1)]
    pairs += [*(edges + 4).tolist(), *(edges[:, ::-1] + 4).tolist()]
    blocks = seams.searchsorted(pairs, "right")
    assert sorted(tails) == sorted(np.array(pairs)[blocks[:, 0] != blocks[:, 1], 0])
    assert len(set(arcs)) == len(arcs)
    assert (graph.first_arcs.searchsorted(arcs, "right") - 1 == tails).all()


@pytest.mark.parametrize("cost", [dm.Potts(), dm.TruncatedLinear(0.5), dm.TruncatedQuadratic(7)])
def test_listed_distances_cost_what_their_tables_do(cost):
    rng = np.random.default_rng(6)
    unary, edges, weights = rng.normal(size=(30, 2)), np.argwhere(np.tri(30, k=-1))[::5], rng.random(87)
    bounds = []
    for given in cost, cost.table(2, 2):
        model = dm.Model([2] * 30)
        model.add_unary(range(30), unary)
        model.add_pairwise(edges, given, weights / 3)
        bounds.append(dm.minimize(model, "graph-cut").lower_bound)
    assert bounds[0] == pytest.approx(bounds[1], rel=1e-13)
