"""Building models, and taking them from other libraries."""

from functools import partial

import networkx as nx
import numpy as np

import dualmrf as dm
from benchmarks.paths.inputs import blobs, graph, scene


def _pgmpy_chain(count):
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork(edges := [(at, at + 1) for at in range(count // 10)])
    network.factors += [DiscreteFactor(edge, [2, 2], [2, 1, 1, 2]) for edge in edges]
    return partial(dm.from_pgmpy, network)


def _dimod_chain(count):
    import dimod

    couplings = {(at, at + 1): (-1) ** at for at in range(count - 1)}
    return partial(dm.from_dimod, dimod.BinaryQuadraticModel({}, couplings, 0, "SPIN"))


def _one_by_one(count):
    def build():
        model = dm.Model([2] * count)
        for at in range(count // 10):
            model.add_factor([at, at + 1, at + 2], dm.Clause([0, 1, at % 2]), 1.0)
        return model.energy(np.zeros(count, int))

    return build


def _naming(count):
    model, names, labels = graph(count), [f"v{at}" for at in range(count)], np.zeros(count, int)

    def name():
        model.set_names(names, [list("abcd")] * count)
        return model.named(labels)

    return name


PATHS = {
    "build a grid": lambda n: partial(dm.grid, blobs(n, 8), dm.Potts()),
    "build a graph": lambda n: partial(graph, n),
    "add_factor, a tenth as many calls": _one_by_one,
    "condition": lambda n: partial(graph(n).condition, dict.fromkeys(range(0, n, 10), 0)),
    "energy": lambda n: partial(graph(n).energy, np.zeros(n, int)),
    "copy": lambda n: graph(n).copy,
    "factor_scopes": lambda n: graph(n).factor_scopes,
    "set_names and named": _naming,
    "costs_from_probabilities": lambda n: partial(dm.costs_from_probabilities, scene(n, 8)[2]),
    "from_pgmpy, a tenth as many": _pgmpy_chain,
    "from_networkx": lambda n: partial(dm.from_networkx, nx.cycle_graph(n), 3),
    "from_dimod": _dimod_chain,
}
