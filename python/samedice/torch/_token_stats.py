"""Per-token results of a softmax, for reinforcement learning and logging."""

from typing import Any, NamedTuple

from torch import Tensor

from samedice import _arguments
from samedice.torch._base import tensors as _tensors
from samedice.torch._linear_cross_entropy import checked_budget
from samedice.torch._loss import call as _rows_call
from samedice.torch._loss.summaries import Operands, Settings


class TokenStats(NamedTuple):
    """One value for each token; 0 where it is ignored, and an `argmax` of -1.

    The first three are differentiable, and float32 unless the input is float64.
    """

    log_prob: Tensor
    entropy: Tensor
    lse: Tensor
    argmax: Tensor


def _settings(temperature: Any, ignore_index: Any, logit_scale: Any, softcap: Any) -> Settings:
    options = _arguments.loss_options(ignore_index, "none", 0.0, 0.0, logit_scale, softcap)
    heat = _arguments.positive("temperature", temperature)
    # cap * tanh(x / cap) / heat is the soft cap of x / heat at cap / heat.
    cap = None if options.softcap is None else options.softcap / heat
    return Settings(*options[:4], options.logit_scale / heat, cap, stats=True)


def _rounded(outputs: list[Tensor], input: Tensor) -> TokenStats:
    log_prob, entropy, lse, argmax = outputs
    dtype = _tensors.wide_dtype(input.dtype)
    # Copies, since float64 ones would be views of one tensor and could not be changed in place.
    return TokenStats._make(
        [*(each.to(dtype, copy=True) for each in (log_prob, entropy, lse)), argmax]
    )


def token_stats(
    input: Tensor,
    target: Tensor,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    shift: int = 0,
    group: Any = None,
    num_classes: int | None = None,
) -> TokenStats:
    """Compute the target's log-probability, the entropy, the log-sum-exp and the arg-max.

    Args:
        input: Logits of shape (..., C). The classes are last, as a language model gives them.
        target: Class numbers of shape (...).
        temperature: Divides the logits, after the scale and the soft cap.
        ignore_index: Rows with this target are not read.
        softcap: Turns each logit x into softcap * tanh(x / softcap).
        logit_scale: Multiplies the logits, before the soft cap.
        shift: As in `linear_cross_entropy`, like the next two.
        group: A process group whose ranks each hold one slice of the classes.
        num_classes: The size of a padded vocabulary.
    """

    def check() -> _rows_call.Call:
        settings = _settings(temperature, ignore_index, logit_scale, softcap)
        operands = Operands(input, None, None, target, None)
        return _rows_call.checked_call(operands, settings, group, num_classes, shift)

    return _rounded(_rows_call.run(check, input, None, group), input)


def linear_token_stats(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    ignore_index: int = -100,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    shift: int = 0,
    memory_budget: int | None = None,
    group: Any = None,
    num_classes: int | None = None,
) -> TokenStats:
    """Compute `token_stats` of `linear(input, linear_weight, linear_bias)` without storing it.

    The arguments are those of `token_stats` and `linear_cross_entropy`.
    """

    def check() -> _rows_call.Call:
        _tensors.check_floating("linear_weight", linear_weight)
        settings = _settings(temperature, ignore_index, logit_scale, softcap)
        settings = settings._replace(memory_budget=checked_budget(memory_budget))
        operands = Operands(input, linear_weight, linear_bias, target, None)
        return _rows_call.checked_call(operands, settings, group, num_classes, shift)

    return _rounded(_rows_call.run(check, input, linear_weight, group), input)
