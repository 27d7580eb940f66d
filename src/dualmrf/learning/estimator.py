"""The scikit-learn estimator for conditional random fields (Lafferty, McCallum and Pereira 2001).

Methods import what they need, so that a saved tagger gives its first labels with NumPy alone.
"""

import copy
import math
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.learning import storage
from dualmrf.learning.named_weights import state_features, transition_features
from dualmrf.learning.samples.sample_list import SampleList
from dualmrf.learning.schema import check_weights
from dualmrf.learning.scikit_learn import Estimator, inherit_if_imported
from dualmrf.learning.tagging import Tagger
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.run import Status

if TYPE_CHECKING:
    from dualmrf.learning.prediction import Predictor
    from dualmrf.learning.solvers.training import TrainingProgress
    from dualmrf.model.model import Model

# The parameters that say which objective a certificate is for.
_OBJECTIVE = (
    "l2", "l1", "loss", "rho", "hidden_states", "all_possible_states", "allowed", "symmetric", "class_weight",
)  # fmt: skip


class CRF(Estimator):
    """A conditional random field, fitted by regularised likelihood with a reweighted log Z, or by margin.

    X is a list of samples: GridFeatures, GraphFeatures, CliqueFeatures, or chains, which are matrices
    (length, features) or lists of attributes per token. Each of y holds a label per node; -1, -100 or None
    is unknown, and a set means one of those. X may also be one matrix (n, features), dense or sparse, with y
    of shape (n, labels) for multi-label data, or (n,).

    Args:
        l2: the objective adds l2 / 2 times the weights' squared norm.
        l1: it also adds l1 times the sum of their absolute values, which makes many of them exactly zero.
        loss: "likelihood", or "hinge" for a structured SVM, whose margin is the number of wrong labels.
        rho: the weight of every edge or clique in the entropy. By default it is 1 on trees, 1 / axes on
            grids, and otherwise from spanning forests. If it is not shown to be concave, the gap is inf.
        solver: "auto", or "frank-wolfe", which takes `step` ("line-search" or "standard") and `block`.
        tol: stop when duality_gap_ <= tol * objective_; with no certificate, when ten steps gain less.
        max_iter, time_limit: passes over the data, and seconds, set-up included.
        hidden_states: latent states per label. `n_init` seeded starts are tried, and the best is kept.
        all_possible_states: give attributes weights for the labels that they were never seen with.
        decoding: how `predict` chooses. "map" is the best labelling, "marginals" is each node's likeliest
            label, and "auto" is the first on chains or with the hinge loss, and otherwise the second.
        allowed: the labels that may follow each other on a chain or an edge: "BIO", "BIOES" or another
            scheme, a boolean matrix in the order of the sorted classes, or pairs, with None for the start
            and the end. Setting it on a fitted CRF constrains its predictions at once.
        symmetric: give an edge's labels (a, b) the same weights as (b, a).
        class_weight: a dict from class to the weight of its nodes in the loss, or "balanced".
        warm_start: begin at the last fit's weights.

    Attributes:
        weights_: scores, where higher is likelier. A list: (features, states) for nodes, then (features,
            states, states, ...) for each kind of clique. State s has the label classes_[s // hidden_states].
            A weight that is set to -inf forbids its states wherever its feature is present.
        classes_: the labels, or for multi-label data of 0 and 1, the numbers of y's columns.
        attributes_: the names of the rows of weights_[0], if X holds attributes.
        state_features_, transition_features_: the weights that are not zero, as in sklearn-crfsuite.
        objective_, duality_gap_, history_, status_, n_iter_: the certificate of the fit. Once the weights
            are changed, the objective and the gap are inf, and the status is interrupted.
        is_local_: true if hidden variables make the optimum only a local one.
        recipe_: a dict that is saved with the model.
    """

    _checksum: int | None = None  # of the weights that the certificate is for
    _obeyed: Any = None  # the `allowed` that the schema holds
    _tagger: Tagger | None = None
    _state_features: tuple[int, dict[tuple[Any, Any], float]] | None = None  # with the weights' checksum

    def __init__(
        self, l2: float = 1.0, rho: float | None = None, solver: str = "auto", tol: float = 1e-3,
        max_iter: float | None = None, hidden_states: int = 1, n_jobs: int | None = -1,
        random_state: int | None = 0, *, n_init: int = 1, step: str = "line-search", block: bool = True,
        all_possible_states: bool = False, decoding: str = "auto", time_limit: float | None = None,
        warm_start: bool = False, verbose: bool = False,
        l1: float = 0.0, loss: str = "likelihood", allowed: Any = None, symmetric: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:  # fmt: skip
        inherit_if_imported()
        self.l2, self.rho, self.solver, self.tol, self.max_iter = l2, rho, solver, tol, max_iter
        self.hidden_states, self.n_jobs, self.random_state = hidden_states, n_jobs, random_state
        self.n_init, self.l1, self.loss = n_init, l1, loss
        self.step, self.block, self.all_possible_states = step, block, all_possible_states
        self.allowed, self.symmetric, self.class_weight = allowed, symmetric, class_weight
        self.decoding = decoding
        self.time_limit, self.warm_start, self.verbose = time_limit, warm_start, verbose

    def fit(
        self, X: Iterable[Any], y: Iterable[Any], sample_weight: ArrayLike | None = None, *,
        validation: tuple[Sequence[Any], Sequence[Any]] | None = None,
        callback: Callable[["TrainingProgress"], object] | None = None,
        checkpoint: PathLike | None = None, client: Any = None, recipe: dict[str, Any] | None = None,
    ) -> Self:  # fmt: skip
        """Ctrl-C, or a callback that returns True, leaves the best weights so far.

        Args:
            sample_weight: for each sample a number, or an array with a weight for each of its nodes.
            validation: (X, y), whose error is added to each report.
            callback: gets a TrainingProgress after each pass, and about every second during a long one.
            checkpoint: a model file that is rewritten as training goes. If it exists, training resumes,
                or raises ValueError if it was written for other data.
            client: a dask.distributed.Client. An item of X or y may then be a function of no arguments, a
                dask.delayed or a future, which a worker loads.
            recipe: anything that JSON can hold, to be saved with the model, such as how features are made.
        """
        from dualmrf.learning.checks import check_parameters, checked_data
        from dualmrf.learning.fitting import Fit

        check_parameters(self)
        earlier = self._saved if self.warm_start and hasattr(self, "_saved") else None
        fit = Fit(
            self, recipe or {}, validation=validation, callback=callback, checkpoint=checkpoint, client=client
        )
        saved = fit.on_samples(checked_data(X, y, sample_weight), earlier)
        for block, span in enumerate(saved.schema.spans):  # a random start is not symmetric
            saved.weights[span] = saved.schema.symmetrized(block, saved.weights[span])
        self._adopt(saved)
        return self

    def set_params(self, **parameters: Any) -> Self:
        """Change some of the constructor's arguments. Searches may also set CRFsuite's `c1` and `c2`."""
        if "c1" in parameters:
            parameters["l1"] = parameters.pop("c1")
        if "c2" in parameters:
            parameters["l2"] = 2 * parameters.pop("c2")
        super().set_params(**parameters)
        return self

    def predict(
        self, X: Iterable[Any], decoding: str | None = None, *, known: Iterable[Any] | None = None
    ) -> Any:
        """A list with each sample's labels: an array, or a list if they are strings on a chain.

        A matrix X gives one array, shaped like y. `known` is like y, with unknown labels and sets, and may
        hold None for a whole sample. The other labels are chosen to go with those.
        """
        schema, decoding = self._fitted().schema, self._decoding(decoding)
        if self._tagger and known is None and decoding in ("auto", "map") and isinstance(X, list | tuple):
            tags = self._tagger.tag(X)
            if tags is not None:
                return SampleList(tags)
        predictor = self._predictor(X, known)
        found = predictor.codes(self._saved.weights, decoding)
        if schema.outputs:
            return schema.classes[np.array(found, np.int64)]
        is_text = schema.classes.dtype.kind == "U"
        return SampleList(
            schema.classes[codes].tolist() if is_text and sample.is_chain else schema.classes[codes]
            for codes, sample in zip(found, predictor.samples, strict=True)
        )

    def predict_single(self, x: Any, *, known: Any = None) -> Any:
        """One sample's labels."""
        return self.predict([x], known=None if known is None else [known])[0]

    def predict_proba(self, X: Iterable[Any], *, known: Iterable[Any] | None = None) -> Any:
        """A list with each sample's marginals, (*shape, classes), at the training rho, given `known`.

        A matrix X gives one array. For multi-label data of 0 and 1 it is (n, labels), with each chance of 1.
        """
        found = self._predictor(X, known).probabilities(self._saved.weights)
        schema = self._saved.schema
        if schema.is_multilabel:
            return np.array(found) @ schema.classes
        return np.array(found) if schema.outputs else SampleList(found)

    def predict_marginals(
        self, X: Iterable[Any], *, known: Iterable[Any] | None = None
    ) -> list[list[dict[Any, float]]]:
        """Each sample's marginals as a dict per token, as sklearn-crfsuite gives them."""
        found = self._predictor(X, known).probabilities(self._saved.weights)
        names = self._saved.schema.classes.tolist()
        return [
            [dict(zip(names, row, strict=True)) for row in each.reshape(-1, len(names)).tolist()]
            for each in found
        ]

    def predict_marginals_single(self, x: Any, *, known: Any = None) -> list[dict[Any, float]]:
        """One sample's marginals as a dict per token."""
        return self.predict_marginals([x], known=None if known is None else [known])[0]

    def predict_best(self, x: Any, count: int) -> tuple[Array, Floats]:
        """One sample's `count` most probable labellings, (count, *shape), and their probabilities."""
        from dualmrf.learning.workers import unless_interrupted
        from dualmrf.map.exact import best_labellings
        from dualmrf.probabilities.api import marginals

        model = self.model(x)
        if self._saved.schema.hidden_states > 1:
            raise ValueError("with hidden states, only their paths can be ranked: see dm.best_labellings")
        codes, energies = best_labellings(model, count)
        log_z = unless_interrupted(marginals(model, "exact")).log_z
        return self._saved.schema.classes[codes], np.exp(-energies - log_z)

    def score(self, X: Iterable[Any], y: Iterable[Any], sample_weight: ArrayLike | None = None) -> float:
        """The share of the labelled nodes that `predict` gets right."""
        from dualmrf.learning.checks import checked_data

        self._check_columns(X)
        inputs, labels, weights = checked_data(X, y, sample_weight)
        return self._predictor(inputs).accuracy(self._saved.weights, labels, weights, self._decoding())

    def model(self, x: Any) -> "Model":
        """One sample's energy, to add constraints to and solve. Label s is classes_[s // hidden_states].

        Classes that are strings also name the labels, as "class/0", "class/1" and so on with hidden states.
        """
        return self._predictor([x]).model(self._saved.weights)

    def with_weights(self, weights: Floats) -> Self:
        """A copy that predicts with the flat weights of a TrainingProgress, say the best on validation.

        Unless they are this fit's own weights, it has no certificate.
        """
        if np.shape(weights) != self._fitted().weights.shape:
            raise ValueError(f"weights must have shape {self._saved.weights.shape}, not {np.shape(weights)}")
        twin = copy.copy(self)
        twin._saved = self._saved._replace(weights=np.array(weights, float), recipe=dict(self.recipe_))
        check_weights(twin._saved.weights)
        twin._adopt(twin._current())
        return twin

    @property
    def objective_(self) -> float:
        return float(self._current().history["objective"][-1])

    @property
    def duality_gap_(self) -> float:
        gap = float(self._current().history["gap"][-1])
        return math.inf if math.isnan(gap) else gap

    @property
    def status_(self) -> Status:
        return Status(self._current().status.partition(" ")[0])

    @property
    def weights_(self) -> list[Floats]:
        return self._fitted().schema.blocks(self._saved.weights)

    @property
    def attributes_(self) -> list[str]:
        """The rows of weights_[0], if the CRF was fitted to attributes."""
        return list(vocabulary.names) if (vocabulary := self._fitted().schema.attributes) else []

    @property
    def num_attributes_(self) -> int:
        return len(self.attributes_)

    @property
    def state_features_(self) -> dict[tuple[Any, Any], float]:
        """{(feature, label): weight}. A feature is an attribute, a data frame's column, or else a number."""
        schema, weights = self._fitted()[:2]
        checksum = zlib.crc32(weights.data)  # programs look up one weight at a time, so the dict is kept
        if self._state_features is None or self._state_features[0] != checksum:
            self._state_features = checksum, state_features(schema, weights)
        return self._state_features[1]

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """{(label, next label): weight}, without the transitions that are forbidden."""
        return transition_features(*self._fitted()[:2])

    @property
    def size_(self) -> int:
        """The bytes that `save` writes."""
        self._fitted()
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "model"))
            return Path(folder, "model").stat().st_size

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which holds no pickle.

        If a parameter of the objective was changed after the fit, the file has no certificate.
        """
        saved, parameters = self._current(), self.get_params()
        fitted = type(self)(**saved.parameters)
        if not all(_is_same(getattr(self, name), getattr(fitted, name)) for name in _OBJECTIVE):
            saved = saved.uncertified()
        storage.save(saved._replace(recipe=self.recipe_, parameters=parameters), path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The model that `save` or a checkpoint wrote, in this version or an earlier one."""
        saved = storage.load(path)
        try:
            return cls.from_saved(saved)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise FormatError(path, f"is damaged: {error}") from None

    @classmethod
    def from_saved(cls, saved: storage.Saved) -> Self:
        """The estimator for what a fit left. For use inside the package."""
        crf = cls(**saved.parameters)
        crf._adopt(saved)
        return crf

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = tags.target_tags.multi_output = True
        # For a classifier, scikit-learn stratifies folds by y, which fails on structured labels.
        if hasattr(self, "_saved") and self._saved.schema.is_flat:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags

    def _decoding(self, given: str | None = None) -> str:
        """A margin is trained for the best labelling, and its scores are no log-probabilities."""
        decoding = given or self.decoding
        return "map" if decoding == "auto" and self.loss == "hinge" else decoding

    def _adopt(self, saved: storage.Saved) -> None:
        schema, (status, _, locality) = saved.schema, saved.status.partition(" ")
        Status(status)  # raises for a damaged one
        self._saved, self._checksum = saved, zlib.crc32(saved.weights.data)
        self._state_features = None
        self._constrain()
        self.classes_ = np.arange(schema.outputs) if schema.is_multilabel else schema.classes
        self.history_, self.recipe_ = saved.history, saved.recipe
        self.is_local_ = bool(locality)
        self.n_iter_ = int(saved.history["iteration"][-1])
        for name in "n_features_in_", "feature_names_in_":
            if hasattr(self, name):
                delattr(self, name)
        if schema.attributes is None:
            self.n_features_in_ = schema.signature[0][0] // max(schema.outputs, 1)
        if schema.feature_names:
            self.feature_names_in_ = np.array(schema.feature_names, object)

    def _constrain(self) -> None:
        """Make predictions obey `allowed` as it is now."""
        schema = self._saved.schema.allowing(self.allowed)
        self._saved, self._obeyed = self._saved._replace(schema=schema), self.allowed
        self._tagger = Tagger(schema, self._saved.weights) if schema.attributes else None

    def _fitted(self) -> storage.Saved:
        if not hasattr(self, "_saved"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("This CRF instance is not fitted yet. Call 'fit' before using it.")
        if self._obeyed is not self.allowed:
            self._constrain()
        return self._saved

    def _current(self) -> storage.Saved:
        """What the fit left, without its certificate if `weights_` has been written to since."""
        saved = self._fitted()
        return saved if self._checksum in (None, zlib.crc32(saved.weights.data)) else saved.uncertified()

    def _check_columns(self, X: Any) -> None:
        from dualmrf.learning.checks import is_matrix

        if self._fitted().schema.outputs and is_matrix(X):
            from sklearn.utils.validation import validate_data

            validate_data(self, X, reset=False, accept_sparse="csr")

    def _predictor(self, X: Iterable[Any], known: Iterable[Any] | None = None) -> "Predictor":
        from dualmrf.learning.checks import checked_inputs, listed, thread_count
        from dualmrf.learning.prediction import Predictor
        from dualmrf.runtime.workers import Threads

        self._check_columns(X)
        schema, threads = self._saved.schema, Threads(thread_count(self.n_jobs))
        known = None if known is None else listed(known, "known")
        return Predictor(schema, checked_inputs(X, schema.outputs), threads, known)


def _is_same(first: Any, second: Any) -> bool:
    """For parameters, which may be arrays."""
    return np.array_equal(np.asarray(first, object), np.asarray(second, object))
