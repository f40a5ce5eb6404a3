"""Says where an unmodified model's calls go, and keeps that the same when they are recomputed.

Activation checkpointing runs a function again during backward, perhaps long after the block that
routed it has ended. So PyTorch's checkpoints capture the routing with its random state, and run the
function under it again. Any other checkpoint shows as code that runs inside an autograd function or
a backward pass. Such code is not routed, in either pass, which keeps the two the same.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import CheckpointFunction, _CheckpointFrame

from samedice.torch._base import patch as _patch
from samedice.torch._base.patch import Patch


class RandomSource(Protocol):
    """Takes the place of the default generators for dropout that is given no seed."""

    @property
    def profile(self) -> str:
        """The name of the profile to draw in."""

    def reserve(self, increment: int) -> tuple[int, int]:
        """Return the seed and the offset for one call, then add `increment` to the offset."""

    def fork(self) -> "RandomSource":
        """Return an independent source in the same state."""

    def refuse(self, call: str, way_round: str) -> None:
        """Raise, or return if the call may draw from PyTorch's own generator."""

    def before_attention_dropout(self) -> None:
        """Raise if the dropout of `scaled_dot_product_attention` must not draw from the source."""


@dataclass(frozen=True)
class Routing:
    """Where calls go.

    Attributes:
        accelerated: Dropout and cross-entropy go to samedice, on devices that it has kernels for.
        source: Dropout on any device goes to samedice and draws from this.
        patches: The replacements that make it so.
        modes: Enters the modes that catch whatever else the source serves, such as `torch.rand`.
    """

    accelerated: bool = False
    source: RandomSource | None = None
    patches: Sequence[Patch] = ()
    modes: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def fork(self) -> "Routing":
        """Return this routing with a random state of its own."""
        return self if self.source is None else replace(self, source=self.source.fork())


UNROUTED = Routing()
_TOP_LEVEL = (-1, False)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.routing: Routing | None = None  # that of the innermost block
        self.place = _TOP_LEVEL  # where that block began
        self.hook: Any = None  # and under which `_foreign_hook`


class _Process:
    def __init__(self) -> None:
        self.routing = UNROUTED  # for threads outside any block
        self.lock = threading.Lock()
        # Only a switch that was just made gets undone, so the oldest can be forgotten.
        self.switches: deque[ProcessSwitch] = deque(maxlen=1024)
        self._patches = contextlib.ExitStack()

    def follow_last_switch(self) -> None:
        routing = self.switches[-1].routing if self.switches else UNROUTED
        with self._patches:
            self._patches = contextlib.ExitStack()
            if routing.patches:
                self._patches.enter_context(_patched(routing))
            self.routing = routing


_THREAD = _Thread()
_PROCESS = _Process()


def _patched(routing: Routing) -> contextlib.AbstractContextManager[None]:
    return _patch.applied((*_CHECKPOINT_PATCHES, *routing.patches))


def _place() -> tuple[int, bool]:
    """Return the running backward pass, and whether an autograd function's forward is running."""
    # Autograd functions switch forward mode off, and otherwise only inference mode does.
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return torch._C._current_graph_task_id(), in_function


def _foreign_hook() -> Any:
    """Return the hook that packs saved tensors, unless it is one of PyTorch's."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    hooks = hooks and getattr(hooks[0], "_user_hooks", hooks)  # those that a checkpoint covers
    module = getattr(hooks[0], "__module__", None) if hooks else "torch."
    return None if str(module).startswith("torch.") else hooks[0]


def current() -> Routing:
    """Return the routing for a call made now."""
    routing = _THREAD.routing
    if routing is None:
        routing = _PROCESS.routing
    if not routing.patches or torch.compiler.is_dynamo_compiling():
        return routing
    if routing.source is None:
        return routing if _place() == _THREAD.place else UNROUTED
    if _place() != _THREAD.place:
        raise RuntimeError(
            "a random call was made inside a custom autograd function or a backward pass, where "
            "samedice cannot repeat it for recomputation. Use torch.utils.checkpoint, and run its "
            "forward pass inside the block."
        )
    if _foreign_hook() not in (None, _THREAD.hook):
        raise RuntimeError(
            "a random call was made under saved_tensors_hooks, which may belong to a checkpoint "
            "that samedice cannot repeat it for. Use torch.utils.checkpoint; or, if the hooks "
            "recompute nothing, enter them before the block."
        )
    return routing


def random_source() -> RandomSource | None:
    """Return what stands in for the default generators, if anything does."""
    routing = _THREAD.routing
    return None if routing is None or routing.source is None else current().source


def visible() -> Routing:
    """Return the routing that a new block or checkpoint starts from."""
    routing = _THREAD.routing or _PROCESS.routing
    return routing if _place() == _THREAD.place else UNROUTED


@contextlib.contextmanager
def _pinned(routing: Routing) -> Iterator[None]:
    outer = _THREAD.routing, _THREAD.place, _THREAD.hook
    _THREAD.routing, _THREAD.place, _THREAD.hook = routing, _place(), _foreign_hook()
    try:
        yield
    finally:
        _THREAD.routing, _THREAD.place, _THREAD.hook = outer


@contextlib.contextmanager
def routed(patches: Sequence[Patch] = (), **changes: Any) -> Iterator[None]:
    """Add these patches to this thread's routing during a block, and change these fields."""
    outer = visible()
    routing = replace(outer, patches=tuple(dict.fromkeys((*outer.patches, *patches))), **changes)
    with _patched(routing), _pinned(routing), changes.get("modes", contextlib.nullcontext)():
        yield


class ProcessSwitch:
    """Sets the routing of all code that is outside any block, until a later switch or `undo`."""

    def __init__(self, routing: Routing) -> None:
        self.routing = routing
        with _PROCESS.lock:
            _PROCESS.switches.append(self)
            _PROCESS.follow_last_switch()

    def undo(self) -> None:
        """Act as if this switch had never been made. Other threads' switches may be more recent."""
        with _PROCESS.lock:
            if self in _PROCESS.switches:
                _PROCESS.switches.remove(self)
                _PROCESS.follow_last_switch()


def _for_recomputation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Tie `function` to the routing and the random state of this moment."""
    captured = visible().fork()

    def recompute(*args: Any, **kwargs: Any) -> Any:
        # Also the modes of a paused replay: under them, compiled code ran eagerly.
        with _patched(captured), _pinned(captured.fork()), captured.modes():
            return function(*args, **kwargs)

    return recompute


def _for_both_passes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `_for_recomputation`, for a function whose first call is the forward pass."""
    first_call = [visible()]
    recompute = _for_recomputation(function)

    def run(*args: Any) -> Any:
        if not first_call:
            return recompute(*args)
        # Takes away the mark of an autograd function, so that one further in can be noticed.
        with forward_ad._set_fwd_grad_enabled(True), _pinned(first_call.pop()):
            return function(*args)

    return run


def _reentrant_apply(_inherited: Any) -> Any:
    def apply(cls: Any, function: Any, *args: Any) -> Any:
        if cls is CheckpointFunction:
            function = _for_both_passes(function)
        return super(CheckpointFunction, cls).apply(function, *args)

    return classmethod(apply)


def _reentrant_backward(original: Callable[..., Any]) -> Callable[..., Any]:
    def backward(ctx: Any, *grads: Any) -> Any:
        with _pinned(UNROUTED):  # right for a forward pass that ran before these patches
            return original(ctx, *grads)

    return backward


def _frame_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(self: Any, recompute_fn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        original(self, _for_recomputation(recompute_fn), *args, **kwargs)

    return init


_CHECKPOINT_PATCHES = (
    Patch(CheckpointFunction, "apply", _reentrant_apply),
    Patch(CheckpointFunction, "backward", _reentrant_backward),
    Patch(_CheckpointFrame, "__init__", _frame_init),
)
