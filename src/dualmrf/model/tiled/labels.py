"""The labels of tiles, which are kept compressed: a smooth volume takes a few bits in a hundred cells."""

import uuid
import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from dualmrf.model.tiled.tiling import Tiling
from dualmrf.runtime.arrays import Ints
from dualmrf.runtime.chunked import dask_array


class Packed(NamedTuple):
    """One tile's labels, with -1 outside the mask."""

    data: bytes
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, labels: Ints) -> Self:
        """From labels in the tile's shape."""
        return cls(zlib.compress(labels.tobytes(), 1), labels.shape, labels.dtype.str)

    def unpack(self) -> Ints:
        """The labels in the tile's shape, as a new array."""
        return np.frombuffer(bytearray(zlib.decompress(self.data)), self.dtype).reshape(self.shape)

    def flat(self) -> Ints:
        """The labels as a tile's model takes them."""
        return np.maximum(self.unpack().ravel(), 0, dtype=np.int64)


def lazy_blocks(function: Any, rows: list[Any], tiling: Tiling, dtype: Any, width: int | None = None) -> Any:
    """The Dask array whose chunks are function(value), for a value or a handle per tile.

    With a `width`, it has one more axis, of that length.
    """
    from dask.task_spec import DataNode, Task, TaskRef

    name, extra = f"tiles-{uuid.uuid4().hex}", () if width is None else (width,)
    graph = {}
    for place, row in zip(np.ndindex(tiling.counts), rows, strict=True):
        key = (name, *place, *(0 for _ in extra))
        graph[key] = Task(key, function, row if isinstance(row, TaskRef) else DataNode(None, row))
    return dask_array().Array(graph, name, (*tiling.chunks, *((each,) for each in extra)), dtype)
