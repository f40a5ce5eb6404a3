"""Time attention with dropout against PyTorch's fused CPU kernel with no dropout at all."""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from timing import THREADS, machine, measure, peak_mib_of
from torch import Tensor
from torch.nn import functional

import samedice.torch as st

OURS = functools.partial(st.scaled_dot_product_attention, dropout_p=0.1)


def step_of(attend: Callable[..., Tensor], tensors: Tensor, **options: Any) -> Callable[[], Any]:
    """Return a forward and a backward pass. `tensors` stacks query, key, value and gradient."""
    leaves = [each.detach().requires_grad_() for each in tensors[:3]]
    return lambda: torch.autograd.grad(attend(*leaves, **options), leaves, tensors[3])


def extra_mib(length: int) -> float:
    """Return the peak of memory beyond the inputs, the output and the gradients."""
    torch.set_num_threads(THREADS)
    step_of(OURS, torch.randn(4, 1, 1, 512, 64))()  # loads the code
    tensors = torch.randn(4, 1, 12, length, 64)
    return peak_mib_of(step_of(OURS, tensors)) - tensors.nbytes / 2**20


def main() -> None:
    """Print a table."""
    torch.set_num_threads(THREADS)
    padding = (torch.arange(512) < torch.linspace(256, 512, 8)[:, None])[:, None, None]
    cases = [
        ("causal", (1, 12, 2048, 64), {"is_causal": True}),
        ("not causal", (1, 12, 2048, 64), {}),
        ("with a padding mask", (8, 12, 512, 64), {"attn_mask": padding}),
    ]
    print(f"\n{machine()}; median milliseconds\n")
    print(
        "| Attention | Type | PyTorch, p = 0 | samedice, p = 0.1 | Ratio |\n|---|---|--:|--:|--:|"
    )
    for name, shape, options in cases:
        for dtype in (torch.float32, torch.bfloat16):
            tensors = torch.randn(4, *shape).to(dtype)
            peer = step_of(functional.scaled_dot_product_attention, tensors, **options)
            checked = step_of(OURS, tensors, dropout_p=1e-9, **options)
            for found, wanted in zip(checked(), peer(), strict=True):
                assert (found - wanted).norm() < (
                    1e-5 if dtype.itemsize == 4 else 2e-2
                ) * wanted.norm()
            theirs, ours = measure({"a": peer, "b": step_of(OURS, tensors, **options)}, 11).values()
            size = " x ".join(map(str, shape))
            times = f"{1e3 * theirs:.0f} | {1e3 * ours:.0f} | {ours / theirs:.2f}"
            print(f"| {size}, {name} | {dtype} | {times} |", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(f"\nPeak at 1 x 12 x 8192 x 64: {process.submit(extra_mib, 8192).result():.0f} MiB")


if __name__ == "__main__":
    main()
