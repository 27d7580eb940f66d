"""Factors without tables in mean field. They send sum-product messages, as in expectation propagation.

No product distribution can keep a limit on a count, but the marginals that these messages give do.
"""

from collections.abc import Sequence

import numpy as np

from dualmrf.factors.oracle import Oracle
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import check_time

BYTES_PER_ORACLE = 1000
_BYTES_PER_SLOT, _BYTES_PER_LABEL = 600, 100  # of one oracle at work; a count's tree takes the most
_TINY = 1e-200  # stands in for a probability that has underflowed


def oracle_bytes(model: Model, oracles: Sequence[Oracle]) -> int:
    """For the oracles, their messages, and the work of the widest."""
    slots = [len(oracle.scope) for oracle in oracles]
    working = max(slots, default=0) * (_BYTES_PER_SLOT + _BYTES_PER_LABEL * model.max_labels)
    return working + 8 * model.max_labels * sum(slots) + BYTES_PER_ORACLE * len(slots)


class OracleMessages:
    """Distributions q and the sum of the messages are laid out like the model's `unary`."""

    def __init__(self, model: Model, oracles: Sequence[Oracle]) -> None:
        self._model, self._oracles, self.count = model, oracles, len(oracles)
        self._messages = [np.zeros(model.num_labels[oracle.scope].sum()) for oracle in oracles]
        self._total = np.zeros(model.unary.size)
        self._are_tables_soft = all(group.data.max() < np.inf for group in model.added_groups)

    def total(self) -> Floats:
        """The costs that the oracles add to each label."""
        return self._total

    def update(self, q: Floats) -> None:
        """Let each oracle in turn replace its message, and with it its variables' q, in place."""
        model = self._model
        for oracle, message in zip(self._oracles, self._messages, strict=True):
            check_time()
            sizes = model.num_labels[oracle.scope]
            is_label = np.arange(sizes.max()) < sizes[:, None]
            places = (model.label_starts[oracle.scope, None] + np.arange(sizes.max()))[is_label]
            is_possible = (model.unary[places] < np.inf) if self._are_tables_soft else q[places] > 0
            beliefs = -np.log(np.maximum(q[places], _TINY))
            cavity = np.full(is_label.shape, np.inf)
            cavity[is_label] = np.where(is_possible, beliefs - message, np.inf)
            log_z, marginals = oracle.marginals(cavity, 1.0)
            if log_z > -np.inf:
                q[places] = marginals[is_label]
                change = np.where(is_possible, -np.log(np.maximum(q[places], _TINY)) - beliefs, 0)
                message += change
                self._total[places] += change
