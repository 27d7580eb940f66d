"""The loss, marginals and best paths of a padded batch of sequences, in parts that threads share."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from dualmrf.engines.dense.chains import pitch_of
from dualmrf.learning.footprint import inference_bytes
from dualmrf.runtime.arrays import Array, Bools, Floats
from dualmrf.runtime.blas import one_blas_thread
from dualmrf.runtime.run import check_memory
from dualmrf.runtime.threads import for_each
from dualmrf.torch.bridge import Pullback, thread_count
from dualmrf.torch.packing import PackedChains

Value = TypeVar("Value")

_PART_ENTRIES = 50_000  # of emissions. A part's arrays then stay in the cache, and are worth waking a thread.


class Sequences(NamedTuple):
    """Scores, higher for likelier, and -inf to forbid."""

    emissions: Array  # (batch, length, tags)
    transitions: Array  # (tags, tags), from row to column
    start: Array  # (tags,)
    end: Array  # (tags,)
    mask: Bools  # (batch, length): the tokens that count. Those on either side of a hole are neighbours.


class _Part(NamedTuple):
    rows: slice
    chains: PackedChains
    solve: Callable[[Floats], tuple[Floats, Floats]]  # `PackedChains.losses`, for these rows' tags
    losses: Floats
    gradient: Floats  # of their plain sum


def sequence_losses(batch: Sequences, tags: Array, token_weights: Floats | None) -> tuple[Floats, Pullback]:
    """Each sequence's negative log-likelihood, and the way to the gradients by the four arrays of scores.

    `tags` is (batch, length), negative where unknown, or marks the possible ones, (batch, length, tags).
    Forbidden tags give a loss of inf with no gradient. A score of NaN or inf gives NaN for both.
    """

    def evaluate(rows: slice, chains: PackedChains) -> _Part:
        mask = batch.mask[rows]
        own, weights = tags[rows][mask], None if token_weights is None else token_weights[rows][mask]
        if own.ndim == 1 and own.min(initial=0) < 0:
            own = (own[:, None] < 0) | (own[:, None] == np.arange(len(batch.start)))
        solve = functools.partial(chains.losses, own, weights)
        losses, gradient = solve(np.ones(len(mask)))
        return _Part(rows, chains, solve, np.where(chains.is_broken, np.nan, losses), gradient)

    with one_blas_thread():
        parts = _in_parts(batch, evaluate)
    return np.concatenate([part.losses for part in parts]), functools.partial(_gradients, batch, parts)


def _gradients(batch: Sequences, parts: list[_Part], outer: Floats) -> list[Array]:
    by_emissions = np.zeros(batch.emissions.shape, batch.emissions.dtype)

    def unpack(part: _Part) -> tuple[Floats, Floats, Floats]:
        nodes, table = part.chains.views(_weighted_gradient(part, outer[part.rows]))
        by_emissions[part.rows][batch.mask[part.rows]] = nodes
        return table, nodes[part.chains.firsts].sum(axis=0), nodes[part.chains.lasts].sum(axis=0)

    return [by_emissions, *map(np.add.reduce, zip(*for_each(unpack, parts, thread_count()), strict=True))]


def _weighted_gradient(part: _Part, outer: Floats) -> Floats:
    """The engines sum the table's gradient over the chains, so unequal weights need another pass."""
    if np.isnan(part.losses).any() or not np.isfinite(outer).all():
        return part.gradient * np.nan
    weights = np.where(part.losses < np.inf, outer, 0)
    if (weights == weights[:1]).all():
        return part.gradient * float(weights[:1].sum())
    with one_blas_thread():
        signs = [sign for sign in (1, -1) if (sign * weights > 0).any()]
        return np.asarray(sum(sign * part.solve((sign * weights).clip(0))[1] for sign in signs))


def sequence_marginals(batch: Sequences) -> Floats:
    """Each tag's probability, (batch, length, tags), and zeros off the mask."""
    probabilities = np.zeros(batch.emissions.shape)

    def fill(rows: slice, chains: PackedChains) -> None:
        log_z, values = chains.marginals(np.ones(len(chains.is_broken)))
        _require_paths(rows, chains, log_z > -np.inf)
        probabilities[rows][batch.mask[rows]] = chains.views(values)[0]

    with one_blas_thread():
        _in_parts(batch, fill)
    return probabilities


def best_tags(batch: Sequences) -> list[list[int]]:
    """Each sequence's best path, with a tag for each token of the mask."""

    def decode(rows: slice, chains: PackedChains) -> list[list[int]]:
        paths = chains.best_states()
        _require_paths(rows, chains, np.array([path[:1] != [-1] for path in paths], bool))
        return paths

    return list(itertools.chain(*_in_parts(batch, decode)))


def ranked_paths(batch: Sequences, count: int) -> tuple[list[list[list[int]]], Floats]:
    """Each sequence's best paths, and their log-probabilities, (batch, count), with -inf after the last."""
    check_memory(count * (16 * batch.mask.size + 8 * len(batch.mask)), f"finding {count} paths")
    logs = np.full((len(batch.mask), count), -np.inf)

    def rank(rows: slice, chains: PackedChains) -> list[list[list[int]]]:
        found = chains.best_paths(count)
        _require_paths(rows, chains, np.array([len(paths) > 0 for paths, _ in found], bool))
        for row, (_, own) in zip(logs[rows], found, strict=True):
            row[: len(own)] = own
        return [paths for paths, _ in found]

    with one_blas_thread():
        return list(itertools.chain(*_in_parts(batch, rank))), logs


def _require_paths(rows: slice, chains: PackedChains, has_path: Bools) -> None:
    if chains.is_broken.any():
        raise ValueError(f"sequence {rows.start + chains.is_broken.argmax()} has a score of NaN or inf")
    if not has_path.all():
        raise ValueError(f"every path of sequence {rows.start + has_path.argmin()} is forbidden")


def _in_parts(batch: Sequences, work: Callable[[slice, PackedChains], Value]) -> list[Value]:
    """The parts depend only on the batch's shape, so that the number of threads changes no sum."""
    count, length, states = batch.emissions.shape
    parts = max(min(batch.emissions.size // _PART_ENTRIES, count), 1)
    kept = 8 * (3 * batch.emissions.size + 2 * parts * states**2)  # packed scores, and two gradients
    working = inference_bytes((count // parts * length + states) * pitch_of(states))
    check_memory(kept + thread_count() * working, "the CRF")

    def run(part: int) -> Value:
        rows = slice(count * part // parts, count * (part + 1) // parts)
        return work(rows, PackedChains(batch.emissions[rows], *batch[1:4], batch.mask[rows]))

    return for_each(run, list(range(parts)), thread_count())
