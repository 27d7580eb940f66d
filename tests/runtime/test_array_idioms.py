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


@pytest.mark.parametrize("highest", [1, 2**62])
def test_rows_may_be_wider_than_the_stack_is_deep(highest):
    rng = np.random.default_rng(0)
    rows = np.tile(rng.integers(highest + 1, size=1500), (1100, 1))
    rows[np.arange(1100), rng.integers(1500, size=1100)] = 0  # so that any column may decide
    assert np.array_equal(sorting_order(*rows.T), np.lexsort(rows.T[::-1]))


@pytest.mark.parametrize("width", [0, 1, 2, 8, 9])
def test_across_reduces_each_row(width):
    rows = np.random.default_rng(0).integers(3, size=(40, width))
    assert np.array_equal(across(np.multiply, rows), rows.prod(axis=1))
    assert np.array_equal(across(np.logical_or, rows > 1), (rows > 1).any(axis=1))
