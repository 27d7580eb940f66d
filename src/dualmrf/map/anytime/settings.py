"""The sizes at which `auto` moves from one of its stages to another."""

from typing import NamedTuple

from dualmrf.map.semidefinite import SemidefiniteSizes


class AutoSettings(NamedTuple):
    """Pass it as `minimize(model, settings=...)` to force a stage. Any positive values give valid bounds."""

    solves_at_once: bool = True  # whether tiny models and forests skip all the stages
    fewest_for_band: float = 20_000  # cells, from which a grid is first cut down to those in doubt
    most_grid_duals: float = 16e6  # that a grid passes on to the stages; a larger one stays with TRW-S
    quick_elimination: float = 2e6  # clique entries, up to which elimination is tried first
    long_elimination: float = 1e9  # clique entries, up to which it is the last resort
    narrow_message: int = 256  # entries of a message in partial elimination
    wide_message: int = 4096  # the same, once branching has not finished
    branching_before_wide: float = 1.5e8  # nanoseconds, roughly
    branching_before_deepening: float = 3e7  # the same; this finishes most easy models
    fewest_for_cores: int = 400  # variables, above which a tightened model goes through the stages again
    largest_core: float = 0.5  # as a share of the factors
    small_component: int = 40  # variables; these are solved together, which spares each its own set-up
    largest_program: float = 4e5  # terms in the rows of a 0-1 programme
    opening_rounds: int = 25  # that the programme has to itself on a model that is mostly linear
    semidefinite: SemidefiniteSizes = SemidefiniteSizes()
    fewest_for_early_cores: int = 50_000  # variables, from which cores are tried before the ascent has ended
