"""Fills a tensor without autograd: in place where the kernels can, and else by way of a twin."""

import math
from typing import Any

import torch
from torch import Tensor

from samedice import _core
from samedice._distributions import BernoulliEach, Draw, Normal, Uniform
from samedice._profile import Profile, Shard, shard_lists
from samedice.torch._base import cuda, internals, routing, shards
from samedice.torch._base.tensors import (
    MAX_RANK,
    capsule,
    check_floating,
    fresh,
    has_kernels,
    is_direct,
    is_dtensor,
)
from samedice.torch._draws import dice, generators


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
    return tensor.device if has_kernels(tensor) else torch.device("cpu")


def _twin(tensor: Tensor, dtype: torch.dtype, same_order: bool) -> Tensor:
    order = list(range(tensor.dim()))
    if same_order:
        order.sort(key=lambda axis: -tensor.stride()[axis])
    device = _where_drawn(tensor)
    return fresh(torch.empty_permuted(tensor.shape, order, dtype=dtype, device=device))


def _with_probabilities(p: Any, tensor: Any) -> Draw:
    check_floating("p", p)
    if is_dtensor(p) != is_dtensor(tensor):
        raise TypeError("one of p and the result is a DTensor; both must be, or neither")
    if is_dtensor(p):
        p = p.expand(tensor.shape).redistribute(placements=tensor.placements).to_local()
        tensor = tensor.to_local()
    near = p.to(_where_drawn(tensor)).detach().resolve_neg()
    try:
        near = near.expand(tensor.shape)
    except RuntimeError:
        message = f"p has shape {list(p.shape)}; it must broadcast to {list(tensor.shape)}"
        raise ValueError(message) from None
    return BernoulliEach(capsule(near))


def fill(
    tensor: Tensor,
    draw: Draw | Tensor,
    profile: str,
    position: generators.Position,
    shard: Shard | None = None,
) -> int:
    """Fill any dense tensor, and return the offset's increment.

    A tensor as `draw` holds Bernoulli probabilities.
    """
    if isinstance(draw, Tensor):
        draw = _with_probabilities(draw, tensor)
    if is_dtensor(tensor):
        if shard is not None:
            raise ValueError("shard was given for a DTensor, which knows its own")
        if not shards.is_held_here(tensor):
            return 0
        shard = shards.shard_of(tensor)
        tensor = tensor.to_local()  # type: ignore[attr-defined]
    if tensor.is_complex() and isinstance(draw, Uniform | Normal):
        tensor, draw, shard = _as_real(tensor, draw, shard)

    global_shape, origin = shard_lists(shard)

    def into(out: Tensor) -> int:
        seed, offset, state = generators.for_kernel(position, out)
        options = _core.RandomOptions(profile, global_shape, origin, seed, offset)
        return draw.into(capsule(out), cuda.placed(options, out, state))

    drawn_as = draw.storage_type(_name(tensor.dtype), profile, global_shape or tensor.shape)
    fits = tensor.dim() <= MAX_RANK
    if fits and drawn_as == _name(tensor.dtype) and is_direct(tensor):
        increment = into(tensor)
        torch.autograd.graph.increment_version(tensor)
        return increment

    follows_memory = shard is None and _core.Profile.named(profile).family == "cuda"
    with internals.unwatched():
        twin = _twin(tensor, getattr(torch, drawn_as), follows_memory)
        flat = twin if fits or shard else twin.as_strided((twin.numel(),), (1,))
        increment = into(flat)
        if twin.is_cuda and tensor.dtype == torch.bool and isinstance(draw, BernoulliEach):
            # The kernel marks a bad probability with 255, which a bool would pass off as True.
            internals.assert_on_device((twin <= 1).all(), "every element of p must be in [0, 1]")
    tensor.copy_(twin)
    return increment


def fill_from(
    source: routing.RandomSource,
    tensor: Tensor,
    draw: Draw | Tensor,
    profile: str = "",
    shard: Shard | None = None,
) -> Tensor:
    """Fill a tensor from a replay's source, move that on, and return the tensor."""
    source.reserve(fill(tensor, draw, profile or source.profile, source.reserve(0), shard))
    return tensor


@torch.compiler.disable
def filled(
    tensor: Tensor,
    draw: Draw | Tensor,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Fill a tensor as a call with these options does, and return it."""
    name, position, source, seeded = dice.choose(seed, offset, profile, generator)
    if tensor.is_meta:
        return tensor
    with torch.no_grad():
        if source is not None:
            return fill_from(source, tensor, draw, name, shard)
        if is_dtensor(tensor) and not seeded:
            position = generators.agreed(tensor, position, name)
        elif position is None:
            position = generators.draw_default(tensor, name)
        fill(tensor, draw, name, position, shard)
    return tensor
