"""Memory for large CPU tensors, without the page faults of a fresh allocation.

The system clears fresh pages more slowly than the kernels fill them. So the last few storages are
remembered, and used again once nothing else refers to them. They are PyTorch's own, and so can be
resized, shared and cloned like any other.
"""

import contextlib
from collections import deque
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from samedice import _arguments
from samedice.torch._base import internals
from samedice.torch._base.tensors import fresh

Purpose = Literal["result", "logits", "sums"]
_MOST_BLOCKS = {"result": 2, "logits": 1, "sums": 1}  # of results, an output and a gradient
_SMALLEST_KEPT = 1 << 20
_DEFAULT_LIMIT = 256 << 20


class _Block(NamedTuple):
    purpose: Purpose
    storage: torch.UntypedStorage


_limit = _DEFAULT_LIMIT
_blocks: deque[_Block] = deque()  # the oldest first


def set_cache_limit(limit: int = _DEFAULT_LIMIT) -> None:
    """Free the memory that is kept for reuse, and set how much may be kept from now on.

    The memory of the last two CPU results of 1 MiB or more is kept for the next of the same size,
    and so is the fused loss's work space. That saves the system from clearing it.

    Args:
        limit: In bytes. With 0, nothing is kept.
    """
    global _limit  # noqa: PLW0603
    _limit = _arguments.integer("limit", limit, 0)
    _blocks.clear()


def _taken_blocks() -> list[_Block]:
    """Take the blocks out, so that no other thread can hand one out. A lock could hang a fork."""
    blocks = []
    with contextlib.suppress(IndexError):
        while True:
            blocks.append(_blocks.popleft())
    return blocks


def _fits(storage: torch.UntypedStorage, size: int, purpose: Purpose) -> bool:
    roomy = size <= storage.nbytes() if purpose == "logits" else size == storage.nbytes()
    return roomy and storage.resizable() and not storage.is_shared()


def empty_like(
    tensor: Tensor, dtype: torch.dtype | None = None, purpose: Purpose = "result"
) -> Tensor:
    """Do what `torch.empty_like` does, for a plain floating tensor."""
    size = tensor.numel() * (dtype or tensor.dtype).itemsize
    if size < _SMALLEST_KEPT or not tensor.is_cpu:
        return torch.empty_like(tensor, dtype=dtype)
    if size > _limit:
        return fresh(torch.empty_like(tensor, dtype=dtype))

    others = _taken_blocks()
    own = [
        each for each in others if each.purpose == purpose and _fits(each.storage, size, purpose)
    ]
    others = [each for each in others if each.purpose != purpose]
    if idle := next((each for each in own if internals.is_unused(each)), None):
        own = [each for each in own if each is not idle]
        like = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
        out = tensor.new_empty(0, dtype=dtype).set_(idle.storage, 0, like.shape, like.stride())
    else:
        out = fresh(torch.empty_like(tensor, dtype=dtype))
    kept = others + [*own, _Block(purpose, out.untyped_storage())][-_MOST_BLOCKS[purpose] :]
    while sum(each.storage.nbytes() for each in kept) > _limit:
        del kept[0]
    _blocks.extend(kept)
    return out
