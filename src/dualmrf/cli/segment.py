"""`dualmrf segment`: its options, for one image or a folder of them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dualmrf.cli import options, segment_words

_MOST_CLASSES = 2**15


def _hint(text: str, metavar: str | None = None) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="What to segment")


def _shape(text: str, metavar: str | None = None, least: int | None = None) -> Any:
    return Option(help=text, metavar=metavar, min=least, rich_help_panel="Sizes and smoothness")


def _extra(text: str) -> Any:
    return Option(help=text, rich_help_panel="Further outputs")


def _large(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Large images", **more)


def segment_command(
    image: Annotated[
        Path,
        Argument(metavar="IMAGE", help="A picture, a NIfTI, NRRD, TIFF, Zarr or .npy volume, or a folder."),
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="The mask: .png, .tif, .nii.gz, .nrrd, .zarr, .ome.zarr or .npy, or a folder.",
        ),
    ],
    scribbles: Annotated[
        Path | None, _hint("Strokes: the darker paint is background, the brighter the object.")
    ] = None,
    trimap: Annotated[
        Path | None, _hint("Black is background, white the object, and grey is to be decided.")
    ] = None,
    box: Annotated[
        str | None, _hint("The object lies inside. In 3-D: X0,Y0,Z0,X1,Y1,Z1.", "X0,Y0,X1,Y1")
    ] = None,
    probabilities: Annotated[Path | None, _hint("A network's output, at any resolution.")] = None,
    logits: Annotated[Path | None, _hint("A network's output before its softmax or sigmoid.")] = None,
    labels: Annotated[Path | None, _hint("A rough map of class numbers, to clean up.")] = None,
    classes: Annotated[int | None, _hint("Find this many classes unaided, from dark to bright.", "K")] = None,
    mask: Annotated[Path | None, _hint("Segment only where this is not 0.")] = None,
    area: Annotated[
        list[str] | None,
        _shape("A target (5000, 12%, 3mL) or a range (:20%, 2=1mL:5mL); repeat it.", "[CLASS=]SIZE"),
    ] = None,
    inside: Annotated[
        list[str] | None, _shape("One class lies in another; repeat it.", "INNER=OUTER")
    ] = None,
    smoothing: Annotated[
        float | None, _shape("The cost of a boundary between like neighbours.", least=0)
    ] = None,
    long_range: Annotated[
        float | None, _shape("Beside scores, the weight of like cells' votes.", least=0)
    ] = None,
    colours: Annotated[
        float | None, _shape("Beside scores, the weight of each class's colours.", least=0)
    ] = None,
    spacing: Annotated[
        str | None, _shape("The size of a voxel in mm, in place of the file's.", "Z,Y,X")
    ] = None,
    neighbours: Annotated[int | None, _shape("4 or 8 in a picture; 6, 18 or 26 in a volume.")] = None,
    overlay: Annotated[Path | None, _extra("The mask drawn over the image.")] = None,
    write_probabilities: Annotated[Path | None, _extra("Each class's refined probability.")] = None,
    write_uncertainty: Annotated[Path | None, _extra("The probability that a cell's label is wrong.")] = None,
    scheduler: Annotated[
        str | None,
        _large("Go by tiles on this Dask cluster: an address, its file, or local.", metavar="ADDRESS"),
    ] = None,
    tile: Annotated[
        int | None, _large("Go by tiles of this many cells a side.", metavar="SIDE", min=2)
    ] = None,
    in_memory: Annotated[bool, _large("Load even a large Zarr store whole.", "--in-memory")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="In a folder, replace earlier results.")] = False,
    time_limit: options.TimeLimit = None,
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Segment images or volumes from a network's output, a rough mask, scribbles, a box, or unaided."""
    # The image libraries are slow to import.
    from dualmrf.cli.segment_case import Case, Settings, print_outcome
    from dualmrf.cli.segment_folder import segment_folder
    from dualmrf.cli.segment_inputs import check_outputs
    from dualmrf.cli.segment_parts import segment_any_case
    from dualmrf.formats.stores import is_store

    if in_memory and (tile is not None or scheduler is not None):
        raise ValueError("--in-memory cannot be used with --tile or --scheduler")
    first = int(classes is not None and mask is not None)  # 0 is then what lies outside the mask
    written = range(first, first + (classes or _MOST_CLASSES))
    settings = Settings(
        box=segment_words.numbers(box, "--box"),
        classes=classes,
        first_class=first,
        area=segment_words.areas(area or [], written),
        inside=segment_words.nesting(inside or [], written),
        smoothing=smoothing,
        long_range=long_range,
        colours=colours,
        spacing=segment_words.numbers(spacing, "--spacing"),
        neighbours=neighbours,
        time_limit=time_limit,
        threads=threads,
        tile=tile,
        scheduler=scheduler,
        in_memory=in_memory,
    )
    hints = _given(
        scribbles=scribbles,
        trimap=trimap,
        probabilities=probabilities,
        logits=logits,
        labels=labels,
        mask=mask,
    )
    outputs = _given(
        mask=output, overlay=overlay, probabilities=write_probabilities, uncertainty=write_uncertainty
    )
    if image.is_dir() and not is_store(image):
        segment_folder(image, hints, outputs, settings, overwrite, as_json)
    else:
        check_outputs(outputs.values(), [image, *hints.values()])
        print_outcome(segment_any_case(Case([image], hints, outputs), settings), as_json)


def _given(**paths: Path | None) -> dict[str, Path]:
    return {role: path for role, path in paths.items() if path}
