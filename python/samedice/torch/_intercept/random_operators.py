"""PyTorch's random operators, as its CUDA kernels run them. Each takes the operator's arguments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samedice._arguments import INT64_LIMIT
from samedice._distributions import Bernoulli, Integers, Normal, Uniform
from samedice._profile import Profile
from samedice.torch._base.routing import RandomSource
from samedice.torch._draws import dropout_kernels, dropout_ops
from samedice.torch._draws.fill import fill_from

aten = torch.ops.aten


def _uniform(source: RandomSource, tensor: Tensor, low: float, high: float) -> Tensor:
    return fill_from(source, tensor, Uniform(low, high))


def _normal(source: RandomSource, tensor: Tensor, mean: float, std: float) -> Tensor:
    return fill_from(source, tensor, Normal(mean, std))


def _bernoulli(source: RandomSource, tensor: Tensor, p: float | Tensor) -> Tensor:
    return fill_from(source, tensor, p if isinstance(p, Tensor) else Bernoulli(p))


def _bernoulli_out(source: RandomSource, p: Tensor, out: Tensor) -> Tensor:
    return fill_from(source, out.resize_(p.shape), p)


def _default_high(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return int(2 / torch.finfo(dtype).eps) + 1
    return 2 if dtype == torch.bool else min(torch.iinfo(dtype).max + 1, INT64_LIMIT)


def _random_between(source: RandomSource, tensor: Tensor, low: int, high: int | None) -> Tensor:
    if high is None:
        high = INT64_LIMIT if low == -INT64_LIMIT else _default_high(tensor.dtype)
    return fill_from(source, tensor, Integers(low, high))


def _random_below(source: RandomSource, tensor: Tensor, high: int) -> Tensor:
    return _random_between(source, tensor, 0, high)


def _random(source: RandomSource, tensor: Tensor) -> Tensor:
    # Without bounds, only a 64-bit type takes two words, which is the rule of PyTorch 1.4 for all.
    profile = Profile(source.profile)
    if profile.family != "portable":
        profile = Profile.cuda(profile.sm_count, profile.threads_per_sm, "1.4")
    return fill_from(source, tensor, Integers(0, _default_high(tensor.dtype)), profile.name)


def _normal_around(
    source: RandomSource, mean: float | Tensor, std: float | Tensor, out: Tensor | None = None
) -> Tensor:
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    if isinstance(std, Tensor) and not bool((std >= 0).all()):
        raise ValueError("std has an element that is negative or NaN; all must be at least 0")
    out = tensors[0].new_empty(shape) if out is None else out.resize_(shape)
    if isinstance(std, Tensor):
        return _normal(source, out, 0, 1).mul_(std).add_(mean)
    return _normal(source, out, 0, std).add_(mean)


def _native_dropout(
    source: RandomSource, input: Tensor, p: float, train: bool | None
) -> tuple[Tensor, Tensor]:
    spec = dropout_kernels.Spec(p, source.profile, 0, False, None, None)
    position = source.reserve(dropout_kernels.offset_increment(input, spec))
    keep = dropout_ops.decisions(input, position, spec)
    return dropout_ops.dropout(input, position, spec, False), keep.to(input.device)


# Each gets the source, then every argument but the generator.
OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.uniform_.default: _uniform,
    aten.normal_.default: _normal,
    aten.bernoulli_.float: _bernoulli,
    aten.bernoulli_.Tensor: _bernoulli,
    aten.bernoulli.out: _bernoulli_out,
    getattr(aten.random_, "from"): _random_between,
    aten.random_.to: _random_below,
    aten.random_.default: _random,
    aten.native_dropout.default: _native_dropout,
    **{
        getattr(aten.normal, kinds + out): _normal_around
        for kinds in ("Tensor_float", "float_Tensor", "Tensor_Tensor")
        for out in ("", "_out")
    },
}

# Their other overloads allocate a tensor and call one of the above, the same way on every device.
BUILT_FROM_OPERATORS = {
    aten.rand,
    aten.rand_like,
    aten.randn,
    aten.randn_like,
    aten.randint,
    aten.randint_like,
    aten.bernoulli,
    aten.normal,
    aten.normal_functional,
    aten.uniform,
    aten.random,
}
