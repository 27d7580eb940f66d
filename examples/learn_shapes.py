"""Learn to find discs in noise, where each pixel alone tells little.

python examples/learn_shapes.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import dualmrf as dm

rng = np.random.default_rng(0)
rows, columns = np.indices((64, 64))
masks = [
    1 * (np.hypot(rows - y, columns - x) < r) for y, x, r in rng.uniform([16, 16, 8], [48, 48, 20], (30, 3))
]
images = [mask + rng.normal(size=mask.shape) for mask in masks]
X = [dm.GridFeatures(np.dstack([image, np.ones_like(image)])) for image in images]

crf = dm.CRF().fit(X[:20], masks[:20])
print(f"{crf.status_} in {crf.n_iter_} passes: objective {crf.objective_:.1f}, gap {crf.duality_gap_:.2f}")
print(f"pixels right on new images: {crf.score(X[20:], masks[20:]):.1%}")
print(f"and by a threshold: {np.mean((np.array(images[20:]) > 0.5) == masks[20:]):.1%}")

if len(sys.argv) > 1:
    panels = {
        "a new image": images[20],
        "a threshold": images[20] > 0.5,
        "the CRF": crf.predict(X[20:21])[0],
        "the truth": masks[20],
    }
    figure = Figure(figsize=(8, 2.3), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(panel, cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(sys.argv[1], dpi=90)
