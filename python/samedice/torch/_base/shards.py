"""Finds which block of a DTensor this rank holds, so that it draws the whole tensor's numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samedice._profile import Shard


def _block_placements(tensor: Any) -> tuple[Any, ...]:
    """Return the nearest placements under which each rank holds one block of finished values."""
    from torch.distributed import tensor as dtensor  # noqa: PLC0415 (loaded by now)

    return tuple(
        each if type(each) is dtensor.Shard else dtensor.Replicate() for each in tensor.placements
    )


def shard_of(tensor: Any) -> Shard:
    """Return the place of a DTensor's local tensor."""
    if _block_placements(tensor) != tuple(tensor.placements):
        raise ValueError(
            f"the DTensor has placements {tensor.placements}; to be filled in place it must have "
            "only Shard and Replicate"
        )
    sizes = list(tensor.shape)
    origin = [0] * len(sizes)
    mesh = tensor.device_mesh
    for parts, index, each in zip(
        mesh.shape, mesh.get_coordinate(), tensor.placements, strict=True
    ):
        if each.is_shard():  # as torch.chunk splits
            chunk = -(-sizes[each.dim] // parts)
            start = min(index * chunk, sizes[each.dim])
            origin[each.dim] += start
            sizes[each.dim] = min(chunk, sizes[each.dim] - start)
    local = list(tensor.to_local().shape)
    if local != sizes:
        raise ValueError(
            f"the DTensor of shape {list(tensor.shape)} has a local shape of {local}; its "
            f"placements say {sizes}. For uneven shards, give DTensor.from_local the shape."
        )
    return Shard(tuple(tensor.shape), origin)


def is_held_here(tensor: Any) -> bool:
    """Tell whether this rank is in the DTensor's mesh."""
    return tensor.device_mesh.get_coordinate() is not None


def map_blocks(function: Callable[[Tensor, Shard], Tensor], tensor: Any) -> Tensor:
    """Apply a differentiable function that keeps the shape to each rank's block."""
    placements = _block_placements(tensor)
    if placements != tuple(tensor.placements):
        tensor = tensor.redistribute(placements=placements)
    result: Tensor = type(tensor).from_local(
        function(tensor.to_local(), shard_of(tensor)),
        tensor.device_mesh,
        placements,
        shape=tensor.shape,
        stride=torch.empty_like(
            torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
        ).stride(),
    )
    return result
