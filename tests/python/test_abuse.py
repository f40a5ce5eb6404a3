"""Threads, forks, no memory, Ctrl-C and very many calls leave no wrong result, hang or leak."""

import contextlib
import gc
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import samedice as sd
import samedice.torch as st
from samedice._command.main import main


def numpy_step(seed):
    kept, mask = sd.dropout(sd.randn((300, 1000), seed=seed), 0.1, seed=seed)
    grad = sd.cross_entropy(kept, np.arange(300), grad=True).grad
    return sd.dropout_backward(grad, mask, 0.1).tobytes()


def torch_step(seed, rows=300):
    """An unmodified model, under both kinds of routing."""
    with st.accelerate(), st.replay("h100", seed=seed):
        x = torch.randn(rows, 1000, device="cpu", requires_grad=True)
        loss = F.cross_entropy(F.dropout(x, 0.1), torch.arange(rows))
    return torch.autograd.grad(loss, x)[0].numpy().tobytes()


def process_bytes():
    """Mapped and resident."""
    pages = Path("/proc/self/statm").read_text().split()
    return int(pages[0]) * resource.getpagesize(), int(pages[1]) * resource.getpagesize()


@pytest.fixture
def unharmed():
    """Afterwards results are as before, and PyTorch is as it was."""

    def state():
        modes = torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()
        return numpy_step(0), torch_step(0), F.dropout, torch.is_grad_enabled(), modes

    before = state()
    yield
    same = state() == before
    assert same


pytestmark = pytest.mark.usefixtures("unharmed")


@pytest.mark.parametrize("step", [numpy_step, torch_step])
def test_eight_threads_at_once(step):
    expected = [step(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda k: step(k % 8) == expected[k % 8], range(48)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", [numpy_step, torch_step])
def test_a_fork_after_use(step):
    expected = step(1)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(300)  # ends a hang
            if step is torch_step:
                torch.set_num_threads(1)  # which PyTorch's own operators need, as in a DataLoader
            os._exit(int(step(1) != expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


HUGE = torch.ones(()).expand(1 << 15, 1 << 15)
TARGET = torch.zeros(1 << 15, dtype=torch.int64)
TOO_LARGE = {
    "sd.dropout": lambda: sd.dropout(HUGE.numpy(), 0.5, seed=0),
    "sd.randn": lambda: sd.randn(HUGE.shape, seed=0),
    "sd.cross_entropy": lambda: sd.cross_entropy(HUGE.numpy(), TARGET.numpy(), grad=True),
    "st.dropout": lambda: st.dropout(HUGE, 0.5),
    "st.randn": lambda: st.randn(HUGE.shape),
    "st.linear_cross_entropy": lambda: st.linear_cross_entropy(
        HUGE, HUGE.detach().requires_grad_(), TARGET
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_running_out_of_memory_is_an_exception(name):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (process_bytes()[0] + (1 << 30), limits[1]))
    try:
        with pytest.raises((MemoryError, RuntimeError), match="alloc"):
            TOO_LARGE[name]()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@contextlib.contextmanager
def ctrl_c_soon():
    # A shell that starts a job in the background has it ignore the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_fused_loss_that_would_take_hours():
    hidden = torch.ones(1, 256).expand(1 << 24, 256)
    weight = torch.ones(50_000, 256, requires_grad=True)
    target = torch.zeros(1 << 24, dtype=torch.int64)
    with pytest.raises(KeyboardInterrupt), st.accelerate(), st.replay("h100", 0), ctrl_c_soon():
        st.linear_cross_entropy(hidden, weight, target)
    assert weight.grad is None


def test_ctrl_c_lets_a_kernel_finish():
    x = np.ones(1 << 24, np.float32)
    out, expected = np.zeros_like(x), sd.dropout(x, 0.5, seed=0)[0]

    def for_ever():
        sd.dropout(x, 0.5, seed=0, out=out)
        with ctrl_c_soon():
            while True:
                sd.dropout(x, 0.5, seed=0, out=out)

    with pytest.raises(KeyboardInterrupt):
        for_ever()
    assert (out == expected).all()


def test_ctrl_c_ends_a_search_that_would_take_hours(tmp_path):
    np.save(tmp_path / "mask.npy", sd.bernoulli(0.5, 4096, seed=1))
    with ctrl_c_soon():
        assert (
            main(f"identify {tmp_path}/mask.npy -p 0.5 --seed 0 --offsets 4000000000".split())
            == 130
        )


@pytest.mark.slow
def test_a_million_small_calls():
    x, target = np.ones((2, 8), np.float32), np.arange(2)
    tensor, labels = torch.ones(2, 8, requires_grad=True), torch.arange(2)

    def hundred_calls():
        for _ in range(32):
            kept, mask = sd.dropout(x, 0.5, seed=0)
            grad = sd.dropout_backward(x, mask, 0.5)
            words = sd.philox(4)
        with pytest.raises(IndexError):
            sd.cross_entropy(x, target + 7)
        loss = st.cross_entropy(st.dropout(tensor, 0.5, seed=0), labels)
        results = (sd.rand(4, seed=0), torch.autograd.grad(loss, tensor)[0].numpy())
        return [each.tobytes() for each in (kept, grad, words, *results)]

    def usage():
        gc.collect()
        return sys.getallocatedblocks(), process_bytes()[1]

    expected = hundred_calls()
    assert all(hundred_calls() == expected for _ in range(100))
    objects, resident = usage()
    assert all(hundred_calls() == expected for _ in range(10_000))
    assert usage()[0] < objects + 1000
    assert usage()[1] < resident + (4 << 20)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sd.dropout(np.ones((1,) * 9), 0.5, seed=0), "at most 8"),
        (lambda: sd.rand((1,) * 9, seed=0), "at most 8"),
        (
            lambda: sd.cross_entropy(np.ones((1,) * 9), np.zeros((1,) * 8, int), class_axis=1),
            "at most 8",
        ),
        (lambda: sd.rand(4, seed=0, shard=sd.Shard((1 << 60,), (0,))), r"2\^60"),
        (lambda: sd.dropout(np.broadcast_to(np.float16(1), 1 << 60), 0.5, seed=0), r"2\^60"),
    ],
)
def test_past_a_limit_comes_a_refusal(call, words):
    with pytest.raises(ValueError, match=words):
        call()
