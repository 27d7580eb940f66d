"""The manual's examples run, its links lead somewhere, and its site builds."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import dualmrf as dm

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    assert len(names) > 2


def test_the_first_commands_run(run):
    echo, *commands = map(shlex.split, blocks(ROOT / "docs" / "commands.md", "sh")[0].splitlines())
    Path(echo[-1]).write_text(echo[1])
    assert [run(*command[1:])[0] for command in commands] == [0, 0]


def test_the_overview_names_everything():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in dm.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_site_builds_with_every_public_name(tmp_path):
    """Any warning fails it, such as for a page that the README does not list."""
    command = [
        sys.executable,
        "-m",
        "sphinx",
        "--fail-on-warning",
        "--quiet",
        "--conf-dir",
        "docs",
        ".",
        tmp_path,
    ]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    described = re.findall(
        r'id="(?:module-)?dualmrf\.([\w.]+)"', (tmp_path / "docs/api.html").read_text("utf-8")
    )
    assert {*dm.__all__, "torch.CRF", "optimize.frank_wolfe", "Result.lower_bound"} - set(described) == set()


def test_without_pytorch_its_layers_say_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "dualmrf.torch", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'dualmrf\[torch\]'"):
        import dualmrf.torch  # noqa: F401
