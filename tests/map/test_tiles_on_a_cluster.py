"""Tiles and subproblems on the workers of a real cluster."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from reference import spin_glass
from tiled_grids import are_equal, noisy_costs, twins

import dualmrf as dm

pytestmark = pytest.mark.filterwarnings("ignore")  # Dask's own, about ports and sockets


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def many_labels():
    return twins(noisy_costs((60, 60), 16, 0.5), (30, 30, -1), dm.TruncatedLinear(3), 0.25)[1]


def test_a_cluster_gives_what_threads_do(client):
    binary = twins(noisy_costs((24, 24, 24)), 12, weights=0.5)[1]
    limited = binary.copy()
    limited.limit_area(1, 0, 5000)
    for model, keywords in (binary, {}), (binary, {"memory_limit": 2e6}), (limited, {}):
        here, there = dm.minimize(model, **keywords), dm.minimize(model, client=client, **keywords)
        assert (here.energy, here.lower_bound, here.status) == (there.energy, there.lower_bound, there.status)
        assert are_equal(here.labels, there.labels)
    here, there = (dm.marginals(binary, client=each, max_iterations=2) for each in (None, client))
    assert here.log_z_upper == there.log_z_upper
    assert are_equal(here.probabilities, client.compute(there.probabilities).result())


def test_the_current_client_is_used_and_its_errors_arrive(client):
    def poisoned(block):
        return block * np.nan if os.getpid() != parent else block

    parent = os.getpid()
    model = dm.grid(da.zeros((4, 4, 2), chunks=2).map_blocks(poisoned))
    assert dm.minimize(model).energy == 0
    with client.as_current(), pytest.raises(ValueError, match="is nan"):
        dm.minimize(model)


def test_a_subproblem_is_sent_once(client):
    model, sent = spin_glass(10, 3), []

    def solve(**keywords):
        return dm.minimize(model, "subgradient", max_iterations=4, **keywords).lower_bound

    def note(progress):
        sent.append({key for key in client.who_has() if str(key).startswith("_call-")})

    assert solve(executor=client.get_executor(), callback=note) == solve()
    assert sent[-1] and all(each == sent[-1] for each in sent[-3:])


def test_a_killed_worker_changes_nothing(client):
    def kill(progress):
        if progress.iteration >= 3 and not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has only the latter

    killed, calm = [], dm.minimize(many_labels())
    result = dm.minimize(many_labels(), client=client, callback=kill)
    assert killed and (result.energy, result.lower_bound) == (calm.energy, calm.lower_bound)
    assert are_equal(result.labels, calm.labels)
