"""Catches every random call of a model that is being replayed, to serve it or to refuse it.

A dispatch mode sees each operator that draws. It comes too late for dropout, attention and RNNs,
which the CPU has by then turned into `bernoulli_` where a GPU runs other kernels; a function mode
sees those.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from samedice.torch._base import internals
from samedice.torch._base.routing import Block, active_replay
from samedice.torch._draws import dropout_run, generators
from samedice.torch._draws.device_generator import DeviceGenerator
from samedice.torch._intercept.patch import Function
from samedice.torch._intercept.random_operators import stand_in_for
from samedice.torch._intercept.recurrent import layer_by_layer

_BOTH_PORTABLE = "Run both sides under replay('portable')"


def bound(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all of an operator's arguments by name, in order."""
    return {
        each.name: args[k] if k < len(args) else kwargs.get(each.name, each.default_value)
        for k, each in enumerate(internals.formal_arguments(operator))
    }


def _holds_no_data(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_meta or internals.is_fake(value)
    return isinstance(value, torch.device) and value.type == "meta"


def _draws(arguments: dict[str, Any]) -> bool:
    """Tell whether an operator that can draw will do so with these arguments."""
    return not (
        any(arguments.get(name) is False for name in ("train", "training"))
        or any(arguments.get(name) == 0 for name in ("dropout", "dropout_p"))
        or any(_holds_no_data(value) for value in arguments.values())
    )


@functools.cache
def _composite_kernel(operator: Any) -> Function | None:
    """Return a kernel that draws only through other operators, if there is one."""
    # That one's only raises: a device's own kernel takes its place.
    return None if "overrideable" in operator.name() else internals.composite_kernel(operator)


def _run_foreign(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run another library's operator, whose draws show only in the generator's state."""
    device = next((each.device for each in args if isinstance(each, Tensor)), torch.device("cpu"))
    generator = generators.default_generator(device)
    before = generator.get_state()
    result = operator(*args, **kwargs)
    if not torch.equal(before, generator.get_state()) and (replay := active_replay()):
        replay.refuse(f"the draws inside {operator.name()}", "Draw outside it and pass them in")
    return result


def _dispatch(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    if func.namespace == "samedice":
        if func is torch.ops.samedice.draw_state.default and (replay := active_replay()):
            replay.refuse("the draw of an exported st.dropout", "Run the model itself")
        return func(*args, **kwargs)
    if torch.Tag.nondeterministic_seeded not in func.tags:
        if func.namespace in ("aten", "prim"):
            return func(*args, **kwargs)
        return _run_foreign(func, args, kwargs)

    arguments = bound(func, args, kwargs)
    replay = active_replay() if _draws(arguments) else None
    if replay is not None and (source := replay.source_for(arguments.pop("generator", None))):
        if stand_in := stand_in_for(func, source.profile):
            return stand_in(source, *arguments.values())
        if (kernel := _composite_kernel(func)) is not None:
            with mode:
                return kernel(*args, **kwargs)
        # The choice of an attention kernel is tagged, but draws nothing.
        if func.name() != "aten::_fused_sdp_choice":
            drops = "dropout" in arguments or "dropout_p" in arguments
            way_round = "Switch its dropout off" if drops else _BOTH_PORTABLE
            replay.refuse(func.overloadpacket.__name__, way_round)
    return func(*args, **kwargs)


@functools.cache
def _operator_mode() -> Any:
    """Return the class of the mode that serves the random operators."""
    members = {"__torch_dispatch__": _dispatch, "transparent": True}
    return type("OperatorMode", (internals.dispatch_mode_class(),), members)


def _dropout(original: Function, input: Tensor, p: float, train: bool) -> Any:
    if train and 0 < p < 1 and not _holds_no_data(input) and active_replay() is not None:
        return dropout_run.run(input, p, True, False)
    return original(input, p, train)


def _attention(original: Function, *args: Any, **kwargs: Any) -> Any:
    return functional.scaled_dot_product_attention(*args, **kwargs)


def _recurrent(name: str, original: Function, *args: Any, **kwargs: Any) -> Any:
    packet = getattr(torch.ops.aten, name)
    packed = "batch_sizes" in kwargs or (len(args) > 2 and isinstance(args[3], list | tuple))
    arguments = bound(packet.data if packed else packet.input, args, kwargs)
    replay = active_replay() if _draws(arguments) else None
    if replay is None:
        return original(*args, **kwargs)
    if replay.portable or not torch.backends.cudnn.enabled:
        return layer_by_layer(replay, original, arguments)
    replay.refuse(
        f"the dropout of {name} (nn.{name.split('_', maxsplit=1)[0].upper()}), which cuDNN draws",
        "Set torch.backends.cudnn.enabled = False in both runs, or set dropout=0 and put "
        "nn.Dropout between single-layer modules",
    )
    with Block(paused=True):
        return original(*args, **kwargs)


def _factory(follows_operands: bool, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A tensor that is made without naming a device is the host's, in the run that is replayed."""
    replay = active_replay()
    placed = (
        kwargs.get("device") is not None
        or kwargs.get("out") is not None
        or DeviceGenerator.behind(kwargs.get("generator")) is not None
        or (
            follows_operands and any(isinstance(each, Tensor) for each in (*args, *kwargs.values()))
        )
        or internals.gets_default_device(original)
    )
    if replay is None or replay.portable or placed:
        return original(*args, **kwargs)
    with Block(paused=True):
        return original(*args, **kwargs)


@functools.cache
def _handlers() -> dict[Any, Function]:
    """Return the handler of each spelling of these functions."""
    by_name: dict[str, Function] = {
        "dropout": _dropout,
        "scaled_dot_product_attention": _attention,
    }
    for name in ("rand", "randn", "randint", "randperm", "normal"):
        by_name[name] = functools.partial(_factory, name == "normal")
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        by_name[name] = functools.partial(_recurrent, name)
    handlers = {}
    for name, handler in by_name.items():
        packet = getattr(torch.ops.aten, name)
        function = getattr(torch, name, None) or getattr(functional, name)
        overloads = [getattr(packet, each) for each in packet.overloads()]
        for spelling in (getattr(function, "original", function), packet, *overloads):
            handlers[spelling] = handler
    return handlers


class CompositeMode(TorchFunctionMode):
    """Catches those calls however they were reached, such as by a reference kept in a module."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        handler = _handlers().get(func)
        if handler is None:
            return func(*args, **(kwargs or {}))
        return handler(func, *args, **(kwargs or {}))


_entered = threading.local()


@contextlib.contextmanager
def intercepting() -> Iterator[None]:
    """Enter both modes. They are all alike, so a block that ends out of order takes the latest."""
    stack = contextlib.ExitStack()
    stack.enter_context(CompositeMode())
    stack.enter_context(_operator_mode()())
    stacks = vars(_entered).setdefault("stacks", [])
    stacks.append(stack)
    try:
        yield
    finally:
        stacks.pop().close()
