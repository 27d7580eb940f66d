"""What a solver is given: the best weights so far with their certificate, the limits, and the reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.tracker import Tracker
from dualmrf.learning.objective import Evaluation, Objective
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import Limits, Run, Status


@dataclass(frozen=True, eq=False)
class TrainingProgress:
    """What a callback of `CRF.fit` is given."""

    weights: Floats = field(repr=False)  # the best so far, flat
    objective: float  # at least P(weights)
    dual: float  # no weights have a lower objective; -inf where there is no certificate
    gap: float
    validation_error: float  # NaN without validation data
    iteration: int  # passes over the data
    seconds: float


class Training:
    """One start of a fit. Solvers offer weights, raise the bound, and call `report`, which may end the run.

    `validate` gives the error of some weights. `on_report` is called at each report, and True ends the run.
    """

    def __init__(
        self, limits: Limits, parent: Run, start: Floats,
        validate: Callable[[Floats], float] | None, on_report: Callable[["Training"], bool],
    ) -> None:  # fmt: skip
        self.run = Run(limits, ("objective", "dual", "gap", "validation_error"), parent=parent)
        self.best: Tracker[Floats] = Tracker()
        self.start, self.tol = start, limits.tol or 0.0
        self._validate, self._on_report = validate, on_report
        self._validated = start[:0], math.nan

    @property
    def weights(self) -> Floats:
        """The best so far."""
        return self.start if self.best.point is None else self.best.point

    @property
    def allowed_gap(self) -> float:
        """At which the fit has converged."""
        return self.tol * max(self.best.value, 1e-4)

    def offer(self, evaluation: Evaluation) -> None:
        if not math.isnan(evaluation.reported):
            self.best.keep_if_better(evaluation.weights, evaluation.reported)

    def progress(self) -> TrainingProgress:
        best, run = self.best, self.run
        error = self._validated[1] if self._validated[0] is self.weights else math.nan
        return TrainingProgress(
            self.weights, best.value, best.bound, best.gap, error, run.iteration, run.seconds
        )

    def report(self, usual_limit: int) -> None:
        """`usual_limit` caps the passes if the user set no limit."""
        if self._validate and self._validated[0] is not self.weights:
            self._validated = self.weights, self._validate(self.weights)
        self.run.record(self.progress())
        if self._on_report(self):
            self.run.stop(Status.INTERRUPTED)
        if self.best.gap <= self.allowed_gap < math.inf:
            self.run.stop(Status.CONVERGED)
        self.run.check_limits(usual_limit)


class SolverOptions(NamedTuple):
    """The estimator's parameters that only some solvers read."""

    step: str
    is_block: bool
    passes: float  # may end in a part of one, or be inf
    rng: np.random.Generator


class Solver(NamedTuple):
    solve: Callable[[Objective, Training, SolverOptions], None]  # it ends by stopping the training's run
    needs: set[Trait]
