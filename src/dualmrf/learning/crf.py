"""The estimator."""

import copy
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dualmrf.inference.exact import best_labellings
from dualmrf.inference.marginals import marginals
from dualmrf.learning import storage
from dualmrf.learning.checks import check_parameters, checked_data, thread_count
from dualmrf.learning.fitting import Fit
from dualmrf.learning.prediction import Predictor
from dualmrf.learning.training import TrainingProgress
from dualmrf.model.model import Model
from dualmrf.runtime.archives import as_json
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.files import FormatError, PathLike, check_destination
from dualmrf.runtime.run import Status


class CRF(BaseEstimator):  # type: ignore[misc]
    """A conditional random field, fitted by regularised likelihood with a reweighted log Z.

    X is a list of samples: GridFeatures, GraphFeatures, CliqueFeatures, or chains, which are matrices
    (length, features) or lists of attributes per token. Each of y holds a label per node; -1 or None is
    unknown, and a set means one of those. Two matrices, (n, features) and (n, labels), are multi-label data.

    Args:
        l2: the objective adds l2 / 2 times the weights' squared norm.
        rho: the weight of every edge or clique in the entropy. By default it is 1 on trees, 1 / axes on
            grids, and otherwise from spanning forests. If it is not shown to be concave, the gap is inf.
        solver: "auto", or "frank-wolfe", which takes `step` ("line-search" or "standard") and `block`.
        tol: stop when duality_gap_ <= tol * objective_; with no certificate, when ten steps gain less.
        max_iter, time_limit: passes over the data, and seconds. Block steps can stop within a pass.
        hidden_states: latent states per label. `n_init` seeded starts are tried, and the best is kept.
        all_possible_states: give attributes weights for the labels that they were never seen with.
        decoding: how `predict` chooses: "marginals" or "map".
        warm_start: begin at the last fit's weights.

    Attributes:
        weights_: scores, where higher is likelier. A list: (features, states) for nodes, then (features,
            states, states, ...) for each kind of clique. State s has the label classes_[s // hidden_states].
        attributes_: the names of the rows of weights_[0], if X holds attributes.
        objective_, duality_gap_, history_, status_, n_iter_: the certificate of the fit.
        is_local_: true if hidden variables make the optimum only a local one.
        recipe_: a dict that is saved with the model.
    """

    def __init__(
        self, l2: float = 1.0, rho: float | None = None, solver: str = "auto", tol: float = 1e-3,
        max_iter: float | None = None, hidden_states: int = 1, n_jobs: int | None = -1,
        random_state: int | None = 0, *, n_init: int = 1, step: str = "line-search", block: bool = True,
        all_possible_states: bool = False, decoding: str = "marginals", time_limit: float | None = None,
        warm_start: bool = False, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.l2, self.rho, self.solver, self.tol, self.max_iter = l2, rho, solver, tol, max_iter
        self.hidden_states, self.n_jobs, self.random_state = hidden_states, n_jobs, random_state
        self.n_init = n_init
        self.step, self.block, self.all_possible_states = step, block, all_possible_states
        self.decoding = decoding
        self.time_limit, self.warm_start, self.verbose = time_limit, warm_start, verbose

    def fit(
        self, X: Sequence[Any], y: Sequence[Any], sample_weight: ArrayLike | None = None, *,
        validation: tuple[Sequence[Any], Sequence[Any]] | None = None,
        callback: Callable[[TrainingProgress], object] | None = None,
        checkpoint: PathLike | None = None, client: Any = None, recipe: dict[str, Any] | None = None,
    ) -> Self:  # fmt: skip
        """Ctrl-C, or a callback that returns True, leaves the best weights so far.

        Args:
            validation: (X, y), whose error is added to each report.
            checkpoint: a model file that is rewritten as training goes. If it exists, training resumes.
            client: a dask.distributed.Client. An item of X or y may then be a function of no arguments or a
                dask.delayed, which a worker loads.
            recipe: anything that JSON can hold, to be saved with the model, such as how features are made.
        """
        check_parameters(self, client)
        earlier = self._saved if self.warm_start and hasattr(self, "_saved") else None
        is_resuming = checkpoint is not None and Path(checkpoint).exists()
        if checkpoint is not None:
            check_destination(checkpoint)
            earlier = storage.load(checkpoint) if is_resuming else earlier
        fit = Fit(self, *checked_data(X, y, sample_weight), client, recipe or {})
        recipe = json.loads(as_json(recipe or {}))  # as a checkpoint holds it
        if is_resuming and earlier and not (fit.schema.matches(earlier.schema) and earlier.recipe == recipe):
            raise ValueError(f"{checkpoint} is a checkpoint for other labels or features")
        if earlier and any(earlier.parameters[name] != getattr(self, name) for name in ("l2", "rho")):
            is_resuming = False  # its history is that of another objective
        self._adopt(fit.run(earlier, is_resuming, validation, callback, checkpoint))
        return self

    def predict(self, X: Sequence[Any], decoding: str | None = None) -> Any:
        """A list with each sample's labels: an array, or a list if they are strings on a chain.

        Multi-label data gives one matrix.
        """
        predictor = self._predictor(X)
        labels = [
            self.classes_[codes] for codes in predictor.codes(self._saved.weights, decoding or self.decoding)
        ]
        if self.classes_.dtype.kind == "U":
            labels = [
                each.tolist() if sample.is_chain else each
                for each, sample in zip(labels, predictor.samples, strict=True)
            ]
        return np.array(labels) if self._saved.schema.outputs else labels

    def predict_proba(self, X: Sequence[Any]) -> Any:
        """A list with each sample's marginals, (*shape, classes), at the training rho."""
        found = self._predictor(X).probabilities(self._saved.weights)
        return np.array(found) if self._saved.schema.outputs else found

    def predict_marginals(self, X: Sequence[Any]) -> list[list[dict[Any, float]]]:
        """The same as a dict per token, as sklearn-crfsuite gives it."""
        found, names = self.predict_proba(X), self.classes_.tolist()
        return [
            [dict(zip(names, row, strict=True)) for row in each.reshape(-1, len(names)).tolist()]
            for each in found
        ]

    def predict_best(self, x: Any, count: int) -> tuple[Array, Floats]:
        """One sample's `count` most probable labellings, (count, *shape), and their probabilities."""
        model = self.model(x)
        if self._saved.schema.hidden_states > 1:
            raise ValueError("with hidden states, only their paths can be ranked: see dm.best_labellings")
        codes, energies = best_labellings(model, count)
        return self.classes_[codes], np.exp(-energies - marginals(model, "exact").log_z)

    def score(self, X: Sequence[Any], y: Sequence[Any], sample_weight: ArrayLike | None = None) -> float:
        """The share of the labelled nodes that `predict` gets right."""
        inputs, labels, weights = checked_data(X, y, sample_weight)
        return self._predictor(inputs).accuracy(self._saved.weights, labels, weights, self.decoding)

    def model(self, x: Any) -> Model:
        """One sample's energy, to add constraints to and solve. Label s is classes_[s // hidden_states]."""
        return next(self._predictor([x]).models(self._saved.weights))

    def with_weights(self, weights: Floats) -> Self:
        """A copy that predicts with the flat weights of a TrainingProgress, say the best on validation."""
        check_is_fitted(self)
        if np.shape(weights) != self._saved.weights.shape:
            raise ValueError(f"weights must have shape {self._saved.weights.shape}, not {np.shape(weights)}")
        twin = copy.copy(self)
        twin._saved = self._saved._replace(weights=np.array(weights, float))
        return twin

    @property
    def weights_(self) -> list[Floats]:
        check_is_fitted(self)
        return self._saved.schema.blocks(self._saved.weights)

    @property
    def attributes_(self) -> list[str]:
        """The rows of weights_[0], if the CRF was fitted to attributes."""
        check_is_fitted(self)
        return list(vocabulary.names) if (vocabulary := self._saved.schema.attributes) else []

    def save(self, path: PathLike) -> None:
        check_is_fitted(self)
        storage.save(self._saved._replace(recipe=self.recipe_, parameters=self.get_params()), path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        saved = storage.load(path)
        try:
            crf = cls(**saved.parameters)
            crf._adopt(saved)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise FormatError(path, f"is damaged: {error}") from None
        return crf

    def _adopt(self, saved: storage.Saved) -> None:
        status, _, locality = saved.status.partition(" ")
        self._saved = saved
        self.classes_ = saved.schema.classes
        self.history_, self.recipe_ = saved.history, saved.recipe
        self.status_ = Status(status)
        self.is_local_ = bool(locality)
        self.n_iter_ = int(saved.history["iteration"][-1])
        self.objective_ = float(saved.history["objective"][-1])
        gap = float(saved.history["gap"][-1])
        self.duality_gap_ = math.inf if math.isnan(gap) else gap

    def _predictor(self, X: Sequence[Any]) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._saved.schema, checked_data(X, None, None)[0], thread_count(self.n_jobs))
