"""`dualmrf train`: learning to segment from pictures and their masks, or to tag from a CoNLL file."""

import functools
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dualmrf.cli import options
from dualmrf.runtime.display import live_progress, report

_TOL, _GIGABYTES, _TEXT_L2 = 3e-3, 4, 1.0


def train_command(
    images: Annotated[
        Path, Argument(metavar="DATA", help="A folder of pictures or volumes, or a CoNLL column file.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file.")],
    masks: Annotated[
        Path | None, Argument(metavar="[MASKS]", help="For pictures, a folder of masks with the same names.")
    ] = None,
    ignore: Annotated[
        str | None, Option(metavar="VALUE", help="Marks unlabelled pixels: say 255, #000000 or transparent.")
    ] = None,
    l2: Annotated[
        float | None,
        Option(min=0, help="The regulariser. By default 1 for text, and up to 0.001 per labelled pixel."),
    ] = None,
    l1: Annotated[float, Option(min=0, help="Makes many weights zero, and so the model small.")] = 0,
    columns: Annotated[
        str | None,
        Option(
            metavar="1,2", help="The columns to read, the words first. By default, all before the labels."
        ),
    ] = None,
    label_column: Annotated[int | None, Option(min=1, help="By default the last, or 4 in CoNLL-U.")] = None,
    allowed: Annotated[
        str | None,
        Option(metavar="SCHEME", help="BIO, BIOES, another scheme or none. By default, as the labels show."),
    ] = None,
    extras: options.Extras = None,
    probabilities: options.ProbabilitiesFolder = None,
    logits: options.LogitsFolder = None,
    local: Annotated[
        bool, Option("--local", help="Use no features of position or framing, as suits micrographs.")
    ] = False,
    memory: Annotated[
        float, Option(min=0.001, metavar="GB", help="Learn from as many tiles as fit in this.")
    ] = _GIGABYTES,
    pixels: Annotated[
        int | None, Option(min=1, help="Shrink pictures to this many. It is quick, but loses small objects.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="Save here while training, and resume if it exists.")
    ] = None,
    time_limit: options.TimeLimit = None,
    max_iterations: options.MaxIterations = None,
    tol: options.Tolerance = _TOL,
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn to segment pictures or to tag text from examples. Ctrl-C saves the best model so far."""
    from dualmrf.cli.case_files import case_files
    from dualmrf.cli.tagger import TaggedFile
    from dualmrf.cli.training_set import TrainingFiles
    from dualmrf.formats.folders import is_picture, paired_pictures
    from dualmrf.imaging.training_tiles import usual_l2
    from dualmrf.learning.estimator import CRF

    crf = CRF(l1=l1, tol=tol or 0.0, max_iter=max_iterations, time_limit=time_limit, n_jobs=threads or -1)
    with live_progress("reading", "iteration", "objective", "gap") as show:
        fit = functools.partial(crf.fit, callback=show, checkpoint=checkpoint)
        if masks is None:
            if images.is_dir():
                raise ValueError(f"{images} is a folder, so the folder of its masks must follow it")
            options.refuse(
                "is for pictures", ignore=ignore, extra=extras, probabilities=probabilities, logits=logits,
                local=local, pixels=pixels, memory=memory != _GIGABYTES,
            )  # fmt: skip
            options.check_outputs([output, checkpoint], [images])
            text = TaggedFile(images, columns, label_column, allowed)
            crf.l2, crf.allowed = _TEXT_L2 if l2 is None else l2, text.scheme
            fit(text.inputs, text.labels, recipe=text.recipe)
        else:
            if images.is_file() and not is_picture(images):
                raise ValueError(
                    f"{images} is not a picture, so no masks can follow it; a tagger learns from one CoNLL "
                    "file, so join several into one first"
                )
            options.refuse("is for CoNLL files", columns=columns, label_column=label_column, allowed=allowed)
            if pixels and (extras or probabilities or logits or local):
                raise ValueError("--pixels is for plain pictures, without --local or further channels")
            cases = case_files(images, extras, probabilities, logits)
            files = TrainingFiles(cases, paired_pictures(images, masks), ignore, threads)
            options.check_outputs([output, checkpoint], files.paths)
            data = files.shrunk(pixels) if pixels else files.tiled(1e9 * memory, local)
            crf.l2 = usual_l2(data.totals()) if l2 is None else l2
            fit(data.inputs, data.labels, data.weights, recipe=data.recipe)
    crf.save(output)
    fields = {
        "status": crf.status_,
        "objective": crf.objective_,
        "duality_gap": crf.duality_gap_,
        "is_local": crf.is_local_,
        "classes": len(crf.classes_),
        **({} if masks else text.choices),
        "iteration": crf.n_iter_,
        "seconds": float(crf.history_["seconds"][-1]),
    }
    report(fields, as_json, history=crf.history_)
