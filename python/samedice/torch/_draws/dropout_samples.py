"""Dropout in which each sample of a batch has a mask of its own."""

from typing import Any

import torch
from torch import Tensor

from samedice import _core
from samedice.torch._base import internals, outputs
from samedice.torch._base.routing import Samples
from samedice.torch._base.tensors import apply, capsule, is_direct
from samedice.torch._draws import dropout_kernels as kernels
from samedice.torch._draws import dropout_ops as ops
from samedice.torch._draws.dropout_kernels import Spec


class _SampleDropout(torch.autograd.Function):
    """A portable mask is the same function in both directions, so backward draws it again."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, call: Any) -> Tensor:
        ctx.call = call
        samples, spec = call()
        with internals.without_modes():
            out = outputs.empty_like(input)
            pairs = input.split(1, samples.axis), out.split(1, samples.axis)
            for given, result, position in zip(*pairs, samples.positions, strict=True):
                options = kernels.options_for(given, position, spec, 0)
                _core.dropout(capsule(given), capsule(result), None, options)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return dropout(grad, *ctx.call()), None


def dropout(input: Tensor, samples: Samples, spec: Spec) -> Tensor:
    """Apply each sample's mask."""
    spec = spec._replace(global_shape=samples.shard.global_shape, origin=samples.shard.origin)
    if is_direct(input):  # in a closure, since the profiler would read a tuple as int64
        return apply(_SampleDropout, input, lambda: (samples, spec))
    slices = zip(input.split(1, samples.axis), samples.positions, strict=True)
    return torch.cat([ops.dropout(x, at, spec, False) for x, at in slices], samples.axis)
