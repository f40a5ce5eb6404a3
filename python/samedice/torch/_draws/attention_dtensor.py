"""Attention on DTensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import tensor as dtensor

from samedice._profile import Shard
from samedice.torch._base import shards
from samedice.torch._base.tensors import (
    is_dtensor,
)
from samedice.torch._draws import generators
from samedice.torch._draws.attention_call import Call
from samedice.torch._draws.dice import Dice


def run(call: Call, dice: Dice, attend: Callable[[Call, Dice, Shard], Tensor]) -> Tensor:
    """Give each rank's batches, heads and queries their part of the whole tensor's mask."""
    query: Any = call.query
    rank = len(call.shape)
    if not all(is_dtensor(each) and each.dim() == rank for each in call[:3]):
        raise TypeError("query, key and value must all be DTensors of one rank, or none of them")
    if call.batch != call.shape[:-2]:
        raise ValueError(
            f"value has shape {list(call.value.shape)}; a DTensor's must fit the key's"
        )
    mesh = query.device_mesh
    query = query.expand(*call.shape[:-1], -1)
    axes = [each.dim % rank if type(each) is dtensor.Shard else rank for each in query.placements]
    split = [axis if axis < rank - 1 else None for axis in axes]
    placements: list[Any] = [dtensor.Replicate() if k is None else dtensor.Shard(k) for k in split]
    query = query.redistribute(placements=placements)
    shape = *call.shape[:-1], call.value.shape[-1]
    if not shards.is_held_here(query):
        return dtensor.empty(shape, dtype=query.dtype, device_mesh=mesh, placements=placements)
    place, local = shards.shard_of(query), query.to_local()

    def beside(tensor: Any, has_queries: bool) -> Tensor:
        """Split it where the query is split, if it has that axis."""
        tensor = tensor if is_dtensor(tensor) else dtensor.DTensor.from_local(tensor, mesh)
        tensor = tensor[(None,) * (rank - tensor.dim())]
        own, summed = list(placements), list(placements)
        for k, axis in enumerate(split):
            if axis is not None and (
                tensor.shape[axis] != shape[axis] or (axis == rank - 2 and not has_queries)
            ):
                own[k], summed[k] = dtensor.Replicate(), dtensor.Partial()
        part = tensor.redistribute(placements=own).to_local(grad_placements=summed)
        if rank - 3 in split and 1 < tensor.shape[-3] < shape[-3]:  # grouped heads
            part = part.repeat_interleave(shape[-3] // tensor.shape[-3], -3)
            part = part.narrow(-3, place.origin[-3], local.shape[-3])
        return part

    if dice.source is None and not dice.seeded and call.p > 0:
        dice = dice._replace(position=generators.agreed(query, dice.position, dice.profile))
    keys = call.shape[-1]
    block = call._replace(
        query=local,
        key=beside(call.key, False),
        value=beside(call.value, False),
        mask=None if call.mask is None else beside(call.mask, True),
        shape=(*local.shape[:-1], keys),
        batch=tuple(local.shape[:-2]),
    )
    out = attend(block, dice, Shard(call.shape, place.origin))
    order = sorted(range(rank), key=lambda axis: -out.stride()[axis])
    stride = torch.empty_permuted(shape, order, device="meta").stride()
    return dtensor.DTensor.from_local(out, mesh, placements, shape=torch.Size(shape), stride=stride)
