"""Memory for the operators' large results, without the page faults of a fresh allocation."""

import torch
from torch import Tensor

from samedice import _arguments, _core
from samedice.torch._base import tensors as _tensors

_SMALLEST_CACHED = 1 << 20
_DEFAULT_LIMIT = 256 << 20
_limit = 0


def set_cache_limit(limit: int = _DEFAULT_LIMIT) -> None:
    """Free the memory that is kept for reuse, and set how much may be kept from now on.

    When a CPU result of 1 MiB or more is freed, its memory is kept for the next of the same size,
    which saves the system from clearing it. At most two blocks are kept, and a result of another
    size frees them. The storage of such a result cannot be resized.

    Args:
        limit: In bytes. With 0, all results come from PyTorch's allocator.
    """
    global _limit  # noqa: PLW0603
    _limit = _arguments.integer("limit", limit, 0)
    _core.reset_output_cache(_limit)


set_cache_limit()


def empty_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Do what `torch.empty_like` does, for a plain floating tensor."""
    size = tensor.nbytes if dtype is None else tensor.numel() * dtype.itemsize
    if size < _SMALLEST_CACHED or not tensor.is_cpu:
        return torch.empty_like(tensor, dtype=dtype)
    if size > _limit:
        return _tensors.fresh(torch.empty_like(tensor, dtype=dtype))
    like = torch.empty_like(tensor, dtype=dtype, device="meta")
    return torch.from_dlpack(
        _core.new_output(_tensors.layout(like.dtype, like.shape, like.stride()))
    )
