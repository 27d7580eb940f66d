"""toulbar2's .wcsp: a header, the label counts, and cost functions that list the tuples off a default.

A function is its order, its variables, the default cost and the number of tuples. A negative order also
defines a shared table, and a negative number of tuples names one, counting from 1.
"""

import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from dualmrf.factors.checks import check_costs
from dualmrf.factors.table import c_strides
from dualmrf.formats.assembly import (
    Cursor,
    add_tables,
    default_tables,
    is_index,
    naming,
    new_model,
    scopes_by_order,
    table_sizes,
)
from dualmrf.formats.numbers import parse_numbers
from dualmrf.formats.streams import read_text
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, first_index, ranges
from dualmrf.runtime.files import PathLike

_KEYWORD = re.compile(r"-1\s+([a-zA-Z<>=]\S{0,30})")


class _Functions(NamedTuple):
    heads: Ints  # where the variables are, which the default, the count and the tuples follow
    orders: Ints
    counts: Ints  # of tuples
    owners: Ints  # the function that lists the table


def read_wcsp(path: PathLike) -> Model:
    """A cost that reaches the header's upper bound forbids."""
    text = re.sub(r"\S+", "", read_text(path), count=1)  # the problem's name
    with naming(path):
        if keyword := _KEYWORD.search(text):
            raise ValueError(f"the global constraint {keyword[1]!r} is not supported; only tables are")
        cursor = Cursor(parse_numbers(text, path))
        model, count, bound = _read_header(cursor)
        if bound >= 2**53:
            _refuse_rounded_costs(text, bound)
        functions = _find_functions(cursor, count)
        cursor.finish(path, "function")
        heads, orders, _, owners = functions
        scopes = scopes_by_order(model, cursor.numbers, heads, orders)
        sizes = np.where(owners == np.arange(count), table_sizes(model, scopes, orders), 0)
        costs, starts = default_tables(sizes, orders, cursor.numbers[heads + orders])
        for order, variables in scopes.items():
            _fill_in(costs, starts, cursor.numbers, functions, order, model.num_labels[variables])
        check_costs(costs, "costs")
        costs[costs >= bound] = np.inf
        add_tables(model, scopes, orders, costs, starts[owners])
    return model


def _read_header(cursor: Cursor) -> tuple[Model, int, float]:
    """The variables, the number of functions and the upper bound."""
    variables = cursor.count("variables")
    cursor.take(1, "the header")  # the largest label count
    functions = cursor.count("cost functions")
    bound, sizes = cursor.take(1, "the header")[0], cursor.take(variables, "the label counts")
    if not bound > 0:
        raise ValueError(f"the upper bound is {bound:g}, but must be positive")
    if (sizes < 0).any():
        raise ValueError("interval variables, with negative sizes, are not supported")
    return new_model(sizes), functions, bound


def _refuse_rounded_costs(text: str, bound: float) -> None:
    """A float could merge two huge costs, or a cost and the bound."""
    exact_bound = Decimal(text.split(maxsplit=4)[3])
    for word in dict.fromkeys(re.findall(r"(?<!\S)\d{16,}(?!\S)", text)):
        if (cost := Decimal(word)) < exact_bound and not cost == float(word) < bound:
            raise ValueError(f"the cost {word[:40]} has more digits than a float holds; scale the costs down")


def _find_functions(cursor: Cursor, total: int) -> _Functions:
    rows: list[tuple[int, int, int, int]] = []
    shared: list[int] = []
    for function in range(total):
        noun = f"cost function {function}"
        order, head = cursor.whole(f"the order of {noun}"), cursor.at
        cursor.take(abs(order) + 1, noun)
        count = cursor.whole(f"the size of {noun}")
        cursor.take(max(count, 0) * (abs(order) + 1), noun)
        if count < 0 and (-count > len(shared) or rows[shared[-count - 1]][1] != abs(order)):
            raise _bad_sharing(function)
        rows.append((head, abs(order), max(count, 0), function if count >= 0 else shared[-count - 1]))
        shared += [rows[-1][3]] * (order < 0)
    return _Functions(*np.array(rows, np.int64).reshape(-1, 4).T)


def _fill_in(
    costs: Floats, starts: Ints, numbers: Floats, functions: _Functions, order: int, shapes: Ints
) -> None:
    """The tuples of all the functions of one order, whose tables have these shapes."""
    own = np.flatnonzero(functions.orders == order)
    if (is_wrong := shapes != shapes[np.searchsorted(own, functions.owners[own])]).any():
        raise _bad_sharing(own[first_index(is_wrong)[0]])
    counts = functions.counts[own]
    tuples = numbers[ranges(functions.heads[own] + order + 2, counts * (order + 1))].reshape(-1, order + 1)
    labels, listers = tuples[:, :-1], np.repeat(own, counts)
    if (is_wrong := ~is_index(labels, shapes.repeat(counts, axis=0))).any():
        function = listers[first_index(is_wrong)[0]]
        raise ValueError(f"cost function {function} lists a label that its variable does not have")
    places = np.einsum("tk,tk->t", labels.astype(np.int64), c_strides(shapes).repeat(counts, axis=0))
    costs[starts[listers] + places] = tuples[:, -1]


def _bad_sharing(function: int) -> ValueError:
    return ValueError(
        f"cost function {function} uses a shared table that is not defined or has another shape"
    )
