"""The loss through the kernels: its autograd function and library operators.

The operators end with the fields of `LossOptions`. Backward works from the arguments and any row
summaries that came with the loss, unless the gradient was small enough to be made with it.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from samedice import _arguments, _core
from samedice._arguments import LossOptions
from samedice.torch._base import cuda as _cuda
from samedice.torch._base import outputs as _outputs
from samedice.torch._base.tensors import KERNEL_DEVICES, LIBRARY, capsule, is_direct, is_transformed
from samedice.torch._loss.composed import composed_cross_entropy
from samedice.torch._loss.summaries import FIELDS

_ARRAYS = "Tensor input, Tensor target, Tensor? weight, Tensor? divisor"
_OPTIONS = (
    "int ignore_index, str reduction, float label_smoothing, float z_loss, float logit_scale, "
    "float? softcap"
)
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
LIBRARY.define(
    f"cross_entropy({_ARRAYS}, ScalarType dtype, {_OPTIONS}) -> (Tensor, Tensor)", tags=_TAGS
)
LIBRARY.define(
    f"cross_entropy_backward(Tensor grad, {_ARRAYS}, Tensor? summaries, {_OPTIONS}) -> Tensor",
    tags=_TAGS,
)
cross_entropy = torch.ops.samedice.cross_entropy.default
_cross_entropy_backward = torch.ops.samedice.cross_entropy_backward.default

# An early gradient has at most so many bytes, or else so many classes, which keeps it O(rows).
_EARLY_BYTES = 1 << 20
_EARLY_CLASSES = 16
_LEAST_SUMMARIZED_CLASSES = 257  # shorter rows are transposed, and summed on the way
_LARGEST_FACTOR = torch.finfo(torch.float32).max  # any more would turn an ignored row NaN


def core_options(
    input: Tensor, divisor: Tensor | None, options: LossOptions
) -> _core.CrossEntropyOptions:
    """Return the options as the extension module takes them."""
    number = None if divisor is None else _arguments.positive("divisor", divisor.item())
    class_axis = min(input.dim() - 1, 1)
    settings = _core.CrossEntropyOptions(*options, number, class_axis)
    return settings if input.is_cpu else _cuda.with_workspace(settings, input, class_axis)


def _empty_loss(input: Tensor, dtype: torch.dtype, options: LossOptions) -> Tensor:
    per_row = options.reduction == "none" and input.dim() > 1
    return input.new_empty(input.shape[:1] + input.shape[2:] if per_row else (), dtype=dtype)


def forward(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor | None,
    dtype: torch.dtype,
    options: LossOptions,
    summaries: Tensor | None = None,
) -> Tensor:
    """Compute the loss without autograd, and into `summaries` those of its rows."""
    loss = _empty_loss(input, dtype, options)
    settings = core_options(input, divisor, options)
    arrays = capsule(input), capsule(target), capsule(weight)
    _core.cross_entropy(*arrays, settings, capsule(loss), None, None, capsule(summaries))
    return loss


def _backward(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor | None,
    summaries: Tensor | None,
    options: LossOptions,
    overwrite: bool = False,
) -> Tensor:
    out = input.detach() if overwrite else _outputs.empty_like(input)
    settings = core_options(input, divisor, options)
    arrays = capsule(input), capsule(target), capsule(weight)
    _core.cross_entropy_backward(*arrays, settings, capsule(grad), capsule(out), capsule(summaries))
    if overwrite:
        # Any other operator that saved the logits now raises instead of reading the gradient.
        torch.autograd.graph.increment_version(input)
    return out


def _input_gradient(
    grad: Tensor, saved: tuple[Any, ...], options: LossOptions, overwrite: bool = False
) -> Tensor:
    input, target, weight, divisor, summaries = saved
    create_graph = torch.is_grad_enabled()
    if is_direct(grad, input) and not create_graph:
        return _backward(grad, input, target, weight, divisor, summaries, options, overwrite)
    if create_graph or is_transformed():  # the gradient will be differentiated or batched
        with torch.enable_grad():
            alias = input.view_as(input)  # the input's hooks would otherwise run twice
            loss = composed_cross_entropy(alias, target, weight, divisor, grad.dtype, options)
        return torch.autograd.grad(loss, alias, grad, create_graph=create_graph)[0]
    return _cross_entropy_backward(grad, *saved, *options)


def wants_early_gradient(input: Tensor, reduction: str) -> bool:
    """Tell whether to make the gradient in the loss's pass, which saves a third of the time."""
    return (
        input.itemsize >= 4  # scaling a 16-bit gradient would round it twice
        and input.is_cpu
        and reduction != "none"
        and (input.nbytes <= _EARLY_BYTES or (input.dim() > 1 and input.shape[1] <= _EARLY_CLASSES))
        and not torch._C._autograd._top_saved_tensors_default_hooks(False)  # they decide what stays
    )


def _empty_summaries(input: Tensor, target: Tensor) -> Tensor | None:
    """Allocate the rows' summaries, where they spare backward from finding them again."""
    by_rows = input.is_cpu and input.dim() == target.dim() + 1 >= 2 and input.stride(1) == 1
    if not by_rows or input.shape[1] < _LEAST_SUMMARIZED_CLASSES:
        return None
    return input.new_empty((target.numel(), FIELDS), dtype=torch.float64)


class DirectCrossEntropy(torch.autograd.Function):
    """The loss of plain tensors in eager mode."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        divisor: Tensor | None,
        dtype: torch.dtype,
        options: LossOptions,
        overwrite: bool,
    ) -> Tensor:
        summaries = _empty_summaries(input, target)
        ctx.save_for_backward(input, target, weight, divisor, summaries)
        ctx.options = options
        ctx.overwrite = overwrite
        return forward(input, target, weight, divisor, dtype, options, summaries)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        result = _input_gradient(grad, ctx.saved_tensors, ctx.options, ctx.overwrite)
        return result, None, None, None, None, None, None


class EarlyCrossEntropy(torch.autograd.Function):
    """A reduced loss that makes its gradient at once. With no `dtype`, it has the input's."""

    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        divisor: Tensor | None,
        dtype: torch.dtype | None,
        options: LossOptions,
        settings: _core.CrossEntropyOptions,
    ) -> Tensor:
        ctx.save_for_backward(input, target, weight, divisor)
        ctx.options = options
        early = ctx.early = _outputs.empty_like(input)
        loss = input.new_empty((), dtype=dtype)
        arrays = to_dlpack(input), to_dlpack(target), capsule(weight)
        _core.cross_entropy(*arrays, settings, to_dlpack(loss), None, to_dlpack(early))
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors  # raises if one has changed
        result, ctx.early = ctx.early, None  # given away, so a second backward pass makes its own
        usable = result is not None and is_direct(grad) and not torch.is_grad_enabled()
        factor = grad.item() if usable else math.nan
        if not abs(factor) < _LARGEST_FACTOR:
            result = _input_gradient(grad, (*saved, None), ctx.options)
        elif factor != 1:
            result.mul_(factor)
        return result, None, None, None, None, None, None


def _or_empty(summaries: Tensor | None, input: Tensor) -> Tensor:
    return input.new_empty(0, dtype=torch.float64) if summaries is None else summaries


@torch.library.impl("samedice::cross_entropy", KERNEL_DEVICES, lib=LIBRARY)
def _cross_entropy_kernel(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor | None,
    dtype: torch.dtype,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    summaries = _empty_summaries(input, target)
    loss = forward(input, target, weight, divisor, dtype, LossOptions(*fields), summaries)
    return loss, _or_empty(summaries, input)


@torch.library.register_fake("samedice::cross_entropy", lib=LIBRARY)
def _cross_entropy_fake(input: Tensor, target: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _weight, _divisor, dtype, *fields = others
    summaries = _or_empty(_empty_summaries(input, target), input)
    return _empty_loss(input, dtype, LossOptions(*fields)), summaries


@torch.library.impl("samedice::cross_entropy_backward", KERNEL_DEVICES, lib=LIBRARY)
def _cross_entropy_backward_kernel(grad: Tensor, *others: Any) -> Tensor:
    input, target, weight, divisor, summaries, *fields = others
    return _backward(grad, input, target, weight, divisor, summaries, LossOptions(*fields))


@torch.library.register_fake("samedice::cross_entropy_backward", lib=LIBRARY)
def _cross_entropy_backward_fake(grad: Tensor, input: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(input)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    summaries = output[1]
    ctx.mark_non_differentiable(summaries)
    ctx.save_for_backward(*inputs[:4], summaries if summaries.dim() == 2 else None)
    ctx.options = LossOptions(*inputs[5:])
    ctx.arity = len(inputs)


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return _input_gradient(grad, ctx.saved_tensors, ctx.options), *[None] * (ctx.arity - 1)


torch.library.register_autograd(
    "samedice::cross_entropy", _differentiate, setup_context=_save, lib=LIBRARY
)
