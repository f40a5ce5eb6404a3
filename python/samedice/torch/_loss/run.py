"""The only choice of a route for a loss.

| The call | Its route |
|---|---|
| Has a `group`, or is on DTensors | `split` and `dtensor`, around the routes below |
| Needs a derivative that no kernel has | `formulas` |
| Is a loss of stored logits without padding | `logits_ops`: one kernel each way |
| Is a reduced loss of a linear layer | `summary_ops.linear_loss`: three matrix products |
| Is anything else | `summary_ops.results_of_rows` |
"""

import functools
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals
from samedice.torch._base.tensors import MAX_RANK, has_kernels, is_dtensor
from samedice.torch._loss import formulas, logits_ops, split, summary_ops
from samedice.torch._loss.call import Call, Operands, Request, Settings, check
from samedice.torch._loss.chunks import affords_whole_rows
from samedice.torch._loss.targets import kept_rows


def run(request: Request) -> list[Tensor]:
    """Return the loss, or else the per-token results."""
    if request.group is not None:
        return _run_split(request)
    tensors = request.input, request.target, request.weight, request.divisor, *(request.head or ())
    if any(is_dtensor(each) for each in tensors):
        return _run_sharded(request)
    return run_checked(check(request))


def run_checked(call: Call) -> list[Tensor]:
    """Do what `run` does, for plain tensors and a whole vocabulary."""
    operands, settings = call.operands, call.settings
    if not (settings.stats or _needs_formulas(operands)):
        if operands.linear_weight is None:
            if has_kernels(operands.input) and settings.total == operands.columns():
                return [logits_ops.loss(call)]
        elif _makes_gradients_at_once(call):
            needs = [each is not None and each.requires_grad for each in operands[:3]]
            factors = formulas.factors(operands, settings, call.divisor)
            return [summary_ops.linear_loss(*operands, factors, needs, *settings)[0].to(call.dtype)]
    return _finished(call, *_local_results(operands, settings, call.overwrite))


def _needs_formulas(operands: Operands) -> bool:
    # Lazy tensors have no views inside an operator, and so no buffer to reuse.
    if internals.is_transformed() or operands.input.device.type in ("lazy", "xla"):
        return True
    constants = operands.target, operands.weight
    learnt = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in constants)
    return learnt or operands.input.dim() > MAX_RANK


def _makes_gradients_at_once(call: Call) -> bool:
    operands, settings = call.operands, call.settings
    return (
        settings.reduction != "none"
        and torch.is_grad_enabled()
        and any(each is not None and each.requires_grad for each in operands[:3])
        and not (call.divisor is not None and call.divisor.requires_grad)
        # float16 gradients underflow until a loss scale arrives, in backward. The CPU widens them.
        and (settings.product_dtype != torch.float16 or operands.input.is_cpu)
        and affords_whole_rows(settings.total, settings.product_dtype, settings.memory_budget)
    )


def _local_results(
    operands: Operands, settings: Settings, overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    if not _needs_formulas(operands):
        return summary_ops.results_of_rows(operands, settings, overwrite)
    if overwrite:
        raise ValueError(
            "inplace_backward is True; it must be False under torch.func or forward mode, with a "
            "gradient of target or weight, on lazy tensors, and above 8 dimensions"
        )
    return formulas.row_results(operands, settings)


def _finished(call: Call, results: Tensor, summaries: Tensor) -> list[Tensor]:
    operands, settings = call.operands, call.settings
    if settings.stats:
        argmax = summaries[..., -1].nan_to_num(-1).long()
        # Copies, since float64 ones would be views of one tensor and could not be changed in place.
        outputs = [results[k].to(call.dtype, copy=True) for k in range(3)]
        outputs.append(torch.where(kept_rows(operands.target, settings), argmax, -1))
    else:
        factors = formulas.factors(operands, settings, call.divisor)
        outputs = [formulas.weighted_loss(results, factors, settings).to(call.dtype)]
    if call.padded_positions and settings.reduction == "none":
        return [each[..., : -call.padded_positions].contiguous() for each in outputs]
    return outputs


@torch.compiler.disable
def _run_split(request: Request) -> list[Tensor]:
    call = split.check_everywhere(request, request.group)
    results, summaries, weight = split.row_results(
        call.operands, call.settings, request.group, call.overwrite
    )
    call = call._replace(operands=call.operands._replace(weight=weight))
    return _finished(call, results, summaries)


@torch.compiler.disable
def _run_sharded(request: Request) -> list[Tensor]:
    from samedice.torch._loss import dtensor  # noqa: PLC0415 (slow)

    request = dtensor.gathered(request)
    if not is_dtensor(request.input):
        return run_checked(check(request))
    layout = dtensor.Layout(request)
    evaluate: Any = _local_results
    if layout.group is None:
        call = check(request)
        split.check_differentiable(call.operands)
    else:
        call = split.check_everywhere(request, layout.group)
        evaluate = functools.partial(split.row_results, group=layout.group)
    found = layout.row_results(call.operands, call.settings, evaluate)
    return [dtensor.replicated(each, layout.mesh) for each in _finished(call, *found)]
