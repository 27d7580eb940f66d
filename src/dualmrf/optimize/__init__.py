"""Decomposition and first-order methods on your own functions and arrays. Nothing here knows of MRFs."""

from dualmrf.optimize.dual import DualIterate, Part, dual_iterates
from dualmrf.optimize.steps import Diminishing, Level, StepRule

__all__ = ["Diminishing", "DualIterate", "Level", "Part", "StepRule", "dual_iterates"]
