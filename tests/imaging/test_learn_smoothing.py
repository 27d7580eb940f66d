"""The learnt smoothing, against a grid search."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import dualmrf as dm


def example(shape, classes, blur, seed):
    """An image, its truth, and logits whose noise is correlated over `blur` cells."""
    rng, axes = np.random.default_rng(seed), tuple(range(len(shape)))
    truth = gaussian_filter(rng.normal(size=(*shape, classes)), 6, axes=axes).argmax(axis=-1)
    noise = gaussian_filter(rng.normal(size=(*shape, classes)), blur, axes=axes)
    return truth + 0.3 * rng.normal(size=shape), truth, 1.5 * np.eye(classes)[truth] + noise / noise.std()


def wrong_cells(examples, smoothing):
    found = (dm.segment(image, logits=logits, smoothing=smoothing).labels for image, _, logits in examples)
    return sum(int((labels != truth).sum()) for labels, (_, truth, _) in zip(found, examples, strict=True))


@pytest.mark.parametrize(
    ("shape", "classes", "blur"), [((50, 60), 2, 0), ((50, 60), 2, 1.5), ((10, 16, 18), 3, 0)]
)
def test_it_is_as_good_as_a_grid_search(shape, classes, blur):
    examples = [example(shape, classes, blur, seed) for seed in (0, 1)]
    images, truths, logits = zip(*examples, strict=True)
    learnt = dm.learn_smoothing(images, truths, logits=logits)
    searched = min(wrong_cells(examples, smoothing) for smoothing in 2.0 ** np.arange(-3, 5))
    assert wrong_cells(examples, learnt) <= 1.15 * searched < wrong_cells(examples, 0)


def test_bad_input_is_named():
    image, truth, logits = example((20, 20), 2, 0, 2)
    for truths, message in [
        ([], "1 images, 0 truths"),
        ([truth[1:]], "image 0: the true mask has shape"),
        ([truth + 254], "holds class 25"),
        ([0 * truth], "no boundary"),
    ]:
        with pytest.raises(ValueError, match=message):
            dm.learn_smoothing([image], truths, logits=[logits])
    with pytest.raises(ValueError, match="give one of"):
        dm.learn_smoothing([image], [truth])


def test_the_command_counts_what_segment_gets_wrong(run):
    image, truth, logits = example((40, 50), 2, 0, 0)
    for folder in "images", "masks", "net":
        Path(folder).mkdir()
    np.save("images/a.npy", image)
    np.savez("net/a.npz", np.moveaxis(softmax(logits, -1), -1, 0))
    Image.fromarray(np.vstack([np.full((5, 50), 255), truth[5:]]).astype(np.uint8)).save("masks/a.png")
    arguments = "learn-smoothing", "images", "masks", "--ignore", "255", "--json"
    assert "give one of" in run(*arguments)[2]
    found = json.loads(run(*arguments, "--probabilities", "net")[1])
    run(
        "segment",
        "images/a.npy",
        "--probabilities",
        "net/a.npz",
        "--smoothing",
        str(found["smoothing"]),
        "-o",
        "b.npy",
    )
    assert (
        (np.load("b.npy") != truth)[5:].sum() == found["wrong_cells"] < found["wrong_without_smoothing"] / 3
    )
