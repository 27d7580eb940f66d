"""Where a reduced model's dual variables lie in memory, and how each factor sends its messages.

A slot is one variable's place in one factor. It holds the vector λ that the variable has handed to the
factor: the factor's cost is θ_f + Σ λ, and the variable's belief is θ_i - Σ λ. Each variable has a block
in `duals`, with θ_i first and then its slots, each padded to whole vectors. A label that is proved
impossible has belief inf, and so does the padding.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualmrf.engines.network.packing import CostPacker, padded
from dualmrf.engines.network.program import Batch, Operation, Program, records_of, split_into_jobs
from dualmrf.engines.network.senders import Sender, merged, senders_of
from dualmrf.engines.network.visiting import visiting_order
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import (
    Bools,
    Floats,
    Ints,
    across,
    aligned_zeros,
    group_by,
    join,
    ranges,
    ranks_within,
    row_lengths,
    sorting_order,
    starts_of,
    subtract_costs,
)
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Limits, check_time
from dualmrf.runtime.threads import for_each

_FEWEST_FOR_THREADS = 50_000  # slots
_WIDEST_BELIEF = 1000  # in sum-product, in units of the largest cost; the kernel finds it at costs[0]
_SOFT_WORK = 3  # of a sum-product message, in min-sum messages
_BYTES_PER_TASK = 400  # per slot and per variable, for each copy of the layout


def memory_to_pass_messages(model: Model, copies: int = 1) -> float:
    """Bytes, with a copy of every table for each of its variables."""
    tables = sum(group.data.size * group.order for group in model.added_groups)
    return _layout_memory(model, copies) + 8.0 * tables


def _layout_memory(model: Model, copies: int) -> float:
    """The dual variables, their schedules while those are built, and the reduced model itself."""
    sizes = padded(model.num_labels)
    duals = sum(int(sizes.take(group.scopes).sum()) for group in model.added_groups) + int(sizes.sum())
    tables = sum(group.data.size for group in model.added_groups)
    return 8.0 * (3 * copies * duals + tables) + copies * _BYTES_PER_TASK * (
        model.num_slots + model.num_variables
    )


class Slots(NamedTuple):
    """One entry per slot, in the order of the model's groups and their scopes."""

    variables: Ints
    factors: Ints
    positions: Ints  # in the factor's scope
    is_first: Bools  # no variable of the factor is visited earlier
    is_last: Bools


class Network:
    """A reduced model of tables, laid out for message passing: its slots, packed costs and senders."""

    def __init__(
        self, model: Model, limits: Limits, copies: int, temperatures: Floats | None = None,
        more_memory: float = 0, is_reloadable: bool = False,
    ) -> None:  # fmt: skip
        """`copies` is the number of arrays with this layout that the method needs, apart from decoding.

        With a temperature per factor, messages are those of sum-product. `more_memory` is what the method
        needs besides. `is_reloadable` allows `reload_tables`.
        """
        self.model = model
        self.memory = _layout_memory(model, copies) + more_memory  # bytes
        limits.require_memory(self.memory, "message passing")
        self.groups = model.tables()
        turns, levels = visiting_order(model, self.groups)
        self.slots = self._list_slots(turns)
        self.strides = padded(model.num_labels)
        self.degrees = np.bincount(self.slots.variables, minlength=model.num_variables)
        self.size = int(self.strides @ (self.degrees + 1)) + 2 * model.num_variables
        if 3 * self.size >= 2**32:
            raise TooLargeError(f"message passing needs {self.size:.3g} dual variables; the limit is 1.4e9")

        check_time()
        self.order = order = self._place_variables(levels)  # of the blocks
        work = np.bincount(self.slots.variables, self.slot_work, model.num_variables).astype(np.int64) + 10
        if temperatures is None:  # each job adds up a part of the bound, so threads must not change them
            self.jobs = split_into_jobs(levels, work, order)
        else:
            self.jobs = split_into_jobs(levels, _SOFT_WORK * work, order, limits.thread_count > 1)
        check_time()
        ranks, variables = self._rank_slots(), self.slots.variables
        self.slot_starts = self.block_starts[variables] + (ranks + 1) * self.strides[variables]
        packer = CostPacker(is_reloadable, limits.thread_count)
        if temperatures is not None:
            packer.reserve(
                np.ones(1, np.int64),
                lambda costs, at: costs.put(at, _WIDEST_BELIEF * (1 + model.largest_cost())),
            )
        self.senders: list[Sender] = []
        first_slot = 0
        for group in self.groups:
            check_time()
            slots = first_slot + np.arange(group.scopes.size).reshape(group.scopes.shape)
            self.senders += senders_of(
                group,
                model.num_labels,
                slots,
                self.slot_starts[slots],
                packer,
                None if temperatures is None else temperatures[self.slots.factors[slots[:, 0]]],
            )
            first_slot += slots.size
        self.senders = merged(self.senders)
        if temperatures is not None:
            self.first_temperatures = self._pack_temperatures(temperatures, order, ranks, packer)
        self.memory += 8 * packer.size
        limits.require_memory(self.memory, "message passing")
        self.costs = packer.pack()
        self._packer = packer if is_reloadable else None  # it keeps large arrays alive
        scratch_size = max(packer.scratch_size, int(self.strides.max())) + 16
        self.scratch = aligned_zeros((limits.thread_count, (scratch_size + 7) & -8), np.float64)

    def reload_tables(self) -> None:
        """Lay out anew the numbers that were written into the groups' `data`. All programs stay valid."""
        assert self._packer is not None
        self._packer.fill(self.costs)

    @functools.cached_property
    def unary_places(self) -> Ints:
        """Where each entry of the model's `unary` lies in `duals`."""
        return ranges(self.block_starts, self.model.num_labels)

    def beliefs(self, duals: Floats) -> Floats:
        """θ - Σ λ, laid out like the model's `unary`."""
        places, labels = self._slot_entries
        slots = duals[places]
        totals = np.bincount(labels, np.where(np.isfinite(slots), slots, np.inf), self.model.unary.size)
        return subtract_costs(duals[self.unary_places], totals.astype(float, copy=False))

    @functools.cached_property
    def _slot_entries(self) -> tuple[Ints, Ints]:
        """For each label of each slot, its place in `duals`, and in the model's `unary`."""
        sizes = self.model.num_labels[self.slots.variables]
        return ranges(self.slot_starts, sizes), ranges(self.model.label_starts[self.slots.variables], sizes)

    def new_duals(self, copies: int = 1) -> Floats:
        """λ = 0, followed by room for further arrays with the same layout."""
        duals = aligned_zeros(copies * self.size, np.float64)
        duals[ranges(self.block_starts, self.strides)] = np.inf
        duals[self.unary_places] = self.model.unary
        return duals

    def run(self, program: Program, duals: Floats, repeats: int = 1) -> Floats:
        """Run a program `repeats` times on `duals`, in place. Returns each step's last result."""
        return program.run(self.costs, duals, self.scratch, repeats)

    def build(self, *builders: Callable[[], Program]) -> list[Program]:
        """The builders' programs, which a large network makes side by side."""
        threads = len(self.scratch) if len(self.slot_starts) > _FEWEST_FOR_THREADS else 1
        return for_each(operator.call, list(builders), threads)

    def sends(self, chosen: Bools, slot_jobs: Ints, phase: int, shift: int = 0) -> list[Batch]:
        """Tasks that write, at each chosen slot, minus the factor's min-marginal without that slot's λ.

        Written over the slot, that hands the variable all that the factor has for it. `shift` moves the
        destination.
        """
        batches = []
        for operation, slots, records in self.senders:
            wanted = np.flatnonzero(chosen.take(slots))
            tasks = records.take(wanted, axis=0)
            if shift:
                tasks[:, 0] += shift
            batches.append(Batch(operation, tasks, slot_jobs.take(slots.take(wanted)), phase))
        return batches

    def variable_tasks(self, function: object, columns: list[Ints], jobs: Ints, phase: int) -> list[Batch]:
        """A task for each variable, with the record (block start, stride, degree, *columns)."""
        records = records_of(self.block_starts, self.strides, self.degrees, *columns)
        return by_width(function, records.take(self.order, axis=0), jobs.take(self.order), phase)

    @functools.cached_property
    def slot_work(self) -> Ints:
        """Roughly the cycles that each slot's message takes."""
        entries = [group.table_sizes(self.model.num_labels) for group in self.groups]
        return 10 + join(entries, float).clip(max=10_000).astype(np.int64)[self.slots.factors] // 4

    def _list_slots(self, turns: Ints) -> Slots:
        scopes = [group.scopes for group in self.groups]
        orders, visits = row_lengths(scopes), [turns.take(each) for each in scopes]
        return Slots(
            variables=join(scopes),
            factors=np.repeat(np.arange(len(orders)), orders),
            positions=join([np.tile(np.arange(each.shape[1]), len(each)) for each in scopes]),
            is_first=join([each == across(np.minimum, each)[:, None] for each in visits], bool),
            is_last=join([each == across(np.maximum, each)[:, None] for each in visits], bool),
        )

    def _place_variables(self, levels: Ints) -> Ints:
        """Lay the blocks out by level, and return that order. Like blocks in a row spare mispredictions."""
        count = self.model.num_variables
        begun = np.bincount(self.slots.variables[self.slots.is_first], minlength=count)
        order = sorting_order(levels, self.strides, self.degrees, begun)
        self.block_starts = np.empty(count, np.int64)
        self.block_starts[order] = starts_of((self.strides * (self.degrees + 1))[order])[:-1]
        return order

    def _rank_slots(self) -> Ints:
        """In a block, slots go by the variable's place in their factor: first, between, last."""
        variables = self.slots.variables
        keys = 3 * variables + 1 + self.slots.is_last - self.slots.is_first
        ranks = np.empty(len(keys), np.int64)
        ranks[group_by(keys, 3 * len(self.degrees))[0]] = ranks_within(self.degrees)
        return ranks

    def _pack_temperatures(self, temperatures: Floats, order: Ints, ranks: Ints, packer: CostPacker) -> Ints:
        """List the slots' temperatures in the order of the blocks. Returns where each variable's begin."""
        firsts, listed = np.empty(len(order), np.int64), np.empty(len(ranks))
        firsts[order] = starts_of(self.degrees[order])[:-1]
        listed[firsts[self.slots.variables] + ranks] = temperatures[self.slots.factors]
        return firsts + packer.add_rows(listed[None])


def by_width(function: object, records: Ints, jobs: Ints, phase: int) -> list[Batch]:
    """Batches for a kernel whose records have a stride as their second field."""
    is_narrow = records[:, 1] == 2
    return [
        Batch(Operation(function, width), records.compress(chosen, axis=0), jobs[chosen], phase)  # type: ignore[arg-type]
        for width, chosen in ((2, is_narrow), (4, ~is_narrow))
    ]
