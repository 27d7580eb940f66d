"""A grid CRF as a module that takes the place of a segmentation network's cross-entropy."""

from typing import Any

import torch

from dualmrf.runtime.run import check_number
from dualmrf.torch.bridge import untraced, widened
from dualmrf.torch.grids import DEFAULT_SWEEPS, Grids, check_options
from dualmrf.torch.loss import crf_loss


def contrast_weights(images: Any) -> list[Any]:
    """Edge weights that are 1 between like neighbours, and near 0 across an edge (Boykov and Jolly 2001).

    `images` is (batch, channels, *shape), in any unit. There is a tensor for each axis, which is
    (batch, *shape one shorter on that axis). Gradients reach the images, so they may be learnt features.
    """
    if images.ndim < 3:
        raise ValueError(f"images must be (batch, channels, *shape), not {tuple(images.shape)}")
    weights = []
    for axis in range(2, images.ndim):
        contrast = widened(images).diff(dim=axis).square().sum(dim=1)
        usual = contrast.mean(dim=tuple(range(1, contrast.ndim)), keepdim=True)
        weights.append((-0.5 * contrast / torch.where(usual > 0, usual, 1)).exp())
    return weights


class GridCRFLoss(torch.nn.Module):  # type: ignore[misc]
    """`crf_loss` with a learnt table of scores for neighbours' classes, for scores (batch, classes, *shape).

    Args:
        num_classes: how many classes there are.
        smoothing: the first score of two equal neighbours. With 0 the loss starts as the cross-entropy.
        ignore_index: a label that is unknown, as negative ones are.
        rho, sweeps, reduction: as for `crf_loss`. The default is a mean over the known labels.
    """

    def __init__(
        self,
        num_classes: int,
        smoothing: float = 0.0,
        *,
        ignore_index: int | None = None,
        rho: float | None = None,
        sweeps: int | None = DEFAULT_SWEEPS,
        reduction: str = "node_mean",
    ) -> None:
        check_number("num_classes", num_classes, 1, whole=True)
        check_options(rho, sweeps)
        super().__init__()
        self.num_classes, self.smoothing, self.ignore_index = num_classes, smoothing, ignore_index
        self.rho, self.sweeps, self.reduction = rho, sweeps, reduction
        self.pairwise = torch.nn.Parameter(torch.empty(num_classes, num_classes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start from the Potts model."""
        with torch.no_grad():
            torch.nn.init.eye_(self.pairwise).mul_(self.smoothing)

    def extra_repr(self) -> str:
        """What `repr` shows in the brackets."""
        return f"num_classes={self.num_classes}, sweeps={self.sweeps}"

    def forward(self, scores: Any, labels: Any, weights: Any = None) -> Any:
        """The loss of the labels, (batch, *shape). `weights` is None, or as from `contrast_weights`."""
        return crf_loss(
            scores, self._table(scores), labels, weights=weights, channels_first=True,
            ignore_index=self.ignore_index, rho=self.rho, sweeps=self.sweeps, reduction=self.reduction,
        )  # fmt: skip

    @untraced
    def marginals(self, scores: Any, weights: Any = None) -> Any:
        """Each class's probability in the shape of `scores`, as training estimates it. It has no gradient."""
        tables = [self._table(scores)] * (scores.ndim - 2)
        return Grids(scores.movedim(1, -1), tables, weights, self.rho, self.sweeps).marginals().movedim(-1, 1)

    def decode(self, scores: Any, weights: Any = None) -> Any:
        """Each node's likeliest class, (batch, *shape)."""
        return self.marginals(scores, weights).argmax(dim=1)

    def _table(self, scores: Any) -> Any:
        """Symmetric, so that a mirrored picture gets the mirrored answer."""
        if scores.ndim < 3 or scores.shape[1] != self.num_classes:
            raise ValueError(f"scores must be (batch, {self.num_classes}, *shape), not {tuple(scores.shape)}")
        return (self.pairwise + self.pairwise.T) / 2
