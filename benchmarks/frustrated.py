"""Models whose LP relaxation is loose, or slow to converge: maximum cuts, dense tables and seams."""

import csv
import time

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, fastest, geometric_mean, problems, tool
from dualmrf.engines.local.annealing import TableAnnealer
from dualmrf.engines.local.replicas import SpinAnnealer
from dualmrf.model.ising import LANES, Ising
from dualmrf.model.reduction import reduce_model

LIMIT, PEER_LIMIT = 10, 5


def graphs():
    """(name, path, best published cut, model) for each graph."""
    with (DATA / "max_cut.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            path = DATA / row["graph"]
            yield path.name.split(".")[0], path, float(row["best_cut"]), tool("hard_energies").max_cut(path)


def dwave_cut(path):
    """The better cut of many default anneals and of one long one, each in 5 s of processor time."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    edges = np.loadtxt(path, skiprows=1)
    spins = dimod.BQM.from_ising({}, {(int(one), int(other)): weight for one, other, weight in edges})

    def anneal(**keywords):
        began = time.process_time()
        energy = SimulatedAnnealingSampler().sample(spins, seed=0, **keywords).first.energy
        return time.process_time() - began, (edges[:, 2].sum() - energy) / 2

    many = int(10 * PEER_LIMIT / anneal(num_reads=10)[0])
    long = int(10_000 * PEER_LIMIT / anneal(num_sweeps=10_000)[0])
    return max(anneal(num_reads=many)[1], anneal(num_sweeps=long)[1])


def seconds_to(result, energy):
    reached = result.history["seconds"][result.history["energy"] <= energy]
    return reached.min(initial=np.inf)


def max_cut():
    """maximum cuts at 10 s each, against dwave-samplers' annealing at 5 s"""
    times = []
    for name, path, best, model in graphs():
        dm.minimize(model, "sdp")  # loads the kernels
        dm.minimize(model, max_iterations=10)
        peer, named = dwave_cut(path), dm.minimize(model, "sdp")
        serial, ours = (dm.minimize(model, time_limit=LIMIT, threads=threads) for threads in (1, 2))
        times.append([seconds_to(serial, -peer), seconds_to(ours, -peer)])
        yield {
            "graph": name,
            "published": best,
            "auto": -ours.energy,
            "gap": f"{ours.gap / -ours.energy:.1%}",
            "dwave": peer,
            "reached in, one thread and two": "{:.2f} s, {:.2f} s".format(*times[-1]),
            "sdp": f"{-named.energy} in {named.seconds:.2f} s",
        }
    blank = dict.fromkeys(["published", "auto", "gap", "dwave"], "")
    means = "{:.2f} s, {:.2f} s".format(*map(geometric_mean, np.transpose(times)))
    yield {"graph": "geometric mean", **blank, "reached in": means, "sdp": ""}


def dense_labels():
    """the semidefinite bound on the object detections, at 10 s each"""
    for name, _, model in problems("map.tsv"):
        if name.startswith("ObjectDetection"):
            dm.minimize(model, "sdp", max_iterations=10)  # loads the kernels
            results = {each: dm.minimize(model, each, time_limit=LIMIT) for each in ("lp", "auto", "sdp")}
            energy = min(result.energy for result in results.values())
            gaps = {f"gap of {each}": result.lower_bound / energy - 1 for each, result in results.items()}
            yield {"model": name} | {key: f"{gap:.1%}" for key, gap in gaps.items()}


def montage():
    """the Middlebury family photomontage at half size: auto against expansion"""
    family = np.load(DATA / "vision" / "family.npz")
    model = tool("hard_energies").montage(family["photographs"], family["allowed"])
    dm.minimize(model, max_iterations=8)  # loads the kernels
    for threads in 2, 1:
        seconds, named = fastest(dm.minimize, model, "expansion", threads=threads)
        row = {"threads": threads, "expansion": f"{named.energy:.0f} in {seconds:.2f} s"}
        for title, limit in ("1.5 times as long", 1.5 * seconds), ("10 s", LIMIT):
            ours = dm.minimize(model, time_limit=limit, threads=threads)
            row[f"auto, {title}"] = f"{ours.energy:.0f}, gap {ours.gap / ours.energy:.1%}"
        yield row


def replicas():
    """a sweep of annealing in vector lanes, against one on tables"""
    for name, _, _, model in graphs():
        reduced, rng, seconds = reduce_model(model).model, np.random.default_rng(0), []
        for annealer in TableAnnealer(reduced, rng), SpinAnnealer(Ising.of(reduced), rng):
            annealer.begin(dm.minimize(reduced, "trws").labels, lambda: (1000, 0.4))
            seconds.append(fastest(annealer.advance, 200 * annealer.sweep_work)[0] / 200)
        yield {
            "graph": name,
            "tables, µs": f"{1e6 * seconds[0]:.0f}",
            f"{LANES} replicas, µs": f"{1e6 * seconds[1]:.0f}",
            "ratio per replica": f"{LANES * seconds[0] / seconds[1]:.0f}",
        }
