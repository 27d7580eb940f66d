"""Noisy images with a network's scores, and OME-Zarr stores of them, written from the specification."""

import numpy as np
import zarr
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

SCALES = {"t": 60.0, "c": 1.0, "z": 2.0, "y": 0.5, "x": 0.5}
ORIGIN = {"t": 0.0, "c": 0.0, "z": 10.0, "y": 100.0, "x": -3.0}


def noisy_case(shape=(10, 22, 27), classes=2, seed=0):
    """An image in uint16, and logits and probabilities with their classes first."""
    random = np.random.default_rng(seed)
    truth = np.stack([gaussian_filter(random.normal(size=shape), 2.5) for _ in range(classes)]).argmax(axis=0)
    image = (1000 + 400 * truth + random.normal(0, 120, shape)).astype(np.uint16)
    logits = np.stack([3.0 * (truth == label) + random.normal(0, 1.2, shape) for label in range(classes)])
    return image, logits.astype(np.float32), softmax(logits, axis=0).astype(np.float32)


def write_ome(path, values, axes="zyx", version="0.4", levels=1, origin=ORIGIN, scales=SCALES, **options):
    """Each level halves y and x. Lengths are in micrometres, unless `unit` says otherwise."""
    unit = options.pop("unit", "micrometer")
    kinds = {"t": {"type": "time", "unit": "second"}, "c": {"type": "channel"}}
    described = [{"name": name, **kinds.get(name, {"type": "space", "unit": unit})} for name in axes]
    group = zarr.open_group(path, mode="w", zarr_format=3 if version == "0.5" else 2)
    options = {"chunks": [8 if name in "zyx" else 1 for name in axes], **options}
    if version == "0.5":
        options["dimension_names"] = list(axes)
    datasets = []
    for level in range(levels):
        steps = [2**level if name in "yx" else 1 for name in axes]
        coarse = values[tuple(slice(None, None, step) for step in steps)]
        group.create_array(f"s{level}", shape=coarse.shape, dtype=coarse.dtype, **options)[...] = coarse
        scale = [scales[name] * step for name, step in zip(axes, steps, strict=True)]
        transformations = [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": [origin.get(name, 0) for name in axes]},
        ]
        datasets.append({"path": f"s{level}", "coordinateTransformations": transformations})
    multiscale = {"axes": described, "datasets": datasets}
    if version == "0.5":
        group.attrs["ome"] = {"version": version, "multiscales": [multiscale]}
    else:
        group.attrs["multiscales"] = [{"version": version, **multiscale}]
    return group


def contents(folder):
    """Every file's bytes."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
