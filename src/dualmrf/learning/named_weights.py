"""A CRF's weights by the names of their features and labels, as sklearn-crfsuite shows them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualmrf.learning.schema import Schema
from dualmrf.runtime.arrays import Floats


def state_features(schema: Schema, weights: Floats) -> dict[tuple[Any, Any], float]:
    """{(feature, label): weight} for the nodes' weights, among the flat ones, that are not zero."""
    places = np.flatnonzero(weights[schema.spans[0]])
    if len(schema.pairs.starts):
        rows, states = np.searchsorted(schema.pairs.starts, places, "right") - 1, schema.pairs.states[places]
    else:
        rows, states = np.divmod(places, schema.states)
    features, labels = _feature_names(schema), schema.state_names
    entries = zip(rows.tolist(), states.tolist(), weights[places].tolist(), strict=True)
    return {(features[row], labels[state]): weight for row, state, weight in entries}


def transition_features(schema: Schema, weights: Floats) -> dict[tuple[Any, Any], float]:
    """{(label, next label): weight} for a chain's transitions that are allowed, and are not zero."""
    if schema.signature[1:] != ((1, 2),):
        raise AttributeError("transition_features_ is for one table of transitions; see weights_")
    table, labels = weights[schema.spans[1]].reshape(schema.states, -1), schema.state_names
    is_shown = (table != 0) & (schema.allowed.transitions if schema.allowed else True)
    return {(labels[row], labels[column]): float(table[row, column]) for row, column in np.argwhere(is_shown)}


def _feature_names(schema: Schema) -> Sequence[Any]:
    count = schema.signature[0][0]
    names = schema.attributes.names if schema.attributes else schema.feature_names or ()
    return names if len(names) == count else range(count)
