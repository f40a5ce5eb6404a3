"""Shows each operator of a step to the keeper, before it runs, and to the shaker, after."""

import functools
from typing import Any, TypeVar, cast

import torch

from samedice.torch._base import internals
from samedice.torch._compare.shaker import Shaker
from samedice.torch._compare.state import Keeper
from samedice.torch._intercept.patch import Function

_F = TypeVar("_F", bound=Function)


def aside(function: _F) -> _F:
    """Hide a function's work from the replay and from the shaker."""

    def hidden(*args: Any, **kwargs: Any) -> Any:
        functions, operators = internals.past_all_modes()
        with functions, operators:
            return function(*args, **kwargs)

    return cast(_F, hidden)


@functools.cache
def _draws_nothing(operator: Any) -> bool:
    return operator.namespace == "aten" and torch.Tag.nondeterministic_seeded not in operator.tags


def _dispatch(mode: Any, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    mode.keeper.before(operator, args, kwargs)
    # The replay's mode would only pass such an operator on, and slowly.
    quick = mode.is_alone and not types and _draws_nothing(operator)
    result = (aside(operator) if quick else operator)(*args, **kwargs)
    if mode.shaker:
        aside(mode.shaker.after)(operator, args, kwargs, result)
    return result


@functools.cache
def _mode_class() -> Any:
    return type("StepMode", (internals.dispatch_mode_class(),), {"__torch_dispatch__": _dispatch})


def watching(keeper: Keeper, shaker: Shaker | None) -> Any:
    """Return the block that does so. It must be made inside the replay's."""
    mode = _mode_class()()
    mode.keeper, mode.shaker, mode.is_alone = keeper, shaker, len(internals.dispatch_modes()) == 1
    mode.transparent = shaker is None  # otherwise samedice's own kernels are operators too
    return mode
