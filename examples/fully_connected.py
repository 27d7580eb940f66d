"""Refine a guess at an orange suit, in a NASA photograph: python examples/fully_connected.py PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from skimage.data import astronaut
from skimage.draw import polygon2mask

import dualmrf as dm


def main(picture):
    image = astronaut()
    outline = [(220, 70), (290, 170), (240, 350), (330, 350), (410, 280), (512, 300), (512, 30), (330, 10)]
    rough = expit(
        6 * gaussian_filter(1.0 * polygon2mask((512, 512), outline), 22) - 3
    )  # in place of a network

    model = dm.grid(-np.log(np.dstack([1 - rough, rough])), weights=0)
    positions = np.dstack(np.indices(rough.shape)[::-1])
    model.add_dense(positions / 3, weight=3)
    model.add_dense(np.dstack([positions / 80, image / 13]), weight=10)
    result = dm.minimize(model)
    print(f"energy {result.energy:,.0f}, and none is below {result.lower_bound:,.0f}")

    masks = {
        "the coarse guess": rough > 0.5,
        "pydensecrf's two kernels": result.labels == 1,
        "dm.segment": dm.segment(image, probabilities=rough).labels == 1,
    }
    figure = Figure(figsize=(9, 3.25), layout="constrained")
    for panel, (title, mask) in zip(figure.subplots(1, 3), masks.items(), strict=True):
        panel.imshow(np.where(mask[..., None], image, image // 3))
        panel.contour(mask, [0.5], colors="cyan", linewidths=0.7)
        panel.set(title=title, xticks=[], yticks=[])
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "fully_connected.jpg"))
