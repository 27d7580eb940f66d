"""Grids in tiles, on local Dask clusters of single-threaded workers."""

import contextlib
import logging
import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import dualmrf as dm
from benchmarks.common import grid_of, tool

WEIGHT = 1.0  # of the binary volumes, whose noise is as large as their contrast


def waves(box):
    """A smooth field from -3 to 3, whose level sets are walls some twenty cells apart."""
    axes = np.ix_(*(np.arange(*each, dtype=np.float32) for each in box))
    return sum(np.sin(axis / period + period) for axis, period in zip(axes, (11, 13, 17), strict=True))


def noisy_chunk(block_info=None):
    box = block_info[None]["array-location"]
    noise = np.random.default_rng([begin for begin, _ in box]).standard_normal(
        np.ptp(box, axis=1), np.float32
    )
    return (waves(box) > 0) + noise


def noisy_volume(shape, chunk):
    import dask.array as da

    chunks = da.core.normalize_chunks(chunk, shape)
    return da.map_blocks(noisy_chunk, chunks=chunks, meta=np.zeros((0, 0, 0), np.float32))


def costs_of(noisy):
    return noisy.map_blocks(
        lambda x: np.stack([x**2, (x - 1) ** 2], -1) / 2, new_axis=3, chunks=(*noisy.chunks, (2,)), dtype="f4"
    )


def five_labels(side):
    truth = np.digitize(waves([(0, side)] * 3), [-1.2, -0.4, 0.4, 1.2])
    noise = np.random.default_rng(0).standard_normal((*truth.shape, 5), np.float32)
    return noise - (truth[..., None] == np.arange(5))


@contextlib.contextmanager
def cluster(workers, memory="2GB"):
    """Its workers have loaded their kernels."""
    import dask
    import dask.array as da
    from dask.distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "memory_limit": memory, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}),
        LocalCluster(
            n_workers=workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as local,
        Client(local) as client,
    ):
        dm.minimize(dm.grid(costs_of(noisy_volume((64,) * 3, 32)), weights=WEIGHT))
        dm.minimize(dm.grid(da.from_array(five_labels(48), 24), weights=0.3))
        yield client


def on_workers(client, unary, chunks):
    import dask.array as da
    from dask.distributed import wait

    array = client.persist(da.from_array(unary, chunks, name=False))
    wait(array)
    return array


def sent_bytes(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def timed(model, client=None, **keywords):
    """The result, and the seconds on the wall, in the workers, and in the client with its scheduler."""

    def clocks():
        workers = sum(client.run(time.process_time).values()) if client else 0
        return np.array([time.perf_counter(), workers, time.process_time()])

    before = clocks()
    result = dm.minimize(model() if callable(model) else model, client=client, **keywords)
    return result, clocks() - before


def timed_twice(*arguments, **keywords):
    """The second run. In the first, a virtual machine may spend most of the time finding fresh memory."""
    timed(*arguments, **keywords)
    return timed(*arguments, **keywords)


def row(name, result, seconds, reference=None):
    above = "" if reference is None else f"{(result.energy - reference) / abs(reference):+.1e}"
    return {
        "work": name,
        "energy / reference - 1": above,
        "gap": f"{result.gap / abs(result.energy):.1e}",
        "rounds": result.iteration,
        "wall, s": f"{seconds[0]:.1f}",
        "workers' CPU, s": f"{seconds[1]:.1f}" if seconds[1] else "",
        "client's CPU, s": f"{seconds[2]:.1f}",
    }


def tiled_cut():
    """a noisy binary 256³ volume, in memory and in tiles"""
    unary = costs_of(noisy_volume((256,) * 3, 128)).compute()
    for threads in 1, 2:
        whole, seconds = timed_twice(lambda: dm.grid(unary, weights=WEIGHT), threads=threads)
        yield row(f"in memory, {threads} thread(s)", whole, seconds)
    for workers in 1, 2:
        with cluster(workers) as client:
            for side in 128, 64:
                model = dm.grid(on_workers(client, unary, side), weights=WEIGHT)
                name = f"{(256 // side) ** 3} tiles, {workers} worker(s)"
                yield row(name, *timed_twice(model, client), whole.energy)


def tiled_labels():
    """more labels, against `auto` in memory for 10 s"""
    teddy, volume = tool("vision_energies").ENERGIES["teddy"](), five_labels(128)
    cases = {
        "5 labels, 128³, 8 tiles": (volume, 64, lambda unary: dm.grid(unary, weights=0.3)),
        "teddy, 16 tiles": (teddy.unary, (94, 113, -1), lambda unary: grid_of(teddy._replace(unary=unary))),
    }
    for name, (unary, chunks, make) in cases.items():
        whole, seconds = timed(make(unary), time_limit=10)
        yield row(f"{name.rpartition(',')[0]}, in memory", whole, seconds)
        for workers in 1, 2:
            with cluster(workers) as client:
                model = make(on_workers(client, unary, chunks))
                yield row(f"{name}, {workers} worker(s)", *timed(model, client), whole.energy)


def tiled_traffic():
    """bytes between two workers in a round of messages, with 5 labels in 8 tiles"""
    with cluster(2) as client:
        for side in 32, 64, 128:
            model, totals = dm.grid(on_workers(client, five_labels(side), side // 2), weights=0.3), {}

            def note(progress, totals=totals):
                totals.setdefault(progress.iteration, sum(client.run(sent_bytes).values()))

            dm.minimize(model, "trws", max_iterations=8, tol=0, callback=note)
            each = np.median(np.diff([totals[number] for number in range(1, 9)]))
            yield {
                "volume": f"{side}³",
                "MB per round": f"{each / 1e6:.2f}",
                "bytes per crossing edge": f"{each / (3 * side**2):.0f}",
                "bytes per cell": f"{each / side**3:.1f}",
            }


def tiled_failure():
    """a worker is killed in the middle"""
    cases = {
        "binary, 256³, 64 tiles": (
            lambda: dm.grid(costs_of(noisy_volume((256,) * 3, 64)), weights=WEIGHT),
            0,
        ),
        "5 labels, 96³, 8 tiles": (lambda: dm.grid(as_chunks(five_labels(96), 48), weights=0.3), 3),
    }
    for name, (make, iteration) in cases.items():
        with cluster(2) as client:
            calm, killed = dm.minimize(make()), []

            def kill(progress, killed=killed, iteration=iteration):
                if (
                    not killed
                    and progress.iteration >= iteration
                    and 2 * progress.tiles_done >= progress.tiles > 0
                ):
                    killed.append(min(client.run(os.getpid).values()))
                    os.kill(killed[0], signal.SIGKILL)

            result = dm.minimize(make(), callback=kill)
            yield {
                "work": name,
                "killed": bool(killed),
                "energy's change": result.energy - calm.energy,
                "undisturbed, s": f"{calm.seconds:.1f}",
                "with the kill, s": f"{result.seconds:.1f}",
            }


def as_chunks(unary, side):
    import dask.array as da

    return da.from_array(unary, side)


def tiled_billion(shapes=((1024, 384, 256), (1024,) * 3)):
    """Zarr to Zarr, two classes in chunks of 128³, on two workers of 2 GB each"""
    import dask.array as da

    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder, cluster(2) as client:
            source, target, peak = Path(folder) / "noisy.zarr", Path(folder) / "labels.zarr", [0]
            noisy_volume(shape, 128).to_zarr(source)
            processes = list(map(psutil.Process, client.run(os.getpid).values()))

            def watch(_, processes=processes, peak=peak):
                peak[0] = max(peak[0], *(each.memory_info().rss for each in processes))

            sent = sum(client.run(sent_bytes).values())
            model = dm.grid(costs_of(da.from_zarr(source)), weights=WEIGHT)
            result, seconds = timed(model, client, callback=watch)
            sent, began = sum(client.run(sent_bytes).values()) - sent, time.perf_counter()
            result.labels.to_zarr(target)
            yield {
                **row(f"{np.prod(shape):.3g} voxels", result, seconds),
                "workers' ns per voxel": f"{1e9 * seconds[1] / np.prod(shape):.0f}",
                "storing, s": f"{time.perf_counter() - began:.1f}",
                "largest worker, GB": f"{peak[0] / 1e9:.2f}",
                "between workers, MB": f"{sent / 1e6:.0f}",
            }
