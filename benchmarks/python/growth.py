"""Check that time and memory grow linearly from the benchmarks' sizes to ten times those."""

import resource
import subprocess
import sys
import timeit
from collections.abc import Callable

import numpy as np

import samedice as sd

ROWS, CLASSES = 1000, 25_000
NAMES = ("dropout", "dropout, h100", "randn", "loss and gradient", "fused loss and gradients")


def step(name: str, scale: int) -> Callable[[], object]:
    """Return one call, on inputs that are already in memory."""
    rows = scale * ROWS
    target = sd.randint(0, CLASSES, rows, seed=0)
    if name.startswith("fused"):
        import torch  # noqa: PLC0415 (slow, and only this case needs it)

        import samedice.torch as st  # noqa: PLC0415

        both = [torch.randn(size, 64, requires_grad=True) for size in (2 * rows, CLASSES)]
        labels = torch.from_numpy(target).repeat(2)
        return lambda: torch.autograd.grad(st.linear_cross_entropy(*both, labels), both)
    x = sd.randn((rows, CLASSES), seed=0)
    if name.startswith("loss"):
        return lambda: sd.cross_entropy(x, target, grad=True)
    out = np.ones_like(x)
    if name == "randn":
        return lambda: sd.randn(x.shape, seed=0, out=out)
    profile = "h100" if name.endswith("h100") else "portable"
    return lambda: sd.dropout(x, 0.1, seed=0, profile=profile, out=out)


def measure(name: str, scale: int) -> None:
    """Print the best time, and the memory that the calls added to the process's peak."""
    call = step(name, scale)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = min(timeit.repeat(call, number=1, repeat=3))
    print(seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def main() -> int:
    """Measure each case in a process of its own, and return 1 if one grows too fast."""
    print("| Work | ms | at 10 times | Added MiB | at 10 times |\n|---|---|---|---|---|")
    linear = True
    for name in NAMES:
        (time, memory), (more_time, more_memory) = (
            map(float, subprocess.check_output([sys.executable, __file__, name, scale]).split())
            for scale in ("1", "10")
        )
        print(
            f"| {name} | {1e3 * time:.0f} | {1e3 * more_time:.0f} "
            f"| {memory:.0f} | {more_memory:.0f} |"
        )
        # Room for the cache's help at the smaller size, and for pages of 2 MiB.
        linear &= more_time < 15 * time and more_memory < 10 * (memory + 2)
    return int(not linear)


if __name__ == "__main__":
    sys.exit(measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main())
