"""Higher derivatives, torch.func, forward mode, tracers, and devices without kernels."""

import functools

import pytest
import torch
import torch._lazy.ts_backend
from torch._subclasses import FakeTensorMode
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import oracles
import samedice.torch as st
from oracles import assert_rounded, assert_same_bits, loss_and_grad, portable_dropout

TARGET = torch.tensor([1, -100, 4])
OPTIONS = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 3.0, "logit_scale": 0.7}
FUNCTIONS = {
    "dropout": lambda x: st.dropout(x, 0.3, seed=1) ** 2,
    "dropout, redrawn": lambda x: st.dropout(x, 0.3, seed=1, save_mask=False) ** 2,
    "loss": lambda x: st.cross_entropy(x, TARGET, **OPTIONS),
    "loss by row": lambda x: st.cross_entropy(x, TARGET, reduction="none"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_finite_differences(name):
    x = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)
    assert gradcheck(FUNCTIONS[name], x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(FUNCTIONS[name], x, check_fwd_over_rev=True)


def test_second_derivative_of_the_loss():
    x = torch.zeros(1, 2, requires_grad=True)
    (first,) = torch.autograd.grad(st.cross_entropy(x, torch.tensor([0])), x, create_graph=True)
    assert torch.autograd.grad(first[0, 0], x)[0].tolist() == [[0.25, -0.25]]


def test_hooks_run_once_when_the_gradient_is_differentiable():
    x = torch.randn(3, 5, requires_grad=True)
    expected = 2 * loss_and_grad(st.cross_entropy, x, TARGET)[1]
    x.register_hook(lambda gradient: 2 * gradient)
    (actual,) = torch.autograd.grad(st.cross_entropy(x, TARGET), x, create_graph=True)
    torch.testing.assert_close(actual, expected)


def test_tangent_of_the_upstream_gradient_passes_through_backward():
    x = torch.randn(3, 5, requires_grad=True)
    for out in (st.dropout(x), st.cross_entropy(x, TARGET)):
        tangent = torch.randn_like(out)
        (expected,) = torch.autograd.grad(out, x, tangent, retain_graph=True)
        with torch.autograd.forward_ad.dual_level():
            upstream = torch.autograd.forward_ad.make_dual(torch.ones_like(out), tangent)
            (dual,) = torch.autograd.grad(out, x, upstream)
            torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(dual)[1], expected)


def test_per_sample_gradients():
    logits, target = torch.randn(4, 6), torch.randint(6, (4,))
    expected = loss_and_grad(oracles.cross_entropy, logits.double(), target, reduction="sum")[1]
    assert_rounded(vmap(grad(st.cross_entropy))(logits, target), expected)


def test_vmap_obeys_its_randomness_argument():
    ones = torch.ones(3, 256)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(st.dropout)(ones)
    assert len(vmap(st.dropout, randomness="same")(ones).unique(dim=0)) == 1

    def total_and_out(x):
        out = st.dropout(x)
        return out.sum(), out

    gradient, out = vmap(grad(total_and_out, has_aux=True), randomness="different")(ones)
    assert len(out.unique(dim=0)) == 3
    assert torch.equal(gradient, out)


def test_func_grad_draws_what_eager_mode_draws():
    torch.manual_seed(4)
    expected = st.dropout(torch.ones(256))
    torch.manual_seed(4)
    assert torch.equal(grad(lambda x: st.dropout(x).sum())(torch.ones(256)), expected)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.loss = st.Dropout(), st.CrossEntropyLoss(z_loss=0.1)

    def forward(self, x, target):
        return self.loss(self.dropout(x), target)


@pytest.mark.parametrize(
    "trace",
    [
        lambda model, inputs: torch.fx.symbolic_trace(model),
        lambda model, inputs: torch.export.export(model, inputs).module(),
        lambda model, inputs: make_fx(model)(*inputs),
    ],
    ids=["fx", "export", "make_fx"],
)
@pytest.mark.filterwarnings("ignore")
def test_tracers_freeze_neither_data_nor_masks(trace):
    model = Model()
    traced = trace(model, (torch.randn(3, 50), TARGET))
    x = torch.randn(3, 50)
    for seed in (1, 2):
        torch.manual_seed(seed)
        expected = model(x, TARGET)
        torch.manual_seed(seed)
        assert traced(x, TARGET) == expected


def test_meta_tensors():
    x = torch.empty(3, 5, device="meta", dtype=torch.bfloat16)
    out, gradient = loss_and_grad(Model(), x, TARGET.to("meta"))
    assert (out.shape, out.dtype, out.device) == ((), x.dtype, x.device)
    assert (gradient.shape, gradient.device) == (x.shape, x.device)


@pytest.mark.filterwarnings("ignore:.*this build has no CUDA back end")
def test_traces_on_a_device_that_is_not_here():
    device = "cuda"
    with FakeTensorMode():
        x = torch.empty(5, 3, device=device).t()
        out = st.dropout(x)
        loss = st.cross_entropy(out, torch.empty(3, dtype=torch.int64, device=device), **OPTIONS)
    assert (out.device, out.stride()) == (x.device, x.stride())
    assert (loss.device, loss.shape) == (x.device, ())


@functools.cache
def other_device():
    """PyTorch's lazy back end computes real values, in memory that samedice cannot read."""
    torch._lazy.ts_backend.init()
    return torch.device("lazy")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("profile", ["portable", "h100", "ascend-950"])
@pytest.mark.parametrize(
    "options",
    [{"p": 0.15}, {"p": 0.15, "shared_axes": 1}, {"p": 0.9, "save_mask": False}, {"p": 1}],
)
def test_dropout_on_another_device_has_the_cpus_bits(dtype, profile, options):
    x = torch.randn(64, 6).to(dtype)
    x[::3, 0] = torch.inf
    function = functools.partial(st.dropout, seed=2, profile=profile, **options)
    there = x.to(other_device())
    results = loss_and_grad(function, there, upstream=there)
    for actual, expected in zip(results, loss_and_grad(function, x, upstream=x), strict=True):
        assert actual.device == there.device
        assert_same_bits(actual.cpu(), expected)


def test_dropout_on_another_device_follows_manual_seed_and_saves_no_mask():
    x = torch.ones(1024, device=other_device(), requires_grad=True)
    assert [t.nbytes for t in oracles.saved_tensors(lambda: st.dropout(x))] == [16]
    assert_same_bits(st.dropout(x, seed=1).detach().cpu(), portable_dropout(x.cpu(), 0.5, 1))
    masks = []
    for _ in range(2):
        torch.manual_seed(3)
        masks += [st.dropout(x).cpu(), st.dropout(x).cpu()]
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])


def test_loss_on_another_device():
    x, device = torch.randn(3, 5), other_device()
    divisor = torch.tensor(7, device=device)
    results = loss_and_grad(
        st.cross_entropy, x.to(device), TARGET.to(device), divisor=divisor, **OPTIONS
    )
    exact = loss_and_grad(oracles.cross_entropy, x.double(), TARGET, divisor=7, **OPTIONS)
    for actual, expected in zip(results, exact, strict=True):
        assert actual.device.type == "lazy"
        assert_rounded(actual.cpu(), expected)
