"""Routes an unmodified model's dropout and cross-entropy to samedice."""

import contextlib
import functools
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from samedice.torch._base import routing as _routing
from samedice.torch._intercept.functions import PATCHES

_P = ParamSpec("_P")
_R = TypeVar("_R")


class accelerate:
    """Make an unmodified model use samedice's dropout and cross-entropy, on the CPU and on CUDA.

    Like `torch.set_grad_enabled`, it works as a call, a context manager or a decorator::

        st.accelerate()        # from now on, in every thread
        st.accelerate(False)   # off again

        with st.accelerate():  # in this block, in this thread
            loss = model(batch)

    It covers `torch.nn.functional`'s dropout, dropout1d/2d/3d and cross_entropy, their modules, and
    the dropout in `nn.MultiheadAttention` and, on the CPU, in `scaled_dot_product_attention`.
    Checkpointing recomputes as its forward pass ran, wherever `backward()` is called.

    Args:
        enabled: False switches the routing off, for good or for a block.
    """

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(
                f"enabled is a {type(enabled).__name__}; it must be True or False. accelerate() "
                "takes no model: it applies to all of them."
            )
        self._enabled = enabled
        self._blocks: list[contextlib.AbstractContextManager[None]] = []
        routing = _routing.Routing(True, patches=PATCHES) if enabled else _routing.UNROUTED
        self._switch = _routing.ProcessSwitch(routing)

    def _block(self) -> contextlib.AbstractContextManager[None]:
        return _routing.routed(PATCHES, accelerated=self._enabled)

    def __enter__(self) -> None:
        block = self._block()
        block.__enter__()
        self._blocks.append(block)
        self._switch.undo()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._blocks.pop().__exit__(None, None, None)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        """Make every call of `function` a block."""
        self._switch.undo()

        @functools.wraps(function)
        def accelerated(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self._block():
                return function(*args, **kwargs)

        return accelerated
