"""`minimize` on a tiled grid: the choice of route, the start, and labels that outlive the run."""

from collections.abc import Mapping
from typing import Any

from dualmrf.certificate.results import Result
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.map.method import Method, check_call
from dualmrf.map.tiles.areas import search_prices
from dualmrf.map.tiles.ascent import solve_by_messages
from dualmrf.map.tiles.checkpoints import Checkpoint
from dualmrf.map.tiles.merging import solve_by_merging
from dualmrf.map.tiles.search import TiledSearch
from dualmrf.model.tiled.evaluation import Sum, evaluate_labels
from dualmrf.model.tiled.grid import TiledGrid
from dualmrf.model.tiled.labels import Packed
from dualmrf.runtime.files import PathLike
from dualmrf.runtime.run import Limits, Run, Status
from dualmrf.runtime.workers import Cluster, workers_for

_GRACE = 2.0  # seconds past a limit or Ctrl-C, in which the labels are evaluated and fetched
_MOST_FETCHED = 50e6  # bytes of compressed labels


def auto(search: TiledSearch, *, checkpoint: PathLike | None = None) -> None:
    """Merging where little stays in doubt, and otherwise messages and moves."""
    search.method = "graph-cut" if search.model.max_labels == 2 else "auto"
    solve_by_merging(search)
    search.method = "trws"
    solve_by_messages(search, has_moves=True)


def trws(search: TiledSearch, *, checkpoint: PathLike | None = None) -> None:
    """Messages alone."""
    solve_by_messages(search, has_moves=False)


METHODS = {"auto": Method(auto), "trws": Method(trws)}


def minimize_tiles(
    model: TiledGrid, method: str, run: Run, client: object, start: Any, options: Mapping[str, Any]
) -> Result:
    """The arguments are those of `minimize`."""
    check_tiled_call(method, METHODS, options)
    folder = options.get("checkpoint")
    checkpoint = None if folder is None else Checkpoint.at(folder)
    search = TiledSearch(model, run, method, workers_for(client, run), checkpoint)
    with run:
        if start is not None:
            _offer(search, start.labels if isinstance(start, Result) else start)
        run.check_limits()
        if model.areas:
            search_prices(search, METHODS[method].solve)
        METHODS[method].solve(search)
    is_overdue = run.status in (Status.TIME_LIMIT, Status.INTERRUPTED)
    with Run(Limits(time_limit=_GRACE if is_overdue else None, threads=run.limits.threads)) as epilogue:
        search.workers.run = epilogue
        _secure_labels(search)
    return search.result()


def check_tiled_call(method: str, methods: Mapping[str, Method], options: Mapping[str, object]) -> None:
    """Refuse a method or an option that tiles do not have."""
    if method not in methods:
        raise UnsupportedModelError(
            f"a grid of Dask or Zarr arrays takes the methods {' and '.join(methods)}, not {method!r}; "
            "model.compute() loads one that fits in memory"
        )
    check_call(method, methods, options)


def _offer(search: TiledSearch, labels: Any) -> None:
    found = evaluate_labels(search.model, search.workers, labels)
    search.offer_blocks(
        found.labels, Sum(found.energy + search.model.area_cost(found.counts), found.magnitude)
    )


def _secure_labels(search: TiledSearch) -> None:
    """Labels that compress well come to the client, and then need neither the cluster nor its history."""
    workers = search.workers
    if search.blocks is None:
        _offer(search, search.model.cheapest_labels())
    if isinstance(workers, Cluster) and (blocks := search.blocks):
        sizes = workers.gather(workers.keep_rows(_packed_size, [(each,) for each in blocks]))
        if sum(sizes) <= _MOST_FETCHED:
            search.replace_blocks(workers.gather(blocks))


def _packed_size(labels: Packed) -> int:
    return len(labels.data)
