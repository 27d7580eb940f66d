"""Which solver a name stands for, given what the objective offers."""

from dualmrf.learning.solvers.cached_planes import CACHED_PLANES
from dualmrf.learning.solvers.frank_wolfe import FRANK_WOLFE
from dualmrf.learning.solvers.lbfgs import LBFGS
from dualmrf.learning.solvers.training import Solver
from dualmrf.learning.traits import Trait

SOLVERS = {"auto": LBFGS, "frank-wolfe": FRANK_WOLFE}  # for a likelihood; the hinge loss has only one


def choose_solver(name: str, traits: set[Trait]) -> Solver:
    """Raises ValueError, which says what is lacking, unless the solver's needs are met."""
    is_hinge = Trait.PLANES in traits
    solver = CACHED_PLANES if is_hinge else SOLVERS[name]
    if missing := [trait.value for trait in Trait if trait in solver.needs - traits]:
        subject = "loss='hinge'" if is_hinge else f"solver={name!r}"
        raise ValueError(f"{subject} needs {' and '.join(missing)}")
    return solver
