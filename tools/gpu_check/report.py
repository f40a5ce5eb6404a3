"""The report and its summary, from whatever has finished so far."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from gpu_check.steps import Step

OURS, COPY, DEFAULT = "samedice", "device copy", "default"
_SUMMARY_LINES, _SUMMARY_WIDTH = 98, 118
_REHEARSAL = (
    "A rehearsal on a simulated GPU. Its times and its recording say nothing about a real one."
)


class Timing(TypedDict):
    """One line of a benchmark's output."""

    case: str
    contender: str
    shape: str  # of the launches, when they are being tuned; else empty
    bytes: int  # that must pass through device memory; 0 where that is not the limit
    seconds: float  # the median
    spread: float  # the range of the samples over their median
    peak: int  # bytes allocated beyond those held between calls
    error: str  # why there is no time


Cases = Mapping[str, Sequence[Timing]]


def _read(folder: Path) -> tuple[Cases, Cases]:
    """Return the contenders of each case, and the shapes of each contender that was tuned."""
    timed: dict[str, dict[str, Timing]] = {}
    tuned: dict[str, list[Timing]] = {}
    for file in sorted(folder.glob("*.jsonl")):
        # What follows the last line end was cut off.
        for each in map(json.loads, file.read_text().split("\n")[:-1]):
            if each["shape"]:
                tuned.setdefault(each["case"] + each["contender"][len(OURS) :], []).append(each)
            else:
                timed.setdefault(each["case"], {}).setdefault(each["contender"], each)
    return {case: list(rows.values()) for case, rows in timed.items()}, tuned


def _rate(timing: Timing) -> float:
    return 0 if timing["error"] else timing["bytes"] / timing["seconds"]


def _of_the_copy(timing: Timing, others: Sequence[Timing]) -> str:
    copy = next((_rate(each) for each in others if each["contender"] == COPY), 0)
    return f"{_rate(timing) / copy:.0%}" if copy and _rate(timing) else ""


def _fastest(timings: Sequence[Timing]) -> Timing | None:
    return min((t for t in timings if not t["error"]), key=lambda t: t["seconds"], default=None)


def _microseconds(timing: Timing) -> str:
    return "failed" if timing["error"] else f"{timing['seconds'] * 1e6:.0f}"


def _table(cases: Cases) -> Iterator[str]:
    yield "| Case | Contender | µs | Spread | GB/s | Of the copy | Peak MiB | Error |"
    yield "|---|---|--:|--:|--:|--:|--:|---|"
    for case, timings in cases.items():
        for each in timings:
            cells = [case if each is timings[0] else "", each["shape"] or each["contender"]]
            figures = [
                f"{each['seconds'] * 1e6:.1f}",
                f"{each['spread']:.0%}",
                f"{_rate(each) / 1e9:.0f}" if each["bytes"] else "",
                _of_the_copy(each, timings),
                f"{each['peak'] / 2**20:.0f}",
            ]
            cells += ["" if each["error"] else figure for figure in figures]
            yield f"| {' | '.join(cells)} | {each['error'].replace('|', '/')} |"


def _speed_line(case: str, timings: Sequence[Timing]) -> str:
    def figures(timing: Timing) -> str:
        memory = (
            f"{timing['peak'] / 2**20:.0f} MiB" if timing["peak"] and not timing["bytes"] else ""
        )
        beside = _of_the_copy(timing, timings) or memory
        return _microseconds(timing) + f" ({beside})" * bool(beside)

    ours = [each for each in timings if each["contender"].startswith(OURS)]
    parts = [f"{each['contender'][len(OURS) + 2 :]} {figures(each)}".strip() for each in ours]
    peers = [each for each in timings if not each["contender"].startswith((OURS, COPY))]
    if best := _fastest(peers):
        parts.append(f"| {best['contender']} {figures(best)}")
    parts += [f"| {each['contender']} failed" for each in peers if each["error"]]
    return f"{case}: {' '.join(parts)}"


def _tuning_line(case: str, timings: Sequence[Timing]) -> str:
    best, usual = _fastest(timings), next(each for each in timings if each["shape"] == DEFAULT)
    failed = [each["shape"] for each in timings if each["error"]]
    found = f"{best['shape']} {_microseconds(best)}" if best and best is not usual else ""
    parts = [found, f"{DEFAULT} {_microseconds(usual)}", *(f"{each} FAILED" for each in failed)]
    return f"{case}: {' | '.join(filter(None, parts))}"


def has_passed(steps: Sequence[Step]) -> bool:
    """Tell whether nothing went wrong. A step is skipped only for a failure or an absent tool."""
    return all(step.status in ("passed", "skipped") for step in steps)


def _note(step: Step) -> str:
    return step.note or "".join(step.last_lines(1))


class Report(NamedTuple):
    """`results` is the folder that the steps write to."""

    machine: Step
    steps: Sequence[Step]
    results: Path
    rehearsal: bool

    def _heading(self) -> list[str]:
        counts = Counter(step.status for step in self.steps)
        outcome = "passed" if has_passed(self.steps) else "NOT PASSED"
        listed = ", ".join(f"{count} {status}" for status, count in counts.items())
        return [f"GPU check: {outcome}. Steps: {listed}", *[_REHEARSAL] * self.rehearsal]

    def in_full(self) -> str:
        """Return the report in Markdown."""
        title, *warning = self._heading()
        lines = [f"# {title}", "", *warning, "", "```", *self.machine.last_lines(40)[1:], "```", ""]
        lines += ["| Step | Result | Seconds | |", "|---|---|--:|---|"]
        for step in self.steps:
            note = _note(step).replace("|", "/")
            lines.append(f"| {step.name} | {step.status} | {step.seconds:.0f} | {note} |")
        for step in self.steps:
            if step.status in ("failed", "out of time") and step.log is not None:
                lines += ["", f"## {step.name}: the end of logs/{step.log.name}", ""]
                lines += ["```", *step.last_lines(25), "```"]
        timed, tuned = _read(self.results / "timings")
        lines += ["", "## Speed", "", *_table(timed), "", "## Launch shapes", "", *_table(tuned)]
        return "\n".join(lines) + "\n"

    def summary(self) -> str:
        """Return what fits in the end of a terminal's output."""
        lines = [*self._heading(), *self.machine.last_lines(40)[1:4]]
        broken = [step for step in self.steps if step.status == "failed"]
        shown = [*broken, *(s for s in self.steps if s.in_summary and s.status == "passed")]
        lines += [f"{step.name} {step.status}: {_note(step)}" for step in shown[:16]]
        for status in ("out of time", "skipped"):
            if names := [step.name for step in self.steps if step.status == status]:
                lines.append(f"{status}: {', '.join(names)}")
        timed, tuned = _read(self.results / "timings")
        if timed:
            lines.append(
                "-- Microseconds (share of a copy's bandwidth, or peak memory) | fastest peer"
            )
            lines += [_speed_line(*each) for each in timed.items()]
        if tuned:
            lines.append("-- Microseconds with the best launch shape | with the default")
            lines += [_tuning_line(*each) for each in tuned.items()]
        if len(lines) > _SUMMARY_LINES:
            lines[_SUMMARY_LINES - 1 :] = ["The rest is in report.md"]
        return "".join(f"{line[:_SUMMARY_WIDTH]}\n" for line in lines)
