"""The dropout functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from samedice._profile import Profile, Shard
from samedice.torch._base.tensors import check_dense
from samedice.torch._draws import dropout_add_ops, dropout_run


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
    shared_axes: int | Sequence[int] = (),
    save_mask: bool = True,
) -> Tensor:
    """Zero each element with probability p, and scale the others by 1 / (1 - p).

    A drop-in for `torch.nn.functional.dropout` that keeps one bit an element for backward. With
    neither `seed` nor `generator`, it follows `torch.manual_seed`.

    Args:
        input: float32, float16, bfloat16 or float64, with any strides, on any device. A DTensor
            gets the mask of its whole tensor, however it is split.
        p: The probability of dropping, in [0, 1].
        training: If false, the input is returned as it is.
        inplace: Whether to write the result over the input.
        seed: 64 bits. With `offset` it fixes the mask on every machine and device, and PyTorch's
            generators are left alone.
        offset: 64 bits; needs `seed`. Give each call its own.
        profile: Whose random numbers to draw: "portable" (the default), or a device's, like "h100".
        shard: The place of the input in a larger tensor, whose mask it then gets a part of.
        generator: Draw from this generator, not the default one. Checkpointing would not restore
            it, so recomputing such a call raises.
        shared_axes: Axes along which one decision serves all elements.
        save_mask: If false, keep nothing for backward, and draw the mask again there.

    Returns:
        A tensor like the input. In a portable profile a dropped element is +0, even if it was NaN.
    """
    unplaced = seed is None and profile is None and shard is None and generator is None
    usual = unplaced and offset == 0 and type(shared_axes) is tuple and not shared_axes
    if usual and training and not inplace and dropout_run.is_usual(input, p):
        return dropout_run.run_usual(input, p, save_mask)
    options: dict[str, Any] = {"seed": seed, "offset": offset, "profile": profile, "shard": shard}
    options |= {"generator": generator, "shared_axes": shared_axes, "save_mask": save_mask}
    if not isinstance(input, Tensor) and has_torch_function_unary(input):  # a torch.fx proxy
        return handle_torch_function(dropout, (input,), input, p, training, inplace, **options)
    return dropout_run.run(input, p, training, inplace, **options)


def dropout_add(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
    shared_axes: int | Sequence[int] = (),
    save_mask: bool = True,
) -> Tensor:
    """Compute `dropout(input + bias) + residual` in one pass, with the mask of that `dropout` call.

    float32 and float64 get the very bits of the three calls; a 16-bit result is rounded only once.
    With nothing to drop, on DTensors, under `torch.func` and on a device without kernels, it makes
    the three calls.

    Args:
        input: float32, float16, bfloat16 or float64, with any strides.
        p: The probability of dropping, in [0, 1].
        training: If false, nothing is dropped or scaled.
        bias: Added before dropout, and broadcast to the input's shape.
        residual: Added after dropout, and broadcast to the input's shape.
        seed: As in `dropout`.
        offset: As in `dropout`.
        profile: As in `dropout`.
        shard: As in `dropout`. Bias and residual are those of this block.
        generator: As in `dropout`.
        shared_axes: As in `dropout`.
        save_mask: As in `dropout`.

    Returns:
        A tensor of the input's shape, and of the type that the sums would have.
    """
    options: dict[str, Any] = {"seed": seed, "offset": offset, "profile": profile, "shard": shard}
    options |= {"generator": generator, "shared_axes": shared_axes, "save_mask": save_mask}
    if not isinstance(input, Tensor) and has_torch_function_unary(input):  # a torch.fx proxy
        return handle_torch_function(
            dropout_add, (input,), input, p, training, bias=bias, residual=residual, **options
        )
    return dropout_add_ops.run(input, p, training, bias, residual, **options)


def _feature_axes(input: Tensor, ranks: dict[int, int]) -> tuple[int, ...]:
    """Return the spatial axes. `ranks` gives, for each allowed rank, the first of them."""
    check_dense("input", input)
    if input.dim() not in ranks:
        allowed = " or ".join(str(rank) for rank in ranks)
        raise ValueError(f"input has {input.dim()} dimensions; it must have {allowed}")
    return tuple(range(ranks[input.dim()], input.dim()))


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **options: Any
) -> Tensor:
    """Drop whole channels of an (N, C, L) or (C, L) tensor. Takes the options of `dropout`."""
    axes = _feature_axes(input, {2: 1, 3: 2})
    return dropout(input, p, training, inplace, shared_axes=axes, **options)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **options: Any
) -> Tensor:
    """Drop whole channels of an (N, C, H, W) tensor. Takes the options of `dropout`.

    As in PyTorch, three dimensions are read as (N, C, L), and two as (N, C).
    """
    axes = _feature_axes(input, {2: 2, 3: 2, 4: 2})
    return dropout(input, p, training, inplace, shared_axes=axes, **options)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **options: Any
) -> Tensor:
    """Drop whole channels of an ([N,] C, D, H, W) tensor. Takes the options of `dropout`."""
    axes = _feature_axes(input, {4: 1, 5: 2})
    return dropout(input, p, training, inplace, shared_axes=axes, **options)
