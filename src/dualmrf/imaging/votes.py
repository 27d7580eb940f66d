"""What the rest of a picture says of a cell's class: the votes of cells that are near and alike.

Two fully connected Potts terms with one weight: a reward on position and colour, as in Krähenbühl and Koltun
(2011), and an equal penalty on position alone. So only colour speaks, and where it says nothing, a small
object is not outvoted. The voters are a coarse grid of cells, and the time is linear in the picture's size.
"""

import math

import numpy as np

from dualmrf.factors.gaussian.permutohedral import Permutohedral
from dualmrf.factors.gaussian.separable import SeparableFilter
from dualmrf.imaging.appearance import principal_axes
from dualmrf.imaging.intensities import quantiles
from dualmrf.imaging.scene import Scene
from dualmrf.imaging.scores import Scores
from dualmrf.runtime.arrays import Floats, Ints
from dualmrf.runtime.jit import kernel
from dualmrf.runtime.row_vectors import padded

_VOTERS = 30_000
_REACH = 0.08  # of the picture's mean side
_LIKENESS = 0.03  # of the range of the colours, unless the noise is larger
_DOUBT = 2.0  # the weight of the voters that a lone colour is assumed to have, who say nothing
_STEEP = 3.0  # likenesses per cell: a slope of the colours at which the votes count half


class Votes:
    """`voters` holds flat cells. A vote is how much commoner a class is among like cells than among all."""

    def __init__(self, scene: Scene) -> None:
        shape, self._pixels = np.array(scene.shape), scene.pixels.reshape(-1, scene.pixels.shape[-1])
        sides = shape * (1 if scene.spacing is None else scene.spacing)
        self._shape, self._steps = scene.shape, sides / shape / (_REACH * math.exp(np.log(sides).mean()))
        counts = np.ceil(shape / max(shape.prod() / _VOTERS, 1) ** (1 / len(shape))).astype(int)
        lines = [
            ((np.arange(count) + 0.5) * length / count).astype(int)
            for count, length in zip(counts, shape, strict=True)
        ]
        self.voters = np.ravel_multi_index(np.ix_(*lines), scene.shape).ravel()
        self._counts = tuple(counts.tolist())
        self.is_counted = (
            np.ones(len(self.voters), bool) if scene.region is None else scene.region.take(self.voters)
        )
        self._axes = principal_axes(self._pixels[self.voters]) if self._pixels.shape[1] > 3 else None
        counted = self.voters[self.is_counted]
        noise = np.abs(self._colours(counted) - self._colours(np.maximum(counted - 1, 0)))
        self._likeness = max(_LIKENESS, float(quantiles(noise.ravel(), 0.5)) if noise.size else 0)
        self._alike = Permutohedral(self._features(self.voters))
        self._near = SeparableFilter(self._counts, (self._steps * shape / counts).tolist())

    def cast(self, shares: Floats) -> None:
        """Let the voters vote with their share in each class, (voters, classes)."""
        ballots = (
            np.column_stack([shares, np.ones(len(shares))]).astype(np.float32) * self.is_counted[:, None]
        )
        self._nodes, self._classes = self._alike.spread(ballots), shares.shape[1]
        sums = np.zeros((len(ballots), padded(ballots.shape[1])), np.float32)
        self._near.add_rows(self._near.spread(ballots), slice(0, len(ballots)), 1.0, sums)
        self._usual = sums[:, : self._classes] / np.maximum(sums[:, self._classes, None], 1e-20)

    def of_voters(self, chosen: slice = slice(None)) -> Floats:
        """(voters, classes), between -1 and 1."""
        sums = np.zeros((len(self.voters[chosen]), self._nodes.shape[1]), np.float32)
        self._alike.add_rows(self._nodes, chosen, 1.0, sums)
        return self._excess(self.voters[chosen], sums, self._usual[chosen])

    def at(self, chunk: slice) -> Floats:
        """(cells, classes), likewise. In a small picture all cells vote, so their places are known."""
        if len(self.voters) == len(self._pixels):
            return self.of_voters(chunk)
        cells = np.arange(chunk.start, chunk.stop)
        usual = Scores(self._usual.reshape(*self._counts, -1), self._shape, lambda rows: rows).costs(cells)
        return self._excess(cells, self._alike.rows_at(self._nodes, self._features(cells)), usual)

    def _excess(self, cells: Ints, sums: Floats, usual: Floats) -> Floats:
        """On an edge it counts less: mixed colours are common near a small object, and would swell it."""
        turnout, slopes = sums[:, self._classes, None], np.zeros(len(cells), np.float32)
        _squared_slopes(self._pixels, np.array(self._shape), cells, slopes)
        discounts = 1 + slopes[:, None] / (_STEEP * self._likeness) ** 2
        return np.asarray((sums[:, : self._classes] - turnout * usual) / ((turnout + _DOUBT) * discounts))

    def _colours(self, cells: Ints) -> Floats:
        colours = self._pixels.take(cells, axis=0)
        return colours if self._axes is None else colours @ self._axes

    def _features(self, cells: Ints) -> Floats:
        colours = self._colours(cells)
        features = np.empty((len(cells), len(self._shape) + colours.shape[1]), np.float32)
        for axis, places in enumerate(np.unravel_index(cells, self._shape)):
            features[:, axis] = places * self._steps[axis]
        features[:, len(self._shape) :] = colours / self._likeness
        return features


@kernel
def _squared_slopes(pixels: Floats, shape: Ints, cells: Ints, slopes: Floats) -> None:
    """Add the mean over the channels of the squared gradient, by central differences."""
    stride, scale = len(pixels), np.float32(0.25 / pixels.shape[1])
    for length in shape:
        span, stride = stride, stride // length
        first = end = 0  # the cells that differ from this one only along this axis and later ones
        for at, cell in enumerate(cells):
            if not first <= cell < end:
                first = cell - cell % span
                end = first + span
            behind = cell - stride if cell - stride >= first else cell
            ahead = cell + stride if cell + stride < end else cell
            for channel in range(pixels.shape[1]):
                change = pixels[ahead, channel] - pixels[behind, channel]
                slopes[at] += scale * change * change
