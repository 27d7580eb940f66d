"""The benchmark data, the tools that come with it, and timing."""

import csv
import importlib
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import dualmrf as dm

REAL_DATA = Path(os.environ.get("DUALMRF_DATA", Path(__file__).parents[2] / "shared" / "data"))
IS_SYNTHETIC = not REAL_DATA.is_dir()
DATA = Path(__file__).parents[1] / "out" / "synthetic" if IS_SYNTHETIC else REAL_DATA


def tool(name):
    """A module of `benchmarks.tools`. Some need a peer, so each is imported when it is used."""
    return importlib.import_module(f"benchmarks.tools.{name}")


def problems(table):
    """(name, row, model) for each row of a table of models."""
    with (DATA / table).open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            model = dm.read(DATA / row["model"], DATA / row["evidence"] if row.get("evidence") else None)
            yield Path(row["model"]).name.split(".uai")[0], row, model


def fastest(function, *arguments, repeats=3, **keywords):
    """(seconds, value) of the quickest call. The repeats absorb compilation and noise."""
    timings = []
    for _ in range(repeats):
        began = time.perf_counter()
        value = function(*arguments, **keywords)
        timings.append(time.perf_counter() - began)
    return min(timings), value


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def geometric_mean(ratios):
    return float(np.exp(np.log(ratios).mean()))


def grid_of(energy):
    cost = (dm.TruncatedLinear if energy.power == 1 else dm.TruncatedQuadratic)(energy.cap)
    return dm.grid(energy.unary, cost, (energy.vertical, energy.horizontal))
