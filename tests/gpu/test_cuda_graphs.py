"""Streams and CUDA graphs."""

import pytest
import torch

import samedice.torch as st
from on_gpu import SIMULATED, differentiate, leaf, no_waiting, to_gpu


def captured(step):
    """Return a graph of `step` and the tensors that it writes, warmed up as PyTorch asks."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step()
    return graph, outputs


def replayed(graph, outputs):
    graph.replay()
    return [each.clone() for each in outputs]


def assert_all_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_the_check_for_waiting_can_fail():
    x = torch.ones(3, device="cuda")
    for waits in (x.sum().item, x.nonzero, x.cpu, torch.ones(3).cuda, lambda: x[x > 0]):
        with pytest.raises(RuntimeError, match="synchronizing"), no_waiting():
            waits()


RANDOM_STEPS = {
    "dropout": st.dropout,
    "redrawn in backward": lambda x: st.dropout(x, save_mask=False, profile="h100"),
    "dropout_add": lambda x: st.dropout_add(x, residual=x),
    "randn": lambda x: x * st.randn(x.shape, device=x.device),
    "accelerated": st.accelerate()(torch.nn.Dropout().forward),
}


@pytest.mark.parametrize("name", RANDOM_STEPS)
def test_replays_draw_what_eager_calls_do_after_a_new_seed(name):
    (x,) = to_gpu(leaf(500))

    def step():
        return differentiate(RANDOM_STEPS[name], x)

    graph, outputs = captured(step)
    torch.manual_seed(2**63 + 7)
    replays = [replayed(graph, outputs) for _ in range(3)]
    torch.manual_seed(2**63 + 7)
    assert_all_equal(replays, [step() for _ in range(3)])
    assert len(torch.stack([out.cpu() for out, _ in replays]).unique(dim=0)) == 3


LOSS_STEPS = {
    "cross_entropy": lambda h, w, t, d: st.cross_entropy(h @ w.t(), t),
    "divisor": lambda h, w, t, d: st.cross_entropy(h @ w.t(), t, divisor=d),
    "fused": lambda h, w, t, d: st.linear_cross_entropy(h, w, t, divisor=d),
    "fused in bfloat16": lambda h, w, t, d: st.linear_cross_entropy(h.bfloat16(), w.bfloat16(), t),
    "token_stats": lambda h, w, t, d: st.linear_token_stats(h, w, t),
}


@pytest.mark.parametrize("name", LOSS_STEPS)
def test_replays_read_the_new_targets_and_divisor(name):
    tensors = to_gpu(leaf(6, 8), leaf(40, 8), torch.randint(40, (6,)), torch.tensor(3))

    def step():
        return differentiate(LOSS_STEPS[name], *tensors)

    graph, outputs = captured(step)
    before = replayed(graph, outputs)
    tensors[2].copy_(torch.tensor([1, -100, 39, 0, -100, 1]))
    tensors[3].fill_(11)
    after = replayed(graph, outputs)
    assert_all_equal(after, step())
    assert not torch.equal(after[0], before[0])


def test_a_state_on_the_host_is_refused_in_a_capture():
    x = torch.ones(8, device="cuda")
    st.dropout(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        st.dropout(x)
        with pytest.raises(RuntimeError, match="generator is on cpu"):
            st.dropout(x, generator=torch.Generator())
        with pytest.raises(st.ReplayError, match="CUDA graph"), st.replay("h100", seed=0):
            st.dropout(x)


@pytest.mark.skipif(SIMULATED, reason="needs Inductor's code")
def test_compiled_with_graphs():
    torch.compiler.reset()
    drop = torch.compile(lambda x: st.dropout(x * 1) * 1, mode="reduce-overhead", fullgraph=True)
    x, masks = torch.ones(500, device="cuda", requires_grad=True), []
    for _ in range(5):
        out = drop(x)
        masks.append(out.detach().cpu())
        assert torch.equal(torch.autograd.grad(out.sum(), x)[0].cpu(), masks[-1])
    assert len(torch.stack(masks).unique(dim=0)) == 5


def test_kernels_run_on_the_current_stream():
    x, target = torch.zeros(4, 50, device="cuda"), torch.zeros(4, dtype=torch.int64, device="cuda")

    def results():
        return [st.dropout(x, seed=1), st.cross_entropy(x, target), st.bernoulli(x, seed=1)]

    results()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would find zeros
        x[:, ::2].fill_(1)
        late = results()
    torch.cuda.synchronize()
    assert_all_equal(late, results())
