"""`dualmrf train` and `dualmrf predict` on CoNLL files as people save them."""

import json
import re
from pathlib import Path

import pytest

import dualmrf as dm
from dualmrf.formats.conll import ColumnFile
from dualmrf.learning.entities import entities
from dualmrf.learning.token_features import token_features

TEXT = """\
Ann NNP B-PER
Lée NNP I-PER
left VBD O
Rome NNP B-LOC

# # O
5 CD O
to TO O
Ann NNP B-PER
"""
ROWS = [[line.split() for line in block.splitlines()] for block in TEXT.split("\n\n")]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", " \r\n").rstrip(),
        TEXT.replace(" ", "\t").replace("\n\n", "\n\t\t\n\n"),
        TEXT.replace(" ", " \t  "),
        "-DOCSTART- -X- O\n\n" + TEXT,
        "# id=1 of 2\n# my corpus\n" + TEXT.replace("\n\n", "\n\n# text = # 5 to Ann\n"),
        re.sub(r"\S+", r'"\g<0>"', TEXT).replace(" ", "\t"),
        "Word POS Tag\n" + TEXT,
    ],
)
def test_untidy_files_read_like_a_clean_one(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert [[token.fields for token in tokens] for tokens in ColumnFile(tmp_path / "a.txt").sentences] == ROWS


def test_entities_in_every_scheme():
    wanted = [("x", 0, 2), ("x", 2, 3), ("y", 4, 5)]
    for tags in "B-x I-x B-x O B-y", "I-x I-x B-x O I-y", "B-x E-x S-x O S-y", "B-x L-x U-x O U-y":
        assert list(entities(tags.split())) == wanted
    assert list(entities(["B-x", "I-y", "I-y"])) == [("x", 0, 1), ("y", 1, 3)]


def test_features_that_saved_taggers_depend_on():
    first, second = token_features(["McD's", "2x"], ["N", "V"])
    assert token_features(["Le\u0301e"]) == token_features(["Lée"])
    assert len(first) == len(second) == 37
    wanted = {"word": "McD's", "suffix 3": "d's", "shape -1++": " |XxX'x|9x", "lower 0+": "mcd's|2x"}
    assert first.items() >= (wanted | {"column 1 1": "V", "lower and column 1 1": "mcd's|V"}).items()


def test_training_tagging_and_scoring(run):
    Path("train.txt").write_text(TEXT, "utf-8")
    code, out, _ = run("train", "train.txt", "-o", "a.crf", "--l2", "0.1", "--json")
    assert code == 0 and json.loads(out)["allowed"] == "BIO"
    assert dm.CRF.load("a.crf").predict_single(token_features(["to", "Ann"], ["TO", "NNP"])) == ["O", "B-PER"]

    Path("test.txt").write_text(TEXT.replace("I-PER", "B-LOC"), "utf-8")
    scores = json.loads(run("predict", "a.crf", "test.txt", "--json")[1])
    assert [scores[name] for name in ("accuracy", "precision", "recall", "f1")] == [
        7 / 8,
        2 / 3,
        2 / 4,
        4 / 7,
    ]
    assert scores["kinds"]["LOC"] == {"precision": 1, "recall": 0.5, "f1": 2 / 3, "entities": 2}

    Path("bare.txt").write_text("\n".join(line.rpartition(" ")[0] for line in TEXT.split("\n")), "utf-8")
    assert "--output" in run("predict", "a.crf", "bare.txt")[2]
    assert run("predict", "a.crf", "bare.txt", "-o", "out.txt")[0] == 0
    assert Path("out.txt").read_text("utf-8") == TEXT
    assert "--overwrite" in run("predict", "a.crf", "bare.txt", "-o", "out.txt")[2]
    assert "already uses" in run("predict", "a.crf", "bare.txt", "-o", "bare.txt", "--overwrite")[2]


def test_conllu_keeps_its_form(run):
    lines = "# text = du New York", "1-2\tdu", "1\tde", "2\tle", "3\tNew York"
    tags = "", "_", "ADP", "DET", "PROPN"
    rows = [
        line + f"\t_\t{tag}\t_\t_\t0\troot\t_\t_" * bool(tag) for line, tag in zip(lines, tags, strict=True)
    ]
    text = "\n".join(rows) + "\n\n"
    Path("a.conllu").write_text(text)
    Path("b.conllu").write_text(text.replace("ADP", "_").replace("DET", "_"))
    assert run("train", "a.conllu", "-o", "a.crf")[0] == 0
    out = run("predict", "a.crf", "b.conllu", "-o", "c.conllu", "--json")[1]
    assert json.loads(out) == {"sentences": 1, "tokens": 3, "accuracy": 1}
    assert Path("c.conllu").read_text() == text


@pytest.mark.parametrize(
    ("text", "words", "code", "message"),
    [
        (TEXT.replace("to TO", "to"), "", 2, "line 8 has 2 columns, but most have 3"),
        (TEXT.replace(" ", ","), "", 2, "has one column"),
        ("\n\n", "", 2, "holds no tokens"),
        (TEXT, "--columns 1,3", 2, "--columns others"),
        (TEXT, "--pixels 9", 2, "--pixels is for pictures"),
        (TEXT, "b.txt", 2, "a tagger learns from one CoNLL file"),
        (TEXT.replace("B-LOC", "I-LOC"), "--allowed BIO", 2, "line 4 breaks BIO"),
        (TEXT.replace("B-LOC", "I-LOC"), "", 0, "line 4 of a.txt breaks BIO"),
    ],
)
def test_what_is_wrong_is_named(text, words, code, message, run):
    Path("a.txt").write_text(text, "utf-8")
    ended, _, err = run("train", "a.txt", "-o", "a.crf", *words.split())
    assert ended == code and message in err
