"""Checks the arguments of a call that goes through row summaries, and picks a way to run it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedice import _arguments
from samedice.torch._base import tensors as _tensors
from samedice.torch._base.tensors import is_dtensor
from samedice.torch._cross_entropy import INDEX_DTYPES, divisor_tensor
from samedice.torch._loss import split as _split
from samedice.torch._loss import summaries as _rows
from samedice.torch._loss import summary_ops as _rows_ops
from samedice.torch._loss.chunks import affords_whole_rows
from samedice.torch._loss.summaries import Operands, Settings


class Call(NamedTuple):
    """Checked arguments."""

    operands: Operands
    settings: Settings
    divisor: Tensor | None
    padded_positions: int  # ignored ones that a shift left at the end of each sequence


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...], reason: str) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}; it must have shape {list(shape)}, {reason}"
        )


def _product_dtype(operands: Operands) -> torch.dtype:
    """Return the type in which `functional.linear` would multiply."""
    kind = operands.input.device.type
    casts = _tensors.autocasts(kind)

    def seen(tensor: Tensor) -> torch.dtype:
        cast = casts and tensor.dtype != torch.float64
        return torch.get_autocast_dtype(kind) if cast else tensor.dtype

    dtype = seen(operands.input)
    for name, tensor in (("linear_weight", operands[1]), ("linear_bias", operands[2])):
        if tensor is not None and seen(tensor) != dtype:
            raise TypeError(f"{name} is {tensor.dtype}; it must be the input's, {dtype}")
    return dtype


def _check_tensors(operands: Operands, settings: Settings) -> None:
    input, linear_weight, linear_bias, target, weight = operands
    _tensors.check_floating("input", input)
    _tensors.check_dense("target", target)
    for name, tensor in zip(Operands._fields, operands, strict=True):
        if tensor is not None and name != "target":
            _tensors.check_floating(name, tensor)
        if tensor is not None and tensor.device != input.device:
            raise ValueError(
                f"{name} is on {tensor.device}; it must be on the input's, {input.device}"
            )
    if input.dim() == 0:
        raise ValueError("input has no dimensions; it needs at least one")
    if linear_weight is not None:
        if linear_weight.dim() != 2 or linear_weight.shape[1] != input.shape[-1]:
            raise ValueError(
                f"linear_weight has shape {list(linear_weight.shape)}; it must have shape "
                f"[classes, {input.shape[-1]}], as wide as the input"
            )
        if linear_bias is not None:
            _check_shape("linear_bias", linear_bias, (operands.columns(),), "one for each class")
    if weight is not None and weight.dim() != 1:
        raise ValueError(f"weight has shape {list(weight.shape)}; it must have one dimension")

    if target.dtype in INDEX_DTYPES:
        _check_shape("target", target, input.shape[:-1], "one class for each row")
    elif target.dtype in _tensors.FLOAT_DTYPES and not settings.stats:
        shape = (*input.shape[:-1], operands.columns())
        _check_shape("target", target, shape, f"since {target.dtype} means probabilities")
        if settings.ignore_index >= 0:
            raise ValueError(
                f"ignore_index is {settings.ignore_index}, but target holds probabilities; "
                "it must be negative"
            )
    else:
        other = "" if settings.stats else ", or floating for probabilities"
        raise TypeError(f"target is {target.dtype}; it must be int64, int32 or uint8{other}")


def _shifted(operands: Operands, shift: int, ignore_index: int) -> tuple[Operands, int]:
    input, target = operands.input, operands.target
    if input.dim() < 2:
        raise ValueError(f"shift is {shift}; an input without an axis of positions needs 0")
    shift = min(shift, input.shape[-2])
    if target.is_floating_point():
        input = input[..., : input.shape[-2] - shift, :]
        return operands._replace(input=input, target=target[..., shift:, :]), 0
    # Ignoring the last positions saves the copy that slicing makes of the input's gradient.
    ignored = torch.full_like(target[..., :shift], ignore_index)
    return operands._replace(target=torch.cat((target[..., shift:], ignored), -1)), shift


def _gathered(operands: Operands, divisor: Any) -> tuple[Operands, Any]:
    from samedice.torch._loss import dtensor as _dtensor  # noqa: PLC0415

    input, linear_weight, linear_bias, target, weight = operands
    if not is_dtensor(input):
        linear_weight = _dtensor.data_parallel_parameter(linear_weight)
        linear_bias = _dtensor.data_parallel_parameter(linear_bias)
    if not (is_dtensor(input) and target.is_floating_point()):
        target = _dtensor.whole(target)
    weight = _dtensor.whole(weight)
    return Operands(input, linear_weight, linear_bias, target, weight), _dtensor.whole(divisor)


def checked_call(
    operands: Operands,
    settings: Settings,
    group: Any,
    num_classes: Any,
    shift: Any = 0,
    divisor: Any = None,
) -> Call:
    """Check the tensors, and fit the settings to them. The logits have their classes last."""
    _check_tensors(operands, settings)
    if any(is_dtensor(each) for each in (*operands, divisor)):
        if group is not None:
            raise ValueError("group is given with a DTensor; its mesh decides, so it must be None")
        operands, divisor = _gathered(operands, divisor)
    if not operands.target.is_floating_point():
        operands = operands._replace(target=operands.target.long())
    if operands.linear_weight is not None:
        settings = settings._replace(product_dtype=_product_dtype(operands))
    for name, value in (("logit_scale", settings.logit_scale), ("softcap", settings.softcap)):
        if value is not None and not 1e-18 <= value <= 1e18:
            raise ValueError(f"{name} comes to {value}; it must be in [1e-18, 1e18]")

    total = operands.columns() if group is None else _split.UNKNOWN_TOTAL
    if num_classes is not None:
        total = _arguments.integer("num_classes", num_classes, 1)
    if group is None:
        if total > operands.columns():
            raise ValueError(f"num_classes is {total}; it must be at most {operands.columns()}")
        if operands.weight is not None:
            if operands.weight.shape[0] != operands.columns():
                _check_shape("weight", operands.weight, (total,), "one for each class")
            operands = operands._replace(weight=operands.weight[:total])

    padded = int(_arguments.integer("shift", shift, 0))
    if padded:
        operands, padded = _shifted(operands, padded, settings.ignore_index)
    if divisor is not None:
        divisor = divisor_tensor(divisor, operands.input.device)
        if divisor.is_cpu and _tensors.is_direct(divisor):
            _arguments.positive("divisor", divisor.item())
    return Call(operands, settings._replace(total=total), divisor, padded)


def _needs_logits(operands: Operands) -> bool:
    """Tell whether only the unfused operations will do."""
    # Lazy tensors have no views inside an operator, and so no buffer to reuse.
    if _tensors.is_transformed() or operands.input.device.type in ("lazy", "xla"):
        return True
    constants = operands.target, operands.weight
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in constants)


def _local_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    if _needs_logits(operands) or operands.input.dim() > _tensors.MAX_RANK:
        return _rows_ops.unfused_results(operands, settings)
    results, summaries = _rows_ops.row_results(*operands, *settings)
    return results, summaries


def _factors(call: Call) -> Tensor:
    """Return what multiplies the loss and the z-loss."""
    (input, _, _, target, weight), settings = call.operands, call.settings
    ones = torch.ones(2, dtype=_rows.summary_dtype(input.device), device=input.device)
    if call.divisor is not None:
        return ones / call.divisor.to(ones.dtype)
    if settings.reduction != "mean":
        return ones
    if target.is_floating_point():
        return ones / target.shape[:-1].numel()
    totals = [_rows.target_weights(target, each, settings).sum() for each in (weight, None)]
    return ones / torch.stack(totals)


def _finish(call: Call, results: Tensor, summaries: Tensor) -> list[Tensor]:
    if call.settings.stats:
        kept = _rows.kept_rows(call.operands.target, call.settings)
        argmax = summaries[..., -1].nan_to_num(-1).long()  # a bad target's summary may be NaN
        outputs = [results[0], results[1], results[2], torch.where(kept, argmax, -1)]
    else:
        outputs = [_rows_ops.weighted_loss(results, _factors(call), call.settings)]
    if call.padded_positions and call.settings.reduction == "none":
        return [each[..., : -call.padded_positions].contiguous() for each in outputs]
    return outputs


def _run_here(call: Call) -> list[Tensor]:
    operands, settings = call.operands, call.settings
    needs = [each is not None and each.requires_grad for each in operands[:3]]
    if (
        settings.reduction != "none"
        and operands.linear_weight is not None
        and torch.is_grad_enabled()
        and any(needs)
        and not _needs_logits(operands)
        and not (call.divisor is not None and call.divisor.requires_grad)
        # float16 gradients underflow until a loss scale arrives, in backward. The CPU widens them.
        and (settings.product_dtype != torch.float16 or operands.input.is_cpu)
        and affords_whole_rows(settings.total, settings.product_dtype, settings.memory_budget)
    ):
        return [_rows_ops.linear_loss(*operands, _factors(call), needs, *settings)[0]]
    return _finish(call, *_local_results(operands, settings))


def _checked_for_split(check: Callable[[], Call], group: Any) -> Call:
    def check_all() -> Call:
        call = check()
        _split.check_differentiable(call.operands)
        return call

    _split.check_group(group)
    return _split.checked_everywhere(check_all, group)


@torch._disable_dynamo  # type: ignore[attr-defined, untyped-decorator, unused-ignore]
def _run_split(check: Callable[[], Call], group: Any) -> list[Tensor]:
    call = _checked_for_split(check, group)
    results, summaries, weight = _split.row_results(call.operands, call.settings, group)
    return _finish(
        call._replace(operands=call.operands._replace(weight=weight)), results, summaries
    )


@torch._disable_dynamo  # type: ignore[attr-defined, untyped-decorator, unused-ignore]
def _run_sharded(
    check: Callable[[], Call], input: Any, linear_weight: Any, class_axis: int
) -> list[Tensor]:
    from samedice.torch._loss import dtensor as _dtensor  # noqa: PLC0415

    layout = _dtensor.Layout(input, linear_weight, class_axis % max(input.dim(), 1))
    if layout.group is None:
        call = check()
        _split.check_differentiable(call.operands)
        found = layout.row_results(call.operands, call.settings, _local_results)
    else:
        call = _checked_for_split(check, layout.group)
        split = functools.partial(_split.row_results, group=layout.group)
        found = layout.row_results(call.operands, call.settings, split)
    return [_dtensor.replicated(each, layout.mesh) for each in _finish(call, *found)]


def run(
    check: Callable[[], Call], input: Any, linear_weight: Any, group: Any, class_axis: int = -1
) -> list[Tensor]:
    """Return the loss, or the token statistics and the arg-max, in full precision.

    `check` does all the checking, so that what it raises on one rank can be raised on the others.
    """
    if group is not None:
        return _run_split(check, group)
    if is_dtensor(input):
        return _run_sharded(check, input, linear_weight, class_axis)
    return _run_here(check())
