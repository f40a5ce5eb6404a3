"""Checks each contender's results, then times it with CUDA events."""

import argparse
import json
import os
import statistics
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from gpu_check.cases import GROUPS
from gpu_check.cases.case import COMPILED, SIMULATED, Case, Step
from gpu_check.plan import BENCHMARKS
from gpu_check.report import COPY, DEFAULT, OURS, Timing

_TUNING = "SAMEDICE_CUDA_TUNING"


def _sample(step: Step, repeats: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        step()
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def _measure(case: Case, contender: str, shape: str = "") -> Timing:
    make, traffic = case.contenders[contender]
    count, least_seconds = (1, 0.0) if SIMULATED else (5, 0.008) if shape else (7, 0.03)
    seconds, spread, peak, error = 0.0, 0.0, 0, ""
    os.environ[_TUNING] = "" if shape == DEFAULT else shape
    try:
        step = make()
        results = step()
        if contender != COPY:
            case.check(results)
        del results
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        first = _sample(step, 1)
        peak = torch.cuda.max_memory_allocated() - held
        repeats = max(int(least_seconds / first), 1)
        samples = [first] if SIMULATED else [_sample(step, repeats) for _ in range(count)]
        seconds = statistics.median(samples)
        spread = (max(samples) - min(samples)) / seconds
    except Exception as raised:
        traceback.print_exc()
        error = f"{type(raised).__name__}: {raised}".splitlines()[0][:120]
    finally:
        os.environ[_TUNING] = ""
    return Timing(
        case=case.name,
        contender=contender,
        shape=shape,
        bytes=traffic,
        seconds=seconds,
        spread=spread,
        peak=peak,
        error=error,
    )


def _measurements(case: Case, times: bool, tunes: bool) -> Iterator[Timing]:
    if times:
        yield from (_measure(case, name) for name in case.contenders)
    if tunes and case.shapes:
        ours = next(name for name in case.contenders if name.startswith(OURS))
        # The C++ tests try the other shapes on the simulated GPU.
        for shape in (DEFAULT, *case.shapes[: 1 if SIMULATED else None]):
            yield _measure(case, ours, shape)


def _compile(cases: Iterator[Case], part: int, parts: int) -> None:
    for index, case in enumerate(cases):
        if index % parts == part and COMPILED in case.contenders:
            case.contenders[COMPILED][0]()()
            print(case.name)


def main() -> int:
    """Return 1 if samedice failed or was wrong. A peer's failure only shows in its row."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--time", action="store_true", help="time samedice and its peers")
    parser.add_argument("--tune", action="store_true", help="time samedice's launch shapes")
    parser.add_argument("--output", type=Path, default=os.devnull, help="for the times")
    parser.add_argument("--compile", nargs=2, type=int, metavar=("PART", "PARTS"))
    arguments = parser.parse_args()
    os.environ[_TUNING] = ""  # the library follows it only if it is set before the first call
    warnings.filterwarnings("error", "samedice's kernels cannot run")
    torch.manual_seed(0)
    cases = (case for group in arguments.groups for case in GROUPS[group]())
    if arguments.compile:
        _compile(cases, *arguments.compile)
        return 0

    failures = 0
    with arguments.output.open("w") as output:
        for case in cases:
            for timing in _measurements(case, arguments.time, arguments.tune):
                print(json.dumps(timing), file=output, flush=True)
                print(case.name, timing["contender"], timing["shape"], timing["error"], sep=" | ")
                failures += bool(timing["error"]) and timing["contender"].startswith(OURS)
    print(f"samedice failed in {failures} rows")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
