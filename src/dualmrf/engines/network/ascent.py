"""What every dual ascent on a network shares: decoding, polishing and warm starts."""

import abc
import functools
from typing import Protocol

import numpy as np

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.network import beliefs
from dualmrf.engines.network.layout import Network
from dualmrf.engines.network.oracle_duals import NetworkOracles
from dualmrf.engines.network.program import Program
from dualmrf.engines.network.saved_duals import SavedDuals
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros, ranges
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, Pace


class Ascent(Protocol):
    """A method that raises a lower bound. Labellings are flat, and those of the user's model."""

    pace: Pace

    def sweep(self, count: int) -> None:
        """Run `count` iterations, which raise the bound or leave it."""

    def bound_and_decode(self) -> tuple[float, Ints]:
        """The bound in float64, and a decoded labelling."""

    def polish(self, labels: Ints) -> Ints:
        """The labelling after each variable in turn has moved to its best label, given the others."""

    @property
    def state(self) -> WarmStart:
        """What `resume` needs."""

    def resume(self, state: WarmStart | None) -> None:
        """Start from an earlier run's dual variables, as far as they fit this model."""


class NetworkAscent(abc.ABC):
    """An `Ascent` on a reduced model. `copies` is the number of arrays of duals that the method needs."""

    pace = Pace(first=1, growth=1.5)

    def __init__(self, reduction: Reduction, limits: Limits, copies: int) -> None:
        self.reduction = reduction
        self.network = Network(reduction.model, limits, copies, more_memory=150 * reduction.oracle_entries)
        self.duals = self.network.new_duals(copies)
        count = reduction.model.num_variables
        self._label_places = np.arange(self.network.size - count, self.network.size)
        self._decoded = aligned_zeros(self.network.size, np.float64)
        self._decoded[:] = self.duals[: self.network.size]
        self.oracles = (
            NetworkOracles(reduction, self.network, limits.thread_count) if reduction.oracles else None
        )
        self._decoding = self._decoding_program()

    @abc.abstractmethod
    def iterate(self, count: int) -> None:
        """Run iterations on the network alone."""

    def refresh(self) -> None:  # noqa: B027
        """Catch up with duals or unary costs that were changed from outside."""

    def sweep(self, count: int) -> None:
        """Run `count` iterations, each after the oracle factors have had their turn."""
        if self.oracles is None:
            self.iterate(count)
            return
        for _ in range(count):
            self.oracles.exchange(self.duals)
            self.refresh()
            self.iterate(1)

    @abc.abstractmethod
    def bound_terms(self) -> Floats: ...

    def bound(self) -> float:
        """The dual value, rounded down, with the model's constant and the oracles' minima."""
        terms = np.append(self.bound_terms(), self.reduction.model.constant)
        return sum_down(np.append(terms, self.oracles.minima()) if self.oracles else terms)

    def decode(self) -> Ints:
        """A labelling of the reduced model."""
        self._decoded[:] = self.duals[: self.network.size]
        return self._choose_in_order(repeats=2)  # the second round polishes

    def bound_and_decode(self) -> tuple[float, Ints]:
        """The lower bound, and a labelling of the original variables."""
        bound, labels = self.bound(), self.reduction.expand(self.decode())
        if self.oracles and self.oracles.is_broken(labels):
            labels = self.oracles.repaired(labels, self.oracles.spread(self.network.beliefs(self.duals)))
        return bound, labels

    def load(self, duals: Floats) -> None:
        """Take λ for each label of each slot. Labels that were found to be impossible stay so."""
        sizes = self.reduction.model.num_labels[self.network.slots.variables]
        places = ranges(self.network.slot_starts, sizes)
        self.duals[places] = np.where(np.isfinite(self.duals[places]), duals, self.duals[places])
        self.refresh()

    def polish(self, labels: Ints) -> Ints:
        """One pass of iterated conditional modes, from and to labels of the original variables."""
        self._decoded[self._label_places] = self.reduction.restrict(labels)
        self.network.run(self._clamping, self._decoded)
        return self.reduction.expand(self._choose_in_order(repeats=1))

    def _choose_in_order(self, repeats: int) -> Ints:
        self.network.run(self._decoding, self._decoded, repeats)
        return self._decoded[self._label_places].astype(np.int64)

    def _decoding_program(self) -> Program:
        """Fix each variable in turn, given those before it and the messages of those after."""
        network, (job_of, levels) = self.network, self.network.jobs
        variables = network.slots.variables
        batches = network.sends(np.ones(len(variables), bool), job_of[variables], phase=0)
        batches += network.variable_tasks(beliefs.choose, [self._label_places], job_of, phase=1)
        batches += network.variable_tasks(beliefs.clamp, [self._label_places], job_of, phase=2)
        return Program.of(batches, levels)

    @functools.cached_property
    def _clamping(self) -> Program:
        job_of, levels = self.network.jobs
        return Program.of(self.network.variable_tasks(beliefs.clamp, [self._label_places], job_of, 0), levels)

    @property
    def state(self) -> SavedDuals:
        """The dual variables, in the form that `resume` takes."""
        return SavedDuals.of(
            self.reduction, self.network, self.duals, self.oracles.values if self.oracles else None
        )

    def resume(self, state: WarmStart | None) -> None:
        """Start from an earlier run's dual variables, as far as they fit this model."""
        if state is not None:
            self.state.fill_from(state, self.reduction.model)
        self.load_unary(self.reduction.model.unary)

    def load_unary(self, unary: Floats) -> None:
        """Give the reduced model other unary costs, and keep the schedule and the dual variables."""
        self.reduction.model.unary = unary
        if self.oracles:
            self.oracles.lower_unary(self.duals)
        else:
            self.duals[self.network.unary_places] = unary
        self.refresh()
