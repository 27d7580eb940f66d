"""What a loss, a penalty or a set of workers can offer, and a solver can need."""

import enum


class Trait(enum.Enum):
    """Each value completes the sentence "the solver needs ..."."""

    SMOOTH_LOSS = "a loss with a gradient"
    DUAL_TERMS = "a loss whose dual has a term for each sample"
    PLANES = "the hinge loss"
    CONJUGATE = "l2 > 0 or l1 > 0"
    STRONG_CONVEXITY = "l2 > 0"
    ONE_PROCESS = "no client"
