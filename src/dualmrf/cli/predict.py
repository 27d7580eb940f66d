"""`dualmrf predict`: segmenting pictures and volumes, or tagging a CoNLL file, with a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dualmrf.cli import options
from dualmrf.runtime.display import live_progress, report
from dualmrf.runtime.files import real_path
from dualmrf.runtime.threads import available_cores, for_each


def predict_command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `dualmrf train`.")],
    images: Annotated[
        Path,
        Argument(metavar="DATA", help="A folder of pictures or volumes, or one, or a CoNLL column file."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A folder for masks like the training masks, or a file for tagged text."
        ),
    ] = None,
    extras: options.Extras = None,
    probabilities: options.ProbabilitiesFolder = None,
    logits: options.LogitsFolder = None,
    write_probabilities: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write each class's probabilities, here.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are there already.")] = False,
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Segment pictures or tag text with a trained model. Text that has labels is scored."""
    from dualmrf.cli import tagger
    from dualmrf.learning.estimator import CRF

    crf = CRF.load(model)
    if tagger.RECIPE_KEY in crf.recipe_:
        options.refuse(
            "is for pictures", extra=extras, probabilities=probabilities, logits=logits,
            write_probabilities=write_probabilities,
        )  # fmt: skip
        options.check_outputs([output], [model, images])
        _check_free([output] if output and not overwrite else [])
        with live_progress("tagging"):
            scores = tagger.tag_file(crf, model, images, output)
        tagger.report_scores(*scores, as_json)
        return

    from dualmrf.cli.case_files import case_files
    from dualmrf.cli.trained_model import TrainedModel

    trained = TrainedModel(crf, model)
    if output is None:
        raise ValueError("name a folder for the masks with --output")
    trained.check_inputs(len(extras or []), bool(probabilities or logits))
    cases = case_files(images, extras, probabilities, logits)
    masks = {name: output / (name + trained.mask_suffix(files.image)) for name, files in cases.items()}
    chances = {
        name: write_probabilities / (name + trained.probabilities_suffix(files.image))
        for name, files in cases.items()
        if write_probabilities
    }
    inputs = [images, *(path for files in cases.values() for path in files.paths)]
    _prepare([output, *filter(None, [write_probabilities])], inputs)
    _check_free([] if overwrite else [*masks.values(), *chances.values()])

    cores = min(threads or available_cores(), available_cores())
    per_case, at_once = (cores, 1) if len(cases) < cores else (1, cores)

    def segment(name: str) -> None:
        trained.segment(cases[name], masks[name], chances.get(name), per_case, at_once)

    with live_progress("segmenting"):
        for_each(segment, list(cases), at_once)
    details = {"probabilities": list(map(str, chances.values()))} if chances else {}
    report({"masks": len(masks)}, as_json, masks=list(map(str, masks.values())), **details)


def _check_free(paths: list[Path]) -> None:
    for path in paths:
        if path.is_file():
            raise ValueError(f"{path} exists; choose another --output, or say --overwrite")


def _prepare(folders: list[Path], inputs: list[Path]) -> None:
    """Make the folders for the outputs. Those have the inputs' names, so each kind needs its own."""
    taken = {real_path(path) if path.is_dir() else real_path(path).parent for path in inputs}
    for folder in folders:
        if real_path(folder) in taken:
            raise ValueError(
                f"cannot write to {folder}: it holds the pictures, or other files of their names"
            )
        taken.add(real_path(folder))
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
