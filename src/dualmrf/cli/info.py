"""`dualmrf info`: a model's size and structure."""

import math

import numpy as np

from dualmrf.cli import options
from dualmrf.engines.cuts.energy import is_pairwise
from dualmrf.engines.elimination.min_fill import WIDEST
from dualmrf.engines.elimination.ordering import best_buckets
from dualmrf.engines.elimination.tree import memory_needed
from dualmrf.engines.network.layout import memory_to_pass_messages
from dualmrf.factors.base import Ability
from dualmrf.map.cuts import submodular_view
from dualmrf.model.hypergraph import Hypergraph
from dualmrf.model.long_range import has_long_range
from dualmrf.model.model import Model
from dualmrf.model.reduction import reduce_model
from dualmrf.runtime.display import live_progress, print_fields, print_json
from dualmrf.runtime.memory import format_bytes


def info_command(
    model: options.ModelPath,
    evidence: options.Evidence = None,
    given: options.Given = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a model's size and structure, its width, and the memory that solving it takes."""
    with live_progress("reading"):
        facts = _facts(options.read_model(model, evidence, given))
    if as_json:
        print_json(facts)
    else:
        print_fields({name: _in_words(name, value) for name, value in facts.items()})


def _facts(model: Model) -> dict[str, object]:
    facts: dict[str, object] = {
        "variables": model.num_variables,
        "most_labels": model.max_labels,
        "factors": model.num_factors,
        "largest_order": max((block.shape[1] for block in model.factor_scopes()), default=1),
    }
    if model.maximizes:
        facts["objective"] = "maximised; the energy is its negative"
    if model.energy_limit < math.inf:
        facts["energy_limit"] = model.energy_limit
    if has_long_range(model):  # its width is its size, and reducing it would list all the pairs
        return facts | {"structure": "fully connected"}
    if (reduction := reduce_model(model, Ability.MINIMIZER)) is None:
        return facts | {"structure": "infeasible by its hard constraints"}
    reduced = reduction.model
    facts |= {
        "free_variables": int((reduction.reduced_numbers >= 0).sum()),
        "structure": ", ".join(_traits(model, reduced)),
    }
    if reduced.num_variables and not reduction.oracles:
        graph = Hypergraph.of_model(reduced)
        buckets = best_buckets(graph, reduced.num_labels, patience=0.3)
        is_known = buckets.work < math.inf
        facts |= {
            "components": len(np.unique(graph.components(np.ones(graph.num_factors, bool)))),
            "width": int(np.diff(buckets.first).max()) if is_known else math.inf,
            "exact_memory": memory_needed(reduced, buckets) if is_known else math.inf,
        }
    return facts | {"message_memory": memory_to_pass_messages(reduced)}


def _traits(model: Model, reduced: Model) -> list[str]:
    """What is left after evidence and hard constraints."""
    traits = {
        f"grid {'×'.join(map(str, model.shape))}": model.lattice is not None,
        "binary": reduced.max_labels <= 2,
        "pairwise" if is_pairwise(reduced) else "higher order": True,
        "submodular": submodular_view(reduced) is not None,
        "hard constraints": any(group.data.max() == np.inf for group in reduced.added_groups),
    }
    return [name for name, holds in traits.items() if holds]


def _in_words(name: str, value: object) -> object:
    if value == math.inf:
        return f"at least {WIDEST}" if name == "width" else "far too much"
    return format_bytes(value) if name.endswith("memory") else value  # type: ignore[arg-type]
