import csv
import os
from pathlib import Path

import pytest


class Data:
    """The benchmark data, which is not part of the project."""

    def __init__(self, folder):
        self.folder = folder

    def rows(self, table):
        with (self.folder / table).open() as file:
            return list(csv.DictReader(file, delimiter="\t"))

    def paths(self, row):
        return self.folder / row["model"], self.folder / row["evidence"] if row["evidence"] else None


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("DUALMRF_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the benchmark data: set DUALMRF_DATA")
    return Data(folder)
