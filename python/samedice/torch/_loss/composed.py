"""The loss from PyTorch's own operations: for other devices, transforms and higher derivatives."""

import torch
from torch import Tensor
from torch.nn import functional

from samedice._arguments import LossOptions
from samedice.torch._base.tensors import wide_dtype


def _weighted_sum(shares: Tensor, log_probs: Tensor) -> Tensor:
    """Sum over the classes, where a share of 0 cancels even a log-probability of -inf."""
    cancelled = (shares == 0) & (log_probs == -torch.inf)
    return (shares * torch.where(cancelled, 0, log_probs)).sum(-1)


def composed_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor | None,
    dtype: torch.dtype,
    options: LossOptions,
) -> Tensor:
    """Compute the loss of checked arguments in float32 or wider, and round it to `dtype`."""
    wide = wide_dtype(dtype)
    class_axis = min(input.dim() - 1, 1)
    logits = input.movedim(class_axis, -1).to(wide)
    classes = logits.shape[-1]
    weights = logits.new_ones(classes) if weight is None else weight.to(wide)
    smoothing = options.label_smoothing

    if target.is_floating_point():
        kept = torch.ones(logits.shape[:-1], dtype=torch.bool, device=logits.device)
    else:
        target = target.long()
        kept = target != options.ignore_index
        logits = torch.where(kept.unsqueeze(-1), logits, 0)  # an ignored row may hold NaN
        if target.is_cuda:  # as the kernels do, where nll_loss would end the CUDA context
            bad = kept & ((target < 0) | (target >= classes))
            poison = torch.where(bad, torch.nan, 1).to(wide)
            logits = logits * poison.unsqueeze(-1)
            target = target.masked_fill(bad, options.ignore_index)
    if options.logit_scale != 1:
        logits = logits * options.logit_scale
    if options.softcap is not None:
        logits = options.softcap * torch.tanh(logits / options.softcap)
    log_probs = logits.log_softmax(-1)

    count = kept.sum()
    if target.is_floating_point():
        shares = target.movedim(class_axis, -1).to(wide) * (1 - smoothing) + smoothing / classes
        losses = -_weighted_sum(shares * weights, log_probs)
        total = count
    else:
        # nll_loss, unlike indexing, refuses a negative target.
        def negative_at_target(values: Tensor) -> Tensor:
            return functional.nll_loss(
                values, target.reshape(-1), ignore_index=options.ignore_index, reduction="none"
            ).reshape(target.shape)

        picked = negative_at_target(log_probs.reshape(target.numel(), classes))
        row_weights = kept.to(wide)
        if weight is not None:
            row_weights = -negative_at_target(weights.expand(target.numel(), classes))
        losses = (1 - smoothing) * row_weights * picked
        if smoothing > 0:
            losses = losses - _weighted_sum(smoothing / classes * weights, log_probs)
        if target.is_cuda:
            losses = losses * poison
        total = row_weights.sum()

    def reduce(rows: Tensor, mean_divisor: Tensor) -> Tensor:
        rows = torch.where(kept, rows, 0)
        reduced = rows if options.reduction == "none" else rows.sum()
        if divisor is not None:
            return reduced / divisor.to(wide)
        return reduced / mean_divisor if options.reduction == "mean" else reduced

    loss = reduce(losses, total)
    if options.z_loss > 0:
        loss = loss + reduce(options.z_loss * logits.logsumexp(-1).square(), count)
    return loss.to(dtype)
