"""The SAT solver's part in `auto`: a feasible labelling or a proof of none, and then a formula's cores."""

import importlib
import math
from collections.abc import Iterator

import numpy as np

from dualmrf.factors.base import Ability
from dualmrf.factors.clause import Clauses
from dualmrf.map.constraints.satisfiability import Satisfier
from dualmrf.map.constraints.turns import Steps, reporting
from dualmrf.map.search import Search
from dualmrf.model.domains import FIXED
from dualmrf.model.model import Model
from dualmrf.model.reduction import Reduction, reduce_model
from dualmrf.relaxation.integer_program import IntegerProgram
from dualmrf.runtime.arrays import Ints

_MOST_ENTRIES = 3e7  # in the tables that become clauses
_BYTES_PER_ENTRY, _BYTES_PER_LABEL = 100, 1000


def _has_solver() -> bool:
    """It has no wheels for the newest Pythons. Unlike `find_spec`, an import waits for another thread's."""
    try:
        importlib.import_module("pycryptosat")
    except ImportError:
        return False
    return True


def satisfy(search: Search, reduction: Reduction, program: IntegerProgram | None) -> Steps:
    """`program` is that of the search's model, if it has one. Factors that cannot be tables are left out."""
    has_clauses = any(isinstance(group, Clauses) for group in search.model.added_groups)
    if (search.energy < math.inf and not has_clauses) or not _has_solver():
        return
    lowered = reduce_model(search.model, Ability.NONE) if reduction.oracles else reduction
    if lowered is None:
        search.raise_bound(math.inf)
        return
    model = lowered.model
    entries = sum(group.table_sizes(model.num_labels).sum() for group in model.groups())
    if not model.num_variables or entries > _MOST_ENTRIES:
        return
    search.limits.require_memory(
        _BYTES_PER_ENTRY * entries + _BYTES_PER_LABEL * model.total_labels, "the clauses"
    )
    satisfier = Satisfier(model)
    if program:
        satisfier.add_covers(_covers(program, search.model, lowered))
    for work in reporting(search, satisfier, lowered, satisfier.find_feasible()):
        if search.energy < math.inf:
            break
        yield work
    if has_clauses and not lowered.oracles:  # whose costs the bound would lack
        yield from reporting(search, satisfier, lowered, satisfier.collect_cores())


def _covers(program: IntegerProgram, model: Model, reduction: Reduction) -> Iterator[Ints]:
    """The reduction's labels in each equation that needs one of them. A permutation's pairs do not say so."""
    positions = reduction.unary_positions(np.arange(model.num_variables))
    positions = positions[np.arange(positions.shape[1]) < model.num_labels[:, None]]
    is_cover = (program.row_low == program.row_high) & (program.row_low != 0)
    is_cover[: model.num_variables] = False
    rows = program.matrix[is_cover]
    for columns in np.split(rows.indices, rows.indptr[1:])[:-1]:
        if columns.max(initial=0) < len(positions) and not (positions[columns] == FIXED).any():
            yield positions[columns][positions[columns] >= 0]
