"""Searches that take turns by their counted work, and pass on what they find."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from dualmrf.certificate.tracker import Tracker
from dualmrf.map.search import Search
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import check_time

Steps = Iterator[float]  # each step's work, in nanoseconds, roughly


@dataclass(eq=False)
class _Turn:
    steps: Steps
    priority: float
    due: float  # the search that is due first takes the next step
    delay: float  # the work that it has yet to sit out


class Turns:
    """True while any search is under way. All are optional, so one that runs out of memory just ends."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._turns: list[_Turn] = []
        self._credit = 0.0
        self.total_work = 0.0

    def __bool__(self) -> bool:
        return bool(self._turns)

    def start(self, steps: Steps, delay: float = 0.0, priority: float = 1.0) -> None:
        """The search sits out `delay` of work, and has `priority` times the share of an ordinary one."""
        due = min((turn.due for turn in self._turns), default=0.0)
        self._turns.append(_Turn(steps, priority, due, delay))

    def advance(self, work: float, is_alone: bool = False) -> None:
        """Take steps for that much work, or until a proof. A long step is paid off in later calls.

        So is a delay, unless the caller does nothing between the calls that would be worth the wait.
        """
        self._credit += work
        self.total_work += work
        while self._turns and self._credit > 0 and not self._search.proof():
            check_time()
            turn = min(self._turns, key=lambda each: each.due)
            if turn.delay:
                self._credit -= 0.0 if is_alone else turn.delay * turn.priority
                turn.due, turn.delay = turn.due + turn.delay, 0.0
            else:
                self._step(turn)

    def _step(self, turn: _Turn) -> None:
        try:
            work = next(turn.steps)
        except (StopIteration, TooLargeError):
            self._turns.remove(turn)
        else:
            turn.due += work / turn.priority
            self._credit -= work


def reporting(search: Search, found: Tracker[Ints], reduction: Reduction | None, steps: Steps) -> Steps:
    """Pass on what is `found`, on the reduction if there is one, after each step, even a broken one."""
    offered = math.inf
    work: float | None = 0.0
    while work is not None:
        yield work
        try:
            work = next(steps, None)
        finally:
            if found.point is not None and found.value < min(offered, search.energy):
                offered = found.value
                search.offer(reduction.expand(found.point) if reduction else found.point)
            search.raise_bound(found.bound, search.chained_sums())
