"""Dropout's autograd functions and library operators.

The operators end with the fields of `Spec`. What `dropout` saves for backward is the mask (uint8)
or, without `save_mask`, its recipe (int64).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice.torch import _dropout_kernels as kernels
from samedice.torch import _generators
from samedice.torch._dropout_kernels import Spec
from samedice.torch._tensors import LIBRARY, is_direct, is_transformed

SPEC = (
    "float p, str profile, int shared_axes, bool bernoulli_noise, SymInt[]? global_shape, "
    "SymInt[]? origin"
)
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
LIBRARY.define(
    f"dropout(Tensor input, Tensor state, bool save_mask, {SPEC}) -> (Tensor, Tensor)", tags=TAGS
)
LIBRARY.define(f"dropout_backward(Tensor grad, Tensor saved, {SPEC}) -> Tensor", tags=TAGS)
LIBRARY.define(
    "dropout_decisions(Tensor state, SymInt[] shape, SymInt[] strides, SymInt storage_offset, "
    f"ScalarType dtype, {SPEC}) -> Tensor",
    tags=TAGS,
)
_dropout = torch.ops.samedice.dropout.default
_dropout_backward = torch.ops.samedice.dropout_backward.default
_dropout_decisions = torch.ops.samedice.dropout_decisions.default


class DirectDropout(torch.autograd.Function):
    """Dropout of a plain CPU tensor in eager mode."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, seed: int, offset: int, spec: Spec, save_mask: bool, inplace: bool
    ) -> Tensor:
        mask = kernels.empty_mask(input.shape, spec.shared_axes) if save_mask else None
        out = kernels.forward_cpu(input, seed, offset, spec, mask, inplace)
        ctx.spec = spec
        if save_mask:
            ctx.recipe = None
            ctx.save_for_backward(mask)
        else:
            ctx.recipe = kernels.recipe_of(input, seed, offset)
        if inplace:
            ctx.mark_dirty(input)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.recipe or ctx.saved_tensors[0]
        return input_gradient(grad, saved, ctx.spec), None, None, None, None, None


def input_gradient(grad: Tensor, saved: Tensor | Sequence[int], spec: Spec) -> Tensor:
    """Run the backward pass from a mask or its recipe. The result can be differentiated again."""
    is_packed_recipe = isinstance(saved, Tensor) and saved.dtype == torch.int64
    if is_direct(grad) and not (torch.is_grad_enabled() or is_packed_recipe):
        return kernels.backward_cpu(grad, saved, spec)
    if not isinstance(saved, Tensor):
        saved = _generators.to_tensor(*saved)
    if is_transformed():  # the operator would drop a tangent of grad
        ones = torch.ones(grad.shape, dtype=grad.dtype, device="cpu")
        keep = _dropout_backward(ones, saved, *spec) != 0
        return kernels.apply_decisions(grad, keep, spec, forward=False)
    return _dropout_backward(grad, saved, *spec)


def dropout(input: Tensor, state: Tensor, spec: Spec, save_mask: bool) -> Tensor:
    """Run dropout in a way that PyTorch can see, on any device and under any transform."""
    if is_transformed():
        keep = _dropout_decisions(state.cpu(), *_layout_of(input), *spec)
        return kernels.apply_decisions(input, keep, spec, forward=True)
    if input.is_cpu or input.is_meta:
        return _dropout(input, state, save_mask, *spec)[0]
    return _HostMaskedDropout.apply(input, state.cpu(), spec)


def _layout_of(input: Tensor) -> tuple[Any, ...]:
    # Dynamo cannot trace storage_offset().
    start = 0 if torch.compiler.is_dynamo_compiling() else input.storage_offset()
    return input.shape, input.stride(), start, input.dtype


class _HostMaskedDropout(torch.autograd.Function):
    """Dropout on a device without kernels. Both passes draw the mask on the host."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, state: Tensor, spec: Spec) -> Tensor:
        ctx.layout, ctx.spec = _layout_of(input), spec
        ctx.save_for_backward(state)
        keep = _dropout_decisions(state, *ctx.layout, *spec)
        out = kernels.apply_decisions(input, keep, spec, forward=True)
        return out if input.is_contiguous() else torch.empty_like(input).copy_(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        keep = _dropout_decisions(ctx.saved_tensors[0], *ctx.layout, *ctx.spec)
        return kernels.apply_decisions(grad, keep, ctx.spec, forward=False), None, None


@torch.library.impl("samedice::dropout", "cpu", lib=LIBRARY)
def _dropout_kernel(
    input: Tensor, state: Tensor, save_mask: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    spec = Spec(*fields)
    seed, offset = _generators.from_tensor(state)
    mask = kernels.empty_mask(input.shape, spec.shared_axes) if save_mask else None
    out = kernels.forward_cpu(input, seed, offset, spec, mask)
    if mask is None:
        return out, _generators.to_tensor(*kernels.recipe_of(input, seed, offset))
    return out, mask


def empty_saved(input: Tensor, spec: Spec, save_mask: bool) -> Tensor:
    """Allocate what a forward operator saves for backward."""
    if save_mask:
        return kernels.empty_mask(input.shape, spec.shared_axes)
    return torch.empty(3 + input.dim(), dtype=torch.int64, device="cpu")


@torch.library.register_fake("samedice::dropout", lib=LIBRARY)
def _dropout_fake(
    input: Tensor, state: Tensor, save_mask: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(input), empty_saved(input, Spec(*fields), save_mask)


@torch.library.impl("samedice::dropout_backward", "cpu", lib=LIBRARY)
def _dropout_backward_kernel(grad: Tensor, saved: Tensor, *fields: Any) -> Tensor:
    source = _generators.from_tensor(saved) if saved.dtype == torch.int64 else saved
    return kernels.backward_cpu(grad, source, Spec(*fields))


@torch.library.register_fake("samedice::dropout_backward", lib=LIBRARY)
def _dropout_backward_fake(grad: Tensor, saved: Tensor, *fields: Any) -> Tensor:
    return torch.empty_like(grad)


def _save_dropout(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.spec = Spec(*inputs[3:])
    ctx.arity = len(inputs)
    ctx.save_for_backward(output[1])


def _save_dropout_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.spec = Spec(*inputs[2:])
    ctx.arity = len(inputs)
    ctx.save_for_backward(inputs[1])


def _differentiate(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    # Masking is its own adjoint, so this serves derivatives of every order.
    return input_gradient(grad, ctx.saved_tensors[0], ctx.spec), *[None] * (ctx.arity - 1)


torch.library.register_autograd(
    "samedice::dropout", _differentiate, setup_context=_save_dropout, lib=LIBRARY
)
torch.library.register_autograd(
    "samedice::dropout_backward", _differentiate, setup_context=_save_dropout_backward, lib=LIBRARY
)


@torch.library.impl("samedice::dropout_decisions", "cpu", lib=LIBRARY)
def _dropout_decisions_kernel(
    state: Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    storage_offset: int,
    dtype: torch.dtype,
    *fields: Any,
) -> Tensor:
    recipe = (*_generators.from_tensor(state), storage_offset, *strides)
    return kernels.draw_decisions(recipe, shape, dtype, Spec(*fields))


@torch.library.register_fake("samedice::dropout_decisions", lib=LIBRARY)
def _dropout_decisions_fake(state: Tensor, shape: Sequence[int], *others: Any) -> Tensor:
    decisions = kernels.mask_shape(shape, Spec(*others[3:]).shared_axes)
    return torch.empty(decisions, dtype=torch.bool, device="cpu")


def _dropout_decisions_vmap(
    info: Any, dims: Any, states: Tensor, *others: Any
) -> tuple[Tensor, int]:
    return torch.stack([_dropout_decisions(state, *others) for state in states.unbind(dims[0])]), 0


torch.library.register_vmap("samedice::dropout_decisions", _dropout_decisions_vmap, lib=LIBRARY)
