"""Seeded stand-ins for the benchmark data, in the same layout, for a clone that has none."""

import gzip
import itertools
import lzma
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import dualmrf as dm

# These compare with answers or timings that were recorded on the real data, or need its particular problems.
NEED_REAL_DATA = {
    "accuracy", "certificates", "constraint_files", "dense_labels", "hard", "marginal_map", "optima",
    "parsing", "passes", "scan", "structures", "sweeps", "wide",
}  # fmt: skip


def write_stand_ins(folder):
    """Fill a folder that does not exist yet. It appears only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft = Path(parent, "draft")
        for write in _vision, _photographs, _horses, _letters, _chunks, _networks, _models, _cuts:
            write(draft, np.random.default_rng(0))
        draft.rename(folder)


def _at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _smooth(rng, shape, width):
    """Noise with a spread of 1, blurred along the first two axes."""
    noise = ndimage.gaussian_filter(rng.normal(size=shape), width, axes=(0, 1))
    return noise / noise.std()


def _bytes(values):
    return values.clip(0, 255).astype(np.uint8)


def _scene(rng, shape):
    """A textured blob on a textured ground, and its mask."""
    distance = np.hypot(*(np.indices(shape).T / shape - 0.5).T)
    mask = distance + 0.05 * _smooth(rng, shape, shape[0] / 15) < 0.28
    colours = np.array([[90, 130, 100], [150, 110, 90]]) + rng.normal(0, 15, (2, 3))
    texture = 15 * _smooth(rng, (*shape, 3), shape[0] / 40) + 5 * rng.normal(size=(*shape, 3))
    return _bytes(colours[1 * mask] + texture), mask


def _vision(folder, rng):
    for name, shape, labels in ("tsukuba", (288, 384), 16), ("teddy", (375, 450), 60):
        right = 128 + 40 * _smooth(rng, (*shape, 3), 2)
        depths = _smooth(rng, (*shape, 6), 30).argmax(axis=-1) * (labels - 1) // 5
        rows, columns = np.indices(shape)
        left = right[rows, (columns - depths).clip(0)] + 6 * rng.normal(size=right.shape)
        for side, image in ("L", left), ("R", right):
            Image.fromarray(_bytes(image)).save(_at(folder / "vision" / f"{name}-im{side}.png"))
    photographs = _bytes(
        128 + 40 * _smooth(rng, (283, 376, 1, 3), 4) + 12 * _smooth(rng, (283, 376, 5, 3), 3)
    )
    allowed = np.ones((283, 376, 5), bool)
    for label in range(5):
        allowed[100:130, 70 * label + 20 : 70 * label + 50] = np.arange(5) == label
    np.savez(folder / "vision" / "family.npz", photographs=np.moveaxis(photographs, 2, 0), allowed=allowed)


def _photographs(folder, rng):
    rows = ["name,x0,y0,x1,y1"]
    for name in "blob1", "blob2", "blob3":
        image, mask = _scene(rng, (450, 600))
        Image.fromarray(image).save(_at(folder / "grabcut" / "images" / f"{name}.jpg"))
        Image.fromarray(mask).convert("L").save(_at(folder / "grabcut" / "masks" / f"{name}.png"))
        ((y, x),) = ndimage.find_objects(1 * ndimage.binary_dilation(mask, iterations=10))
        rows.append(f"{name},{x.start},{y.start},{x.stop},{y.stop}")
    (folder / "grabcut" / "boxes.csv").write_text("\n".join(rows))


def _horses(folder, rng):
    logits = {}
    for name in (f"horse{number:03d}" for number in range(1, 329)):
        image, mask = _scene(rng, (80, 104))
        Image.fromarray(image).save(_at(folder / "horses" / "images" / f"{name}.png"))
        Image.fromarray(mask).convert("L").save(_at(folder / "horses" / "masks" / f"{name}.png"))
        logits[name] = 6 * mask.reshape(10, 8, 13, 8).mean(axis=(1, 3)) - 3 + rng.normal(size=(10, 13))
    np.savez(folder / "horses" / "network_logits.npz", **logits)
    for split, names in ("train", [*logits][:200]), ("test", [*logits][200:]):
        (folder / "horses" / f"{split}.txt").write_text("\n".join(names))


def _markov_chain(rng, states, length):
    successors = rng.integers(states, size=(states, 4))
    choices = rng.integers(4, size=length)
    return np.array([*itertools.accumulate(choices, lambda state, choice: successors[state, choice])])


def _letters(folder, rng):
    lengths = rng.integers(3, 13, 6000)
    labels = _markov_chain(rng, 26, lengths.sum())
    pixels = (rng.random((26, 16, 8)) < 0.25)[labels] ^ (rng.random((len(labels), 16, 8)) < 0.35)
    np.savez(
        folder / "letters.npz", pixels=1 * pixels, labels=labels, lengths=lengths, folds=np.arange(6000) % 10
    )


def _chunks(folder, rng):
    """A token is a word, a part of speech that is often wrong, and its tag."""
    phrases = _markov_chain(rng, 10, 130_000).tolist()
    tags = [
        "O" if phrase == 0 else f"{'I' if at else 'B'}-P{phrase}"
        for phrase in phrases
        for at in range(rng.integers(1, 4))
    ]
    kinds = np.unique(tags, return_inverse=True)[1]
    parts = np.where(rng.random(len(tags)) < 0.3, rng.integers(20, size=len(tags)), kinds)
    words = 20 * (rng.zipf(1.4, len(tags)) % 1000) + np.where(rng.random(len(tags)) < 0.5, parts, kinds)
    lines = [f"w{word} T{part} {tag}\n" for word, part, tag in zip(words, parts, tags, strict=True)]
    starts = [at for at, tag in enumerate(tags) if tag[0] != "I"][::12]
    sentences = ["".join(lines[begin:end]) for begin, end in itertools.pairwise(starts)]
    for split, own in ("train", sentences[2000:]), ("test", sentences[:2000]):
        _at(folder / "conll2000" / f"{split}.txt.xz").write_bytes(
            lzma.compress("\n".join(own).encode(), preset=0)
        )


def _networks(folder, rng):
    for count in 40, 200:
        blocks = ["network stand_in {\n}"]
        blocks += [f"variable v{at} {{\n  type discrete [ 3 ] {{ a, b, c }};\n}}" for at in range(count)]
        for at in range(count):
            parents = [f"v{each}" for each in rng.permutation(range(max(at - 6, 0), at))[:2]]
            rows = [
                (f"  ({', '.join(states)}) " if parents else "  table ")
                + ", ".join(map(str, rng.dirichlet([2] * 3)))
                + ";"
                for states in itertools.product("abc", repeat=len(parents))
            ]
            given = f" | {', '.join(parents)}" if parents else ""
            blocks += [f"probability ( v{at}{given} ) {{", *rows, "}"]
        _at(folder / "networks" / f"random{count}.bif.gz").write_bytes(
            gzip.compress("\n".join(blocks).encode())
        )


def _models(folder, rng):
    models = {
        f"glass{side}": dm.grid(
            rng.normal(size=(side, side, 2)), weights=2 * rng.normal(size=(2, side, side)), periodic=True
        )
        for side in (8, 20)
    }
    for count, labels, order in (60, 4, 2), (80, 2, 3), (150, 5, 2):
        models[f"random{count}"] = model = dm.Model([labels] * count)
        scopes = [(rng.integers(count) + rng.permutation(6)[:order]) % count for _ in range(2 * count)]
        model.add_factor(scopes, rng.normal(size=(len(scopes), *[labels] * order)))
    for name, model in models.items():
        dm.write(model, _at(folder / "map" / "random" / f"{name}.uai"))
    rows = ["model\tbest_energy", *(f"map/random/{name}.uai\tnan" for name in models)]
    (folder / "map.tsv").write_text("\n".join(rows))
    (folder / "marginals.tsv").write_text("\n".join(row for row in rows if "glass20" not in row))  # too wide


def _cuts(folder, rng):
    for count, share in (250, 0.1), (800, 0.06):
        edges = np.argwhere(np.triu(rng.random((count, count)) < share, 1)) + 1
        table = np.column_stack([edges, np.ones(len(edges))])
        np.savetxt(
            _at(folder / "max_cut" / f"random{count}.txt"),
            table,
            "%d",
            header=f"{count} {len(edges)}",
            comments="",
        )
    (folder / "max_cut.tsv").write_text(
        "graph\tbest_cut\nmax_cut/random250.txt\tnan\nmax_cut/random800.txt\tnan"
    )
