"""The library operators that go through row summaries, and their derivatives.

Each takes the fields of `Operands`, then its own arguments, then the fields of `Settings`.

- `row_results` saves the summaries, and its backward takes any upstream gradient. For a linear
  layer that is four matrix products in all.
- `linear_loss` gives one number, so the rows share their upstream gradient, and the gradients can
  be made during forward and scaled in backward. That is three.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samedice.torch._base import outputs as _outputs
from samedice.torch._base.tensors import LIBRARY, autocasts, is_direct, is_transformed, wide_dtype
from samedice.torch._loss import summaries as _rows
from samedice.torch._loss.chunks import Walk, empty_gradients
from samedice.torch._loss.summaries import Operands, Settings

_OPERANDS = (
    "Tensor input, Tensor? linear_weight, Tensor? linear_bias, Tensor target, Tensor? weight"
)
_SETTINGS = (
    "int ignore_index, str reduction, float label_smoothing, float z_loss, float logit_scale, "
    "float? softcap, bool stats, SymInt first, SymInt total, ScalarType product_dtype, "
    "int? memory_budget, int? most_rows"
)
_ARRAYS = len(Operands._fields)
_SCALARS = len(Settings._fields)


def _without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if autocasts(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()


def _unpacked(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        operands = Operands(*arguments[:_ARRAYS])
        with _without_autocast(operands.input.device):
            return function(
                operands, *arguments[_ARRAYS:-_SCALARS], Settings(*arguments[-_SCALARS:])
            )

    return call


def _define(
    name: str, own: str, outputs: int, kernel: Callable[..., Any], fake: Callable[..., Any]
) -> Any:
    schema = f"{name}({_OPERANDS}, {own}{_SETTINGS}) -> ({', '.join(['Tensor'] * outputs)})"
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
    LIBRARY.impl(name, _unpacked(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"samedice::{name}", _unpacked(fake), lib=LIBRARY)
    return getattr(torch.ops.samedice, name).default


def _row_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    input, linear_weight, _, target, weight = operands
    _rows.check_targets(target, settings)
    if linear_weight is None:
        summaries = _rows.summarize(input, target, weight, settings)
    else:
        summaries = Walk(operands, settings).summaries()
    return _rows.results(summaries, target, weight, settings).contiguous(), summaries.contiguous()


def _fake_row_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    input = operands.input
    rows, dtype = input.shape[:-1], _rows.summary_dtype(input.device)
    results = input.new_empty((3 if settings.stats else 2, *rows), dtype=dtype)
    return results, input.new_empty((*rows, _rows.FIELDS), dtype=dtype)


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
    out = _outputs.empty_like(input)
    _rows.write_gradient(input, target, weight, settings, summaries, upstream, out)
    return out, input.new_empty(0), input.new_empty(0)


def weighted_loss(results: Tensor, factors: Tensor, settings: Settings) -> Tensor:
    """Add the loss and the z-loss, each times its factor, and reduce them."""
    loss, z_loss = (
        results[k] if settings.reduction == "none" else results[k].sum() for k in (0, 1)
    )
    return loss * factors[0] + z_loss * factors[1] if settings.z_loss else loss * factors[0]


def _linear_loss(
    operands: Operands, factors: Tensor, needs: Sequence[bool], settings: Settings
) -> tuple[Tensor, ...]:
    _rows.check_targets(operands.target, settings)
    walk = Walk(operands, settings, needs, whole_rows=True)
    results = _rows.results(walk.summaries(factors), operands.target, operands.weight, settings)
    return weighted_loss(results, factors, settings), *walk.gradients


def _fake_linear_loss(operands: Operands, factors: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return factors.new_empty(()), *_fake_row_gradients(operands, *others)


row_results = _define("row_results", "", 2, _row_results, _fake_row_results)
row_gradients = _define(
    "row_gradients",
    "Tensor summaries, Tensor upstream, bool[3] needs, ",
    3,
    _row_gradients,
    _fake_row_gradients,
)
linear_loss = _define(
    "linear_loss", "Tensor factors, bool[3] needs, ", 4, _linear_loss, _fake_linear_loss
)


def unfused_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    """Do what `row_results` does on stored logits, in operations that have every derivative."""
    logits, linear_weight, linear_bias, target, weight = operands
    if linear_weight is not None:
        dtype, classes = wide_dtype(settings.product_dtype), settings.total
        kept = _rows.kept_rows(target, settings).unsqueeze(-1)
        with _without_autocast(logits.device):
            logits = functional.linear(
                torch.where(kept, logits, 0).to(dtype),
                linear_weight[:classes].to(dtype),
                None if linear_bias is None else linear_bias[:classes].to(dtype),
            )
    if target.is_cpu and is_direct(target):
        _rows.check_targets(target, settings)
    else:  # a transform cannot branch on values, and a GPU must not be waited for
        logits = _rows.poisoned(logits, target, settings)
    summaries = _rows.composed_summaries(logits, target, weight, settings)
    return _rows.composed_results(summaries, target, weight, settings), summaries.detach()


def _is_differentiated() -> bool:
    """Tell whether the gradient being computed will itself be differentiated or batched."""
    return torch.is_grad_enabled() or is_transformed()


def _unfused_gradients(
    operands: Operands,
    needs: Sequence[bool],
    settings: Settings,
    grad: Tensor,
    factors: Tensor | None = None,
) -> list[Tensor | None]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through aliases, or a tied weight would also collect what reaches it by way of the input.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in operands[:3]]
        output = unfused_results(Operands._make((*aliases, *operands[3:])), settings)[0]
        output = output if factors is None else weighted_loss(output, factors, settings)
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need and t is not None]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=create_graph))
    return [next(found) if need else None for need in needs]


def dtypes_of(operands: Operands) -> list[torch.dtype]:
    """Return the types that the three gradients must have."""
    return [operands.input.dtype if tensor is None else tensor.dtype for tensor in operands[:3]]


def rounded(
    gradients: Sequence[Tensor], dtypes: Sequence[torch.dtype], needs: Sequence[bool]
) -> list[Tensor | None]:
    """Round the gradients that are needed to their tensors' types."""
    return [
        gradient.to(dtype) if need else None
        for gradient, dtype, need in zip(gradients, dtypes, needs, strict=True)
    ]


def _save_summaries(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:_ARRAYS], output[1])
    ctx.settings = Settings(*inputs[-_SCALARS:])


def _row_results_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, summaries = ctx.saved_tensors
    operands, needs = Operands(*tensors), ctx.needs_input_grad[:3]
    if _is_differentiated():
        gradients = _unfused_gradients(operands, needs, ctx.settings, grad)
    else:
        wide = row_gradients(*operands, summaries, grad, needs, *ctx.settings)
        gradients = rounded(wide, dtypes_of(operands), needs)
    return *gradients, *[None] * (2 + _SCALARS)


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[: _ARRAYS + 1])
    ctx.settings = Settings(*inputs[-_SCALARS:])
    operands = Operands(*inputs[:_ARRAYS])
    ctx.dtypes = dtypes_of(operands)
    ctx.any_kept = _rows.kept_rows(operands.target, ctx.settings).any()
    # Not as saved tensors: autograd copies a gradient that something else still holds.
    ctx.gradients = output[1:]
    ctx.made = list(inputs[_ARRAYS + 1])
    ctx.shared = torch._C._len_torch_dispatch_stack() > 0  # selective checkpointing may save them


def _linear_loss_backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    needs, rest = ctx.needs_input_grad[:3], [None] * (4 + _SCALARS)
    if grad is None:
        return None, None, None, *rest
    if _is_differentiated():
        *tensors, factors = ctx.saved_tensors
        return *_unfused_gradients(Operands(*tensors), needs, ctx.settings, grad, factors), *rest
    made, ctx.gradients = ctx.gradients, None
    # An earlier backward used them up, or a recorded graph now meets tensors that want more.
    if made is None or any(need and not has for need, has in zip(needs, ctx.made, strict=True)):
        made = linear_loss(*ctx.saved_tensors, needs, *ctx.settings)[1:]
    # Without rows the gradients are 0, even if the loss was then divided by their count.
    grad = torch.where(ctx.any_kept, grad, 1)
    traced = not (is_direct(grad) if grad.is_cpu else type(grad) is Tensor)
    if traced or ctx.shared:
        made = [gradient * grad for gradient in made]
    elif not (grad.is_cpu and grad.item() == 1):
        made = [gradient.mul_(grad) for gradient in made]
    return *rounded(made, ctx.dtypes, needs), *rest


torch.library.register_autograd(
    "samedice::row_results", _row_results_backward, setup_context=_save_summaries, lib=LIBRARY
)
torch.library.register_autograd(
    "samedice::linear_loss", _linear_loss_backward, setup_context=_save_gradients, lib=LIBRARY
)
