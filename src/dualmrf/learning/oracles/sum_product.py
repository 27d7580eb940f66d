"""The sum-product oracle: the reweighted log Z and the marginals of a graph of samples."""

import functools
import math
from collections.abc import Callable

import numpy as np

from dualmrf.engines.dense.binary_grid import BinaryGrid
from dualmrf.engines.dense.chains import Chains
from dualmrf.engines.dense.engine import Engine, WithFallback
from dualmrf.engines.dense.general import GeneralEngine
from dualmrf.engines.dense.log_chains import LogChains
from dualmrf.engines.dense.pairs import PairEngine
from dualmrf.learning.samples.graph import SampleGraph, grid_rho, is_binary_grid
from dualmrf.learning.workers import unless_interrupted
from dualmrf.probabilities.api import marginals
from dualmrf.runtime.arrays import Floats, dot

_SWEEPS = 15, 15, 30, 60, 120, 240, 480


def quick_engine(graph: SampleGraph) -> Engine:
    """The quickest engine for the graph. It may raise OverflowError for scores of some hundreds."""
    if graph.is_chain:
        return Chains(graph.starts, graph.states, graph.weights)
    if graph.forbids_pairs:
        return GeneralEngine(graph.cliques())
    first = graph.samples[0]
    if len(graph.samples) == 1 and is_binary_grid(first, graph.states, graph.rho):
        grid = BinaryGrid(first.shape, grid_rho(first, graph.rho), float(graph.weights[0]))
        return WithFallback(grid, functools.partial(_clique_engine, graph))
    return _clique_engine(graph)


def log_domain_engine(graph: SampleGraph) -> Engine:
    """An engine for scores of any size that can be added up."""
    if graph.is_chain:
        return LogChains(graph.starts, graph.states, graph.weights)
    return GeneralEngine(graph.cliques())


def _clique_engine(graph: SampleGraph) -> Engine:
    cliques = graph.cliques()
    is_pairwise = all(block.shape[1] == 2 for block in cliques.scopes)
    return PairEngine(cliques) if is_pairwise else GeneralEngine(cliques)


def converged_marginals(
    graph: SampleGraph, scores: Floats, tolerance: float,
    is_enough: Callable[[Floats, Floats], bool] | None = None, budget: int | None = None,
) -> tuple[float, Floats]:  # fmt: skip
    """The reweighted log Z, and marginals laid out like the scores, which may hold -inf.

    Sweeps go on until no probability moves by `tolerance`, or until `is_enough` holds for the marginals
    after half of the sweeps and after all of them, or up to a `budget`. The value is an upper bound if ρ
    gives one. It is -inf, and a sample's marginals are zero, if it is found to have no labelling left.
    """
    forbids = scores.min() == -np.inf
    if forbids and graph.views(scores)[0].max(axis=1).min() == -np.inf:
        return -math.inf, np.zeros_like(scores)
    engine = WithFallback(quick_engine(graph), functools.partial(log_domain_engine, graph))
    before = None
    for sweeps in _SWEEPS if budget is None else [budget]:
        values = scores.copy()
        upper, entropy = engine.infer(values, sweeps)
        if entropy is None or (before is not None and np.abs(values - before).max() < tolerance):
            break
        if before is not None and is_enough and is_enough(before, values):
            break
        before = values
    if forbids:
        values[scores == -np.inf] = 0
    if entropy is None or upper < math.inf:
        return upper, values
    return entropy + expected_score(scores[: graph.entries], values[: graph.entries]), values


def marginals_with_factors(graph: SampleGraph, scores: Floats) -> Floats:
    """(nodes, states) for one sample with factors of its own, which only `dm.marginals` can take."""
    found = unless_interrupted(marginals(graph.model(-scores), threads=1))
    if found.log_z == -math.inf:
        raise ValueError("a sample's own factors forbid every labelling")
    return found.probabilities


def expected_score(scores: Floats, probabilities: Floats) -> float:
    """Their inner product, in which a score of -inf counts only if it has a probability."""
    return dot(np.where(probabilities > 0, scores, 0), probabilities)
