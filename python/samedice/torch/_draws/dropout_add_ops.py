"""The fusion `dropout(input + bias) + residual`, with its autograd and its library operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice import _arguments, _core
from samedice.torch._base import internals, library, outputs
from samedice.torch._base.tensors import (
    MAX_RANK,
    apply,
    capsule,
    check_floating,
    has_kernels,
    is_direct,
    is_dtensor,
    wide_dtype,
)
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import dropout_ops as ops
from samedice.torch._draws import dropout_run, dropout_samples, generators
from samedice.torch._draws.dropout_kernels import Recipe, Spec
from samedice.torch._draws.generators import Position, Sealed


def run(
    input: Tensor,
    p: float,
    training: bool,
    bias: Tensor | None,
    residual: Tensor | None,
    **options: Any,
) -> Tensor:
    """Check the arguments of `dropout_add`, and pick a way to run it."""
    p = _arguments.probability("p", p)
    check_floating("input", input)
    _check_addend("bias", bias, input)
    _check_addend("residual", residual, input)
    if not training or p == 0 or not _can_fuse(input, bias, residual):
        out = dropout_run.run(
            input if bias is None else input + bias, p, training, False, **options
        )
        return out if residual is None else out + residual

    save_mask = options.pop("save_mask")
    spec, (name, position, source, _) = dropout_run.prepared(input, p, False, **options)
    if samples := dropout_run.samples_of(input, source, spec):
        out = dropout_samples.dropout(input if bias is None else input + bias, samples, spec)
        return out if residual is None else out + residual
    if bias is not None:
        if not input.is_contiguous() and kernels.family_of(spec.profile) == "cuda":
            # A GPU's mask depends on the layout, which must be the sum's.
            input = torch.empty_like(input + bias).copy_(input)
        dtype = _type_of_sum(input, bias)
        input, bias = input.to(dtype), bias.to(dtype)
    if residual is not None:
        residual = residual.to(_type_of_sum(input, residual))
    if source is not None:
        position = source.reserve(kernels.offset_increment(input, spec))
    if is_direct(input, bias, residual):
        if position is None:
            position = generators.draw_default(input, name)
        return apply(_DirectDropoutAdd, input, bias, residual, Sealed(position), spec, save_mask)
    if position is None:
        position = generators.draw_state(input.device, name)
    state = generators.as_state(position)
    return _dropout_add(input, bias, residual, state, bool(save_mask), *spec)[0]


def _check_addend(name: str, addend: Tensor | None, input: Tensor) -> None:
    if addend is None:
        return
    check_floating(name, addend)
    if addend.device != input.device:
        raise ValueError(f"{name} is on {addend.device}; it must be on {input.device}, like input")
    missing = input.dim() - addend.dim()
    if missing < 0 or any(
        size != input.shape[missing + axis] and size != 1 for axis, size in enumerate(addend.shape)
    ):
        raise ValueError(
            f"{name} has shape {list(addend.shape)}; it must broadcast to {list(input.shape)}, "
            "the input's"
        )


def _can_fuse(input: Tensor, *addends: Tensor | None) -> bool:
    return (
        (input.is_meta or has_kernels(input))
        and input.dim() <= MAX_RANK
        and not internals.is_transformed()
        and not any(is_dtensor(tensor) for tensor in (input, *addends))
    )


def _type_of_sum(input: Tensor, addend: Tensor) -> torch.dtype:
    """Do what `torch.result_type` does, which Dynamo cannot trace."""
    if addend.dim() == 0 and input.dim() > 0:
        return input.dtype
    return torch.promote_types(input.dtype, addend.dtype)


def _forward(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    position: Position,
    spec: Spec,
    save_mask: bool,
) -> tuple[Tensor, Tensor | Recipe]:
    """Return the result, and the mask or its recipe."""
    start = int(input.storage_offset()) if bias is None else 0  # a sum would have its own storage
    mask = kernels.empty_mask(input, spec.shared_axes) if save_mask else None
    out = outputs.empty_like(input, None if residual is None else residual.dtype)
    options = kernels.options_for(input, position, spec, start)
    _core.dropout_add(
        capsule(input), capsule(bias), capsule(residual), capsule(out), capsule(mask), options
    )
    return out, Recipe(position, (start, *input.stride())) if mask is None else mask


def _remember(ctx: Any, operands: Sequence[Any], spec: Spec, saved: Tensor | Recipe) -> None:
    input, *addends = operands
    ctx.dtype = input.dtype
    ctx.shapes = [None if addend is None else addend.shape for addend in addends]
    ops.remember(ctx, saved, spec)


def _sum_to(grad: Tensor, shape: torch.Size) -> Tensor:
    """Do what `sum_to_size` does, which is ten times slower if a short innermost axis goes too."""
    if grad.is_cpu and is_direct(grad) and not grad.is_contiguous():
        padded = (1,) * (grad.dim() - len(shape)) + tuple(shape)
        going = [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]
        outer = [axis for axis in going if grad.stride(axis) > 1 or grad.shape[axis] >= 16]
        if 0 < len(outer) < len(going):
            wide = grad.sum(outer, keepdim=True, dtype=wide_dtype(grad.dtype))
            return wide.sum_to_size(shape).to(grad.dtype)
    return grad.sum_to_size(shape)


def _differentiate(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    for_input, for_bias, for_residual, *others = ctx.needs_input_grad
    bias_shape, residual_shape = ctx.shapes
    masked = None
    if for_input or for_bias:
        masked = ops.input_gradient(grad.to(ctx.dtype), ops.recalled(ctx), ctx.spec)
    return (
        masked if for_input else None,
        _sum_to(masked, bias_shape) if masked is not None and for_bias else None,
        _sum_to(grad, residual_shape) if for_residual else None,
        *[None] * len(others),
    )


class _DirectDropoutAdd(torch.autograd.Function):
    """The fusion of plain tensors in eager mode."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        input, bias, residual, sealed, spec, save_mask = arguments
        out, saved = _forward(input, bias, residual, sealed.position, spec, save_mask)
        _remember(ctx, (input, bias, residual), spec, saved)
        return out

    backward = staticmethod(_differentiate)


def _dropout_add_kernel(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    state: Tensor,
    save_mask: bool,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    out, saved = _forward(input, bias, residual, state, Spec(*fields), save_mask)
    return out, ops.packed(saved)


def _dropout_add_fake(
    input: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    state: Tensor,
    save_mask: bool,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(input, dtype=None if residual is None else residual.dtype)
    return out, ops.empty_saved(input, Spec(*fields), save_mask)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _remember(ctx, inputs[:3], Spec(*inputs[5:]), ops.unpacked(output[1], inputs[3]))


_dropout_add = library.define(
    "dropout_add(Tensor input, Tensor? bias, Tensor? residual, Tensor state, bool save_mask, "
    f"{ops.SPEC}) -> (Tensor, Tensor)",
    _dropout_add_kernel,
    _dropout_add_fake,
    save=_save,
    backward=_differentiate,
)
