"""Attention with samedice's dropout.

With dropout, PyTorch's CPU attention is unfused too, but it runs in C++, out of Python's reach.
"""

import math

import torch
from torch import Tensor

from samedice.torch import _tensors
from samedice.torch._dropout import dropout


def _additive_mask(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the mask to add to the scores, and the queries that may attend to nothing."""
    if mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, -math.inf)
    # Their softmax would be NaN. Finding them in the mask is cheaper than in the scores.
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return mask.masked_fill(blind, 0), blind


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """Compute `scaled_dot_product_attention` in float32 or wider, like PyTorch's math back end."""
    kind = query.device.type
    dtype = query.dtype
    if torch.is_autocast_enabled(kind) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(kind)
    wide = _tensors.wide_dtype(dtype)
    query, key, value = (tensor.to(dtype).to(wide) for tensor in (query, key, value))
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])

    bias = blind = None
    if is_causal:
        size = (query.shape[-2], key.shape[-2])
        bias = torch.full(size, -math.inf, dtype=wide, device=query.device).triu_(1)
    elif attn_mask is not None:
        bias, blind = _additive_mask(attn_mask, wide)

    with torch.autocast(kind, enabled=False):
        scores = (query * scale) @ key.mT
        if bias is not None:
            scores = scores + bias if _tensors.is_transformed() else scores.add_(bias)
        out = dropout(scores.softmax(-1), dropout_p) @ value
    return (out if blind is None else out.masked_fill(blind, 0)).to(dtype)
