"""Labels as users give them: known, unknown, or known up to a set."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, join

UNKNOWN = -1
_PADDING = -100  # PyTorch's mark for a label that does not count
_SETS = set, frozenset


class Targets(NamedTuple):
    codes: Ints  # per node, into the classes; UNKNOWN unless it has one label
    allowed: Bools | None  # (nodes, classes), or None if all labels are known

    def mask(self, classes: int) -> Bools:
        return self.codes[:, None] == np.arange(classes) if self.allowed is None else self.allowed


def as_labels(y: Any, shape: tuple[int, ...]) -> Array:
    """A flat array, of objects if there are sets or None among them, or a mask (nodes, labels)."""
    if shape and isinstance(y, str | Iterator):
        y = list(y)
    has_objects = isinstance(y, list | tuple) and len(set(map(type, y))) > 1
    labels = np.array(y, object) if has_objects else np.asarray(y)
    if labels.dtype.kind == "S":
        labels = np.asarray(np.strings.decode(labels, "utf-8"))
    if np.ma.is_masked(y):
        labels = np.where(y.mask, np.array(None), labels)
    if labels.dtype.kind == "T" or labels.dtype == np.uint64:
        labels = np.array(labels.tolist())
    if labels.dtype == bool and labels.ndim == len(shape) + 1 and labels.shape[:-1] == shape:
        return labels.reshape(-1, labels.shape[-1])
    if labels.shape != shape:
        raise ValueError(f"its labels have shape {labels.shape}, but its features are for {shape}")
    if labels.dtype.kind == "f":
        if not (np.isnan(labels) | (labels == np.floor(labels)) & np.isfinite(labels)).all():
            raise ValueError("labels must be whole numbers or strings, not continuous values")
        labels = np.nan_to_num(labels, nan=UNKNOWN).astype(np.int64)
    return labels.ravel()


def as_node_weights(weights: Floats, shape: tuple[int, ...]) -> Floats:
    """An item of `sample_weight` that has a weight for each node, made flat."""
    if weights.shape != shape:
        raise ValueError(f"its sample_weight has shape {weights.shape}, but its labels have {shape}")
    return weights.ravel()


def label_names(labels: Iterable[Array]) -> set[Any]:
    """All that occur in these results of `as_labels`, the marks for unknown ones included."""
    names: set[Any] = set()
    for each in labels:
        if each.ndim == 2:
            names.update(range(each.shape[1]))
        elif each.dtype == object:
            names.update(*map(_members, each))
        else:
            names.update((np.unique(each, sorted=False) if len(each) > 200 else each).tolist())
    return names


def as_classes(names: set[Any]) -> Array:
    """The sorted classes among `label_names`. Refuses numbers that could mean a class or an unknown label."""
    plain = [name.item() if isinstance(name, np.generic) else name for name in names - {UNKNOWN}]
    others = [name for name in plain if name != _PADDING]
    if not any(isinstance(name, int) and (name < 0 or name == -_PADDING) for name in others):
        plain = others  # unless it is one of several signed classes, such as -100, 0 and 100
    if not plain:
        raise ValueError("there are no known labels to learn from")
    if not (all(isinstance(name, str) for name in plain) or all(isinstance(name, int) for name in plain)):
        raise ValueError(
            f"labels must be all strings or all whole numbers, and None marks an unknown one: {plain[:6]}"
        )
    if len(plain) == 1 and UNKNOWN in names:
        raise ValueError(f"the only label is {plain[0]!r}, since -1 means unknown")
    classes = np.array(sorted(plain))
    if classes.dtype.kind == "i" and classes[0] < 0:
        _check_signed(classes, has_unknown=UNKNOWN in names)
    return classes


def _check_signed(classes: Array, has_unknown: bool) -> None:
    advice = "write None for an unknown label, and give classes as strings or as numbers from 0"
    if has_unknown:
        raise ValueError(f"-1 means unknown, but looks like a class next to the label {classes[0]}; {advice}")
    if len(classes) > 2 and classes[1] >= 0 and -classes[0] > classes[-1]:
        raise ValueError(f"the label {classes[0]} could be a class or padding; {advice}")


def encode(labels: list[Array], classes: Array) -> Targets:
    """For several samples end to end. A label that is not among the classes is allowed to be none."""
    is_text = classes.dtype.kind == "U"
    if all(
        each.ndim == 1 and each.dtype != object and ((each.dtype.kind == "U") == is_text or not len(each))
        for each in labels
    ):
        values = np.concatenate([classes[:0], *(each for each in labels if len(each))])
        codes = np.searchsorted(classes, values).clip(max=len(classes) - 1)
        is_found = classes[codes] == values
        if is_found.all():
            return Targets(codes, None)
        allowed = (codes[:, None] == np.arange(len(classes))) & is_found[:, None]
        if values.dtype.kind == "i":
            allowed[np.isin(values, _unknown_marks(classes))] = True
    else:
        allowed = join([_mask(each, classes) for each in labels], bool).reshape(-1, len(classes))
    codes = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), UNKNOWN)
    return Targets(codes, allowed if (codes == UNKNOWN).any() else None)


def _mask(labels: Array, classes: Array) -> Bools:
    if labels.ndim == 2:
        return np.asarray(labels @ (np.arange(labels.shape[1])[:, None] == classes))
    sets, names = list(map(_members, labels.tolist())), classes.tolist()
    marks = _unknown_marks(classes)
    return np.array([[name in each or not each.isdisjoint(marks) for name in names] for each in sets], bool)


def _unknown_marks(classes: Array) -> list[int]:
    return [UNKNOWN] if _PADDING in classes.tolist() else [UNKNOWN, _PADDING]


def _members(label: Any) -> set[Any]:
    if isinstance(label, float):
        label = None if math.isnan(label) else int(label) if label.is_integer() else label
    return set(label) if isinstance(label, _SETS) else {UNKNOWN if label is None else label}
