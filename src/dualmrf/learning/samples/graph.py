"""Samples side by side as one graph, and where its scores lie in the vector that engines work on."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dualmrf.engines.dense.binary_grid import suits_binary_grid
from dualmrf.engines.dense.cliques import Cliques, dense_model
from dualmrf.engines.dense.engine import PADDING
from dualmrf.learning.allowed import Allowed
from dualmrf.learning.samples.extra_factors import add_factors
from dualmrf.learning.samples.inputs import Sample
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.relaxation.forest_weights import Weighting, balanced_weighting, given_weighting
from dualmrf.runtime.arrays import Bools, Floats, Ints, join, starts_of
from dualmrf.runtime.run import check_time


class SampleGraph:
    """Its blocks are the nodes and then each kind of clique. Each has a shape (count, states ** order).

    In the vector, blocks of one order lie together, as the groups of a Model do.
    """

    def __init__(
        self, samples: Sequence[Sample], states: int, rho: float | None, weights: Floats,
        is_listed: bool = False, hidden_states: int = 1, transitions: Allowed | None = None,
    ) -> None:  # fmt: skip
        """`weights` has one entry per sample. Chains share one table of transitions, unless `is_listed`.

        `transitions` holds the pairs of states that edges allow, and the states that start and end a path.
        """
        self.samples, self.states, self.rho, self.weights = samples, states, rho, weights
        self._hidden_states, self.transitions = hidden_states, transitions
        self.starts = starts_of([sample.size for sample in samples])
        self.size = int(self.starts[-1])
        self.is_chain = samples[0].is_chain and rho in (None, 1) and not (is_listed or samples[0].factors)
        blocks = [(self.size, 1), *self._clique_shapes()]
        self.shapes = [(count, states**order) for count, order in blocks]
        self.entries = sum(map(math.prod, self.shapes))
        self._orders = orders = [order for _, order in blocks]
        self._blocks_by_order = [
            [block for block, own in enumerate(orders) if own == order] for order in dict.fromkeys(orders)
        ]
        self._spans, end = {}, 0
        for block in itertools.chain(*self._blocks_by_order):
            begin, end = end, end + math.prod(self.shapes[block])
            self._spans[block] = slice(begin, end)

    def scopes(self) -> list[Ints]:
        """Each kind of clique's nodes, (count, order)."""
        if self.samples[0].is_chain:
            ends = self.starts[1:][np.diff(self.starts) > 0]
            tails = np.delete(np.arange(self.size), ends - 1)
            return [np.stack([tails, tails + 1], axis=1)]
        shifted = [
            [each + start for each in sample.scopes()]
            for sample, start in zip(self.samples, self.starts, strict=False)
        ]
        return [np.concatenate(blocks) for blocks in zip(*shifted, strict=True)]

    def cliques(self) -> Cliques:
        """The cliques in the order of the vector, with their ρ. A chain's links are listed one by one."""
        return Cliques(self._scopes_by_order(), self.states, self._weighting(), self.node_weights())

    def node_weights(self) -> Floats:
        return np.repeat(self.weights, np.diff(self.starts))

    def views(self, values: Floats) -> list[Floats]:
        """Each block of a vector, in its shape."""
        return [values[self._spans[block]].reshape(shape) for block, shape in enumerate(self.shapes)]

    def model(self, costs: Floats) -> Model:
        """The model with these costs, whose memory it shares. The graph must list its cliques."""
        model = dense_model(costs, self.size, self.states, self._scopes_by_order())
        return add_factors(model, self.samples[0].factors, self._hidden_states)

    def extra_cost(self, states: Ints) -> float:
        """What the one sample's own factors charge for a labelling."""
        return self.model(np.zeros(self.entries)).energy(states) if self.samples[0].factors else 0.0

    def new_values(self) -> Floats:
        """A vector in which only the padding is set."""
        values = np.empty(self.entries + PADDING)
        values[self.entries :] = 0
        return values

    def point_at(self, states: Ints) -> Floats:
        """The weighted marginals of one labelling, which has a state for each node."""
        values, weights = self.new_values(), self.node_weights()
        nodes = np.arange(self.size)[:, None]
        for view, scopes in zip(self.views(values), [nodes, *self.scopes()], strict=True):
            places = np.arange(len(scopes)) if len(view) == len(scopes) else np.zeros(len(scopes), np.int64)
            for members in scopes.T:
                places = places * self.states + states[members]
            view.ravel()[:] = np.bincount(places, weights[scopes[:, 0]], view.size)
        return values

    def allowed(self, labels: Bools | None = None) -> Bools | None:
        """(nodes, states): those that a node can have and `labels`, (nodes, classes), allows. None is all."""
        if any(sample.num_labels is not None or sample.possible is not None for sample in self.samples):
            possible = np.concatenate([self._possible_labels(sample) for sample in self.samples])
            labels = possible if labels is None else possible & labels
        states = None if labels is None else np.repeat(labels, self._hidden_states, axis=1)
        if self.transitions is None or (self.transitions.start.all() and self.transitions.end.all()):
            return states
        states = np.ones((self.size, self.states), bool) if states is None else states
        paths = np.flatnonzero([sample.is_path and sample.size > 0 for sample in self.samples])
        states[self.starts[paths]] &= self.transitions.start
        states[self.starts[paths + 1] - 1] &= self.transitions.end
        return states

    @property
    def forbids_pairs(self) -> bool:
        return self.transitions is not None and not self.transitions.transitions.all()

    def forbid_pairs(self, scores: Floats) -> None:
        """Set the edges' scores to -inf for the pairs of states that are not allowed."""
        if self.transitions is None:
            return
        forbidden = ~self.transitions.transitions.ravel()
        for view, order in zip(self.views(scores), self._orders, strict=True):
            if order == 2:
                np.copyto(view, -np.inf, where=forbidden)

    def _possible_labels(self, sample: Sample) -> Bools:
        classes = self.states // self._hidden_states
        sizes = np.full(sample.size, classes) if sample.num_labels is None else sample.num_labels
        has_label = np.arange(classes) < sizes[:, None]
        return has_label if sample.possible is None else has_label & sample.possible

    def _clique_shapes(self) -> list[tuple[int, ...]]:
        """(count, order) of each kind."""
        first = self.samples[0]
        if self.is_chain:
            return [(1, 2)]
        if first.kind == "grid" and len(self.samples) == 1:  # its edges need not be listed
            return [(self.size - self.size // length, 2) for length in first.shape]
        return [each.shape for each in self.scopes()]

    def _scopes_by_order(self) -> list[Ints]:
        scopes = self.scopes()
        return [np.concatenate([scopes[at - 1] for at in blocks]) for blocks in self._blocks_by_order[1:]]

    def _weighting(self) -> Weighting:
        """Each sample's ρ is its own, whatever else is in the graph."""
        found: dict[object, list[Weighting]] = {}
        keys = [(sample.shape, *(each.tobytes() for each in sample.listed or ())) for sample in self.samples]
        for key, sample in zip(keys, self.samples, strict=True):
            if key not in found:
                check_time()
                found[key] = _weighting_by_kind(sample, self.rho)
        parts = [
            found[key][block - 1] for block in itertools.chain(*self._blocks_by_order[1:]) for key in keys
        ]
        rho = join([part.rho for part in parts], float)
        shares = [part.shares for part in parts if part.shares is not None]
        # Making marginals consistent can give a forbidden pair some weight, and then they prove no bound.
        gives_bounds = len(shares) == len(parts) and (self.is_chain or not self.forbids_pairs)
        return Weighting(rho, join(shares, float) if gives_bounds else None)


def forbid(scores: Floats, allowed: Bools | None) -> None:
    """Set the nodes' scores to -inf where `allowed`, (nodes, states), is false."""
    if allowed is not None:
        np.putmask(scores[: allowed.size], ~allowed.ravel(), -np.inf)


def grid_rho(sample: Sample, rho: float | None) -> float:
    """The given ρ, or else that of the lines along each of a grid's axes."""
    return rho or 1 / max(sum(length > 1 for length in sample.shape), 1)


def is_binary_grid(sample: Sample, states: int, rho: float | None) -> bool:
    """Whether the engine for binary grids takes the sample."""
    return sample.kind == "grid" and states == 2 and suits_binary_grid(sample.shape, grid_rho(sample, rho))


def _weighting_by_kind(sample: Sample, rho: float | None) -> list[Weighting]:
    scopes = sample.scopes()
    if sample.listed is None and (uniform := grid_rho(sample, rho)) <= grid_rho(sample, None):
        # With the later node as the parent, the bound's error is of second order in the messages'.
        return [Weighting(np.full(len(each), uniform), np.tile([0.0, 1.0], len(each))) for each in scopes]
    graph = Hypergraph.of(scopes, sample.size)
    if rho and graph.num_factors:
        whole = given_weighting(graph, np.full(graph.num_factors, rho))
    else:
        whole = balanced_weighting(graph)
    factors = itertools.pairwise(starts_of([len(each) for each in scopes]))
    slots = itertools.pairwise(starts_of([each.size for each in scopes]))
    return [
        Weighting(whole.rho[begin:end], None if whole.shares is None else whole.shares[first:last])
        for (begin, end), (first, last) in zip(factors, slots, strict=True)
    ]
