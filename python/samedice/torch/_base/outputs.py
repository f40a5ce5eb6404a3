"""Memory for large CPU tensors, without the page faults of a fresh allocation.

The system clears fresh pages more slowly than the kernels fill them. So the last few storages are
remembered, and used again once nothing else refers to them. They are PyTorch's own, and so can be
resized, shared and cloned like any other.
"""

import threading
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
_blocks: list[_Block] = []  # the oldest first
_in_use = threading.Lock()  # never waited for, since that could hang a forked child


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


def _reused(like: Tensor, dtype: torch.dtype, size: int, purpose: Purpose) -> Tensor | None:
    for block in _blocks:
        if block.purpose == purpose and internals.is_unused(block):
            storage = block.storage
            roomy = size <= storage.nbytes() if purpose == "logits" else size == storage.nbytes()
            if roomy and storage.resizable() and not storage.is_shared():
                dense = like if like.is_contiguous() else torch.empty_like(like, device="meta")
                return like.new_empty(0, dtype=dtype).set_(storage, 0, like.shape, dense.stride())
    return None


def _keep(new: _Block) -> None:
    size = new.storage.nbytes()
    own = [old for old in _blocks if old.purpose == new.purpose and old.storage.nbytes() == size]
    kept = [each for each in _blocks if each.purpose != new.purpose]
    kept += [*own, new][-_MOST_BLOCKS[new.purpose] :]
    while sum(each.storage.nbytes() for each in kept) > _limit:
        del kept[0]
    _blocks[:] = kept


def empty_like(
    tensor: Tensor, dtype: torch.dtype | None = None, purpose: Purpose = "result"
) -> Tensor:
    """Do what `torch.empty_like` does, for a plain floating tensor."""
    dtype = dtype or tensor.dtype
    size = tensor.numel() * dtype.itemsize
    if size < _SMALLEST_KEPT or not tensor.is_cpu:
        return torch.empty_like(tensor, dtype=dtype)
    if size > _limit or not _in_use.acquire(blocking=False):
        return fresh(torch.empty_like(tensor, dtype=dtype))
    try:
        out = _reused(tensor, dtype, size, purpose)
        if out is None:
            out = fresh(torch.empty_like(tensor, dtype=dtype))
            _keep(_Block(purpose, out.untyped_storage()))
        return out
    finally:
        _in_use.release()
