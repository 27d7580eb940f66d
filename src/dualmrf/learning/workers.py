"""What learning adds to `runtime/workers`: how many shards there are, and Ctrl-C in loops of solvers."""

from typing import TypeVar

from dualmrf.certificate.results import Result
from dualmrf.probabilities.estimation import Marginals
from dualmrf.runtime.run import Status

MOST_SHARDS = 16  # in one process
Answer = TypeVar("Answer", Result, Marginals)


def unless_interrupted(answer: Answer) -> Answer:
    """A solver answers Ctrl-C with its best so far. Learning calls solvers in loops, which must end too."""
    if answer.status == Status.INTERRUPTED:
        raise KeyboardInterrupt
    return answer
