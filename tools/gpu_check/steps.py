"""Runs commands against a clock, so that none can lose another's result."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpu_check.archive import plain

Status = Literal["not started", "running", "passed", "failed", "out of time", "skipped"]


@dataclass
class Step:
    """One command, and what came of it."""

    name: str
    command: Sequence[str | Path]
    needs: Sequence["Step"] = ()  # skipped unless these passed
    environment: Mapping[str, str] = field(default_factory=dict)
    excuse: str | None = None  # output that means "this machine cannot", and not a failure
    in_summary: bool = False  # its last line is worth reading even if it passed
    status: Status = "not started"
    seconds: float = 0
    note: str = ""
    log: Path | None = None

    def last_lines(self, count: int) -> list[str]:
        """Return the end of the output."""
        text = "" if self.log is None else self.log.read_text(errors="replace")
        return [line[:200] for line in text.splitlines() if line.strip()][-count:]


@dataclass
class Stage:
    """Lanes of steps that run side by side, or else one lane that has the machine to itself."""

    lanes: Sequence[Sequence[Step]]
    weight: float  # it may take this part of the time that is left, beside the later stages'
    alone: bool = False

    @property
    def steps(self) -> list[Step]:
        """Those of every lane."""
        return [step for lane in self.lanes for step in lane]


class Runner:
    """Runs steps from any number of threads. It calls `changed` after each, and now and then."""

    _SAVE_SECONDS = 15

    def __init__(self, logs: Path, changed: Callable[[], None], jobs: int = 1) -> None:
        self._logs, self._changed, self._jobs = logs, changed, max(jobs, 1)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._saved = time.monotonic()

    def stop(self) -> None:
        """End what is running, and start nothing more."""
        self._stopped.set()

    def run_stages(self, stages: Sequence[Stage], deadline: float) -> None:
        """Run the stages in order. None can take a later one's time, but each can add to it."""
        for index, stage in enumerate(stages):
            now, part = time.monotonic(), stage.weight / sum(s.weight for s in stages[index:])
            end = now + part * (deadline - now)
            with ThreadPoolExecutor(self._jobs) as pool:
                for lane in [pool.submit(self.run, each, end, stage.alone) for each in stage.lanes]:
                    lane.result()

    def _save(self, unless_within: float = 0) -> None:
        with self._lock:
            if time.monotonic() - self._saved >= unless_within:
                self._changed()
                self._saved = time.monotonic()

    def run(self, steps: Sequence[Step], deadline: float, share: bool = False) -> None:
        """Run the steps in order until `deadline`, a value of `time.monotonic`.

        With `share`, a step may take at most twice its equal part of the time that is left.
        """
        for index, step in enumerate(steps):
            start = time.monotonic()
            part = min(2 / (len(steps) - index), 1) if share else 1
            if missing := [each.name for each in step.needs if each.status != "passed"]:
                step.status, step.note = "skipped", f"it needs: {', '.join(missing)}"
            elif step.status == "not started":
                self._execute(step, start + part * (deadline - start))
            step.seconds = time.monotonic() - start
            print(f"{step.status:>11}  {step.seconds:5.0f} s  {step.name}\n", end="", flush=True)
            # After a request to stop, the summary must not wait for each step that is left.
            self._save(self._SAVE_SECONDS if self._stopped.is_set() else 0)

    def _execute(self, step: Step, deadline: float) -> None:
        if self._stopped.is_set() or time.monotonic() >= deadline:
            step.status = "out of time"
            return
        command = [str(each) for each in step.command]
        file = self._logs / f"{plain(step.name)}.log"
        with file.open("w") as log:
            step.status, step.log = "running", file
            print("$", shlex.join(command).replace("\n", "\\n"), file=log, flush=True)
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, **step.environment},
                    start_new_session=True,
                )
            except OSError as error:
                step.status, step.note = "failed", str(error)
                return
        while process.poll() is None and time.monotonic() < deadline:
            if self._stopped.wait(0.02):
                break
            self._save(self._SAVE_SECONDS)
        code = process.poll()
        # Ninja's compilers have groups of their own, and it stops them only if it is asked to.
        for request in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, request)
                process.wait(2)
        step.status = "out of time" if code is None else "failed" if code else "passed"
        if code and step.excuse and step.excuse in file.read_text(errors="replace"):
            step.status, step.note = "skipped", step.excuse
