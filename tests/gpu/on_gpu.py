"""Ways to run a function on the GPU that fail if it makes the host wait."""

import contextlib
import os
import warnings

import pytest
import torch

SIMULATED = bool(os.environ.get("SAMEDICE_SIMT_EXTENSION"))
ends_a_real_context = pytest.mark.skipif(not SIMULATED, reason="it would end the CUDA context")
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@contextlib.contextmanager
def no_waiting():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def differentiate(function, *tensors):
    """Outputs, and the gradients of the tensors that ask for one, under uneven upstream ones."""
    outputs = function(*tensors)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    followed = [each for each in outputs if each.requires_grad]
    upstream = [
        ((torch.arange(each.numel(), device=each.device) * 3 + k) % 7 / 4 - 0.875)  # exact, not 0
        .view(each.shape)
        .to(each.dtype)
        for k, each in enumerate(followed)
    ]
    leaves = [each for each in tensors if each.requires_grad]
    gradients = torch.autograd.grad(followed, leaves, upstream) if leaves else ()
    return [each.detach() for each in (*outputs, *gradients)]


def to_gpu(*tensors):
    return [each.detach().cuda().requires_grad_(each.requires_grad) for each in tensors]


def run(function, *tensors):
    """`differentiate` on the GPU, from and to the host."""
    moved = to_gpu(*tensors)
    with no_waiting():
        results = differentiate(function, *moved)
    assert all(each.is_cuda for each in results)
    return [each.cpu() for each in results]


def compiled(function):
    """Inductor's code needs a real GPU. All that comes before it does not."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager" if SIMULATED else "inductor")


def run_compiled(function, *tensors):
    function = compiled(function)
    differentiate(function, *to_gpu(*tensors))  # the compiler's own tuning may wait
    torch.manual_seed(0)
    return run(function, *tensors)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(dtype).requires_grad_()
