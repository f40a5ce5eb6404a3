"""Which rows count, and whether their targets are classes."""

from typing import Any

import torch
from torch import Tensor

from samedice.torch._base import internals, library
from samedice.torch._loss.call import Settings


def kept_rows(target: Tensor, settings: Settings) -> Tensor:
    """Mark the rows that are not ignored."""
    if target.is_floating_point():
        return torch.ones(target.shape[:-1], dtype=torch.bool, device=target.device)
    return target != settings.ignore_index


def check_targets(target: Tensor, classes: int, ignore_index: int) -> None:
    """Refuse a target out of range. An accelerator fails an assertion, as in PyTorch's loss."""
    if target.is_floating_point():
        return
    good = ((target >= 0) & (target < classes)) | (target == ignore_index)
    allowed = f"it must be in [0, {classes}), or equal ignore_index ({ignore_index})"
    if not target.is_cpu:
        internals.assert_on_device(good.all(), f"a target is out of range; {allowed}")
    elif not good.all():
        raise IndexError(f"target holds {target[~good][0].item()}; {allowed}")


def _kernel(target: Tensor, classes: int, ignore_index: int) -> Tensor:
    check_targets(target, classes, ignore_index)
    return target.clone()


def _vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
    return _checked_targets(*arguments), dims[0]


_checked_targets = library.define(
    "checked_targets(Tensor target, SymInt classes, int ignore_index) -> Tensor",
    _kernel,
    lambda target, *_: torch.empty_like(target),
    vmap=_vmap,
)


def checked_targets(target: Tensor, settings: Settings) -> Tensor:
    """Do what `check_targets` does under a tracer or a transform, which cannot branch on values."""
    if target.is_floating_point():
        return target
    return _checked_targets(target, settings.total, settings.ignore_index)
