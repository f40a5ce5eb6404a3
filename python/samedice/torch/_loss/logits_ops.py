"""The loss of stored logits, by one kernel each way: its autograd function and library operators.

They take the classes on axis 1, and end with the fields of `LossOptions`. Backward works from the
arguments and any row summaries that came with the loss.
"""

from typing import Any

import torch
from torch import Tensor

from samedice import _arguments, _core
from samedice._arguments import LossOptions
from samedice.torch._base import cuda, internals, library, outputs
from samedice.torch._base.tensors import apply, capsule, is_direct, wide_dtype
from samedice.torch._loss import formulas
from samedice.torch._loss.call import Call, Operands, Settings
from samedice.torch._loss.targets import check_targets

_LEAST_SUMMARIZED_CLASSES = 257  # shorter rows are transposed, and summed on the way


def loss(call: Call) -> Tensor:
    """Return the loss of a call whose logits have no padding."""
    input, _, _, target, weight = call.operands
    if input.dim() > 2:
        input = input.movedim(-1, 1)
        target = target.movedim(-1, 1) if target.is_floating_point() else target
    options, divisor, dtype = LossOptions(*call.settings[:6]), call.divisor, call.dtype
    # The kernels take a divisor as a number. Reading one on a GPU would make the host wait.
    divides_after = divisor is not None and (divisor.requires_grad or not divisor.is_cpu)
    if divides_after:
        options = options._replace(reduction="none" if options.reduction == "none" else "sum")
        divisor, dtype = None, wide_dtype(dtype)

    direct = is_direct(input, target, weight, divisor)
    differentiable = input.requires_grad and torch.is_grad_enabled()
    if call.keeps_copy and differentiable and not torch.compiler.is_dynamo_compiling():
        input = outputs.empty_like(input).copy_(input) if direct else input.clone()
    arguments = input, target, weight, divisor, dtype
    if not direct:
        result = _cross_entropy(*arguments, *options)[0]
    elif differentiable:
        result = apply(DirectCrossEntropy, *arguments, options, call.overwrite or call.keeps_copy)
    else:
        result = _forward(*arguments, options, None)
    return (result / call.divisor).to(call.dtype) if divides_after else result


def _core_options(
    input: Tensor, divisor: Tensor | None, options: LossOptions
) -> _core.CrossEntropyOptions:
    number = None if divisor is None else _arguments.positive("divisor", divisor.item())
    class_axis = min(input.dim() - 1, 1)
    settings = _core.CrossEntropyOptions(*options, number, class_axis)
    return cuda.with_workspace(settings, input, class_axis)


def _empty_loss(input: Tensor, dtype: torch.dtype, options: LossOptions) -> Tensor:
    per_row = options.reduction == "none" and input.dim() > 1
    return input.new_empty(input.shape[:1] + input.shape[2:] if per_row else (), dtype=dtype)


def _empty_summaries(input: Tensor, target: Tensor) -> Tensor | None:
    """Allocate the rows' summaries, where they spare backward from finding them again."""
    by_rows = input.dim() == target.dim() + 1 >= 2 and input.stride(1) == 1
    if not by_rows or input.shape[1] < _LEAST_SUMMARIZED_CLASSES:
        return None
    return input.new_empty((target.numel(), formulas.FIELDS), dtype=torch.float64)


def _forward(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor | None,
    dtype: torch.dtype,
    options: LossOptions,
    summaries: Tensor | None,
) -> Tensor:
    if input.is_cuda:  # where the kernel would give NaN, which a gradient scaler hides
        check_targets(target, input.shape[min(input.dim() - 1, 1)], options.ignore_index)
    loss = _empty_loss(input, dtype, options)
    settings = _core_options(input, divisor, options)
    arrays = capsule(input), capsule(target), capsule(weight)
    _core.cross_entropy(*arrays, settings, capsule(loss), None, None, capsule(summaries))
    return loss


def _backward(grad: Tensor, saved: Any, options: LossOptions, overwrite: bool = False) -> Tensor:
    input, target, weight, divisor, summaries = saved
    out = input.detach() if overwrite else outputs.empty_like(input)
    settings = _core_options(input, divisor, options)
    arrays = capsule(input), capsule(target), capsule(weight)
    _core.cross_entropy_backward(*arrays, settings, capsule(grad), capsule(out), capsule(summaries))
    if overwrite:
        # Any other operator that saved the logits now raises instead of reading the gradient.
        torch.autograd.graph.increment_version(input)
    return out


def _by_formulas(grad: Tensor, saved: Any, options: LossOptions) -> Tensor:
    input, target, weight, divisor, _ = saved
    axis = min(input.dim() - 1, 1)
    with torch.enable_grad():
        logits = input.movedim(axis, -1)
    target = target.movedim(axis, -1) if target.is_floating_point() else target.long()
    operands = Operands(logits, None, None, target, weight)
    settings = Settings(*options, total=operands.columns())
    factors = formulas.factors(operands, settings, divisor)
    found: Any = formulas.gradients(operands, (True, False, False), settings, grad, factors)[0]
    return found.movedim(-1, axis)


def _input_gradient(ctx: Any, grad: Tensor, overwrite: bool = False) -> Tensor:
    saved = ctx.saved_tensors
    if formulas.are_needed_in_backward():
        return _by_formulas(grad, saved, ctx.options)
    if is_direct(grad, saved[0]):
        return _backward(grad, saved, ctx.options, overwrite)
    return _cross_entropy_backward(grad, *saved, *ctx.options)


class DirectCrossEntropy(torch.autograd.Function):
    """The loss of plain tensors in eager mode."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        input, target, weight, divisor, dtype, ctx.options, ctx.overwrite = arguments
        summaries = _empty_summaries(input, target)
        ctx.save_for_backward(input, target, weight, divisor, summaries)
        return _forward(input, target, weight, divisor, dtype, ctx.options, summaries)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # A retained graph needs the logits again.
        overwrite = ctx.overwrite and not internals.keeps_graph()
        return _input_gradient(ctx, grad, overwrite), *[None] * 6


def _or_empty(summaries: Tensor | None, input: Tensor) -> Tensor:
    return input.new_empty(0, dtype=torch.float64) if summaries is None else summaries


def _kernel(input: Tensor, target: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    weight, divisor, dtype, *fields = others
    summaries = _empty_summaries(input, target)
    loss = _forward(input, target, weight, divisor, dtype, LossOptions(*fields), summaries)
    return loss, _or_empty(summaries, input)


def _fake(input: Tensor, target: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _weight, _divisor, dtype, *fields = others
    summaries = _or_empty(_empty_summaries(input, target), input)
    return _empty_loss(input, dtype, LossOptions(*fields)), summaries


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    summaries = output[1]
    ctx.mark_non_differentiable(summaries)
    ctx.save_for_backward(*inputs[:4], summaries if summaries.dim() == 2 else None)
    ctx.options = LossOptions(*inputs[5:])


_ARRAYS = "Tensor input, Tensor target, Tensor? weight, Tensor? divisor"
OPTIONS = (
    "int ignore_index, str reduction, float label_smoothing, float z_loss, float logit_scale, "
    "float? softcap"
)
_cross_entropy = library.define(
    f"cross_entropy({_ARRAYS}, ScalarType dtype, {OPTIONS}) -> (Tensor, Tensor)",
    _kernel,
    _fake,
    save=_save,
    backward=lambda ctx, grad, _: (_input_gradient(ctx, grad), *[None] * 10),
)
_cross_entropy_backward = library.define(
    f"cross_entropy_backward(Tensor grad, {_ARRAYS}, Tensor? summaries, {OPTIONS}) -> Tensor",
    lambda grad, *others: _backward(grad, others[:5], LossOptions(*others[5:])),
    lambda grad, input, *_: torch.empty_like(input),
)
