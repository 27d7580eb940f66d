"""Discrete Markov random fields, with a bound on how wrong each answer can be."""

from dualmrf.factors.distance import Potts, TruncatedLinear, TruncatedQuadratic
from dualmrf.formats.models import read, write
from dualmrf.formats.streams import FormatError
from dualmrf.inference.minimize import minimize
from dualmrf.inference.search import Progress, Result
from dualmrf.model.grid import costs_from_probabilities, grid, grid_offsets
from dualmrf.model.model import Model
from dualmrf.runtime.run import Status, TooLargeError

__version__ = "0.1.0"

__all__ = [
    "FormatError",
    "Model",
    "Potts",
    "Progress",
    "Result",
    "Status",
    "TooLargeError",
    "TruncatedLinear",
    "TruncatedQuadratic",
    "costs_from_probabilities",
    "grid",
    "grid_offsets",
    "minimize",
    "read",
    "write",
]
