"""Every public path on a tiny input, a usual one, and one ten times as large.

Each part maps a path's name to a function that takes a number of variables, and prepares the work to time.
"""

from benchmarks.paths import commands, files, imaging, layers, learning, minimising, models, probabilities
from dualmrf.runtime.clock import clock

SIZES = 30, 30_000, 300_000  # variables
PARTS = models, files, minimising, probabilities, imaging, learning, layers, commands


def chosen_paths(words=""):
    """(name, prepare) for the part that has this name, or else for the paths with these words in theirs."""
    named = [part for part in PARTS if part.__name__.endswith(f".{words}")]
    return [each for part in named or PARTS for each in part.PATHS.items() if named or words in each[0]]


def _milliseconds(work):
    """Without compiling, since the largest size is run once and may need kernels of its own."""
    began = clock()
    work()
    return 1e3 * (clock() - began)


def paths(words=""):
    """ms for 30, 30,000 and 300,000 variables (paths:imaging is a part, and paths:hinge some rows)"""
    for name, prepare in chosen_paths(words):
        tiny, usual, large = (
            min(map(_milliseconds, [prepare(size)] * repeats))
            for size, repeats in zip(SIZES, (2, 2, 1), strict=True)
        )
        yield {
            "path": name,
            "tiny": f"{tiny:.2f}",
            "usual": f"{usual:.1f}",
            "large": f"{large:.0f}",
            "growth": f"{large / usual:.0f}x",
        }
