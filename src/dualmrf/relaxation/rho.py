"""The weights ρ, between the factors as the user added them and those of the reduced model."""

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.model.factor_views import matching_factors
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction
from dualmrf.relaxation.forest_weights import Weighting, balanced_weighting, given_weighting
from dualmrf.runtime.arrays import Floats


def checked_rho(model: Model, rho: ArrayLike | None, least: float = 1e-12) -> Floats | None:
    """The user's ρ as an array, of shape () or (factors,), or None. Raises ValueError below `least`."""
    if rho is None:
        return None
    values = np.array(as_numbers(rho, "rho"), float)
    count = sum(map(len, model.factor_scopes())) if values.ndim else 0  # listing a grid's edges is slow
    if values.ndim and values.shape != (count,):
        raise ValueError(
            f"rho must be a number, or one for each of the {count} factors on two or more variables, "
            f"not of shape {values.shape}"
        )
    if not ((values >= least) & (values <= 1e6)).all():
        raise ValueError(
            "rho must be finite and positive, since messages divide by it; method='frank-wolfe' takes 0 too"
        )
    return values


def first_weighting(
    model: Model, reduction: Reduction, graph: Hypergraph, given: Floats | None, threads: int = 1
) -> Weighting:
    """Weights for the factors of `graph`, the reduced model's: from `checked_rho`, or else by default."""
    if given is None and model.lattice and not model.added_groups:
        given = np.array(1 / len(model.lattice.offsets))  # the lines along each direction are a forest
    if given is None:
        return balanced_weighting(graph, threads)
    if given.ndim == 0:
        return given_weighting(graph, np.full(graph.num_factors, given))
    # Factors that were merged add their weights. Those that stand in for a counting factor get the least.
    matches = matching_factors(model, reduction)
    rho = np.bincount(matches[matches >= 0], given[matches >= 0], graph.num_factors).astype(float)
    is_matched = np.isin(np.arange(len(rho)), matches)
    rho = rho.clip(max=given.max(initial=1))
    return given_weighting(graph, np.where(is_matched, rho, given.min(initial=1)))


def original_rho(model: Model, reduction: Reduction, rho: Floats) -> Floats:
    """One for each of the user's factors. Those that were merged share their weight."""
    matches = matching_factors(model, reduction)
    return np.append(rho / np.bincount(matches + 1, minlength=len(rho) + 1)[1:].clip(min=1), 1.0)[matches]
