"""Fitting CRFs, and using them."""

from functools import partial

import numpy as np

import dualmrf as dm
from benchmarks.paths.inputs import FOLDER, blobs, noisy, sentences


def _pixels(count, labels):
    scores = blobs(count, labels)
    return noisy(scores), scores.argmax(axis=-1)


def _chains(count):
    return tuple(map(list, _pixels(count, 5)))


def _grid(count):
    pixels, y = _pixels(count, 3)
    return [dm.GridFeatures(pixels)], [y]


def _graphs(count):
    """Rings of 30 nodes."""
    scores, ring = blobs(count, 3, 1).reshape(-1, 30, 3), np.c_[np.arange(30), (np.arange(30) + 1) % 30]
    return [dm.GraphFeatures(each, ring) for each in noisy(scores)], list(scores.argmax(axis=-1))


def _with_factors(count):
    """A hundredth as many variables, in permutations of 5."""
    y = [np.random.default_rng(seed).permutation(5) for seed in range(count // 500 + 2)]
    nodes = [dm.CliqueFeatures(each, []) for each in noisy(np.eye(5)[y], 0.5)]
    return [dm.WithFactors(each, [(range(5), dm.AllDifferent())]) for each in nodes], y


def _tokens(count):
    words, tags = sentences(count)
    return [[{"bias": 1.0, "word": word, "end": word[-2:]} for word in each] for each in words], tags


def _fitting(samples, **keywords):
    return lambda count: partial(dm.CRF(max_iter=10, tol=0, **keywords).fit, *samples(count))


def _using(samples, use):
    def prepare(count):
        X, y = samples(count)
        return partial(use, dm.CRF(max_iter=3).fit(X[:100], y[:100]), X, y)

    return prepare


def _saving(count):
    crf = dm.CRF(max_iter=3).fit(*_tokens(count))

    def save_and_load():
        crf.save(FOLDER / "tagger.crf")
        return dm.CRF.load(FOLDER / "tagger.crf")

    return save_and_load


def _fitting_tables(count):
    samples = np.random.default_rng(1).integers(3, size=(count // 10, 10))
    return partial(dm.fit_tables, [3] * 10, [(at, (at + 1) % 10) for at in range(10)], samples)


PATHS = {
    "10 passes of fit, chains": _fitting(_chains),
    "10 passes of fit, chains, L1": _fitting(_chains, l1=1),
    "10 passes of fit, chains, hinge": _fitting(_chains, loss="hinge"),
    "10 passes of fit, a tagger": _fitting(_tokens, allowed="BIO"),
    "10 passes of fit, a grid": _fitting(_grid),
    "10 passes of fit, rings": _fitting(_graphs),
    "10 passes of fit, WithFactors, hinge, a hundredth as many": _fitting(_with_factors, loss="hinge"),
    "predict, chains": _using(_chains, lambda crf, X, _: crf.predict(X)),
    "predict, a grid": _using(_grid, lambda crf, X, _: crf.predict(X)),
    "predict, rings": _using(_graphs, lambda crf, X, _: crf.predict(X)),
    "predict, a tagger": _using(_tokens, lambda crf, X, _: crf.predict(X)),
    "predict_proba, chains": _using(_chains, lambda crf, X, _: crf.predict_proba(X)),
    "predict_marginals, a tagger": _using(_tokens, lambda crf, X, _: crf.predict_marginals(X)),
    "predict_single, a tenth as many": _using(_tokens, lambda crf, X, _: [*map(crf.predict_single, X[::10])]),
    "predict_marginals_single, a tenth as many": _using(
        _tokens, lambda crf, X, _: [*map(crf.predict_marginals_single, X[::10])]
    ),
    "predict_best, a hundredth as many": _using(
        _tokens, lambda crf, X, _: [crf.predict_best(x, 3) for x in X[::100]]
    ),
    "score, chains": _using(_chains, dm.CRF.score),
    "CRF.model, a grid": _using(_grid, lambda crf, X, _: crf.model(X[0])),
    "save and load a tagger": _saving,
    "choose_l2, two values on chains": lambda n: partial(
        dm.choose_l2, dm.CRF(max_iter=10), *_chains(n), [1, 10]
    ),
    "fit_tables": _fitting_tables,
}
