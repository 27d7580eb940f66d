"""The commands that take a model: `map`, `marginals`, `info` and `convert`."""

import datetime
import json

import numpy as np
import pytest
from sample_files import WCSP, energies

import dualmrf as dm


def test_map_prints_and_writes(run, tmp_path):
    code, out, _ = run("map", "a.uai", "--output", "a.MAP", "--plot", "a.png", "--json")
    result = json.loads(out)
    assert (code, result["status"], result["labels"]) == (0, "optimal", [0, 1])
    assert result["energy"] == pytest.approx(-np.log(3))
    assert (tmp_path / "a.MAP").read_text() == "MPE\n2 0 1\n"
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


@pytest.mark.parametrize("command", [["map"], ["marginals"], ["info"], ["convert", "b.mrf"]])
@pytest.mark.parametrize("name", ["a.uai.evid", "a.evid"])
def test_evidence_beside_the_model_is_mentioned_unless_used(run, tmp_path, command, name):
    arguments = command[0], "a.uai", *command[1:]
    assert "not used" not in run(*arguments)[2]
    (tmp_path / name).write_text("1 0 1")
    assert f"{name} was not used" in run(*arguments)[2]
    assert "not used" not in run(*arguments, "--evidence", name)[2]


def test_a_masked_grid_lists_only_its_variables(run, tmp_path):
    unary = -np.log([[[0.5, 0.5], [0.25, 0.75]], [[0.875, 0.125], [0.375, 0.625]]])
    dm.write(dm.grid(unary, weights=0, mask=[[False, True], [True, True]]), "a.mrf")
    assert run("map", "a.mrf", "-o", "a.MPE")[0] == run("marginals", "a.mrf", "-o", "a.MAR")[0] == 0
    assert (tmp_path / "a.MPE").read_text() == "MPE\n3 1 0 1\n"
    numbers = np.loadtxt(tmp_path / "a.MAR", skiprows=1)
    assert numbers == pytest.approx([3, 2, 0.25, 0.75, 2, 0.875, 0.125, 2, 0.375, 0.625])


def test_names_that_json_has_no_type_for_are_printed_as_text(run):
    model = dm.Model([2, 2])
    model.set_names([datetime.date(2020, 2, 29), ("x", np.inf)])
    dm.write(model, "a.mrf")
    assert json.loads(run("map", "a.mrf", "--json")[1])["variable_names"] == ["2020-02-29", ["x", "inf"]]


def test_info_and_convert(run, tmp_path):
    (tmp_path / "b.wcsp").write_text(WCSP)
    assert run("convert", "b.wcsp", "b.mrf")[0] == run("convert", "b.mrf", "b.LG.gz")[0] == 0
    assert energies(dm.read("b.LG.gz")) == energies(dm.read("b.wcsp"))
    facts = json.loads(run("info", "b.mrf", "--json")[1])
    assert (facts["variables"], facts["factors"], facts["width"], facts["components"]) == (3, 3, 2, 1)
    assert "binary, pairwise" in run("info", "a.uai")[1] and run("convert", "a.uai", "a.uai")[0] == 2


def test_info_describes_a_fully_connected_model(run):
    model = dm.Model([2] * 5000)
    model.add_dense(range(5000))
    dm.write(model, "dense.mrf")
    assert json.loads(run("info", "dense.mrf", "--json")[1])["structure"] == "fully connected"


def test_commands_give_names(run):
    model = dm.Model([2, 2])
    model.set_names(["rain", "wind"], [["no", "yes"]] * 2)
    dm.write(model, "a.mrf")
    for command in ("map", "marginals"):
        answer = json.loads(run(command, "a.mrf", "--json")[1])
        assert (answer["variable_names"], answer["state_names"]) == (model.variable_names, model.state_names)
