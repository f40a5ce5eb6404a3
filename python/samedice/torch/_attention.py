"""Attention with samedice's dropout.

With dropout, PyTorch's CPU attention is unfused too, but it runs in C++, out of Python's reach.
"""

import math
from typing import Any

import torch
from torch import Tensor

from samedice.torch import _dropout_kernels as kernels
from samedice.torch import _generators, _routing, _tensors
from samedice.torch._dropout import dropout
from samedice.torch._dropout_ops import input_gradient


class _DroppedProduct(torch.autograd.Function):
    """`dropout(weights) @ value`, which masks the weights again in backward instead of saving them.

    Softmax keeps the weights anyway, so this halves what attention holds for backward.
    """

    @staticmethod
    def forward(ctx: Any, weights: Tensor, value: Tensor, p: float) -> Tensor:
        ctx.spec = kernels.Spec(p, "portable", 0, False, None, None)
        mask = kernels.empty_mask(weights.shape, 0)
        ctx.save_for_backward(weights, value, mask)
        seed, offset = _generators.draw(torch.default_generator, 1)
        return kernels.forward_cpu(weights, seed, offset, ctx.spec, mask) @ value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        weights, value, mask = ctx.saved_tensors
        grad_weights = grad_value = None
        if ctx.needs_input_grad[1]:
            # Portable dropout is the same function in both directions.
            grad_value = input_gradient(weights, mask, ctx.spec).mT @ grad
        if ctx.needs_input_grad[0]:
            grad_dropped = (grad @ value.mT).sum_to_size(weights.shape)
            grad_weights = input_gradient(grad_dropped, mask, ctx.spec)
        return grad_weights, grad_value, None


def _dropped_product(weights: Tensor, value: Tensor, p: float) -> Tensor:
    direct = _tensors.is_direct(weights, value) and weights.dim() <= _tensors.MAX_RANK
    if direct and _routing.random_source() is None:
        return _DroppedProduct.apply(weights, value, p)
    return dropout(weights, p) @ value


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
        weights = scores.softmax(-1)
        del scores
        out = _dropped_product(weights, value, dropout_p)
    return (out if blind is None else out.masked_fill(blind, 0)).to(dtype)
