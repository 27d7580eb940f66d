"""Tiled grids on threads, against the same models in memory."""

import dask.array as da
import numpy as np
import pytest
from tiled_grids import are_equal, check_answer, noisy_costs, random_twins, twins

import dualmrf as dm


@pytest.mark.parametrize("seed", range(25))
def test_both_routes_keep_their_promises(seed):
    whole, tiled = random_twins(seed)
    best, merged = dm.minimize(whole), dm.minimize(tiled, threads=1)
    assert best.status == merged.status == "optimal"
    check_answer(whole, merged, best.energy)
    check_answer(whole, dm.minimize(tiled, "trws", max_iterations=4, threads=1), best.energy)


def test_a_rest_that_is_too_large_is_merged_in_blocks():
    whole, tiled = twins(noisy_costs((96, 96)), 12, weights=1.0)
    best, result = dm.minimize(whole), dm.minimize(tiled, memory_limit=4e5)
    assert result.status == "optimal" and result.iteration > 2
    check_answer(whole, result, best.energy)


def test_doubt_inside_a_tile_is_settled_there():
    whole, tiled = twins(noisy_costs((200, 400), 3, 0.5), 200, dm.TruncatedLinear(2), 0.06)
    best, result = dm.minimize(whole), dm.minimize(tiled, memory_limit=1e7)
    assert result.status == "optimal" and result.method == "auto"
    check_answer(whole, result, best.energy)


def test_messages_and_moves_close_most_of_the_gap_whatever_the_threads():
    whole, tiled = twins(noisy_costs((60, 60), 16, 0.5), (25, 30, -1), dm.TruncatedLinear(3), 0.25)
    best = dm.minimize(whole, max_iterations=100)
    one, two = (dm.minimize(tiled, threads=threads) for threads in (1, 2))
    assert (one.method, one.status) == ("trws", "converged") and one.gap < 2e-3 * abs(one.energy)
    assert (one.energy, one.lower_bound) == (two.energy, two.lower_bound)
    check_answer(whole, one, best.energy)


def test_tiles_without_cells_edges_or_labels():
    unary, mask = noisy_costs((8, 8)), np.ones((8, 8), bool)
    mask[:4] = False
    for keywords in {"mask": mask}, {"mask": ~np.ones((8, 8), bool)}, {"weights": 0}:
        whole, tiled = twins(unary, ((3, 0, 1, 4), (4, 4), (2,)), **keywords)
        assert are_equal(dm.minimize(tiled).labels, dm.minimize(whole).labels)
    unary[4, 3] = np.inf
    for method in "auto", "trws":
        assert dm.minimize(twins(unary, 4)[1], method).status == "infeasible"


@pytest.mark.parametrize("method", ["auto", "trws"])
def test_a_run_that_is_cut_short_still_has_the_energy_of_its_labels(method):
    def interrupt(progress):
        raise KeyboardInterrupt

    whole, tiled = twins(noisy_costs((24, 24)), 8)
    best = dm.minimize(whole)
    for status, keywords in [
        ("time_limit", {"time_limit": 0}),
        ("iteration_limit", {"max_iterations": 0}),
        ("iteration_limit", {"max_iterations": 1}),
        ("interrupted", {"callback": lambda progress: True}),
        ("interrupted", {"callback": interrupt}),
    ]:
        result = dm.minimize(tiled, method, **keywords)
        assert result.status == status and result.energy < np.inf
        check_answer(whole, result, best.energy)
    assert dm.minimize(tiled, method, start=best, max_iterations=1).energy == pytest.approx(best.energy)


def test_labels_are_stored_without_reading_the_costs_again(tmp_path):
    reads = []
    unary = da.from_array(noisy_costs((16, 16)), 8).map_blocks(
        lambda x: reads.append(1) or x, meta=np.zeros((0,) * 3)
    )
    result = dm.minimize(dm.grid(unary))
    result.labels.to_zarr(tmp_path / "labels")
    assert len(reads) == 4 and result.labels.dtype == np.int8


def test_a_checkpoint_resumes_the_same_costs_and_ignores_others(tmp_path):
    unary, folder = noisy_costs((32, 32)), tmp_path / "notes"
    tiled = twins(unary, 8)[1]
    dm.minimize(tiled, checkpoint=folder, max_iterations=1)
    files = {path: path.stat().st_ino for path in folder.iterdir()}
    min(files).write_bytes(b"damaged")
    unary[20:24, 20:24] *= -1
    whole, changed = twins(unary, 8)
    result = dm.minimize(changed, checkpoint=folder)
    assert sum(path.stat().st_ino != number for path, number in files.items()) == 2
    assert result.status == "optimal" and result.energy == pytest.approx(dm.minimize(whole).energy)
    first = dm.minimize(tiled, "trws", checkpoint=folder, max_iterations=6, tol=0).history["lower_bound"]
    assert dm.minimize(tiled, "trws", checkpoint=folder, max_iterations=1).lower_bound > first[2]


@pytest.mark.parametrize(
    ("count", "limits"),
    [
        (2, [(1, 0, 400)]),
        (2, [(1, 1200, 1200)]),
        (2, [(0, 300, 300, 0.01)]),
        (3, [(0, 0, 200), (2, 700, 900)]),
    ],
)
def test_an_area_limit_is_met_at_nearly_the_least_energy(count, limits):
    mask = np.random.default_rng(0).random((40, 40)) < 0.95
    tiled = twins(noisy_costs((40, 40), count), 20, weights=0.3, mask=mask)[1]
    for limit in limits:
        tiled.limit_area(*limit)
    whole, result = tiled.compute(), dm.minimize(tiled)
    assert result.gap < 0.01 * abs(result.energy) < np.inf
    assert tiled.energy(result.labels) == pytest.approx(result.energy)
    check_answer(whole, result, dm.minimize(whole, max_iterations=30).energy)


def test_messages_alone_price_an_area_too():
    tiled = twins(noisy_costs((40, 40)), 20, weights=0.3)[1]
    tiled.limit_area(1, 0, 400)
    result = dm.minimize(tiled, "trws")
    assert result.labels.sum() <= 400 and result.gap < 0.01 * abs(result.energy)


def test_a_factor_on_all_cells_can_state_an_area_limit():
    for factor in dm.Linear(np.ones(64), high=10), dm.Cardinality(np.where(np.arange(65) <= 10, 0, np.inf)):
        whole, tiled = twins(noisy_costs((8, 8)), 4, weights=0.2)
        for model in whole, tiled:
            model.add_factor(model.variable_ids.ravel(), factor)
        result = dm.minimize(tiled)
        assert result.labels.sum() <= 10
        check_answer(whole, result, dm.minimize(whole).energy)
    tiled.limit_area(0, 0, 20)
    assert dm.minimize(tiled).status == "infeasible"
