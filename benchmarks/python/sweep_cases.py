"""What the sweep's cases are made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

Step = Callable[[], object]

# In these orders, so that each is next to the one most like it.
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
# Steps of 2 at most: a call's fixed cost alone then never makes a neighbour 3 times slower.
SIZES = [*(1 << k for k in range(27)), 10**8]
LEAST_ELEMENTS = 32_000  # up to here PyTorch may be faster
MILLION = (1 << 20,)
LAYOUTS = [
    ("contiguous", (1024, 1024)),
    ("misaligned", (1024, 1024)),
    ("contiguous", (1023, 1025)),
    ("transposed", (1023, 1025)),
    ("transposed", (1024, 1024)),
    ("transposed", (16, 8, 128, 64)),
    ("channels-last", (8, 64, 56, 56)),
    ("channels-last", (64, 512, 7, 7)),
    ("channels-last", (8, 3, 224, 224)),
]
WIDTHS = [1, 2, 3, 8, 17, 64, 257, 1024, 16384, 1 << 17, 1 << 19]


@dataclass(frozen=True)
class Case:
    """One point of the sweep."""

    label: str
    elements: int
    # Checks our result, then returns our step and PyTorch's.
    set_up: Callable[[], tuple[Step, Step]]
    # False where a replay profile forces the work, or the input is neither contiguous nor permuted.
    judged: bool = True


@dataclass(frozen=True)
class Series:
    """Cases that differ in one respect. Each is compared with the one before and the one after."""

    name: str
    cases: Iterable[Case]


def laid_out(values: Tensor, layout: str) -> Tensor:
    """Return the values as "contiguous", "misaligned", "transposed" or "channels-last"."""
    if layout == "misaligned":
        return values.new_empty(values.numel() + 1)[1:].view(values.shape).copy_(values)
    if layout == "transposed":
        return values.mT.contiguous().mT
    if layout == "channels-last":
        return values.movedim(1, -1).contiguous().movedim(-1, 1)
    assert layout == "contiguous", layout
    return values.contiguous()
