"""Branch and bound on a model's 0-1 programme (Land and Doig 1960).

It dives from the open node with the least bound, and chooses columns by pseudocosts that trials initialise
(Achterberg, Koch and Martin 2005). A node is closed only by exact propagation or by a bound that was checked.
"""

import heapq
import itertools
import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from dualmrf.certificate.tracker import Tracker
from dualmrf.map.constraints.relaxation import Dual, Relaxation
from dualmrf.map.search import likeliest_labels
from dualmrf.model.model import Model
from dualmrf.relaxation.integer_program import IntegerProgram
from dualmrf.runtime.arrays import Bools, Floats, Ints
from dualmrf.runtime.rounding import rounding_down

FRACTIONAL = 1e-6  # the least distance from 0 and 1 of a value that is not whole
_MOST_TRIALS = 6  # columns per node
_NODE_WORK, _WORK_PER_TERM = 1e5, 15  # nanoseconds, roughly
_BYTES_PER_NODE = 400  # beside its limits


class _Branch(NamedTuple):
    column: int
    side: int  # 0 or 1
    distance: float  # from the parent's value to that side


class _Node(NamedTuple):
    bound: float
    age: int  # negative, so that of two equal nodes the newer comes first
    limits: bytes  # each column's lower limit and upper limit, as bits
    branch: _Branch | None


class Root(NamedTuple):
    """The first relaxation, and the work that it took."""

    low: Bools
    high: Bools
    point: Floats
    dual: Dual
    work: float


class BranchAndBound(Tracker[Ints]):
    """Iterate over `steps` to raise `bound` and to find labellings.

    The owner may change `upper_bound`, the best energy that it knows, and `tolerance`, a gap that will do.
    """

    def __init__(self, model: Model, program: IntegerProgram, memory: float) -> None:
        super().__init__()
        self.model, self.program, self.relaxation = model, program, Relaxation(model, program)
        self.upper_bound, self.tolerance = math.inf, 0.0
        self.root: Root | None = None
        self._open: list[_Node] = []
        self._most_open = memory / (_BYTES_PER_NODE + len(program.costs) / 4)
        self._least_closed = (
            math.inf
        )  # the least bound of whatever was dropped as not better by the tolerance
        self._ages = itertools.count(0, -1)
        self._gains, self._counts = np.zeros((2, 2, len(program.costs)))  # by side and column

    @property
    def cutoff(self) -> float:
        """A node whose bound reaches this is of no interest."""
        return self.upper_bound - self.tolerance

    def offer(self, point: Floats | Bools) -> None:
        """Keep the labelling that is nearest to the columns' values, if it is the best so far."""
        labels = likeliest_labels(self.model, 1.0 * point[: self.model.unary.size])
        self.keep_if_better(labels, self.model.evaluate(labels)[0])
        self.upper_bound = min(self.value, self.upper_bound)

    def steps(self) -> Iterator[float]:
        """Yield the work of each step, until the tree is exhausted or its open nodes fill the memory."""
        node: _Node | None = self._node(
            -math.inf, np.zeros_like(self.program.is_possible), self.program.is_possible
        )
        while node and len(self._open) < self._most_open:
            self._raise_to(node.bound)
            node = yield from self._expand(node)
            if node is None and self._open:
                node = heapq.heappop(self._open)
        self._raise_to(node.bound if node else math.inf)

    def _raise_to(self, bound: float) -> None:
        """`bound` is that of the node in hand."""
        self.raise_bound(
            min(bound, self._least_closed, self.upper_bound, *(each.bound for each in self._open[:1]))
        )

    def _node(self, bound: float, low: Bools, high: Bools, branch: _Branch | None = None) -> _Node:
        return _Node(bound, next(self._ages), np.packbits([low, high]).tobytes(), branch)

    def _is_closed(self, bound: float) -> bool:
        if bound >= self.cutoff:
            self._least_closed = min(bound, self._least_closed)
        return bound >= self.cutoff

    def _expand(self, node: _Node) -> Generator[float, None, _Node | None]:
        """Close the node, or open one of its children and return the other."""
        if self._is_closed(node.bound):
            return None
        yield _NODE_WORK + _WORK_PER_TERM * self.program.matrix.nnz
        bits = np.unpackbits(np.frombuffer(node.limits, np.uint8), count=2 * len(self.program.costs))
        low, high = bits.view(bool).reshape(2, -1)
        if not self._has_choices(low, high):
            return None
        bound = yield from self._relax(node, low, high)
        if self._is_closed(bound):
            return None
        self._least_closed = min(
            self.fix_by_reduced_costs(self.relaxation.dual, low, high), self._least_closed
        )
        if not self._has_choices(low, high):
            return None
        point = self.relaxation.point
        column = yield from self._choose_column(point, bound, low, high)
        value = float(point[column])
        children = [
            self._node(
                bound, *_with_column(low, high, column, side), _Branch(column, side, abs(side - value))
            )
            for side in (0, 1)
        ]
        heapq.heappush(self._open, children[value < 0.5])
        return children[value >= 0.5]

    def _has_choices(self, low: Bools, high: Bools) -> bool:
        """Propagate, and say whether more than one labelling is left. A lone one is offered."""
        if not self.program.propagate(low, high):
            return False
        if np.count_nonzero(high[: self.model.unary.size]) > self.model.num_variables:
            return True
        self.offer(high)
        return False

    def _relax(self, node: _Node, low: Bools, high: Bools) -> Generator[float, None, float]:
        """Solve the node's relaxation, learn from it, and return its bound."""
        relaxation, total = self.relaxation, 0.0
        for work in relaxation.solve(low, high, self.cutoff):
            self._raise_to(max(node.bound, relaxation.dual.bound))
            if self.program.oracles:
                self.offer(relaxation.voted_point())
            total += work
            yield work
        bound, labels = max(node.bound, relaxation.dual.bound), relaxation.point[: self.model.unary.size]
        if node.branch and bound < math.inf:
            self._learn(node.branch, bound - node.bound)
        if not self.root or (bound < self.cutoff and not _is_fractional(labels).any()):
            self.offer(labels)
        self.root = self.root or Root(low.copy(), high.copy(), relaxation.point, relaxation.dual, total)
        return bound

    def fix_by_reduced_costs(self, dual: Dual, low: Bools, high: Bools) -> float:
        """Fix in place the whole columns whose other end reaches the cutoff. Returns their least bound."""
        with rounding_down():
            bounds = dual.bound + np.abs(dual.reduced_costs)
        is_fixed = (bounds >= self.cutoff) & (low != high) & self.program.is_whole & (dual.reduced_costs != 0)
        low[is_fixed] = high[is_fixed] = dual.reduced_costs[is_fixed] < 0
        return float(bounds[is_fixed].min(initial=math.inf))

    def _choose_column(
        self, point: Floats, bound: float, low: Bools, high: Bools
    ) -> Generator[float, None, int]:
        """A fractional label if there is one, or else another fractional column, or else any free label."""
        is_free, labels = (low != high) & self.program.is_whole, self.model.unary.size
        candidates = np.flatnonzero(is_free & _is_fractional(point))
        if not len(candidates):
            return int(np.where(is_free, point, -np.inf)[:labels].argmax())
        candidates = candidates[candidates < labels] if candidates[0] < labels else candidates
        candidates = candidates[np.argsort(-self._scores(candidates, point), kind="stable")]
        untried = candidates[self._counts[:, candidates].min(axis=0) == 0]
        for column, side in itertools.product(
            untried[: _MOST_TRIALS * (not self.program.oracles)].tolist(), (0, 1)
        ):
            estimate = self.relaxation.trial(*_with_column(low, high, column, side))
            gain = min(estimate, self.upper_bound, bound + 10 * (abs(bound) + self.relaxation.unit)) - bound
            self._learn(_Branch(column, side, abs(side - point[column])), gain)
            yield self.relaxation.last_work()
        return int(candidates[self._scores(candidates, point).argmax()])

    def _learn(self, branch: _Branch, gain: float) -> None:
        if branch.distance > FRACTIONAL and math.isfinite(gain):
            self._gains[branch.side, branch.column] += max(gain, 0) / branch.distance / self.relaxation.unit
            self._counts[branch.side, branch.column] += 1

    def _scores(self, columns: Ints, point: Floats) -> Floats:
        """The product of the gains that are expected on the two sides. An untried column has the mean."""
        gains, counts = self._gains[:, columns], self._counts[:, columns]
        mean = (gains.sum() + 1e-3) / (counts.sum() + 1)
        expected = np.where(counts > 0, gains / counts.clip(min=1), mean) + 1e-3 * mean
        return np.asarray(np.sqrt(expected).prod(axis=0) * np.sqrt(point[columns] * (1 - point[columns])))


def _is_fractional(values: Floats) -> Bools:
    return np.asarray((values > FRACTIONAL) & (values < 1 - FRACTIONAL))


def _with_column(low: Bools, high: Bools, column: int, side: int) -> tuple[Bools, Bools]:
    low, high = low.copy(), high.copy()
    low[column] = high[column] = side
    return low, high
