"""Attention with samedice's dropout.

With dropout, PyTorch's CPU attention is unfused too, but it runs in C++, out of Python's reach.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import routing
from samedice.torch._base.tensors import MAX_RANK, PLAIN_TYPES, apply, is_direct, wide_dtype
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import dropout_ops as ops
from samedice.torch._draws import generators
from samedice.torch._draws.dropout_kernels import Spec
from samedice.torch._draws.generators import Sealed
from samedice.torch._dropout import dropout

# Narrower bands skip more, but their matrix products are less efficient.
_LEAST_BAND = 128
_MOST_BANDS = 8
_Product = Callable[[Tensor, Tensor, Spec], Tensor]  # dropout(weights) @ value, all at one position


class _DroppedProduct(torch.autograd.Function):
    """`dropout(weights) @ value`, which masks the weights again in backward instead of saving them.

    Softmax keeps the weights anyway, so this halves what attention holds for backward.
    """

    @staticmethod
    def forward(ctx: Any, weights: Tensor, value: Tensor, sealed: Sealed, spec: Spec) -> Tensor:
        dropped, mask = kernels.forward(weights, sealed.position, spec, save_mask=True)
        ctx.save_for_backward(weights, value, mask)
        ctx.spec = spec
        return dropped @ value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weights, value, mask = ctx.saved_tensors
        grad_weights = grad_value = None
        if ctx.needs_input_grad[1]:
            # Portable dropout is the same function in both directions.
            grad_value = ops.input_gradient(weights, mask, ctx.spec).mT @ grad
        if ctx.needs_input_grad[0]:
            grad_dropped = (grad @ value.mT).sum_to_size(weights.shape)
            grad_weights = ops.input_gradient(grad_dropped, mask, ctx.spec)
        return grad_weights, grad_value, None, None


def _weights(query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    scores = query @ key.mT
    if bias is not None:
        # Under a mode, selective checkpointing may have saved the product, and would add it twice.
        scores = scores.add_(bias) if is_direct(scores, bias) else scores + bias
    blind = (scores.detach() == -math.inf).all(-1, keepdim=True)  # whose softmax would be NaN
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _direct_product() -> _Product:
    sealed = Sealed(generators.draw(torch.default_generator, 1))
    return lambda weights, value, spec: apply(_DroppedProduct, weights, value, sealed, spec)


def _compiled_product(device: torch.device) -> _Product:
    state = generators.draw_state(device, "portable")
    return lambda weights, value, spec: ops.dropout(weights, state, spec, True) @ value


def _compiles_in_bands(*tensors: Tensor) -> bool:
    """Tell whether these are being compiled for fixed lengths. Bands would fix symbolic ones."""
    if not torch.compiler.is_dynamo_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value  # noqa: PLC0415 (slow)

    return all(type(t) in PLAIN_TYPES and has_static_value(t.shape[-2]) for t in tensors)


def _attend_in_bands(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    p: float,
    is_causal: bool,
    product: _Product,
) -> Tensor:
    """Attend with plain CPU tensors. Causal attention skips most of the keys that it may not see.

    It takes the queries in bands. Each band is a shard of the weights, so the mask is the whole's.
    """
    queries, keys = query.shape[-2], key.shape[-2]
    band = max(_LEAST_BAND, math.ceil(queries / _MOST_BANDS)) if is_causal else queries
    if bias is None or band >= queries:
        return product(_weights(query, key, bias), value, Spec(p, "portable", 0, False, None, None))

    parts = []
    for index, rows in enumerate(query.split(band, -2)):
        start, end = index * band, (index + 1) * band
        weights = _weights(rows, key[..., :end, :], bias[start:end, :end])
        batch = weights.shape[:-2]
        origin = (*[0] * len(batch), start, 0)
        spec = Spec(p, "portable", 0, False, (*batch, queries, keys), origin)
        parts.append(product(weights, value[..., :end, :], spec))
    return torch.cat(parts, -2)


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
    wide = wide_dtype(dtype)
    query, key, value = (tensor.to(dtype).to(wide) for tensor in (query, key, value))
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], -3)
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])

    bias = None
    if is_causal:
        size = (query.shape[-2], key.shape[-2])
        bias = torch.full(size, -math.inf, dtype=wide, device=query.device).triu_(1)
    elif attn_mask is not None and attn_mask.dtype == torch.bool:
        bias = torch.zeros_like(attn_mask, dtype=wide).masked_fill(~attn_mask, -math.inf)
    elif attn_mask is not None:
        bias = attn_mask.to(dtype) if torch.is_autocast_enabled(kind) else attn_mask

    with torch.autocast(kind, enabled=False):
        query, key = query * scale, key.clone()  # the caller may change them before backward
        product = None
        if max(query.dim(), key.dim()) <= MAX_RANK and routing.active_replay() is None:
            if is_direct(query, key, value, bias):
                product = _direct_product()
            elif is_causal and _compiles_in_bands(query, key, value):
                product = _compiled_product(query.device)
        if product is not None:
            out = _attend_in_bands(query, key, value, bias, float(dropout_p), is_causal, product)
        else:
            out = dropout(_weights(query, key, bias), dropout_p) @ value
    return out.to(dtype)
