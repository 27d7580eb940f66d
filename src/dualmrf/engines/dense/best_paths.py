"""A chain's n best paths, by searching back through Viterbi's scores (tree-trellis; Soong and Huang 1991).

Every further path leaves a better one at some token, and from there back to the start is as good as can be.
"""

import heapq
from typing import NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel


class _Detour(NamedTuple):
    """The paths that have `state` at `token`, and from there on follow the path of rank `parent`."""

    cost: float  # minus the best one's score
    parent: int
    token: int
    state: int


def best_paths(prefixes: Floats, table: Floats, count: int) -> tuple[list[Ints], list[float]]:
    """Up to `count` allowed paths of one chain, best first, and their scores.

    `prefixes`, (tokens, states), is what `Chains.best_states` leaves. `table` scores from row to column.
    """
    last = len(prefixes) - 1
    if last < 0:
        return [np.zeros(0, np.int64)], [0.0]
    detours = _cheapest(-prefixes[last:], count, -1, last)
    paths: list[Ints] = []
    scores: list[float] = []
    while detours and len(paths) < count:
        cost, parent, token, state = heapq.heappop(detours)
        path = paths[parent].copy() if paths else np.empty(len(prefixes), np.int64)
        path[token] = state
        regrets = np.empty((token, len(table)))
        _complete(prefixes, table, path, regrets)
        paths.append(path)
        scores.append(-cost)
        for detour in _cheapest(cost + regrets, count - len(paths), len(paths) - 1, 0):
            heapq.heappush(detours, detour)
    return paths, scores


def _cheapest(costs: Floats, count: int, parent: int, first_token: int) -> list[_Detour]:
    """The best allowed detours in order, from the cost of each state of some tokens."""
    flat, states = costs.ravel(), costs.shape[1]
    places = np.arange(len(flat))
    if count < len(flat):
        places = np.flatnonzero(flat <= np.partition(flat, count)[count])
    places = places[np.argsort(flat[places], kind="stable")[:count]]  # ties go as in Viterbi
    return [
        _Detour(cost, parent, first_token + place // states, place % states)
        for place, cost in zip(places.tolist(), flat[places].tolist(), strict=True)
        if cost < np.inf
    ]


@kernel
def _complete(prefixes: Floats, table: Floats, path: Ints, regrets: Floats) -> None:
    """Trace the path back over the tokens of `regrets`, and note how much each other state would lose."""
    for token in range(len(regrets) - 1, -1, -1):
        row, best = regrets[token], 0
        for state in range(len(row)):
            row[state] = prefixes[token, state] + table[state, path[token + 1]]
            if row[state] > row[best]:
                best = state
        most = row[best]
        for state in range(len(row)):
            row[state] = most - row[state]
        path[token], row[best] = best, np.inf
