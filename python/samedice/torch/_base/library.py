"""Defines the `samedice::` operators, which compilers, tracers, modes and subclasses can see.

Exported programs store their schemas, so a released schema never changes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Function = Callable[..., Any]
_LIBRARY = torch.library.Library("samedice", "FRAGMENT")
_USUAL_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    *,
    save: Function | None = None,
    backward: Function | None = None,
    vmap: Function | None = None,
    tags: Sequence[torch.Tag] = _USUAL_TAGS,
) -> Any:
    """Define an operator with one kernel for all devices, and return it."""
    name = _LIBRARY.define(schema, tags=tags)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.samedice, name).default
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(operator, backward, setup_context=save, lib=_LIBRARY)
    if vmap is not None:
        torch.library.register_vmap(operator, vmap, lib=_LIBRARY)
    return operator
