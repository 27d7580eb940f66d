"""Labelling with fitted CRFs: taggers on dicts of features against sklearn-crfsuite, and grids."""

import functools
import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import dualmrf as dm
from benchmarks.common import DATA, fastest
from dualmrf.learning.oracles.sum_product import converged_marginals
from dualmrf.learning.samples.batch import SampleBatch
from dualmrf.learning.samples.inputs import as_sample

FIRST_TAG = "import dualmrf as dm; dm.CRF.load({path!r}).predict_single({sentence})"


def token_features(rows, at):
    """Of the kinds that sklearn-crfsuite's tutorial uses: strings, flags and a bias, 19 in all."""
    features = {"bias": 1.0, "last 3": rows[at][0][-3:], "last 2": rows[at][0][-2:]}
    features["is number"] = rows[at][0].isdigit()
    for offset in -1, 0, 1:
        if not 0 <= at + offset < len(rows):
            features[f"{offset} is outside"] = True
            continue
        word, tag, _ = rows[at + offset]
        own = {"word": word.lower(), "is title": word.istitle(), "is upper": word.isupper()}
        own |= {"tag": tag, "short tag": tag[:2]}
        features |= {f"{offset} {name}": value for name, value in own.items()}
    return features


def chunk_dicts(split):
    text = lzma.decompress((DATA / "conll2000" / f"{split}.txt.xz").read_bytes()).decode()
    sentences = [[line.split() for line in block.splitlines()] for block in text.strip().split("\n\n")]
    X = [[token_features(rows, at) for at in range(len(rows))] for rows in sentences]
    return X, [[row[2] for row in rows] for rows in sentences]


def seconds_to_first_tag(crf, sentence):
    """Of a whole new process, with bytecode cached as after an installation."""
    with tempfile.TemporaryDirectory() as folder:
        crf.save(Path(folder, "model"))
        code = FIRST_TAG.format(path=str(Path(folder, "model")), sentence=repr(sentence))
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        return fastest(subprocess.run, [sys.executable, "-c", code], env=settings, check=True, repeats=5)[0]


def tagging():
    """CoNLL-2000 as dicts of features, on one thread unless it says two"""
    import sklearn_crfsuite

    (X, y), (X_test, y_test) = chunk_dicts("train"), chunk_dicts("test")
    dm.CRF(allowed="BIO", max_iter=3).fit(X[:50], y[:50]).predict(X[:50])  # compiles
    peer = functools.partial(sklearn_crfsuite.CRF, c2=1, all_possible_transitions=True)
    for name, crf in (
        ("dualmrf", dm.CRF(l2=2, n_jobs=1)),
        ("two threads", dm.CRF(l2=2, n_jobs=2)),
        ("to a gap of 3%", dm.CRF(l2=2, n_jobs=1, tol=0.03)),
        ("with BIO", dm.CRF(l2=2, n_jobs=1, allowed="BIO")),
        ("sklearn-crfsuite", peer()),
        ("stopped at 100 steps", peer(max_iterations=100)),
    ):
        training = fastest(crf.fit, X, y, repeats=1)[0]
        in_bulk, found = fastest(crf.predict, X_test, repeats=5)
        singly = fastest(lambda tagger: list(map(tagger.predict_single, X_test)), crf, repeats=5)[0]
        is_ours = isinstance(crf, dm.CRF)
        yield {
            "tagger": name,
            "training, s": f"{training:.1f}",
            "accuracy": f"{np.mean(np.concatenate(list(found)) == np.concatenate(y_test)):.4f}",
            "the test set, s": f"{in_bulk:.3f}",
            "one sentence, µs": f"{1e6 * singly / len(X_test):.0f}",
            "first tag, s": f"{seconds_to_first_tag(crf, X_test[0]):.2f}" if is_ours else "",
            "file, MB": f"{crf.size_ / 1e6:.1f}",
        }


def mosaic(size, classes, rng, has_contrast):
    """Noisy scores of a picture with a region for each class, and its labels."""
    rows, columns = np.indices((size, size))
    labels = np.argmin(
        [np.hypot(rows - a, columns - b) for a, b in rng.uniform(0, size, (classes, 2))], axis=0
    )
    scores = np.eye(classes)[labels] + 1.5 * gaussian_filter(
        rng.normal(size=(size, size, classes)), (1, 1, 0)
    )
    steps = [np.square(np.diff(scores, axis=axis)).sum(axis=2) for axis in (0, 1)]
    edges = [np.dstack([np.ones_like(each), np.exp(-each)]) for each in steps] if has_contrast else None
    return dm.GridFeatures(np.dstack([scores, np.ones((size, size))]), edges), labels


def many_classes():
    """marginals of a 128x128 grid with 21 classes, by the route for prediction and by that of training"""
    for has_contrast in False, True:
        rng = np.random.default_rng(0)
        X, y = zip(*(mosaic(40, 21, rng, has_contrast) for _ in range(3)), strict=True)
        crf, x = dm.CRF(l2=10, max_iter=25).fit(X, y), mosaic(128, 21, rng, has_contrast)[0]
        seconds, (found,) = fastest(crf.predict_proba, [x], repeats=3)
        batch = SampleBatch([as_sample(x)], crf._saved.schema, np.ones(1))
        scores = batch.scores(crf._saved.weights)
        general, (_, values) = fastest(converged_marginals, batch, scores, 1e-5, repeats=1)
        yield {
            "edge features": has_contrast,
            "s": f"{seconds:.2f}",
            "training's engine, s": f"{general:.2f}",
            "largest difference": f"{np.abs(batch.views(values)[0] - found.reshape(-1, 21)).max():.0e}",
        }
