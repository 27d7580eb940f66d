"""A list of models in one call keeps the promises of one call for each."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from reference import check_promises, constrained_model, random_model
from scipy.special import logsumexp

import dualmrf as dm
from dualmrf.map import api
from dualmrf.map.lists import minimize_together
from dualmrf.model.union import Union
from dualmrf.probabilities.lists import marginals_together
from dualmrf.runtime.run import Limits, Run


def chain(seed, unary=0.0, table=0.0):
    """With random costs, except for the first unary cost and the first entry of the table."""
    rng, model = np.random.default_rng(seed), dm.Model([3] * 6)
    costs, pairwise = rng.random((6, 3)), rng.random((3, 3))
    costs[0, 0], pairwise[0, 0] = unary, table
    model.add_unary(range(6), costs)
    model.add_pairwise([(at, at + 1) for at in range(5)], pairwise, rng.normal(size=5))
    return model


@pytest.mark.parametrize("seeds", [range(450), range(0, 450, 7)], ids=["all sizes of cost", "ordinary costs"])
def test_answers_match_enumeration(seeds):
    cases = [*map(random_model, seeds), constrained_model(1)]
    models = [case.model for case in cases]
    for case, result, beliefs in zip(cases, dm.minimize(models), dm.marginals(models), strict=True):
        alone = dm.marginals(case.model)
        check_promises(case, result)
        assert result.history["energy"][-1] == result.energy
        slack = 1e-13 * case.model.largest_cost()
        assert beliefs.log_z_lower - slack <= logsumexp(-case.energies) <= beliefs.log_z_upper + slack
        assert beliefs.status == alone.status
        assert beliefs.probabilities == pytest.approx(alone.probabilities, abs=1e-9)


def test_grids_names_and_wide_models_can_be_mixed():
    rng = np.random.default_rng(0)
    named = dm.Model([2, 3])
    named.set_names(["rain", "wind"], [["no", "yes"], ["calm", "breeze", "gale"]])
    named.add_unary(["wind"], [1, 0, 2])
    clique = dm.Model([2] * 20)
    clique.add_pairwise(np.transpose(np.triu_indices(20, 1)), dm.Potts(), rng.normal(size=190))
    masked = dm.grid(rng.random((4, 5, 3)), dm.TruncatedLinear(2), 0.3, mask=rng.random((4, 5)) < 0.8)
    models = (named, clique, masked, dm.Model([]), dm.grid(rng.random((9, 9, 2))))
    results = dm.minimize(models)
    assert results[0]["wind"] == "breeze"
    for model, result, beliefs in zip(models, results, dm.marginals(models), strict=True):
        assert result.status == "optimal"
        assert model.energy(result.labels) == pytest.approx(dm.minimize(model).energy) == result.energy
        assert beliefs.probabilities == pytest.approx(dm.marginals(model).probabilities)


def test_keywords_reach_every_model():
    models = [random_model(seed).model for seed in (7, 14)]
    assert dm.minimize([]) == []
    assert [each.method for each in dm.minimize(models, "trws")] == ["trws"] * 2
    assert all(each.factors is not None for each in dm.marginals(models, factors=True))
    best = dm.minimize(models)
    assert [each.energy for each in dm.minimize(models, start=best, max_iterations=0)] == pytest.approx(
        [each.energy for each in best]
    )
    assert {each.status for each in dm.marginals(models, time_limit=0)} == {"time_limit"}
    with pytest.raises(ValueError, match="start must be a list"):
        dm.minimize(models, start=best[0])
    with pytest.raises(TypeError, match="Model, not int"):
        dm.minimize([models[0], 3])


def test_stopping_one_model_stops_the_rest():
    models = [dm.grid(np.random.default_rng(seed).random((30, 30, 4))) for seed in range(3)]
    assert [each.status for each in dm.minimize(models, "mplp", callback=lambda _: True)] == [
        "interrupted"
    ] * 3


def test_a_grid_in_tiles_can_be_listed():
    unary = np.random.default_rng(0).random((6, 6, 2))
    models = [dm.grid(each, dm.Potts(), 0.1) for each in (unary, da.from_array(unary, chunks=3))]
    whole, tiled = dm.minimize(models)
    assert tiled.energy == pytest.approx(whole.energy)
    whole, tiled = dm.marginals(models)
    assert tiled.log_z_lower <= whole.log_z <= tiled.log_z_upper


def test_each_start_is_checked_and_kept_as_it_would_be_alone():
    models = [dm.Model([2, 2])] * 3
    results = dm.minimize(models, start=[[1, 0], None, [0, 1]])
    assert [each.labels.tolist() for each in results] == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(ValueError, match="start must be"):
        dm.minimize(models, start=[None, [0, 1, 0], None])
    with pytest.raises(TypeError, match="start must be"):
        dm.marginals(models, start=results)


@pytest.mark.parametrize("odd", [{"unary": 1e-200}, {"table": 1e-200}, {"unary": -1e30}, {"table": -1e30}])
def test_odd_costs_do_not_slow_the_other_models(odd):
    models = [*map(chain, range(20)), chain(20, **odd)]
    for together in minimize_together, marginals_together:
        assert together(models, Run(Limits())).keys() >= set(range(20))


def test_a_union_bounds_the_negative_costs_of_each_part():
    models = [random_model(seed).model for seed in range(100)]
    models = [model for model in models if model.has_only_tables and model.num_variables]
    for model, gain in zip(models, Union(models).largest_gains(), strict=True):
        assert gain <= model.largest_gain() * (1 + 1e-12)
        for labels in np.random.default_rng(0).integers(model.num_labels, size=(20, model.num_variables)):
            terms = [model.unary[model.label_starts[:-1] + labels]]
            terms += [group.costs(labels) for group in model.groups()]
            assert -np.minimum(np.concatenate(terms), 0).sum() <= gain * (1 + 1e-12)


def test_a_model_with_many_labels_does_not_widen_the_others():
    models = [dm.Model([900]), *[dm.Model([2] * 30)] * 300]
    dm.marginals(models[:2])
    tracemalloc.start()
    results = dm.marginals(models, memory_limit=2e7, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7
    assert all(each.probabilities.flags.c_contiguous for each in results)


def test_ctrl_c_between_two_models_keeps_the_answers(monkeypatch):
    calls, is_tiled = iter(range(100)), api.is_tiled

    def interrupting(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return is_tiled(*arguments)

    monkeypatch.setattr(api, "is_tiled", interrupting)
    results = dm.minimize([*map(chain, range(4))], "trws")
    assert [each.status for each in results] == ["optimal"] * 2 + ["interrupted"] * 2
