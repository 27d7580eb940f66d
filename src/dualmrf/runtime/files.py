"""Writing a file so that a failure never damages the one that was there."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


class FormatError(ValueError):
    """A file does not hold what its format demands. The message names the file."""

    def __init__(self, path: PathLike, problem: str = "") -> None:
        super().__init__(f"{path}: {problem}" if problem else path)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft path with the same name. If the block succeeds, the draft takes the file's place."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/stdout: nothing to replace
        yield Path(path)
        return
    target = Path(path).resolve()
    check_destination(path)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft = Path(folder) / Path(path).name
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def check_destination(path: PathLike, suffixes: tuple[str, ...] = ()) -> None:
    """Refuse a path that cannot become a file, so that callers can fail before they do the work."""
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(suffixes)}")
    if Path(path).is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
