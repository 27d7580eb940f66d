"""Learning, against logistic regression and CRFsuite, and its own engines against inference's."""

import functools
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_erosion
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

import dualmrf as dm
from benchmarks import datasets
from benchmarks.common import DATA, fastest
from dualmrf.engines.dense.general import GeneralEngine
from dualmrf.learning.oracles.linear import linear_oracle
from dualmrf.learning.oracles.max_product import best_states
from dualmrf.learning.oracles.sum_product import quick_engine
from dualmrf.learning.samples.graph import SampleGraph
from dualmrf.learning.samples.inputs import Sample
from dualmrf.runtime.blas import one_blas_thread

HORSE_CRF = functools.partial(dm.CRF, l2=3420, rho=0.5)


def fitted(name, crf, X, y, X_test, y_test, repeats=1, **more):
    seconds = fastest(crf.fit, X, y, repeats=repeats)[0]
    row = {"work": name, "s": f"{seconds:.2f}", "passes": crf.n_iter_, "objective": f"{crf.objective_:.1f}"}
    return row | {
        "gap": f"{crf.duality_gap_:.3g}",
        "test error": f"{1 - crf.score(X_test, y_test):.4f}",
        "note": "",
        **more,
    }


def horses():
    """the 200 training horses, against logistic regression on the pixels alone"""
    X, y, X_test, y_test = data = datasets.horses()
    for solver in "auto", "frank-wolfe":
        HORSE_CRF(solver=solver, max_iter=1).fit(X[:2], y[:2])  # compiles
    tracemalloc.start()
    HORSE_CRF(max_iter=3).fit(X, y)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield fitted("auto", HORSE_CRF(), *data, note=f"{memory / 1e6:.0f} MB")
    yield fitted("frank-wolfe", HORSE_CRF(solver="frank-wolfe", max_iter=60), *data)
    pixels, test_pixels = (np.concatenate([x.pixels.reshape(-1, 100) for x in each]) for each in (X, X_test))
    peer = LogisticRegression(C=2 / 3420, fit_intercept=False, max_iter=1000)
    seconds = fastest(peer.fit, pixels, np.concatenate(y, axis=None), repeats=1)[0]
    error = 1 - peer.score(test_pixels, np.concatenate(y_test, axis=None))
    yield {
        "work": "logistic regression",
        "s": f"{seconds:.2f}",
        "passes": "",
        "objective": "",
        "gap": "",
        "test error": f"{error:.4f}",
    }


def commands():
    """dualmrf train and predict on the horses' folders"""
    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), [sys.executable, "-m", "dualmrf"]
        for split in "train", "test":
            (folder / split).mkdir()
            for each in datasets.horse_names(split):
                (folder / split / each).symlink_to((DATA / "horses" / "images" / each).resolve())
        train, predict = (
            fastest(subprocess.run, command + arguments, check=True, capture_output=True, repeats=1)[0]
            for arguments in (
                ["train", folder / "train", DATA / "horses" / "masks", "-o", folder / "crf"],
                ["predict", folder / "crf", folder / "test", "-o", folder / "masks"],
            )
        )
        wrong = [
            datasets.horse_mask(each, folder) != datasets.horse_mask(each)
            for each in datasets.horse_names("test")
        ]
    yield {
        "train, s": f"{train:.1f}",
        "predict, s": f"{predict:.1f}",
        "test error": f"{np.concatenate(wrong, axis=None).mean():.4f}",
    }


def crfsuite(X, y, X_test, y_test, **parameters):
    """Seconds to train and to tag, the final loss, and the test error."""
    import pycrfsuite

    with tempfile.TemporaryDirectory() as folder:
        began, trainer, tagger = time.perf_counter(), pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
        trainer.set_params({"c2": 1.0, **parameters})
        for sequence, labels in zip(X, y, strict=True):
            trainer.append(sequence, labels)
        trainer.train(f"{folder}/model")
        seconds = time.perf_counter() - began
        tagger.open(f"{folder}/model")
        tagging, found = fastest(lambda: [tagger.tag(each) for each in X_test])
    return (
        seconds,
        tagging,
        trainer.logparser.last_iteration["loss"],
        np.mean(np.concatenate(found) != np.concatenate(y_test)),
    )


def sequences():
    """handwritten words and CoNLL-2000, against CRFsuite"""
    letters, chunks = datasets.letters(), datasets.chunks()
    as_text = [
        [
            [list(map(str, np.flatnonzero(row))) for row in x] if x.ndim == 2 else list(map(str, x))
            for x in each
        ]
        for each in letters
    ]
    every_pair = {"feature.possible_states": True, "feature.possible_transitions": True}
    yield from against_crfsuite("letters", letters, 1e-4, crfsuite(*as_text, **every_pair))
    yield from against_crfsuite("CoNLL", chunks, 1e-3, crfsuite(*chunks))


def against_crfsuite(name, data, tol, theirs):
    """CRFsuite is serial. Each side trains once, and tags three times."""
    (X, y, X_test, y_test), (their_training, their_tagging, their_loss, their_error) = data, theirs
    dm.CRF(l2=2, max_iter=6).fit(X[:500], y[:500]).predict(X_test)  # compiles
    training, tagging = [], []
    for threads in 1, 2:
        crf = dm.CRF(l2=2, tol=tol, n_jobs=threads)
        training.append(fastest(crf.fit, X, y, repeats=1)[0])
        tagging.append(fastest(crf.predict, X_test)[0])
    error = 1 - crf.score(X_test, y_test)
    for work, peer, ours, note in (
        ("training", their_training, training, f"objective {crf.objective_:.1f}; CRFsuite {their_loss:.1f}"),
        ("tagging", their_tagging, tagging, f"test error {error:.4f}; CRFsuite {their_error:.4f}"),
    ):
        one, two = (f"{seconds:.3g} ({peer / seconds:.1f}x)" for seconds in ours)
        yield {
            "work": f"{name}, {work}",
            "CRFsuite, s": f"{peer:.3g}",
            "one thread, s": one,
            "two threads, s": two,
            "note": note,
        }


def structures():
    """snakes, and the yeast's label sets"""
    yield fitted("snakes", dm.CRF(rho=0.5), *datasets.snakes(), repeats=2)
    (X, y, X_test, y_test), crf = datasets.yeast(), dm.CRF()
    row, peer = (
        fitted("yeast", crf, X, y, X_test, y_test),
        MultiOutputClassifier(LogisticRegression()).fit(X, y),
    )
    found = crf.predict(X_test), crf.predict(X_test, "map"), peer.predict(X_test)
    right = [f"{(each == y_test).all(axis=1).mean():.3f}" for each in found]
    yield row | {"note": f"whole sets right: {right[0]}, by MAP {right[1]}, logistic regressions {right[2]}"}


def scribbled(mask):
    """Every fifteenth row, and only well inside a region."""
    is_inside = binary_erosion(mask, iterations=3) | binary_erosion(1 - mask, iterations=3, border_value=1)
    return np.where(is_inside & (np.arange(len(mask)) % 15 == 7)[:, None], mask, -1)


def hidden():
    """unknown labels and hidden states"""
    (X, y, *test), rng = datasets.letters(), np.random.default_rng(0)
    yield fitted("letters", dm.CRF(2), X, y, *test)
    yield fitted(
        "half the labels",
        dm.CRF(2),
        X,
        [np.where(rng.random(each.shape) < 0.5, each, -1) for each in y],
        *test,
    )
    yield fitted("3 hidden states", dm.CRF(2, hidden_states=3), X, y, *test)
    X, y, *test = datasets.horses()
    yield fitted(
        "horses, a tenth",
        HORSE_CRF(l2=342),
        X,
        [np.where(rng.random(each.shape) < 0.1, each, -1) for each in y],
        *test,
    )
    yield fitted("horses, scribbles", HORSE_CRF(l2=342), X, list(map(scribbled, y)), *test)


def processor_ms(function, *arguments):
    """Of the quickest of a few calls on this thread."""
    timings = []
    for _ in range(7):
        began = time.thread_time()
        function(*arguments)
        timings.append(1e3 * (time.thread_time() - began))
    return min(timings)


def engine_ms(make, graph, sweeps):
    """To build an engine, and to take new scores through it."""
    engine, scores = make(graph), np.random.default_rng(0).normal(size=len(graph.new_values()))
    return processor_ms(make, graph), processor_ms(lambda: engine.infer(scores.copy(), sweeps))


def twins():
    """learning's quick engines against inference's with new costs on its old schedule: a step of 4 sweeps"""
    full_graph = Sample("graph", (14,), [], [np.stack(np.triu_indices(14, 1), axis=1)])
    for name, samples, states in (
        ("chains: 250 words", [Sample("chain", (8,), [])] * 250, 26),
        ("chains: 100 sentences", [Sample("chain", (25,), [])] * 100, 5),
        ("binary grid: 130×130", [Sample("grid", (130, 130), [])], 2),
        ("pairs: 3 snakes", [Sample("grid", (9, 8), [])] * 3, 11),
        ("pairs: 32×32", [Sample("grid", (32, 32), [])], 21),
        ("pairs: 100×100", [Sample("grid", (100, 100), [])], 5),
        ("pairs: 100×100", [Sample("grid", (100, 100), [])], 3),
        ("pairs: 150 yeast genes", [full_graph] * 150, 2),
    ):
        graph, listed = (
            SampleGraph(samples, states, None, np.ones(len(samples)), each) for each in (False, True)
        )
        sweeps = 1 if graph.is_chain else 4
        with one_blas_thread():
            quick = engine_ms(quick_engine, graph, sweeps)
            general = engine_ms(lambda each: GeneralEngine(each.cliques()), listed, sweeps)
        yield {
            "engine and batch": name,
            "states": states,
            "step, ms": f"{quick[1]:.2f}",
            "inference's": f"{general[1]:.2f}",
            "ratio": f"{general[1] / quick[1]:.1f}",
            "set-up, ms": f"{quick[0]:.2f}",
            "inference's set-up": f"{general[0]:.1f}",
        }


def viterbi():
    """the best paths of a batch of chains, against inference's forest with new costs on its old schedule"""
    for count, length, states in (250, 8, 26), (100, 25, 5):
        chains = [Sample("chain", (length,), [])] * count
        graph, listed = (SampleGraph(chains, states, None, np.ones(count), each) for each in (False, True))
        scores = np.random.default_rng(0).normal(size=len(listed.new_values()))
        quick = processor_ms(best_states, graph, scores[: len(graph.new_values())].copy())
        general = processor_ms(linear_oracle(listed, None), scores, 1)
        yield {
            "states": states,
            "ms": f"{quick:.2f}",
            "inference's": f"{general:.2f}",
            "ratio": f"{general / quick:.1f}",
        }


def cluster():
    """the horses on single-threaded Dask workers, which load them"""
    from dask.distributed import Client

    for workers, count in (1, 200), (2, 200), (2, 50):
        names = datasets.horse_names("train")[:count]
        X, y = (
            [functools.partial(read, name) for name in names]
            for read in (datasets.horse_features, datasets.horse_mask)
        )
        with Client(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as client:
            HORSE_CRF(max_iter=2).fit(X[:2], y[:2], client=client)  # loads the kernels
            marks = []
            crf = HORSE_CRF(l2=17.1 * count).fit(
                X, y, client=client, callback=lambda _, marks=marks: marks.append(loopback_bytes())
            )
        yield {
            "workers": workers,
            "horses": count,
            "s": f"{crf.history_['seconds'][-1]:.1f}",
            "passes": crf.n_iter_,
            "objective": f"{crf.objective_:.0f}",
            "gap": f"{crf.duality_gap_:.0f}",
            "kB per step": f"{np.median(np.diff(marks)) / 1e3:.0f}",
        }


def loopback_bytes():
    import psutil

    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent
