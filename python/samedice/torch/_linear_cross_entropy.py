"""A linear layer and the cross-entropy of its logits in one call, which never stores them."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from samedice import _arguments
from samedice.torch._base.tensors import check_floating
from samedice.torch._loss.call import Request, check_weight, checked_settings
from samedice.torch._loss.run import run


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    divisor: float | Tensor | None = None,
    shift: int = 0,
    memory_budget: int | None = None,
    group: Any = None,
    num_classes: int | None = None,
    options: Any = None,
) -> Tensor:
    """Compute the cross-entropy of `linear(input, linear_weight, linear_bias)`, a chunk at a time.

    Args:
        input: Hidden states of shape (..., H).
        linear_weight: Of shape (C, H). PyTorch's (C, d1, ..., H) is accepted, but is not fused.
        target: Class numbers of shape (...), or probabilities of shape (..., C).
        linear_bias: Of shape (C).
        weight: A weight for each class.
        reduction: "mean", "sum" or "none". The first two make the gradients during forward; "none"
            computes the logits again in backward.
        ignore_index: Rows with this target add nothing; None means -100.
        label_smoothing: As in `cross_entropy`, like the next four.
        z_loss: The factor of each row's squared log-sum-exp.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        logit_scale: Multiplies the logits, before the soft cap.
        divisor: Divides every term, in place of the mean's own divisor.
        shift: For a causal model, 1 or True: the loss of `input[..., :-shift, :]` against
            `target[..., shift:]`.
        memory_budget: Bytes for a chunk of the logits and the work on it. The default is 128 MiB,
            or more where that would leave a chunk too few rows.
        group: A process group whose ranks each hold one contiguous slice of the classes, in rank
            order, and the same input and target.
        num_classes: The size of a padded vocabulary; the rows of the weight past it are not read.
        options: PyTorch's `LinearCrossEntropyOptions`. Its `batch_chunk_size` caps a chunk's rows.

    Returns:
        The loss, in the input's type; under autocast, in float32.

    Raises:
        IndexError: A target is neither a class nor ignore_index. On a GPU, an assertion fails
            on the device, as in PyTorch.
    """
    request = Request(
        input,
        target,
        (linear_weight, linear_bias),
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        logit_scale=logit_scale,
        softcap=softcap,
        divisor=divisor,
        shift=shift,
        memory_budget=memory_budget,
        chunking=options,
        group=group,
        num_classes=num_classes,
    )
    if group is None and isinstance(linear_weight, Tensor) and linear_weight.dim() > 2:
        logits = _many_logits(input, linear_weight, linear_bias, shift)
        request = request._replace(input=logits, head=None, classes_last=False)
    return run(request)[0]


def _many_logits(input: Tensor, weight: Tensor, bias: Tensor | None, shift: int) -> Tensor:
    """Return logits of shape (N, C, d1, ...), from a weight of shape (C, d1, ..., H)."""
    check_floating("input", input)
    if input.shape[1:] != weight.shape[-1:] or shift:
        raise ValueError(
            f"input has shape {list(input.shape)} and shift is {shift}; a linear_weight of shape "
            f"{list(weight.shape)} needs [rows, {weight.shape[-1]}] and 0"
        )
    if bias is not None and bias.shape != weight.shape[:-1]:
        raise ValueError(
            f"linear_bias has shape {list(bias.shape)}; it must be {list(weight.shape[:-1])}"
        )
    logits = functional.linear(
        input, weight.flatten(0, -2), None if bias is None else bias.flatten()
    )
    return logits.view(input.shape[0], *weight.shape[:-1])


class LinearCrossEntropyLoss(nn.Module):
    """A drop-in for `torch.nn.LinearCrossEntropyLoss`, with the options of `linear_cross_entropy`.

    The layer is `self.linear`; to tie it, assign to `self.linear.weight`. With `group`,
    `num_classes` counts this rank's slice.
    """

    weight: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        softcap: float | None = None,
        logit_scale: float = 1.0,
        divisor: float | Tensor | None = None,
        shift: int = 0,
        memory_budget: int | None = None,
        group: Any = None,
        options: Any = None,
    ) -> None:
        super().__init__()
        ignored = -100 if ignore_index is None else ignore_index
        settings = ignored, reduction, label_smoothing, z_loss, logit_scale, softcap
        checked_settings(Request(None, None, None, None, *settings, memory_budget=memory_budget))
        if weight is not None and group is None:
            check_weight(weight, num_classes)
        self.num_classes = num_classes
        self.out_features = tuple(out_features)
        outputs = num_classes * math.prod(out_features)
        self.linear = nn.Linear(in_features, outputs, bias, device, dtype)
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.z_loss = z_loss
        self.softcap = softcap
        self.logit_scale = logit_scale
        self.divisor = divisor
        self.shift = _arguments.integer("shift", shift, 0)
        self.memory_budget = memory_budget
        self.group = group
        self.options = options

    def forward(
        self, input: Tensor, target: Tensor, divisor: float | Tensor | None = None
    ) -> Tensor:
        """Apply `linear_cross_entropy`. A divisor given here replaces the module's."""
        linear_weight: Tensor = self.linear.weight
        linear_bias: Tensor | None = self.linear.bias
        if self.out_features:
            shape = (self.num_classes, *self.out_features)
            linear_weight = linear_weight.view(*shape, self.linear.in_features)
            linear_bias = None if linear_bias is None else linear_bias.view(shape)
        return linear_cross_entropy(
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            logit_scale=self.logit_scale,
            divisor=self.divisor if divisor is None else divisor,
            shift=self.shift,
            memory_budget=self.memory_budget,
            group=self.group,
            options=self.options,
        )
