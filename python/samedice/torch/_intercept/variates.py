"""PyTorch's less common distributions: the library's portable ones, or those of PyTorch on a GPU.

A GPU computes its own from one uniform or normal number with approximate functions. So they are
made here in the same way, with more exact ones.
"""

import math
from typing import Any

import torch
from torch import Tensor

from samedice import _arguments
from samedice._core import Law
from samedice._distributions import Normal, Uniform, Variates
from samedice.torch._base.routing import RandomSource
from samedice.torch._base.tensors import capsule, has_kernels, wide_dtype
from samedice.torch._draws.fill import Given, fill_from


def _is_portable(source: RandomSource) -> bool:
    return source.profile.startswith("portable")


def _in_float64(tensor: Tensor) -> Tensor:
    return (tensor if has_kernels(tensor) else tensor.cpu()).double()


def _portable(source: RandomSource, out: Tensor, law: Law, *parameters: Any) -> Tensor:
    tensors = [
        each if isinstance(each, Tensor) else _in_float64(out.new_ones(())) * each
        for each in parameters
    ]
    named = dict(zip(("the first parameter", "the second parameter"), tensors, strict=False))
    draw = Given(lambda *each: Variates(law, *map(capsule, each)), named)
    if out.is_floating_point():
        return fill_from(source, out, draw)
    return out.copy_(fill_from(source, _in_float64(out), draw))


def units(source: RandomSource, out: Tensor) -> Tensor:
    """Draw uniform numbers into `out`, and return them in float64. A GPU's lie in (0, 1]."""
    found = _in_float64(fill_from(source, out, Uniform(0, 1)))
    return found if _is_portable(source) else found.masked_fill(found == 0, 1)


def _wide_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, dtype=wide_dtype(tensor.dtype))


def geometric(source: RandomSource, tensor: Tensor, p: float) -> Tensor:
    """Do what `Tensor.geometric_` does."""
    if not 0 < p < 1:
        raise ValueError(f"p is {p}; it must be above 0 and below 1")
    if _is_portable(source):
        return _portable(source, tensor, Law.geometric, p)
    return tensor.copy_((units(source, _wide_like(tensor)).log() / math.log1p(-p)).ceil())


def cauchy(source: RandomSource, tensor: Tensor, median: float, sigma: float) -> Tensor:
    """Do what `Tensor.cauchy_` does."""
    _arguments.positive("sigma", sigma)
    if _is_portable(source):
        return _portable(source, tensor, Law.cauchy, median, sigma)
    u = units(source, _wide_like(tensor))
    if tensor.dtype == torch.float64:
        angle = math.pi * (u - 0.5)
    else:  # near the poles, the angle's rounding decides the value
        angle = (math.pi * (u.float().clamp(2**-23, 1 - 2**-23) - 0.5)).double()
    return tensor.copy_(median + sigma * angle.tan())


def log_normal(source: RandomSource, tensor: Tensor, mean: float, std: float) -> Tensor:
    """Do what `Tensor.log_normal_` does."""
    _arguments.positive("std", std)
    if _is_portable(source):
        return _portable(source, tensor, Law.log_normal, mean, std)
    return tensor.copy_(_in_float64(fill_from(source, _wide_like(tensor), Normal(mean, std))).exp())


def gamma(source: RandomSource, shape: Tensor) -> Tensor:
    """Do what `torch.distributions.Gamma` asks for."""
    return _portable(source, torch.empty_like(shape), Law.gamma, shape)


def dirichlet(source: RandomSource, concentration: Tensor) -> Tensor:
    """Do what `torch.distributions.Dirichlet` and `Beta` ask for."""
    parts = gamma(source, _in_float64(concentration))
    # A running sum has one order on every CPU.
    shares = (parts / parts.cumsum(-1)[..., -1:]).to(concentration)
    limits = torch.finfo(shares.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


def poisson(source: RandomSource, rate: Tensor) -> Tensor:
    """Do what `torch.poisson` does."""
    return _portable(source, torch.empty_like(rate), Law.poisson, rate)


def binomial(source: RandomSource, count: Tensor, prob: Tensor) -> Tensor:
    """Do what `torch.binomial` does."""
    out = torch.empty_like(count.expand(torch.broadcast_shapes(count.shape, prob.shape)))
    return _portable(source, out, Law.binomial, count, prob)
