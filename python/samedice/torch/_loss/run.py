"""The only choice of a route for a loss.

| The call | Its route |
|---|---|
| Has a `group`, or is on DTensors | `split` and `dtensor`, around the routes below |
| Needs a derivative that no kernel has | `formulas` |
| Is a loss of stored logits without padding | `logits_ops`: one kernel each way |
| Is a reduced loss of a linear layer | `summary_ops.linear_loss`: three matrix products |
| Asks for more than the usual per-token results | `extended_ops` |
| Is anything else | `summary_ops.results_of_rows` |
"""

import functools
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals
from samedice.torch._base.tensors import MAX_RANK, has_kernels, is_dtensor
from samedice.torch._loss import adapter, extended_ops, formulas, logits_ops, split, summary_ops
from samedice.torch._loss.call import Call, Operands, Request, Settings, check, checked_chosen
from samedice.torch._loss.layer import affords_whole_rows, makes_gradients_at_once
from samedice.torch._loss.targets import checked_targets, kept_rows


def run(request: Request) -> list[Tensor]:
    """Return the loss, or else the per-token results."""
    tensors = request.input, request.target, request.weight, request.divisor, *(request.head or ())
    sharded = any(is_dtensor(each) for each in (*tensors, request.chosen))
    if request.moments or request.chosen is not None:
        if sharded or request.group is not None:
            raise ValueError("extended or chosen is given; neither works with group or DTensors")
        return _run_extended(request)
    if request.group is not None:
        return _run_split(request)
    return _run_sharded(request) if sharded else run_checked(check(request))


def run_adapted(request: Request, low: Tensor, up: Tensor) -> Tensor:
    """Return the loss of the logits plus `linear(low, up)`, in eager mode and without a shift."""
    call = check(request)
    operands = call.operands._replace(input=torch.cat((request.input, low), -1))
    if _needs_formulas(operands):
        return run_checked(call._replace(operands=adapter.merged(operands, up)))[0]
    call = call._replace(operands=operands)
    return adapter.loss(call, up, _makes_gradients_at_once(call, up))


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


def _makes_gradients_at_once(call: Call, *more: Tensor) -> bool:
    learnt_divisor = call.divisor is not None and call.divisor.requires_grad
    return (
        not learnt_divisor
        and makes_gradients_at_once((*call.operands[:3], *more), call.settings)
        and affords_whole_rows(call.settings)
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


def _run_extended(request: Request) -> list[Tensor]:
    call = check(request)
    operands, settings = call.operands, call.settings
    chosen = checked_targets(checked_chosen(request, call), settings._replace(ignore_index=-1))
    if operands.linear_weight is None or _needs_formulas(operands):
        found = extended_ops.of_stored_logits(operands, chosen, settings, _local_results)
    else:
        found = extended_ops.linear_rows(*operands, chosen, request.moments, *settings)
    results, summaries, second, picked = found
    kept, padding = kept_rows(operands.target, settings), chosen < 0
    more = [torch.where(kept, each, 0) for each in extended_ops.moments(summaries, second)]
    logits = formulas.transformed(picked.masked_fill(padding, 0), settings)
    more.append((logits - results[2].unsqueeze(-1)).masked_fill(padding, 0))
    return _finished(call, results, summaries, *(each.to(call.dtype) for each in more))


def _finished(call: Call, results: Tensor, summaries: Tensor, *more: Tensor) -> list[Tensor]:
    operands, settings = call.operands, call.settings
    if settings.stats:
        argmax = summaries[..., -1].nan_to_num(-1).long()
        # Copies, since float64 ones would be views of one tensor and could not be changed in place.
        outputs = [results[k].to(call.dtype, copy=True) for k in range(3)]
        outputs.append(torch.where(kept_rows(operands.target, settings), argmax, -1))
        outputs.extend(more)
    else:
        factors = formulas.factors(operands, settings, call.divisor)
        outputs = [formulas.weighted_loss(results, factors, settings).to(call.dtype)]
    if call.padded_positions and settings.reduction == "none":
        axis = operands.target.dim() - 1
        length = operands.target.shape[-1] - call.padded_positions
        return [each.narrow(axis, 0, length).contiguous() for each in outputs]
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
