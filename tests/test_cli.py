import json

import numpy as np
import pytest


def test_map_prints_and_writes(run, tmp_path):
    code, out, _ = run("map", "a.uai", "--output", "a.MAP", "--plot", "a.png", "--json")
    result = json.loads(out)
    assert (code, result["status"], result["labels"]) == (0, "optimal", [0, 1])
    assert result["energy"] == pytest.approx(-np.log(3))
    assert (tmp_path / "a.MAP").read_text() == "MAP\n2 0 1\n"
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "lower bound  -1.0986" in run("map", "a.uai")[1]


def test_an_infeasible_model_gives_valid_json(run, tmp_path):
    (tmp_path / "a.evid").write_text("2 0 0 1 0")
    result = json.loads(run("map", "a.uai", "--evidence", "a.evid", "--json")[1], parse_constant=pytest.fail)
    assert (result["status"], float(result["energy"])) == ("infeasible", np.inf)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["[red]missing.uai"], "[red]missing.uai: No such file"),
        (["a.uai", "--method", "icm"], "'icm'"),
        (["a.uai", "--evidence", "a.uai"], "line 1"),
        (["a.uai", "--output", "a.uai"], "already uses"),
        (["a.uai", "--output", "nowhere/a"], "does not exist"),
        (["a.uai", "--plot", "a.doc"], ".png"),
    ],
)
def test_errors_are_one_line_with_exit_code_2(run, arguments, message):
    code, out, err = run("map", *arguments)
    assert (code, out) == (2, "")
    assert message in err.splitlines()[-1]
