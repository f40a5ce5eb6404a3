import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import samedice.torch as st
from on_gpu import differentiate, leaf, no_waiting, run


def test_dropout_and_the_loss_are_routed():
    def model(library):
        def loss(x, target):
            dropped = library.dropout2d(library.dropout(x, 0.2), 0.3)
            return dropped, library.cross_entropy(dropped, target, label_smoothing=0.1)

        return loss

    tensors = leaf(3, 9, 4, 5), torch.randint(9, (3, 4, 5))
    torch.manual_seed(0)
    expected = run(model(st), *tensors)
    torch.manual_seed(0)
    with st.accelerate():
        torch.testing.assert_close(run(model(functional), *tensors), expected, rtol=0, atol=0)


def test_attention_stays_with_pytorchs_fused_kernels():
    q = torch.randn(1, 2, 8, 16).cuda()
    expected = functional.scaled_dot_product_attention(q, q, q, dropout_p=0.5)
    torch.manual_seed(0)
    with st.accelerate():
        assert torch.equal(functional.scaled_dot_product_attention(q, q, q, None, 0.5), expected)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("block", [st.accelerate, lambda: st.replay("a100", seed=3)])
def test_autograds_device_thread_recomputes_as_the_block_ran(block, reentrant):
    x = torch.ones(500, device="cuda", requires_grad=True)
    with no_waiting():
        with block():
            out = checkpoint(functional.dropout, x, use_reentrant=reentrant)
        out.sum().backward()
    assert torch.equal(x.grad, out)


@pytest.mark.parametrize("profile", ["portable", "t4", "ascend-950"])
def test_a_replay_is_the_same_on_both_devices(profile):
    def model(x):
        with st.replay(profile, seed=3):
            drawn = [torch.rand_like(x), torch.randint_like(x, 9), torch.bernoulli(x * 0 + 0.5)]
            dropped = [*torch.native_dropout(x, 0.5, True), functional.dropout(x.t())]
        return [each.detach() for each in drawn] + dropped

    x = leaf(6, 50)
    torch.testing.assert_close(run(model, x), differentiate(model, x), rtol=0, atol=0)


@pytest.mark.parametrize("profile", ["portable", "a100"])
def test_attention_is_the_same_on_both_devices(profile):
    def model(q, k, bias):
        with st.replay(profile, seed=3):
            return functional.scaled_dot_product_attention(q, k, k, bias, 0.3, enable_gqa=True)

    tensors = leaf(2, 4, 9, 8), leaf(2, 2, 37, 8), leaf(4, 9, 37)
    torch.testing.assert_close(run(model, *tensors), differentiate(model, *tensors))


def test_samples_and_sampling_are_the_same_on_both_devices():
    def model(x):
        with st.replay("portable", seed=3).samples([5, 1, 9], step=2):
            sizes = x.detach().abs()
            drawn = [torch.poisson(sizes), sizes.multinomial(1), sizes.multinomial(9, True)]
            return [functional.dropout(x), torch.empty_like(sizes).exponential_(), *drawn]

    x = leaf(3, 50)
    torch.testing.assert_close(run(model, x), differentiate(model, x), rtol=0, atol=0)
