import functools
import subprocess
import sys
from unittest import mock

import pytest
import torch

import linear_oracles as exact
import oracles
import samedice.torch as st
from linear_oracles import TOLERANCE, assert_near
from on_gpu import FLOATS, SIMULATED, differentiate, ends_a_real_context, leaf, run, run_compiled
from samedice import _core
from samedice.torch._base.cuda import with_workspace
from samedice.torch._base.tensors import capsule

EVERYTHING = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0, "logit_scale": 0.5}
REDUCTIONS = ["mean", "sum", "none"]


def in_float64(function, *tensors):
    widened = [
        each.detach().double().requires_grad_(each.requires_grad)
        if each.is_floating_point()
        else each
        for each in tensors
    ]
    return differentiate(function, *widened)


def check(ours, oracle, *tensors, runner=run, **options):
    actual = runner(lambda *moved: ours(*moved, **options), *tensors)
    expected = in_float64(functools.partial(oracle, **options), *tensors)
    assert_near(actual, expected, TOLERANCE[tensors[0].dtype])
    return actual


def targets(classes, *shape):
    target = torch.randint(classes, shape)
    target.view(-1)[1::4] = -100
    return target


def layer(dtype=torch.float32):
    h, target = leaf(2, 5, 8, dtype=dtype), targets(70, 2, 5)
    return h, leaf(70, 8, dtype=dtype), target


@pytest.mark.brief
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_cross_entropy(dtype, reduction):
    tensors = leaf(6, 300, dtype=dtype), targets(300, 6), torch.rand(300).to(dtype)
    with mock.patch.object(_core, "cross_entropy", wraps=_core.cross_entropy) as kernel:
        found = check(
            st.cross_entropy, oracles.cross_entropy, *tensors, reduction=reduction, **EVERYTHING
        )
    assert kernel.call_count == 1
    assert [each.dtype for each in found] == [dtype, dtype]


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((9,), lambda: torch.tensor(3)),
        ((3, 7, 2, 5), lambda: targets(7, 3, 2, 5).int()),
        ((3, 40), lambda: torch.rand(3, 40).softmax(1)),
        ((3, 40), lambda: torch.rand(3, 40).softmax(1).requires_grad_()),
    ],
)
def test_shapes_and_kinds_of_target(shape, target):
    check(st.cross_entropy, oracles.cross_entropy, leaf(*shape), target())


@pytest.mark.brief
@pytest.mark.parametrize("classes", [2, 10, 1000, 8191, 50_257, 256_000])
def test_rows_of_every_length(classes):
    x, target = leaf(3, classes, dtype=torch.bfloat16), targets(classes, 3)
    check(st.cross_entropy, oracles.cross_entropy, x, target)


@pytest.mark.brief
@pytest.mark.parametrize(
    ("dtype", "classes"),
    [(torch.bfloat16, 20_001), (torch.float16, 128_256), (torch.float32, 152_064)],
)
def test_one_pass_in_clusters_has_the_bits_of_two_passes(dtype, classes):
    """Only the C++ call has blocks that wait for each other. A race needs many rows to show."""
    rows = 1 if SIMULATED else 200
    x = torch.randn(rows, classes, device="cuda").to(dtype).requires_grad_()
    target = torch.randint(classes, (rows,), device="cuda")
    loss, grad = torch.full_like(x[0, 0], torch.nan), torch.full_like(x, torch.nan)
    options = with_workspace(_core.CrossEntropyOptions(-100, "mean", 0.1, 0, 1, None, None, 1), x)
    _core.cross_entropy(
        capsule(x), capsule(target), None, options, capsule(loss), None, capsule(grad)
    )
    expected = st.cross_entropy(x, target, label_smoothing=0.1)
    assert torch.equal(loss, expected)
    assert torch.equal(grad, torch.autograd.grad(expected, x)[0])


def test_backward_gets_the_summaries_of_forward():
    with mock.patch.object(
        _core, "cross_entropy_backward", wraps=_core.cross_entropy_backward
    ) as kernel:
        check(st.cross_entropy, oracles.cross_entropy, leaf(6, 300), targets(300, 6))
    assert kernel.call_args.args[-1] is not None


def divergence(h, w, teacher_h, teacher_w, beta):
    ours, theirs = (h @ w.T).softmax(-1), (teacher_h @ teacher_w.T).softmax(-1)

    def distance(p, q):
        return (p * (p / q).log()).sum(-1).mean()

    if beta in (0, 1):
        return distance(ours, theirs) if beta else distance(theirs, ours)
    mixture = beta * theirs + (1 - beta) * ours
    return beta * distance(theirs, mixture) + (1 - beta) * distance(ours, mixture)


@pytest.mark.brief
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_linear_divergence(dtype, beta):
    def halves(*shape):  # so that the logits are exact in bfloat16
        return (torch.randint(-3, 4, shape) / 2).to(dtype)

    student = halves(3, 4).requires_grad_(), halves(300, 4).requires_grad_()
    teacher = halves(3, 2), halves(300, 2)
    check(st.linear_divergence, divergence, *student, *teacher, beta=beta)


def test_no_rows():
    loss, grad = run(st.cross_entropy, leaf(0, 5), torch.zeros(0, dtype=torch.int64))
    assert loss.isnan()
    assert grad.shape == (0, 5)


def test_gradient_over_the_logits():
    def ours(x, target):
        return st.cross_entropy(x * 2, target, inplace_backward=True)

    check(ours, lambda x, t: oracles.cross_entropy(x * 2, t), leaf(6, 300), targets(300, 6))


def test_autocast_gives_float32():
    x, target = leaf(6, 300, dtype=torch.bfloat16), targets(300, 6)
    loss, grad = run(torch.autocast("cuda", torch.bfloat16)(st.cross_entropy), x, target)
    assert (loss.dtype, grad.dtype) == (torch.float32, torch.bfloat16)
    assert_near([loss], [oracles.cross_entropy(x.detach(), target)], TOLERANCE[torch.float32])


def test_second_derivative():
    def twice(loss):
        return lambda x, t: torch.autograd.grad(loss(x, t), x, create_graph=True)[0]

    check(twice(st.cross_entropy), twice(oracles.cross_entropy), leaf(4, 9), targets(9, 4))


def dividing(function):
    return lambda *tensors, **options: function(*tensors[:-1], divisor=tensors[-1], **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("divisor", [7, torch.tensor(7)], ids=["number", "host tensor"])
def test_divisors(reduction, divisor):
    for ours, oracle, tensors in (
        (st.cross_entropy, oracles.cross_entropy, (leaf(6, 30), targets(30, 6))),
        (st.linear_cross_entropy, exact.linear_cross_entropy, layer()),
    ):
        options = {"reduction": reduction, "z_loss": 0.1}
        check(ours, oracle, *tensors, divisor=divisor, **options)
        check(dividing(ours), dividing(oracle), *tensors, torch.as_tensor(divisor), **options)


def test_a_device_divisor_divides_before_rounding():
    x = torch.zeros(300, 2, dtype=torch.float16)
    x[:, 1] = 250  # the sum is past float16's range
    target = torch.zeros(300, dtype=torch.int64)
    (loss,) = run(dividing(st.cross_entropy), x, target, torch.tensor(300))
    assert (loss.item(), loss.dtype) == (250, torch.float16)


@pytest.mark.parametrize("value", [0.0, -1.0, torch.inf])
def test_a_bad_divisor_on_the_device_gives_nan(value):
    divisor = torch.tensor(value)
    for function, tensors in (
        (st.cross_entropy, (leaf(6, 30), targets(30, 6))),
        (st.linear_cross_entropy, layer()),
    ):
        assert all(each.isnan().any() for each in run(dividing(function), *tensors, divisor))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy(dtype, reduction):
    def with_extras(function, **more):
        return lambda h, w, target, bias, weight, **options: function(
            h, w, target, linear_bias=bias, weight=weight, **more, **options
        )

    tensors = *layer(dtype), leaf(70, dtype=dtype), torch.rand(70).to(dtype)
    chunks = mock.Mock(batch_chunk_size=4)
    ours = with_extras(st.linear_cross_entropy, options=chunks)
    oracle = with_extras(exact.linear_cross_entropy)
    check(ours, oracle, *tensors, reduction=reduction, shift=1, **EVERYTHING)


@pytest.mark.brief
def test_linear_cross_entropy_in_tiles_of_a_padded_vocabulary():
    ours = functools.partial(st.linear_cross_entropy, memory_budget=1 << 15)
    tensors = leaf(5, 8), leaf(600, 8), targets(550, 5)
    check(ours, exact.linear_cross_entropy, *tensors, num_classes=550)


def test_an_ignored_row_may_hold_nan():
    h, w, target = layer()
    expected = in_float64(exact.linear_cross_entropy, h, w, target)
    h = h.detach().masked_fill((target == -100).unsqueeze(-1), torch.nan).requires_grad_()
    assert_near(run(st.linear_cross_entropy, h, w, target), expected, TOLERANCE[torch.float32])


def test_one_row_without_an_axis():
    def weighted(function):
        return lambda h, w, target, weight: function(h, w, target, weight=weight)

    tensors = leaf(8), leaf(70, 8), torch.tensor(3), torch.rand(70)
    check(weighted(st.linear_cross_entropy), weighted(exact.linear_cross_entropy), *tensors)


@pytest.mark.brief
def test_token_stats():
    options = {"temperature": 0.7, "softcap": 4.0}
    check(st.token_stats, exact.token_stats, leaf(2, 5, 300), targets(300, 2, 5), **options)

    def oracle(h, w, target, **options):
        return exact.token_stats(exact.logits_of(h, w), target, **options)

    check(st.linear_token_stats, oracle, *layer(), **options)


@pytest.mark.brief
def test_extended_token_stats():
    def ours(h, w, target, chosen):
        return st.linear_token_stats(h, w, target, chosen=chosen, temperature=0.7)

    def oracle(h, w, target, chosen):
        return exact.extended_token_stats(exact.logits_of(h, w), target, chosen, temperature=0.7)

    check(ours, oracle, *layer(), torch.randint(-1, 70, (2, 5, 3)))


def test_compiled():
    tensors = leaf(6, 30), targets(30, 6), torch.tensor(7)
    check(*map(dividing, (st.cross_entropy, oracles.cross_entropy)), *tensors, runner=run_compiled)
    check(st.linear_cross_entropy, exact.linear_cross_entropy, *layer(), runner=run_compiled)


def logits(h, w):
    return h @ w.t()


WAYS_TO_A_LOSS = {
    "plain": lambda h, w, t, **options: st.cross_entropy(logits(h, w), t, **options),
    "weighted": lambda h, w, t, **options: st.cross_entropy(
        logits(h, w), t, w[:, 0].detach() * 0 + 1, label_smoothing=1.0, **options
    ),
    "composed": lambda h, w, t, **options: st.cross_entropy(
        logits(h, w), t, w[:, 0] * 0 + 1, ignore_index=0, **options
    ),
    "padded": lambda h, w, t, **options: st.cross_entropy(
        logits(h, torch.cat((w, w))), t, num_classes=len(w), **options
    ),
    "fused": st.linear_cross_entropy,
    "fused in bfloat16": lambda h, w, t, **options: st.linear_cross_entropy(
        h.bfloat16(), w.bfloat16(), t, weight=w[:, 0].detach() * 0 + 1, **options
    ),
    "fused and composed": lambda h, w, t, **options: st.linear_cross_entropy(
        h, w, t, weight=w[:, 0] * 0 + 1, **options
    ),
    "log_prob": lambda h, w, t, **_: st.token_stats(logits(h, w), t).log_prob,
    "fused entropy": lambda h, w, t, **_: st.linear_token_stats(h, w, t).entropy,
}


def assert_bad_targets_fail(way, runner):
    for bad, reduction in ((-1, "mean"), (70, "sum"), (2**40, "none")):
        function = functools.partial(WAYS_TO_A_LOSS[way], reduction=reduction)
        with pytest.raises(RuntimeError, match="a target is out of range"):
            runner(function, leaf(3, 8), leaf(70, 8), torch.tensor([5, bad, 7]))


@ends_a_real_context
@pytest.mark.parametrize("way", WAYS_TO_A_LOSS)
def test_a_bad_target_fails_an_assertion(way):
    assert_bad_targets_fail(way, run)


@pytest.mark.skipif(SIMULATED, reason="the simulated GPU needs no process of its own for this")
def test_a_bad_target_ends_the_program():
    script = (
        "import torch, samedice.torch as st; t = torch.tensor([7], device='cuda')\n"
        "print(st.cross_entropy(torch.zeros(1, 3, device='cuda'), t).item())"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert (ended.returncode != 0, "assert" in ended.stderr) == (True, True), ended


def test_tensors_on_two_devices_are_refused():
    h, w, target = layer()
    x, gpu = leaf(3, 70), torch.device("cuda", 0)
    for message, call in {
        "target is on cpu": lambda: st.cross_entropy(x.to(gpu), targets(70, 3)),
        "target is on cuda:0": lambda: st.cross_entropy(x, targets(70, 3).to(gpu)),
        "weight is on cpu": lambda: st.cross_entropy(x.to(gpu), targets(70, 3).to(gpu), w[:, 0]),
        "divisor is on cuda:0": lambda: st.cross_entropy(
            x, targets(70, 3), divisor=torch.ones(1, device=gpu)
        ),
        "linear_weight is on cpu": lambda: st.linear_cross_entropy(h.to(gpu), w, target.to(gpu)),
    }.items():
        with pytest.raises(ValueError, match=f"{message}; it must be on the input's"):
            call()
