"""Fitting an ordinary MRF: a CRF whose only features say which variable or factor this is."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import eye_array

from dualmrf.factors.checks import as_integers
from dualmrf.factors.table import Tables, tables_in_turn
from dualmrf.learning.checks import check_parameters, checked_data
from dualmrf.learning.estimator import CRF
from dualmrf.learning.fitting import Fit
from dualmrf.learning.footprint import solver_bytes
from dualmrf.learning.losses.exact_likelihood import affordable_order, exact_likelihood
from dualmrf.learning.losses.loss import Loss
from dualmrf.learning.losses.pseudo_likelihood import pseudo_likelihood
from dualmrf.learning.samples.inputs import CliqueFeatures
from dualmrf.learning.schema import Schema
from dualmrf.learning.workers import MOST_SHARDS
from dualmrf.model.checks import check_scopes
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.model import Model
from dualmrf.relaxation.forest_weights import balanced_weighting
from dualmrf.runtime.arrays import Floats, Ints, distinct_rows
from dualmrf.runtime.run import check_memory


def fit_tables(
    num_labels: ArrayLike,
    scopes: Sequence[ArrayLike],
    samples: ArrayLike,
    l2: float = 1e-2,
    *,
    l1: float = 0.0,
    **parameters: Any,
) -> tuple[Model, CRF]:
    """A model with a fitted table for each variable and each scope, and the CRF that holds its certificate.

    samples is (count, variables), with -1 or NaN where a value is missing. `parameters` go to the CRF.
    The loss is the exact likelihood if a junction tree fits, and otherwise the pseudo-likelihood. Giving
    `rho` asks for the reweighted likelihood. The CRF's recipe_["loss"] names the one that it certifies.
    `l1` makes the tables of needless scopes zero, and the model then has no factor for those.
    """
    model = Model(num_labels)
    listed = [as_integers(scope, "a scope").ravel() for scope in scopes]
    orders = sorted({len(scope) for scope in listed} - {0, 1})
    kinds = [np.array([scope for scope in listed if len(scope) == order]) for order in orders]
    for kind in kinds:
        check_scopes(model.num_labels, kind, "scope")
    crf = CRF(l2, l1=l1, **{"tol": 1e-6, **parameters})
    check_parameters(crf)
    if crf.hidden_states != 1:
        raise ValueError("fit_tables takes no hidden_states; add a variable whose values are all missing")
    if crf.loss != "likelihood":
        raise ValueError(f"fit_tables fits probabilities, and so takes no loss={crf.loss!r}")
    if crf.symmetric or crf.allowed is not None or crf.class_weight is not None:
        raise ValueError("fit_tables takes no symmetric, allowed or class_weight; those are for a dm.CRF")
    rows, inverse = distinct_rows(_checked_samples(samples, model.num_labels))
    counts = np.bincount(inverse).astype(float)
    fit = _fit_reweighted if crf.rho is not None or crf.solver == "frank-wolfe" else _fit_consistently
    crf = fit(crf, model.num_labels, kinds, rows, counts)
    (nodes, *tables), sizes = crf.weights_, model.num_labels
    model.unary[:] = -nodes[np.arange(model.max_labels) < sizes[:, None]]
    by_order = dict(zip(orders, map(iter, tables), strict=True))
    for scope in (scope for scope in listed if len(scope) > 1):
        table = next(by_order[len(scope)])[tuple(map(slice, sizes[scope]))]
        model.add_factor(scope, -table, 0 if l1 and not table.any() else 1)
    return model, crf


def _checked_samples(samples: ArrayLike, num_labels: Ints) -> Ints:
    """(count, variables), with -1 where a value is missing."""
    given: Floats = np.ma.filled(np.ma.asarray(samples, float), np.nan)
    values = as_integers(np.nan_to_num(given, nan=-1), "samples")
    if values.shape[1:] != num_labels.shape or ((values < -1) | (values >= num_labels)).any():
        raise ValueError(
            f"samples must have shape (count, {len(num_labels)}), and hold the variables' labels or -1"
        )
    if not (values >= 0).any():
        raise ValueError("there are no known labels to learn from")
    for size, spins in (2, [-1, 1]), (3, [-1, 0, 1]):
        own = given[:, num_labels == size]
        if num_labels.min() == size and np.unique(own[~np.isnan(own)]).tolist() == spins:
            raise ValueError(
                f"samples holds only {spins}, which look like spins, but -1 means missing; "
                "number the labels from 0, and write NaN for a value that is missing"
            )
    return values


def _new_fit(crf: CRF, recipe: dict[str, Any], rows: Ints) -> Fit:
    return Fit(crf, recipe, has_latent_variable=bool((rows < 0).all(axis=0).any()))


def _fit_consistently(crf: CRF, num_labels: Ints, kinds: list[Ints], rows: Ints, counts: Floats) -> CRF:
    recipe = {"loss": "none"}  # until there has been time to choose one
    fit = _new_fit(crf, recipe, rows)
    scopes = [np.arange(len(num_labels))[:, None], *kinds]
    schema = Schema(np.arange(num_labels.max()), 1, tuple(each.shape for each in scopes), None)
    check_memory(solver_bytes(schema, MOST_SHARDS), f"fitting {schema.size:,} weights")
    tables = _tables_of(schema, scopes)

    def choose_loss() -> Loss:
        order = affordable_order(tables, num_labels)
        recipe["loss"] = "pseudo-likelihood" if order is None else "likelihood"
        if order is None:
            return pseudo_likelihood(fit.workers, schema, tables, num_labels, rows, counts)
        return exact_likelihood(fit.workers, schema, tables, num_labels, rows, counts, order)

    loss = fit.set_up(choose_loss)
    return CRF.from_saved(fit.unfitted(schema) if loss is None else fit.minimize(loss))


def _tables_of(schema: Schema, scopes: list[Ints]) -> list[Tables]:
    """Each block of the schema as tables whose entries are their own places in the flat weights."""
    places, padded = np.arange(float(schema.size)), np.full(len(scopes[0]), schema.states)
    groups = [tables_in_turn(places, each, padded) for each in scopes]
    return [
        dataclasses.replace(group, starts=group.starts + span.start)
        for group, span in zip(groups, schema.spans, strict=True)
    ]


def _fit_reweighted(crf: CRF, num_labels: Ints, kinds: list[Ints], rows: Ints, counts: Floats) -> CRF:
    if crf.rho is None and (balanced_weighting(Hypergraph.of(kinds, len(num_labels))).rho < 1).any():
        raise ValueError("frank-wolfe cannot fit the likelihood of scopes with cycles; give rho, or use auto")
    x = CliqueFeatures(
        eye_array(len(num_labels)), [(each, eye_array(len(each))) for each in kinds], num_labels
    )
    loss = "likelihood" if crf.rho is None else "reweighted likelihood"
    data = checked_data([x] * len(rows), list(rows), counts)
    return CRF.from_saved(_new_fit(crf, {"loss": loss}, rows).on_samples(data, None))
