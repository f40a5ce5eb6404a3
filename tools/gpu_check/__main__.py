"""Runs the plan against the clock."""

import argparse
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check import report
from gpu_check.plan import Plan
from gpu_check.steps import Runner

# The share of the time by which the build and the tests must end. The rest is the benchmarks'.
_TESTED_BY = 0.75


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu_check", description="See CONTRIBUTING.md.")
    parser.add_argument("--report", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, help="for all of it: 560, or 3600 in a rehearsal")
    parser.add_argument("--rehearse", choices=("all", "python"), help="use a simulated GPU")
    parser.add_argument("--gtest", default="", help="GoogleTest's source, if it is not installed")
    parser.add_argument("--only", help="after the build, only the steps with this in their name")
    return parser.parse_args()


def main() -> int:
    """Return 0 if every step passed or had a reason to be skipped."""
    start, arguments = time.monotonic(), _arguments()
    seconds = arguments.seconds or (3600 if arguments.rehearse else 560)
    folder = arguments.report.resolve()
    logs, timings = folder / "logs", folder / "timings"
    for each, pattern in ((logs, "*.log"), (timings, "*.jsonl")):
        each.mkdir(parents=True, exist_ok=True)
        for earlier in each.glob(pattern):
            earlier.unlink()

    plan = Plan(arguments.rehearse, arguments.jobs, timings, arguments.gtest)
    if arguments.only is not None:
        for step in plan.steps[1 + len(plan.build) :]:
            if arguments.only not in step.name and not step.name.startswith("build"):
                step.status, step.note = "skipped", "left out by --only"
    if arguments.rehearse != "python" and shutil.which("nvcc") is None:
        sys.exit("gpu_check: nvcc is not on the PATH")
    plan.stage_sources()

    def write_report() -> None:
        text = report.render(plan.machine, plan.steps, timings, bool(arguments.rehearse))
        (folder / "report.md").write_text(text)

    runner = Runner(logs, write_report)
    for request in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: runner.stop())
    with ThreadPoolExecutor(max(arguments.jobs, 1)) as pool:
        tested = start + _TESTED_BY * seconds
        running = [pool.submit(runner.run, [plan.machine], tested)]
        runner.run(plan.build, tested)
        running += [pool.submit(runner.run, lane, tested) for lane in plan.lanes]
        for lane in running:
            lane.result()
    runner.run(plan.timed, start + seconds, share=True)

    text = (folder / "report.md").read_text()
    shown = text.partition(report.SPEED)[0] if arguments.rehearse else text
    print(f"\n{shown}\nThe report and the logs are in {folder}")
    return 0 if report.has_passed(plan.steps) else 1


if __name__ == "__main__":
    sys.exit(main())
