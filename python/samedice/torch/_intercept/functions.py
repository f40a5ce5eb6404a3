"""The functions that stand in for PyTorch's while a routing is in force.

They replace what `torch.nn.functional` calls, so they also catch code that imported its functions
earlier. Whatever they do not take goes on to the original.
"""

import functools
import numbers
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import _VF, Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.nn import functional
from torch.overrides import handle_torch_function

from samedice.torch._attention import attention
from samedice.torch._base import routing as _routing
from samedice.torch._base import tensors as _tensors
from samedice.torch._base.patch import Patch, PatchWithImports
from samedice.torch._cross_entropy import cross_entropy
from samedice.torch._dropout import dropout

Function = Callable[..., Any]
_SUBCLASS = torch._C.DispatchKey.Python  # set for a subclass with operators of its own


def _is_ordinary(tensor: Any, any_device: bool = False) -> bool:
    """Tell whether samedice may take this tensor.

    Tracers other than Dynamo keep PyTorch's operators: they would not notice that the routing has
    changed, and torch.compile would cache the result under the key of the unrouted graph.
    """
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_nested:
        return False
    if torch.compiler.is_dynamo_compiling():
        return any_device or (type(tensor) in _tensors.PLAIN_TYPES and _tensors.has_kernels(tensor))
    if torch.jit.is_tracing() or is_fake(tensor):
        return False
    return any_device or (
        not torch._C._dispatch_keys(tensor).has(_SUBCLASS) and _tensors.has_kernels(tensor)
    )


def _takes_dropout(input: Any, p: Any) -> bool:
    if isinstance(p, Tensor) and p.dim() == 0 and not p.requires_grad:  # as PyTorch accepts
        p = p.item()
    if not (isinstance(p, numbers.Real) and 0 < float(p) <= 1):
        return False
    routing = _routing.current()
    replayed = routing.source is not None
    return (
        (routing.accelerated or replayed)
        and _is_ordinary(input, any_device=replayed)
        and input.dtype in _tensors.FLOAT_DTYPES
    )


def _dropout(original: Function, *, inplace: bool, features: bool) -> Function:
    def routed_dropout(input: Tensor, p: float, train: bool) -> Any:
        if train and _takes_dropout(input, p):
            if not features:
                return dropout(input, p, True, inplace)
            if 2 <= input.dim() <= _tensors.MAX_RANK:
                return dropout(input, p, True, inplace, shared_axes=tuple(range(2, input.dim())))
        return original(input, p, train)

    return routed_dropout


def _cross_entropy_loss(original: Function) -> Function:
    def routed_cross_entropy(
        self: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        reduction: int = 1,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
    ) -> Any:
        if (
            _routing.current().accelerated
            and _is_ordinary(self)
            and _is_ordinary(target)
            and (weight is None or _is_ordinary(weight))
            and self.dtype in _tensors.FLOAT_DTYPES
            and self.numel() > 0
            and 0 <= label_smoothing <= 1
        ):
            name = ("none", "mean", "sum")[reduction]
            return cross_entropy(
                self, target, weight, None, ignore_index, None, name, label_smoothing
            )
        return original(self, target, weight, reduction, ignore_index, label_smoothing)

    return routed_cross_entropy


def _is_usual_attention(
    query: Tensor, key: Any, value: Any, mask: Any, is_causal: bool, enable_gqa: bool
) -> bool:
    anywhere = not query.is_cpu
    autocast = torch.is_autocast_enabled(query.device.type)
    for tensor in (query, key, value):
        if not _is_ordinary(tensor, anywhere) or tensor.dim() < 2 + enable_gqa:
            return False
        if tensor.numel() == 0 or not (autocast or tensor.dtype == query.dtype):
            return False
    if mask is None:
        return True
    return (
        not is_causal
        and _is_ordinary(mask, anywhere)
        and type(mask) in _tensors.PLAIN_TYPES
        and (mask.dtype in (torch.bool, torch.float32, query.dtype) or autocast)
    )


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
        if type(attn_mask).__name__ == "CausalBias":
            # It knows the call by comparing with the attribute that this function now occupies.
            public = functional.scaled_dot_product_attention
            return handle_torch_function(
                public, (attn_mask,), *arguments, scale=scale, enable_gqa=enable_gqa
            )
        if _takes_dropout(query, dropout_p):
            source = _routing.random_source()
            if source is not None:
                source.before_attention_dropout()
            # On a GPU, PyTorch's attention is fused, and so only a replay has reason to take it.
            if (query.is_cpu or source is not None) and _is_usual_attention(
                query, key, value, attn_mask, is_causal, enable_gqa
            ):
                return attention(*arguments, scale, enable_gqa)
        return original(*arguments, scale=scale, enable_gqa=enable_gqa)

    return scaled_dot_product_attention


def _twin(original: Function) -> Function:
    """Copy a function. Dynamo records the original as one call, but steps into a copy."""
    if not isinstance(original, types.FunctionType):
        return original
    code = original.__code__.replace()  # compiled code notices the patch by this object's identity
    twin = types.FunctionType(
        code, original.__globals__, None, original.__defaults__, original.__closure__
    )
    twin.__kwdefaults__ = original.__kwdefaults__
    return functools.update_wrapper(twin, original)


PATCHES = (
    *(
        Patch(
            owner,
            name,
            functools.partial(_dropout, inplace=name.endswith("_"), features="feature" in name),
        )
        for owner in (_VF, torch)
        for name in ("dropout", "dropout_", "feature_dropout", "feature_dropout_")
    ),
    Patch(torch._C._nn, "cross_entropy_loss", _cross_entropy_loss),
    PatchWithImports(functional, "scaled_dot_product_attention", _attention),
    *(
        PatchWithImports(functional, name, _twin)
        for name in (
            "dropout",
            "dropout1d",
            "dropout2d",
            "dropout3d",
            "cross_entropy",
            "multi_head_attention_forward",
        )
    ),
)
