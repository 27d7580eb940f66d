"""Models that are not files: maximum cuts, photomontage seams and a roster."""

from pathlib import Path

import numpy as np

import dualmrf as dm


def max_cut(path: Path) -> dm.Model:
    """A Gset or BiqMac edge list, perhaps compressed. The energy is minus the cut's weight."""
    edges = np.loadtxt(path, skiprows=1)
    model = dm.Model([2] * int(edges[:, :2].max()))
    model.add_pairwise(edges[:, :2].astype(int) - 1, dm.Potts(), weights=-edges[:, 2])
    return model


def montage(photographs: np.ndarray, allowed: np.ndarray) -> dm.Model:
    """A pixel picks a photograph (n, H, W, 3) that is allowed (H, W, n). A seam pays their difference."""
    count, colours = len(photographs), photographs.astype(np.float32)
    apart = np.linalg.norm(colours[:, None] - colours[None], axis=-1).transpose(2, 3, 0, 1)
    ids = np.arange(allowed[..., 0].size).reshape(allowed.shape[:2])
    model = dm.Model([count] * ids.size)
    model.add_unary(ids.ravel(), np.where(allowed, 0, np.inf).reshape(-1, count))
    for a, b in (np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]):
        model.add_pairwise(
            np.c_[ids[a].ravel(), ids[b].ravel()], (apart[a] + apart[b]).reshape(-1, count, count)
        )
    return model


def roster(seed: int, nurses: int = 20, days: int = 28) -> dm.Model:
    """Labels: off, early, late, night. A shift has its number of nurses, and a nurse 8 or 9 days off."""
    ids = np.arange(nurses * days).reshape(nurses, days)
    model = dm.Model([4] * ids.size)
    model.add_unary(ids.ravel(), np.random.default_rng(seed).integers(0, 10, (ids.size, 4)))
    rest = np.zeros((4, 4))
    rest[3, 1] = rest[3, 2] = rest[2, 1] = np.inf
    model.add_pairwise(np.c_[ids[:, :-1].ravel(), ids[:, 1:].ravel()], rest)
    for shift, need in (1, 6), (2, 5), (3, 3):
        model.add_factor(
            ids.T, dm.Cardinality(np.where(np.arange(nurses + 1) == need, 0, np.inf), label=shift)
        )
    model.add_factor(ids, dm.Cardinality(np.where(np.isin(np.arange(days + 1), [8, 9]), 0, np.inf), label=0))
    return model
