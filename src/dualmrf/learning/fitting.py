"""From an estimator's parameters and data to saved weights: starts, solvers, checkpoints and progress."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dualmrf.learning import storage
from dualmrf.learning.checks import Data, checked_data, thread_count
from dualmrf.learning.losses import hinge, likelihood
from dualmrf.learning.losses.loss import Loss
from dualmrf.learning.objective import Objective
from dualmrf.learning.penalties import penalty_of
from dualmrf.learning.prediction import Predictor
from dualmrf.learning.samples.training_set import fingerprint_of, first_schema, load_training_set
from dualmrf.learning.schema import Schema
from dualmrf.learning.solvers.choice import choose_solver
from dualmrf.learning.solvers.preconditioner import centred
from dualmrf.learning.solvers.training import Solver, SolverOptions, Training, TrainingProgress
from dualmrf.learning.traits import Trait
from dualmrf.runtime.archives import as_json
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.display import live_progress
from dualmrf.runtime.files import PathLike, check_destination
from dualmrf.runtime.parts import sharing
from dualmrf.runtime.run import Limits, Run, Status
from dualmrf.runtime.workers import Cluster, Threads

LOSSES = {"likelihood": (likelihood.likelihood, likelihood.TRAITS), "hinge": (hinge.hinge, hinge.TRAITS)}
_CHECKPOINT_SECONDS = 10.0
_GRACE_SECONDS = 0.25  # past the time limit, in which a pass over the data may still finish
Callback = Callable[[TrainingProgress], object]
Validation = tuple[Sequence[Any], Sequence[Any]]
Value = TypeVar("Value")


class Fit:
    """One call of `fit`, with the keywords of that method. Its run, and so its time limit, begins here.

    Each start is a child of that run, and so is each piece of the workers' work.
    """

    def __init__(
        self, crf: Any, recipe: dict[str, Any], *, validation: Validation | None = None,
        callback: Callback | None = None, checkpoint: PathLike | None = None, client: Any = None,
        has_latent_variable: bool = False,
    ) -> None:  # fmt: skip
        self._starts_at_random = has_latent_variable or crf.hidden_states > 1
        self._crf, self._recipe, self._penalty = crf, recipe, penalty_of(crf.get_params())
        self._validation, self._checkpoint = validation, checkpoint
        self._rng = np.random.default_rng(crf.random_state)
        self._listeners = [callback] if callback else []
        seconds = None if crf.time_limit is None else crf.time_limit + _GRACE_SECONDS
        self._run = Run(Limits(time_limit=seconds), callback=functools.partial(_tell, self._listeners))
        self._threads = Threads(thread_count(crf.n_jobs), self._run)
        self.workers = self._threads if client is None else Cluster(client, self._run)
        self._validate: Callable[[Floats], float] | None = None
        self._fingerprint = ""
        self._least = math.inf  # objective of the starts so far
        self._checkpoint_due = 0.0  # in seconds of the run

    def on_samples(self, data: Data, earlier: storage.Saved | None) -> storage.Saved:
        """Fit a CRF from the checkpoint if there is one, or else from `earlier` if its schema suits."""
        found = self._read_checkpoint()
        start = found or earlier
        loss = self.set_up(functools.partial(self._load, data))
        if loss is not None:
            return self.minimize(loss, start, found is not None and self._resumes(found, loss.schema))
        if start is not None:
            return start.uncertified(Status.TIME_LIMIT)
        crf = self._crf
        return self.unfitted(first_schema(*data, crf.rho, crf.hidden_states, crf.allowed is not None))

    def set_up(self, build: Callable[[], Value]) -> Value | None:
        """What `build` returns, or None if the time runs out first. Ctrl-C raises KeyboardInterrupt."""
        with self._run, one_blas_thread():
            return build()
        if self._run.status == Status.INTERRUPTED:
            raise KeyboardInterrupt
        return None

    def unfitted(self, schema: Schema) -> storage.Saved:
        """Weights of zero, for a fit whose set-up used all of its time."""
        saved = storage.Saved(schema, np.zeros(schema.size), {}, self._crf.get_params(), "", self._recipe)
        return saved.uncertified(Status.TIME_LIMIT)

    def minimize(
        self, loss: Loss, earlier: storage.Saved | None = None, is_resuming: bool = False
    ) -> storage.Saved:
        """Minimise the loss plus the penalty from each start, and return the best."""
        if earlier and not loss.schema.matches(earlier.schema):
            earlier = None
        starts = self._crf.n_init if self._starts_at_random and not earlier else 1
        tries = []
        with (
            contextlib.ExitStack() as stack,
            one_blas_thread(),
            sharing(self._threads.count, len(loss.shards)),
        ):
            if self._crf.verbose:
                columns = ["iteration", "objective", "gap"] + (["validation_error"] if self._validate else [])
                self._listeners.insert(
                    0, stack.enter_context(live_progress("training", *columns, is_logged=True))
                )
            for _ in range(starts):
                tries.append(self._solve(loss, earlier, is_resuming))
                is_cut_short = tries[-1].status.startswith((Status.INTERRUPTED, Status.TIME_LIMIT))
                if is_cut_short:
                    break
        best = min(tries, key=lambda saved: saved.history["objective"][-1])
        if is_cut_short:
            best = best._replace(status=tries[-1].status)
        if self._checkpoint:
            storage.save(best, self._checkpoint)
        return best

    def _solver_for(self, loss_traits: set[Trait]) -> Solver:
        places = set() if isinstance(self.workers, Cluster) else {Trait.ONE_PROCESS}
        return choose_solver(self._crf.solver, loss_traits | self._penalty.traits | places)

    def _load(self, data: Data) -> Loss:
        crf = self._crf
        if crf.loss not in tuple(LOSSES):
            raise ValueError(f"loss must be one of {', '.join(LOSSES)}, not {crf.loss!r}")
        build_loss, traits = LOSSES[crf.loss]
        is_dual = Trait.DUAL_TERMS in self._solver_for(traits).needs
        samples = load_training_set(
            self.workers, *data, crf.rho, crf.hidden_states, crf.all_possible_states, is_dual,
            allowed=crf.allowed, is_symmetric=bool(crf.symmetric), class_weight=crf.class_weight,
            pads_pairs=not crf.l1,
        )  # fmt: skip
        if self._checkpoint:
            self._fingerprint = fingerprint_of(samples)
        if self._validation:
            inputs, labels, ones = checked_data(*self._validation, None)
            predictor = Predictor(samples.schema, inputs, self._threads)
            self._validate = lambda weights: 1 - predictor.accuracy(weights, labels, ones, crf._decoding())
        with sharing(self._threads.count, len(samples.shards)):
            return build_loss(samples)

    def _read_checkpoint(self) -> storage.Saved | None:
        if self._checkpoint is None:
            return None
        check_destination(self._checkpoint)
        return storage.load(self._checkpoint) if Path(self._checkpoint).exists() else None

    def _resumes(self, found: storage.Saved, schema: Schema) -> bool:
        """Whether the checkpoint's history is that of this objective. One of other data is an error."""
        advice = "delete it to start anew, or name another file"
        if not schema.matches(found.schema) or found.recipe != json.loads(as_json(self._recipe)):
            raise ValueError(f"{self._checkpoint} is a checkpoint for other labels or features; {advice}")
        if found.fingerprint not in ("", self._fingerprint):
            raise ValueError(f"{self._checkpoint} is a checkpoint for other data; {advice}")
        is_same = penalty_of(found.parameters) == self._penalty and found.parameters["rho"] == self._crf.rho
        is_same = is_same and found.parameters.get("loss", "likelihood") == self._crf.loss
        return is_same and found.fingerprint == self._fingerprint

    def _solve(self, loss: Loss, earlier: storage.Saved | None, is_resuming: bool) -> storage.Saved:
        crf = self._crf
        if earlier:
            start = np.where(np.isfinite(earlier.weights), earlier.weights, 0)  # no step could leave -inf
        else:
            start = self._first_weights(loss.schema)
        seconds = None if crf.time_limit is None else max(self._run.seconds_left - _GRACE_SECONDS, 0)
        limits = Limits(crf.tol, seconds, crf.max_iter and math.ceil(crf.max_iter))
        training = Training(limits, self._run, start, self._validate, functools.partial(self._report, loss))
        if earlier and is_resuming:
            training.run.resume(earlier.history)
        options = SolverOptions(crf.step, crf.block, crf.max_iter or math.inf, self._rng)
        self._run.keep_informed(training.progress)
        with self._run, training.run:
            self._solver_for(loss.traits).solve(Objective(loss, self._penalty), training, options)
        self._run.keep_informed(None)
        training.run.record(training.progress())
        self._least = min(self._least, training.best.value)
        was_stopped = self._run.status != Status.CONVERGED
        return self._saved(loss, training, self._run.status if was_stopped else training.run.status)

    def _report(self, loss: Loss, training: Training) -> bool:
        """Write the checkpoint if it is due, and call the callback. True if that asks to stop."""
        is_worth_keeping = training.best.value <= self._least and training.best.value < math.inf
        if self._checkpoint and is_worth_keeping and self._run.seconds >= self._checkpoint_due:
            storage.save(self._saved(loss, training, Status.INTERRUPTED), self._checkpoint)
            self._checkpoint_due = self._run.seconds + _CHECKPOINT_SECONDS
        return self._run.notify(training.progress())

    def _first_weights(self, schema: Schema) -> Floats:
        """States that are never observed are alike, and only chance can tell them apart."""
        weights = np.zeros(schema.size)
        if not self._starts_at_random:
            return weights
        for block, span in enumerate(schema.spans):
            features = schema.signature[block][0]
            spread = 0.3 / math.sqrt(min(max(features, 1), 100))
            weights[span] = self._rng.normal(0, spread, span.stop - span.start)
            if features and not len(schema.pairs_of(block).starts):
                weights[span] = centred(weights[span].reshape(features, -1)).ravel()
        return weights

    def _saved(self, loss: Loss, training: Training, status: Status) -> storage.Saved:
        words = f"{status} local" if loss.is_hidden else str(status)
        return storage.Saved(
            loss.schema, training.weights, training.run.history, self._crf.get_params(), words,
            self._recipe, self._fingerprint,
        )  # fmt: skip


def _tell(listeners: list[Callback], progress: TrainingProgress) -> object:
    """Call each, and return the answer of the last, which is the user's."""
    answer = None
    for listener in listeners:
        answer = listener(progress)
    return answer
