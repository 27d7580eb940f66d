"""Spreading by projected over-relaxation, for as long as that is quicker than searching for paths.

The flow that minimises the sum of the squared excesses is a maximum flow (Chambolle 2005), and a few dozen
sweeps come near it. They are in float32 and only propose a flow, which is clipped to the integer capacities,
so no bound rests on them.

In a sweep, each edge moves a share of its ends' difference: the rate. A half levels them. Nearly all of it
makes waves, which travel further than heat does, and which the last sweeps calm. A contact is an open arc
from an excess to a deficit, and their number tells how much work is left.
"""

import numpy as np

from dualmrf.engines.cuts.graph import FlowGraph
from dualmrf.engines.cuts.maxflow import Flow
from dualmrf.engines.cuts.spreading.grids import GridSpread
from dualmrf.engines.cuts.spreading.lists import ListSpread
from dualmrf.runtime.run import check_time

_SAMPLE = 2000  # nodes or listed arcs


def spreading_memory(graph: FlowGraph) -> int:
    """The bytes that `spread_excesses` takes while it runs."""
    return 4 * graph.num_nodes + (4 * graph.num_nodes * len(graph.slots) or 10 * graph.num_arcs)


def spread_excesses(graph: FlowGraph, flow: Flow, threads: int) -> None:
    """Add to any flow, if it has many contacts. On a grid, only the grid's own edges take part."""
    kind = GridSpread if graph.slots else ListSpread
    if _first_contacts(graph, flow) < kind.FEW_CONTACTS:
        return
    spread = GridSpread(graph, flow, threads) if graph.slots else ListSpread(graph, flow)
    for rates, few_contacts in spread.rounds():
        check_time()
        spread.sweep(rates)
        if spread.contacts() < few_contacts:
            break
    spread.sweep(spread.CALMING)
    spread.push()


def _first_contacts(graph: FlowGraph, flow: Flow) -> float:
    """The contacts per edge, from a sample."""
    if graph.slots or graph.links is None:
        tails = np.arange(graph.margin, graph.margin + graph.size, graph.size // _SAMPLE | 1)[:, None]
        arcs, heads = graph.first_arc(tails) + np.arange(len(graph.slots)), tails + graph.offsets
    else:
        tails, arcs = graph.links[:: graph.num_arcs // _SAMPLE | 1].T
        heads = graph.links[arcs, 0]
    is_contact = (flow.residuals[arcs] > 0) & (flow.excesses[tails] > 0) & (flow.excesses[heads] < 0)
    return 2 * int(np.count_nonzero(is_contact)) / max(is_contact.size, 1)
