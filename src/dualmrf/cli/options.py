"""The options that several commands share, and the reading and checking of the files that they name."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dualmrf.formats.evidence_tables import TextEvidence
from dualmrf.formats.models import read
from dualmrf.model.model import Model
from dualmrf.runtime.display import say
from dualmrf.runtime.files import check_destination, real_path

ModelPath = Annotated[
    Path,
    Argument(metavar="MODEL", help="A .uai, .LG, .bif, .wcsp, .cfn, .cnf, .wcnf, .fg, .h5 or .mrf file."),
]
Evidence = Annotated[Path | None, Option(help="A UAI evidence file.")]
Given = Annotated[
    list[str] | None,
    Option("--given", "-g", metavar="VARIABLE=STATE", help="Evidence, or a likelihood per state; repeat it."),
]
TimeLimit = Annotated[float | None, Option(min=0, help="Stop solving after this many seconds.")]
MaxIterations = Annotated[int | None, Option(min=0, help="Stop after this many iterations.")]
Tolerance = Annotated[float | None, Option(min=0, help="Stop at this accuracy; 0 never does.")]
Threads = Annotated[int | None, Option(min=1, help="All cores by default.")]
Extras = Annotated[
    list[Path] | None,
    Option("--extra", metavar="FOLDER", help="Further channels, named as the pictures are; repeat it."),
]
ProbabilitiesFolder = Annotated[
    Path | None, Option(metavar="FOLDER", help="A network's outputs, named as the pictures are.")
]
LogitsFolder = Annotated[
    Path | None, Option(metavar="FOLDER", help="The same, before the softmax or sigmoid.")
]
AsJson = Annotated[bool, Option("--json", help="Print the whole result as one JSON object.")]


def read_model(path: Path, evidence: Path | None, given: list[str] | None = None) -> Model:
    """Read a command's model. Other solvers use the evidence file beside it unasked, so point that out."""
    model = read(path, evidence)
    if evidence is None and (unused := _evidence_beside(path)):
        say(f"note: {unused} was not used; pass it as --evidence to use it")
    return model.condition(TextEvidence(model.naming).pairs(given)) if given else model


def _evidence_beside(path: Path) -> Path | None:
    """For a.uai.gz: a.uai.gz.evid, a.uai.evid or a.evid."""
    stems = path.name, path.stem, Path(path.stem).stem
    return next(filter(Path.is_file, (path.with_name(f"{stem}.evid") for stem in stems)), None)


def refuse(reason: str, **values: object) -> None:
    """Raise ValueError if any of these options was given, since it would be ignored."""
    for name, value in values.items():
        if value:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, to write where it would fail or would destroy another file."""
    taken = {real_path(path) for path in inputs if path}
    for path in filter(None, outputs):
        check_destination(path)
        if real_path(path) in taken:
            raise ValueError(f"cannot write {path}: the command already uses that file")
        taken.add(real_path(path))
