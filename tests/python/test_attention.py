"""Attention's values, gradients and masks, against float64 and a NumPy model of the GPU's masks."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, settings
from hypothesis import strategies as s
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import oracles
import samedice.torch as st
import stream_models
from samedice.torch._base import products
from samedice.torch._draws import attention_blocks, attention_ops
from training import collate, counting, texts, tiny_model

attend = st.scaled_dot_product_attention
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def reference(factors, q, k, v, mask=None, is_causal=False, scale=None):
    """`factors` gives, for the weights' shape, what dropout multiplies them by."""
    q, k, v = q.double(), k.double(), v.double()
    if q.dim() > 2:
        k, v = (t.repeat_interleave(max(q.shape[-3] // t.shape[-3], 1), -3) for t in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + (mask if mask.is_floating_point() else mask.double().log())
    e = (scores - scores.detach().amax(-1, keepdim=True).clamp(-1e300)).exp()
    return (e / e.sum(-1, keepdim=True).clamp(1e-100) * factors(scores.shape)) @ v


def portable(p, seed=1):
    return lambda shape: oracles.portable_dropout(torch.ones(shape, dtype=torch.float64), p, seed)


def results(function, *tensors):
    out = function(*tensors)
    upstream = (torch.arange(out.numel()) % 7 - 3.0).view(out.shape).to(out.dtype) / 4
    leaves = [each for each in tensors if each is not None and each.requires_grad]
    return [out, *torch.autograd.grad(out, leaves, upstream)]


def errors(found, exact):
    """Relative ones, except where the exact value is 0, as for a bias that is the same in a row."""
    sizes = [each.norm() if each.norm() > 1e-9 else 1 + exact[0].norm() for each in exact]
    return [((a - b).norm() / n).item() for a, b, n in zip(found, exact, sizes, strict=True)]


def assert_near(found, exact):
    assert [each.shape for each in found] == [each.shape for each in exact]
    assert max(errors(found, exact)) < 1e-13 + 8 * torch.finfo(found[0].dtype).eps ** 0.95


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


@s.composite
def calls(draw):
    batch = draw(s.lists(s.integers(1, 3), max_size=2))
    groups, heads = draw(s.integers(1, 2)), draw(s.lists(s.integers(1, 2), max_size=1))
    queries, keys = (draw(s.sampled_from([1, 5, 33, 70])) for _ in "qk")
    dtype, batch = draw(s.sampled_from(FLOATS)), batch if heads else []
    some = lambda sizes: [draw(s.sampled_from([size, size, 1])) for size in sizes]  # noqa: E731
    all_heads = [each * groups for each in heads]
    shapes = [*batch, *all_heads, queries, 4], [*some(batch), *heads, keys, 4]
    q, k, v = leaves(*shapes, [*some(batch), *heads, keys, 6], dtype=dtype)
    kind = draw(s.sampled_from(["none", "causal", "bool", "learned"]))
    shape = some([*batch, *all_heads, queries, keys])[draw(s.integers(0, len(batch + heads))) :]
    mask = {"bool": torch.rand(shape) < 0.6, "learned": leaves(shape, dtype=dtype)[0]}.get(kind)
    options = {"is_causal": kind == "causal", "scale": draw(s.sampled_from([None, 0.3]))}
    return (q, k, v, mask), options, bool(heads) and (groups > 1 or draw(s.booleans()))


@pytest.mark.parametrize("way", ["kernel", "small blocks", "no kernel", "formula"])
@settings(max_examples=70)
@given(calls(), s.sampled_from([0.0, 0.3, 0.3, 1.0]))
def test_matches_float64(way, call, p):
    tensors, options, grouped = call

    def ours(*given):
        function = lambda *t: attend(*t, p, seed=1, enable_gqa=grouped, **options)  # noqa: E731
        if way != "formula":
            return function(*given)
        return torch.func.vjp(lambda q: function(q, *given[1:]), given[0])[0]

    with pytest.MonkeyPatch.context() as patch:
        if way in ("small blocks", "no kernel"):
            patch.setattr(attention_blocks, "_CPU_BLOCK", 64)
            patch.setattr(attention_blocks, "_LARGE_HEAD", 1000)
        for module in (attention_blocks, attention_ops) * (way == "no kernel"):
            patch.setattr(module, "has_kernels", lambda _: False)
        found = results(ours, *tensors)
    assert_near(found, results(lambda *t: reference(portable(p), *t, **options), *tensors))


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(512, 300), (600, 257), (257, 1100)])
def test_long_heads(queries, keys, is_causal, onednn, monkeypatch):
    usable = torch.backends.mkldnn.is_available()
    monkeypatch.setattr(products, "prefers_onednn", lambda: onednn and usable)
    tensors = leaves((2, 2, queries, 8), (2, 1, keys, 8), (2, 2, keys, 8))
    tensors += [None] if is_causal else leaves((2, 1, 1, keys))
    found = results(lambda *t: attend(*t, 0.1, is_causal, seed=1), *tensors)
    assert_near(found, results(lambda *t: reference(portable(0.1), *t, is_causal), *tensors))


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_no_less_exact_than_pytorchs_kernel(dtype):
    tensors = leaves(*[(1, 4, 600, 64)] * 3, dtype=dtype)
    exact = results(lambda *t: reference(lambda _: 1, *t), *(t.double() for t in tensors))
    ours, theirs = (
        errors(results(f, *tensors), exact) for f in (attend, F.scaled_dot_product_attention)
    )
    # In float32, both are the error of the same matrix products, summed in other pieces.
    assert all(
        a <= b * (1.05 if dtype == torch.float32 else 1) for a, b in zip(ours, theirs, strict=True)
    ), (ours, theirs)


@pytest.mark.parametrize(("queries", "keys"), [(3, 7), (7, 3), (4, 4)])
@pytest.mark.parametrize("make", [causal_lower_right, causal_upper_left])
@pytest.mark.filterwarnings("ignore:Lower right causal bias")
def test_a_causal_bias(make, queries, keys):
    tensors, bias = leaves((2, 2, queries, 4), *[(2, 2, keys, 4)] * 2), make(queries, keys)
    seen = torch.ones(queries, keys).tril((keys - queries) * (make is causal_lower_right)).bool()
    with st.replay("portable", seed=1):
        found = results(lambda *t: F.scaled_dot_product_attention(*t, bias, 0.3), *tensors)
    assert_near(found, results(lambda *t: reference(portable(0.3), *t, seen), *tensors))


def test_values_that_add_a_batch_and_no_keys_at_all():
    tensors = leaves((1, 5, 4), (1, 6, 4), (3, 6, 4))
    found = results(lambda *t: attend(*t, None, 0.3, seed=1), *tensors)
    assert_near(found, results(lambda *t: reference(portable(0.3), *t), *tensors))
    assert (
        attend(*leaves((2, 5, 4), (2, 0, 4), (2, 0, 3)), None, 0.3).tolist() == [[[0] * 3] * 5] * 2
    )


def test_it_keeps_nothing_of_the_weights_size():
    tensors = leaves(*[(1, 2, 700, 8)] * 3)
    with st.accelerate():
        saved = oracles.saved_tensors(lambda: F.scaled_dot_product_attention(*tensors, None, 0.1))
    assert sum(each.nbytes for each in saved) == 2 * 700 * (3 * 32 + 56) + 16


def test_second_derivatives_and_autocast():
    q, bias = leaves((1, 2, 3, 2), (3, 3), dtype=torch.float64)
    assert torch.autograd.gradgradcheck(lambda x, b: attend(x, x, x, b, 0.3, seed=1), (q, bias))
    q = q.float()
    with torch.autocast("cpu"):
        out = attend(q, q, q, None, 0.3, seed=1)
    assert torch.equal(out, attend(*[q.bfloat16()] * 3, None, 0.3, seed=1))


@pytest.mark.slow
def test_compiled_for_any_length():
    def function(q, k, bias):
        return attend(q, k, k, bias, 0.3, enable_gqa=True) + attend(q, q, q, None, 0.3, True)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for n, stance in ((9, "default"), (17, "fail_on_recompile")):
        tensors = leaves((2, 6, n, 8), (2, 3, n + 2, 8), (n, n + 2))
        torch.manual_seed(n)
        with torch.compiler.set_stance(stance):
            found = results(compiled, *tensors)
        torch.manual_seed(n)
        torch.testing.assert_close(found, results(function, *tensors))


@pytest.mark.parametrize("profile", ["portable", "a100"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_shard_has_the_wholes_mask(profile, dtype):
    q, k = leaves((3, 4, 40, 8), (3, 4, 40, 8), dtype=dtype)
    at = {"dropout_p": 0.3, "is_causal": True, "seed": 1, "profile": profile}
    whole, own = attend(q, k, k, **at)[1:, 2:3, 19:], k[1:, 2:3]
    for shape in (q.shape, (3, 4, 40, 40)):
        part = attend(q[1:, 2:3, 19:], own, own, shard=st.Shard(shape, (1, 2, 19, 0)), **at)
        torch.testing.assert_close(part, whole)


def observed(profile, dtype, queries=16, features=8, heads=2, p=0.1, **options):
    """Names the kernel by how far it moves the offset."""
    q, k = leaves((2, 2, queries, features), (2, heads, 32, features), dtype=dtype)
    with st.replay(profile, seed=0) as dice:
        F.scaled_dot_product_attention(q, k, k, dropout_p=p, enable_gqa=heads == 1, **options)
    return {128: "flash", 128 * queries: "efficient", 4: "math"}[dice.offset]


F32, BF16, F16, F64 = FLOATS


@pytest.mark.parametrize(
    ("kernel", "profile", "dtype", "options"),
    [
        ("flash", "a100", BF16, {}),
        ("flash", "h100@2.12", F16, {"features": 12}),
        ("flash", "h100@2.8", BF16, {"p": 0.5}),
        ("flash", "a100", BF16, {"queries": 32, "is_causal": True, "heads": 1, "features": 256}),
        ("flash", st.Profile.cuda(20, 1536, capability=(8, 7)), BF16, {}),
        ("efficient", "rtx-4090", BF16, {"features": 256}),
        ("efficient", "a100", BF16, {"is_causal": True}),
        ("efficient", "a100", BF16, {"attn_mask": torch.ones(16, 32, dtype=torch.bool)}),
        ("efficient", "h100@2.11", F32, {}),
        ("efficient", "a100@2.14", F32, {"heads": 1}),
        ("efficient", "t4", F16, {}),
        ("efficient", "v100", F32, {"features": 3}),
        ("math", "a100@2.13", F32, {"heads": 1}),
        ("math", "a100", F32, {"features": 6}),
        ("math", "v100", BF16, {}),
        ("math", "cuda-20x1536", F64, {}),
    ],
)
def test_the_kernel_is_the_gpus(kernel, profile, dtype, options):
    assert observed(profile, dtype, **options) == kernel


def test_the_choice_follows_sdpa_kernel_and_refuses_what_is_closed():
    both = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]
    with sdpa_kernel(both):
        assert observed("h100@2.11", BF16) == "flash"
        with pytest.raises(RuntimeError, match="no enabled attention kernel"):
            observed("a100", F64)
    with sdpa_kernel(both, set_priority=True):
        assert observed("a100", BF16) == "efficient"
    for profile, p in (("h100@2.11", 0.1), ("b200@2.16", 0.25)):
        with pytest.raises(st.ReplayError, match=r"cuDNN.*enable_cudnn_sdp\(False\)"):
            observed(profile, BF16, p=p)
    for profile in ("cuda-20x1536", "ascend-950"):
        with pytest.raises(st.ReplayError, match=r"capability=.*MATH"):
            observed(profile, F32)


def gpu_factors(kernel, p, seed, offset, dtype):
    def factors(shape):
        kept = stream_models.attention_keep(kernel, shape, p, seed, offset)
        scale = torch.tensor(1 / (1 - float(np.float32(p))))
        return torch.from_numpy(kept) * (scale if kernel == "flash" else scale.to(dtype)).double()

    return factors


@pytest.mark.parametrize(("kernel", "dtype"), [("flash", F16), ("efficient", F32)])
def test_a_fused_kernels_mask_and_layout(kernel, dtype):
    tensors = leaves((2, 3, 19, 8), (2, 3, 37, 8), (2, 3, 37, 8), dtype=dtype)
    found = results(lambda *t: attend(*t, None, 0.3, seed=5, offset=12, profile="a100"), *tensors)
    factors = gpu_factors(kernel, 0.3, 5, 12, dtype)
    assert_near(found, results(lambda *t: reference(factors, *t), *tensors))
    assert found[0].transpose(1, 2).is_contiguous() == (kernel == "efficient")
    q = tensors[1].transpose(1, 2).contiguous().transpose(1, 2)
    assert attend(q, q, q, None, 0.3, profile="a100").stride() == q.stride()


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_a_transformers_model_gets_the_gpus_masks(kind, dtype, padded, monkeypatch):
    auto = (
        transformers.AutoModelForCausalLM if kind == "gpt2" else transformers.AutoModelForMaskedLM
    )
    model = tiny_model(kind, auto, initializer_range=0.3).to(dtype).train()
    batch = collate(texts(3, 5 if padded else 9, 9))
    with st.replay("a100@2.11", seed=3) as dice, counting() as calls:
        found = model(**batch).logits
    assert calls["softmax_dropout"] == 2

    def modelled(q, k, v, attn_mask, dropout_p, is_causal, scale):
        kernel = "flash" if dtype == BF16 and not padded else "efficient"
        factors = gpu_factors(kernel, dropout_p, 3, other.offset, dtype)
        count = math.prod(q.shape[:3]) * k.shape[2]
        step = 32 * math.prod(q.shape[:2]) if kernel == "flash" else -(-count // 4) * 4
        other.load_state_dict(other.state_dict() | {"offset": other.offset + step})
        return reference(factors, q, k, v, attn_mask, is_causal, scale).to(dtype)

    with st.replay("a100@2.11", seed=3) as other, monkeypatch.context() as patch:
        patch.setattr(F, "scaled_dot_product_attention", modelled)
        expected = model(**batch).logits
    assert dice.offset == other.offset
    assert_near([found], [expected.double()])


Q = torch.ones(2, 4, 3, 8)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: attend(Q, Q, Q, torch.ones(3, 3).long()), "attn_mask is torch.int64"),
        (lambda: attend(Q, Q, Q, torch.ones(3, 4)), r"attn_mask has shape \[3, 4\]"),
        (lambda: attend(Q, Q, Q, torch.ones(3, 3), is_causal=True), "is_causal"),
        (lambda: attend(Q, Q, Q, causal_lower_right(2, 3)), "2 queries"),
        (lambda: attend(Q, Q[:, :2], Q[:, :2]), "must broadcast"),
        (lambda: attend(Q, Q[:, :3], Q, enable_gqa=True), "key has 3 heads"),
        (lambda: attend(Q, Q[..., :2], Q), "key has shape"),
        (lambda: attend(Q, Q, Q.half()), "value is torch.float16"),
        (lambda: attend(Q[0, 0, 0], Q, Q), "query has 1 dimensions"),
        (lambda: attend(Q, Q, Q, None, 1.5), "dropout_p is 1.5"),
        (lambda: attend(Q, Q, Q, None, 0.1, shard=st.Shard(Q.shape, (1, 0, 0, 0))), "shard is"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
