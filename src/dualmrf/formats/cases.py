"""A folder of images to segment, and each one's files in other folders, matched by name."""

import re
from collections import defaultdict
from pathlib import Path

from dualmrf.formats.folders import MASK_ENDINGS, is_picture, stem_of
from dualmrf.formats.stores import is_store
from dualmrf.runtime.files import has_suffix

_CHANNEL = re.compile(r"(.+)_\d{4}")  # nnU-Net's name for one channel of a case


class Folder:
    """The pictures, scans, arrays and Zarr stores in a folder, by their names without suffixes."""

    def __init__(self, path: Path, role: str = "", prefers_archives: bool = False) -> None:
        """A name may end in `_role`. nnU-Net saves scores as a .npz archive beside its label map."""
        self.path, self._endings = path, (*MASK_ENDINGS, f"_{role}")
        self._prefers_archives = prefers_archives
        self.files: dict[str, list[Path]] = defaultdict(list)
        self._by_any_case: dict[str, list[Path]] = defaultdict(list)
        for file in sorted(path.iterdir()):
            if is_picture(file, also=(".npz",)) or (is_store(file) and not file.name.startswith(".")):
                self.files[stem_of(file)].append(file)
                self._by_any_case[stem_of(file).casefold()].append(file)
        if not self.files:
            raise ValueError(f"{path} holds no pictures")

    def matches(self, name: str, but: list[Path]) -> list[Path]:
        """The files that best fit a case's name, other than its own images."""
        for ending in self._endings:
            found = self.files.get(name + ending) or self._by_any_case.get((name + ending).casefold(), [])
            if found := [file for file in found if file not in but]:
                return [
                    file for file in found if has_suffix(file, (".npz",)) == self._prefers_archives
                ] or found
        return []

    def file_for(self, name: str, but: list[Path]) -> Path:
        """The only one of `matches`, or else a ValueError."""
        found = self.matches(name, but)
        if not found:
            raise ValueError(f"{self.path} has no file for {name}")
        check_distinct(found)
        return found[0]


def check_distinct(files: list[Path]) -> None:
    """Refuse files whose names differ only in case or suffix."""
    named: dict[str, Path] = {}
    for file in files:
        if (first := named.setdefault(stem_of(file).casefold(), file)) != file:
            raise ValueError(f"{first} and {file} have the same name")


def cases_in(images: Folder, hints: list[Folder]) -> dict[str, list[Path]]:
    """{name: its image's files}. A file that is another's hint is no case.

    NAME_0000, NAME_0001, ... are the channels of one case if a hint is called NAME, and none NAME_0000.
    Otherwise they may be frames.
    """
    cases: dict[str, list[Path]] = defaultdict(list)
    for name, files in images.files.items():
        channel = _CHANNEL.fullmatch(name)
        is_channel = (
            channel
            and any(folder.matches(channel[1], files) for folder in hints)
            and not any(folder.matches(name, files) for folder in hints)
        )
        cases[channel[1] if channel and is_channel else name] += files
    used = {file for name, files in cases.items() for folder in hints for file in folder.matches(name, files)}
    return {name: files for name, files in cases.items() if not used.issuperset(files)}
