"""The PyTorch loss against enumeration, at any scale of scores and with -inf."""

import itertools

import numpy as np
import pytest
import torch
from crf_data import exact_loss

from dualmrf.torch import crf_loss


def enumerated_loss(scores, tables, labels):
    """For one chain, (length, L), whose tables broadcast to (length - 1, L, L)."""
    length, states = scores.shape
    paths, places = torch.tensor(list(itertools.product(range(states), repeat=length))), torch.arange(length)
    links = tables.expand(length - 1, states, states)[places[:-1], paths[:, :-1], paths[:, 1:]]
    totals = scores[places, paths].sum(dim=1) + links.sum(dim=1)
    return totals.logsumexp(0) - totals[((paths == labels) | (labels < 0)).all(dim=1)].logsumexp(0)


def random_scores(rng, shape, scale, mask):
    return torch.tensor(
        np.where(rng.random(shape) < 0.2, mask, scale * rng.normal(size=shape)), requires_grad=True
    )


@pytest.mark.parametrize("mask", [-1e4, -np.inf])
@pytest.mark.parametrize("scale", [1, 150, 1e4])
@pytest.mark.parametrize("table_shape", [(3, 3), (3, 3, 3)], ids=["shared", "per link"])
def test_the_loss_is_exact_on_chains(table_shape, scale, mask):
    rng, finite = np.random.default_rng(0), 0
    for _ in range(40):
        inputs = random_scores(rng, (4, 3), scale, mask), random_scores(rng, table_shape, scale, mask)
        labels = torch.tensor(rng.integers(-2, 3, 4))
        found, wanted = crf_loss(inputs[0][None], inputs[1], labels[None]), enumerated_loss(*inputs, labels)
        if not wanted.isfinite():
            assert found == np.inf
            continue
        finite += 1
        assert found.item() == pytest.approx(wanted.item(), rel=1e-9, abs=1e-7)
        for ours, theirs in zip(
            *(torch.autograd.grad(each, inputs) for each in (found, wanted)), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, atol=1e-7)
    assert finite >= 8


@pytest.mark.parametrize(("shape", "states"), [((8, 8), 2), ((2, 3), 3)])
@pytest.mark.parametrize("mask", [-1e4, -1e30, -np.inf])
def test_masked_labels_cost_a_grid_nothing(shape, states, mask):
    scores = torch.tensor(np.random.default_rng(0).normal(size=(1, *shape, states)))
    labels = torch.ones(1, *shape, dtype=torch.long)
    is_masked = torch.zeros_like(scores, dtype=torch.bool)
    is_masked[0, 0, :, 0] = True
    found = crf_loss(scores.masked_fill(is_masked, mask), torch.eye(states), labels)
    assert found.item() == pytest.approx(
        crf_loss(scores.masked_fill(is_masked, -60), torch.eye(states), labels)
    )


@pytest.mark.parametrize("pull", [1.0, 5000.0])
def test_minus_inf_forbids_on_a_grid_however_hard_the_nodes_pull(pull):
    """Neighbours must be equal, so two labellings are left, and they tie."""
    scores = pull * torch.tensor([[[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]]], dtype=torch.float64)
    loss = crf_loss(scores, torch.eye(2).log(), torch.zeros(1, 2, 2, dtype=torch.long))
    assert np.log(2) - 1e-6 <= loss < 2 * np.log(2) + 1e-3  # the reweighted bound has a bit per row


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_half_precision_gives_a_float32_loss_and_whole_gradients(kind):
    scores, pairwise = (
        torch.zeros(2, 60_000, 4, dtype=kind),
        torch.zeros(4, 4, dtype=kind, requires_grad=True),
    )
    loss = crf_loss(scores, pairwise, torch.zeros(2, 60_000, dtype=torch.long))
    loss.backward()
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(60_000 * np.log(4))
    assert pairwise.grad[1, 2].item() == pytest.approx(60_000 / 16, rel=0.01)


def test_second_derivatives_raise_and_first_ones_can_be_kept():
    scores, labels = torch.ones(1, 3, 2, requires_grad=True), torch.tensor([[0, 1, 1]])
    (gradient,) = torch.autograd.grad(crf_loss(scores**2, torch.eye(2), labels), scores, create_graph=True)
    assert gradient[0, 0].tolist() == pytest.approx([-1, 1])
    with pytest.raises(RuntimeError, match="no second derivatives"):
        gradient.square().sum().backward()


@pytest.mark.filterwarnings("ignore")  # Dynamo's own
def test_the_loss_works_in_a_compiled_step():
    scores, labels = (
        torch.linspace(-1, 1, 12).reshape(1, 4, 3).requires_grad_(),
        torch.tensor([[0, 2, -1, 1]]),
    )

    def step(each):
        return 2 * crf_loss(each.tanh(), torch.eye(3), labels)

    gradients = [
        torch.autograd.grad(f(scores), scores)[0] for f in (step, torch.compile(step, backend="aot_eager"))
    ]
    np.testing.assert_allclose(*gradients, atol=1e-6)
    compiled = torch.compile(crf_loss, backend="aot_eager")
    assert compiled(scores, torch.eye(3), labels) == crf_loss(scores, torch.eye(3), labels)


@pytest.mark.parametrize(
    ("shape", "states", "is_shared"),
    [((4,), 3, True), ((4,), 2, False), ((2, 3), 3, True), ((8, 8), 2, True), ((2, 2, 2), 2, False)],
)
def test_the_torch_loss_passes_gradcheck(shape, states, is_shared):
    torch.manual_seed(0)
    own = [
        (states, states) if is_shared else (2, *np.subtract(shape, step), states, states)
        for step in np.eye(len(shape), dtype=int)
    ]
    scores, *tables = (
        torch.randn(each, dtype=torch.float64).mul(0.5).requires_grad_()
        for each in [(2, *shape, states), *own]
    )
    labels = torch.randint(states, (2, *shape))
    labels[1, 0] = -1
    lengths = [4, 2] if len(shape) == 1 else None
    assert torch.autograd.gradcheck(
        lambda s, *t: crf_loss(s, t, labels, lengths=lengths, sweeps=None, reduction="none"),
        (scores, *tables),
        fast_mode=True,
    )
    if shape == (4,) and is_shared:
        weights = np.append(np.eye(3), tables[0].detach())
        exact = exact_loss(weights, scores.detach().numpy()[:1], np.eye(3, dtype=bool)[labels[:1]], 0, 3)
        forbidding = torch.where(torch.eye(3) > 0, 0, -torch.inf)
        assert crf_loss(0 * scores, forbidding, 0 * labels).item() == pytest.approx(np.log(3))
        assert crf_loss(scores[:1].float(), tables[0], labels[:1]).item() == pytest.approx(exact, rel=1e-5)


def test_a_parameter_list_holds_the_axes_tables():
    scores, labels = torch.arange(24.0).reshape(1, 3, 4, 2).sin(), torch.zeros(1, 3, 4, dtype=int)
    tables = [torch.eye(2), -torch.eye(2)]
    assert crf_loss(scores, torch.nn.ParameterList(tables), labels) == crf_loss(scores, tables, labels)
    with pytest.raises(ValueError, match="pairwise must be a tensor"):
        crf_loss(scores, np.eye(2), labels)
