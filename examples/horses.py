"""Learn to segment horses with both solvers, as in Tang, Ruozzi, Belanger and Jebara (2016).

FOLDER holds images/, masks/, train.txt and test.txt. It draws test error against time, and one unseen horse
as block Frank-Wolfe goes on. The whole run takes about 20 minutes, on one thread as in the paper.
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import dualmrf as dm
from dualmrf.imaging.features import image_features

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("output", type=Path, help="a folder for the two pictures")
parser.add_argument("--features", help="a Python file with pixel_features(image) and edge_features(image)")
parser.add_argument("--steps", type=int, nargs="+", default=[100, 250, 2000, 11_750, 100_000, 250_000])
arguments = parser.parse_args()
recipe = runpy.run_path(arguments.features) if arguments.features else None


def load(split):
    names = (arguments.folder / f"{split}.txt").read_text().split()
    images, masks = (
        [np.asarray(Image.open(arguments.folder / kind / f"{name}.png").convert(mode)) for name in names]
        for kind, mode in (("images", "RGB"), ("masks", "L"))
    )
    if recipe:
        inputs = [
            dm.GridFeatures(recipe["pixel_features"](each), recipe["edge_features"](each)) for each in images
        ]
    else:
        inputs = [image_features(each, 40_000) for each in images]
    return inputs, [1 * (mask > 0) for mask in masks], images


def train(**parameters):
    """The CRF, and each report with the processor time at which it came."""
    crf, reports, began = dm.CRF(3420, rho=0.5, n_jobs=1, **parameters), [], time.process_time()

    def note(progress):
        reports.append((time.process_time() - began, progress))
        print(
            crf.solver,
            f"{reports[-1][0]:.0f} s",
            progress.iteration,
            progress.dual,
            progress.objective,
            flush=True,
        )

    return crf.fit(X, y, callback=note), reports


(X, y, _), (X_test, y_test, pictures) = load("train"), load("test")
runs = {
    "auto": train(),
    "frank-wolfe": train(solver="frank-wolfe", tol=0, max_iter=max(arguments.steps) / len(X)),
}

figure = Figure(figsize=(6, 3.5), layout="constrained")
axes = figure.subplots()
for name, (crf, reports) in runs.items():
    finite = [each for each in reports if each[1].objective < np.inf]
    shown = [finite[at - 1] for at in np.unique(np.geomspace(1, len(finite), 20).round().astype(int))]
    errors = [1 - crf.with_weights(progress.weights).score(X_test, y_test) for _, progress in shown]
    axes.semilogx([seconds for seconds, _ in shown], errors, ".-", label=name)
    print(f"{name}: test error {errors[-1]:.4f}")
axes.set(xlabel="seconds on one core", ylabel="test pixel error")
axes.legend()
figure.savefig(arguments.output / "horse_errors.png", dpi=90)

crf, reports = runs["frank-wolfe"]
panels = {"unseen": pictures[0]}
for steps in arguments.steps:
    found = [progress.weights for _, progress in reports if progress.iteration * len(X) == steps]
    early = crf.with_weights(found[0]) if found else train(solver="frank-wolfe", max_iter=steps / len(X))[0]
    panels[f"{steps:,} steps"] = early.predict(X_test[:1])[0]
panels |= {"the optimum": runs["auto"][0].predict(X_test[:1])[0], "true mask": y_test[0]}
figure = Figure(figsize=(1.3 * len(panels), 1.4), layout="constrained")
for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
    axes.imshow(panel, cmap="gray")
    axes.set_title(title, fontsize=9)
    axes.set_axis_off()
figure.savefig(arguments.output / "horse_steps.png", dpi=100)
