"""Time the random operators against PyTorch's on one thread, and `samedice identify`."""

import functools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable

import numpy as np
import torch

import samedice as sd
import samedice.torch as st

COUNT = 25_000_000


def best(steps: list[Callable[[], object]]) -> list[float]:
    """Return each step's least time in ns an element. They take turns, to share any slow spell."""
    times = [[timeit.timeit(step, number=1) for step in steps] for _ in range(7)]
    return [1e9 * min(each) / COUNT for each in zip(*times, strict=True)]


def draw_rows() -> None:
    """Print the rows for rand and randn, into a new tensor and into one that was used before."""
    used, source = torch.zeros(COUNT), torch.ones(COUNT)
    print("| 25 M float32, ns an element | PyTorch | samedice | a copy | Speed-up |")
    print("|---|---|---|---|---|")
    for name, fill, std in (("rand", "uniform_", 12**-0.5), ("randn", "normal_", 1)):
        for kind, theirs, ours, copy in (
            (
                "new tensor",
                functools.partial(getattr(torch, name), COUNT),
                functools.partial(getattr(st, name), COUNT, seed=0),
                source.clone,
            ),
            (
                "in place",
                getattr(used, fill),
                functools.partial(getattr(st, fill), used, seed=0),
                functools.partial(used.copy_, source),
            ),
        ):
            assert abs(float(ours().std()) - std) < 1e-3
            peer, own, copied = best([theirs, ours, copy])
            times = f"{peer:.2f} | {own:.2f} | {copied:.2f}"
            print(f"| {name}, {kind} | {times} | {peer / own:.1f} |")


def sampling_rows() -> None:
    """Print the rows for the operators that sampling and shuffling use."""
    weights, used = torch.randn(64, 128_256).softmax(-1), torch.zeros(COUNT)
    certain = torch.eye(64, 128_256)
    assert torch.equal(st.multinomial(certain, 1).flatten(), torch.arange(64))
    assert abs(float(st.exponential_(used).mean()) - 1) < 1e-3
    assert torch.equal(st.randperm(10**6).sort().values, torch.arange(10**6))
    pairs: dict[str, list[Callable[[], object]]] = {
        "multinomial, 64 x 128,256": [
            functools.partial(each.multinomial, weights, 1) for each in (torch, st)
        ],
        "exponential, 25 M": [used.exponential_, functools.partial(st.exponential_, used)],
        "randperm, 1 M": [functools.partial(each.randperm, 10**6) for each in (torch, st)],
    }
    print("\n| Call | Times as fast as PyTorch |\n|---|---|")
    for name, steps in pairs.items():
        peer, own = best(steps)
        print(f"| {name} | {peer / own:.1f} |")


def identify_row() -> None:
    """Print the time of the command, start-up included, for a mask at the last offset it tries."""
    out = sd.dropout(np.ones(COUNT, np.float32), 0.1, seed=0, offset=399_996, profile="h100")[0]
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, out != 0)
        command = [sys.executable, "-m", "samedice", "identify", file.name, "-p=0.1", "--seed=0"]
        start = time.perf_counter()
        answer = subprocess.check_output(command, text=True)
        seconds = time.perf_counter() - start
    assert "offset 399996: h100, h100-sxm, h200" in answer
    print(f"\nidentify, a mask of 25 M, all named profiles, 100,000 offsets: {seconds:.1f} s")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # for the command
    torch.set_num_threads(1)
    print(f"\n{sd.info()['isa']}, one thread, PyTorch {torch.__version__}\n")
    draw_rows()
    sampling_rows()
    identify_row()
