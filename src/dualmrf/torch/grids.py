"""The reweighted likelihood and marginals of a batch of grids, whose samples threads share."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dualmrf.engines.dense.engine import PADDING
from dualmrf.engines.dense.tied_grid import suits_tied_grid, tied_grid_bound, tied_grid_bytes
from dualmrf.learning.footprint import inference_bytes
from dualmrf.learning.oracles.sum_product import converged_marginals, expected_score
from dualmrf.learning.samples.graph import SampleGraph, grid_rho, is_binary_grid
from dualmrf.learning.samples.inputs import Sample
from dualmrf.runtime.arrays import Array, Floats, Ints
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import check_memory, check_number
from dualmrf.runtime.workers import Threads
from dualmrf.torch.bridge import Pullback, as_array, as_result, differentiable, thread_count, widened

DEFAULT_SWEEPS = 10
_MOST_SWEEPS = 1000  # where there is no budget
_SETTLED = 1e-7  # a change in probability


class _Value(NamedTuple):
    value: float
    gradients: list[Floats]  # by each of a sample's arrays; none if the value is infinite


class Grids:
    """A sample's arrays are its nodes' scores, a table for each axis, and the weights along each axis.

    Where the engine for tied tables does not suit, each edge has its own table, with its weight in it.
    """

    def __init__(
        self, scores: Any, tables: Sequence[Any], weights: Any, rho: float | None, sweeps: int | None
    ) -> None:
        """`scores` is (batch, *shape, L). The rest is as for `crf_loss`, with a table for each axis."""
        check_options(rho, sweeps)
        count, *shape, states = scores.shape
        self._rho, self._sweeps, self._axes = rho, sweeps, len(shape)
        edges = [
            (count, *np.subtract(shape, step).clip(0).tolist()) for step in np.eye(len(shape), dtype=int)
        ]
        given = None if weights is None else _checked_weights(weights, edges, scores)
        ones = [torch.ones((), dtype=torch.float32, device="cpu").expand(each) for each in edges]
        self._is_tied = self._should_tie(shape, states, tables, given or ones)
        self._require_memory(count, math.prod(shape), states)
        # Widening comes first, so that the edges' gradients are not added up in half precision.
        tables = [widened(each) for each in tables]
        if self._is_tied:
            shared = [_expanded("pairwise", each, (count, states, states)) for each in tables]
            self._inputs = [scores, *shared, *(given or ones)]
            return
        listed = [
            _expanded("pairwise", t, (*own, states, states)) for t, own in zip(tables, edges, strict=True)
        ]
        self._inputs = [scores, *(map(_weighted, listed, given) if given else listed)]

    def losses(self, labels: Ints, lengths: Ints) -> Any:
        """A tensor (batch,). `labels` is negative where unknown, and `lengths` cuts the first axis short."""
        return differentiable(functools.partial(self._solve, labels, lengths), *self._inputs)

    def marginals(self) -> Any:
        """A tensor in the shape of the scores, with no gradient."""
        arrays = [as_array(each) for each in self._inputs]
        probabilities = np.zeros(arrays[0].shape)

        def fill(at: int) -> None:
            log_z, gradients = self._log_z(_checked_sample(self._sample(arrays, at, arrays[0].shape[1])))
            if log_z == -math.inf:
                raise ValueError(f"every labelling of sample {at} is forbidden")
            probabilities[at] = gradients[0]

        with one_blas_thread():
            Threads(thread_count()).fetch(fill, [*range(len(probabilities) if probabilities.size else 0)])
        return as_result(probabilities, self._inputs)

    def _solve(self, labels: Ints, lengths: Ints, *arrays: Array) -> tuple[Floats, Pullback]:
        gradients = [np.zeros(each.shape, each.dtype) for each in arrays]

        def solve_one(at: int) -> float:
            codes = labels[at, : lengths[at]]
            if not codes.size:
                return 0.0
            loss = self._loss(self._sample(arrays, at, len(codes)), codes)
            for target, own in zip(self._sample(gradients, at, len(codes)), loss.gradients, strict=False):
                target[:] = own
            return loss.value

        with one_blas_thread():
            losses = Threads(thread_count()).fetch(solve_one, [*range(len(labels))])
        return np.array(losses), lambda outer: [_scaled(each, outer) for each in gradients]

    def _should_tie(
        self, shape: list[int], states: int, tables: Sequence[Any], weights: Sequence[Any]
    ) -> bool:
        sample = Sample("grid", tuple(shape), [])
        if is_binary_grid(sample, states, self._rho):  # its own engine is quicker still
            return False
        rho = grid_rho(sample, self._rho)
        return rho <= grid_rho(sample, None) and all(
            table.ndim == 2 and suits_tied_grid(as_array(table), as_array(own), rho)
            for table, own in zip(tables, weights, strict=True)
        )

    def _require_memory(self, count: int, nodes: int, states: int) -> None:
        entries = nodes * (states + self._axes * (1 if self._is_tied else states**2))
        working = tied_grid_bytes(nodes, self._axes, states) if self._is_tied else inference_bytes(entries)
        kept = 3 * 8 * count * entries  # inputs, gradients and their scaled copies
        check_memory(kept + min(thread_count(), count) * (working + 3 * 8 * entries), "the loss")

    def _sample(self, arrays: Sequence[Array], at: int, length: int) -> list[Array]:
        """Views of one sample's arrays, without a chain's padding."""
        own = [each[at] for each in arrays]
        own[0], own[-self._axes] = own[0][:length], own[-self._axes][: length - 1]
        return own

    def _loss(self, arrays: list[Array], labels: Ints) -> _Value:
        nodes, *edges = _checked_sample(arrays)
        free = self._log_z([nodes, *edges])
        column = labels[..., None]
        clamped = np.where((column < 0) | (column == np.arange(nodes.shape[-1])), nodes, -np.inf)
        if self._is_tied or labels.min() < 0:
            labelled = self._log_z([clamped, *edges])
        else:
            labelled = self._listed_log_z([nodes, *edges], labels)
        if min(free.value, labelled.value) == -math.inf:  # there are no marginals to compare
            return _Value(math.inf, [])
        return _Value(free.value - labelled.value, list(map(np.subtract, free.gradients, labelled.gradients)))

    def _log_z(self, arrays: list[Floats]) -> _Value:
        if not self._is_tied:
            return self._listed_log_z(arrays)
        nodes, tables, weights = arrays[0], arrays[1 : 1 + self._axes], arrays[1 + self._axes :]
        if not (nodes > -np.inf).any(axis=-1).all():
            return _Value(-math.inf, [])
        rho = grid_rho(Sample("grid", nodes.shape[:-1], []), self._rho)
        return _Value(*tied_grid_bound(nodes, tables, weights, rho, self._sweeps or _MOST_SWEEPS, _SETTLED))

    def _listed_log_z(self, arrays: list[Floats], labels: Ints | None = None) -> _Value:
        """With a table for each edge. Given all the labels, the sum has that one labelling."""
        *shape, states = arrays[0].shape
        graph = SampleGraph([Sample("grid", tuple(shape), [])], states, self._rho, np.ones(1))
        scores = np.concatenate([*arrays, np.zeros(PADDING)], axis=None)
        if labels is None:
            log_z, marginals = converged_marginals(graph, scores, _SETTLED, budget=self._sweeps)
        else:
            marginals = graph.point_at(labels.ravel())
            log_z = expected_score(scores, marginals)
        views = graph.views(marginals)
        return _Value(log_z, [view.reshape(like.shape) for view, like in zip(views, arrays, strict=True)])


def check_options(rho: float | None, sweeps: int | None) -> None:
    """Raise ValueError unless each is None or in its range."""
    if rho is not None:
        check_number("rho", rho, 1e-6)
    if sweeps is not None:
        check_number("sweeps", sweeps, 1, whole=True)


def _scaled(gradient: Array, outer: Floats) -> Array:
    """Each sample's part times its entry of `outer`, in the gradient's own precision."""
    return np.asarray(gradient * outer.astype(gradient.dtype).reshape(-1, *[1] * (gradient.ndim - 1)))


def _checked_sample(arrays: list[Array]) -> list[Floats]:
    if not all(each.max(initial=0) < np.inf for each in arrays):
        raise ValueError("scores must not be NaN or inf")
    return [np.ascontiguousarray(each, float) for each in arrays]


def _checked_weights(weights: Any, edges: list[tuple[int, ...]], scores: Any) -> list[Any]:
    if not isinstance(weights, Sequence | torch.nn.ParameterList) or len(weights) != len(edges):
        raise ValueError(f"weights must be a list that holds a tensor for each of the {len(edges)} axes")
    tensors = [each if torch.is_tensor(each) else as_result(np.array(each), [scores]) for each in weights]
    if not all(each.isfinite().all() for each in tensors):
        raise ValueError("weights must be finite")
    return [_expanded("weights", widened(each), own) for each, own in zip(tensors, edges, strict=True)]


def _expanded(name: str, tensor: Any, shape: tuple[int, ...]) -> Any:
    try:
        return tensor.expand(shape)
    except RuntimeError:
        raise ValueError(f"{name} of shape {tuple(tensor.shape)} does not broadcast to {shape}") from None


def _weighted(tables: Any, weights: Any) -> Any:
    """-inf forbids at any weight, and gives that no gradient."""
    is_forbidden = tables == -math.inf
    products = tables.masked_fill(is_forbidden, 0) * weights.to(tables.device)[..., None, None]
    return products.masked_fill(is_forbidden, -math.inf)
