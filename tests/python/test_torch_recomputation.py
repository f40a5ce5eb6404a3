"""A recomputation gets the operators and the masks of its first pass."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import recomputers
import samedice.torch as st
from linear_oracles import evaluate, layer

BOTH_KINDS = pytest.mark.parametrize("reentrant", [False, True])


def replay():
    return st.replay("h100", seed=1)


@contextlib.contextmanager
def process_wide():
    st.accelerate()
    try:
        yield
    finally:
        st.accelerate(False)


OFF = contextlib.nullcontext
SWITCHES = {
    "block": st.accelerate,
    "process": process_wide,
    "portable": lambda: st.replay("portable", seed=1),
    "h100": replay,
}
WEIGHT = torch.linspace(-1, 1, 64).view(8, 8)


def layer_with_loss(x):
    with sdpa_kernel(SDPBackend.MATH):
        x = F.scaled_dot_product_attention(x, x @ WEIGHT, x, dropout_p=0.25)
    x = F.dropout(x.sin(), 0.4)
    return x * F.cross_entropy(x, torch.arange(6), reduction="none").unsqueeze(1)


COMPILED = torch.compile(layer_with_loss, backend="aot_eager")


def step(recompute, function, forward_block, backward_block=None):
    """Two layers' results, and a later draw. No backward block means within the forward one."""
    torch.manual_seed(2)
    x = torch.linspace(-2, 2, 48).view(6, 8).requires_grad_()
    with forward_block():
        loss = recompute(function, recompute(function, x).tanh()).square().sum()
        if backward_block is None:
            loss.backward()
        later = F.dropout(torch.ones(64))
    if backward_block is not None:
        with backward_block():
            loss.backward()
    return loss.detach(), x.grad, later


def plainly(function, x):
    return function(x)


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("way", recomputers.WAYS)
@pytest.mark.parametrize("function", [layer_with_loss, COMPILED], ids=["eager", "compiled"])
@pytest.mark.parametrize("backward", [None, OFF], ids=["inside", "after"])
def test_every_way_to_recompute(switch, way, function, backward):
    expected = step(plainly, function, SWITCHES[switch])
    assert not torch.equal(expected[0], step(plainly, function, OFF)[0])
    actual = step(recomputers.WAYS[way], function, SWITCHES[switch], backward)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("way", recomputers.WAYS)
@pytest.mark.parametrize("function", [layer_with_loss, COMPILED], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (st.accelerate, lambda: st.accelerate(False)),
        (st.accelerate, replay),
        (replay, st.accelerate),
    ],
)
def test_backward_in_another_block(way, function, forward, backward):
    actual = step(recomputers.WAYS[way], function, forward, backward)
    torch.testing.assert_close(actual, step(plainly, function, forward))


@pytest.mark.parametrize("way", recomputers.WAYS)
@pytest.mark.parametrize("switch", SWITCHES)
def test_only_backward_in_a_block(way, switch):
    actual = step(recomputers.WAYS[way], layer_with_loss, OFF, SWITCHES[switch])
    torch.testing.assert_close(actual, step(plainly, layer_with_loss, OFF))


@pytest.mark.parametrize("outer", ["reentrant", "saved", "function", "hooks"])
@pytest.mark.parametrize("inner", ["reentrant", "saved", "function", "hooks"])
@pytest.mark.parametrize("switch", ["block", "h100"])
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_one_checkpoint_in_another(outer, inner, switch):
    def nested(function, x):
        return recomputers.WAYS[outer](functools.partial(recomputers.WAYS[inner], function), x)

    actual = step(nested, layer_with_loss, SWITCHES[switch], OFF)
    torch.testing.assert_close(actual, step(plainly, layer_with_loss, SWITCHES[switch]))


@pytest.mark.parametrize("switch", SWITCHES)
def test_backward_on_another_thread_as_on_a_gpu(switch):
    x = torch.ones(256, requires_grad=True)
    with SWITCHES[switch](), ThreadPoolExecutor(1) as pool:
        out = recomputers.WAYS["function"](F.dropout, x)
        pool.submit(out.sum().backward).result()
    assert torch.equal(x.grad, out)


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_recomputation_that_nothing_ties_to_its_block_must_be_inside_it(switch):
    expected = step(plainly, layer_with_loss, SWITCHES[switch])
    actual = step(recomputers.by_a_nodes_hook, layer_with_loss, SWITCHES[switch])
    torch.testing.assert_close(actual, expected)
    with pytest.raises(RuntimeError, match=r"Move backward\(\) into the block"):
        step(recomputers.by_a_nodes_hook, layer_with_loss, SWITCHES[switch], OFF)


def test_a_state_that_is_kept_by_the_generators_own_methods():
    generator = torch.default_generator
    way = functools.partial(
        recomputers.by_function, state=(generator.get_state, generator.set_state)
    )
    actual = step(way, layer_with_loss, st.accelerate, OFF)
    torch.testing.assert_close(actual, step(plainly, layer_with_loss, st.accelerate))
    with pytest.raises(st.ReplayError, match=r"torch\.set_rng_state"):
        step(way, layer_with_loss, replay)


@pytest.mark.parametrize("way", recomputers.WAYS)
def test_a_block_inside_a_checkpoint(way):
    function = st.accelerate()(layer_with_loss)
    torch.testing.assert_close(
        step(recomputers.WAYS[way], function, OFF), step(plainly, function, OFF)
    )


def assert_recomputed_alike(function, *blocks, **options):
    """`function` scales each element, so at ones its gradient is its result."""
    x = torch.ones(256, requires_grad=True)
    with contextlib.ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block)
        out = checkpoint(function, x, **options)
    out.sum().backward()
    torch.testing.assert_close(x.grad, out)


def saving(wanted):
    """The options of a selective checkpoint that saves these operators."""

    def policy(_context, operator, *args, **kwargs):
        return CheckpointPolicy.MUST_SAVE if wanted(operator) else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    return {"use_reentrant": False, "context_fn": contexts}


@BOTH_KINDS
@pytest.mark.parametrize("inner_block", [contextlib.nullcontext, st.accelerate])
def test_fork_rng_and_manual_seed_act_on_the_replay_again(reentrant, inner_block):
    def function(x):
        with torch.random.fork_rng():
            torch.manual_seed(4)
            x = F.dropout(x)
        return F.dropout(x)

    assert_recomputed_alike(function, replay(), inner_block(), use_reentrant=reentrant)


@BOTH_KINDS
def test_a_replay_inside_a_checkpoint_must_be_made_there(reentrant):
    def inside(make, x):
        with make():
            return F.dropout(x)

    def loading(x):
        dice.load_state_dict(replay().state_dict())
        return F.dropout(x)

    dice = replay()
    assert_recomputed_alike(functools.partial(inside, replay), use_reentrant=reentrant)
    with pytest.raises(st.ReplayError, match="backward pass"):
        assert_recomputed_alike(functools.partial(inside, lambda: dice), use_reentrant=reentrant)
    with pytest.raises(st.ReplayError, match="backward pass"):
        assert_recomputed_alike(loading, dice, use_reentrant=reentrant)


def test_compiled_code_in_a_paused_replay_runs_eagerly_in_both_passes():
    def other_stream(graph, _inputs):  # as Inductor has
        return lambda *inputs: (torch.rand(1), graph(*inputs))[1]

    dice, compiled = replay(), torch.compile(lambda x: F.dropout(x), backend=other_stream)  # noqa: PLW0108
    assert_recomputed_alike(compiled, dice, dice.paused(), use_reentrant=True)


def test_hooks_that_recompute_nothing_change_nothing():
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda each: each, lambda each: each)
    for blocks in (
        (hooks, replay()),
        (replay(), hooks),
        (replay(), torch.autograd.graph.save_on_cpu()),
    ):
        assert_recomputed_alike(F.dropout, *blocks, use_reentrant=False)


@pytest.mark.parametrize("block", [st.accelerate, replay])
def test_a_policy_that_saves_the_random_operators(block):
    options = saving(lambda operator: torch.Tag.nondeterministic_seeded in operator.tags)
    assert_recomputed_alike(lambda x: F.dropout(x * torch.rand_like(x)), block(), **options)


def test_attention_adds_its_mask_once_to_a_saved_product():
    query, mask = torch.randn(1, 2, 6, 4), torch.randn(6, 6)

    def attend(q):
        torch.manual_seed(1)
        return F.scaled_dot_product_attention(q, q, q, mask, dropout_p=0.5)

    options = saving(lambda operator: operator is torch.ops.aten.bmm.default)
    with st.accelerate():
        actual = evaluate(functools.partial(checkpoint, attend, **options), query)
        torch.testing.assert_close(actual, evaluate(attend, query))


def test_a_policy_that_saves_the_fused_loss():
    h, w, _, target = layer()

    def loss(h, w):
        return st.linear_cross_entropy(h.sin(), w, target)

    options = saving(lambda operator: operator.namespace == "samedice")
    actual = evaluate(functools.partial(checkpoint, loss, **options), h, w)
    torch.testing.assert_close(actual, evaluate(loss, h, w))
