import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as s

import linear_oracles as exact
import oracles
import samedice.torch as st
from linear_oracles import TOLERANCE, assert_near, evaluate, layer
from samedice.torch._loss import summaries as _rows


@given(s.data())
def test_matches_float64(data):
    def pick(*choices):
        return data.draw(s.sampled_from(choices))

    torch.manual_seed(data.draw(s.integers(0, 1000)))
    rows, dtype = pick((), (9,), (2, 5)), pick(*TOLERANCE)
    h, w, b, target = layer(rows, pick(1, 7, 257, 600), 4, dtype)
    h, w, b = (each.round() for each in (h, w, b))  # exact logits, with ties for the arg-max
    options = {
        "temperature": pick(1.0, 0.6, 2),
        "softcap": pick(None, 12.0),
        "logit_scale": pick(1.0, 0.5),
        "shift": pick(0, 1) if rows else 0,
    }
    logits = exact.logits_of(h, w, b).to(dtype)
    if pick(False, True) and rows:
        logits = logits.mT.contiguous().mT
    budget, kernels = pick(None, 1, 20_000), pick(True, False)

    def fused(h, w, b):
        return st.linear_token_stats(h, w, target, linear_bias=b, memory_budget=budget, **options)

    def true(*tensors):
        found = exact.logits_of(*tensors) if len(tensors) > 1 else tensors[0]
        return exact.token_stats(found, target, **options)

    for ours, tensors in (
        (fused, (h, w, b)),
        (lambda x: st.token_stats(x, target, **options), (logits,)),
    ):
        with mock.patch.object(_rows, "has_kernels", return_value=kernels):
            actual = evaluate(ours, *tensors)
        expected = evaluate(true, *tensors, exact=True)
        wide = torch.promote_types(dtype, torch.float32)
        assert [each.dtype for each in actual[:4]] == [wide, wide, wide, torch.int64]
        assert_near(actual[:4], expected[:4], TOLERANCE[wide])
        assert_near(actual[4:], expected[4:], 4 * TOLERANCE[dtype])


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("result", ["log_prob", "entropy", "lse"])
def test_masked_classes(kernels, result, monkeypatch):
    monkeypatch.setattr(_rows, "has_kernels", lambda _: kernels)
    bias = torch.full((700,), -torch.inf)
    bias[[300, 699]] = 0
    h, w, target = torch.zeros(1, 1), torch.zeros(700, 1), torch.tensor([699])
    bias.requires_grad_()
    for stats in (
        st.token_stats(bias[None], target),
        st.linear_token_stats(h, w, target, linear_bias=bias, memory_budget=1),
    ):
        assert stats.entropy.item() == pytest.approx(math.log(2))
        assert stats.argmax.item() == 300
        (grad,) = torch.autograd.grad(getattr(stats, result), bias)
        want = torch.zeros(700)
        want[[300, 699]] = torch.tensor(
            {"log_prob": [-0.5, 0.5], "entropy": [0.0, 0], "lse": [0.5, 0.5]}[result]
        )
        torch.testing.assert_close(grad, want)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("classes", [3, 700, 9000])
def test_the_argmax_sees_through_a_saturated_cap(kernels, classes, monkeypatch):
    monkeypatch.setattr(_rows, "has_kernels", lambda _: kernels)
    logits, target = torch.full((1, classes), 200.0), torch.tensor([0])
    logits[0, -2:] = 250
    fused = st.linear_token_stats(torch.ones(1, 1), logits.T, target, softcap=2.0, memory_budget=1)
    for stats in (st.token_stats(logits, target, softcap=2.0), fused):
        assert stats.argmax.item() == classes - 2


def test_saves_nothing_the_size_of_the_logits():
    h, w, _, target = layer((50,), 600, 4)
    saved = oracles.saved_tensors(lambda: st.linear_token_stats(h.requires_grad_(), w, target))
    assert max(each.numel() for each in saved) == w.numel()


def test_second_derivative():
    h, w, _, target = layer((4,), 5, 3, torch.float64)

    def stats(h, w):
        return st.linear_token_stats(h, w, target, temperature=0.7, softcap=3.0)[:3]

    assert torch.autograd.gradgradcheck(stats, (h.requires_grad_(), w.requires_grad_()))


def test_compiles_to_one_graph():
    h, w, _, target = layer()

    def both(h, w):
        return *st.linear_token_stats(h, w, target, shift=1), *st.token_stats(h @ w.t(), target)

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True)
    assert_near(evaluate(compiled, h, w), evaluate(both, h, w), 1e-6)


def test_bad_input():
    logits, target = torch.zeros(2, 3), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="temperature is 0"):
        st.token_stats(logits, target, temperature=0)
    with pytest.raises(TypeError, match="temperature is a tensor that requires a gradient"):
        st.token_stats(logits, target, temperature=torch.ones((), requires_grad=True))
    with pytest.raises(IndexError, match="target holds 3"):
        st.token_stats(logits, target + 2)
    with pytest.raises(TypeError, match=r"target is torch\.float32"):
        st.token_stats(logits, logits)


@given(s.data())
def test_extended_results_match_float64(data):
    def pick(*choices):
        return data.draw(s.sampled_from(choices))

    torch.manual_seed(data.draw(s.integers(0, 1000)))
    rows, dtype, classes = pick((), (9,), (2, 5)), pick(*TOLERANCE), pick(1, 7, 257, 600)
    h, w, b, target = layer(rows, classes, 4, dtype)
    h, w, b = (each.round() for each in (h, w, b))
    chosen = torch.randint(-1, classes, (*rows, pick(0, 1, 5)))
    options = {"temperature": pick(1.0, 0.6), "softcap": pick(None, 12.0), "chosen": chosen}
    options["shift"] = pick(0, 1) if rows else 0
    budget, stored = pick(None, 20_000), pick(False, True)

    def ours(h, w, b):
        if stored:
            return st.token_stats(exact.logits_of(h, w, b).to(dtype), target, **options)
        return st.linear_token_stats(h, w, target, linear_bias=b, memory_budget=budget, **options)

    def true(*tensors):
        return exact.extended_token_stats(exact.logits_of(*tensors), target, **options)

    actual, expected = evaluate(ours, h, w, b), evaluate(true, h, w, b, exact=True)
    assert_near(actual[:7], expected[:7], TOLERANCE[torch.promote_types(dtype, torch.float32)])
    assert_near(actual[7:], expected[7:], 4 * TOLERANCE[dtype])


def test_extended_results_under_compile_and_second_derivatives():
    h, w, _, target = layer((2, 3), 11, 3, torch.float64)
    chosen = torch.randint(-1, 11, (2, 3, 4))

    def ours(h, w):
        return st.linear_token_stats(h, w, target, chosen=chosen).chosen_log_probs

    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_near(evaluate(compiled, h, w), evaluate(ours, h, w), 1e-12)
    assert torch.autograd.gradgradcheck(ours, (h.requires_grad_(), w.requires_grad_()))
    assert st.linear_token_stats(h, w, target, extended=True).chosen_log_probs.shape == (2, 3, 0)


@pytest.mark.parametrize(
    ("chosen", "error", "message"),
    [
        (torch.zeros(3, 2), TypeError, "chosen is torch.float32"),
        (torch.zeros(3, dtype=torch.int64), ValueError, r"chosen has shape \[3\]"),
        (torch.full((3, 2), 5), IndexError, "holds 5"),
    ],
)
def test_bad_chosen_classes(chosen, error, message):
    with pytest.raises(error, match=message):
        st.token_stats(torch.randn(3, 5), torch.zeros(3, dtype=torch.int64), chosen=chosen)
