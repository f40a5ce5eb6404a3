"""Each tensor of a traced run is stored, or measured against the reference."""

import heapq
import weakref

import numpy as np
from torch import Tensor

from samedice._arrays import Array
from samedice._diff import distance
from samedice._diff.pairing import Pairing, comparable
from samedice._diff.recording import Crossing, Point
from samedice.torch._compare import values
from samedice.torch._compare.shaker import Shaker

_LARGEST_SAMPLE, _SMALLEST_SAMPLE = 1 << 16, 16
_REMEMBERED = 8


class Observer:
    """Looks at a run. This one does nothing, but knows a tensor that is handed straight on."""

    def __init__(self) -> None:
        self._recent: list[tuple[weakref.ref[Tensor], int, str]] = []

    def remember(self, tensor: Tensor, name: str) -> None:
        """Note that a tensor holds the values of this name."""
        others = [each for each in self._recent if each[0]() is not tensor]
        entry = weakref.ref(tensor), values.version_of(tensor), name
        self._recent = [entry, *(each for each in others if each[0]() is not None)][:_REMEMBERED]

    def _known(self, tensor: Tensor) -> str | None:
        now = values.version_of(tensor)
        return next((name for t, then, name in self._recent if t() is tensor and then == now), None)

    def arrive(self, crossing: Crossing, points: list[Point]) -> list[int] | None:
        """See a crossing, and return the position at which the replay should go on, if any."""
        return None

    def look(self, point: Point, of: Point | None, tensor: Tensor, again: bool) -> Tensor | None:
        """See a tensor, or the gradient `of` one; `again` if it is being recomputed.

        Returns:
            A new tensor to go on with, or None.
        """
        return None


class Store(Observer):
    """Keeps values within a budget of bytes. The largest tensors give way to samples first."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.values: dict[str, Array] = {}
        # The rest is for the index, and for the copies that comparing one tensor takes.
        self._room, self._most = max_bytes * 3 // 4, max_bytes // 8
        self._nans: set[str] = set()
        self._largest: list[tuple[int, int, int]] = []  # minus bytes, minus number, whole size

    def _make_room(self, size: int, item_bytes: int) -> int:
        """Return how many of a new tensor's values to keep."""
        count = size
        while count * item_bytes > self._most and count > _SMALLEST_SAMPLE:
            count = _fewer(count)
        while count * item_bytes > self._room:
            if self._largest and -self._largest[0][0] > count * item_bytes:
                _, number, whole = heapq.heappop(self._largest)
                old = self.values[str(-number)]
                self._room += old.nbytes
                self._keep(-number, distance.sample(old, whole, _fewer(len(old))), whole)
            elif count > _SMALLEST_SAMPLE:
                count = _fewer(count)
            else:
                break  # and the file will turn out too large
        return count

    def _keep(self, number: int, kept: Array, size: int) -> None:
        self.values[str(number)] = np.array(kept)
        self._room -= kept.nbytes
        if len(kept) > _SMALLEST_SAMPLE:
            heapq.heappush(self._largest, (-kept.nbytes, -number, size))

    def look(self, point: Point, of: Point | None, tensor: Tensor, again: bool) -> None:
        if again:
            return
        if (name := self._known(tensor)) is None:
            name = str(len(self.values))
            count = self._make_room(
                point.size, 8 if point.is_exact else max(tensor.element_size(), 4)
            )
            self._keep(int(name), values.read(tensor, point, count), point.size)
            if point.nan:
                self._nans.add(name)
        point.values, point.nan = name, name in self._nans


def _fewer(count: int) -> int:
    return max(min(count // 2, _LARGEST_SAMPLE), _SMALLEST_SAMPLE)


class Gauge(Observer):
    """Measures each tensor's distance from the reference.

    Args:
        pairing: Finds the reference's tensors.
        forces: The run goes on with the reference's values, so that errors do not pile up.
        shaker: Shakes those, as rounding them to this run's type does.
    """

    def __init__(self, pairing: Pairing, forces: bool, shaker: Shaker | None) -> None:
        super().__init__()
        self._pairing, self._forces, self._shaker = pairing, forces, shaker
        self._pairs: dict[Point, tuple[Point, Crossing]] = {}
        self.distances: dict[Point, distance.Distance] = {}  # by the reference's point

    def arrive(self, crossing: Crossing, points: list[Point]) -> list[int] | None:
        if (index := self._pairing.crossing(crossing)) is None:
            return None
        for own, theirs in self._pairing.points(index, points).items():
            if comparable(own, theirs, crossing.side):
                self._pairs[own] = theirs, crossing
        return self._pairing.reference.crossings[index].position if self._forces else None

    def look(self, point: Point, of: Point | None, tensor: Tensor, again: bool) -> Tensor | None:
        if (of or point) not in self._pairs:
            return None
        paired, crossing = self._pairs[of or point]
        theirs = paired if of is None else self._pairing.gradients.get(paired)
        if theirs is None or (crossing.side == "weights" and of is None and self._shaker):
            return None
        point.values = theirs.values
        if self._known(tensor) == theirs.values:
            return None
        recorded = self._pairing.reference.read(theirs.values)
        whole = len(recorded) == point.size
        if not again:
            apart = self.distances[theirs] = distance.measure(
                values.read(tensor, point, len(recorded)), recorded, not self._shaker
            )
        if crossing.side not in ("input", "output"):
            return None
        forced = self._forces and whole
        if forced and not again and point.is_exact and apart.error == 0:
            return None
        # Whatever an operator has made is shaken already.
        is_given = crossing.side == "input" and crossing.parent < 0 and of is None
        if not (forced or (self._shaker and is_given and not point.is_exact)):
            return None
        new = values.shaped_as(tensor, recorded if forced else None)
        if new is not None and self._shaker:
            self._shaker.shake(new)
        return new
