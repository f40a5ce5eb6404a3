"""Dropout without autograd: by the kernels, and on other devices from a mask made on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from samedice import _core
from samedice.torch._base import cuda, outputs
from samedice.torch._base.tensors import capsule, layout, wide_dtype
from samedice.torch._draws import generators
from samedice.torch._draws.generators import Position


class Spec(NamedTuple):
    """What defines a call, but for its random state, in the order of `_core.DropoutOptions`."""

    p: float
    profile: str
    shared_axes: int
    bernoulli_noise: bool
    global_shape: Sequence[int] | None
    origin: Sequence[int] | None


class Recipe(NamedTuple):
    """What draws a mask again, given the spec and the input's shape and type."""

    position: Position
    layout: Sequence[int] | Tensor  # on the host: the input's storage offset, then its strides


def mask_shape(shape: Sequence[int], shared_axes: int) -> list[int]:
    """Return the shape that has one element for each decision."""
    return [1 if shared_axes >> axis & 1 else size for axis, size in enumerate(shape)]


def empty_mask(input: Tensor, shared_axes: int) -> Tensor:
    """Allocate the mask for a tensor, whose shape may be symbolic."""
    shape = input.shape
    decisions = math.prod(mask_shape(shape, shared_axes) if shared_axes else shape)
    return input.new_empty((decisions + 127) // 128 * 16, dtype=torch.uint8)


def offset_increment(input: Tensor, spec: Spec) -> int:
    """Return how far this call moves the offset of its profile's generator."""
    options = _core.DropoutOptions(*spec, 0, 0, int(input.storage_offset()))
    return _core.dropout_offset_increment(layout(input.dtype, input.shape, input.stride()), options)


def options_for(
    tensor: Tensor, position: Position, spec: Spec, storage_offset: int
) -> _core.DropoutOptions:
    """Return the options of a call that draws, on this tensor's device."""
    if type(position) is tuple and tensor.is_cpu:  # the usual case, kept short
        return _core.DropoutOptions(*spec, *position, storage_offset)
    seed, offset, state = generators.for_kernel(position, tensor)
    return cuda.placed(_core.DropoutOptions(*spec, seed, offset, storage_offset), tensor, state)


def forward(
    input: Tensor, position: Position, spec: Spec, save_mask: bool, inplace: bool = False
) -> tuple[Tensor, Tensor | Recipe]:
    """Return the result, and the mask or its recipe."""
    start = int(input.storage_offset())
    mask = empty_mask(input, spec.shared_axes) if save_mask else None
    out = input if inplace else outputs.empty_like(input)
    options = options_for(input, position, spec, start)
    _core.dropout(capsule(input), capsule(out), capsule(mask), options)
    return out, Recipe(position, (start, *input.stride())) if mask is None else mask


def backward(grad: Tensor, saved: Tensor | Recipe, spec: Spec) -> Tensor:
    """Return the input's gradient, from the mask or from its recipe."""
    out = outputs.empty_like(grad)
    if isinstance(saved, Recipe):
        position, numbers = saved
        start, *strides = numbers.tolist() if isinstance(numbers, Tensor) else numbers
        input = layout(grad.dtype, grad.shape, strides)
        options = options_for(grad, position, spec, start)
        _core.dropout_backward_redrawn(capsule(grad), input, capsule(out), options)
    else:
        options = cuda.placed(_core.DropoutOptions(*spec), grad)
        _core.dropout_backward(capsule(grad), capsule(saved), capsule(out), options)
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
        divisor = keep if spec.profile.endswith("@2.16") else keep.to(wide)
        return (1 / divisor).to(wide).to(dtype).to(wide), True
    if family == "portable" or (cuda and not forward):
        return (1 / keep).to(wide), cuda
    return 1 / keep.to(wide), cuda


def draw_decisions(
    state: Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    storage_offset: int,
    dtype: torch.dtype,
    spec: Spec,
) -> Tensor:
    """Draw a mask on the state's device, as one bool for each decision."""
    options = options_for(state, state, spec, storage_offset)
    mask = state.new_empty(_core.dropout_mask_bytes(shape, options), dtype=torch.uint8)
    _core.dropout_mask(layout(dtype, shape, strides), capsule(mask), options)
    return unpacked_bits(mask, mask_shape(shape, spec.shared_axes))


def unpacked_bits(mask: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a mask as one bool for each decision."""
    if mask.is_cpu:  # several times quicker than the shifts
        bits = torch.from_numpy(np.unpackbits(mask.numpy(), bitorder="little"))
    else:
        bits = (mask.unsqueeze(1) >> torch.arange(8, dtype=torch.uint8, device=mask.device)) & 1
    return bits.view(-1)[: math.prod(shape)].view(torch.bool).view(shape)


def apply_decisions(values: Tensor, keep: Tensor, spec: Spec, *, forward: bool) -> Tensor:
    """Apply the decisions with ordinary tensor operations, to the bits of the CPU kernels."""
    keep = keep.to(values.device)
    scale, multiplies = _scaling(spec, values.dtype, forward)
    wide = values.to(wide_dtype(values.dtype))
    kept = wide * keep if multiplies else torch.where(keep, wide, 0)
    return (kept * scale).to(values.dtype)
