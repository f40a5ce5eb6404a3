"""Short ways through the commonest calls: eager, on the CPU, with a gradient and no extras.

Below about 100,000 elements, Python's time outweighs the kernels', and these take a third less of
it. They refuse nothing: what they do not recognise goes the general way, which gives the same bits.
"""

import functools
import threading
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from samedice import _arguments, _core
from samedice._arguments import LossOptions
from samedice.torch._base import outputs as _outputs
from samedice.torch._base import routing as _routing
from samedice.torch._base.tensors import FLOAT_DTYPES, MAX_RANK, is_direct
from samedice.torch._draws import dropout_ops as _dropout_ops
from samedice.torch._draws import generators as _generators
from samedice.torch._draws.dropout_kernels import Spec, empty_mask
from samedice.torch._loss import logits_ops as _cross_entropy_ops

_CONSTANT = frozenset([int, float, str, type(None)])  # a tensor's value may change in a cache
_thread = threading.local()


class UsualDropout(torch.autograd.Function):
    """Dropout that keeps its mask."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, p: float) -> Tensor:
        try:
            word = _thread.word
        except AttributeError:
            word = _thread.word = torch.empty((), dtype=torch.int64, device="cpu")
        seed, offset = _generators.draw_into(word, torch.default_generator)
        options = _core.DropoutOptions(p, "portable", 0, False, None, None, seed, offset)
        out, mask = _outputs.empty_like(input), empty_mask(input, 0)
        _core.dropout(to_dlpack(input), to_dlpack(out), to_dlpack(mask), options)
        ctx.save_for_backward(mask)
        ctx.p, ctx.options = p, options
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (mask,) = ctx.saved_tensors
        if not is_direct(grad) or torch.is_grad_enabled():
            spec = Spec(ctx.p, "portable", 0, False, None, None)
            return _dropout_ops.input_gradient(grad, mask, spec), None
        out = _outputs.empty_like(grad)
        _core.dropout_backward(to_dlpack(grad), to_dlpack(mask), to_dlpack(out), ctx.options)
        return out, None


def is_dropout(input: Tensor, p: float) -> bool:
    """Tell whether `UsualDropout` can serve a call with no other arguments."""
    return (
        is_direct(input)
        and input is not None
        and type(p) is float
        and 0 < p < 1
        and input.requires_grad
        and input.is_cpu
        and input.dtype in FLOAT_DTYPES
        and input.ndim <= MAX_RANK
        and torch.is_grad_enabled()
        and not torch.is_inference_mode_enabled()
        and _routing.random_source() is None
    )


@functools.lru_cache(maxsize=16, typed=True)
def _loss_settings(*fields: Any) -> tuple[LossOptions, _core.CrossEntropyOptions]:
    options = _arguments.loss_options(*fields)
    return options, _core.CrossEntropyOptions(*options, None, 1)


def is_cross_entropy(input: Tensor, target: Tensor, options: tuple[Any, ...]) -> bool:
    """Tell whether `cross_entropy` can serve a call with no tensors but these."""
    return (
        is_direct(input, target)
        and input is not None
        and target is not None
        and _CONSTANT.issuperset(map(type, options))
        and input.requires_grad
        and target.is_cpu
        and input.dtype in FLOAT_DTYPES
        and target.dtype is torch.int64
        and input.ndim == 2
        and target.shape == (input.shape[0],)
        and torch.is_grad_enabled()
        and not torch.is_inference_mode_enabled()
        and _cross_entropy_ops.wants_early_gradient(input, options[1])
    )


def cross_entropy(input: Tensor, target: Tensor, options: tuple[Any, ...]) -> Tensor:
    """Return the loss. `options` holds the fields of `LossOptions`, unchecked."""
    early = _cross_entropy_ops.EarlyCrossEntropy
    return early.apply(input, target, None, None, None, *_loss_settings(*options))
