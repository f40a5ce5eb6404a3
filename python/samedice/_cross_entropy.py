"""Softmax cross-entropy on NumPy and DLPack arrays."""

from dataclasses import dataclass

import numpy as np

from samedice import _arguments, _arrays, _core
from samedice._arrays import Array, ArrayLike


@dataclass(frozen=True)
class CrossEntropyResult:
    """The result of `cross_entropy`.

    Attributes:
        loss: A NumPy scalar, or one value a row for reduction="none". It includes the z-loss. It is
            float64 for float64 logits, and otherwise float32.
        z_loss: The z-loss by itself, in the same form.
        grad: The gradient of the logits, in their type, or None if it was not asked for. For
            reduction="none" it is that of the sum of the rows' losses.
    """

    loss: Array
    z_loss: Array
    grad: Array | None


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _find_class_axis(logits: tuple[int, ...], target: tuple[int, ...]) -> int:
    """Choose between PyTorch's convention and the last axis, but never guess."""
    last = len(logits) - 1
    if last <= 1:
        return last
    second_fits = target == _without(logits, 1)
    if target == logits or (second_fits and target == logits[:-1]):
        raise ValueError(
            f"logits has shape {logits} and target {target}, so the classes could be on axis 1 or "
            "on the last axis; pass class_axis"
        )
    return 1 if second_fits else last


def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    grad: bool = False,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    divisor: float | None = None,
    class_axis: int | None = None,
) -> CrossEntropyResult:
    """Compute the softmax cross-entropy and, in the same pass, its gradient.

    Args:
        logits: float32, float16, bfloat16 or float64, with any strides.
        target: Class numbers (int64, int32 or uint8) in the logits' shape without the class axis,
            or probabilities in the logits' shape.
        weight: A weight for each class.
        ignore_index: Rows with this target add nothing to the loss or the gradient.
        reduction: "mean", "sum" or "none". As in PyTorch, the mean divides by the targets' weights.
        label_smoothing: The share of the target, in [0, 1], that is spread over all classes.
        z_loss: Adds this factor times the square of each row's log-sum-exp.
        grad: Whether to compute the gradient.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        logit_scale: Multiplies the logits, before the soft cap.
        divisor: Divides every term, under any reduction, in place of the mean's own divisor.
        class_axis: The axis of the classes. With three or more dimensions, the default is axis 1 or
            the last axis, whichever fits the target's shape; if both fit, it must be given.

    Returns:
        An object with `loss`, `z_loss` and `grad`.

    Raises:
        IndexError: A target is neither a class nor ignore_index.
    """
    scores = _arrays.floating("logits", logits)
    labels = _arrays.readable("target", target)
    if scores.ndim == 0:
        raise ValueError("logits has no dimensions; it needs an axis of classes")
    if class_axis is None:
        class_axis = _find_class_axis(scores.shape, labels.shape)
    axis = _arguments.axis("class_axis", class_axis, scores.ndim)
    options = _core.CrossEntropyOptions(
        *_arguments.loss_options(
            ignore_index, reduction, label_smoothing, z_loss, logit_scale, softcap
        ),
        None if divisor is None else _arguments.positive("divisor", divisor),
        axis,
    )
    weights = None if weight is None else _arrays.floating("weight", weight)

    shape = _without(scores.shape, axis) if reduction == "none" else ()
    loss = np.empty(shape, np.float64 if scores.dtype == np.float64 else np.float32)
    z_part = np.empty_like(loss)
    gradient = _arrays.empty_like(scores) if grad else None
    _core.cross_entropy(scores, labels, weights, options, loss, z_part, gradient)
    return CrossEntropyResult(loss[()], z_part[()], gradient)
