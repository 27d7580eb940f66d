"""A model from `dualmrf train`, of any version, applied to files."""

import math
import tempfile
from pathlib import Path

import numpy as np

from dualmrf.cli.case_files import CaseFiles, check_channels, read_case
from dualmrf.formats.images import SCAN_SUFFIXES, read_flat_picture, read_picture, write_picture, write_scores
from dualmrf.formats.picture import Picture
from dualmrf.imaging import features
from dualmrf.imaging.masks import styled
from dualmrf.imaging.tile_features import TILED_VERSION, TileFeatures
from dualmrf.imaging.tiled_prediction import predict_by_tiles
from dualmrf.learning.estimator import CRF
from dualmrf.runtime.arrays import Array, Floats
from dualmrf.runtime.files import FormatError, has_suffix
from dualmrf.runtime.memory import require_memory

_BYTES_PER_CLASS = 8  # for a pixel's probability at full size
_RECIPE = {"features", "pixels", "values", "is_colour", "palette"}
_TILED_RECIPE = {"axes", "channels", "has_scores", "has_scene"}


class TrainedModel:
    """A CRF, and the recipe for its features and masks."""

    def __init__(self, crf: CRF, path: Path) -> None:
        """`path` is the file that the CRF came from."""
        self._crf = crf
        crf.n_jobs = 1  # the threads go to cases and tiles
        self._path, self._recipe = path, self._crf.recipe_
        version = self._recipe.get("features")
        self._is_tiled = version == TILED_VERSION
        needed = _RECIPE | _TILED_RECIPE if self._is_tiled else _RECIPE
        if not self._recipe.keys() >= needed or not isinstance(version, int):
            raise FormatError(
                path, "was not made by `dualmrf train`, so its features are unknown; use CRF.load"
            )
        if version > TILED_VERSION:
            raise FormatError(path, "was made by a later version of dualmrf; upgrade it")

    def check_inputs(self, extras: int, has_scores: bool) -> None:
        """Refuse other kinds of input than those that it was trained with."""
        needs_scores = self._is_tiled and self._recipe["has_scores"]
        needed = len(self._recipe["channels"]) - 1 - needs_scores if self._is_tiled else 0
        if has_scores != needs_scores:
            how = "with" if needs_scores else "without"
            raise ValueError(f"{self._path} was trained {how} --probabilities or --logits")
        if extras != needed:
            raise ValueError(f"{self._path} was trained with {needed} of --extra, not {extras}")

    def mask_suffix(self, image: Path) -> str:
        """A scan's mask is a scan, and any other is a PNG if it can be."""
        values = self._recipe["values"]
        fits_png = self._recipe["is_colour"] or 0 <= min(values) <= max(values) < 2**16
        return _scan_suffix(image) or (".png" if fits_png and self._recipe.get("axes") != 3 else ".tif")

    def probabilities_suffix(self, image: Path) -> str:
        """A scan's probabilities are a scan, and any others an array."""
        return _scan_suffix(image) or ".npy"

    def segment(
        self, files: CaseFiles, mask: Path, probabilities: Path | None, threads: int, at_once: int
    ) -> None:
        """Write a case's mask, and perhaps its probabilities. `at_once` cases share the memory."""
        if self._is_tiled:
            places, chances, picture = self._by_tiles(files, probabilities, threads)
        else:
            chances = self._shrunk_probabilities(files.image, at_once)
            places = chances.argmax(axis=-1)
            picture = read_picture(files.image) if _scan_suffix(files.image) else None
        values = styled(self._crf.classes_.astype(np.uint8)[places], self._recipe)
        write_picture(values, mask, self._recipe["is_colour"], self._recipe["palette"], picture)
        if probabilities and chances is not None:
            write_scores(chances, probabilities, picture)

    def _by_tiles(
        self, files: CaseFiles, probabilities: Path | None, threads: int
    ) -> tuple[Array, Floats | None, Picture | None]:
        case, picture = read_case(files, self._recipe["axes"])
        check_channels(case, self._recipe["channels"], files)
        chances = None
        if probabilities:  # they may be far larger than the picture, so they wait on the disk
            with tempfile.TemporaryFile(dir=probabilities.parent) as file:
                chances = np.memmap(file, np.float32, "w+", shape=(*case.shape, len(self._crf.classes_)))
        source = TileFeatures(case, self._recipe["has_scene"])
        return predict_by_tiles(self._crf, source, threads, chances), chances, picture

    def _shrunk_probabilities(self, path: Path, at_once: int) -> Floats:
        """(H, W, classes), found on the shrunk picture."""
        version, pixels = self._recipe["features"], self._recipe["pixels"]
        per_pixel = features.BYTES_TO_SHRINK + _BYTES_PER_CLASS * len(self._crf.classes_)
        image = read_flat_picture(path, at_once * per_pixel)
        is_deep_colour = image.ndim == 3 and image.dtype == "uint16"
        if version == 1 and is_deep_colour and path.suffix.lower() == ".png":
            image = (image >> 8).astype("uint8")  # such a model was trained on the high bytes
        size = math.prod(features.working_shape(image.shape, pixels))
        require_memory(at_once * size * features.BYTES_PER_PIXEL, f"segmenting {path}")
        (chances,) = self._crf.predict_proba([features.image_features(image, pixels, version)])
        return features.resized(chances.astype("float32"), image.shape[:2])


def _scan_suffix(path: Path) -> str | None:
    return next((suffix for suffix in SCAN_SUFFIXES if has_suffix(path, (suffix,))), None)
