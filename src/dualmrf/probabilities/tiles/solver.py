"""The client's side of sum-product on tiles."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualmrf.certificate.round_off import log_z_error
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.map.method import Method
from dualmrf.map.tiles.rounds import Rounds, keep_tiles
from dualmrf.map.tiles.search import Unnamed
from dualmrf.map.tiles.solver import check_tiled_call
from dualmrf.model.tiled.evaluation import pick
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.tiled.labels import lazy_blocks
from dualmrf.probabilities.estimation import Marginals, MarginalsProgress
from dualmrf.probabilities.tiles.messages import Report, pass_messages, send_across
from dualmrf.runtime.chunked import dask_array
from dualmrf.runtime.run import Limits, Run, Status, check_number
from dualmrf.runtime.workers import Threads, workers_for

_USUAL_TOL = 1e-6  # in probability
_USUAL_ROUNDS = 200


class TiledEstimation:
    """Until a round is complete, the probabilities are the unary costs' own, and log Z is NaN."""

    def __init__(self, model: TiledGrid, run: Run, workers: Threads) -> None:
        self.model, self.run, self.workers = model, run, workers
        self.lower, self.upper = -math.inf, math.inf
        unary, inside = model.lazy_unary()
        masses = dask_array().exp(unary.min(axis=-1, keepdims=True) - unary.astype(float))
        inside = inside if inside is True else inside[..., None]
        self._estimate = dask_array().where(inside, masses / masses.sum(axis=-1, keepdims=True), 0), math.nan
        run.keep_informed(self.progress)

    def take(self, states: list[Any], reports: list[Report], is_bound: bool) -> None:
        """Add up a round, and call back. Stops the run if the callback asks, or on a proof that Z is 0."""
        log_z, lower, upper = (np.array(column) for column in list(zip(*reports, strict=True))[:3])
        blocks = pick(self.workers, states, "probabilities")
        lazy = lazy_blocks(np.asarray, blocks, self.model.tiling, float, self.model.max_labels)
        self._estimate = lazy, float(log_z.sum())
        if upper.min() == -math.inf:
            self.upper = -math.inf
            self.run.stop(Status.INFEASIBLE)
        self.lower = max(self.lower, float(lower.sum()) - log_z_error(float(np.abs(lower).sum())))
        if is_bound:
            self.upper = min(self.upper, float(upper.sum()) + log_z_error(float(np.abs(upper).sum())))
        self.run.iteration += 1
        self.run.record(self.progress())
        if self.run.notify(self.progress()):
            self.run.stop(Status.INTERRUPTED)

    def progress(self) -> MarginalsProgress:
        """What a callback is given."""
        probabilities, log_z = self._estimate
        figures = min(max(log_z, self.lower), self.upper), self.lower, self.upper
        return MarginalsProgress(probabilities, *figures, self.run.iteration, self.run.seconds)


def trw(estimation: TiledEstimation, *, rho: float | None = None) -> None:
    """By default ρ is 1 / directions, the most that gives a bound."""
    model, run, directions = estimation.model, estimation.run, max(len(estimation.model.tiling.offsets), 1)
    rho = 1 / directions if rho is None else rho
    check_number("rho", rho, 1e-3)
    tol = _USUAL_TOL if run.limits.tol is None else run.limits.tol
    limits = Limits(memory_limit=run.limits.memory_limit, threads=1)
    rounds = Rounds(model, estimation.workers, keep_tiles(model, estimation.workers, 16))
    due = list(range(model.tiling.size))
    while due:
        run.check_limits(_USUAL_ROUNDS)
        rounds.work(due, pass_messages, rho, tol, limits)
        reports = rounds.exchange(due, send_across, model.table, rho, tol)
        estimation.take(rounds.states, reports, rho * directions <= 1)
        due = [at for at, report in enumerate(reports) if report.is_due]


METHODS = {"auto": Method(trw), "trw": Method(trw)}


def marginals_of_tiles(
    model: TiledGrid, method: str, run: Run, client: object, options: Mapping[str, Any]
) -> Marginals:
    """The arguments are those of `marginals`."""
    check_tiled_call(method, METHODS, options)
    if model.areas:
        raise UnsupportedModelError("sum-product on tiles takes no limit on an area")
    estimation = TiledEstimation(model, run, workers_for(client, run))
    with run:
        run.check_limits()
        METHODS[method].solve(estimation, **options)
    progress = estimation.progress()
    run.record(progress)
    run.keep_informed(None)
    unknown: dict[str, Any] = dict.fromkeys(["marginal_error", "log_z_interval", "factors", "rho", "state"])
    return Marginals(
        **vars(progress), status=run.status, method="trw", history=run.history, naming=Unnamed(), **unknown
    )
