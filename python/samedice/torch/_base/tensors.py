"""What the operators need to know about tensors and about how PyTorch is running them.

An operator takes one of three ways to its result:

- direct: plain CPU or CUDA tensors in eager mode go straight to the extension module;
- a `torch.library` operator, which compilers, tracers, modes and subclasses can see;
- composed of PyTorch's own operations, which every transform can differentiate and batch.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from samedice import _core
from samedice.torch._base import cuda, internals

FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
MAX_RANK = 8
KERNEL_DEVICES = ("cpu", "cuda")

# Smaller blocks mostly come back from malloc already mapped.
_HUGE_PAGE_THRESHOLD = 4 << 20


def has_kernels(tensor: Tensor) -> bool:
    """Tell whether the extension module can work on this tensor's device."""
    return tensor.is_cpu or (tensor.is_cuda and cuda.serves(tensor.device.index))


def is_direct(*tensors: Tensor | None) -> bool:
    """Tell whether the extension module may work on these tensors without PyTorch seeing it."""
    if torch.compiler.is_dynamo_compiling():
        return False
    for each in tensors:
        if each is not None and not (
            type(each) in PLAIN_TYPES and internals.is_only_memory(each) and has_kernels(each)
        ):
            return False
    return internals.is_unwatched() and not internals.is_transformed()


def apply(function: type[torch.autograd.Function], *arguments: Any) -> Any:
    """Apply an autograd function, which would raise under `enable_grad` in inference mode."""
    if not torch.compiler.is_dynamo_compiling() and torch.is_inference_mode_enabled():
        with torch.no_grad():
            return function.apply(*arguments)
    return function.apply(*arguments)


def autocasts(device_type: str) -> bool:
    """Tell whether autocast is on for this kind of device."""
    # The first test spares PyTorch 2.11's Dynamo the second, which it cannot trace.
    available = device_type in KERNEL_DEVICES or torch.amp.is_autocast_available(device_type)
    return available and torch.is_autocast_enabled(device_type)


def as_autocast(tensor: Tensor) -> Tensor:
    """Return an argument of a matrix product as autocast would hand it on."""
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(kind)) if eligible and autocasts(kind) else tensor


def without_autocast(device_type: str) -> contextlib.AbstractContextManager[Any]:
    """Return a block in which autocast is off for this kind of device."""
    if autocasts(device_type):
        return torch.autocast(device_type, enabled=False)
    return contextlib.nullcontext()


def is_dtensor(tensor: Any) -> bool:
    """Recognise a DTensor without importing it."""
    kind = type(tensor)
    return kind not in PLAIN_TYPES and isinstance(tensor, Tensor) and hasattr(kind, "placements")


def check_dense(name: str, tensor: Any) -> None:
    """Refuse what is not an ordinary strided tensor."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a tensor")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested; it must be a dense tensor")


def check_floating(name: str, tensor: Any) -> None:
    """Refuse what is not a dense tensor of one of the four floating types."""
    check_dense(name, tensor)
    if tensor.dtype not in FLOAT_DTYPES:
        raise TypeError(
            f"{name} is {tensor.dtype}; it must be float32, float16, bfloat16 or float64"
        )


def capsule(tensor: Tensor | None) -> object:
    """Describe a plain tensor, or None, to the extension module."""
    return None if tensor is None else to_dlpack(tensor)


def layout(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> _core.Layout:
    """Describe a tensor without its memory to the extension module."""
    return _core.Layout(str(dtype).removeprefix("torch."), shape, strides)


def fresh(tensor: Tensor) -> Tensor:
    """Return a dense tensor that was just allocated, made cheap to write for the first time."""
    if tensor.nbytes >= _HUGE_PAGE_THRESHOLD and tensor.is_cpu:
        _core.advise_huge_pages(to_dlpack(tensor))
    return tensor


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which values of `dtype` are computed."""
    return torch.float64 if dtype == torch.float64 else torch.float32
