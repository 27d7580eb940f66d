"""Costs of wildly different sizes, in the grid engine and in the general one."""

import tracemalloc

import numpy as np
import pytest
from reference import as_edge_list

import dualmrf as dm

UNARY = np.random.default_rng(0).random((24, 24, 4))
POTTS = 1 - np.eye(4)
LAYOUTS = pytest.mark.parametrize("layout", [lambda model: model, as_edge_list], ids=["grid", "edges"])


@LAYOUTS
def test_a_huge_forced_cost_does_not_excuse_a_gap(layout):
    unary = np.floor(10 * UNARY)
    plain = dm.minimize(dm.grid(unary, dm.Potts(), 3))
    unary[0, 0] += 1e15
    result = dm.minimize(layout(dm.grid(unary, dm.Potts(), 3)))
    assert result.status != "optimal" or result.energy - 1e15 <= plain.energy


@pytest.mark.parametrize(
    ("cost", "weights"),
    [
        (dm.Potts(), (np.where(np.eye(23, 24), 1e60, 0.2), 0.2)),
        (np.where(np.eye(4, k=1), 1e300, POTTS), 0.2),
        (dm.TruncatedLinear(0), 1e50),
        (dm.TruncatedLinear(1e-31), 1),
        (POTTS * 0, 1e100),
        (POTTS * 1e300, 0.2e-300),
    ],
)
def test_grids_beyond_float32_do_as_well_as_edge_lists(cost, weights):
    model = dm.grid(UNARY, cost, weights)
    result, listed = dm.minimize(model, "trws"), dm.minimize(as_edge_list(model), "trws")
    assert (result.energy, result.lower_bound) == pytest.approx((listed.energy, listed.lower_bound), rel=1e-3)


@LAYOUTS
@pytest.mark.parametrize("method", ["trws", "mplp++"])
def test_a_start_at_another_scale_does_no_harm(layout, method):
    start = dm.minimize(layout(dm.grid(UNARY * 1e20, dm.Potts(), 0.2e20)), method)
    model = layout(dm.grid(UNARY, dm.Potts(), 0.2))
    cold, warm = dm.minimize(model, method), dm.minimize(model, method, start=start)
    assert warm.lower_bound == pytest.approx(cold.lower_bound, rel=1e-3)


def test_a_forbidden_label_keeps_an_edge_small():
    model = dm.Model([3000, 3000])
    model.add_pairwise([(0, 1)], dm.Potts())
    model.add_unary([0], [np.inf] + [0] * 2999)
    dm.minimize(model, "trws")
    tracemalloc.start()
    assert dm.minimize(model, "trws").energy == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_huge_table_does_not_excuse_a_gap_without_unary_costs():
    model = dm.Model([2] * 3)
    model.add_pairwise([(0, 1), (1, 2), (0, 2)], np.eye(2) * 1.3)
    model.add_pairwise([(0, 1)], np.full((2, 2), 1e14))
    assert dm.minimize(model, "trws").status != "optimal"


@pytest.mark.parametrize("huge", [1e15, 1e30])
def test_a_huge_cost_that_pins_most_variables_excuses_no_gap(huge):
    rng = np.random.default_rng(0)
    unary = 0.3 * rng.normal(size=(60, 10, 10, 2))
    unary[8:] = 0, huge
    weights = [rng.random(np.subtract((60, 10, 10), offset)) - 0.5 for offset in dm.grid_offsets(3)]
    result = dm.minimize(dm.grid(unary, dm.Potts(), weights), time_limit=0.5, threads=1)
    assert result.status != "optimal" or result.gap < 1e-6
