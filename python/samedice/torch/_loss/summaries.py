"""Row summaries as tensors: what the fused loss, token statistics and a split vocabulary share.

A summary is the seven numbers of the C++ `RowSummary`, on the last axis. Logits have their classes
last. The two passes over them, and the results, go to the extension module where it has kernels;
elsewhere, and for the rest, the formulas of src/math are composed of PyTorch's operations.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from samedice import _core
from samedice.torch._base import cuda as _cuda
from samedice.torch._base.tensors import MAX_RANK, capsule, has_kernels, wide_dtype

FIELDS = 7


class Operands(NamedTuple):
    """The tensors of a call. Without `linear_weight`, `input` holds the logits."""

    input: Tensor
    linear_weight: Tensor | None
    linear_bias: Tensor | None
    target: Tensor  # int64 classes, or probabilities
    weight: Tensor | None  # for the whole vocabulary

    def columns(self) -> int:
        """Count a row's logits here, with padding. Older Dynamos cannot read a property."""
        return self.input.shape[-1] if self.linear_weight is None else self.linear_weight.shape[0]


class Settings(NamedTuple):
    """All else. The results are (loss, z-loss) or, with `stats`, (log_prob, entropy, lse)."""

    ignore_index: int
    reduction: str
    label_smoothing: float
    z_loss: float
    logit_scale: float
    softcap: float | None
    stats: bool = False
    first: int = 0  # the class of the first column
    total: int = 0  # of the whole vocabulary; columns past it are padding
    product_dtype: torch.dtype = torch.float32
    memory_budget: int | None = None
    most_rows: int | None = None

    def classes_among(self, columns: int) -> int:
        """Count the columns that are not padding."""
        return max(min(columns, self.total - self.first), 0)


def summary_dtype(device: torch.device) -> torch.dtype:
    """Return the widest type that the device has."""
    return torch.float32 if device.type == "mps" else torch.float64


def kept_rows(target: Tensor, settings: Settings) -> Tensor:
    """Mark the rows that are not ignored."""
    if target.is_floating_point():
        return torch.ones(target.shape[:-1], dtype=torch.bool, device=target.device)
    return target != settings.ignore_index


def bad_rows(target: Tensor, settings: Settings) -> Tensor:
    """Mark the index targets that are neither a class nor ignored."""
    return ((target < 0) | (target >= settings.total)) & (target != settings.ignore_index)


def poisoned(logits: Tensor, target: Tensor, settings: Settings) -> Tensor:
    """Turn the rows of bad targets into NaN, in a way that reaches their gradient too."""
    if target.is_floating_point():
        return logits
    bad = bad_rows(target, settings).unsqueeze(-1)
    return logits * torch.where(bad, torch.nan, 1).to(logits.dtype)


def check_targets(target: Tensor, settings: Settings) -> None:
    """Refuse a target out of range, without waiting for an accelerator. CUDA gives NaN instead."""
    if target.is_floating_point() or target.is_cuda:
        return
    bad = bad_rows(target, settings)
    allowed = (
        f"it must be in [0, {settings.total}), or equal ignore_index ({settings.ignore_index})"
    )
    if not target.is_cpu:
        torch._assert_async(~bad.any(), f"a target is out of range; {allowed}")
    elif bad.any():
        raise IndexError(f"target holds {target[bad][0].item()}; {allowed}")


def target_weights(target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Return each index target's class weight, or 0 where it is ignored."""
    kept = kept_rows(target, settings)
    dtype = summary_dtype(target.device)
    if weight is None or weight.shape[0] == 0:
        return kept.to(dtype)
    # An index without dimensions would be read by the host.
    picked = weight[target.clamp(0, weight.shape[0] - 1).unsqueeze(-1)].squeeze(-1)
    return torch.where(kept, picked.to(dtype), 0)


def _weighted(a: Tensor, b: Tensor) -> Tensor:
    """Multiply, except that no weight on an infinite term gives 0."""
    return a * torch.where((a == 0) & (b.abs() == torch.inf), 0, b)


def _fields(summaries: Tensor) -> list[Tensor]:
    return [summaries[..., k] for k in range(FIELDS)]  # unbind moves lazy tensors to the CPU


def _shift_for(maximum: Tensor) -> Tensor:
    return torch.where(maximum == -torch.inf, 0, maximum)


def empty_summaries(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return summaries of no classes."""
    summaries = torch.zeros((*shape, FIELDS), dtype=summary_dtype(device), device=device)
    summaries[..., 0].fill_(-torch.inf)
    summaries[..., 6].fill_(-1)
    return summaries


def merge(parts: Tensor) -> Tensor:
    """Merge the summaries along the first axis, which are of disjoint runs of classes."""
    if len(parts) == 1:
        return parts[0]
    maxima, sum_exp, target_logit, spread_sum, mass, entropy_sum, argmax = _fields(parts)
    maximum = maxima.amax(0)
    step = _shift_for(maxima) - _shift_for(maximum)
    factor = (maxima - _shift_for(maximum)).exp()
    winner = torch.where((maxima == maximum) & (argmax >= 0), argmax, torch.inf).amin(0)
    merged = (
        maximum,
        (sum_exp * factor).sum(0),
        target_logit.sum(0),
        (spread_sum + _weighted(mass, step)).sum(0),
        mass.sum(0),
        _weighted(factor, entropy_sum + _weighted(sum_exp, step)).sum(0),
        torch.where(winner.isinf(), -1, winner),
    )
    return torch.stack(merged, -1)


def _target_mass(target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    if target.is_floating_point():
        return target.new_zeros((), dtype=summary_dtype(target.device))
    return (1 - settings.label_smoothing) * target_weights(target, weight, settings)


def composed_results(
    summaries: Tensor, target: Tensor, weight: Tensor | None, settings: Settings
) -> Tensor:
    """Do what `results` does, in operations that autograd can follow."""
    maximum, sum_exp, target_logit, spread_sum, mass, entropy_sum, _ = _fields(summaries)
    log_sum = sum_exp.log()
    lse = maximum + log_sum
    log_prob = (target_logit - maximum) - log_sum
    if settings.stats:
        values = [log_prob, log_sum - entropy_sum / sum_exp, lse]
    else:
        loss = _weighted(mass, log_sum) - spread_sum
        loss = loss - _weighted(_target_mass(target, weight, settings), log_prob)
        values = [loss, settings.z_loss * lse * lse if settings.z_loss else torch.zeros_like(lse)]
    return torch.where(kept_rows(target, settings), torch.stack(values), 0)


def _transformed(logits: Tensor, settings: Settings) -> Tensor:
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


def composed_summaries(
    logits: Tensor, target: Tensor, weight: Tensor | None, settings: Settings
) -> Tensor:
    """Summarise in a way that autograd can follow through `composed_results`."""
    classes = settings.classes_among(logits.shape[-1])
    if classes == 0:
        return empty_summaries(logits.shape[:-1], logits.device)
    kept = kept_rows(target, settings).unsqueeze(-1)
    z = _transformed(torch.where(kept, logits[..., :classes], 0), settings)
    maximum, argmax = z.detach().max(-1)
    d = z - _shift_for(maximum).unsqueeze(-1)
    e = d.exp()
    spread = _spread(z, target, weight, settings)
    zero = torch.zeros_like(maximum)
    fields = (
        maximum,
        e.sum(-1),
        torch.where(_is_target(z, target, settings), z, 0).sum(-1),
        zero if spread is None else _weighted(spread, d).sum(-1),
        zero if spread is None else zero + spread.sum(-1),
        _weighted(e, d).sum(-1) if settings.stats else zero,
        argmax + settings.first,
    )
    return torch.stack([field.to(summary_dtype(z.device)) for field in fields], -1)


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
        grad = p * level - column(entropy) * _weighted(p, d) + column(log_prob) * is_target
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
    weights = target_weights(target, weight, settings)
    spread = (settings.label_smoothing / settings.total * weights).unsqueeze(-1)
    target_mass = (1 - settings.label_smoothing) * weights
    z = summaries[..., 2:3]
    return _gradient_at(z, spread, True, summaries, target_mass, upstream, settings).squeeze(-1)


def _kernel_arguments(
    rows: Tensor, target: Tensor, weight: Tensor | None, settings: Settings
) -> tuple[bool, object, object, object, _core.CrossEntropyOptions]:
    options = _cuda.with_workspace(_core.CrossEntropyOptions(*settings[:6], None, -1), rows)
    return settings.stats, capsule(rows), capsule(target), capsule(weight), options


def summarize(logits: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Summarise each row of the logits."""
    if not has_kernels(logits):
        logits = poisoned(logits, target, settings) if logits.is_cuda else logits
        return composed_summaries(logits, target, weight, settings)
    summaries = logits.new_empty((*logits.shape[:-1], FIELDS), dtype=torch.float64)
    arguments = _kernel_arguments(logits, target, weight, settings)
    _core.summarize_rows(*arguments, (settings.first, settings.total), capsule(summaries))
    return summaries


def results(summaries: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Return the results, stacked on the first axis, from the summaries of whole rows."""
    if target.is_floating_point() or summaries.dim() > MAX_RANK or not has_kernels(summaries):
        return composed_results(summaries, target, weight, settings)
    out = summaries.new_empty((3 if settings.stats else 2, *target.shape))
    arguments = _kernel_arguments(summaries.contiguous(), target, weight, settings)
    _core.rows_results(*arguments, settings.total, [capsule(row) for row in out])
    return out


def write_gradient(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    settings: Settings,
    summaries: Tensor,
    upstream: Tensor,
    out: Tensor,
) -> None:
    """Write the logits' gradient to `out`, which may be them. `upstream` is like `results`."""
    if has_kernels(logits):
        arguments = _kernel_arguments(logits, target, weight, settings)
        arriving = [capsule(row) for row in upstream]
        place, given = (settings.first, settings.total), capsule(summaries.contiguous())
        _core.rows_backward(*arguments, place, given, arriving, capsule(out))
        return
    classes = settings.classes_among(logits.shape[-1])
    if classes > 0:
        z = _transformed(logits[..., :classes], settings)
        spread, is_target = _spread(z, target, weight, settings), _is_target(z, target, settings)
        target_mass = _target_mass(target, weight, settings)
        grad = _gradient_at(z, spread, is_target, summaries, target_mass, upstream, settings)
        out[..., :classes] = torch.where(kept_rows(target, settings).unsqueeze(-1), grad, 0)
    out[..., classes:] = 0
