"""How much round-off a bound must allow for, and when a gap is small enough to say `optimal` or `exact`.

**Lower bounds on an energy** need no allowance. Every operation behind them rounds down (`runtime/rounding`).
The semidefinite bounds pass through BLAS, and subtract worst cases: `rounded_sums_error`, `cholesky_error`.

**An energy** is a sum of terms whose sizes add up to a magnitude M. It is summed in blocks of at most 256
terms and then pairwise, to nearest, so its error is at most about (256 + log₂ n) u M, where u = 2⁻⁵³.

**A tight bound still falls short** of the optimum, by up to 2u of each sum on its way. Where sums are local,
that is a small multiple of u M. Where n of them are chained, or where costs of total size C are added and
taken away again, it is more, and the method says so by passing C as `cancelled`. The allowance for both
is (256 + 4√n) u (M + C / 4). That is an estimate, which only sets the precision that `optimal` stands for:
the gap that is reported is always the true one.

**`optimal`** is said in three cases.

1. The gap is within four last places of the energy, so float64 cannot tell a better labelling from this one.
2. The gap is within the allowance, and also below a thousandth of a small cost. Without the second
   condition, one huge term would excuse a gap that ordinary costs explain.
3. All costs are multiples of a step q, and the gap plus the allowance is below q. A better labelling would
   be better by q or more, and so lie below the bound.

**Bounds on log Z** pass through exp and log, which cannot be rounded in one direction. Ours are good to a
relative 10⁻¹³, so each term is moved outward by 10⁻¹² of its size and of 1. Negative costs can cancel inside
a term, so their total size is allowed for likewise.

**A marginal MAP labelling is `optimal`** if the gap is at most a few dozen such allowances, one for each step
behind its two sides, and is also so small that no other labelling can be likelier by a relative 10⁻⁴.

**`exact`** marginals need the sums of costs themselves to be precise, since an error of δ in an energy is a
relative error of δ in a probability. That fails from magnitudes of about 10¹¹.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from dualmrf.runtime.arrays import Bools, Floats, Ints, typical_size

UNIT = 2.0**-53  # u, the largest relative error of one operation
_SOFT_ERROR = 1e-12
_NEGLIGIBLE_COST = 1e-3  # of a small one
_EXACT_PROBABILITIES = 1e-4  # the largest relative error

# Relative differences that are taken for noise. They steer a solver, and no bound rests on them.
SUM_NOISE = 1e-12  # between two long sums that should be equal, such as energies
REDUCED_COST_NOISE = 1e-13  # of a typical cost: what message passing leaves of a reduced cost of zero
GRADIENT_NOISE_SQUARED = 1e-24  # SUM_NOISE, between squared lengths
AGREEMENT_NOISE_SQUARED = 1e-28  # between the squared lengths of copies' deviations and of the copies
WEIGHT_NOISE = 1e-15  # what subtraction leaves of a weight in a mixture that should be zero
COMPARISON_MARGIN = 1e-9  # by which a computed number near 1 must pass a limit to count as beyond it

# Allowances that a bound or a proof does rest on.
SUBMODULARITY_NOISE = 2.0**-50  # 8u of a 2×2 table's costs: less repulsion is round-off from splitting it
FOREST_WEIGHT_ERROR = 1e-14  # by which weights such as 1/3 may pass a sum of 1; `log_z_error` covers it
MARGINAL_ERROR = 1e-14  # more than that of a factor's own marginals; overstating them keeps a bound valid
MINIMUM_ERROR = 1e-11  # of the largest reparametrised minimum, which reduced costs are differences from
PRUNING_MARGIN = 1e-9  # of a gap or a typical cost: keeping too many labels is safe, and too few is not
MINIMISER_ERROR = 2e-9  # of its terms, by which a user's minimiser may miss before it is called inexact


def energy_allowance(num_variables: int, magnitude: float, cancelled: float) -> float:
    """The gap that round-off alone can explain."""
    return (256 + 4 * math.sqrt(num_variables)) * UNIT * (magnitude + cancelled / 4)


def chained_sums(num_variables: int, magnitude: float) -> float:
    """The `cancelled` of a bound whose sums run through all the variables, and may lose a bit at each."""
    return 4 * math.sqrt(num_variables) * magnitude


def is_last_places(gap: float, energy: float) -> bool:
    """The first case of `optimal`."""
    return gap <= 4 * UNIT * abs(energy) < math.inf


def small_cost(costs: Floats) -> float:
    """The typical size of these costs, or of their differences if a huge constant hides them. 1 if none."""
    small = min(typical_size(costs), typical_size(np.diff(costs[np.isfinite(costs)])))
    return small if small < math.inf else 1.0


def least_sizes(costs: Floats, firsts: Ints) -> Floats:
    """For the run of costs from each of `firsts`: the least size but 0 of those and of their differences.

    That is at most their `small_cost`.
    """
    with np.errstate(invalid="ignore"):
        sizes = np.abs([costs, np.diff(costs, append=0)])
        sizes = np.where(sizes > 0, sizes, 1.0).min(axis=0, initial=1.0)
    return np.asarray(np.minimum.reduceat(sizes, firsts))


def are_tight(
    energies: Floats, bounds: Floats, magnitudes: Floats, num_variables: int, small: Floats
) -> Bools:
    """The second case of `optimal` for many small models at once, whose bounds are `chained_sums`."""
    share = energy_allowance(num_variables, 1.0, chained_sums(num_variables, 1.0))
    with np.errstate(invalid="ignore"):
        return np.asarray(energies - bounds <= np.minimum(share * magnitudes, _NEGLIGIBLE_COST * small))


def harmless_gap(allowance: float, small: float) -> float:
    """The largest gap in the second case of `optimal`."""
    return min(allowance, _NEGLIGIBLE_COST * small)


def sum_error(terms: Floats) -> float:
    """By how much a few roundings of each of these terms can move their sum."""
    return 8 * UNIT * float(np.abs(terms).sum())


def rounded_sums_error(longest: int, terms: Floats) -> float:
    """By how much, in all, sums of these terms can be wrong if none passes more than `longest` roundings.

    It is twice the first-order bound (Higham 2002, §4.2), and allows for underflow.
    """
    return 2 * longest * (UNIT * float(np.abs(terms).sum()) + terms.size * math.ulp(0))


def cholesky_error(diagonal: Floats) -> float:
    """How far zᵀAz can lie below 0, for |z_i| ≤ 1, if Cholesky's method succeeds on an A with this diagonal.

    The factor is exact for a matrix whose entries are within (n + 1) u √(a_ii a_jj) of A's, in whichever
    order the sums were taken (Higham 2002, §10.1; Rump 2006). This is twice that, and allows for underflow.
    """
    count = len(diagonal)
    underflow = count**3 * math.ulp(0) * (1 + float(diagonal.max()))
    return 2 * ((count + 4) * UNIT * float(np.sqrt(diagonal).sum()) ** 2 + underflow)


def cut_error(arcs: float, largest_capacity: float) -> float:
    """By how much a minimum cut can miss, since its capacities are added up and rounded to integers."""
    return 8 * UNIT * arcs * largest_capacity


def filter_error(longest: int, size: float, kind: DTypeLike) -> float:
    """By how much a fully connected term can miss, if no sum is longer and its costs add up to `size`.

    A filter sums positive numbers. This is the usual bound (Higham 2002, §4.2), for sums short enough that it
    is below a tenth, with room for the steps around the filter.
    """
    return (1.2 * (longest + 64) * float(np.finfo(kind).eps) / 2 + _SOFT_ERROR) * size


def log_z_error(size: float, count: float = 0) -> float:
    """The allowance in a bound on log Z that has `count` terms, whose sizes add up to `size`."""
    return min(_SOFT_ERROR * (size + count), 1e300)


def keeps_probabilities(magnitude: float) -> bool:
    """Whether sums of costs of this total size are precise enough for `exact`."""
    return 8 * UNIT * magnitude <= _EXACT_PROBABILITIES


def is_closed_sum(gap: float, error: float) -> bool:
    """Whether round-off explains a gap between logarithms of sums, whose `log_z_error` is `error`."""
    return gap <= min(32 * error, _EXACT_PROBABILITIES)
