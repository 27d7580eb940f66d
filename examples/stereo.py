"""Depth from a stereo pair: python examples/stereo.py PICTURE

The photographs are the Middlebury 2014 motorcycle (Scharstein et al.), which scikit-image ships.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage.data import stereo_motorcycle

import dualmrf as dm
from dualmrf.plotting.history import plot_history

DISPARITIES = 64
WORST_MATCH = 40


def matching_costs(left, right):
    """(H, W, DISPARITIES): how unlike each left pixel is the right one that many columns back."""
    left, right = (
        np.dstack([image // 2, np.gradient(image, axis=1)]).astype(np.int16) for image in (left, right)
    )
    costs = np.full((*left.shape[:2], DISPARITIES), WORST_MATCH // 2, np.uint8)
    for shift in range(DISPARITIES):
        mismatch = np.abs(left[:, shift:] - right[:, : left.shape[1] - shift]).sum(axis=2)
        costs[:, shift:, shift] = np.minimum(mismatch, WORST_MATCH)
    return costs


def main(picture):
    left, right, truth = stereo_motorcycle()
    contrasts = [np.abs(np.diff(left.astype(int), axis=axis)).max(axis=2) for axis in (0, 1)]
    weights = [np.where(contrast < 12, 16, 6) for contrast in contrasts]  # depth jumps at edges
    model = dm.grid(matching_costs(left, right), dm.TruncatedLinear(cap=4), weights)

    print(f"Solving {model}. The first run also compiles the kernels.")
    result = dm.minimize(model, "trws", max_iterations=50)
    print(f"energy       {result.energy:,.1f}")
    print(f"lower bound  {result.lower_bound:,.1f}")
    print(f"gap          {result.gap:,.1f} ({result.gap / result.energy:.2%}) after {result.seconds:.1f} s")

    figure = Figure(figsize=(11, 7.5), layout="constrained")
    panels = figure.subplots(2, 2).ravel()
    images = {"left photograph": left, "disparity found": result.labels, "true disparity": truth}
    for axes, (title, image) in zip(panels, images.items(), strict=False):
        axes.imshow(image, vmin=0, vmax=DISPARITIES)
        axes.set(title=title, xticks=[], yticks=[])
    plot_history(result, panels[3])
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
    print(f"wrote {picture}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "stereo.png"))
