"""The likelihood of a chain or a grid as a PyTorch loss. Sum-product gives its value and its gradient."""

from typing import Any

import numpy as np
import torch

from dualmrf.runtime.arrays import Array, Bools, Floats, Ints
from dualmrf.torch.bridge import Pullback, as_array, differentiable, untraced
from dualmrf.torch.grids import DEFAULT_SWEEPS, Grids, check_options
from dualmrf.torch.sequences import Sequences, sequence_losses


@untraced
def crf_loss(
    scores: Any,
    pairwise: Any,
    labels: Any,
    *,
    weights: Any = None,
    channels_first: bool = False,
    ignore_index: int | None = None,
    lengths: Any = None,
    rho: float | None = None,
    sweeps: int | None = DEFAULT_SWEEPS,
    reduction: str = "mean",
) -> Any:
    """The negative log-likelihood of the labels: exact on chains, and with the reweighted log Z on grids.

    On a grid it is an upper bound, after any number of sweeps, if every label is known and rho is at most
    its default, 1 / axes. Otherwise it is an estimate, which may lie on either side.

    Args:
        scores: (batch, *shape, L), higher for likelier, and -inf to forbid. One axis in `shape` makes chains.
        pairwise: scores (L, L) for every edge, or a list with one tensor per axis that broadcasts to
            (batch, *shape one shorter on that axis, L, L).
        labels: (batch, *shape). Negative ones are unknown, and are summed over. Forbidden ones give inf.
        weights: what multiplies each edge's scores, as from `contrast_weights`: a list with one tensor per
            axis that broadcasts to (batch, *shape one shorter on that axis).
        channels_first: `scores` is (batch, L, *shape), as a convolution gives it.
        ignore_index: another label that is unknown, such as 255.
        lengths: (batch,), for chains that are padded at the end.
        sweeps: the most passes back and forth over a grid. With None they go on until the marginals settle.
        reduction: "mean" or "sum" over the batch, "node_mean" over the known labels, or "none".

    Inference runs on the CPU in float64, and the loss is float32 unless an input is float64. The gradient
    is the model's marginals less the labels'. Differentiating it again raises a RuntimeError.
    """
    if reduction not in ("mean", "sum", "node_mean", "none"):
        raise ValueError(f"reduction must be mean, sum, node_mean or none, not {reduction!r}")
    check_options(rho, sweeps)
    codes = _checked_labels(labels, scores, channels_first, ignore_index)
    scores = scores.movedim(1, -1) if channels_first else scores
    count, *shape, states = scores.shape
    sizes = _checked_lengths(lengths, count, shape)
    is_inside = np.arange(shape[0]) < sizes[:, None]
    if codes[is_inside].max(initial=0) >= states:
        raise ValueError(f"labels must be below {states}, not {codes[is_inside].max()}; or set ignore_index")
    tables = [pairwise] * len(shape) if torch.is_tensor(pairwise) else list(pairwise)
    if len(tables) != len(shape) or not all(map(torch.is_tensor, tables)):
        raise ValueError(f"pairwise must be a tensor, or hold one for each of the {len(shape)} axes")
    if len(shape) == 1 and tables[0].shape == (states, states) and weights is None and rho in (None, 1):
        losses = _chain_losses(scores, tables[0], codes, is_inside)
    else:
        losses = Grids(scores, tables, weights, rho, sweeps).losses(codes, sizes)
    if reduction == "node_mean":
        return losses.sum() / max(np.count_nonzero(codes[is_inside] >= 0), 1)
    return losses if reduction == "none" else getattr(losses, reduction)()


def _chain_losses(scores: Any, table: Any, codes: Ints, mask: Bools) -> Any:
    def solve(emissions: Array, transitions: Array) -> tuple[Floats, Pullback]:
        ends = np.zeros(len(transitions))
        losses, pullback = sequence_losses(Sequences(emissions, transitions, ends, ends, mask), codes, None)
        if np.isnan(losses).any():
            raise ValueError("scores must not be NaN or inf")
        return losses, lambda outer: pullback(outer)[:2]

    return differentiable(solve, scores, table)


def _checked_labels(labels: Any, scores: Any, channels_first: bool, ignore_index: int | None) -> Ints:
    """(batch, *shape), with -1 for the ignored ones."""
    codes = as_array(labels)
    first, last = scores.shape[:1] + scores.shape[2:], scores.shape[:-1]
    if scores.ndim < 3 or codes.shape != (first if channels_first else last) or codes.dtype.kind not in "biu":
        is_turned = codes.shape in (first, last) and codes.shape != (first if channels_first else last)
        hint = f"; channels_first={not channels_first} would fit them" if is_turned else ""
        raise ValueError(
            f"scores of shape {tuple(scores.shape)} need one whole label per node, "
            f"not {codes.dtype} of shape {codes.shape}{hint}"
        )
    codes = codes.astype(np.int64)
    return codes if ignore_index is None else np.where(codes == ignore_index, -1, codes)


def _checked_lengths(lengths: Any, count: int, shape: list[int]) -> Ints:
    if lengths is None:
        return np.full(count, shape[0])
    sizes = as_array(lengths)
    is_sound = len(shape) == 1 and sizes.shape == (count,) and sizes.dtype.kind in "iu"
    if not is_sound or ((sizes < 0) | (sizes > shape[0])).any():
        raise ValueError(f"lengths are for chains, and must be {count} whole numbers up to {shape[0]}")
    return sizes.astype(np.int64)
