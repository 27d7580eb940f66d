"""An elimination order that keeps the tables small, and the buckets that it gives."""

import math
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import COMPARISON_MARGIN
from dualmrf.engines.elimination.min_fill import WIDEST, min_fill_order, neighbour_bits
from dualmrf.model.hypergraph import Hypergraph, scope_of, slots_of
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.jit import inline, kernel, signed
from dualmrf.runtime.run import check_time
from dualmrf.runtime.simd import entry, prefetch

_LEAD = 3  # variables, between two steps of fetching ahead
_MOST_FOR_MIN_FILL = 6000  # variables, since it keeps a bit for every pair
_MOST_TRIES = 200
_SEARCH_SHARE = 0.15  # of the work that the best order so far would take
_SEARCH_WORK = 6e8


class Buckets(NamedTuple):
    """Bucket p eliminates variable order[p], and sends a message on scopes[first[p]:first[p + 1]].

    Scopes hold ascending positions in the order, and the message goes to the first of them.
    """

    order: Ints
    first: Ints
    scopes: Ints
    entries: Floats  # of each message
    work: float  # the entries of all cliques; inf if a message would be wider than WIDEST


def ordering_memory(model: Model) -> float:
    """The bytes that `best_buckets` takes, with the hypergraph."""
    count = model.num_variables
    bit_matrices = count**2 / 4 if count <= _MOST_FOR_MIN_FILL else 0
    return 150.0 * model.num_slots + 450 * count + bit_matrices


def best_buckets(
    graph: Hypergraph, num_labels: Ints, patience: float = 1.0, is_last: Bools | None = None,
    most_work: float = math.inf,
) -> Buckets:  # fmt: skip
    """The best of two sweeps, which suit trees and grids, and of randomised min-fill while that pays.

    With patience 0, min-fill gets one try, and with less none. `is_last`, (n,), marks variables that must
    come after all others. Without min-fill, the work is inf if it would pass `most_work`.
    """
    count = len(num_labels)
    is_last = np.zeros(count, bool) if is_last is None else is_last
    is_final = patience < 0 or count > _MOST_FOR_MIN_FILL
    orders = [_with_last(order, is_last) for order in (_sweep_order(graph), np.arange(count))]
    most_work = most_work if is_final else math.inf
    sweeps = [buckets_of(graph, num_labels, order, most_work=most_work) for order in orders]
    best = min(sweeps, key=lambda buckets: buckets.work)
    if is_final or best.work < 100 * count + 20_000:
        return best
    neighbours = neighbour_bits(graph)
    rng = np.random.default_rng(0)
    spent = 0
    for attempt in range(_MOST_TRIES):
        noise = rng.random(count) * (0.9, 2, 0.9, 4)[attempt % 4]
        order, work = _min_fill_with_last(neighbours.copy(), num_labels, noise, is_last)
        spent += work
        if len(order) == count:
            best = min(buckets_of(graph, num_labels, order), best, key=lambda buckets: buckets.work)
        is_hopeless = best.work > 1e13 and attempt >= 2
        if spent > patience * min(_SEARCH_SHARE * best.work, _SEARCH_WORK) or is_hopeless:
            break
        check_time()
    return best


def _with_last(order: Ints, is_last: Bools) -> Ints:
    """The order with the marked variables moved to its end."""
    return order[np.argsort(is_last[order], kind="stable")]


def _min_fill_with_last(
    neighbours: Ints, num_labels: Ints, noise: Floats, is_last: Bools
) -> tuple[Ints, int]:
    """Infinite noise keeps a variable from being chosen."""
    first, work = min_fill_order(neighbours, num_labels, np.where(is_last, np.inf, noise), math.inf)
    if not is_last.any() or len(first) < np.count_nonzero(~is_last):
        return first, work
    last, more = min_fill_order(neighbours, num_labels, np.where(is_last, noise, np.inf), math.inf)
    return np.append(first, last), work + more


def cheap_order(graph: Hypergraph, num_labels: Ints, largest_message: float) -> Ints:
    """As many variables as min-fill can eliminate without a larger message."""
    if len(num_labels) > 3 * _MOST_FOR_MIN_FILL:
        return np.zeros(0, np.int64)
    noise = 0.9 * np.random.default_rng(0).random(len(num_labels))
    most_bits = math.log2(largest_message) + COMPARISON_MARGIN
    return min_fill_order(neighbour_bits(graph), num_labels, noise, most_bits)[0]


def buckets_of(
    graph: Hypergraph, num_labels: Ints, order: Ints, end: int | None = None, most_work: float = math.inf
) -> Buckets:
    """The scopes and sizes of the messages when variables are eliminated in `order`, (n,).

    Buckets from `end` on send no message. The work is inf if some scope is too wide, or past `most_work`.
    """
    check_time()
    count = len(order)
    positions = np.empty(count, np.int64)
    positions[order] = np.arange(count)
    first = np.zeros(count + 1, np.int64)
    scopes = np.empty(WIDEST * (count + 1), np.int32)
    entries = np.ones(count)
    links, is_used = np.full((3, count), -1), np.zeros(graph.num_factors, bool)
    found = first, scopes, entries, links, is_used
    is_whole = _find_scopes(graph, order[:end], positions, num_labels[order], *found, float(most_work))
    if end is not None:
        first[end:] = first[end]
    work = float((entries * num_labels[order]).sum()) if is_whole else math.inf
    return Buckets(order, first, scopes[: first.max()].copy(), entries, work)


@kernel
def _find_scopes(
    graph: Hypergraph, order: Ints, positions: Ints, sizes: Ints,
    first: Ints, scopes: Ints, entries: Floats, links: Ints, is_used: Bools, work_left: float,
) -> bool:  # fmt: skip
    """A bucket's scope joins those of its factors and of its children's messages."""
    seen_by, first_child, next_sibling = links[0], links[1], links[2]
    for bucket in range(len(order)):
        if bucket + _LEAD < len(order):
            _fetch_ahead(graph, order, bucket, len(order))
        begin = end = first[bucket]
        seen_by[bucket], child = bucket, first_child[bucket]
        for slot in slots_of(graph, order[bucket]):
            factor = graph.factors[slot]
            if not is_used[factor]:
                for variable in scope_of(graph, factor):
                    end = _insert(scopes, begin, end, positions[variable], seen_by, bucket)
            is_used[factor] = True
        while child >= 0:
            for position in scopes[first[child] : first[child + 1]]:
                end = _insert(scopes, begin, end, signed(position), seen_by, bucket)
            child = next_sibling[child]
        first[bucket + 1] = end
        for position in scopes[begin:end]:
            entries[bucket] *= sizes[position]
        work_left -= entries[bucket] * sizes[bucket]
        if end - begin >= WIDEST or work_left < 0:
            return False
        if end > begin:
            next_sibling[bucket], first_child[scopes[begin]] = first_child[scopes[begin]], bucket
    return True


@inline
def _insert(scopes: Ints, begin: int, end: int, position: int, seen_by: Ints, bucket: int) -> int:
    if seen_by[position] == bucket or end - begin >= WIDEST:
        return end
    seen_by[position], at = bucket, end
    while at > begin and scopes[at - 1] > position:
        scopes[at] = scopes[at - 1]
        at -= 1
    scopes[at] = position
    return end + 1


def ball_around(graph: Hypergraph, size: int, rng: np.random.Generator) -> Ints:
    """That many variables, in breadth-first order from a random one."""
    return breadth_first(graph, rng.permutation(graph.num_variables))[0][:size]


def _sweep_order(graph: Hypergraph) -> Ints:
    """Reverse breadth-first order from a far end: leaves first on a tree, and by diagonals on a grid."""
    order: Ints = np.arange(graph.num_variables)
    for _ in range(2):
        order = breadth_first(graph, order)[0][::-1].copy()
    return order


def breadth_first(graph: Hypergraph, seeds: Ints) -> tuple[Ints, Ints]:
    """The variables as they are reached from each component's first seed, and each one's distance from it."""
    order, layers = np.empty(len(seeds), np.int64), np.full(len(seeds), -1)
    _breadth_first(graph, seeds, layers, np.zeros(graph.num_factors, bool), order)
    return order, layers


@inline
def _fetch_ahead(graph: Hypergraph, queue: Ints, head: int, tail: int) -> None:
    """Four look-ups lead from a variable to its neighbours. Each is begun at its own distance."""
    prefetch(graph.first_of_variable, entry(queue, min(head + 4 * _LEAD, tail - 1)))
    prefetch(graph.slots, entry(graph.first_of_variable, entry(queue, min(head + 3 * _LEAD, tail - 1))))
    for slot in slots_of(graph, entry(queue, min(head + 2 * _LEAD, tail - 1))):
        prefetch(graph.factors, slot)
        prefetch(graph.variables, slot)
    for slot in slots_of(graph, entry(queue, head + _LEAD)):
        prefetch(graph.first_slots, entry(graph.factors, slot))


@kernel
def _breadth_first(graph: Hypergraph, seeds: Ints, layers: Ints, is_used: Bools, order: Ints) -> None:
    head = tail = 0
    for seed in seeds:
        if layers[seed] < 0:
            order[tail], layers[seed] = seed, 0
            tail += 1
        while head < tail:
            if tail - head > _LEAD:
                _fetch_ahead(graph, order, head, tail)
            for slot in slots_of(graph, order[head]):
                factor = graph.factors[slot]
                if is_used[factor]:
                    continue
                for other in scope_of(graph, factor):
                    if layers[other] < 0:
                        order[tail], layers[other] = other, layers[order[head]] + 1
                        tail += 1
                is_used[factor] = True
            head += 1
