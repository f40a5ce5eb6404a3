"""Gives a `transformers` language model, or its trainer, the fused head."""

from typing import Any, TypeVar

import torch
from torch import nn

from samedice.torch._fuse import logits, trainer
from samedice.torch._fuse import model as models

_Fused = TypeVar("_Fused")
_Model = TypeVar("_Model", bound=nn.Module)


class _LazyForward(models.FusedForward):
    """What `fuse` installs. Saved models name it, like the next."""


class _FusedForward(models.FusedForward):
    """What `fuse_causal_lm` installs."""

    def is_lazy(self, has_labels: bool) -> bool:
        if self.is_training() and not has_labels and not torch.compiler.is_compiling():
            self.warn("fuse_causal_lm leaves a call without labels alone; use fuse")
        return has_labels and (self.model.training or torch.is_grad_enabled())

    def finished(self, output: Any) -> Any:
        def plain(value: Any) -> Any:
            if not isinstance(value, logits.Logits):
                return value
            return None if logits.is_lazy(value) else value.computed("the output")

        if isinstance(output, dict):
            return type(output)(**{name: plain(each) for name, each in output.items()})
        return tuple(map(plain, output))


def fuse(model: _Fused, *, memory_budget: int | None = None) -> _Fused:
    """Make a language model compute its loss without storing its logits, in place, and return it.

    The results stay the same. The output's `logits` are computed if something reads them, and the
    first training step in which that happens gives a warning.

    Args:
        model: A `transformers` model with a language model head, a PEFT wrapper of one, or a
            `Trainer`, also one of TRL's. A trainer's reference and teacher models are fused too.
        memory_budget: As in `linear_cross_entropy`.

    Raises:
        TypeError: It is none of those, or a head cannot be fused.
        RuntimeError: The trainer is from a release of TRL that samedice does not understand.
    """
    is_trainer = trainer.is_trainer(model)
    found = trainer.models_of(model) if is_trainer else [models.base_model(model)]
    for each in found:
        models.check(each, memory_budget)
    if is_trainer:
        trainer.install(model, memory_budget)
    for each in found:
        models.install(each, _LazyForward, memory_budget)
    return model


def fuse_causal_lm(model: _Model, *, memory_budget: int | None = None) -> _Model:
    """Do what `fuse` does for a causal model's calls with `labels`, which then give `logits=None`.

    A call without labels, or in evaluation mode with gradients off, is unchanged.

    Raises:
        TypeError: The model is of another kind, or has another head or loss.
    """
    inner = models.base_model(model)
    from transformers.loss.loss_utils import ForCausalLMLoss  # noqa: PLC0415 (optional)

    head, reason = inner.get_output_embeddings(), None
    if not isinstance(head, nn.Linear):
        reason = f"its head is a {type(head).__name__}, not a plain nn.Linear"
    elif inner.loss_function is not ForCausalLMLoss:
        reason = "its loss_function is not the usual one of a causal model"
    models.check(inner, memory_budget, reason)
    models.install(inner, _FusedForward, memory_budget)
    return model
