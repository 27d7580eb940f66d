"""The grid loss with tied tables against enumeration and the engine with a table per edge, and its module."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from far_tensors import FAR, FarDevice
from torch.testing import assert_close

import dualmrf as dm
from dualmrf.torch import GridCRFLoss, contrast_weights, crf_loss


def random_grid(shape, states, scale=1.0):
    """Scores for a batch of two, and for each axis a table and weights of either sign."""
    scores = torch.randn(2, *shape, states).double().requires_grad_()
    tables = [(scale * torch.randn(states, states).double()).requires_grad_() for _ in shape]
    edges = [np.subtract(shape, step) for step in np.eye(len(shape), dtype=int)]
    return scores, tables, [(2 * torch.rand(2, *each).double() - 0.5).requires_grad_() for each in edges]


def exact_loss(scores, tables, weights, labels):
    """For one sample whose labels are known."""
    *shape, states = scores.shape
    every = torch.tensor(list(itertools.product(range(states), repeat=labels.numel()))).reshape(-1, *shape)
    totals = (scores * torch.eye(states)[every]).flatten(1).sum(1)
    for axis, (table, own) in enumerate(zip(tables, weights, strict=True), 1):
        tails, heads = (every.narrow(axis, first, shape[axis - 1] - 1) for first in (0, 1))
        totals = totals + (own * table[tails, heads]).flatten(1).sum(1)
    return -totals.log_softmax(0)[(every == labels).flatten(1).all(1)][0]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("shape", "states", "rho"),
    [
        ((3, 4), 9, None),
        ((4, 3), 2, 0.3),
        ((2, 3, 2), 3, None),
        ((1, 5), 8, None),
        ((1, 1), 3, None),
        ((4,), 3, 0.5),
    ],
)
def test_tied_tables_equal_a_table_per_edge(shape, states, rho, is_weighted):
    scores, tables, weights = random_grid(shape, states, 0.5)
    labels = torch.randint(states - 1, (2, *shape))
    labels[1].view(-1)[1::2] = -1
    masked = scores.masked_fill(
        (torch.rand(2, *shape, 1) < 0.3) & (torch.arange(states) == states - 1), -np.inf
    )
    inputs, found = [scores, *tables, *weights * is_weighted], []
    for pairwise in tables, [each[None] for each in tables]:
        losses = crf_loss(
            masked,
            pairwise,
            labels,
            weights=weights if is_weighted else None,
            rho=rho,
            sweeps=None,
            reduction="none",
        )
        found.append([losses, *torch.autograd.grad(losses[0] - 2 * losses[1], inputs, retain_graph=True)])
    assert_close(found[0], found[1], rtol=0, atol=1e-5)


@pytest.mark.parametrize("scale", [1, 10, 1e4])
@pytest.mark.parametrize("shape", [(2, 3), (2, 2, 2), (1, 5), (5,)])
def test_every_budget_gives_an_upper_bound_and_lines_are_exact(shape, scale):
    for _ in range(3):
        (scores, tables, weights), labels = random_grid(shape, 3, scale), torch.randint(3, (2, *shape))
        exact = torch.stack(
            [exact_loss(scores[at], tables, [w[at] for w in weights], labels[at]) for at in range(2)]
        )
        for sweeps in 1, 2, 10:
            found = crf_loss(scores, tables, labels, weights=weights, sweeps=sweeps, reduction="none")
            assert (found >= exact - 1e-9 * scale).all()
            if max(shape) == labels[0].numel():
                assert_close(found, exact)


def test_more_sweeps_tighten_the_bound():
    scores, labels = torch.randn(1, 12, 12, 4).double(), torch.zeros(1, 12, 12, dtype=int)
    losses = [crf_loss(scores, 2 * torch.eye(4), labels, sweeps=sweeps).item() for sweeps in (1, 3, 10, None)]
    assert losses == sorted(set(losses), reverse=True)


@pytest.mark.parametrize(("shape", "lengths"), [((2, 3), None), ((4,), [4, 2]), ((3,), [0, 1])])
@pytest.mark.parametrize("forbids", [False, True])
def test_weights_pass_gradcheck(shape, lengths, forbids):
    (scores, tables, weights), labels = random_grid(shape, 3, 0.5), torch.randint(2, (2, *shape))
    barrier = torch.zeros(3, 3)
    barrier[2, 0] = -np.inf if forbids else 0

    def loss(own, table, *edges):
        return crf_loss(own, table + barrier, labels, weights=edges, lengths=lengths, sweeps=None)

    assert torch.autograd.gradcheck(loss, (scores, tables[0], *weights), fast_mode=True)


def test_the_module_starts_as_the_cross_entropy():
    scores, labels = torch.randn(2, 5, 4, 6, requires_grad=True), torch.randint(5, (2, 4, 6))
    labels[:, 1], layer = 255, GridCRFLoss(5, ignore_index=255)
    found = layer(scores, labels.to(torch.uint8), contrast_weights(torch.rand(2, 3, 4, 6)))
    wanted = torch.nn.functional.cross_entropy(scores, labels, ignore_index=255)
    assert_close(*([each, *torch.autograd.grad(each, scores)] for each in (found, wanted)))
    assert_close(layer.marginals(scores), scores.softmax(1))
    assert layer(scores, torch.full_like(labels, 255)) == 0


def test_the_marginals_are_those_of_the_library():
    layer, scores, image = GridCRFLoss(3, 1.5, sweeps=None), torch.randn(1, 3, 5, 6), torch.rand(5, 6).numpy()
    weights = dm.contrast_weights(image)
    model = dm.grid(-scores[0].movedim(0, -1).numpy(), dm.Potts(), [1.5 * each for each in weights])
    wanted = dm.marginals(model, "trw", 0.5, tol=1e-9).probabilities
    for other in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        np.testing.assert_allclose(other.marginals(scores, weights)[0].movedim(0, -1), wanted, atol=1e-5)
    assert (layer.decode(scores, weights)[0].numpy() == wanted.argmax(-1)).all()


def test_contrast_weights_give_way_at_edges_in_any_unit():
    images = torch.zeros(2, 3, 4, 20, dtype=torch.uint8)
    images[0, :, :, 10:] = 200
    down, across = contrast_weights(images)
    assert down.shape == (2, 3, 20) and (down == 1).all()
    assert (across[0, :, 9] < 1e-3).all() and (across == 1).sum() == across.numel() - 4
    assert_close(contrast_weights(5 - images / 1000), [down, across])


def test_training_with_the_default_budget_beats_the_pixels_alone():
    labels = torch.randint(4, (8, 3, 3)).repeat_interleave(6, 1).repeat_interleave(6, 2)
    images = torch.eye(4)[labels].movedim(-1, 1) + 0.8 * torch.randn(8, 4, 18, 18)
    network, layer = torch.nn.Conv2d(4, 4, 1), GridCRFLoss(4)
    optimiser = torch.optim.Adam([*network.parameters(), *layer.parameters()], lr=0.1)
    for _ in range(40):
        optimiser.zero_grad()
        layer(network(images[:4]), labels[:4]).backward()
        optimiser.step()
    assert (images[4:].argmax(1) == labels[4:]).float().mean() < 0.65
    assert (layer.decode(network(images[4:])) == labels[4:]).float().mean() > 0.85


@pytest.mark.parametrize("smoothing", [1.0, 1000.0], ids=["tied", "per edge"])
def test_grids_come_back_on_their_device(smoothing):
    layer, scores, labels = GridCRFLoss(3, smoothing), torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4))
    wanted = layer(scores, labels, contrast_weights(scores))
    with FarDevice():
        layer.load_state_dict({"pairwise": layer.pairwise.detach().to(FAR)}, assign=True)
        far = scores.to(FAR).requires_grad_()
        loss = layer(far, labels.to(FAR), contrast_weights(far))
        found = loss, layer.decode(far), *torch.autograd.grad(loss, [far, layer.pairwise])
        assert all(each.device == FAR for each in found) and loss.item() == wanted.item()


@pytest.mark.filterwarnings("ignore")  # Dynamo's own
def test_the_module_works_compiled_and_under_autocast():
    layer, scores, labels = (
        GridCRFLoss(3, 1.0),
        torch.randn(2, 3, 4, 4).bfloat16(),
        torch.randint(3, (2, 4, 4)),
    )
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(layer, backend="aot_eager")(scores, labels, contrast_weights(scores))
    assert_close(found, layer(scores.float(), labels, contrast_weights(scores.float())))


def test_bad_grids_name_their_cause():
    scores, table, labels = torch.zeros(1, 4, 5, 3), torch.eye(3), torch.zeros(1, 4, 5, dtype=int)
    for message, call in {
        "channels_first=True would": lambda: crf_loss(scores.movedim(-1, 1), table, labels),
        "not 255; or set ignore_index": lambda: crf_loss(scores, table, labels + 255),
        "sweeps must be": lambda: crf_loss(scores, table, labels, sweeps=0),
        "each of the 2 axes": lambda: crf_loss(scores, table, labels, weights=torch.ones(2, 4, 5)),
        r"weights of shape \(4, 5\)": lambda: crf_loss(scores, table, labels, weights=[torch.ones(4, 5)] * 2),
        "weights must be finite": lambda: crf_loss(scores, table, labels, weights=[1, np.nan]),
        r"pairwise of shape \(2, 2\)": lambda: crf_loss(scores, torch.eye(2), labels),
        "NaN": lambda: crf_loss(scores, table * np.nan, labels),
        r"must be \(batch, 3": lambda: GridCRFLoss(3)(scores, labels),
        "every labelling": lambda: GridCRFLoss(4).decode(scores - np.inf),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert crf_loss(scores - np.inf, table, labels) == np.inf
