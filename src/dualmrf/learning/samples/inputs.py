"""The inputs of a CRF, and the one form in which the learner holds them."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dualmrf.factors.checks import as_integers, as_numbers
from dualmrf.learning.samples.extra_factors import Call, WithFactors, checked_calls
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.run import check_memory

_LARGEST_SQUARES = 1e100  # their sum is the quickest check, but float32 can overflow in it


@dataclass(frozen=True, eq=False)
class GridFeatures:
    """An image or a volume: `pixels` is (*shape, F), and its labels have that shape.

    `edges` holds one array (..., G) per axis, one shorter on that axis. Each axis has weights of its own. By
    default each edge has one constant feature. Contiguous float32 and float64 arrays are not copied.
    """

    pixels: ArrayLike = field(repr=False)
    edges: Sequence[ArrayLike] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class GraphFeatures:
    """`nodes` is (n, F), `edges` (m, 2) and `edge_features` (m, G), or by default one constant.

    Features may be sparse matrices. An edge's weights tell its first node from its second.
    """

    nodes: Any = field(repr=False)
    edges: ArrayLike = field(repr=False)
    edge_features: Any = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class CliqueFeatures:
    """Features on cliques of any order. Each kind is (scopes (m, k), features (m, G) or None for a constant).

    Each kind has weights of its own. With `num_labels`, (n,), a node has only that many of the first labels.
    """

    nodes: Any = field(repr=False)
    cliques: Sequence[tuple[ArrayLike, Any]] = field(repr=False)
    num_labels: ArrayLike | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Row:
    """One row of a dense or sparse matrix X, which has `size` columns."""

    values: Floats
    columns: Ints
    size: int
    feature_names: tuple[str, ...] | None = None


class Sample(NamedTuple):
    kind: str  # chain, attributes (a chain of those), grid, graph or outputs
    shape: tuple[int, ...]  # of its labels
    features: list[Any]  # a matrix for the nodes, and unless it is a chain, one for each kind of clique
    listed: list[Ints] | None = None  # the cliques, where the shape does not tell
    num_labels: Ints | None = None
    feature_names: tuple[str, ...] | None = None  # of the nodes' features, if those came in a data frame
    possible: Bools | None = None  # (nodes, classes), if some nodes' labels are given beforehand
    factors: tuple[Call, ...] = ()  # its own; such a sample is alone in its batch

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_chain(self) -> bool:
        return self.kind in ("chain", "attributes")

    @property
    def is_path(self) -> bool:
        """Whether its nodes form one line, with a start and an end."""
        return self.is_chain or (self.kind == "grid" and len(self.shape) == 1)

    @property
    def signature(self) -> tuple[tuple[int, int], ...]:
        """(features, order) of the nodes and of each kind of clique."""
        if self.is_chain:
            return (0 if self.kind == "attributes" else self.features[0].shape[1], 1), (1, 2)
        orders = [2] * len(self.shape) if self.listed is None else [each.shape[1] for each in self.listed]
        return tuple(zip([each.shape[1] for each in self.features], [1, *orders], strict=True))

    def scopes(self) -> list[Ints]:
        if self.listed is not None:
            return self.listed
        ids = np.arange(self.size).reshape(self.shape)
        return [
            np.stack(
                [np.delete(ids, end, axis).ravel() if ids.size else ids.ravel() for end in (-1, 0)], axis=1
            )
            for axis in range(ids.ndim)
        ]


def column_names(frame: Any) -> tuple[str, ...] | None:
    """Those of a data frame, if all are strings, as in scikit-learn."""
    names = tuple(getattr(frame, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def as_sample(x: Any, outputs: tuple[int, ...] | None = None) -> Sample:
    """Check one item of X. `outputs` is the shape of the labels that go with a plain vector of features."""
    if isinstance(x, WithFactors):
        sample = as_sample(x.sample, outputs)
        return sample._replace(factors=sample.factors + checked_calls(x.factors))
    if isinstance(x, GridFeatures):
        return _grid(x)
    if isinstance(x, GraphFeatures):
        edges = np.reshape(x.edges, (0, 2)) if not np.size(x.edges) else x.edges
        if np.shape(edges)[1:] != (2,):
            raise ValueError(f"edges must have shape (m, 2), not {np.shape(edges)}")
        x = CliqueFeatures(x.nodes, [(edges, x.edge_features)])
    if isinstance(x, CliqueFeatures):
        return _graph(x)
    if isinstance(x, Row):
        return _outputs(x, outputs)
    x = _as_tokens(x)
    if isinstance(x, list | tuple) and _holds_attributes(x):
        return Sample("attributes", (len(x),), [x])
    if np.ndim(x) == 1 and outputs is not None:
        vector = _matrix(np.reshape(x, (1, -1)), "features")[0]
        return _outputs(Row(vector, np.arange(len(vector)), len(vector)), outputs)
    if np.ndim(x) != 2:
        raise ValueError(
            "a sample must be GridFeatures, GraphFeatures, CliqueFeatures, or a chain: "
            f"(length, features), or lists of attributes. This is {type(x).__name__} with shape {np.shape(x)}"
        )
    matrix = _matrix(x, "features")
    return Sample("chain", matrix.shape[:1], [matrix], feature_names=column_names(x))


def _as_tokens(x: Any) -> Any:
    """A list, for the other containers that sentences come in. Anything else is left as it is."""
    if isinstance(x, list):
        return x
    if type(x).__name__ == "ItemSequence":  # python-crfsuite's
        return x.items()
    if isinstance(x, Iterator):
        return list(x)
    if hasattr(x, "tolist") and (x.dtype == object or (x.dtype.kind in "US" and x.ndim == 2)):
        return x.tolist()
    return x


def _holds_attributes(tokens: Sequence[Any]) -> bool:
    for token in tokens:
        if isinstance(token, str | bytes):
            raise ValueError(f"a token must be a list or a dict of attributes, such as [{token!r}]")
        if isinstance(token, dict | Mapping):
            return True
        if not isinstance(token, list | tuple | set | frozenset | np.ndarray):
            return False
        if len(token):
            return isinstance(next(iter(token)), str | bytes)
    return True


def _matrix(values: Any, name: str, rows: int | None = None) -> Any:
    """A checked, read-only array of floats in C order, or a CSR matrix."""
    if hasattr(values, "tocsr"):
        matrix = values.tocsr().astype(float, copy=False)
        numbers = matrix.data
        if matrix.nnz and not 0 <= matrix.indices.min() <= matrix.indices.max() < matrix.shape[1]:
            raise ValueError(f"{name} is a sparse matrix with indices out of range")
    else:
        matrix = as_numbers(np.asarray(values, float) if hasattr(values, "columns") else values, name)
        kind = np.dtype(np.float32 if matrix.dtype == np.float32 or matrix.itemsize <= 2 else float)
        if matrix.dtype != kind or not matrix.flags.c_contiguous:
            check_memory(matrix.size * kind.itemsize, f"a copy of the {name}")
        matrix = numbers = np.ascontiguousarray(matrix, kind).view()
        matrix.flags.writeable = False
    if matrix.ndim != 2 or rows not in (None, matrix.shape[0]):
        raise ValueError(f"{name} must have shape ({rows or 'n'}, features), not {matrix.shape}")
    with np.errstate(all="ignore"):
        is_small = float(numbers.ravel() @ numbers.ravel()) < _LARGEST_SQUARES
        if not is_small and not max(-float(numbers.min()), float(numbers.max())) < _LARGEST_SQUARES**0.5:
            raise ValueError(f"{name} holds NaN, inf or huge numbers")
    return matrix


def _grid(x: GridFeatures) -> Sample:
    pixels = as_numbers(x.pixels, "pixels")
    shape, features = pixels.shape[:-1], []
    if not shape or not all(shape):
        raise ValueError(
            f"pixels must have shape (*shape, features) and not be empty, but has {pixels.shape}"
        )
    if x.edges is not None and len(x.edges) != len(shape):
        raise ValueError(
            f"pixels of shape {pixels.shape} need edge features for {len(shape)} axes, not {len(x.edges)}"
        )
    for axis in range(len(shape)):
        needed = tuple(size - (at == axis) for at, size in enumerate(shape))
        edges = np.ones((*needed, 1), np.float32) if x.edges is None else as_numbers(x.edges[axis], "edges")
        if edges.shape[:-1] != needed:
            raise ValueError(
                f"edge features along axis {axis} must have shape {needed} + (features,), not {edges.shape}"
            )
        features.append(_matrix(edges.reshape(math.prod(needed), edges.shape[-1]), "edges"))
    return Sample(
        "grid", shape, [_matrix(pixels.reshape(math.prod(shape), pixels.shape[-1]), "pixels"), *features]
    )


def _graph(x: CliqueFeatures) -> Sample:
    features, listed = [_matrix(x.nodes, "nodes")], []
    count = features[0].shape[0]
    for given, own in x.cliques:
        scopes = as_integers(given, "cliques")
        if scopes.ndim != 2 or scopes.shape[1] < 2:
            raise ValueError(f"cliques must have shape (m, k) with k of at least 2, not {scopes.shape}")
        ordered = np.sort(scopes, axis=1)
        is_wrong = (ordered[:, 0] < 0) | (ordered[:, -1] >= count) | (np.diff(ordered) == 0).any(axis=1)
        if is_wrong.any():
            raise ValueError(
                f"{tuple(scopes[is_wrong][0].tolist())} must name different nodes from 0 to {count - 1}"
            )
        listed.append(scopes)
        features.append(
            _matrix(np.ones((len(scopes), 1)) if own is None else own, "edge or clique features", len(scopes))
        )
    sizes = None if x.num_labels is None else as_integers(x.num_labels, "num_labels")
    if sizes is not None and (sizes.shape != (count,) or (sizes < 1).any()):
        raise ValueError(f"num_labels must hold a positive count for each of the {count} nodes")
    return Sample("graph", (count,), features, listed, sizes, column_names(x.nodes))


def _outputs(row: Row, shape: tuple[int, ...] | None) -> Sample:
    """A full graph in which every node sees the same features, and no weights are tied."""
    from scipy.sparse import csr_array

    if shape is None:
        raise ValueError("X is one matrix, but the CRF was fitted to a list of samples; [X] is one chain")
    count = math.prod(shape)
    if not count:
        raise ValueError("a row of features needs at least one label")
    edges, one_each = _full_graph(count)
    values = np.tile(row.values.astype(float), count)
    columns = (row.size * np.arange(count)[:, None] + row.columns).ravel()
    nodes = csr_array((values, columns, len(row.values) * np.arange(count + 1)), (count, count * row.size))
    return Sample("outputs", shape, [nodes, one_each], [edges], feature_names=row.feature_names)


@functools.lru_cache(1)
def _full_graph(count: int) -> tuple[Ints, Any]:
    from scipy.sparse import eye_array

    check_memory(40 * count**2, f"a full graph on {count} labels")
    edges = np.stack(np.triu_indices(count, 1), axis=1)
    return edges, eye_array(len(edges), format="csr")
