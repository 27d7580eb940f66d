"""Segmenting a folder of cases, one after another. A case that fails costs no other."""

from pathlib import Path

from typer import Exit

from dualmrf.cli.results import cause_of, certificate_of
from dualmrf.cli.segment_case import Case, Outcome, Settings
from dualmrf.cli.segment_inputs import SCORES, check_outputs
from dualmrf.cli.segment_parts import segment_any_case
from dualmrf.formats.cases import Folder, cases_in, check_distinct
from dualmrf.formats.folders import stem_of
from dualmrf.formats.images import STACK_SUFFIXES
from dualmrf.formats.stores import is_store
from dualmrf.runtime.display import print_json, print_named, say
from dualmrf.runtime.files import has_suffix, real_path
from dualmrf.runtime.run import Status

_FAILED, _INTERRUPTED = 2, 130  # exit codes


def segment_folder(
    images: Path,
    hints: dict[str, Path],
    outputs: dict[str, Path],
    settings: Settings,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Each hint is a folder, or one file for all cases. Each output is a folder."""
    folders = {
        role: Folder(path, role, role in SCORES)
        for role, path in hints.items()
        if not (path.is_file() or is_store(path))
    }
    image_folder = Folder(images)
    cases = cases_in(image_folder, list(folders.values()))
    targets = {name: _targets(name, files[0], outputs) for name, files in cases.items()}
    _prepare(outputs, targets, [image_folder, *folders.values()], list(hints.values()), overwrite)

    done: dict[str, dict[str, object]] = {}
    failed: dict[str, str] = {}
    is_interrupted = False
    for number, (name, channels) in enumerate(cases.items(), 1):
        say(f"[{number}/{len(cases)}] {name}")
        try:
            check_distinct(channels)
            own = {role: folder.file_for(name, channels) for role, folder in folders.items()}
            done[name] = _summary(
                name, segment_any_case(Case(channels, hints | own, targets[name]), settings), as_json
            )
            is_interrupted = done[name]["status"] == Status.INTERRUPTED
        except KeyboardInterrupt:
            is_interrupted = True
        except Exception as error:  # of any kind, since the other cases may be sound
            failed[name] = cause_of(error)
            say(f"error: {name}: {failed[name]}")
        if is_interrupted:
            break
    if as_json:
        print_json({"cases": done, "failed": failed})
    say(f"{len(done)} of {len(cases)} cases were segmented" + f"; failed: {', '.join(failed)}" * bool(failed))
    if failed or is_interrupted:
        raise Exit(_INTERRUPTED if is_interrupted else _FAILED)


def _targets(name: str, image: Path, outputs: dict[str, Path]) -> dict[str, Path]:
    """A case's outputs, in its image's format if that can hold them."""
    own = image.name.removeprefix(stem_of(image)) if has_suffix(image, STACK_SUFFIXES) else None
    own = own or ".zarr" * is_store(image)
    fallback = ".npy" if has_suffix(image, (".npz",)) else ".png"
    suffixes = {"overlay": ".png", "probabilities": own or ".npy"}
    return {role: folder / (name + suffixes.get(role, own or fallback)) for role, folder in outputs.items()}


def _prepare(
    outputs: dict[str, Path],
    targets: dict[str, dict[str, Path]],
    sources: list[Folder],
    hints: list[Path],
    overwrite: bool,
) -> None:
    """Make the output folders, unless writing there would lose a file or add to the inputs."""
    used = {real_path(folder.path) for folder in sources}
    for folder in outputs.values():
        if real_path(folder) in used:
            raise ValueError(f"cannot write to {folder}: the command already uses that folder")
        if store := next(filter(is_store, (folder, *real_path(folder).parents)), None):
            raise ValueError(
                f"cannot write to {folder}: {store} is a Zarr store, and results need a plain folder"
            )
        if has_suffix(folder, (".png", *STACK_SUFFIXES)) or folder.is_file():
            raise ValueError(f"cannot write to {folder}: a folder of images needs a folder for its results")
        used.add(real_path(folder))
    for folder in outputs.values():
        folder.mkdir(parents=True, exist_ok=True)
    paths = [path for each in targets.values() for path in each.values()]
    inputs = [file for folder in sources for files in folder.files.values() for file in files]
    check_outputs(paths, inputs + hints)
    if not overwrite and (taken := next(filter(Path.exists, paths), None)):
        raise ValueError(f"{taken} exists; choose another folder, or say --overwrite")


def _summary(name: str, outcome: Outcome, as_json: bool) -> dict[str, object]:
    """A case's fields for JSON. Without JSON, its line is printed at once."""
    if not as_json:
        sizes = "; ".join(f"{label}: {size}" for label, size in outcome.sizes_in_words().items())
        print_named({name: f"{outcome.result.status}; {sizes}"})
    return {**certificate_of(outcome.result), **outcome.sizes()}
