"""Look for cliffs: cases slower than eager PyTorch, or far slower than their neighbours.

Prints each case's time, then the flagged ones, and exits with 1 if there are any.
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator

import sweep_cross_entropy
import sweep_dropout
import sweep_random
import torch
from sweep_cases import LEAST_ELEMENTS, Case, Series, Step

import samedice as sd

OPERATORS = [sweep_cross_entropy, sweep_dropout, sweep_random]  # each has series()
CLIFF = 3


def best_seconds(step: Step, patience: float) -> float:
    """Return the least time of a step, repeated for `patience` seconds and at least twice."""
    times: list[float] = []
    deadline = time.perf_counter() + patience
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(case: Case, patience: float) -> tuple[float, float]:
    """Return our time and PyTorch's, in ns an element."""
    ours, theirs = (1e9 * best_seconds(step, patience) / case.elements for step in case.set_up())
    return ours, theirs


def findings(cases: list[Case], times: list[tuple[float, float]]) -> Iterator[tuple[int, str]]:
    """Yield the index of each case that breaks a rule, and how."""
    for i, (case, (ours, theirs)) in enumerate(zip(cases, times, strict=True)):
        if not case.judged:
            continue
        if case.elements > LEAST_ELEMENTS and ours > theirs:
            yield i, f"{ours / theirs:.2f} times PyTorch's time"
        for j in (i - 1, i + 1):
            if 0 <= j < len(cases) and ours > CLIFF * times[j][0]:
                yield i, f"{ours / times[j][0]:.1f} times the time an element of {cases[j].label}"


def run(series: Series, largest: float, patience: float) -> list[str]:
    """Print the series' rows, and return its findings."""
    cases = [case for case in series.cases if case.elements <= largest]
    times = [measure(case, patience) for case in cases]
    # Noise only adds time, so a finding must survive longer looks. Its neighbours get them too.
    for _ in range(3):
        near = {i + step for i, _ in findings(cases, times) for step in (-1, 0, 1)}
        for i in sorted(near & set(range(len(cases)))):
            ours, theirs = measure(cases[i], 10 * patience)
            times[i] = min(ours, times[i][0]), min(theirs, times[i][1])
    name = f"{series.name}, {torch.get_num_threads()} thr."
    for case, (ours, theirs) in zip(cases, times, strict=True):
        print(f"| {name} | {case.label} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f} |")
    sys.stdout.flush()
    return [f"{name}, {cases[i].label}: {how}" for i, how in findings(cases, times)]


def main() -> int:
    """Run the series that were asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the series' names")
    parser.add_argument("--largest", type=float, default=2e8, help="skip cases of more elements")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="default: 1 2")
    parser.add_argument("--patience", type=float, default=0.01, help="seconds a time, at least")
    arguments = parser.parse_args()
    torch.manual_seed(0)

    print(f"{sd.info()['isa']}, PyTorch {torch.__version__}; ns an element\n")
    print("| Series | Case | samedice | PyTorch | Speed-up |\n|---|---|--:|--:|--:|")
    flagged = []
    for threads in arguments.threads:
        torch.set_num_threads(threads)
        for series in (each for operator in OPERATORS for each in operator.series()):
            if re.search(arguments.only, series.name):
                flagged += run(series, arguments.largest, arguments.patience)
    print(f"\n{len(flagged)} flagged", *flagged, sep="\n- ")
    return 1 if flagged else 0


if __name__ == "__main__":
    sys.exit(main())
