"""Which pairs of a feature and a state have a weight, where not all do."""

from typing import NamedTuple

import numpy as np

from dualmrf.runtime.arrays import Ints


class Pairs(NamedTuple):
    """Feature f has weights starts[f]:starts[f + 1], for those states. Empty if it has all."""

    starts: Ints
    states: Ints


ALL_PAIRS = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int32))
