"""Reweighted sum-product on the network, in TRW-S's order, and what its messages say about log Z.

A factor with weight ρ holds the distribution exp(-(θ_f + Σ λ) / ρ), and sends each variable μ, its soft
min-marginal without that variable's λ. The variable's belief is b = θ + Σ μ, and it answers λ = ρ b - μ.
The upper bound, which holds for any λ, is that of `relaxation/reweighted_bound.py`.

The method is that of Wainwright, Jaakkola and Willsky (2005).
"""

import functools
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import MARGINAL_ERROR, log_z_error
from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.network import soft_messages
from dualmrf.engines.network.assessment import WIDTH, Assessment, Messages
from dualmrf.engines.network.layout import Network
from dualmrf.engines.network.program import Jobs, Program
from dualmrf.engines.network.saved_duals import SavedDuals, copy_finite
from dualmrf.engines.network.sequential import onward_slots
from dualmrf.engines.network.soft_oracles import SoftOracles
from dualmrf.model.reduction import Reduction
from dualmrf.relaxation.forest_weights import Weighting
from dualmrf.runtime.arrays import Bools, Floats, Ints, aligned_zeros, join, ranges, starts_of
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.run import Limits, Pace
from dualmrf.runtime.simd import entry, fields, load, prefetch, store
from dualmrf.runtime.soft_minima import soft_minima
from dualmrf.runtime.threads import in_ranges

_PREFETCH_LEAD = 48  # slots
_LARGE = 1_000_000  # dual variables; an estimate then takes as long as five sweeps


class Estimate(NamedTuple):
    """What the present messages say about the marginals and log Z. `upper` is inf without a proof."""

    probabilities: Floats  # laid out like the model's `unary`
    log_z: float
    upper: float
    residual: float  # the largest disagreement in probability between a factor and its variable


class SumProduct:
    """Sum-product on a reduced model, with the weights ρ of `weighting`. All ρ = 1 is loopy BP."""

    def __init__(
        self, reduction: Reduction, weighting: Weighting, limits: Limits, is_reloadable: bool = False
    ) -> None:
        self.reduction, self.weighting, self.damping = reduction, weighting, 0.0
        model = reduction.model
        tables = sum(map(len, model.added_groups))
        more_memory = 300 * reduction.oracle_entries
        self.network = network = Network(model, limits, 2, weighting.rho[:tables], more_memory, is_reloadable)
        self.duals = network.new_duals()
        self.pace = Pace(
            first=4 if network.size < _LARGE else 12, growth=1.5, longest=max(128, 10**7 // network.size)
        )
        slots, jobs = network.slots, network.jobs
        ahead = onward_slots(network, slots.is_last, is_forward=True)
        behind = onward_slots(network, slots.is_first, is_forward=False)
        self._reading, forward, backward = network.build(
            self._reading_program,
            lambda: self._pass(jobs, slots.is_first, ahead),
            lambda: self._pass(jobs.reversed(), slots.is_last, behind),
        )
        self._program = forward.then(backward)
        self._oracles = SoftOracles(reduction, weighting.rho[tables:]) if reduction.oracles else None
        self._list_entries()

    def sweep(self, count: int) -> None:
        """Run `count` passes forward and back. The oracle factors send after each."""
        if not self._oracles and not self.damping:
            self.network.run(self._program, self.duals, count)
            return
        for _ in range(count):
            before = self.duals.copy()
            self.network.run(self._program, self.duals)
            if self._oracles:
                self._oracles.update(self.read_messages()[1][self._table_entries :])
                self.load_unary(self.reduction.model.unary)
            if self.damping:
                is_finite = np.isfinite(before) & np.isfinite(self.duals)
                self.duals[is_finite] += self.damping * (before[is_finite] - self.duals[is_finite])

    def estimate(self, weight: float = 1.0, elsewhere: Floats | float = 0.0) -> Estimate | None:
        """The marginals and log Z. None if some variable has no label left, which may be only underflow.

        As one part of a larger decomposition, the bound is at the temperature `weight`, and leaves out the
        unary costs that are counted `elsewhere`.
        """
        model, threads, view = self.reduction.model, len(self.network.scratch), self._assessment
        messages = self._all_messages()
        beliefs, kept = view.add_messages(messages, model.unary, threads)
        minima, probabilities = soft_minima(beliefs, view.row_starts, 1.0)
        slot_minima, reduced_costs, residual = view.compare(messages, probabilities, threads)
        if not (np.isfinite(minima).all() and np.isfinite(slot_minima).all()):
            return None
        factors = np.append(slot_minima.take(view.heads), model.constant)
        log_z = -float(factors.sum()) - view.free_energy(kept, beliefs, minima, probabilities)
        if np.any(elsewhere):
            kept -= view.in_rows(elsewhere, 0)
        costs = np.add(kept, reduced_costs, out=kept, where=kept < np.inf)
        return Estimate(view.by_label(probabilities), log_z, self._upper(factors, costs, weight), residual)

    def _upper(self, factors: Floats, costs: Floats, weight: float) -> float:
        """From the factors' soft minima, and what `ReweightedBound.soft_terms` takes."""
        if self.weighting.shares is None:
            return np.inf
        terms = np.append(factors, self._assessment.bound.soft_terms(costs, weight))
        if not terms.max() < np.inf:
            return np.inf
        return log_z_error(np.abs(terms).sum(), len(terms)) - float(terms.sum())

    def forest_bound(self) -> float:
        """A lower bound on log Z if ρ is 1 on a forest, and otherwise -inf. It is exact at the fixed point.

        Each factor is then a conditional distribution given its parent, which sums to 1. What is left of
        the energy is a cost for each variable, and those of all but the roots tend to constants.
        """
        model, (rho, shares) = self.reduction.model, self.weighting
        if shares is None or (rho != 1).any() or (shares % 1).any():
            return -np.inf
        to_factor, sent, beliefs = self.read_messages()
        slot_minima, marginals = soft_minima(to_factor + sent, self._entry_starts, 1.0)
        is_impossible = beliefs == np.inf
        is_excluded = (to_factor + sent)[is_impossible[self._labels]] == np.inf
        if not (np.isfinite(slot_minima).all() and is_excluded.all()):
            return -np.inf
        is_used = ~is_impossible[self._labels]
        excess = np.where(is_used, to_factor + sent - np.repeat(slot_minima, self._sizes), 0)
        with np.errstate(divide="ignore"):  # oracles overstate their marginals, and here that is not safe
            understated = -np.log((marginals - 3 * MARGINAL_ERROR).clip(min=0))
        excess[self._table_entries :] = understated[self._table_entries :]
        to_parents = np.where(is_used & np.repeat(shares == 1, self._sizes), excess, 0)
        costs = model.unary + self._per_label(to_parents - np.where(is_used, to_factor, 0))
        is_root = np.bincount(self._variables, 1 - shares, model.num_variables) == 0
        of_roots = soft_minima(np.where(is_impossible, np.inf, costs), model.label_starts, 1.0)[0]
        of_others = np.maximum.reduceat(np.where(is_impossible, -np.inf, costs), model.label_starts[:-1])
        terms = join(
            [slot_minima[self._is_head], np.where(is_root, of_roots, of_others), np.array([model.constant])],
            float,
        )
        return -float(terms.sum()) - log_z_error(np.abs(terms).sum(), len(terms))

    def beliefs(self) -> Floats:
        """θ + Σ μ, laid out like the model's `unary`."""
        from_tables = self._read_tables()[2]
        return from_tables + self._oracles.totals() if self._oracles else from_tables

    def probabilities(self) -> Floats:
        """The variables' marginals, laid out like the model's `unary`."""
        return soft_minima(self.beliefs(), self.reduction.model.label_starts, 1.0)[1]

    def variable_messages(self) -> tuple[Floats, Ints]:
        """Each slot's λ end to end, and where each slot begins. The tables' slots come first."""
        return self.read_messages()[0], self._entry_starts

    @property
    def state(self) -> SavedDuals:
        """The messages, in the form that `resume` takes."""
        return SavedDuals.of(
            self.reduction, self.network, self.duals, self._oracles.messages if self._oracles else None
        )

    def resume(self, state: WarmStart | None) -> None:
        """Start from an earlier run's messages, as far as they fit this model."""
        if state is not None:
            self.state.fill_from(state, self.reduction.model)
        self.load_unary(self.reduction.model.unary)

    def load_unary(self, unary: Floats) -> None:
        """Give the reduced model other unary costs, and keep the schedule and the messages."""
        self.reduction.model.unary = unary
        self.duals[self.network.unary_places] = unary + self._oracles.totals() if self._oracles else unary

    def reload_costs(self) -> None:
        """Take the costs that were written into a reloadable model of tables.

        The schedule and the messages are kept. So a label that was impossible must stay so.
        """
        self.network.reload_tables()
        # Large messages would cost the bound its precision. They drift by constants, which mean nothing, and
        # they may stem from far larger costs.
        messages, firsts = self.duals[self._places], self._entry_starts[:-1]
        drifts = np.clip(0, np.minimum.reduceat(messages, firsts), np.maximum.reduceat(messages, firsts))
        centred = messages - np.repeat(np.where(np.isfinite(drifts), drifts, 0), self._sizes)
        copy_finite(centred, messages, self.reduction.model)
        self.duals[self._places] = messages
        self.load_unary(self.reduction.model.unary)

    def _pass(self, jobs: Jobs, begins: Bools, onward: tuple[Ints, Ints]) -> Program:
        network, (skipped, count) = self.network, onward
        columns = [
            network.block_starts + (1 + skipped) * network.strides,
            count,
            network.first_temperatures + skipped,
        ]
        batches = network.sends(~begins, jobs.job_of[network.slots.variables], phase=0)
        batches += network.variable_tasks(soft_messages.share_by_weights, columns, jobs.job_of, phase=1)
        return Program.of(batches, jobs.levels)

    def _reading_program(self) -> Program:
        """A pass that leaves λ in every slot, and then every factor's messages in a second copy."""
        network, (job_of, levels) = self.network, self.network.jobs
        handing = self._pass(
            network.jobs, network.slots.is_first, (np.zeros_like(network.degrees), network.degrees)
        )
        every = np.ones(len(network.slot_starts), bool)
        jobs = job_of[network.slots.variables]
        return handing.then(
            Program.of(network.sends(every, jobs, 0, shift=network.size), np.zeros_like(levels))
        )

    def _list_entries(self) -> None:
        """One entry per slot and label, those of the oracles last."""
        model, slots = self.reduction.model, self.network.slots
        scopes = [self.reduction.free_variables(oracle.scope) for oracle in self.reduction.oracles]
        self._variables = join([slots.variables, *scopes])
        self._sizes = model.num_labels[self._variables]
        self._entry_starts = starts_of(self._sizes)
        self._table_entries = int(self._entry_starts[len(slots.variables)])
        self._is_head = join([slots.positions == 0, *(np.arange(len(scope)) == 0 for scope in scopes)], bool)
        self._slot_rho = self.weighting.rho[np.cumsum(self._is_head) - 1]

    @functools.cached_property
    def _labels(self) -> Ints:
        """Each entry's place in the model's `unary`."""
        return ranges(self.reduction.model.label_starts[self._variables], self._sizes)

    @functools.cached_property
    def _places(self) -> Ints:
        """Where each of the tables' entries lies in `duals`."""
        return ranges(self.network.slot_starts, self._sizes[: len(self.network.slot_starts)])

    def _per_label(self, entries: Floats, slots: slice = slice(None)) -> Floats:
        """The sums of these slots' entries, laid out like the model's `unary`."""
        totals = np.zeros(self.reduction.model.unary.size)
        _add_per_label(self._variables[slots], self.reduction.model.label_starts, entries, totals)
        return totals

    @functools.cached_property
    def _assessment(self) -> Assessment:
        places = self._entry_starts[:-1] if self._oracles else self.network.slot_starts
        slots = self._variables, places, self._is_head, self._slot_rho, self.weighting.shares
        return Assessment(self.reduction.model.num_labels, self.network.order, *slots)

    def _all_messages(self) -> Messages:
        """Laid out like `duals`, or per entry if there are oracles."""
        if not self._oracles:
            return self._table_messages()
        to_factor, sent, _ = self.read_messages()
        return Messages(np.append(to_factor, np.zeros(WIDTH)), np.append(-sent, np.zeros(WIDTH)))

    @functools.cached_property
    def _read_duals(self) -> Floats:
        return aligned_zeros(2 * self.network.size, np.float64)

    def _table_messages(self) -> Messages:
        """Laid out like `duals`. They last until the next call."""
        size, duals = self.network.size, self._read_duals
        duals[:size] = self.duals
        self.network.run(self._reading, duals)
        return Messages(duals[:size], duals[size:])

    def _read_tables(self) -> tuple[Floats, Floats, Floats]:
        """λ and μ per entry of the tables, and the beliefs without the oracles' messages."""
        model, network = self.reduction.model, self.network
        to_factor, sent = np.empty((2, self._table_entries))
        layout = network.slot_starts, self._entry_starts
        gather = functools.partial(_gather, *layout, *self._table_messages(), to_factor, sent)
        in_ranges(gather, len(network.slot_starts), len(network.scratch))
        return to_factor, sent, model.unary + self._per_label(sent, slice(len(network.slot_starts)))

    def read_messages(self) -> tuple[Floats, Floats, Floats]:
        """λ and μ per entry, and the beliefs."""
        to_factor, sent, from_tables = self._read_tables()
        if not self._oracles:
            return to_factor, sent, from_tables
        to_oracles = self._oracles.incoming(from_tables + self._oracles.totals())
        from_oracles = self._oracles.outgoing(to_oracles)
        beliefs = from_tables + self._per_label(from_oracles, slice(len(self.network.slot_starts), None))
        return np.append(to_factor, to_oracles), np.append(sent, from_oracles), beliefs


@kernel
def _gather(
    slot_starts: Ints, entry_starts: Ints, duals: Floats, negated: Floats, to_factor: Floats, sent: Floats,
    first: int, last: int,
) -> None:  # fmt: skip
    """For the slots from `first` to before `last`, list λ from `duals` and μ from `negated` by entry."""
    for slot in range(first, last):
        coming = entry(slot_starts, min(slot + _PREFETCH_LEAD, last - 1))
        prefetch(duals, coming)
        prefetch(negated, coming)
        begin, end = fields(entry_starts, slot, 2)
        offset = entry(slot_starts, slot) - begin
        for at in range(begin, end):
            store(to_factor, at, load(duals, offset + at, 1))
            store(sent, at, -load(negated, offset + at, 1))


@kernel
def _add_per_label(variables: Ints, label_starts: Ints, entries: Floats, totals: Floats) -> None:
    at = 0
    for variable in variables:
        begin, end = fields(label_starts, variable, 2)
        for label in range(begin, end):
            store(totals, label, load(totals, label, 1) + entry(entries, at))
            at += 1
