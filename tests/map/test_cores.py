"""Cores that are tried early, and solved only where they have grown, against exact elimination."""

import itertools

import numpy as np
import pytest

import dualmrf as dm
from dualmrf.map.anytime import subproblem
from dualmrf.map.anytime.pieces import Core
from dualmrf.map.anytime.settings import AutoSettings
from dualmrf.model.reduction import reduce_model
from dualmrf.runtime.run import Limits


def band(seed, count=600):
    rng = np.random.default_rng(seed)
    labels, order = 3 + seed % 2, 2 + (seed % 3 == 0)
    model = dm.Model(np.full(count, labels))
    model.add_unary(np.arange(count), rng.normal(size=(count, labels)))
    for size in 2, order:
        steps = np.cumsum(rng.integers(1, 4, (count - 9, size)), axis=1)
        model.add_factor(
            np.arange(count - 9)[:, None] + steps, 0.5 * rng.normal(size=(count - 9, *[labels] * size))
        )
    return model


@pytest.mark.parametrize("fewest_for_early_cores", [0, 10**6])
def test_the_bounds_of_what_has_not_grown_hold_and_lead_to_a_proof(monkeypatch, fewest_for_early_cores):
    without_open, shrunk = Core._without_open, []

    def checked(core, piece, factors):
        rest = without_open(core, piece, factors)
        if rest is not None and rest is not piece:
            minimum = dm.minimize(rest.model(core._reparametrisation.model, core._unary), "exact").energy
            assert rest.floor <= minimum + 1e-13 * abs(minimum)
            shrunk.append(minimum - rest.floor)
        return rest

    monkeypatch.setattr(Core, "_without_open", checked)
    monkeypatch.setattr(subproblem, "_EARLY_CORE", (0.9, 1000))
    settings = AutoSettings(quick_elimination=-150_000, fewest_for_early_cores=fewest_for_early_cores)
    for seed in range(9):
        model = band(seed)
        optimum = dm.minimize(model, "exact").energy
        problem = subproblem.Subproblem(model, Limits(threads=1), settings, 1e-7)
        for _ in problem.steps():
            assert problem.bound <= optimum + 1e-10, seed
        assert optimum - 1e-7 <= problem.bound <= optimum + 1e-10, seed
        assert problem.value == pytest.approx(optimum, abs=1e-7)
    assert len(shrunk) >= 3 and max(shrunk) < 1e-7


def test_the_ascent_goes_on_if_an_early_core_is_not_scattered(monkeypatch):
    monkeypatch.setattr(subproblem, "_EARLY_CORE", (0.0, 0))
    settings = AutoSettings(quick_elimination=-150_000)
    late, early = (
        dm.minimize(band(1), threads=1, settings=settings._replace(fewest_for_early_cores=fewest))
        for fewest in (10**6, 0)
    )
    assert np.array_equal(late.history["lower_bound"], early.history["lower_bound"])


def bound_of_the_ascent(model, settings):
    problem = subproblem.Subproblem(model, Limits(threads=1), settings, 1e-7)
    stages = subproblem._Stages(problem, reduce_model(model))
    assert len(list(itertools.islice(stages._ascend(), 2000))) < 2000
    return problem.engine.bound()


@pytest.mark.parametrize("seed", range(3))
def test_early_cores_that_grow_together_leave_the_ascent_to_go_on(monkeypatch, seed):
    subproblems, rounds = Core.subproblems, []
    monkeypatch.setattr(Core, "subproblems", lambda core: rounds.append(core._rounds) or subproblems(core))
    monkeypatch.setattr(subproblem, "_SETTLED", 1.0)
    monkeypatch.setattr(subproblem, "_EARLY_CORE", (1.0, 1000))
    monkeypatch.setattr(subproblem, "_GROWN_EARLY_CORE", (1.0, 0))
    model, settings = band(seed), AutoSettings(largest_core=1.0)
    late = bound_of_the_ascent(model, settings)
    assert bound_of_the_ascent(model, settings._replace(fewest_for_early_cores=0)) >= late
    assert set(rounds) == {1}
