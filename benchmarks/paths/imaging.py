"""Segmenting pictures and volumes."""

import itertools
from functools import partial

import numpy as np

import dualmrf as dm
from benchmarks.paths.inputs import blobs, noisy, scene, smooth


def _from_scores(classes, ndim=2, **keywords):
    def prepare(count):
        image, _, probabilities = scene(count, classes, ndim)
        return partial(dm.segment, image, probabilities=probabilities, **keywords)

    return prepare


def _from_truth(classes, hints):
    def prepare(count):
        image, truth, _ = scene(count, classes)
        return partial(dm.segment, image, **hints(truth))

    return prepare


def _scribbles(truth):
    rows = np.arange(len(truth))[:, None]
    return {"scribbles": (truth + 1) * ((rows % 32 == 0) | (rows == len(truth) - 1))}


def _box(truth):
    return {"box": (1, 1, len(truth) * 3 // 4, len(truth) * 3 // 4)}


def _under_a_limit(count):
    scores = blobs(count, 2, 3)
    hints = {"probabilities": 1 / (1 + np.exp(scores[..., 1])), "area": (None, scores.size // 8)}
    return partial(dm.segment, scores[..., 0], has_channels=False, **hints)


def _in_tiles(count):
    image, _, probabilities = scene(count, 4, 3)
    side = len(image) // 2 + 1
    return lambda: np.asarray(dm.segment(image, probabilities=probabilities, tile=side).labels)


def _nested(count):
    """Three levels of one smooth field."""
    distances = (smooth(count, 1, width=8) - [-1, 0, 1]) ** 2
    return partial(dm.segment, distances[..., 0], logits=noisy(-4 * distances), inside={2: 1})


def _solved_editor(count):
    image, _, probabilities = scene(count, 4)
    editor = dm.Segmenter(image, probabilities=probabilities)
    editor.solve()
    return editor


def _stroke(count):
    editor, labels = _solved_editor(count), itertools.cycle([0, 1])

    def paint():
        editor.paint(np.s_[2:12, 2:4], next(labels))
        return editor.solve()

    return paint


def _learning(learn):
    def prepare(count):
        image, truth, probabilities = scene(count, 2)
        return partial(learn, [image], [truth], probabilities=[probabilities])

    return prepare


PATHS = {
    "contrast_weights": lambda n: partial(dm.contrast_weights, scene(n, 2)[0]),
    "segment, 2 classes": _from_scores(2),
    "segment, 8 classes": _from_scores(8),
    "segment, 60 classes": _from_scores(60),
    "segment, 8 classes in a volume": _from_scores(8, 3),
    "segment, 60 classes in a volume": _from_scores(60, 3),
    "segment, 4 classes in tiles": _in_tiles,
    "segment, 4 classes with an area": _from_scores(4, area={1: (None, "15%")}),
    "segment, 3 classes, one inside another": _nested,
    "segment under a volume limit": _under_a_limit,
    "segment, from scribbles": _from_truth(3, _scribbles),
    "segment, from a box": _from_truth(2, _box),
    "segment, from rough labels": _from_truth(8, lambda truth: {"labels": np.roll(truth, 2, axis=0)}),
    "segment, 3 classes without hints": _from_truth(3, lambda _: {"classes": 3}),
    "Segmenter, a stroke": _stroke,
    "Segmenter.probabilities": lambda n: _solved_editor(n).probabilities,
    "Segmenter.marginals, 20 sweeps": lambda n: partial(_solved_editor(n).marginals, max_iterations=20),
    "Segmenter.relearn": lambda n: _solved_editor(n).relearn,
    "learn_smoothing": _learning(dm.learn_smoothing),
    "learn_weights": _learning(dm.learn_weights),
}
