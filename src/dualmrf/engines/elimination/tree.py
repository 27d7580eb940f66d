"""A junction tree with one clique per variable: minima, marginals, samples and the M best labellings.

This is bucket elimination (Dechter 1999), with a pass back for the marginals.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from dualmrf.engines.elimination import kernels
from dualmrf.engines.elimination.min_fill import WIDEST
from dualmrf.engines.elimination.ordering import Buckets
from dualmrf.factors.table import Tables, tables_in_turn
from dualmrf.model.factor_views import tables_by_shape
from dualmrf.model.model import Model
from dualmrf.model.reduction import own_tables
from dualmrf.runtime.arrays import Floats, Ints, group_by, join, ranges, starts_of
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.memory import require_memory
from dualmrf.runtime.rounding import sum_down
from dualmrf.runtime.run import Limits, check_time
from dualmrf.runtime.threads import for_each

Value = TypeVar("Value")

_SLICE = 4e6  # clique entries between two looks at the clock
_BUCKET_OVERHEAD = 100  # in clique entries


class Blocking(NamedTuple):
    """How the work on a clique is divided up. Answers depend on it only by round-off."""

    block: int = 512  # entries of a message that are worked on together, in the cache
    shared_bucket: float = 1e5  # clique entries, from which threads share a bucket


def memory_needed(model: Model, buckets: Buckets) -> float:
    """Bytes for the messages, and for the marginals of one bucket's inputs."""
    if buckets.work == math.inf:
        return 8 * float(buckets.entries.sum())
    tables = sum(group.data.size for group in model.added_groups)
    has_parent = np.diff(buckets.first) > 0
    incoming = np.bincount(
        buckets.scopes[buckets.first[:-1][has_parent]], buckets.entries[has_parent], minlength=1
    )
    return (
        8 * float(buckets.entries.sum() + incoming.max() + 3 * model.unary.size)
        + 200 * model.num_slots
        + 300 * model.num_variables
        + 16 * tables
    )


class JunctionTree:
    """Exact inference on a model of tables. Call `eliminate` first; `marginals` uses its messages up."""

    def __init__(
        self,
        model: Model,
        buckets: Buckets,
        limits: Limits,
        wants_factors: bool = False,
        blocking: Blocking = Blocking(),
    ) -> None:
        require_memory(memory_needed(model, buckets), "exact inference")
        self._model, self._buckets = model, buckets
        self._own_tables = list(tables_by_shape(model)) if wants_factors else []
        groups = self._unshared_groups() if wants_factors else model.tables()
        self._minima = np.empty(model.num_variables)
        self._tree = self._build(groups, wants_factors)
        self.load_unary(model.unary)
        self._work = buckets.entries * self._tree.sizes
        self._is_large = self._work >= blocking.shared_bucket
        self._slices = list(self._cut_in_slices(limits.thread_count))
        inputs = int(np.diff(self._tree.first_input).max())
        block = int(min(max(blocking.block, model.max_labels), buckets.entries.max()))
        self._scratches = [
            kernels.CliqueScratch(
                np.zeros((model.max_labels, (block + 2 * kernels.WIDTH) & -kernels.WIDTH)),
                np.empty((inputs, WIDEST + 1), np.int64),
                np.empty((inputs, block), np.int32 if len(self._tree.values) < 2**31 else np.int64),
                *np.empty((2, inputs + 8), np.int64),
            )
            for _ in range(limits.thread_count if self._is_large.any() else 1)
        ]

    def load_unary(self, unary: Floats) -> None:
        """Take other unary costs, laid out like the model's. The next step is to `eliminate`."""
        kernels.load_unary(
            self._tree, unary.astype(float, copy=False), self._model.label_starts, self._minima
        )

    def eliminate(self, is_soft: bool) -> float:
        """The least energy, rounded down, or if soft, -log Z."""
        for begin, end, parts in self._slices:
            self._send(begin, end, parts, is_soft)
        return self._constant_after(len(self._work))

    def _send(self, begin: int, end: int, threads: int, is_soft: bool) -> None:
        """The messages of a run of small buckets, or of one large one."""
        is_small = not self._is_large[begin]

        def send(part: int, parts: int, scratch: kernels.CliqueScratch) -> None:
            kernels.eliminate(self._tree, begin, end, part, parts, is_soft, is_small, scratch)

        self._in_parts(send, self._work[begin] if end == begin + 1 else 0, threads)

    def _in_parts(
        self, function: Callable[[int, int, kernels.CliqueScratch], Value], work: float, threads: int
    ) -> list[Value]:
        """function(part, parts, scratch) for each part of the work, with looks at the clock between."""
        parts = threads * max(int(work // (_SLICE * threads)), 1)
        values = []
        for first in range(0, parts, threads):
            arguments = [(first + thread, parts, self._scratches[thread]) for thread in range(threads)]
            values += for_each(lambda each: function(*each), arguments, threads)
            check_time()
        return values

    def _constant_after(self, count: int) -> float:
        """The cost that depends on no variable once the first `count` buckets have sent their messages."""
        tree = self._tree
        is_root = tree.first_scope[:count] == tree.first_scope[1 : count + 1]
        roots = tree.values[tree.messages[:count][is_root]]
        return sum_down(np.concatenate([roots, tree.offsets[:count], self._minima, [self._model.constant]]))

    def constants_by_bucket(self) -> Floats:
        """After `eliminate`: (3, n). Where both the order and the variables go part by part, a separate
        part's columns add up to its own least energy, or to its -log Z.
        """
        tree = self._tree
        is_root = tree.first_scope[:-1] == tree.first_scope[1:]
        return np.array([np.where(is_root, tree.values[tree.messages[:-1]], 0), tree.offsets, self._minima])

    @property
    def work(self) -> float:
        """The clique entries that one pass reads, with an allowance for each bucket."""
        return float(self._work.sum()) + _BUCKET_OVERHEAD * len(self._work)

    def minimize(self, unary: Floats) -> tuple[float, Ints]:
        """The least energy, rounded down, and its labelling, with other unary costs."""
        self.load_unary(unary)
        return self.eliminate(is_soft=False), self.labels()

    def eliminate_first(self, count: int) -> Model:
        """The model that is left on the later variables. Only the first `count` buckets have messages."""
        kernels.eliminate(self._tree, 0, count, 0, 1, False, True, self._scratches[0])
        return self._model_after(count)

    def _model_after(self, count: int) -> Model:
        """The later variables' own costs, and the messages that the first `count` buckets have sent them."""
        tree = self._tree
        rest = Model.from_unary(
            tree.sizes[count:],
            tree.values[ranges(tree.starts[tree.first_input[count:-1]], tree.sizes[count:])],
        )
        rest.constant = self._constant_after(count)
        inputs = np.setdiff1d(np.arange(tree.first_input[count], len(tree.starts)), tree.first_input)
        inputs = inputs[tree.senders[inputs] < count]
        orders = (tree.last_axis - tree.first_axis)[inputs]
        for order in np.unique(orders).tolist():
            chosen = inputs[orders == order]
            axes = tree.first_axis[chosen, None] + np.arange(order)
            starts, weights = tree.starts[chosen], tree.weights[chosen]
            views = Tables(tree.values, tree.axes[axes] - count, starts, weights, tree.strides[axes])
            rest.add_group(own_tables(views, rest.num_labels))
        return rest

    def labels_given(self, later: Ints) -> Ints:
        """The best labelling with these labels on the last variables."""
        count = self._model.num_variables - len(later)
        zeros = np.zeros(self._model.unary.size)
        labels = np.append(np.zeros(count, np.int64), later)
        kernels.descend(self._tree, count, labels, zeros, zeros.copy())
        return self._by_variable(labels)

    @property
    def factor_entries(self) -> Floats:
        """If factors were wanted: a view of all their costs, or after `distribute`, of their marginals."""
        return self._tree.values[self._model.unary.size : self._tree.messages[0]]

    def load_factors(self, costs: Floats) -> None:
        """Start anew with other `factor_entries`, on the same schedule."""
        self.load_unary(self._model.unary)
        self.factor_entries[:] = costs

    def distribute(self) -> None:
        """After soft messages, replace the costs by their marginals."""
        tree = self._tree
        sums = np.zeros(np.add.reduceat(tree.outputs + kernels.WIDTH, tree.first_input[:-1]).max())
        for begin, end, parts in reversed(self._slices):
            arguments = [(begin, end, part, parts, sums, self._scratches[part]) for part in range(parts)]
            for_each(lambda each: kernels.distribute(tree, *each), arguments, parts)
            if parts > 1:
                kernels.absorb(tree, begin, sums)
            check_time()

    def marginals(self) -> tuple[Floats, dict[int, Floats]]:
        """Probabilities laid out like the model's `unary`, and each factor's if they were wanted."""
        self.distribute()
        tree = self._tree
        factors: dict[int, Floats] = {}
        at = self._model.unary.size
        for numbers, _, tables in self._own_tables:
            marginals = tree.values[at : at + tables.size].reshape(tables.shape).copy()
            factors.update(zip(numbers.tolist(), marginals, strict=True))
            at += tables.size
        masses = tree.values[: self._model.unary.size]
        totals = np.add.reduceat(masses, self._model.label_starts[:-1])
        return masses / np.repeat(totals, self._model.num_labels), factors

    def labels(self, noise: Floats | None = None) -> Ints:
        """The best labelling. After soft messages, Gumbel noise on the unaries makes it an exact sample."""
        labels = np.zeros(self._model.num_variables, np.int64)
        reduced_costs = np.zeros(self._model.unary.size)
        kernels.descend(
            self._tree, len(labels), labels, reduced_costs.copy() if noise is None else noise, reduced_costs
        )
        return self._by_variable(labels)

    def ranked_labels(self) -> Iterator[Ints]:
        """Every feasible labelling, from the best on. Each departs from an earlier one at one variable."""
        tree, count, size = self._tree, self._model.num_variables, self._model.unary.size
        owners = np.repeat(np.argsort(self._buckets.order), self._model.num_labels)
        # For each labelling: its excess over the best, its labels, its departures and their reduced costs.
        found: list[tuple[float, Ints, Ints, Floats]] = []
        queue: list[tuple[float, int, int]] = []
        excess, labels, end = 0.0, np.zeros(count, np.int64), count
        while True:
            reduced_costs = np.full(size, np.inf)
            kernels.descend(tree, end, labels, np.zeros(size), reduced_costs)
            yield self._by_variable(labels)
            departures = np.argsort(reduced_costs, kind="stable")[: np.count_nonzero(reduced_costs < np.inf)]
            found.append((excess, labels, departures, reduced_costs[departures]))
            if len(departures):
                heapq.heappush(queue, (excess + reduced_costs[departures[0]], len(found) - 1, 0))
            if not queue:
                return
            excess, parent, rank = heapq.heappop(queue)
            base, earlier, choices, costs = found[parent]
            if rank + 1 < len(choices):
                heapq.heappush(queue, (base + costs[rank + 1], parent, rank + 1))
            labels, end = earlier.astype(np.int64), int(owners[choices[rank]])
            labels[end] = choices[rank] - tree.starts[tree.first_input[end]]

    def _unshared_groups(self) -> list[Tables]:
        """Each factor needs a table of its own, which its marginal replaces."""
        variables = join([group.scopes for group in self._model.added_groups])
        return [
            tables_in_turn(
                each.ravel(), variables[slots[:, None] + np.arange(each.ndim - 1)], self._model.num_labels
            )
            for _, slots, each in self._own_tables
        ]

    def _by_variable(self, labels: Ints) -> Ints:
        ordered = np.empty_like(labels)
        ordered[self._buckets.order] = labels
        return ordered

    def _cut_in_slices(self, threads: int) -> Iterator[tuple[int, int, int]]:
        """(begin, end, threads): runs of small buckets, and large ones by themselves."""
        is_large = self._is_large
        laps = np.cumsum(self._work) // _SLICE
        cuts = np.flatnonzero(is_large[1:] | is_large[:-1] | (laps[1:] != laps[:-1])) + 1
        for begin, end in zip([0, *cuts.tolist()], [*cuts.tolist(), len(laps)], strict=True):
            yield begin, end, threads if is_large[begin] else 1

    def _build(self, groups: list[Tables], wants_factors: bool) -> kernels.BucketTree:
        """The inputs are each variable's unary costs, then the factors, then the messages."""
        model, (order, first, scopes, entries, _) = self._model, self._buckets
        positions = np.argsort(order)
        sizes = model.num_labels[order]
        count = len(order)
        data_starts = starts_of([model.unary.size, *(len(group.data) for group in groups)])
        messages = data_starts[-1] + starts_of(entries.astype(np.int64))
        values = np.empty(messages[-1] + kernels.WIDTH)
        values[model.unary.size : messages[0]] = join([group.data for group in groups], float)
        check_time()
        senders = np.flatnonzero(np.diff(first))
        message_strides = np.empty(len(scopes), np.int64)
        _find_strides(first, scopes, sizes, message_strides)
        axes = join([positions, *(positions[group.scopes] for group in groups), scopes])
        widths = join(
            [np.ones(count), *(np.full(len(group), group.order) for group in groups), np.diff(first)[senders]]
        )
        first_axis = starts_of(widths)
        inputs, first_input = group_by(np.minimum.reduceat(axes, first_axis[:-1]), count)
        check_time()
        self._inputs = inputs
        starts = [group.starts + start for group, start in zip(groups, data_starts[1:], strict=False)]
        outputs = [g.table_sizes(model.num_labels) if wants_factors else np.zeros(len(g)) for g in groups]
        return kernels.BucketTree(
            values,
            sizes,
            first,
            scopes,
            messages,
            np.zeros(count),
            np.ones(count),
            first_input,
            starts=join([model.label_starts[:-1], *starts, messages[senders]])[inputs],
            senders=np.append(np.full(len(inputs) - len(senders), -1), senders)[inputs],
            weights=join(
                [np.ones(count), *(group.weights for group in groups), np.ones(len(senders))], float
            )[inputs],
            outputs=join([model.num_labels, *outputs, entries[senders]])[inputs],
            first_axis=first_axis[inputs],
            last_axis=first_axis[inputs + 1],
            axes=axes,
            strides=join([np.ones(count), *(group.strides for group in groups), message_strides]),
        )


@kernel
def _find_strides(first: Ints, scopes: Ints, sizes: Ints, strides: Ints) -> None:
    for bucket in range(len(first) - 1):
        stride = 1
        for axis in range(first[bucket + 1] - 1, first[bucket] - 1, -1):
            strides[axis] = stride
            stride *= sizes[scopes[axis]]
