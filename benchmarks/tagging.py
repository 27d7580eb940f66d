"""Taggers as people use them, with dicts of features, against sklearn-crfsuite."""

import functools
import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, fastest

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
    """CoNLL-2000 as dicts of features"""
    import sklearn_crfsuite

    (X, y), (X_test, y_test) = chunk_dicts("train"), chunk_dicts("test")
    dm.CRF(allowed="BIO", max_iter=3).fit(X[:50], y[:50]).predict(X[:50])  # compiles
    peer = functools.partial(sklearn_crfsuite.CRF, c2=1, all_possible_transitions=True)
    for name, crf in (
        ("dualmrf", dm.CRF(l2=2)),
        ("with BIO", dm.CRF(l2=2, allowed="BIO")),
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
