"""Learning all three weights of `segment` from true masks, by a compass search on the wrong cells."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from dualmrf.imaging.context import USUAL_WEIGHTS
from dualmrf.imaging.smoothing import Examples, best_smoothing, examples_of, smoothing_errors, wrong_cells

_FACTORS = 2.0, 2**0.5  # by which a weight is changed, in turn
_MOST_MOVES = 6  # with each factor


class Learnt(NamedTuple):
    """The keywords of `segment` that were best, and their wrong cells."""

    weights: dict[str, float]
    wrong_cells: int


def learn_weights(
    images: Iterable[ArrayLike], truths: Iterable[ArrayLike], *,
    probabilities: Iterable[ArrayLike] | None = None, logits: Iterable[ArrayLike] | None = None,
    threads: int | None = None, **keywords: Any,
) -> dict[str, float]:  # fmt: skip
    """The `smoothing`, `long_range` and `colours` with which `segment` gets the fewest cells wrong.

    The arguments are those of `learn_smoothing`. Pass the answer on as `segment(image, ..., **weights)`.
    """
    examples = examples_of(images, truths, {"probabilities": probabilities, "logits": logits}, keywords)
    return best_weights(examples, best_smoothing(smoothing_errors(examples, threads)), threads).weights


def best_weights(examples: Examples, smoothing: float, threads: int | None) -> Learnt:
    """From that smoothing, and the better of the usual corrections and none."""
    usual = {"smoothing": smoothing or 1.0, **USUAL_WEIGHTS._asdict()}
    errors: dict[tuple[float, ...], int] = {}

    def best_of(trials: list[dict[str, float]]) -> dict[str, float]:
        untried = [trial for trial in trials if tuple(trial.values()) not in errors]
        counts = wrong_cells(examples, untried, threads) if untried else []
        errors.update(zip((tuple(trial.values()) for trial in untried), counts, strict=True))
        return min(trials, key=lambda trial: errors[tuple(trial.values())])

    best = best_of([usual | {"smoothing": smoothing}, dict.fromkeys(usual, 0.0) | {"smoothing": smoothing}])
    for factor in _FACTORS:
        for _ in range(_MOST_MOVES):
            moves = [best | {name: each} for name in best for each in _near(best[name], usual[name], factor)]
            previous, best = best, best_of([best, *moves])
            if best is previous:
                break
    return Learnt(best, errors[tuple(best.values())])


def _near(weight: float, usual: float, factor: float) -> list[float]:
    """The values to try next, to two digits."""
    return [
        float(f"{each:.2g}") for each in ([weight * factor, weight / factor] if weight else [usual / factor])
    ]
