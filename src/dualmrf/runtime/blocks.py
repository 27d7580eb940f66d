"""Reading lazy arrays: in blocks that are worth a task, and whole only if they fit."""

import math
from collections.abc import Collection
from typing import Any

from dualmrf.runtime.chunked import as_dask, dask_array, is_lazy
from dualmrf.runtime.memory import require_memory

_USUAL_BLOCK, _LARGEST_BLOCK = 2**21, 2**24  # entries
_THIN = 16  # a block of fewer slices grows on, since many tiles would each take a sliver of it


def check_loadable(values: Any, name: str) -> None:
    """Raise TooLargeError if this is a Dask or Zarr array that does not fit in memory."""
    if is_lazy(values):
        require_memory(2 * values.nbytes, f"loading all of {name}")


def as_blocks(values: Any) -> Any:
    """A Dask array that has read nothing. A Zarr array's small chunks are read several at a time."""
    is_zarr = is_lazy(values) and hasattr(values, "store_path")
    return grouped(values) if is_zarr else as_dask(values, "auto")


def grouped(source: Any, apart: Collection[int] = ()) -> Any:
    """A Dask array whose blocks are whole chunks of the source, grouped along any axis but those `apart`."""
    block = list(map(min, source.chunks, source.shape))
    while short := [
        axis for axis, size in enumerate(block) if size < source.shape[axis] and axis not in apart
    ]:
        axis = min(short[::-1], key=block.__getitem__)
        if math.prod(block) >= (_LARGEST_BLOCK if block[axis] < _THIN else _USUAL_BLOCK):
            break
        block[axis] = min(2 * block[axis], source.shape[axis])
    return dask_array().from_array(source, tuple(block), name=False, fancy=False)
