"""Labels that a part of a model can fix, whatever the labels beyond it turn out to be.

A submodular binary part is cut twice, with all that lies beyond at 0 and then at 1, and the second cut
reuses the flow. What both agree on is final (Kovtun 2003; Shekhovtsov and Hlaváč 2013). With more labels and
Potts costs, each class takes Kovtun's cut as if nothing beyond belonged to it.
"""

from typing import NamedTuple

import numpy as np

from dualmrf.certificate.round_off import cut_error, sum_error
from dualmrf.engines.cuts.energy import BinaryEnergy, MoveEnergies
from dualmrf.engines.cuts.mincut import MinCut
from dualmrf.map.band.class_cuts import against_the_rest
from dualmrf.map.band.solver import present_labels
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.run import Limits, check_time

IN_DOUBT = -1


class OpenEdges(NamedTuple):
    """The edges from a part's variables to those beyond it."""

    ends: Ints
    weights: Floats
    is_tail: Bools


def is_potts_table(table: Floats) -> bool:
    """Whether any two different labels cost the same positive amount, and equal ones nothing."""
    return (
        len(table) > 1 and table[0, 1] > 0 and np.array_equal(table, table[0, 1] * (1 - np.eye(len(table))))
    )


def persistent_labels(model: Model, beyond: OpenEdges, table: Floats, limits: Limits) -> tuple[Ints, float]:
    """A label or IN_DOUBT for each variable, and by how much rounding may let them raise the least energy.

    Every edge costs its weight times the `table`, and every variable has a label of finite cost.
    """
    labels = np.full(model.num_variables, IN_DOUBT, np.min_scalar_type(-len(table)))
    if not len(labels) or not (len(table) == 2 or is_potts_table(table)):
        return labels, 0.0
    moves = MoveEnergies(model)
    energy = moves.of_binary_model() if len(table) == 2 else moves.between(*np.indices((2, len(labels)))[0])
    if not energy.is_submodular():
        return labels, 0.0
    cut = MinCut(energy.graph, limits)
    if len(table) == 2:
        return labels, _fix_binary(cut, energy, beyond, table, labels)
    pull = np.bincount(beyond.ends, table[0, 1] * np.abs(beyond.weights), len(labels)).astype(float)
    return labels, _fix_classes(cut, energy, model.unary.reshape(len(labels), -1), pull, labels)


def _fix_binary(cut: MinCut, energy: BinaryEnergy, beyond: OpenEdges, table: Floats, labels: Ints) -> float:
    rises = np.array([table[:, 1] - table[:, 0], table[1] - table[0]])[1 * beyond.is_tail]
    rises *= beyond.weights[:, None]  # what label 1 costs more than label 0, at each label beyond
    most, least = (
        np.bincount(beyond.ends, extreme(*rises.T), len(labels)).astype(float, copy=False)
        for extreme in (np.maximum, np.minimum)
    )
    cut.load(energy, prices=most)
    cut.solve()
    is_one = cut.labels()
    cut.set_prices(least)
    cut.solve()
    labels[~cut.labels()] = 0
    labels[is_one] = 1
    return 2 * _rounding(cut) + cut.graph.degree * sum_error(beyond.weights) * float(np.abs(table).max())


def _fix_classes(cut: MinCut, energy: BinaryEnergy, unary: Floats, pull: Floats, labels: Ints) -> float:
    """A class that is nowhere the cheapest can win nothing."""
    error = 0.0
    for label in sorted(present_labels(unary.argmin(axis=1))):
        check_time()
        against_the_rest(unary, np.zeros(unary.shape[1]), label, energy.unary[None], 0)
        cut.load(energy, prices=pull)
        cut.solve()
        labels[cut.labels()] = label
        error += _rounding(cut) + cut.graph.degree * sum_error(pull)
    return error


def _rounding(cut: MinCut) -> float:
    return cut_error(cut.graph.size * (cut.graph.degree + 1), cut.limit)
