"""One call of any solver: its limits, its history, its callback, and why it stopped."""

import concurrent.futures
import contextlib
import enum
import math
import numbers
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from dualmrf.runtime.arrays import Array
from dualmrf.runtime.clock import clock
from dualmrf.runtime.memory import TooLargeError, require_memory
from dualmrf.runtime.threads import Value, available_cores, in_background

History = dict[str, Array]

_SLICE_SECONDS = 0.03  # compiled code returns to Python this often, to see the clock and Ctrl-C
_LONGEST_SILENCE = 0.7  # seconds, after which a callback hears of the best answer so far
_LONGEST_OVERRUN = 0.5  # seconds past the limit


class Status(enum.StrEnum):
    """Why a solver stopped. Each member equals its name in lower case."""

    OPTIMAL = enum.auto()
    EXACT = enum.auto()
    CONVERGED = enum.auto()
    ITERATION_LIMIT = enum.auto()
    TIME_LIMIT = enum.auto()
    INTERRUPTED = enum.auto()
    INFEASIBLE = enum.auto()

    def __repr__(self) -> str:
        return repr(self.value)


_PROOFS = Status.OPTIMAL, Status.EXACT, Status.INFEASIBLE


def check_number(name: str, value: object, least: float, whole: bool = False) -> None:
    """Raise ValueError, with the keyword's name, unless the value is a number of at least `least`."""
    kind, words = (numbers.Integral, "a whole number") if whole else (numbers.Real, "a number")
    if isinstance(value, bool) or not isinstance(value, kind) or not float(value) >= least:
        raise ValueError(f"{name} must be {words} of at least {least}, not {value!r}")


@dataclass(frozen=True)
class Limits:
    """The keywords that every solver takes. None leaves the choice to the solver."""

    tol: float | None = None
    time_limit: float | None = None
    max_iterations: int | None = None
    memory_limit: float | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                least = 1 if name == "threads" else 0
                check_number(name, value, least, whole=name in ("threads", "max_iterations"))

    @property
    def thread_count(self) -> int:
        """The threads to use: `threads`, but no more than there are cores."""
        return min(self.threads or available_cores(), available_cores())

    def has_memory(self, needed: float) -> bool:
        """Whether that many more bytes fit, for a stage that can be left out."""
        try:
            self.require_memory(needed, "")
        except TooLargeError:
            return False
        return True

    def require_memory(self, needed: float, purpose: str) -> None:
        """Raise TooLargeError if that many more bytes would pass `memory_limit`, or the machine's memory."""
        require_memory(needed, purpose, self.memory_limit)


class Pace(NamedTuple):
    """When a solver evaluates its bound: after `first` iterations, and then whenever they grow by a factor.

    Evaluating costs as much as a few iterations. Going by their count alone keeps results repeatable.
    """

    first: int
    growth: float
    longest: int = 128  # of the intervals


class _Stop(BaseException):
    """Unwinds a solver, from any depth and through users' own functions, to the run that it belongs to."""


class Run:
    """The solver works inside `with run:`, which ends quietly on `stop` and on Ctrl-C.

    So a solver keeps its best answer where its caller can find it, and needs no code for stopping.
    `columns` names the attributes of a progress report that the history keeps.
    """

    def __init__(
        self, limits: Limits, columns: tuple[str, ...] = (), callback: Callable[[Any], object] | None = None,
        parent: "Run | None" = None,
    ) -> None:  # fmt: skip
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function, not {callback!r}")
        self.limits = limits
        self.status = Status.CONVERGED
        self.iteration = 0
        self._callback = callback
        self._columns = ("iteration", "seconds", *columns)
        self._rows: list[tuple[float, ...]] = []
        self._began = self._last_notice = clock()
        self._deadline = math.inf if limits.time_limit is None else limits.time_limit
        if parent:
            self._deadline = min(self._deadline, parent.seconds_left)
        self._thread = threading.get_ident()
        self._parent = parent
        self._is_interrupted = False
        self._progress: Callable[[], object] | None = None
        self._entries: list[Token[Run | None]] = []

    def __enter__(self) -> Self:
        self._entries.append(_CURRENT.set(self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        _CURRENT.reset(self._entries.pop())
        if isinstance(error, KeyboardInterrupt):
            self._root._is_interrupted = True
        if self._root._is_interrupted and self.status not in _PROOFS:
            self.status = Status.INTERRUPTED
        return isinstance(error, KeyboardInterrupt) or (isinstance(error, _Stop) and error.args[0] is self)

    def child(self, columns: tuple[str, ...] = (), share: float = 1.0, **limits: Any) -> "Run":
        """A run for a subproblem, with that share of the time that is left, and other `limits` as given.

        It keeps this run's memory limit and threads, and its callback informed. Ctrl-C ends both.
        """
        seconds = None if self.limits.time_limit is None else share * max(self.seconds_left, 0)
        return Run(replace(self.limits, time_limit=seconds, **limits), columns, parent=self)

    def keep_informed(self, progress: Callable[[], object] | None) -> None:
        """During long steps, call the callback about every second with what `progress` returns.

        Pass None at the end, since a cycle of references would keep the solver's arrays alive.
        """
        self._progress = progress if self._callback else None

    @property
    def has_callback(self) -> bool:
        """Whether a user sees the progress, and may keep its arrays."""
        return self._callback is not None

    @property
    def _root(self) -> "Run":
        return self._parent._root if self._parent else self

    @property
    def seconds(self) -> float:
        """Since the run began, not counting compilation."""
        return clock() - self._began

    @property
    def seconds_left(self) -> float:
        """Until the time limit: inf without one, and -inf after Ctrl-C."""
        return -math.inf if self._root._is_interrupted else self._deadline - self.seconds

    @property
    def history(self) -> History:
        """An array for each column, with an entry for each recorded row."""
        return {name: np.array([row[at] for row in self._rows]) for at, name in enumerate(self._columns)}

    @contextlib.contextmanager
    def at_most(self, share: float) -> Iterator[None]:
        """A stage that may use a share of the time that is left, and whose `stop` ends only itself."""
        deadline = self._deadline
        self._deadline = self.seconds + share * self.seconds_left
        try:
            with self:
                yield
        finally:
            self._deadline = deadline

    def stop(self, status: Status) -> NoReturn:
        """Leave the innermost `with run:` of this run."""
        self.status = status
        raise _Stop(self)

    def has_reached_limits(self, usual_limit: float = math.inf) -> Status | None:
        """Which of the iterations and the time is used up. `usual_limit` applies if the user set neither."""
        last: float | None = self.limits.max_iterations
        if last is None:
            last = usual_limit if self.limits.time_limit is None else math.inf
        if self.iteration >= last:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.seconds_left <= 0 else None

    def check_limits(self, usual_limit: float = math.inf) -> None:
        """Stop if the iterations or the time are used up."""
        self._root._break_silence()
        if status := self.has_reached_limits(usual_limit):
            self.stop(status)

    def has_time(self) -> bool:
        """Whether time is left, for a step that can be left out without changing the status."""
        self._root._break_silence()
        return self.seconds_left > 0

    def check_time(self) -> None:
        """Stop if the time is used up."""
        if not self.has_time():
            self.stop(Status.TIME_LIMIT)

    def _break_silence(self) -> None:
        is_due = self._progress and clock() - self._last_notice > _LONGEST_SILENCE
        if self._progress and is_due and threading.get_ident() == self._thread:
            self.notify(self._progress())

    def record(self, progress: Any) -> None:
        """Add a row to the history, from the attributes that are named like its columns.

        A row that differs from the last only in its time takes that row's place.
        """
        row = tuple(getattr(progress, name) for name in self._columns)
        if self._rows and (self._rows[-1][0], self._rows[-1][2:]) == (row[0], row[2:]):
            self._rows.pop()
        self._rows.append(row)

    def resume(self, history: History) -> None:
        """Go on from an earlier run's history and count of iterations. Time limits start anew."""
        self._rows = list(zip(*(history[name].tolist() for name in self._columns), strict=True))
        self.iteration, earlier = int(self._rows[-1][0]), self._rows[-1][1]
        self._began, self._deadline = self._began - earlier, self._deadline + earlier

    def notify(self, progress: Any) -> bool:
        """Call the callback. If it asks to stop, this returns True, and no time is left."""
        if self._callback is None:
            return False
        outside = _CURRENT.set(None)  # what the callback itself solves is no part of this run
        try:
            answer = self._callback(progress)
        finally:
            _CURRENT.reset(outside)
        self._last_notice = clock()
        self._is_interrupted |= isinstance(answer, bool | np.bool_) and bool(answer)
        return self._is_interrupted

    def checkpoints(self, advance: Callable[[int], object], pace: Pace, usual_limit: int) -> Iterator[None]:
        """Run iterations through advance(count), and yield whenever the solver should evaluate its progress.

        `usual_limit` caps the iterations when the user set no limit of any kind.
        """
        first, last = self.iteration, self.limits.max_iterations
        if last is None and self.limits.time_limit is None:
            last = first + usual_limit
        iteration_seconds = evaluation_seconds = 0.0
        while last is None or self.iteration < last:
            stride = min(max(int((self.iteration - first) * (pace.growth - 1)), pace.first), pace.longest)
            goal = self.iteration + stride if last is None else min(self.iteration + stride, last)
            while self.iteration < goal:
                seconds = min(_SLICE_SECONDS, self.seconds_left - evaluation_seconds)
                count = max(int(seconds / iteration_seconds), 1) if iteration_seconds else 1
                count, began = min(count, goal - self.iteration), clock()
                advance(count)
                self.iteration += count
                iteration_seconds = max(clock() - began, 1e-7) / count
                self._root._break_silence()
                if self.seconds_left < evaluation_seconds + iteration_seconds:
                    yield
                    self.stop(Status.TIME_LIMIT)
            began = clock()
            yield
            evaluation_seconds = clock() - began
            self.check_limits()
        self.stop(Status.ITERATION_LIMIT)


_CURRENT: ContextVar[Run | None] = ContextVar("run", default=None)


def check_time(needed: float = 0.0) -> None:
    """Call between the steps of anything long. Stops the run that this is part of, if its time is up.

    It also does if fewer seconds are left than `needed` for a step that cannot be interrupted.
    """
    if run := _CURRENT.get():
        run.check_time()
        if needed and run.seconds_left < needed:
            run.stop(Status.TIME_LIMIT)


def stoppably(work: Callable[[], Value]) -> Value:
    """The value of work(), from another thread, while this one sees Ctrl-C and the clock.

    If the run stops first, the work is left running, so it must end soon or be cancelled by the caller.
    """
    running = in_background(work)
    while not concurrent.futures.wait([running], _SLICE_SECONDS).done:
        check_time()
    return running.result()


def check_overrun() -> None:
    """Call inside a step that is worth finishing, but may be slow. Stops the run once it is well overdue."""
    run = _CURRENT.get()
    if run and not run.has_time() and run.seconds_left < -_LONGEST_OVERRUN:
        run.stop(Status.TIME_LIMIT)


def keep_alive() -> None:
    """Keep the run's callback informed, between steps that must all be finished."""
    if run := _CURRENT.get():
        run.has_time()


def seconds_left() -> float:
    """The time left to the run that this is part of, or inf outside any."""
    run = _CURRENT.get()
    return run.seconds_left if run else math.inf


def thread_count() -> int:
    """The threads of the run that this is part of, or all cores outside any."""
    run = _CURRENT.get()
    return run.limits.thread_count if run else available_cores()


@contextlib.contextmanager
def on_threads(threads: int | None) -> Iterator[None]:
    """Set `thread_count` for work before a solver's run. Unlike a run, this lets Ctrl-C through."""
    outside = _CURRENT.set(_CURRENT.get() if threads is None else Run(Limits(threads=threads)))
    try:
        yield
    finally:
        _CURRENT.reset(outside)


def check_memory(needed: float, purpose: str) -> None:
    """Raise TooLargeError if that many more bytes would pass that run's limit, or the machine's memory."""
    run = _CURRENT.get()
    require_memory(needed, purpose, run.limits.memory_limit if run else None)
