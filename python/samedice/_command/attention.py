"""The dropout masks of PyTorch's fused attention kernels, which are the same on every GPU."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from samedice import _core
from samedice._arrays import Array
from samedice._command.search import Bits, Candidate, Search, Window
from samedice._profile import Profile

# Each kernel's least compute capability, and its description.
KERNELS = {
    "flash": ((8, 0), "the flash kernel of scaled_dot_product_attention"),
    "efficient": ((5, 0), "the memory-efficient kernel of scaled_dot_product_attention"),
}


def block_call(
    kernel: str,
    p: float,
    whole: Sequence[int],
    origin: Sequence[int],
    shape: Sequence[int],
    *at: int,
) -> tuple[_core.Layout, _core.SoftmaxDropoutOptions]:
    """Describe the dropout of a block of weights. `at` is the seed and the offset."""
    block, weights = (_core.Layout("float32", each, [0] * len(each)) for each in (shape, whole))
    chosen = _core.AttentionKernel[kernel]
    return block, _core.SoftmaxDropoutOptions(p, "portable", chosen, weights, origin, None, *at)


def packed_mask(count: int, block: _core.Layout, options: _core.SoftmaxDropoutOptions) -> Array:
    """Draw the mask of a block of `count` weights."""
    bits = np.empty((count + 127) // 128 * 16, np.uint8)
    _core.softmax_dropout_mask(block, bits, options)
    return bits


@dataclass(frozen=True)
class _Fused(Candidate):
    """Its `profile` names the kernel. A window holds whole rows of one head, or whole heads."""

    shape: tuple[int, ...] = ()  # heads of the whole batch, queries and keys

    def call(
        self, count: int, window: Window, seed: int, offset: int, p: float | None = None
    ) -> tuple[_core.Layout, _core.SoftmaxDropoutOptions]:
        _, queries, keys = self.shape
        rows = (window[1] - window[0]) // keys
        origin = *divmod(window[0] // keys, queries), 0
        block = max(rows // queries, 1), min(rows, queries), keys
        chance = self.p if p is None else p
        return block_call(self.profile, chance, self.shape, origin, block, seed, offset)

    def mask(
        self, count: int, window: Window, seed: int, offset: int, p: float | None = None
    ) -> Array:
        return packed_mask(window[1] - window[0], *self.call(count, window, seed, offset, p))


class AttentionSearch(Search):
    """An observed mask of weights with the shape (batch, heads, queries, keys)."""

    def __init__(self, kept: Bits, known: Bits, p: float, seed: int) -> None:
        super().__init__(kept.ravel(), known.ravel(), p, seed)
        self._shape, self._p = (math.prod(kept.shape[:2]), *kept.shape[2:]), p

    def candidates(self, names: Sequence[str]) -> list[Candidate]:
        """List the fused kernels that these profiles have."""
        return [
            _Fused(name, text, kernel, "float32", self._p, shape=self._shape)
            for name in names
            for kernel, (least, text) in KERNELS.items()
            if Profile(name).family == "cuda" and (Profile(name).capability or least) >= least
        ]

    def _windows(self) -> Iterator[Window]:
        heads, queries, keys = self._shape
        # Causal attention knows most of a head's last rows.
        rows = -(-256 // keys)
        while rows < queries:
            yield (queries - rows) * keys, queries * keys
            rows *= 16
        some = -(-256 // (queries * keys))
        while some < heads:
            yield 0, some * queries * keys
            some *= 16
        yield 0, self.count
