"""The cache never runs damaged or outdated code, and installations can share its folder."""

import ast
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dualmrf
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.sources import sources_of

PACKAGE = Path(dualmrf.__file__).parent
DAY = 24 * 3600

SMALL_KERNEL = """
import logging, numpy as np
from dualmrf.runtime.arrays import group_by
logging.basicConfig(level="INFO")
assert group_by(np.array([1, 0, 1]), 2)[0].tolist() == [1, 0, 2]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALMRF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def double(number):
    return 2 * number


@pytest.fixture
def compiles(caplog):
    """Calls a kernel that this process has not seen, and says whether that took a compilation."""

    def call(number=21):
        caplog.clear()
        with caplog.at_level("INFO", "dualmrf.compile"):
            assert kernel(double)(number) == 2 * number
        return "compiling double" in caplog.text

    return call


class FailsWhenLoaded:
    def __reduce__(self):
        return pytest.fail, ("a damaged file was executed",)


DAMAGES = {
    "emptied": lambda good: b"",
    "cut short": lambda good: good[:-100],
    "zeroed block": lambda good: good[:1000] + bytes(500) + good[1500:],
    "other content after the checksum": lambda good: good[:32] + pickle.dumps(FailsWhenLoaded()),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_rebuilt(folder, compiles, damage):
    assert compiles()
    (file,) = folder.iterdir()
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert compiles()
    assert not compiles()


def test_one_file_cannot_pass_for_another(folder, compiles):
    compiles(1)
    compiles(1.5)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert compiles(1) and compiles(1.5)


def test_a_folder_that_cannot_be_made_is_no_error(folder, compiles):
    folder.touch()
    assert compiles() and compiles()


@pytest.mark.parametrize(
    ("days", "is_used", "is_kept"), [(29, False, True), (31, False, False), (31, True, True)]
)
def test_files_go_after_a_month_without_use(folder, compiles, days, is_used, is_kept):
    compiles(1)
    (file,) = folder.iterdir()
    then = time.time() - days * DAY
    os.utime(file, (then, then))
    if is_used:
        assert not compiles(1)
    compiles(1.5)
    assert file.exists() == is_kept


def compiles_in(installation):
    environment = os.environ | {"PYTHONPATH": str(installation)}
    ended = subprocess.run(
        [sys.executable, "-c", SMALL_KERNEL], env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return "compiling place_by_counting_sort" in ended.stderr


def test_two_versions_share_a_folder(tmp_path):
    this, other = PACKAGE.parent, tmp_path / "other"
    shutil.copytree(PACKAGE, other / "dualmrf")
    assert compiles_in(this)
    assert not compiles_in(other)
    with (other / "dualmrf/runtime/jit/compiler.py").open("ab") as file:  # several imports from the kernel
        file.write(b"# a later version\n")
    assert compiles_in(other)
    assert not compiles_in(this)
    assert not compiles_in(other)


@pytest.mark.parametrize(
    "statement",
    [
        "import dualmrf.runtime.clock as time",
        "from dualmrf.runtime.clock import (\n    clock,\n)",
        "from dualmrf.runtime import memory as space, clock as time",
        "from dualmrf.runtime import (\n    memory,  # (a remark)\n    clock,\n)",
        "if TYPE_CHECKING:\n    from dualmrf.runtime.clock import clock",
        "from dualmrf import optimize",
    ],
)
def test_each_form_of_import_is_followed(tmp_path, statement):
    (tmp_path / "user.py").write_text(statement)
    assert PACKAGE / "runtime" / "clock.py" in sources_of(tmp_path / "user.py")


def imported_files(file):
    """What Python's own parser and importer say that the file takes from the package."""
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"the cache does not follow the relative import in {file}"
            names.append(node.module)
            if PACKAGE.parent.joinpath(*node.module.split(".")).is_dir():
                names += [f"{node.module}.{each.name}" for each in node.names]
    specs = [importlib.util.find_spec(name) for name in names if name.partition(".")[0] == "dualmrf"]
    return {Path(spec.origin) for spec in specs if spec}


def test_every_import_in_the_package_is_followed():
    for file in PACKAGE.rglob("*.py"):
        assert imported_files(file) <= sources_of(file), file
