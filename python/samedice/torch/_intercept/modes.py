"""Catches every random call of a model that is being replayed, to serve it or to refuse it.

A dispatch mode sees each operator that draws. It comes too late for dropout, attention and RNNs,
which the CPU has by then turned into `bernoulli_` where a GPU runs other kernels; a function mode
sees those.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from samedice.torch._base import routing as _routing
from samedice.torch._draws import generators as _generators
from samedice.torch._dropout import dropout
from samedice.torch._intercept.random_operators import BUILT_FROM_OPERATORS, OPERATORS

_Key = torch._C.DispatchKey
_IMPLICIT = _Key.CompositeImplicitAutograd
_COMPOSITE = (
    _IMPLICIT,
    _Key.CompositeExplicitAutograd,
    _Key.CompositeExplicitAutogradNonFunctional,
)
_OWN_GENERATOR = "Pass it a torch.Generator of its own, on the CPU, in both runs"


def current_source() -> _routing.RandomSource | None:
    """Return the source for a draw made now. A sampler's draws belong to the host."""
    source = _routing.random_source()
    frame: FrameType | None = sys._getframe(1)
    while source is not None and frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("torch.utils.data."):
            return None
        frame = frame.f_back
    return source


def _bound(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all of an operator's arguments by name, in order."""
    return {
        each.name: args[k] if k < len(args) else kwargs.get(each.name, each.default_value)
        for k, each in enumerate(operator._schema.arguments)
    }


def _holds_no_data(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_meta or is_fake(value)
    return isinstance(value, torch.device) and value.type == "meta"


def _uses_default_generator(arguments: dict[str, Any]) -> bool:
    """Tell whether an operator that can draw will do so with these arguments."""
    return not (
        arguments.get("generator") is not None
        or any(arguments.get(name) is False for name in ("train", "training"))
        or any(arguments.get(name) == 0 for name in ("dropout", "dropout_p"))
        or any(_holds_no_data(value) for value in arguments.values())
    )


@functools.cache
def _composite_key(operator: Any) -> Any:
    """Return the key of a kernel that draws only through other operators, if there is one."""
    keys = _COMPOSITE if operator.overloadpacket in BUILT_FROM_OPERATORS else (_IMPLICIT,)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return next((key for key in keys if has_kernel(operator.name(), key)), None)


def _run_foreign(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run another library's operator, whose draws show only in the generator's state."""
    device = next((each.device for each in args if isinstance(each, Tensor)), torch.device("cpu"))
    generator = _generators.default_generator(device)
    before = generator.get_state()
    result = operator(*args, **kwargs)
    if not torch.equal(before, generator.get_state()) and (source := current_source()):
        source.refuse(f"the draws inside {operator.name()}", "Draw outside it and pass them in")
    return result


class OperatorMode(TorchDispatchMode):
    """Serves the random operators from the current source."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "samedice":
            if func is torch.ops.samedice.draw_state.default and (source := current_source()):
                source.refuse("the draw of an exported st.dropout", "Run the model itself")
            return func(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded not in func.tags:
            if func.namespace in ("aten", "prim"):
                return func(*args, **kwargs)
            return _run_foreign(func, args, kwargs)

        arguments = _bound(func, args, kwargs)
        source = current_source() if _uses_default_generator(arguments) else None
        if source is not None:
            arguments.pop("generator", None)
            if func in OPERATORS:
                return OPERATORS[func](source, *arguments.values())
            if (key := _composite_key(func)) is not None:
                with self:
                    return func._op_dk(key, *args, **kwargs)
            if func is not torch.ops.aten._fused_sdp_choice.default:  # tagged, but draws nothing
                drops = "dropout" in arguments or "dropout_p" in arguments
                way_round = "Switch its dropout off" if drops else _OWN_GENERATOR
                source.refuse(func.overloadpacket.__name__, way_round)
        return func(*args, **kwargs)


Function = Callable[..., Any]


def _dropout(original: Function, input: Tensor, p: float, train: bool) -> Any:
    if train and 0 < p < 1 and not _holds_no_data(input) and current_source() is not None:
        return dropout(input, p)
    return original(input, p, train)


def _attention(original: Function, *args: Any, **kwargs: Any) -> Any:
    return functional.scaled_dot_product_attention(*args, **kwargs)


def _recurrent(name: str, original: Function, *args: Any, **kwargs: Any) -> Any:
    packet = getattr(torch.ops.aten, name)
    packed = "batch_sizes" in kwargs or (len(args) > 2 and isinstance(args[3], list | tuple))
    arguments = _bound(packet.data if packed else packet.input, args, kwargs)
    source = current_source() if _uses_default_generator(arguments) else None
    if source is None:
        return original(*args, **kwargs)
    source.refuse(
        f"the dropout of {name} (nn.{name.split('_', maxsplit=1)[0].upper()}), which cuDNN draws",
        "Set dropout=0 and put nn.Dropout between single-layer modules",
    )
    with _routing.routed(source=None):
        return original(*args, **kwargs)


def _spellings(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name)
    builtin = getattr(torch._C._VariableFunctions, name, None) or getattr(torch._C._nn, name)
    return [builtin, packet, *(getattr(packet, each) for each in packet.overloads())]


_HANDLERS: dict[str, Function] = {
    "dropout": _dropout,
    "scaled_dot_product_attention": _attention,
    **{
        name: functools.partial(_recurrent, name)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
}
_COMPOSITES = {each: handler for name, handler in _HANDLERS.items() for each in _spellings(name)}


class CompositeMode(TorchFunctionMode):
    """Catches those calls however they were reached, such as by a reference kept in a module."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        handler = _COMPOSITES.get(func)
        if handler is None:
            return func(*args, **(kwargs or {}))
        return handler(func, *args, **(kwargs or {}))


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    """Enter both modes."""
    with CompositeMode(), OperatorMode():
        yield
