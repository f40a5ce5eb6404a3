"""Attention's arguments, and their only checker."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedice import _arguments
from samedice.torch._base.tensors import (
    as_autocast,
    check_dense,
    check_floating,
)


class Call(NamedTuple):
    """Checked arguments, as autocast leaves them."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    p: float
    diagonal: int | None
    scale: float
    enable_gqa: bool
    shape: tuple[int, ...]  # of the weights
    batch: tuple[int, ...]  # the result's batch and heads, to which the values may add


def _broadcast(shapes: dict[str, list[int]]) -> tuple[int, ...]:
    rank = max([len(each) for each in shapes.values()])
    found = [1] * rank
    for shape in shapes.values():
        for axis, size in enumerate(shape, rank - len(shape)):
            if size != 1 and found[axis] != 1 and found[axis] != size:
                given = ", ".join(f"{name} has {list(each)}" for name, each in shapes.items())
                raise ValueError(f"the batches and heads must broadcast, but {given}")
            found[axis] = found[axis] if size == 1 else size
    return tuple(found)


def _shapes(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    tensors, least = {"query": query, "key": key, "value": value}, 3 if enable_gqa else 2
    batches = {}
    for name, tensor in tensors.items():
        if tensor.dim() < least:
            raise ValueError(f"{name} has {tensor.dim()} dimensions; it needs at least {least}")
        if tensor.dtype != query.dtype:
            raise TypeError(f"{name} is {tensor.dtype}; it must be the query's, {query.dtype}")
        if tensor.device != query.device:
            raise ValueError(f"{name} is on {tensor.device}; it must be on {query.device}")
        batches[name] = list(tensor.shape[:-2])
        if enable_gqa and tensor.shape[-3] != query.shape[-3]:
            if tensor.shape[-3] == 0 or query.shape[-3] % tensor.shape[-3]:
                raise ValueError(
                    f"{name} has {tensor.shape[-3]} heads; they must divide the query's "
                    f"{query.shape[-3]}"
                )
            batches[name][-1] = query.shape[-3]
    if key.shape[-1] != query.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"key has shape {list(key.shape)}; it must end in [{value.shape[-2]}, "
            f"{query.shape[-1]}]: the value's length and the query's features"
        )
    batch = _broadcast({"query": batches["query"], "key": batches["key"]})
    return (*batch, query.shape[-2], key.shape[-2]), _broadcast(batches)


def _checked_mask(mask: Any, query: Tensor, shape: tuple[int, ...]) -> Tensor:
    check_dense("attn_mask", mask)
    mask = as_autocast(mask)
    if mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise TypeError(f"attn_mask is {mask.dtype}; it must be bool, float32 or {query.dtype}")
    if mask.device != query.device:
        raise ValueError(f"attn_mask is on {mask.device}; it must be on {query.device}")
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    if mask.dim() > len(shape) or any(size != 1 and size != wanted for size, wanted in pairs):
        raise ValueError(
            f"attn_mask has shape {list(mask.shape)}; it must broadcast to {list(shape)}"
        )
    return mask


def check(
    query: Any, key: Any, value: Any, mask: Any, p: Any, is_causal: Any, scale: Any, enable_gqa: Any
) -> Call:
    """Refuse what PyTorch's attention refuses."""
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        check_floating(name, tensor)
    for name, flag in (("is_causal", is_causal), ("enable_gqa", enable_gqa)):
        if not isinstance(flag, bool):
            raise TypeError(f"{name} is {flag!r}; it must be True or False")
    query, key, value = as_autocast(query), as_autocast(key), as_autocast(value)
    shape, batch = _shapes(query, key, value, enable_gqa)
    diagonal = 0 if is_causal else None
    if is_causal and mask is not None:
        raise ValueError("attn_mask is given with is_causal=True; one of them must be left out")
    if type(mask).__name__ == "CausalBias":
        lower_right = mask.variant.name == "LOWER_RIGHT" and mask.seq_len_q != mask.seq_len_kv
        if lower_right and (mask.seq_len_q, mask.seq_len_kv) != shape[-2:]:
            raise ValueError(
                f"attn_mask is for {mask.seq_len_q} queries and {mask.seq_len_kv} keys; it must be "
                f"for {shape[-2]} and {shape[-1]}"
            )
        mask, diagonal = None, shape[-1] - shape[-2] if lower_right else 0
    elif mask is not None:
        mask = _checked_mask(mask, query, shape)
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    p, scale = _arguments.probability("dropout_p", p), _arguments.number("scale", scale)
    return Call(query, key, value, mask, p, diagonal, scale, enable_gqa, shape, batch)
