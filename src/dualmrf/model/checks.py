"""Checks that scopes, tables and labels fit a model's variables, whose label counts come first."""

import math

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_numbers
from dualmrf.runtime.arrays import Array, Bools, Floats, Ints, abridged, first_index


def check_scopes(num_labels: Ints, scopes: Ints, noun: str) -> None:
    """Raise ValueError if a scope, of (m, k), is out of range or repeats a variable. It is called `noun`."""

    def refuse(is_wrong: Bools, problem: str) -> None:
        if is_wrong.any():
            scope = scopes[first_index(is_wrong)[0]]
            listed = abridged(scope, 8)
            raise ValueError(f"{noun} {listed if len(scope) == 1 else f'({listed})'} {problem}")

    count = len(num_labels)
    refuse((scopes < 0) | (scopes >= count), f"is out of range: the {count} variables are numbered from 0")
    ordered = scopes if scopes.shape[1] <= 2 else np.sort(scopes, axis=1)
    refuse(ordered[:, 1:] == ordered[:, :-1], "names a variable twice")


def flat_tables_for(num_labels: Ints, tables: Floats, scopes: Ints, name: str) -> Floats:
    """Check that the tables fit the scopes, and return them as (1, entries) or (m, entries)."""
    count, order = scopes.shape
    sizes = num_labels[scopes]
    shape = tables.shape[1:] if tables.ndim == order + 1 and len(tables) == count else tables.shape
    misfit = sizes != shape if len(shape) == order else np.ones(count, bool)
    if misfit.any():
        row = first_index(misfit)[0]
        needed = tuple(sizes[row].tolist())
        raise ValueError(
            f"{name} has shape {tables.shape}, but variables {scopes[row].tolist()} have {list(needed)} "
            f"labels, so it must be {needed} or {(count, *needed)}"
        )
    return tables.reshape(-1, math.prod(shape))


def check_labels(num_labels: Ints, labels: Ints, variables: Ints | None = None) -> None:
    """Raise ValueError if a label is out of range. There is one for each of `variables`, or for all."""
    counts = num_labels if variables is None else num_labels[variables]
    is_wrong = (labels < 0) | (labels >= counts)
    if is_wrong.any():
        (at,) = first_index(is_wrong)
        variable = at if variables is None else variables[at]
        raise ValueError(f"variable {variable} has labels 0 to {counts[at] - 1}, not {labels[at]}")


def features_of_variables(features: ArrayLike, shape: tuple[int, ...], mask: Bools | None) -> Array:
    """From (*shape, d) or (n, d), or without d for one feature: (*shape, d), or (n, d) if there is a mask."""
    given = as_numbers(features, "features")
    count = math.prod(shape) if mask is None else int(np.count_nonzero(mask))
    values = given[..., None] if given.shape in (shape, (count,)) else given
    if values.shape[:-1] == shape:
        return values if mask is None else values[mask]
    if values.shape[:-1] == (count,):
        return values.reshape(*shape, values.shape[-1]) if mask is None else values
    raise ValueError(
        f"features have shape {given.shape}, but need {shape} or ({count},), and then an axis of features"
    )
