"""The report, from whatever has finished so far."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from gpu_check.steps import Step

TARGET_SHARE = 0.9
SPEED = "## Speed"
OURS, COPY = "samedice", "device copy"


class Timing(TypedDict):
    """One line of a benchmark's output."""

    case: str
    contender: str
    has_target: bool
    bytes: int  # that must pass through device memory; 0 where that is not the limit
    seconds: float  # the median
    spread: float  # the range of the samples over their median
    error: str  # why there is no time


def _timings(folder: Path) -> Iterator[Timing]:
    for file in sorted(folder.glob("*.jsonl")):
        # What follows the last line end was cut off.
        yield from map(json.loads, file.read_text().split("\n")[:-1])


def _verdict(ours: Timing, share: float | None, peers: Sequence[Timing]) -> str:
    misses = [
        f"{each['contender']} is faster"
        for each in peers
        if not each["error"] and each["seconds"] <= ours["seconds"]
    ]
    if share is not None and share < TARGET_SHARE:
        misses.insert(0, f"under {TARGET_SHARE:.0%}")
    if misses:
        return f"**missed**: {', '.join(misses)}"
    absent = [each["contender"] for each in peers if each["error"]] + [COPY] * (share is None)
    return f"open: no time for {', '.join(absent)}" if absent else "met"


def _case_rows(timings: Sequence[Timing]) -> Iterator[str]:
    def rate(timing: Timing) -> float:
        return 0 if timing["error"] else timing["bytes"] / timing["seconds"]

    roof = next((rate(each) for each in timings if each["contender"] == COPY), 0)
    peers = [each for each in timings if not each["contender"].startswith((OURS, COPY))]
    for each in timings:
        cells = [each["case"] if each is timings[0] else "", each["contender"]]
        if each["error"]:
            cells += ["", "", "", "", each["error"].replace("|", "/")]
        else:
            share = rate(each) / roof if roof and each["bytes"] else None
            judged = each["has_target"] and each["contender"].startswith(OURS)
            cells += [
                f"{each['seconds'] * 1e6:.1f}",
                f"{each['spread']:.0%}",
                f"{rate(each) / 1e9:.0f}" if each["bytes"] else "",
                "" if share is None else f"{share:.1%}",
                _verdict(each, share, peers) if judged else "",
            ]
        yield f"| {' | '.join(cells)} |"


def has_passed(steps: Sequence[Step]) -> bool:
    """Tell whether nothing went wrong. A step is skipped only for a failure or an absent tool."""
    return all(step.status in ("passed", "skipped") for step in steps)


def render(machine: Step, steps: Sequence[Step], timings: Path, rehearsal: bool) -> str:
    """Return the report in Markdown."""
    skipped = sum(step.status == "skipped" for step in steps)
    outcome = "passed" if has_passed(steps) else "NOT PASSED"
    lines = [f"# GPU check: {outcome}" + f", with {skipped} steps skipped" * bool(skipped), ""]
    if rehearsal:
        lines += ["A rehearsal on a simulated GPU. Its times say nothing about a real one.", ""]
    lines += ["```", *machine.last_lines(40)[1:], "```", ""]

    lines += ["| Step | Result | Seconds | |", "|---|---|--:|---|"]
    for step in steps:
        note = step.note or "".join(step.last_lines(1)).replace("|", "/")[:100]
        lines.append(f"| {step.name} | {step.status} | {step.seconds:.0f} | {note} |")
    for step in steps:
        if step.status in ("failed", "out of time") and step.log is not None:
            lines += ["", f"## {step.name}: the end of logs/{step.log.name}", ""]
            lines += ["```", *step.last_lines(25), "```"]

    lines += ["", SPEED, ""]
    lines += [f"The target, on an H100: {TARGET_SHARE:.0%} of the copy, and ahead of every peer."]
    lines += ["", "| Case | Contender | µs | Spread | GB/s | Of the copy | Target |"]
    lines += ["|---|---|--:|--:|--:|--:|---|"]
    for _, group in itertools.groupby(_timings(timings), lambda each: each["case"]):
        lines += _case_rows(list(group))
    return "\n".join(lines) + "\n"
