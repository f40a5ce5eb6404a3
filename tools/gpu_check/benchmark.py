"""Checks each contender's results, then times it with CUDA events."""

import argparse
import importlib
import json
import os
import statistics
import sys
import traceback
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from gpu_check.plan import BENCHMARKS
from gpu_check.report import COPY, OURS, Timing

if TYPE_CHECKING:
    from gpu_check.cases import Case, Step

_EXTENSION = os.environ.get("SAMEDICE_SIMT_EXTENSION")
_SAMPLES, _SAMPLE_SECONDS = (1, 0.0) if _EXTENSION else (7, 0.03)


def _sample(step: "Step", repeats: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(repeats):
        step()
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) / 1000 / repeats


def _measure(case: "Case", contender: str, timed: bool) -> Timing:
    make, traffic = case.contenders[contender]
    seconds, spread, error = 0.0, 0.0, ""
    try:
        step = make()
        results = step()
        if contender != COPY:
            case.check(results)
        del results
        if timed:
            repeats = max(int(_SAMPLE_SECONDS / _sample(step, 1)), 1)
            samples = [_sample(step, repeats) for _ in range(_SAMPLES)]
            seconds = statistics.median(samples)
            spread = (max(samples) - min(samples)) / seconds
    except Exception as raised:
        traceback.print_exc()
        error = f"{type(raised).__name__}: {raised}".splitlines()[0][:120]
    return Timing(
        case=case.name,
        contender=contender,
        has_target=case.has_target,
        bytes=traffic,
        seconds=seconds,
        spread=spread,
        error=error,
    )


def main() -> int:
    """Return 1 if samedice failed or was wrong. A peer's failure only shows in its row."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--output", type=Path, help="for the times; without it, only check")
    arguments = parser.parse_args()
    if _EXTENSION:
        importlib.import_module("simulated_cuda").install(_EXTENSION)
    from gpu_check.cases import Cases  # noqa: PLC0415 (it imports samedice)

    warnings.filterwarnings("error", "samedice's kernels cannot run")
    torch.manual_seed(0)
    failures = 0
    with Path(arguments.output or os.devnull).open("w") as output:
        for group in arguments.groups:
            for case in getattr(Cases(bool(_EXTENSION)), group)():
                timings = [_measure(case, name, bool(arguments.output)) for name in case.contenders]
                # A case at a time, so that one which is cut short gets no verdict.
                output.write("".join(f"{json.dumps(each)}\n" for each in timings))
                output.flush()
                failed = [each["contender"] for each in timings if each["error"]]
                failures += sum(name.startswith(OURS) for name in failed)
                print(case.name, f"(failed: {', '.join(failed)})" if failed else "")
    print(f"samedice failed in {failures} rows")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
