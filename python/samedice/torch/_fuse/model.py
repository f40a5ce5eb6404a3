"""The `forward` of a fused model, which decides for each call whether its logits are lazy."""

import contextvars
import functools
import inspect
import sys
import warnings
from typing import Any

import torch
from torch import nn

from samedice.torch._base import internals
from samedice.torch._fuse import head as heads
from samedice.torch._fuse import label_smoothing, trl
from samedice.torch._fuse.logits import Family
from samedice.torch._loss.call import Request, checked_settings

# Set by a fused trainer while it wants only a loss, so that a teacher's logits are lazy too.
wants_only_loss = contextvars.ContextVar("wants_only_loss", default=False)


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Ask outside the compiler, which in PyTorch 2.11 always says yes."""
    return torch.compiler.is_exporting()


class FusedForward:
    """Takes the place of a model's `forward`. A class, so that the model can still be copied."""

    _has_warned = False
    _evaluation_reads = False

    def __init__(self, model: Any, memory_budget: int | None) -> None:
        self.model = model
        self.memory_budget = memory_budget
        # Trainer reads the arguments that a model takes from its forward's signature.
        self.__wrapped__ = model.forward
        self.__name__ = "forward"
        self.names = list(inspect.signature(model.forward).parameters)

    @property
    def __code__(self) -> Any:  # torch.export reads it
        return inspect.unwrap(self.__wrapped__).__code__

    @property
    def __func__(self) -> Any:
        if trl.is_calling():  # some releases take every forward for a method; name them
            trl.install()
        raise AttributeError("__func__")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Accelerate binds a forward that it has unwrapped to the model, as if it were a function.
        args = args[1:] if args and args[0] is self.model else args
        if _is_exporting() or torch.jit.is_tracing():
            return self.__wrapped__(*args, **kwargs)
        if kwargs.get("fused_lm_head"):
            return self._answer_trl(*args, **kwargs)
        labels = {**dict(zip(self.names, args, strict=False)), **kwargs}.get("labels")
        if self.is_lazy(labels is not None):
            return self._run(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def is_lazy(self, has_labels: bool) -> bool:
        """Tell whether a call's logits are likely to go nowhere but to a loss."""
        if self.is_training() or (not torch.compiler.is_compiling() and wants_only_loss.get()):
            return True
        return has_labels and not self._evaluation_reads

    def is_training(self) -> bool:
        """Tell whether the running call is part of a training step."""
        return bool(self.model.training and torch.is_grad_enabled())

    def finished(self, output: Any) -> Any:
        """Return what the caller gets for an output with lazy logits."""
        return output

    def warn(self, reason: str) -> None:
        """Say, once, why the logits were stored."""
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"samedice: the logits are stored after all: {reason}", stacklevel=2)

    def _note_evaluation(self, _reason: str) -> None:
        # Metrics read every batch's logits, and a fused loss beside them would only add work.
        self._evaluation_reads = True

    # The model's own forward, which these call, is still compiled.
    @functools.partial(torch.compiler.disable, recursive=False)
    def _answer_trl(self, *args: Any, **kwargs: Any) -> Any:
        with trl.answering(self.memory_budget, kwargs):
            return self.__wrapped__(*args, **kwargs)

    @functools.partial(torch.compiler.disable, recursive=False)
    def _run(self, *args: Any, **kwargs: Any) -> Any:
        head, report = self._prepare()
        if head is None:
            return self.__wrapped__(*args, **kwargs)
        with heads.watching(head, functools.partial(Family, self.memory_budget, report)) as calls:
            output = self.__wrapped__(*args, **kwargs)
        return self._finish(output, calls, report)

    @torch.compiler.disable
    def _prepare(self) -> tuple[nn.Module | None, Any]:
        label_smoothing.install()
        head = self.model.get_output_embeddings()
        report = self.warn if torch.is_grad_enabled() else self._note_evaluation
        reason = "torch.func is on" if internals.is_transformed() else heads.obstacle(head)
        if reason:
            report(reason)
        return None if reason or heads.is_watched(head) else head, report

    @torch.compiler.disable
    def _finish(self, output: Any, calls: list[Family], report: Any) -> Any:
        if not any(family.is_used() for family in calls):
            why = "has other types or a sharded weight" if calls else "is not what makes them"
            report(f"the head, which get_output_embeddings() names, {why}")
        return self.finished(output)

    def after_backbone(self, _module: nn.Module, _args: Any, output: Any) -> None:
        """Notice TRL, which goes round `forward`. A hook on the model without its head."""
        if torch.compiler.is_compiling() and isinstance(self.model.forward, FusedForward):
            return
        if "trl" in sys.modules and not _is_exporting():
            self._notice_trl(output)

    @torch.compiler.disable
    def _notice_trl(self, output: Any) -> None:
        if trl.is_calling():
            trl.answer_for(output[0], self.memory_budget)
            if not isinstance(self.model.forward, FusedForward):
                self.model.forward = type(self)(self.model, self.memory_budget)


def base_model(model: Any, argument: str = "model") -> Any:
    """Return the transformers model under PEFT's, DDP's and the compiler's wrappers."""
    library, inner = sys.modules.get("transformers"), model
    if library is not None and isinstance(model, nn.Module):
        if isinstance(model, nn.DataParallel):
            raise TypeError(f"{argument} is a DataParallel, which cannot be fused; use DDP")
        while not isinstance(inner, library.PreTrainedModel) and _is_wrapper(inner):
            inner = next(inner.children())
        if isinstance(inner, library.PreTrainedModel):
            return inner
    raise TypeError(f"{argument} is a {type(model).__name__}; it must be a transformers model")


def _is_wrapper(module: nn.Module) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(module).__mro__[:-2]}
    wraps = bool(packages & {"peft", "deepspeed"}) or type(module).__module__.startswith(
        ("torch.nn.parallel", "torch.distributed", "torch._dynamo")
    )
    return wraps and next(module.children(), None) is not None


def check(model: Any, memory_budget: int | None, reason: str | None = None) -> None:
    """Refuse a model whose head cannot be fused, or for which the caller has a reason."""
    checked_settings(Request(None, None, memory_budget=memory_budget))
    if reason := heads.obstacle_in_trial(model.get_output_embeddings()) or reason:
        raise TypeError(f"model is a {type(model).__name__} that cannot be fused: {reason}")


def install(model: Any, kind: type[FusedForward], memory_budget: int | None) -> None:
    """Replace the model's `forward`, or what an earlier call put there."""
    earlier, forward = [], model.forward
    while forward is not None:
        earlier += [forward] if isinstance(forward, FusedForward) else []
        forward = getattr(forward, "__wrapped__", None)
    for each in earlier:
        each.__class__, each.memory_budget = kind, memory_budget
    if not earlier:
        model.forward = kind(model, memory_budget)
        if model.base_model is not model:
            model.base_model.register_forward_hook(model.forward.after_backbone)
