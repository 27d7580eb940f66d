"""A base class that becomes scikit-learn's BaseEstimator once that is needed, or has been imported anyway.

scikit-learn takes a second to import, which a process that only fits or predicts should not pay.
"""

import functools
import inspect
import sys
from typing import Any


class _Placeholder:
    """The base of Estimator until then."""

    def __getattr__(self, name: str) -> Any:
        inherit_if_imported()
        return object.__getattribute__(self, name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """A fit saves these. None of them is an estimator, or scikit-learn would have been imported."""
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    def set_params(self, **parameters: Any) -> Any:
        return _inherit().set_params(self, **parameters)

    def __sklearn_tags__(self) -> Any:
        return _inherit().__sklearn_tags__(self)

    def __repr__(self) -> str:
        return str(_inherit().__repr__(self))


class Estimator(_Placeholder):
    """Subclass this in place of BaseEstimator."""


@functools.cache
def _inherit() -> Any:
    """Put BaseEstimator in the placeholder's place, and return it."""
    from sklearn.base import BaseEstimator

    Estimator.__bases__ = (BaseEstimator,)
    for subclass in Estimator.__subclasses__():
        subclass.__init_subclass__()  # which gives it `set_fit_request` and the like
    return BaseEstimator


def inherit_if_imported() -> None:
    """A constructor calls this, so that scikit-learn's tools find what they expect."""
    if "sklearn.base" in sys.modules:
        _inherit()


inherit_if_imported()
