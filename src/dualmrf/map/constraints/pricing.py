"""Column generation for the factors that have only a minimiser, which makes the search a branch and price.

Each of a factor's answers is a column. Rows make the columns a mixture that agrees with the variables. They
may be broken at a price, which holds their multipliers in a box (Marsten, Hogan and Blankenship 1975).
"""

import itertools
import math
from typing import Any

import numpy as np

from dualmrf.factors.oracle import Oracle
from dualmrf.model.domains import label_positions
from dualmrf.model.model import Model
from dualmrf.optimize.integer import Simplex
from dualmrf.relaxation.integer_program import IntegerProgram
from dualmrf.runtime.arrays import Bools, Floats, Ints, join, largest_size, starts_of
from dualmrf.runtime.run import check_time

_FIRST_BOX, _BOX_GROWTH = 0.02, 4  # the first is in typical costs
_WIDEST_BOX = 64  # in largest costs
_PULLS = np.geomspace(0.1, 0.002, 5)  # in typical costs; they are taken in turn
_ANSWERS_PER_ROW = 3  # that are kept from one node to the next
_CALL_WORK, _LABEL_WORK = 3e5, 3000  # nanoseconds, roughly
_UNBROKEN = 1e-9


class _PricedFactor:
    """Its first row adds up the mixture. Then comes one for each label but the first, which is implied."""

    def __init__(self, model: Model, oracle: Oracle, first_row: int) -> None:
        self.oracle, self._first_row = oracle, first_row
        self.columns = label_positions(model, oracle.scope)
        self.has_row = (self.columns >= 0) & (np.arange(self.columns.shape[1]) > 0)
        self.rows = np.where(self.has_row, first_row + self.has_row.cumsum().reshape(self.has_row.shape), -1)
        self.forbidden = np.where((self.columns >= 0) & (model.unary[self.columns] < np.inf), 0, np.inf)
        oracle.try_out(self.forbidden)
        self.answer = oracle.minimize(self.forbidden)[1]

    def answer_rows(self) -> Ints:
        """Those in which the last answer's column has a 1."""
        rows = self.rows[np.arange(len(self.answer)), self.answer]
        return np.append(self._first_row, rows[rows >= 0])

    def answer_labels(self) -> Ints:
        """The programme's columns for the labels of the last answer."""
        return np.asarray(self.columns[np.arange(len(self.answer)), self.answer])

    def strays(self, high: Bools) -> bool:
        """Whether the last answer takes a label that the node has ruled out."""
        return not high[self.answer_labels()].all()


class PricedFactors:
    """The rows `links` @ x + the mixtures = `totals` come after the programme's own."""

    def __init__(self, model: Model, program: IntegerProgram, unit: float) -> None:
        """`unit` is a typical cost."""
        sizes = [1 + int((model.num_labels[oracle.scope] - 1).sum()) for oracle in program.oracles]
        starts, self._first_row = starts_of(sizes), len(program.row_low)
        firsts = (self._first_row + starts[:-1]).tolist()
        self._factors = [_PricedFactor(model, *each) for each in zip(program.oracles, firsts, strict=True)]
        self.totals = np.zeros(starts[-1])
        self.totals[starts[:-1]] = 1
        self.links = self._links(len(program.costs))
        costs = np.array([each.oracle.cost(each.answer) for each in self._factors])
        self._penalty = _WIDEST_BOX * (largest_size(np.append(program.costs, costs)) or 1.0)
        self._first_breach, self._unit, self._width = len(program.costs), unit, unit
        self._pulls = itertools.cycle(unit * _PULLS)
        self._answers: dict[bytes, int] = {}  # each column's rows, and their number, in the columns' order
        self.work = sum(_CALL_WORK + _LABEL_WORK * each.columns.size for each in self._factors)

    @property
    def num_terms(self) -> int:
        """In the answers' columns."""
        return sum(self._answers.values())

    def open(self, simplex: Simplex) -> None:
        """Add two columns that break each row, one in each direction, and a first answer of each factor."""
        for row, coefficient in itertools.product(range(len(self.totals)), (1.0, -1.0)):
            simplex.add_column(0.0, np.array([self._first_row + row]), coefficient)
        self.add_answers(simplex)

    def begin_node(self, simplex: Simplex, multipliers: Floats) -> None:
        """Drop the least promising answers if there are many, and put a small box around the multipliers."""
        most = _ANSWERS_PER_ROW * len(self.totals)
        if len(self._answers) > 2 * most:
            is_kept = simplex.drop_columns(self._first_breach + 2 * len(self.totals), most)
            self._answers = dict(itertools.compress(self._answers.items(), is_kept))
        self._width = _FIRST_BOX * self._unit
        self.centre(simplex, multipliers)

    def centre(self, simplex: Simplex, multipliers: Floats) -> None:
        """Move the box to these multipliers of all the rows."""
        if self._factors:
            costs = self._width + multipliers[self._first_row :, None] * [1, -1]
            costs[self.totals > 0] += self._penalty * len(self.totals)  # a mixture's weights do add up
            simplex.set_costs(self._first_breach, costs.ravel())

    def widen(self, point: Floats) -> bool:
        """Enlarge the next box if a row is broken at the optimum within this one, and say whether so."""
        breaches = point[self._first_breach :][: 2 * len(self.totals)]
        if breaches.max(initial=0) < _UNBROKEN or self._width > self._penalty:
            return False
        self._width *= _BOX_GROWTH
        return True

    def minima(self, multipliers: Floats, high: Bools, toward: Floats | None = None) -> list[float]:
        """Each factor's term of the bound, at a node whose columns have these upper limits.

        A label that the node rules out is only made dear, which keeps the bound valid, and spares users' code
        infinities that their model does not have. With `toward`, the answers are instead drawn to that point.
        """
        minima, pull = [], 0 if toward is None else next(self._pulls)
        for each in self._factors:
            check_time()
            prices = np.where(each.has_row, -multipliers[each.rows], 0) + each.forbidden
            if toward is not None:
                prices -= pull * toward[each.columns]
            dear = self._penalty + 2 * largest_size(prices)
            least, each.answer = each.oracle.minimize(np.where(high[each.columns], prices, prices + dear))
            minima.append(least)
        return minima

    def add_answers(self, simplex: Simplex, multipliers: Floats | None = None, noise: float = 0.0) -> bool:
        """Make columns of the last answers, or of those that gain at these multipliers. Says if any."""
        count = len(self._answers)
        for each in self._factors:
            rows, cost = each.answer_rows(), each.oracle.cost(each.answer)
            worth = math.inf if multipliers is None else multipliers[rows].sum() - noise
            if cost < worth and rows.tobytes() not in self._answers:
                simplex.add_column(cost, rows)
                self._answers[rows.tobytes()] = len(rows)
        return len(self._answers) > count

    def votes(self, num_columns: int) -> Ints:
        """For each of the programme's columns, how many of the last answers take it."""
        return np.bincount(join([each.answer_labels() for each in self._factors]), minlength=num_columns)

    def is_proved_empty(self, high: Bools) -> bool:
        """Whether a factor whose last answer left the node's labels has no labelling within them."""
        return any(
            each.oracle.minimize(np.where(high[each.columns], each.forbidden, np.inf))[0] == math.inf
            for each in self._factors
            if each.strays(high)
        )

    def _links(self, num_columns: int) -> Any:
        from scipy.sparse import csr_array  # slow to import

        rows: Ints = join([each.rows[each.has_row] for each in self._factors]) - self._first_row
        columns = join([each.columns[each.has_row] for each in self._factors])
        return csr_array((-np.ones(len(rows)), (rows, columns)), (len(self.totals), num_columns))
