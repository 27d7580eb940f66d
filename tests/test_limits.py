"""Every method keeps to its limits on every kind of factor, wherever in its work they fall."""

import contextlib
import itertools
import signal
import tracemalloc

import numpy as np
import pytest
from reference import spin_glass

import dualmrf as dm
from dualmrf.map.api import METHODS
from dualmrf.probabilities.api import METHODS as MARGINALS
from dualmrf.runtime import memory, run

CALLS = [(dm.minimize, name) for name in METHODS] + [(dm.marginals, name) for name in MARGINALS]
KINDS = ["grid", "binary glass", "chain", "hard triples", "at most one", "area", "regions", "custom"]
REFUSALS = dm.UnsupportedModelError, dm.TooLargeError


def model_of(kind, side):
    rng, count = np.random.default_rng(0), side * side
    if kind == "binary glass":
        return dm.grid(
            rng.random((side, side, 2)), dm.Potts(), rng.normal(size=(2, side, side)), periodic=True
        )
    model = dm.grid(rng.random((count, 3) if kind == "chain" else (side, side, 3)), dm.Potts(), 0.4)
    scopes = rng.permutation(count)[: count // 12 * 12]
    if kind == "hard triples":
        model.add_factor(scopes.reshape(-1, 3), np.where(rng.random((3, 3, 3)) < 0.2, np.inf, 0))
    elif kind == "at most one":
        model.add_factor(scopes.reshape(-1, 6), dm.AtMostOne())
    elif kind == "area":
        model.add_factor(range(count), dm.Cardinality(np.where(np.arange(count + 1) < count // 4, 0, np.inf)))
    elif kind == "regions":
        model.add_factor(np.arange(count).reshape(-1, 100), dm.PnPotts(30), 3.0)
    elif kind == "custom":
        model.add_factor(range(side), dm.CustomFactor(lambda unary: unary.argmin(axis=1), lambda labels: 0))
    return model


@pytest.fixture
def ticking(monkeypatch):
    """A clock that gains a tenth of a second whenever it is read, so that limits fall at any step."""
    ticks = itertools.count()
    monkeypatch.setattr(run, "clock", lambda: next(ticks) / 10)


def check_bounds(model, result, best):
    if isinstance(result, dm.Result):
        assert result.lower_bound <= best.energy + 1e-9
        assert result.energy == model.energy(result.labels) >= best.lower_bound - 1e-9
    else:
        assert result.log_z_lower <= result.log_z <= result.log_z_upper >= -best.energy
        assert np.allclose(result.probabilities.sum(axis=-1), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_time_limit_can_fall_anywhere(kind, request):
    model, stopped = model_of(kind, 20), 0
    best = dm.minimize(model, max_iterations=5)
    request.getfixturevalue("ticking")
    for (solve, method), limit in itertools.product(CALLS, [0.4, 1, 2.5, 6, 15]):
        with contextlib.suppress(*REFUSALS):
            result = solve(model, method, time_limit=limit, threads=1)
            check_bounds(model, result, best)
            assert result.seconds < limit + 4, (method, limit)
            stopped += result.status == "time_limit"
    assert stopped >= 20


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "stop", [lambda: True, lambda: signal.raise_signal(signal.SIGINT)], ids=["True", "Ctrl-C"]
)
def test_a_callback_hears_from_every_step_and_can_end_it(kind, stop, request):
    model, stopped = model_of(kind, 20), 0
    best = dm.minimize(model, max_iterations=5)
    request.getfixturevalue("ticking")
    for (solve, method), patience in itertools.product(CALLS, [1, 8]):
        heard = [0.0]

        def callback(now, heard=heard, patience=patience):
            heard.append(now.seconds)
            return now.seconds > patience and stop()

        with contextlib.suppress(*REFUSALS):
            result = solve(model, method, callback=callback, threads=1)
            check_bounds(model, result, best)
            assert np.diff([*heard, result.seconds]).max() < 3, method
            assert heard[-1] <= patience or result.status in ("interrupted", "optimal", "exact"), method
            stopped += result.status == "interrupted"
    assert stopped >= 8


def within_memory(limit, solve, *arguments, **keywords):
    """The result, or None if it was refused. Either way the peak must keep to the limit."""
    result = None
    with contextlib.suppress(*REFUSALS):  # loads the kernels, which is not the solver's memory
        solve(*arguments, memory_limit=limit, **keywords)
    tracemalloc.start()
    with contextlib.suppress(*REFUSALS):
        result = solve(*arguments, memory_limit=limit, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * limit, (arguments[1:], limit)
    return result


def grid_with(factor, order):
    rng = np.random.default_rng(0)
    model = dm.grid(rng.random((60, 60, 2)), dm.Potts(), 0.4)
    model.add_factor(rng.permutation(3600).reshape(-1, order), factor)
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_no_method_passes_its_memory_limit(kind):
    model = model_of(kind, 60)
    results = [
        within_memory(limit, solve, model, method, max_iterations=1, time_limit=0.1)
        for (solve, method), limit in itertools.product(CALLS, [1e6, 4e6, 16e6])
    ]
    assert sum(result is not None for result in results) >= 2


@pytest.mark.parametrize(
    "factor",
    [dm.Cardinality(np.arange(11) % 3), dm.AtMostOne(), np.random.default_rng(0).random((2, 2, 2)) * 3],
)
def test_the_stages_of_auto_share_the_memory_limit(factor):
    model = grid_with(factor, getattr(factor, "ndim", 10))
    best, methods = dm.minimize(model, max_iterations=20), set()
    for limit in np.geomspace(6e6, 60e6, 9):
        if result := within_memory(limit, dm.minimize, model, max_iterations=20):
            check_bounds(model, result, best)
            assert result.energy < np.inf
            methods.add(result.method)
    assert "auto" in methods


def hard_triples(count, reach):
    """Each triple lies within `reach` consecutive variables. Zeros are feasible, but dear."""
    rng, model = np.random.default_rng(0), dm.Model([3] * count)
    model.add_unary(range(count), rng.normal(size=(count, 3)) + np.array([2, 0, 0]))
    steps = np.array([rng.choice(reach, 3, replace=False) for _ in range(count - reach)])
    tables = np.where(rng.random((len(steps), 3, 3, 3)) < 0.4, np.inf, 0)
    tables[:, 0, 0, 0] = 0
    model.add_factor(np.arange(len(steps))[:, None] + steps, tables)
    return model


def test_auto_proves_a_narrow_model_in_the_memory_that_exact_needs():
    model, proved = hard_triples(2000, 3), 0
    for limit in np.geomspace(2e6, 16e6, 8):
        if exact := within_memory(limit, dm.minimize, model, "exact"):
            result = within_memory(limit, dm.minimize, model)
            assert (result.status, result.energy) == ("optimal", pytest.approx(exact.energy))
            proved += 1
    assert 3 <= proved < 8


def test_hard_tables_are_annealed_when_the_stages_of_auto_do_not_fit():
    model = hard_triples(1500, 40)
    passes = dm.minimize(model, "trws")
    result = within_memory(7e6, dm.minimize, model, max_iterations=passes.iteration + 20)
    assert passes.energy == np.inf
    assert result.energy < 300  # a labelling that is only feasible costs about 1,000, and the best below -300


@pytest.mark.parametrize("order", [10, 3600])
def test_mean_field_counts_the_memory_of_factors_without_tables(order):
    model = grid_with(dm.Cardinality(np.arange(order + 1) % 3), order)
    limits = np.geomspace(2e6, 20e6, 12)
    results = [within_memory(limit, dm.marginals, model, "mean-field", max_iterations=2) for limit in limits]
    assert results[0] is None
    assert results[-1] is not None


def test_work_that_the_machine_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10**7)
    model = dm.grid(np.zeros((1500, 1000, 8), np.float32), dm.Potts(), 0.5)
    for solve, method in CALLS:
        with pytest.raises(dm.TooLargeError, match="only 10 MB of memory is free"):
            solve(model, method)


def test_ctrl_c_ends_highs():
    def interrupt_once_it_has_begun(now):
        if len(seen) and now.iteration == seen[-1]:  # only a long step reports the same iteration twice
            signal.raise_signal(signal.SIGINT)
        seen.append(now.iteration)

    seen = []
    assert dm.minimize(spin_glass(66), "lp", callback=interrupt_once_it_has_begun).status == "interrupted"
