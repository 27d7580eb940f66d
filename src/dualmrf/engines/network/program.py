"""A schedule as data: batches of small tasks, and the one compiled loop that runs them.

An operation is a kernel `(tasks, costs, duals, scratch, width) -> float`. It works through `tasks`, a flat
run of records that hold positions in `costs` and `duals`. Batching tasks by operation keeps branches
predictable, and lets the processor overlap tasks, which are independent within a batch.

Tasks belong to jobs, and jobs to levels. The jobs of a level touch different variables, so threads share
them without changing the result. Within a job, tasks run in the order of their phases.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import types

from dualmrf.runtime.arrays import Floats, Ints, join, sorting_order, starts_of
from dualmrf.runtime.counters import COUNTER_SPACING, claim, wait_for
from dualmrf.runtime.jit import address_of, call, kernel
from dualmrf.runtime.rounding import round_down, round_to_nearest
from dualmrf.runtime.run import check_time
from dualmrf.runtime.threads import together

_JOB_WORK = 20_000  # in processor cycles, roughly
_LONG_JOB_WORK = 80_000  # where a level still has enough jobs, since fetching ahead starts anew in each
_JOBS_PER_LEVEL_FOR_THREADS = 4
_CLAIMED, _FINISHED = 0, COUNTER_SPACING


class Operation(NamedTuple):
    """A kernel, and the width for which it is compiled."""

    function: Callable[..., float]
    width: int  # of its vectors, which is compiled in

    def address(self) -> int:
        """Where its machine code is. The first call compiles it, or loads it from the cache."""
        floats = types.float64[::1]
        return address_of(self.function, types.uint32[::1], floats, floats, floats, types.literal(self.width))


class Jobs(NamedTuple):
    """A division of items into jobs. Those of one level can run side by side."""

    job_of: Ints  # per item
    levels: Ints  # per job, ascending

    def reversed(self) -> "Jobs":
        """The same jobs for the pass back, numbered from the last."""
        return Jobs(len(self.levels) - 1 - self.job_of, self.levels[-1] - self.levels[::-1])


def longest_paths(before: Ints, after: Ints, count: int) -> Ints:
    """The lowest levels for `count` items that put each after[e] above before[e], a smaller number."""
    order, levels = sorting_order(after), np.zeros(count, np.int64)
    _raise_levels(before[order], after[order], levels)
    return levels


@kernel
def _raise_levels(before: Ints, after: Ints, levels: Ints) -> None:
    for edge in range(len(before)):
        levels[after[edge]] = max(levels[after[edge]], levels[before[edge]] + 1)


def split_into_jobs(levels: Ints, work: Ints, order: Ints, is_shared: bool = True) -> Jobs:
    """Cut the items, taken in `order`, in which levels ascend, into jobs of about equal work.

    Jobs that threads need not share can be longer.
    """
    ordered_levels, work_before = levels[order], starts_of(work[order])[:-1]
    totals = np.bincount(levels, work).astype(np.int64)
    most = np.maximum(totals // _LONG_JOB_WORK, _JOBS_PER_LEVEL_FOR_THREADS if is_shared else 1)
    job_work = totals // np.minimum(totals // _JOB_WORK + 1, most) + 1
    parts = (work_before - starts_of(totals).take(ordered_levels)) // job_work.take(ordered_levels)
    is_new = np.ones(len(order), bool)
    is_new[1:] = (ordered_levels[1:] != ordered_levels[:-1]) | (parts[1:] != parts[:-1])
    job_of = np.empty(len(order), np.int64)
    job_of[order] = np.cumsum(is_new) - 1
    return Jobs(job_of, ordered_levels[is_new])


def records_of(*columns: Ints | int) -> Ints:
    """(tasks, fields), as kernels read them. The first column has one entry per task."""
    records = np.empty((np.size(columns[0]), len(columns)), np.uint32)
    for field, column in enumerate(columns):
        records[:, field] = column
    return records


class Batch(NamedTuple):
    """Tasks of one operation. The first field of a record is the position that the task writes to."""

    operation: Operation
    records: Ints  # (tasks, fields)
    jobs: Ints  # (tasks,)
    phase: int


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in the order in which they run. Each is one operation on a run of one job's tasks."""

    tasks: Ints
    steps: Ints  # (steps, 3): an operation's address, and the start and end of its tasks
    step_jobs: Ints
    job_levels: Ints

    @classmethod
    def of(cls, batches: list[Batch], job_levels: Ints) -> "Program":
        """Merge like batches, and sort their tasks by job and phase. job_levels, (jobs,), ascends."""
        alike: dict[tuple[int, Operation, int], list[Batch]] = {}
        for batch in batches:
            if len(batch.records):
                alike.setdefault((batch.phase, batch.operation, batch.records.shape[1]), []).append(batch)
        tasks, steps, offset = [], [np.empty((0, 4), np.int64)], 0
        for phase, operation, size in sorted(alike, key=lambda key: key[0]):
            check_time()
            records, jobs = _by_job(alike[phase, operation, size])
            firsts = np.flatnonzero(np.append(True, jobs[1:] != jobs[:-1]))
            bounds = offset + size * np.append(firsts, len(jobs))
            addresses = np.full(len(firsts), operation.address())
            steps.append(np.stack([addresses, bounds[:-1], bounds[1:], jobs[firsts]], axis=1))
            tasks.append(records)
            offset += records.size
        table = np.concatenate(steps)
        table = table[np.argsort(table[:, 3], kind="stable")]
        return cls(join(tasks, np.uint32), table[:, :3].copy(), table[:, 3].copy(), job_levels)

    def then(self, other: "Program") -> "Program":
        """This program, followed by another."""
        shifted = other.steps + np.array([0, len(self.tasks), len(self.tasks)])
        return Program(
            np.concatenate([self.tasks, other.tasks]),
            np.concatenate([self.steps, shifted]),
            np.concatenate([self.step_jobs, other.step_jobs + len(self.job_levels)]),
            np.concatenate([self.job_levels, other.job_levels + self.job_levels[-1] + 1]),
        )

    def run(self, costs: Floats, duals: Floats, scratch: Floats, repeats: int = 1) -> Floats:
        """Run with all arithmetic rounded down, and return what each step returned the last time.

        scratch has one row for each thread that may be used.
        """
        levels, threads = self.job_levels, len(scratch)
        if threads == 1 or len(levels) < _JOBS_PER_LEVEL_FOR_THREADS * (levels[-1] + 1):
            threads = 1
            first_steps = np.array([0, len(self.steps)])
            needs = np.zeros(1, np.int64)
        else:
            first_steps = np.searchsorted(self.step_jobs, np.arange(len(levels) + 1))
            needs = np.searchsorted(levels, levels)
        results = np.zeros(len(self.steps))
        counters = np.zeros(2 * COUNTER_SPACING, np.int64)
        schedule = self.tasks, self.steps, first_steps, needs, counters, repeats
        together(lambda worker: _execute(*schedule, costs, duals, scratch[worker], results), threads)
        return results


def _by_job(parts: list[Batch]) -> tuple[Ints, Ints]:
    """The batches' records and jobs, with each job's together. Most come that way, and need no sorting."""
    records, jobs = parts[0].records, parts[0].jobs
    if len(parts) == 1 and ((jobs[1:] >= jobs[:-1]).all() or (jobs[1:] <= jobs[:-1]).all()):
        return records, jobs
    jobs = np.concatenate([part.jobs for part in parts])
    records = np.concatenate([part.records for part in parts])
    order = sorting_order(jobs, records[:, 0])
    return records.take(order, axis=0), jobs.take(order)


@kernel
def _execute(
    tasks: Ints, steps: Ints, first_steps: Ints, needs: Ints, counters: Ints, repeats: int,
    costs: Floats, duals: Floats, scratch: Floats, results: Floats,
) -> None:  # fmt: skip
    """Claim jobs until none is left. Job j starts once needs[j] jobs of its repeat have finished."""
    round_down()
    ticket = claim(counters, _CLAIMED)
    while ticket < repeats * len(needs):
        job = ticket % len(needs)
        wait_for(counters, _FINISHED, ticket - job + needs[job])
        for step in range(first_steps[job], first_steps[job + 1]):
            results[step] = call(
                steps[step, 0], (tasks[steps[step, 1] : steps[step, 2]], costs, duals, scratch, 0)
            )
        claim(counters, _FINISHED)
        ticket = claim(counters, _CLAIMED)
    round_to_nearest()
