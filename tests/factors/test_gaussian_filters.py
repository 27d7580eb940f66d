"""Each filter is symmetric, has no negative entry, knows its own diagonal, and is near a Gaussian."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dualmrf.factors.gaussian.explicit import ExplicitFilter
from dualmrf.factors.gaussian.key_table import KeyTable
from dualmrf.factors.gaussian.permutohedral import Permutohedral, PermutohedralFilter
from dualmrf.factors.gaussian.separable import SeparableFilter, grid_steps
from dualmrf.runtime.row_vectors import padded


def product(gaussian, values):
    rows = np.zeros((len(values), padded(values.shape[1])), values.dtype)
    gaussian.add_rows(gaussian.spread(values), slice(0, len(values)), 1.0, rows)
    return rows[:, : values.shape[1]]


def true_matrix(points):
    kernel = np.exp(-cdist(points, points, "sqeuclidean") / 2)
    return kernel / np.sqrt(np.outer(kernel.sum(axis=0), kernel.sum(axis=0)))


def positions(shape, steps):
    return np.moveaxis(np.indices(shape), 0, -1) * np.array(steps, float)


def check_matrix(gaussian, points, most_error):
    matrix = product(gaussian, np.eye(len(points)))
    assert matrix.min() >= 0
    assert np.abs(matrix - matrix.T).max() < 1e-15
    assert gaussian.diagonal == pytest.approx(matrix.diagonal(), rel=1e-13)
    assert gaussian.row_sums() == pytest.approx(matrix.sum(axis=1), rel=1e-13)
    assert np.linalg.eigvalsh(matrix).max() == pytest.approx(1, abs=1e-5)
    assert np.abs(matrix - true_matrix(points)).sum(axis=1).mean() < most_error


def test_a_few_points_get_the_true_gaussian():
    points = np.random.default_rng(0).normal(size=(60, 20)) / 3
    check_matrix(ExplicitFilter(points), points, 1e-14)


@pytest.mark.parametrize(("size", "most_error"), [(1, 0.12), (2, 0.15), (3, 0.2), (5, 0.45), (9, 1), (34, 2)])
def test_lattice(size, most_error):
    points = np.random.default_rng(size).normal(size=(300, size)) * 1.5 / size**0.5
    points[:20] = np.round(points[20:40])  # ties among the fractions
    check_matrix(PermutohedralFilter(points), points, most_error)


@pytest.mark.parametrize(
    ("shape", "steps"),
    [
        ((300,), [0.1]),
        ((17, 19), [1 / 3, 1 / 3]),
        ((1, 9, 30), [1, 0.05, 1]),
        ((6, 7, 8), [0, 0.5, 5]),
        ((9, 9), [0.8, 2]),
    ],
)
def test_separable(shape, steps):
    features = positions(shape, steps)
    found = grid_steps(features.astype(np.float32)[..., ::-1] + 5)
    assert found == pytest.approx(np.array(steps) * (np.array(shape) > 1), rel=1e-5)
    check_matrix(SeparableFilter(shape, found), features.reshape(-1, len(shape)), 0.09)


def test_only_even_positions_along_the_axes_are_separable():
    features = positions((8, 9), [0.3, 0.3])
    moved = features.copy()
    moved[4, 5, 0] += 0.1
    assert [grid_steps(each) for each in (features**2, features @ [[1, 1], [1, -1]], moved)] == [None] * 3


@pytest.mark.parametrize("columns", [1, 3, 12, 21, 40])
def test_any_number_of_columns_in_either_precision(columns):
    rng = np.random.default_rng(columns)
    values = rng.random((240, columns))
    for gaussian in (
        PermutohedralFilter(rng.normal(size=(240, 3))),
        SeparableFilter((4, 6, 10), [1, 0.3, 0.2]),
    ):
        wanted = product(gaussian, np.eye(240)) @ values
        assert product(gaussian, values) == pytest.approx(wanted, rel=1e-13)
        assert product(gaussian, values.astype(np.float32)) == pytest.approx(
            wanted, rel=gaussian.longest_sum * 2**-24
        )


def test_a_lattice_can_be_sliced_anywhere():
    rng = np.random.default_rng(0)
    points, values = rng.normal(size=(500, 4)), rng.random((500, 2))
    lattice = Permutohedral(points)
    rows = lattice.rows_at(lattice.spread(values), np.vstack([points[::-1], points + 100]))
    assert rows[:500] == pytest.approx(product(lattice, values)[::-1])
    assert not rows[500:].any()


def test_key_table_grows():
    keys = np.random.default_rng(0).integers(-30_000, 30_000, 40_000) << 40
    table = KeyTable(keys)
    assert table.firsts.tolist() == sorted(np.unique(keys, return_index=True)[1].tolist())
    assert (keys[table.firsts][table.numbers] == keys).all()
    assert table.find(np.array([keys[-1], 1])).tolist() == [table.numbers[-1], len(table.firsts)]
