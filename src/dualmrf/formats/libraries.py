"""Models from pgmpy and NetworkX, with their variables' and states' names. Neither is imported."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.certificate.round_off import SUM_NOISE
from dualmrf.factors.base import Cost
from dualmrf.factors.checks import as_costs, as_numbers
from dualmrf.factors.distance import Potts
from dualmrf.formats.assembly import costs_of_potentials
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints


def from_pgmpy(network: Any) -> Model:
    """The model of a discrete Bayesian network, Markov network or factor graph. Costs are -log of values."""
    is_bayesian = hasattr(network, "get_cpds")
    factors = [each.to_factor() for each in network.get_cpds()] if is_bayesian else network.get_factors()
    states: dict[Hashable, list[Hashable]] = {}
    for factor in factors:
        for name in factor.variables:
            if set(states.setdefault(name, list(factor.state_names[name]))) != set(factor.state_names[name]):
                raise ValueError(f"the factors disagree about the states of {name!r}")
    bare = set(network.nodes) - {each.variable for each in network.get_cpds()} if is_bayesian else set()
    if bare:
        raise ValueError(f"{next(iter(bare))!r} has no conditional distribution")
    nodes = dict.fromkeys([*network.nodes, *states])
    names = [node for node in nodes if node in states]  # a factor graph's factors are nodes too
    model = Model([len(states[name]) for name in names])
    numbers = {name: at for at, name in enumerate(names)}
    model.set_names(list(map(_plain_name, names)), [states[name] for name in names])
    for factor in factors:
        model.add_factor([numbers[name] for name in factor.variables], _costs_of(factor, states))
    return model


def _costs_of(factor: Any, states: dict[Hashable, list[Hashable]]) -> Floats:
    """A pgmpy factor's table of costs, with each variable's states in the order of `states`."""
    orders = []
    for name in factor.variables:
        own = list(factor.state_names[name])
        orders.append([own.index(state) for state in states[name]])
    values = np.asarray(factor.values, float)[np.ix_(*orders)]
    return costs_of_potentials(values.ravel(), False, np.zeros(1, np.int64)).reshape(values.shape)


def _plain_name(node: Any) -> Any:
    """A dynamic network's node is an object that equals the tuple (name, time slice)."""
    return node.to_tuple() if hasattr(node, "to_tuple") else node


def from_networkx(
    graph: Any, states: int | Sequence[Hashable] | None = None, cost: ArrayLike | Cost | None = None
) -> Model:
    """The model in which each node is a variable, and each edge a pairwise factor.

    A node's attribute "states" names its states or counts them, and "unary" gives their costs. An edge's
    "cost" is a table or a cost such as Potts(), and its "weight" multiplies that. The arguments stand in for
    missing attributes, and `cost` is Potts() by default.

    A table's rows belong to the node that a directed edge starts from. An undirected graph does not record
    which node was given first, so there a square table must be symmetric.
    """
    listed = []
    for name, attributes in graph.nodes(data=True):
        own = attributes.get("states", states)
        if own is None and "unary" in attributes:
            own = len(attributes["unary"])
        if own is None:
            raise ValueError(f"node {name!r} has neither 'states' nor 'unary', and no `states` were given")
        listed.append(range(own) if isinstance(own, int | np.integer) else own)
    model = Model(list(map(len, listed)))
    numbers = {name: at for at, name in enumerate(graph.nodes)}
    model.set_names(list(graph.nodes), listed)
    by_size: dict[int, list[tuple[int, Any]]] = {}
    for name, unary in graph.nodes(data="unary"):
        if unary is not None:
            by_size.setdefault(len(unary), []).append((numbers[name], unary))
    for rows in by_size.values():
        model.add_unary(*zip(*rows, strict=True))
    _add_edges(model, graph, numbers, Potts() if cost is None else cost)
    return model


def _add_edges(model: Model, graph: Any, numbers: dict[Hashable, int], default: ArrayLike | Cost) -> None:
    """Edges go in together if they share a cost, or have tables of one shape."""
    alike: dict[object, list[Any]] = {}  # flat, since a tuple for each edge would keep the collector busy
    latest: object = object()
    rows: list[Any] = []
    for tail, head, attributes in graph.edges(data=True):
        if tail == head:
            raise ValueError(f"node {tail!r} has an edge to itself; put that cost in its 'unary'")
        cost = attributes.get("cost", default)
        if cost is not latest:
            latest, rows = cost, alike.setdefault(_kind_of(cost, default), [])
        rows += numbers[tail], numbers[head], cost, attributes.get("weight", 1.0)
    for key, rows in alike.items():
        edges, costs, weights = np.stack([rows[0::4], rows[1::4]], axis=1), rows[2::4], rows[3::4]
        cost = costs if isinstance(key, tuple) else costs[0]
        if not isinstance(cost, Cost) and not graph.is_directed():
            cost = as_costs(cost, "cost")
            edges = _oriented(model, edges, cost)
        model.add_pairwise(edges, cost, weights)


def _kind_of(cost: Any, default: ArrayLike | Cost) -> object:
    """A cost such as Potts() itself, None for the default table, or else the table's shape."""
    if isinstance(cost, Cost):
        return cost
    return None if cost is default else as_numbers(cost, "cost").shape


def _oriented(model: Model, edges: Ints, tables: Floats) -> Ints:
    """Undirected edges, (m, 2), turned so that the rows of the tables belong to their first variables."""
    if tables.ndim < 2:
        return edges
    rows, columns = tables.shape[-2:]
    if rows != columns:
        return np.where(model.num_labels[edges[:, :1]] == rows, edges, edges[:, ::-1])
    is_symmetric = np.isclose(tables, tables.swapaxes(-1, -2), rtol=SUM_NOISE, atol=0).all(axis=(-1, -2))
    if not is_symmetric.all():
        assert model.variable_names is not None
        one, other = (model.variable_names[end] for end in edges[is_symmetric.argmin()])
        raise ValueError(
            f"the table between {one!r} and {other!r} is not symmetric, and an undirected graph does not "
            "record whose states its rows are; use a DiGraph, with one edge from that node to the other"
        )
    return edges
