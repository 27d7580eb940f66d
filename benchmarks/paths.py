"""Every public path on a tiny input, a usual one, and one ten times as large."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import dualmrf as dm
from benchmarks.common import DATA, fastest
from dualmrf.formats.streams import read_text

SIZES = 30, 30_000, 300_000  # variables
FOLDER = tempfile.TemporaryDirectory()


def blobs(count, labels, ndim=2):
    rng, shape = np.random.default_rng(1), (*[round(count ** (1 / ndim))] * ndim, labels)
    smooth = gaussian_filter(rng.normal(size=shape), 3, axes=range(ndim))
    return smooth / smooth.std() + rng.normal(size=shape)


def graph(count, labels=4, seed=1):
    rng, model = np.random.default_rng(seed), dm.Model(np.full(count, labels))
    tails = np.repeat(np.arange(count), 2)
    model.add_unary(np.arange(count), rng.normal(size=(count, labels)))
    edges = np.stack([tails, (tails + rng.integers(1, 8, len(tails))) % count], axis=1)
    model.add_pairwise(edges, 0.5 * rng.normal(size=(len(edges), labels, labels)))
    return model


def solving(model, solve=dm.minimize, *arguments, **keywords):
    return lambda: solve(model, *arguments, **keywords)


def grid(count, labels, ndim=2, is_masked=False, **keywords):
    unary = blobs(count, labels, ndim)
    return dm.grid(unary, dm.Potts(), 0.5, mask=unary[..., 0] < 1.5 if is_masked else None, **keywords)


def reading(count, suffix):
    dm.write(graph(count), path := Path(FOLDER.name, f"model{suffix}"))
    return lambda: dm.read(path)


def foreign_text(count, suffix):
    """A chain of sparse tables."""
    wcsp = f"chain {count} 3 {count - 1} 99\n{'3 ' * count}\n", "2 {} {} 1 3\n0 0 0\n1 1 0\n2 2 0\n"
    head, factor = wcsp if suffix == ".wcsp" else (f"{count - 1}\n", "\n2\n{} {}\n3 3\n3\n0 0.5\n4 2\n8 1\n")
    path = Path(FOLDER.name, f"model{suffix}")
    path.write_text(head + "".join(factor.format(at, at + 1) for at in range(count - 1)))
    return lambda: dm.read(path)


def opengm_chain(count):
    import h5py

    tails, zeros = np.arange(count - 1), np.zeros(count - 1, int)
    with h5py.File(path := Path(FOLDER.name, "model.h5"), "w") as file:
        file["gm/header"] = [2, 0, count, count - 1, 1, 16006, 1, 1]
        file["gm/numbers-of-states"] = np.full(count, 3)
        file["gm/factors"] = np.stack([zeros, zeros, zeros + 2, tails, tails + 1], axis=1).ravel()
        file["gm/function-id-16006/values"] = [0.0, 1.0]
    return lambda: dm.read(path)


def pgmpy_chain(count):
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork(edges := [(at, at + 1) for at in range(count // 10)])
    network.factors += [DiscreteFactor(edge, [2, 2], [2, 1, 1, 2]) for edge in edges]
    return solving(network, dm.from_pgmpy)


def entropy(count):
    found = dm.marginals(model := graph(count), "bp", factors=True, max_iterations=2)
    return solving(model, dm.bethe_entropy, found.probabilities, found.factors)


def optimizing(routine):
    def prepare(count):
        target, box = np.random.default_rng(1).random(count), dm.optimize.Box(0, 1)

        def distance(x):
            return ((x - target) ** 2).sum(), 2 * (x - target)

        return solving(distance, routine, box, np.zeros(count), max_iterations=20)

    return prepare


def choosing_l2(count):
    scores = blobs(count, 5)
    return solving(dm.CRF(max_iter=10), dm.choose_l2, list(scores), list(scores.argmax(axis=-1)), [1, 10])


def by_name(method, labels=5, solve=dm.minimize, **keywords):
    return lambda count: solving(grid(count, labels), solve, method, **keywords)


def command(count, line):
    """A whole process, in a folder with a model, a picture and its mask."""
    folder, scores = Path(FOLDER.name), blobs(count, 2)
    dm.write(grid(count, 3), folder / "grid.mrf")
    np.save(folder / "chances.npy", 1 / (1 + np.exp(scores[..., 1])))
    for name, values in ("images", 40 * scores[..., 0] + 128), ("masks", 255 * (scores[..., 0] > 0)):
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(folder / name / "a.png")
    words = [sys.executable, "-m", "dualmrf", *line.split()]
    return lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True)


def torch_loss(count):
    import torch

    from dualmrf.torch import crf_loss

    scores = torch.tensor(blobs(count, 5), requires_grad=True)
    return lambda: crf_loss(scores, torch.eye(5), scores.argmax(dim=-1)).backward()


def fitting_tables(count):
    samples = np.random.default_rng(1).integers(3, size=(count // 10, 10))
    return lambda: dm.fit_tables([3] * 10, [(at, (at + 1) % 10) for at in range(10)], samples)


def batch(count, solve=dm.minimize):
    models = [graph(10, 3, seed) for seed in range(count // 100 + 1)]
    return lambda: solve(models)


def learning(count, labels, is_chain, predicts):
    scores = blobs(count, labels)
    y, pixels = scores.argmax(axis=-1), scores + np.random.default_rng(2).normal(size=scores.shape)
    X, y = (list(pixels), list(y)) if is_chain else ([dm.GridFeatures(pixels)], [y])
    crf = dm.CRF(max_iter=10, tol=0)
    return solving(X, crf.fit(X, y).predict) if predicts else solving(X, crf.fit, y)


def segmenting(count):
    scores = blobs(count, 2, 3)
    return solving(
        scores[..., 0],
        dm.segment,
        probabilities=1 / (1 + np.exp(scores[..., 1])),
        area=(None, scores.size // 8),
        has_channels=False,
    )


PATHS = {
    "build a grid": lambda n: solving(blobs(n, 8), dm.grid, dm.Potts()),
    "build a graph": lambda n: solving(n, graph),
    "condition": lambda n: solving(dict.fromkeys(range(0, n, 10), 0), graph(n).condition),
    "energy": lambda n: solving(np.zeros(n, int), graph(n).energy),
    "write .uai": lambda n: solving(graph(n), dm.write, Path(FOLDER.name, "model.uai")),
    "read .uai": lambda n: reading(n, ".uai"),
    "read .mrf": lambda n: reading(n, ".mrf"),
    "read .wcsp": lambda n: foreign_text(n, ".wcsp"),
    "read .fg": lambda n: foreign_text(n, ".fg"),
    "read .h5": opengm_chain,
    "from_pgmpy, a tenth as many": pgmpy_chain,
    "from_networkx": lambda n: solving(nx.cycle_graph(n), dm.from_networkx, 3),
    "cut, 2-D": lambda n: solving(grid(n, 2)),
    "cut, 3-D and masked": lambda n: solving(grid(n, 2, 3, True)),
    "20 passes, 8-connected": lambda n: solving(
        grid(n, 5, neighbours=8), dm.minimize, "trws", max_iterations=20, tol=0
    ),
    "20 passes, 3-D and masked": lambda n: solving(
        grid(n, 5, 3, True), dm.minimize, "trws", max_iterations=20, tol=0
    ),
    "20 passes, periodic": lambda n: solving(
        grid(n, 5, periodic=True), dm.minimize, "trws", max_iterations=20, tol=0
    ),
    "20 passes of mplp++": by_name("mplp++", max_iterations=20, tol=0),
    "20 steps of subgradient": by_name("subgradient", max_iterations=20),
    "qpbo": by_name("qpbo", 2),
    "expansion": by_name("expansion"),
    "lp, to 1e-4": by_name("lp", tol=1e-4),
    "auto, 5 labels on a grid": lambda n: solving(grid(n, 5)),
    "auto, a graph": lambda n: solving(graph(n)),
    "auto, a hundredth as many in models of 10": batch,
    "20 sweeps of trw, a grid": lambda n: solving(grid(n, 5), dm.marginals, "trw", max_iterations=20),
    "20 sweeps of trw, a graph": lambda n: solving(graph(n), dm.marginals, "trw", max_iterations=20),
    "marginals, a grid": by_name("auto", 3, dm.marginals),
    "marginals, a hundredth as many in models of 10": functools.partial(batch, solve=dm.marginals),
    "marginals, a chain": lambda n: solving(grid(n, 5, 1), dm.marginals),
    "the 10 best of a chain": lambda n: solving(grid(n, 5, 1), dm.best_labellings, 10),
    "10 samples of a chain": lambda n: solving(grid(n, 5, 1), dm.sample, 10),
    "bethe_entropy": entropy,
    "20 steps of optimize.frank_wolfe": optimizing(dm.optimize.frank_wolfe),
    "20 steps of optimize.projected_gradient": optimizing(dm.optimize.projected_gradient),
    "segment under a volume limit": segmenting,
    "10 passes of fit, chains": lambda n: learning(n, 5, True, False),
    "10 passes of fit, a grid": lambda n: learning(n, 3, False, False),
    "predict, chains": lambda n: learning(n, 5, True, True),
    "predict, a grid": lambda n: learning(n, 3, False, True),
    "choose_l2, two values on chains": choosing_l2,
    "fit_tables": fitting_tables,
    "crf_loss and its gradient, chains": torch_loss,
}
COMMANDS = [
    "info grid.mrf",
    "convert grid.mrf grid.LG",
    "map grid.mrf",
    "marginals grid.mrf -o grid.MAR",
    "segment images/a.png --probabilities chances.npy -o mask.png",
    "train images masks -o model.crf",
    "predict model.crf images -o found --overwrite",
]
PATHS |= {f"dualmrf {line.split()[0]}": functools.partial(command, line=line) for line in COMMANDS}


def paths():
    """milliseconds for 30, 30,000 and 300,000 variables"""
    for name, prepare in PATHS.items():
        tiny, usual, large = (
            1e3 * fastest(prepare(size), repeats=repeats)[0]
            for size, repeats in zip(SIZES, (3, 2, 1), strict=True)
        )
        yield {
            "path": name,
            "tiny": f"{tiny:.2f}",
            "usual": f"{usual:.1f}",
            "large": f"{large:.0f}",
            "growth": f"{large / usual:.0f}x",
        }


def parsing():
    """reading UAI text, uncompressed"""
    dm.write(graph(30_000), path := Path(FOLDER.name, "model.uai"))
    yield {"text": "17 digits", "MB/s": f"{path.stat().st_size / fastest(dm.read, path)[0] / 1e6:.0f}"}
    timings = []
    for source in sorted(DATA.glob("map/*/*.uai*z")):
        timings.append((path.write_text(read_text(source)) / 1e6, fastest(dm.read, path)[0]))
    sizes, seconds = np.transpose(timings)
    for name, chosen in ("competition, over 1 MB", sizes > 1), ("competition, smaller", sizes <= 1):
        yield {"text": name, "MB/s": f"{sizes[chosen].sum() / seconds[chosen].sum():.0f}"}
