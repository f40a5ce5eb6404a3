"""Makes `torch.get_rng_state` and `set_rng_state` save and restore a replay too.

Checkpointing, gradient caching and resuming all rewind with those two, and take the CPU's state
even on a GPU. A state that is taken under any switch gets a stamp. So in a backward pass, the state
also says whether the first pass was routed.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals, routing
from samedice.torch._intercept import stamps
from samedice.torch._intercept.patch import Change, Changes, Function, PatchWithImports


class _Unrouted(threading.local):
    """The block of a recomputation whose first pass ran before any switch."""

    def __init__(self) -> None:
        self.stack = contextlib.ExitStack()


_UNROUTED = _Unrouted()


def _getting(original: Function) -> Function:
    @functools.wraps(original)
    def get_rng_state() -> Any:
        now = routing.current()
        if not now.is_routed():
            return original()
        with internals.unwatched():
            stamps.write(state := original(), {} if now.replay is None else now.replay.position())
        # The patches stay while the state lives, to see where it is put back.
        PATCHES.__enter__()
        weakref.finalize(state, PATCHES.__exit__)
        return state

    return torch.compiler.disable(get_rng_state)


def _setting(original: Function) -> Function:
    @functools.wraps(original)
    def set_rng_state(new_state: Tensor) -> None:
        with internals.unwatched():
            position = stamps.read(new_state)
        _UNROUTED.stack.close()
        now = routing.current()
        if position is not None and not now.is_routed() and internals.backward_pass() != -1:
            raise RuntimeError(
                "a backward pass is repeating work that first ran under accelerate() or a replay, "
                "whose block has ended, so it would draw other masks. Move backward() into the "
                "block."
            )
        if position is None and now.is_routed() and routing.is_untied():
            _UNROUTED.stack.enter_context(routing.Block(**routing.Routing()._asdict()))
            internals.after_backward(_UNROUTED.stack.close)
        elif now.replay is not None:
            now.replay.rewind(position or None, new_state)
        original(new_state)

    return torch.compiler.disable(set_rng_state)


def _changes() -> Iterator[Change]:
    yield PatchWithImports(torch.random, "get_rng_state", _getting)
    yield PatchWithImports(torch.random, "set_rng_state", _setting)


PATCHES = Changes(_changes)
