"""Runs the plan's phases against the clock."""

import argparse
import os
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gpu_check import archive, report
from gpu_check.plan import PHASES, Plan
from gpu_check.steps import Runner


def _phases(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(PHASES):
        raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(PHASES)}")
    return text.split(",")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu_check", description="See CONTRIBUTING.md.")
    parser.add_argument("--report", type=Path, required=True, help="the folder for the archive")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, help="for all of it: 560, or 3600 in a rehearsal")
    parser.add_argument("--rehearse", choices=("all", "python"), help="use a simulated GPU")
    parser.add_argument("--gtest", default="", help="GoogleTest's source, if it is not installed")
    parser.add_argument("--phases", type=_phases, default=PHASES, help=",".join(PHASES))
    parser.add_argument("--only", help="after the build, only the steps with this in their name")
    return parser.parse_args()


def _leave_out(plan: Plan, wanted: str) -> None:
    for step in (step for stage in plan.stages[1:] for step in stage.steps):
        if wanted not in step.name and not step.name.startswith("build"):
            step.status, step.note = "skipped", "left out by --only"


def main() -> int:
    """Return 0 if every step passed or had a reason to be skipped."""
    start, arguments = time.monotonic(), _arguments()
    seconds = arguments.seconds or (3600 if arguments.rehearse else 560)
    phases: Sequence[str] = arguments.phases
    plan = Plan(arguments.rehearse, arguments.jobs, arguments.gtest, phases)
    if arguments.only is not None:
        _leave_out(plan, arguments.only)
    shutil.rmtree(plan.results, ignore_errors=True)
    for each in (plan.results / "logs", plan.results / "timings", arguments.report):
        each.mkdir(parents=True, exist_ok=True)
    packed = arguments.report.resolve() / "gpu-check.tar.gz"
    found = report.Report(plan.machine, plan.steps, plan.results, bool(arguments.rehearse))

    def save() -> None:
        (plan.results / "report.md").write_text(found.in_full())
        (plan.results / "summary.txt").write_text(found.summary())
        archive.pack(plan.results, packed)

    runner = Runner(plan.results / "logs", save, arguments.jobs)
    for request in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: runner.stop())
    save()
    if plan.builds:
        plan.stage_sources()
    runner.run_stages(plan.stages, start + seconds)
    save()
    print(f"\n{found.summary()}All of it is in {packed}")
    return 0 if report.has_passed(plan.steps) else 1


if __name__ == "__main__":
    sys.exit(main())
