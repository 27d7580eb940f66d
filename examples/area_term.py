"""A plain cut loses a faint object, and an area term recovers it: python examples/area_term.py PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage.data import horse

import dualmrf as dm
from dualmrf.plotting.history import plot_history

NOISE = 2.0


def main(picture):
    truth = ~horse()
    image = truth + NOISE * np.random.default_rng(0).normal(size=truth.shape)
    # The object is believed to be brighter than it is, so its pixels barely prefer their own label.
    unary = np.stack([image**2, (image - 1.95) ** 2], axis=-1) / (2 * NOISE**2)
    model = dm.grid(unary, dm.Potts(), 0.5, neighbours=8)
    plain = dm.minimize(model, "graph-cut")

    counts = np.arange(truth.size + 1)
    model.add_factor(np.arange(truth.size), dm.Cardinality((counts - truth.sum()) ** 2 / truth.sum()))
    counted = dm.minimize(model, "subgradient", max_iterations=100)
    print(plain, counted, dm.minimize(model), sep="\n")

    figure = Figure(figsize=(10, 7.5), layout="constrained")
    panels = figure.subplots(2, 2).ravel()
    shown = {"image": image.clip(-2, 3), "plain cut": plain.labels, "with the area term": counted.labels}
    for axes, (title, values) in zip(panels, shown.items(), strict=False):
        axes.imshow(values, cmap="gray", vmax=max(values.max(), 1))
        axes.set(title=title, xticks=[], yticks=[])
    plot_history(counted, panels[3])
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "area_term.png"))
