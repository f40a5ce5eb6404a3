"""Dropout for PyTorch: checks the arguments, finds the random state and picks a way to run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_unary

from samedice import _arguments
from samedice._profile import Profile, Shard, shard_lists
from samedice.torch import _usual
from samedice.torch._base import routing as _routing
from samedice.torch._base import shards as _distributed
from samedice.torch._base import tensors as _tensors
from samedice.torch._draws import dice as _dice
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import dropout_ops as ops
from samedice.torch._draws import generators as _generators
from samedice.torch._draws.dropout_kernels import Spec
from samedice.torch._draws.generators import Position, Sealed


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
    if (
        (seed is None and profile is None and shard is None and generator is None)
        and training is save_mask is True
        and not (inplace or offset != 0)
        and type(shared_axes) is tuple
        and not shared_axes
        and _usual.is_dropout(input, p)
    ):
        return _usual.UsualDropout.apply(input, p)
    if not isinstance(input, Tensor) and has_torch_function_unary(input):  # a torch.fx proxy
        options = {"seed": seed, "offset": offset, "profile": profile, "shard": shard}
        more = {"generator": generator, "shared_axes": shared_axes, "save_mask": save_mask}
        return handle_torch_function(
            dropout, (input,), input, p, training, inplace, **options, **more
        )
    p = _arguments.probability("p", p)
    if (not training or p == 0) and isinstance(input, Tensor):
        return input
    _tensors.check_floating("input", input)

    axes = _arguments.axis_bits("shared_axes", shared_axes, input.dim())
    name, position, source = _dice.choose(seed, offset, profile, generator)
    spec = Spec(p, name, axes, bool(inplace), *shard_lists(shard))
    if _distributed.is_distributed(input):
        return _run_distributed(input, position, seed is not None, source, spec, save_mask)
    if source is not None:
        position = source.reserve(kernels.offset_increment(input, spec))
    if input.dim() > _tensors.MAX_RANK and not spec.shared_axes and shard is None:
        out = _run(input.reshape(-1), position, spec, save_mask, False).view(input.shape)
        return input.copy_(out) if inplace else out
    return _run(input, position, spec, save_mask, inplace)


def _run_distributed(
    input: Tensor,
    position: Position | None,
    seeded: bool,
    source: _routing.RandomSource | None,
    spec: Spec,
    save_mask: bool,
) -> Tensor:
    """Give each rank's block of a DTensor its part of the whole tensor's mask."""
    if spec.global_shape is not None:
        raise ValueError("shard was given for a DTensor, which knows its own")
    if not _distributed.is_held_here(input):
        return input
    if source is None and not seeded:
        position = _distributed.agreed(input, position, spec.profile)

    def run(block: Tensor, shard: Shard) -> Tensor:
        placed = spec._replace(global_shape=shard.global_shape, origin=shard.origin)
        at = position if source is None else source.reserve(kernels.offset_increment(block, placed))
        return _run(block, at, placed, save_mask, False)

    out = _distributed.map_blocks(run, input)
    return input.copy_(out) if spec.bernoulli_noise else out


def _may_overwrite(input: Tensor) -> bool:
    """Tell whether autograd is sure to allow it. It would only object after the write."""
    if input.is_inference():
        return torch.is_inference_mode_enabled()
    return not (input.requires_grad and (input.is_leaf or input._is_view()))


def _run(
    input: Tensor, position: Position | None, spec: Spec, save_mask: bool, inplace: bool
) -> Tensor:
    if _tensors.is_direct(input):
        if position is None:
            position = _generators.draw_default(input, spec.profile)
        differentiable = input.requires_grad and torch.is_grad_enabled()
        overwrite = inplace and _may_overwrite(input)
        if differentiable:
            out = _tensors.apply(
                ops.DirectDropout, input, Sealed(position), spec, save_mask, overwrite
            )
        else:
            out = kernels.forward(input, position, spec, False, overwrite)[0]
            if overwrite:
                torch.autograd.graph.increment_version(input)
        if overwrite:
            return out
    else:
        if position is None:
            position = _generators.draw_state(input.device, spec.profile)
        out = ops.dropout(input, position, spec, bool(save_mask))
    return input.copy_(out) if inplace else out


def _feature_axes(input: Tensor, ranks: dict[int, int]) -> tuple[int, ...]:
    """Return the spatial axes. `ranks` gives, for each allowed rank, the first of them."""
    _tensors.check_dense("input", input)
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
