"""Which solver a name stands for, given what the objective offers."""

from dualmrf.learning.solvers.cached_planes import CACHED_PLANES
from dualmrf.learning.solvers.frank_wolfe import FRANK_WOLFE
from dualmrf.learning.solvers.lbfgs import LBFGS
from dualmrf.learning.solvers.training import Solver
from dualmrf.learning.traits import Trait

SOLVERS = {"auto": [CACHED_PLANES, LBFGS], "frank-wolfe": [CACHED_PLANES, FRANK_WOLFE]}


def choose_solver(name: str, traits: set[Trait]) -> Solver:
    """The first of that name whose needs are met. Otherwise a ValueError says what the last one lacks."""
    for solver in SOLVERS[name]:
        if solver.needs <= traits:
            return solver
    missing = [trait.value for trait in Trait if trait in solver.needs - traits]
    raise ValueError(f"solver={name!r} needs {' and '.join(missing)}")
