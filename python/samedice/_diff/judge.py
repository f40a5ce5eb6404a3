"""Walks two runs in the order of time, and names the module and the cause of each difference."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from samedice._diff import distance, verdict
from samedice._diff.pairing import Pairing, comparable
from samedice._diff.precision import coarsest
from samedice._diff.recording import Crossing, Point, Recording
from samedice._diff.report import Check, Report, listed, quoted

Shapes = list[list[int]]
_BLIND = 0.5  # an allowance above this lets almost any fault through


class Measured(NamedTuple):
    """A point's distance from the reference, and how far shaking moved it."""

    distance: distance.Distance
    noise: float


# Returns None for a tensor that has not changed since it was last measured.
Measure = Callable[[Point, Point], Measured | None]


def _draws_at(run: Recording, common: set[int]) -> dict[int, Shapes]:
    """Count each draw at the next crossing that both runs have."""
    draws, pending = {}, []
    for k, crossing in enumerate(run.crossings):
        pending += crossing.draws
        if k in common:
            draws[k], pending = pending, []
    return draws


def _other_draws(own: Shapes, theirs: Shapes) -> str:
    what = "has a draw of another shape"
    if len(own) != len(theirs):
        what = "has an extra draw" if len(own) > len(theirs) else "lacks a draw"
    drawn = [listed([str(shape) for shape in each]) or "nothing" for each in (own, theirs)]
    return f"{what}: it draws {drawn[0]}, and the reference draws {drawn[1]}"


class _Judge:
    def __init__(self, run: Recording, pairing: Pairing, measure: Measure) -> None:
        self.run, self.reference, self.pairing = run, pairing.reference, pairing
        self.measure = measure
        self.precision = coarsest(each.about["precision"] for each in (run, self.reference))
        found = ((k, pairing.crossing(each)) for k, each in enumerate(run.crossings))
        self.common = {k: theirs for k, theirs in found if theirs is not None}
        self.own = Pairing(run, run.settings, None)
        self.pairs: dict[Point, Point] = {}
        self.unpaired: list[str] = []
        self.lone_inputs: list[Check] = []
        self.depths: dict[str, int] = {}
        self.compared = self.sampled = self.blind = 0
        self.seen_nan = False

    def _called(self, module: str) -> str:
        """Return the module whose calls use this one's weights: itself, or one that holds it."""
        while module and module not in self.depths:
            module = module.rpartition(".")[0]
        return module

    def _around(self, crossing: Crossing) -> str | None:
        """Return the innermost module that both runs have and whose code makes this call."""
        parent = crossing.parent
        while parent >= 0 and parent not in self.common:
            parent = self.run.crossings[parent].parent
        return None if parent < 0 else self.run.crossings[parent].module

    def _blame(self, crossing: Crossing, backward: bool) -> tuple[str, str]:
        """A value comes from the code before its crossing, and a gradient from the code after."""
        if backward:
            outside = crossing.side == "output"
            return (self._around(crossing) or "" if outside else crossing.module), "backward"
        if crossing.side == "input":
            around = self._around(crossing)
            return (crossing.module, "input") if around is None else (around, "forward")
        return crossing.module, "weights" if crossing.side == "weights" else "forward"

    def _check(self, index: int, label: str, backward: bool, **fields: Any) -> Check:
        crossing = self.run.crossings[index]
        module, kind = self._blame(crossing, backward)
        what = {
            "weights": label,
            "input": f"argument {label}",
            "buffers": f"{label} after the step",
        }.get(crossing.side, label)
        what = f"{'gradient of ' * backward}{what}" if label else ""
        if what and crossing.side != "loss":
            what += f" of {quoted(crossing.module)}"
            what += f" (call {crossing.call + 1})" if crossing.call else ""
        fields = {"module": module, "kind": kind, "tensor": what, **fields}
        is_held = crossing.side in ("weights", "buffers")
        depth = self.depths.get(self._called(crossing.module), 0) if is_held else index
        return Check(depth=depth, **fields)

    def _compare(self, own: Point, theirs: Point) -> Iterator[Check]:
        crossing = self.run.crossings[own.crossing]
        backward = own.gradient_of >= 0
        check = functools.partial(self._check, own.crossing, own.label, backward)
        if (measured := self.measure(own, theirs)) is None:
            return
        apart = measured.distance
        if own.is_exact:
            found = verdict.of_integers(apart, measured.noise)
        elif crossing.side == "weights" and not backward:
            found = verdict.of_weights(apart, coarsest([own.dtype, theirs.dtype]))
        else:
            found = verdict.of_results(apart, measured.noise, self.precision, backward)
            self.blind += found.allowance > _BLIND and not backward
        self.compared += 1
        self.sampled += apart.count < own.size
        if own.nan != theirs.nan:
            first = "a NaN" if self.seen_nan else "the first NaN"
            reason = f"has {first}" if own.nan else f"is fine, but the reference has {first}"
            found, self.seen_nan = found._replace(error=math.inf, reason=reason), True
        yield check(**found._asdict())

    def _tensors(self, index: int) -> Iterator[Check]:
        crossing = self.run.crossings[index]
        own, theirs = self.own.tensors[index], self.pairing.tensors[self.common[index]]
        pairs = self.pairing.points(self.common[index], own)
        given = self._blame(crossing, False)[1] == "input"
        lone = [(each, "this run") for each in own if each not in pairs]
        lone += [(each, "the reference") for each in theirs if each not in pairs.values()]
        for point, side in lone:
            check = self._check(index, point.label, False, reason=f"is only in {side}")
            self.unpaired.append(check.tensor)
            self.lone_inputs += [check] * given
        for mine, other in pairs.items():
            if comparable(mine, other, crossing.side) and (mine.shape == other.shape or not given):
                self.pairs[mine] = other
                yield from self._compare(mine, other)
                continue
            kinds = [f"{each.dtype} {each.shape}" for each in (mine, other)]
            reason = f"is {kinds[0]}, and {kinds[1]} in the reference"
            check = self._check(index, mine.label, False, reason=reason)
            # Masks, caches and transposed weights take other forms in other implementations.
            essential = mine is own[0] or given
            if crossing.side == "weights":
                essential = mine.differentiable and math.prod(mine.shape) != math.prod(other.shape)
            if essential and mine.shape != other.shape:
                yield check
            else:
                self.unpaired.append(check.tensor)

    def _settings(self, module: str) -> dict[str, str]:
        theirs = self.reference.settings.get(self.pairing.their_names.get(module), {})  # type: ignore[arg-type]
        return {
            name: f"{name} is {value!r}, and {theirs[name]!r} in the reference"
            for name, value in self.run.settings[module].items()
            if theirs.get(name, value) != value
        }

    def _forward(self) -> Iterator[Check]:
        own_draws = _draws_at(self.run, set(self.common))
        their_draws = _draws_at(self.reference, set(self.common.values()))
        in_step = True
        for index, their_index in self.common.items():
            crossing, other = self.run.crossings[index], self.reference.crossings[their_index]
            own, theirs = own_draws[index], their_draws[their_index]
            checks = list(self._tensors(index))
            fine = not any(each.reason for each in checks)
            reason = ""
            # The same number of elements in another shape may well get the same numbers.
            if own != theirs and not (fine and [*map(math.prod, own)] == [*map(math.prod, theirs)]):
                reason = _other_draws(own, theirs)
            elif in_step and crossing.position != other.position:
                reason = (
                    f"leaves the seed and the offset at {crossing.position}, and the reference at "
                    f"{other.position}"
                )
            in_step = crossing.position == other.position
            if reason:
                yield self._check(index, "", False, kind="draw", reason=reason)
            yield from checks
            if fine and crossing.side == "output" and crossing.call == 0:
                # Large activations hide an epsilon, which then matters for another batch.
                for name, text in self._settings(crossing.module).items():
                    if {"eps", "epsilon"} & set(name.lower().split("_")):
                        yield self._check(index, "", False, reason=f"has another epsilon: {text}")

    def _gradient(self, own: Point, theirs: Point) -> Iterator[Check]:
        mine, other = self.own.gradients.get(own), self.pairing.gradients.get(theirs)
        is_weight = self.run.crossings[own.crossing].side == "weights"
        if mine and other:
            yield from self._compare(mine, other)
        elif (mine or other) and (is_weight or (own.differentiable and theirs.differentiable)):
            lacking, where = (theirs, " in the reference") if mine else (own, "")
            reason = f"is missing{where}{'' if lacking.differentiable else ', as it is frozen'}"
            yield self._check(own.crossing, own.label, True, reason=reason)

    def _backward(self) -> Iterator[Check]:
        times = {each: k for run in (self.run, self.reference) for k, each in enumerate(run.points)}
        never = len(times)
        when: dict[Point, float] = {}
        last: dict[str, float] = collections.defaultdict(float)
        weights = []
        for own, theirs in self.pairs.items():
            crossing = self.run.crossings[own.crossing]
            if crossing.side == "weights":
                weights.append((own, self._called(crossing.module)))
            elif gradient := self.pairing.gradients.get(theirs) or self.own.gradients.get(own):
                when[own] = times[gradient]
                last[crossing.module] = max(last[crossing.module], when[own])
        when |= {own: last.get(module, never) + 0.5 for own, module in weights}
        for own in sorted(when, key=when.__getitem__):
            yield from self._gradient(own, self.pairs[own])

    def _notes(self, checks: list[Check]) -> Iterator[str]:
        first = next((each for each in checks if each.reason), None)
        if first and (
            others := [t for t in self._settings(first.module).values() if t not in first.reason]
        ):
            yield f"In {quoted(first.module)}, {'; '.join(others)}."
        if both := next((own for own, other in self.pairs.items() if own.nan and other.nan), None):
            tensor = self._check(both.crossing, both.label, False).tensor
            yield f"Both runs have NaN, first in {tensor}. What follows from it says little."
        if not any(each.kind == "backward" for each in checks):
            yield "No gradients were compared."
        if self.sampled:
            yield (
                f"To stay within max_bytes, {self.sampled} of {self.compared} tensors were "
                "sampled. A fault in a few of their elements, or a small one, can be missed."
            )
        if self.blind:
            yield f"At {self.blind} forward points rounding could hide an error of {_BLIND:.0%}."
        if self.unpaired:
            yield f"Not compared, for want of a counterpart: {listed(self.unpaired, '; ')}."

    def report(self) -> Report:
        """Judge every point."""
        for k, crossing in enumerate(self.run.crossings):
            if crossing.side == "output":
                self.depths.setdefault(crossing.module, k)
        checks = [*self._forward(), *self._backward()]
        first = next((k for k, each in enumerate(checks) if each.reason), None)
        # An argument that one side leaves out is the cause only if the results show it.
        if first is not None and checks[first].kind == "forward":
            checks[first:first] = self.lone_inputs
        lone = []
        for run, names, common in (
            (self.reference, self.pairing.their_names.values(), set(self.common.values())),
            (self.run, self.pairing.their_names, set(self.common)),
        ):
            calls = (
                c for k, c in enumerate(run.crossings) if k not in common and c.side == "input"
            )
            absent = run.settings.keys() - set(names) | {each.module for each in calls}
            lone.append([name for name in run.settings if name in absent])
        return Report(self.reference.about, self.run.about, checks, *lone, [*self._notes(checks)])  # type: ignore[call-arg]


def judge(run: Recording, pairing: Pairing, measure: Measure) -> Report:
    """Compare a run with the pairing's reference."""
    return _Judge(run, pairing, measure).report()


def diff(reference: Recording, run: Recording, names: Mapping[str, str] | None = None) -> Report:
    """Compare two recordings. Rounding has piled up in both, and each has measured by how much."""
    seeds = reference.about["seed"], run.about["seed"]
    if seeds[0] != seeds[1]:
        raise ValueError(f"the seeds are {seeds[0]} and {seeds[1]}; record both runs with one seed")
    seen = set()

    def measure(own: Point, theirs: Point) -> Measured | None:
        if (own.values, theirs.values) in seen:
            return None
        seen.add((own.values, theirs.values))
        values = run.read(own.values), reference.read(theirs.values)
        count = min(len(each) for each in values)
        mine, other = (distance.sample(each, own.size, count) for each in values)
        noise = math.hypot(run.noise.get(own.values, 0), reference.noise.get(theirs.values, 0))
        return Measured(distance.measure(mine, other), noise)

    return judge(run, Pairing(reference, run.settings, names), measure)
