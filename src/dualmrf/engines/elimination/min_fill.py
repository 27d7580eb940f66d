"""The greedy min-fill order (Kjærulff 1990), on a matrix with one bit for each pair of variables."""

import numpy as np

from dualmrf.model.hypergraph import Hypergraph, scope_of
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel, signed, trailing_zeros
from dualmrf.runtime.run import check_time

WIDEST = 62  # variables in a message; counting stops there
_SLICE_WORK = 10**7  # between two looks at the clock


def neighbour_bits(graph: Hypergraph) -> Ints:
    """The adjacency matrix, (n, n // 64 + 1) in uint64. Variables that share a factor are neighbours."""
    count = graph.num_variables
    neighbours = np.zeros((count, count // 64 + 1), np.uint64)
    _connect(graph, np.zeros(count, np.int64), neighbours)
    return neighbours


def min_fill_order(neighbours: Ints, num_labels: Ints, noise: Floats, most_bits: float) -> tuple[Ints, int]:
    """The variables that go before a message would pass 2 ** most_bits entries, and the work that took.

    It uses up `neighbours`, which come from `neighbour_bits`.
    """
    count = len(num_labels)
    order, scores = np.full(count, -1), np.empty(count)
    lists = np.empty((2, count), np.int64)
    touched = np.zeros(neighbours.shape[1], np.uint64)
    done = work = 0
    while True:
        done, more = _min_fill(
            neighbours, np.log2(num_labels), most_bits, noise, order, scores, lists, touched, done
        )
        work += more
        if more < _SLICE_WORK:
            return order[:done], work
        check_time()


def min_fill_of_parts(graph: Hypergraph, num_labels: Ints, starts: Ints) -> Ints:
    """An order, (n,), for a graph of separate parts, which have up to WIDEST variables from `starts` on."""
    count, firsts = len(num_labels), starts[:-1].repeat(np.diff(starts))
    neighbours, order = np.zeros((count, 1), np.uint64), np.empty(count, np.int64)
    _connect(graph, firsts, neighbours)
    work = np.zeros(count), np.empty(count), np.empty((2, WIDEST), np.int64), np.zeros(1, np.uint64)
    _min_fill_each(neighbours, np.log2(num_labels), starts, order, *work)
    return order + firsts


@kernel
def _min_fill_each(
    neighbours: Ints, bits: Floats, starts: Ints, order: Ints,
    noise: Floats, scores: Floats, lists: Ints, touched: Ints,
) -> None:  # fmt: skip
    for part in range(len(starts) - 1):
        own = slice(starts[part], starts[part + 1])
        _min_fill(neighbours[own], bits[own], np.inf, noise[own], order[own], scores[own], lists, touched, 0)


@kernel
def _connect(graph: Hypergraph, firsts: Ints, neighbours: Ints) -> None:
    """A variable's bits count its neighbours from the variable in `firsts` on."""
    for slot in range(len(graph.variables)):
        variable = graph.variables[slot]
        for other in scope_of(graph, graph.factors[slot]):
            place = other - firsts[variable]
            if other != variable:
                neighbours[variable, place >> 6] |= _bit(place)


@inline
def _bit(variable: int) -> np.uint64:
    return np.uint64(1) << np.uint64(variable & 63)


@inline
def _members(bits: Ints, listed: Ints) -> int:
    count = 0
    for word in range(len(bits)):
        rest = bits[word]
        while rest:
            listed[count] = 64 * word + signed(trailing_zeros(rest))
            rest &= rest - np.uint64(1)
            count += 1
    return count


@kernel
def _min_fill(
    neighbours: Ints,
    bits: Floats,
    most_bits: float,
    noise: Floats,
    order: Ints,
    scores: Floats,
    lists: Ints,
    touched: Ints,
    done: int,
) -> tuple[int, int]:
    """Go on eliminating the variable that adds the fewest edges, plus its noise, for one slice of work.

    Returns how many variables are then done, and the work.
    """
    count, work = len(order), 0
    for variable in range(0 if done else count):
        around = lists[1, : _members(neighbours[variable], lists[1])]
        scores[variable] = _fill(neighbours, bits, most_bits, around) + noise[variable]
    while done < count and work < _SLICE_WORK:
        chosen, least = 0, np.inf
        for variable in range(count):
            if scores[variable] < least:
                chosen, least = variable, scores[variable]
        if least == np.inf:
            break
        adds_edges = scores[chosen] > noise[chosen]
        order[done], scores[chosen] = chosen, np.inf
        done += 1
        for word in range(len(touched)):
            touched[word] = neighbours[chosen, word]
        for near in lists[0, : _members(neighbours[chosen], lists[0])]:
            neighbours[near, chosen >> 6] &= ~_bit(chosen)
            for word in range(len(touched) if adds_edges else 0):
                neighbours[near, word] |= neighbours[chosen, word]
                touched[word] |= neighbours[near, word]
            neighbours[near, near >> 6] &= ~_bit(near)
        for variable in lists[0, : _members(touched, lists[0])]:
            around = lists[1, : _members(neighbours[variable], lists[1])]
            scores[variable] = _fill(neighbours, bits, most_bits, around) + noise[variable]
            work += min(len(around), WIDEST) ** 2 // 4 + len(touched)
        work += count // 2
    return done, work


@inline
def _fill(neighbours: Ints, bits: Floats, most_bits: float, around: Ints) -> float:
    """The missing edges among these variables, each weighted by the bits of its two ends. inf if too wide."""
    width = 0.0
    for other in around:
        width += bits[np.uint64(other)]
    if width > most_bits or len(around) > WIDEST:
        return np.inf
    missing = 0.0
    for at in range(len(around)):
        one = np.uint64(around[at])
        for other in around[:at]:
            if not neighbours[one, np.uint64(other >> 6)] & _bit(other):
                missing += (bits[one] + bits[np.uint64(other)]) / 2
    return missing
