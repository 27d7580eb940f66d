"""The disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, fails on a read-only install, and shares an
index between processes. Here each compiled signature is one file in the user's cache folder, named
after everything that its machine code depends on, and written atomically.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from dualmrf.runtime.files import replacing

_PACKAGE_IMPORT = re.compile(r"^from (dualmrf\.[\w.]*) import ([\w, ]*)", re.MULTILINE)


def cache_folder() -> Path:
    return Path(os.environ.get("DUALMRF_CACHE_DIR") or platformdirs.user_cache_dir("dualmrf"))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _source_digest(module: str) -> str:
    """Changes when the module does, or any part of this package that it imports."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = []
    for origin, names in _PACKAGE_IMPORT.findall(source.decode()):
        candidates = [origin, *(f"{origin}.{name}" for name in names.split(", "))]
        imported += [_source_digest(each) for each in candidates if each in sys.modules]
    return _digest(hashlib.sha256(source).digest(), imported)


class KernelCache:
    """Takes the place of a Numba dispatcher's cache."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _path(self, signature: Any, context: Any) -> Path:
        module, name = self._function.__module__, self._function.__qualname__
        platform = sys.implementation.cache_tag, numba.__version__, context.codegen().magic_tuple()
        variant = _digest(str(signature), platform, numba.config.BOUNDSCHECK)
        return cache_folder() / f"{module}.{name}-{variant}-{_source_digest(module)}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            payload = pickle.loads(self._path(signature, context).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Loading needs only Numba's allocator, not the compiler's registries, which take 0.4 s to import.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.target_context)
        with contextlib.suppress(OSError):  # with nowhere to write, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            for outdated in path.parent.glob(f"{path.name.rpartition('-')[0]}-*.nbc"):
                outdated.unlink(missing_ok=True)
            with replacing(path) as draft:
                draft.write_bytes(dumps(compiled._reduce()))
