"""A grid of Dask or Zarr arrays: what it reads, what it refuses, and its energy."""

import sys

import dask.array as da
import numpy as np
import pytest
import zarr
from tiled_grids import are_equal, noisy_costs, random_twins

import dualmrf as dm


@pytest.mark.parametrize("seed", range(15))
def test_the_energy_is_that_of_the_whole_grid(seed):
    whole, tiled = random_twins(seed)
    labels = np.random.default_rng(seed).integers(whole.max_labels, size=whole.shape)
    assert tiled.energy(da.from_array(labels, 3)) == pytest.approx(whole.energy(labels), abs=1e-10)
    assert tiled.compute().energy(labels) == whole.energy(labels)
    assert are_equal(tiled.variable_ids, whole.variable_ids)


def test_nothing_is_read_until_it_is_solved():
    def fail(block):
        raise OSError("read")

    huge = da.zeros((4000, 4000, 4000, 2), chunks=1000).map_blocks(fail, meta=np.zeros((0,) * 4))
    model = dm.grid(huge, weights=[huge[1:, ..., 0], 1, 1], mask=huge[..., 0])
    assert "64 tiles" in repr(model)
    with pytest.raises(dm.TooLargeError):
        model.compute()


def test_zarr_arrays_and_lazy_weights_make_tiles(tmp_path):
    unary, down = noisy_costs((20, 15)), np.random.default_rng(0).random((19, 15))
    stored = zarr.create_array(tmp_path / "unary", data=unary, chunks=(8, 8, 1))
    weights = zarr.create_array(tmp_path / "down", data=down, chunks=(10, 5))
    best = dm.minimize(dm.grid(unary, weights=[down, 0.5]))
    for costs in stored, unary:
        result = dm.minimize(dm.grid(costs, weights=[weights, 0.5]))
        assert result.labels.npartitions == 6 and are_equal(result.labels, best.labels)


def test_bad_numbers_are_named_by_their_place_in_the_whole_array():
    unary, weights, mask = np.zeros((9, 9, 2)), np.ones((8, 9)), np.ones((9, 9), bool)
    unary[7, 8, 1] = weights[5, 7] = np.nan
    with pytest.raises(ValueError, match=r"unary\[7, 8, 1\] is nan"):
        dm.minimize(dm.grid(da.from_array(unary, 3)))
    with pytest.raises(ValueError, match=r"weights\[0\]\[5, 7\] is nan"):
        dm.minimize(dm.grid(da.zeros((9, 9, 2), chunks=3), weights=[da.from_array(weights, 4), 1]))
    mask[7, 8] = mask[6, 7] = False
    model = dm.grid(da.from_array(unary, 3), weights=[weights, 1], mask=mask)
    assert dm.minimize(model).energy == 0
    with pytest.raises(ValueError, match="labels holds 2"):
        model.energy(np.full((9, 9), 2))


def test_what_tiles_cannot_do_is_refused(tmp_path):
    unary = da.zeros((6, 6, 2), chunks=3)
    model = dm.grid(unary)
    for call in (
        lambda: dm.grid(unary, periodic=True),
        lambda: dm.grid(unary, weights=np.inf),
        lambda: dm.grid(unary, [[0, np.inf], [1, 0]]),
        lambda: dm.minimize(dm.grid(unary, weights=[np.full((5, 6), np.inf), 1])),
        lambda: dm.minimize(model, "lp"),
        lambda: dm.marginals(model, "exact"),
        lambda: dm.write(model, tmp_path / "model.mrf"),
        lambda: dm.write(model, tmp_path / "model.uai"),
        lambda: dm.sample(model, 1),
        lambda: dm.best_labellings(model, 2),
        lambda: model.add_pairwise([[0, 7]], dm.Potts()),
        lambda: model.add_unary([0], [1, 2]),
        lambda: model.add_factor([0, 1, 2], dm.AtMostOne()),
        lambda: model.add_factor(np.arange(36).reshape(6, 6), dm.Linear(np.ones(36), high=3)),
        lambda: model.condition({0: 1}),
        lambda: model.with_unary(np.ones(72)),
        lambda: setattr(model, "constant", 5.0),
        lambda: setattr(model, "energy_limit", 5.0),
        lambda: dm.minimize(model)[0],
    ):
        with pytest.raises(ValueError, match=r"Dask or Zarr arrays|holds a Dask array"):
            call()
    with pytest.raises(ValueError, match=r"needs \(5, 6\)"):
        dm.grid(unary, weights=[da.ones((6, 6)), 1])
    with pytest.raises(ValueError, match=r"coefficients has shape \(36, 1\)"):
        model.add_factor(np.arange(36), dm.Linear(np.ones((36, 1)), high=3))
    with pytest.raises(TypeError, match="client is for a grid of Dask"):
        dm.minimize(model.compute(), client=object())
    with pytest.raises(TypeError, match="client must be"):
        dm.minimize(model, client="tcp://scheduler")


def test_without_dask_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r"pip install 'dualmrf\[dask\]'"):
        dm.grid(zarr.zeros((4, 4, 2)))
