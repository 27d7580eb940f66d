"""The minimum of a submodular binary energy by one cut (Greig, Porteous and Seheult 1989).

The flow is a lower bound whenever the search stops. It is reused after costs change (Kohli and Torr 2007).
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.cuts import capacities, maxflow
from dualmrf.engines.cuts.energy import BinaryEnergy
from dualmrf.engines.cuts.gathering import gather
from dualmrf.engines.cuts.graph import FlowGraph, arcs_between
from dualmrf.engines.cuts.spreading.rounds import spread_excesses, spreading_memory
from dualmrf.runtime.arrays import Bools, Floats, Ints, aligned_zeros, largest_size, typical_size
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, check_time
from dualmrf.runtime.threads import for_each, in_ranges

_FEW_CHANGES = 0.05  # of the nodes; past this, new forests are quicker than mending the old
_HEADROOM = 2.0**10  # between the largest finite cost and the stand-in for inf
_SAMPLE = 500  # nodes
_FEW_NODES = 10_000  # whose walks are too short to matter
_NO_PRICES = np.zeros(1)


class FlowSchedule(NamedTuple):
    """How the search for a flow is divided up. The cut does not depend on it."""

    steps_per_slice: int = 400_000  # about 20 ms, after which Python sees the clock and Ctrl-C
    nodes_per_thread: int = 20_000  # fewer are not worth one
    arcs_to_spread: int = 16_000  # a smaller graph goes straight to the search
    walk_per_node: int = 16  # once flow has been drawn along that many arcs, the excesses are gathered


class MinCut(WarmStart):
    """`load` an energy, `solve`, and read `labels` and `bound`. Label 1 is the sink's side."""

    def __init__(self, graph: FlowGraph, limits: Limits, schedule: FlowSchedule = FlowSchedule()) -> None:
        self.graph, self.limit, self._schedule = graph, 0.0, schedule
        count = graph.num_nodes
        self._spreads = graph.num_arcs >= schedule.arcs_to_spread
        working = max(self._spreads * spreading_memory(graph), 40 * count)  # at different times
        limits.require_memory(8 * graph.num_arcs + 20 * count + working, "the cut")
        self.flow = maxflow.Flow(
            residuals=np.empty(graph.num_arcs, np.int64),
            excesses=np.zeros(count, np.int64),
            depths=np.zeros(count, np.int32),
            parents=np.zeros(count, np.uint8 if graph.links is None and graph.degree < 256 else np.uint32),
            flags=np.zeros(count, np.uint8),
        )
        outer = graph.margin * len(graph.slots)  # the margins' arcs, which `load` leaves alone
        self.flow.residuals[:outer] = self.flow.residuals[graph.num_arcs - outer :] = 0
        self._nodes = slice(graph.margin, graph.margin + graph.size)
        self._counters = aligned_zeros(maxflow.NUM_COUNTERS, np.int64)
        threads = min(limits.thread_count, graph.size // max(schedule.nodes_per_thread, 8 * graph.margin))
        self._threads = max(threads, 1) if graph.slots else 1
        self._is_solved = self._is_fresh = False  # fresh until there is some flow
        self._terminals: Ints | None = None  # the excesses before any flow, kept once prices change
        self._changed: Ints | None = None  # the nodes whose excess is new to the forests, if those are kept

    def load(self, energy: BinaryEnergy, limit: float | None = None, prices: Floats = _NO_PRICES) -> None:
        """Start from no flow. Edge costs above `limit` count as that. prices are added to label 1."""
        self._highest = energy.highest_edge_cost()
        self.limit = _first_limit(energy, self._highest) if limit is None else limit
        self._energy, self._terminals, self._prices = energy, None, prices
        spare_bits = 60 - (self.graph.degree + 1).bit_length()  # so that a node's capacities add up in int64
        self._scale = math.ldexp(1, min(spare_bits - math.frexp(self.limit)[1], 1000))
        self._is_solved, self._is_fresh, self._changed = False, True, None
        in_ranges(self._load_arcs, self.graph.size, self._threads)
        self._load_terminals(prices, self.flow.excesses[self._nodes])

    def set_prices(self, prices: Floats) -> None:
        """Replace the prices, one for all nodes or one each, and keep the flow."""
        old, new = self._terminals, np.empty(self.graph.size, np.int64)
        if old is None:
            old = np.empty_like(new)
            self._load_terminals(self._prices, old)
        self._load_terminals(prices, new)
        self._terminals, self._prices = new, prices
        change = np.subtract(new, old, out=old)
        self.flow.excesses[self._nodes] += change
        self._keep_forests_if_few(change, self._is_solved)

    def change_unary(self, nodes: Ints, unary: Floats) -> None:
        """Give distinct nodes other costs, (nodes, 2), and keep the flow. Then `bound` is -inf."""
        old, new = np.empty((2, len(nodes)), np.int64)
        self._find_excesses(self._energy.unary[nodes], _NO_PRICES, old)
        self._find_excesses(unary, _NO_PRICES, new)
        self._energy.unary[nodes], self._minima = unary, -math.inf
        changed = nodes[new != old] + self.graph.margin
        self.flow.excesses[changed] += (new - old)[new != old]
        if self._is_solved or self._changed is not None:
            changed = changed if self._changed is None else np.union1d(self._changed, changed)
            self._changed = changed if len(changed) <= _FEW_CHANGES * self.graph.size + 1 else None
        self._is_solved = False

    def resume(self, state: WarmStart | None) -> None:
        """Take over an earlier cut's flow on the same graph, and its forests if no edge has changed."""
        earlier = MinCut.among(state)
        if earlier is None or not self.graph.equals(earlier.graph):
            return
        self._is_fresh = False
        ratio, flow = min(self._scale / earlier._scale, 2.0**60), self.flow
        capacities.repeat_flow(self.graph, earlier.flow.residuals, ratio, flow.residuals, flow.excesses)
        if earlier._is_solved and np.array_equal(flow.residuals, earlier.flow.residuals):
            flow.depths[:], flow.parents[:], flow.flags[:] = earlier.flow[2:]
            self._counters[:] = earlier._counters
            self._keep_forests_if_few((flow.excesses - earlier.flow.excesses)[self._nodes], True)

    def solve(self) -> None:
        """Find a maximum flow, from whatever flow there is. It stops the run when time is up."""
        is_fresh, self._is_fresh = self._is_fresh, False
        if is_fresh and self._spreads:
            spread_excesses(self.graph, self.flow, self._threads)
        if is_fresh and self._threads > 1 and self._has_dense_terminals():
            queues = self._solve_blocks()
        elif self._changed is None:
            queues = self._planted(self._nodes.start, self._nodes.stop, self._counters)
        else:
            queues = self._new_queues()
            maxflow.disturb(self.flow, queues, self._changed)
        self._changed = None
        self._grow([queues])
        self._is_solved = True

    @property
    def sides(self) -> Ints:
        """Once solved: positive where every minimum has label 0, and negative where every one has 1."""
        return self.flow.depths[self._nodes]

    def labels(self) -> Bools:
        """The minimum with the fewest ones, once solved."""
        return self.sides < 0

    def flow_value(self) -> float:
        """Rounded down. It bounds what any labelling costs beyond each node's cheaper label."""
        value = self._first_deficit - capacities.total_deficit(self.flow.excesses)
        dropped = max(value.bit_length() - 53, 0)
        return (value >> dropped << dropped) / self._scale

    def bound(self) -> float:
        """A lower bound on the energy, from the flow so far. Once solved, the minimum, rounded down."""
        return sum_down(np.array([self._minima, self.flow_value()]))

    def better_limit(self) -> float | None:
        """A limit at which solving again would give more, inf if no labelling is feasible, or else None.

        The limit must rise if an infinite edge was cut, and may fall if the unit is coarse for this cut.
        """
        energy, terms = self._energy, self.graph.size + self.graph.num_arcs
        is_hard = self._highest == np.inf
        if not is_hard and 32 * (self.flow_value() + terms / self._scale) > self.limit:
            return None
        cost, finite = _cut_cost(energy, self._prices, self.labels())
        if cost == np.inf:
            return np.inf if self.flow_value() > 2 * finite else self.limit * _HEADROOM
        return 2 * cost if self.flow_value() < cost < self.limit / 32 else None

    def _load_arcs(self, begin: int, end: int) -> None:
        costs = self._energy.forward, self._energy.backward, self._scale, self.limit * self._scale
        capacities.load_arcs(self.graph, *costs, self.flow.residuals, begin, end)

    def _load_terminals(self, prices: Floats, excesses: Ints) -> None:
        self._minima = self._find_excesses(self._energy.unary, prices, excesses)
        self._first_deficit = capacities.total_deficit(excesses)

    def _find_excesses(self, unary: Floats, prices: Floats, excesses: Ints) -> float:
        """Returns the sum of each node's lesser cost."""
        most = self.limit * self._scale * (self.graph.degree + 1)  # more than a node's edges can carry
        minima = np.empty(len(unary) // capacities.BLOCK + 1)

        def load(begin: int, end: int) -> None:
            blocks = begin // capacities.BLOCK, len(minima) if end == len(unary) else end // capacities.BLOCK
            capacities.load_terminals(unary, prices, self._scale, most, excesses, minima, *blocks)

        in_ranges(load, len(unary), self._threads)
        return sum_down(minima)

    def _keep_forests_if_few(self, change: Ints, has_forests: bool) -> None:
        is_few = has_forests and np.count_nonzero(change) <= _FEW_CHANGES * len(change) + 1
        self._changed = np.flatnonzero(change) + self.graph.margin if is_few else None
        self._is_solved = False

    def _has_dense_terminals(self) -> bool:
        """Otherwise, as from a few seeds, the flow crosses the blocks, and solving them apart wastes time."""
        sample = self.flow.excesses[self._nodes][:: self.graph.size // _SAMPLE | 1]
        return bool(2 * np.count_nonzero(sample) > len(sample))

    def _solve_blocks(self) -> maxflow.Queues:
        """Solve a grid's blocks apart, on threads. Their flows and forests are the start for the whole."""
        count = 2 * self._threads  # since the hard parts are seldom spread evenly
        ends = self._nodes.start + self.graph.size * np.arange(count + 1) // count
        blocks = [(*each, aligned_zeros(maxflow.NUM_COUNTERS, np.int64)) for each in pairwise(ends.tolist())]
        tails, arcs = arcs_between(self.graph, ends[1:-1])
        severed = self.flow.residuals[arcs]
        try:
            self.flow.residuals[arcs] = 0
            self._grow(for_each(lambda block: self._planted(*block), blocks, self._threads))
        finally:  # a cut that was stopped can be resumed
            self.flow.residuals[arcs] = severed
        self._counters[:] = np.max([counters for _, _, counters in blocks], axis=0)  # the deepest levels
        queues = self._new_queues()
        maxflow.rescan(self.flow, queues, tails)
        return queues

    def _new_queues(self) -> maxflow.Queues:
        return maxflow.Queues(np.empty((3, self.graph.size), np.uint32), self._counters, self._nodes.start)

    def _planted(self, begin: int, end: int, counters: Ints) -> maxflow.Queues:
        queues = maxflow.Queues(np.empty((3, end - begin), np.uint32), counters, begin)
        maxflow.plant(self.graph, self.flow, queues)
        return queues

    def _grow(self, unfinished: list[maxflow.Queues]) -> None:
        for rings, counters, _ in unfinished:
            counters[maxflow.WALK] = 0
            counters[maxflow.LONGEST_WALK] = self._schedule.walk_per_node * max(rings.shape[1], _FEW_NODES)
        while True:
            finished = for_each(self._advance, unfinished, self._threads)
            unfinished = [queues for queues, is_done in zip(unfinished, finished, strict=True) if not is_done]
            if not unfinished:
                return
            check_time()

    def _advance(self, queues: maxflow.Queues) -> bool:
        if queues.counters[maxflow.WALK] > queues.counters[maxflow.LONGEST_WALK]:
            gather(self.graph, self.flow, queues)
            maxflow.plant(self.graph, self.flow, queues)
            queues.counters[maxflow.LONGEST_WALK] = 3 * queues.counters[maxflow.WALK]  # so that it ends
        return maxflow.advance(self.graph, self.flow, queues, self._schedule.steps_per_slice)


def _first_limit(energy: BinaryEnergy, highest: float) -> float:
    if 0 < highest < np.inf:
        return highest
    finite = max(min(typical_size(energy.unary), 1e300), *map(largest_size, energy.edge_costs))
    return finite * _HEADROOM if highest else finite


def _cut_cost(energy: BinaryEnergy, prices: Floats, labels: Bools) -> tuple[float, float]:
    """What the labels cost beyond each node's cheaper label, and the most that feasible labels could."""
    edges, forward, backward = energy.edge_list()
    tails, heads = labels[edges.T]
    unary = energy.unary.astype(np.float64)
    unary[:, 1] += prices
    with np.errstate(invalid="ignore"):
        extra = unary - unary.min(axis=1, keepdims=True)
    paid = np.concatenate(
        [np.where(labels, extra[:, 1], extra[:, 0]), forward[heads & ~tails], backward[tails & ~heads]]
    )
    most = sum(float(costs.sum(where=costs < np.inf)) for costs in (extra, forward, backward))
    return float(paid.sum()), most
