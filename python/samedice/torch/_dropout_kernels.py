"""Dropout without autograd: on the CPU, and on any other device from a mask made on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from samedice import _core
from samedice.torch import _outputs
from samedice.torch._tensors import capsule, layout, wide_dtype


class Spec(NamedTuple):
    """What defines a call, but for its random state, in the order of `_core.DropoutOptions`."""

    p: float
    profile: str
    shared_axes: int
    bernoulli_noise: bool
    global_shape: Sequence[int] | None
    origin: Sequence[int] | None


def mask_shape(shape: Sequence[int], shared_axes: int) -> list[int]:
    """Return the shape that has one element for each decision."""
    return [1 if shared_axes >> axis & 1 else size for axis, size in enumerate(shape)]


def empty_mask(shape: Sequence[int], shared_axes: int) -> Tensor:
    """Allocate the mask for a tensor of this shape, which may be symbolic."""
    decisions = math.prod(mask_shape(shape, shared_axes) if shared_axes else shape)
    return torch.empty((decisions + 127) // 128 * 16, dtype=torch.uint8, device="cpu")


def offset_increment(input: Tensor, spec: Spec) -> int:
    """Return how far this call moves the offset of its profile's generator."""
    options = _core.DropoutOptions(*spec, 0, 0, int(input.storage_offset()))
    return _core.dropout_offset_increment(layout(input.dtype, input.shape, input.stride()), options)


def recipe_of(input: Tensor, seed: int, offset: int) -> tuple[int, ...]:
    """Return what draws the mask again, given the spec and the input's shape and type."""
    return (seed, offset, int(input.storage_offset()), *input.stride())


def forward_cpu(
    input: Tensor, seed: int, offset: int, spec: Spec, mask: Tensor | None, inplace: bool = False
) -> Tensor:
    """Return the result, and fill `mask` if there is one."""
    out = input if inplace else _outputs.empty_like(input)
    options = _core.DropoutOptions(*spec, seed, offset, int(input.storage_offset()))
    _core.dropout(capsule(input), capsule(out), capsule(mask), options)
    return out


def backward_cpu(grad: Tensor, saved: Tensor | Sequence[int], spec: Spec) -> Tensor:
    """Return the input's gradient, from the mask or from its recipe."""
    out = _outputs.empty_like(grad)
    if isinstance(saved, Tensor):
        options = _core.DropoutOptions(*spec)
        _core.dropout_backward(capsule(grad), capsule(saved), capsule(out), options)
    else:
        seed, offset, storage_offset, *strides = saved
        options = _core.DropoutOptions(*spec, seed, offset, storage_offset)
        input = layout(grad.dtype, grad.shape, strides)
        _core.dropout_backward_redrawn(capsule(grad), input, capsule(out), options)
    return out


@torch.compiler.assume_constant_result
def family_of(profile: str) -> str:
    return _core.Profile.named(profile).family


def _scaling(spec: Spec, dtype: torch.dtype, forward: bool) -> tuple[Tensor, bool]:
    """Return the factor of a kept element, and whether a dropped one is multiplied by 0.

    This restates the library's rule for devices that it has no kernel for; a test compares the two.
    """
    family = family_of(spec.profile)
    cuda = family == "cuda"
    noise = cuda and (spec.bernoulli_noise or spec.shared_axes != 0)
    wide = wide_dtype(dtype)
    keep = torch.ones((), dtype=torch.float64, device="cpu") * (1 - spec.p)
    if spec.p == 1:
        return keep.to(wide), noise or (cuda and not forward)
    if noise:
        return (1 / keep.to(wide)).to(dtype).to(wide), True
    if family == "portable" or (cuda and not forward):
        return (1 / keep).to(wide), cuda
    return 1 / keep.to(wide), cuda


def draw_decisions(
    recipe: Sequence[int], shape: Sequence[int], dtype: torch.dtype, spec: Spec
) -> Tensor:
    """Draw a mask on the host, as one bool for each decision."""
    seed, offset, storage_offset, *strides = recipe
    options = _core.DropoutOptions(*spec, seed, offset, storage_offset)
    mask = np.empty(_core.dropout_mask_bytes(shape, options), np.uint8)
    _core.dropout_mask(layout(dtype, shape, strides), mask, options)
    decisions = mask_shape(shape, spec.shared_axes)
    bits = np.unpackbits(mask, count=math.prod(decisions), bitorder="little")
    return torch.from_numpy(bits.view(np.bool_).reshape(decisions))


def apply_decisions(values: Tensor, keep: Tensor, spec: Spec, *, forward: bool) -> Tensor:
    """Apply the decisions with ordinary tensor operations, to the bits of the CPU kernels."""
    keep = keep.to(values.device)
    scale, multiplies = _scaling(spec, values.dtype, forward)
    wide = values.to(wide_dtype(values.dtype))
    kept = wide * keep if multiplies else torch.where(keep, wide, 0)
    return (kept * scale).to(values.dtype)
