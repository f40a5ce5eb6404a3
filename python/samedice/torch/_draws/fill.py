"""Fills a tensor without autograd: in place where the kernels can, and else by way of a twin."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from samedice import _core
from samedice._distributions import BernoulliEach, Draw, Normal, Uniform
from samedice._profile import Shard, shard_lists
from samedice.torch._base import cuda as _cuda
from samedice.torch._base import shards as _distributed
from samedice.torch._base import tensors as _tensors
from samedice.torch._draws import generators as _generators


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _as_real(tensor: Tensor, draw: Draw, shard: Shard | None) -> tuple[Tensor, Draw, Shard | None]:
    """Draw the two parts of complex numbers as PyTorch does."""
    if isinstance(draw, Normal):
        draw = Normal(draw.mean, draw.std / math.sqrt(2))
    if shard is not None:
        shard = Shard((*shard.global_shape, 2), (*shard.origin, 0))
    return torch.view_as_real(tensor), draw, shard


def _where_drawn(tensor: Tensor) -> torch.device:
    return tensor.device if _tensors.has_kernels(tensor) else torch.device("cpu")


def _twin(tensor: Tensor, dtype: torch.dtype, same_order: bool) -> Tensor:
    order = list(range(tensor.dim()))
    if same_order:
        order.sort(key=lambda axis: -tensor.stride()[axis])
    device = _where_drawn(tensor)
    return _tensors.fresh(torch.empty_permuted(tensor.shape, order, dtype=dtype, device=device))


def _with_probabilities(p: Any, tensor: Any) -> Draw:
    _tensors.check_floating("p", p)
    if _distributed.is_distributed(p) != _distributed.is_distributed(tensor):
        raise TypeError("one of p and the result is a DTensor; both must be, or neither")
    if _distributed.is_distributed(p):
        p = p.expand(tensor.shape).redistribute(placements=tensor.placements).to_local()
        tensor = tensor.to_local()
    near = p.to(_where_drawn(tensor)).detach().resolve_neg()
    try:
        near = near.expand(tensor.shape)
    except RuntimeError:
        message = f"p has shape {list(p.shape)}; it must broadcast to {list(tensor.shape)}"
        raise ValueError(message) from None
    return BernoulliEach(_tensors.capsule(near))


def fill(
    tensor: Tensor,
    draw: Draw | Tensor,
    profile: str,
    position: _generators.Position,
    shard: Shard | None = None,
) -> int:
    """Fill any dense tensor, and return the offset's increment.

    A tensor as `draw` holds Bernoulli probabilities.
    """
    if isinstance(draw, Tensor):
        draw = _with_probabilities(draw, tensor)
    if _distributed.is_distributed(tensor):
        if shard is not None:
            raise ValueError("shard was given for a DTensor, which knows its own")
        if not _distributed.is_held_here(tensor):
            return 0
        shard = _distributed.shard_of(tensor)
        tensor = tensor.to_local()  # type: ignore[attr-defined]
    if tensor.is_complex() and isinstance(draw, Uniform | Normal):
        tensor, draw, shard = _as_real(tensor, draw, shard)

    global_shape, origin = shard_lists(shard)

    def into(out: Tensor) -> int:
        seed, offset, state = _generators.for_kernel(position, out)
        options = _core.RandomOptions(profile, global_shape, origin, seed, offset)
        return draw.into(_tensors.capsule(out), _cuda.placed(options, out, state))

    drawn_as = draw.storage_type(_name(tensor.dtype), profile, global_shape or tensor.shape)
    fits = tensor.dim() <= _tensors.MAX_RANK
    if fits and drawn_as == _name(tensor.dtype) and _tensors.is_direct(tensor):
        return into(tensor)

    follows_memory = shard is None and _core.Profile.named(profile).family == "cuda"
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        twin = _twin(tensor, getattr(torch, drawn_as), follows_memory)
        flat = twin if fits or shard else twin.as_strided((twin.numel(),), (1,))
        increment = into(flat)
        if twin.is_cuda and tensor.dtype == torch.bool and isinstance(draw, BernoulliEach):
            # The kernel marks a bad probability with 255, which a bool would pass off as True.
            torch._assert_async((twin <= 1).all(), "every element of p must be in [0, 1]")
    tensor.copy_(twin)
    return increment
