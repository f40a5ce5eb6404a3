"""The functions that stand in for PyTorch's while a routing is in force.

They replace what `torch.nn.functional` calls, so they also catch code that imported its functions
earlier. Whatever they do not take goes on to the original.
"""

import functools
import numbers
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import handle_torch_function

from samedice.torch._base import internals, routing
from samedice.torch._base.tensors import FLOAT_DTYPES, MAX_RANK, PLAIN_TYPES, autocasts, has_kernels
from samedice.torch._draws import attention_call, attention_run, dropout_run
from samedice.torch._intercept.patch import Change, Function, Patch, PatchWithImports, Traced
from samedice.torch._loss.call import Request, check
from samedice.torch._loss.run import run_checked


def _is_ordinary(tensor: Any, any_device: bool = False) -> bool:
    """Tell whether samedice may take this tensor.

    Tracers other than Dynamo keep PyTorch's operators: they would not notice that the routing has
    changed, and torch.compile would cache the result under the key of the unrouted graph.
    """
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_nested:
        return False
    if torch.compiler.is_dynamo_compiling():
        return any_device or (type(tensor) in PLAIN_TYPES and has_kernels(tensor))
    if torch.jit.is_tracing() or internals.is_fake(tensor):
        return False
    return any_device or (not internals.has_own_operators(tensor) and has_kernels(tensor))


def _takes_dropout(input: Any, p: Any) -> bool:
    if isinstance(p, Tensor) and p.dim() == 0 and not p.requires_grad:  # as PyTorch accepts
        p = p.item()
    if not (isinstance(p, numbers.Real) and 0 < float(p) <= 1):
        return False
    now = routing.current()
    replayed = now.replay is not None and not now.paused
    return (
        (now.accelerated or replayed)
        and _is_ordinary(input, any_device=replayed)
        and input.dtype in FLOAT_DTYPES
    )


def _dropout(original: Function, *, inplace: bool, features: bool) -> Function:
    def routed_dropout(input: Tensor, p: float, train: bool) -> Any:
        if train is True and _takes_dropout(input, p):
            axes = tuple(range(2, input.dim())) if features else ()
            overlaps = inplace and 0 in input.stride()  # which PyTorch refuses in its own way
            if (not features or 2 <= input.dim() <= MAX_RANK) and not overlaps:
                return dropout_run.run(input, p, True, inplace, shared_axes=axes)
        return original(input, p, train)

    return routed_dropout


def _as_autocast(tensor: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Return a tensor's type, once autocast has cast an operator's arguments to `dtype`."""
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return dtype if eligible and autocasts(tensor.device.type) else tensor.dtype


def _takes_loss(input: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    """PyTorch's loss is stricter about types than samedice's, and what it refuses stays with it."""
    tensors = (input, target) if weight is None else (input, target, weight)
    now = routing.current()
    wanted = now.accelerated or (now.replay is not None and not now.paused)
    if not (wanted and all(_is_ordinary(each) for each in tensors)):
        return False
    if input.numel() == 0 or target.is_floating_point():
        return input.numel() > 0
    if weight is not None and weight.requires_grad and torch.is_grad_enabled():
        return False
    return target.dtype == torch.int64 and (
        weight is None or _as_autocast(weight, torch.float32) == _as_autocast(input, torch.float32)
    )


def _cross_entropy_loss(original: Function) -> Function:
    def routed_cross_entropy(
        self: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: int = 1,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
    ) -> Any:
        call = None
        if _takes_loss(self, target, weight):
            options = ignore_index, ("none", "mean", "sum")[reduction], label_smoothing
            try:  # noqa: SIM105 (Dynamo)
                call = check(Request(self, target, None, weight, *options, classes_last=False))
            except (TypeError, ValueError):
                pass
        if call is None:
            return original(self, target, weight, reduction, ignore_index, label_smoothing)
        return run_checked(call._replace(keeps_copy=True))[0]

    return routed_cross_entropy


def _attention(original: Function) -> Function:
    def scaled_dot_product_attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        arguments = (query, key, value, attn_mask, dropout_p, is_causal)
        is_bias = type(attn_mask).__name__ == "CausalBias"
        replayed = routing.active_replay() is not None
        tensors = [key, value] if is_bias or attn_mask is None else [key, value, attn_mask]
        # On a GPU, PyTorch's attention is fused, and so only a replay has reason to take it.
        if (
            _takes_dropout(query, dropout_p)
            and (query.is_cpu or replayed)
            and all(_is_ordinary(each, any_device=replayed) for each in tensors)
        ):
            try:
                call = attention_call.check(*arguments, scale, enable_gqa)
            except (TypeError, ValueError):
                call = None
            if call is not None and call.query.numel() * call.key.numel() > 0:
                return attention_run.run(call, keeps_copies=True)
        if is_bias:
            # It knows the call by comparing with the attribute that this function now occupies.
            public = functional.scaled_dot_product_attention
            return handle_torch_function(
                public, (attn_mask,), *arguments, scale=scale, enable_gqa=enable_gqa
            )
        return original(*arguments, scale=scale, enable_gqa=enable_gqa)

    return scaled_dot_product_attention


def changes() -> Iterator[Change]:
    """List what makes PyTorch's functions ask the routing."""
    dropouts, others = internals.functional_namespaces()
    for name in ("dropout", "dropout_", "feature_dropout", "feature_dropout_"):
        wrap = functools.partial(_dropout, inplace=name.endswith("_"), features="feature" in name)
        yield from (Patch(owner, name, wrap) for owner in (dropouts, torch))
    yield Patch(others, "cross_entropy_loss", _cross_entropy_loss)
    yield PatchWithImports(functional, "scaled_dot_product_attention", _attention)
    callers = "dropout", "dropout1d", "dropout2d", "dropout3d", "cross_entropy"
    yield from (Traced(getattr(functional, n)) for n in (*callers, "multi_head_attention_forward"))
