"""The rows of the tables in `torch_layers`."""

import lzma
import time

import torch
import torchcrf
from torch.nn.utils.rnn import pad_sequence

from benchmarks.common import DATA, fastest
from dualmrf.torch import CRF, GridCRFLoss, contrast_weights, crf_loss

_CLASSES, _SIDE = 21, 64

torch.set_num_threads(1)  # on a busy machine, a second thread makes pytorch-crf several times slower


def _step(layer, emissions, tags, mask):
    loss = -layer(emissions, tags, mask)
    return loss, *torch.autograd.grad(loss, [emissions, *layer.parameters()])


def chains():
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


def _sentences(split):
    """Each CoNLL-2000 sentence's words, parts of speech and chunk tags."""
    text = lzma.decompress((DATA / f"conll2000/{split}.txt.xz").read_bytes()).decode()
    return [
        list(zip(*map(str.split, block.splitlines()), strict=True)) for block in text.strip().split("\n\n")
    ]


def _batches(sentences, numbers):
    """Batches of 32, each with a padded tensor for every column, and a mask."""
    for first in range(0, len(sentences), 32):
        columns = zip(*sentences[first : first + 32], strict=True)
        padded = [
            pad_sequence([torch.tensor([own.get(name, 0) for name in row]) for row in column], True, -1)
            for column, own in zip(columns, numbers, strict=True)
        ]
        yield *(each.clamp(0) for each in padded), padded[0] >= 0


class _BiLSTM(torch.nn.Module):
    def __init__(self, words, parts, tags):
        super().__init__()
        self.words, self.parts = torch.nn.Embedding(words, 16), torch.nn.Embedding(parts, 16)
        self.lstm = torch.nn.LSTM(32, 32, batch_first=True, bidirectional=True)
        self.output = torch.nn.Linear(64, tags)

    def forward(self, words, parts):
        return self.output(self.lstm(torch.cat([self.words(words), self.parts(parts)], dim=2))[0])


def _train_tagger(network, layer, batches):
    """The last batch's loss."""
    optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], lr=0.01)
    for words, parts, tags, mask in batches:
        optimiser.zero_grad()
        loss = -layer(network(words, parts), tags, mask, reduction="token_mean")
        loss.backward()
        optimiser.step()
    return loss.item()


def tagger():
    train, test = _sentences("train"), _sentences("test")
    names = [sorted({name for row in column for name in row}) for column in zip(*train, strict=True)]
    numbers = [{name: at for at, name in enumerate(own)} for own in names]
    train, test = list(_batches(train, numbers)), list(_batches(test, numbers))
    for title, kind, options in (
        ("pytorch-crf", torchcrf.CRF, {}),
        ("ours", CRF, {}),
        ("ours, BIO", CRF, {"allowed": "BIO", "tag_names": names[2]}),
    ):
        torch.manual_seed(0)
        network, layer = _BiLSTM(*map(len, names)), kind(len(names[2]), batch_first=True, **options)
        training, loss = fastest(_train_tagger, network, layer, train * 2, repeats=1)
        began = time.perf_counter()
        with torch.no_grad():
            paths = [
                path for words, parts, _, mask in test for path in layer.decode(network(words, parts), mask)
            ]
        tagging, truth = time.perf_counter() - began, torch.cat([tags[mask] for *_, tags, mask in test])
        found = torch.tensor([tag for path in paths for tag in path])
        yield {
            "layer": title,
            "training, s": f"{training:.1f}",
            "tagging, s": f"{tagging:.2f}",
            "last loss": f"{loss:.4f}",
            "accuracy": f"{(found == truth).float().mean():.4f}",
        }


def _mosaics(count):
    """Pictures of twelve patches, with a noisy colour in 8 channels for each class; and the classes."""
    colours = torch.randn(_CLASSES, 8, generator=torch.Generator().manual_seed(0))
    pixels = torch.cartesian_prod(*[torch.arange(float(_SIDE))] * 2)
    patches = torch.cdist(pixels.expand(count, -1, -1), _SIDE * torch.rand(count, 12, 2)).argmin(dim=2)
    labels = torch.randint(_CLASSES, (count, 12)).gather(1, patches).reshape(count, _SIDE, _SIDE)
    return (colours[labels] + 1.5 * torch.randn(*labels.shape, 8)).movedim(-1, 1), labels


def _grid_step(scores, table, labels, weights, sweeps, per_edge=False):
    pairwise = table[None] if per_edge else table
    loss = crf_loss(scores, pairwise, labels, weights=weights, channels_first=True, sweeps=sweeps)
    return loss.item(), torch.autograd.grad(loss, [scores, table])[0]


def grids():
    torch.manual_seed(0)
    (images, labels), scores = _mosaics(4), torch.randn(4, _CLASSES, _SIDE, _SIDE, requires_grad=True)
    for coupling in 1, 3, 6:
        table = (coupling * torch.eye(_CLASSES) + 0.1 * torch.randn(_CLASSES, _CLASSES)).requires_grad_()
        for weights in None, contrast_weights(images):
            problem = scores, table, labels, weights
            seconds, (loss, gradient) = fastest(_grid_step, *problem, 10, repeats=5)
            settling, (least, settled) = fastest(_grid_step, *problem, None, repeats=1)
            yield {
                "coupling": coupling,
                "contrast weights": weights is not None,
                "10 sweeps, s": f"{seconds:.3f}",
                "with a table per edge": f"{fastest(_grid_step, *problem, 10, per_edge=True)[0]:.2f}",
                "settled": f"{settling:.2f}",
                "loss above the settled one": f"{loss / least - 1:.2%}",
                "gradient's error": f"{(gradient - settled).norm() / settled.norm():.1%}",
            }


def _train_segmenter(network, layer, batches):
    optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], lr=0.05)
    for images, labels in batches:
        optimiser.zero_grad()
        layer(network(images), labels).backward()
        optimiser.step()


def segmenter():
    torch.manual_seed(0)
    batches, (images, labels) = [_mosaics(4) for _ in range(150)], _mosaics(16)
    for sweeps in 0, 1, 3, 10, 100:
        torch.manual_seed(0)
        network = torch.nn.Conv2d(8, _CLASSES, 1)
        layer = GridCRFLoss(_CLASSES, sweeps=sweeps) if sweeps else torch.nn.CrossEntropyLoss()
        seconds, _ = fastest(_train_segmenter, network, layer, batches, repeats=1)
        with torch.no_grad():
            scores = network(images)
            found = layer.decode(scores) if sweeps else scores.argmax(dim=1)
            layer.sweeps = 300
            loss = layer(scores, labels)
        yield {
            "sweeps": sweeps or "cross-entropy",
            "training, s": f"{seconds:.1f}",
            "test accuracy": f"{(found == labels).float().mean():.4f}",
            "test loss after 300 sweeps": f"{loss:.4f}",
            "coupling": f"{layer.pairwise.diag().mean() - layer.pairwise.mean():.1f}" if sweeps else "",
        }
