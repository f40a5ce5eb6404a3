"""The loss of a linear layer with a low-rank adapter, without the gradient of their sum."""

from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals
from samedice.torch._base.tensors import apply, without_autocast
from samedice.torch._loss import formulas
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Call, Operands
from samedice.torch._loss.chunks import Walk
from samedice.torch._loss.layer import dtypes_of, finished_gradients
from samedice.torch._loss.targets import check_targets, kept_rows


def merged(operands: Operands, adapter: Tensor) -> Operands:
    """Return the operands of the one layer that gives the same logits."""
    weight = operands.linear_weight
    assert weight is not None
    return operands._replace(linear_weight=torch.cat((weight, adapter.to(weight.dtype)), 1))


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *head, adapter, target, weight, factors, settings, at_once = arguments
        operands, ctx.settings = Operands._make((*head, target, weight)), settings
        check_targets(target, settings.total, settings.ignore_index)
        needs = ctx.needs_input_grad[:4] if at_once else ()
        with without_autocast(target.device.type):
            walk = Walk(operands, settings, needs, at_once, adapter)
            summaries = walk.summaries(factors if at_once else None)
        ctx.save_for_backward(*operands, adapter, factors, summaries)
        ctx.gradients, ctx.shared = walk.gradients, not internals.is_unwatched()
        results = passes.results(summaries, target, weight, settings)
        return formulas.weighted_loss(results, factors, settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, adapter, factors, summaries = ctx.saved_tensors
        operands, needs, settings = Operands(*tensors), ctx.needs_input_grad[:4], ctx.settings
        head, rest = (*operands[:3], adapter), [None] * 5
        if formulas.are_needed_in_backward():

            def again(*own: Any) -> Tensor:
                whole = merged(Operands._make((*own[:3], *operands[3:])), own[3])
                results = formulas.row_results(whole, settings)[0]
                return formulas.weighted_loss(results, factors, settings)

            return *formulas.pulled_back(again, head, needs, grad), *rest
        made, ctx.gradients = ctx.gradients, None
        if made:
            grad = torch.where(kept_rows(operands.target, settings).any(), grad, 1)
            return *finished_gradients(made, dtypes_of(head), needs, grad, ctx.shared), *rest
        rows = grad.expand(summaries.shape[:-1])
        with without_autocast(grad.device.type):
            walk = Walk(operands, settings, needs, adapter=adapter)
            walk.differentiate(summaries, torch.stack([each * rows for each in factors]))
        return *finished_gradients(walk.gradients, dtypes_of(head), needs), *rest


def loss(call: Call, adapter: Tensor, at_once: bool) -> Tensor:
    """Compute the loss. With `at_once`, the gradients are made during forward."""
    operands, settings = call.operands, call.settings
    factors = formulas.factors(operands, settings, call.divisor)
    arguments = *operands[:3], adapter, *operands[3:], factors, settings, at_once
    return apply(_Loss, *arguments).to(call.dtype)
