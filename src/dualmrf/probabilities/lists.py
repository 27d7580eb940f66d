"""The exact marginals of many small models at once."""

from collections.abc import Sequence

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.engines.elimination.unions import eliminate_together
from dualmrf.map.lists import histories
from dualmrf.model.model import Model
from dualmrf.probabilities.estimation import Marginals
from dualmrf.runtime.run import Run, Status

_MODEST = 1e7  # the total size of a model's costs, up to which one allowance for round-off serves all


def marginals_together(models: Sequence[Model], run: Run) -> dict[int, Marginals]:
    """Of those models that one junction tree solves, are feasible, and have no huge costs."""
    if (eliminated := eliminate_together(models, True, run.limits)) is None:
        return {}
    chosen, union, tree, minima = eliminated
    sizes = np.abs(minima) + 2 * np.abs(union.constants) + union.largest_gains()
    is_exact, seconds = sizes < _MODEST, run.seconds
    errors = log_z_error(1.0) * np.where(is_exact, sizes + union.sizes, 0)
    log_zs, lowers, uppers = -minima, -minima - errors, errors - minima
    with np.errstate(invalid="ignore"):  # an infeasible model has none
        probabilities = union.padded_rows(tree.marginals()[0])
    rows = zip(
        chosen.tolist(), union.parts, probabilities,
        np.column_stack([log_zs, lowers, uppers]).tolist(),
        histories(seconds, log_z=log_zs, log_z_lower=lowers, log_z_upper=uppers),
        is_exact.tolist(), strict=True,
    )  # fmt: skip
    return {
        number: Marginals(
            model.arrange(own, 0), log_z, lower, upper, 1, seconds,
            Status.EXACT, "exact", 0.0, None, history, None, None, None, naming=model.naming,
        )
        for number, model, own, (log_z, lower, upper), history, is_done in rows
        if is_done
    }  # fmt: skip
