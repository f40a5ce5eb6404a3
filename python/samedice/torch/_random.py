"""Random tensors for PyTorch, with the same numbers on every device."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from samedice import _arguments
from samedice._distributions import (
    Bernoulli,
    Draw,
    Exponential,
    Integers,
    Normal,
    Permutation,
    Uniform,
)
from samedice.torch._base.tensors import check_dense, fresh, is_direct
from samedice.torch._draws import fill
from samedice.torch._draws.dice import Options
from samedice.torch._draws.fill import filled

Device = torch.device | str | int | None


def _empty(size: Sequence[Any], dtype: torch.dtype | None, device: Device) -> Tensor:
    nested = len(size) == 1 and isinstance(size[0], Sequence)
    shape = _arguments.integers("size", size[0] if nested else size, 0)
    tensor = torch.empty(shape, dtype=dtype, device=device)
    return fresh(tensor) if tensor.is_floating_point() and is_direct(tensor) else tensor


def _overwrite(tensor: Tensor, draw: Draw, options: Options) -> Tensor:
    check_dense("tensor", tensor)
    if tensor.grad_fn is not None and torch.is_grad_enabled():
        raise ValueError("tensor is part of an autograd graph; fill a leaf or a detached tensor")
    filled(tensor, draw, **options)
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
    tensor: Tensor = filled(_empty(size, dtype, device), Uniform(0, 1), **options)
    return tensor.requires_grad_() if requires_grad else tensor


def randn(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """Draw standard normal numbers, like `torch.randn`. See `rand` for the options."""
    tensor: Tensor = filled(_empty(size, dtype, device), Normal(0, 1), **options)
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
    tensor: Tensor = filled(_empty((size,), dtype or torch.int64, device), draw, **options)
    return tensor


def bernoulli(input: Tensor, p: float | None = None, **options: Unpack[Options]) -> Tensor:
    """Draw 0 or 1 for each element, like `torch.bernoulli`. See `rand` for the options.

    The probabilities of a 1 are the input's elements, or `p` if it is given.
    """
    check_dense("input", input)
    out = torch.empty_like(input, memory_format=torch.contiguous_format)
    tensor: Tensor = filled(out, fill.bernoulli(input) if p is None else Bernoulli(p), **options)
    return tensor


def exponential(
    *size: int | Sequence[int] | Tensor | float,
    lambd: float = 1.0,
    dtype: torch.dtype | None = None,
    device: Device = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draw exponential numbers with mean 1 / lambd. See `rand` for the options.

    It takes a size as `rand` does, or a tensor that the result is to be like. `lambd` may follow a
    sequence or a tensor without its name.
    """
    if len(size) == 2 and isinstance(size[0], Sequence | Tensor):
        lambd, size = _arguments.number("lambd", size[1]), size[:1]
    if len(size) == 1 and isinstance(size[0], Tensor):
        out = torch.empty_like(size[0], dtype=dtype, device=device)
    else:
        out = _empty(size, dtype, device)
    tensor: Tensor = filled(out, Exponential(lambd), **options)
    return tensor


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draw class numbers in proportion to each row's weights, like `torch.multinomial`.

    The weights are finite, at least 0, and not all 0 in a row. `shard` places the input, and holds
    whole rows. See `rand` for the options.
    """
    return fill.sampled(functools.partial(filled, **options), input, num_samples, replacement, out)


def randperm(
    n: int,
    *,
    out: Tensor | None = None,
    dtype: torch.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    **options: Unpack[Options],
) -> Tensor:
    """Draw the numbers below n in random order, like `torch.randperm`. It takes no `shard`."""
    draw = Permutation(n)
    out = _empty((draw.n,), dtype or torch.int64, device) if out is None else out.resize_(draw.n)
    tensor: Tensor = filled(out, draw, **options)
    return tensor.requires_grad_() if requires_grad else tensor


def exponential_(tensor: Tensor, lambd: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """Fill a tensor or DTensor with exponential numbers, like `Tensor.exponential_`."""
    return _overwrite(tensor, Exponential(lambd), options)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """Fill a tensor or DTensor with uniform numbers in [a, b), like `torch.nn.init.uniform_`."""
    return _overwrite(tensor, Uniform(a, b), options)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]
) -> Tensor:
    """Fill a tensor or DTensor with normal numbers, like `torch.nn.init.normal_`."""
    return _overwrite(tensor, Normal(mean, std), options)
