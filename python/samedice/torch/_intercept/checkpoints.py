"""Opens blocks, and makes a recomputation run under the routing of its first pass.

Checkpointing and gradient caching run a function again during backward, perhaps on another thread,
and long after its block has ended. The only ways to get code run there are an autograd function, a
saved-tensor hook and a gradient hook. So each is tied to the routing under which it was made. The
random state is the recomputation's own business, as it is without samedice: see `rng_state`.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import saved_tensors_hooks

from samedice.torch._base import internals, routing
from samedice.torch._base.routing import Block, Routing
from samedice.torch._intercept import functions, rng_state
from samedice.torch._intercept.patch import Change, Changes, Function, Patch

_ENTRIES = [name for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]


@contextlib.contextmanager
def block(**changes: Any) -> Iterator[Block]:
    """Change these fields of the routing, with all that it takes to make them hold."""
    with contextlib.ExitStack() as stack:
        if changes.get("accelerated") or changes.get("replay"):
            stack.enter_context(PATCHES)
            stack.enter_context(rng_state.PATCHES)
        if replay := changes.get("replay"):
            stack.enter_context(replay.intercepting())
        elif "replay" in changes and internals.dispatch_modes() and internals.is_unwatched():
            # Under another replay's modes, code that first ran compiled would now run eagerly.
            stack.enter_context(internals.without_modes())
        yield stack.enter_context(Block(**changes))


def _tied(function: Function, to: Routing) -> Function:
    @functools.wraps(function, updated=())
    def tied(*args: Any) -> Any:
        with block(**to._asdict()):
            return function(*args)

    return tied


def _is_ours(node: Any) -> bool:
    return internals.function_of(node).__module__.startswith("samedice.")


def _tying_functions(_original: Function) -> Function:
    def run(node: Any, entry: Function, *grads: Any) -> Any:
        return entry(node(), *grads)

    entries = {name: getattr(BackwardCFunction, name) for name in _ENTRIES}

    @torch.compiler.disable
    def init(node: Any) -> None:
        for name, entry in entries.items() if not _is_ours(node) else ():
            backward = functools.partial(run, weakref.ref(node), entry)
            setattr(node, name, _tied(backward, routing.current()))

    return init


def _unrouted_function(original: Function) -> Function:
    """For a node without a tie of its own, whose forward ran before the patches."""
    unrouted = _tied(original, Routing())
    return lambda node, *grads: (original if _is_ours(node) else unrouted)(node, *grads)


def _tying_saved_tensors(original: Function) -> Function:
    @torch.compiler.disable
    def enter(hooks: Any) -> Any:
        now, unpack = routing.current(), hooks.unpack_hook
        if (
            now.is_routed() and routing.is_untied()
        ):  # a checkpoint from before the patches is recomputing
            now = Routing()
            hooks.samedice_block = contextlib.ExitStack()
            hooks.samedice_block.enter_context(block(**now._asdict()))
        # The compiler takes a hook that is a graph into its own.
        hooks.unpack_hook = (
            unpack if isinstance(unpack, torch.fx.GraphModule) else _tied(unpack, now)
        )
        try:
            return original(hooks)
        finally:
            hooks.unpack_hook = unpack

    return enter


def _ending_saved_tensors(original: Function) -> Function:
    @torch.compiler.disable
    def leave(hooks: Any, *error: object) -> Any:
        with vars(hooks).pop("samedice_block", contextlib.nullcontext()):
            return original(hooks, *error)

    return leave


def _tying_gradient_hooks(original: Function) -> Function:
    @functools.wraps(original)
    def register_hook(tensor: torch.Tensor, hook: Function) -> Any:
        lasting = isinstance(tensor, torch.nn.Parameter)  # its hook serves every later pass
        return original(tensor, hook if lasting else _tied(hook, routing.current()))

    return torch.compiler.disable(register_hook)


def _changes() -> Iterator[Change]:
    yield from functions.changes()
    yield Patch(BackwardCFunction, "__init__", _tying_functions)
    yield from (Patch(BackwardCFunction, name, _unrouted_function) for name in _ENTRIES)
    yield Patch(saved_tensors_hooks, "__enter__", _tying_saved_tensors)
    yield Patch(saved_tensors_hooks, "__exit__", _ending_saved_tensors)
    yield Patch(torch.Tensor, "register_hook", _tying_gradient_hooks)


PATCHES = Changes(_changes)


class Switch:
    """The blocks that one `accelerate` or `replay` object has opened, in any thread or task."""

    def __init__(self) -> None:
        self._open: dict[Block, contextlib.AbstractContextManager[Block]] = {}

    def open(self, **changes: Any) -> None:
        """Open a block."""
        manager = block(**changes)
        self._open[manager.__enter__()] = manager

    def close(self) -> list[Block]:
        """Close this task's latest block, and return the later ones that it leaves open."""
        here = routing.open_blocks()
        ending = [*self._open, *(each for each in here if each in self._open)][-1]
        self._open.pop(ending).__exit__(None, None, None)
        return here[here.index(ending) + 1 :] if ending in here else []
