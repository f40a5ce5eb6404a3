"""Moves the result of every operator a little at random, to measure what rounding does to a run."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from samedice._diff.precision import PRECISIONS, Precision, coarsest
from samedice._random import rand
from samedice.torch._compare.values import is_plain, type_name

_POOL = 1 << 18
_FEW = 64
_EXACT = re.compile(
    r"new_\w+|\w+_like|\w*(view|split|copy|fill|zero|pad|select|slice|lift|index$|resize|set_)\w*"
    r"|clone|cat|stack|embedding_dense_backward|gather|where|repeat|roll|flip|tri[lu]_?|neg_?|abs_?|relu_?"
    r"|threshold\w*|a?(max|min)\w*|sort|topk|detach_?|(un)?squeeze_|t_|transpose_|as_strided_"
)
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}


def product_precision(model: nn.Module) -> Precision:
    """Return the type in which PyTorch's settings let this model's float32 products run."""
    backends: Any = torch.backends
    has_convolution = any(
        "Conv" in type(each).__name__ and hasattr(each, "stride") for each in model.modules()
    )
    chosen = []
    for device in {each.device.type for each in model.parameters() if each.dtype == torch.float32}:
        owners = {"cuda": (backends.cuda, backends.cudnn), "cpu": (backends.mkldnn,) * 2}
        if device in owners:
            chosen.append(owners[device][0].matmul.fp32_precision)
            chosen += [owners[device][1].conv.fp32_precision] * has_convolution
            if device == "cpu":  # few have it, and "high" is a common setting
                chosen = [each for each in chosen if each != "tf32" or _cpu_has_tf32()]
    return coarsest({"tf32": "tfloat32", "bf16": "bfloat16"}.get(each, "") for each in chosen)


def _cpu_has_tf32() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_fp16"))


@functools.cache
def _moves() -> Tensor:
    """Return numbers of either sign and about 1 in size. One near 0 could hide a large value."""
    unit = rand((2 * _POOL,), low=-1, high=1, seed=1)
    return torch.from_numpy(0.75 * np.sign(unit) + 0.5 * unit)


@functools.lru_cache(4)
def _factors(size: float, dtype: torch.dtype) -> Tensor:
    return (1 + size * _moves().double()).to(dtype)


@functools.cache
def _rounds(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    return name == "_to_copy" or not (operator.is_view or _EXACT.fullmatch(name))


def _spread(operator: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """Return the root of the sum of a sum's squared terms, which is the scale of its error."""
    name = operator.overloadpacket.__name__
    if name in ("sum", "mean"):
        squares = operator(args[0].float().square(), *args[1:], **kwargs)
        return (squares * (squares.numel() / args[0].numel() if name == "mean" else 1)).sqrt()
    if name in _PRODUCTS:
        left, right = args[_PRODUCTS[name] :][:2]
        return (left.float().square() @ right.float().square()).sqrt()
    return None


def _running_sums(name: str, args: Any, result: Any) -> Iterator[tuple[Tensor, float]]:
    """Yield the results that the CPU adds up in their own type, and their errors in roundings."""
    if name == "native_layer_norm_backward":
        sums, terms = [each for each in result[1:] if each is not None], args[3].numel()
    elif name == "embedding_dense_backward" and (used := args[1][args[1] != args[3]]).numel():
        sums, terms = [result], int(used.bincount().max())
    else:
        return
    term = float(torch.linalg.vector_norm(args[0])) / math.sqrt(args[0].numel() or 1)
    for each in sums:
        largest = float(torch.linalg.vector_norm(each, dim=-1).max()) / math.sqrt(each.shape[-1])
        # A sum that far outgrows its terms loses part of each, always in the same direction.
        growth = min(largest / term, terms) if term > 0 and largest > 0 else 0
        yield each, max(math.sqrt(terms) / 2, growth / 4, terms / 32)


class Shaker:
    """Shakes each tensor as its type says, but within two limits.

    Args:
        least: Finer types are shaken as this one, since the reference or the hardware rounds so.
        most: Coarser types are shaken as this one, so that a hidden cast counts as a fault.
        on_cpu: The coarsest type of those runs that are on a CPU.
    """

    def __init__(self, least: Precision, most: Precision, on_cpu: Precision) -> None:
        self._least, self._most, self._on_cpu = least, most, on_cpu
        self.types: set[str] = set()
        self._place = 0
        self._factors: dict[Any, Tensor] = {}

    def start_at(self, place: int) -> None:
        """Choose the next moves. A recomputation must repeat those of its first pass."""
        self._place = place % _POOL

    def _next(self, pool: Tensor, count: int) -> Tensor:
        self._place = (self._place + 100_003) % _POOL
        return pool[self._place : self._place + count]

    def _precision(self, *tensors: Tensor) -> Precision:
        own = coarsest(map(type_name, tensors))
        return coarsest([min(own, self._most, key=lambda each: each.unit).name, self._least.name])

    def shake(
        self, tensor: Tensor, *operands: Tensor, bounded: bool = True, roundings: float = 0
    ) -> None:
        """Shake a tensor in place. If `bounded`, masks, counts and probabilities stay valid."""
        if type_name(tensor) not in PRECISIONS or not is_plain(tensor):
            return
        self.types.add(type_name(tensor))
        low, high = map(float, tensor.aminmax()) if bounded else (-2.5, 2.5)
        axes = list(zip(tensor.shape, tensor.stride(), strict=True))
        span = 1 + sum((size - 1) * stride for size, stride in axes)
        dense = tensor if span == tensor.numel() else tensor.contiguous()
        parts = dense.as_strided((dense.numel(),), (1,)).split(_POOL)
        whole = all(math.isinf(each) or each.is_integer() for each in (low, high))
        if whole and all(torch.equal(part, part.round()) for part in parts):
            return
        precision = self._precision(tensor, *operands)
        size = min(max(precision.shake, roundings * min(precision.unit, self._on_cpu.unit)), 0.5)
        if (key := (size, tensor.dtype, tensor.device)) not in self._factors:
            self._factors[key] = _factors(size, tensor.dtype).to(tensor.device)
        for part in parts:
            # Rounding leaves a saturated tanh or softmax at exactly 1.
            ones = part.trunc() if -1 <= low <= high <= 1 and 1 in (high, -low) else None
            part.mul_(self._next(self._factors[key], len(part)))
            if precision.step:  # the smallest numbers are rounded coarsely, and often to 0
                moves = self._next(_moves(), len(part)).to(part) - part.sign()
                part.add_(moves, alpha=precision.step)
            if ones is not None:
                torch.where(ones != 0, ones, part, out=part)
            if -1 <= low <= high <= 1 and (max(high, -low) > 0.9 or precision.step):
                part.clamp_(0 if low >= 0 else -1, 1)
            elif -math.inf < low < torch.finfo(tensor.dtype).min / 2:
                part.clamp_(min=low)
        if dense is not tensor:
            tensor.copy_(dense)

    def after(self, operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Shake an operator's first result. The others are such things as saved statistics."""
        name = operator.overloadpacket.__name__
        for each, roundings in _running_sums(name, args, result):
            self.shake(each, bounded=False, roundings=2 ** round(math.log2(roundings)))
        out = result[0] if isinstance(result, tuple | list) and result else result
        if not (isinstance(out, Tensor) and out.is_floating_point() and _rounds(operator)):
            return
        operands = [each for each in args if isinstance(each, Tensor) and each.is_floating_point()]
        if not operands or (name == "_to_copy" and operands[0].dtype == out.dtype):
            return
        # A sum of terms that cancel may by chance hardly move, and there are no others to tell.
        if 0 < out.numel() <= _FEW and (spread := _spread(operator, args, kwargs)) is not None:
            signs = self._next(_moves(), out.numel()).to(out.device).view(out.shape)
            out.add_((spread * signs).nan_to_num(0, 0, 0), alpha=4 * self._precision(out).shake)
        self.shake(out, *operands, bounded=name not in _PRODUCTS)
