"""The library operators that go through row summaries, and their derivatives.

Each takes the fields of `Operands`, then its own arguments, then the fields of `Settings`.

- `row_results` saves the summaries, and its backward takes any upstream gradient. For a linear
  layer that is four matrix products in all.
- `linear_loss` gives one number, so the rows share their upstream gradient, and the gradients can
  be made during forward and scaled in backward. That is three.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals, library, outputs
from samedice.torch._base.tensors import apply, wide_dtype, without_autocast
from samedice.torch._loss import formulas
from samedice.torch._loss import summaries as passes
from samedice.torch._loss.call import Operands, Settings
from samedice.torch._loss.chunks import Walk
from samedice.torch._loss.layer import dtypes_of, empty_gradients, finished_gradients
from samedice.torch._loss.logits_ops import OPTIONS
from samedice.torch._loss.targets import check_targets, kept_rows

_OPERANDS = (
    "Tensor input, Tensor? linear_weight, Tensor? linear_bias, Tensor target, Tensor? weight"
)
_SETTINGS = (
    f"{OPTIONS}, bool stats, SymInt first, SymInt total, ScalarType product_dtype, "
    "int? memory_budget, int? most_rows"
)
_ARRAYS = len(Operands._fields)
_SCALARS = len(Settings._fields)


def _unpacked(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        operands = Operands(*arguments[:_ARRAYS])
        with without_autocast(operands.input.device.type):
            return function(
                operands, *arguments[_ARRAYS:-_SCALARS], Settings(*arguments[-_SCALARS:])
            )

    return call


def define(
    name: str, own: str, outputs: int, kernel: Callable[..., Any], fake: Any, **derivative: Any
) -> Any:
    """Define an operator whose kernel takes `Operands`, its `own` arguments and `Settings`."""
    schema = f"{name}({_OPERANDS}, {own}{_SETTINGS}) -> ({', '.join(['Tensor'] * outputs)})"
    return library.define(schema, _unpacked(kernel), _unpacked(fake), **derivative)


def _row_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    input, linear_weight, _, target, weight = operands
    check_targets(target, settings.total, settings.ignore_index)
    if linear_weight is None:
        summaries = passes.summarize(input, target, weight, settings)
    else:
        summaries = Walk(operands, settings).summaries()
    return passes.results(summaries, target, weight, settings).contiguous(), summaries.contiguous()


def fake_row_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    """Allocate the results and the summaries."""
    input = operands.input
    rows, dtype = input.shape[:-1], formulas.summary_dtype(input)
    results = input.new_empty((3 if settings.stats else 2, *rows), dtype=dtype)
    return results, input.new_empty((*rows, formulas.FIELDS), dtype=dtype)


def _fake_row_gradients(operands: Operands, *others: Any) -> tuple[Tensor, ...]:
    input, needs, settings = operands.input, others[-2], others[-1]
    if operands.linear_weight is None:
        return torch.empty_like(input), input.new_empty(0), input.new_empty(0)
    return tuple(empty_gradients(operands, needs, wide_dtype(settings.product_dtype)))


def _row_gradients(
    operands: Operands,
    summaries: Tensor,
    upstream: Tensor,
    needs: Sequence[bool],
    settings: Settings,
) -> tuple[Tensor, ...]:
    input, linear_weight, _, target, weight = operands
    if linear_weight is not None:
        walk = Walk(operands, settings, needs)
        walk.differentiate(summaries, upstream)
        return tuple(walk.gradients)
    out = outputs.empty_like(input)
    passes.write_gradient(input, target, weight, settings, summaries, upstream, out)
    return out, input.new_empty(0), input.new_empty(0)


def _linear_loss(
    operands: Operands, factors: Tensor, needs: Sequence[bool], settings: Settings
) -> tuple[Tensor, ...]:
    check_targets(operands.target, settings.total, settings.ignore_index)
    walk = Walk(operands, settings, needs, whole_rows=True)
    results = passes.results(walk.summaries(factors), operands.target, operands.weight, settings)
    return formulas.weighted_loss(results, factors, settings), *walk.gradients


def _fake_linear_loss(operands: Operands, factors: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return factors.new_empty(()), *_fake_row_gradients(operands, *others)


def _save_summaries(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:_ARRAYS], output[1])
    ctx.settings = Settings(*inputs[-_SCALARS:])


def _gradients(
    ctx: Any, grad: Tensor, overwrite: bool = False, group: Any = None
) -> list[Tensor | None]:
    """Return the gradients of `Operands`, from those tensors and the summaries saved after them."""
    *tensors, summaries = ctx.saved_tensors
    operands, needs, settings = Operands(*tensors), ctx.needs_input_grad[:3], ctx.settings
    input, linear_weight, _, target, weight = operands
    if formulas.are_needed_in_backward():
        if group is not None:
            raise RuntimeError("create_graph is True; a split vocabulary has no second derivative")
        return [*formulas.gradients(operands, needs, settings, grad), None, None]
    if overwrite and internals.is_unwatched() and not internals.keeps_graph():
        passes.write_gradient(input, target, weight, settings, summaries, grad, input.detach())
        torch.autograd.graph.increment_version(input)
        return [input.detach(), None, None, None, None]
    wide = _row_gradients_operator(*operands, summaries, grad, needs, *settings)
    if group is not None and needs[0] and linear_weight is not None:
        torch.distributed.all_reduce(wide[0], group=group)
    return [*finished_gradients(wide, dtypes_of(operands[:3]), needs), None, None]


class FromSummaries(torch.autograd.Function):
    """The results of rows whose summaries are known, for what an operator's schema cannot say."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, summaries, ctx.settings, ctx.overwrite, ctx.group = arguments
        ctx.save_for_backward(*tensors, summaries)
        operands = Operands(*tensors)
        return passes.results(summaries, operands.target, operands.weight, ctx.settings)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, grad, ctx.overwrite, ctx.group), *[None] * 4


def results_of_rows(
    operands: Operands, settings: Settings, overwrite: bool
) -> tuple[Tensor, Tensor]:
    """Return the results, stacked on the first axis, and the summaries."""
    if not (overwrite and internals.is_unwatched()):
        return row_results(*operands, *settings)
    with torch.no_grad():
        summaries = row_results(*operands, *settings)[1]
    return apply(FromSummaries, *operands, summaries, settings, True, None), summaries


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[: _ARRAYS + 1])
    ctx.settings = Settings(*inputs[-_SCALARS:])
    operands = Operands(*inputs[:_ARRAYS])
    ctx.dtypes = dtypes_of(operands[:3])
    ctx.any_kept = kept_rows(operands.target, ctx.settings).any()
    # Not as saved tensors: autograd copies a gradient that something else still holds.
    ctx.gradients = output[1:]
    ctx.made = list(inputs[_ARRAYS + 1])
    ctx.shared = not internals.is_unwatched()  # selective checkpointing may save them


def _linear_loss_backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    needs, rest = ctx.needs_input_grad[:3], [None] * (4 + _SCALARS)
    if grad is None:
        return None, None, None, *rest
    if formulas.are_needed_in_backward():
        *tensors, factors = ctx.saved_tensors
        return *formulas.gradients(Operands(*tensors), needs, ctx.settings, grad, factors), *rest
    made, ctx.gradients = ctx.gradients, None
    # An earlier backward used them up, or a recorded graph now meets tensors that want more.
    if made is None or any(need and not has for need, has in zip(needs, ctx.made, strict=True)):
        made = linear_loss(*ctx.saved_tensors, needs, *ctx.settings)[1:]
    # Without rows the gradients are 0, even if the loss was then divided by their count.
    grad = torch.where(ctx.any_kept, grad, 1)
    return *finished_gradients(made, ctx.dtypes, needs, grad, ctx.shared), *rest


row_results = define(
    "row_results",
    "",
    2,
    _row_results,
    fake_row_results,
    save=_save_summaries,
    backward=lambda ctx, grad, _: (*_gradients(ctx, grad), *[None] * _SCALARS),
)
_row_gradients_operator = define(
    "row_gradients",
    "Tensor summaries, Tensor upstream, bool[3] needs, ",
    3,
    _row_gradients,
    _fake_row_gradients,
)
linear_loss = define(
    "linear_loss",
    "Tensor factors, bool[3] needs, ",
    4,
    _linear_loss,
    _fake_linear_loss,
    save=_save_gradients,
    backward=_linear_loss_backward,
)
