"""A progress bar, too simple to be worth a dependency on tqdm."""

import sys
import time
from types import TracebackType

_WIDTH = 30
_PATIENCE = 0.5  # seconds before it first shows


class ProgressBar:
    """Shows on a terminal's standard error during long work, and leaves nothing behind."""

    def __init__(self, label: str, total: float) -> None:
        self._label, self._total = label, total
        self._done = 0.0
        self._start = time.monotonic()
        self._shown = False

    def advance(self, amount: float) -> None:
        """Count so much of the total as done."""
        self._done += amount
        elapsed = time.monotonic() - self._start
        if elapsed < _PATIENCE or not sys.stderr.isatty():
            return
        share = min(self._done / self._total, 1)
        bar = "#" * round(share * _WIDTH)
        left = elapsed * (1 - share) / share
        line = f"\r{self._label} [{bar:{_WIDTH}}] {share:4.0%}, {left:.0f} s left\x1b[K"
        print(line, end="", file=sys.stderr, flush=True)
        self._shown = True

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
