"""`dualmrf segment` on Zarr stores: whole, by tiles, on clusters, and cut short."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
import zarr
from ome_stores import contents, noisy_case, write_ome

import dualmrf as dm
from dualmrf.cli.clusters import cluster_client
from dualmrf.cli.steps import Steps
from dualmrf.formats.store_writing import StoreDraft

IMAGE, LOGITS, CHANCES = noisy_case()
BYTES = np.rint(255 * CHANCES).astype(np.uint8)
SPACING = 2e-3, 5e-4, 5e-4
USUAL = "segment", "a.ome.zarr", "--probabilities", "p.zarr", "-o", "b.zarr"
TILES = *USUAL, "--tile", "16"


@pytest.fixture(scope="module")
def best():
    return dm.segment(IMAGE, probabilities=BYTES, spacing=SPACING)


@pytest.fixture(autouse=True)
def stores(run):
    write_ome("a.ome.zarr", IMAGE[None, None], "tczyx", levels=2, chunks=(1, 1, 10, 12, 32))
    write_ome("p.zarr", BYTES, "czyx", "0.5", chunks=(1, 10, 22, 9), shards=(2, 10, 22, 18))


def printed(outcome):
    code, out, err = outcome
    assert code == 0, err
    return json.loads(out)


def written(path="b.zarr"):
    return zarr.open_array(f"{path}/0", mode="r")[:, 0]


def test_a_small_store_takes_every_option_and_any_format(run, best):
    further = "--overlay", "o.zarr", "--write-probabilities", "q.zarr", "--write-uncertainty", "u.tif"
    assert printed(run(*USUAL, *further, "--json"))["energy"] == pytest.approx(best.energy)
    assert np.array_equal(written()[0], best.labels)
    assert [zarr.open_array(f"{name}.zarr/1").shape for name in "oq"] == [(1, n, 10, 11, 14) for n in (3, 2)]
    assert run(*USUAL[:-1], "b.tif")[0] == 0 and np.array_equal(tifffile.imread("b.tif"), 255 * best.labels)
    assert run("segment", "u.tif", "--labels", "b.zarr", "--mask", "b.zarr", "-o", "c.zarr")[0] == 0
    assert np.array_equal(zarr.open_array("c.zarr"), best.labels)


def test_tiles_write_what_the_whole_does(run, best):
    fields = printed(run(*TILES, "--json"))
    assert fields["status"] == "optimal" and fields["energy"] == pytest.approx(best.energy, rel=1e-6)
    assert fields["mL"]["1"] == pytest.approx(best.labels.sum() * np.prod(SPACING) / 1000)
    assert np.array_equal(written()[0], best.labels) and not Path("b.zarr.partial").exists()


def test_tiles_take_bare_arrays_beside_files_and_the_options(run):
    mask = np.indices(IMAGE.shape).sum(axis=0) > 15
    np.save("a.npy", IMAGE)
    zarr.save_array("l.zarr", LOGITS.astype(np.float16), zarr_format=2)
    zarr.save_array("m.zarr", 255 * mask.astype(np.uint8))
    command = (
        "segment a.npy --logits l.zarr --mask m.zarr --spacing 2,1,1 --neighbours 18 --smoothing 2 --json"
    )
    whole = printed(run(*command.split(), "-o", "b.npy"))
    tiled = printed(run(*command.split(), "-o", "b.zarr", "--tile", "24"))
    assert tiled["cells"] == whole["cells"] and np.array_equal(zarr.open_array("b.zarr"), np.load("b.npy"))
    assert tiled["energy"] == pytest.approx(whole["energy"], rel=1e-6)
    assert 0 < printed(run(*USUAL, "--tile", "32", "--area", ":500µm3", "--json"))["area"] <= 1000


@pytest.mark.parametrize("route", [(), ("--tile", "32")])
def test_a_mask_is_read_alike_whole_and_by_tiles(run, route):
    mask, command = np.indices(IMAGE.shape).sum(axis=0) > 15, (*USUAL, *route, "--mask", "m.zarr", "--json")
    zarr.create_array("m.zarr", data=mask + 1e-6)  # as resampling leaves it
    assert sum(printed(run(*command))["cells"].values()) == mask.sum()
    for outside, words in (0.3, "whole numbers"), (-1, "class numbers from 0"), (np.nan, "finite numbers"):
        zarr.create_array("m.zarr", data=np.where(mask, 1.0, outside), overwrite=True)
        code, _, err = run(*command)
        assert code == 2 and f"m.zarr: must hold {words}" in err


@pytest.mark.parametrize("route", [(), ("--tile", "32")])
def test_time_points_are_segmented_one_by_one(run, best, route):
    write_ome("a.ome.zarr", np.stack([IMAGE, IMAGE])[:, None], "tczyx", levels=2, chunks=(2, 1, 10, 22, 27))
    write_ome("p.zarr", np.stack([BYTES, BYTES[::-1]]), "tczyx", chunks=(1, 1, 10, 22, 27))
    fields = printed(run(*USUAL, *route, "--json"))
    assert fields["status"] == "optimal" and fields["cells"] == {"0": IMAGE.size, "1": IMAGE.size}
    assert fields["lower_bound"] <= fields["energy"] == pytest.approx(2 * best.energy, rel=1e-6)
    assert np.array_equal(written(), [best.labels, 1 - best.labels])
    assert (zarr.open_array("b.zarr/1")[:].sum(axis=0) == 1).all()


def test_a_folder_may_hold_stores(run, best):
    for name, folder in ("a.ome.zarr", "images"), ("p.zarr", "scores"):
        Path(folder).mkdir()
        Path(name).rename(Path(folder, name.replace("p.", "a.")))
    command = "segment", "images", "--probabilities", "scores", "-o", "out"
    assert run(*command)[0] == 0 and np.array_equal(written("out/a.ome.zarr")[0], best.labels)
    assert "--overwrite" in run(*command)[2] and run(*command, "--overwrite")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--tile 16 --inside 1=0", "--inside cannot be used on tiles"),
        ("--tile 16 --long-range 1", "--long-range cannot be used on tiles"),
        ("--tile 16 --overlay o.png", "--overlay cannot be used"),
        ("--tile 16 -o b.tif", "must end in .zarr"),
        ("--tile 16 --in-memory", "--in-memory cannot"),
        ("--tile 16 --time-limit 0", "no mask was written"),
        ("--scheduler nowhere", "--scheduler takes"),
        ("-o a.ome.zarr", "already uses"),
        ("-o a.ome.zarr/labels.zarr", "it lies in"),
        ("--probabilities p.zarr/s0 -o p.zarr/b.tif", "it lies in"),
        ("--probabilities p.zarr/s0 -o p.zarr", "it holds"),
        ("--write-uncertainty b.zarr/u.tif", "it lies in"),
    ],
)
def test_what_cannot_be_done_is_refused_and_changes_nothing(run, tmp_path, arguments, words):
    before = contents(tmp_path)
    code, _, err = run(*USUAL, *arguments.split())
    assert code == 2 and words in err and contents(tmp_path) == before
    assert not Path("b.zarr.partial").exists()


def test_a_large_store_goes_by_tiles_unasked(run):
    zarr.create_array("huge.zarr", shape=(10**4,) * 3, chunks=(5000,) * 3, dtype="u1")
    command = "segment", "huge.zarr", "--classes", "2", "-o", "b.zarr"
    assert "so large that it goes by tiles" in run(*command)[2]
    assert "of memory is free" in run(*command, "--in-memory")[2]


def test_an_interrupted_run_keeps_the_old_output_and_the_next_goes_on(run, best, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def notes():
        return {path: path.stat().st_ino for path in Path("b.zarr.partial").rglob("*.tile")}

    assert run(*USUAL, "--smoothing", "0")[0] == 0
    old = contents(Path("b.zarr"))
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "solving", lambda _, now: now.iteration > 0)
        code, _, err = run(*TILES)
        assert code == 130 and "the same command goes on" in err and contents(Path("b.zarr")) == old
        first = notes()
        zarr.open_array("p.zarr/s0")[:, 0, 0, 0] = BYTES[::-1, 0, 0, 0]
        assert "resuming" in run(*TILES)[2]
    assert len(first) == 4 and [path.name for path in first if notes()[path] != first[path]] == [
        "band-0.tile"
    ]
    with monkeypatch.context() as patch:
        patch.setattr(StoreDraft, "write", interrupt)
        assert run(*TILES)[0] == 130 and contents(Path("b.zarr")) == old
    other = dm.segment(IMAGE, probabilities=zarr.open_array("p.zarr/s0"), spacing=SPACING, smoothing=4)
    assert printed(run(*TILES, "--smoothing", "4", "--json"))["energy"] == pytest.approx(
        other.energy, rel=1e-6
    )
    assert np.array_equal(written()[0], other.labels) and not Path("b.zarr.partial").exists()


KILLED_WHILE_WRITING = """
import os, signal
from dualmrf.cli import main
from dualmrf.formats import store_writing

store_writing._shrink_chunk = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_killed_run_keeps_the_old_output(run, best):
    assert run(*USUAL, "--smoothing", "0")[0] == 0
    old = contents(Path("b.zarr"))
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, *TILES]).returncode == -signal.SIGKILL
    assert contents(Path("b.zarr")) == old
    assert "resuming" in run(*TILES)[2] and np.array_equal(written()[0], best.labels)
    assert not Path("b.zarr.partial").exists()


@pytest.mark.filterwarnings("ignore")  # Dask's own, about sockets
def test_a_local_cluster_is_private_serves_as_a_scheduler_and_ends(run, best, tmp_path):
    with cluster_client("local", 1, tmp_path / "scratch", []) as client:
        (worker,) = map(psutil.Process, client.run(os.getpid).values())
        sockets = [each for process in (psutil.Process(), worker) for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        fields = printed(run(*TILES, "--scheduler", client.scheduler.address, "--json"))
        assert fields["energy"] == pytest.approx(best.energy, rel=1e-6)
        assert np.array_equal(written()[0], best.labels) and worker.is_running()
        with (
            pytest.raises(ValueError, match="cannot see"),
            cluster_client(client.scheduler.address, None, tmp_path, [tmp_path / "elsewhere"]),
        ):
            pass
    assert not worker.is_running()
