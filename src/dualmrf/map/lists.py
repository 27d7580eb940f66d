"""A list of models in one call. Small ones are solved exactly, hundreds at a time, and the rest in turn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dualmrf.certificate.results import Result
from dualmrf.certificate.round_off import are_tight
from dualmrf.engines.elimination.unions import eliminate_together
from dualmrf.map.method import check_model
from dualmrf.model.model import Model
from dualmrf.runtime.arrays import Floats
from dualmrf.runtime.run import History, Limits, Run, Status
from dualmrf.runtime.threads import for_each

Answer = TypeVar("Answer")
Together = Callable[[Sequence[Model], Run], dict[int, Answer]]  # the answers that it has, by position

_AT_ONCE = 400  # models


def solve_list(
    models: Sequence[Model], limits: Limits, starts: object,
    together: Together[Answer] | None, alone: Callable[..., Answer],
) -> list[Answer]:  # fmt: skip
    """alone(model, start=, and the limits) takes those with a start, and what `together` leaves.

    All share the time limit.
    """
    for model in models:
        check_model(model)
    starts = [None] * len(models) if starts is None else starts
    if not (isinstance(starts, list | tuple) and len(starts) == len(models)):
        raise ValueError(f"start must be a list with an item, or None, for each of the {len(models)} models")
    run, answers = Run(limits), dict[int, Answer]()

    def solve_together(numbers: list[int]) -> None:
        run.check_limits()
        found = together([models[number] for number in numbers], run) if together else {}
        answers.update({numbers[position]: answer for position, answer in found.items()})

    def solve_rest(is_interrupted: bool) -> None:
        for number in [number for number in range(len(models)) if number not in answers]:
            share = 0 if is_interrupted else max(run.seconds_left, 0) / (len(models) - len(answers))
            keywords = vars(limits) | {"time_limit": share if share < np.inf else None}
            answer: Any = alone(models[number], start=starts[number], **keywords)
            if is_interrupted and answer.status == Status.TIME_LIMIT:
                answer = dataclasses.replace(answer, status=Status.INTERRUPTED)
            answers[number] = answer
            is_interrupted |= answer.status == Status.INTERRUPTED

    cold = [number for number, start in enumerate(starts) if start is None]
    batches = [cold[first : first + _AT_ONCE] for first in range(0, len(cold), _AT_ONCE)]
    with run:
        for_each(solve_together, batches, limits.thread_count)
    try:
        solve_rest(run.status == Status.INTERRUPTED)
    except KeyboardInterrupt:  # between two models' own runs, where it would lose all the answers
        solve_rest(True)
    return [answers[number] for number in range(len(models))]


def histories(seconds: float, **columns: Floats) -> list[History]:
    """One of a single row for each entry of the columns."""
    count = len(next(iter(columns.values())))
    table = {"iteration": np.ones(count, int), "seconds": np.full(count, seconds), **columns}
    return [
        dict(zip(table, row, strict=True))
        for row in zip(*(each[:, None].copy() for each in table.values()), strict=True)
    ]


def minimize_together(models: Sequence[Model], run: Run) -> dict[int, Result]:
    """The results of those models whose optimum one junction tree proves."""
    if (eliminated := eliminate_together(models, False, run.limits)) is None:
        return {}
    chosen, union, tree, minima = eliminated
    labels = tree.labels()
    energies, magnitudes = union.evaluate(labels)
    bounds, seconds = np.minimum(minima, energies), run.seconds
    is_proved = are_tight(energies, bounds, magnitudes, int(union.sizes.max()), union.least_costs())
    rows = zip(
        chosen.tolist(), union.parts, union.split(labels), energies.tolist(), bounds.tolist(),
        histories(seconds, energy=energies, lower_bound=bounds), is_proved.tolist(), strict=True,
    )  # fmt: skip
    return {
        number: Result(
            model.arrange(own, -1), energy, bound, energy - bound, 1, seconds,
            Status.OPTIMAL, "exact", history, None, None, naming=model.naming,
        )
        for number, model, own, energy, bound, history, is_optimal in rows
        if is_optimal
    }  # fmt: skip
