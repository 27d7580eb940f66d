"""A list of models in one call keeps the promises of one call for each."""

import numpy as np
import pytest
from reference import check_promises, constrained_model, random_model
from scipy.special import logsumexp

import dualmrf as dm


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
