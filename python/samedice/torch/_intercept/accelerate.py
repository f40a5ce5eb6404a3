"""Routes an unmodified model's dropout and cross-entropy to samedice."""

import contextlib
import functools
import inspect
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from samedice.torch._base.routing import PROCESS
from samedice.torch._intercept import checkpoints, rng_state
from samedice.torch._intercept.patch import LOCK, Function

_F = TypeVar("_F", bound=Function)
_Block = Callable[[], contextlib.AbstractContextManager[Any]]
_PATIENCE = 0.5  # seconds after which an object that has not been entered counts as a call


class _ProcessSwitch:
    """Switches all threads, unless it turns out that the object was made to be a block.

    That shows a moment later: the object is entered, or else dropped or kept. Other threads must
    see nothing of a block, so one that asks in that moment waits for the answer.
    """

    # Only a recent switch gets undone, so the oldest can be forgotten.
    made: deque["_ProcessSwitch"] = deque(maxlen=1024)  # noqa: RUF012
    patches = contextlib.ExitStack()

    def __init__(self, enabled: bool) -> None:
        self.enabled, self.thread = enabled, threading.get_ident()
        self._deadline = time.monotonic() + _PATIENCE
        self.undecided = True
        with LOCK:
            self.made.append(self)
            try:
                self._follow()
            except BaseException:
                self.made.remove(self)
                raise

    @classmethod
    def _follow(cls) -> None:
        waiting, last = [], False
        for each in reversed(tuple(cls.made)):
            if not each.undecided:
                last = each.enabled
                break
            waiting.append(each)
        with cls.patches:
            cls.patches = contextlib.ExitStack()
            if last or any(each.enabled for each in waiting):
                cls.patches.enter_context(checkpoints.PATCHES)
                cls.patches.enter_context(rng_state.PATCHES)
            PROCESS.accelerated, PROCESS.undecided = last, tuple(each.wait for each in waiting)

    def decide(self, stays: bool) -> None:
        """Make the switch hold, or act as if it had never been made."""
        with LOCK:
            if not stays and self in self.made:
                self.made.remove(self)
            self.undecided = False
            self._follow()

    def wait(self) -> None:
        while self.thread != threading.get_ident() and self.undecided:
            if time.monotonic() > self._deadline:
                break
            time.sleep(1e-4)
        self.decide(True)

    @classmethod
    def after_fork(cls) -> None:
        """Drop the switches whose threads will never say what they are for."""
        for each in tuple(cls.made):
            fresh = each.undecided and time.monotonic() < each._deadline
            if fresh and each.thread != threading.get_ident():
                each.decide(False)


os.register_at_fork(after_in_child=_ProcessSwitch.after_fork)


def _stepwise(function: Function, block: _Block) -> Function:
    """Make each step of a generator a block, and not the caller's code between them."""

    def generator(*args: Any, **kwargs: Any) -> Any:
        steps = function(*args, **kwargs)
        resume, given = steps.send, None
        while True:
            try:
                with block():
                    item = resume(given)
            except StopIteration as stop:
                return stop.value
            try:
                resume, given = steps.send, (yield item)
            except BaseException as error:
                resume, given = steps.throw, error

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        steps = function(*args, **kwargs)
        resume, given = steps.asend, None
        while True:
            try:
                with block():
                    item = await resume(given)
            except StopAsyncIteration:
                return
            try:
                resume, given = steps.asend, (yield item)
            except BaseException as error:
                resume, given = steps.athrow, error

    return generator if inspect.isgeneratorfunction(function) else asynchronous


def _decorated(function: Function, block: _Block) -> Function:
    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with block():
            return function(*args, **kwargs)

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return _stepwise(function, block)
    return coroutine if inspect.iscoroutinefunction(function) else plain


class accelerate:
    """Make an unmodified model use samedice's dropout and cross-entropy, on the CPU and on CUDA.

    Like `torch.set_grad_enabled`, it works as a call, a context manager or a decorator::

        st.accelerate()        # from now on, in every thread
        st.accelerate(False)   # off again

        with st.accelerate():  # in this block, in this thread or asyncio task
            loss = model(batch)

    It covers `torch.nn.functional`'s dropout, dropout1d/2d/3d and cross_entropy, their modules, and
    the dropout in `nn.MultiheadAttention` and, on the CPU, in `scaled_dot_product_attention`.
    A recomputation runs as its first pass did, wherever `backward()` is called.

    Args:
        enabled: False switches the routing off, for good or for a block.
    """

    _process: _ProcessSwitch | None = None

    @torch.compiler.disable
    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(
                f"enabled is a {type(enabled).__name__}; it must be True or False. accelerate() "
                "takes no model: it applies to all of them."
            )
        self._enabled = enabled
        self._blocks = checkpoints.Switch()
        self._process = _ProcessSwitch(enabled)

    def _decide(self, stays: bool) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.decide(stays)

    def __del__(self) -> None:
        self._decide(True)

    @torch.compiler.disable
    def __enter__(self) -> None:
        try:
            self._blocks.open(accelerated=self._enabled)
        finally:
            self._decide(False)

    @torch.compiler.disable
    def __exit__(self, *_: object) -> None:
        self._blocks.close()

    def __call__(self, function: _F) -> _F:
        """Make every call of `function` a block, or every step if it is a generator."""
        self._decide(False)
        return cast(_F, functools.wraps(function)(_decorated(function, lambda: self)))
