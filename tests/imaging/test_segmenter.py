"""`dm.Segmenter` against `minimize` on the model that it gives out."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

import dualmrf as dm


def scene(seed, shape=(24, 30), classes=3, sureness=3.0):
    """(image, true labels, noisy logits)."""
    rng = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, classes)), (*[3] * len(shape), 0)).argmax(
        axis=-1
    )
    logits = sureness * np.eye(classes)[truth] + 1.5 * rng.normal(size=(*shape, classes))
    return 40.0 * truth + rng.normal(0, 15, shape), truth, logits


def check_certificate(editor, result):
    model = editor.model
    best = dm.minimize(model, max_iterations=40)
    assert result.energy == pytest.approx(model.energy(editor.classes.searchsorted(result.labels)), rel=1e-11)
    assert result.lower_bound <= best.energy and result.energy < np.inf
    assert result.status != "optimal" or result.energy <= best.energy * (1 + 1e-11)
    return best


@pytest.mark.parametrize("keeps_flows", [True, False])
@pytest.mark.parametrize("sureness", [2, 16])
@pytest.mark.parametrize("classes", [2, 4])
def test_strokes_give_what_a_cold_solve_does(classes, sureness, keeps_flows):
    rng, (image, _, logits) = np.random.default_rng(0), scene(classes, (8, 14, 16), classes, sureness)
    mask = rng.random(image.shape) < 0.97
    editor = dm.Segmenter(image, logits=logits, mask=mask, smoothing=0.8, keeps_flows=keeps_flows)
    for step in range(8):
        z, y, x = rng.integers(7, size=3)
        where, label = np.s_[z, y : y + 5, x : x + 3], None if step == 5 else int(rng.integers(classes))
        editor.paint(where, label)
        result = editor.solve()
        assert result.status == "optimal" and (result.labels[~mask] == -1).all()
        assert label is None or (result.labels[where][mask[where]] == label).all()
        check_certificate(editor, result)


def test_a_new_paint_adds_a_class():
    image, truth, _ = scene(1)
    marks = np.where((np.indices(truth.shape)[0] % 6 == 0) & (truth < 2), truth + 1, 0)
    editor = dm.Segmenter(image, scribbles=marks, smoothing=2)
    assert editor.solve().labels.max() == 1
    editor.paint((truth == 2) & (np.indices(truth.shape)[0] % 6 == 0), 7)
    result = editor.solve()
    assert np.mean(result.labels == np.array([0, 1, 7])[truth]) > 0.9
    check_certificate(editor, result)
    assert np.mean(editor.probabilities().argmax(axis=-1) == result.labels) > 0.97


@pytest.mark.parametrize("seed", range(4))
def test_limits_on_several_classes_are_met(seed):
    image, truth, logits = scene(seed, (10, 20, 20), 4)
    sizes, mask = np.bincount(truth.ravel()), np.indices(truth.shape)[1] > seed - 1
    most, least = int(0.6 * sizes[0]), int(1.3 * sizes[2])
    area = {0: (None, most), 2: (f"{2 * least} mm³", None), 3: f"{sizes[3] / 500}mL"}
    editor = dm.Segmenter(image, logits=logits, area=area, spacing=(2, 1, 1), mask=mask)
    result = editor.solve()
    assert (result.labels == 0).sum() <= most and (result.labels == 2).sum() >= least
    assert result.energy == pytest.approx(editor.model.energy(result.labels))
    assert 0 <= result.gap < 0.03 * result.energy


def test_the_bound_under_limits_holds_against_exact_inference():
    for seed in range(20):
        image, _, logits = scene(seed, (2, 5), 3, 1)
        editor = dm.Segmenter(image, logits=logits, area={0: (4, 6), 1: (None, 2), 2: 3}, smoothing=0.5)
        result, best = editor.solve(), dm.minimize(editor.model, "exact")
        assert result.lower_bound <= best.energy <= result.energy + 1e-9 < np.inf
        assert result.status != "optimal" or result.energy == pytest.approx(best.energy)


@pytest.mark.parametrize("area", [None, {1: (None, 0.2)}])
def test_an_inner_class_touches_only_its_outer_one(area):
    image, _, logits = scene(3, (40, 40), 4)
    editor = dm.Segmenter(image, logits=logits, inside={2: 1, 3: 2}, area=area)
    result = editor.solve()
    for inner, allowed in (2, [1, 2, 3]), (3, [2, 3]):
        near = ndimage.binary_dilation(result.labels == inner, np.ones((3, 3)))
        assert (result.labels == inner).any() and np.isin(result.labels[near], allowed).all()
    check_certificate(editor, result)


def test_scores_mean_the_same_in_every_form():
    image, _, logits = scene(2, (6, 8), 3)
    image = np.kron(image, np.ones((5, 5)))
    fine = ndimage.zoom(logits, (5, 5, 1), order=1, mode="nearest", grid_mode=True)
    forms = [
        {"logits": logits},
        {"logits": np.moveaxis(logits, -1, 0)[None]},
        {"probabilities": softmax(fine, -1)},
    ]
    expected = dm.segment(image, logits=fine)
    assert expected.labels.dtype == np.uint8
    for form in forms:
        assert dm.segment(image, **form).energy == pytest.approx(expected.energy, rel=1e-5)


def test_a_label_map_keeps_its_numbers_and_is_cleaned_up():
    image, truth, _ = scene(4, (40, 40))
    numbers, rng = np.array([0, 17, 2035]), np.random.default_rng(0)
    rough = np.where(rng.random(truth.shape) < 0.05, rng.integers(3, size=truth.shape), truth)
    labels = dm.segment(image + 60 * truth, labels=numbers[rough].astype(float)).labels
    assert (labels != numbers[truth]).sum() < (rough != truth).sum() / 2


def test_classes_are_found_without_supervision():
    image, truth, _ = scene(5, (20, 30, 30))
    mask = np.indices(truth.shape)[2] > 3
    labels = dm.segment(np.where(mask, image, np.nan), classes=3, mask=mask).labels
    assert np.mean(labels[mask] == truth[mask]) > 0.95 > np.mean((image / 40).round().clip(0, 2) == truth)


def test_a_thin_line_that_the_network_is_sure_of_stays_and_specks_go():
    rng, line = np.random.default_rng(0), np.isin(np.indices((60, 60))[0], [30, 31])
    labels = dm.segment(
        rng.normal(size=line.shape), probabilities=0.1 + 0.8 * (line | (rng.random(line.shape) < 0.005))
    ).labels
    assert (labels != line).sum() < 8


def test_memory_follows_the_band_and_not_the_classes():
    truth = np.indices((40, 80, 80))[0] // 20
    probabilities = softmax(12 * np.eye(40)[truth], -1).astype(np.float16)
    probabilities[0, 0, 0, :2] = 0.5
    dm.segment(truth[18:22], probabilities=probabilities[18:22] * 0.98 + 0.0005)
    tracemalloc.start()
    assert (dm.segment(truth, probabilities=probabilities).labels == truth).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < probabilities.nbytes


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 1, 1)])
def test_more_neighbours_favour_no_direction(spacing):
    normals = np.random.default_rng(1).normal(size=(500, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    spreads = []
    for neighbours in 6, 18, 26:
        weights = [each.mean() for each in dm.contrast_weights(np.zeros((5, 5, 5)), spacing, neighbours)]
        costs = np.abs(normals @ (np.array(dm.grid_offsets(3, neighbours)) * spacing).T) @ weights
        assert costs.mean() == pytest.approx(1.5, rel=0.05)
        spreads.append(costs.std())
    assert spreads[2] <= spreads[1] < spreads[0] / 2


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"labels": np.zeros((24, 30))}, "only one of logits and labels"),
        ({"area": {5: 10}}, "class 5"),
        ({"area": "3mL"}, "spacing"),
        ({"area": {0: (400, None), 1: (400, None)}}, "impossible together"),
        ({"inside": {1: 2, 2: 1}}, "inside itself"),
        ({"mask": np.ones((30, 24))}, "mask has shape"),
        ({"logits": np.zeros((30, 24, 3))}, "logits have shape"),
        ({"logits": np.zeros((24, 28, 3))}, "logits have shape"),
        ({"logits": np.full((24, 30), np.nan)}, "finite"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    image, _, logits = scene(0)
    with pytest.raises(ValueError, match=message):
        dm.Segmenter(image, **{"logits": logits, **keywords})


def test_a_run_that_is_cut_short_still_obeys_the_hints():
    image, _, logits = scene(0, (60, 60))
    for stop in {"time_limit": 0}, {"callback": lambda _: True}:
        editor = dm.Segmenter(image, logits=logits, area={1: (None, 100)}, inside={2: 0})
        editor.paint(np.s_[:2, :2], 1)
        result = editor.solve(**stop)
        assert result.status in ("time_limit", "interrupted")
        assert result.lower_bound <= result.energy == pytest.approx(editor.model.energy(result.labels))


def test_a_solve_after_an_interrupted_one_finishes_its_work():
    rng, shape = np.random.default_rng(0), (3, 3, 8)
    gaps = []
    for _ in range(25):
        logits = 2 * rng.normal(size=(*shape, 4))
        editor = dm.Segmenter(np.zeros(shape), logits=logits, smoothing=2)
        gaps.append(editor.solve(callback=lambda _: True).gap)
        assert editor.solve().status == "optimal"
    assert max(gaps) > 0.01


def test_a_box_is_still_refined_after_a_solve_that_was_cut_short():
    rng, is_object = np.random.default_rng(0), np.hypot(*(np.indices((40, 40)) - 20)) < 8
    image, box = is_object + 0.3 * rng.normal(size=is_object.shape), (4, 4, 36, 36)
    editor = dm.Segmenter(image, box=box, smoothing=1)
    editor.solve(time_limit=0)
    assert editor.solve().energy == pytest.approx(dm.segment(image, box=box, smoothing=1).energy)


@pytest.mark.parametrize("smoothing", [1e6, 1e14, 1e30])
@pytest.mark.parametrize("area", [None, {1: 0.4}])
def test_huge_smoothing_gives_true_energies_and_no_false_proof(smoothing, area):
    for seed in range(4):
        image, _, logits = scene(seed, (2, 8), 3, 1)
        editor = dm.Segmenter(image, logits=logits, smoothing=smoothing, area=area)
        result, best = editor.solve(), dm.minimize(editor.model, "exact")
        assert result.energy == pytest.approx(editor.model.energy(result.labels), rel=1e-11)
        assert result.lower_bound <= best.energy
        assert result.status != "optimal" or result.energy == pytest.approx(best.energy)
        assert area or result.status == "optimal"


@pytest.mark.parametrize("limit", [{"inside": {2: 1}}, {"area": {0: (3, 4)}}])
@pytest.mark.parametrize("shape", [(1, 12), (12, 1), (6, 1, 2), (6, 2, 1)])
def test_a_grid_may_be_too_thin_for_some_directions(shape, limit):
    for seed in range(5):
        image, _, logits = scene(seed, shape, 3, 1)
        neighbours = 3 ** len(shape) - 1
        editor = dm.Segmenter(image, logits=logits, has_channels=False, neighbours=neighbours, **limit)
        result, best = editor.solve(), dm.minimize(editor.model, "exact")
        assert result.energy == pytest.approx(editor.model.energy(result.labels))
        assert result.lower_bound <= best.energy and result.energy < np.inf


def test_strokes_of_nested_classes_may_need_the_same_cell():
    logits = np.tile([9.0, 0, 0, 0], (2, 9, 1))
    for first, second in (3, 2), (2, 3):
        editor = dm.Segmenter(np.zeros((2, 9)), logits=logits, inside={2: 1, 3: 2}, smoothing=0.1)
        editor.paint(np.s_[:, 3], first)
        editor.paint(np.s_[:, 5], second)
        result = editor.solve()
        assert result.energy == pytest.approx(editor.model.energy(result.labels))


def test_marks_outside_the_mask_are_ignored():
    image, truth, _ = scene(1)
    marks, mask = np.where(truth < 2, 2 * truth + 1, 9), truth < 2
    assert (dm.segment(image, scribbles=marks, mask=mask).labels == np.where(mask, 2 * truth, -1)).all()


@pytest.mark.parametrize("shape", [(48, 48), (48, 56), (40, 64)])
def test_scores_that_were_cut_on_one_side_are_refused(shape):
    with pytest.raises(ValueError, match="logits have shape"):
        dm.Segmenter(np.zeros((48, 64)), logits=np.zeros(shape))


@pytest.mark.parametrize("shape", [(40, 50), (12, 40, 50)])
def test_a_label_map_keeps_a_thin_line_that_the_image_does_not_show(shape):
    rng, truth = np.random.default_rng(0), np.zeros(shape, int)
    truth[..., 5:20, 5:25] = 1
    truth.reshape(-1, 40, 50)[0, 30, 3:45] = 2
    rough = np.where(rng.random(shape) < 0.01, 2, truth)
    labels = dm.segment(5 * (truth == 1) + rng.normal(size=shape), labels=rough).labels
    assert (labels[truth == 2] == 2).all() and (labels != truth).sum() < (rough != truth).sum() / 3


def test_hard_areas_are_met_where_nesting_blocks_every_greedy_move():
    logits = np.tile([0, 0, 9.0], (3, 10, 1))
    editor = dm.Segmenter(np.zeros((3, 10)), logits=logits, inside={2: 1}, area={0: (6, 9)})
    result = editor.solve()
    assert 6 <= (result.labels == 0).sum() <= 9
    assert result.energy == pytest.approx(editor.model.energy(result.labels)) and result.energy < np.inf


def test_coarse_logits_with_fewer_slices_than_classes_are_not_misread():
    logits = np.random.default_rng(0).normal(size=(4, 16, 16, 6))
    assert dm.Segmenter(np.zeros((8, 32, 32)), logits=logits).num_classes == 6
    with pytest.raises(ValueError, match="4 classes or 6"):
        dm.Segmenter(np.zeros((32, 32, 32)), logits=logits)


@pytest.mark.parametrize("order", ["C", "F"])
def test_half_floats_give_the_costs_of_their_values(order):
    image, _, logits = scene(0)
    halves = (logits * np.geomspace(1e-7, 10, len(logits))[:, None, None]).astype(np.float16, order=order)
    first, second = (dm.Segmenter(image, logits=each).model for each in (halves, halves.astype(np.float32)))
    assert np.array_equal(first.unary, second.unary)


def test_a_large_whole_model_stops_early_with_a_true_bound():
    rng = np.random.default_rng(0)
    logits = 0.5 * rng.normal(size=(140, 140, 12))
    editor = dm.Segmenter(rng.random((140, 140)), logits=logits, smoothing=0.4, neighbours=4)
    result, longer = editor.solve(), dm.minimize(editor.model, "trws", max_iterations=300, tol=0)
    assert result.method == "trws" and result.gap < 0.01 * result.energy
    assert result.lower_bound <= longer.energy and longer.lower_bound <= result.energy
    assert result.energy == pytest.approx(editor.model.energy(result.labels))
