"""Random tensors for PyTorch, with the same numbers on every device."""

from collections.abc import Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from samedice import _arguments
from samedice._distributions import Bernoulli, Draw, Integers, Normal, Uniform
from samedice._profile import Profile, Shard
from samedice.torch._base import shards as _distributed
from samedice.torch._base import tensors as _tensors
from samedice.torch._draws import dice as _dice
from samedice.torch._draws import generators as _generators
from samedice.torch._draws.fill import fill

Device = torch.device | str | int | None


class Options(TypedDict, total=False):
    """Which numbers to draw. These mean what they mean to `dropout`."""

    seed: int | None
    offset: int
    profile: str | Profile | None
    shard: Shard | None
    generator: torch.Generator | None


@torch.compiler.disable
def _draw(
    tensor: Tensor,
    draw: Draw | Tensor,
    *,
    seed: int | None = None,
    offset: int = 0,
    profile: str | Profile | None = None,
    shard: Shard | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    name, position, source = _dice.choose(seed, offset, profile, generator)
    if tensor.is_meta:
        return tensor
    with torch.no_grad():
        if source is not None:
            source.reserve(fill(tensor, draw, name, source.reserve(0), shard))
            return tensor
        if seed is None and _distributed.is_distributed(tensor):
            position = _distributed.agreed(tensor, position, name)
        elif position is None:
            position = _generators.draw_default(tensor, name)
        fill(tensor, draw, name, position, shard)
    return tensor


def _empty(size: Sequence[Any], dtype: torch.dtype | None, device: Device) -> Tensor:
    nested = len(size) == 1 and isinstance(size[0], Sequence)
    shape = _arguments.integers("size", size[0] if nested else size, 0)
    tensor = torch.empty(shape, dtype=dtype, device=device)
    return (
        _tensors.fresh(tensor)
        if tensor.is_floating_point() and _tensors.is_direct(tensor)
        else tensor
    )


def _overwrite(tensor: Tensor, draw: Draw, options: Options) -> Tensor:
    _tensors.check_dense("tensor", tensor)
    if tensor.grad_fn is not None and torch.is_grad_enabled():
        raise ValueError("tensor is part of an autograd graph; fill a leaf or a detached tensor")
    _draw(tensor, draw, **options)
    torch.autograd.graph.increment_version(tensor)
    return tensor


def rand(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """Draw uniform numbers in [0, 1), like `torch.rand`.

    Every function of this family takes `seed`, `offset`, `profile`, `shard` and `generator`, as
    `dropout` does. With a seed, the numbers are those of `samedice.rand` on every device. Without,
    they follow `torch.manual_seed`, or the enclosing `replay`.
    """
    tensor: Tensor = _draw(_empty(size, dtype, device), Uniform(0, 1), **options)
    return tensor.requires_grad_() if requires_grad else tensor


def randn(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """Draw standard normal numbers, like `torch.randn`. See `rand` for the options."""
    tensor: Tensor = _draw(_empty(size, dtype, device), Normal(0, 1), **options)
    return tensor.requires_grad_() if requires_grad else tensor


def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draw integers: `randint(high, size)` or `randint(low, high, size)`, like `torch.randint`.

    See `rand` for the options.
    """
    if size is None and isinstance(high, Sequence):
        size, high = high, None
    if high is None:
        low, high = 0, low
    if size is None:
        raise TypeError("size is missing; call randint(high, size) or randint(low, high, size)")
    draw = Integers(low, high)
    tensor: Tensor = _draw(_empty((size,), dtype or torch.int64, device), draw, **options)
    return tensor


def bernoulli(input: Tensor, p: float | None = None, **options: Unpack[Options]) -> Tensor:
    """Draw 0 or 1 for each element, like `torch.bernoulli`. See `rand` for the options.

    The probabilities of a 1 are the input's elements, or `p` if it is given.
    """
    _tensors.check_dense("input", input)
    out = torch.empty_like(input, memory_format=torch.contiguous_format)
    tensor: Tensor = _draw(out, input if p is None else Bernoulli(p), **options)
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """Fill a tensor or DTensor with uniform numbers in [a, b), like `torch.nn.init.uniform_`."""
    return _overwrite(tensor, Uniform(a, b), options)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    """Fill a tensor or DTensor with normal numbers, like `torch.nn.init.normal_`."""
    return _overwrite(tensor, Normal(mean, std), options)
