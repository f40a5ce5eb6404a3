import copy
import functools
import math
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as s
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import linear_oracles as exact
import samedice.torch as st
from linear_oracles import TOLERANCE, assert_near, evaluate, layer
from samedice.torch._base import products as _linear_products
from samedice.torch._loss import summaries as _rows
from samedice.torch._loss.call import Settings
from test_torch_transforms import other_device

EVERYTHING = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0, "logit_scale": 0.7}


def with_bias(function, target, **options):
    return lambda h, w, b: function(h, w, target, linear_bias=b, **options)


def chunks_of(rows):
    return {"options": SimpleNamespace(batch_chunk_size=rows)}


def check(h, w, b, target, ours=st.linear_cross_entropy, chunking=None, **options):
    actual = evaluate(with_bias(ours, target, **options, **(chunking or {})), h, w, b)
    expected = evaluate(
        with_bias(exact.linear_cross_entropy, target, **options), h, w, b, exact=True
    )
    assert [each.dtype for each in actual[1:]] == [h.dtype, w.dtype, b.dtype]
    assert_near(actual, expected, TOLERANCE[h.dtype])


@pytest.fixture(params=[False, True], ids=["widened", "native"])
def bfloat16_products(request, monkeypatch):
    monkeypatch.setattr(_linear_products, "has_bfloat16_products", lambda: request.param)


@pytest.fixture
def matrix_work(monkeypatch):
    """Counts multiply-adds, as PyTorch's profiler sees them."""
    monkeypatch.setattr(_linear_products, "prefers_onednn", lambda: False)

    def count(function):
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            function()
        firsts = {"aten::mm": 0, "aten::addmm": 1, "aten::addmm_": 1}
        return sum(
            math.prod(event.input_shapes[firsts[event.name]])
            * event.input_shapes[firsts[event.name] + 1][1]
            for event in profile.function_events
            if event.name in firsts
        )

    return count


@given(s.data())
def test_matches_float64(data):
    def pick(*choices):
        return data.draw(s.sampled_from(choices))

    torch.manual_seed(data.draw(s.integers(0, 1000)))
    rows, classes = pick((), (1,), (9,), (2, 5), (2, 1, 4)), pick(1, 2, 33, 255, 257, 600)
    dtype = pick(*TOLERANCE)
    h, w, b, target = layer(rows, classes, pick(1, 5, 16), dtype, pick(0, 0.4))
    if dtype == torch.bfloat16:  # logits that need no rounding
        h, w, b = (each.round().clamp(-2, 2) for each in (h, w, b))
    if pick(False, True) and rows:
        h, w = h.mT.contiguous().mT, w.t().contiguous().t()
        h = h.transpose(0, -2).contiguous().transpose(0, -2)
    options = {name: value for name, value in EVERYTHING.items() if pick(False, True)}
    used = pick(classes, classes, (classes + 1) // 2)
    if pick(False, False, True):
        target = torch.rand(*rows, classes).softmax(-1).to(dtype)
    else:
        target = target.clamp(max=used - 1).to(pick(torch.int64, torch.int32))
    options |= {
        "num_classes": None if used == classes else used,
        "reduction": pick("mean", "sum", "none"),
        "weight": pick(None, (torch.rand(used) + 0.5).to(dtype)),
        "divisor": pick(None, None, 3.0, torch.tensor(5)),
        "shift": pick(0, 1, 2) if rows else 0,
    }
    chunking = {"memory_budget": pick(None, 1, 20_000, 400_000), **chunks_of(pick(None, 2))}
    # Accelerators take the composed passes, and multiply ignored rows too.
    kernels, native = pick(True, False), pick(True, False)
    with (
        mock.patch.object(_rows, "has_kernels", return_value=kernels),
        mock.patch.object(_linear_products, "has_bfloat16_products", return_value=native),
    ):
        check(h, w, b, target, chunking=chunking, **options)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("onednn", sorted({False, _linear_products.prefers_onednn()}))
def test_several_default_tiles_and_chunks(reduction, onednn, monkeypatch):
    monkeypatch.setattr(_linear_products, "prefers_onednn", lambda: onednn)
    problem = layer((3, 50), 4500, 32)
    check(*problem, chunking=chunks_of(40), reduction=reduction, shift=True, **EVERYTHING)


def test_each_row_has_its_own_upstream_gradient():
    w = torch.zeros(2, 1, requires_grad=True)
    h, target = torch.tensor([[1.0], [2.0]]), torch.tensor([0, 1])
    st.linear_cross_entropy(h, w, target, reduction="none").backward(torch.tensor([1.0, 3.0]))
    assert w.grad.tolist() == [[2.5], [-2.5]]


@pytest.mark.parametrize(
    ("rows", "reduction"), [(8, "sum"), (257, "sum"), (1000, "none"), (None, "sum")]
)
def test_chunks_are_added_up_in_float32(bfloat16_products, rows, reduction):
    h = torch.ones(8192, 1, dtype=torch.bfloat16)
    w = torch.zeros(2, 1, dtype=torch.bfloat16, requires_grad=True)
    target = torch.zeros(8192, dtype=torch.int64)
    st.linear_cross_entropy(h, w, target, reduction=reduction, **chunks_of(rows)).sum().backward()
    assert w.grad.tolist() == [[-4096], [4096]]


@pytest.mark.parametrize(("rows", "spread"), [(256, 0.02), (250, 0.02), (250, 0.5)])
def test_bfloat16_gradients_are_no_worse_than_unfused(bfloat16_products, rows, spread):
    h, w, _, target = layer((rows,), 3000, 64, torch.bfloat16, ignored=0)
    w = w * spread
    fused = functools.partial(st.linear_cross_entropy, target=target, **chunks_of(64))
    true = evaluate(functools.partial(exact.linear_cross_entropy, target=target), h, w, exact=True)
    eager = evaluate(lambda h, w: F.cross_entropy(F.linear(h, w), target), h, w)
    for ours, theirs, want in list(zip(evaluate(fused, h, w), eager, true, strict=True))[1:]:
        assert (ours - want).norm() <= (theirs - want).norm()


def test_micro_batches_add_up_with_a_divisor():
    w, zero = torch.eye(2), torch.zeros(3, dtype=torch.int64)
    first = st.linear_cross_entropy(torch.zeros(1, 2), w, zero[:1], divisor=torch.tensor(4))
    rest = st.linear_cross_entropy(torch.tensor([[0.0, 2.0]] * 3), w, zero, divisor=4)
    assert float(first + rest) == pytest.approx(1.768483, abs=1e-6)


@pytest.mark.parametrize("classes", [3, 255, 256, 257, 513])
def test_soft_cap_revives_no_padding(classes):
    w = torch.cat((torch.zeros(classes, 1), torch.full((300, 1), torch.nan))).requires_grad_()
    h = torch.ones(1, 1, requires_grad=True)
    options = {"softcap": 1.0, "num_classes": classes, "memory_budget": 1}
    loss = st.linear_cross_entropy(h, w, torch.tensor([0]), **options)
    loss.backward()
    assert loss.item() == pytest.approx(math.log(classes), abs=1e-6)
    assert h.grad.item() == 0
    assert not w.grad[classes:].any()


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_masked_classes_and_poisoned_ignored_rows(kernels, dtype, monkeypatch):
    monkeypatch.setattr(_rows, "has_kernels", lambda _: kernels)
    h, w, b, target = layer((8,), 900, dtype=dtype, ignored=0)
    b[:600], target = -torch.inf, 600 + target % 300
    h[2], target[2] = torch.nan, -100
    kept = target != -100
    fused = functools.partial(with_bias, st.linear_cross_entropy, memory_budget=300_000)
    loss, dh, dw, db = evaluate(fused(target), h, w, b)
    assert not dh[2].any()
    assert not dw[:600].any()
    assert_near([loss, dh[kept], dw, db], evaluate(fused(target[kept]), h[kept], w, b), 1e-2)
    assert all(each.isfinite().all() for each in (loss, dh, dw, db))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("rows", "width", "ignored"), [(0, 4, 0), (5, 4, 1), (5, 0, 0)])
def test_nothing_to_multiply(reduction, rows, width, ignored):
    check(*layer((rows,), 7, width, ignored=ignored), reduction=reduction)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_dividing_by_no_tokens_leaves_zero_gradients(reduction):
    h, w, _, target = layer(ignored=1)
    loss = st.linear_cross_entropy(h, w.requires_grad_(), target, reduction=reduction)
    (loss.sum() / 0).backward()
    assert not w.grad.any()


def test_losses_in_flight_do_not_share_memory(monkeypatch):
    monkeypatch.setattr(_linear_products, "has_bfloat16_products", lambda: True)
    h, w, _, target = layer((2, 64), 9000, 32, torch.bfloat16)  # large enough to be kept for reuse
    w.requires_grad_()

    def loss(k):
        return st.linear_cross_entropy(h[k], w, target[k])

    apart = [torch.autograd.grad(loss(k), w)[0] for k in (0, 1)]
    together = [torch.autograd.grad(each, w)[0] for each in [loss(0), loss(1)]]
    torch.testing.assert_close(together, apart, rtol=0, atol=0)


def test_a_waiting_loss_holds_only_its_gradients(monkeypatch):
    monkeypatch.setattr(_linear_products, "has_bfloat16_products", lambda: True)
    h, w, _, target = layer((256,), 9000, 32, torch.bfloat16)
    loss = st.linear_cross_entropy(h, w.requires_grad_(), target)
    held = loss.grad_fn.next_functions[0][0].gradients
    assert sum(each.untyped_storage().nbytes() for each in held) == 4 * w.numel()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_onednn_sees_few_shapes_however_many_rows_are_ignored(dtype, monkeypatch):
    monkeypatch.setattr(_linear_products, "has_bfloat16_products", lambda: True)
    monkeypatch.setattr(_linear_products, "prefers_onednn", lambda: True)
    logits, rows = _linear_products.Products.logits, set()

    def noting(self, hidden, *others):
        rows.add(len(hidden))
        logits(self, hidden, *others)

    monkeypatch.setattr(_linear_products.Products, "logits", noting)
    h, w, b, target = layer((300,), 9, 4, dtype, ignored=0)
    b[0], target = -torch.inf, target.clamp(min=1)
    for kept in range(1, 300, 2):
        some = target.masked_fill(torch.arange(300) >= kept, -100)
        check(*(each.round().clamp(max=2) for each in (h, w, b)), some)
    assert len(rows) <= 17


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operators_keep_the_librarys_rules(dtype):
    *tensors, target = layer(dtype=dtype)
    operands = (*(each.requires_grad_() for each in tensors), target, None)
    settings = Settings(-100, "sum", 0.1, 0.1, 1.0, None, total=600, product_dtype=dtype)
    factors = torch.ones(2, dtype=torch.float64)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    for name, own in (("row_results", ()), ("linear_loss", (factors, [True] * 3))):
        operator = getattr(torch.ops.samedice, name)
        torch.library.opcheck(operator, (*operands, *own, *settings), test_utils=checks)


def test_matrix_work(matrix_work):
    h, w, _, target = layer((40,), 100, 8, ignored=0)
    half = target.masked_fill(torch.arange(40) % 2 == 0, -100)

    def products(target, trained=(h, w), grad=True, **options):
        def step():
            leaves = [t.detach().requires_grad_(any(t is each for each in trained)) for t in (h, w)]
            with torch.set_grad_enabled(grad):
                loss = st.linear_cross_entropy(*leaves, target, **options)
            if grad:
                loss.sum().backward()

        return matrix_work(step) / (40 * 100 * 8)

    assert products(target) == 3
    assert products(target, reduction="none") == 4
    assert products(half) == 1.5
    assert products(half, reduction="none") == 2
    assert products(target, trained=[h]) == 2
    assert products(target, trained=[w], reduction="none") == 3
    assert products(target, grad=False) == 1


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_stays_in_the_budget(reduction, dtype, request):
    h, w, _, target = layer((1024,), 8000, 16, dtype)
    st.set_cache_limit(0)  # the profiler sees only PyTorch's allocator
    request.addfinalizer(st.set_cache_limit)
    budget = 4 << 20  # the logits would take 31 MiB in float32
    h.requires_grad_(), w.requires_grad_()
    with torch.profiler.profile(profile_memory=True) as profile:
        loss = st.linear_cross_entropy(h, w, target, reduction=reduction, memory_budget=budget)
        loss.sum().backward()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).cumsum(0)
    assert budget / 4 < held.max() - 4 * (h.numel() + w.numel()) <= budget


def test_backward_twice_and_after_the_graph_is_freed():
    h, w, _, target = layer()
    loss = st.linear_cross_entropy(h, w.requires_grad_(), target)
    (first,) = torch.autograd.grad(3 * loss, w, retain_graph=True)
    kept = first.clone()
    (second,) = torch.autograd.grad(loss, w)
    assert torch.equal(first, kept)
    torch.testing.assert_close(first, 3 * second)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("wrap", ["plain", "reentrant", "checkpoint", "twice differentiated"])
def test_tied_weights(reduction, wrap):
    _, w, _, target = layer((12,), 50, dtype=torch.float64)
    tokens = torch.randint(50, (12,))

    def model(loss):
        def run(w):
            return loss(F.embedding(tokens, w).tanh(), w, target, reduction=reduction)

        if wrap == "twice differentiated":
            return lambda w: torch.autograd.grad(run(w).sum(), w, create_graph=True)
        if wrap == "plain":
            return run
        return functools.partial(checkpoint, run, use_reentrant=wrap == "reentrant")

    def gradient(loss):
        leaf = w.clone().requires_grad_()
        output = model(loss)(leaf)
        (output[0] if isinstance(output, tuple) else output).square().sum().backward()
        return leaf.grad

    torch.testing.assert_close(
        gradient(st.linear_cross_entropy), gradient(exact.linear_cross_entropy)
    )


def test_derivatives_that_need_the_logits():
    h, w, b, target = layer((4,), 5, 3, torch.float64)
    weight, soft = torch.rand(5).double(), torch.rand(4, 5).double()
    divisor = torch.tensor(3.0).double()

    def loss(h, w, weight, soft, divisor):
        return st.linear_cross_entropy(h, w, soft, weight=weight, divisor=divisor, **EVERYTHING)

    leaves = [each.clone().requires_grad_() for each in (h, w, weight, soft, divisor)]
    assert torch.autograd.gradcheck(loss, leaves)
    assert torch.autograd.gradcheck(lambda h, d: loss(h, w, weight, soft, d), leaves[::4])
    hard = with_bias(st.linear_cross_entropy, target, **EVERYTHING)
    leaves = [each.clone().requires_grad_() for each in (h, w, b)]
    assert torch.autograd.gradcheck(hard, leaves, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(hard, leaves)

    def per_sample(function):
        gradient = torch.func.grad(lambda w, h, target: function(h, w, target, reduction="sum"))
        return torch.vmap(gradient, (None, 0, 0))(w, h, target)

    torch.testing.assert_close(
        per_sample(st.linear_cross_entropy), per_sample(exact.linear_cross_entropy)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_autocast(bfloat16_products, dtype, reduction):
    h, w, b, target = layer()
    h, w, b = h.round().to(dtype), w.round(), b.round()
    with torch.autocast("cpu", dtype):
        actual = evaluate(with_bias(st.linear_cross_entropy, target, reduction=reduction), h, w, b)
    assert [each.dtype for each in actual] == [torch.float32, dtype, torch.float32, torch.float32]
    reference = with_bias(exact.linear_cross_entropy, target, reduction=reduction)
    assert_near(actual, evaluate(reference, h, w, b, exact=True), TOLERANCE[dtype])


def test_a_loss_scale_rescues_small_float16_gradients():
    h, w, _, target = layer((64,), 2000, dtype=torch.float16, ignored=0)
    w = (w * 0.01).requires_grad_()
    with torch.autocast("cpu", torch.float16):
        (st.linear_cross_entropy(h, w, target, divisor=1e6) * 2**24).backward()
    (want,) = torch.autograd.grad(exact.linear_cross_entropy(h, w, target, divisor=1e6) * 2**24, w)
    torch.testing.assert_close(w.grad, want, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("backend", "reduction"), [("aot_eager", "mean"), ("aot_eager", "none"), ("inductor", "mean")]
)
def test_compiles_to_one_graph_for_any_row_count(backend, reduction):
    torch.compiler.reset()
    compiled = torch.compile(st.linear_cross_entropy, backend=backend, fullgraph=True, dynamic=True)
    options = {"reduction": reduction, "shift": 1, "weight": torch.rand(600), **EVERYTHING}
    check(*layer((3, 7)), ours=compiled, **options)
    h, w, b, target = layer((4, 9))
    with torch.compiler.set_stance("fail_on_recompile"):
        check(h, w, b, target, ours=compiled, **options)
        with pytest.raises(IndexError, match="600"):
            check(h, w, b, target.fill_(600), ours=compiled, **options)


def test_lazy_device():
    h, w, b, target = layer()
    *tensors, moved = (each.to(other_device()) for each in (h, w, b, target))
    actual = evaluate(with_bias(st.linear_cross_entropy, moved, **EVERYTHING), *tensors)
    expected = evaluate(with_bias(exact.linear_cross_entropy, target, **EVERYTHING), h, w, b)
    assert_near(actual, expected, 1e-5)


def test_meta_tensors():
    h, w, _, target = (each.to("meta") for each in layer())
    st.linear_cross_entropy(h, w.requires_grad_(), target).backward()
    assert w.grad.shape == w.shape


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyLoss"), reason="needs PyTorch 2.14")
@pytest.mark.parametrize("out_features", [(), (3, 2)])
def test_module_is_a_drop_in(out_features):
    arguments = {"out_features": out_features, "bias": True, "weight": torch.rand(9)}
    arguments |= {"label_smoothing": 0.2, "ignore_index": None}
    theirs = nn.LinearCrossEntropyLoss(4, 9, **arguments)
    ours = st.LinearCrossEntropyLoss(4, 9, **arguments, options=nn.LinearCrossEntropyOptions())
    ours.load_state_dict(theirs.state_dict())
    h, target = torch.randn(6, 4), torch.randint(9, (6, *out_features))
    found = []
    for module in (copy.deepcopy(ours), theirs):
        loss = module(h, target)
        found.append((loss, *torch.autograd.grad(loss, list(module.parameters()))))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"target": torch.tensor([0, 3])}, IndexError, r"target holds 3.*\[0, 3\)"),
        ({"target": torch.tensor([-1, 0])}, IndexError, "target holds -1"),
        ({"target": torch.tensor([0, 2]), "num_classes": 2}, IndexError, "target holds 2"),
        ({"target": torch.tensor([0])}, ValueError, r"target has shape \[1\].*\[2\]"),
        ({"target": torch.zeros(2)}, ValueError, "probabilities"),
        ({"target": torch.zeros(2, dtype=torch.bool)}, TypeError, "target is torch.bool"),
        ({"target": [0, 1]}, TypeError, "target is a list"),
        ({"input": torch.zeros(2, 5)}, ValueError, r"linear_weight has shape \[3, 4\]"),
        ({"input": torch.zeros(())}, ValueError, "input has no dimensions"),
        ({"input": torch.zeros(2, 4).double()}, TypeError, "linear_weight is torch.float32"),
        ({"linear_weight": None}, TypeError, "linear_weight is a NoneType"),
        ({"linear_weight": torch.zeros(3, 4, device="meta")}, ValueError, "is on meta"),
        ({"linear_bias": torch.zeros(1)}, ValueError, r"linear_bias has shape \[1\]"),
        ({"weight": torch.ones(4)}, ValueError, r"weight has shape \[4\]"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'"),
        ({"shift": -1}, ValueError, "shift is -1"),
        ({"memory_budget": 0}, ValueError, "memory_budget is 0"),
        ({"num_classes": 4}, ValueError, "num_classes is 4"),
        ({"divisor": torch.tensor(0)}, ValueError, "divisor is 0"),
        ({"softcap": 1e30}, ValueError, "softcap"),
        ({"logit_scale": torch.ones((), requires_grad=True)}, TypeError, "logit_scale.*gradient"),
        ({"group": 0}, TypeError, "group is 0"),
        ({"options": 8}, TypeError, "options is 8"),
    ],
)
def test_bad_input(change, error, message):
    h = torch.zeros(2, 4, requires_grad=True)
    good = {"input": h, "linear_weight": torch.zeros(3, 4), "target": torch.tensor([0, 1])}
    with pytest.raises(error, match=message):
        st.linear_cross_entropy(**good | change)
