import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import oracles
import samedice as sd
import samedice.torch as st
import strategies
from oracles import assert_same_bits, loss_and_grad, portable_dropout
from strategies import from_numpy, to_numpy


def draw(**options):
    return st.dropout(torch.ones(256), 0.5, **options)


@given(some.data(), strategies.shapes(), strategies.dtypes, strategies.probabilities)
def test_matches_the_definition(data, shape, dtype, p):
    seed, offset = data.draw(strategies.words64), data.draw(strategies.words64)
    axes = tuple(axis for axis in range(len(shape)) if data.draw(some.integers(0, 3)) == 0)
    x, upstream = (data.draw(strategies.tensors(shape, dtype)) for _ in range(2))
    options = {"seed": seed, "offset": offset, "shared_axes": axes}
    before = x.clone()

    out, grad = loss_and_grad(
        st.dropout, x, p, upstream=upstream, save_mask=data.draw(some.booleans()), **options
    )

    assert_same_bits(out, portable_dropout(x, p, **options))
    assert_same_bits(grad, portable_dropout(upstream, p, **options))
    assert_same_bits(x, before)


@given(some.data(), strategies.shapes(1), strategies.dtypes, some.sampled_from(["h100", "t4@2.6"]))
def test_gpu_profile_sees_the_layout_and_redraws_the_same_mask(data, shape, dtype, profile):
    x, upstream = (data.draw(strategies.tensors(shape, dtype)) for _ in range(2))
    expected, mask = sd.dropout(x, 0.15, seed=5, offset=8, profile=profile)
    expected_grad = sd.dropout_backward(to_numpy(upstream), mask, 0.15, profile=profile)
    for save_mask in (True, False):
        options = {"seed": 5, "offset": 8, "profile": profile, "save_mask": save_mask}
        out, grad = loss_and_grad(st.dropout, x, 0.15, upstream=upstream, **options)
        assert_same_bits(out, from_numpy(expected))
        assert_same_bits(grad, from_numpy(expected_grad))


def test_gpu_profile_in_place_replays_bernoulli_noise():
    x = torch.randn(1024)
    noise = from_numpy(sd.dropout(x, 0.3, seed=1, profile="h100", bernoulli_noise=True)[0])
    assert not torch.equal(st.dropout(x, 0.3, seed=1, profile="h100"), noise)
    assert_same_bits(st.dropout(x, 0.3, inplace=True, seed=1, profile=sd.Profile("h100")), noise)


def test_shard():
    x = torch.randn(6, 50)
    part = st.dropout(x[2:5, 7:], 0.5, seed=9, shard=sd.Shard(x.shape, (2, 7)))
    assert_same_bits(part, portable_dropout(x, 0.5, 9)[2:5, 7:])


@pytest.mark.parametrize("profile", [None, "a100"])
def test_follows_manual_seed(profile):
    torch.manual_seed(7)
    first, second = draw(profile=profile), draw(profile=profile)
    torch.manual_seed(7)
    assert torch.equal(draw(profile=profile), first)
    assert not torch.equal(first, second)
    torch.manual_seed(7 + 2**32)
    assert not torch.equal(draw(profile=profile), first)


def test_default_state_is_the_seed_and_one_draw():
    seed = 2**63 + 5
    torch.manual_seed(seed)
    offset = torch.empty((), dtype=torch.int64).random_(-(2**63), None).item() % 2**64
    after_one_draw = torch.get_rng_state()
    torch.manual_seed(seed)
    assert_same_bits(draw(), portable_dropout(torch.ones(256), 0.5, seed, offset))
    assert torch.equal(torch.get_rng_state(), after_one_draw)


def test_seed_and_generator_leave_the_default_generator_alone():
    before = torch.get_rng_state()
    generator = torch.Generator().manual_seed(3)
    first, second = draw(generator=generator), draw(generator=generator)
    assert torch.equal(draw(seed=-1), draw(seed=2**64 - 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    assert torch.equal(draw(), first)


def test_evaluation_and_p_0_return_the_input_and_draw_nothing():
    x, before = torch.arange(4), torch.get_rng_state()
    assert st.dropout(x, 0.5, training=False) is x
    assert st.dropout(x, 0) is x
    assert st.Dropout().eval()(x) is x
    assert torch.equal(torch.get_rng_state(), before)


def test_saves_one_bit_an_element_or_nothing():
    x = torch.ones(1024, 8, requires_grad=True)
    assert [t.nbytes for t in oracles.saved_tensors(lambda: st.dropout(x))] == [1024]
    assert oracles.saved_tensors(lambda: st.dropout(x, save_mask=False)) == []


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1:, ::2]], ids=["whole", "view"])
def test_in_place(part):
    x = torch.ones(4, 64, requires_grad=True)
    y = x * 1
    target = part(y)
    assert st.dropout(target, 0.5, inplace=True, seed=2) is target
    expected = torch.ones(4, 64)
    part(expected).copy_(portable_dropout(part(expected), 0.5, 2))
    assert_same_bits(y.detach(), expected)
    assert_same_bits(torch.autograd.grad(y.sum(), x)[0], expected)


@pytest.mark.parametrize("differentiable", [True, False])
def test_in_place_tells_autograd(differentiable):
    y = torch.ones(64, requires_grad=True).exp()
    with torch.set_grad_enabled(differentiable):
        st.dropout(y, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_in_place_on_a_leaf_is_refused_before_writing():
    x = torch.ones(64, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        st.dropout(x, inplace=True)
    assert (x == 1).all()


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_modes_change_nothing(mode):
    x = torch.randn(100, requires_grad=True)
    expected = portable_dropout(x, 0.5, 1)
    with mode():
        assert_same_bits(st.dropout(x, seed=1).detach(), expected)
        assert_same_bits(st.dropout(x.clone(), inplace=True, seed=1).detach(), expected)


def test_tensors_whose_memory_is_not_their_value():
    negated = torch.randn(50, dtype=torch.complex64).conj().imag
    assert negated.is_neg()
    out, grad = loss_and_grad(st.dropout, negated, seed=1, upstream=negated)
    assert_same_bits(out, portable_dropout(negated, 0.5, 1))
    assert_same_bits(grad, out)


def test_more_than_eight_dimensions():
    x = torch.randn([2] * 10).transpose(0, 9)
    out, grad = loss_and_grad(st.dropout, x, seed=1, upstream=x)
    assert_same_bits(out, portable_dropout(x, 0.5, 1))
    assert_same_bits(grad, out)


def test_subclass_and_memory_format_are_kept():
    class Marked(torch.Tensor):
        pass

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert st.dropout(x).stride() == x.stride()
    assert type(st.dropout(x.as_subclass(Marked))) is Marked


@pytest.mark.parametrize(
    ("name", "shape", "axes"),
    [
        ("Dropout", (9, 8), ()),
        ("Dropout1d", (9, 8, 3), (2,)),
        ("Dropout1d", (40, 3), (1,)),
        ("Dropout2d", (9, 8, 3, 2), (2, 3)),
        ("Dropout2d", (9, 8, 3), (2,)),
        ("Dropout3d", (9, 8, 3, 2, 2), (2, 3, 4)),
        ("Dropout3d", (40, 3, 2, 2), (1, 2, 3)),
    ],
)
def test_modules(name, shape, axes):
    module = pickle.loads(pickle.dumps(copy.deepcopy(getattr(st, name)(0.25, save_mask=False))))
    assert isinstance(module, getattr(nn, name))
    assert repr(module) == repr(getattr(nn, name)(0.25))
    x = torch.randn(shape)
    assert_same_bits(module(x, seed=3, offset=4), portable_dropout(x, 0.25, 3, 4, axes))


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("save_mask", [True, False])
def test_checkpointing_recomputes_the_same_mask(reentrant, save_mask):
    def twice(x):
        return st.dropout(st.dropout(x, save_mask=save_mask), save_mask=save_mask)

    x = torch.ones(256, requires_grad=True)
    out = checkpoint(twice, x, use_reentrant=reentrant)
    draw()
    out.sum().backward()
    assert torch.equal(x.grad, out)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_refuses_a_private_generator(reentrant):
    layer = st.Dropout(generator=torch.Generator())
    out = checkpoint(layer, torch.ones(64, requires_grad=True), use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="generator"):
        out.sum().backward()


class Masks(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return st.dropout(torch.ones(1 << 20))[:256].clone()


def test_forked_workers_get_masks_of_their_own():
    st.dropout(torch.ones(1 << 20))  # starts the thread pool, which a child must not wait for

    def epoch():
        torch.manual_seed(1)
        loader = DataLoader(Masks(), num_workers=2, multiprocessing_context="fork", timeout=60)
        return torch.cat(list(loader))

    masks = epoch()
    assert len(masks.unique(dim=0)) == 4
    assert torch.equal(epoch(), masks)


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("input", {"input": [1.0]}, TypeError),
        ("input", {"input": torch.ones(4, dtype=torch.int64)}, TypeError),
        ("input", {"input": torch.ones(4).to_sparse()}, TypeError),
        ("p", {"p": -0.1}, ValueError),
        ("p", {"p": float("nan"), "training": False}, ValueError),
        ("seed", {"seed": 1.5}, TypeError),
        ("seed", {"seed": 1, "generator": torch.Generator()}, ValueError),
        ("offset", {"offset": 4}, ValueError),
        ("offset", {"seed": 1, "offset": 2, "profile": "h100"}, ValueError),
        ("generator", {"generator": 5}, TypeError),
        ("profile", {"profile": "h1000"}, ValueError),
        ("shard", {"shard": sd.Shard((4,), (1,))}, ValueError),
        ("shared_axes", {"shared_axes": -2}, IndexError),
    ],
)
def test_bad_argument_is_named(name, arguments, error):
    with pytest.raises(error, match=rf"\b{name}\b"):
        st.dropout(**{"input": torch.ones(4), **arguments})


def test_feature_dropout_checks_the_rank():
    with pytest.raises(ValueError, match="input has 4 dimensions"):
        st.dropout1d(torch.ones(2, 2, 2, 2))
