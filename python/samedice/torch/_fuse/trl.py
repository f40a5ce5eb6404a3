"""Answers TRL's requests for per-token results and divergences, for fused models only.

TRL's trainers call a model's backbone, and hand the hidden states to one of two functions. Those
two are replaced. All that TRL does before and after them stays its own.
"""

import contextlib
import contextvars
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samedice.torch._base.tensors import autocasts, is_dtensor
from samedice.torch._fuse import logits as lazy
from samedice.torch._loss import divergence
from samedice.torch._loss.call import Request
from samedice.torch._loss.run import run

_OUTPUTS = {"log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1"}


class _Answer(NamedTuple):
    memory_budget: int | None
    labels: Tensor | None = None  # TRL hides which rows it will throw away
    is_due: Callable[[], object] = lambda: True


_answer: contextvars.ContextVar[_Answer | None] = contextvars.ContextVar("answer", default=None)


def _due() -> _Answer | None:
    answer = _answer.get()
    return answer if answer is not None and answer.is_due() is not None else None


def _head(hidden: Tensor, weight: Any, bias: Any) -> tuple[Tensor, Tensor | None]:
    """Return a head's tensors whole, and in a type that can be multiplied with `hidden`."""
    whole = (each.full_tensor() if is_dtensor(each) else each for each in (weight, bias))
    casts = autocasts(hidden.device.type)
    weight, bias = (each if each is None or casts else each.to(hidden.dtype) for each in whole)
    return weight, bias


def _per_token(
    answer: _Answer,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    temperature: float,
    chunk_size: int,
    final_logit_softcapping: float | None,
    logit_scale: float,
    outputs: tuple[str, ...],
    support_ids: Tensor | None,
    score_ids: Tensor | None,
    vocab_size: int | None,
) -> tuple[Tensor | None, ...]:
    if answer.labels is not None and answer.labels.numel() == len(targets):
        targets = answer.labels.to(targets.device).reshape(-1)
    lists = [each for each in (support_ids, score_ids) if each is not None]
    request = Request(
        hidden,
        targets,
        _head(hidden, weight, bias),
        stats=True,
        temperature=temperature,
        softcap=final_logit_softcapping,
        logit_scale=logit_scale,
        num_classes=vocab_size,
        memory_budget=answer.memory_budget,
        moments="log_sum_sq_probs" in outputs or "mean_logits" in outputs,
        chosen=torch.cat(lists, -1) if lists else None,
    )
    log_probs, entropy, _, argmax, *more = (
        each.float() if each.is_floating_point() else each for each in run(request)
    )
    mean_logits, log_sum_sq_probs, chosen = more or (None, None, None)
    scores = None if score_ids is None else chosen[:, chosen.shape[1] - score_ids.shape[1] :]  # type: ignore[union-attr, index]
    if support_ids is not None and chosen is not None:
        padding = (support_ids < 0) & (targets >= 0).unsqueeze(-1)
        mass = chosen[:, : support_ids.shape[1]].masked_fill(padding, -torch.inf).logsumexp(-1)
        log_probs = log_probs - mass
        if scores is not None and score_ids is not None:
            scores = (scores - mass.unsqueeze(-1)).masked_fill(score_ids < 0, 0)
    fields = {
        "entropy": entropy,
        "log_sum_sq_probs": log_sum_sq_probs,
        "mean_logits": mean_logits,
        "is_top1": argmax == targets,
    }
    return log_probs, *(each if name in outputs else None for name, each in fields.items()), scores


def _divergence(
    answer: _Answer,
    student_hidden_states: Tensor,
    teacher_hidden_states: Tensor,
    student_lm_head_weight: Tensor,
    teacher_lm_head_weight: Tensor,
    completion_mask: Tensor,
    beta: float,
    num_items_in_batch: Any,
    student_lm_head_bias: Tensor | None,
    teacher_lm_head_bias: Tensor | None,
    student_logit_scale: float,
    teacher_logit_scale: float,
    student_final_logit_softcapping: float | None,
    teacher_final_logit_softcapping: float | None,
    temperature: float,
    vocab_size: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    student = Request(
        student_hidden_states,
        None,
        _head(student_hidden_states, student_lm_head_weight, student_lm_head_bias),
        reduction="mean" if num_items_in_batch is None else "sum",
        logit_scale=student_logit_scale,
        softcap=student_final_logit_softcapping,
        temperature=temperature,
        num_classes=vocab_size,
        memory_budget=answer.memory_budget,
    )
    teacher = student._replace(
        input=teacher_hidden_states,
        head=_head(teacher_hidden_states, teacher_lm_head_weight, teacher_lm_head_bias),
        logit_scale=teacher_logit_scale,
        softcap=teacher_final_logit_softcapping,
    )
    mask = completion_mask.reshape(student_hidden_states.shape[:-1]) != 0
    loss, entropy = divergence.run(student, teacher, beta, mask)
    return lazy.divided(loss, num_items_in_batch), entropy.sum(), mask.sum()


def _refuse(what: str) -> RuntimeError:
    return RuntimeError(
        f"a fused model does not work with TRL {getattr(sys.modules['trl'], '__version__', '?')}, "
        f"whose {what} differs from that of TRL 1.21; install that release, or do not fuse"
    )


def _replacement(name: str, original: Any, described: Any, ours: Any, skipped: int = 0) -> Any:
    """Return a function that calls ours for a fused model, and else the original."""
    parameters = list(inspect.signature(described).parameters.values())[skipped:]
    if [each.name for each in parameters] != list(inspect.signature(ours).parameters)[1:]:
        raise _refuse(name)
    signature = inspect.Signature(parameters)

    @torch.compiler.disable
    def call(*args: Any, **kwargs: Any) -> Any:
        if (answer := _due()) is None:
            return original(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if not set(bound.arguments.get("outputs", ())) <= _OUTPUTS:
            raise _refuse("list of per-token fields")
        return ours(answer, *bound.args)

    return call


@functools.cache
def _patch_utilities(module: Any) -> None:
    name = "_ChunkedLogProbFunction"
    function = getattr(module, name, None)
    if function is None or not hasattr(module, "add_fused_lm_head"):
        raise _refuse("language model head")
    apply = _replacement(name, function.apply, function.forward, _per_token, 1)
    setattr(module, name, type(name, (function,), {"apply": staticmethod(apply)}))


@functools.cache
def _patch_distillation(module: Any) -> None:
    name = "_chunked_divergence_loss"
    if (function := getattr(module, name, None)) is None:
        raise _refuse("distillation loss")
    setattr(module, name, _replacement(name, function, function, _divergence))


@torch.compiler.disable
def install() -> None:
    """Replace the functions in the parts of TRL that are loaded, or refuse that release."""
    if (module := sys.modules.get("trl.trainer.utils")) is not None:
        _patch_utilities(module)
    if (module := sys.modules.get("trl.trainer.distillation_trainer")) is not None:
        _patch_distillation(module)


def is_calling() -> bool:
    """Tell whether the running code was called by TRL."""
    frame = inspect.currentframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("trl."):
        frame = frame.f_back
    return frame is not None


def answer_for(hidden: Any, memory_budget: int | None) -> None:
    """Answer TRL's requests while it holds these hidden states of a fused model."""
    install()
    current = _due()
    if isinstance(hidden, Tensor) and (current is None or current.is_due() is not True):
        _answer.set(_Answer(memory_budget, None, weakref.ref(hidden.untyped_storage())))


@contextlib.contextmanager
def answering(memory_budget: int | None, arguments: dict[str, Any]) -> Iterator[None]:
    """Answer TRL's requests in this block, which may be a call of a model with these arguments."""
    install()
    labels = arguments.get("shift_labels")
    if labels is None and arguments.get("labels") is not None:
        labels = arguments["labels"][:, 1:]
    token = _answer.set(_Answer(memory_budget, labels))
    try:
        yield
    finally:
        _answer.reset(token)


def with_lazy_logits(generalized_jsd_loss: Any) -> Any:
    """Teach the loss of TRL's GKD and GOLD trainers, which takes logits, about lazy ones."""
    signature = inspect.signature(generalized_jsd_loss)
    known = (
        "student_logits",
        "teacher_logits",
        "labels",
        "beta",
        "temperature",
        "num_items_in_batch",
    )
    if not {*known, "reduction"} <= set(signature.parameters):
        raise _refuse("generalized_jsd_loss")

    @functools.wraps(generalized_jsd_loss)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        student, teacher, labels, beta, temperature, count = map(bound.arguments.pop, known)
        usual = bound.arguments.pop("reduction") == "batchmean" and labels is not None
        usual = usual and not any(bound.arguments.values())  # what a subclass adds is off
        if not (usual and lazy.is_lazy(student) and lazy.is_lazy(teacher)):
            return generalized_jsd_loss(*args, **kwargs)
        options = {"temperature": temperature, "reduction": "mean" if count is None else "sum"}
        return lazy.divided(
            lazy.divergence(student, teacher, beta, labels != -100, **options), count
        )

    return call
