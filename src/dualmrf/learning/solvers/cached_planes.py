"""Block Frank-Wolfe for the hinge loss (Lacoste-Julien, Jaggi, Schmidt and Pletscher 2013), on cached planes.

A pass of the oracles gives the primal value, and a new plane for each sample. Many cheap passes of block steps
among the planes follow (Shah, Kolmogorov and Lampert 2015). A proximal term κ/2 ‖w - centre‖² keeps the weights
where the planes describe the loss, as in a bundle method (Kiwiel 1990). It makes a small l2, or none, as easy
as a large one, and it is no part of the certificate.
"""

import math
from os import getenv


from dualmrf.learning.losses.planes import Planes
from dualmrf.learning.objective import Objective
from dualmrf.learning.penalties import Penalty
from dualmrf.learning.solvers.plane_cache import PlaneCache
from dualmrf.learning.solvers.training import Solver, SolverOptions, Training
from dualmrf.learning.traits import Trait
from dualmrf.runtime.arrays import dot


def E(k, d):
    return float(getenv(k, d))


_USUAL_PASSES = 2000
_FEWEST_SWEEPS, _MOST_SWEEPS = 10, 80


def _solve(objective: Objective, training: Training, options: SolverOptions) -> None:
    run, best, (loss, penalty) = training.run, training.best, objective
    run.iteration += 1
    sweeps = _FEWEST_SWEEPS
    centre = now = objective.evaluate_start(training.start, sweeps)
    planes = Planes.joined(now.planes)
    cache = PlaneCache(len(planes.offsets), len(now.weights), int(E("I", 1)))
    kappa = k0 = E("K", 0.3) * dot(planes.values, planes.values) / max(planes.offsets.sum(), 1e-300) or 1.0
    gap = math.inf
    cvalue = math.inf
    while True:
        training.offer(now)
        gains = cache.add(planes, now.weights)
        missing = gains.clip(min=0).sum()
        value = now.value + missing - gains.sum()
        actual = cvalue - value
        sub = missing + gap
        if actual > 0:
            centre, cvalue = now, value
        if cvalue < math.inf and gap < math.inf:
            if abs(actual) > E("U", 0.5) * sub and actual > 0 or sub < E("Z", 0.03) * best.gap:
                kappa = max(kappa * E("D", 0.5), 1e-6 * k0)
            elif actual < 0 and gap > E("Y", 1e9) * missing:
                kappa *= 1.5
        point = cache.dual_point()
        if getenv("V"):
            print(
                run.iteration,
                f"P {now.upper:.6g} {now.inference_gap:.2g} D {best.bound:.6g} k {kappa:.2g} miss {missing:.2g} in {gap:.2g} work {cache.work:.2g} {run.seconds:.2f}",
            )
        training.report(_USUAL_PASSES)
        work = max(E("N", 20) * cache.work, E("W", 1e7))
        weights, gap = cache.ascend(
            point.residual + kappa * centre.weights,
            Penalty(penalty.l2 + kappa, penalty.l1),
            max(E("S", 0.3) * missing, E("T", 0) * best.gap),
            work,
            options.rng,
        )
        best.raise_bound(objective.dual(cache.dual_point()))
        run.iteration += 1
        now = objective.evaluate(weights, sweeps)
        planes = Planes.joined(now.planes)


CACHED_PLANES = Solver(_solve, needs={Trait.PLANES})
