"""Under a switch, a program runs and raises as it does without, and other threads see nothing."""

import asyncio
import contextlib
import io
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import samedice.torch as st

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:", "ignore:.*fork:DeprecationWarning")
SWITCHES = pytest.mark.parametrize("block", [st.accelerate, lambda: st.replay("portable", seed=0)])


def is_routed():
    return "Direct" in type(F.dropout(torch.ones(4, requires_grad=True)).grad_fn).__name__


def test_an_object_that_is_about_to_be_entered_switches_no_other_thread():
    with ThreadPoolExecutor(1) as pool:
        block = st.accelerate()
        answer = pool.submit(is_routed)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            try:
                with st.accelerate():
                    os._exit(int(not is_routed()))
            finally:
                os._exit(2)
        with block:
            assert not answer.result()
    assert os.waitpid(child, 0)[1] == 0


def test_a_call_whose_result_is_kept_switches_all_threads():
    kept = st.accelerate()
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(is_routed).result()
    finally:
        st.accelerate(False)
    assert not is_routed()
    del kept
    assert not is_routed()


def test_one_object_serves_blocks_in_many_threads():
    block, barrier = st.accelerate(), threading.Barrier(4)

    def work(_):
        with block:
            barrier.wait(60)
            inside = is_routed()
        return inside, is_routed()

    with block, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [(True, False)] * 4


def test_each_asyncio_task_has_its_own_blocks():
    async def draws(seed, turns):
        with st.replay("portable", seed):
            found = []
            for _ in range(turns):
                await asyncio.sleep(0)
                found.append(torch.rand(1))
        return found

    async def outside():
        await asyncio.sleep(0)
        return is_routed(), await asyncio.to_thread(is_routed)

    async def together():
        return await asyncio.gather(draws(1, 2), draws(2, 4), outside())

    *both, others = asyncio.run(together())
    for seed, found in enumerate(both, 1):
        assert found == [st.rand(1, seed=seed, offset=k) for k in range(2 * seed)]
    assert others == (False, False)
    assert not is_routed()
    assert torch._C._len_torch_dispatch_stack() == torch._C._len_torch_function_stack() == 0


def test_generators_that_take_turns_leave_nothing_behind():
    def steps(block):
        with block:
            yield

    assert list(zip(steps(st.accelerate()), steps(st.accelerate()), strict=True))
    first, second = (steps(st.replay("portable", seed)) for seed in (1, 2))
    next(first), next(second)
    with pytest.raises(st.ReplayError, match="still open"):
        next(first, None)
    next(second, None)
    assert not is_routed()


def test_the_decorator_covers_generators_and_coroutines():
    @st.accelerate()
    def steps():
        try:
            assert (yield is_routed()) == "sent"
            yield is_routed()
        except KeyError:
            return is_routed()

    @st.accelerate()
    async def later():
        await asyncio.sleep(0)
        return is_routed()

    @st.accelerate()
    async def stream():
        yield is_routed()

    async def both():
        return await later(), [(each, is_routed()) async for each in stream()]

    running = steps()
    assert [next(running), is_routed(), running.send("sent")] == [True, False, True]
    with pytest.raises(StopIteration, match="True"):
        running.throw(KeyError())
    assert asyncio.run(both()) == (True, [(True, False)])


@SWITCHES
@pytest.mark.parametrize(
    "find",
    [
        lambda: F.dropout,
        lambda: F.cross_entropy,
        lambda: F.scaled_dot_product_attention,
        lambda: torch.dropout,
    ],
)
def test_a_module_that_holds_a_function_is_saved_with_pytorchs(block, find):
    def saved(module):
        torch.save(module, file := io.BytesIO())
        assert b"samedice" not in file.getvalue()
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False).function

    early, late = nn.Identity(), nn.Identity()
    early.function = find()
    with block():
        late.function = find()
        inside = [saved(early), saved(late)]
    assert [*inside, saved(late)] == [find()] * 3


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16)

    def forward(self, x, target):
        x = torch.dropout(F.scaled_dot_product_attention(x, x, x, None, 0.1), 0.1, self.training)
        return F.cross_entropy(F.dropout1d(self.layer(x), 0.1, self.training), target)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.parametrize("scripted", [True, False])
def test_torchscript_works_inside_a_block(scripted):
    model, inputs = Scripted().eval(), (torch.randn(4, 8), torch.arange(4))
    with st.accelerate():
        made = (
            torch.jit.script(model)
            if scripted
            else torch.jit.trace(model, inputs, check_trace=False)
        )
    torch.manual_seed(0)
    expected = model(*inputs)
    torch.manual_seed(0)
    torch.testing.assert_close(made(*inputs), expected)


@pytest.mark.parametrize("rows", [2, 2000])
@pytest.mark.parametrize(
    "change", [lambda x: x.detach().div_(2), lambda x: x.data.zero_(), lambda x: x.mul_(3)]
)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.cross_entropy(x, torch.zeros(len(x), dtype=torch.int64)),
        lambda x: F.cross_entropy(x, torch.ones_like(x), reduction="none").sum(),
        lambda x: F.scaled_dot_product_attention(x[:2], x, x.detach().sin(), None, 1e-9).sum(),
    ],
)
def test_an_input_may_change_before_backward(function, change, rows):
    weights = torch.randn(rows, 300, requires_grad=True)

    def gradients(block):
        x = weights / 9
        with block():
            loss = function(x)
        change(x)
        return [torch.autograd.grad(loss, weights, retain_graph=k == 0)[0] for k in range(2)]

    torch.testing.assert_close(gradients(st.accelerate), gradients(contextlib.nullcontext))


X, T, Q = torch.ones(2, 3), torch.tensor([0, 1]), torch.ones(1, 2, 200, 4)
LEAST = torch.finfo(torch.float32).min


def attend(*tensors, **options):
    return F.scaled_dot_product_attention(*tensors, dropout_p=1e-9, **options)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda: F.cross_entropy(X, T.int()),
        lambda: F.cross_entropy(X, T.byte()),
        lambda: F.cross_entropy(X, T[:1]),
        lambda: F.cross_entropy(X, T + 2),
        lambda: F.cross_entropy(X, T.float()),
        lambda: F.cross_entropy(X, T, torch.ones(2)),
        lambda: F.cross_entropy(X, T, torch.ones(3).double()),
        lambda: F.cross_entropy(X, T, torch.ones(3).bfloat16()),
        lambda: F.cross_entropy(X, T, torch.ones(3, requires_grad=True)),
        lambda: F.cross_entropy(X.bfloat16(), X, torch.ones(3).double()),
        lambda: F.cross_entropy(X, X, ignore_index=1),
        lambda: F.cross_entropy(X, T, label_smoothing=1.5),
        lambda: F.cross_entropy(X.long(), T),
        lambda: F.dropout(X[0].expand(2, 3), 1e-9, inplace=True),
        lambda: F.dropout(torch.ones(3, requires_grad=True), 1e-9, inplace=True),
        lambda: F.dropout(T, 0.5),
        lambda: attend(Q, Q, Q, torch.ones(200, 200, dtype=torch.int64)),
        lambda: attend(Q, Q, Q, torch.ones(200, 200).double()),
        lambda: attend(Q, Q, Q, torch.ones(200, 200).half()),
        lambda: attend(Q, Q, Q, torch.ones(3, 1, 200, 200)),
        lambda: attend(Q, Q, Q, torch.ones(200, 7)),
        lambda: attend(Q, Q, Q, torch.ones(200)),
        lambda: attend(Q, Q, Q, torch.full((200, 200), LEAST)),
        lambda: attend(Q, Q, Q, torch.zeros(200, 200, dtype=torch.bool)),
        lambda: attend(Q, Q, Q, torch.ones(200, 200), is_causal=True),
        lambda: attend(Q, Q * -torch.inf, Q),
        lambda: attend(Q, Q, torch.ones(1, 2, 300, 4), is_causal=True),
        lambda: attend(Q, Q[..., :3], Q),
        lambda: attend(Q, Q.bfloat16(), Q),
        lambda: attend(Q, Q.double(), Q),
        lambda: attend(Q.expand(1, 2, 200, 4)[:, [0, 1, 1]], Q, Q, enable_gqa=True),
        lambda: attend(Q[:, [0, 1, 1, 1]], Q, Q),
    ],
)
def test_the_same_result_or_the_same_kind_of_error(call, autocast):
    def outcome(block):
        try:
            with block(), torch.autocast("cpu", enabled=autocast):
                return call()
        except Exception as error:
            return type(error)

    ours, theirs = outcome(st.accelerate), outcome(contextlib.nullcontext)
    if isinstance(theirs, type) or isinstance(ours, type):
        assert ours is theirs
    else:
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-5)
