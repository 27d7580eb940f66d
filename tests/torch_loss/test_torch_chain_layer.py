"""The chain layer against pytorch-crf, and against enumeration for all that pytorch-crf lacks."""

import copy
import io
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchcrf
from far_tensors import FAR, FarDevice
from torch.testing import assert_close

from dualmrf.torch import CRF

BIO = ["O", "B-PER", "I-PER"]


def random_layer(count, scale=1.0, **options):
    layer = CRF(count, batch_first=True, **options).double()
    for each in layer.parameters():
        torch.nn.init.normal_(each, std=scale)
    return layer


def with_gradients(layer, emissions, *arguments, **keywords):
    """Each sequence's value gets another weight, of either sign."""
    values = layer(emissions, *arguments, **keywords)
    outer = torch.arange(values.numel()).cos().reshape(values.shape)
    inputs = [emissions, *layer.parameters()]
    return values, *torch.autograd.grad((values * outer).sum(), inputs, materialize_grads=True)


def enumerated(layer, emissions, allowed=None):
    """Every path of one sequence, (paths, length), and its log-probability."""
    length, count = emissions.shape
    paths = torch.tensor(list(itertools.product(range(count), repeat=length)))
    scores = emissions[torch.arange(length), paths].sum(1) + layer.transitions[
        paths[:, :-1], paths[:, 1:]
    ].sum(1)
    scores = scores + layer.start_transitions[paths[:, 0]] + layer.end_transitions[paths[:, -1]]
    if allowed:
        scores = scores.masked_fill(~torch.tensor([allowed(path) for path in paths.tolist()]), -np.inf)
    return paths, scores.log_softmax(0)


def is_bio(path):
    return (0, 2) not in itertools.pairwise([0, *path])


@pytest.mark.filterwarnings("ignore:where received a uint8")  # pytorch-crf's own
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize(
    ("batch", "length", "count", "scale", "mask_kind"),
    [
        (8, 1, 4, 1, torch.bool),
        (1, 6, 1, 1, None),
        (8, 7, 9, 1, torch.uint8),
        (8, 9, 17, 1e4, torch.bool),
        (4001, 5, 5, 3, torch.bool),  # in two parts
    ],
)
def test_it_equals_pytorch_crf(batch, length, count, scale, mask_kind, reduction, batch_first):
    theirs, ours = torchcrf.CRF(count, batch_first).double(), CRF(count, batch_first).double()
    for each in theirs.parameters():
        torch.nn.init.normal_(each, std=scale)
    ours.load_state_dict(theirs.state_dict())
    emissions = (scale * torch.randn(batch, length, 2 * count, dtype=torch.float64))[
        ..., ::2
    ].requires_grad_()
    tags, mask = (
        torch.randint(count, (batch, length)),
        torch.arange(length) <= torch.randint(length, (batch, 1)),
    )
    if not batch_first:
        emissions, tags, mask = emissions.transpose(0, 1), tags.T, mask.T
    mask = None if mask_kind is None else mask.to(mask_kind)
    found, wanted = (with_gradients(each, emissions, tags, mask, reduction) for each in (ours, theirs))
    assert_close(found, wanted, rtol=1e-8, atol=1e-8)
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask)


def test_it_starts_prints_and_breaks_ties_as_pytorch_crf_does():
    ours = CRF(5)
    torch.manual_seed(0)
    theirs = torchcrf.CRF(5)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert list(ours.state_dict()) == list(theirs.state_dict()) and repr(ours) == repr(theirs)
    theirs.load_state_dict(CRF(5, allowed=torch.eye(5, dtype=bool)).state_dict())
    for each in *ours.parameters(), *theirs.parameters():
        torch.nn.init.zeros_(each)
    emissions, mask = torch.randint(2, (6, 9, 5)).float(), torch.ones(6, 9, dtype=bool)
    assert ours.decode(emissions) == theirs.decode(emissions, mask)
    assert ours.decode(emissions) == [paths[0] for paths in ours.best_paths(emissions, n=3)[0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda kind: kind(0),
        lambda kind: kind(3)(torch.zeros(2, 3), torch.zeros(2, dtype=int)),
        lambda kind: kind(3).decode(torch.zeros(1, 2, 4)),
        lambda kind: kind(3)(torch.zeros(1, 2, 3), torch.zeros(2, 2, dtype=int)),
        lambda kind: kind(3).decode(torch.zeros(1, 2, 3), torch.ones(2, 1, dtype=bool)),
        lambda kind: kind(3)(torch.zeros(1, 2, 3), torch.zeros(1, 2, dtype=int), reduction="most"),
    ],
)
def test_its_errors_are_those_of_pytorch_crf(call):
    messages = []
    for kind in CRF, torchcrf.CRF:
        with pytest.raises(ValueError) as caught:
            call(kind)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("scale", [1, 200, 1e4])
@pytest.mark.parametrize("scheme", [None, "BIO"])
def test_everything_equals_enumeration_with_holes_and_forbidden_tags(scheme, scale):
    for trial in range(10):
        layer = random_layer(3, scale if trial < 5 else 1, allowed=scheme, tag_names=BIO)
        emissions = scale * torch.randn(3, 6, 3, dtype=torch.float64)
        spared = trial % 2  # this tag can follow any, so a path is always left
        emissions[(torch.rand(3, 6, 3) < 0.2) & (torch.arange(3) != spared)] = -np.inf
        mask, possible = torch.rand(3, 6) < 0.6, torch.rand(3, 6, 3) < 0.5
        mask[:, 2], possible[..., spared], emissions[~mask] = True, True, np.nan
        emissions[:, 2] = scale * torch.randn(3, 3)
        emissions.requires_grad_()
        listed = [enumerated(layer, emissions[at, mask[at]], scheme and is_bio) for at in range(3)]
        marginals, (ranked, logs) = layer.marginals(emissions, mask), layer.best_paths(emissions, mask, 7)
        wanted = []
        for at, (paths, chances) in enumerate(listed):
            wanted.append(chances[possible[at, mask[at]].gather(1, paths.T).all(0)].logsumexp(0))
            expected = torch.einsum("p,ptk->tk", chances.exp(), torch.eye(3).double()[paths])
            assert_close(marginals[at, mask[at]], expected, rtol=0, atol=1e-9)
            order = chances.argsort(descending=True)[: min(7, chances.isfinite().sum())]
            assert ranked[at] == paths[order].tolist()
            assert_close(logs[at, : len(order)], chances[order])
            assert (logs[at, len(order) :] == -np.inf).all()
        assert layer.decode(emissions, mask) == [paths[0] for paths in ranked]
        assert not marginals[~mask].any()
        wanted = torch.stack(wanted)
        gradients = torch.autograd.grad(
            wanted @ torch.arange(3).cos().double(), [emissions, *layer.parameters()]
        )
        assert_close(with_gradients(layer, emissions, possible, mask, "none"), (wanted, *gradients))


@pytest.mark.parametrize("scale", [1, 1e4])
def test_token_weights_multiply_each_tags_log_probability_given_those_before(scale):
    layer = random_layer(3, scale, allowed="BIO", tag_names=BIO)
    emissions = (scale * torch.randn(2, 5, 3, dtype=torch.float64)).requires_grad_()
    tags = torch.tensor([[1, 2, -100, 0, 1], [-100, 0, 1, 2, 2]])
    weights = torch.tensor([[2, 0, 9, 1, 0.5], [9, 0, 3, 3, 1]], dtype=torch.float64)
    wanted = []
    for at, kept in enumerate(tags >= 0):
        paths, chances = enumerated(layer, emissions[at, kept], is_bio)
        prefixes = [chances[(paths == tags[at, kept])[:, :end].all(1)].logsumexp(0) for end in range(5)]
        wanted.append(torch.stack(prefixes).diff() @ weights[at, kept])
    wanted = torch.stack(wanted)
    gradients = torch.autograd.grad(wanted @ torch.arange(2).cos().double(), [emissions, *layer.parameters()])
    assert_close(with_gradients(layer, emissions, tags, None, "none", weights=weights), (wanted, *gradients))
    unweighted = with_gradients(layer, emissions, tags)
    assert_close(with_gradients(layer, emissions, tags, weights=torch.ones(2, 5)), unweighted)


def test_without_transitions_it_is_the_weighted_cross_entropy():
    layer, emissions, tags = random_layer(4, 0), torch.randn(3, 8, 4).double(), torch.randint(4, (3, 8))
    tags[:, ::3], by_class = -100, torch.rand(4).double()
    wanted = torch.nn.functional.cross_entropy(emissions.movedim(2, 1), tags, by_class)
    assert_close(-layer(emissions, tags, reduction="token_mean", weights=by_class[tags.clamp(0)]), wanted)


def test_ignored_tokens_are_skipped_and_unknown_ones_summed_over():
    layer, emissions = random_layer(3), torch.randn(1, 4, 3).double()
    shorter = layer(emissions[:, 1::2], torch.tensor([[2, 0]]))
    assert layer(emissions, torch.tensor([[-100, 2, -100, 0]])) == shorter
    assert layer(emissions, torch.tensor([[7, 2, -5, 0]]), torch.tensor([[0, 1, 0, 1]])) == shorter
    each = torch.stack([layer(emissions, torch.tensor([[1, tag, 0, 0]])) for tag in range(3)])
    assert_close(layer(emissions, torch.tensor([[1, -1, 0, 0]])), each.logsumexp(0))
    layer.ignore_index = 1
    assert layer(emissions, torch.tensor([[1, 2, 1, 0]], dtype=torch.uint8)) == shorter


@pytest.mark.parametrize("shape", [(2, 3), (2, 0), (0, 3)])
@pytest.mark.parametrize("weights", [None, torch.ones])
def test_sequences_may_be_empty(shape, weights):
    layer, emissions, mask = random_layer(3), torch.randn(*shape, 3).requires_grad_(), torch.zeros(shape)
    found = with_gradients(
        layer, emissions, mask.long(), mask, "token_mean", weights=weights and weights(shape)
    )
    assert not any(each.any() for each in found) and not layer.marginals(emissions, mask).any()
    assert layer.decode(emissions, mask) == [[]] * shape[0]
    assert layer.best_paths(emissions, mask, 2)[0] == [[[]]] * shape[0]


def test_every_form_of_allowed_gives_one_model():
    matrix = torch.tensor([[1, 1, 0], [1, 1, 1], [1, 1, 1]], dtype=bool)
    pairs = [tuple(pair) for pair in matrix.nonzero().tolist()]
    forms = matrix, matrix.numpy(), pairs, iter(pairs), matrix.nonzero(), [(BIO[a], BIO[b]) for a, b in pairs]
    for form in forms:
        assert (CRF(3, allowed=form, tag_names=BIO).allowed.transitions == matrix.numpy()).all()


def test_bad_input_names_its_cause():
    layer, emissions = CRF(3, True, "BIO", tag_names=BIO), torch.zeros(1, 2, 3)
    known = torch.tensor([[0, 1]])
    for message, call in {
        "go from 'O' to 'I-PER'": lambda: layer(emissions, torch.tensor([[0, 2]])),
        "start with 'I-PER'": lambda: layer(emissions, torch.tensor([[2, -1]])),
        "sequence 0 has 3": lambda: layer(emissions, torch.tensor([[0, 3]])),
        "whole numbers": lambda: layer(emissions, known.float()),
        "mask must hold": lambda: layer.decode(emissions, -1e4 * known),
        "one known tag": lambda: layer(emissions, known - 1, weights=known),
        "at least 0": lambda: layer(emissions, known, weights=-known),
        "no gradient": lambda: layer(emissions, known, weights=torch.ones(1, 2, requires_grad=True)),
        "n must be": lambda: layer.best_paths(emissions, n=0),
        "needs tag_names": lambda: CRF(3, allowed="BIO"),
        "4 different strings": lambda: CRF(4, tag_names=BIO),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    for call in layer.decode, layer.marginals, layer.best_paths:
        with pytest.raises(ValueError, match="every path of sequence 1 is forbidden"):
            call(torch.tensor([[[0.0, 0, 1]], [[1, 1, 1]]]).flip(0).log())
        with pytest.raises(ValueError, match="NaN"):
            call(emissions * np.nan)


@pytest.mark.parametrize("weights", [None, torch.ones(3, 4)])
def test_an_impossible_sequence_spares_the_others_and_nan_spreads(weights):
    layer, emissions, tags = random_layer(3), torch.randn(3, 4, 3).double(), torch.zeros(3, 4, dtype=int)
    emissions[1, 2, 0], emissions[2, 1] = -np.inf, -np.inf
    values, *gradients = with_gradients(
        layer, emissions.requires_grad_(), tags, None, "none", weights=weights
    )
    alone = with_gradients(layer, emissions[:1], tags[:1])
    assert values[1:].tolist() == [-np.inf] * 2 and not gradients[0][1:].any()
    assert_close((values[0], gradients[0][:1], *gradients[1:]), alone)
    for bad in np.nan, np.inf:  # so that a loss scaler skips the step
        broken = emissions.detach().nan_to_num(neginf=0).index_fill(0, torch.tensor(1), bad).requires_grad_()
        values, *gradients = with_gradients(layer, broken, tags, None, "none", weights=weights)
        assert values.isnan().tolist() == [False, True, False] and gradients[-1].isnan().all()


def test_threads_change_nothing():
    layer, emissions = random_layer(30), torch.randn(12, 500, 30).requires_grad_()
    tags, found = torch.randint(30, (12, 500)), []
    for threads in 1, 2:
        torch.set_num_threads(threads)
        found.append(with_gradients(layer, emissions, tags))
    assert_close(found[0], found[1], rtol=0, atol=0)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_half_precision_gives_float32(kind):
    layer, network, tags = CRF(4), torch.nn.Linear(2, 4), torch.randint(4, (70_000, 1))
    with torch.autocast("cpu", kind):
        emissions = network(torch.randn(70_000, 1, 2))
        found = layer(emissions, tags)
    assert found.dtype == torch.float32 and found == layer(emissions.float(), tags) < -65_504
    layer.to(kind)(emissions, tags, reduction="token_mean").backward()
    assert layer.transitions.grad.dtype == kind and network.weight.grad.isfinite().all()


def test_it_is_copied_saved_and_built_on_the_meta_device():
    layer, emissions, file = CRF(3, allowed="BIO", tag_names=BIO), torch.randn(9, 2, 3), io.BytesIO()
    torch.save(layer.state_dict(), file)
    with torch.device("meta"):
        loaded = CRF(3, allowed="BIO", tag_names=BIO)
    loaded.to_empty(device="cpu").load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other in loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        with torch.inference_mode():
            assert_close(other.marginals(emissions), layer.marginals(emissions))


def test_gradients_can_be_taken_twice_but_not_differentiated():
    layer, emissions = CRF(3), torch.randn(4, 2, 3, requires_grad=True)
    value = layer(emissions, torch.randint(3, (4, 2)))
    first, again = (torch.autograd.grad(value, emissions, create_graph=True)[0] for _ in range(2))
    assert_close(first, again)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        first.square().sum().backward()


@pytest.mark.filterwarnings("ignore")  # Dynamo's own
def test_it_works_in_a_compiled_step():
    layer, emissions, tags = CRF(3), torch.randn(4, 2, 3, requires_grad=True), torch.randint(3, (4, 2))

    def step(each):
        return -layer(each.tanh(), tags), layer.decode(each + 1), layer.marginals(each * 2) + 1

    found, wanted = torch.compile(step, backend="aot_eager")(emissions), step(emissions)
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(each[0], emissions) for each in (found, wanted)))
    assert torch.compile(layer, backend="aot_eager")(emissions, tags) == layer(emissions, tags)


def test_tensors_come_back_on_their_device():
    layer, emissions, tags = CRF(3), torch.randn(4, 2, 3), torch.randint(3, (4, 2))
    wanted, paths = with_gradients(layer, emissions.requires_grad_(), tags), layer.decode(emissions)
    with FarDevice():
        layer.load_state_dict({name: each.to(FAR) for name, each in layer.state_dict().items()}, assign=True)
        far, mask = emissions.to(FAR), torch.ones(4, 2, dtype=bool, device=FAR)
        value = layer(far, tags.to(FAR), mask)
        found = value, *torch.autograd.grad(value, [far, *layer.parameters()])
        others = layer.marginals(far, mask), layer.best_paths(far, mask)[1]
        assert all(each.device == FAR for each in (*found, *others)) and layer.decode(far, mask) == paths
        found = tuple(each.cpu() for each in found)
    assert_close(found, wanted)


def test_importing_it_leaves_scikit_learn_alone():
    code = "import sys, dualmrf.torch; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
