"""Logits as a formula, and the operations on logits that only change the formula."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from samedice.torch._loss.call import Request


class Weight:
    """A head's weight as it was when the head was called."""

    def __init__(self, tensor: Tensor, may_be_freed: bool) -> None:
        self._tensor = tensor.clone() if may_be_freed else tensor
        self._sample = self._sampled().clone()
        if tensor.requires_grad and torch.is_grad_enabled() and not may_be_freed:
            # An optimiser's step follows a gradient. Most logits are gone by then, and this too.
            alive = weakref.WeakMethod(self._copy)
            self._node = torch.autograd.graph.get_gradient_edge(tensor).node
            handle = self._node.register_prehook(lambda _: (alive() or (lambda: None))())
            self._unhook = weakref.finalize(self, handle.remove)

    def _sampled(self) -> Tensor:
        return self._tensor.detach()[:: max(len(self._tensor) // 64, 1)]

    def _copy(self) -> None:
        with torch.enable_grad():
            self._tensor = self._tensor.clone()
        self._unhook()

    def tensor(self, may_wait: bool = False) -> Tensor:
        """Return the weight. On an accelerator, only a caller that `may_wait` has it checked."""
        now, then = self._sampled(), self._sample
        same = (now.shape, now.dtype, now.device) == (then.shape, then.dtype, then.device)
        if same and (then.is_cpu or (may_wait and not then.is_meta)):
            same = torch.allclose(now, then, 0, 0, equal_nan=True)
        if not same:
            raise RuntimeError(
                "the head's weight has changed since the model's call, so its logits can no longer "
                "be computed; read them before the change, for instance with logits.detach()"
            )
        return self._tensor


class Form(NamedTuple):
    """`outer * tanh(inner * x)`, or `outer * x`, where x is the sum of some linear layers."""

    inputs: tuple[Tensor, ...]
    weights: tuple[Weight, ...]
    bias: Tensor | None
    classes: int  # the first so many rows of the weights
    dtype: torch.dtype
    inner: float | None = None
    outer: float = 1.0

    def shape(self) -> torch.Size:
        """Return the shape of the logits."""
        return torch.Size((*self.inputs[0].shape[:-1], self.classes))

    def tensors(self) -> list[Any]:
        """Return all that the logits depend on."""
        return [self.bias, *self.inputs, *(each.tensor() for each in self.weights)]

    def evaluated(self, bias: Tensor | None, *others: Tensor) -> Tensor:
        """Compute the logits from what `tensors` returns."""
        pairs = zip(others[: len(self.inputs)], others[len(self.inputs) :], strict=True)
        x: Any = sum(functional.linear(input, weight.to(input.dtype)) for input, weight in pairs)
        x = (x if bias is None else x + bias)[..., : self.classes].to(self.dtype)
        return self.outer * (x if self.inner is None else (self.inner * x).tanh())

    def request(self) -> tuple[Request, tuple[Tensor, Tensor] | None]:
        """Describe the first layer to a loss. The others come as one adapter's input and weight."""
        input, (weight, *others) = self.inputs[0], (each.tensor() for each in self.weights)
        request = Request(
            input,
            None,
            (weight, None if self.bias is None else self.bias.to(weight.dtype)),
            logit_scale=self.outer * (self.inner or 1.0),
            softcap=None if self.inner is None else self.outer,
            num_classes=self.classes,
            wide_result=True,
        )
        if not others:
            return request, None
        return request, (torch.cat(self.inputs[1:], -1).to(input.dtype), torch.cat(others, 1))

    def merged_request(self) -> Request:
        """Describe all the layers as one, whose weight has the input's type."""
        request, adapter = self.request()
        assert request.head is not None
        input, (weight, bias) = request.input, request.head
        if adapter is not None:
            input, weight = torch.cat((input, adapter[0]), -1), torch.cat((weight, adapter[1]), 1)
        head = weight.to(input.dtype), None if bias is None else bias.to(input.dtype)
        return request._replace(input=input, head=head)


def _times(form: Form, factor: Any) -> Form | None:
    if type(factor) not in (int, float) or not 1e-9 < form.outer * factor < 1e9:
        return None
    return form._replace(outer=form.outer * factor)


def _over(form: Form, divisor: Any) -> Form | None:
    return _times(form, 1 / divisor) if type(divisor) in (int, float) and divisor else None


def _tanh(form: Form) -> Form | None:
    return form._replace(inner=form.outer, outer=1.0) if form.inner is None else None


def _with_bias(form: Form, added: Tensor | None) -> Form:
    if added is None:
        return form
    return form._replace(bias=added if form.bias is None else form.bias + added)


def _plus(form: Form, other: Any) -> Form | None:
    if not isinstance(form, Form):
        form, other = other, form
    rows = len(form.weights[0].tensor())
    if form.inner is not None or form.classes != rows or not isinstance(other, (Form, Tensor)):
        return None
    form = form._replace(dtype=torch.promote_types(form.dtype, other.dtype))
    if isinstance(other, Tensor):
        fits = other.shape[-1:] == (rows,) == (other.numel(),) and other.dim() <= len(form.shape())
        fits = fits and other.device == form.inputs[0].device and other.is_floating_point()
        return _with_bias(form, other.reshape(rows) / form.outer) if fits else None
    if other.inner is not None or other.shape() != form.shape():
        return None
    ratio = other.outer / form.outer
    inputs = (*form.inputs, *(each * ratio for each in other.inputs))
    form = form._replace(inputs=inputs, weights=(*form.weights, *other.weights))
    return _with_bias(form, None if other.bias is None else other.bias * ratio)


def _cast(name: str) -> Callable[..., Form | None]:
    def cast(form: Form, *args: Any, **kwargs: Any) -> Form | None:
        before = form.inputs[0].new_empty((0,) * len(form.shape()), dtype=form.dtype)
        if any(isinstance(each, Form) for each in (*args, *kwargs.values())):
            return None
        after = getattr(before, name)(*args, **kwargs)
        fits = after.device == before.device and after.is_floating_point()
        return form._replace(dtype=after.dtype) if fits else None

    return cast


def _regrouped(name: str) -> Callable[..., Form | None]:
    def regroup(form: Form, *args: Any, **kwargs: Any) -> Form | None:
        before = torch.empty(form.shape(), dtype=form.dtype, device="meta")
        after = getattr(before, name)(*args, **kwargs)
        if after.shape[-1:] != (form.classes,) or after.dtype != form.dtype:
            return None
        inputs = (each.reshape(*after.shape[:-1], each.shape[-1]) for each in form.inputs)
        return form._replace(inputs=tuple(inputs))

    return regroup


def _axes_taken(entry: Any) -> int | None:
    if entry is None or entry is Ellipsis:
        return 0
    if isinstance(entry, Tensor):
        return entry.dim() if entry.dtype in (torch.bool, torch.uint8) else 1
    return 1 if type(entry) in (int, slice) else None


def _indexed(form: Form, index: Any) -> Form | None:
    index = index if type(index) is tuple else (index,)
    taken: list[Any] = [_axes_taken(each) for each in index]
    if None in taken or not index or index[-1] is None:
        return None
    if sum(taken) == len(form.shape()) or any(each is Ellipsis for each in index[:-1]):
        if not isinstance(index[-1], slice):
            return None
        kept = range(form.classes)[index[-1]]
        if kept.start != 0 or kept.step != 1 or not kept:
            return None
        form, index = form._replace(classes=len(kept)), (*index[:-1], slice(None))
    return form._replace(inputs=tuple(each[index] for each in form.inputs))


_CASTS = "to float double half bfloat16 type_as contiguous clone"
_REGROUPINGS = "view reshape flatten squeeze unsqueeze"
_STEPS: dict[str, Callable[..., Form | None]] = {
    **{name: _cast(name) for name in _CASTS.split()},
    **{name: _regrouped(name) for name in _REGROUPINGS.split()},
    "__getitem__": _indexed,
}
_ARITHMETIC: dict[str, Callable[..., Form | None]] = {
    "mul": _times,
    "div": _over,
    "tanh": _tanh,
    "add": _plus,
}


def after(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Form | None:
    """Return the form of an operation's result, if it has one. Logits are given as their forms."""
    if name in _ARITHMETIC and not kwargs and len(args) == (1 if name == "tanh" else 2):
        return _ARITHMETIC[name](*args) if isinstance(args[0], Form) or name == "add" else None
    if name in _STEPS and args and isinstance(args[0], Form):
        return _STEPS[name](*args, **kwargs)
    return None
