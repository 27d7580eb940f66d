"""Questions to Bayesian networks, with many rows of evidence, and marginal MAP."""

import gzip
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, IS_SYNTHETIC, fastest, in_fresh_process, problems
from dualmrf.formats.uai import read_query

NETWORKS = {"alarm": 10_000, "hepar2": 10_000, "pathfinder": 200, "munin": 200, "link": 200}
PEER_SECONDS = 3
PEER_MEMORY = 6 * 10**9


def peer_network(path):
    import pyagrum as gum

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.bif").write_bytes(gzip.decompress(path.read_bytes()))
        return gum.loadBN(str(Path(folder, "network.bif")))


def peer_answers(path, target, frame):
    """(seconds per row, probabilities) of the rows that pyAgrum answers in PEER_SECONDS, or None."""
    import pyagrum as gum

    resource.setrlimit(resource.RLIMIT_AS, (PEER_MEMORY,) * 2)
    network = peer_network(path)
    rows = [
        {name: state for name, state in row.items() if isinstance(state, str)}
        for row in frame.to_dict("records")
    ]
    answers, began = [], time.perf_counter()
    inference = gum.LazyPropagation(network)
    inference.setNumberOfThreads(1)
    inference.addTarget(target)
    try:
        for row in rows:
            inference.setEvidence(row)
            answers.append(inference.posterior(target).toarray())
            if time.perf_counter() - began > PEER_SECONDS:
                break
    except Exception:  # out of memory, which pyAgrum reports as a plain Exception
        return None
    return (time.perf_counter() - began) / len(answers), np.array(answers)


def cases(path, count):
    """(pattern, target, frame) for samples of the network. The target is the child with most descendants."""
    import pyagrum as gum

    network, rng = peer_network(path), np.random.default_rng(0)
    gum.initRandom(1)
    generator = gum.BNDatabaseGenerator(network)
    generator.drawSamples(count)
    samples, names = generator.to_pandas(), sorted(network.names())
    target = max(filter(network.parents, names), key=lambda name: len(network.descendants(name)))
    others = rng.permutation([name for name in names if name != target]).tolist()
    leaves = samples[[name for name in others if not network.children(name)][:20]]
    yield "10 variables", target, samples[others[:10]]
    yield "up to 20 leaves", target, leaves
    yield "those, with 30% missing", target, leaves.mask(rng.random(leaves.shape) < 0.3)
    ranks = rng.random((count, len(others))).argsort(axis=1)
    yield "5 others in each row", target, samples[others].mask(ranks >= 5)


def our_answers(model, target, frame, threads):
    return dm.Query(model, [target], threads=threads).probabilities(frame)[target]


def compare(path, count):
    model = dm.read(path)
    for pattern, target, frame in cases(path, count):
        our_answers(model, target, frame[:20], 1)  # loads the kernels
        (one, ours), (two, _) = (
            fastest(our_answers, model, target, frame, threads, repeats=1) for threads in (1, 2)
        )
        peer = in_fresh_process(peer_answers, path, target, frame)
        if peer and not np.allclose(ours[: len(peer[1])], peer[1], atol=1e-6):
            raise AssertionError(f"pyAgrum has other probabilities for {path.name}, given {pattern}")
        yield {
            "network": path.name.split(".")[0],
            "rows": count,
            "evidence": pattern,
            "pyAgrum, s": f"{peer[0] * count:.3g}" if peer else "out of memory",
            "one thread, two, s": f"{one:.3g}, {two:.3g}",
            "ratios": f"{peer[0] * count / one:.1f}x, {peer[0] * count / two:.1f}x" if peer else "",
            "largest difference": f"{np.abs(ours[: len(peer[1])] - peer[1]).max():.0e}" if peer else "",
        }


def queries():
    """one target from a data frame, planning included, against pyAgrum's LazyPropagation row by row"""
    for name, count in ({"random40": 10_000, "random200": 2000} if IS_SYNTHETIC else NETWORKS).items():
        yield from compare(DATA / "networks" / f"{name}.bif.gz", count)


def marginal_map():
    """the UAI 2014 queries in 10 s and 4 GB, against the query labels of plain MAP"""
    for name, row, model in problems("marginal_map.tsv"):
        variables = read_query(DATA / row["query"], model.num_variables)
        result = dm.marginal_map(model, variables, time_limit=10, memory_limit=4e9)
        yield {
            "model": name,
            "query": f"{len(variables):,} of {model.num_variables:,}",
            "plain MAP": f"{float(row['energy_of_plain_map']):.3f}",
            "energy": f"{result.energy:.3f}",
            "lower bound": f"{result.lower_bound:.3f}",
            "status": result.status,
            "seconds": f"{result.seconds:.2f}",
        }
