"""The .mrf file, which keeps grids, shared tables, structured factors and names.

It records calls of `grid` and `add_factor`. Reading makes them again, and so checks all that users' calls do.
A file of version 1 lacks a grid's directions, the order of the factors and the energy limit.
"""

import functools
import importlib
import math
import pkgutil
from typing import Any

import numpy as np

import dualmrf.factors as factors
from dualmrf.factors.base import Cost
from dualmrf.factors.checks import as_integers, as_numbers, check_costs
from dualmrf.factors.factor import Factor
from dualmrf.formats.assembly import naming
from dualmrf.formats.saved_grids import saved_offsets, with_detached
from dualmrf.formats.saved_names import decoded, encoded
from dualmrf.model.checks import check_scopes
from dualmrf.model.grid import add_grid_edges
from dualmrf.model.lattice import edge_sources
from dualmrf.model.model import Model
from dualmrf.runtime.archives import read_archive, write_archive
from dualmrf.runtime.arrays import Array, Floats, Ints, join, row_lengths, starts_of
from dualmrf.runtime.files import FormatError, PathLike
from dualmrf.runtime.memory import require_memory

_KIND, _VERSION = "dualmrf model", 2
_SUM_ROOM = 1024  # unary costs and the constant are sums, which may be this many times the largest cost


def write_native(model: Model, path: PathLike) -> None:
    """Write all that the model holds. Raises FormatError for a factor or a name that is Python code."""
    with naming(path):
        arrays: dict[str, Array] = {
            "num_labels": model.num_labels,
            "unary": _checked_sums(model.unary, "unary"),
            "constant": _checked_sums(np.array(model.constant), "the constant"),
            "energy_limit": np.array(model.energy_limit, float),
            "listed_orders": row_lengths(model.added_scopes),
            "listed_variables": join(model.added_scopes),
        }
        header: dict[str, Any] = {
            "shape": model.shape,
            "maximizes": model.maximizes,
            "variable_names": encoded(model.variable_names),
            "state_names": encoded(model.state_names),
        }
        if model.mask is not None:
            arrays["mask"] = model.mask
        if lattice := model.lattice:
            header["grid"] = _describe(lattice.cost, "grid", arrays)
            header["grid"] |= {"directions": len(lattice.offsets), "offsets": lattice.offsets}
            arrays["grid_detached"] = lattice.detached
            for at, offset in enumerate(lattice.offsets):
                arrays[f"grid_weights_{at}"] = lattice.weights[at][edge_sources(offset)]
        calls = [call for group in model.added_groups for call in group.calls(model.num_labels)]
        for at, (scopes, _, weights) in enumerate(calls):
            arrays |= {f"{at}_scopes": scopes, f"{at}_weights": weights}
        header["calls"] = [_describe(cost, str(at), arrays) for at, (_, cost, _) in enumerate(calls)]
        write_archive(path, _KIND, _VERSION, header, arrays)


def read_native(path: PathLike) -> Model:
    """The model in a .mrf file of any version so far."""
    header, arrays = read_archive(path, _KIND, _VERSION)
    with naming(path):
        # Arrays are dropped as the model copies them, so only the largest is there more than once.
        require_memory(2 * max((each.nbytes for each in arrays.values()), default=0), "building the model")
        try:
            model = _unary_model(header, arrays)
            if "grid" in header:
                _add_grid(model, header["grid"], arrays)
            for at, call in enumerate(header["calls"]):
                cost = _cost(call, str(at), arrays)
                _add_call(model, arrays.pop(f"{at}_scopes"), cost, arrays.pop(f"{at}_weights"))
            if "listed_orders" in arrays:
                model.added_scopes = _listed_scopes(model, arrays)
            model.set_names(decoded(header["variable_names"]), decoded(header["state_names"]))
        except (LookupError, ArithmeticError, AttributeError, RecursionError) as error:
            raise FormatError(path, f"is damaged: {error!r}") from None
    return model


def _checked_sums(sums: Array, name: str) -> Floats:
    """Refuse what `check_costs` would, but leave room for costs that were added up."""
    values = as_numbers(sums, name)
    values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    try:
        check_costs(values, name)
    except ValueError:
        check_costs(values / _SUM_ROOM, f"{name} / {_SUM_ROOM}")
    return values


def _unary_model(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    unary = _checked_sums(arrays.pop("unary"), "unary")
    sizes = as_integers(arrays.pop("num_labels"), "num_labels")
    shape = tuple(map(int, header["shape"]))
    mask = np.array(arrays.pop("mask").reshape(shape), bool, order="C") if "mask" in arrays else None
    cells = np.prod(shape, dtype=float) if mask is None else mask.sum()
    if unary.shape != (sizes.sum(dtype=float),) or cells != sizes.size or min(shape, default=-1) < 0:
        raise ValueError("its costs do not fit its variables")
    model = Model(sizes)
    model.unary, model.shape, model.mask = unary, shape, mask
    model.constant = float(_checked_sums(arrays["constant"], "the constant").item())
    model.maximizes = header.get("maximizes") is True
    if "energy_limit" in arrays:
        model.energy_limit = float(arrays["energy_limit"].item())
    if not model.energy_limit > -math.inf:
        raise ValueError(f"its energy limit is {model.energy_limit}")
    if "grid" not in header:
        model.store_sparsely()
    return model


def _add_grid(model: Model, entry: dict[str, Any], arrays: dict[str, Array]) -> None:
    if (model.num_labels != model.max_labels).any():
        raise ValueError("its grid's variables differ in their label counts")
    weights = [arrays.pop(f"grid_weights_{at}") for at in range(int(entry["directions"]))]
    offsets = saved_offsets(entry.get("offsets"), weights, model)
    cost = _cost(entry, "grid", arrays)
    add_grid_edges(model, model.max_labels, cost, weights, offsets, [False] * len(model.shape))
    if model.lattice and "grid_detached" in arrays:
        model.lattice = with_detached(model.lattice, offsets, arrays.pop("grid_detached"))


def _add_call(model: Model, scopes: Ints, cost: Cost | Floats, weights: Floats) -> None:
    if isinstance(cost, Factor) and (count := cost.as_count(scopes.shape[1])):
        # In version 1, a factor may count a label that its variables lack.
        label, count_costs = count
        is_constant = model.num_labels[scopes].max(axis=1) <= label
        if is_constant.any():
            no_variables = np.zeros((np.count_nonzero(is_constant), 0), np.int64)
            model.add_factor(no_variables, count_costs[0], weights[is_constant])
            scopes, weights = scopes[~is_constant], weights[~is_constant]
    model.add_factor(scopes, cost, weights)


def _listed_scopes(model: Model, arrays: dict[str, Array]) -> list[Ints]:
    """The scopes in the order in which the user added them, as a block for each run of one order."""
    orders = as_integers(arrays["listed_orders"], "the factors' orders")
    variables = as_integers(arrays["listed_variables"], "the factors' variables")
    if orders.ndim != 1 or (orders < 2).any() or variables.shape != (orders.sum(dtype=float),):
        raise ValueError("its list of factors is damaged")
    check_scopes(model.num_labels, variables[:, None], "variable")
    firsts = np.flatnonzero(np.diff(orders, prepend=0))
    runs = np.split(variables, starts_of(orders)[firsts])[1:]
    return [run.reshape(-1, order) for run, order in zip(runs, orders[firsts].tolist(), strict=True)]


def _describe(cost: Cost | Floats, name: str, arrays: dict[str, Array]) -> dict[str, Any]:
    """The header's part. The numbers go into `arrays`."""
    if not isinstance(cost, Cost):
        arrays[f"{name}_cost"] = np.asarray(cost)
        return {"kind": "table"}
    if cost.saved_as is None:
        raise ValueError(
            f"a {type(cost).__name__} is Python code, which no file holds; see Factor's saved_as"
        )
    try:
        numbers = {key: as_numbers(value, f"the parameter {key}") for key, value in cost.parameters().items()}
        _rebuilt(type(cost), numbers)  # or the file could never be read
    except TypeError as error:
        raise ValueError(
            f"the parameters() of a {type(cost).__name__} must be the numbers that its constructor "
            f"takes: {error}"
        ) from None
    arrays |= {f"{name}_cost_{key}": value for key, value in numbers.items()}
    return {"kind": cost.saved_as, "parameters": list(numbers)}


def _cost(call: dict[str, Any], name: str, arrays: dict[str, Array]) -> Any:
    """The inverse of `_describe`."""
    if call["kind"] == "table" and "parameters" not in call:
        return arrays.pop(f"{name}_cost")
    _import_our_kinds()
    if call["kind"] not in Cost.saved_kinds:
        raise ValueError(f"it has factors of the kind {call['kind']!r}; import the class that defines them")
    kind: Any = Cost.saved_kinds[call["kind"]]
    if "parameters" in call:
        return _rebuilt(kind, {key: arrays.pop(f"{name}_cost_{key}") for key in call["parameters"]})
    label = [call["label"]] if "label" in call else []  # version 1 has one array, and perhaps a label
    return kind(arrays.pop(f"{name}_cost")[()], *label)


@functools.cache
def _import_our_kinds() -> None:
    """A kind of factor is known once its module is imported."""
    for module in pkgutil.iter_modules(factors.__path__, f"{factors.__name__}."):
        importlib.import_module(module.name)


def _rebuilt(kind: type[Cost], numbers: dict[str, Array]) -> Cost:
    return kind(**{key: value if value.ndim else value.item() for key, value in numbers.items()})
