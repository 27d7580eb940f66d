"""The UAI competition's formats for models, evidence, queries and solutions.

A model is a word, the label counts, the scopes, and a table of potentials exp(-cost) for each scope, with
the last variable changing fastest. A .LG file holds the potentials' natural logarithms instead.
"""

import dataclasses
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np

from dualmrf.factors.base import FactorGroup
from dualmrf.factors.checks import LARGEST_COST
from dualmrf.formats.assembly import (
    MEMORY_PER_ENTRY,
    Cursor,
    add_tables,
    costs_of_potentials,
    naming,
    new_model,
    scopes_by_order,
    table_sizes,
)
from dualmrf.formats.numbers import (
    block_heads,
    number_words,
    parse_numbers,
    refuse_underflow,
    without_comments,
)
from dualmrf.formats.streams import format_suffix, read_text, write_text
from dualmrf.formats.uai_dialects import FileFactors, bayes_scopes, markov_scopes
from dualmrf.model.energy_limit import HOW_TO_LIFT, with_limit_as_table
from dualmrf.model.model import Model
from dualmrf.model.reduction import own_tables
from dualmrf.runtime.arrays import Floats, Ints, first_index
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.memory import require_memory

_HEADER = re.compile(r"\s*(MARKOV|BAYES)\b", re.IGNORECASE)
_ENTRIES_AT_ONCE = 10**6
_LARGEST_PLAIN_COST = 708.0  # past this, exp(-cost) is no longer a full-precision float


def read_uai(path: PathLike) -> Model:
    """The model in a .uai or .LG file. pgmpy's and pyAgrum's tables are read in their own orders."""
    whole_text = read_text(path)
    text = without_comments(whole_text)
    header = _HEADER.match(text)
    if header is None:
        raise FormatError(path, f"a UAI model begins with MARKOV or BAYES, not with {text.lstrip()[:20]!r}")
    cursor = Cursor(parse_numbers(text.replace(header[1], "", 1), path))
    is_log = format_suffix(path) == ".lg"
    with naming(path):
        require_memory(MEMORY_PER_ENTRY * cursor.left, "building the tables")
        model = new_model(cursor.take(cursor.count("variables"), "the label counts"), cursor.left)
        scope_starts, orders = _read_blocks(cursor, cursor.count("factors"), "scope")
        scopes = scopes_by_order(model, cursor.numbers, scope_starts, orders)
        needed = table_sizes(model, scopes, orders)
        first = cursor.at
        starts, sizes = _read_blocks(cursor, len(orders), "table", needed)
        cursor.finish(path, "table")
        hint = "" if is_log else "; a file of logarithms must be named .LG"
        costs = costs_of_potentials(cursor.numbers[first : cursor.at], is_log, starts - first, hint)
        if not is_log and costs.max(initial=0) == np.inf:
            refuse_underflow(text)
        listing = FileFactors(model.num_labels, scopes, orders, cursor.numbers, starts, sizes)
        if header[1].upper() == "MARKOV":
            scopes = markov_scopes(whole_text, listing)
        elif not is_log:
            scopes, names = bayes_scopes(whole_text, listing)
            model.set_names(names)
        add_tables(model, scopes, orders, costs, starts - first)
    return model


def _read_blocks(cursor: Cursor, count: int, noun: str, needed: Floats | None = None) -> tuple[Ints, Ints]:
    """Pass `count` blocks that each begin with their size. Returns their starts and sizes."""
    heads = block_heads(cursor.numbers, cursor.at, count)
    found = len(heads) - 1
    is_next_begun = found < count and heads[found] < len(cursor.numbers)
    claimed = cursor.numbers[heads if is_next_begun else heads[:-1]]
    if needed is not None and (is_wrong := claimed != needed[: len(claimed)]).any():
        (factor,) = first_index(is_wrong)
        raise ValueError(
            f"the table of factor {factor} claims {claimed[factor]:g} entries, "
            f"but its scope has {needed[factor]:g}"
        )
    if found < count:
        claim = f", which claims {claimed[found]:g} entries" if len(claimed) > found else ""
        raise ValueError(f"the file ends or is damaged in the {noun} of factor {found}{claim}")
    cursor.at = int(heads[-1])
    return heads[:-1] + 1, np.diff(heads) - 1


def write_uai(model: Model, path: PathLike) -> None:
    """Write every factor as a table: of logarithms if the name says .LG, and otherwise of potentials."""
    model = with_limit_as_table(model)
    if model.energy_limit < math.inf:
        raise FormatError(
            path,
            f"the model forbids a total energy of {model.energy_limit:g} or more, which a .mrf file can say "
            f"but a UAI file cannot; {HOW_TO_LIFT}",
        )
    write_text(path, _model_lines(model, path))


def _model_lines(model: Model, path: PathLike) -> Iterator[str]:
    groups = model.groups()
    constants = [model.constant] if model.constant else []
    yield f"MARKOV\n{model.num_variables}\n{_line(model.num_labels.tolist())}"
    yield f"{model.num_variables + model.num_factors + len(constants)}\n"
    yield from (f"1 {variable}\n" for variable in range(model.num_variables))
    yield from (_line([group.order, *scope]) for group in groups for scope in group.scopes.tolist())
    yield "0\n" * len(constants)
    yield from _table_lines(model.unary, model.num_labels.tolist(), path)
    for group in groups:
        for costs, sizes in _listed_tables(group, model.num_labels):
            yield from _table_lines(costs, sizes, path)
    yield from _table_lines(np.array(constants), [1] * len(constants), path)


def _listed_tables(group: FactorGroup, num_labels: Ints) -> Iterator[tuple[Floats, list[int]]]:
    """Some factors at a time: their costs end to end, and their tables' sizes."""
    if (listed := group.as_tables()) is None:
        own = (group.table(factor, num_labels).ravel() for factor in range(len(group)))
        yield from ((table, [len(table)]) for table in own)
        return
    sizes = group.table_sizes(num_labels).astype(np.int64)
    batches = min(sizes.sum() // _ENTRIES_AT_ONCE + 1, len(group))
    for chosen in np.array_split(np.arange(len(group)), batches):
        part = listed.select(chosen)
        tables = own_tables(dataclasses.replace(part, weights=np.ones(len(part))), num_labels)
        yield tables.data * np.repeat(part.weights, sizes[chosen]), sizes[chosen].tolist()


def _table_lines(costs: Floats, sizes: list[int], path: PathLike) -> Iterator[str]:
    values: Floats = 0.0 - costs.astype(np.float64)
    unfit = values[np.isfinite(values) & (np.abs(values) > LARGEST_COST)]
    if len(unfit):
        raise FormatError(path, f"costs add up to {-unfit[0]:g}, which is beyond ±{LARGEST_COST:g}")
    if format_suffix(path) != ".lg":
        unfit = costs[np.isfinite(costs) & (np.abs(costs) > _LARGEST_PLAIN_COST)]
        if len(unfit):
            raise FormatError(
                path, f"exp(-cost) of the cost {unfit[0]:g} does not fit a float; write a .LG file instead"
            )
        values = np.exp(values)
    words = number_words(values)
    return (f"\n{size}\n{' '.join(itertools.islice(words, size))}\n" for size in sizes)


def _line(values: list[int] | list[float]) -> str:
    return " ".join(map(repr, values)) + "\n"


def read_evidence(path: PathLike) -> dict[int, int]:
    """{variable: label} from a count and that many pairs, which older files precede by a sample count."""
    values = _whole_numbers(path, "evidence")
    if not values:
        warnings.warn(f"{path} is empty, so there is no evidence", stacklevel=3)
        return {}
    if values[0] == 0 and len(values) > 1 and len(values) % 2:  # Merlin's files switch their pairs off so
        warnings.warn(f"{path} counts 0 variables, so the pairs after that are ignored", stacklevel=3)
        return {}
    if len(values) % 2 == 0 and values[0] == 1:
        del values[0]
    if len(values) != 1 + 2 * values[0]:
        raise FormatError(
            path, f"evidence on {values[0]} variables needs {2 * values[0]} more numbers, "
            f"not {len(values) - 1}; the file must begin with the number of pairs, and hold one sample",
        )  # fmt: skip
    evidence: dict[int, int] = {}
    for variable, label in zip(values[1::2], values[2::2], strict=True):
        if evidence.setdefault(variable, label) != label:
            raise FormatError(
                path, f"variable {variable} is given the labels {evidence[variable]} and {label}"
            )
    return evidence


def read_query(path: PathLike, num_variables: int) -> list[int]:
    """The variables of a marginal MAP query, from a count and that many numbers."""
    values = _whole_numbers(path, "a query")
    variables = values[1:]
    if values[:1] != [len(variables)]:
        found = f"{len(variables)} follow the count {values[0]}" if values else "it is empty"
        raise FormatError(path, f"a query holds a count and then that many variables, but {found}")
    if outside := [variable for variable in variables if variable not in range(num_variables)]:
        raise FormatError(path, f"the model's {num_variables} variables do not include number {outside[0]}")
    if repeated := [variable for variable, times in Counter(variables).items() if times > 1]:
        raise FormatError(path, f"variable {repeated[0]} is listed twice")
    return variables


def _whole_numbers(path: PathLike, noun: str) -> list[int]:
    numbers = parse_numbers(without_comments(read_text(path)), path)
    if not (np.isfinite(numbers).all() and (numbers == np.floor(numbers)).all()):
        raise FormatError(path, f"{noun} must hold whole numbers")
    return [int(number) for number in numbers]


def write_solution(labels: Ints, path: PathLike) -> None:
    """Write labels (n,) in the MPE format: that word, the number of variables, and each one's label."""
    write_text(path, ["MPE\n", _line([len(labels), *labels.tolist()])])


def write_query_solution(variables: Ints, labels: Ints, path: PathLike) -> None:
    """Write the MMAP format: that word, the number of query variables, and each one followed by its label."""
    pairs = np.column_stack([variables, labels]).ravel()
    write_text(path, ["MMAP\n", _line([len(variables), *pairs.tolist()])])


def write_marginals(probabilities: Floats, num_labels: Ints, path: PathLike) -> None:
    """Write probabilities (n, L) in the MAR format: n, then each variable's label count and probabilities."""
    rows = (
        _line([count, *row[:count]]).rstrip()
        for count, row in zip(num_labels.tolist(), probabilities.tolist(), strict=True)
    )
    write_text(path, ["MAR\n", " ".join([str(len(num_labels)), *rows]), "\n"])


def write_log_z(log_z: float, path: PathLike) -> None:
    """Write a natural logarithm of Z in the PR format, whose base is 10."""
    write_text(path, ["PR\n", _line([float(log_z) / math.log(10)])])
