"""python -m benchmarks [TABLE ...], where paths:WORDS is a part of the table paths"""

import sys

from benchmarks import (
    anytime,
    constraints,
    cuts,
    extras,
    frustrated,
    fully_connected,
    learning,
    limits,
    marginals,
    message_passing,
    objectives,
    paths,
    queries,
    relaxation,
    scans,
    segmenting,
    startup,
    tagging,
    tiles,
    torch_layers,
)
from benchmarks.common import DATA, IS_SYNTHETIC
from benchmarks.synthetic import NEED_REAL_DATA, write_stand_ins

TABLES = {
    "grids": message_passing.grids,
    "passes": message_passing.passes,
    "large_graphs": message_passing.large_graphs,
    "extras": extras.extras,
    "footprint": message_passing.footprint,
    "first_example": startup.first_example,
    "photographs": cuts.photographs,
    "other_photographs": cuts.other_photographs,
    "volume": cuts.volume,
    "graphs": cuts.graphs,
    "expansion": cuts.expansion,
    "cardinality": cuts.cardinality,
    "boxes": cuts.boxes,
    "tiled_cut": tiles.tiled_cut,
    "tiled_labels": tiles.tiled_labels,
    "tiled_traffic": tiles.tiled_traffic,
    "tiled_failure": tiles.tiled_failure,
    "tiled_billion": tiles.tiled_billion,
    "scan": scans.scan,
    "phantoms": segmenting.phantoms,
    "strokes": segmenting.strokes,
    "tissues": segmenting.tissues,
    "refining": fully_connected.refining,
    "dense_steps": fully_connected.dense_steps,
    "dense_gaps": fully_connected.dense_gaps,
    "kernel_errors": fully_connected.kernel_errors,
    "optima": relaxation.optima,
    "certificates": relaxation.certificates,
    "proofs": anytime.proofs,
    "constraint_files": constraints.constraint_files,
    "classics": constraints.classics,
    "hard": anytime.hard,
    "vision": anytime.vision,
    "easy": anytime.easy,
    "montage": frustrated.montage,
    "max_cut": frustrated.max_cut,
    "dense_labels": frustrated.dense_labels,
    "replicas": frustrated.replicas,
    "time_limits": limits.time_limits,
    "memory_limits": limits.memory_limits,
    "paths": paths.paths,
    "parsing": paths.files.parsing,
    "accuracy": marginals.accuracy,
    "wide": marginals.wide,
    "junction": marginals.junction,
    "sweeps": marginals.sweeps,
    "soft_grids": marginals.soft_grids,
    "queries": queries.queries,
    "marginal_map": queries.marginal_map,
    "horses": learning.horses,
    "commands": learning.commands,
    "sequences": learning.sequences,
    "tagging": tagging.tagging,
    "many_classes": tagging.many_classes,
    "structures": learning.structures,
    "hidden": learning.hidden,
    "sparsity": objectives.sparsity,
    "margins": objectives.margins,
    "one_sample": objectives.one_sample,
    "torch_chains": torch_layers.torch_chains,
    "torch_tagger": torch_layers.torch_tagger,
    "torch_grids": torch_layers.torch_grids,
    "torch_segmenter": torch_layers.torch_segmenter,
    "twins": learning.twins,
    "viterbi": learning.viterbi,
    "cluster": learning.cluster,
}

if __name__ == "__main__":  # Dask's workers import this file too
    wanted = [each.split(":") for each in sys.argv[1:] or TABLES]
    if unknown := {name for name, *_ in wanted} - set(TABLES):
        sys.exit(f"No table {', '.join(unknown)}. The tables are {', '.join(TABLES)}.")
    if IS_SYNTHETIC:
        print("DUALMRF_DATA names no folder, so every data set below is a seeded stand-in for the real one.")
        if not DATA.is_dir():
            write_stand_ins(DATA)
    for name, *part in wanted:
        print(f"\n## {name}: {TABLES[name].__doc__}\n")
        if IS_SYNTHETIC and name in NEED_REAL_DATA:
            print("This table needs the real data.")
            continue
        for number, row in enumerate(TABLES[name](*part)):
            if number == 0:
                print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
            print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
