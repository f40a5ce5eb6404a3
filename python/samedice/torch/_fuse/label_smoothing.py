"""Trainer's label smoothing, which takes the logits from the model and has its own loss."""

import functools
import sys
from typing import Any

from torch import Tensor

from samedice.torch._fuse import logits as lazy


def _smoothed(original: Any) -> Any:
    @functools.wraps(original)
    def call(self: Any, model_output: Any, labels: Tensor, *args: Any, **kwargs: Any) -> Any:
        logits = model_output["logits"] if isinstance(model_output, dict) else model_output[0]
        options = dict(zip(("shift_labels", "num_items_in_batch"), args, strict=False), **kwargs)
        shifts, count = options.pop("shift_labels", False), options.pop("num_items_in_batch", None)
        if not lazy.is_lazy(logits) or options or labels.shape != logits.shape[:-1]:
            return original(self, model_output, labels, *args, **kwargs)
        if shifts:
            logits, labels = logits[..., :-1, :], labels[..., 1:]
        loss = lazy.cross_entropy(
            logits,
            labels.to(logits.device),
            ignore_index=self.ignore_index,
            label_smoothing=self.epsilon,
            reduction="mean" if count is None else "sum",
        )
        return lazy.divided(loss, count)

    return call


@functools.cache
def _patch(smoother: Any) -> None:
    smoother.__call__ = _smoothed(smoother.__call__)


def install() -> None:
    """Teach Trainer about lazy logits. Real ones are treated as before."""
    if (module := sys.modules.get("transformers.trainer_pt_utils")) is not None:
        _patch(module.LabelSmoother)
