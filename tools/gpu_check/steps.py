"""Runs commands against a clock, so that none can lose another's result."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Status = Literal["not started", "running", "passed", "failed", "out of time", "skipped"]


@dataclass
class Step:
    """One command, and what came of it."""

    name: str
    command: Sequence[str | Path]
    needs: Sequence["Step"] = ()  # skipped unless these passed
    environment: Mapping[str, str] = field(default_factory=dict)
    excuse: str | None = None  # output that means "this machine cannot", and not a failure
    status: Status = "not started"
    seconds: float = 0
    note: str = ""
    log: Path | None = None

    def last_lines(self, count: int) -> list[str]:
        """Return the end of the output."""
        text = "" if self.log is None else self.log.read_text(errors="replace")
        return [line[:200] for line in text.splitlines() if line.strip()][-count:]


class Runner:
    """Runs steps from any number of threads, and calls `changed` after each."""

    def __init__(self, logs: Path, changed: Callable[[], None]) -> None:
        self._logs, self._changed = logs, changed
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def stop(self) -> None:
        """End what is running, and start nothing more."""
        self._stopped.set()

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
            with self._lock:
                print(f"{step.status:>11}  {step.seconds:5.0f} s  {step.name}", flush=True)
                self._changed()

    def _execute(self, step: Step, deadline: float) -> None:
        if self._stopped.is_set() or time.monotonic() >= deadline:
            step.status = "out of time"
            return
        command = [str(each) for each in step.command]
        step.status, step.log = "running", self._logs / f"{step.name.replace(' ', '-')}.log"
        with step.log.open("w") as log:
            print("$", shlex.join(command), file=log, flush=True)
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
        code = process.poll()
        # Ninja's compilers have groups of their own, and it stops them only if it is asked to.
        for request in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, request)
                process.wait(2)
        step.status = "out of time" if code is None else "failed" if code else "passed"
        if code and step.excuse and step.excuse in step.log.read_text(errors="replace"):
            step.status, step.note = "skipped", step.excuse
