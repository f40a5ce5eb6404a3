"""Switches a `transformers` causal language model to the fused loss.

Models differ in what they do between the head and the loss: nothing, a scale, a soft cap, or more.
Instead of guessing from the configuration, the head hands the model a stand-in for the logits that
notes down each step. A step that cannot be fused turns it into real logits, so no model gets a
loss other than its own.
"""

import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from samedice.torch._base import internals
from samedice.torch._base.tensors import PLAIN_TYPES, is_dtensor
from samedice.torch._loss.call import Request, checked_settings
from samedice.torch._loss.run import run

_Model = TypeVar("_Model", bound=nn.Module)


def _warn_unfused(reason: str) -> None:
    warnings.warn(f"fuse_causal_lm: the logits are stored after all: {reason}", stacklevel=2)


@contextlib.contextmanager
def _replaced(module: nn.Module, name: str, value: Any) -> Iterator[None]:
    attributes = vars(module)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


def _through(head: nn.Module, hidden: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Compute inside a call of the head, where FSDP has its weight gathered."""
    with _replaced(head, "forward", compute):
        result: Tensor = head(hidden)
    return result


class _Logits:
    """Stands for `outer * tanh(inner * head(hidden))`, or for `outer * head(hidden)`."""

    def __init__(
        self,
        head: nn.Linear,
        hidden: Tensor,
        steps: tuple[Callable[[Tensor], Tensor], ...] = (),
        inner: float | None = None,
        outer: float = 1.0,
    ) -> None:
        self.head, self.hidden, self.steps = head, hidden, steps
        self.inner, self.outer = inner, outer
        self.stored: Tensor | None = None
        self.device = hidden.device
        self.shape = torch.Size((*hidden.shape[:-1], head.out_features))

    def tensor(self) -> Tensor:
        if self.stored is None:
            logits = _through(
                self.head, self.hidden, functools.partial(nn.Linear.forward, self.head)
            )
            self.stored = functools.reduce(lambda value, step: step(value), self.steps, logits)
        return self.stored

    def _then(self, step: Callable[[Tensor], Tensor], factor: Any = 1.0) -> Any:
        if self.stored is not None or not (isinstance(factor, (int, float)) and factor > 0):
            return step(self.tensor())
        return _Logits(self.head, self.hidden, (*self.steps, step), self.inner, self.outer * factor)

    def __mul__(self, other: Any) -> Any:
        return self._then(lambda logits: logits * other, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        inverse = 1 / other if isinstance(other, (int, float)) and other else None
        return self._then(lambda logits: logits / other, inverse)

    def tanh(self) -> Any:
        if self.stored is not None or self.inner is not None:
            return self.tensor().tanh()
        return _Logits(self.head, self.hidden, (*self.steps, torch.tanh), self.outer)

    def contiguous(self) -> Any:
        return self._then(Tensor.contiguous)

    def float(self) -> Any:
        return self._then(Tensor.float)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.tanh, nn.functional.tanh) and not kwargs:
            return args[0].tanh()
        args, kwargs = internals.map_nested(_Logits, _Logits.tensor, (args, kwargs or {}))
        return function(*args, **kwargs)


def _on_real_logits(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self.tensor(), name)(*arguments)


# Python looks operators up on the class, so __getattr__ never sees them.
for _name in "add radd sub rsub neg pow matmul getitem setitem len lt le gt ge".split():  # noqa: SIM905
    setattr(_Logits, f"__{_name}__", _on_real_logits(f"__{_name}__"))


class _FusedForward:
    """Takes the place of a model's `forward`. A class, so that the model can still be copied."""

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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Accelerate binds a forward that it has unwrapped to the model, as if it were a function.
        args = args[1:] if args and args[0] is self.model else args
        labels = {**dict(zip(self.names, args, strict=False)), **kwargs}.get("labels")
        wants_logits = labels is None or not (self.model.training or torch.is_grad_enabled())
        if wants_logits or torch.compiler.is_exporting():
            return self.__wrapped__(*args, **kwargs)
        return self._run(*args, **kwargs)

    # The model's own forward, which this calls, is still compiled.
    @functools.partial(torch.compiler.disable, recursive=False)
    def _run(self, *args: Any, **kwargs: Any) -> Any:
        model = self.model
        if obstacle := _obstacle(model):
            _warn_unfused(obstacle)
            return self.__wrapped__(*args, **kwargs)
        head = model.get_output_embeddings()
        with (
            _replaced(head, "forward", functools.partial(_stand_in, head)),
            _replaced(model, "_loss_function", functools.partial(_loss, self.memory_budget)),
        ):
            output = self.__wrapped__(*args, **kwargs)
        return _without_stand_ins(output)


@torch.compiler.disable
def _stand_in(head: nn.Linear, input: Tensor) -> _Logits:
    return _Logits(head, input)


@torch.compiler.disable
def _without_stand_ins(output: Any) -> Any:
    entries = output.items() if isinstance(output, dict) else enumerate(output)
    found = {key: each.stored for key, each in entries if isinstance(each, _Logits)}
    if not found or any(each is not None for each in found.values()):
        _warn_unfused("this model does more to them than a scale and a soft cap")
    if isinstance(output, dict):
        return type(output)(**{**output, **found})
    return tuple(found.get(place, each) for place, each in enumerate(output))


def _usual_loss() -> Any:
    from transformers.loss.loss_utils import ForCausalLMLoss  # noqa: PLC0415

    return ForCausalLMLoss


@torch.compiler.disable
def _loss(
    memory_budget: int | None,
    /,
    logits: Any,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **others: Any,
) -> Any:
    """Do what `transformers.loss.loss_utils.ForCausalLMLoss` does."""
    if (
        not isinstance(logits, _Logits)
        or logits.stored is not None
        or vocab_size != logits.shape[-1]
    ):
        real = logits.tensor() if isinstance(logits, _Logits) else logits
        counts = num_items_in_batch, ignore_index, shift_labels
        return _usual_loss()(real, labels, vocab_size, *counts, **others)
    options: dict[str, Any] = {
        "ignore_index": ignore_index,
        "reduction": "mean" if num_items_in_batch is None else "sum",
        "logit_scale": logits.outer * (logits.inner or 1.0),
        "softcap": None if logits.inner is None else logits.outer,
        "memory_budget": memory_budget,
    }
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    target = shift_labels.to(logits.device).reshape(logits.shape[:-1])

    def compute(hidden: Tensor) -> Tensor:
        head = logits.head.weight, logits.head.bias
        return run(Request(hidden, target, head, **options, wide_result=True))[0]

    loss = _through(logits.head, logits.hidden, compute)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _obstacle(model: Any) -> str | None:
    """Say why the model's loss cannot be fused, if there is a reason."""
    head = model.get_output_embeddings()
    if not isinstance(head, nn.Linear) or type(head).forward is not nn.Linear.forward:
        return f"its head is a {type(head).__name__}, not a plain nn.Linear"
    if type(head.weight) not in PLAIN_TYPES and not is_dtensor(head.weight):
        return f"its head's weight is a {type(head.weight).__name__}, as a quantised one is"
    # The head is called twice: once for the stand-in, and once for the loss.
    hooks = internals.hooks_of(head)
    if "forward" in vars(head) or not all(_is_fsdp_hook(hook) for hook in hooks):
        return "its head has a hook, which expects one call that gives logits"
    if model.loss_function is not _usual_loss():
        return "its loss_function is not the usual one of a causal model"
    return None


def _is_fsdp_hook(hook: Any) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("torch.distributed.fsdp")


def fuse_causal_lm(model: _Model, *, memory_budget: int | None = None) -> _Model:
    """Switch a `transformers` causal language model to the fused loss, in place, and return it.

    A call with `labels` then gives the same loss, and `logits` is None. A call without them, or in
    evaluation mode with gradients off, is unchanged.

    Args:
        model: A causal model whose head is an `nn.Linear`, or a PEFT wrapper of one.
        memory_budget: As in `linear_cross_entropy`.

    Raises:
        TypeError: The model is of another kind, or has another head or loss.
    """
    inner: Any = model.get_base_model() if hasattr(model, "peft_type") else model  # type: ignore[operator]
    library = sys.modules.get("transformers")
    if library is None or not isinstance(inner, library.PreTrainedModel):
        raise TypeError(f"model is a {type(model).__name__}; it must be a transformers model")
    if obstacle := _obstacle(inner):
        raise TypeError(f"model is a {type(inner).__name__} that cannot be fused: {obstacle}")
    checked_settings(Request(None, None, memory_budget=memory_budget))
    if isinstance(inner.forward, _FusedForward):
        inner.forward.memory_budget = memory_budget
    else:
        inner.forward = _FusedForward(inner, memory_budget)
    return model
