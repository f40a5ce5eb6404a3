"""Searches profiles and offsets for the dropout mask that is nearest to an observed one.

Every offset is tried on a short window, and the best on ever longer ones, up to the whole tensor.
Candidates that cannot differ within a window, such as all GPUs early in a tensor, are tried once.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from samedice import _core
from samedice._arrays import Array
from samedice._profile import Profile

Bits = npt.NDArray[np.bool_]
Progress = Callable[[float], None]
Window = tuple[int, int]

RECENT = "@2.16"  # the release from which width 2 has other masks

_BATCH = 1 << 20  # offsets at a time, which bounds the memory
_RUNNERS_UP = 16  # mismatches that go on to the next window, for naming the nearest
_SLACK = 32  # but only those with at most twice the differences of the best, and this many
_KERNELS = {
    8: "8 elements a thread: float16 or bfloat16, from PyTorch 2.7",
    4: "4 elements a thread: float32, or any type in PyTorch 1.5 to 2.6",
    2: "2 elements a thread: float64, or a size or storage offset that is only a multiple of 2",
    1: "1 element a thread: in place, strided, an odd size or storage offset, or up to PyTorch 1.4",
}


@dataclass(frozen=True)
class Candidate:
    """A profile and one of its kernels, with arguments that select that kernel."""

    name: str
    kernel: str
    profile: str
    dtype: str
    p: float
    noise: bool = False

    def call(
        self, count: int, window: Window, seed: int, offset: int, p: float | None = None
    ) -> tuple[_core.Layout, Any]:
        """Describe its dropout on a window of `count` elements."""
        spec = (self.p if p is None else p, self.profile, 0, self.noise, (count,), (window[0],))
        layout = _core.Layout(self.dtype, (window[1] - window[0],), (1,))
        return layout, _core.DropoutOptions(*spec, seed, offset)

    def mask(
        self, count: int, window: Window, seed: int, offset: int, p: float | None = None
    ) -> Array:
        """Return its packed mask on that window."""
        bits = np.empty((window[1] - window[0] + 127) // 128 * 16, np.uint8)
        layout, options = self.call(count, window, seed, offset, p)
        _core.dropout_mask(layout, bits, options)
        return bits


def _device_candidates(name: str, count: int, p: float, dtype: str) -> Iterator[Candidate]:
    device = Profile(name)
    grid = f"cuda-{device.sm_count}x{device.threads_per_sm}"
    version = device.name.partition("@")[2]
    wide = dtype == "float64"
    widest = {"float32": 4, "float64": 2}.get(dtype, 8)
    if device.family == "ascend":
        widths = [math.gcd(count, widest)]
    else:
        widest = {"2.6": 4, "1.4": 1}.get(version, max(widest, 4))
        widths = [width for width in _KERNELS if width <= widest and count % width == 0]
    # float64 stands in for a misaligned tensor, so it needs the other types' rounding of 1 - p.
    as_double = p if wide else 1 - float(np.float32(1 - p))
    real = dtype if wide else "float32"
    selects = {
        8: (grid, "float16", p),
        4: (f"{grid}@2.6", real, p),
        2: (grid, "float64", as_double),
        1: (f"{grid}@1.4", real, p),
    }
    # The two rules for width 2 agree until each thread has had its first two elements.
    differ = count > 2 * device.sm_count * (device.threads_per_sm // 256 * 256)
    for width in widths:
        if width == 2 and differ and device.family == "cuda" and f"@{version}" in ("@", RECENT):
            kernel = f"{_KERNELS[2]}, from PyTorch 2.16"
            yield Candidate(
                name if version else name + RECENT, kernel, grid + RECENT, "float64", as_double
            )
            if version:
                continue
        yield Candidate(name, _KERNELS[width], *selects[width])
    if wide and device.family == "cuda":
        yield Candidate(name, "float64 in place", grid, dtype, p, noise=True)


def candidates(names: Sequence[str], count: int, p: float, dtype: str | None) -> list[Candidate]:
    """List every way in which these profiles can drop from a tensor; of any type if it is None."""
    found = []
    for name in names:
        if Profile(name).family == "portable":
            found.append(Candidate(name, "", name, "float32", p))
            continue
        for each in [dtype] if dtype else ["float32", "float16", "float64"]:
            found.extend(_device_candidates(name, count, p, each))
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Fit:
    """How well some candidates, at one offset, give the observed mask."""

    candidates: Sequence[Candidate]
    offset: int
    differences: int


def _packed(bits: Bits) -> Array:
    packed = np.packbits(bits, bitorder="little")
    return np.pad(packed, (0, -packed.size % 16))


class Search:
    """An observed mask: which elements were kept, among those of which that is known."""

    def __init__(self, kept: Bits, known: Bits, p: float, seed: int) -> None:
        self.kept, self.known, self.seed = kept, known, seed
        self.count = kept.size
        # A window that holds the rarer outcome rules out most offsets even at an extreme p.
        rare = known & (kept if p > 0.5 else ~kept)
        if not rare.any():
            raise ValueError(
                f"the dump has no element that is known to be {'kept' if p > 0.5 else 'dropped'}, "
                "so it cannot tell profiles or offsets apart"
            )
        self._start = int(rare.argmax()) // 8 * 8

    def _windows(self) -> Iterator[Window]:
        size = 256
        while size < 4096 and self.known[self._start : self._start + size].sum() < 128:
            size *= 2
        while size < self.count:
            start = min(self._start, self.count - size)
            yield start, start + size
            size *= 16
        yield 0, self.count

    def _groups(self, some: Sequence[Candidate], window: Window) -> list[list[Candidate]]:
        """Gather the candidates that read the same words there, and compare them the same way."""
        probes = range(0, 4 + 4 * (256 // (window[1] - window[0])), 4)
        groups: dict[object, list[Candidate]] = {}
        twins: dict[object, object] = {}
        for each in some:
            call = (each.profile, each.dtype, each.p, each.noise)
            if call not in twins:
                masks = (each.mask(self.count, window, 0, offset, 0.5) for offset in probes)
                digest = hashlib.sha1(b"".join(mask.tobytes() for mask in masks)).digest()
                twins[call] = digest, each.dtype == "float64", each.p, bool(each.kernel)
            groups.setdefault(twins[call], []).append(each)
        return list(groups.values())

    def _differences(
        self, candidate: Candidate, window: Window, offsets: Array, advance: Progress
    ) -> Array:
        seen, known = (_packed(bits[window[0] : window[1]]) for bits in (self.kept, self.known))
        call = candidate.call(self.count, window, self.seed, 0)
        counts = np.empty(offsets.size, np.int64)
        step = max(1, (1 << 21) // seen.size)
        for begin in range(0, offsets.size, step):
            some, results = offsets[begin : begin + step], counts[begin : begin + step]
            _core.count_differences(*call, seen, known, some.view(np.uint8), results.view(np.uint8))
            advance(some.size / offsets.size)
        return counts

    def _best(
        self, trials: Sequence[tuple[Sequence[Candidate], Array]], window: Window, advance: Progress
    ) -> list[tuple[Sequence[Candidate], Array, Array]]:
        """Return each group with the offsets that fit exactly or nearly, and their differences."""
        work = [
            (group, offsets) for some, offsets in trials for group in self._groups(some, window)
        ]
        scored = []
        for group, offsets in work:
            counts = self._differences(
                group[0], window, offsets, lambda part: advance(part / len(work))
            )
            order = np.argsort(counts)[: max(_RUNNERS_UP, np.count_nonzero(counts == 0))]
            scored.append((group, offsets[order], counts[order]))
        leaders = np.sort(np.concatenate([counts for _, _, counts in scored]))[:_RUNNERS_UP]
        cutoff = min(leaders[-1], 2 * leaders[0] + _SLACK)
        return [
            (group, offsets[counts <= cutoff], counts[counts <= cutoff])
            for group, offsets, counts in scored
            if counts[0] <= cutoff
        ]

    def run(
        self, some: Sequence[Candidate], first: int, tries: int, advance: Progress
    ) -> list[Fit]:
        """Return the best fits among `tries` offsets from `first`. `advance` gets shares of 1."""
        fits: list[Fit] = []
        for done in range(0, tries, _BATCH):
            count = min(_BATCH, tries - done)
            share = functools.partial(_scaled, advance, count / tries)
            fits += self._run_batch(some, first, range(done, done + count), share)
            least = min(fit.differences for fit in fits)
            fits = [fit for fit in fits if fit.differences == least]
        return fits

    def _run_batch(
        self, some: Sequence[Candidate], first: int, tries: range, advance: Progress
    ) -> list[Fit]:
        trials: list[tuple[Sequence[Candidate], Array]] = []
        for step, of_kind in (
            (1, [c for c in some if not c.kernel]),
            (4, [c for c in some if c.kernel]),
        ):
            if of_kind:
                steps = np.arange(tries.start, tries.stop, dtype=np.uint64) * np.uint64(step)
                trials.append((of_kind, steps + np.uint64(first - first % step)))
        windows = list(self._windows())
        best = []
        for k, window in enumerate(windows):
            share = 1 if len(windows) == 1 else 0.9 if k == 0 else 0.1 / (len(windows) - 1)
            best = self._best(trials, window, functools.partial(_scaled, advance, share))
            trials = [(group, offsets) for group, offsets, _ in best]
        least = min(int(counts[0]) for _, _, counts in best)
        return [
            Fit(group, int(offset), least)
            for group, offsets, counts in best
            for offset in offsets[counts == least]
        ]

    def differing(self, fit: Fit) -> Bits:
        """Return where a fit's mask is not the observed one."""
        bits = fit.candidates[0].mask(self.count, (0, self.count), self.seed, fit.offset)
        expected = np.unpackbits(bits, count=self.count, bitorder="little").view(np.bool_)
        result: Bits = (expected != self.kept) & self.known
        return result


def _scaled(advance: Progress, share: float, part: float) -> None:
    advance(share * part)
