"""A linear-chain CRF (Lafferty, McCallum and Pereira 2001) as a module, with pytorch-crf's interface."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from dualmrf.learning.allowed import allowed_transitions
from dualmrf.runtime.arrays import Array, Bools, Floats, first_index
from dualmrf.runtime.run import check_number
from dualmrf.torch.bridge import Pullback, as_array, as_result, differentiable, untraced
from dualmrf.torch.sequences import Sequences, best_tags, ranked_paths, sequence_losses, sequence_marginals

_UNKNOWN = -1
_INITIAL_RANGE = 0.1


class CRF(torch.nn.Module):  # type: ignore[misc]
    """Scores of transitions between tags, on top of a network's scores for each token's tag.

    Args:
        num_tags: how many tags there are.
        batch_first: whether tensors are (batch, length, ...), and not (length, batch, ...).
        allowed: the transitions that may occur: a boolean matrix from row to column, pairs of tags, or
            the name of a scheme such as "BIO" or "BIOES". It is not part of the `state_dict`.
        tag_names: each tag's name, in order. A scheme needs them, and pairs may then use them.
        ignore_index: a token with this tag is skipped, as if it were masked.

    A mask may have holes. The tokens on either side of one are neighbours, and the rest are never read.
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        allowed: Any = None,
        *,
        tag_names: Sequence[str] | None = None,
        ignore_index: int | None = -100,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        super().__init__()
        self.num_tags, self.batch_first, self.ignore_index = num_tags, batch_first, ignore_index
        self.tag_names = _checked_names(tag_names, num_tags, allowed)
        allowed = list(allowed) if isinstance(allowed, Iterator) else allowed  # it is read twice
        # Arrays, not buffers: loading a model through the meta device would leave buffers unset.
        self.allowed = None if allowed is None else allowed_transitions(allowed, self._classes_in(allowed))
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw small scores. From one seed, they are those that pytorch-crf draws."""
        for each in self.start_transitions, self.end_transitions, self.transitions:
            torch.nn.init.uniform_(each, -_INITIAL_RANGE, _INITIAL_RANGE)

    def extra_repr(self) -> str:
        """What `repr` shows in the brackets."""
        return f"num_tags={self.num_tags}"

    @untraced
    def forward(
        self, emissions: Any, tags: Any, mask: Any = None, reduction: str = "sum", *, weights: Any = None
    ) -> Any:
        """The log-likelihood of the tags. Its negative is the loss.

        Args:
            emissions: (length, batch, num_tags), higher for likelier, and -inf to forbid.
            tags: (length, batch), where -1 is unknown and is summed over. Or booleans in the shape of
                `emissions`, which mark the tags that each token may have.
            mask: (length, batch), true for the tokens that count.
            reduction: "sum" or "mean" over the batch, "token_mean", or "none", which gives (batch,).
            weights: (length, batch). Each multiplies the log-probability of a token's tag given the tags
                before it. "token_mean" then divides by their sum.
        """
        kept = self._kept(emissions, mask)
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}")
        codes, kept = self._checked_tags(tags, emissions, kept)
        token_weights = None if weights is None else self._checked_weights(weights, emissions, codes, kept)

        def solve(*scores: Array) -> tuple[Floats, Pullback]:
            losses, pullback = sequence_losses(self._batch(scores, kept), codes, token_weights)
            if self.allowed is not None and codes.ndim == 2:
                for row in np.flatnonzero(losses == np.inf).tolist():
                    self._require_allowed(row, codes[row][kept[row]])
            return -losses, lambda outer: pullback(-outer)

        logs = differentiable(solve, *self._inputs(emissions))
        if reduction == "token_mean":
            return logs.sum() / (float((kept if token_weights is None else token_weights[kept]).sum()) or 1)
        return logs if reduction == "none" else getattr(logs, reduction)()

    @untraced
    def decode(self, emissions: Any, mask: Any = None) -> list[list[int]]:
        """Each sequence's likeliest path, with a tag for each token that the mask keeps."""
        return best_tags(self._read(emissions, mask))

    @untraced
    def marginals(self, emissions: Any, mask: Any = None) -> Any:
        """Each tag's probability, in the shape of `emissions`, and zeros off the mask. It has no gradient."""
        probabilities = sequence_marginals(self._read(emissions, mask))
        return as_result(np.ascontiguousarray(self._turned(probabilities)), self._inputs(emissions))

    @untraced
    def best_paths(self, emissions: Any, mask: Any = None, n: int = 1) -> tuple[list[list[list[int]]], Any]:
        """Each sequence's n likeliest paths, best first, and their log-probabilities, (batch, n).

        A sequence may have fewer paths. Its row then ends in -inf.
        """
        check_number("n", n, 1, whole=True)
        paths, logs = ranked_paths(self._read(emissions, mask), n)
        return paths, as_result(logs, self._inputs(emissions))

    def _turned(self, data: Any) -> Any:
        """From the caller's layout to (batch, length, ...), or back."""
        return data if self.batch_first else data.swapaxes(0, 1)

    def _inputs(self, emissions: Any) -> tuple[Any, ...]:
        return self._turned(emissions), self.transitions, self.start_transitions, self.end_transitions

    def _read(self, emissions: Any, mask: Any) -> Sequences:
        kept = self._kept(emissions, mask)
        return self._batch([as_array(each) for each in self._inputs(emissions)], kept)

    def _batch(self, scores: Sequence[Array], kept: Bools) -> Sequences:
        emissions, transitions, start, end = scores
        if self.allowed is not None:
            transitions = np.where(self.allowed.transitions, transitions, -np.inf)
            start = np.where(self.allowed.start, start, -np.inf)
            end = np.where(self.allowed.end, end, -np.inf)
        return Sequences(emissions, transitions, start, end, kept)

    def _classes_in(self, allowed: Any) -> Sequence[Any]:
        """The tags' names if `allowed` speaks of names, and otherwise their numbers."""
        has_names = (
            np.iterable(allowed)
            and not torch.is_tensor(allowed)
            and any(isinstance(each, str) for row in allowed if np.iterable(row) for each in row)
        )
        return self.tag_names if has_names and self.tag_names else range(self.num_tags)

    def _kept(self, emissions: Any, mask: Any) -> Bools:
        """Check the emissions' shape, and return the mask as (batch, length)."""
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        if emissions.size(2) != self.num_tags:
            raise ValueError(
                f"expected last dimension of emissions is {self.num_tags}, got {emissions.size(2)}"
            )
        marks = self._per_token(
            "mask", np.ones(emissions.shape[:2], bool) if mask is None else mask, emissions
        )
        kept: Bools = marks == 1
        if (kept != marks).any():  # such as an additive mask, whose 0 marks the tokens that count
            raise ValueError("mask must hold only True and False, or 1 and 0")
        return kept

    def _per_token(self, name: str, data: Any, emissions: Any) -> Any:
        array = as_array(data)
        if array.shape != emissions.shape[:2]:
            raise ValueError(
                f"the first two dimensions of emissions and {name} must match, "
                f"got {tuple(emissions.shape[:2])} and {array.shape}"
            )
        return self._turned(array)

    def _checked_tags(self, tags: Any, emissions: Any, kept: Bools) -> tuple[Array, Bools]:
        """The tags with the batch first, and the mask without the ignored tokens."""
        codes = as_array(tags)
        if codes.shape == emissions.shape and codes.dtype == bool:
            return self._turned(codes), kept
        codes = self._per_token("tags", codes, emissions)
        if codes.dtype.kind not in "iu":
            raise ValueError(f"tags must be whole numbers, or booleans for each tag, not {codes.dtype}")
        codes = codes.astype(np.int64)
        kept = kept if self.ignore_index is None else kept & (codes != self.ignore_index)
        is_wrong = kept & ((codes < _UNKNOWN) | (codes >= self.num_tags))
        if is_wrong.any():
            raise ValueError(
                f"a tag must be below {self.num_tags}, -1 for unknown, or ignore_index, "
                f"but sequence {first_index(is_wrong)[0]} has {codes[is_wrong][0]}"
            )
        return codes, kept

    def _checked_weights(self, weights: Any, emissions: Any, codes: Array, kept: Bools) -> Floats:
        if getattr(weights, "requires_grad", False):
            raise ValueError("token weights get no gradient: pass weights.detach()")
        if codes.ndim == 3 or (codes[kept] == _UNKNOWN).any():
            raise ValueError("token weights need one known tag for every token that counts")
        array: Floats = self._per_token("weights", weights, emissions).astype(float)
        if not ((array >= 0) & (array < np.inf))[kept].all():
            raise ValueError("token weights must be finite, and at least 0")
        return array

    def _require_allowed(self, row: int, path: Array) -> None:
        """Name a step of the true tags that `allowed` forbids. Often the data is in another scheme."""
        assert self.allowed is not None
        names = self.tag_names or range(self.num_tags)
        steps = [
            f"go from {names[before]!r} to {names[after]!r}"
            for before, after in itertools.pairwise(path)
            if min(before, after) >= 0 and not self.allowed.transitions[before, after]
        ]
        for verb, tag, may in ("start", path[0], self.allowed.start), ("end", path[-1], self.allowed.end):
            if tag >= 0 and not may[tag]:
                steps.append(f"{verb} with {names[tag]!r}")
        if steps:
            raise ValueError(f"the tags of sequence {row} {steps[0]}, which `allowed` forbids")


def _checked_names(tag_names: Sequence[str] | None, count: int, allowed: Any) -> list[str] | None:
    if tag_names is None:
        if isinstance(allowed, str):
            raise ValueError(f"allowed={allowed!r} needs tag_names, such as ['O', 'B-PER', 'I-PER']")
        return None
    names = list(tag_names)
    is_listed = not isinstance(tag_names, dict | set | str) and all(isinstance(each, str) for each in names)
    if not is_listed or not len(names) == len(set(names)) == count:
        raise ValueError(f"tag_names must be a list of {count} different strings, in the order of the tags")
    return [str(each) for each in names]
