"""Discrete Markov random fields, with a bound on how wrong each answer can be."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dualmrf._public import *  # noqa: F403
    from dualmrf.learning.selection import choose_l2 as choose_l2
    from dualmrf.learning.tables import fit_tables as fit_tables

__version__ = "0.1.0"

# A saved tagger needs neither Numba nor SciPy, and only the last two of these need scikit-learn.
_LEARNERS = {"CRF": "estimator", "choose_l2": "selection", "fit_tables": "tables"}


def __getattr__(name: str) -> Any:
    """Those libraries take over a second to import, so each name waits until it is used."""
    if name in _LEARNERS:
        return getattr(importlib.import_module(f"dualmrf.learning.{_LEARNERS[name]}"), name)
    public = importlib.import_module("dualmrf._public")
    globals().update({each: getattr(public, each) for each in public.__all__})
    globals()["__all__"] = sorted({*public.__all__, *_LEARNERS})
    if name not in globals():
        raise AttributeError(f"module 'dualmrf' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
