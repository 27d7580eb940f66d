"""The max-product oracle: a graph's best states."""

import contextvars
import math

from dualmrf.engines.dense.chains import Chains
from dualmrf.learning.samples.graph import SampleGraph
from dualmrf.learning.workers import unless_interrupted
from dualmrf.map.api import minimize
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.run import check_time


def best_states(graph: SampleGraph, scores: Floats) -> Ints | None:
    """Each node's state in the best labelling, or None if all are forbidden. It uses up `scores`."""
    if graph.is_chain:
        states = Chains(graph.starts, graph.states, graph.weights).best_states(scores)
        return states if states.min() >= 0 else None
    return best_labelling(graph.model(-scores))


def best_labelling(model: Model) -> Ints | None:
    """By the default solver, as part of the caller's run. None if it finds none that is allowed."""
    ours = contextvars.copy_context()  # a callback is otherwise part of no run
    found = minimize(model, threads=1, callback=lambda _: ours.run(check_time))
    return found.labels if unless_interrupted(found).energy < math.inf else None
