"""`segment` by tiles must build the energy that it builds in memory."""

import dask.array as da
import numpy as np
import pytest
import zarr
from ome_stores import noisy_case

import dualmrf as dm
from dualmrf.imaging.tiled_segmenting import TiledSegmenter
from dualmrf.runtime.workers import Threads

IMAGE, LOGITS, CHANCES = noisy_case()
FLAT, _, FLAT_CHANCES = noisy_case((340, 320), classes=3)  # so large that statistics come from a sample
MASK = np.indices(IMAGE.shape).sum(axis=0) > 15
PADDED = np.where(MASK, IMAGE, np.float32(-3e38))

CASES = {
    "bytes": (IMAGE, {"probabilities": np.rint(255 * CHANCES).astype(np.uint8), "spacing": (3, 1, 1)}),
    "one class in halves": (IMAGE, {"probabilities": CHANCES[1].astype(np.float16), "neighbours": 18}),
    "channels": (np.stack([IMAGE, IMAGE[::-1]]), {"logits": np.moveaxis(LOGITS, 0, -1), "smoothing": 3}),
    "coarse": (IMAGE, {"probabilities": CHANCES[:, :, ::2, ::2]}),
    "mask": (np.where(MASK, IMAGE, np.nan), {"logits": LOGITS[1] - LOGITS[0], "mask": MASK}),
    "padding": (PADDED, {"probabilities": CHANCES}),
    "blank": (np.ones_like(IMAGE), {"probabilities": CHANCES}),
    "picture": (FLAT, {"probabilities": FLAT_CHANCES, "long_range": 0, "colours": 0}),
}


def lazily(hints, chunk):
    return {name: da.from_array(each, chunk) if np.ndim(each) > 1 else each for name, each in hints.items()}


@pytest.mark.parametrize("name", CASES)
def test_tiles_have_the_costs_and_weights_of_the_whole(name):
    image, hints = CASES[name]
    side = image.shape[-1] // 2  # which leaves a last tile of one cell
    segmenter = TiledSegmenter(da.from_array(image, side + 3), side, **lazily(hints, side + 7))
    tiled, whole = segmenter.model(Threads(1)).compute(), dm.Segmenter(image, **hints).model
    assert tiled.lattice.offsets == whole.lattice.offsets
    np.testing.assert_allclose(tiled.unary, whole.unary, atol=1e-5)
    np.testing.assert_allclose(tiled.lattice.weights, whole.lattice.weights, atol=1e-4)


def test_the_answer_is_the_whole_one_s_and_an_area_counts_the_mask():
    stored = {"probabilities": zarr.array(CHANCES, chunks=(1, 4, 9, 9)), "mask": MASK}
    result = dm.segment(zarr.array(IMAGE, chunks=(1, 22, 27)), tile=16, **stored)
    whole = dm.segment(IMAGE, probabilities=CHANCES, mask=MASK)
    assert result.status == "optimal" and result.energy == pytest.approx(whole.energy, rel=1e-6)
    assert isinstance(result.labels, da.Array) and (result.labels == whole.labels).all()
    limited = dm.segment(IMAGE, tile=24, area=(None, "20%"), **stored)
    best = dm.segment(IMAGE, probabilities=CHANCES, mask=MASK, area=(None, "20%"))
    assert (limited.labels == 1).sum() <= round(0.2 * MASK.sum()) < (whole.labels == 1).sum()
    assert limited.lower_bound <= best.energy + 1e-3 and limited.energy < 1.02 * best.energy


@pytest.mark.parametrize("blank", [0, np.nan])
def test_scores_outside_the_mask_may_be_missing(blank):
    mask = np.indices(FLAT.shape).sum(axis=0) > 450  # which leaves out the first tile
    whole = dm.segment(FLAT, probabilities=FLAT_CHANCES, mask=mask, long_range=0, colours=0)
    scores = da.from_array(np.where(mask, FLAT_CHANCES, blank), 200)
    result = dm.segment(FLAT, probabilities=scores, mask=mask, tile=200)
    assert result.energy == pytest.approx(whole.energy, rel=1e-5) and result.lower_bound < whole.energy + 0.01


def test_a_small_lazy_image_is_loaded_and_a_huge_one_never():
    result = dm.segment(da.from_array(IMAGE, 9), classes=2)
    assert np.array_equal(result.labels, dm.segment(IMAGE, classes=2).labels)
    huge = da.zeros((10**4,) * 3, chunks=5000, dtype=np.uint8)
    with pytest.raises(ValueError, match="classes needs the whole image in memory"):
        dm.segment(huge, classes=2)
    with pytest.raises(dm.TooLargeError, match="loading all of image"):
        dm.Segmenter(huge, classes=2)
    stopped = dm.segment(huge, probabilities=huge, tile=5000, time_limit=0)
    assert (stopped.status, stopped.energy, stopped.lower_bound) == ("time_limit", np.inf, -np.inf)
    assert stopped.labels.shape == huge.shape


def spoilt(values, place, value):
    values = values.astype(np.float32)
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("image", "hints", "words"),
    [
        (FLAT, {"probabilities": spoilt(FLAT_CHANCES, (2, 300, 1), np.nan)}, "hold NaN"),
        (FLAT, {"probabilities": spoilt(FLAT_CHANCES[1], (300, 1), 7)}, "outside 0 to 1"),
        (spoilt(FLAT, (339, 318), np.inf), {"probabilities": FLAT_CHANCES}, r"image\[339, 318\] is not"),
        (spoilt(IMAGE, (1, 2, 3), np.nan), {"logits": LOGITS}, r"image\[1, 2, 3\] is not"),
        (IMAGE, {"logits": spoilt(LOGITS[1, :, ::2, ::2], (1, 2, 3), -np.inf)}, "logits must be finite"),
        (IMAGE, {"probabilities": CHANCES / 2}, "must sum to 1"),
        (IMAGE, {"probabilities": CHANCES[1] > 0.5}, "cannot clean up a hard mask"),
        (IMAGE, {"logits": LOGITS[..., 1:]}, "the logits have shape"),
        (IMAGE, {"logits": LOGITS, "mask": 0 * MASK}, "the mask is empty"),
        (IMAGE, {"logits": LOGITS, "mask": MASK[1:]}, "the mask has shape"),
        (IMAGE, {"logits": LOGITS, "area": {2: 0.1}}, "an area for class 2"),
        (IMAGE, {"logits": LOGITS, "probabilities": CHANCES}, "either probabilities or logits"),
        (IMAGE, {"logits": LOGITS, "long_range": 1}, "long_range needs the whole image"),
    ],
)
def test_bad_input_is_refused_wherever_it_lies(image, hints, words):
    with pytest.raises(ValueError, match=words):
        dm.segment(da.from_array(image, 200), tile=200, **hints)
