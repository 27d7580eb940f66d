"""A folder in which workers leave what they found out about each tile, for a later run to go on from."""

import hashlib
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from dualmrf.model.tiled.tile import Tile
from dualmrf.runtime.archives import read_archive, write_archive
from dualmrf.runtime.arrays import Array
from dualmrf.runtime.files import FormatError, PathLike

_KIND, _VERSION = "dualmrf tile", 1


class Note(NamedTuple):
    """One file. It counts only for a tile with the very same costs, so a stale one does no harm."""

    path: Path
    digest: str

    def read(self) -> dict[str, Array] | None:
        """None if it is missing, damaged, or of other costs."""
        try:
            header, arrays = read_archive(self.path, _KIND, _VERSION)
        except (FileNotFoundError, FormatError):
            return None
        return arrays if header.get("digest") == self.digest else None

    def write(self, **arrays: Array) -> None:
        """Replace the file in one step."""
        write_archive(self.path, _KIND, _VERSION, {"digest": self.digest}, arrays)


class Checkpoint(NamedTuple):
    """Every worker must see the folder under this name."""

    folder: Path
    prefix: str = ""  # of the files' names

    @classmethod
    def at(cls, folder: PathLike) -> Self:
        """Makes the folder if it is new."""
        Path(folder).mkdir(exist_ok=True)
        return cls(Path(folder).absolute())

    def note(self, stage: str, tile: Tile) -> Note:
        """The file of one stage's findings about a tile."""
        faces = tile.faces
        digest = hashlib.sha256(
            repr((tile.weights.shape, tile.offsets, tile.unary.dtype, faces.spans)).encode()
        )
        for array in (
            tile.unary,
            tile.weights,
            tile.lattice.table(),
            faces.cells,
            faces.weights,
            faces.is_tail,
        ):
            digest.update(np.ascontiguousarray(array).data)
        return Note(self.folder / f"{self.prefix}{stage}-{faces.number}.tile", digest.hexdigest())
