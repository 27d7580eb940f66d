"""A fitted CRF as one file: a zip of .npy arrays and a JSON header, with no pickle."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dualmrf.learning.samples.attributes import Vocabulary
from dualmrf.learning.samples.pairs import Pairs
from dualmrf.learning.schema import Schema, check_weights
from dualmrf.runtime.archives import read_archive, write_archive
from dualmrf.runtime.arrays import Array, Floats, Ints, starts_of
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.run import History, Status, check_memory

_KIND, _VERSION = "dualmrf CRF", 3
_COLUMNS = "iteration", "seconds", "objective", "dual", "gap", "validation_error"


class Saved(NamedTuple):
    """All that a fit leaves. Its certificate is the last row of `history`."""

    schema: Schema
    weights: Floats
    history: History
    parameters: dict[str, Any]
    status: str  # a Status, and then " local" if the optimum is only that
    recipe: dict[str, Any]
    fingerprint: str = ""  # of the training data, in a checkpoint

    def uncertified(self, status: Status = Status.INTERRUPTED) -> "Saved":
        """The same weights, with nothing claimed about how good they are."""
        row = 0, 0.0, math.inf, -math.inf, math.inf, math.nan
        history = {name: np.array([value]) for name, value in zip(_COLUMNS, row, strict=True)}
        return self._replace(history=history, status=str(status), fingerprint="")


def save(saved: Saved, path: PathLike) -> None:
    """Replace the file atomically. Raises ValueError for weights that `load` would refuse."""
    check_weights(saved.weights)
    schema = saved.schema
    header = {
        "classes": schema.classes.tolist(),
        "hidden_states": schema.hidden_states,
        "signature": schema.signature,
        "rho": schema.rho,
        "outputs": schema.outputs,
        "attributes": None if schema.attributes is None else schema.attributes.names,
        "parameters": _written(saved.parameters),
        "status": saved.status,
        "recipe": saved.recipe,
        "is_flat": schema.is_flat,
        "feature_names": schema.feature_names,
        "fingerprint": saved.fingerprint,
        "is_symmetric": schema.is_symmetric,
    }
    is_nonzero = saved.weights != 0
    places = {
        "is_nonzero": np.packbits(is_nonzero),
        "pair_counts": _narrowed(np.diff(schema.pairs.starts)),
        "pair_states": _narrowed(schema.pairs.states),
    }
    history = {f"history_{name}": column for name, column in saved.history.items()}
    arrays = {"weights": saved.weights[is_nonzero]} | places | history
    write_archive(path, _KIND, _VERSION, header, arrays, deflated=places)


def _narrowed(numbers: Ints) -> Ints:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def _written(parameters: dict[str, Any]) -> dict[str, Any]:
    """JSON has no generators, no tuples, which mark pairs, and no numbers as keys."""
    written = dict(parameters)
    if not isinstance(written["random_state"], int | np.integer):
        written["random_state"] = None
    if isinstance(written.get("class_weight"), Mapping):
        written["class_weight"] = list(written["class_weight"].items())
    if not isinstance(allowed := written.get("allowed"), str | None):
        rows = list(allowed.tolist() if hasattr(allowed, "tolist") else allowed)
        written["allowed"] = {"pairs": rows} if all(isinstance(row, tuple) for row in rows) else rows
    return written


def _read(written: dict[str, Any]) -> dict[str, Any]:
    parameters = dict(written)
    if isinstance(parameters.get("class_weight"), list):
        parameters["class_weight"] = dict(parameters["class_weight"])
    if isinstance(parameters.get("allowed"), dict):
        parameters["allowed"] = list(map(tuple, parameters["allowed"]["pairs"]))
    return parameters


def load(path: PathLike) -> Saved:
    """Read a file of any version so far. Raises FormatError if it is damaged."""
    header, arrays = read_archive(path, _KIND, _VERSION)
    try:
        header = _upgraded(header) if header["version"] == 1 else header
        names, parameters = header["attributes"], _read(header["parameters"])
        schema = Schema(
            np.array(header["classes"]),
            int(header["hidden_states"]),
            tuple((int(count), int(order)) for count, order in header["signature"]),
            header["rho"] and float(header["rho"]),
            int(header["outputs"]),
            None if names is None else Vocabulary(list(map(str, names))),
            _pairs(arrays),
            bool(header["is_flat"]),
            header["feature_names"] and tuple(map(str, header["feature_names"])),
            is_symmetric=bool(header.get("is_symmetric")),
        )
        _check(schema)
        weights = _weights(arrays, schema)
        schema = schema.allowing(parameters.get("allowed"))
        history = {name: arrays[f"history_{name}"] for name in _COLUMNS}
        if any(
            column.ndim != 1 or not len(column) or column.dtype.kind not in "if"
            for column in history.values()
        ):
            raise ValueError("its history is not a table of numbers")
        saved = Saved(
            schema, weights, history, parameters, str(header["status"]),
            dict(header["recipe"]), str(header["fingerprint"]),
        )  # fmt: skip
        return saved if np.isfinite(weights).all() else saved.uncertified()  # no fit gives -inf
    except (KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
        raise FormatError(path, f"is damaged: {error!r}") from None


def _upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 lacks some fields, and named a dict's key of bytes by its repr: b'word':dog."""
    names = header["attributes"]
    matches = [re.fullmatch(r"b'([^'\\]*)'(:.*)?", str(name), re.DOTALL) for name in names or []]
    if matches and all(matches):
        names = [match.expand(r"\1\2") for match in matches if match]
    return header | {"attributes": names, "is_flat": False, "feature_names": None, "fingerprint": ""}


def _pairs(arrays: dict[str, Array]) -> Pairs:
    states = arrays["pair_states"].astype(np.int32, casting="same_kind")
    if "pair_counts" not in arrays:  # before version 3
        return Pairs(arrays["pair_starts"].astype(np.int64, casting="safe"), states)
    counts = arrays["pair_counts"].astype(np.int64, casting="safe")
    return Pairs(starts_of(counts) if len(counts) else counts, states)


def _weights(arrays: dict[str, Array], schema: Schema) -> Floats:
    """Since version 3, only those that are not zero are stored, with a bit for each weight."""
    weights = arrays["weights"].astype(float)
    if "is_nonzero" in arrays and arrays["is_nonzero"].shape == (math.ceil(schema.size / 8),):
        check_memory(9 * schema.size, "the weights")
        is_nonzero = np.unpackbits(arrays["is_nonzero"], count=schema.size).view(bool)
        if weights.shape == (np.count_nonzero(is_nonzero),):
            stored, weights = weights, np.zeros(schema.size)
            weights[is_nonzero] = stored
    if weights.shape != (schema.size,):
        raise ValueError("its weights do not fit its header")
    check_weights(weights)
    return weights


def _check(schema: Schema) -> None:
    """Kernels trust all this."""
    is_sound = schema.classes.ndim == 1 and schema.states > 0
    is_sound = is_sound and all(count >= 0 and 0 < order < 30 for count, order in schema.signature)
    if schema.feature_names:
        is_sound = is_sound and len(schema.feature_names) * max(schema.outputs, 1) == schema.signature[0][0]
    if schema.attributes is not None:
        is_sound = is_sound and schema.signature == ((len(schema.attributes.names), 1), (1, 2))
    if not is_sound or (len(schema.pairs.starts) and not _has_sound_pairs(schema)):
        raise ValueError("its weights do not fit its header")


def _has_sound_pairs(schema: Schema) -> bool:
    starts, states = schema.pairs
    if schema.attributes is None or starts.shape != (schema.signature[0][0] + 1,) or states.ndim != 1:
        return False
    is_ordered = starts[0] == 0 and starts[-1] == len(states) and (np.diff(starts) >= 0).all()
    return bool(is_ordered and ((states >= 0) & (states < schema.states)).all())
