"""torch.compile and the library operators. Inductor is slow to start, so few tests use it."""

import pytest
import torch
import torch._functorch.config
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import oracles
import samedice as sd
import samedice.torch as st
from oracles import assert_rounded, assert_same_bits, loss_and_grad, portable_dropout

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # PyTorch's caches on disk do not notice a change to an operator's Python code.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def test_inductor_with_dynamic_shapes_matches_eager_mode():
    def model(x, target, weight, divisor):
        first, second = st.dropout(x, 0.3), st.dropout(x, 0.3, save_mask=False)
        logits = st.dropout1d((first - 2 * second).mT, 0.2)
        options = {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 9.0, "divisor": divisor}
        return st.cross_entropy(logits, target, weight, **options)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch, length, classes, seed in [(3, 7, 11, 1), (4, 19, 130, 2**63 + 1), (5, 3, 6, 1)]:
        x = torch.randn(batch, length, classes)
        arguments = torch.randint(classes, (batch, length)), torch.rand(classes), batch * 100
        results = []
        for function in (compiled, model):
            torch.manual_seed(seed)
            with torch.compiler.set_stance("default" if batch == 3 else "fail_on_recompile"):
                results.append([loss_and_grad(function, x, *arguments) for _ in range(2)])
        torch.testing.assert_close(*results)
        assert results[0][0][0] != results[0][1][0]

    arguments[0][0, 0] = classes
    with pytest.raises(IndexError, match="target"):
        loss_and_grad(compiled, x, *arguments)


def test_inductor_keeps_the_summaries_of_long_rows():
    compiled = torch.compile(st.cross_entropy, fullgraph=True, dynamic=True)
    for rows, classes in [(3, 5000), (7, 300), (4, 20)]:
        x, target = torch.randn(rows, classes), torch.randint(classes, (rows,))
        ours, eager = (
            loss_and_grad(f, x, target, reduction="none") for f in (compiled, st.cross_entropy)
        )
        for pair in zip(ours, eager, strict=True):
            assert_same_bits(*pair)
        saved = oracles.saved_tensors(lambda: compiled(x.requires_grad_(), target))  # noqa: B023
        assert ((rows, 7) in [each.shape for each in saved]) == (classes > 256)


def twice(x):
    return st.dropout(st.dropout(x), save_mask=False)


REGIONS = hasattr(torch.autograd.graph, "region_activation_memory_budget")


def twice_without_memory(x):
    with torch.autograd.graph.region_activation_memory_budget(0):
        return twice(x)


@pytest.mark.parametrize(
    ("function", "config"),
    [
        (twice, {}),
        (twice, {"activation_memory_budget": 0.0}),
        (twice, {"activation_memory_budget": 0.01}),
        (twice, {"aggressive_recomputation": True}),
        pytest.param(
            twice_without_memory,
            {},
            marks=pytest.mark.skipif(not REGIONS, reason="a later feature"),
        ),
        (lambda x: checkpoint(twice, x, use_reentrant=False), {}),
        (lambda x: checkpoint(twice, x, use_reentrant=True), {}),
        (lambda x: st.dropout(st.dropout(x.clone(), inplace=True), inplace=True), {}),
    ],
    ids=["plain", "0", "small", "aggressive", "region", "checkpoint", "reentrant", "in place"],
)
def test_backward_uses_the_forward_mask(function, config):
    compiled = torch.compile(function, fullgraph=True)
    with torch._functorch.config.patch(config):
        (out, grad), (other, _) = (loss_and_grad(compiled, torch.ones(4096)) for _ in range(2))
    assert torch.equal(grad, out)
    assert 0.2 < (out != 0).float().mean() < 0.3
    assert not torch.equal(out, other)


@pytest.mark.parametrize("policy", [CheckpointPolicy.PREFER_RECOMPUTE, CheckpointPolicy.MUST_SAVE])
def test_selective_checkpointing(policy):
    def contexts():
        return create_selective_checkpoint_contexts(lambda *args, **kwargs: policy)

    def function(x):
        return checkpoint(twice, x, use_reentrant=False, context_fn=contexts)

    out, grad = loss_and_grad(function, torch.ones(256))
    assert torch.equal(grad, out)


def test_a_new_offset_needs_no_new_code():
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=counter, fullgraph=True)
    def function(x, offset):
        return st.dropout(x, 0.3, seed=2**64 - 1, offset=offset)

    x = torch.randn(100)
    for offset in range(2, 8):
        assert_same_bits(function(x, offset), portable_dropout(x, 0.3, 2**64 - 1, offset))
    assert counter.frame_count <= 2


def test_inductor_takes_all_64_bits_of_a_changing_seed():
    compiled = torch.compile(st.dropout, fullgraph=True, dynamic=True)
    x = torch.randn(100)
    for seed in (2**53 + 1, 2**63 + 4):
        assert_same_bits(compiled(x, seed=seed), portable_dropout(x, 0.5, seed))


def test_profiles_shards_and_modules_compile():
    layer = st.Dropout(0.3, profile=sd.Profile.cuda(4, 1024), save_mask=False)

    def function(x):
        shard = sd.Shard((20, x.shape[1]), (3, 0))
        return layer(x, seed=1) + st.dropout(x, seed=2, profile="h100", shard=shard)

    x = torch.randn(65)[1:].view(8, 8).t()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(loss_and_grad(compiled, x), loss_and_grad(function, x))


def test_a_generator_breaks_the_graph_but_is_not_frozen():
    generator = torch.Generator()

    def function(x):
        return st.dropout(x, generator=generator)

    results = []
    for run in (function, torch.compile(function, backend="aot_eager")):
        generator.manual_seed(1)
        results.append([run(torch.ones(256)) for _ in range(3)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_modes(mode):
    def function(x, target):
        return st.cross_entropy(st.dropout(x), target, divisor=(target >= 0).sum())

    x, target = torch.randn(4, 30).bfloat16(), torch.tensor([0, -100, 2, 3])
    results = []
    for run in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        torch.manual_seed(1)
        with mode():
            results.append(run(x, target))
    assert_same_bits(*results)


def test_transforms_inside_compiled_code():
    def loss(x, target):
        return st.cross_entropy(st.dropout(x, seed=1), target)

    def exact(x, target):
        keep = torch.from_numpy(oracles.portable_keep((6,), 0.5, 1))
        return oracles.cross_entropy(2 * keep * x, target, reduction="sum")

    x, target = torch.randn(4, 6), torch.randint(6, (4,))
    per_sample = torch.func.vmap(torch.func.grad(loss))
    compiled = torch.compile(per_sample, backend="aot_eager", fullgraph=True)
    assert_rounded(compiled(x, target), loss_and_grad(exact, x.double(), target)[1])


def operator_samples():
    x = torch.randn(5, 40).t().requires_grad_()
    state, mask = torch.tensor([1, 8]), torch.full((32,), 0x5A, dtype=torch.uint8)
    spec = (0.3, "portable", 0, False, None, None)
    shard_spec = (0.3, "h100", 2, False, [50, 5], [10, 0])
    target, weight, divisor = torch.randint(5, (40,)), torch.rand(5), torch.tensor(3)
    options = (-100, "mean", 0.1, 0.01, 0.7, 5.0)
    by_row = (-100, "none", 0.0, 0.0, 1.0, None)
    return [
        ("dropout", (x, state, True, *spec)),
        ("dropout", (x, state, False, *shard_spec)),
        ("dropout_backward", (x, mask, None, *spec)),
        ("dropout_backward", (x, torch.tensor([0, 5, 1]), state, *spec)),
        ("dropout_decisions", (state, [40, 5], [1, 40], 0, torch.float32, *shard_spec)),
        ("cross_entropy", (x, target, weight, divisor, torch.float32, *options)),
        ("cross_entropy", (x, torch.rand(40, 5), None, None, torch.float64, *by_row)),
        (
            "cross_entropy",
            (torch.randn(40, 300, requires_grad=True), target, None, None, torch.float32, *by_row),
        ),
        (
            "cross_entropy_backward",
            (torch.ones(()), x.detach(), target, weight, None, None, *options),
        ),
        ("draw_state", (torch.empty(0), 4)),
    ]


@pytest.mark.parametrize(("name", "arguments"), operator_samples())
def test_opcheck(name, arguments):
    results = torch.library.opcheck(getattr(torch.ops.samedice, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}
