"""A trainer's models, and the parts of its work that want only a loss."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from samedice.torch._fuse import trl
from samedice.torch._fuse.model import base_model, wants_only_loss

_OTHER_MODELS = ("ref_model", "teacher_model", "teacher_models")


def is_trainer(value: Any) -> bool:
    """Recognise a transformers Trainer without importing it."""
    module = sys.modules.get("transformers.trainer")
    return module is not None and isinstance(value, module.Trainer)


def _is_trls(trainer: Any) -> bool:
    return any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)


def models_of(trainer: Any) -> list[Any]:
    """Return the model that is trained, then its reference and its teachers."""
    if trainer.args.n_gpu > 1:
        raise ValueError(
            f"the trainer would spread a batch over {trainer.args.n_gpu} GPUs with DataParallel, "
            "which cannot be fused; start one process for each GPU, with torchrun"
        )
    if _is_trls(trainer):
        trl.install()
    found = [base_model(trainer.model, "trainer.model")]
    for name in _OTHER_MODELS:
        given = getattr(trainer, name, None)
        given = list(given.values()) if isinstance(given, dict) else given
        for each in given if isinstance(given, (list, tuple)) else [given]:
            found += [] if each is None else [base_model(each, f"trainer.{name}")]
    return found


@contextlib.contextmanager
def _wanting_only_loss(wanted: bool) -> Iterator[None]:
    token = wants_only_loss.set(wanted)
    try:
        yield
    finally:
        wants_only_loss.reset(token)


def install(trainer: Any, memory_budget: int | None) -> None:
    """Wrap the trainer's own methods."""
    if hasattr(trainer, "samedice_memory_budget"):
        trainer.samedice_memory_budget = memory_budget
        return
    trainer.samedice_memory_budget = memory_budget
    compute_loss, prediction_step = trainer.compute_loss, trainer.prediction_step

    @functools.wraps(compute_loss)
    def computing(*args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            if trainer.model.training:
                stack.enter_context(_wanting_only_loss(True))
            if _is_trls(trainer):
                stack.enter_context(trl.answering(trainer.samedice_memory_budget, {}))
            return compute_loss(*args, **kwargs)

    @functools.wraps(prediction_step)
    def predicting(model: Any, inputs: Any, prediction_loss_only: bool, *a: Any, **k: Any) -> Any:
        with _wanting_only_loss(bool(prediction_loss_only)):
            return prediction_step(model, inputs, prediction_loss_only, *a, **k)

    trainer.compute_loss, trainer.prediction_step = computing, predicting
    if _is_trls(trainer) and hasattr(trainer, "generalized_jsd_loss"):
        trainer.generalized_jsd_loss = trl.with_lazy_logits(trainer.generalized_jsd_loss)
