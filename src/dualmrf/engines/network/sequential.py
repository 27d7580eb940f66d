"""TRW-S (Kolmogorov 2006), and SRMP (Kolmogorov 2015), which extends it to factors of any order."""

import numpy as np

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.network import beliefs
from dualmrf.engines.network.ascent import NetworkAscent
from dualmrf.engines.network.layout import Network
from dualmrf.engines.network.program import Jobs, Program
from dualmrf.engines.network.reparametrisation import Reparametrisation
from dualmrf.engines.network.saved_duals import EdgeDuals
from dualmrf.model.reduction import Reduction
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.run import Limits


def onward_slots(network: Network, ends: Bools, is_forward: bool) -> tuple[Ints, Ints]:
    """Per variable, the run of its slots whose factors go on in this direction: (slots before it, length)."""
    onward = np.bincount(network.slots.variables[~ends], minlength=len(network.degrees))
    return np.zeros_like(onward) if is_forward else network.degrees - onward, onward


class Sequential(NetworkAscent):
    """Visits the variables in order, and then in reverse.

    A variable takes the min-marginal of each factor that it is not the first of, and shares its belief
    among those that it is not the last of. Each factor's last variable leaves it with minimum zero, so
    the beliefs' minima along one pass add up to the bound.
    """

    def __init__(self, reduction: Reduction, limits: Limits) -> None:
        super().__init__(reduction, limits, copies=1)
        slots, jobs = self.network.slots, self.network.jobs
        forward, backward = self.network.build(
            lambda: self._pass(jobs, slots.is_first, slots.is_last, is_forward=True),
            lambda: self._pass(jobs.reversed(), slots.is_last, slots.is_first, is_forward=False),
        )
        self._program, self._forward = forward.then(backward), forward
        self._minima: Floats = np.array([-np.inf])

    def iterate(self, count: int) -> None:
        self._minima = self.network.run(self._program, self.duals, count)[len(self._forward.steps) :]

    def resume(self, state: WarmStart | None) -> None:
        if edges := EdgeDuals.among(state):  # they are the first factors, and a pass finds their other λ
            count, labels = edges.tails.shape
            self.duals[self.network.slot_starts[: 2 * count : 2, None] + np.arange(labels)] = edges.tails
        else:
            super().resume(state)

    def reparametrisation(self) -> Reparametrisation:
        """From the mean of λ at the ends of a pass, which leaves each factor some margin on every side."""
        size = self.network.size
        duals = np.concatenate([self.duals, self.duals])
        self.network.run(self._forward, duals)
        with np.errstate(invalid="ignore"):
            duals[:size] += duals[size:]
        duals[:size] /= 2
        return Reparametrisation(self.network, duals)

    def bound_terms(self) -> Floats:
        return self._minima

    def _pass(self, jobs: Jobs, begins: Bools, ends: Bools, is_forward: bool) -> Program:
        network = self.network
        variables, degrees = network.slots.variables, network.degrees
        skipped, onward = onward_slots(network, ends, is_forward)
        first_onward = network.block_starts + (1 + skipped) * network.strides
        shares = np.maximum(np.maximum(onward, degrees - onward), 1)
        if self.oracles:
            shares += self.oracles.is_touched  # a part stays behind for them
        batches = network.sends(~begins, jobs.job_of[variables], phase=0)
        batches += network.variable_tasks(beliefs.share, [first_onward, onward, shares], jobs.job_of, phase=1)
        return Program.of(batches, jobs.levels)
