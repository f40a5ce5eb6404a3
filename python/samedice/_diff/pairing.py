"""Finds what in the reference corresponds to each module, call and tensor of another run."""

import collections
import math
from collections.abc import Collection, Mapping, Sequence

from samedice._diff.recording import Crossing, Point, Recording


def _oriented(
    names: Mapping[str, str], theirs: Collection[str], ours: Collection[str]
) -> dict[str, str]:
    """Check the user's map. Where only its reverse fits the two models, that is meant."""
    if not isinstance(names, Mapping):
        raise TypeError(f"names is {names!r}; it must be a dictionary of module names")
    for pairs in (names.items(), [(b, a) for a, b in names.items()]):
        if all(a in theirs and b in ours for a, b in pairs):
            return dict(pairs)
    a, b = next((a, b) for a, b in names.items() if a not in theirs or b not in ours)
    raise ValueError(
        f"names maps {a!r} to {b!r}; it must map a module of the reference to one of the model, "
        f"and the {'reference' if a not in theirs else 'model'} has no such module"
    )


def _renamed(name: str, names: Mapping[str, str]) -> str:
    parts = name.split(".") if name else []
    for end in range(len(parts), -1, -1):
        if (new := names.get(".".join(parts[:end]))) is not None:
            return ".".join(filter(None, [new, *parts[end:]]))
    return name


def comparable(own: Point, theirs: Point, side: str) -> bool:
    """Tell whether two tensors' values correspond, in row-major order."""
    same = own.shape == theirs.shape or (
        side != "weights" and math.prod(own.shape) == math.prod(theirs.shape)
    )
    return same and own.size == theirs.size and own.is_exact == theirs.is_exact


class Pairing:
    """Pairs a run with a reference. The run may still be going on.

    Attributes:
        their_names: For each module that both have, its name in the reference.
        gradients: The reference's gradients, by their tensor's point.
        tensors: The reference's other points, by their crossing.
    """

    def __init__(
        self, reference: Recording, modules: Collection[str], names: Mapping[str, str] | None
    ) -> None:
        self.reference = reference
        names = {} if names is None else _oriented(names, reference.settings, modules)
        # A name that is given wins over one that happens to be the same.
        renamed = {theirs: _renamed(theirs, names) for theirs in reference.settings}
        by_force = sorted(renamed, key=lambda theirs: renamed[theirs] != theirs)
        self.their_names = {renamed[each]: each for each in by_force if renamed[each] in modules}
        self._crossings = {(c.module, c.call, c.side): k for k, c in enumerate(reference.crossings)}
        self.gradients: dict[Point, Point] = {}
        self.tensors: dict[int, list[Point]] = collections.defaultdict(list)
        for point in reference.points:
            if point.gradient_of < 0:
                self.tensors[point.crossing].append(point)
            else:
                self.gradients[reference.points[point.gradient_of]] = point

    def crossing(self, own: Crossing) -> int | None:
        """Return the index of the reference's crossing, if it has this one."""
        module = "" if own.side == "loss" else self.their_names.get(own.module)
        return None if module is None else self._crossings.get((module, own.call, own.side))

    def points(self, crossing: int, own: Sequence[Point]) -> dict[Point, Point]:
        """Pair a crossing's tensors by name, and those that are left by place and shape."""
        theirs = self.tensors[crossing]
        by_label = {each.label: each for each in theirs}
        pairs = {each: by_label[each.label] for each in own if each.label in by_label}
        taken = set(pairs.values())
        for mine, other in zip(own, theirs, strict=False):
            if mine not in pairs and other not in taken and mine.shape == other.shape:
                pairs[mine] = other
        return pairs
