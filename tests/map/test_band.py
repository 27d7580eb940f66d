"""Persistency on grids never loses the optimum."""

import dataclasses

import numpy as np
import pytest

import dualmrf as dm
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.map.auto import auto
from dualmrf.map.band.class_cuts import Contests
from dualmrf.map.band.solver import BandSolver
from dualmrf.model.lazy_grid import LazyGrid
from dualmrf.runtime.run import Limits, Run


def random_grid(seed):
    """Thin enough for exact inference, with ties, forbidden labels, masks and every kind of edge cost."""
    rng = np.random.default_rng(seed)
    shape, neighbours = [((12, 5), 4), ((10, 4), 8), ((8, 2, 2), 6), ((5, 2, 2), 26)][seed % 4]
    labels = rng.integers(2, 5)
    unary = rng.choice([1, 4, 30]) * rng.random((*shape, labels))
    unary[..., 1:][rng.random((*shape, labels - 1)) < 0.1] = np.inf
    weights = [rng.random(shape - np.abs(offset)) for offset in dm.grid_offsets(len(shape), neighbours)]
    costs = [dm.Potts(), dm.Potts(), 2 - 2 * np.eye(labels), dm.TruncatedLinear(2), dm.TruncatedQuadratic(5)]
    cost = [*costs, rng.normal(size=(labels, labels))][rng.integers(6)]
    if seed % 3 == 0:
        unary, weights = unary.round(), [(2 * each).round() for each in weights]
    if seed % 7 == 0:
        weights[0] = -weights[0]
    mask = rng.random(shape) < 0.9 if seed % 5 == 0 else None
    return dm.grid(unary, cost, weights, mask=mask, neighbours=neighbours)


def test_the_optimum_survives():
    fixed = []
    for seed in range(150):
        model = random_grid(seed)
        solver, optimum = BandSolver(LazyGrid.of(model), Limits()), dm.minimize(model, "exact").energy
        solver.fix()
        for labels, gap, is_optimal in solver.finish(Run(Limits()), auto):
            energy = model.energy(labels.reshape(model.shape))
            assert energy - gap <= optimum + 1e-10, seed
            assert not is_optimal or energy == pytest.approx(optimum, abs=1e-9), seed
        assert is_optimal
        fixed.append(1 - len(solver.rest) / labels.size)
    assert 0.3 < np.mean(fixed) < 0.9


@pytest.mark.parametrize("cost", [dm.Potts(), dm.TruncatedLinear(2)])
@pytest.mark.parametrize("labels", [2, 5])
def test_auto_proves_the_same_with_a_band_as_without(cost, labels):
    rng = np.random.default_rng(labels)
    truth = np.indices((150, 150))[0] * labels // 150
    unary = 22 * (truth[..., None] != np.arange(labels)) + 3 * rng.normal(size=(150, 150, labels))
    model = dm.grid(unary, cost, 0.7, mask=rng.random((150, 150)) < 0.99)
    banded, plain = dm.minimize(model), dm.minimize(model, settings=AutoSettings(fewest_for_band=np.inf))
    assert banded.state is None is not plain.state
    assert banded.status == plain.status == "optimal"
    assert banded.lower_bound <= plain.energy == pytest.approx(banded.energy, rel=1e-13)


def test_no_cut_keeps_its_old_prices_when_time_runs_out():
    grid = LazyGrid.of(dm.grid(np.random.default_rng(0).random((12, 12, 2)), dm.Potts(), 0.1))
    prices, margins = np.array([0, 0.5]), np.ones(2)
    solver, fresh = BandSolver(grid, Limits(), None, margins, True), BandSolver(grid, Limits(), prices)
    solver.fix()
    with Run(Limits(time_limit=0)) as run:
        solver.set_prices(prices)
    solver.fix()
    fresh.fix()
    assert run.status == "time_limit" and (solver.labels == fresh.labels).all()


@pytest.mark.parametrize("labels", [2, 9, 30])
def test_classes_that_share_a_pass_get_their_own_costs(labels):
    rng = np.random.default_rng(labels)
    unary, prices = rng.integers(4, size=(200, 100, labels)).astype(float), rng.integers(2, size=labels) / 2
    unary[..., 1:][rng.random((200, 100, labels - 1)) < 0.3] = np.inf
    contests = Contests(LazyGrid.of(dm.grid(unary, dm.Potts())), None, prices, Limits())
    costs = unary.reshape(-1, labels) + prices
    for label in [*range(0, labels, 3), 1, 1]:
        pairs = np.column_stack([np.delete(costs, label, axis=1).min(axis=1), costs[:, label]])
        assert np.array_equal(contests.take(label), pairs - costs.min(axis=1, keepdims=True))


@pytest.mark.parametrize("keeps_flows", [False, True])
@pytest.mark.parametrize("shape", [(700, 3), (530, 2, 2)])
def test_the_optimum_survives_many_classes(shape, keeps_flows):
    rng = np.random.default_rng(0)
    truth = np.indices(shape)[0] // 12 % 12
    model = dm.grid(2.0 * (truth[..., None] != np.arange(12)) + 3 * rng.random((*shape, 12)), dm.Potts(), 2)
    solver = BandSolver(LazyGrid.of(model), Limits(), keeps_flows=keeps_flows)
    solver.fix()
    *_, (labels, _, is_optimal) = solver.finish(Run(Limits()), auto)
    best = dm.minimize(model, settings=AutoSettings(fewest_for_band=np.inf))
    assert is_optimal and best.status == "optimal" and len(solver.rest) < labels.size / 2
    assert model.energy(labels.reshape(shape)) == pytest.approx(best.energy, rel=1e-12)


def test_many_cuts_follow_prices_and_strokes_as_new_ones_would():
    rng, known = np.random.default_rng(0), np.full(900, -1)
    truth = np.indices((30, 30)).sum(axis=0) // 5
    unary = 4.0 * (truth[..., None] != np.arange(12)) + 3 * rng.random((30, 30, 12))
    grid = dataclasses.replace(LazyGrid.of(dm.grid(unary, dm.Potts(), 1.5)), known=known)
    prices, margins, stroke = rng.random(12) / 2, np.ones(12), np.arange(400, 410)
    kept, fresh = (BandSolver(grid, Limits(), None, margins, True) for _ in range(2))
    kept.fix()
    known[stroke] = 3
    for solver in kept, fresh:
        solver.paint(stroke, 3)
        solver.set_prices(prices)
        solver.fix()
    is_fixed = ~np.isin(np.arange(900), fresh.rest)
    assert np.array_equal(kept.rest, fresh.rest) and is_fixed.mean() > 0.3
    assert np.array_equal(kept.labels[is_fixed], fresh.labels[is_fixed])
