"""The likelihood of a chain or a grid as a PyTorch loss. Sum-product gives its value and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dualmrf.engines.dense.engine import PADDING
from dualmrf.learning.footprint import inference_bytes
from dualmrf.learning.oracles.sum_product import converged_marginals, expected_score
from dualmrf.learning.samples.graph import SampleGraph, forbid
from dualmrf.learning.samples.inputs import Sample
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import check_memory, check_number
from dualmrf.runtime.threads import available_cores
from dualmrf.runtime.workers import Threads

_SETTLED = 1e-7  # a change in probability


def crf_loss(
    scores: Any,
    pairwise: Any,
    labels: Any,
    *,
    lengths: Any = None,
    rho: float | None = None,
    reduction: str = "mean",
) -> Any:
    """The negative log-likelihood of the labels: exact on chains, and with the reweighted log Z on grids.

    On a grid it is an upper bound if every label is known and rho is at most its default, 1 / axes.
    Otherwise it is an estimate, which may lie on either side.

    Args:
        scores: (batch, *shape, L), higher for likelier, and -inf to forbid. One axis in `shape` makes chains.
        pairwise: scores (L, L) for every edge, or a list with one tensor per axis that broadcasts to
            (batch, *shape one shorter on that axis, L, L).
        labels: (batch, *shape). Negative ones are unknown, and are summed over. Forbidden ones give inf.
        lengths: (batch,), for chains that are padded at the end.
        reduction: "mean" or "sum" over the batch, or "none".

    Inference runs on the CPU in float64, and the loss is float32 unless an input is float64. The gradient
    is the model's marginals less the labels'. Differentiating it again raises a RuntimeError.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be mean, sum or none, not {reduction!r}")
    losses = _losses(scores, pairwise, labels, lengths, rho)
    return losses if reduction == "none" else getattr(losses, reduction)()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _losses(scores: Any, pairwise: Any, labels: Any, lengths: Any, rho: float | None) -> Any:
    """(batch,). torch.compile cannot trace NumPy's views or Numba's kernels, so it calls this as it is."""
    if rho is not None:
        check_number("rho", rho, 1e-6)
    count, *shape, states = scores.shape
    codes = torch.as_tensor(labels).cpu()
    if not shape or codes.shape != (count, *shape) or codes.is_floating_point():
        raise ValueError(f"scores of shape {tuple(scores.shape)} need one whole label per node")
    sizes = _checked_lengths(lengths, count, shape)
    tables = [pairwise] * len(shape) if torch.is_tensor(pairwise) else list(pairwise)
    if len(tables) != len(shape) or not all(map(torch.is_tensor, tables)):
        raise ValueError(f"pairwise must be a tensor, or hold one for each of the {len(shape)} axes")
    is_chain = len(shape) == 1 and tables[0].ndim == 2 and rho in (None, 1)
    expanded = []
    for axis, table in enumerate(tables):
        edges = [1] if is_chain else [size - (at == axis) for at, size in enumerate(shape)]
        # Widening comes first, so that the edges' gradients are not added up in half precision.
        expanded.append(_widened(table).expand(count, *edges, states, states))
    return _Likelihood.apply(codes.long().numpy(), sizes, rho, is_chain, _widened(scores), *expanded)


def _checked_lengths(lengths: Any, count: int, shape: list[int]) -> Ints:
    if lengths is None:
        return np.full(count, shape[0])
    sizes: Ints = torch.as_tensor(lengths).cpu().numpy()
    is_sound = len(shape) == 1 and sizes.shape == (count,) and sizes.dtype.kind in "iu"
    if not is_sound or ((sizes < 0) | (sizes > shape[0])).any():
        raise ValueError(f"lengths are for chains, and must be {count} whole numbers up to {shape[0]}")
    return sizes


def _widened(tensor: Any) -> Any:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


class _Likelihood(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, codes: Ints, sizes: Ints, rho: float | None, is_chain: bool, *inputs: Any
    ) -> Any:
        """Each sample's loss, (batch,). The gradients are found with it, and kept for `backward`."""
        threads = min(torch.get_num_threads(), available_cores(), max(len(sizes), 1))
        entries = sum(each.numel() for each in inputs)
        working = inference_bytes(entries // max(len(sizes), 1))
        check_memory(4 * 8 * entries + threads * working, "the loss")  # inputs, gradients and their copies
        arrays = [each.detach().cpu().double().numpy() for each in inputs]
        gradients = [np.zeros(each.shape) for each in arrays]

        def parts_of(tensors: list[Floats], at: int) -> list[Floats]:
            """One sample's nodes and edges, without a chain's padding."""
            nodes, first_axis, *others = (each[at] for each in tensors)
            return [nodes[: sizes[at]], first_axis if is_chain else first_axis[: sizes[at] - 1], *others]

        def solve(at: int) -> float:
            if not sizes[at]:
                return 0.0
            labels = codes[at, : sizes[at]]
            return _sample_loss(parts_of(arrays, at), labels, rho, is_chain, parts_of(gradients, at))

        with one_blas_thread():
            losses = Threads(threads).fetch(solve, list(range(len(sizes))))
        context.save_for_backward(*inputs)
        context.gradients = [
            torch.from_numpy(each).to(like) for each, like in zip(gradients, inputs, strict=True)
        ]
        is_double = any(each.dtype == torch.float64 for each in inputs)
        return inputs[0].new_tensor(losses, dtype=torch.float64 if is_double else torch.float32)

    @staticmethod
    def backward(context: Any, outer: Any) -> Any:
        """The inputs' gradients, with each sample's scaled by its entry of `outer`, (batch,)."""
        gradients = context.gradients
        if torch.is_grad_enabled():  # create_graph=True
            gradients = [_Gradient.apply(each, *context.saved_tensors) for each in gradients]
        scaled = [each * outer.reshape(-1, *[1] * (each.ndim - 1)) for each in gradients]
        return None, None, None, None, *scaled  # the first arguments are no tensors


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties a gradient to the scores that it depends on. Autograd would take it for a constant."""

    @staticmethod
    def forward(context: Any, gradient: Any, *inputs: Any) -> Any:
        """A copy of the gradient, which autograd takes to depend on the inputs."""
        return gradient.clone()

    @staticmethod
    def backward(context: Any, outer: Any) -> Any:
        """Refuse, since a silent zero would be a wrong second derivative."""
        raise RuntimeError("crf_loss has no second derivatives")


def _sample_loss(
    parts: Sequence[Floats], codes: Ints, rho: float | None, is_chain: bool, gradients: Sequence[Floats]
) -> float:
    """One sample's loss, from its nodes' and each axis's scores. Fills in their gradients."""
    states = parts[0].shape[-1]
    if codes.max() >= states:
        raise ValueError(f"labels must be below {states}, not {codes.max()}")
    graph = SampleGraph([Sample("chain" if is_chain else "grid", codes.shape, [])], states, rho, np.ones(1))
    scores = np.concatenate([*parts, np.zeros(PADDING)], axis=None)
    if not scores.max() < np.inf:
        raise ValueError("scores must not be NaN or inf")
    log_z, marginals = converged_marginals(graph, scores, _SETTLED)
    if codes.min() >= 0:
        point = graph.point_at(codes.ravel())
        labelled = expected_score(scores, point)
    else:
        column = codes.reshape(-1, 1)
        forbid(scores, (column < 0) | (column == np.arange(states)))
        labelled, point = converged_marginals(graph, scores, _SETTLED)
    if log_z == -math.inf or not point.any():  # no labelling is left, so there are no marginals to compare
        return math.inf
    for gradient, view in zip(gradients, graph.views(marginals - point), strict=True):
        gradient[:] = view.reshape(gradient.shape)
    return log_z - labelled
