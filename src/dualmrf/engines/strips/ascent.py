"""TRW-S (Kolmogorov 2006) on a regular grid, vectorised across cells and swept in float32."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dualmrf.certificate.warm_start import WarmStart
from dualmrf.engines.network.saved_duals import EdgeDuals
from dualmrf.engines.strips import kernels
from dualmrf.engines.strips.contacts import find_contacts
from dualmrf.engines.strips.extras import GridExtras, SavedExtras, extras_memory, suits_extras
from dualmrf.engines.strips.kernels import TABLE, Packed, Workspace
from dualmrf.engines.strips.layout import LANES, Strips
from dualmrf.engines.strips.potts import RoundedPasses, keeps_unary_costs, rounded_memory, suits_rounding
from dualmrf.engines.strips.transfers import Source
from dualmrf.model.lattice import Lattice
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats, Ints, aligned_zeros, largest_size, typical_size
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, Pace, keep_alive
from dualmrf.runtime.threads import together

_FEWEST_CELLS = 400  # below this, the general engine is as fast, and works in float64 throughout
_LEAST_USED = 0.15  # of the lanes and labels; below this, the general engine does less work
_WIDEST_PARABOLA = 512  # in labels; past this, its O(L) envelope beats our vectors on rough costs
_ENTRIES_PER_THREAD = 50_000


def suits_strips(model: Model) -> bool:
    """Whether GridAscent can take the model, and is quicker than the general engine."""
    if model.lattice is None or not fills_strips(model) or not suits_extras(model):
        return False
    cost, count = model.lattice.distance, model.lattice.num_labels
    is_wide = cost and cost.power == 2 and cost.reached_cap(count) > _WIDEST_PARABOLA**2
    return not is_wide and _fits_float32(model.lattice, model.unary)


def fills_strips(model: Model) -> bool:
    """Whether the model has a lattice that fills the vectors well enough."""
    lattice = model.lattice
    if lattice is None or len(lattice.shape) < 2 or model.num_variables < _FEWEST_CELLS:
        return False
    strips = Strips.of(lattice)
    used = model.num_variables / (strips.number * strips.duration * LANES)
    if model.unary.max() == np.inf:
        is_allowed = model.unary.reshape(-1, lattice.num_labels) < np.inf
        used *= is_allowed.mean() if is_allowed.any(axis=1).all() else 0
    return bool(used >= _LEAST_USED and model.constant < np.inf)


def _fits_float32(lattice: Lattice, unary: Floats) -> bool:
    """Whether one scale can hold both the largest edge cost and the typical costs."""
    values, largest = lattice.lookup()[0], lattice.largest_cost()
    typical = min(typical_size(values) * typical_size(lattice.weights), typical_size(unary))
    return 2.0**-60 < largest_size(values) < 2.0**60 and 2.0**-700 < largest < 2.0**60 * typical


@dataclass(frozen=True, eq=False)
class SavedChainDuals(WarmStart):
    strips: Strips
    chain_duals: Floats
    scale: float
    extras: SavedExtras | None


class GridAscent:
    """An `Ascent` for a model with a lattice. Its other factors act through the cells' unary costs."""

    pace = Pace(first=4, growth=3)

    def __init__(self, model: Model, limits: Limits) -> None:
        assert model.lattice is not None
        self._model, self._lattice = model, model.lattice
        self._strips = strips = Strips.of(model.lattice)
        num_labels, directions = model.lattice.num_labels, len(strips.offsets)
        inner_shapes = (num_labels,), (num_labels, directions - 1), (2, directions)
        shapes = [(strips.number, strips.duration, *inner, LANES) for inner in inner_shapes]
        memory = 4 * sum(map(math.prod, shapes)) + 40 * model.num_variables + extras_memory(model)
        limits.require_memory(memory, "message passing")
        self._threads = min(limits.thread_count, strips.number, 1 + model.unary.size // _ENTRIES_PER_THREAD)
        self._extras = GridExtras(model, strips, limits) if model.added_groups else None
        none = np.zeros(0, np.int64)
        self._contacts = (
            self._extras.contacts if self._extras else find_contacts(model, strips, none, np.float32)[0]
        )
        self._source = self._scaled_source()
        self._packed = Packed(*(aligned_zeros(shape, np.float32) for shape in shapes))
        self._single = self._workspaces(np.float32)
        self._double = self._workspaces(np.float64)
        self._walk(kernels.pack, self._single, self._source, self._packed)
        has_room = limits.has_memory(memory + rounded_memory(self._packed))
        is_suited = has_room and not self._extras and suits_rounding(self._lattice)
        self._may_round = is_suited and keeps_unary_costs(self._packed, self._single[0].cap)
        self._rounded: RoundedPasses | None = None

    def sweep(self, count: int) -> None:
        """Run `count` passes forward and back. The other factors have their turn after each."""
        while count and self._may_round:
            self._sweep_rounded()
            count -= 1
        if count == 0:
            return
        for _ in range(count if self._extras else 1):
            passes = 1 if self._extras else count
            self._walk(kernels.sweep, self._single, self._packed, self._contacts, passes)
            if self._extras:
                self._extras.exchange(self._source, self._packed.unary)

    def sweep_and_withhold(self, variables: Ints, shares: Floats) -> Floats:
        """A last pass, which takes shares of these ascending variables' beliefs out of the grid: (k, L).

        They are for factors that the caller keeps. A model that has other factors cannot do this.
        """
        contacts, touched = find_contacts(self._model, self._strips, variables, np.float32, shares)
        self._stop_rounding()
        self._walk(kernels.sweep, self._single, self._packed, contacts, 1)
        places = touched.in_beliefs[:, None] + LANES * np.arange(self._lattice.num_labels)
        return np.divide(contacts.beliefs.take(places), self._source.scale, dtype=float)

    def bound_and_decode(self) -> tuple[float, Ints]:
        """The lower bound in float64, and a decoded and polished labelling, (n,)."""
        bound = self._certify()
        cell_labels = np.zeros(len(self._source.unary), np.int64)
        keep_alive()
        self._choose(cell_labels, is_decoding=True)
        keep_alive()
        labels = self._choose(cell_labels, is_decoding=False)
        if self._extras:
            repaired = self._extras.repaired(labels, self._source.scale)
            if not np.array_equal(repaired, labels):
                labels = min(repaired, labels, key=lambda each: self._model.evaluate(each)[0])
        return bound, labels

    def _certify(self) -> float:
        """The bound. The packed unary costs are left with the forward messages added."""
        sums, others = np.zeros((self._strips.number, 2, LANES)), 0.0
        self._write_duals()
        if self._extras:
            self._extras.lower_unary(self._source, self._packed.unary)
            others = self._extras.bound()
        self._walk(kernels.certify, self._double, self._source, self._packed, sums)
        return others if others == math.inf else sum_down(np.append(sums, [others, self._model.constant]))

    def polish(self, labels: Ints) -> Ints:
        """One pass of iterated conditional modes on the grid: (n,) -> (n,)."""
        return self._choose(self._model.arrange(labels, 0).flatten(), is_decoding=False)

    def tail_duals(self) -> EdgeDuals:
        """(edges, L): the costs with which each chain goes on from an edge's first cell, as the λ there."""
        strips, packed = self._strips, self._packed
        count = len(self._strips.offsets)
        self._certify()
        vectors, lanes = strips.locate(np.arange(strips.rows * strips.row_size))
        cells = *np.divmod(vectors, strips.duration), ..., lanes
        shares, chain_duals = packed.unary[cells] / np.float32(count), packed.chain_duals[cells]
        self._walk(kernels.pack, self._single, self._source, packed)
        by_direction = [*np.moveaxis(chain_duals, -1, 0), -chain_duals.sum(axis=-1)]
        duals = [
            (shares + chain_dual)[weights != 0]
            for chain_dual, weights in zip(by_direction, self._source.weights, strict=True)
        ]
        return EdgeDuals(np.concatenate(duals, dtype=float) / self._source.scale)

    @property
    def state(self) -> SavedChainDuals:
        """The chain duals and the other factors' duals, in the form that `resume` takes."""
        self._write_duals()
        extras = self._extras.state if self._extras else None
        return SavedChainDuals(self._strips, self._packed.chain_duals, self._source.scale, extras)

    def resume(self, state: WarmStart | None) -> None:
        """Start from an earlier run's duals, if its grid had the same layout and a similar scale of costs."""
        chain_duals = self._packed.chain_duals
        state = SavedChainDuals.among(state)
        if state and (state.strips, state.chain_duals.shape) == (self._strips, chain_duals.shape):
            ratio = self._source.scale / state.scale
            if 2.0**-30 < ratio < 2.0**30:  # otherwise the costs have changed beyond recognition
                np.multiply(state.chain_duals, ratio, out=chain_duals)
                self._rounded, self._may_round = None, False  # it would blur duals that have converged
            if self._extras and state.extras:
                self._extras.resume(state.extras, self._model)
                self._extras.lower_unary(self._source, self._packed.unary)

    def _sweep_rounded(self) -> None:
        if self._rounded is None:
            self._rounded = RoundedPasses(self._strips, self._packed, self._single[0].cap, self._threads)
        if not self._rounded.sweep():
            self._stop_rounding()

    def _stop_rounding(self) -> None:
        self._write_duals()
        self._rounded, self._may_round = None, False

    def _write_duals(self) -> None:
        if self._rounded:
            self._rounded.write_duals()

    def _choose(self, labels: Ints, is_decoding: bool) -> Ints:
        """Update the labels of all cells in place, and return those of the variables."""
        self._walk(kernels.choose, self._single, self._source, self._packed, labels, is_decoding)
        return labels if self._model.mask is None else labels[self._model.mask.ravel()]

    def _walk(self, function: Callable[..., None], workspaces: list[Workspace], *arguments: object) -> None:
        counters = self._strips.new_counters()
        together(
            lambda worker: function(self._strips, *arguments, workspaces[worker], counters), self._threads
        )

    def _scaled_source(self) -> Source:
        """Scale so that the largest edge cost is near 2³⁰, which leaves float32 room on both sides."""
        lattice = self._lattice
        weights = lattice.weights.reshape(len(lattice.offsets), -1)
        scale = math.ldexp(1, 30 - math.frexp(lattice.largest_cost())[1])
        unary = self._model.arrange(self._model.unary.reshape(-1, lattice.num_labels), 0)
        if self._extras:  # they write to it
            unary = unary.astype(np.float64)
        return Source(unary.reshape(-1, lattice.num_labels), weights, scale)

    def _workspaces(self, dtype: type) -> list[Workspace]:
        tables: Floats
        strips, cost, count = self._strips, self._lattice.distance, self._lattice.num_labels
        if cost:
            power = cost.power
            cap = cost.reached_cap(count)
            tables = np.zeros((2, 0, 0), dtype)
        else:
            table = self._lattice.table()
            power = TABLE
            cap = 0.0
            tables = np.array([table.T, table], dtype)
        directions = len(strips.delays)
        carry: Floats = np.zeros((directions, strips.duration + LANES * strips.lag, count), dtype)
        return [
            Workspace(
                power,
                cap,
                tables,
                carry,
                rings=aligned_zeros(sum(strips.delays) * count * LANES, dtype),
                spare=aligned_zeros((3 * count + 8) * LANES, dtype),
                limits=aligned_zeros((2, count), np.int64),
                staged=aligned_zeros((count + directions, LANES), np.float64),
            )
            for _ in range(self._threads)
        ]
