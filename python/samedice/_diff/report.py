"""The result of a comparison."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

from samedice._diff import page
from samedice._diff.recording import checked_path, whole_or_not_at_all

_MOST_LISTED = 5


def quoted(module: str) -> str:
    """Return a module's name for a sentence."""
    return repr(module) if module else "the model"


def listed(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first few items."""
    more = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + f" and {more} more" * (more > 0)


@dataclasses.dataclass(frozen=True)
class Check:
    """One thing that was compared. Its figures are relative to the reference, or None.

    Attributes:
        module: The module whose code is responsible, as in `named_modules()`.
        kind: "weights", "input", "draw", "forward" or "backward".
        tensor: What was looked at, in words.
        depth: Its place along the forward pass.
        reason: What is wrong; empty if nothing is.
        error: The norm of the difference.
        allowance: The most error that rounding explains.
        bias: The systematic error: 0.01 if the values are 1% too large.
        bias_allowance: The most bias that rounding explains.
    """

    module: str
    kind: str
    tensor: str
    depth: int
    reason: str = ""
    error: float | None = None
    allowance: float | None = None
    bias: float | None = None
    bias_allowance: float | None = None

    def __str__(self) -> str:
        tensor = self.tensor.removesuffix(f" of {quoted(self.module)}") or "it"
        return f"{quoted(self.module)} ({self.kind}): {tensor} {self.reason or 'agrees'}"


def _plain(check: Check) -> dict[str, Any]:
    """JSON has no infinity."""
    fields = vars(check).items()
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields}


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `compare` found. Print it, or `save` it as a page.

    Attributes:
        reference: The reference's profile, seed, device, precision and versions.
        run: The same for the run that was compared with it.
        checks: Everything that was compared: the weights, then forward, then backward.
        only_in_reference: The modules that only the reference has, or calls more often.
        only_in_run: The same for the other run.
        notes: Sentences on what limits or explains the result.
    """

    reference: dict[str, str]
    run: dict[str, str]
    checks: list[Check]
    only_in_reference: list[str]
    only_in_run: list[str]
    notes: list[str]

    @property
    def differences(self) -> list[Check]:
        """The checks that rounding does not explain, in order."""
        return [each for each in self.checks if each.reason]

    @property
    def first(self) -> Check | None:
        """The first difference, or None."""
        return next(iter(self.differences), None)

    def _lines(self) -> list[str]:
        lines = [f"No difference beyond rounding in {len(self.checks)} checks."]
        if found := self.differences:
            lines = [f"First difference: {found[0]}."]
        if later := list(dict.fromkeys(f"{quoted(e.module)} ({e.kind})" for e in found))[1:]:
            lines.append(f"Later differences, which may follow from it: {listed(later)}.")
        for where, names in (
            ("the reference", self.only_in_reference),
            ("this run", self.only_in_run),
        ):
            if names:
                lines.append(f"Only in {where}: {listed([quoted(each) for each in names])}.")
        sides = [f"{each['precision']} on {each['device']}" for each in (self.run, self.reference)]
        dice = f"profile {self.reference['profile']}, seed {self.reference['seed']}"
        return [*lines, *self.notes, f"Compared {sides[0]} with {sides[1]}; {dice}."]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def as_dict(self) -> dict[str, Any]:
        """Return the report as plain values, as `samedice diff --json` prints it."""
        first = self.first and _plain(self.first)
        return {"version": 1, "first": first, **vars(self), "checks": [*map(_plain, self.checks)]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        text = page.html(self._lines(), self.as_dict())
        with whole_or_not_at_all(checked_path(path)) as partial:
            partial.write_text(text, "utf-8", "backslashreplace")
