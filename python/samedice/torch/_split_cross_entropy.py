"""`cross_entropy` of logits that are one slice of a vocabulary, or padded, or a DTensor."""

from typing import Any

from torch import Tensor

from samedice import _arguments
from samedice.torch._base import tensors as _tensors
from samedice.torch._cross_entropy import _loss_dtype
from samedice.torch._loss import call as _rows_call
from samedice.torch._loss.summaries import Operands, Settings


def split_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: float | Tensor | None,
    options: tuple[Any, ...],
    group: Any,
    num_classes: int | None,
) -> Tensor:
    """Take unchecked arguments; `options` are those of `_arguments.loss_options`."""
    class_axis = 1 if isinstance(input, Tensor) and input.dim() > 1 else 0

    def check() -> _rows_call.Call:
        settings = Settings(*_arguments.loss_options(*options))
        _tensors.check_floating("input", input)
        _tensors.check_dense("target", target)
        logits, classes = input.movedim(class_axis, -1), target
        if target.is_floating_point() and target.dim() == input.dim():
            classes = target.movedim(class_axis, -1)
        operands = Operands(logits, None, None, classes, weight)
        return _rows_call.checked_call(operands, settings, group, num_classes, divisor=divisor)

    (loss,) = _rows_call.run(check, input, None, group, class_axis)
    return loss.to(_loss_dtype(input, target, weight))
