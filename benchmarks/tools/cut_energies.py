"""Binary segmentation energies on the GrabCut photographs, for timing graph cuts."""

import csv

import numpy as np
from PIL import Image

from benchmarks.common import DATA
from benchmarks.tools.vision_energies import GridEnergy

FOLDER = DATA / "grabcut"


def box_energy(image: np.ndarray, box: tuple[int, int, int, int]) -> GridEnergy:
    """Colour histograms inside and outside the box, with contrast-sensitive Potts edges."""
    x0, y0, x1, y1 = box
    inside = np.zeros(image.shape[:2], bool)
    inside[y0:y1, x0:x1] = True
    colour = (image // 16).astype(np.int64) @ [256, 16, 1]
    counts = [np.bincount(colour[region], minlength=4096) + 1.0 for region in (~inside, inside)]
    unary = np.dstack([-np.log(c / c.sum())[colour] for c in counts])
    contrast = [(np.diff(image.astype(float), axis=axis) ** 2).sum(2) for axis in (0, 1)]
    vertical, horizontal = (10 * np.exp(-c / (2 * c.mean())) for c in contrast)
    return GridEnergy(unary, vertical, horizontal, power=1, cap=1)


def load() -> dict[str, tuple[GridEnergy, np.ndarray]]:
    """Name -> (energy, count_costs): count_costs[k] is the cost of k foreground pixels."""
    problems = {}
    with (FOLDER / "boxes.csv").open() as boxes:
        for name, *box in list(csv.reader(boxes))[1:]:
            image = np.asarray(Image.open(FOLDER / "images" / f"{name}.jpg").convert("RGB"))
            mask = np.asarray(Image.open(FOLDER / "masks" / f"{name}.png")) > 0
            count_costs = 20 * (np.arange(mask.size + 1.0) - mask.sum()) ** 2 / mask.size
            problems[name] = box_energy(image, tuple(map(int, box))), count_costs
    return problems
