"""Versioned files of arrays: a zip of .npy members, and one of JSON. Nothing in them is ever executed."""

import json
import math
import zipfile
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dualmrf.runtime.arrays import Array
from dualmrf.runtime.files import FormatError, PathLike, replacing
from dualmrf.runtime.memory import TooLargeError, format_bytes, require_memory

_HEADER = "header.json"
_MOST_BYTES = 4 * 10**9  # that unpacking may add. We store arrays as they are, so ours can have any size.
_MEMORY_PER_JSON_BYTE = 20


def check_unpacked_size(path: PathLike, size: float) -> None:
    """Raise TooLargeError if a file that unpacks to `size` bytes is a bomb, or too much for the machine."""
    if size > Path(path).stat().st_size + _MOST_BYTES:
        raise TooLargeError(
            f"{path} unpacks to more than the limit, which is its own size plus {format_bytes(_MOST_BYTES)}"
        )
    require_memory(size, f"reading {path}")


def as_json(value: Any) -> str:
    """The value as JSON text, in which NumPy's arrays and scalars are lists and numbers."""
    return json.dumps(value, default=lambda each: np.asarray(each, getattr(each, "dtype", float)).tolist())


def write_archive(
    path: PathLike, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Array],
    deflated: Container[str] = (),
) -> None:  # fmt: skip
    """Write a header and named arrays, marked with a kind and a version. A failure leaves the old file.

    The arrays that `deflated` names are compressed, and must be far below the limit on what unpacking adds.
    """
    text = as_json({"format": kind, "version": version, **header})
    packing = zipfile.ZIP_DEFLATED if len(text) < _MOST_BYTES else zipfile.ZIP_STORED
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(_HEADER, text, packing)
        for name, array in arrays.items():
            archive.compression = zipfile.ZIP_DEFLATED if name in deflated else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: PathLike, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the named arrays of a file of this kind, and of this version or an earlier one."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_members(path, archive)
                header = _read_header(archive)
                _check_kind(path, header, kind, version)
                names = [name for name in archive.namelist() if name != _HEADER]
                return header, {name.removesuffix(".npy"): _read_array(archive, name) for name in names}
        except (FormatError, MemoryError):
            raise
        except Exception as error:  # zip, zlib, JSON and NumPy each raise their own
            raise FormatError(path, f"is not a {kind} file, or is damaged: {error}") from None


def _check_members(path: PathLike, archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    # zipfile unpacks the other methods in one go, whatever size a member claims.
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
        raise ValueError("it is compressed by another method than deflate")
    check_unpacked_size(path, sum(each.file_size for each in members))
    require_memory(_MEMORY_PER_JSON_BYTE * archive.getinfo(_HEADER).file_size, f"reading {path}")


def _read_header(archive: zipfile.ZipFile) -> Any:
    with archive.open(_HEADER) as member:
        return json.loads(member.read(archive.getinfo(_HEADER).file_size))


def _check_kind(path: PathLike, header: Any, kind: str, version: int) -> None:
    if header["format"] != kind:
        raise FormatError(path, f"is a {header['format']} file, not a {kind} file")
    written = int(header["version"])
    if written > version:
        raise FormatError(
            path, f"has format version {written}, and this dualmrf reads up to {version}; upgrade it"
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """NumPy would allocate whatever size the member's own header claims."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(name).file_size:
            raise ValueError(f"{name} claims the shape {shape}, which is more than it holds")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
