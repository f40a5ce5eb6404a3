"""PyTorch's random operators, as its CUDA kernels run them. Each takes the operator's arguments."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samedice._arguments import INT64_LIMIT
from samedice._distributions import Exponential, Integers, Normal, Permutation, Uniform
from samedice._profile import Profile
from samedice.torch._base.routing import RandomSource
from samedice.torch._draws import dropout_kernels, dropout_ops, dropout_run, dropout_samples, fill
from samedice.torch._draws.fill import fill_from
from samedice.torch._intercept import variates

aten = torch.ops.aten


def _uniform(source: RandomSource, tensor: Tensor, low: float, high: float) -> Tensor:
    return fill_from(source, tensor, Uniform(low, high))


def _normal(source: RandomSource, tensor: Tensor, mean: float, std: float) -> Tensor:
    return fill_from(source, tensor, Normal(mean, std))


def _bernoulli(source: RandomSource, tensor: Tensor, p: float | Tensor) -> Tensor:
    return fill_from(source, tensor, fill.bernoulli(p))


def _bernoulli_out(source: RandomSource, p: Tensor, out: Tensor) -> Tensor:
    return fill_from(source, out.resize_(p.shape), fill.bernoulli(p))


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
    if samples := dropout_run.samples_of(input, source, spec):
        keep = dropout_samples.dropout(torch.ones_like(input), samples, spec) != 0
        return dropout_samples.dropout(input, samples, spec), keep
    position = source.reserve(dropout_kernels.offset_increment(input, spec))
    keep = dropout_ops.decisions(input, position, spec)
    return dropout_ops.dropout(input, position, spec, False), keep.to(input.device)


def _fused_dropout(source: RandomSource, input: Tensor, keep: float) -> tuple[Tensor, Tensor]:
    out, mask = _native_dropout(source, input, 1 - keep, True)
    return out, mask.to(torch.uint8)


def _exponential(source: RandomSource, tensor: Tensor, lambd: float) -> Tensor:
    return fill_from(source, tensor, Exponential(lambd))


def _multinomial(source: RandomSource, *arguments: Any) -> Tensor:
    return fill.sampled(functools.partial(fill_from, source), *arguments)


def _randperm(source: RandomSource, n: int, out: Tensor) -> Tensor:
    return fill_from(source, out.resize_(n), Permutation(n))


def _rrelu(
    source: RandomSource,
    input: Tensor,
    noise: Tensor,
    lower: float,
    upper: float,
    training: bool,
    out: Tensor | None = None,
) -> Tensor:
    if not lower <= upper:
        raise ValueError(f"lower is {lower} and upper is {upper}; lower must be at most upper")
    units = variates.units(source, torch.empty_like(input, memory_format=torch.contiguous_format))
    slopes = (units * (upper - lower) + lower).to(input)
    noise.resize_as_(input).copy_(torch.where(input <= 0, slopes, 1))
    return torch.mul(input, noise, out=out)


# Each gets the source, then every argument but the generator.
_OPERATORS: dict[Any, Callable[..., Any]] = {
    aten.uniform_.default: _uniform,
    aten.normal_.default: _normal,
    aten.bernoulli_.float: _bernoulli,
    aten.bernoulli_.Tensor: _bernoulli,
    aten.bernoulli.out: _bernoulli_out,
    getattr(aten.random_, "from"): _random_between,
    aten.random_.to: _random_below,
    aten.random_.default: _random,
    aten.native_dropout.default: _native_dropout,
    aten.exponential_.default: _exponential,
    aten.multinomial.default: _multinomial,
    aten.multinomial.out: _multinomial,
    aten.randperm.generator_out: _randperm,
    aten.rrelu_with_noise.default: _rrelu,
    aten.rrelu_with_noise.out: _rrelu,
    aten.rrelu_with_noise_.default: lambda source, x, *others: _rrelu(source, x, *others, out=x),  # type: ignore[misc]
    aten.geometric_.default: variates.geometric,
    aten.cauchy_.default: variates.cauchy,
    aten.log_normal_.default: variates.log_normal,
    **{
        getattr(aten.normal, kinds + out): _normal_around
        for kinds in ("Tensor_float", "float_Tensor", "Tensor_Tensor")
        for out in ("", "_out")
    },
}

_BY_NAME = {operator.name(): function for operator, function in _OPERATORS.items()}
_BY_NAME["aten::_fused_dropout"] = _fused_dropout
# No GPU's rule is known for these.
_PORTABLE: dict[str, Callable[..., Any]] = {
    "aten::_standard_gamma": variates.gamma,
    "aten::_sample_dirichlet": variates.dirichlet,
    "aten::poisson": variates.poisson,
    "aten::binomial": variates.binomial,
}


def stand_in_for(operator: Any, profile: str) -> Callable[..., Any] | None:
    """Return the function that runs an operator in this profile, if there is one."""
    name = operator.name()
    return _BY_NAME.get(name) or (_PORTABLE.get(name) if profile.startswith("portable") else None)
