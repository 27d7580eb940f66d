"""The top-level names that are imported together, when the first of them is used."""

import dualmrf.optimize as optimize
from dualmrf.certificate.results import Progress, Relaxed, Result
from dualmrf.factors.all_different import AllDifferent
from dualmrf.factors.base import UnsupportedModelError
from dualmrf.factors.cardinality import AtMostOne, Cardinality, ExactlyOne
from dualmrf.factors.clause import Clause
from dualmrf.factors.custom import CustomFactor
from dualmrf.factors.distance import Potts, TruncatedLinear, TruncatedQuadratic
from dualmrf.factors.factor import Factor
from dualmrf.factors.linear import Linear
from dualmrf.factors.oracle import FactorError
from dualmrf.factors.pn_potts import PnPotts
from dualmrf.factors.sparse_table import SparseTable
from dualmrf.formats.dimod_models import from_dimod
from dualmrf.formats.libraries import from_networkx, from_pgmpy
from dualmrf.formats.models import read, write
from dualmrf.imaging.contrast import contrast_weights
from dualmrf.imaging.segment import segment
from dualmrf.imaging.segmenter import Segmenter
from dualmrf.imaging.smoothing import learn_smoothing
from dualmrf.imaging.weight_search import learn_weights
from dualmrf.learning.estimator import CRF
from dualmrf.learning.samples.extra_factors import WithFactors
from dualmrf.learning.samples.inputs import CliqueFeatures, GraphFeatures, GridFeatures
from dualmrf.map.api import minimize
from dualmrf.map.exact import best_labellings
from dualmrf.model.grid import costs_from_probabilities, grid, grid_offsets
from dualmrf.model.model import Model
from dualmrf.probabilities.api import marginals
from dualmrf.probabilities.estimation import Marginals
from dualmrf.probabilities.marginal_map.api import marginal_map
from dualmrf.probabilities.marginal_map.search import MarginalMap
from dualmrf.probabilities.query import Posteriors, Query
from dualmrf.probabilities.samples import sample
from dualmrf.relaxation.entropy import bethe_entropy, reweighted_entropy
from dualmrf.runtime.files import FormatError
from dualmrf.runtime.memory import TooLargeError
from dualmrf.runtime.run import Status

__all__ = [
    "CRF",
    "AllDifferent",
    "AtMostOne",
    "Cardinality",
    "Clause",
    "CliqueFeatures",
    "CustomFactor",
    "ExactlyOne",
    "Factor",
    "FactorError",
    "FormatError",
    "GraphFeatures",
    "GridFeatures",
    "Linear",
    "MarginalMap",
    "Marginals",
    "Model",
    "PnPotts",
    "Posteriors",
    "Potts",
    "Progress",
    "Query",
    "Relaxed",
    "Result",
    "Segmenter",
    "SparseTable",
    "Status",
    "TooLargeError",
    "TruncatedLinear",
    "TruncatedQuadratic",
    "UnsupportedModelError",
    "WithFactors",
    "best_labellings",
    "bethe_entropy",
    "contrast_weights",
    "costs_from_probabilities",
    "from_dimod",
    "from_networkx",
    "from_pgmpy",
    "grid",
    "grid_offsets",
    "learn_smoothing",
    "learn_weights",
    "marginal_map",
    "marginals",
    "minimize",
    "optimize",
    "read",
    "reweighted_entropy",
    "sample",
    "segment",
    "write",
]
