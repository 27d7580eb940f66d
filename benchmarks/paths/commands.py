"""The commands, each as a whole process. `dualmrf compile` is left out, since it has no input."""

import functools
import subprocess
import sys

import numpy as np
from PIL import Image

import dualmrf as dm
from benchmarks.paths.inputs import FOLDER, bayesian_file, blobs, grid, sentences


@functools.cache
def _folder(count):
    """With the inputs of all commands."""
    (folder := FOLDER / str(count)).mkdir()
    dm.write(grid(count, 3), folder / "grid.mrf")
    dm.write(grid(count, 3, 1), folder / "chain.mrf")
    bayesian_file(30).rename(folder / "network.bif")
    (folder / "rows.csv").write_text("v0,v9\n" + "yes,no\nno,\n" * (count // 2))
    tagged = ("".join(map("{} {}\n".format, *sentence)) for sentence in zip(*sentences(count), strict=True))
    (folder / "tagged.txt").write_text("\n".join(tagged))
    _write_pictures(folder, count)
    _write_stores(folder, count)
    return folder


def _write_pictures(folder, count):
    scores = blobs(count, 2)
    (folder / "chances").mkdir()
    np.save(folder / "chances" / "a.npy", 1 / (1 + np.exp(scores[..., 1])))
    for name, values in ("images", 40 * scores[..., 0] + 128), ("masks", 255 * (scores[..., 0] > 0)):
        (folder / name).mkdir()
        Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(folder / name / "a.png")


def _write_stores(folder, count):
    import zarr

    scores = blobs(count + 200, 2, 3).astype(np.float32)  # so that no side is taken for channels
    zarr.save_array(folder / "volume.zarr", scores[..., 0])
    zarr.save_array(folder / "logits.zarr", 2 * scores[..., 1])


def _run(folder, line):
    subprocess.run(
        [sys.executable, "-m", "dualmrf", *line.split()], cwd=folder, check=True, capture_output=True
    )


def _command(line, first=None):
    """`first` is a command whose output this one reads."""

    def prepare(count):
        if first:
            _run(_folder(count), first)
        return functools.partial(_run, _folder(count), line)

    return prepare


PATHS = {
    "dualmrf info": _command("info grid.mrf"),
    "dualmrf convert": _command("convert grid.mrf grid.LG"),
    "dualmrf map": _command("map grid.mrf"),
    "dualmrf marginals": _command("marginals grid.mrf -o grid.MAR"),
    "dualmrf marginal-map": _command("marginal-map chain.mrf -t 0 -t 10 -t 20"),
    "dualmrf query, that many rows": _command("query network.bif -t v29 --rows rows.csv -o found.csv"),
    "dualmrf segment": _command("segment images/a.png --probabilities chances/a.npy -o mask.png"),
    "dualmrf segment, Zarr in tiles": _command(
        "segment volume.zarr --logits logits.zarr --tile 32 -o labels.zarr --overwrite"
    ),
    "dualmrf learn-smoothing": _command("learn-smoothing images masks --probabilities chances"),
    "dualmrf train": _command("train images masks -o model.crf"),
    "dualmrf predict": _command(
        "predict brief.crf images -o found --overwrite", "train images masks -o brief.crf --max-iterations 3"
    ),
    "dualmrf train, CoNLL, 20 passes": _command("train tagged.txt -o tagger.crf --max-iterations 20"),
    "dualmrf predict, CoNLL": _command(
        "predict brief.crf tagged.txt -o found.txt --overwrite",
        "train tagged.txt -o brief.crf --max-iterations 3",
    ),
}
