import functools

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import oracles
import samedice.torch as st
from on_gpu import FLOATS, differentiate, leaf, no_waiting, run, run_compiled
from oracles import assert_same_bits, portable_dropout

SEED, OFFSET = 2**64 - 3, 2**63 + 8
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, 2),
    "misaligned": lambda x: x.flatten()[1:],
    "gaps": lambda x: x[:, 1:, ::2],
    "empty": lambda x: x[:, :0],
    "nine axes": lambda x: x.view(2, 2, 1, 5, 1, 2, 3, 2, 2),
}


def assert_all_same(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert_same_bits(got, want)


def assert_as_on_the_cpu(function, *tensors):
    assert_all_same(run(function, *tensors), differentiate(function, *tensors))


def next_position(generator=None):
    """The seed and the offset of the next call that has none of its own."""
    words = torch.empty(2, dtype=torch.int64, device="cuda")
    seed, offset = words.random_(-(2**63), None, generator=generator).tolist()
    return {"seed": seed % 2**64, "offset": offset % 2**64}


@pytest.mark.brief
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_portable_bits(dtype, layout):
    x, view = leaf(4, 5, 24, dtype=dtype), LAYOUTS[layout]
    for save_mask in (True, False):
        drop = functools.partial(st.dropout, p=0.3, seed=SEED, offset=OFFSET, save_mask=save_mask)
        assert_as_on_the_cpu(lambda x, drop=drop: drop(view(x)), x)
    (out,) = run(lambda x: drop(view(x)), x.detach())
    assert_same_bits(out, portable_dropout(view(x), 0.3, SEED, OFFSET))


@pytest.mark.parametrize("profile", ["portable-7", "h100", "a100@2.6", "ascend-950"])
@pytest.mark.parametrize(
    "options",
    [
        {"inplace": True},
        {"shared_axes": (1, 2)},
        {"shard": st.Shard((9, 5, 31), (2, 0, 7)), "save_mask": False},
        {"p": 1.0},
    ],
    ids=str,
)
def test_every_form_has_the_cpus_bits(profile, options):
    drop = functools.partial(st.dropout, seed=SEED, offset=OFFSET, profile=profile, **options)
    assert_as_on_the_cpu(lambda x: drop(x * 2), leaf(4, 5, 24, dtype=torch.bfloat16))


@pytest.mark.brief
@pytest.mark.parametrize("save_mask", [True, False])
@pytest.mark.parametrize("residual_dtype", [torch.bfloat16, torch.float32])
def test_dropout_add(save_mask, residual_dtype):
    def fused(x, bias, residual):
        return st.dropout_add(x, 0.2, bias=bias, residual=residual, seed=SEED, save_mask=save_mask)

    x, bias = leaf(6, 40, dtype=torch.bfloat16), leaf(40, dtype=torch.bfloat16).detach()
    assert_as_on_the_cpu(fused, x, bias, leaf(6, 40, dtype=residual_dtype))


def added(x, **options):
    return st.dropout_add(x, bias=x[0].detach(), residual=x, **options)


@pytest.mark.parametrize("runner", [run, run_compiled])
@pytest.mark.parametrize("function", [st.dropout, added])
@pytest.mark.parametrize("options", [{}, {"save_mask": False, "profile": "h100"}], ids=str)
def test_without_a_seed_the_devices_generator_decides(runner, function, options):
    x = leaf(6, 50)
    position = next_position()
    position["offset"] &= ~3 if options else ~0
    expected = differentiate(lambda x: function(x, **options, **position), x)

    torch.manual_seed(0)
    host_state = torch.get_rng_state()
    assert_all_same(runner(lambda x: function(x, **options), x), expected)
    assert torch.equal(torch.get_rng_state(), host_state)


@pytest.mark.parametrize("runner", [run, run_compiled])
def test_two_calls_draw_two_masks(runner):
    assert not torch.equal(*runner(lambda x: [st.dropout(x), st.dropout(x)], torch.ones(300)))


def test_compiled_with_a_seed():
    x, drop = leaf(6, 50), functools.partial(st.dropout, seed=SEED, offset=OFFSET)
    assert_all_same(run_compiled(drop, x), differentiate(drop, x))


def test_given_generators():
    x, generator = leaf(300), torch.cuda.default_generators[0]
    expected = differentiate(functools.partial(st.dropout, **next_position(generator)), x)
    for runner in (run, differentiate):  # the second has a CPU tensor
        generator.manual_seed(0)
        assert_all_same(runner(functools.partial(st.dropout, generator=generator), x), expected)
    assert_as_on_the_cpu(lambda x: st.dropout(x, generator=torch.Generator().manual_seed(5)), x)


def test_backward_keeps_one_bit_an_element_on_the_device():
    x = torch.ones(1024, device="cuda", requires_grad=True)
    (mask,) = oracles.saved_tensors(lambda: st.dropout(x))
    assert (mask.nbytes, mask.device) == (128, x.device)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("save_mask", [True, False])
def test_checkpointing_recomputes_the_same_mask(reentrant, save_mask):
    x = torch.ones(500, device="cuda", requires_grad=True)
    with no_waiting():
        out = checkpoint(lambda x: st.dropout(x, save_mask=save_mask), x, use_reentrant=reentrant)
        st.dropout(x)
        out.sum().backward()
    assert torch.equal(x.grad, out)
    assert 0 < out.count_nonzero() < 500


@pytest.mark.parametrize("save_mask", [True, False])
def test_second_derivative(save_mask):
    def twice(x):
        out = st.dropout(x, seed=SEED, save_mask=save_mask)
        return torch.autograd.grad((out * out).sum(), x, create_graph=True)[0]

    assert_as_on_the_cpu(twice, leaf(100))


def test_transforms():
    x = torch.ones(3, 200)
    drop = functools.partial(st.dropout, seed=SEED, offset=OFFSET)
    assert_as_on_the_cpu(lambda x: torch.func.jvp(drop, (x,), (x * 3,)), x)
    (same,) = run(torch.vmap(st.dropout, randomness="same"), x)
    (different,) = run(torch.vmap(st.dropout, randomness="different"), x)
    assert len(same.unique(dim=0)) == 1
    assert len(different.unique(dim=0)) == 3


def test_addends_on_another_device_are_refused():
    with pytest.raises(ValueError, match="bias is on cpu; it must be on cuda:0"):
        st.dropout_add(torch.ones(4, device="cuda"), bias=torch.ones(4))
    with pytest.raises(ValueError, match="residual is on cuda:0; it must be on cpu"):
        st.dropout_add(torch.ones(4), residual=torch.ones(4, device="cuda"))
