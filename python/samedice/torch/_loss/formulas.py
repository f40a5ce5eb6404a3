"""The formulas of src/math in PyTorch's operations, which every transform can differentiate.

They serve every loss: on devices without kernels, for higher derivatives, and for the few numbers
a row that pass between the kernels. A row's summary is the seven numbers of the C++ `RowSummary`,
on the last axis. A whole vocabulary is a split of one.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from samedice.torch._base import internals
from samedice.torch._base.tensors import KERNEL_DEVICES, wide_dtype, without_autocast
from samedice.torch._loss.call import Operands, Settings
from samedice.torch._loss.targets import checked_targets, kept_rows

FIELDS = 7


def summary_dtype(like: Tensor) -> torch.dtype:
    """Return float64 where the device surely has it. An NPU may not."""
    return torch.float64 if like.device.type in KERNEL_DEVICES else wide_dtype(like.dtype)


def target_weights(
    target: Tensor, weight: Tensor | None, settings: Settings, dtype: torch.dtype
) -> Tensor:
    """Return each index target's class weight, or 0 where it is ignored."""
    kept = kept_rows(target, settings)
    if weight is None or weight.shape[0] == 0:
        return kept.to(dtype)
    # An index without dimensions would be read by the host.
    picked = weight[target.clamp(0, weight.shape[0] - 1).unsqueeze(-1)].squeeze(-1)
    return torch.where(kept, picked.to(dtype), 0)


def weighted(a: Tensor, b: Tensor) -> Tensor:
    """Multiply, except that no weight on an infinite term gives 0."""
    return a * torch.where((a == 0) & (b.abs() == torch.inf), 0, b)


def _fields(summaries: Tensor) -> list[Tensor]:
    return [summaries[..., k] for k in range(FIELDS)]  # unbind moves lazy tensors to the CPU


def _shift_for(maximum: Tensor) -> Tensor:
    return torch.where(maximum == -torch.inf, 0, maximum)


def empty_summaries(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """Return summaries of no classes."""
    summaries = like.new_zeros((*shape, FIELDS), dtype=summary_dtype(like))
    summaries[..., 0].fill_(-torch.inf)
    summaries[..., 6].fill_(-1)
    return summaries


def merge(parts: Tensor, settings: Settings) -> Tensor:
    """Merge the summaries along the first axis, which are of disjoint runs of classes."""
    if len(parts) == 1:
        return parts[0]
    maxima, sum_exp, target_logit, spread_sum, mass, entropy_sum, argmax = _fields(parts)
    maximum = maxima.amax(0)
    step = _shift_for(maxima) - _shift_for(maximum)
    factor = (maxima - _shift_for(maximum)).exp()
    if settings.stats:  # spread_sum holds the logit at the arg-max
        spread = torch.where(argmax >= 0, spread_sum, -torch.inf).amax(0)
    else:
        spread = (spread_sum + weighted(mass, step)).sum(0)
    winner = torch.where((spread_sum == spread) & (argmax >= 0), argmax, torch.inf).amin(0)
    merged = (
        maximum,
        (sum_exp * factor).sum(0),
        target_logit.sum(0),
        spread,
        mass.sum(0),
        weighted(factor, entropy_sum + weighted(sum_exp, step)).sum(0),
        torch.where(winner.isinf(), -1, winner),
    )
    return torch.stack(merged, -1)


def _target_mass(target: Tensor, weight: Tensor | None, settings: Settings, like: Tensor) -> Tensor:
    if target.is_floating_point():
        return like.new_zeros(())
    return (1 - settings.label_smoothing) * target_weights(target, weight, settings, like.dtype)


def results(summaries: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Return the results, stacked on the first axis, from the summaries of whole rows."""
    maximum, sum_exp, target_logit, spread_sum, mass, entropy_sum, _ = _fields(summaries)
    log_sum = sum_exp.log()
    lse = maximum + log_sum
    log_prob = (target_logit - maximum) - log_sum
    if settings.stats:
        values = [log_prob, log_sum - entropy_sum / sum_exp, lse]
    else:
        loss = weighted(mass, log_sum) - spread_sum
        loss = loss - weighted(_target_mass(target, weight, settings, lse), log_prob)
        values = [loss, settings.z_loss * lse * lse if settings.z_loss else torch.zeros_like(lse)]
    return torch.where(kept_rows(target, settings), torch.stack(values), 0)


def transformed(logits: Tensor, settings: Settings) -> Tensor:
    """Apply the scale and the soft cap."""
    z = logits.to(wide_dtype(logits.dtype)) * settings.logit_scale
    return z if settings.softcap is None else settings.softcap * (z / settings.softcap).tanh()


def _spread(z: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor | None:
    """Return each class's share of the smoothed or soft target, times its weight."""
    classes, smoothing = z.shape[-1], settings.label_smoothing
    if target.is_floating_point():
        shares = (1 - smoothing) * target[..., :classes].to(z.dtype) + smoothing / settings.total
    elif smoothing > 0:
        shares = z.new_full((classes,), smoothing / settings.total)
    else:
        return None
    return shares if weight is None else shares * weight.narrow(0, settings.first, classes).to(z)


def _is_target(z: Tensor, target: Tensor, settings: Settings) -> Tensor:
    classes = torch.arange(settings.first, settings.first + z.shape[-1], device=z.device)
    return classes < 0 if target.is_floating_point() else classes == target.unsqueeze(-1)


def summarize(logits: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Summarise each row, in a way that autograd can follow through `results`."""
    classes = settings.classes_among(logits.shape[-1])
    if classes == 0:
        return empty_summaries(logits.shape[:-1], logits)
    kept = kept_rows(target, settings).unsqueeze(-1)
    logits = torch.where(kept, logits[..., :classes], 0)  # an ignored row may hold NaN
    z = transformed(logits, settings)
    maximum = z.detach().amax(-1)
    d = z - _shift_for(maximum).unsqueeze(-1)
    e = d.exp()
    spread = _spread(z, target, weight, settings)
    zero = torch.zeros_like(maximum)
    spread_sum, argmax = zero if spread is None else weighted(spread, d).sum(-1), zero - 1
    if settings.stats:
        spread_sum, place = logits.detach().max(-1)
        argmax = place + settings.first
    fields = (
        maximum,
        e.sum(-1),
        torch.where(_is_target(z, target, settings), z, 0).sum(-1),
        spread_sum,
        zero if spread is None else zero + spread.sum(-1),
        weighted(e, d).sum(-1) if settings.stats else zero,
        argmax,
    )
    return torch.stack([field.to(summary_dtype(z)) for field in fields], -1)


def _gradient_at(
    z: Tensor,
    spread: Tensor | None,
    is_target: Tensor | bool,
    summaries: Tensor,
    target_mass: Tensor,
    upstream: Tensor,
    settings: Settings,
) -> Tensor:
    """Return the gradient of those logits of each row that became `z`."""

    def column(value: Tensor) -> Tensor:
        return value.to(z.dtype).unsqueeze(-1)

    maximum, sum_exp, _, _, mass, entropy_sum, _ = _fields(summaries)
    d = z - column(_shift_for(maximum))
    p = d.exp() / column(sum_exp)
    if settings.stats:
        log_prob, entropy, lse = upstream
        level = column(lse - log_prob + entropy * entropy_sum / sum_exp)
        grad = p * level - column(entropy) * weighted(p, d) + column(log_prob) * is_target
    else:
        loss, z_loss = upstream
        level = loss * (target_mass + mass)
        if settings.z_loss:
            level = level + z_loss * 2 * settings.z_loss * (maximum + sum_exp.log())
        grad = p * column(level) - column(loss * target_mass) * is_target
        if spread is not None:
            grad = grad - column(loss) * spread
    if settings.softcap is not None:
        grad = grad * (1 - z / settings.softcap) * (1 + z / settings.softcap)
    return grad * settings.logit_scale


def target_gradient(
    summaries: Tensor, target: Tensor, weight: Tensor | None, upstream: Tensor, settings: Settings
) -> Tensor:
    """Return the gradient of each row's logit at its index target, which needs no logits."""
    weights = target_weights(target, weight, settings, summaries.dtype)
    spread = (settings.label_smoothing / settings.total * weights).unsqueeze(-1)
    target_mass = (1 - settings.label_smoothing) * weights
    z = summaries[..., 2:3]
    return _gradient_at(z, spread, True, summaries, target_mass, upstream, settings).squeeze(-1)


def gradient(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    settings: Settings,
    summaries: Tensor,
    upstream: Tensor,
) -> Tensor:
    """Return the gradient of logits without padding. `upstream` is like `results`."""
    z = transformed(logits, settings)
    spread, is_target = _spread(z, target, weight, settings), _is_target(z, target, settings)
    target_mass = _target_mass(target, weight, settings, summaries)
    grad = _gradient_at(z, spread, is_target, summaries, target_mass, upstream, settings)
    return torch.where(kept_rows(target, settings).unsqueeze(-1), grad, 0)


def factors(operands: Operands, settings: Settings, divisor: Tensor | None) -> Tensor:
    """Return what multiplies the loss and the z-loss."""
    input, _, _, target, weight = operands
    ones = torch.ones(2, dtype=summary_dtype(input), device=input.device)
    if divisor is not None:
        return ones / divisor.to(ones.dtype)
    if settings.reduction != "mean":
        return ones
    if target.is_floating_point():
        return ones / target.shape[:-1].numel()
    totals = [target_weights(target, each, settings, ones.dtype).sum() for each in (weight, None)]
    return ones / torch.stack(totals)


def weighted_loss(results: Tensor, factors: Tensor, settings: Settings) -> Tensor:
    """Add the loss and the z-loss, each times its factor, and reduce them."""
    loss, z_loss = (
        results[k] if settings.reduction == "none" else results[k].sum() for k in (0, 1)
    )
    return loss * factors[0] + z_loss * factors[1] if settings.z_loss else loss * factors[0]


def stored_logits(operands: Operands, settings: Settings) -> Tensor:
    """Return the input if it is the logits, or else all of the linear layer's."""
    input, linear_weight, linear_bias, target, _ = operands
    if linear_weight is None:
        return input
    dtype, classes = wide_dtype(settings.product_dtype), settings.total
    with without_autocast(input.device.type):
        return functional.linear(
            torch.where(kept_rows(target, settings).unsqueeze(-1), input, 0).to(dtype),
            linear_weight[:classes].to(dtype),
            None if linear_bias is None else linear_bias[:classes].to(dtype),
        )


def row_results(operands: Operands, settings: Settings) -> tuple[Tensor, Tensor]:
    """Return the results and summaries of whole rows. A linear layer's logits are stored."""
    target, weight = checked_targets(operands.target, settings), operands.weight
    summaries = summarize(stored_logits(operands, settings), target, weight, settings)
    return results(summaries, target, weight, settings), summaries.detach()


def pulled_back(
    function: Callable[..., Tensor | list[Tensor]],
    tensors: Sequence[Tensor | None],
    needs: Sequence[bool],
    grad: Tensor | list[Tensor],
) -> list[Tensor | None]:
    """Return gradients of a function's arguments that can be differentiated or batched."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through aliases, or hooks would run twice, and a tied weight would also collect what
        # reaches it by way of the input.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in tensors]
        output = function(*aliases)
    wanted = [t for t, need in zip(aliases, needs, strict=True) if need and t is not None]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=create_graph))
    return [next(found) if need else None for need in needs]


def gradients(
    operands: Operands,
    needs: Sequence[bool],
    settings: Settings,
    grad: Tensor,
    factors: Tensor | None = None,
) -> list[Tensor | None]:
    """Pull back the gradient of the rows' results, or with `factors` that of the loss."""

    def output(*head: Tensor | None) -> Tensor:
        found = row_results(Operands._make((*head, *operands[3:])), settings)[0]
        return found if factors is None else weighted_loss(found, factors, settings)

    return pulled_back(output, operands[:3], needs, grad)


def are_needed_in_backward() -> bool:
    """Tell whether the gradient being computed will itself be differentiated or batched."""
    return torch.is_grad_enabled() or internals.is_transformed()
