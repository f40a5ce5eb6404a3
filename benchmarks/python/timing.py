"""What the benchmarks share: taking turns, memory, and the machine's name."""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

import samedice as sd

THREADS = 2
Step = Callable[[], object]


def measure(steps: dict[str, Step], rounds: int) -> dict[str, float]:
    """Return each step's median time. They take turns, so that a slow spell hits them all."""
    repeats = {}
    for name, step in steps.items():
        step()
        start = time.perf_counter()
        step()
        repeats[name] = max(1, int(0.03 / (time.perf_counter() - start)))
    samples: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            start = time.perf_counter()
            for _ in range(repeats[name]):
                step()
            samples[name].append((time.perf_counter() - start) / repeats[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def resident_mib(field: str) -> float:
    """Read "VmRSS", or its peak "VmHWM". getrusage's peak would be inherited from the parent."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def peak_mib_of(step: Step) -> float:
    """Return how far a step raises the resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_mib("VmRSS")
    step()
    return resident_mib("VmHWM") - before


def machine() -> str:
    """Describe what the times were taken on."""
    details = Path("/proc/cpuinfo").read_text().partition("model name")[2]
    cpu = details.partition("\n")[0].strip("\t :") or platform.machine()
    version = torch.__version__.partition("+")[0]
    return f"{cpu}, {sd.info()['isa']}, {THREADS} threads, PyTorch {version}"
