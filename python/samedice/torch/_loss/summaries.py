"""The passes from logits to row summaries and back: by the kernels, or else by the formulas."""

import torch
from torch import Tensor

from samedice import _core
from samedice.torch._base import cuda
from samedice.torch._base.tensors import MAX_RANK, capsule, has_kernels
from samedice.torch._loss import formulas
from samedice.torch._loss.call import Settings


def _kernel_arguments(
    rows: Tensor, target: Tensor, weight: Tensor | None, settings: Settings
) -> tuple[bool, object, object, object, _core.CrossEntropyOptions]:
    options = cuda.with_workspace(_core.CrossEntropyOptions(*settings[:6], None, -1), rows)
    return settings.stats, capsule(rows), capsule(target), capsule(weight), options


def summarize(logits: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Summarise each row of the logits."""
    if not has_kernels(logits):
        return formulas.summarize(logits, target, weight, settings)
    summaries = logits.new_empty((*logits.shape[:-1], formulas.FIELDS), dtype=torch.float64)
    arguments = _kernel_arguments(logits, target, weight, settings)
    _core.summarize_rows(*arguments, (settings.first, settings.total), capsule(summaries))
    return summaries


def results(summaries: Tensor, target: Tensor, weight: Tensor | None, settings: Settings) -> Tensor:
    """Return the results, stacked on the first axis, from the summaries of whole rows."""
    if target.is_floating_point() or summaries.dim() > MAX_RANK or not has_kernels(summaries):
        return formulas.results(summaries, target, weight, settings)
    out = summaries.new_empty((3 if settings.stats else 2, *target.shape))
    arguments = _kernel_arguments(summaries.contiguous(), target, weight, settings)
    _core.rows_results(*arguments, settings.total, [capsule(row) for row in out])
    return out


def write_gradient(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    settings: Settings,
    summaries: Tensor,
    upstream: Tensor,
    out: Tensor,
) -> None:
    """Write the logits' gradient to `out`, which may be them. `upstream` is like `results`."""
    if has_kernels(logits):
        arguments = _kernel_arguments(logits, target, weight, settings)
        arriving = [capsule(row) for row in upstream]
        place, given = (settings.first, settings.total), capsule(summaries.contiguous())
        _core.rows_backward(*arguments, place, given, arriving, capsule(out))
        return
    classes = settings.classes_among(logits.shape[-1])
    if classes > 0:
        some = logits[..., :classes]
        out[..., :classes] = formulas.gradient(some, target, weight, settings, summaries, upstream)
    out[..., classes:] = 0
