"""Chooses the kernel for each of a group's messages, and writes the records that it reads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualmrf.engines.network import distance_messages, soft_messages, table_messages
from dualmrf.engines.network.packing import CostPacker, distinct_tables, pack_tables, padded
from dualmrf.engines.network.program import Operation, records_of
from dualmrf.factors.distance import Distances
from dualmrf.factors.table import Tables
from dualmrf.runtime.arrays import Bools, Floats, Ints, across, distinct_rows, sorting_order
from dualmrf.runtime.run import check_time

_CHEAP_POTENTIALS = 2_000_000  # entries; past this, shared tables stay shared
_MANY_TABLES = 1000
_FEW_NUMBERS = 4096  # combinations of weight and temperature, which stay in the cache


class Sender(NamedTuple):
    """Tasks of one operation, each of which computes the message from a factor to one of its slots."""

    operation: Operation
    slots: Ints
    records: Ints  # one per slot


def merged(senders: list[Sender]) -> list[Sender]:
    """One sender for each kind of record, in the order of their targets, which is that of the jobs."""
    alike: dict[tuple[Operation, int], list[Sender]] = {}
    for sender in senders:
        if len(sender.slots):
            alike.setdefault((sender.operation, sender.records.shape[1]), []).append(sender)
    joined = []
    for (operation, _), parts in alike.items():
        check_time()
        slots = np.concatenate([part.slots for part in parts])
        records = np.concatenate([part.records for part in parts])
        order = sorting_order(records[:, 0])
        joined.append(Sender(operation, slots.take(order), records.take(order, axis=0)))
    return joined


def senders_of(
    group: Tables,
    num_labels: Ints,
    slots: Ints,
    places: Ints,
    packer: CostPacker,
    temperatures: Floats | None,
) -> list[Sender]:
    """The senders of all of a group's messages. Their costs go to the packer.

    slots and places, both (m, k), are the numbers of the group's slots and their starts in `duals`. With
    temperatures, (m,), the messages are those of sum-product.
    """
    sizes = num_labels.take(group.scopes)
    if (distances := group.as_distances()) is None:
        return _table_senders(group, sizes, slots, places, packer, temperatures)
    is_potts, largest = distances.caps <= 1, across(np.maximum, sizes)
    is_table = (largest <= np.where(is_potts, 4, 16 * distances.powers)) | (across(np.minimum, sizes) <= 4)
    if temperatures is not None:
        is_table |= ~is_potts | (sizes[:, 0] != sizes[:, 1]) | (distances.caps == 0)
    senders = []
    for make, chosen in (_table_senders, is_table), (_distance_senders, ~is_table):
        if chosen.any():
            rows = [each.compress(chosen, axis=0) for each in (sizes, slots, places)]
            own = None if temperatures is None else temperatures[chosen]
            senders += make(distances.select(chosen), rows[0], rows[1], rows[2], packer, own)
    return senders


def _distance_senders(
    group: Distances, sizes: Ints, slots: Ints, places: Ints, packer: CostPacker, temperatures: Floats | None
) -> list[Sender]:
    if temperatures is None:
        send_potts, columns = distance_messages.send_potts, [group.weights, group.caps]
    else:
        send_potts = soft_messages.send_potts
        penalties = group.weights * group.caps
        columns = [penalties, temperatures, 1 / temperatures, np.exp(-penalties / temperatures)]
    numbers = _rows_in_order_of_use(np.stack(columns, axis=1), _turns_of_use(places), packer)
    packer.need_scratch(3 * sizes.max() + 8)
    kinds = [
        (send_potts, (group.caps <= 1) & (sizes[:, 0] == sizes[:, 1])),
        (distance_messages.send_linear, (group.powers == 1) | (group.caps <= 1)),
        (distance_messages.send_quadratic, np.ones(len(group), bool)),
    ]
    senders, is_left = [], np.ones(len(group), bool)
    both_ways = [
        records_of(places[:, target], numbers[target], sizes[:, target], places[:, source], sizes[:, source])
        for target, source in ((0, 1), (1, 0))
    ]
    for function, fits in kinds:
        chosen = np.flatnonzero(fits & is_left)
        is_left &= ~fits
        for target, records in enumerate(both_ways):
            senders.append(
                Sender(Operation(function, 4), slots[chosen, target], records.take(chosen, axis=0))
            )
    return senders


def _table_senders(
    group: Tables, sizes: Ints, slots: Ints, places: Ints, packer: CostPacker, temperatures: Floats | None
) -> list[Sender]:
    """Each position gets a copy of the table with that axis last, so that messages read it in order."""
    owners, table_of = distinct_tables(group, sizes, packer.is_reloadable)
    is_soft = temperatures is not None
    uses = _turns_of_use(places)
    numbers = _pack_numbers(group, temperatures, uses, packer)
    kernels = soft_messages if is_soft else table_messages
    is_binary = across(np.logical_and, sizes == 2) & (group.order <= 3)
    is_small = _alike_small_pairs(sizes)
    senders = []

    def add(function: Callable[..., float], width: int, chosen: Bools, records: Ints) -> None:
        senders.append(
            Sender(Operation(function, width), slots[:, position][chosen], records.compress(chosen, axis=0))
        )

    for position in range(group.order):
        check_time()
        others = [axis for axis in range(group.order) if axis != position]
        rows, columns = across(np.multiply, sizes[:, others]), padded(sizes[:, position])
        is_large = (group.order == 2 and not is_soft) & (columns > 12) & (rows > 8)
        tables = pack_tables(
            group, sizes, owners, [*others, position], uses[position].take(owners), is_large[owners], packer
        )
        head = places[:, position], tables[table_of], numbers[position]
        function = kernels.send_binary_pair if group.order == 2 else kernels.send_binary_triple
        records = records_of(*head, *(places[:, axis] for axis in others))
        if is_small:
            packer.need_scratch(5 * soft_messages.PLANE)
            senders.append(
                Sender(Operation(kernels.send_small_pair, int(rows[0])), slots[:, position], records)
            )
            continue
        add(function, 2, is_binary, records)
        if is_binary.all():
            continue
        function = kernels.send_pair if group.order == 2 else kernels.send_higher_order
        sources = [each[:, axis] for axis in others for each in (places, sizes)]
        records = records_of(*head, columns, len(others), *sources)
        if is_soft and rows[~is_binary].mean() > 4:
            extended = _with_potentials(records, rows, sizes[:, position], owners, packer)
            if extended is not None:
                function, records = soft_messages.send_potentials, extended
        add(function, 2, ~is_binary & (columns == 2), records)
        add(function, 4, ~is_large & (columns > 2), records)
        add(table_messages.send_large_pair, 4, is_large, records)
    return senders


def _turns_of_use(places: Ints) -> Ints:
    """By which to sort what each slot's message reads: (m, k) -> (k, m).

    The messages to a factor's first variable are sent only on the way back, so they are set apart.
    """
    return np.asarray(places.T + (across(np.minimum, places) == places.T) * places.max())


def _alike_small_pairs(sizes: Ints) -> bool:
    """Whether there are many tables, all 3×3 or all 4×4, so that compiling that shape in is worthwhile."""
    return sizes.shape[1] == 2 and len(sizes) >= _MANY_TABLES and 3 <= sizes.min() == sizes.max() <= 4


def _pack_numbers(group: Tables, temperatures: Floats | None, uses: Ints, packer: CostPacker) -> list[Ints]:
    """Per position, where each factor's weight is, and after it for sum-product, T and 1 / T.

    A few different ones are shared. Otherwise each position has a copy, in the order of its messages.
    """
    columns = [group.weights] if temperatures is None else [group.weights, temperatures, 1 / temperatures]
    rows, codes = np.stack(columns, axis=1), np.zeros(len(group), np.int64)
    values = [np.unique(column) for column in columns[:2]]
    if math.prod(map(len, values)) <= _FEW_NUMBERS:
        for column, distinct in zip(columns, values, strict=False):
            codes = codes * len(distinct) + distinct.searchsorted(column)
        shared = np.zeros((codes.max() + 1, len(columns)))
        shared[codes] = rows
        return [packer.add_rows(shared).take(codes)] * group.order
    return _rows_in_order_of_use(rows, uses, packer)


def _rows_in_order_of_use(rows: Floats, uses: Ints, packer: CostPacker) -> list[Ints]:
    """Give each position its own copy of the factors' rows, (m, width), and return where those start."""
    starts = np.empty(uses.shape, np.int64)
    for position, order in enumerate(map(sorting_order, uses)):
        starts[position, order] = packer.add_rows(rows.take(order, axis=0))
    return list(starts)


def _with_potentials(records: Ints, rows: Ints, sizes: Ints, owners: Ints, packer: CostPacker) -> Ints | None:
    """The records, each with the place of its exponentiated table. None if those would take too much room.

    Tasks share one only if their table, weight and temperature are the same.
    """
    kind_of, entries = distinct_rows(records[:, 1:3])[1], rows * records[:, 3]
    examples = np.empty(kind_of.max() + 1, np.int64)
    examples[kind_of] = np.arange(len(kind_of))
    if entries[examples].sum() > max(4 * entries[owners].sum(), _CHEAP_POTENTIALS):
        return None

    def fill(costs: Floats, _: Ints) -> None:
        soft_messages.exponentiate(costs, extended[examples], rows[examples], sizes[examples])

    starts = packer.reserve(4 + ((entries[examples] + 3) & -4), fill)
    extended = records_of(*records.T, starts[kind_of] + 4)
    return extended
