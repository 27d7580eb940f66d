"""Features as a linear map: from weights to scores, and from marginals back to sums. All in float64."""

from typing import Any

import numpy as np

from dualmrf.learning.samples.pairs import Pairs
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import inline, kernel
from dualmrf.runtime.parts import Span, in_parts, parts_of
from dualmrf.runtime.row_vectors import load_up_to
from dualmrf.runtime.simd import entry, load, multiply_add, prefetch, splat, store, total

_WIDTH, _SPARSE_WIDTH = 8, 4
_LANES = (0,) * _WIDTH
_ROWS = 32  # that stay in the nearest cache while their columns are summed
_BLAS_ROWS = 4096  # converted to float64 at a time


def find_scores(features: Any, weights: Floats, pairs: Pairs, scores: Floats) -> None:
    """scores (rows, K) = features (rows, F) @ weights, which are flat."""
    in_parts(
        lambda begin, end: _find_scores(_rows(features, begin, end), weights, pairs, scores[begin:end]),
        _row_parts(features, scores, 0),
    )


def add_sums(features: Any, marginals: Floats, pairs: Pairs, sums: Floats) -> None:
    """sums, which are flat, += features.T @ marginals."""

    def sums_of(begin: int, end: int) -> Floats:
        own = np.zeros(len(sums)) if begin else sums
        _add_sums(_rows(features, begin, end), marginals[begin:end], pairs, own)
        return own

    for own in in_parts(sums_of, _row_parts(features, marginals, len(sums)))[1:]:
        sums += own


def _row_parts(features: Any, rows: Floats, overhead: int) -> list[Span]:
    """`overhead` is the size of a vector that each part needs for itself."""
    entries = features.size if isinstance(features, np.ndarray) else 5 * len(features.data)
    work = entries * (0.2 + 0.05 * rows.shape[1]) + rows.size
    return parts_of(len(rows), work / (1 + overhead / 50_000))


def _rows(features: Any, begin: int, end: int) -> Any:
    """A view of these rows. A sparse one has just what the product reads."""
    if isinstance(features, np.ndarray):
        return features[begin:end]
    return features.indptr[begin : end + 1], features.indices, features.data


def _find_scores(features: Any, weights: Floats, pairs: Pairs, scores: Floats) -> None:
    if not isinstance(features, np.ndarray):
        firsts, columns, data = features
        _sparse_product(firsts, columns, data, pairs, weights, scores, False)
    elif _is_narrow(features, scores):
        count, columns = features.shape[1], scores.shape[1]
        laid_out = np.zeros((columns, -(-count // _WIDTH) * _WIDTH))
        laid_out[:, :count] = weights.reshape(count, columns).T
        _narrow_product(features, laid_out, scores, False)
    else:
        for first in range(0, len(features), _BLAS_ROWS):
            rows = slice(first, first + _BLAS_ROWS)
            np.matmul(features[rows], weights.reshape(-1, scores.shape[1]), out=scores[rows])


def _add_sums(features: Any, marginals: Floats, pairs: Pairs, sums: Floats) -> None:
    if not isinstance(features, np.ndarray):
        firsts, columns, data = features
        _sparse_product(firsts, columns, data, pairs, sums, marginals, True)
    elif _is_narrow(features, marginals):
        laid_out = np.zeros((marginals.shape[1], -(-features.shape[1] // _WIDTH) * _WIDTH))
        _narrow_product(features, laid_out, marginals, True)
        sums += laid_out[:, : features.shape[1]].T.ravel()
    else:
        for first in range(0, len(features), _BLAS_ROWS):
            sums += (features[first : first + _BLAS_ROWS].T @ marginals[first : first + _BLAS_ROWS]).ravel()


def _is_narrow(features: Floats, scores: Floats) -> bool:
    """BLAS copies its operands, which with so few columns takes longer than the product.

    Features that fill half a vector or less would gain too little to be worth compiling for.
    """
    return scores.shape[1] in (2, 4) and features.shape[1] > _WIDTH // 2 and features.size > 20_000


@kernel
def _narrow_product(features: Floats, weights: Floats, rows: Floats, is_back: bool) -> None:
    """Forward it sets the rows, and back it adds to the weights. The number of columns is compiled in."""
    if is_back and len(weights) == 2:
        _sum_rows(features, rows, weights, 2)
    elif is_back:
        _sum_rows(features, rows, weights, 4)
    elif len(weights) == 2:
        _score_rows(features, weights, rows, 2)
    else:
        _score_rows(features, weights, rows, 4)


@inline
def _score_rows(features: Floats, weights: Floats, scores: Floats, columns: int) -> None:
    count, pitch = features.shape[1], weights.shape[1]
    for row in range(len(features)):
        a = b = c = d = splat(0, weights, _WIDTH)
        for at in range(0, pitch, _WIDTH):
            prefetch(features, row * count + at + 512)
            x = splat(load_up_to(features, row * count + at, count - at, 0.0, _LANES), weights, _WIDTH)
            a = multiply_add(x, load(weights, at, _WIDTH), a)
            b = multiply_add(x, load(weights, pitch + at, _WIDTH), b)
            if columns == 4:
                c = multiply_add(x, load(weights, 2 * pitch + at, _WIDTH), c)
                d = multiply_add(x, load(weights, 3 * pitch + at, _WIDTH), d)
        scores[row, 0], scores[row, 1] = total(a), total(b)
        if columns == 4:
            scores[row, 2], scores[row, 3] = total(c), total(d)


@inline
def _sum_rows(features: Floats, marginals: Floats, sums: Floats, columns: int) -> None:
    count, pitch = features.shape[1], sums.shape[1]
    for first in range(0, len(features), _ROWS):
        for at in range(0, pitch, _WIDTH):
            a = b = c = d = splat(0, sums, _WIDTH)
            for row in range(first, min(first + _ROWS, len(features))):
                prefetch(features, (first + _ROWS) * count + at * _ROWS + (row - first) * _WIDTH)
                x = splat(load_up_to(features, row * count + at, count - at, 0.0, _LANES), sums, _WIDTH)
                a = multiply_add(x, entry(marginals, columns * row), a)
                b = multiply_add(x, entry(marginals, columns * row + 1), b)
                if columns == 4:
                    c = multiply_add(x, entry(marginals, 4 * row + 2), c)
                    d = multiply_add(x, entry(marginals, 4 * row + 3), d)
            parts = a, b, c, d
            for column in range(columns):
                store(sums, column * pitch + at, load(sums, column * pitch + at, _WIDTH) + parts[column])


@kernel
def sort_by_pairs(firsts: Ints, columns: Ints, data: Floats, starts: Ints) -> None:
    """Put each row's features with the most weights first, which makes the product's branches predictable."""
    for row in range(len(firsts) - 1):
        for at in range(firsts[row] + 1, firsts[row + 1]):
            column, value, place = columns[at], data[at], at
            size = starts[column + 1] - starts[column]
            while place > firsts[row] and starts[columns[place - 1] + 1] - starts[columns[place - 1]] < size:
                columns[place], data[place] = columns[place - 1], data[place - 1]
                place -= 1
            columns[place], data[place] = column, value


@kernel
def _sparse_product(
    firsts: Ints, columns: Ints, data: Floats, pairs: Pairs, weights: Floats, rows: Floats, is_back: bool
) -> None:
    """Forward it sets the rows from the weights, and back it adds to the weights from the rows."""
    count, is_pruned = rows.shape[1], len(pairs.starts) > 0
    for number in range(len(rows)):
        row = rows[number]
        for state in range(0 if is_back else count):
            row[state] = 0
        for at in range(firsts[number], firsts[number + 1]):
            feature, value = entry(columns, at), entry(data, at)
            begin = entry(pairs.starts, feature) if is_pruned else feature * count
            end = entry(pairs.starts, feature + 1) if is_pruned else begin + count
            if is_pruned and at + 16 < len(columns):
                prefetch(pairs.starts, entry(columns, at + 16))
                prefetch(weights, entry(pairs.starts, entry(columns, at + 8)))
                prefetch(pairs.states, entry(pairs.starts, entry(columns, at + 8)))
            whole = count & -_SPARSE_WIDTH if end - begin == count else 0
            for state in range(0, whole, _SPARSE_WIDTH):
                _add_product(weights, begin + state, row, state, value, is_back, _SPARSE_WIDTH)
            for place in range(begin + whole, end):
                state = entry(pairs.states, place) if is_pruned else place - begin
                _add_product(weights, place, row, state, value, is_back, 1)


@inline
def _add_product(
    weights: Floats, place: int, row: Floats, state: int, value: float, is_back: bool, width: int
) -> None:
    if is_back:
        store(weights, place, multiply_add(load(row, state, width), value, load(weights, place, width)))
    else:
        store(row, state, multiply_add(load(weights, place, width), value, load(row, state, width)))
