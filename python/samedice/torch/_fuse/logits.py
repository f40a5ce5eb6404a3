"""A tensor of logits that are computed only when something needs their values.

An operation that `form` understands gives such a tensor again, and cross-entropy goes to the fused
loss. Any other operation repeats the steps so far on real tensors, so nothing ever gets a result
other than its own.
"""

import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samedice.torch._base import internals
from samedice.torch._base.tensors import PLAIN_TYPES, apply, as_autocast, autocasts
from samedice.torch._fuse import form as forms
from samedice.torch._fuse.form import Form, Weight
from samedice.torch._loss import divergence as divergences
from samedice.torch._loss import formulas
from samedice.torch._loss.run import run, run_adapted

_METADATA = {"size", "dim", "ndimension", "numel", "nelement", "element_size", "get_device"}
_METADATA |= {"is_floating_point", "is_complex", "__len__"}
_VALUES = {"data", "grad", "T", "mT", "H", "mH", "real", "imag"}  # the other properties describe
_IN_PLACE = {"mul_": "mul", "div_": "div", "add_": "add", "tanh_": "tanh"}
_PLUMBING = ("samedice.", "torch._", "torch.overrides", "torch.utils._", "torch.nn.functional")


def _caller() -> tuple[str, int]:
    """Return the module and line that asked for the running operation."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    return ("?", 0) if frame is None else (frame.f_globals.get("__name__", "?"), frame.f_lineno)


class Family:
    """The tensors from one call of a head. They may alias, so they are stored together."""

    def __init__(self, memory_budget: int | None, report: Callable[[str], None]) -> None:
        self.memory_budget, self._report = memory_budget, report
        self._members: list[weakref.ref[Logits]] = []
        self.stored = self.fused = False
        self.reason = ""

    def add(self, member: "Logits") -> None:
        """Note a new tensor."""
        self._members.append(weakref.ref(member))

    def is_used(self) -> bool:
        """Tell whether the call gave any lazy logits."""
        return bool(self._members)

    def members(self) -> list["Logits"]:
        """Return the tensors that still exist."""
        return [member for each in self._members if (member := each()) is not None]

    def report(self, operation: str) -> None:
        """Say what needed the values."""
        module, line = _caller()
        self.reason = f"{operation} needs them, at line {line} of {module}"
        self._report(self.reason)

    def store(self, operation: str) -> None:
        """Compute every tensor that still exists."""
        if not self.stored:
            members = self.members()
            with internals.without_overrides():
                for member in members:
                    member.step.value(members)
            self.stored = True
            self.report(operation)


class _Step:
    """One operation, with the settings under which it was asked for."""

    def __init__(self, function: Any, args: Any, kwargs: Any, form: Form) -> None:
        self._call, self.form = (function, args, kwargs), form
        self._kind = kind = form.inputs[0].device.type
        self._autocast = torch.get_autocast_dtype(kind) if autocasts(kind) else None
        self.grad = torch.is_grad_enabled()
        self._value: Tensor | None = None
        self.evidence: list[Any] = []  # for `_Deferred`, which must not keep the weights alive

    @contextlib.contextmanager
    def autocast(self) -> Iterator[None]:
        if self._autocast is None and not autocasts(self._kind):
            yield
            return
        with torch.autocast(self._kind, self._autocast, enabled=self._autocast is not None):
            yield

    def value(self, members: list["Logits"], keep: bool = True) -> Tensor:
        if self._value is not None:
            return self._value
        function, args, kwargs = self._call
        args = internals.map_nested(_Step, lambda step: step.value(members, keep), args)
        with torch.inference_mode(False), torch.set_grad_enabled(self.grad), self.autocast():
            if function is functional.linear:
                args = _after(args[0], members), args[1].tensor(may_wait=True), args[2]
            value: Tensor = function(*args, **kwargs)
        self.evidence[:] = self.form, value if keep else None
        if keep:
            self._value, self._call = value, (None, (), {})
        return value


class _After(torch.autograd.Function):
    """Makes backward visit some logits' nodes, with no gradient. FSDP and DDP have hooks there."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, *logits: Tensor) -> Tensor:
        ctx.count = len(logits)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, *[None] * ctx.count


def _after(tensor: Tensor, logits: list["Logits"]) -> Tensor:
    return apply(_After, tensor, *logits) if tensor.requires_grad and logits else tensor


class _Deferred(torch.autograd.Function):
    """Gives lazy logits their place in the graph. Only foreign code sends a gradient this way."""

    @staticmethod
    def forward(ctx: Any, make: Any, in_place: bool, step: _Step, *tensors: Any) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.evidence = step.evidence
        if in_place:
            ctx.mark_dirty(tensors[0])
        return make()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        nothing = (None,) * len(ctx.needs_input_grad)
        if grad is None:
            return nothing
        if not ctx.evidence or (
            ctx.evidence[1] is not None and internals.version_of(ctx.evidence[1])
        ):
            raise RuntimeError(
                "a custom autograd function took a fused model's logits, which were changed in "
                "place or never read; give it logits.clone() after reading them, or do not fuse"
            )
        form = ctx.evidence[0]
        tensors = form.tensors()
        needs = ctx.needs_input_grad[-len(tensors) :]
        found = formulas.pulled_back(form.evaluated, tensors, needs, grad)
        return *nothing[: -len(tensors)], *found


class Logits(Tensor):
    """The tensor itself."""

    family: Family
    step: _Step

    @staticmethod
    def __new__(cls, family: Family, step: _Step) -> "Logits":
        form = step.form
        self: Logits = internals.tensor_without_data(
            cls, form.shape(), form.dtype, form.inputs[0].device
        )
        self.family, self.step = family, step
        family.add(self)
        return self

    def computed(self, operation: str) -> Tensor:
        """Return the tensor that the model would have made."""
        self.family.store(operation)
        return self.step.value([])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.computed("pickle").__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _override(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Reached from C++. Autograd is off here, so these values cannot serve later calls.
        def values(logits: Logits) -> Tensor:
            if not logits.family.stored:
                written = (each.alias_info for each in internals.formal_arguments(operator))
                if any(each is not None and each.is_write for each in written):
                    raise RuntimeError(f"{operator} cannot change a fused model's lazy logits")
                logits.family.report(str(operator))
            return logits.step.value([], keep=False).detach()

        args, kwargs = internals.map_nested(Logits, values, (args, kwargs or {}))
        return operator(*args, **kwargs)


def is_lazy(value: Any) -> bool:
    """Tell whether this is a tensor of logits that have not been computed."""
    return isinstance(value, Logits) and not value.family.stored


def of_linear(
    family: Family, input: Tensor, weight: Tensor, bias: Tensor | None, may_be_freed: bool
) -> Logits:
    """Stand for `functional.linear`."""
    input, held = as_autocast(input).clone(), Weight(weight, may_be_freed)
    bias = None if bias is None else bias.clone()
    form = Form((input,), (held,), bias, len(weight), input.dtype)
    step = _Step(functional.linear, (input, held, bias), {}, form)
    return apply(_Deferred, lambda: Logits(family, step), False, step, *form.tensors())


@contextlib.contextmanager
def fusing(logits: Logits) -> Iterator[Callable[[Tensor], Tensor]]:
    """Compute a loss from the logits' form in this block, and pass it through what is yielded."""
    logits.family.fused = True
    learns = torch.is_grad_enabled() and logits.requires_grad
    with logits.step.autocast(), torch.set_grad_enabled(learns):
        yield lambda loss: _after(loss, [logits])


def cross_entropy(logits: Logits, target: Tensor, **options: Any) -> Tensor:
    """Compute the fused loss, in float32 at least. The classes are last."""
    with fusing(logits) as linked:
        request, adapter = logits.step.form.request()
        budget = logits.family.memory_budget
        request = request._replace(target=target, memory_budget=budget, **options)
        return linked(run(request)[0] if adapter is None else run_adapted(request, *adapter))


def divergence(
    student: Logits, teacher: Logits, beta: float, mask: Tensor, **options: Any
) -> Tensor:
    """Compute the fused divergence. An adapter becomes part of its layer."""
    options["memory_budget"] = student.family.memory_budget
    requests = [each.step.form.merged_request()._replace(**options) for each in (student, teacher)]
    with fusing(student) as linked:
        return linked(divergences.run(requests[0], requests[1], beta, mask)[0])


def divided(loss: Tensor, count: Tensor | int | None) -> Tensor:
    """Divide by Trainer's `num_items_in_batch`, if it gave one."""
    if count is None:
        return loss
    return loss / (count.to(loss.device) if isinstance(count, Tensor) else count)


def _functional_cross_entropy(
    input: Any, target: Any, size_average: Any = None, reduce: Any = None, **options: Any
) -> Tensor | None:
    plain = all(
        type(each) in PLAIN_TYPES
        for each in (target, options.get("weight", target))
        if each is not None
    )
    if not (plain and is_lazy(input) and input.dim() == 2 and size_average is reduce is None):
        return None
    try:
        loss = cross_entropy(input, target, **options)
    except (TypeError, ValueError):  # PyTorch decides, and words the error
        return None
    if autocasts(input.device.type):
        return loss
    return loss.to(torch.promote_types(input.dtype, target.dtype))


def _next(function: Any, name: str, args: Any, kwargs: Any, given: list[Logits]) -> Logits | None:
    """Return the operation's lazy result, if it has one."""
    first = given[0]
    family, in_place = first.family, name in _IN_PLACE
    if any(each.family is not family for each in given):
        return None
    if any(each.step.grad != torch.is_grad_enabled() for each in given):
        if not first.step.grad:  # constants stay so, though their weights may want gradients
            tensors: list[Tensor] = []
            internals.map_nested(Tensor, tensors.append, (args, kwargs))
            with torch.no_grad():
                constant = not any(each.requires_grad for each in tensors)
                return _next(function, name, args, kwargs, given) if constant else None
        # DDP passes outputs through an identity of its own, which then links them to the graph.
        if name != "clone" or _caller()[0] != "torch.nn.parallel.distributed":
            return None
        return Logits(family, first.step)
    if in_place and (args[0] is not first or len(family.members()) > 1):
        return None
    name = _IN_PLACE.get(name, name)
    form = forms.after(
        name, *internals.map_nested(Logits, lambda each: each.step.form, (args, kwargs))
    )
    if form is None or (in_place and form.dtype != first.dtype):
        return None

    def recorded(tensor: Tensor) -> Any:
        return tensor.step if isinstance(tensor, Logits) else tensor.clone()

    args, kwargs = internals.map_nested(Tensor, recorded, (args, kwargs))
    step = _Step(getattr(Tensor, name) if in_place else function, args, kwargs, form)
    if in_place:
        first.step = step
    make = (lambda: first) if in_place else (lambda: Logits(family, step))
    return apply(_Deferred, make, in_place, step, *given, *form.tensors())


def _asks_for_gradient(function: Any, kwargs: dict[str, Any]) -> bool:
    watchers = Tensor.register_hook, Tensor.retain_grad, torch.autograd.grad
    return function in watchers or (function is torch.autograd.backward and bool(kwargs["inputs"]))


@torch.compiler.disable
def _override(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    given: list[Logits] = []
    internals.map_nested(Logits, given.append, (args, kwargs))
    name = getattr(function, "__name__", str(function))
    describes = name in _METADATA
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
        describes = name not in _VALUES
    if given and all(map(is_lazy, given)):
        with internals.without_overrides():
            if describes or (name == "register_hook" and _caller()[0].startswith("torch.distrib")):
                return function(*args, **kwargs)
            if function is functional.cross_entropy:
                result = _functional_cross_entropy(*args, **kwargs)
            else:
                result = _next(function, name, args, kwargs, given)
        if result is not None:
            return result
    if _asks_for_gradient(function, kwargs) and any(each.family.fused for each in given):
        raise RuntimeError(
            f"{name} wants the gradient of a fused model's logits, but the loss was computed "
            "without them; call the model without labels and compute the loss afterwards"
        )
    args, kwargs = internals.map_nested(Logits, lambda each: each.computed(name), (args, kwargs))
    with internals.without_overrides() if not given else contextlib.nullcontext():
        return function(*args, **kwargs)
