from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as s

import samedice.torch as st
from linear_oracles import TOLERANCE, assert_near, evaluate, layer, logits_of
from samedice.torch._loss import divergence
from training import counting


def log_probabilities(logits, scale, cap, temperature):
    z = logits * scale
    return ((z if cap is None else cap * torch.tanh(z / cap)) / temperature).log_softmax(-1)


def oracle(student, teacher, beta=0.0, temperature=1.0, mask=None, reduction="mean", **more):
    a, b = (
        log_probabilities(
            z, more.get(f"{who}logit_scale", 1), more.get(f"{who}softcap"), temperature
        )
        for z, who in ((student, ""), (teacher, "teacher_"))
    )
    if beta in (0, 1):
        values = (a.exp() * (a - b) if beta else b.exp() * (b - a)).sum(-1)
    else:
        m = ((1 - beta) * a.exp() + beta * b.exp()).log()
        values = (beta * b.exp() * (b - m) + (1 - beta) * a.exp() * (a - m)).sum(-1)
    mask = torch.ones_like(values) if mask is None else mask
    values = values * mask
    if reduction == "none":
        return values
    return values.sum() / (max(int(mask.sum()), 1) if reduction == "mean" else 1)


@given(s.data())
def test_matches_float64(data):
    def pick(*choices):
        return data.draw(s.sampled_from(choices))

    torch.manual_seed(data.draw(s.integers(0, 1000)))
    rows, classes = pick((), (0,), (9,), (2, 5)), pick(1, 7, 255, 257, 1025)
    dtype = pick(*TOLERANCE)
    student = [each.round() for each in layer(rows, classes, 4, dtype)[:3]]  # exact logits
    th, tw, tb = (each.round() for each in layer(rows, classes, 3, pick(dtype, torch.float64))[:3])
    options = {
        "beta": pick(0, 1, 0.5, 0.1),
        "temperature": pick(1.0, 2.0, 0.125),
        "mask": pick(None, torch.rand(rows) < 0.6, torch.zeros(rows, dtype=torch.int64)),
        "reduction": pick("mean", "sum", "none"),
        "logit_scale": pick(1.0, 0.5),
        "softcap": pick(None, 12.0),
        "teacher_logit_scale": pick(1.0, 0.25),
        "teacher_softcap": pick(None, 6.0),
    }
    budget, kernels = pick(None, 1, 60_000), pick(True, True, False)

    def ours(h, w, b):
        biases = {"linear_bias": b, "teacher_bias": tb}
        return st.linear_divergence(h, w, th, tw, memory_budget=budget, **biases, **options)

    with mock.patch.object(divergence, "has_kernels", return_value=kernels), counting() as calls:
        actual = evaluate(ours, *student)
    teacher = logits_of(th, tw, tb)
    expected = evaluate(lambda *t: oracle(logits_of(*t), teacher, **options), *student, exact=True)
    some = th.numel() > 0 and (options["mask"] is None or options["mask"].any())
    assert bool(calls["divergence"]) == bool(kernels and some)
    wide = torch.promote_types(dtype, torch.float32)
    assert actual[0].dtype == wide
    assert_near(actual[:1], expected[:1], TOLERANCE[wide])
    assert_near(actual[1:], expected[1:], 4 * TOLERANCE[dtype] / min(options["temperature"], 1))


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_classes_at_minus_infinity_and_masked_rows_of_nan(beta, kernels, monkeypatch):
    monkeypatch.setattr(divergence, "has_kernels", lambda _: kernels)
    (h, w, b, _), (th, tw, _, _) = layer((6,), 1100), layer((6,), 1100)
    b[30:1090] = -torch.inf
    possible, mask = b.isfinite(), torch.arange(6) > 0

    def ours(h, w):
        h = torch.where(mask[:, None], h, torch.nan)
        return st.linear_divergence(
            h, w, th, tw, beta=beta, mask=mask, linear_bias=b, teacher_bias=b
        )

    def true(h, w):
        logits = logits_of(h, w, b)[:, possible], logits_of(th, tw, b)[:, possible]
        return oracle(*logits, beta, mask=mask)

    assert_near(evaluate(ours, h, w), evaluate(true, h, w, exact=True), 1e-5)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_autograd_and_compilers(reduction):
    (h, w, _, _), (th, tw, _, _) = (layer((2, 3), 9, 3, torch.float64) for _ in range(2))
    h, w, tw = (each.requires_grad_() for each in (h, w, tw))

    def ours(h, w):
        return st.linear_divergence(h, w, th, tw, beta=0.4, reduction=reduction)

    assert torch.autograd.gradcheck(ours, (h, w))  # which runs backward many times
    assert torch.autograd.gradgradcheck(ours, (h, w))
    expected = evaluate(ours, h, w)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_near(evaluate(compiled, h, w), expected, 1e-12)
    (3 * ours(h, w).sum()).backward()
    assert_near([3 * torch.func.grad(lambda h: ours(h, w).sum())(h).detach()], [h.grad], 1e-12)
    assert tw.grad is None


def test_autocast():
    (h, w, _, _), (th, tw, _, _) = layer(), layer()
    with torch.autocast("cpu", torch.bfloat16):
        actual = evaluate(lambda h, w: st.linear_divergence(h, w, th.bfloat16(), tw), h, w)
    expected = evaluate(lambda *t: oracle(logits_of(*t), logits_of(th, tw)), h, w, exact=True)
    assert [each.dtype for each in actual] == [torch.float32] * 3
    assert_near(actual, expected, 3e-2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"teacher_weight": torch.ones(6, 2)}, ValueError, "teacher_weight has 6 classes"),
        ({"teacher_weight": torch.ones(5, 3)}, ValueError, "for the teacher, linear_weight has"),
        ({"teacher_input": torch.ones(2, 2)}, ValueError, r"teacher_input has shape \[2, 2\]"),
        ({"teacher_input": None}, TypeError, "teacher_input is a NoneType"),
        ({"beta": 1.5}, ValueError, "beta is 1.5"),
        ({"temperature": 0}, ValueError, "temperature is 0"),
        ({"teacher_softcap": -1}, ValueError, "for the teacher, softcap is -1"),
        ({"mask": torch.ones(3)}, TypeError, "mask is torch.float32"),
        ({"mask": torch.ones(4).bool()}, ValueError, r"mask has shape \[4\]"),
        ({"reduction": "batchmean"}, ValueError, "reduction is 'batchmean'"),
    ],
)
def test_bad_input(change, error, message):
    good = {"teacher_input": torch.ones(3, 2), "teacher_weight": torch.ones(5, 2)}
    with pytest.raises(error, match=message):
        st.linear_divergence(torch.ones(3, 4), torch.ones(5, 4), **good | change)
