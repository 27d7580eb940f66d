"""Reading and writing models."""

from functools import partial

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, fastest
from benchmarks.paths.inputs import FOLDER, bayesian_file, graph
from dualmrf.formats.streams import read_text


def _writing(count, suffix):
    return partial(dm.write, graph(count), FOLDER / f"model{suffix}")


def _reading(count, suffix):
    dm.write(graph(count), path := FOLDER / f"model{suffix}")
    return partial(dm.read, path)


def _reading_chain(count, suffix, head, factor):
    path = FOLDER / f"model{suffix}"
    path.write_text(head + "".join(factor.format(at, at + 1, at + 2) for at in range(count - 1)))
    return partial(dm.read, path)


def _reading_wcsp(count):
    head = f"chain {count} 3 {count - 1} 99\n{'3 ' * count}\n"
    return _reading_chain(count, ".wcsp", head, "2 {0} {1} 1 3\n0 0 0\n1 1 0\n2 2 0\n")


def _opengm_chain(count):
    import h5py

    tails, zeros = np.arange(count - 1), np.zeros(count - 1, int)
    with h5py.File(path := FOLDER / "model.h5", "w") as file:
        file["gm/header"] = [2, 0, count, count - 1, 1, 16006, 1, 1]
        file["gm/numbers-of-states"] = np.full(count, 3)
        file["gm/factors"] = np.stack([zeros, zeros, zeros + 2, tails, tails + 1], axis=1).ravel()
        file["gm/function-id-16006/values"] = [0.0, 1.0]
    return partial(dm.read, path)


PATHS = {
    "write .uai": lambda n: _writing(n, ".uai"),
    "write .mrf": lambda n: _writing(n, ".mrf"),
    "write .wcsp, a tenth as many": lambda n: partial(
        dm.write, _reading_wcsp(n // 10)(), FOLDER / "copy.wcsp"
    ),
    "write .cfn, a hundredth as many": lambda n: _writing(n // 100 + 8, ".cfn"),
    "write .bif, a tenth as many": lambda n: partial(
        dm.write, dm.read(bayesian_file(n // 10)), FOLDER / "copy.bif"
    ),
    "read .uai": lambda n: _reading(n, ".uai"),
    "read .mrf": lambda n: _reading(n, ".mrf"),
    "read .wcsp": _reading_wcsp,
    "read .cfn, a hundredth as many": lambda n: _reading(n // 100 + 8, ".cfn"),
    "read .bif, a tenth as many": lambda n: partial(dm.read, bayesian_file(n // 10)),
    "read .wcnf": lambda n: _reading_chain(n, ".wcnf", f"p wcnf {n} {n - 1} 99\n", "2 {1} -{2} 0\n"),
    "read .fg": lambda n: _reading_chain(n, ".fg", f"{n - 1}\n", "\n2\n{0} {1}\n3 3\n3\n0 0.5\n4 2\n8 1\n"),
    "read .h5": _opengm_chain,
}


def parsing():
    """reading UAI text, uncompressed"""
    dm.write(graph(30_000), path := FOLDER / "model.uai")
    yield {"text": "17 digits", "MB/s": f"{path.stat().st_size / fastest(dm.read, path)[0] / 1e6:.0f}"}
    timings = []
    for source in sorted(DATA.glob("map/*/*.uai*z")):
        timings.append((path.write_text(read_text(source)) / 1e6, fastest(dm.read, path)[0]))
    sizes, seconds = np.transpose(timings)
    for name, chosen in ("competition, over 1 MB", sizes > 1), ("competition, smaller", sizes <= 1):
        yield {"text": name, "MB/s": f"{sizes[chosen].sum() / seconds[chosen].sum():.0f}"}
