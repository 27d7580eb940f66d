"""Refine a guess at an orange suit, in a NASA photograph: python examples/fully_connected.py PICTURE"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy.special import expit
from skimage.data import astronaut

import dualmrf as dm


def main(picture):
    image = astronaut()
    # A stand-in for a network: where 32×32 blocks are orange on average, smoothly enlarged.
    blocks = image.reshape(16, 32, 16, 32, 3).mean(axis=(1, 3), dtype=np.float32)
    odds = ((blocks[..., 0] - blocks[..., 2] - 60) / 25).clip(-2, 2)
    rough = expit(np.asarray(Image.fromarray(odds).resize((512, 512), Image.BILINEAR)))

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
