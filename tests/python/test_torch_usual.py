"""The short ways through the commonest calls give what the general ways give."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

import samedice.torch as st
import strategies
from oracles import assert_same_bits


@given(some.data(), strategies.shapes(), strategies.dtypes, some.floats(1e-6, 0.999))
def test_dropout(data, shape, dtype, p):
    x, upstream = (data.draw(strategies.tensors(shape, dtype)) for _ in range(2))
    x = x.detach().requires_grad_()

    def run(node, **options):
        torch.manual_seed(2**63 + 5)
        out = st.dropout(x, p, **options)
        assert out.grad_fn.name() == node
        return out.detach(), torch.autograd.grad(out, x, upstream)[0], torch.rand(1)

    general = run("DirectDropoutBackward", profile="portable")
    for ours, expected in zip(run("UsualDropoutBackward"), general, strict=True):
        assert_same_bits(ours, expected)
        assert ours.stride() == expected.stride()


def test_threads_draw_their_own_masks():
    x = torch.ones(256, requires_grad=True)

    def masks(count):
        return [st.dropout(x, 0.5).detach().numpy().tobytes() for _ in range(count)]

    with ThreadPoolExecutor(4) as pool:
        drawn = [mask for each in pool.map(masks, [500] * 4) for mask in each]
    assert len(set(drawn)) == 2000


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "sum", "ignore_index": 2},
        {"label_smoothing": 0.1, "z_loss": 1e-3},
        {"softcap": 2, "logit_scale": 0.5},
    ],
)
def test_cross_entropy(dtype, options):
    x, target = torch.randn(40, 7, dtype=dtype, requires_grad=True), torch.arange(40) % 7
    losses = [st.cross_entropy(x, each, **options) for each in (target, target.int())]
    assert_same_bits(*(loss.detach() for loss in losses))
    assert_same_bits(*(torch.autograd.grad(3 * loss, x)[0] for loss in losses))


def test_an_option_in_a_tensor_is_read_each_time():
    x, target = torch.randn(4, 7, requires_grad=True), torch.arange(4)
    smoothing = torch.tensor(0.25)
    st.cross_entropy(x, target, label_smoothing=smoothing)
    loss = st.cross_entropy(x, target, label_smoothing=smoothing.fill_(0.5))
    assert loss == st.cross_entropy(x, target, label_smoothing=0.5)
