"""Checkpointed functions that do something to their random state, and selective checkpointing."""

import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import samedice.torch as st
from linear_oracles import evaluate, layer

BOTH_KINDS = pytest.mark.parametrize("reentrant", [False, True])


def replay():
    return st.replay("h100", seed=1)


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


def test_a_replay_refuses_hooks_that_may_be_a_checkpoints():
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda each: each, lambda each: each)
    with replay(), hooks, pytest.raises(RuntimeError, match="saved_tensors_hooks"):
        torch.rand(3)
    assert_recomputed_alike(F.dropout, hooks, replay(), use_reentrant=False)
    offloading = torch.autograd.graph.save_on_cpu()
    assert_recomputed_alike(F.dropout, replay(), offloading, use_reentrant=False)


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
