"""Choosing l2 by cross-validation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import check_cv

from dualmrf.learning.checks import checked_data
from dualmrf.learning.estimator import CRF
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import Status


class Choice(NamedTuple):
    crf: CRF  # fitted to all the data, with the best l2
    l2s: Floats  # descending
    scores: Floats  # (l2s, folds)


def choose_l2(
    crf: CRF,
    X: Sequence[Any],
    y: Sequence[Any],
    l2s: ArrayLike,
    cv: Any = 3,
    sample_weight: ArrayLike | None = None,
) -> Choice:
    """Choose among `l2s` by cross-validation, and fit a copy of `crf` to all the data with the best.

    It returns that `crf`, the `l2s` in descending order, and their `scores`, (l2s, folds).
    Each fold goes from the strongest l2 to the weakest, and each fit starts from the one before.

    `cv` is a number of folds or a scikit-learn splitter. Ties go to the stronger l2.
    """
    data = checked_data(X, y, sample_weight)
    path = np.unique(np.asarray(l2s, float))[::-1]
    scores = []
    for split in check_cv(cv).split(np.arange(len(data[0]))):
        training, test = ([[each[at] for at in chosen] for each in data] for chosen in split)
        fold = clone(crf).set_params(warm_start=True)
        for l2 in path.tolist():
            if fold.set_params(l2=l2).fit(*training).status_ == Status.INTERRUPTED:
                raise KeyboardInterrupt
            scores.append(fold.score(*test))
    table = np.reshape(scores, (-1, len(path))).T
    return Choice(clone(crf).set_params(l2=float(path[table.mean(axis=1).argmax()])).fit(*data), path, table)
