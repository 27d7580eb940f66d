"""The PyTorch layers, with five classes. PyTorch is imported when a path needs it."""

from functools import partial

from benchmarks.paths.inputs import blobs


def _scores(count):
    import torch

    scores = torch.tensor(blobs(count, 5), dtype=torch.float32, requires_grad=True)
    return scores, scores.argmax(dim=-1)


def _chain_loss(count):
    from dualmrf.torch import crf_loss

    scores, labels = _scores(count)
    pairwise = scores.new_zeros(5, 5).fill_diagonal_(1)
    return lambda: crf_loss(scores, pairwise, labels).backward()


def _on_chains(use):
    def prepare(count):
        from dualmrf.torch import CRF

        return partial(use, CRF(5, batch_first=True), *_scores(count))

    return prepare


def _on_a_grid(use):
    def prepare(count):
        from dualmrf.torch import GridCRFLoss

        scores, labels = _scores(count)
        return partial(use, GridCRFLoss(5), scores.movedim(-1, 0)[None], labels[None])

    return prepare


def _contrast(count):
    from dualmrf.torch import contrast_weights

    return partial(contrast_weights, _scores(count)[0].detach().movedim(-1, 0)[None, :3])


PATHS = {
    "crf_loss and its gradient, chains": _chain_loss,
    "torch.CRF and its gradient": _on_chains(lambda layer, scores, tags: layer(scores, tags).backward()),
    "torch.CRF.decode": _on_chains(lambda layer, scores, _: layer.decode(scores)),
    "torch.CRF.marginals": _on_chains(lambda layer, scores, _: layer.marginals(scores)),
    "torch.CRF.best_paths, 4": _on_chains(lambda layer, scores, _: layer.best_paths(scores, n=4)),
    "GridCRFLoss and its gradient": _on_a_grid(
        lambda layer, scores, labels: layer(scores, labels).backward()
    ),
    "GridCRFLoss.decode": _on_a_grid(lambda layer, scores, _: layer.decode(scores)),
    "GridCRFLoss.marginals": _on_a_grid(lambda layer, scores, _: layer.marginals(scores)),
    "torch.contrast_weights": _contrast,
}
