"""The per-token results beyond those of one row summary.

A second summary, of the doubled logits with all of the target smoothed away, holds both the sum of
the squared exponentials and the mean logit.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base.tensors import wide_dtype
from samedice.torch._loss import formulas, summary_ops
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Operands, Settings
from samedice.torch._loss.chunks import Walk
from samedice.torch._loss.layer import dtypes_of, empty_gradients, finished_gradients
from samedice.torch._loss.targets import check_targets, kept_rows


def doubled(settings: Settings) -> Settings:
    """Return the settings of the second summary."""
    cap = None if settings.softcap is None else 2 * settings.softcap
    scale = 2 * settings.logit_scale
    return settings._replace(stats=False, label_smoothing=1.0, logit_scale=scale, softcap=cap)


def moments(summaries: Tensor, second: Tensor) -> list[Tensor]:
    """Return the mean logit, and the log of the sum of the squared probabilities."""
    squares = (
        second[..., 0] - 2 * summaries[..., 0] + (second[..., 1] / summaries[..., 1] ** 2).log()
    )
    return [(second[..., 3] + second[..., 0]) / 2, squares]


def of_stored_logits(
    operands: Operands, chosen: Tensor, settings: Settings, results_of: Any
) -> tuple[Tensor, ...]:
    """Do what `linear_rows` does for logits, with `results_of(operands, settings)`."""
    logits = formulas.stored_logits(operands, settings)
    stored = Operands(logits, None, None, operands.target, None)
    second = results_of(stored._replace(input=logits.detach()), doubled(settings))[1]
    return *results_of(stored, settings), second, logits.gather(-1, chosen.clamp(min=0))


def _linear_rows(
    operands: Operands, chosen: Tensor, wants_moments: bool, settings: Settings
) -> tuple[Tensor, ...]:
    check_targets(operands.target, settings.total, settings.ignore_index)
    kinds = [settings, doubled(settings)] if wants_moments else [settings]
    found, picked = Walk(operands, settings).summaries_and_logits(kinds, chosen)
    results = passes.results(found[0], operands.target, None, settings)
    return results, found[0], found[1] if wants_moments else found[0].clone(), picked


def _fake_linear_rows(operands: Operands, chosen: Tensor, *others: Any) -> tuple[Tensor, ...]:
    results, summaries = summary_ops.fake_row_results(operands, others[-1])
    picked = chosen.new_empty(chosen.shape, dtype=wide_dtype(others[-1].product_dtype))
    return results, summaries, torch.empty_like(summaries), picked


def _gradients(
    operands: Operands,
    chosen: Tensor,
    summaries: Tensor,
    upstream: Tensor,
    grad_picked: Tensor,
    needs: Sequence[bool],
    settings: Settings,
) -> tuple[Tensor, ...]:
    walk = Walk(operands, settings, needs)
    walk.differentiate(summaries, upstream, (chosen, grad_picked))
    return tuple(walk.gradients)


def _fake_gradients(operands: Operands, *others: Any) -> tuple[Tensor, ...]:
    return tuple(empty_gradients(operands, others[-2], wide_dtype(others[-1].product_dtype)))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:3])
    ctx.save_for_backward(*inputs[:6], output[1])
    ctx.settings = Settings(*inputs[7:])


def _backward(ctx: Any, grad: Tensor, *others: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, chosen, summaries = ctx.saved_tensors
    operands, needs, settings = Operands(*tensors), ctx.needs_input_grad[:3], ctx.settings
    rest = [None] * (4 + len(settings))
    grad_picked = torch.where(kept_rows(operands.target, settings)[..., None], others[-1], 0)
    if formulas.are_needed_in_backward():

        def again(*head: Tensor | None) -> list[Tensor]:
            own = Operands._make((*head, *operands[3:]))
            found = of_stored_logits(own, chosen, settings, formulas.row_results)
            return [found[0], found[3]]

        return *formulas.pulled_back(again, operands[:3], needs, [grad, grad_picked]), *rest
    sums = _gradients_operator(*operands, chosen, summaries, grad, grad_picked, needs, *settings)
    return *finished_gradients(sums, dtypes_of(operands[:3]), needs), *rest


# Gives the results, the two summaries, and the chosen classes' logits before their transform.
linear_rows = summary_ops.define(
    "extended_rows",
    "Tensor chosen, bool moments, ",
    4,
    _linear_rows,
    _fake_linear_rows,
    save=_save,
    backward=_backward,
)
_gradients_operator = summary_ops.define(
    "extended_row_gradients",
    "Tensor chosen, Tensor summaries, Tensor upstream, Tensor grad_picked, bool[3] needs, ",
    3,
    _gradients,
    _fake_gradients,
)
