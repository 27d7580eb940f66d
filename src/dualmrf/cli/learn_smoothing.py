"""`dualmrf learn-smoothing`: the `--smoothing` for `dualmrf segment`, from a few true masks."""

import functools
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from dualmrf.cli import options, segment_words
from dualmrf.runtime.display import live_progress, report


def learn_smoothing_command(
    images: Annotated[Path, Argument(metavar="IMAGES", help="A folder of pictures or volumes.")],
    masks: Annotated[Path, Argument(metavar="MASKS", help="A folder of their true class numbers.")],
    probabilities: options.ProbabilitiesFolder = None,
    logits: options.LogitsFolder = None,
    labels: Annotated[Path | None, Option(metavar="FOLDER", help="Rough maps of class numbers.")] = None,
    ignore: Annotated[int | None, Option(metavar="VALUE", help="Marks unlabelled cells: say 255.")] = None,
    spacing: Annotated[
        str | None, Option(metavar="Z,Y,X", help="The size of a voxel, in place of the files'.")
    ] = None,
    neighbours: Annotated[int | None, Option(help="As for `dualmrf segment`.")] = None,
    all_weights: Annotated[
        bool, Option("--all-weights", help="Learn --long-range and --colours too.")
    ] = False,
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the --smoothing with which `segment` best refines a network's output."""
    from dualmrf.cli.segment_inputs import SCORES, read_inputs
    from dualmrf.formats.alignment import aligned
    from dualmrf.formats.cases import Folder, cases_in
    from dualmrf.formats.label_maps import read_labels
    from dualmrf.imaging.smoothing import Example, best_smoothing, smoothing_errors
    from dualmrf.imaging.weight_search import best_weights

    given = {"probabilities": probabilities, "logits": logits, "labels": labels}
    hints = {role: Folder(path, role, role in SCORES) for role, path in given.items() if path}
    if len(hints) != 1:
        raise ValueError("give one of --probabilities, --logits and --labels")
    if all_weights and labels:
        raise ValueError("--all-weights needs --probabilities or --logits")
    truths, sizes = Folder(masks), segment_words.numbers(spacing, "--spacing")
    cases = cases_in(Folder(images), [truths, *hints.values()])

    def load(name: str) -> Example:
        files = {role: folder.file_for(name, cases[name]) for role, folder in hints.items()}
        image, scores = read_inputs(cases[name], files, None)
        path = truths.file_for(name, cases[name])
        truth = aligned(read_labels(path, ignore), image, path, is_scores=False, may_be_coarse=False)
        truth = truth if ignore is None else np.where(truth == ignore, -1, truth.astype(np.int32))
        own_sizes = sizes or (image.voxel.spacing if image.voxel else None)
        keywords = {"spacing": own_sizes, "neighbours": neighbours, "has_channels": True}
        return Example(image.values, truth, scores | keywords)

    examples = {name: functools.partial(load, name) for name in cases}
    with live_progress("learning"):
        errors = smoothing_errors(examples, threads)
        best = best_smoothing(errors)
        weights, wrong = (
            best_weights(examples, best, threads) if all_weights else ({"smoothing": best}, errors[best])
        )
    report(
        weights | {"wrong_cells": wrong, "wrong_without_smoothing": errors[0]},
        as_json,
        tried=list(errors.items()),
    )
