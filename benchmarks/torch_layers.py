"""The PyTorch layers: the chain against pytorch-crf, the grid loss by its budget, and training with each."""

import torch

from benchmarks.common import fastest
from dualmrf.torch import CRF


def _step(layer, emissions, tags, mask):
    loss = -layer(emissions, tags, mask)
    return loss, *torch.autograd.grad(loss, [emissions, *layer.parameters()])


def torch_chains():
    """batches of 32 sequences against pytorch-crf, in ms"""
    import torchcrf

    for length in 40, 200:
        for count in 9, 75:
            torch.manual_seed(0)
            ours, theirs = CRF(count, batch_first=True), torchcrf.CRF(count, batch_first=True)
            ours.load_state_dict(theirs.state_dict())
            emissions = torch.randn(32, length, count, requires_grad=True)
            tags, mask = torch.randint(count, (32, length)), torch.ones(32, length, dtype=torch.bool)
            steps = [fastest(_step, each, emissions, tags, mask, repeats=20) for each in (ours, theirs)]
            with torch.no_grad():
                paths = [fastest(each.decode, emissions, mask, repeats=20) for each in (ours, theirs)]
            errors = [
                (a - b).abs().max() / b.abs().max() for a, b in zip(steps[0][1], steps[1][1], strict=True)
            ]
            yield {
                "length": length,
                "tags": count,
                "loss and backward": _compared(steps),
                "decoding": _compared(paths),
                "relative difference": f"{max(errors):.0e}",
                "same paths": paths[0][1] == paths[1][1],
            }


def _compared(timings):
    (ours, _), (theirs, _) = timings
    return f"{1000 * ours:.2f} against {1000 * theirs:.1f}: {theirs / ours:.1f}x"
