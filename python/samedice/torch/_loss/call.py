"""The arguments of every loss, and their only checker."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedice import _arguments
from samedice.torch._base import internals
from samedice.torch._base.tensors import (
    FLOAT_DTYPES,
    autocasts,
    check_dense,
    check_floating,
    is_direct,
    is_dtensor,
    wide_dtype,
)

_INDEX_DTYPES = (torch.int64, torch.int32, torch.uint8)
UNKNOWN_TOTAL = -1  # until the ranks of a split vocabulary have compared their slices


class Request(NamedTuple):
    """A call's arguments as they were given. The public functions say what they mean."""

    input: Any
    target: Any
    head: tuple[Any, Any] | None = None  # the weight and bias that make logits of the input
    weight: Any = None
    ignore_index: Any = -100
    reduction: Any = "none"
    label_smoothing: Any = 0.0
    z_loss: Any = 0.0
    logit_scale: Any = 1.0
    softcap: Any = None
    divisor: Any = None
    stats: bool = False  # asks for per-token results, not for the loss
    temperature: Any = 1.0
    shift: Any = 0
    memory_budget: Any = None
    chunking: Any = None  # PyTorch's LinearCrossEntropyOptions
    group: Any = None
    num_classes: Any = None
    classes_last: bool = True  # or else on axis 1, as PyTorch's loss has them
    inplace_backward: bool = False
    wide_result: bool = False  # at least float32, as under autocast
    moments: bool = False  # asks for the mean logit and the sum of squared probabilities too
    chosen: Any = None  # classes whose log-probabilities are asked for

    def class_axis(self) -> int:
        """Return the input's axis that holds the classes, or that a head turns into them."""
        last = self.input.dim() - 1
        return last if self.classes_last else min(last, 1)


class Operands(NamedTuple):
    """The tensors of a call, with classes last. Without `linear_weight`, `input` is the logits."""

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


class Call(NamedTuple):
    """Checked arguments."""

    operands: Operands
    settings: Settings
    divisor: Tensor | None
    dtype: torch.dtype  # of the results
    padded_positions: int  # ignored ones that a shift left at the end of each sequence
    overwrite: bool  # backward may write the gradient over the logits
    keeps_copy: bool = False  # the caller may change the logits before backward


def check(request: Request) -> Call:
    """Check all arguments but the targets' values, and put them in one form."""
    settings = checked_settings(request)
    operands = _checked_operands(request, settings)
    if operands.linear_weight is not None:
        settings = settings._replace(product_dtype=_product_dtype(operands))
    total = operands.columns() if request.group is None else UNKNOWN_TOTAL
    if request.num_classes is not None:
        total = _arguments.integer("num_classes", request.num_classes, 1)
    if request.group is None:
        if total > operands.columns():
            raise ValueError(f"num_classes is {total}; it must be at most {operands.columns()}")
        if operands.weight is not None and operands.weight.shape[0] != total:
            if operands.weight.shape[0] != operands.columns():
                check_weight(operands.weight, total)
            operands = operands._replace(weight=operands.weight[:total])

    padded = int(_arguments.integer("shift", request.shift, 0))
    if padded:
        operands, padded = _shifted(operands, padded, settings.ignore_index)
    return Call(
        operands,
        settings._replace(total=total),
        None if request.divisor is None else _divisor(request.divisor, operands.input.device),
        _result_dtype(operands, request),
        padded,
        bool(request.inplace_backward) and _may_overwrite(request.input),
    )


def checked_settings(request: Request) -> Settings:
    """Check the arguments that are not tensors."""
    options = _arguments.loss_options(
        request.ignore_index,
        request.reduction,
        request.label_smoothing,
        request.z_loss,
        request.logit_scale,
        request.softcap,
    )
    # cap * tanh(x / cap) / heat is the soft cap of x / heat at cap / heat.
    heat = _arguments.positive("temperature", request.temperature)
    scale, cap = options.logit_scale / heat, options.softcap and options.softcap / heat
    for name, value in (("logit_scale", scale), ("softcap", cap)):
        if value is not None and not 1e-18 <= value <= 1e18:
            raise ValueError(f"{name} comes to {value}; it must be in [1e-18, 1e18]")

    budget, chunking, rows = request.memory_budget, request.chunking, None
    if chunking is not None and not hasattr(chunking, "batch_chunk_size"):
        raise TypeError(f"options is {chunking!r}; it must be a LinearCrossEntropyOptions, or None")
    if chunking is not None and chunking.batch_chunk_size is not None:
        rows = _arguments.integer("options.batch_chunk_size", chunking.batch_chunk_size, 1)
    budget = None if budget is None else _arguments.integer("memory_budget", budget, 1)
    return Settings(*options[:4], scale, cap, request.stats, memory_budget=budget, most_rows=rows)


def checked_chosen(request: Request, call: Call) -> Tensor:
    """Return the chosen classes of each row of the call, with -1 for padding."""
    target = call.operands.target
    if request.chosen is None:
        return target.new_empty((*target.shape, 0))
    check_dense("chosen", request.chosen)
    check_device("chosen", request.chosen, target.device)
    if request.chosen.dtype not in _INDEX_DTYPES:
        raise TypeError(f"chosen is {request.chosen.dtype}; it must be int64, int32 or uint8")
    if request.chosen.shape[:-1] != target.shape or request.chosen.dim() == 0:
        raise ValueError(
            f"chosen has shape {list(request.chosen.shape)}; it must have the target's shape, "
            f"{list(target.shape)}, and one more axis"
        )
    chosen = request.chosen.long().clamp(min=-1)
    if call.padded_positions:
        chosen = chosen.roll(-call.padded_positions, -2)
    return torch.where((target != call.settings.ignore_index).unsqueeze(-1), chosen, -1)


def check_weight(weight: Tensor, classes: int) -> None:
    """Refuse class weights that do not fit."""
    check_floating("weight", weight)
    check_shape("weight", weight, (classes,), "one for each class")


def check_shape(name: str, tensor: Tensor, shape: tuple[int, ...], reason: str) -> None:
    """Refuse a tensor of another shape."""
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)}; it must have shape {list(shape)}, {reason}"
        )


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    """Refuse a tensor on another device than the input."""
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}; it must be on the input's, {device}")


def _checked_operands(request: Request, settings: Settings) -> Operands:
    linear_weight, linear_bias = request.head or (None, None)
    given = Operands(request.input, linear_weight, linear_bias, request.target, request.weight)
    required = ("input", "target", "linear_weight") if request.head else ("input", "target")
    for name, tensor in zip(Operands._fields, given, strict=True):
        if tensor is not None or name in required:
            (check_dense if name == "target" else check_floating)(name, tensor)
            check_device(name, tensor, given.input.device)  # type: ignore[arg-type]
    input, weight = given.input, given.weight
    if request.group is not None and any(is_dtensor(each) for each in (*given, request.divisor)):
        raise ValueError("group is given with a DTensor; its mesh decides, so it must be None")
    if input.dim() == 0:
        raise ValueError("input has no dimensions; it needs at least one")
    if linear_weight is not None:
        if linear_weight.dim() != 2 or linear_weight.shape[1] != input.shape[-1]:
            raise ValueError(
                f"linear_weight has shape {list(linear_weight.shape)}; it must have shape "
                f"[classes, {input.shape[-1]}], as wide as the input"
            )
        if linear_bias is not None:
            check_shape("linear_bias", linear_bias, (given.columns(),), "one for each class")
    if weight is not None and weight.dim() != 1:
        raise ValueError(f"weight has shape {list(weight.shape)}; it must have one dimension")

    axis = request.class_axis()
    classes = input.shape[axis] if linear_weight is None else linear_weight.shape[0]
    target = _checked_target(request, classes, settings)
    if axis != input.dim() - 1:
        input = input.movedim(axis, -1)
        target = target.movedim(axis, -1) if target.is_floating_point() else target
    return given._replace(input=input, target=target)


def _checked_target(request: Request, classes: int, settings: Settings) -> Tensor:
    target, shape, axis = request.target, request.input.shape, request.class_axis()
    before, after = tuple(shape[:axis]), tuple(shape[axis + 1 :])
    if target.dtype in _INDEX_DTYPES:
        if len(shape) == 1 and target.shape == (1,) and not request.classes_last:
            target = target[0]
        check_shape("target", target, (*before, *after), "one class for each row")
        return target.long()
    if target.dtype not in FLOAT_DTYPES or settings.stats:
        other = "" if settings.stats else ", or floating for probabilities"
        raise TypeError(f"target is {target.dtype}; it must be int64, int32 or uint8{other}")
    reason = f"since {target.dtype} means probabilities"
    check_shape("target", target, (*before, classes, *after), reason)
    if settings.ignore_index >= 0:
        raise ValueError(
            f"ignore_index is {settings.ignore_index}, but target holds probabilities; "
            "it must be negative"
        )
    return target


def _product_dtype(operands: Operands) -> torch.dtype:
    """Return the type in which `functional.linear` would multiply."""
    kind = operands.input.device.type
    casts = autocasts(kind)

    def seen(tensor: Tensor) -> torch.dtype:
        cast = casts and tensor.dtype != torch.float64
        return torch.get_autocast_dtype(kind) if cast else tensor.dtype

    dtype = seen(operands.input)
    for name, tensor in (("linear_weight", operands[1]), ("linear_bias", operands[2])):
        if tensor is not None and seen(tensor) != dtype:
            raise TypeError(f"{name} is {tensor.dtype}; it must be the input's, {dtype}")
    return dtype


def _result_dtype(operands: Operands, request: Request) -> torch.dtype:
    input, _, _, target, weight = operands
    dtype = input.dtype
    if target.is_floating_point():
        dtype = torch.promote_types(dtype, target.dtype)
        dtype = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
    # Autocast would copy the logits to float32; reading them as they are gives the same loss.
    cast = dtype.itemsize == 2 and autocasts(input.device.type)
    widened = cast or request.stats or request.wide_result
    return wide_dtype(dtype) if widened else dtype


def _shifted(operands: Operands, shift: int, ignore_index: int) -> tuple[Operands, int]:
    input, target = operands.input, operands.target
    if input.dim() < 2:
        raise ValueError(f"shift is {shift}; an input without an axis of positions needs 0")
    shift = min(shift, input.shape[-2])
    if target.is_floating_point():
        input = input[..., : input.shape[-2] - shift, :]
        return operands._replace(input=input, target=target[..., shift:, :]), 0
    # Ignoring the last positions saves the copy that slicing makes of the input's gradient.
    ignored = torch.full_like(target[..., :shift], ignore_index)
    return operands._replace(target=torch.cat((target[..., shift:], ignored), -1)), shift


def _divisor(divisor: Any, device: torch.device) -> Tensor:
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
        check_device("divisor", divisor, device)
    elif is_direct(divisor):
        _arguments.positive("divisor", divisor.item())
    if not divisor.is_cuda:
        return divisor.reshape(())
    number = divisor.reshape(()).double()
    return torch.where((number > 0) & (number < torch.inf), number, torch.nan)


def _may_overwrite(input: Tensor) -> bool:
    if is_dtensor(input):  # its local tensor may be a leaf's memory, and has its own version
        raise ValueError("inplace_backward is True; for a DTensor it must be False")
    if torch.compiler.is_dynamo_compiling():  # the compiler plans the memory
        return False
    return not internals.base_of(input).is_leaf and 0 not in input.stride()
