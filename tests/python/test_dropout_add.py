"""The fusion dropout(x + bias) + residual, in NumPy and in PyTorch."""

import functools

import numpy as np
import pytest
import torch
import torch._functorch.config
from hypothesis import given
from hypothesis import strategies as some
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import oracles
import samedice as sd
import samedice.torch as st
import strategies
from oracles import assert_same_bits
from strategies import from_numpy, to_numpy


@some.composite
def addends(draw, shape, dtype):
    """Nothing, or a tensor that broadcasts to `shape`."""
    if draw(some.integers(0, 4)) == 0:
        return None
    kept = shape[draw(some.integers(0, len(shape))) :]
    return draw(strategies.tensors([draw(some.sampled_from([n, n, 1])) for n in kept], dtype))


def unfused(x, p, bias=None, residual=None, dropout=st.dropout, **options):
    out = dropout(x if bias is None else x + bias, p, **options)
    return out if residual is None else out + residual


def with_gradients(function, *tensors):
    leaves = [None if each is None else each.detach().requires_grad_() for each in tensors]
    out = function(leaves[0], bias=leaves[1], residual=leaves[2])
    # Small integers add up exactly, in any order.
    upstream = (torch.arange(out.numel()) % 7 - 3).view(out.shape).to(out.dtype)
    wanted = [each for each in leaves if each is not None]
    return out.detach(), *torch.autograd.grad(out, wanted, upstream)


def operands(dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in [(3, 5, 8), (8,), (3, 5, 8)]]


@given(some.data(), strategies.shapes(), strategies.dtypes, strategies.probabilities)
def test_rounds_once(data, shape, dtype, p):
    x, bias = data.draw(strategies.tensors(shape, dtype)), data.draw(addends(shape, dtype))
    residual = data.draw(addends(shape, data.draw(strategies.dtypes)))
    arrays = [None if each is None else to_numpy(each) for each in (x, bias, residual)]

    out, mask = sd.dropout_add(arrays[0], p, bias=arrays[1], residual=arrays[2], seed=5, offset=9)

    np.testing.assert_array_equal(mask, sd.dropout(arrays[0], p, seed=5, offset=9)[1])
    result = dtype if residual is None else residual.dtype
    wide = torch.float64 if torch.float64 in (dtype, result) else torch.float32
    x, bias, residual = (None if each is None else each.to(wide) for each in (x, bias, residual))
    expected = unfused(x, p, bias, residual, oracles.portable_dropout, seed=5, offset=9)
    assert_same_bits(from_numpy(out), expected.to(result))


@given(
    some.data(),
    strategies.shapes(),
    some.sampled_from(["portable", "portable-7", "h100", "ascend-950"]),
    some.sampled_from([0.0, 0.5, 0.75, 1.0]),
    some.booleans(),
)
def test_equals_the_three_calls_with_their_gradients(data, shape, profile, p, save_mask):
    dtype = data.draw(some.sampled_from([torch.float32, torch.float64]))
    x, bias = data.draw(strategies.tensors(shape, dtype)), data.draw(addends(shape, dtype))
    residual = data.draw(addends(shape, dtype))
    axes = data.draw(some.sampled_from([(), (), (0,)])) if shape else ()
    options = {"p": p, "seed": 3, "profile": profile, "shared_axes": axes, "save_mask": save_mask}

    ours, theirs = (
        with_gradients(functools.partial(function, **options), x, bias, residual)
        for function in (st.dropout_add, unfused)
    )

    assert_same_bits(ours[0], theirs[0])
    torch.testing.assert_close(ours[1:], theirs[1:], rtol=0, atol=0)


@pytest.mark.parametrize(
    "rearrange",
    [lambda x: x[:, :32], lambda x: x.T[::2], lambda x: x.ravel()[1:1025].reshape(32, 32)],
    ids=["gaps", "transposed with gaps", "misaligned"],
)
def test_a_gpu_mask_is_that_of_the_sum(rearrange):
    x, bias = rearrange(np.ones((32, 64), np.float32)), np.ones(32, np.float32)
    options = {"seed": 1, "profile": "h100"}
    out, mask = sd.dropout_add(x, 0.5, bias=bias, **options)
    expected, expected_mask = sd.dropout(x + bias, 0.5, **options)
    np.testing.assert_array_equal(mask, expected_mask)
    np.testing.assert_array_equal(out, expected)
    assert not np.array_equal(mask, sd.dropout(x, 0.5, **options)[1])


@pytest.mark.parametrize("width", [1, 3, 341, 1024, 1025, 3000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_bias_that_repeats_across_many_tiles(width, dtype):
    x = (4 * torch.randn(2, 3, 20_000 // width, width)).round().to(dtype)
    x = x.contiguous(memory_format=torch.channels_last)
    bias = (4 * torch.randn(width)).round().to(dtype)
    ours, theirs = (
        with_gradients(functools.partial(function, p=0.5, seed=3), x, bias, x)
        for function in (st.dropout_add, unfused)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(5,), (4, 1), (3, 1, 1), (2, 1, 1, 5), ()])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sums_a_channels_last_gradient(shape, dtype):
    x = torch.zeros(2, 3, 4, 5, dtype=dtype).contiguous(memory_format=torch.channels_last)
    upstream = torch.empty_like(x).random_(-3, 4)
    bias, residual = (torch.zeros(shape, dtype=dtype, requires_grad=True) for _ in range(2))
    ours, theirs = (
        torch.autograd.grad(
            function(x, 0.5, bias=bias, residual=residual, seed=3), (bias, residual), upstream
        )
        for function in (st.dropout_add, unfused)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("wide", [0, 1, 2])
def test_promotes_types_as_the_sums_do(wide):
    tensors = [(4 * each).round() for each in operands(torch.bfloat16)]
    tensors[wide] = tensors[wide].float()
    options = {"p": 0.5, "seed": 0, "profile": "h100", "save_mask": False}
    ours, theirs = (
        with_gradients(functools.partial(function, **options), *tensors)
        for function in (st.dropout_add, unfused)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_writes_over_the_residual():
    x, bias, residual = (each.numpy() for each in operands())
    expected = sd.dropout(x + bias, 0.3, seed=0)[0] + residual
    assert sd.dropout_add(x, 0.3, bias=bias, residual=residual, seed=0, out=residual)[0] is residual
    np.testing.assert_array_equal(residual, expected)


def test_derivatives_of_every_kind():
    def function(x, bias, residual):
        return st.dropout_add(x, 0.3, bias=bias, residual=residual, seed=1)

    tensors = [each.requires_grad_() for each in operands(torch.float64)]
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)
    for alone in range(3):
        some_fixed = [each.detach().requires_grad_(k == alone) for k, each in enumerate(tensors)]
        assert torch.autograd.gradcheck(function, some_fixed, fast_mode=True)


def test_keeps_only_the_mask_and_drops_nothing_in_evaluation():
    x, bias, residual = (each.requires_grad_() for each in operands())
    out = st.dropout_add(x, bias=bias, residual=residual)
    saved = out.grad_fn.saved_tensors
    assert [(each.dtype, each.numel()) for each in saved] == [(torch.uint8, 16)]
    out = st.dropout_add(x, training=False, bias=bias, residual=residual)
    assert torch.equal(out, x + bias + residual)


def twice(function, x, bias, residual):
    first = function(x, 0.5, bias=bias, residual=residual)
    return function(first.mT, 0.5, bias=bias[:5], save_mask=False)


def fused(x, bias, residual):
    return twice(st.dropout_add, x, bias, residual)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda function: torch.compile(function, fullgraph=True, dynamic=True),
        lambda function: functools.partial(checkpoint, function, use_reentrant=False),
        torch.fx.symbolic_trace,
    ],
    ids=["compile", "checkpoint", "fx"],
)
def test_follows_the_generator_when_wrapped(wrap):
    results, tensors = [], operands()
    for function in (wrap(fused), functools.partial(twice, unfused)):
        torch.manual_seed(4)
        with torch._functorch.config.patch(enable_autograd_cache=False):
            results.append(with_gradients(function, *tensors))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("profile", ["h100", "portable"])
def test_replay_gives_the_masks_of_pytorchs_calls(profile):
    def stock(x, p, bias, residual=None, save_mask=True):
        return unfused(x, p, bias, residual, functional.dropout)

    results, tensors = [], operands()
    checkpointed = functools.partial(checkpoint, fused, use_reentrant=False)
    for function in (functools.partial(twice, stock), fused, checkpointed):
        with st.replay(profile, seed=7):
            results.append((*with_gradients(function, *tensors), torch.rand(4)))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("save_mask", [True, False])
def test_the_operator_is_well_formed(save_mask):
    x, bias, residual = (each.requires_grad_() for each in operands())
    more = (bias, residual.double()) if save_mask else (None, None)
    arguments = x, *more, torch.tensor([1, 4]), save_mask, 0.3, "portable", 0, False, None, None
    torch.library.opcheck(torch.ops.samedice.dropout_add.default, arguments)


@pytest.mark.parametrize("name", ["bias", "residual"])
def test_names_a_bad_addend(name):
    x = torch.ones(2, 3)
    for function in (st.dropout_add, sd.dropout_add):
        for shape in [(2,), (1, 2, 3)]:
            with pytest.raises(ValueError, match=rf"{name} has shape .*broadcast to \[2, 3\]"):
                function(x, 0.5, seed=0, **{name: torch.ones(shape)})
        with pytest.raises(TypeError, match=f"{name} is .*int64"):
            function(x, 0.5, seed=0, **{name: torch.ones(3, dtype=torch.int64)})
    with pytest.raises(ValueError, match=f"{name} is on meta"):
        st.dropout_add(x, **{name: torch.ones(3, device="meta")})
