"""CoNLL-2000 chunking with the 19 attribute templates of CRFsuite's benchmark."""

import lzma

from benchmarks.common import DATA

FOLDER = DATA / "conll2000"
WORD, TAG = 0, 1
TEMPLATES = (
    [(WORD, (i,)) for i in range(-2, 3)]
    + [(WORD, (i, i + 1)) for i in (-1, 0)]
    + [(TAG, tuple(range(i, i + n))) for n in (1, 2, 3) for i in range(-2, 4 - n)]
)


def _attributes(rows: list[list[str]], at: int) -> list[str]:
    found = [
        f"{number}=" + "|".join(rows[at + offset][column] for offset in offsets)
        for number, (column, offsets) in enumerate(TEMPLATES)
        if at + offsets[0] >= 0 and at + offsets[-1] < len(rows)
    ]
    return found + ["first"] * (at == 0) + ["last"] * (at == len(rows) - 1)


def load(split: str) -> tuple[list[list[list[str]]], list[list[str]]]:
    """Each sentence's attributes per token, and its chunk labels; split is train or test."""
    text = lzma.decompress((FOLDER / f"{split}.txt.xz").read_bytes()).decode()
    sentences = [[line.split() for line in block.splitlines()] for block in text.strip().split("\n\n")]
    attributes = [[_attributes(rows, at) for at in range(len(rows))] for rows in sentences]
    return attributes, [[row[2] for row in rows] for rows in sentences]
