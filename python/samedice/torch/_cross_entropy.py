"""The cross-entropy of stored logits."""

import warnings
from typing import Any

from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary

from samedice import _arguments
from samedice.torch._loss.call import Request
from samedice.torch._loss.run import run


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    divisor: float | Tensor | None = None,
    group: Any = None,
    num_classes: int | None = None,
    inplace_backward: bool = False,
) -> Tensor:
    """Compute the softmax cross-entropy.

    A drop-in for `torch.nn.functional.cross_entropy` that sums in float32 or wider. Beside its
    arguments it keeps at most 56 bytes a row for backward.

    Args:
        input: Logits of shape (C), (N, C) or (N, C, d1, ...), with any strides, on any device.
        target: Class numbers (int64, int32 or uint8) in the input's shape without C, or
            probabilities in the input's shape.
        weight: A weight for each class.
        size_average: PyTorch's deprecated way to choose the reduction.
        ignore_index: Rows with this target add nothing to the loss or the gradient.
        reduce: PyTorch's deprecated way to choose the reduction.
        reduction: "mean", "sum" or "none". The mean divides by the targets' weights.
        label_smoothing: The share of the target, in [0, 1], that is spread over all classes.
        z_loss: Adds this factor times the square of each row's log-sum-exp.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        logit_scale: Multiplies the logits, before the soft cap.
        divisor: A number above 0, or a tensor that holds one. It divides every term, under any
            reduction, in place of the mean's own divisor.
        group: A process group whose ranks each hold one contiguous slice of the classes, in rank
            order, and the same target. A DTensor brings its own.
        num_classes: The size of a padded vocabulary; the logits past it are not read.
        inplace_backward: Lets backward write the gradient over the input, unless that is a leaf.
            Autograd then raises if another operation needs the input.

    Returns:
        The loss, in the input's type; under autocast, in float32.

    Raises:
        IndexError: A target is neither a class nor ignore_index. On a GPU, an assertion fails
            on the device, as in PyTorch.
    """
    if size_average is not None or reduce is not None:
        averaged = "mean" if size_average in (None, True) else "sum"
        reduction = averaged if reduce in (None, True) else "none"
        warnings.warn(f"size_average and reduce are deprecated; use {reduction=}", stacklevel=2)
    options: dict[str, Any] = {
        "weight": weight,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "softcap": softcap,
        "logit_scale": logit_scale,
        "divisor": divisor,
        "group": group,
        "num_classes": num_classes,
        "inplace_backward": inplace_backward,
    }
    if not isinstance(input, Tensor) and has_torch_function_unary(input):  # a torch.fx proxy
        return handle_torch_function(cross_entropy, (input,), input, target, **options)
    return run(Request(input, target, classes_last=False, **options))[0]


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """A drop-in for `torch.nn.CrossEntropyLoss`. The arguments are those of `cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
        softcap: float | None = None,
        logit_scale: float = 1.0,
        divisor: float | Tensor | None = None,
        group: Any = None,
        num_classes: int | None = None,
        inplace_backward: bool = False,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        _arguments.loss_options(
            ignore_index, self.reduction, label_smoothing, z_loss, logit_scale, softcap
        )
        self.z_loss = z_loss
        self.softcap = softcap
        self.logit_scale = logit_scale
        self.divisor = divisor
        self.group = group
        self.num_classes = num_classes
        self.inplace_backward = inplace_backward

    def forward(
        self, input: Tensor, target: Tensor, divisor: float | Tensor | None = None
    ) -> Tensor:
        """Apply `cross_entropy`. A divisor given here replaces the module's."""
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            logit_scale=self.logit_scale,
            divisor=self.divisor if divisor is None else divisor,
            group=self.group,
            num_classes=self.num_classes,
            inplace_backward=self.inplace_backward,
        )
