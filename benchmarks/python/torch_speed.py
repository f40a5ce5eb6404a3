"""Time dropout and the loss against eager PyTorch and torch.compile.

Every time is a forward and a backward pass through autograd, allocation included.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from timing import THREADS, Step, machine, measure
from torch import Tensor
from torch.nn import functional

import samedice.torch as st

COLD = "between other work"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def operator_steps(
    theirs: Callable[[Tensor], Tensor], ours: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor
) -> dict[str, Step]:
    """Return the three ways to run an operator, and a copy of its input into touched memory."""

    def step(function: Callable[[Tensor], Tensor]) -> Step:
        return lambda: torch.autograd.grad(function(x), x, grad)

    torch.compiler.reset()
    compiled = torch.compile(lambda x: theirs(x), dynamic=False, fullgraph=True)  # noqa: PLW0108
    copy = functools.partial(torch.zeros_like(x).copy_, x.detach())
    return {"eager": step(theirs), "compiled": step(compiled), "samedice": step(ours), "copy": copy}


def dropout_steps(count: int, dtype: torch.dtype) -> dict[str, Step]:
    """Check dropout at p = 0.1, then return what to time."""
    x = (1 + torch.rand(count)).to(dtype).requires_grad_()
    out = st.dropout(x, 0.1)
    kept = out != 0
    assert abs(kept.double().mean() - 0.9) < 2 / count**0.5
    torch.testing.assert_close(out, x * kept / 0.9)
    torch.testing.assert_close(torch.autograd.grad(out, x, x)[0], out)
    theirs, ours = (functools.partial(module.dropout, p=0.1) for module in (functional, st))
    return operator_steps(theirs, ours, x, torch.randn_like(x))


def loss_steps(rows: int, classes: int, dtype: torch.dtype, smoothing: float) -> dict[str, Step]:
    """Check the mean loss against float64, then return what to time."""
    x = torch.randn(rows, classes).to(dtype).requires_grad_()
    options = {"target": torch.randint(classes, (rows,)), "label_smoothing": smoothing}
    theirs, ours = (functools.partial(m.cross_entropy, **options) for m in (functional, st))
    loss, exact = ours(x), theirs(x.double())
    torch.testing.assert_close(loss, exact.to(dtype))
    grad, exact_grad = (rows * torch.autograd.grad(value, x)[0] for value in (loss, exact))
    torch.testing.assert_close(grad, exact_grad)
    return operator_steps(theirs, ours, x, torch.ones_like(loss))


def operator_cases() -> Iterator[tuple[str, Callable[[], dict[str, Step]]]]:
    """Yield each case's name, and what sets it up."""
    case = functools.partial
    for millions in (1, 16):
        for label, dtype in DTYPES.items():
            yield f"dropout, {millions} M, {label}", case(dropout_steps, millions << 20, dtype)
    for label, dtype in DTYPES.items():
        yield f"dropout, 1 M, {label}, {COLD}", case(dropout_steps, 1 << 20, dtype)
    for label, dtype in DTYPES.items():
        name = f"cross-entropy, 1024 x 32000, {label}"
        yield name, case(loss_steps, 1024, 32000, dtype, 0.0)
        yield f"{name}, smoothed", case(loss_steps, 1024, 32000, dtype, 0.1)
    yield "cross-entropy, 4096 x 1000, f32", case(loss_steps, 4096, 1000, torch.float32, 0.0)


def measure_cold(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """Return median times of single calls, each after an eager one, which cools the caches."""
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            steps["eager"]()
            start = time.perf_counter()
            step()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def main() -> None:
    """Run the cases that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, default=21, help="samples of a time (default: 21)")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)

    print(f"{machine()}; median milliseconds\n")
    print("| Work | eager | compiled | samedice | one copy | speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, set_up in (case for case in operator_cases() if arguments.only in case[0]):
        seconds = (measure_cold if COLD in name else measure)(set_up(), arguments.rounds)
        times = " | ".join(f"{1e3 * each:.4g}" for each in seconds.values())
        speedup = min(seconds["eager"], seconds["compiled"]) / seconds["samedice"]
        print(f"| {name} | {times} | {speedup:.2f} |", flush=True)


if __name__ == "__main__":
    main()
