import contextlib
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import cross_entropy, dropout, scaled_dot_product_attention

import oracles
import samedice.torch as st
from oracles import loss_and_grad

ONES = torch.ones(256)


def seeded(function, *args, **kwargs):
    torch.manual_seed(5)
    return function(*args, **kwargs)


def is_routed():
    return torch.equal(seeded(F.dropout, ONES), seeded(st.dropout, ONES))


def graph_nodes(tensor):
    """The names of the autograd nodes behind a tensor."""
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [child for child, _ in node.next_functions]
    return [node.name() for node in seen]


def test_block_call_and_decorator():
    assert not is_routed()
    with st.accelerate():
        assert is_routed()
        with st.accelerate(False):
            assert not is_routed()
        with st.accelerate():
            assert is_routed()
        assert is_routed()
    decorated = st.accelerate()(is_routed)
    assert not is_routed()
    assert decorated()

    st.accelerate()
    try:
        with st.accelerate():
            pass
        assert is_routed()
    finally:
        st.accelerate(False)
    assert not is_routed()
    with pytest.raises(TypeError, match="enabled"):
        st.accelerate(nn.Dropout())


def test_leaves_nothing_behind_even_after_an_error():
    owners = (F, torch, torch._VF, torch._C._nn, torch.utils.checkpoint.CheckpointFunction)
    with st.accelerate():
        pass  # imports what it needs
    before = [dict(vars(owner)) for owner in owners]
    with pytest.raises(KeyError), st.accelerate():
        raise KeyError
    for owner, names in zip(owners, before, strict=True):
        assert all(names.get(name) is value for name, value in vars(owner).items())
    assert scaled_dot_product_attention is torch._C._nn.scaled_dot_product_attention


def test_a_block_covers_its_thread_and_a_call_covers_all():
    def in_another_thread():
        answers = []
        thread = threading.Thread(target=lambda: answers.append(is_routed()))
        thread.start()
        thread.join()
        return answers[0]

    with st.accelerate():
        assert not in_another_thread()
    st.accelerate()
    try:
        assert in_another_thread()
    finally:
        st.accelerate(False)


@pytest.mark.parametrize(
    ("theirs", "ours", "shape"),
    [
        (nn.Dropout(0.3), st.Dropout(0.3), (99,)),
        (nn.Dropout(0.3, inplace=True), st.Dropout(0.3), (99,)),
        (dropout, st.dropout, (99,)),
        (lambda x: torch.dropout(x, 0.5, True), st.dropout, (99,)),
        (nn.Dropout1d(), st.Dropout1d(), (40, 3)),
        (nn.Dropout2d(inplace=True), st.Dropout2d(), (8, 9, 2, 2)),
        (nn.Dropout3d(), st.Dropout3d(), (8, 9, 2, 2, 2)),
    ],
)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_dropout_is_ours(theirs, ours, shape, mode):
    x = torch.randn(shape)
    with st.accelerate(), mode():
        assert torch.equal(seeded(theirs, x.clone()), seeded(ours, x))


@pytest.mark.parametrize(
    "loss", [cross_entropy, nn.CrossEntropyLoss(torch.rand(7), ignore_index=1)]
)
def test_loss_is_ours(loss):
    x, target = torch.randn(9, 7, requires_grad=True), torch.randint(7, (9,))
    with st.accelerate():
        assert "DirectCrossEntropyBackward" in graph_nodes(loss(x, target))
        routed = loss_and_grad(loss, x, target)
    torch.testing.assert_close(routed, loss_and_grad(loss, x, target))


def test_what_we_have_no_kernel_for_is_left_to_pytorch():
    complex_ones = ONES.to(torch.complex64)
    nested = torch.nested.nested_tensor([ONES, ONES[:9]], layout=torch.jagged)
    q = torch.randn(1, 2, 3, 8)
    k = torch.randn(1, 2, 5, 8)

    def calls():
        return [
            F.dropout(complex_ones) if torch.__version__ >= "2.16" else ONES,
            F.dropout(nested).values(),
            F.cross_entropy(ONES, torch.tensor(0), label_smoothing=-1.0),
            F.scaled_dot_product_attention(q, k, k),
            F.scaled_dot_product_attention(q, k, k, causal_lower_right(3, 5)),
        ]

    expected = seeded(calls)
    with st.accelerate():
        torch.testing.assert_close(seeded(calls), expected, rtol=0, atol=0)
        with pytest.raises(ValueError, match="probability"):
            F.dropout(ONES, 1.5)


def test_export_keeps_pytorchs_operators():
    layer = nn.TransformerEncoderLayer(8, 2, 16)
    with st.accelerate():
        graph = str(torch.export.export(layer, (torch.randn(5, 2, 8),)).graph)
    assert "aten.dropout" in graph
    assert "samedice" not in graph


def attention_cases():
    blind_row = torch.rand(6, 9) < 0.7
    blind_row[2] = False
    bias = torch.randn(2, 1, 6, 9).masked_fill(~blind_row, -torch.inf)
    return [
        (6, 9, {}),
        (6, 9, {"is_causal": True, "scale": 0.3}),
        (300, 300, {"is_causal": True}),
        (257, 150, {"is_causal": True}),
        (130, 301, {"is_causal": True}),
        (6, 9, {"attn_mask": blind_row}),
        (6, 9, {"attn_mask": bias}),
        (6, 9, {"enable_gqa": True}),
    ]


@pytest.mark.parametrize(("queries", "keys", "options"), attention_cases())
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_is_pytorchs_with_our_mask(queries, keys, options, dtype):
    heads = 2 if "enable_gqa" in options else 4
    shapes = [(2, 4, queries, 8), (2, heads, keys, 8), (2, heads, keys, 8)]
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    upstream = torch.randn(shapes[0]).to(dtype)
    with st.accelerate():
        out = seeded(scaled_dot_product_attention, *inputs, dropout_p=0.25, **options)

    # With the identity for values, attention returns its weights.
    q, k, v = wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
    identity = torch.eye(keys).double().expand(2, heads, keys, keys)
    weights = F.scaled_dot_product_attention(q, k, identity, **options)
    exact = seeded(st.dropout, weights, 0.25) @ v.repeat_interleave(4 // heads, 1)

    assert out.dtype == dtype
    actual = (out, *torch.autograd.grad(out, inputs, upstream))
    expected = (exact, *torch.autograd.grad(exact, wide, upstream.double()))
    for pair in zip(actual, expected, strict=True):
        oracles.assert_rounded(*(tensor.detach() for tensor in pair))


def test_attention_has_second_derivatives_and_broadcasts():
    shapes = [(2, 3, 4), (1, 5, 4), (3, 1, 5, 2)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    @st.accelerate()
    def function(*inputs):
        return seeded(F.scaled_dot_product_attention, *inputs, dropout_p=0.3)

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_attention_under_autocast():
    q = torch.randn(2, 2, 5, 8)
    with st.accelerate():
        expected = seeded(F.scaled_dot_product_attention, *[q.bfloat16()] * 3, dropout_p=0.5)
        with torch.autocast("cpu"):
            out = seeded(F.scaled_dot_product_attention, q, q, q.bfloat16(), dropout_p=0.5)
    oracles.assert_same_bits(out, expected)


@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention(need_weights):
    layer, x = nn.MultiheadAttention(8, 2, dropout=0.5), torch.randn(5, 2, 8)
    with st.accelerate():
        out, _ = layer(x, x, x, need_weights=need_weights)
    assert {
        "DirectDropoutBackward",
        "GeneratedBackwardFor_samedice_attention_defaultBackward",
    } & set(graph_nodes(out))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_causal_attention_has_the_eager_mask(dynamic):
    def attend(q):
        return F.scaled_dot_product_attention(q, 2 * q, q + 1, dropout_p=0.3, is_causal=True)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(attend, backend=counter, fullgraph=True, dynamic=dynamic)
    q = torch.randn(2, 3, 300, 4, dtype=torch.float64)
    with st.accelerate():
        ours, eager = (seeded(loss_and_grad, function, q) for function in (compiled, attend))
    torch.testing.assert_close(ours, eager)
    targets = [node.target for node in counter.graphs[0].graph.nodes]
    assert targets.count(torch.ops.samedice.attention.default) == 1


@pytest.mark.parametrize("function", [F.dropout, lambda x: F.dropout(x), nn.Dropout()])  # noqa: PLW0108
def test_compiled_code_follows_the_routing(function):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: function(x), backend="aot_eager", fullgraph=True)  # noqa: PLW0108
    for block in (contextlib.nullcontext, st.accelerate) * 2:
        with block():
            assert torch.equal(seeded(compiled, ONES), seeded(function, ONES))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: st.dropout(x, 0.5),
        lambda x: st.dropout(x, 0.5, seed=1),
        lambda x: st.dropout_add(x, 0.5, residual=x),
        lambda x: st.cross_entropy(x, torch.arange(4)),
        lambda x: st.cross_entropy(x, torch.arange(4), reduction="none"),
        lambda x: st.linear_cross_entropy(x, x, torch.arange(4)),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    ],
)
def test_inference_mode_overrules_enable_grad(call):
    x = torch.randn(4, 8, requires_grad=True)
    with st.accelerate():
        expected = seeded(call, x).detach()
        with torch.inference_mode(), torch.enable_grad():
            out = seeded(call, x)
    assert not out.requires_grad
    torch.testing.assert_close(out, expected)
