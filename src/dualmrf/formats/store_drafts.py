"""Replacing a Zarr store only when the new one is whole, and only if it is one of ours.

The work for NAME.zarr lies beside it in NAME.zarr.partial, which one process holds at a time.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from dualmrf.formats.stores import METADATA, zarr_module
from dualmrf.runtime.files import PathLike, real_path

SIGNATURE = "dualmrf"  # the attribute of our stores, which lists the "members" that we wrote

_LOCK = "dualmrf.lock"
_NO_DATA = *METADATA, ".zattrs", ".zmetadata", ".DS_Store", "Thumbs.db"


def check_store_destination(path: PathLike) -> None:
    """Raise an error if a store cannot be written there, or would take the place of someone's files."""
    zarr, target = zarr_module(path), real_path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    if target.is_file() or target.is_symlink():
        raise FileExistsError(f"cannot write {path}: it is a file, and a Zarr store is a folder")
    if not target.exists() or not any(target.iterdir()):
        return
    try:
        node = zarr.open(target, mode="r")
        members = {*node.attrs[SIGNATURE]["members"], *_NO_DATA}
    except (ValueError, OSError, KeyError, TypeError):
        raise FileExistsError(f"cannot write {path}: dualmrf did not make that folder, so it stays") from None
    added = sorted(each.name for each in target.iterdir() if each.name not in members)
    if added := [name for name in added if not (isinstance(node, zarr.Array) and _is_chunk(name))]:
        raise FileExistsError(f"cannot write {path}: that would delete {added[0]}, which was added to it")


def _is_chunk(name: str) -> bool:
    return name == "c" or name.replace(".", "").isdecimal()


def work_folder(path: PathLike) -> Path:
    """Where the work for the store at `path` lies."""
    target = real_path(path)
    return target.with_name(f"{target.name}.partial")


class Workplace:
    """`draft` becomes the store. `notes` outlives a run that was cut short, and `scratch` does not."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.folder = path, work_folder(path)
        self.draft, self.notes, self.scratch = (self.folder / name for name in ("draft", "notes", "scratch"))
        self._target, self._old = real_path(path), self.folder / "old"

    def commit(self) -> None:
        """Put the draft in the store's place."""
        check_store_destination(self.path)  # again, since hours may have passed
        if self._target.exists():
            self._target.rename(self._old)
        self.draft.rename(self._target)

    def has_notes(self) -> bool:
        """Whether a run has left anything to resume from."""
        return any(each.is_file() for each in self.notes.rglob("*"))

    def forget_notes(self) -> None:
        """Say that there is nothing to resume."""
        shutil.rmtree(self.notes, ignore_errors=True)

    def tidy(self) -> None:
        """Folders cannot be exchanged in one step, so a run may have ended with the old store set aside."""
        if self._old.exists() and not self._target.exists():
            self._old.rename(self._target)
        for folder in self._old, self.draft, self.scratch:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def workplace_for(path: PathLike) -> Iterator[Workplace]:
    """Hold the store's work folder. Afterwards it is removed, unless it has notes to resume from."""
    check_store_destination(path)
    place = Workplace(path)
    with _holding(place.folder, path):
        place.tidy()
        try:
            yield place
        finally:
            place.tidy()
            if not place.has_notes():
                place.forget_notes()


@contextlib.contextmanager
def _holding(folder: Path, path: PathLike) -> Iterator[None]:
    """The system frees the lock of a process that was killed."""
    import locket  # which comes with Dask

    mark = folder / _LOCK
    folder.mkdir(exist_ok=True)
    if not mark.exists() and any(folder.iterdir()):
        raise FileExistsError(
            f"cannot write {path}: it needs the folder {folder}, which dualmrf did not make"
        )
    lock = locket.lock_file(mark, timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise FileExistsError(f"cannot write {path}: another run is writing it") from None
    try:
        yield
    finally:
        lock.release()
        if list(folder.iterdir()) == [mark]:
            shutil.rmtree(folder, ignore_errors=True)
