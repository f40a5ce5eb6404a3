"""Checks dropout's arguments, finds its random state, and picks a way to run it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samedice import _arguments
from samedice._profile import Profile, Shard, shard_lists
from samedice.torch._base import internals, shards
from samedice.torch._base.routing import RandomSource, Samples, active_replay
from samedice.torch._base.tensors import (
    FLOAT_DTYPES,
    MAX_RANK,
    apply,
    check_floating,
    is_direct,
    is_dtensor,
)
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import dropout_ops as ops
from samedice.torch._draws import dropout_samples, generators
from samedice.torch._draws.dice import Dice, choose
from samedice.torch._draws.dropout_kernels import Spec
from samedice.torch._draws.generators import Position, Sealed


def prepared(
    input: Tensor,
    p: float,
    inplace: bool,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
    shared_axes: int | Sequence[int] = (),
) -> tuple[Spec, Dice]:
    """Check the options that say which mask to draw."""
    axes = _arguments.axis_bits("shared_axes", shared_axes, input.dim())
    dice = choose(seed, offset, profile, generator)
    return Spec(p, dice.profile, axes, bool(inplace), *shard_lists(shard)), dice


def run(
    input: Tensor, p: float, training: bool, inplace: bool, save_mask: bool = True, **options: Any
) -> Tensor:
    """Do what `dropout` does."""
    p = _arguments.probability("p", p)
    if (not training or p == 0) and isinstance(input, Tensor):
        return input
    check_floating("input", input)
    spec, dice = prepared(input, p, inplace, **options)
    if is_dtensor(input):
        return _run_distributed(input, dice, spec, save_mask)
    if input.dim() > MAX_RANK and not spec.shared_axes and spec.global_shape is None:
        out = _run_with(input.reshape(-1), dice, spec, save_mask, False).view(input.shape)
        return input.copy_(out) if inplace else out
    return _run_with(input, dice, spec, save_mask, inplace)


def is_usual(input: Tensor, p: float) -> bool:
    """Tell whether a call with no options needs none of the checks and choices of `run`."""
    return (
        input is not None
        and is_direct(input)
        and type(p) is float
        and 0 < p <= 1
        and input.dtype in FLOAT_DTYPES
        and input.dim() <= MAX_RANK
        and active_replay() is None
    )


def run_usual(input: Tensor, p: float, save_mask: bool) -> Tensor:
    """Do what `run` does, in fewer steps. With cold caches, each costs several microseconds."""
    return _run_directly(input, None, Spec(p, "portable", 0, False, None, None), save_mask, False)


def samples_of(input: Tensor, source: RandomSource | None, spec: Spec) -> Samples | None:
    """Reserve the call's numbers, if each sample has its own."""
    if source is None:
        return None
    whole, origin = spec.global_shape, spec.origin
    shard = None if whole is None or origin is None else Shard(whole, origin)
    return source.samples(kernels.mask_shape(input.shape, spec.shared_axes), shard)


def _run_with(input: Tensor, dice: Dice, spec: Spec, save_mask: bool, inplace: bool) -> Tensor:
    if dice.source is None:
        return _run_at(input, dice.position, spec, save_mask, inplace)
    if samples := samples_of(input, dice.source, spec):
        out = dropout_samples.dropout(input, samples, spec)
        return input.copy_(out) if inplace else out
    position = dice.source.reserve(kernels.offset_increment(input, spec))
    return _run_at(input, position, spec, save_mask, inplace)


def _run_distributed(input: Tensor, dice: Dice, spec: Spec, save_mask: bool) -> Tensor:
    """Give each rank's block of a DTensor its part of the whole tensor's mask."""
    if spec.global_shape is not None:
        raise ValueError("shard was given for a DTensor, which knows its own")
    if not shards.is_held_here(input):
        return input
    if dice.source is None and not dice.seeded:
        dice = dice._replace(position=generators.agreed(input, dice.position, spec.profile))

    def on_block(block: Tensor, shard: Shard) -> Tensor:
        placed = spec._replace(global_shape=shard.global_shape, origin=shard.origin)
        return _run_with(block, dice, placed, save_mask, False)

    out = shards.map_blocks(on_block, input)
    return input.copy_(out) if spec.bernoulli_noise else out


def _may_overwrite(input: Tensor) -> bool:
    """Tell whether autograd is sure to allow it. It would only object after the write."""
    if input.is_inference():
        return torch.is_inference_mode_enabled()
    return not (input.requires_grad and (input.is_leaf or internals.base_of(input) is not input))


def _run_directly(
    input: Tensor, position: Position | None, spec: Spec, save_mask: bool, overwrite: bool
) -> Tensor:
    if position is None:
        position = generators.draw_default(input, spec.profile)
    if input.requires_grad and torch.is_grad_enabled():
        return apply(ops.DirectDropout, input, Sealed(position), spec, save_mask, overwrite)
    out = kernels.forward(input, position, spec, False, overwrite)[0]
    if overwrite:
        torch.autograd.graph.increment_version(input)
    return out


def _run_at(
    input: Tensor, position: Position | None, spec: Spec, save_mask: bool, inplace: bool
) -> Tensor:
    if is_direct(input):
        overwrite = inplace and _may_overwrite(input)
        out = _run_directly(input, position, spec, save_mask, overwrite)
        if overwrite:
            return out
    else:
        if position is None:
            position = generators.draw_state(input.device, spec.profile)
        out = ops.dropout(input, position, spec, bool(save_mask))
    return input.copy_(out) if inplace else out
