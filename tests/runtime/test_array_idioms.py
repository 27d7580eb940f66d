"""The quick array idioms, against NumPy's own."""

import numpy as np
import pytest

from dualmrf.runtime.arrays import across, distinct_rows, sorting_order


@pytest.mark.parametrize("count", [0, 5, 3000])
@pytest.mark.parametrize("ends", [(0, 2), (0, 50), (0, 2**25), (0, 2**62), (-9, 9)])
def test_sorting_order_is_lexsort(count, ends):
    rows = np.random.default_rng(0).integers(*ends, (count, 3))
    rows[::2, 0] = rows[:1, 0]
    for keys in [rows[:, 0]], list(rows.T), [rows[:, 1] > 0, rows[:, 2].astype(np.uint32)]:
        assert np.array_equal(sorting_order(*keys), np.lexsort(keys[::-1]))
    distinct, inverse = distinct_rows(rows)
    assert np.array_equal(distinct, np.unique(rows, axis=0)) and np.array_equal(distinct[inverse], rows)


@pytest.mark.parametrize("width", [0, 1, 2, 8, 9])
def test_across_reduces_each_row(width):
    rows = np.random.default_rng(0).integers(3, size=(40, width))
    assert np.array_equal(across(np.multiply, rows), rows.prod(axis=1))
    assert np.array_equal(across(np.logical_or, rows > 1), (rows > 1).any(axis=1))
