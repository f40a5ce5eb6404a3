"""Dropout's autograd functions and library operators.

The operators end with the fields of `Spec`. What `dropout` saves for backward is the mask (uint8)
or, without `save_mask`, its recipe: the state, and the input's layout (int64, on the host). A state
may lie on the host or on the input's GPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals, library
from samedice.torch._base.tensors import apply, has_kernels, is_direct
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import generators
from samedice.torch._draws.dropout_kernels import Recipe, Spec
from samedice.torch._draws.generators import Position, Sealed

SPEC = (
    "float p, str profile, int shared_axes, bool bernoulli_noise, SymInt[]? global_shape, "
    "SymInt[]? origin"
)


def remember(ctx: Any, saved: Tensor | Recipe, spec: Spec) -> None:
    """Keep a mask or its recipe for `recalled`."""
    ctx.spec, ctx.recipe = spec, None
    if not isinstance(saved, Recipe):
        ctx.save_for_backward(saved)
    elif isinstance(saved.layout, Tensor):
        ctx.save_for_backward(*saved)
    else:
        ctx.recipe = saved


def recalled(ctx: Any) -> Tensor | Recipe:
    """Return what `remember` kept."""
    if ctx.recipe is not None:
        return ctx.recipe
    tensors = ctx.saved_tensors
    return tensors[0] if len(tensors) == 1 else Recipe(*tensors)


def packed(saved: Tensor | Recipe) -> Tensor:
    """Return what a forward operator gives beside its result: the mask, or the recipe's layout."""
    if not isinstance(saved, Recipe):
        return saved
    numbers = saved.layout
    return numbers if isinstance(numbers, Tensor) else generators.to_tensor(*numbers)


def unpacked(saved: Tensor, state: Tensor | None) -> Tensor | Recipe:
    """Undo `packed`."""
    return saved if state is None or saved.dtype == torch.uint8 else Recipe(state, saved)


class DirectDropout(torch.autograd.Function):
    """Dropout of a plain tensor in eager mode."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, sealed: Sealed, spec: Spec, save_mask: bool, inplace: bool
    ) -> Tensor:
        out, saved = kernels.forward(input, sealed.position, spec, save_mask, inplace)
        remember(ctx, saved, spec)
        if inplace:
            ctx.mark_dirty(input)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return input_gradient(grad, recalled(ctx), ctx.spec), None, None, None, None


def input_gradient(grad: Tensor, saved: Tensor | Recipe, spec: Spec) -> Tensor:
    """Run the backward pass from a mask or its recipe. The result can be differentiated again."""
    is_packed_recipe = isinstance(saved, Recipe) and isinstance(saved.layout, Tensor)
    if is_direct(grad) and not (torch.is_grad_enabled() or is_packed_recipe):
        return kernels.backward(grad, saved, spec)
    state = generators.as_state(saved.position) if isinstance(saved, Recipe) else None
    if internals.is_transformed():  # the operator would drop a tangent of grad
        ones = torch.ones(grad.shape, dtype=grad.dtype, device=grad.device)
        keep = _dropout_backward(ones, packed(saved), state, *spec) != 0
        return kernels.apply_decisions(grad, keep, spec, forward=False)
    return _dropout_backward(grad, packed(saved), state, *spec)


def decisions(input: Tensor, position: Position, spec: Spec) -> Tensor:
    """Return a bool for each of a call's decisions, on the input's GPU or else on the host."""
    device = input.device if has_kernels(input) else torch.device("cpu")
    return _dropout_decisions(generators.to_state(position, device), *_layout_of(input), *spec)


def dropout(input: Tensor, position: Position, spec: Spec, save_mask: bool) -> Tensor:
    """Run dropout in a way that PyTorch can see, on any device and under any transform."""
    if internals.is_transformed():
        return kernels.apply_decisions(input, decisions(input, position, spec), spec, forward=True)
    state = generators.as_state(position)
    if input.is_meta or has_kernels(input):
        return _dropout(input, state, save_mask, *spec)[0]
    return apply(_HostMaskedDropout, input, state.cpu(), spec)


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


def _dropout_kernel(
    input: Tensor, state: Tensor, save_mask: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    out, saved = kernels.forward(input, state, Spec(*fields), save_mask)
    return out, packed(saved)


def empty_saved(input: Tensor, spec: Spec, save_mask: bool) -> Tensor:
    """Allocate what a forward operator saves for backward."""
    if save_mask:
        return kernels.empty_mask(input, spec.shared_axes)
    return torch.empty(1 + input.dim(), dtype=torch.int64, device="cpu")


def _dropout_fake(
    input: Tensor, state: Tensor, save_mask: bool, *fields: Any
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(input), empty_saved(input, Spec(*fields), save_mask)


def _dropout_backward_kernel(
    grad: Tensor, saved: Tensor, state: Tensor | None, *fields: Any
) -> Tensor:
    return kernels.backward(grad, unpacked(saved, state), Spec(*fields))


def _save_dropout(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.arity = len(inputs)
    remember(ctx, unpacked(output[1], inputs[1]), Spec(*inputs[3:]))


def _save_dropout_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.arity = len(inputs)
    remember(ctx, unpacked(*inputs[1:3]), Spec(*inputs[3:]))


def _differentiate(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    # Masking is its own adjoint, so this serves derivatives of every order.
    return input_gradient(grad, recalled(ctx), ctx.spec), *[None] * (ctx.arity - 1)


def _dropout_decisions_kernel(
    state: Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    storage_offset: int,
    dtype: torch.dtype,
    *fields: Any,
) -> Tensor:
    return kernels.draw_decisions(state, shape, strides, storage_offset, dtype, Spec(*fields))


def _dropout_decisions_fake(state: Tensor, shape: Sequence[int], *others: Any) -> Tensor:
    sizes = kernels.mask_shape(shape, Spec(*others[3:]).shared_axes)
    return state.new_empty(sizes, dtype=torch.bool)


def _dropout_decisions_vmap(
    info: Any, dims: Any, states: Tensor, *others: Any
) -> tuple[Tensor, int]:
    return torch.stack([_dropout_decisions(state, *others) for state in states.unbind(dims[0])]), 0


_dropout = library.define(
    f"dropout(Tensor input, Tensor state, bool save_mask, {SPEC}) -> (Tensor, Tensor)",
    _dropout_kernel,
    _dropout_fake,
    save=_save_dropout,
    backward=_differentiate,
)
_dropout_backward = library.define(
    f"dropout_backward(Tensor grad, Tensor saved, Tensor? state, {SPEC}) -> Tensor",
    _dropout_backward_kernel,
    lambda grad, *_: torch.empty_like(grad),
    save=_save_dropout_backward,
    backward=_differentiate,
)
_dropout_decisions = library.define(
    "dropout_decisions(Tensor state, SymInt[] shape, SymInt[] strides, SymInt storage_offset, "
    f"ScalarType dtype, {SPEC}) -> Tensor",
    _dropout_decisions_kernel,
    _dropout_decisions_fake,
    vmap=_dropout_decisions_vmap,
)
