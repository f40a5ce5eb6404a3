"""Cross-entropy for PyTorch: checks the arguments and picks a way to run."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import _reduction
from torch.overrides import handle_torch_function, has_torch_function_unary

from samedice import _arguments
from samedice._arguments import LossOptions
from samedice.torch import _usual
from samedice.torch._base import tensors as _tensors
from samedice.torch._loss import logits_ops as ops
from samedice.torch._loss.composed import composed_cross_entropy

INDEX_DTYPES = (torch.int64, torch.int32, torch.uint8)
_Arguments = tuple[Tensor, Tensor, Tensor | None, Tensor | None, torch.dtype, LossOptions]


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
    arguments it keeps at most 1 MiB or 16 numbers a row for backward.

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
        IndexError: A target is neither a class nor ignore_index. On a GPU, its loss and its
            gradient are NaN instead.
    """
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce)
    plain = (ignore_index, reduction, label_smoothing, z_loss, logit_scale, softcap)
    bare = weight is divisor is group is num_classes is None and not inplace_backward
    if bare and _usual.is_cross_entropy(input, target, plain):
        return _usual.cross_entropy(input, target, plain)
    if group is not None or num_classes is not None or _tensors.is_dtensor(input):
        from samedice.torch._split_cross_entropy import split_cross_entropy  # noqa: PLC0415 (a cycle)

        return split_cross_entropy(input, target, weight, divisor, plain, group, num_classes)
    if not isinstance(input, Tensor) and has_torch_function_unary(input):  # a torch.fx proxy
        usual = (input, target, weight, None, ignore_index, None, reduction, label_smoothing)
        more = {"z_loss": z_loss, "softcap": softcap, "logit_scale": logit_scale}
        return handle_torch_function(cross_entropy, (input,), *usual, **more, divisor=divisor)
    options = _arguments.loss_options(*plain)
    _tensors.check_floating("input", input)
    target = _checked_target(input, target, options)
    if weight is not None:
        check_weight(weight, input.shape[min(input.dim() - 1, 1)], input.device)
    divide_by = None if divisor is None else divisor_tensor(divisor, input.device)
    dtype = _loss_dtype(input, target, weight)
    if divide_by is None or not divide_by.is_cuda:
        return _run((input, target, weight, divide_by, dtype, options), inplace_backward)
    # The kernels take a divisor as a number, and reading this one would make the host wait.
    options = options._replace(reduction="none" if options.reduction == "none" else "sum")
    wide = _tensors.wide_dtype(dtype)
    loss = _run((input, target, weight, None, wide, options), inplace_backward)
    return (loss / divide_by).to(dtype)


def _run(arguments: _Arguments, inplace_backward: bool) -> Tensor:
    input, target, weight, divisor, _, options = arguments
    differentiable = torch.is_grad_enabled()
    if input.dim() <= _tensors.MAX_RANK and not (
        differentiable and _any_requires_grad(target, weight, divisor)
    ):
        if _tensors.is_direct(input, target, weight, divisor):
            if not (differentiable and input.requires_grad):
                return ops.forward(*arguments)
            overwrite = inplace_backward and _may_overwrite(input)
            if not overwrite and ops.wants_early_gradient(input, options.reduction):
                settings = ops.core_options(input, divisor, options)
                return _tensors.apply(ops.EarlyCrossEntropy, *arguments, settings)
            return _tensors.apply(ops.DirectCrossEntropy, *arguments, overwrite)
        if _tensors.has_kernels(input) and not _tensors.is_transformed():
            return ops.cross_entropy(*arguments[:-1], *options)[0]
    return composed_cross_entropy(*arguments)


def _any_requires_grad(target: Tensor, weight: Tensor | None, divisor: Tensor | None) -> bool:
    return (
        target.requires_grad
        or (weight is not None and weight.requires_grad)
        or (divisor is not None and divisor.requires_grad)
    )


def _may_overwrite(input: Tensor) -> bool:
    owner = input if input._base is None else input._base
    return not owner.is_leaf and 0 not in input.stride()


def _check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}; it must be on the input's, {device}")


def _checked_target(input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
    _tensors.check_dense("target", target)
    _check_device("target", target, input.device)
    shape = input.shape
    if not shape:
        raise ValueError("input has no dimensions; it needs an axis of classes")
    if target.dtype in INDEX_DTYPES:
        if len(shape) == 1 and target.shape == (1,):
            return target[0]
        expected = shape[:1] + shape[2:] if len(shape) > 1 else shape[:0]
    elif target.dtype in _tensors.FLOAT_DTYPES:
        if options.ignore_index >= 0:
            raise ValueError(
                f"ignore_index is {options.ignore_index}, but target holds probabilities; "
                "it must be negative"
            )
        expected = shape
    else:
        raise TypeError(
            f"target is {target.dtype}; it must be int64, int32 or uint8 for class numbers, or "
            "floating for probabilities"
        )
    if target.shape != expected:
        raise ValueError(
            f"target has shape {list(target.shape)}; as {target.dtype}, for an input of shape "
            f"{list(shape)}, it must have shape {list(expected)}"
        )
    return target


def check_weight(weight: Tensor, classes: int, device: torch.device) -> None:
    """Refuse class weights that do not fit."""
    _tensors.check_floating("weight", weight)
    _check_device("weight", weight, device)
    if weight.shape != (classes,):
        raise ValueError(f"weight has shape {list(weight.shape)}; it must have shape [{classes}]")


def divisor_tensor(divisor: float | Tensor, device: torch.device) -> Tensor:
    """Return the divisor as a tensor without dimensions, on the host or on `device`.

    One on a GPU cannot be refused without waiting for it, so a value that is not allowed turns NaN.
    """
    if not isinstance(divisor, Tensor):
        # Multiplying keeps a number symbolic under torch.compile, so a new value needs no new code.
        one = torch.ones((), dtype=torch.float64, device="cpu")
        return one * _arguments.positive("divisor", divisor)
    if divisor.numel() != 1 or divisor.is_complex():
        raise ValueError(
            f"divisor is {divisor.dtype} of shape {list(divisor.shape)}; it must be one real number"
        )
    if not divisor.is_cpu:
        _check_device("divisor", divisor, device)
    if not divisor.is_cuda:
        return divisor.reshape(())
    number = divisor.reshape(()).double()
    return torch.where((number > 0) & (number < torch.inf), number, torch.nan)


def _loss_dtype(input: Tensor, target: Tensor, weight: Tensor | None) -> torch.dtype:
    dtype = input.dtype
    if target.dtype not in INDEX_DTYPES:
        dtype = torch.promote_types(dtype, target.dtype)
        dtype = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
    # Autocast would copy the logits to float32; reading them as they are gives the same loss.
    if dtype in (torch.float16, torch.bfloat16) and _tensors.autocasts(input.device.type):
        return torch.float32
    return dtype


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
