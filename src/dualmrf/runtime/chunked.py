"""Arrays that are read chunk by chunk: Dask's own, and Zarr's through Dask. Both are optional."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

Range = tuple[int, int]


def is_lazy(values: object) -> bool:
    """Whether this is a Dask or Zarr array, or xarray's wrapper of one. It imports none of them."""
    return _library(values) in ("dask", "zarr", "xarray") and getattr(values, "chunks", None) is not None


def _library(values: object) -> str:
    return type(values).__module__.partition(".")[0]


def dask_array() -> Any:
    """The module dask.array."""
    try:
        import dask.array
    except ImportError:
        raise ImportError("arrays in chunks need Dask: pip install 'dualmrf[dask]'") from None
    return dask.array


def as_dask(values: Any, chunks: Any = -1) -> Any:
    """A Dask array that has read nothing. A NumPy array is cut into `chunks`."""
    module = dask_array()
    values = values.data if _library(values) == "xarray" else values
    if isinstance(values, module.Array):
        return values
    return module.from_array(values, values.chunks if is_lazy(values) else chunks, name=False)


def windows(values: Any, ranges: Sequence[Sequence[Range]]) -> list[Any]:
    """Delayeds of values[a:b, c:d, ...] for each choice of one range per axis, in C order.

    Ranges may overlap. Only the overlaps are copied from other chunks.
    """
    array = as_dask(values, [tuple(np.diff([0, *(end for _, end in each)]).tolist()) for each in ranges])
    for axis, each in enumerate(ranges):
        if all(end == begin for (_, end), (begin, _) in itertools.pairwise(each)):
            array = array.rechunk({axis: tuple(end - begin for begin, end in each)}, method="tasks")
            continue
        slabs = [array[(slice(None),) * axis + (slice(*own),)] for own in each]
        array = dask_array().concatenate([slab.rechunk({axis: -1}, method="tasks") for slab in slabs], axis)
    return list(array.to_delayed().ravel())
