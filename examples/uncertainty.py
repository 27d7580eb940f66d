"""Where a segmentation is unsure: python examples/uncertainty.py PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import entropy
from skimage.data import camera

import dualmrf as dm

LEVELS = np.array([25, 140, 205])
NOISE = 45


def main(picture):
    image = camera()[::2, ::2] + NOISE * np.random.default_rng(0).normal(size=(256, 256))
    model = dm.grid((image[..., None] - LEVELS) ** 2 / (2 * NOISE**2), dm.Potts(), 1.3)
    result = dm.marginals(model)
    print(result)

    figure = Figure(figsize=(13, 4.3), layout="constrained")
    noisy, classes, doubt = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    noisy.imshow(image, cmap="gray", vmin=0, vmax=255)
    classes.imshow(LEVELS[result.probabilities.argmax(axis=-1)], cmap="gray", vmin=0, vmax=255)
    figure.colorbar(doubt.imshow(entropy(result.probabilities, base=2, axis=-1), cmap="magma"), label="bits")
    for axes, title in (noisy, "noisy image"), (classes, "likeliest class"), (doubt, "entropy of each pixel"):
        axes.set_title(title)
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "uncertainty.png"))
