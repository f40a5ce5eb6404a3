"""Measure the fused linear cross-entropy beside PyTorch's three ways: time, memory and error.

Every figure is of a forward and a backward pass, allocation included.
"""

import argparse
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from timing import THREADS, machine, peak_mib_of
from torch import Tensor
from torch.nn import functional

import samedice.torch as st
from samedice.torch._base.products import has_bfloat16_products

TOKENS, WIDTH, CLASSES = 2048, 768, 50257
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
SLOW_PEER = "F.linear_cross_entropy, default options"  # timed once: it takes several times as long
Problem = tuple[Tensor, Tensor, Tensor]


def eager(h: Tensor, w: Tensor, target: Tensor) -> Tensor:
    """Store the logits."""
    return functional.cross_entropy(functional.linear(h, w), target)


def chunked(**options: Any) -> Loss:
    """Return PyTorch's own fused loss."""
    chosen = torch.nn.LinearCrossEntropyOptions(**options)
    return functools.partial(functional.linear_cross_entropy, options=chosen)


def per_token(h: Tensor, w: Tensor, target: Tensor) -> Tensor:
    """Take the mean afterwards, which costs a fourth product."""
    return st.linear_cross_entropy(h, w, target, reduction="none").mean()


def problem(dtype: torch.dtype, tokens: int = TOKENS, half_ignored: bool = False) -> Problem:
    """Return hidden states, a weight like that of a new model, and targets."""
    torch.manual_seed(0)
    h, w = torch.randn(tokens, WIDTH), torch.randn(CLASSES, WIDTH).mul_(0.02)
    target = torch.randint(CLASSES, (tokens,))
    if half_ignored:
        target[torch.randperm(tokens)[: tokens // 2]] = -100
    return h.to(dtype).requires_grad_(), w.to(dtype).requires_grad_(), target


def step(loss: Loss, data: Problem) -> tuple[Tensor, ...]:
    """Return the gradients of the hidden states and of the weight."""
    return torch.autograd.grad(loss(*data), data[:2])


def errors(found: tuple[Tensor, ...], exact: tuple[Tensor, ...]) -> list[float]:
    """Return each gradient's relative error, in the Frobenius norm."""
    return [float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True)]


def times(ways: dict[str, Loss], data: Problem, rounds: int) -> dict[str, float]:
    """Check each way against the first, then return its median time. They take turns."""
    reference = None
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for name, loss in ways.items():
        start = time.perf_counter()
        found = tuple(each.float() for each in step(loss, data))
        if name == SLOW_PEER:
            samples[name].append(time.perf_counter() - start)
        reference = reference or found
        if max(errors(found, reference)) > (1e-4 if data[0].dtype == torch.float32 else 3e-2):
            raise SystemExit(f"{name} gives other gradients than {next(iter(ways))}")
    for _ in range(rounds):
        for name in (name for name in ways if name != SLOW_PEER):
            start = time.perf_counter()
            step(ways[name], data)
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in samples.items()}


def bfloat16_tokens() -> int:
    """Return fewer tokens where eager PyTorch would take minutes."""
    if has_bfloat16_products():
        return TOKENS
    print("This CPU has no bfloat16 products, so the bfloat16 case has only 64 tokens.")
    return 64


def report_time(dtype: torch.dtype, rounds: int) -> None:
    """Print the times with every target counted, and with half of them ignored."""
    tokens = bfloat16_tokens() if dtype == torch.bfloat16 else TOKENS
    ways: dict[str, Loss] = {"eager": eager, "torch.compile": torch.compile(eager, dynamic=False)}
    if hasattr(functional, "linear_cross_entropy"):
        ways[SLOW_PEER] = chunked()
        # With as much memory for logits as ours has, and products in the inputs' type.
        rows = 2048 // dtype.itemsize
        ways[f"F.linear_cross_entropy, {rows} rows"] = chunked(
            batch_chunk_size=rows, acc_policy="compact"
        )
    ours: dict[str, Loss] = {"samedice": st.linear_cross_entropy, "samedice, per token": per_token}
    seconds = times(ways | ours, problem(dtype, tokens), rounds)
    print(f"\n{dtype}, seconds")
    for name, each in seconds.items():
        print(f"  {name:42}{each:7.2f}")
    gain = seconds["eager"] / seconds["samedice"]
    least = min(seconds[name] for name in ways) / seconds["samedice"]
    print(f"  {gain:.2f} times as fast as eager")
    print(f"  {least:.2f} times as fast as the fastest peer")

    pair: dict[str, Loss] = {"eager": eager, "samedice": st.linear_cross_entropy}
    theirs, mine = times(pair, problem(dtype, tokens, half_ignored=True), rounds).values()
    gain = theirs / mine
    print(f"  half ignored: {mine:.2f} against eager's {theirs:.2f}, {gain:.2f} times as fast")


def extra_mib(loss: Loss, tokens: int) -> float:
    """Return the peak of resident memory beyond the inputs and gradients."""
    torch.set_num_threads(THREADS)
    h, w, target = data = problem(torch.float32, tokens)
    step(loss, (h[:8], w[:8], target[:8] % 8))  # loads the code
    return peak_mib_of(lambda: step(loss, data)) - (h.nbytes + w.nbytes) / 2**20


def report_memory() -> None:
    """Print peaks, each from a new process."""

    def mebibytes(loss: Loss, tokens: int = TOKENS) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(extra_mib, loss, tokens).result()

    theirs, mine = mebibytes(eager), mebibytes(st.linear_cross_entropy)
    longer = mebibytes(st.linear_cross_entropy, 10 * TOKENS)
    print("\ntorch.float32, peak MiB beyond inputs and gradients")
    print(f"  eager {theirs:.0f}, samedice {mine:.0f}, per token {mebibytes(per_token):.0f}")
    print(f"  1/{theirs / mine:.1f} of eager's")
    growth = longer / mine - 1
    print(f"  ten times the tokens: {longer:.0f}, {growth:+.1%}")


def report_error() -> None:
    """Print the errors of the bfloat16 gradients."""
    h, w, target = data = problem(torch.bfloat16, bfloat16_tokens())
    exact = step(eager, (h.double(), w.double(), target))
    theirs, mine = (errors(step(loss, data), exact) for loss in (eager, st.linear_cross_entropy))
    print("\ntorch.bfloat16, relative error against float64")
    for name, a, b in zip(("hidden states", "weight"), mine, theirs, strict=True):
        print(f"  {name}: {a:.4e} against eager's {b:.4e}")


def main() -> None:
    """Run the parts that are asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["f32", "bf16", "memory", "error"])
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each way")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    print(f"Linear cross-entropy, {TOKENS} tokens x {WIDTH} x {CLASSES} classes")
    print(machine())
    parts: dict[str, Callable[[], None]] = {
        "f32": lambda: report_time(torch.float32, arguments.rounds),
        "bf16": lambda: report_time(torch.bfloat16, arguments.rounds),
        "memory": report_memory,
        "error": report_error,
    }
    for name, report in parts.items():
        if arguments.only in (None, name):
            report()


if __name__ == "__main__":
    main()
