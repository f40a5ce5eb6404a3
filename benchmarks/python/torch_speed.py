"""Time samedice against eager PyTorch and torch.compile, print a table and draw a chart.

Every time is a forward and a backward pass through autograd, allocation included.
"""

import argparse
import contextlib
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from timing import THREADS, Step, machine, measure
from torch import Tensor
from torch.nn import functional

import samedice.torch as st

CHART = Path("docs/speed.svg")
COLD = "between other work"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TRAINING_WAYS = ["eager", "compiled", "samedice", "samedice compiled"]


@dataclass
class Row:
    """One line of the table. Times are in seconds."""

    name: str
    seconds: dict[str, float]

    @property
    def speedup(self) -> float:
        """How many times as fast as the faster of PyTorch's two ways."""
        peers = [self.seconds[peer] for peer in ("eager", "compiled") if peer in self.seconds]
        return min(peers) / self.seconds["samedice"]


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


def training_steps(names: list[str]) -> dict[str, Step]:
    """Return ways to train distilgpt2 on 512 tokens with AdamW. They share one model."""
    import transformers  # noqa: PLC0415 (slow, and only this case needs it)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    batch = torch.randint(model.config.vocab_size, (1, 512))

    def step(name: str, forward: Callable[..., transformers.utils.ModelOutput]) -> None:
        with st.accelerate() if "samedice" in name else contextlib.nullcontext():
            loss = forward(batch, labels=batch)["loss"]
            loss.backward()
        assert loss.isfinite()
        optimizer.step()
        optimizer.zero_grad()

    return {
        name: functools.partial(step, name, torch.compile(model) if "compiled" in name else model)
        for name in names
    }


def peak_mib(name: str) -> float:
    """Return the peak resident memory of this process after three training steps."""
    step = training_steps([name])[name]
    for _ in range(3):
        step()
    # Not getrusage, whose figure a new process inherits from its parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def print_peaks() -> None:
    """Print the peak memory of training, each way in a process of its own."""
    for name in TRAINING_WAYS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(
                f"distilgpt2 peak memory, {name}: {process.submit(peak_mib, name).result():.0f} MiB"
            )


def print_row(row: Row) -> None:
    """Print a line of a Markdown table."""
    times = [
        f"{1e3 * row.seconds[name]:.4g}" if name in row.seconds else ""
        for name in ("eager", "compiled", "samedice", "copy")
    ]
    print("|", " | ".join([row.name, *times, f"{row.speedup:.2f}"]), "|", flush=True)


def draw_chart(rows: list[Row], path: Path) -> None:
    """Draw the speed-ups as bars."""
    import matplotlib  # noqa: PLC0415 (only needed here)
    from matplotlib.figure import Figure  # noqa: PLC0415

    figure = Figure(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row.name for row in rows], [row.speedup for row in rows], color="#2a7ab0")
    axes.bar_label(bars, fmt="%.3g\N{MULTIPLICATION SIGN}", padding=3)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle=":")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(machine(), color="#555555")
    figure.suptitle("Forward and backward: speed-up over the faster of eager and compiled PyTorch")
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "samedice"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    """Run the cases that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, default=21, help="samples of a time (default: 21)")
    parser.add_argument("--chart", type=Path, help=f"where to draw (default: {CHART}, if all run)")
    arguments = parser.parse_args()
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)

    training = functools.partial(training_steps, TRAINING_WAYS)
    cases = [*operator_cases(), ("distilgpt2 training step, 512 tokens", training)]
    cases = [case for case in cases if arguments.only in case[0]]
    print(f"{machine()}; median milliseconds\n")
    print("| Work | eager | compiled | samedice | one copy | speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    rows = []
    for name, set_up in cases:
        seconds = (measure_cold if COLD in name else measure)(set_up(), arguments.rounds)
        found = [Row(name, seconds)]
        if both := seconds.get("samedice compiled"):
            found.append(Row(f"{name}, compiled", seconds | {"samedice": both}))
        for row in found:
            print_row(row)
        rows += found
    if rows and (arguments.chart or not arguments.only):
        draw_chart(rows, arguments.chart or CHART)
    if arguments.only in "distilgpt2 peak memory":
        print()
        print_peaks()


if __name__ == "__main__":
    main()
