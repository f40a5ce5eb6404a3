"""Turns tensors into the flat values that are stored and compared, and back."""

import math

import numpy as np
import torch
from torch import Tensor

from samedice._arrays import Array
from samedice._diff.distance import sample_indices
from samedice._diff.recording import Point
from samedice._random import randint
from samedice.torch._base import internals
from samedice.torch._base.tensors import wide_dtype

_SUMS = 4093  # a prime, so that a transposed weight has other sums
_ROWS = 64  # of those that are widened at a time


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a tensor has elements that lie in memory in the usual way."""
    unusual = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    dense = tensor.layout == torch.strided and not unusual
    return dense and tensor.numel() > 0 and not internals.has_own_operators(tensor)


def version_of(tensor: Tensor) -> int:
    """Count a tensor's changes in place. One from inference mode cannot be changed here."""
    return 0 if tensor.is_inference() else internals.version_of(tensor)


def type_name(tensor: Tensor) -> str:
    """Return a name such as "bfloat16"."""
    return str(tensor.dtype).removeprefix("torch.")


def _real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def point(crossing: int, label: str, tensor: Tensor, summed: bool) -> Point:
    """Describe a tensor."""
    size = tensor.numel() * (1 + tensor.is_complex())
    size = min(size, _SUMS) if summed else size
    return Point(crossing, label, type_name(tensor), [*tensor.shape], size, tensor.requires_grad)


def _wide(tensor: Tensor) -> torch.dtype:
    return wide_dtype(tensor.dtype) if tensor.is_floating_point() else torch.int64


def _masked_below(tensor: Tensor) -> float:
    """A mask is the lowest number of its type, or of float32."""
    return -6e4 if tensor.dtype == torch.float16 else -1e38


def _sums(flat: Tensor, without_masks: bool = False) -> Tensor:
    """Add a weight's rows with random signs. Norms and projections stay; each element counts."""
    rows, wide = len(flat) // _SUMS, _wide(flat)
    signs = torch.from_numpy(2 * randint(0, 2, (rows,), seed=0) - 1).to(flat.device, wide)

    def widened(part: Tensor) -> Tensor:
        part = part.to(wide)
        return part.masked_fill(part <= _masked_below(flat), -1) if without_masks else part

    sums = flat.new_zeros(_SUMS, dtype=wide)
    sums[: len(flat) % _SUMS] = widened(flat[rows * _SUMS :])
    matrix = flat[: rows * _SUMS].view(rows, _SUMS)
    for part, some in zip(matrix.split(_ROWS), signs.split(_ROWS), strict=True):
        if wide == torch.int64:
            sums += (widened(part) * some[:, None]).sum(0)
        else:
            sums.addmv_(widened(part).T, some)
    if wide == torch.int64 or without_masks or sums.abs().max() < -_masked_below(flat):
        return sums
    return _sums(flat, True)


def read(tensor: Tensor, point: Point, count: int) -> Array:
    """Return `count` of a point's values, and note a NaN in any. They may share its memory."""
    tensor = _real(tensor)
    if point.size < tensor.numel():
        tensor = _sums(tensor.reshape(-1))
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    lowest = float(tensor.amin()) if tensor.is_floating_point() else 0.0
    point.nan, masked = math.isnan(lowest), _masked_below(tensor)
    if count < point.size:
        tensor = tensor.take(torch.from_numpy(sample_indices(point.size, count)).to(tensor.device))
    flat = tensor.to("cpu", _wide(tensor), memory_format=torch.contiguous_format).reshape(-1)
    values = flat.resolve_neg().numpy()
    return values if lowest > masked else np.where(values <= masked, -np.inf, values)


def shaped_as(tensor: Tensor, values: Array | None) -> Tensor | None:
    """Return a new tensor with these values, or else with its own. None if it cannot have them."""
    strides = tensor.stride()
    if tensor.is_complex() or any(
        n > 1 and not s for n, s in zip(tensor.shape, strides, strict=True)
    ):
        return None
    # The same strides, since a GPU's masks depend on them.
    new = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    if values is None:
        return new.copy_(tensor.detach())
    given = torch.from_numpy(values).view(tensor.shape)
    new.copy_(given)
    if given.is_floating_point() and not math.isfinite(given.sum()):  # a mask keeps its own form
        new.copy_(torch.where(new.isfinite(), new, tensor.detach()))
    return new
