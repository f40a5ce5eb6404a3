"""Makes a model's head give lazy logits, whatever layers and adapters it is built from."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from samedice.torch._base import internals
from samedice.torch._base.tensors import FLOAT_DTYPES, PLAIN_TYPES, as_autocast, is_dtensor
from samedice.torch._fuse import logits
from samedice.torch._fuse.logits import Family


def _layers(head: Any) -> list[nn.Linear]:
    modules = head.modules() if isinstance(head, nn.Module) else ()
    return [each for each in modules if isinstance(each, nn.Linear)]


def _classes(head: Any) -> int:
    return getattr(head, "out_features", None) or _layers(head)[-1].out_features


class _Catcher(TorchFunctionMode):
    """Stands in for each linear layer that gives one number for each class."""

    def __init__(self, head: nn.Module, family: Family) -> None:
        super().__init__()
        self._head, self._family, self._classes = head, family, _classes(head)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        found = self._linear(*args, **kwargs or {}) if function is functional.linear else None
        return function(*args, **kwargs or {}) if found is None else found

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        tensors = [each for each in (input, weight, bias) if each is not None]
        if any(type(each) not in PLAIN_TYPES or each.is_nested for each in tensors):
            return None
        kinds = {(as_autocast(each.new_empty(0)).dtype, each.device) for each in tensors}
        fits = weight.shape == (self._classes, *input.shape[-1:]) and input.dim() > 0
        if not fits or len(kinds) > 1 or (bias is not None and bias.shape != (self._classes,)):
            return None
        may_be_freed = internals.is_gathered_for_calls(self._head)
        return logits.of_linear(self._family, input, weight, bias, may_be_freed)


class _LazyForward:
    def __init__(self, head: nn.Module, new_family: Callable[[], Family]) -> None:
        self._head, self._forward, self._new_family = head, head.forward, new_family
        self.families: list[Family] = []

    @torch.compiler.disable
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.families.append(self._new_family())
        with _Catcher(self._head, self.families[-1]):
            return self._forward(*args, **kwargs)


def is_watched(head: nn.Module) -> bool:
    """Tell whether `watching` is on."""
    return isinstance(vars(head).get("forward"), _LazyForward)


@contextlib.contextmanager
def watching(head: nn.Module, new_family: Callable[[], Family]) -> Iterator[list[Family]]:
    """Have the head give lazy logits in this block, and list the families of its calls."""
    attributes, forward = vars(head), _LazyForward(head, new_family)
    before = {"forward": attributes["forward"]} if "forward" in attributes else {}
    attributes["forward"] = forward
    try:
        yield forward.families
    finally:
        del attributes["forward"]
        attributes.update(before)


def obstacle(head: Any) -> str | None:
    """Say why the head's layers cannot be fused, if there is a reason."""
    if not _layers(head) or isinstance(head, (nn.ModuleList, nn.ModuleDict)):
        return f"its head is a {type(head).__name__}, not a linear layer"
    for weight in (each.weight for each in _layers(head)):
        if type(weight) not in PLAIN_TYPES and not is_dtensor(weight):
            return f"its head's weight is a {type(weight).__name__}, as a quantised one is"
        if weight.dtype not in FLOAT_DTYPES:
            return f"its head's weight is {weight.dtype}, as a quantised one is"
    return None


def obstacle_in_trial(head: Any) -> str | None:
    """Do what `obstacle` does, and also try the head on no rows, which draws no random numbers."""
    if found := obstacle(head):
        return found
    weight, width = _layers(head)[0].weight, _layers(head)[0].in_features
    if internals.is_gathered_for_calls(head) or is_dtensor(weight) or weight.is_meta:
        return None
    with torch.no_grad(), watching(head, lambda: Family(None, lambda _: None)) as families:
        result = head.forward(weight.new_empty((1, 0, width)))
    if logits.is_lazy(result):
        return None
    reason = families[0].reason or "it does not call functional.linear"
    return f"its head, a {type(head).__name__}, computes its logits in another way: {reason}"
