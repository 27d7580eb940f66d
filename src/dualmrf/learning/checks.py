"""Checks on an estimator's parameters, and on the lists that it is given."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.learning.prediction import DECODINGS
from dualmrf.learning.samples.inputs import Row, column_names
from dualmrf.learning.solvers.choice import SOLVERS
from dualmrf.optimize.frank_wolfe import STEPS
from dualmrf.runtime.arrays import Floats, join
from dualmrf.runtime.run import check_memory, check_number
from dualmrf.runtime.threads import available_cores

_CHOICES = {"solver": tuple(SOLVERS), "step": STEPS, "decoding": DECODINGS}
_BYTES_PER_OUTPUT_FEATURE = 30  # each output has its own copy of a row, in its sample and in its batch

Data = tuple[list[Any], list[Any], Floats]  # for each sample: x, y and its weight


def check_parameters(crf: Any) -> None:
    """Raise ValueError for a parameter of the CRF that cannot be used. The penalty checks its own."""
    for name, least in ("tol", 0), ("hidden_states", 1), ("n_init", 1):
        check_number(name, getattr(crf, name), least, whole=bool(least))
    if crf.max_iter is not None:
        check_number("max_iter", crf.max_iter, 1e-9)
    if crf.time_limit is not None:
        check_number("time_limit", crf.time_limit, 0)
    if crf.rho is not None:
        check_number("rho", crf.rho, 1e-6)
    if math.inf in (crf.rho, crf.max_iter):
        raise ValueError("rho and max_iter must be finite")
    if crf.symmetric not in (False, True):
        raise ValueError(f"symmetric must be True or False, not {crf.symmetric!r}")
    for name, choices in _CHOICES.items():
        if getattr(crf, name) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {getattr(crf, name)!r}")


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: None is one, -1 is all cores, and -2 all but one."""
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0")
    if n_jobs is None:
        return 1
    return min(n_jobs, available_cores()) if n_jobs > 0 else max(available_cores() + 1 + n_jobs, 1)


def is_matrix(X: Any) -> bool:
    """Whether X is scikit-learn's usual matrix, with a row per sample, and no list of structured samples."""
    if hasattr(X, "tocsr") or hasattr(X, "columns"):
        return True
    if not hasattr(X, "__array__") or (array := np.asarray(X)).ndim > 2:
        return False
    if array.dtype != object:
        return True
    return array.ndim == 2 and not all(isinstance(token, Iterable) for token in array[:1].ravel())


def checked_inputs(X: Any, outputs: int) -> list[Any]:
    """The items of X in a list. A matrix gives Rows, each of which is to have that many labels."""
    if not is_matrix(X):
        return listed(X, "X")
    from sklearn.utils import check_array

    matrix, names = check_array(X, accept_sparse="csr", dtype=float, input_name="X"), column_names(X)
    check_memory(_BYTES_PER_OUTPUT_FEATURE * matrix.size * outputs, f"X with {outputs} labels per row")
    size = matrix.shape[1]
    if isinstance(matrix, np.ndarray):
        columns = np.arange(size)
        return [Row(values, columns, size, names) for values in matrix]
    matrix.check_format()
    spans = itertools.starmap(slice, itertools.pairwise(matrix.indptr.tolist()))
    return [Row(matrix.data[span], matrix.indices[span], size, names) for span in spans]


def listed(items: Any, name: str) -> list[Any]:
    """An item for each sample. `name` is the argument's."""
    if hasattr(items, "toarray"):
        items = items.toarray()
    elif hasattr(items, "__array__") and not hasattr(items, "compute"):
        items = np.asanyarray(items)
    if isinstance(items, str | Mapping) or not np.iterable(items):
        raise TypeError(
            f"{name} must be a list with an item per sample, or a matrix, not {type(items).__name__}"
        )
    return list(items)


def checked_data(X: Any, y: Any, sample_weight: ArrayLike | None) -> Data:
    """Lists of the same length, from any containers that `fit` takes."""
    if y is None:
        raise ValueError("CRF requires y to be passed, but the target y is None")
    labels = listed(y, "y")
    inputs = checked_inputs(X, np.size(labels[0]) if labels and is_matrix(X) else 1)
    if len(labels) != len(inputs) or not inputs:
        raise ValueError(
            f"X and y must hold the same samples, at least one, but hold {len(inputs)} and {len(labels)}"
        )
    if sample_weight is None:
        return inputs, labels, np.ones(len(inputs))
    return inputs, labels, _checked_weights(sample_weight, len(inputs))


def _checked_weights(sample_weight: Any, count: int) -> Floats:
    """A number for each sample, or objects, if some samples have an array with one for each node."""
    items = listed(sample_weight, "sample_weight") if not np.isscalar(sample_weight) else []
    arrays = [as_numbers(each, "sample_weight").astype(float) for each in items]
    numbers = join(arrays, float)
    if not (len(arrays) == count and numbers.min(initial=0) >= 0 and 0 < numbers.max(initial=0) < math.inf):
        raise ValueError(
            f"sample_weight must hold {count} finite numbers, or arrays with one for each node, "
            "none negative and not all zero"
        )
    if not any(each.ndim for each in arrays):
        return numbers
    return np.fromiter((each if each.ndim else float(each) for each in arrays), object, count)
