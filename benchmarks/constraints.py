"""The default solver on models with constraints, against toulbar2 and HiGHS's MIP solver."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.optimize import LinearConstraint, milp

import dualmrf as dm
from benchmarks import constraint_models as models
from benchmarks.anytime import LIMIT
from benchmarks.common import DATA, fastest, in_fresh_process, tool
from dualmrf.formats.streams import format_suffix, read_text
from dualmrf.relaxation.integer_program import as_program


def _ours(model):
    dm.minimize(model, time_limit=0.3)  # loads the kernels
    row = {}
    for title, threads in ("one thread", 1), ("two threads", 2):
        seconds, result = fastest(dm.minimize, model, time_limit=LIMIT, threads=threads, repeats=1)
        bound = "proved" if result.status == "optimal" else f"bound {result.lower_bound:.6g}"
        row[title] = f"{result.energy:.9g} in {seconds:.3f} s, {bound}"
    return row


def _toulbar2(path):
    import pytoulbar2

    problem = pytoulbar2.CFN()
    problem.Read(path)
    began = time.perf_counter()
    solution = problem.Solve(timeLimit=LIMIT)
    return f"{solution[1] if solution else np.inf:.9g} in {time.perf_counter() - began:.3f} s"


def _highs(model):
    """On the rows that we make of the model. Its time does not count making them."""
    program = as_program(model, 1e6)
    if program.oracles:
        return ""
    rows = LinearConstraint(program.matrix, program.row_low, program.row_high)
    options, began = {"time_limit": LIMIT, "mip_rel_gap": 0}, time.perf_counter()
    found = milp(
        program.costs,
        integrality=program.is_whole,
        bounds=(0, program.is_possible),
        constraints=rows,
        options=options,
    )
    energy = np.inf if found.x is None else found.fun + program.constant
    return f"{energy:.9g} in {time.perf_counter() - began:.3f} s"


def constraint_files():
    """toulbar2's files with constraints, and the planning formulas, at 10 s each"""
    for table in "constraints.tsv", "hard.tsv":
        with (DATA / table).open() as file:
            paths = [DATA / row["model"] for row in csv.DictReader(file, delimiter="\t")]
        for path in [path for path in paths if table == "constraints.tsv" or ".cnf." in path.name]:
            with tempfile.TemporaryDirectory() as folder:
                Path(plain := f"{folder}/model{format_suffix(path)}").write_text(read_text(path))
                peer = in_fresh_process(_toulbar2, plain)
            yield {"model": path.name, **_ours(dm.read(path)), "toulbar2": peer}


def classics():
    """rosters, knapsacks and other classic problems, at 10 s each"""
    cases = {f"roster {seed}": tool("hard_energies").roster(seed) for seed in range(5)} | {
        "knapsack, 30 items": models.knapsack(0),
        "the same as a custom factor": models.knapsack(0, is_custom=True),
        "knapsack, 300 items": models.knapsack(1, 300, 600),
        "5 knapsacks, 50 items": models.many_knapsacks(0),
        "assignment, 100×100": models.assignment(0),
        "60 jobs to 5 machines": models.jobs_to_machines(0),
        "bin packing, 30 items": models.bin_packing(0),
        "bin packing, 50 items": models.bin_packing(1, 50),
        "set cover, 1,000 sets": models.set_cover(0),
        "set cover, 2,000 sets": models.set_cover(0, 2000, 400, 0.03),
        "colouring, 150 nodes": models.colouring(1),
        "sudoku, 25×25": models.sudoku(0, 5, 0.45),
        "17,500 clauses": models.formula(0),
        "600 soft clauses": models.formula(0, 100, 6, weights=1),
    }
    for name, model in cases.items():
        yield {"model": name, **_ours(model), "HiGHS": _highs(model)}
