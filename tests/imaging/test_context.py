"""Colours and long-range votes correct a network's scores, and do no harm where it is blank."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit, softmax

import dualmrf as dm
from dualmrf.imaging import context
from dualmrf.imaging.appearance import ColourModel
from dualmrf.imaging.intensities import quantiles


def spoked(seed=0, channels=3, side=96):
    """A disc with thin spokes, which a coarse network blurs away: the image, the truth, and its log-odds."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((side, side)) - side / 2) * 96 / side
    truth = (np.hypot(y, x) < 18) | ((np.minimum(abs(y), abs(x)) < 3) & (np.hypot(y, x) < 40))
    image = truth[..., None] * rng.uniform(25, 40, channels) + 8 * rng.normal(size=(side, side, channels))
    return image, truth, 5 * ndimage.gaussian_filter(1.0 * truth, side / 14) - 2.5


def errors(image, truth, **keywords):
    return np.count_nonzero(dm.segment(image, has_channels=True, **keywords).labels != truth)


@pytest.mark.parametrize(("channels", "side"), [(1, 96), (3, 96), (7, 96), (3, 300)])
def test_each_correction_brings_thin_parts_back(channels, side):
    image, truth, logits = spoked(0, channels, side)
    plain = errors(image, truth, logits=logits, long_range=0, colours=0)
    assert errors(image, truth, logits=logits) < 0.3 * plain
    assert errors(image, truth, logits=logits, colours=0) < 0.7 * plain
    assert errors(image, truth, logits=logits, long_range=0, colours=1) < 0.7 * plain


@pytest.mark.parametrize("noise", [0, 1])
def test_a_small_object_that_the_picture_does_not_show_stays(noise):
    truth = np.hypot(*(np.indices((300, 300)) - 120)) < 12
    image = noise * np.random.default_rng(0).normal(size=(300, 300, 3))
    assert errors(image, truth, logits=np.where(truth, 1.5, -1.5)) < 0.1 * truth.sum()


def test_a_sure_network_and_no_smoothing_have_the_last_word():
    image, _, logits = spoked()
    assert errors(image, logits > 0, logits=logits, smoothing=0) == 0
    assert errors(image, logits > 0, logits=np.where(logits > 0, 9, -9), smoothing=0.1, long_range=50) == 0


def test_what_lies_outside_the_mask_has_no_vote():
    image, _, logits = spoked()
    mask = np.indices(logits.shape)[1] < 60
    first, second = (dm.segment(image, logits=np.where(mask, logits, each), mask=mask) for each in (-9, 9))
    assert (first.labels == second.labels).all()


def test_classes_that_are_nowhere_the_likeliest_can_still_be_asked_for():
    image, _, odds = spoked()
    logits = np.dstack([0 * odds, 0 * odds - 2, odds, 0 * odds - 1, 0 * odds - 3])
    editor = dm.Segmenter(image, logits=logits)
    assert (editor.classes.tolist(), editor.num_classes) == ([0, 2], 5)
    chances = editor.probabilities()
    assert chances.sum(axis=-1) == pytest.approx(1, abs=1e-5)
    assert chances[..., 3] == pytest.approx(softmax(logits, axis=-1)[..., 3], abs=1e-5)
    editor.paint(np.s_[:4, :4], 3)
    result = editor.solve()
    assert (result.labels[:4, :4] == 3).all()
    assert result.energy == pytest.approx(editor.model.energy(editor.classes.searchsorted(result.labels)))
    assert np.count_nonzero(dm.segment(image, logits=logits, area={4: (50, None)}).labels == 4) >= 50


def test_a_volume_is_corrected_on_request():
    image, truth, logits = (np.repeat(each[None], 6, axis=0) for each in spoked())
    assert errors(image, truth, logits=logits, long_range=4, colours=0.5) < 0.3 * errors(
        image, truth, logits=logits
    )


def test_the_axis_of_classes_is_told_by_smoothness_where_the_shape_fits_both():
    rows = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(37, 28, 21)), (2, 2, 0))
    for logits in rows, np.moveaxis(rows[:28, :21].repeat(2, axis=-1)[..., ::-1][..., :37], -1, 0):
        assert dm.Segmenter(np.zeros((200, 150)), logits=logits).num_classes == (21 if logits is rows else 37)


def test_weights_are_learnt_from_masks():
    images, truths, logits = zip(*(spoked(seed, side=48) for seed in range(1)), strict=True)
    misled = [each > 0 for each in logits]  # these truths follow the network, and not the colours
    for wanted in truths, misled:
        weights = dm.learn_weights(images, wanted, probabilities=[expit(each) for each in logits])
        assert errors(images[0], wanted[0], logits=logits[0], **weights) < 0.01 * truths[0].size
        assert (weights["long_range"] + weights["colours"] > 0) == (wanted is truths)


@pytest.mark.parametrize(
    "keywords", [{"long_range": -1}, {"colours": "much"}, {"labels": np.eye(9), "logits": None, "colours": 1}]
)
def test_bad_weights_are_refused(keywords):
    with pytest.raises(ValueError, match=r"long_range|colours"):
        dm.segment(np.eye(9), **{"logits": np.eye(9), **keywords})


def spots(seed, side=200):
    """Twenty small discs."""
    centres = np.zeros((side, side), bool)
    centres[tuple(np.random.default_rng(seed).integers(side, size=(2, 20)))] = True
    return ndimage.distance_transform_edt(~centres) < 8


@pytest.mark.parametrize("has_look_alikes", [False, True])
def test_small_bright_objects_are_neither_swollen_nor_invented(has_look_alikes):
    truth = spots(0)
    light = 100 + 500 * ndimage.gaussian_filter(1.0 * (truth | (spots(1) & has_look_alikes)), 1)
    image = np.random.default_rng(0).poisson(light)[..., None]
    logits = 8 * ndimage.gaussian_filter(1.0 * truth, 1.5) - 4
    assert errors(image, truth, logits=logits) < 0.06 * truth.sum()


def test_one_pixel_is_a_picture_too():
    assert dm.segment(np.ones((1, 1)), logits=[[2.0]]).labels.tolist() == [[1]]


def test_one_thread_corrects_the_scores_if_so_asked():
    lines = [
        "import threading, numpy as np, dualmrf as dm",
        "image = np.random.default_rng(0).normal(size=(400, 400))",
        "dm.Segmenter(image, logits=image + 2, threads=1).solve()",
        "assert threading.active_count() == 1",
    ]
    subprocess.run([sys.executable, "-c", ";".join(lines)], check=True)


@pytest.mark.parametrize("looks", range(5))
def test_corrections_are_given_up_whenever_time_runs_out(looks, monkeypatch):
    image, _, logits = spoked()
    times = iter([-np.inf] * looks)
    monkeypatch.setattr(context, "clock", lambda: next(times, 1e300))
    limited = dm.Segmenter(image, logits=logits, time_limit=1)
    expected = dm.Segmenter(image, logits=logits, **({} if looks == 4 else {"long_range": 0, "colours": 0}))
    assert np.array_equal(limited.model.unary, expected.model.unary)


def test_the_time_limit_of_segment_covers_the_corrections():
    image, _, logits = spoked()
    result = dm.segment(image, logits=logits, time_limit=0)
    assert result.status == "time_limit" and (result.labels == (logits > 0)).all()


@pytest.mark.parametrize("hint", [{"area": {9: 10}}, {"inside": {1: 9}}, {"inside": {9: 1}}])
def test_an_unknown_class_is_told_apart_from_those_that_are_left_out(hint):
    image, _, odds = spoked()
    with pytest.raises(ValueError, match="class 9, but the scores have the classes 0 to 3"):
        dm.segment(image, logits=np.dstack([0 * odds, odds, odds - 1, odds - 2]), **hint)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_colour_histograms_are_blurred_by_a_gaussian(channels):
    pixels = np.random.default_rng(0).random((30, 30, channels), np.float32) ** 3
    model = ColourModel(pixels, np.zeros((30, 30), int))
    counts = np.bincount(model._bins, minlength=np.prod(model._shape)).reshape(model._shape)
    density = ndimage.gaussian_filter(counts / 900, len(counts) / 50).ravel()[model._bins]
    costs = model.costs(np.zeros((30, 30), int), 1)(slice(None))[:, 0]
    assert np.exp(-costs) == pytest.approx(density + 0.01 / counts.size, rel=1e-5)


def test_quantiles_are_those_of_numpy():
    for count in 1, 2, 7, 100:
        values = np.random.default_rng(count).random((count, 3))
        for shares in 0.5, [0, 0.31, 1]:
            assert quantiles(values, shares) == pytest.approx(np.quantile(values, shares, axis=0))
