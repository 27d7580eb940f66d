"""The L1 penalty against CRFsuite's, the hinge loss, and a fit to one large sample."""

import tempfile
import time

import numpy as np
from scipy.ndimage import gaussian_filter

import dualmrf as dm
from benchmarks import datasets
from benchmarks.common import fastest
from benchmarks.learning import fitted


def sparsity():
    """CoNLL-2000 with the elastic net, against CRFsuite with c1 = c2 = 0.1"""
    import pycrfsuite

    X, y, X_test, y_test = datasets.chunks()
    dm.CRF(l1=0.1, max_iter=3).fit(X[:50], y[:50])  # compiles
    for n_jobs in 1, 2:
        crf = dm.CRF(l1=0.1, l2=0.2, n_jobs=n_jobs)
        row = fitted(f"{n_jobs} threads", crf, X, y, X_test, y_test)
        yield row | {"note": f"{sum(map(np.count_nonzero, crf.weights_))} weights"}
    with tempfile.TemporaryDirectory() as folder:
        began, trainer = time.perf_counter(), pycrfsuite.Trainer(verbose=False)
        trainer.set_params({"c1": 0.1, "c2": 0.1, "feature.possible_transitions": True})
        for sentence, labels in zip(X, y, strict=True):
            trainer.append(sentence, labels)
        trainer.train(f"{folder}/model")
        seconds, last, tagger = (
            time.perf_counter() - began,
            trainer.logparser.last_iteration,
            pycrfsuite.Tagger(),
        )
        tagger.open(f"{folder}/model")
        error = np.mean(np.concatenate(list(map(tagger.tag, X_test))) != np.concatenate(y_test))
    yield {
        "work": "CRFsuite",
        "s": f"{seconds:.2f}",
        "passes": last["num"],
        "objective": f"{last['loss']:.1f}",
        "gap": "",
        "test error": f"{error:.4f}",
        "note": f"{last['active_features']} weights",
    }


def margins():
    """the hinge loss with l2 = 1, to a gap of 1%"""
    for name in "letters", "chunks", "yeast":
        X, y, *test = getattr(datasets, name)()
        dm.CRF(loss="hinge", max_iter=3).fit(X[:50], y[:50])  # compiles
        yield fitted(name, dm.CRF(loss="hinge", tol=0.01), X, y, *test)


def one_sample():
    """twelve passes over one picture with 20 features per pixel"""
    rng = np.random.default_rng(0)
    for side, labels in (1000, 2), (300, 6):
        y = gaussian_filter(rng.normal(size=(side, side, labels)), (6, 6, 0)).argmax(axis=2)
        x = dm.GridFeatures(0.3 * rng.normal(size=(labels, 20))[y] + rng.normal(size=(side, side, 20)))
        one, two = (fastest(dm.CRF(max_iter=12, n_jobs=count).fit, [x], [y])[0] for count in (1, 2))
        yield {"side": side, "labels": labels, "one thread, s": f"{one:.2f}", "two": f"{two:.2f}"}
