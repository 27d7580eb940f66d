"""What `dualmrf train` and `dualmrf predict` do with CoNLL column files."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dualmrf.formats.conll import ColumnFile
from dualmrf.formats.streams import write_text
from dualmrf.learning.allowed import allowed_transitions
from dualmrf.learning.entities import entity_scores, marks_entities
from dualmrf.learning.estimator import CRF
from dualmrf.learning.token_features import VERSION, token_features
from dualmrf.runtime.display import print_fields, print_json, print_named, say
from dualmrf.runtime.files import FormatError
from dualmrf.runtime.memory import require_memory

RECIPE_KEY = "token_features"
_TRIED_SCHEMES = "BIO", "IOB1", "BIOES", "BILOU", "BMES", "BMEWO"
_CONLLU_WORD, _CONLLU_TAG = 1, 3
_BYTES_PER_COLUMN = 2500  # of a token's features, in dicts and in the fit's matrices
_SENTENCES_AT_ONCE = 1000
_UNLABELLED = "_"

Fields = dict[str, Any]


class Layout(NamedTuple):
    """What the columns of the training file are for. They count from 0."""

    inputs: list[int]  # the words first
    label: int
    width: int


class TaggedFile:
    """A training file's features, labels and scheme, and the recipe that `predict` needs."""

    def __init__(
        self, path: Path, columns: str | None, label_column: int | None, allowed: str | None
    ) -> None:
        file = ColumnFile(path)
        layout = _layout(file, columns, label_column)
        tokens = sum(map(len, file.sentences))
        require_memory(_BYTES_PER_COLUMN * len(layout.inputs) * tokens, f"the features of {tokens:,} tokens")
        self.labels = _labels(file, layout.label)
        self.scheme = _scheme(file, self.labels, allowed)
        self.inputs = list(_features(file, layout.inputs))
        self.choices = {  # for the user to check
            "columns": ",".join(str(at + 1) for at in layout.inputs),
            "label_column": layout.label + 1,
            "allowed": self.scheme or "none",
        }
        self.recipe = {RECIPE_KEY: VERSION, **layout._asdict()}


def tag_file(crf: CRF, model: Path, path: Path, output: Path | None) -> tuple[Fields, Fields]:
    """Write the file with its predicted tags. Returns what `report_scores` takes."""
    file = ColumnFile(path)
    layout = _saved_layout(crf, model)
    inputs, label = _columns_in(file, layout)
    true = [] if label is None else _labels(file, label)
    has_labels = any(tag is not None for tags in true for tag in tags)
    if not (has_labels or output):
        raise ValueError(f"{path} has no labels to score, so name a file for the tags with --output")
    features, found = _features(file, inputs), list[list[str]]()
    while batch := list(itertools.islice(features, _SENTENCES_AT_ONCE)):
        found += crf.predict(batch)
    if output:
        write_text(output, file.lines_with(found, label if file.is_conllu else None))
    counts = {"sentences": len(found), "tokens": sum(map(len, found))}
    scores, by_kind = _scores(true, found, list(map(str, crf.classes_))) if has_labels else ({}, {})
    return counts | scores, by_kind


def _features(file: ColumnFile, inputs: list[int]) -> Iterator[list[dict[str, str]]]:
    return itertools.starmap(token_features, zip(*map(file.column, inputs), strict=True))


def _labels(file: ColumnFile, column: int) -> list[list[Any]]:
    return [[None if tag == _UNLABELLED else tag for tag in tags] for tags in file.column(column)]


def _layout(file: ColumnFile, columns: str | None, label_column: int | None) -> Layout:
    if file.width < 2:
        raise FormatError(
            file.path, "has one column, but needs words and labels, with spaces or tabs between"
        )
    if columns is not None and not re.fullmatch(r"\d+(,\d+)*", columns):
        raise ValueError(f"--columns must be numbers with commas between, such as 1,2, not {columns!r}")
    label = label_column - 1 if label_column else _CONLLU_TAG if file.is_conllu else file.width - 1
    if columns is not None:
        inputs = [int(each) - 1 for each in columns.split(",")]
    elif file.is_conllu:
        inputs = [_CONLLU_WORD]
    else:  # later columns may give the label away
        inputs = list(range(1 if _is_numbered(file) else 0, label))
    if not inputs or label in inputs or not all(0 <= at < file.width for at in [*inputs, label]):
        raise ValueError(
            f"{file.path} has columns 1 to {file.width}; --label-column must name one of them, "
            "and --columns others, the words first"
        )
    return Layout(inputs, label, file.width)


def _is_numbered(file: ColumnFile) -> bool:
    """Whether the first column only counts the tokens."""
    return file.width > 2 and all(field.isdigit() for fields in file.column(0) for field in fields)


def _saved_layout(crf: CRF, model: Path) -> Layout:
    recipe = crf.recipe_
    if recipe[RECIPE_KEY] != VERSION:
        raise FormatError(model, "was made by a later version of dualmrf; upgrade it")
    try:
        return Layout([int(at) for at in recipe["inputs"]], int(recipe["label"]), int(recipe["width"]))
    except (KeyError, TypeError, ValueError):
        raise FormatError(model, "is damaged: it does not say which columns it reads") from None


def _columns_in(file: ColumnFile, layout: Layout) -> tuple[list[int], int | None]:
    """The places of the inputs and of the labels, which the file may lack."""
    if file.width == layout.width:
        return layout.inputs, layout.label
    if file.width == layout.width - 1:
        return [at - (at > layout.label) for at in layout.inputs], None
    if file.width == len(layout.inputs):
        return list(range(file.width)), None
    raise FormatError(
        file.path,
        f"has {file.width} columns, but the tagger was trained on {layout.width}, "
        f"so it needs those, or {layout.width - 1} without the labels",
    )


def _scheme(file: ColumnFile, labels: list[list[Any]], allowed: str | None) -> str | None:
    """The scheme that was asked for, or by default the first that all labels obey."""
    classes = sorted({tag for tags in labels for tag in tags} - {None})
    if allowed is not None:
        if allowed.lower() == "none":
            return None
        if lines := _breaches(file, labels, classes, allowed):
            raise FormatError(file.path, f"line {lines[0]} breaks {allowed}; mend it, or say --allowed none")
        return allowed
    breaches = {}
    for scheme in _TRIED_SCHEMES if marks_entities(classes) else ():
        with contextlib.suppress(ValueError):  # it has other letters
            breaches[scheme] = _breaches(file, labels, classes, scheme)
    if not breaches:
        return None
    scheme = min(breaches, key=lambda name: len(breaches[name]))
    if lines := breaches[scheme]:
        say(f"note: line {lines[0]} of {file.path} breaks {scheme}, so no transition is forbidden")
    return None if lines else scheme


def _breaches(file: ColumnFile, labels: list[list[Any]], classes: list[str], scheme: str) -> list[int]:
    """The lines, from 1, whose tag cannot stand where it does."""
    start, transitions, end = allowed_transitions(scheme, classes)
    pairs = {(classes[before], classes[after]) for before, after in np.argwhere(~transitions)}
    not_first, not_last = (set(itertools.compress(classes, ~each)) for each in (start, end))
    lines = []
    for tokens, tags in zip(file.sentences, labels, strict=True):
        is_wrong = [tags[0] in not_first, *(pair in pairs for pair in itertools.pairwise(tags))]
        is_wrong[-1] |= tags[-1] in not_last
        lines += [token.line + 1 for token in itertools.compress(tokens, is_wrong)]
    return lines


def _scores(true: list[list[Any]], found: list[list[str]], classes: list[str]) -> tuple[Fields, Fields]:
    """The overall scores, and those of each kind of entity. Only fully labelled sentences have entities."""
    pairs = zip(itertools.chain(*true), itertools.chain(*found), strict=True)
    accuracy = {"accuracy": float(np.mean([wanted == tag for wanted, tag in pairs if wanted is not None]))}
    if not marks_entities(classes):
        return accuracy, {}
    is_whole = [None not in tags for tags in true]
    overall, by_kind = entity_scores(*(list(itertools.compress(each, is_whole)) for each in (true, found)))
    return accuracy | overall._asdict(), {kind: scores._asdict() for kind, scores in by_kind.items()}


def report_scores(fields: Fields, by_kind: Fields, as_json: bool) -> None:
    """Print the counts and the overall scores, and those of each kind of entity."""
    if as_json:
        print_json(fields | ({"kinds": by_kind} if by_kind else {}))
        return
    print_fields({name: round(value, 4) for name, value in fields.items()})
    row = "precision {precision:.4f}  recall {recall:.4f}  f1 {f1:.4f}  entities {entities}"
    print_named({f"  {kind}": row.format(**scores) for kind, scores in by_kind.items()})
